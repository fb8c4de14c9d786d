// conv1d, its two gradients and its transpose: their schemas and shape rules.
#include <algorithm>

#include "tf_ops/conv1d/conv1d.h"
#include "tf_ops/core/op.h"

namespace diffops::conv1d {
namespace {

// All the ops take the inputs and the kernel. A gradient reads only the shape of the one that it
// is the gradient to.
enum Input { kInputs, kKernel, kBias, kGrad = kBias };

constexpr char kFormatAttribute[] =
    "data_format: {'channels_last', 'channels_first'} = 'channels_last'";

bool IsChannelsFirst(const Attributes& attributes) {
  return attributes.String("data_format") == "channels_first";
}

struct Options {
  int64_t stride, dilation, groups;
  std::string_view padding;
  bool channels_first;

  explicit Options(const Attributes& attributes, bool has_groups = true)
      : stride(Count(attributes, "strides")),
        dilation(Count(attributes, "dilation_rate")),
        groups(has_groups ? Count(attributes, "groups") : 1),
        padding(attributes.String("padding")),
        channels_first(IsChannelsFirst(attributes)) {}

  static int64_t Count(const Attributes& attributes, const char* name) {
    const int64_t value = attributes.Int(name);
    if (value < 1 || value > kMaxConv1DSize) {
      Refuse("`", name, "` must be from 1 to ", kMaxConv1DSize, ", got ", value, ".");
    }
    return value;
  }

  int64_t Span(int64_t taps) const {
    return taps == kUnknown ? kUnknown : (taps - 1) * dilation + 1;
  }

  int64_t OutWidth(int64_t width, int64_t span) const {
    if (width == kUnknown) return kUnknown;
    if (padding != "valid") return CeilDiv(width, stride);
    if (span == kUnknown) return kUnknown;
    if (span > width) {
      Refuse("`kernel` with its dilation must fit the padded input's width of ", width,
             ", got a span of ", span, ".");
    }
    return (width - span) / stride + 1;
  }

  // As Keras's transposed convolutions have it. `extra` is their output_padding, or -1.
  int64_t TransposedWidth(int64_t width, int64_t span, int64_t extra) const {
    if (extra < -1 || extra >= stride) {
      Refuse("`output_padding` must be from 0 to strides - 1 = ", stride - 1, ", got ", extra, ".");
    }
    if (padding == "same" && extra == 0 && span != kUnknown && span % 2 == 0) {
      Refuse("`output_padding` must not be 0 with \"same\" and an even span, got a span of ", span,
             ".");
    }
    if (width == 0 && padding == "valid")
      Refuse("`inputs` must have a position, got a width of 0.");
    if (width == kUnknown) return kUnknown;
    if (padding == "same" && extra < 0) return width * stride;
    if (span == kUnknown) return kUnknown;
    const int64_t last = padding == "same" ? span % 2 + extra
                         : extra < 0       ? std::max(span, stride)
                                           : span + extra;
    return std::max<int64_t>((width - 1) * stride + last, 0);
  }

