// The shape rule that the floating-point and the int8 inner product share.
#pragma once

#include "tf_ops/core/attributes.h"
#include "tf_ops/core/sizes.h"
#include "tf_ops/inner_product/inner_product.h"

namespace diffops::inner_product {

constexpr char kTransposeAttribute[] = "transpose_kernel: bool = false";

// The first two inputs of both.
Argument InputsArgument(const char* schema);
Argument KernelArgument(const char* schema);

// Any of the members may be unknown.
struct InnerProductShapes {
  Shape leading = Shape::Unknown();  // The axes of the inputs that are not contracted.
  int64_t rows = kUnknown, depth = kUnknown, outputs = kUnknown;
  bool transposed;

  InnerProductShapes(const Attributes&, const Shape& inputs, const Shape& kernel);

  InnerProduct Problem() const { return {int(rows), int(depth), int(outputs), transposed}; }
};

// Matches those two inputs, and binds "..." and N.
InnerProductShapes MatchProduct(const Attributes&, Sizes&);

}  // namespace diffops::inner_product
