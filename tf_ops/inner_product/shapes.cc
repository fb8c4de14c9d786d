#include "tf_ops/inner_product/shapes.h"

#include <algorithm>

namespace diffops::inner_product {
namespace {

int64_t Count(const Shape& axes, const char* argument, const char* meaning) {
  double count = 1;
  for (const int64_t size : axes.sizes) count *= size;
  if (std::count(axes.sizes.begin(), axes.sizes.end(), kUnknown)) return kUnknown;
  if (count > kMaxInnerProductSize) {
    Refuse("`", argument, "` may have at most ", kMaxInnerProductSize, " ", meaning, ", got ", axes,
           ".");
  }
  return axes.elements();
}

bool IsTransposed(const Attributes& attributes) { return attributes.Bool("transpose_kernel"); }

}  // namespace

Argument InputsArgument(const char* schema) { return {schema, "[..., K...]"}; }

Argument KernelArgument(const char* schema) {
  return Argument(schema, "[K..., N]").Or(IsTransposed, "[N, K...]");
}

InnerProductShapes::InnerProductShapes(const Attributes& attributes, const Shape& inputs,
                                       const Shape& kernel)
    : transposed(IsTransposed(attributes)) {
  if (!kernel.has_rank) return;
  if (kernel.rank() < 2) Refuse("`kernel` must have at least 2 axes, got ", kernel, ".");
  outputs = Count({{kernel[transposed ? 0 : -1]}}, "kernel", "outputs");
  const Shape contracted = {{kernel.sizes.begin() + transposed, kernel.sizes.end() - !transposed}};
  depth = Count(contracted, "kernel", "numbers for each output");
  if (!inputs.has_rank) return;
  if (inputs.rank() < contracted.rank() ||
      !Agree({{inputs.sizes.end() - contracted.rank(), inputs.sizes.end()}}, contracted)) {
    Refuse("The shape of `inputs` must end in ", contracted, " (from `kernel`), got ", inputs, ".");
  }
  leading = {{inputs.sizes.begin(), inputs.sizes.end() - contracted.rank()}};
  rows = Count(leading, "inputs", "rows");
}

InnerProductShapes MatchProduct(const Attributes& attributes, Sizes& sizes) {
  const InnerProductShapes shapes(attributes, sizes.input(0), sizes.input(1));
  sizes.BindLeading(shapes.leading, "inputs");
  sizes.Bind("N", shapes.outputs, "kernel");
  return shapes;
}

}  // namespace diffops::inner_product
