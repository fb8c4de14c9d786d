// Deformable attention and DCNv4: their schemas and shape rules, and their reading as a Sampling.
#include <cmath>
#include <numeric>

#include "tf_ops/core/op.h"
#include "tf_ops/sampling/sampling.h"
#include "tf_ops/sampling/windows.h"

namespace diffops::sampling {
namespace {

struct Attention {
  enum Input { kValue, kLevelShapes, kPositions, kWeights, kGrad };

  static bool IsUneven(const Attributes& attributes) {
    return !attributes.Ints("points_per_level").empty();
  }

  static void ShapeRule(const Attributes& attributes, Sizes& sizes) {
    sizes.Match(kValue), sizes.Match(kLevelShapes);
    if (const std::vector<int64_t> counts = attributes.Ints("points_per_level"); !counts.empty()) {
      for (const int64_t count : counts) {
        if (count >= 0 && count <= kMaxSamplingSize) continue;
        Refuse("`points_per_level` must hold counts from 0 to ", kMaxSamplingSize, ", got ", count,
               ".");
      }
      if (sizes["L"] != kUnknown && sizes["L"] != int64_t(counts.size())) {
        Refuse("`points_per_level` must have shape [L] with L = ", sizes["L"],
               " (from `level_shapes`), got [", counts.size(), "].");
      }
      sizes.Bind("L", counts.size(), "points_per_level");
      sizes.Bind("T", std::accumulate(counts.begin(), counts.end(), int64_t{0}),
                 "points_per_level");
    }
    sizes.Match(kPositions), sizes.Match(kWeights);
    if (sizes["L"] == 0) Refuse("`level_shapes` must have at least one level, got none.");
    sizes.RequireAtMost("L", kMaxLevels, "levels");
    sizes.RequireAtMost("S", kMaxSamplingSize, "pixels");
    sizes.RequireAtMost("Q", kMaxSamplingSize, "queries");
    sizes.RequireAtMost("P", kMaxSamplingSize, "points");
    sizes.Bind("T", Product(sizes["L"], sizes["P"]), "locations");
    sizes.RequireAtMost("T", kMaxSamplingSize, "points");
    sizes.RequireAtMost("M", kMaxSamplingSize, "heads");
    sizes.RequireAtMost("D", kMaxSamplingSize, "channels");
    sizes.Bind("M*D", Product(sizes["M"], sizes["D"]), "value");
    sizes.RequireAtMost("M*D", kMaxSamplingSize, "channels");
  }

  static Sampling Describe(const Call& call) {
    const Shape& value = call.inputs[kValue].shape;
    const Shape& weights = call.inputs[kWeights].shape;
    const Tensor& level_shapes = call.inputs[kLevelShapes];
    Sampling s = {value[0], int(value[1]), int(weights[1]), int(value[2]), int(value[3])};
    s.levels = level_shapes.shape[0];
    s.softmax = call.attributes.Bool("softmax");
    s.discrete = call.attributes.String("sampling") == "discrete";
    s.level_shapes = level_shapes.data, s.wide_level_shapes = level_shapes.dtype == DType::kInt64;
    const std::vector<int64_t> counts = call.attributes.Ints("points_per_level");
    for (int i = 0; i < s.levels; ++i) {
      const int count = counts.empty() ? weights[-1] : counts[i];
      s.end_point[i] = s.points += count;
      s.most_points_per_level = std::max(s.most_points_per_level, count);
    }
    return s;
  }
};

struct Convolution {
  enum Input { kValue, kPositions, kWeights, kGrad };

  static WindowAxis AxisOf(const Windows& w, int input) {
    const int radius = (w.span() - 1) / 2;
    return {input,  int(w.Output(input)),   int(w.stride), int(w.dilation),
            radius, int(radius - w.padding)};
  }

  static void ShapeRule(const Attributes& attributes, Sizes& sizes) {
    const Windows rows(attributes, 0), columns(attributes, 1);
    if (const double scale = attributes.Float("offset_scale"); !std::isfinite(scale)) {
      Refuse("`offset_scale` must be finite, got ", scale, ".");
    }
    sizes.Match(kValue);
    sizes.RequireAtMost("H", kMaxLevelSide / 2, "rows");
    sizes.RequireAtMost("W", kMaxLevelSide / 2, "columns");
    sizes.RequireAtMost("G*C", kMaxSamplingSize, "channels");
    sizes.Bind("Ho", rows.Output(sizes["H"]), "images");
    sizes.Bind("Wo", columns.Output(sizes["W"]), "images");
    sizes.Bind("K", rows.kernel * columns.kernel - attributes.Bool("remove_center"), "kernel_size");
    sizes.Match(kPositions), sizes.Match(kWeights);
    const int64_t groups = sizes["G"], channels = sizes["G*C"];
    if (groups == 0 || (groups > 0 && channels > 0 && channels % groups)) {
      Refuse("The channels of `images` must be divisible by the ", groups,
             " groups of `offsets`, got ", channels, ".");
    }
    sizes.RequireAtMost("G", kMaxSamplingSize, "groups");
    sizes.Bind("S", Product(sizes["H"], sizes["W"]), "images");
    sizes.Bind("Q", Product(rows.Output(sizes["H"]), columns.Output(sizes["W"])), "offsets");
    sizes.RequireAtMost("S", kMaxSamplingSize, "pixels");
    sizes.RequireAtMost("Q", kMaxSamplingSize, "pixels");
  }

