// grid_sample and DCNv2: their schemas and shape rules, and their reading as a Resampling.
#include "tf_ops/core/op.h"
#include "tf_ops/resampling/convolution.h"
#include "tf_ops/sampling/windows.h"

namespace diffops::resampling {
namespace {

using sampling::Product;

enum Input { kImages, kPositions, kKernel };

void RequireImageLimits(Sizes& sizes, bool volume) {
  sizes.Match(kImages);
  sizes.RequireAtMost("D", kMaxSide, "slices");
  sizes.RequireAtMost("H", kMaxSide, "rows");
  sizes.RequireAtMost("W", kMaxSide, "columns");
  sizes.RequireAtMost("C", kMaxChannels, "channels");
  sizes.RequireAtMost("B", kMaxCount, "examples");
  sizes.Bind("H*W", Product(sizes["H"], sizes["W"]), "images");
  sizes.RequireAtMost("H*W", kMaxCount, "pixels");
  sizes.Bind("D*H*W", volume ? Product(sizes["D"], sizes["H*W"]) : 0, "images");
  sizes.RequireAtMost("D*H*W", kMaxCount, "voxels");
}

void RequireSiteLimits(Sizes& sizes, const char* source) {
  sizes.RequireAtMost("Ho", kMaxCount, "rows of points");
  sizes.RequireAtMost("Wo", kMaxCount, "points in a row");
  sizes.Bind("B*Ho", Product(sizes["B"], sizes["Ho"]), source);
  sizes.RequireAtMost("B*Ho", kMaxCount, "rows of points");
}

Resampling SizesOf(const Call& call) {
  const Shape &images = call.inputs[kImages].shape, &sites = call.inputs[kPositions].shape;
  const int axes = images.rank() - 2;
  return {images[0],
          axes,
          {int(images[-2]), int(images[-3]), axes == 3 ? int(images[1]) : 1},
          int(images[-1]),
          int(sites[1]),
          int(sites[2])};
}

// Returns body(device, type, inputs).
template <class Body>
auto WithInputs(const Call& call, const Tensor* mask, Body body) {
  const Tensor &images = call.inputs[kImages], &positions = call.inputs[kPositions];
  if ((images.dtype == DType::kFloat64) != (positions.dtype == DType::kFloat64)) {
    Refuse("Positions must be float64 beside float64 images, and otherwise float32.");
  }
  return WithDeviceAndAnyFloat(call, images.dtype, [&](const auto& device, auto type) {
    using T = typename decltype(type)::type;
    return body(
        device, type,
        Inputs<T>{images.as<T>(), positions.as<Wide<T>>(), mask ? mask->as<Wide<T>>() : nullptr});
  });
}

// Null if it is empty, as a gradient that is not wanted is.
template <class T>
T* Wanted(const Tensor& tensor) {
  return tensor.shape.elements() ? tensor.as<T>() : nullptr;
}

// A gradient that is computed only if `wanted`.
Argument Gradient(const char* schema, bool (*wanted)(const Attributes&), const char* like) {
  return Argument(schema, "[B, 0]").Or(wanted, like);
}

bool ToImages(const Attributes& attributes) { return attributes.Bool("to_images"); }

namespace grid {

constexpr int kGrad = 2;

bool IsVolume(const Attributes& attributes) { return attributes.Bool("volume"); }
bool ToGrid(const Attributes& attributes) { return attributes.Bool("to_grid"); }

void ShapeRule(const Attributes& attributes, Sizes& sizes) {
  if (IsVolume(attributes) && attributes.String("mode") == "bicubic") {
    Refuse("`mode` must be 'bilinear' or 'nearest' for volumes, got 'bicubic'.");
  }
  RequireImageLimits(sizes, IsVolume(attributes));
  sizes.Match(kPositions);
  RequireSiteLimits(sizes, "grid");
}

Resampling Describe(const Call& call) {
  const auto mode = call.attributes.String("mode"), units = call.attributes.String("units");
  const auto padding = call.attributes.String("padding_mode");
  Resampling s = SizesOf(call);
  s.mode = mode == "nearest"   ? Mode::kNearest
           : mode == "bicubic" ? Mode::kBicubic
                               : Mode::kBilinear;
  s.padding = padding == "border"       ? Padding::kBorder
              : padding == "reflection" ? Padding::kReflection
                                        : Padding::kZeros;
  s.units = units == "edges"     ? Units::kOuterEdges
            : units == "centres" ? Units::kOuterCentres
                                 : Units::kPixels;
  return s;
}

void Run(const Call& call) {
  WithInputs(call, nullptr, [&](const auto& device, auto type, auto in) {
    const Resampling s = Describe(call);
    Sample(device, s, in, {0, s.sites()}, call.outputs[0].as<typename decltype(type)::type>());
  });
}

int64_t GradScratch(const Call& call) {
  return WithInputs(call, nullptr, [&](const auto& device, auto type, auto) {
    using T = typename decltype(type)::type;
    return ToImages(call.attributes) ? ImageGradScratch<T>(device, Describe(call)) : 0;
  });
}

void RunGrad(const Call& call) {
  WithInputs(call, nullptr, [&](const auto& device, auto type, auto in) {
    using T = typename decltype(type)::type;
    const Resampling s = Describe(call);
    SampleGrad<T>(device, s, in, {s.sites(), [&](Part) { return call.inputs[kGrad].as<T>(); }},
                  {Wanted<T>(call.outputs[0]), Wanted<Wide<T>>(call.outputs[1])});
  });
}

}  // namespace grid

namespace convolution {

int64_t GroupsOf(int64_t channels, int64_t each) { return each ? channels / each : 1; }
bool HasMask(const Attributes& attributes) { return attributes.Int("masks"); }

void ShapeRule(const Attributes& attributes, Sizes& sizes) {
  RequireImageLimits(sizes, false);
  sizes.Match(kKernel);
  sizes.RequireAtMost("Kh", sampling::kMaxWindowSide, "rows");
  sizes.RequireAtMost("Kw", sampling::kMaxWindowSide, "columns");
  sizes.RequireAtMost("Cout", kMaxCount, "filters");
  sizes.RequireAtMost("C/groups", kMaxCount, "channels");
  const int64_t taps = Product(sizes["Kh"], sizes["Kw"]), stated = attributes.Int("groups");
  if (taps == 0) Refuse("`kernel` must have a tap, got shape ", sizes.input(kKernel), ".");
  if (const int64_t all = sizes["C"], each = sizes["C/groups"];
      all != kUnknown && each != kUnknown) {
    const int64_t groups = stated ? stated : GroupsOf(all, each);
    if (groups < 1 || groups > kMaxCount || each * groups != all) {
      Refuse("`kernel` must have shape [Kh, Kw, C/groups, Cout] with C = ", all,
             " (from `images`) and groups = ", groups, ", got ", sizes.input(kKernel), ".");
    }
    if (sizes["Cout"] > 0 && sizes["Cout"] % groups) {
      Refuse("The filters of `kernel` must be divisible by groups = ", groups, ", got ",
             sizes["Cout"], ".");
    }
  }
  sizes.Bind("K*C", Product(taps, sizes["C"]), "kernel");
  sizes.RequireAtMost("K*C", kMaxCount, "taps times channels");
  sizes.Bind("Ho", sampling::Windows(attributes, 0, sizes["Kh"]).Output(sizes["H"]), "images");
  sizes.Bind("Wo", sampling::Windows(attributes, 1, sizes["Kw"]).Output(sizes["W"]), "images");
  sizes.Match(kPositions);
  RequireSiteLimits(sizes, "offsets");
  sizes.RequireAtMost("G*K*2", kMaxCount, "channels");
  const int64_t offsets = sizes["G*K*2"];
  if (offsets == kUnknown || taps == kUnknown) return;
  if (offsets == 0 || offsets % (2 * taps) ||
      (sizes["C"] > 0 && sizes["C"] % (offsets / (2 * taps)))) {
    Refuse("`offsets` must have 2*G*K channels with K = ", taps,
           " (from `kernel`) and G a divisor of the channels of `images`, got ", offsets, ".");
  }
  sizes.Bind("G*K", offsets / 2, "offsets");
}

// Returns body(convolution, type, inputs).
template <class Body>
auto WithConvolution(const Call& call, bool backward, Body body) {
  const Shape& kernel = call.inputs[kKernel].shape;
  Resampling s = SizesOf(call);
  for (int axis = 0; axis < 2; ++axis) {
    const sampling::Windows along(call.attributes, 1 - axis, kernel[1 - axis]);
    s.windows[axis] = {int(along.kernel), int(along.stride), int(along.dilation),
                       int(along.padding)};
  }
  s.windowed = true, s.product_channels = kernel[2];
  s.groups = call.inputs[kPositions].shape[3] / (2 * s.taps());
  const Tensor* mask = HasMask(call.attributes) ? &call.inputs[kKernel + 1] : nullptr;
  return WithInputs(call, mask, [&](const auto& device, auto type, auto in) {
    using Own = Convolution<std::decay_t<decltype(device)>, typename decltype(type)::type>;
    return body(Own(device, s, GroupsOf(s.channels, kernel[2]), kernel[3], backward), type, in);
  });
}

template <bool kBackward>
int64_t Scratch(const Call& call) {
  return WithConvolution(call, kBackward, [](const auto& own, auto, auto) { return own.bytes(); });
}

void Run(const Call& call) {
  WithConvolution(call, false, [&](const auto& own, auto type, auto in) {
    using T = typename decltype(type)::type;
    const T* bias = call.attributes.Int("biases") ? call.inputs.back().as<T>() : nullptr;
    own.Run(in, call.inputs[kKernel].as<T>(), {bias, activation::ActivationOf(call.attributes)},
            call.outputs[0].as<T>());
  });
}

void RunGrad(const Call& call) {
  WithConvolution(call, true, [&](const auto& own, auto type, auto in) {
    using T = typename decltype(type)::type;
    const Tensor* out = call.outputs.data();
    own.RunGrad(in, call.inputs[kKernel].as<T>(), call.inputs.back().as<T>(),
                {Wanted<T>(out[0]), out[1].as<Wide<T>>(), Wanted<Wide<T>>(out[3])}, out[2].as<T>());
  });
}

}  // namespace convolution

template <class T>
std::vector<T> With(std::vector<T> first, const std::vector<T>& rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

}  // namespace

std::vector<Op> Ops() {
  const std::vector<std::string> types = {kFloatTypeAttribute, "Tpositions: {float, double}"};
  const Argument images = {"images: T", "[B, H, W, C]"};
  const Argument to_images = Gradient("grad_images: T", ToImages, "like images");

  const std::vector<Argument> sampled = {
      images.Or(grid::IsVolume, "[B, D, H, W, C]"),
      Argument("grid: Tpositions", "[B, Ho, Wo, 2]").Or(grid::IsVolume, "[B, Ho, Wo, 3]")};
  const auto sampling =
      With(types, {"volume: bool = false", "mode: {'bilinear', 'nearest', 'bicubic'} = 'bilinear'",
                   "padding_mode: {'zeros', 'border', 'reflection'} = 'zeros'",
                   "units: {'edges', 'centres', 'pixels'} = 'edges'"});

  const std::vector<Argument> convolved = {images,
                                           {"offsets: Tpositions", "[B, Ho, Wo, G*K*2]"},
                                           {"kernel: T", "[Kh, Kw, C/groups, Cout]"},
                                           {"mask: masks * Tpositions", "[B, Ho, Wo, G*K]"}};
  // No padding stands for "same", and 0 groups for as many as the shapes imply.
  const auto window = With(types, {"masks: int >= 0", "strides: list(int)", "padding: list(int)",
                                   "dilation_rate: list(int)", "groups: int = 1"});
  return {
      {"Diffops>GridSample",
       sampled,
       {{"output: T", "[B, Ho, Wo, C]"}},
       sampling,
       grid::ShapeRule,
       grid::Run},
      {"Diffops>GridSampleGrad",
       With(sampled, {{"grad_output: T", "[B, Ho, Wo, C]"}}),
       {to_images, Gradient("grad_grid: Tpositions", grid::ToGrid, "like grid")},
       With(sampling, {"to_images: bool = true", "to_grid: bool = true"}),
       grid::ShapeRule,
       grid::RunGrad,
       grid::GradScratch},
      {"Diffops>ModulatedDeformableConv2D",
       With(convolved, {{"bias: biases * T", "[Cout]"}}),
       {{"output: T", "[B, Ho, Wo, Cout]"}},
       With(window, {"biases: int >= 0", activation::kActivationAttribute}),
       convolution::ShapeRule,
       convolution::Run,
       convolution::Scratch<false>},
      {"Diffops>ModulatedDeformableConv2DGrad",
       With(convolved, {{"grad_output: T", "[B, Ho, Wo, Cout]"}}),
       {to_images,
        {"grad_offsets: Tpositions", "like offsets"},
        {"grad_kernel: T", "like kernel"},
        Gradient("grad_mask: Tpositions", convolution::HasMask, "like mask")},
       With(window, {"to_images: bool = true"}),
       convolution::ShapeRule,
       convolution::RunGrad,
       convolution::Scratch<true>},
  };
}

}  // namespace diffops::resampling
