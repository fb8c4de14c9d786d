// The activations in a CUDA thread.
#pragma once

#include "tf_ops/activation/activation.h"
#include "tf_ops/activation/formulas-inl.h"
#include "tf_ops/core/gpu/cuda.cuh"

namespace diffops::activation {

// Out of line, for epilogues that hold so many numbers that inlining would swamp them.
inline __device__ __noinline__ float4 ActivatedFour(Activation activation, float4 x) {
  return {Activated(activation, x.x), Activated(activation, x.y), Activated(activation, x.z),
          Activated(activation, x.w)};
}

template <int kRows, int kColumns>
__device__ __forceinline__ void ActivateFragments(Activation activation,
                                                  float (&sums)[kRows][kColumns][4]) {
  if (activation == Activation::kLinear) return;
  if (activation == Activation::kRelu) {
#pragma unroll
    for (int i = 0; i < kRows * kColumns * 4; ++i) {
      float& sum = sums[i / 4 / kColumns][i / 4 % kColumns][i % 4];
      sum = Activated(Activation::kRelu, sum);
    }
    return;
  }
#pragma unroll
  for (int i = 0; i < kRows * kColumns; ++i) {
    float (&four)[4] = sums[i / kColumns][i % kColumns];
    const float4 result = ActivatedFour(activation, {four[0], four[1], four[2], four[3]});
    four[0] = result.x, four[1] = result.y, four[2] = result.z, four[3] = result.w;
  }
}

}  // namespace diffops::activation
