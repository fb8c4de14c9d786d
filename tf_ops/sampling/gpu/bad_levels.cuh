// Reports level sizes that do not fit the value on the GPU, as core/gpu/nans.cuh describes. It
// follows both passes of attention.
#pragma once

#include "tf_ops/core/gpu/nans.cuh"
#include "tf_ops/sampling/levels.h"

namespace diffops::sampling {

template <int kCount>
struct SamplingResults {
  FloatBytes at[kCount];
};

template <int kCount>
__global__ void __launch_bounds__(kNanThreads)
    MarkBadLevelsKernel(const __grid_constant__ Sampling s, SamplingResults<kCount> results) {
  const bool found = threadIdx.x == 0 && !LevelsFit(s);
  AwaitPreviousKernel();
  if (__syncthreads_or(found)) results.at[blockIdx.x].FillWithNan();
}

template <int kCount>
void MarkBadLevels(const Gpu& gpu, const Sampling& s, SamplingResults<kCount> results) {
  if (s.windowed) return;
  LaunchDependent(gpu, MarkBadLevelsKernel<kCount>, {kCount, kNanThreads}, s, results);
}

}  // namespace diffops::sampling
