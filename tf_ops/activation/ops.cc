// An activation alone, and its gradient with or without that of a bias: their schemas and shape
// rules.
#include "tf_ops/activation/activation.h"
#include "tf_ops/core/op.h"

namespace diffops::activation {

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

std::vector<Shape> EpilogueShapes(const Attributes& attributes, const std::vector<Shape>& in) {
  if (in[0].rank() == 0) Refuse("`saved` must have at least one axis, got [].");
  return {GradShapes(attributes, in)[0], {{in[0].has_rank ? in[0][-1] : kUnknown}}};
}

int64_t RowsOf(const Shape& shape) { return shape.elements() / shape[-1]; }

void RunEpilogueGrad(const Call& call) {
  const Tensor& saved = call.inputs[0];
  WithDeviceAndAnyFloat(call, saved.dtype, [&](const auto& device, auto type) {
    using T = typename decltype(type)::type;
    Backpropagate<T>(
        device, {ActivationOf(call.attributes), RowsOf(saved.shape), saved.shape[-1], saved.as<T>(),
                 call.inputs[1].as<T>(), call.outputs[0].as<T>(), call.outputs[1].as<T>()});
  });
}

int64_t EpilogueScratchBytes(const Call& call) {
  const Shape& shape = call.inputs[0].shape;
  return EpilogueGradParts(RowsOf(shape), shape[-1]) * shape[-1] * sizeof(double);
}

}  // namespace

std::vector<Op> Ops() {
  const std::vector<std::string> attributes = {kActivationAttribute, kFloatTypeAttribute};
  return {
      {"Diffops>Activation", {"inputs: T"}, {"output: T"}, attributes, ForwardShapes, RunForward},
      {"Diffops>ActivationGrad",
       {"saved: T", "grad_output: T"},
       {"grad_inputs: T"},
       attributes,
       GradShapes,
       RunGrad},
      {"Diffops>BiasActivationGrad",
       {"saved: T", "grad_output: T"},
       {"grad_inputs: T", "grad_bias: T"},
       attributes,
       EpilogueShapes,
       RunEpilogueGrad,
       EpilogueScratchBytes}};
}

}  // namespace diffops::activation
