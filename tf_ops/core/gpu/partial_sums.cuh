// The last step of a split-K reduction: adds the partial sums of many blocks, always in the same
// order.
#pragma once

#include "tf_ops/core/gpu/cuda.cuh"
#include "tf_ops/core/gpu/packs.cuh"

namespace diffops {

// A block takes 32 numbers, and its warps share the parts.
template <class T>
__global__ void AddPartialSumsKernel(const Wide<T>* parts, int count, int64_t first_size, T* first,
                                     int64_t second_size, T* second) {
  __shared__ Wide<T> of_warps[kWarp][kWarp];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp, warps = blockDim.x / kWarp;
  const int64_t size = first_size + second_size, index = int64_t{blockIdx.x} * kWarp + lane;
  Wide<T> sum = 0;
  AwaitPreviousKernel();
  if (index < size) {
#pragma unroll 16
    for (int part = warp; part < count; part += warps) sum += parts[part * size + index];
  }
  of_warps[warp][lane] = sum;
  __syncthreads();
  if (warp > 0 || index >= size) return;
#pragma unroll
  for (int other = 1; other < kWarp; ++other) sum += other < warps ? of_warps[other][lane] : 0;
  *(index < first_size ? first + index : second + (index - first_size)) = Narrow<T>(sum);
}

// `parts` is [count, first_size + second_size].
template <class T>
void AddPartialSums(const Gpu& gpu, const Wide<T>* parts, int count, int64_t first_size, T* first,
                    int64_t second_size, T* second) {
  const Grid grid = {CeilDiv(first_size + second_size, kWarp),
                     std::min(CeilDiv(count, 16), kWarp) * kWarp};
  LaunchDependent(gpu, AddPartialSumsKernel<T>, grid, parts, count, first_size, first, second_size,
                  second);
}

}  // namespace diffops
