// The rasteriser's ops: their schemas and shape rules, and the kernels that each one calls.
#include "tf_ops/render/common/calls.h"
#include "tf_ops/render/rasterise/rasterise.h"

namespace diffops::render::rasterise {
namespace {

constexpr int kFaceIds = kAfterScene, kGradPixels = kAfterScene + 1;

void MatchImages(Sizes& sizes, const Shape& face_ids, const Shape& grad_pixels) {
  MatchWhole(sizes,
             {{"face_ids", face_ids, {"H", "W"}}, {"grad_pixels", grad_pixels, {"H", "W", "C"}}});
}

std::vector<Shape> RasteriseShapes(const Attributes&, const std::vector<Shape>& inputs) {
  const Sizes sizes = MatchScene(inputs);
  return {sizes.Broadcast({sizes["H"], sizes["W"], sizes["C"]}),
          sizes.Broadcast({sizes["H"], sizes["W"]})};
}

std::vector<Shape> MeshGradShapes(const Attributes&, const std::vector<Shape>& inputs) {
  Sizes sizes = MatchScene(inputs);
  MatchImages(sizes, inputs[kFaceIds], inputs[kGradPixels]);
  return {inputs[kVertices], inputs[kColors]};
}

int64_t RasteriseScratchBytes(const Call& call) {
  return WithScene(call, call.outputs[0], [](const auto& device, const auto& scene, auto*) {
    return RasteriseScratch(device, scene);
  });
}

void RunRasterise(const Call& call) {
  WithScene(call, call.outputs[0], [&](const auto& device, const auto& scene, auto* pixels) {
    Rasterise(device, scene, {call.outputs[1].as<FaceId>(), pixels});
  });
}

int64_t MeshGradScratchBytes(const Call& call) {
  return WithScene(call, call.inputs[kGradPixels],
                   [&](const auto& device, const auto& scene, auto*) {
                     return MeshGradScratch(
                         device, scene, MeshOutputsOf(scene, &call.outputs[0], &call.outputs[1]));
                   });
}

void RunMeshGrad(const Call& call) {
  WithScene(call, call.inputs[kGradPixels], [&](const auto& device, const auto& scene, auto* grad) {
    MeshGrad(device, scene,
             {MeshOutputsOf(scene, &call.outputs[0], &call.outputs[1]), Source::kColors, true,
              call.inputs[kFaceIds].as<FaceId>(), grad});
  });
}

}  // namespace

std::vector<Op> Ops() {
  const std::string floats = kWideFloatAttribute, indices = kIndicesAttribute;
  return {
      {"Diffops>Rasterise",
       {"background: T", "vertices: T", "vertex_colors: T", "faces: Tindices"},
       {"pixels: T", "face_ids: int64"},
       {floats, indices},
       RasteriseShapes,
       RunRasterise,
       RasteriseScratchBytes},
      // The gradient is two ops, so that a graph drops the one it does not need.
      {"Diffops>RasteriseMeshGrad",
       {"background: T", "vertices: T", "vertex_colors: T", "faces: Tindices", "face_ids: int64",
        "grad_pixels: T"},
       {"grad_vertices: T", "grad_vertex_colors: T"},
       {floats, indices},
       MeshGradShapes,
       RunMeshGrad,
       MeshGradScratchBytes},
      {"Diffops>RasteriseBackgroundGrad",
       {"background: T", "face_ids: int64", "grad_pixels: T"},
       {"grad_background: T"},
       {floats},
       BackgroundGradShapes,
       RunBackgroundGrad},
  };
}

}  // namespace diffops::render::rasterise
