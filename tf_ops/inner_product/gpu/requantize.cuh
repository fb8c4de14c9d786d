// From an integer sum to the output, by the formula of quantized.h, in a CUDA thread.
#pragma once

#include "tf_ops/activation/gpu/activation.cuh"
#include "tf_ops/core/gpu/packs.cuh"
#include "tf_ops/inner_product/quantized.h"

namespace diffops::inner_product {

DIFFOPS_INLINE int BytesOf(DType type) {
  return type == DType::kInt8 || type == DType::kUInt8         ? 1
         : type == DType::kFloat16 || type == DType::kBFloat16 ? 2
                                                               : 4;
}

// Calls body(Type<T>()) for the output's type.
template <class Body>
__device__ __forceinline__ void WithOutputType(DType type, Body body) {
  if (type == DType::kInt8) return body(Type<int8_t>());
  if (type == DType::kUInt8) return body(Type<uint8_t>());
  if (type == DType::kFloat16) return body(Type<Float16>());
  if (type == DType::kBFloat16) return body(Type<BFloat16>());
  if (type == DType::kInt32) return body(Type<int32_t>());
  body(Type<float>());
}

// The tensor cores multiply the bytes as they are. Sums wrap, so the total is right if it fits.
struct ZeroPoints {
  unsigned input, kernel;

  __device__ __forceinline__ explicit ZeroPoints(const Quantized& q)
      : input(*q.input_zero_point), kernel(*q.kernel_zero_point) {}

  // What to add, given the sum of a row of the inputs or of a column of the kernel.
  __device__ __forceinline__ unsigned OfRow(unsigned sum, int depth) const {
    return (input * depth - sum) * kernel;
  }
  __device__ __forceinline__ unsigned OfColumn(unsigned sum) const { return -sum * input; }
};

__device__ __forceinline__ float Real(int sum, float input_scale, float kernel_scale, float bias) {
  return __fadd_rn(__fmul_rn(float(sum), __fmul_rn(input_scale, kernel_scale)), bias);
}

// Divides by the output's scale, and adds its zero point.
struct Rescaler {
  float scale, reciprocal;
  int zero_point;

  __device__ __forceinline__ explicit Rescaler(const Quantized& q)
      : scale(*q.output_scale), reciprocal(1 / scale), zero_point(*q.output_zero_point) {}

  // One step of Newton's method from a rounded reciprocal gives the rounded quotient (Markstein).
  // The step turns an overflow into NaN, which only a caller that rules one out may ignore.
  template <bool kMayOverflow>
  __device__ __forceinline__ float Quotient(float real) const {
    const float rough = __fmul_rn(real, reciprocal),
                exact = fmaf(fmaf(-rough, scale, real), reciprocal, rough);
    return !kMayOverflow || exact == exact ? exact : rough;
  }

  // Whether no sum with these scales and this bias can overflow.
  __device__ __forceinline__ bool RulesOutOverflow(float input_scale, float kernel_scale,
                                                   float bias) const {
    return fabsf(input_scale) < 1e6f && fabsf(kernel_scale) < 1e6f && fabsf(bias) < 1e20f &&
           fabsf(reciprocal) < 1e10f && fabsf(scale) < 1e10f;
  }

  __device__ __forceinline__ float operator()(float real) const {
    return __fadd_rn(Quotient<true>(real), float(zero_point));
  }
};

// The word that holds the first 4 / sizeof(T) values as type T. Integers are rounded and saturate.
template <class T>
__device__ __forceinline__ unsigned WordOf(const float* values) {
  unsigned word;
  if constexpr (sizeof(T) == 1) {
    int n[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) n[i] = __float2int_rn(values[i]);
#define DIFFOPS_PACK(type)                                                                  \
  asm("{ .reg .b32 high; cvt.pack.sat." type ".s32.b32 high, %4, %3, 0; cvt.pack.sat." type \
      ".s32.b32 %0, %2, %1, high; }"                                                        \
      : "=r"(word)                                                                          \
      : "r"(n[0]), "r"(n[1]), "r"(n[2]), "r"(n[3]))
    if constexpr (std::is_signed_v<T>) {
      DIFFOPS_PACK("s8");
    } else {
      DIFFOPS_PACK("u8");
    }
#undef DIFFOPS_PACK
  } else if constexpr (std::is_same_v<T, int32_t>) {
    word = __float2int_rn(values[0]);
  } else {
    T numbers[4 / sizeof(T)];
#pragma unroll
    for (int i = 0; i < 4 / sizeof(T); ++i) numbers[i] = Narrow<T>(values[i]);
    memcpy(&word, numbers, 4);
  }
  return word;
}

// The two kernels, among which quantized.cu chooses.
bool SuitsFewRows(const Quantized&);
void MultiplyFewRows(const Gpu&, const Quantized&);

// Rows of bytes, `pitch` apart.
struct Lines {
  uint8_t* data;
  int64_t pitch;
};
// A block of the product, in lines that are whole units of 16 bytes. Those of `inputs` and `kernel`
// run along the depth and end in zeros. Those of `output` may be overwritten to the end of a unit.
struct Block {
  int first_row, rows, first_column, columns;
  Lines inputs, kernel, output;
};
void MultiplyTiles(const Gpu&, const Quantized&, const Block&);

}  // namespace diffops::inner_product
