// Loads and stores several numbers in one instruction, converting between T and Wide<T>.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>

#include "tf_ops/core/half.h"

namespace diffops {

template <class T>
__device__ __forceinline__ Wide<T> Widen(T value) {
  if constexpr (std::is_same_v<T, Float16>) {
    return __half2float(__ushort_as_half(value.bits));
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return __uint_as_float(unsigned{value.bits} << 16);
  } else {
    return value;
  }
}

template <class T>
__device__ __forceinline__ T Narrow(Wide<T> value) {
  if constexpr (std::is_same_v<T, Float16>) {
    return {__half_as_ushort(__float2half_rn(value))};
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
  } else {
    return value;
  }
}

// kCount numbers of type T, at most 16 bytes, which must be aligned to their size in memory.
template <class T, int kCount>
struct Pack {
  static constexpr int kBytes = sizeof(T) * kCount;
  using Bits = std::conditional_t<
      kBytes == 16, uint4,
      std::conditional_t<kBytes == 8, uint2, std::conditional_t<kBytes == 4, unsigned, uint16_t>>>;
  Bits bits;

  __device__ __forceinline__ static Pack Load(const T* from) {
    return {__ldg(reinterpret_cast<const Bits*>(from))};
  }

  // For what is read once, and should not push other data out of the cache. Unlike Load, it sees
  // what this thread has written.
  __device__ __forceinline__ static Pack Stream(const T* from) {
    return {__ldcs(reinterpret_cast<const Bits*>(from))};
  }

  __device__ __forceinline__ Wide<T> operator[](int i) const {
    if constexpr (sizeof(T) == 2 && kCount > 1) {
      // From whole words, a conversion is one instruction.
      unsigned words[kCount / 2];
      memcpy(words, &bits, kBytes);
      const unsigned word = words[i / 2];
      if constexpr (std::is_same_v<T, BFloat16>) {
        return __uint_as_float(i % 2 ? word & 0xffff0000 : word << 16);
      } else {
        const __half2 pair = reinterpret_cast<const __half2&>(word);
        return i % 2 ? __high2float(pair) : __low2float(pair);
      }
    } else {
      T numbers[kCount];
      memcpy(numbers, &bits, kBytes);
      return Widen(numbers[i]);
    }
  }

  __device__ __forceinline__ static void Store(T* to, const Wide<T> (&values)[kCount]) {
    T numbers[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) numbers[i] = Narrow<T>(values[i]);
    Bits bits;
    memcpy(&bits, numbers, kBytes);
    __stcs(reinterpret_cast<Bits*>(to), bits);
  }
};

// Calls `body` with the widest count of a Pack that divides `elements`, as a constant.
template <class T, class Body>
void WithPackCount(int elements, Body body) {
  constexpr int kWidest = 16 / sizeof(T);
  if (elements % kWidest == 0) return body(std::integral_constant<int, kWidest>());
  if (elements % 2 == 0) return body(std::integral_constant<int, 2>());
  body(std::integral_constant<int, 1>());
}

}  // namespace diffops
