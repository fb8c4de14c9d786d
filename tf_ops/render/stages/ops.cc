// The ops that render in stages: fragments, their slopes and interpolation.
#include "tf_ops/render/common/calls.h"
#include "tf_ops/render/rasterise/rasterise.h"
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

Sizes MatchMesh(const std::vector<Shape>& inputs) {
  Sizes sizes;
  sizes.MatchBroadcast("vertices", inputs[kPositions], {"V", "4"});
  sizes.MatchBroadcast("faces", inputs[kTriangles], {"F", "3"});
  return sizes;
}

// Returns body(device, scene), for images of the shape of `face_ids`.
template <class Body>
auto WithMesh(const Call& call, const Tensor& face_ids, Body body) {
  const Tensor& vertices = call.inputs[kPositions];
  return WithDeviceAndFloat(call, vertices.dtype, [&](const auto& device, auto type) {
    using T = typename decltype(type)::type;
    return body(device, SceneOf<T>(SizesOf(face_ids.shape, 0), nullptr, &vertices, nullptr,
                                   call.inputs[kTriangles]));
  });
}

template <class T>
T* DataOf(const Scene<T>&, const Tensor& tensor) {
  return tensor.as<T>();
}

enum FragmentsInput { kCanvas = kIds, kBehindFaces, kBehindDepths };

std::vector<Shape> FragmentsShapes(const Attributes& attributes, const std::vector<Shape>& inputs) {
  Sizes sizes = MatchMesh(inputs);
  sizes.Match("height and width", inputs[kCanvas], {"H", "W", "0"});
  if (Has(attributes, "layers")) {
    sizes.MatchBroadcast("behind.face_ids", inputs[kBehindFaces], {"H", "W"});
    sizes.MatchBroadcast("behind.depth", inputs[kBehindDepths], {"H", "W"});
  }
  RequireSceneLimits(sizes);
  const Shape image = sizes.Broadcast({sizes["H"], sizes["W"]});
  return {image, sizes.Broadcast({sizes["H"], sizes["W"], 3}), image};
}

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

// Of the ops that write something for each step or axis of each pixel.
template <int64_t... kPerPixel>
std::vector<Shape> MapShapes(const Attributes&, const std::vector<Shape>& inputs) {
  Sizes sizes = MatchMesh(inputs);
  MatchWhole(sizes, {{"face_ids", inputs[kIds], {"H", "W"}}});
  return {sizes.Broadcast({sizes["H"], sizes["W"], kPerPixel...})};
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

template <Source kSource>
std::vector<Shape> VertexGradShapes(const Attributes& attributes,
                                    const std::vector<Shape>& inputs) {
  Sizes sizes = MatchMesh(inputs);
  const Shape unknown = Shape::Unknown();
  const Shape* rest = &inputs[kRest];
  if (kSource == Source::kSlopes) {
    MatchWhole(sizes,
               {{"face_ids", inputs[kIds], {"H", "W"}}, {"grad", rest[0], {"H", "W", "2", "3"}}});
    return {inputs[kPositions]};
  }
  const Shape& steps = Has(attributes, "masks") ? rest[2] : unknown;
  MatchWhole(sizes, {{"face_ids", inputs[kIds], {"H", "W"}},
                     {"grad_barycentrics", rest[0], {"H", "W", "3"}},
                     {"grad_depth", rest[1], {"H", "W"}}});
  RequireShape("steps", steps, sizes.Broadcast({sizes["H"], sizes["W"], 2}));
  return {inputs[kPositions]};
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

Sizes MatchSamples(bool slopes, const std::vector<Shape>& inputs) {
  Sizes sizes;
  sizes.MatchBroadcast("fragments.face_ids", inputs[kIds], {"H", "W"});
  slopes ? sizes.MatchBroadcast("slopes", inputs[kWeights], {"H", "W", "2", "3"})
         : sizes.MatchBroadcast("fragments.barycentrics", inputs[kWeights], {"H", "W", "3"});
  sizes.MatchBroadcast("attributes", inputs[kAttributes], {"V", "C"});
  sizes.MatchBroadcast("faces", inputs[kTriangles], {"F", "3"});
  return sizes;
}

Shape SamplesShape(const Sizes& sizes, bool slopes, int64_t numbers) {
  return slopes ? sizes.Broadcast({sizes["H"], sizes["W"], 2, numbers})
                : sizes.Broadcast({sizes["H"], sizes["W"], numbers});
}

std::vector<Shape> InterpolateShapes(const Attributes& attributes,
                                     const std::vector<Shape>& inputs) {
  const bool slopes = attributes.Bool("slopes");
  Sizes sizes = MatchSamples(slopes, inputs);
  if (Has(attributes, "backgrounds")) {
    if (slopes) Refuse("`backgrounds` must be 0 for slopes, got 1.");
    sizes.MatchBroadcast("background", inputs[kImage], {"H", "W", "C"});
  }
  RequireSceneLimits(sizes);
  return {SamplesShape(sizes, slopes, sizes["C"])};
}

std::vector<Shape> InterpolateGradShapes(const Attributes& attributes,
                                         const std::vector<Shape>& inputs) {
  const bool slopes = attributes.Bool("slopes");
  Sizes sizes = MatchSamples(slopes, inputs);
  slopes ? MatchWhole(sizes, {{"grad", inputs[kImage], {"H", "W", "2", "C"}}})
         : MatchWhole(sizes, {{"grad", inputs[kImage], {"H", "W", "C"}}});
  return {inputs[kAttributes], SamplesShape(sizes, slopes, 3)};
}

// Returns body(device, scene, samples, image).
template <class Body>
auto WithSamples(const Call& call, const Tensor& image, const Tensor* background, Body body) {
  const int slopes = call.attributes.Bool("slopes");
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
              [&](const auto& device, const auto& scene, const auto& samples, auto* grad) {
                InterpolateGrad(device, scene, samples, grad,
                                MeshOutputsOf(scene, nullptr, &call.outputs[0]),
                                DataOf(scene, call.outputs[1]));
              });
}

}  // namespace

