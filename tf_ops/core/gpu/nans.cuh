// How a GPU kernel, which cannot raise an error, reports a bad value: a small kernel follows it,
// looks for one, and if there is one overwrites the results with NaN.
#pragma once

#include "tf_ops/core/gpu/cuda.cuh"

namespace diffops {

constexpr int kNanThreads = 1024;

// Floating-point numbers of any type.
struct FloatBytes {
  void* data;
  int64_t bytes;

  template <class T>
  static FloatBytes Of(T* data, int64_t count) {
    return {data, data ? count * int64_t{sizeof(T)} : 0};
  }

  // The `index`-th of `count` equal parts.
  __device__ __forceinline__ FloatBytes Part(int64_t index, int64_t count) const {
    return {static_cast<char*>(data) + index * (bytes / count), bytes / count};
  }

  // A whole block calls it. All ones are a NaN in every type.
  __device__ __forceinline__ void FillWithNan() const {
    for (int64_t i = threadIdx.x; i < bytes / 2; i += blockDim.x) {
      static_cast<uint16_t*>(data)[i] = 0xffff;
    }
  }
};

}  // namespace diffops
