// cuBLASLt, opened at run time so that diffops loads without it.
#pragma once

#include "tf_ops/inner_product/inner_product.h"

namespace diffops::inner_product {

constexpr int64_t kBlasWorkspace = 32 << 20;

template <class T>
constexpr DType kTypeOf = std::is_same_v<T, double>    ? DType::kFloat64
                          : std::is_same_v<T, float>   ? DType::kFloat32
                          : std::is_same_v<T, Float16> ? DType::kFloat16
                                                       : DType::kBFloat16;

// Tensor cores take bfloat16 from sm_80 on, and cuBLASLt promises nothing for it before.
inline bool BlasTakes(DType type, bool has_sm80) { return type != DType::kBFloat16 || has_sm80; }

struct BlasCall {
  Product product;  // With no size of zero.
  DType type;
  const void *left, *right;
  void* result;
  const void* bias;  // Added to each row, or if the product has sums, written with them.
  bool relu;
  int groups = 1;  // So many products, with each matrix stored as [outer, groups, inner].
};

// Returns false if the library has no kernel with that epilogue. Its workspace is the first
// kBlasWorkspace bytes of the scratch.
bool TryBlas(const Gpu&, const BlasCall&);

}  // namespace diffops::inner_product