std::vector<Op> ShadeOps();

std::vector<Op> Ops() {
  const std::string floats = kWideFloatAttribute, indices = kIndicesAttribute;
  const std::string vertices = "vertices: T", faces = "faces: Tindices", ids = "face_ids: int64";
  // `steps`, if given, marks where the gradient counts boundaries. `edges` is whether it does.
  const std::string steps = "steps: masks * uint8", masks = "masks: int >= 0",
                    edges = "edges: bool = false", slopes = "slopes: bool = false";
  std::vector<Op> ops = {
      // `canvas` is [H, W, 0], so that the size may be unknown in a graph.
      {"Diffops>Fragments",
       {vertices, faces, "canvas: T", "behind_face_ids: layers * int64", "behind_depth: layers * T",
        steps},
       {ids, "barycentrics: T", "depth: T"},
       {floats, indices, "layers: int >= 0", masks, edges},
       FragmentsShapes,
       RunFragments,
       FragmentsScratch},
      {"Diffops>FragmentsGrad",
       {vertices, faces, ids, "grad_barycentrics: T", "grad_depth: T", steps},
       {"grad_vertices: T"},
       {floats, indices, masks, edges},
       VertexGradShapes<Source::kFragments>,
       RunVertexGrad<Source::kFragments>,
       VertexGradScratch},
      {"Diffops>BarycentricSlopes",
       {vertices, faces, ids},
       {"slopes: T"},
       {floats, indices},
       MapShapes<2, 3>,
       RunSlopes},
      {"Diffops>BarycentricSlopesGrad",
       {vertices, faces, ids, "grad: T"},
       {"grad_vertices: T"},
       {floats, indices},
       VertexGradShapes<Source::kSlopes>,
       RunVertexGrad<Source::kSlopes>,
       VertexGradScratch},
      {"Diffops>ClassifySteps",
       {vertices, faces, ids},
       {"kinds: uint8"},
       {floats, indices},
       MapShapes<2>,
       RunSteps},
      {"Diffops>Interpolate",
       {"attributes: T", faces, ids, "weights: T", "background: backgrounds * T"},
       {"output: T"},
       {floats, indices, "backgrounds: int >= 0", slopes},
       InterpolateShapes,
       RunInterpolate},
      {"Diffops>InterpolateGrad",
       {"attributes: T", faces, ids, "weights: T", "grad: T"},
       {"grad_attributes: T", "grad_weights: T"},
       {floats, indices, slopes},
       InterpolateGradShapes,
       RunInterpolateGrad,
       InterpolateGradScratch},
  };
  for (Op& op : ShadeOps()) ops.push_back(std::move(op));
  return ops;
}

}  // namespace diffops::render::stages
