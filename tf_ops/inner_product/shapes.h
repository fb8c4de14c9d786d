// The shape rule that the floating-point and the int8 inner product share.
#pragma once

#include "tf_ops/core/attributes.h"
#include "tf_ops/core/shape.h"
#include "tf_ops/inner_product/inner_product.h"

namespace diffops::inner_product {

constexpr char kTransposeAttribute[] = "transpose_kernel: bool = false";

// Any of the members may be unknown.
struct InnerProductShapes {
  Shape leading = Shape::Unknown();  // The axes of the inputs that are not contracted.
  int64_t rows = kUnknown, depth = kUnknown, outputs = kUnknown;
  bool transposed;

  InnerProductShapes(const Attributes&, const Shape& inputs, const Shape& kernel);

  // Checks the optional bias at `index`.
  void RequireBias(const std::vector<Shape>& in, size_t index) const;
  Shape Output() const;
  InnerProduct Sizes() const { return {int(rows), int(depth), int(outputs), transposed}; }
};

}  // namespace diffops::inner_product
