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

enum CompositeInput { kLayer, kBehind, kCoveringIds, kGradOutput };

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

bool HasBackground(const Attributes& attributes) { return attributes.Int("backgrounds"); }

// Where each optional input of a gradient op starts, or 0 if it is not there. A Shade op, whose
// shader reads nothing by pixel, can have only the first.
struct Lists {
  int steps = 0, moved = 0, background = 0;

  Lists(const Attributes& attributes, bool by_pixel) {
    int next = kLists;
    if (attributes.Int("masks")) steps = next++;
    if (!by_pixel) return;
    if (attributes.Int("moves")) moved = next, next += kDirections;
    if (HasBackground(attributes)) background = next;
  }
};

void ShadeRule(const Attributes& attributes, Sizes& sizes) {
  sizes.Match(1 + kIds);
  RequireSceneLimits(attributes, sizes);
}

void ByPixelGradRule(const Attributes& attributes, Sizes& sizes) {
  if (attributes.Int("moves") && HasBackground(attributes))
    Refuse("`moves` must be 0 beside a background, got 4.");
  RequireSceneLimits(attributes, sizes), RequireLayerChannels(sizes);
}

// Returns body(device, scene, outputs).
template <class Body>
auto WithMeshAndGrad(const Call& call, Body body) {
  const Tensor* in = call.inputs.data();
  return WithDeviceAndFloat(call, in[kPositions].dtype, [&](const auto& device, auto type) {
    using T = typename decltype(type)::type;
    const Scene<T> scene =
        SceneOf<T>(SizesOf(in[kGrad].shape), nullptr, in + kPositions, nullptr, in[kTriangles]);
    return body(device, scene, MeshOutputsOf(scene, &call.outputs[0], nullptr));
  });
}

int64_t GradScratch(const Call& call) {
  return WithMeshAndGrad(call,
                         [](const auto&... arguments) { return MeshGradScratch(arguments...); });
}

template <bool kByPixel>
void RunGrad(const Call& call) {
  const Lists lists(call.attributes, kByPixel);
  const Tensor* in = call.inputs.data();
  WithMeshAndGrad(call, [&](const auto& device, const auto& scene, const auto& outputs) {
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
  const std::string masks = "masks: int >= 0", moves = "moves: int >= 0",
                    backgrounds = "backgrounds: int >= 0";
  const Argument ids = {"face_ids: int64", "[B?, H, W]", "the fragments"};
  const Argument shaded = {"image: Timage", "[B!, H, W, C]", "shader(fragments)"};
  const Argument output = {"output: Timage", "like image"};
  const Argument image = {"image: T", "[B?, H, W, C]"};
  const Argument covering = {"covering_ids: backgrounds * int64", "[B?, H, W]"};
  const auto picture = [](const char* schema) { return Argument(schema, "[B?, H, W, C]"); };
  return {
      {"Diffops>Composite",
       {Layer(), Background(), ids},
       {Image("output: T")},
       {floats},
       LayerRule,
       RunComposite<false>},
      // `uncovered` is the background's share of each pixel.
      {"Diffops>CompositeGrad",
       {Layer(), Background(), ids, Image("grad: T")},
       {{"grad_layer: T", "[B!, H, W, S]"}, {"uncovered: T", "[B!, H, W]"}},
       {floats},
       LayerRule,
       RunComposite<true>},
      // Whether a loop over layers goes on. tf.vectorized_map gives every iteration the greatest.
      {"Diffops>Lockstep", {{"flag: T", "[]"}}, {{"output: T", "like flag"}}, {floats}},
      {"Diffops>Shade",
       {shaded, Vertices().ForGradient(), Faces().ForGradient(), ids, Steps().ForGradient()},
       {output},
       {floats, any_floats, indices, masks},
       ShadeRule,
       nullptr},
      {"Diffops>ShadeGrad",
       {Vertices(), Faces(), FaceIds(), Image("grad: T"), image, Steps()},
       {VerticesGrad()},
       {floats, indices, masks},
       RequireSceneLimits,
       RunGrad<false>,
       GradScratch},
      // For an image that also depends on each pixel's place. Its further inputs are those of
      // Shading in rasterise.h, and `layer` is what was drawn over `background`.
      {"Diffops>ShadeByPixel",
       {shaded, Vertices().ForGradient(), Faces().ForGradient(), ids, Steps().ForGradient(),
        picture("moved: moves * Timage").Times(kDirections).ForGradient(),
        picture("background: backgrounds * Timage").ForGradient(), covering.ForGradient(),
        Argument("layer: backgrounds * Timage", "[B?, H, W, S]").ForGradient()},
       {output},
       {floats, any_floats, indices, masks, moves, backgrounds},
       ShadeRule,
       nullptr},
      {"Diffops>ShadeByPixelGrad",
       {Vertices(), Faces(), FaceIds(), Image("grad: T"), image.Or(HasBackground, "[B?, H, W, S]"),
        Steps(), picture("moved: moves * T").Times(kDirections),
        picture("background: backgrounds * T"), covering},
       {VerticesGrad()},
       {floats, indices, masks, moves, backgrounds},
       ByPixelGradRule,
       RunGrad<true>,
       GradScratch},
  };
}

}  // namespace diffops::render::stages
