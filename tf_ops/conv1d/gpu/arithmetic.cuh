// How each type is multiplied on tensor cores.
//
// A "unit" is 16 bytes of consecutive channels. One step of a product consumes two units.
#pragma once

#include "tf_ops/core/gpu/cuda.cuh"
#include "tf_ops/core/gpu/mma.cuh"
#include "tf_ops/core/gpu/packs.cuh"

namespace diffops::conv1d {

template <class T, bool kIsSplit = false>
struct Arithmetic {
  using Number = T;
  static constexpr int kUnit = 16 / sizeof(T);
  // Full float32. An operand is its TF32 rounding plus a rest below 2^-11 of it, and
  // a b = round(a) round(b) + (rest(a) b + a rest(b)). bfloat16 is precise enough for the bracket.
  static constexpr bool kSplit = kIsSplit;
  static constexpr bool kRounds = sizeof(T) == 4 && !kSplit;
};

// Returns body(Arithmetic). T is not double.
template <class T, class Body>
auto WithArithmetic(const Gpu& gpu, Body body) {
  if constexpr (sizeof(T) == 4) {
    if (!gpu.tf32) return body(Arithmetic<T, true>());
  }
  return body(Arithmetic<T>());
}

// The registers of an operand. If the arithmetic is split, `pairs` are the bracket's factors.
template <int kCount>
struct Fragment {
  unsigned bits[kCount], pairs[kCount];

  template <class Math>
  __device__ __forceinline__ void Split() {
#pragma unroll
    for (int i = 0; i < (Math::kSplit ? kCount : 0); ++i) {
      const float whole = __uint_as_float(bits[i]);
      bits[i] = RoundToTf32(bits[i]);
      const float rest = whole - __uint_as_float(bits[i]);
      // The left operand has four registers.
      const auto pair =
          kCount == 4 ? __floats2bfloat162_rn(rest, whole) : __floats2bfloat162_rn(whole, rest);
      memcpy(&pairs[i], &pair, 4);
    }
  }
};

template <class Math>
__device__ __forceinline__ void MultiplyAdd(const Fragment<4>& a, const Fragment<2>& b,
                                            float (&sums)[4]) {
  if constexpr (Math::kSplit) {
    // Tensor cores truncate their sums, which would bias a long one. The ordinary adder rounds.
    float step[4] = {};
    Mma16x8x16<BFloat16>(a.pairs, b.pairs, step);
    Mma16x8x8(a.bits, b.bits, step);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] += step[i];
  } else if constexpr (Math::kRounds) {
    Mma16x8x8(a.bits, b.bits, sums);
  } else {
    Mma16x8x16<typename Math::Number>(a.bits, b.bits, sums);
  }
}

}  // namespace diffops::conv1d
