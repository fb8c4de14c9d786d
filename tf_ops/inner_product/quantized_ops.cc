// The int8 inner product and the quantisation of its inputs: their schemas and checks.
#include <algorithm>

#include "tf_ops/core/op.h"
#include "tf_ops/inner_product/quantized.h"
#include "tf_ops/inner_product/shapes.h"

namespace diffops::inner_product {
namespace {

enum Input {
  kInputs,
  kKernel,
  kInputScale,
  kKernelScale,
  kOutputScale,
  kInputZeroPoint,
  kKernelZeroPoint,
  kOutputZeroPoint,
  kBias,
};
constexpr const char* kNames[] = {
    "inputs",       "kernel",           "input_scale",       "kernel_scale",
    "output_scale", "input_zero_point", "kernel_zero_point", "output_zero_point"};

// One number or, if `each` has axes, one for each of its elements. Axes of size 1 do not matter.
void RequireOneOrEach(const Sizes& sizes, Input input, const Shape& each) {
  const auto squeeze = [](Shape shape) {
    shape.sizes.erase(std::remove(shape.sizes.begin(), shape.sizes.end(), 1), shape.sizes.end());
    return shape.sizes;
  };
  const auto is_known = [](const Shape& shape) {
    return shape.has_rank && !std::count(shape.sizes.begin(), shape.sizes.end(), kUnknown);
  };
  const Shape& shape = sizes.input(input);
  if (!is_known(shape) || !is_known(each)) return;
  const std::vector<int64_t> given = squeeze(shape);
  if (given.empty() || given == squeeze(each) || given == std::vector{each.elements()}) return;
  Refuse("`", kNames[input], "` must be one number",
         each.rank() ? Concat(" or have shape ", each) : "", ", got shape ", shape, ".");
}

void ShapeRule(const Attributes& attributes, Sizes& sizes) {
  const InnerProductShapes shapes = MatchProduct(attributes, sizes);
  RequireOneOrEach(sizes, kInputScale, shapes.leading);
  RequireOneOrEach(sizes, kKernelScale, {{shapes.outputs}});
  for (int input = kOutputScale; input < kBias; ++input) RequireOneOrEach(sizes, Input(input), {});
  const int64_t deepest =
      INT32_MAX / std::max<int64_t>(attributes.Int("largest_product"), 128 * 128);
  if (shapes.depth > deepest) {
    Refuse("`kernel` may have at most ", deepest,
           " numbers for each output, or with these types and zero ",
           "points the int32 sum could overflow, got ", shapes.depth, ".");
  }
}

void CheckValues(const Call& call) {
  for (const Input input : {kInputScale, kKernelScale, kOutputScale}) {
    const Tensor& scales = call.inputs[input];
    for (int64_t i = 0; i < scales.shape.elements(); ++i) {
      const float scale = scales.as<float>()[i];
      if (!IsScale(scale)) {
        Refuse("`", kNames[input], "` must be positive and finite, got ", scale, ".");
      }
    }
  }
  for (const auto& [input, type] : {std::pair(kInputZeroPoint, call.inputs[kInputs].dtype),
                                    std::pair(kKernelZeroPoint, DType::kInt8),
                                    std::pair(kOutputZeroPoint, call.outputs[0].dtype)}) {
    const int64_t value = *call.inputs[input].as<int64_t>();
    if (const ZeroPointRange range = RangeOf(type); !range.Has(value)) {
      Refuse("`", kNames[input], "` must be from ", range.least, " to ", range.most, ", got ",
             value, ".");
    }
  }
}

Quantized Describe(const Call& call) {
  const std::vector<Tensor>& in = call.inputs;
  const auto scales = [&](Input input) {
    return Scales{in[input].as<float>(), in[input].shape.elements() != 1};
  };
  return {InnerProductShapes(call.attributes, in[kInputs].shape, in[kKernel].shape).Problem(),
          in[kInputs].as<uint8_t>(),
          in[kInputs].dtype == DType::kInt8,
          in[kKernel].as<int8_t>(),
          scales(kInputScale),
          scales(kKernelScale),
          in[kOutputScale].as<float>(),
          in[kInputZeroPoint].as<int64_t>(),
          in[kKernelZeroPoint].as<int64_t>(),
          in[kOutputZeroPoint].as<int64_t>(),
          {in.size() > kBias ? in[kBias].as<float>() : nullptr,
           activation::ActivationOf(call.attributes)},
          call.outputs[0].data,
          call.outputs[0].dtype};
}

void Run(const Call& call) {
  const bool checks = call.attributes.Bool("check_values");
  const auto run = [&](const auto& device) {
    constexpr bool kRaises = std::is_same_v<decltype(device), const Cpu&>;
    if (checks && kRaises) CheckValues(call);
    Multiply(device, Describe(call));
    if constexpr (!kRaises) {
      if (checks) MarkBadScales(device, Describe(call));
    }
  };
  std::visit(run, call.device);
}

int64_t ScratchBytes(const Call& call) {
  return std::visit([&](const auto& on) { return QuantizedScratch(on, Describe(call)); },
                    call.device);
}

void RunQuantize(const Call& call) {
  const Tensor& inputs = call.inputs[0];
  const std::vector<Tensor>& out = call.outputs;
  WithDeviceAndAnyFloat(call, inputs.dtype, [&](const auto& device, auto type) {
    using T = typename decltype(type)::type;
    if constexpr (sizeof(T) < 8) {
      Quantize<T>(device, {out[1].shape.elements(), inputs.shape[-1], inputs.as<T>(),
                           call.inputs[1].as<float>(), out[0].as<int8_t>(), out[1].as<float>(),
                           out[2].as<int64_t>()});
    }
  });
}

}  // namespace

std::vector<Op> QuantizedOps() {
  return {
      {"Diffops>QuantizedInnerProduct",
       {InputsArgument("inputs: Tinputs"),
        KernelArgument("kernel: int8"),
        Argument("input_scale: float", "[rows...]").PaddedWith(1),
        {"kernel_scale: float", "[outputs...]"},
        {"output_scale: float", "[ones...]"},
        {"input_zero_point: int64", "[ones...]"},
        {"kernel_zero_point: int64", "[ones...]"},
        {"output_zero_point: int64", "[ones...]"},
        {"bias: biases * float", "[N]"}},
       {{"output: output_dtype", "[..., N]"}},
       {"Tinputs: {int8, uint8}",
        "output_dtype: {float, bfloat16, half, int8, uint8, int32} = DT_FLOAT", "biases: int >= 0",
        kTransposeAttribute, activation::kActivationAttribute,
        // Of an input and a weight, less their zero points. It limits the depth.
        "largest_product: int = 65025", "check_values: bool = true"},
       ShapeRule,
       Run,
       ScratchBytes},
      {"Diffops>QuantizeRows",
       {{"inputs: T", "[..., K]"}, {"range: float", "[2]"}},
       {{"values: int8", "like inputs"}, {"scales: float", "[...]"}, {"zero_point: int64", "[]"}},
       {"T: {float, half, bfloat16}"},
       nullptr,
       RunQuantize}};
}

}  // namespace diffops::inner_product
