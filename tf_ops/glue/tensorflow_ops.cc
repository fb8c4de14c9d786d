// Registers every op's schema, shape function and kernels with TensorFlow.
#include <unistd.h>

#include <cmath>

#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tensorflow/core/platform/tensor_float_32_utils.h"
#include "tensorflow/core/util/determinism.h"
#include "tf_ops/all_ops.h"
#include "tf_ops/glue/convert.h"
#include "tf_ops/glue/huge_pages.h"
#include "xla/stream_executor/stream.h"

namespace diffops::glue {
namespace {

absl::Status InferShapes(const Op& op, tf::shape_inference::InferenceContext* context) {
  std::vector<Shape> inputs;
  for (int i = 0; i < context->num_inputs(); ++i) {
    const auto handle = context->input(i);
    Shape& shape = inputs.emplace_back(Shape{{}, context->RankKnown(handle)});
    for (int axis = 0; axis < context->Rank(handle); ++axis) {
      shape.sizes.push_back(context->Value(context->Dim(handle, axis)));
    }
  }
  const auto find = [&](const std::string& name) { return context->GetAttr(name); };
  int index = 0;
  for (const Shape& shape : op.OutputShapes(ToAttributes(op, find), inputs)) {
    std::vector<tf::shape_inference::DimensionHandle> sizes;
    for (const int64_t size : shape.sizes) sizes.push_back(context->MakeDim(size));
    context->set_output(index++,
                        shape.has_rank ? context->MakeShape(sizes) : context->UnknownShape());
  }
  return absl::OkStatus();
}

class Kernel : public tf::OpKernel {
 public:
  explicit Kernel(tf::OpKernelConstruction* context)
      : OpKernel(context),
        op_(FindOp(type_string())),
        attributes_(ToAttributes(op_, def())),
        on_gpu_(context->device_type() == tf::DEVICE_GPU) {}

  void Compute(tf::OpKernelContext* context) override {
    OP_REQUIRES_OK(context, Guard([&] { return Run(context); }));
  }

 private:
  Tensor View(const tf::Tensor& tensor) const {
    if (on_gpu_ && reinterpret_cast<uintptr_t>(tensor.data()) % 16 && tensor.NumElements()) {
      Refuse("A GPU tensor must be aligned to 16 bytes; copy it with tf.identity(x) + 0.");
    }
    return {tensor.data(), ToDType(tensor.dtype()), ToShape(tensor.shape().dim_sizes())};
  }

  decltype(Call::device) DeviceOf(tf::OpKernelContext* context) const {
#if DIFFOPS_CUDA
    if (on_gpu_) {
      return Gpu{nullptr, context->op_device_context()->stream()->platform_specific_handle().stream,
                 tf::OpDeterminismRequired(), tsl::tensor_float_32_execution_enabled()};
    }
#endif
    const auto* pool = context->device()->tensorflow_cpu_worker_threads();
    return Cpu{nullptr, pool->num_threads,
               [pool](std::function<void()> task) { pool->workers->Schedule(std::move(task)); }};
  }

  // The allocators would wait ten seconds before failing, or promise memory that is not there.
  absl::Status RequireRoom(tf::OpKernelContext* context, const Shape& shape,
                           int element_size) const {
    double bytes = element_size;
    for (const int64_t size : shape.sizes) bytes *= size;
    if (bytes < 1 << 30) return absl::OkStatus();
    double limit = double(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGE_SIZE);
    if (on_gpu_) {
      const auto stats = context->device()->GetAllocator({})->GetStats();
      limit = stats ? stats->bytes_limit.value_or(0) : 0;
    }
    if (limit <= 0 || bytes <= limit) return absl::OkStatus();
    return absl::ResourceExhaustedError(
        Concat(op_.name, " needs ", std::ceil(bytes / (1 << 30)), " GiB for shape ", shape,
               ", more than the ", std::floor(limit / (1 << 30)), " GiB of this device."));
  }

  absl::Status Run(tf::OpKernelContext* context) const {
    Call call{attributes_, DeviceOf(context)};
    for (int i = 0; i < context->num_inputs(); ++i) call.inputs.push_back(View(context->input(i)));
    const std::vector<Shape> shapes = op_.OutputShapes(attributes_, call.InputShapes());
    if (!op_.run) {
      context->set_output(0, context->input(0));
      return absl::OkStatus();
    }
    for (const Shape& sizes : shapes) {
      tf::TensorShape shape;
      tf::Tensor* output;
      TF_RETURN_IF_ERROR(
          RequireRoom(context, sizes, tf::DataTypeSize(output_type(call.outputs.size()))));
      TF_RETURN_IF_ERROR(tf::TensorShape::BuildTensorShape(sizes.sizes, &shape));
      TF_RETURN_IF_ERROR(context->allocate_output(call.outputs.size(), shape, &output));
      call.outputs.push_back(View(*output));
      if (!on_gpu_) AskForHugePages(output->data(), output->TotalBytes());
    }
    tf::Tensor scratch;
    if (const int64_t bytes = op_.ScratchBytes(call)) {
      TF_RETURN_IF_ERROR(RequireRoom(context, {{bytes}}, 1));
      TF_RETURN_IF_ERROR(context->allocate_temp(tf::DT_UINT8, {bytes}, &scratch));
      call.SetScratch(scratch.data());
      if (!on_gpu_) AskForHugePages(scratch.data(), bytes);
    }
    op_.Run(call);
    return absl::OkStatus();
  }

  const Op& op_;
  const Attributes attributes_;
  const bool on_gpu_;
};

const bool registered = [] {
  for (const Op& op : AllOps()) {
    tf::register_op::OpDefBuilderWrapper schema(op.name.c_str());
    for (const Argument& input : op.inputs) schema.Input(input.schema());
    for (const Argument& output : op.outputs) schema.Output(output.schema());
    for (const std::string& spec : op.attributes) schema.Attr(spec);
    schema.SetShapeFn(
        [&op](auto* context) { return Guard([&] { return InferShapes(op, context); }); })();
    RegisterKernel<Kernel>(op, tf::DEVICE_CPU);
    if (DIFFOPS_CUDA) RegisterKernel<Kernel>(op, tf::DEVICE_GPU);
  }
  return true;
}();

}  // namespace
}  // namespace diffops::glue
