// The inner product in int8, and the quantisation of its inputs.
//
//   sum  = (inputs - input_zero_point) @ (kernel - kernel_zero_point)
//   real = activation(sum * (input_scale * kernel_scale) + bias)
//   out  = real / output_scale + output_zero_point
//
// Each step in float32 is rounded on its own, so that all devices agree.
#pragma once

#include "tf_ops/inner_product/inner_product.h"

namespace diffops::inner_product {

// One number for all, or one each.
struct Scales {
  const float* data;
  int step;

  DIFFOPS_INLINE const float& operator[](int64_t i) const { return data[i * step]; }
};

struct Quantized : InnerProduct {
  const uint8_t* inputs;
  bool signed_inputs;
  const int8_t* kernel;
  Scales input_scale, kernel_scale;
  const float* output_scale;
  const int64_t *input_zero_point, *kernel_zero_point, *output_zero_point;
  Epilogue<float> epilogue;
  void* output;
  DType output_type;

  // Whether, if its scales are 1, an output is the integer sum without a detour through float32.
  DIFFOPS_INLINE bool MayBeExact() const {
    return output_type == DType::kInt32 && !epilogue.bias &&
           epilogue.activation == Activation::kLinear && *output_scale == 1;
  }
};

DIFFOPS_INLINE bool IsScale(float scale) { return scale > 0 && scale <= 3.40282347e38f; }

// The zero points that a tensor of some type may have.
struct ZeroPointRange {
  int64_t least, most;

  DIFFOPS_INLINE bool Has(int64_t value) const { return value >= least && value <= most; }
};

DIFFOPS_INLINE ZeroPointRange RangeOf(DType type) {
  if (type == DType::kUInt8) return {0, 255};
  if (type == DType::kInt8) return {-128, 127};
  return {INT32_MIN, INT32_MAX};
}

DIFFOPS_INLINE int32_t SaturatingAdd(int32_t a, int32_t b) {
  const int64_t sum = int64_t{a} + b;
  return sum < INT32_MIN ? INT32_MIN : sum > INT32_MAX ? INT32_MAX : int32_t(sum);
}

int64_t QuantizedScratch(const Cpu&, const Quantized&);
int64_t QuantizedScratch(const Gpu&, const Quantized&);
void Multiply(const Cpu&, const Quantized&);
void Multiply(const Gpu&, const Quantized&);
void MarkBadScales(const Gpu&, const Quantized&);

// How a row's numbers become int8: round(x / scale) + zero_point.
struct Quantizer {
  float scale;
  int zero_point;

  // `range` is the least and the greatest input. If it is empty, each row has a scale of its own.
  DIFFOPS_INLINE static bool IsFixed(const float* range) { return range[0] < range[1]; }

  // Zero stays exact.
  DIFFOPS_INLINE static Quantizer ForRange(const float* range) {
    const float low = range[0] < 0 ? range[0] : 0, high = range[1] > 0 ? range[1] : 0;
    const float scale = AtLeastTiny(high / 255 - low / 255), steps = -low / scale;
    return {scale, steps < 255 ? int(steps + 0.5f) - 128 : 127};
  }

  // A row that is not finite gets a scale that is not, and so do its outputs.
  DIFFOPS_INLINE static Quantizer ForRow(float largest) { return {AtLeastTiny(largest / 127), 0}; }

  DIFFOPS_INLINE static float AtLeastTiny(float scale) { return scale < 1e-30f ? 1e-30f : scale; }
};

template <class T>
struct Quantization {
  int64_t rows, depth;
  const T* inputs;
  const float* range;
  int8_t* values;
  float* scales;
  int64_t* zero_point;
};

template <class T>
void Quantize(const Cpu&, const Quantization<T>&);
template <class T>
void Quantize(const Gpu&, const Quantization<T>&);

}  // namespace diffops::inner_product
