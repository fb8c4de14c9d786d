// The one description of an op, from which the glue makes its TensorFlow and XLA forms.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "tf_ops/core/argument.h"
#include "tf_ops/core/attributes.h"
#include "tf_ops/core/base.h"
#include "tf_ops/core/device.h"
#include "tf_ops/core/half.h"
#include "tf_ops/core/sizes.h"

namespace diffops {

// Dense and row-major. On the GPU, `data` is aligned to 16 bytes.
struct Tensor {
  void* data;
  DType dtype;
  Shape shape;

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

struct Call {
  const Attributes& attributes;
#if DIFFOPS_CUDA
  std::variant<Cpu, Gpu> device;
#else
  std::variant<Cpu> device;
#endif
  std::vector<Tensor> inputs, outputs;

  std::vector<Shape> InputShapes() const {
    std::vector<Shape> shapes;
    for (const Tensor& input : inputs) shapes.push_back(input.shape);
    return shapes;
  }

  void SetScratch(void* memory) {
    std::visit([&](auto& on) { on.scratch = memory; }, device);
  }
};

constexpr char kFloatTypeAttribute[] = "T: {float, double, half, bfloat16}";

struct Op {
  std::string name;
  std::vector<Argument> inputs, outputs;
  // In the syntax of TensorFlow's REGISTER_OP.
  std::vector<std::string> attributes;
  // Checks what the arguments' axes do not say, and binds the sizes that no input has. Any size may
  // be unknown. The inputs that it does not match are matched after it. May be null.
  void (*shape_rule)(const Attributes&, Sizes&);
  // Overwrites every output. Called only after OutputShapes has passed, and only if some output
  // has an element. Null if the op only passes on its first input, for the sake of its gradient.
  // Its other floating-point inputs must then be ForGradient (glue/pruning.cc).
  void (*run)(const Call&);
  // Sees shapes and types but no data. Null if the op needs no scratch.
  int64_t (*scratch_bytes)(const Call&) = nullptr;

  // Throws InvalidArgument if the inputs' shapes, which may be partly unknown, do not fit.
  std::vector<Shape> OutputShapes(const Attributes&, const std::vector<Shape>& input_shapes) const;

  int64_t ScratchBytes(const Call& call) const {
    return scratch_bytes && HasWork(call) ? scratch_bytes(call) : 0;
  }

  void Run(const Call& call) const {
    if (run && HasWork(call)) run(call);
  }

 private:
  static bool HasWork(const Call& call) {
    for (const Tensor& output : call.outputs) {
      if (output.shape.elements() > 0) return true;
    }
    return false;
  }
};

// The tensors of a call, in order: a list gives one for each of its members.
std::vector<const Operand*> OperandsOf(const std::vector<Argument>&, const Attributes&);

// Returns body(device, Type<T>()), for the call's Cpu or Gpu and for T float or double.
template <class Body>
auto WithDeviceAndFloat(const Call& call, DType dtype, Body body) {
  return std::visit(
      [&](const auto& device) {
        return dtype == DType::kFloat64 ? body(device, Type<double>())
                                        : body(device, Type<float>());
      },
      call.device);
}

// As WithDeviceAndFloat, for Float16 and BFloat16 too.
template <class Body>
auto WithDeviceAndAnyFloat(const Call& call, DType dtype, Body body) {
  return std::visit(
      [&](const auto& device) {
        return dtype == DType::kFloat16    ? body(device, Type<Float16>())
               : dtype == DType::kBFloat16 ? body(device, Type<BFloat16>())
               : dtype == DType::kFloat64  ? body(device, Type<double>())
                                           : body(device, Type<float>());
      },
      call.device);
}

}  // namespace diffops
