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

}  // namespace

InnerProductShapes::InnerProductShapes(const Attributes& attributes, const Shape& inputs,
                                       const Shape& kernel)
    : transposed(attributes.Bool("transpose_kernel")) {
  if (!kernel.has_rank) return;
  if (kernel.rank() < 2) Refuse("`kernel` must have at least 2 axes, got ", kernel, ".");
  outputs = Count({{kernel[transposed ? 0 : -1]}}, "kernel", "outputs");
  const Shape contracted = {{kernel.sizes.begin() + transposed, kernel.sizes.end() - !transposed}};
  depth = Count(contracted, "kernel", "numbers for each output");
  if (!inputs.has_rank) return;
  const auto agree = [](int64_t a, int64_t b) { return a == b || a == kUnknown || b == kUnknown; };
  if (inputs.rank() < contracted.rank() ||
      !std::equal(contracted.sizes.rbegin(), contracted.sizes.rend(), inputs.sizes.rbegin(),
                  agree)) {
    Refuse("The shape of `inputs` must end in ", contracted, " (from `kernel`), got ", inputs, ".");
  }
  leading = {{inputs.sizes.begin(), inputs.sizes.end() - contracted.rank()}};
  rows = Count(leading, "inputs", "rows");
}

void InnerProductShapes::RequireBias(const std::vector<Shape>& in, size_t index) const {
  if (in.size() > index + 1) Refuse("`bias` must be one tensor, got ", in.size() - index, ".");
  if (in.size() > index) RequireShape("bias", in[index], {{outputs}});
}

Shape InnerProductShapes::Output() const {
  Shape shape = leading;
  if (shape.has_rank) shape.sizes.push_back(outputs);
  return shape;
}

}  // namespace diffops::inner_product
