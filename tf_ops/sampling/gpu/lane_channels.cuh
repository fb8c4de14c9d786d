// The channels of a row that one lane of a group takes.
#pragma once

#include "tf_ops/core/gpu/packs.cuh"

namespace diffops::sampling {

// There are kCount, kStep apart. Rows that are not aligned are spread over kStep lanes, so that
// each access of the group still falls on few sectors. `left` counts the row's channels from `at`
// on, and those beyond it read as zero.
template <class T, int kCount, int kStep = 1>
struct LaneChannels {
  static constexpr int kSize = kCount;
  Pack<T, 1> numbers[kCount];

  __device__ __forceinline__ static int First(unsigned lane) {
    return lane / kStep * kStep * kCount + lane % kStep;
  }
  // The last channel at which a lane may start.
  __device__ __forceinline__ static int Last(int channels) { return channels - 1; }

  __device__ __forceinline__ static LaneChannels Load(const T* at, int left) {
    LaneChannels loaded = {};
#pragma unroll
    for (int c = 0; c < kCount; ++c) {
      if (c * kStep < left) loaded.numbers[c] = Pack<T, 1>::Load(at + c * kStep);
    }
    return loaded;
  }
  __device__ __forceinline__ static LaneChannels LoadIfAny(const T* at, int left) {
    return Load(at, left);
  }
  __device__ __forceinline__ static LaneChannels StreamIfAny(const T* at, int left) {
    return Load(at, left);
  }

  __device__ __forceinline__ static void Store(T* at, int left, const Wide<T> (&values)[kCount]) {
#pragma unroll
    for (int c = 0; c < kCount; ++c) {
      if (c * kStep < left) Pack<T, 1>::Store(at + c * kStep, {values[c]});
    }
  }

  __device__ __forceinline__ Wide<T> operator[](int c) const { return numbers[c][0]; }
};

// Adjacent channels are one Pack, and a lane has all of them or none.
template <class T, int kCount>
struct LaneChannels<T, kCount, 1> : Pack<T, kCount> {
  using Whole = Pack<T, kCount>;
  static constexpr int kSize = kCount;

  __device__ __forceinline__ static int First(unsigned lane) { return lane * kCount; }
  __device__ __forceinline__ static int Last(int channels) { return channels - kCount; }

  __device__ __forceinline__ static LaneChannels Load(const T* at, int) {
    return {Whole::Load(at)};
  }
  __device__ __forceinline__ static LaneChannels LoadIfAny(const T* at, int left) {
    return {left > 0 ? Whole::Load(at) : Whole{}};
  }
  __device__ __forceinline__ static LaneChannels StreamIfAny(const T* at, int left) {
    return {left > 0 ? Whole::Stream(at) : Whole{}};
  }

  __device__ __forceinline__ static void Store(T* at, int left, const Wide<T> (&values)[kCount]) {
    if (left > 0) Whole::Store(at, values);
  }
};

}  // namespace diffops::sampling
