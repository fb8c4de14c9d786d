// The rasteriser's ops: their descriptions, and the kernels that each one calls.
#include "tf_ops/render/common/calls.h"
#include "tf_ops/render/rasterise/rasterise.h"

namespace diffops::render::rasterise {
namespace {

constexpr int kFaceIds = kAfterScene, kGradPixels = kAfterScene + 1;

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
       SceneAnd({}),
       {Image("pixels: T"), FaceIds()},
       {floats, indices},
       RequireSceneLimits,
       RunRasterise,
       RasteriseScratchBytes},
      // The gradient is two ops, so that a graph drops the one it does not need.
      {"Diffops>RasteriseMeshGrad",
       SceneAnd({FaceIds(), Image("grad_pixels: T")}),
       {VerticesGrad(), ColorsGrad()},
       {floats, indices},
       RequireSceneLimits,
       RunMeshGrad,
       MeshGradScratchBytes},
      BackgroundGradOp("Diffops>RasteriseBackgroundGrad", FaceIds()),
  };
}

}  // namespace diffops::render::rasterise
