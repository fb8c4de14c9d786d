// An activation alone, and its gradient: their schemas and shape rules.
#include "tf_ops/activation/activation.h"
#include "tf_ops/core/op.h"

namespace diffops {

Activation ActivationOf(const Attributes& attributes) {
  const std::string_view name = attributes.String("activation");
  int index = 0;
  for (const char* known : {"linear", "relu", "gelu", "silu", "tanh", "sigmoid"}) {
    if (name == known) return Activation(index);
    ++index;
  }
  Refuse("`activation` must be linear, relu, gelu, silu, tanh or sigmoid, got ", name, ".");
}

namespace {

std::vector<Shape> ForwardShapes(const Attributes&, const std::vector<Shape>& in) { return in; }

std::vector<Shape> GradShapes(const Attributes&, const std::vector<Shape>& in) {
  RequireShape("grad_output", in[1], in[0]);
  return {in[0]};
}

void RunForward(const Call& call) {
  const Tensor& in = call.inputs[0];
  WithDeviceAndAnyFloat(call, in.dtype, [&](const auto& device, auto type) {
    using T = typename decltype(type)::type;
    Activate(device, Epilogue<T>{nullptr, ActivationOf(call.attributes)}, 1, in.shape.elements(),
             in.as<T>(), call.outputs[0].as<T>());
  });
}

void RunGrad(const Call& call) {
  const Tensor& saved = call.inputs[0];
  WithDeviceAndAnyFloat(call, saved.dtype, [&](const auto& device, auto type) {
    using T = typename decltype(type)::type;
    ActivationGrad(device, ActivationOf(call.attributes), saved.shape.elements(), saved.as<T>(),
                   call.inputs[1].as<T>(), call.outputs[0].as<T>());
  });
}

}  // namespace

std::vector<Op> ActivationOps() {
  const std::vector<std::string> attributes = {kActivationAttribute, kFloatTypeAttribute};
  return {
      {"Diffops>Activation", {"inputs: T"}, {"output: T"}, attributes, ForwardShapes, RunForward},
      {"Diffops>ActivationGrad",
       {"saved: T", "grad_output: T"},
       {"grad_inputs: T"},
       attributes,
       GradShapes,
       RunGrad}};
}

}  // namespace diffops
