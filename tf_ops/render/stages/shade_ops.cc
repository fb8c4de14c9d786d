// The ops of deferred shading. Composite draws a shaded image over a background. The Shade ops pass
// an image on, and their gradient moves the boundaries between its fragments.
#include "tf_ops/render/common/calls.h"
#include "tf_ops/render/rasterise/rasterise.h"
#include "tf_ops/render/stages/composite.h"

namespace diffops::render::stages {
namespace {

using rasterise::MeshGrad;
using rasterise::MeshGradScratch;
using rasterise::Shading;
using rasterise::Source;

// A layer has S channels, and its background C.
void RequireLayerChannels(const Sizes& sizes) {
  const int64_t own = sizes["S"], behind = sizes["C"];
  if (own == kUnknown || behind == kUnknown || own == behind || own - 1 == behind) return;
  Refuse("`background` must have the ", own, " channels of the shader's image, or one fewer if ",
         "the last is alpha, got ", behind, ".");
}

enum CompositeInput { kLayer, kBehind, kCoveringIds, kGradOutput };

template <bool kBackward>
std::vector<Shape> CompositeShapes(const Attributes&, const std::vector<Shape>& inputs) {
  Sizes sizes;
  sizes.MatchBroadcast("the fragments", inputs[kCoveringIds], {"H", "W"});
  sizes.MatchBroadcast("shader(fragments)", inputs[kLayer], {"H", "W", "S"});
  sizes.MatchBroadcast("background", inputs[kBehind], {"H", "W", "C"});
  if (kBackward) MatchWhole(sizes, {{"grad", inputs[kGradOutput], {"H", "W", "C"}}});
  RequireSceneLimits(sizes), RequireLayerChannels(sizes);
  if (!kBackward) return {sizes.Broadcast({sizes["H"], sizes["W"], sizes["C"]})};
  return {sizes.Broadcast({sizes["H"], sizes["W"], sizes["S"]}),
          sizes.Broadcast({sizes["H"], sizes["W"]})};
}

template <bool kBackward>
void RunComposite(const Call& call) {
  const Tensor *in = call.inputs.data(), *out = call.outputs.data();
  const Tensor& picture = kBackward ? in[kGradOutput] : out[0];
  WithDeviceAndFloat(call, picture.dtype, [&](const auto& device, auto type) {
    using T = typename decltype(type)::type;
    const Layers<T> layers = {
        SizesOf(picture.shape), BatchedOf<T>(in + kLayer, 4), BatchedOf<T>(in + kBehind, 4),
        BatchedOf<FaceId>(in + kCoveringIds, 3), in[kLayer].shape[-1] > picture.shape[-1]};
    kBackward ? DrawLayerGrad(device, layers, picture.as<T>(), out[0].as<T>(), out[1].as<T>())
              : DrawLayer(device, layers, picture.as<T>());
  });
}

enum GradInput { kPositions, kTriangles, kIds, kGrad, kImage, kLists };

// Where each optional input of a gradient op starts, or 0 if it is not there. A Shade op, whose
// shader reads nothing by pixel, can have only the first.
struct Lists {
  int steps = 0, moved = 0, background = 0;

