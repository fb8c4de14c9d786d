// The antialiased rasteriser's ops.
#include "tf_ops/render/antialias/antialias.h"
#include "tf_ops/render/common/calls.h"

namespace diffops::render::antialias {
namespace {

constexpr int kGradPixels = kAfterScene;

std::vector<Shape> Shapes(const Attributes&, const std::vector<Shape>& inputs) {
  const Sizes sizes = MatchScene(inputs);
  return {sizes.Broadcast({sizes["H"], sizes["W"], sizes["C"]}),
          sizes.Broadcast({sizes["H"], sizes["W"]})};
}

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

std::vector<Shape> GradShapes(const Attributes&, const std::vector<Shape>& inputs) {
  Sizes sizes = MatchScene(inputs);
  MatchWhole(sizes, {{"grad_pixels", inputs[kGradPixels], {"H", "W", "C"}}});
  return {inputs[kVertices], inputs[kColors]};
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
  return {
      // `uncovered` is the background's share of each pixel.
      {"Diffops>Antialias",
       {"background: T", "vertices: T", "vertex_colors: T", "faces: Tindices"},
       {"pixels: T", "uncovered: T"},
       {kWideFloatAttribute, kIndicesAttribute},
       Shapes,
       Run,
       Scratch},
      {"Diffops>AntialiasGrad",
       {"background: T", "vertices: T", "vertex_colors: T", "faces: Tindices", "grad_pixels: T"},
       {"grad_vertices: T", "grad_vertex_colors: T"},
       {kWideFloatAttribute, kIndicesAttribute},
       GradShapes,
       RunGrad,
       GradScratch},
      {"Diffops>AntialiasBackgroundGrad",
       {"background: T", "uncovered: T", "grad_pixels: T"},
       {"grad_background: T"},
       {kWideFloatAttribute},
       BackgroundGradShapes,
       RunBackgroundGrad},
  };
}

}  // namespace diffops::render::antialias
