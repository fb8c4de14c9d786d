// The inner product and its two gradients: their schemas, and their reading as Products.
#include "tf_ops/core/op.h"
#include "tf_ops/inner_product/shapes.h"

namespace diffops::inner_product {

std::vector<Op> QuantizedOps();

namespace {

// All three ops take the inputs and the kernel. A gradient reads only the shape of the one that it
// is the gradient to.
enum Input { kInputs, kKernel, kBias, kGrad = kBias };
enum Pass { kForward, kInputGrad, kKernelGrad };

void ShapeRule(const Attributes& attributes, Sizes& sizes) { MatchProduct(attributes, sizes); }

bool SumsBias(const Attributes& attributes) { return attributes.Bool("sum_bias"); }

struct Reading {
  Product product;
  Input left, right;
};

Reading Read(const Call& call, Pass pass) {
  const auto [rows, depth, outputs, transposed] =
      InnerProductShapes(call.attributes, call.inputs[kInputs].shape, call.inputs[kKernel].shape)
          .Problem();
  if (pass == kForward) return {{rows, outputs, depth, false, transposed}, kInputs, kKernel};
  if (pass == kInputGrad) return {{rows, depth, outputs, false, !transposed}, kGrad, kKernel};
  const auto summed = [&](Summed grad) {
    return SumsBias(call.attributes) ? grad : Summed::kNeither;
  };
  if (transposed)
    return {{outputs, depth, rows, true, false, summed(Summed::kLeft)}, kGrad, kInputs};
  return {{depth, outputs, rows, true, false, summed(Summed::kRight)}, kInputs, kGrad};
}

template <Pass kPass>
void Run(const Call& call) {
  WithDeviceAndAnyFloat(call, call.inputs[kInputs].dtype, [&](const auto& device, auto type) {
    using T = typename decltype(type)::type;
    const Reading reading = Read(call, kPass);
    Operands<T> operands = {call.inputs[reading.left].as<T>(),
                            call.inputs[reading.right].as<T>(),
                            {},
                            call.outputs[0].as<T>(),
                            kPass == kKernelGrad ? call.outputs[1].as<T>() : nullptr};
    if (kPass == kForward) {
      operands.epilogue = {call.inputs.size() > kBias ? call.inputs[kBias].as<T>() : nullptr,
                           activation::ActivationOf(call.attributes)};
    }
    Multiply(device, reading.product, operands);
  });
}

template <Pass kPass>
int64_t ScratchBytes(const Call& call) {
  return WithDeviceAndAnyFloat(call, call.inputs[kInputs].dtype, [&](const auto& on, auto type) {
    return ProductScratch<typename decltype(type)::type>(on, Read(call, kPass).product);
  });
}

template <Pass kPass>
Op MakeOp(const char* name, Argument last_input, std::vector<Argument> outputs,
          std::vector<std::string> attributes = {}) {
  attributes.insert(attributes.end(), {kTransposeAttribute, kFloatTypeAttribute});
  return {name,
          {InputsArgument("inputs: T"), KernelArgument("kernel: T"), last_input},
          outputs,
          attributes,
          ShapeRule,
          Run<kPass>,
          ScratchBytes<kPass>};
}

}  // namespace

std::vector<Op> Ops() {
  std::vector<Op> ops = QuantizedOps();
  const Argument grad = {"grad_output: T", "[..., N]"};
  ops.push_back(MakeOp<kForward>(
      "Diffops>InnerProduct", {"bias: biases * T", "[N]"}, {{"output: T", "[..., N]"}},
      {"biases: int >= 0", activation::kActivationAttribute,
       // Read only by the gradient, whose products then run in that type.
       "gradient_type: {'same', 'float16', 'bfloat16'} = 'same'"}));
  ops.push_back(MakeOp<kInputGrad>("Diffops>InnerProductInputGrad", grad,
                                   {{"grad_inputs: T", "like inputs"}}));
  ops.push_back(MakeOp<kKernelGrad>(
      "Diffops>InnerProductKernelGrad", grad,
      {{"grad_kernel: T", "like kernel"}, Argument("grad_bias: T", "[0]").Or(SumsBias, "[N]")},
      {"sum_bias: bool = true"}));
  return ops;
}

}  // namespace diffops::inner_product
