// An activation alone, and its gradient with or without that of a bias.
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
  return {{"Diffops>Activation",
           {{"inputs: T", "[...]"}},
           {{"output: T", "like inputs"}},
           attributes,
           nullptr,
           RunForward},
          {"Diffops>ActivationGrad",
           {{"saved: T", "[...]"}, {"grad_output: T", "[...]"}},
           {{"grad_inputs: T", "like saved"}},
           attributes,
           nullptr,
           RunGrad},
          {"Diffops>BiasActivationGrad",
           {{"saved: T", "[..., C]"}, {"grad_output: T", "[..., C]"}},
           {{"grad_inputs: T", "like saved"}, {"grad_bias: T", "[C]"}},
           attributes,
           nullptr,
           RunEpilogueGrad,
           EpilogueScratchBytes}};
}

}  // namespace diffops::activation
