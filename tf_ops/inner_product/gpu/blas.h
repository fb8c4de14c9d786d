// cuBLASLt, opened at run time so that diffops loads without it.
#pragma once

#include "tf_ops/inner_product/inner_product.h"

namespace diffops::inner_product {

constexpr int64_t kBlasWorkspace = 32 << 20;

struct BlasCall {
  Product product;  // With no size of zero.
  DType type;
  const void *left, *right;
  void* result;
  const void* bias;  // Added to each row, or if the product has sums, written with them.
  bool relu;
};

// Returns false if the library has no kernel with that epilogue. Its workspace is the first
// kBlasWorkspace bytes of the scratch.
bool TryBlas(const Gpu&, const BlasCall&);

}  // namespace diffops::inner_product