  int64_t PadBefore(int64_t width, int64_t span) const {
    if (padding == "causal") return span - 1;
    if (padding == "valid") return 0;
    return std::max<int64_t>((OutWidth(width, span) - 1) * stride + span - width, 0) / 2;
  }
};

// Returns the kernel's span. `each` names the channels that one output reads.
int64_t MatchKernel(const Options& options, Sizes& sizes, const char* each) {
  sizes.Match(kInputs), sizes.Match(kKernel);
  sizes.RequireAtMost("W", kMaxConv1DSize, "positions");
  sizes.RequireAtMost("K", kMaxConv1DSize, "taps");
  for (const char* name : {"Cin", "Cout"}) sizes.RequireAtMost(name, kMaxConv1DSize, "channels");
  if (const int64_t taps = sizes["K"]; taps > 0 && sizes[each] > kMaxConv1DSize / taps) {
    Refuse("`kernel` may have at most ", kMaxConv1DSize, " weights for each output channel, got ",
           sizes.input(kKernel), ".");
  }
  if (sizes["K"] == 0)
    Refuse("`kernel` must have at least one tap, got ", sizes.input(kKernel), ".");
  const int64_t span = options.Span(sizes["K"]);
  sizes.Bind("span", span, "kernel");
  sizes.RequireAtMost("span", kMaxConv1DSize, "positions in its dilated span");
  return span;
}

void ShapeRule(const Attributes& attributes, Sizes& sizes) {
  const Options options(attributes);
  const int64_t span = MatchKernel(options, sizes, "Cin/groups");
  for (const auto& [name, what] : {std::pair("Cin", "channels of `inputs`"),
                                   std::pair("Cout", "output channels of `kernel`")}) {
    if (sizes[name] == kUnknown || sizes[name] % options.groups == 0) continue;
    Refuse("`groups` must divide the ", sizes[name], " ", what, ", got ", options.groups, ".");
  }
  if (const int64_t all = sizes["Cin"], each = sizes["Cin/groups"];
      all != kUnknown && each != kUnknown && all / options.groups != each) {
    Refuse("`kernel` must have shape [K, Cin/groups, Cout] with Cin/groups = ",
           all / options.groups, " (from `inputs`), got ", sizes.input(kKernel), ".");
  }
  sizes.Bind("Wout", options.OutWidth(sizes["W"], span), "inputs");
}

void TransposeShapeRule(const Attributes& attributes, Sizes& sizes) {
  const Options options(attributes, false);
  const int64_t span = MatchKernel(options, sizes, "Cout");
  sizes.Bind("Wout", options.TransposedWidth(sizes["W"], span, attributes.Int("output_padding")),
             "inputs");
  sizes.RequireAtMost("Wout", kMaxConv1DSize, "positions in its output");
  const bool has_epilogue = attributes.Int("biases") || attributes.String("activation") != "linear";
  if (has_epilogue && options.stride > 1 &&
      (options.dilation > 1 || (span != kUnknown && span < options.stride))) {
    Refuse("The op takes no `bias` or `activation` where some outputs may meet no tap.");
  }
}

// For a transpose, the convolution that takes its output to its input.
Conv1D Describe(const Call& call, Conv1DPass pass) {
  const bool transposes = pass == Conv1DPass::kTranspose;
  const Options options(call.attributes, !transposes);
  const Shape& inputs = (transposes ? call.outputs[0] : call.inputs[kInputs]).shape;
  const Shape& kernel = call.inputs[kKernel].shape;
  const int64_t width = inputs[options.channels_first ? 2 : 1], span = options.Span(kernel[0]);
  const std::string_view algorithm = transposes ? "direct" : call.attributes.String("algorithm");
  return {inputs[0],
          int(width),
          int(options.OutWidth(width, span)),
          int(options.groups),
          int(kernel[1]),
          int(kernel[2] / options.groups),
          int(kernel[0]),
          int(options.stride),
          kernel[0] == 1 ? 1 : int(options.dilation),
          int(options.PadBefore(width, span)),
          options.channels_first,
          algorithm == "direct" ? Algorithm::kDirect
          : algorithm == "auto" ? Algorithm::kAuto
                                : Algorithm::kWinograd};
}

template <Conv1DPass kPass>
void Run(const Call& call) {
  WithDeviceAndAnyFloat(call, call.inputs[kInputs].dtype, [&](const auto& device, auto type) {
    using T = typename decltype(type)::type;
    const T *inputs = call.inputs[kInputs].as<T>(), *kernel = call.inputs[kKernel].as<T>();
    const T* last = call.inputs.size() > kBias ? call.inputs[kBias].as<T>() : nullptr;
    T* result = call.outputs[0].as<T>();
    if constexpr (kPass == Conv1DPass::kForward) {
      Convolve(device, Describe(call, kPass), inputs, kernel,
               {last, activation::ActivationOf(call.attributes)}, result);
    } else if constexpr (kPass == Conv1DPass::kInputGrad) {
      ConvolveInputGrad(device, Describe(call, kPass), kPass, kernel, last, {}, result);
    } else if constexpr (kPass == Conv1DPass::kTranspose) {
      ConvolveInputGrad(device, Describe(call, kPass), kPass, kernel, inputs,
                        {last, activation::ActivationOf(call.attributes)}, result);
    } else {
      ConvolveKernelGrad(device, Describe(call, kPass), inputs, last, result,
                         call.outputs[1].as<T>());
    }
  });
}

template <Conv1DPass kPass>
int64_t ScratchBytes(const Call& call) {
  return WithDeviceAndAnyFloat(call, call.inputs[kInputs].dtype, [&](const auto& on, auto type) {
    return Conv1DScratch<typename decltype(type)::type>(on, Describe(call, kPass), kPass);
  });
}

Argument InputsArgument() {
  return Argument("inputs: T", "[B, W, Cin]").Or(IsChannelsFirst, "[B, Cin, W]");
}

template <Conv1DPass kPass>
Op MakeOp(const char* name, Argument last_input, std::vector<Argument> outputs,
          std::vector<std::string> attributes = {}) {
  attributes.insert(attributes.end(),
                    {"strides: int = 1", "padding: {'valid', 'same', 'causal'} = 'valid'",
                     "dilation_rate: int = 1", "groups: int = 1", kFormatAttribute,
                     "algorithm: {'direct', 'winograd', 'auto'} = 'direct'", kFloatTypeAttribute});
  return {name,
          {InputsArgument(), {"kernel: T", "[K, Cin/groups, Cout]"}, last_input},
          outputs,
          attributes,
          ShapeRule,
          Run<kPass>,
          ScratchBytes<kPass>};
}

}  // namespace

std::vector<Op> Ops() {
  const auto output = [](const char* schema) {
    return Argument(schema, "[B, Wout, Cout]").Or(IsChannelsFirst, "[B, Cout, Wout]");
  };
  return {MakeOp<Conv1DPass::kForward>("Diffops>Conv1D", {"bias: biases * T", "[Cout]"},
                                       {output("output: T")},
                                       {"biases: int >= 0", activation::kActivationAttribute}),
          MakeOp<Conv1DPass::kInputGrad>("Diffops>Conv1DInputGrad", output("grad_output: T"),
                                         {{"grad_inputs: T", "like inputs"}}),
          MakeOp<Conv1DPass::kKernelGrad>(
              "Diffops>Conv1DKernelGrad", output("grad_output: T"),
              {{"grad_kernel: T", "like kernel"}, {"grad_bias: T", "[Cout]"}}),
          {"Diffops>Conv1DTranspose",
           {InputsArgument(), {"kernel: T", "[K, Cout, Cin]"}, {"bias: biases * T", "[Cout]"}},
           {output("output: T")},
           {"biases: int >= 0", activation::kActivationAttribute, "strides: int = 1",
            "padding: {'valid', 'same'} = 'valid'", "output_padding: int = -1",
            "dilation_rate: int = 1", kFormatAttribute, kFloatTypeAttribute},
           TransposeShapeRule,
           Run<Conv1DPass::kTranspose>,
           ScratchBytes<Conv1DPass::kTranspose>}};
}

}  // namespace diffops::conv1d
