// The ops that render in stages: fragments, their slopes and interpolation.
#include "tf_ops/render/common/calls.h"
#include "tf_ops/render/rasterise/rasterise.h"
#include "tf_ops/render/stages/cull.h"
#include "tf_ops/render/stages/interpolate.h"
#include "tf_ops/render/stages/surface_maps.h"

namespace diffops::render::stages {
namespace {

using rasterise::MeshGrad;
using rasterise::MeshGradScratch;
using rasterise::Rasterise;
using rasterise::RasteriseScratch;
using rasterise::Source;

// Every op but the interpolation starts with the vertices and the faces, and then face ids.
enum Input { kPositions, kTriangles, kIds, kRest };

template <class T>
T* DataOf(const Scene<T>&, const Tensor& tensor) {
  return tensor.as<T>();
}

void RunCull(const Call& call) {
  const Tensor &vertices = call.inputs[kPositions], &kept = call.outputs[0];
  WithDeviceAndFloat(call, vertices.dtype, [&](const auto& device, auto type) {
    using T = typename decltype(type)::type;
    const ImageSizes sizes = {kept.shape.rank() == 3 ? kept.shape[0] : 1, 0, 0, 0};
    Cull(device, SceneOf<T>(sizes, nullptr, &vertices, nullptr, call.inputs[kTriangles]),
         call.attributes.String("cull") == "front", kept.as<int64_t>());
  });
}

enum FragmentsInput { kCanvas = kIds, kBehindFaces, kBehindDepths };

int64_t FragmentsScratch(const Call& call) {
  return WithMesh(call, call.outputs[0], [](const auto& device, const auto& scene) {
    return RasteriseScratch(device, scene);
  });
}

void RunFragments(const Call& call) {
  const bool peels = call.attributes.Int("layers");
  WithMesh(call, call.outputs[0], [&](const auto& device, const auto& scene) {
    auto* depths = DataOf(scene, call.outputs[2]);
    using T = std::remove_pointer_t<decltype(depths)>;
    Rasterise(device, scene,
              {call.outputs[0].as<FaceId>(), nullptr, call.outputs[1].as<T>(), depths,
               BatchedOf<FaceId>(peels ? &call.inputs[kBehindFaces] : nullptr, 3),
               BatchedOf<T>(peels ? &call.inputs[kBehindDepths] : nullptr, 3)});
  });
}

void RunSlopes(const Call& call) {
  WithMesh(call, call.inputs[kIds], [&](const auto& device, const auto& scene) {
    BarycentricSlopes(device, scene, call.inputs[kIds].as<FaceId>(),
                      DataOf(scene, call.outputs[0]));
  });
}

void RunSteps(const Call& call) {
  WithMesh(call, call.inputs[kIds], [&](const auto& device, const auto& scene) {
    ClassifySteps(device, scene, call.inputs[kIds].as<FaceId>(), call.outputs[0].as<uint8_t>());
  });
}

int64_t VertexGradScratch(const Call& call) {
  return WithMesh(call, call.inputs[kIds], [&](const auto& device, const auto& scene) {
    return MeshGradScratch(device, scene, MeshOutputsOf(scene, &call.outputs[0], nullptr));
  });
}

template <Source kSource>
void RunVertexGrad(const Call& call) {
  const Tensor* rest = &call.inputs[kRest];
  constexpr bool kFragments = kSource == Source::kFragments;
  const bool edges = kFragments && call.attributes.Bool("edges");
  const bool masked = edges && call.attributes.Int("masks");
  WithMesh(call, call.inputs[kIds], [&](const auto& device, const auto& scene) {
    MeshGrad(
        device, scene,
        {MeshOutputsOf(scene, &call.outputs[0], nullptr), kSource, edges,
         call.inputs[kIds].as<FaceId>(), DataOf(scene, rest[0]),
         kFragments ? DataOf(scene, rest[1]) : nullptr, masked ? rest[2].as<uint8_t>() : nullptr});
  });
}

// The last is the background, or in the backward pass the gradient.
enum InterpolateInput { kAttributes, kWeights = kRest, kImage };

bool HasSlopes(const Attributes& attributes) { return attributes.Bool("slopes"); }

// The fragments come first, so that a batch of another size is blamed on the attributes.
void MatchSamples(const Attributes& attributes, Sizes& sizes) {
  sizes.Match(kIds), sizes.Match(kWeights);
  RequireSceneLimits(attributes, sizes);
}

void InterpolateRule(const Attributes& attributes, Sizes& sizes) {
  if (HasSlopes(attributes) && attributes.Int("backgrounds"))
    Refuse("`backgrounds` must be 0 for slopes, got 1.");
  MatchSamples(attributes, sizes);
}

// Returns body(device, scene, samples, image).
template <class Body>
auto WithSamples(const Call& call, const Tensor& image, const Tensor* background, Body body) {
  const int slopes = HasSlopes(call.attributes);
  ImageSizes sizes = SizesOf(image.shape, 1 + slopes);
  sizes.width <<= slopes;
  return WithDeviceAndFloat(call, image.dtype, [&](const auto& device, auto type) {
    using T = typename decltype(type)::type;
    const Tensor* in = call.inputs.data();
    return body(device, SceneOf<T>(sizes, background, nullptr, in + kAttributes, in[kTriangles]),
                Samples<T>{BatchedOf<FaceId>(in + kIds, 3), BatchedOf<T>(in + kWeights, 4 + slopes),
                           slopes},
                image.as<T>());
  });
}

void RunInterpolate(const Call& call) {
  const Tensor* background = call.attributes.Int("backgrounds") ? &call.inputs[kImage] : nullptr;
  WithSamples(call, call.outputs[0], background,
              [](const auto&... arguments) { Interpolate(arguments...); });
}

int64_t InterpolateGradScratch(const Call& call) {
  return WithSamples(
      call, call.inputs[kImage], nullptr, [&](const auto& device, const auto& scene, auto, auto*) {
        return MeshGradScratch(device, scene, MeshOutputsOf(scene, nullptr, &call.outputs[0]));
      });
}

void RunInterpolateGrad(const Call& call) {
  WithSamples(call, call.inputs[kImage], nullptr,
              [&](const auto& device, const auto& scene, auto samples, auto* grad) {
                samples.skips_attributes = !call.attributes.Bool("to_attributes");
                InterpolateGrad(device, scene, samples, grad,
                                MeshOutputsOf(scene, nullptr, &call.outputs[0]),
                                DataOf(scene, call.outputs[1]));
              });
}

}  // namespace

std::vector<Op> ShadeOps();

std::vector<Op> Ops() {
  const std::string floats = kWideFloatAttribute, indices = kIndicesAttribute;
  // `edges` is whether the gradient counts boundaries.
  const std::string masks = "masks: int >= 0", edges = "edges: bool = false",
                    slopes = "slopes: bool = false";
  const auto of_slopes = [](const char* schema) { return Argument(schema, "[B!, H, W, 2, 3]"); };
  const auto sampled = [](const char* schema) {
    return Image(schema).Or(HasSlopes, "[B!, H, W, 2, C]");
  };
  const auto samples_and = [](Argument last) {
    return std::vector<Argument>{{"attributes: T", "[B?, V, C]"},
                                 Faces(),
                                 {"face_ids: int64", "[B?, H, W]", "fragments.face_ids"},
                                 Argument("weights: T", "[B?, H, W, 3]", "fragments.barycentrics")
                                     .Or(HasSlopes, "[B?, H, W, 2, 3]", "slopes"),
                                 last};
  };
  std::vector<Op> ops = {
      {"Diffops>Cull",
       {Vertices(), Faces()},
       {{"kept: int64", "[B!, F, 3]"}},
       {floats, indices, "cull: {'back', 'front'}"},
       RequireSceneLimits,
       RunCull},
      {"Diffops>Fragments",
       {Vertices(),
        Faces(),
        Canvas(),
        {"behind_face_ids: layers * int64", "[B?, H, W]", "behind.face_ids"},
        {"behind_depth: layers * T", "[B?, H, W]", "behind.depth"},
        Steps().ForGradient()},
       {FaceIds(), {"barycentrics: T", "[B!, H, W, 3]"}, {"depth: T", "[B!, H, W]"}},
       {floats, indices, "layers: int >= 0", masks, edges},
       RequireSceneLimits,
       RunFragments,
       FragmentsScratch},
      {"Diffops>FragmentsGrad",
       {Vertices(),
        Faces(),
        FaceIds(),
        {"grad_barycentrics: T", "[B!, H, W, 3]"},
        {"grad_depth: T", "[B!, H, W]"},
        Steps()},
       {VerticesGrad()},
       {floats, indices, masks, edges},
       RequireSceneLimits,
       RunVertexGrad<Source::kFragments>,
       VertexGradScratch},
      {"Diffops>BarycentricSlopes",
       {Vertices(), Faces(), FaceIds()},
       {of_slopes("slopes: T")},
       {floats, indices},
       RequireSceneLimits,
       RunSlopes},
      {"Diffops>BarycentricSlopesGrad",
       {Vertices(), Faces(), FaceIds(), of_slopes("grad: T")},
       {VerticesGrad()},
       {floats, indices},
       RequireSceneLimits,
       RunVertexGrad<Source::kSlopes>,
       VertexGradScratch},
      {"Diffops>ClassifySteps",
       {Vertices(), Faces(), FaceIds()},
       {{"kinds: uint8", "[B!, H, W, 2]"}},
       {floats, indices},
       RequireSceneLimits,
       RunSteps},
      {"Diffops>Interpolate",
       samples_and({"background: backgrounds * T", "[B?, H, W, C]"}),
       {sampled("output: T")},
       {floats, indices, "backgrounds: int >= 0", slopes},
       InterpolateRule,
       RunInterpolate},
      {"Diffops>InterpolateGrad",
       samples_and(sampled("grad: T")),
       {{"grad_attributes: T", "like attributes"},
        Argument("grad_weights: T", "[B!, H, W, 3]").Or(HasSlopes, "[B!, H, W, 2, 3]")},
       {floats, indices, slopes, "to_attributes: bool = true"},
       MatchSamples,
       RunInterpolateGrad,
       InterpolateGradScratch},
  };
  for (Op& op : ShadeOps()) ops.push_back(std::move(op));
  return ops;
}

}  // namespace diffops::render::stages
