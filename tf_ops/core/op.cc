#include "tf_ops/core/op.h"

namespace diffops {

std::vector<const Operand*> OperandsOf(const std::vector<Argument>& arguments,
                                       const Attributes& attributes) {
  std::vector<const Operand*> operands;
  for (const Argument& argument : arguments) argument.Expand(attributes, operands);
  return operands;
}

std::vector<Shape> Op::OutputShapes(const Attributes& values,
                                    const std::vector<Shape>& input_shapes) const {
  const std::vector<const Operand*> operands = OperandsOf(inputs, values);
  Sizes sizes(operands, input_shapes);
  if (shape_rule) shape_rule(values, sizes);
  sizes.MatchAll();
  std::vector<Shape> shapes;
  for (const Operand* output : OperandsOf(outputs, values)) {
    shapes.push_back(sizes.ShapeOf(output->axes));
  }
  return shapes;
}

}  // namespace diffops
