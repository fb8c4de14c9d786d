// Lowers every op to the custom call of xla_call.h.
#include "tensorflow/compiler/tf2xla/xla_op_kernel.h"
#include "tensorflow/core/platform/tensor_float_32_utils.h"
#include "tensorflow/core/util/determinism.h"
#include "tf_ops/all_ops.h"
#include "tf_ops/glue/convert.h"
#include "tf_ops/glue/xla_call.h"
#include "tf_ops/glue/xla_dynamic_sizes.h"
#include "xla/hlo/builder/xla_builder.h"

namespace diffops::glue {
namespace {

// Not REGISTER_XLA_OP: that registry is read once, at the process's first op.
constexpr char kXlaCpu[] = "XLA_CPU_JIT", kXlaGpu[] = "XLA_GPU_JIT";

class Lowering : public tf::XlaOpKernel {
 public:
  explicit Lowering(tf::OpKernelConstruction* context)
      : XlaOpKernel(context),
        op_(FindOp(type_string())),
        attributes_(ToAttributes(op_, def())),
        on_gpu_(context->device_type() == tf::DeviceType(kXlaGpu)) {}

  void Compile(tf::XlaOpKernelContext* context) override {
    OP_REQUIRES_OK(context, Guard([&] { return Lower(context); }));
  }

 private:
  decltype(Call::device) Device(bool deterministic, bool tf32) const {
    if (!on_gpu_) return Cpu();
#if DIFFOPS_CUDA
    return Gpu{nullptr, nullptr, deterministic, tf32};
#else
    Refuse("This build of diffops is CPU-only, so XLA cannot run ", op_.name,
           " on a GPU. Rebuild it where nvcc is installed, or set jit_compile=False.");
#endif
  }

  absl::Status Lower(tf::XlaOpKernelContext* context) const {
    const bool deterministic = tf::OpDeterminismRequired();
    const bool tf32 = tsl::tensor_float_32_execution_enabled();
    Call call{attributes_, Device(deterministic, tf32)};
    std::vector<xla::XlaOp> operands;
    std::vector<xla::Shape> given_shapes, operand_shapes, result_shapes;
    for (int i = 0; i < context->num_inputs(); ++i) {
      TF_ASSIGN_OR_RETURN(const xla::Shape shape, context->InputXlaShape(i));
      given_shapes.push_back(shape);
      operands.push_back(context->Input(i));
      operand_shapes.push_back(
          xla::ShapeUtil::MakeShapeWithDescendingLayout(shape.element_type(), shape.dimensions()));
      call.inputs.push_back(
          {nullptr, ToDType(context->input_type(i)), ToShape(shape.dimensions())});
    }
    const auto add_result = [&](xla::PrimitiveType type, const Shape& shape) {
      TF_ASSIGN_OR_RETURN(result_shapes.emplace_back(),
                          xla::ShapeUtil::MakeValidatedShape(type, shape.sizes));
      return absl::OkStatus();
    };
    for (const Shape& shape : op_.OutputShapes(attributes_, call.InputShapes())) {
      const int i = call.outputs.size();
      TF_RETURN_IF_ERROR(add_result(context->output_xla_type(i), shape));
      call.outputs.push_back({nullptr, ToDType(context->expected_output_dtype(i)), shape});
    }
    if (!op_.run) {
      context->SetOutput(0, operands[0]);
      return absl::OkStatus();
    }
    const DynamicSizes dynamic(op_, call, operands, given_shapes);
    for (size_t i = 0; i < operands.size(); ++i) {
      TF_ASSIGN_OR_RETURN(operands[i], dynamic.PaddedInput(i));
    }
    TF_RETURN_IF_ERROR(add_result(xla::U8, {{op_.ScratchBytes(call)}}));

    const std::string config =
        Concat("{op = \"", op_.name, "\", attributes = \"", attributes_.text(),
               "\", deterministic = ", deterministic ? "true" : "false",
               ", tf32 = ", tf32 ? "true" : "false", "}");
    const xla::XlaOp results = xla::CustomCallWithLayout(
        context->builder(), kCustomCallTarget, operands,
        xla::ShapeUtil::MakeTupleShape(result_shapes), operand_shapes, config, false, {}, nullptr,
        xla::SCHEDULE_NONE, xla::API_VERSION_TYPED_FFI);
    for (int i = 0; i < context->num_outputs(); ++i) {
      context->SetOutput(i, dynamic.SizedOutput(i, xla::GetTupleElement(results, i)));
    }
    return absl::OkStatus();
  }

  const Op& op_;
  const Attributes attributes_;
  const bool on_gpu_;
};

const bool registered = [] {
  for (const Op& op : AllOps()) {
    for (const char* device : {kXlaCpu, kXlaGpu}) RegisterKernel<Lowering>(op, device);
  }
  return true;
}();

}  // namespace
}  // namespace diffops::glue
