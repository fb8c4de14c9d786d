// The antialiased rasteriser's ops.
#include "tf_ops/render/antialias/antialias.h"
#include "tf_ops/render/common/calls.h"

namespace diffops::render::antialias {
namespace {

constexpr int kGradPixels = kAfterScene;

int64_t Scratch(const Call& call) {
  return WithScene(call, call.outputs[0], [](const auto& device, const auto& scene, auto* pixels) {
    return AntialiasScratch<std::remove_pointer_t<decltype(pixels)>>(device, scene, nullptr);
  });
}

void Run(const Call& call) {
  WithScene(call, call.outputs[0], [&](const auto& device, const auto& scene, auto* pixels) {
    Antialias(device, scene, pixels, static_cast<decltype(pixels)>(call.outputs[1].data));
  });
}

int64_t GradScratch(const Call& call) {
  return WithScene(call, call.inputs[kGradPixels],
                   [&](const auto& device, const auto& scene, auto*) {
                     const auto outputs = MeshOutputsOf(scene, &call.outputs[0], &call.outputs[1]);
                     return AntialiasScratch(device, scene, &outputs);
                   });
}

void RunGrad(const Call& call) {
  WithScene(call, call.inputs[kGradPixels], [&](const auto& device, const auto& scene, auto* grad) {
    AntialiasGrad(device, scene, grad, MeshOutputsOf(scene, &call.outputs[0], &call.outputs[1]));
  });
}

}  // namespace

std::vector<Op> Ops() {
  const Argument uncovered = {"uncovered: T",
                              "[B!, H, W]"};  // The background's share of each pixel.
  return {
      {"Diffops>Antialias",
       SceneAnd({}),
       {Image("pixels: T"), uncovered},
       {kWideFloatAttribute, kIndicesAttribute},
       RequireSceneLimits,
       Run,
       Scratch},
      {"Diffops>AntialiasGrad",
       SceneAnd({Image("grad_pixels: T")}),
       {VerticesGrad(), ColorsGrad()},
       {kWideFloatAttribute, kIndicesAttribute},
       RequireSceneLimits,
       RunGrad,
       GradScratch},
      BackgroundGradOp("Diffops>AntialiasBackgroundGrad", uncovered),
  };
}

}  // namespace diffops::render::antialias
