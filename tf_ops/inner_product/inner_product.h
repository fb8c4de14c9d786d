// The inner product, `inputs[rows, depth] @ kernel[depth, outputs]`, in floating point.
#pragma once

#include <cstdint>

#include "tf_ops/activation/activation.h"

namespace diffops::inner_product {

using activation::Activation;
using activation::Epilogue;

constexpr int64_t kMaxInnerProductSize = (int64_t{1} << 31) - 1024;

struct InnerProduct {
  int rows, depth, outputs;
  bool transposed;  // Whether the kernel is [outputs, depth].
};

// Which operand's sums along the depth are wanted too.
enum class Summed { kNeither, kLeft, kRight };

// result[rows, columns] = left[rows, depth] @ right[depth, columns]. All are dense, and an operand
// that is transposed is stored the other way round.
struct Product {
  int rows, columns, depth;
  bool left_transposed, right_transposed;
  Summed summed = Summed::kNeither;

  int sums() const {
    return summed == Summed::kLeft ? rows : summed == Summed::kRight ? columns : 0;
  }
};

template <class T>
struct Operands {
  const T *left, *right;
  Epilogue<T> epilogue;
  T *result, *sums;
};

template <class T>
int64_t ProductScratch(const Cpu&, const Product&);
template <class T>
int64_t ProductScratch(const Gpu&, const Product&);
template <class T>
void Multiply(const Cpu&, const Product&, const Operands<T>&);
template <class T>
void Multiply(const Gpu&, const Product&, const Operands<T>&);

}  // namespace diffops::inner_product
