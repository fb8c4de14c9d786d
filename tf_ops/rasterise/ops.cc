// The rasteriser's ops: their schemas and shape rules, and the kernels that each one calls.
#include "tf_ops/rasterise/calls.h"

namespace diffops {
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

std::vector<Shape> BackgroundGradShapes(const Attributes&, const std::vector<Shape>& inputs) {
  Sizes sizes;
  sizes.MatchBroadcast("background", inputs[0], {"H", "W", "C"});
  MatchImages(sizes, inputs[1], inputs[2]);
  return {inputs[0]};
}

void RunBackgroundGrad(const Call& call) {
  const Tensor &shown = call.inputs[1], &grad = call.inputs[2], &output = call.outputs[0];
  const ImageSizes sizes = SizesOf(grad.shape);
  const bool shared = sizes.batch != 1 && IsShared(output.shape, 4);
  WithDeviceAndFloat(call, grad.dtype, [&](const auto& device, auto type) {
    using T = typename decltype(type)::type;
    const auto run = [&](const auto* data) {
      BackgroundGrad(device, sizes, shared, data, grad.as<const T>(), output.as<T>());
    };
    shown.dtype == DType::kInt64 ? run(shown.as<FaceId>()) : run(shown.as<T>());
  });
}

std::vector<Op> RasteriseOps() {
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

}  // namespace diffops
