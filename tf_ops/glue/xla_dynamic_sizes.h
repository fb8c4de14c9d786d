// Serves sizes that depend on data under XLA, as after tf.boolean_mask.
//
// XLA gives such an axis a bound, and leaves what lies between its size and the bound undefined. An
// op runs on the whole bound, with that part filled with numbers that add nothing to any result.
#pragma once

#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "tf_ops/core/op.h"
#include "xla/hlo/builder/xla_builder.h"

namespace diffops::glue {

class DynamicSizes {
 public:
  // Of one call, whose shapes are the bounds. `shapes` are those of `inputs`.
  DynamicSizes(const Op& op, const Call& call, std::vector<xla::XlaOp> inputs,
               std::vector<xla::Shape> shapes)
      : op_(op),
        call_(call),
        input_operands_(OperandsOf(op.inputs, call.attributes)),
        output_operands_(OperandsOf(op.outputs, call.attributes)),
        inputs_(std::move(inputs)),
        shapes_(std::move(shapes)) {
    const auto find_leading = [&](const auto& operands, const std::vector<Tensor>& tensors) {
      for (size_t i = 0; i < operands.size(); ++i) {
        const Axes& axes = operands[i]->axes;
        if (axes.batch != Axes::Batch::kLeading || axes.IsOpen()) continue;
        leading_rank_ = tensors[i].shape.rank() - axes.names.size();
      }
    };
    find_leading(input_operands_, call.inputs), find_leading(output_operands_, call.outputs);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Shape& bounds = call.inputs[i].shape;
      for (int axis = 0; axis < BatchRank(input_operands_[i]->axes, bounds); ++axis) {
        if (shapes_[i].is_dynamic_dimension(axis))
          batch_.emplace(std::pair(axis, bounds[axis]), xla::GetDimensionSize(inputs_[i], axis));
      }
    }
  }

  // The input at its bounds. An axis that cannot be padded is "unimplemented", which makes
  // auto-clustering run the graph without XLA.
  absl::StatusOr<xla::XlaOp> PaddedInput(int index) const {
    const Operand& operand = *input_operands_[index];
    const Shape& bounds = call_.inputs[index].shape;
    const int batch_rank = BatchRank(operand.axes, bounds);
    xla::XlaOp input = inputs_[index];
    xla::XlaBuilder* builder = input.builder();
    std::map<int, xla::XlaOp> sizes;
    for (int axis = 0; axis < bounds.rank(); ++axis) {
      if (shapes_[index].is_dynamic_dimension(axis)) {
        if (axis >= batch_rank &&
            !(operand.padding && (axis == batch_rank || operand.axes.IsOpen()))) {
          return absl::UnimplementedError(
              Concat("Under XLA, axis ", axis, " of `", operand.name, "` of ", op_.name,
                     " must not have a size that depends on data, got ", shapes_[index].ToString(),
                     ". Pad it to a fixed size, or set jit_compile=False."));
        }
        sizes[axis] = xla::GetDimensionSize(inputs_[index], axis);
        input = xla::RemoveDynamicDimension(input, axis);
      } else if (axis < batch_rank && bounds[axis] > 1 && batch_.count({axis, bounds[axis]})) {
        sizes[axis] = batch_.at({axis, bounds[axis]});
      }
    }
    // An index of -1 names nothing.
    const int value = shapes_[index].element_type() == xla::S64 ? -1 : operand.padding;
    for (const auto& [axis, size] : sizes) {
      const xla::XlaOp places =
          xla::Iota(builder, xla::ShapeUtil::MakeShape(xla::S32, bounds.sizes), axis);
      const xla::XlaOp padding = xla::ConvertElementType(xla::ConstantR0<int32_t>(builder, value),
                                                         shapes_[index].element_type());
      input = xla::Select(xla::Lt(places, size), input, xla::Broadcast(padding, bounds.sizes));
    }
    return input;
  }

  // Gives a result its true sizes.
  xla::XlaOp SizedOutput(int index, xla::XlaOp result) const {
    const Axes& axes = output_operands_[index]->axes;
    const Shape& bounds = call_.outputs[index].shape;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      for (int axis = 0; input_operands_[i]->name == axes.like && axis < bounds.rank(); ++axis) {
        if (!shapes_[i].is_dynamic_dimension(axis)) continue;
        result = xla::SetDimensionSize(result, xla::GetDimensionSize(inputs_[i], axis), axis);
      }
    }
    for (int axis = 0; axis < BatchRank(axes, bounds); ++axis) {
      const auto size = batch_.find({axis, bounds[axis]});
      if (size != batch_.end()) result = xla::SetDimensionSize(result, size->second, axis);
    }
    return result;
  }

 private:
  int BatchRank(const Axes& axes, const Shape& shape) const {
    if (axes.batch == Axes::Batch::kNone) return 0;
    return axes.batch == Axes::Batch::kLeading ? leading_rank_ : shape.rank() - axes.names.size();
  }

  const Op& op_;
  const Call& call_;
  const std::vector<const Operand*> input_operands_, output_operands_;
  const std::vector<xla::XlaOp> inputs_;
  const std::vector<xla::Shape> shapes_;
  int leading_rank_ = 0;
  std::map<std::pair<int, int64_t>, xla::XlaOp> batch_;  // Its dynamic sizes, by axis and bound.
};

}  // namespace diffops::glue