  static Sampling Describe(const Call& call) {
    const Shape& images = call.inputs[kValue].shape;
    const Shape& weights = call.inputs[kWeights].shape;
    const Windows rows(call.attributes, 0), columns(call.attributes, 1);
    Sampling s = {images[0],
                  int(images[1] * images[2]),
                  int(weights[1] * weights[2]),
                  int(weights[3]),
                  int(images[3] / weights[3]),
                  int(weights[4]),
                  1};
    s.windowed = true;
    s.rows = AxisOf(rows, images[1]), s.columns = AxisOf(columns, images[2]);
    s.by_kernel_height = FastDivmod(rows.kernel);
    s.removed_tap = call.attributes.Bool("remove_center")
                        ? columns.kernel / 2 * rows.kernel + rows.kernel / 2
                        : s.points;
    s.narrow_offset_scale = s.offset_scale = call.attributes.Float("offset_scale");
    s.end_point[0] = s.most_points_per_level = s.points;
    return s;
  }
};

template <class T>
Numbers NumbersOf(const Tensor& tensor, DType value) {
  if (tensor.dtype != value && !(sizeof(T) == 2 && tensor.dtype == DType::kFloat32)) {
    Refuse(
        "Positions and weights must have the values' type, or be float32 beside half precision.");
  }
  return {tensor.data, sizeof(T) == 2 && tensor.dtype == value};
}

// Returns body(device, sampling, inputs).
template <class Kind, class Body>
auto WithSampling(const Call& call, Body body) {
  const Tensor& value = call.inputs[Kind::kValue];
  return WithDeviceAndAnyFloat(call, value.dtype, [&](const auto& device, auto type) {
    using T = typename decltype(type)::type;
    return body(
        device, Kind::Describe(call),
        SamplingInputs<T>{value.as<T>(), NumbersOf<T>(call.inputs[Kind::kPositions], value.dtype),
                          NumbersOf<T>(call.inputs[Kind::kWeights], value.dtype)});
  });
}

template <class T>
T ElementOf(SamplingInputs<T>);

template <class Kind>
void RunForward(const Call& call) {
  WithSampling<Kind>(call, [&](const auto& device, const Sampling& s, auto in) {
    Sample(device, s, in, call.outputs[0].as<decltype(ElementOf(in))>());
  });
}

template <class Kind>
int64_t GradScratchBytes(const Call& call) {
  return WithSampling<Kind>(call, [&](const auto& device, const Sampling& s, auto in) {
    return SampleGradScratch<decltype(ElementOf(in))>(device, s);
  });
}

template <class Kind>
void RunGrad(const Call& call) {
  WithSampling<Kind>(call, [&](const auto& device, const Sampling& s, auto in) {
    using T = decltype(ElementOf(in));
    const Tensor& grad = call.inputs[Kind::kGrad];
    const std::vector<Tensor>& out = call.outputs;
    SampleGrad<T>(device, s, in,
                  {grad.as<T>(),
                   out[0].as<T>(),
                   {out[1].data, in.positions.narrow},
                   {out[2].data, in.weights.narrow}});
  });
}

// Adds the op and its gradient op.
template <class Kind>
void AddOps(std::vector<Op>& ops, const std::string& name, std::vector<Argument> inputs,
            const char* output_axes, std::vector<std::string> attributes) {
  for (const char* type : {"T", "Tpositions", "Tweights"}) {
    attributes.push_back(Concat(type, ": {float, double, half, bfloat16}"));
  }
  ops.push_back(
      {name, inputs, {{"output: T", output_axes}}, attributes, Kind::ShapeRule, RunForward<Kind>});
  std::vector<Argument> gradients;
  for (const int input : {Kind::kValue, Kind::kPositions, Kind::kWeights}) {
    gradients.push_back({"grad_" + inputs[input].schema(), "like " + inputs[input].name()});
  }
  inputs.push_back({"grad_output: T", output_axes});
  ops.push_back({name + "Grad", inputs, gradients, attributes, Kind::ShapeRule, RunGrad<Kind>,
                 GradScratchBytes<Kind>});
}

}  // namespace

std::vector<Op> Ops() {
  std::vector<Op> ops;
  AddOps<Attention>(
      ops, "Diffops>DeformableAttention",
      {{"value: T", "[B, S, M, D]"},
       {"level_shapes: Tindices", "[L, 2]"},
       Argument("locations: Tpositions", "[B, Q, M, L, P, 2]")
           .Or(Attention::IsUneven, "[B, Q, M, T, 2]"),
       Argument("weights: Tweights", "[B, Q, M, L, P]").Or(Attention::IsUneven, "[B, Q, M, T]")},
      "[B, Q, M*D]",
      {"softmax: bool = false", "points_per_level: list(int) = []",
       "sampling: {'bilinear', 'discrete'} = 'bilinear'", "Tindices: {int32, int64}"});
  AddOps<Convolution>(
      ops, "Diffops>DeformableConv2D",
      {{"images: T", "[B, H, W, G*C]"},
       {"offsets: Tpositions", "[B, Ho, Wo, G, K, 2]"},
       {"weights: Tweights", "[B, Ho, Wo, G, K]"}},
      "[B, Ho, Wo, G*C]",
      {"kernel_size: list(int)", "strides: list(int)", "padding: list(int)",
       "dilation_rate: list(int)", "offset_scale: float = 1.0", "remove_center: bool = false"});
  return ops;
}

}  // namespace diffops::sampling