  Lists(const Attributes& attributes, bool by_pixel) {
    int next = kLists;
    if (Has(attributes, "masks")) steps = next++;
    if (!by_pixel) return;
    const int64_t moves = attributes.Int("moves");
    if (moves != 0 && moves != kDirections) Refuse("`moves` must be 0 or 4, got ", moves, ".");
    if (moves) moved = next, next += kDirections;
    if (Has(attributes, "backgrounds")) background = next;
    if (moved && background) Refuse("`moves` must be 0 beside a background, got 4.");
  }
};

std::vector<Shape> ShadeShapes(const Attributes&, const std::vector<Shape>& inputs) {
  Sizes sizes;
  sizes.MatchBroadcast("the fragments", inputs[1 + kIds], {"H", "W"});
  MatchWhole(sizes, {{"shader(fragments)", inputs[0], {"H", "W", "C"}}});
  return {inputs[0]};
}

template <bool kByPixel>
std::vector<Shape> GradShapes(const Attributes& attributes, const std::vector<Shape>& inputs) {
  const Lists lists(attributes, kByPixel);
  Sizes sizes;
  sizes.MatchBroadcast("vertices", inputs[kPositions], {"V", "4"});
  sizes.MatchBroadcast("faces", inputs[kTriangles], {"F", "3"});
  sizes.MatchBroadcast("image", inputs[kImage], {"H", "W", lists.background ? "S" : "C"});
  for (int d = 0; lists.moved && d < kDirections; ++d) {
    sizes.MatchBroadcast("moved", inputs[lists.moved + d], {"H", "W", "C"});
  }
  if (lists.background) {
    sizes.MatchBroadcast("background", inputs[lists.background], {"H", "W", "C"});
    sizes.MatchBroadcast("covering_ids", inputs[lists.background + 1], {"H", "W"});
  }
  MatchWhole(sizes,
             {{"face_ids", inputs[kIds], {"H", "W"}}, {"grad", inputs[kGrad], {"H", "W", "C"}}});
  if (lists.background) RequireLayerChannels(sizes);
  if (lists.steps) {
    RequireShape("steps", inputs[lists.steps], sizes.Broadcast({sizes["H"], sizes["W"], 2}));
  }
  return {inputs[kPositions]};
}

// Returns body(device, scene, outputs).
template <class Body>
auto WithMesh(const Call& call, Body body) {
  const Tensor* in = call.inputs.data();
  return WithDeviceAndFloat(call, in[kPositions].dtype, [&](const auto& device, auto type) {
    using T = typename decltype(type)::type;
    const Scene<T> scene =
        SceneOf<T>(SizesOf(in[kGrad].shape), nullptr, in + kPositions, nullptr, in[kTriangles]);
    return body(device, scene, MeshOutputsOf(scene, &call.outputs[0], nullptr));
  });
}

int64_t GradScratch(const Call& call) {
  return WithMesh(call, [](const auto&... arguments) { return MeshGradScratch(arguments...); });
}

template <bool kByPixel>
void RunGrad(const Call& call) {
  const Lists lists(call.attributes, kByPixel);
  const Tensor* in = call.inputs.data();
  WithMesh(call, [&](const auto& device, const auto& scene, const auto& outputs) {
    using T = std::remove_pointer_t<decltype(outputs.vertices)>;
    Shading<T> shading = {BatchedOf<T>(in + kImage, 4)};
    for (int d = 0; lists.moved && d < kDirections; ++d) {
      shading.moved[d] = BatchedOf<T>(in + lists.moved + d, 4);
    }
    if (lists.background) {
      shading.background = BatchedOf<T>(in + lists.background, 4);
      shading.face_ids = BatchedOf<FaceId>(in + lists.background + 1, 3);
      shading.has_alpha = in[kImage].shape[-1] > scene.channels;
    }
    MeshGrad(device, scene,
             {outputs, Source::kShaded, true, in[kIds].as<FaceId>(), in[kGrad].as<T>(), nullptr,
              lists.steps ? in[lists.steps].as<uint8_t>() : nullptr, shading});
  });
}

}  // namespace

std::vector<Op> ShadeOps() {
  const std::string floats = kWideFloatAttribute, indices = kIndicesAttribute;
  const std::string any_floats = "Timage: {float, double, half, bfloat16}";
  const std::string vertices = "vertices: T", faces = "faces: Tindices", ids = "face_ids: int64";
  // `steps`, if given, marks where the gradient counts boundaries.
  const std::string steps = "steps: masks * uint8", masks = "masks: int >= 0";
  const std::string moves = "moves: int >= 0", backgrounds = "backgrounds: int >= 0";
  const std::string covering = "covering_ids: backgrounds * int64";
  return {
      {"Diffops>Composite",
       {"layer: T", "background: T", ids},
       {"output: T"},
       {floats},
       CompositeShapes<false>,
       RunComposite<false>},
      // `uncovered` is the background's share of each pixel.
      {"Diffops>CompositeGrad",
       {"layer: T", "background: T", ids, "grad: T"},
       {"grad_layer: T", "uncovered: T"},
       {floats},
       CompositeShapes<true>,
       RunComposite<true>},
      {"Diffops>Shade",
       {"image: Timage", vertices, faces, ids, steps},
       {"output: Timage"},
       {floats, any_floats, indices, masks},
       ShadeShapes,
       nullptr},
      {"Diffops>ShadeGrad",
       {vertices, faces, ids, "grad: T", "image: T", steps},
       {"grad_vertices: T"},
       {floats, indices, masks},
       GradShapes<false>,
       RunGrad<false>,
       GradScratch},
      // For an image that also depends on each pixel's place. Its further inputs are those of
      // Shading in rasterise.h, and `layer` is what was drawn over `background`.
      {"Diffops>ShadeByPixel",
       {"image: Timage", vertices, faces, ids, steps, "moved: moves * Timage",
        "background: backgrounds * Timage", covering, "layer: backgrounds * Timage"},
       {"output: Timage"},
       {floats, any_floats, indices, masks, moves, backgrounds},
       ShadeShapes,
       nullptr},
      {"Diffops>ShadeByPixelGrad",
       {vertices, faces, ids, "grad: T", "image: T", steps, "moved: moves * T",
        "background: backgrounds * T", covering},
       {"grad_vertices: T"},
       {floats, indices, masks, moves, backgrounds},
       GradShapes<true>,
       RunGrad<true>,
       GradScratch},
  };
}

}  // namespace diffops::render::stages
