// Ways for many GPU threads to add into one array. A kernel takes one as a template argument, and
// calls Add(index, value). From(index) gives the array from there on.
#pragma once

#include <type_traits>

#include "tf_ops/core/gpu/cuda.cuh"

namespace diffops {

#if __CUDA_ARCH__ >= 900
constexpr bool kHasVectorAtomics = true;
#else
constexpr bool kHasVectorAtomics = false;
#endif

// An atomic on a pointer that might be to shared memory waits for its result, and is far slower.
template <class T>
__device__ __forceinline__ T* InGlobal(T* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// Fast, and rounded in whatever order the threads arrive. Starts from zeros. Where the sums may be
// long, the kernel must also take subtotals (subtotals.cuh).
template <class T>
struct AtomicSums {
  T* sums;

  __device__ AtomicSums From(int64_t index) const { return {sums + index}; }
  __device__ void Add(int64_t index, T value) const { atomicAdd(InGlobal(sums + index), value); }

  // The element at `index` is aligned to four.
  __device__ void AddFour(int64_t index, const T (&values)[4]) const {
    if constexpr (kHasVectorAtomics && std::is_same_v<T, float>) {
      asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(sums + index),
                   "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]));
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) Add(index + i, values[i]);
    }
  }
};

// The deterministic mode runs the kernel twice. PeakSums finds each element's largest term, then
// FixedPointSums adds the terms as integers scaled to it, and integers add alike in any order.
template <class T>
struct PeakSums {
  T* peaks;

  __device__ PeakSums From(int64_t index) const { return {peaks + index}; }

  // Magnitudes order as their bits do, with infinity and NaN on top.
  __device__ void Add(int64_t index, T value) const {
    if constexpr (std::is_same_v<T, float>) {
      atomicMax(reinterpret_cast<int*>(InGlobal(peaks + index)), __float_as_int(value) & INT32_MAX);
    } else {
      atomicMax(reinterpret_cast<long long*>(InGlobal(peaks + index)),
                __double_as_longlong(value) & INT64_MAX);
    }
  }
};

template <class T>
struct FixedPointSums {
  T* peaks;
  unsigned long long* totals;
  int bits;

  // No element may receive more than `max_terms` terms.
  FixedPointSums(T* peaks, unsigned long long* totals, int64_t max_terms)
      : peaks(peaks), totals(totals), bits(62 - CeilLog2(max_terms)) {}

  __device__ FixedPointSums From(int64_t index) const {
    FixedPointSums rest = *this;
    rest.peaks += index, rest.totals += index;
    return rest;
  }

  __device__ int Exponent(int64_t index) const {
    int exponent;
    frexp(peaks[index], &exponent);
    return bits - exponent;
  }

  __device__ void Add(int64_t index, T value) const {
    atomicAdd(InGlobal(totals + index),
              static_cast<unsigned long long>(llrint(scalbn(value, Exponent(index)))));
  }
};

// Any of the three, chosen at run time, for kernels that are too large to compile three times.
template <class T>
struct AnySums {
  enum Mode { kAtomic, kPeaks, kFixedPoint };
  FixedPointSums<T> sums;
  Mode mode;

  __device__ AnySums From(int64_t index) const { return {sums.From(index), mode}; }

  __device__ void Add(int64_t index, T value) const {
    if (mode == kAtomic) return AtomicSums<T>{sums.peaks}.Add(index, value);
    mode == kPeaks ? PeakSums<T>{sums.peaks}.Add(index, value) : sums.Add(index, value);
  }

  __device__ void AddFour(int64_t index, const T (&values)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (values[i] != 0) Add(index + i, values[i]);
    }
  }
};

template <class T>
__global__ void FinishFixedPointKernel(FixedPointSums<T> sums, int64_t count) {
  const int64_t i = ThreadIndex();
  if (i >= count) return;
  const T total = static_cast<long long>(sums.totals[i]);
  sums.peaks[i] = isfinite(sums.peaks[i]) ? scalbn(total, -sums.Exponent(i)) : T(NAN);
}

// Replaces the peaks with the sums.
template <class T>
void Finish(const Gpu& gpu, FixedPointSums<T> sums, int64_t count) {
  Launch(gpu, FinishFixedPointKernel<T>, {CeilDiv(count, 256), 256}, sums, count);
}

}  // namespace diffops
