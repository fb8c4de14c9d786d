// The ops of `shade(antialias=True)`. SmoothFragments runs before the shader, and Blend after it.
#include "tf_ops/render/common/calls.h"
#include "tf_ops/render/rasterise/rasterise.h"
#include "tf_ops/render/smooth/smooth.h"

namespace diffops::render::smooth {
namespace {

enum FragmentsOutput { kFaceIds, kBarycentrics, kDepth, kCentreIds, kShares };

// The findings follow the rasteriser in the same scratch.
int64_t FragmentsScratch(const Call& call) {
  return WithMesh(call, call.outputs[kFaceIds], [](const auto& device, const auto& scene) {
    using T = std::decay_t<decltype(*scene.vertices.data)>;
    return std::max<int64_t>(
        rasterise::RasteriseScratch(device, scene),
        scene.batch * scene.pixels() * sizeof(Findings<T>) + 4 * CountTiles(scene));
  });
}

void RunFragments(const Call& call) {
  const Tensor* out = call.outputs.data();
  WithMesh(call, out[kFaceIds], [&](const auto& device, const auto& scene) {
    using T = std::decay_t<decltype(*scene.vertices.data)>;
    FaceId* centre_ids = out[kCentreIds].as<FaceId>();
    T *barycentrics = out[kBarycentrics].as<T>(), *depths = out[kDepth].as<T>();
    rasterise::Rasterise(device, scene, {centre_ids, nullptr, barycentrics, depths});
    auto* findings = static_cast<Findings<T>*>(device.scratch);
    DividePixels(
        device, scene,
        {centre_ids, out[kFaceIds].as<FaceId>(), barycentrics, depths, out[kShares].as<Shares>(),
         findings, reinterpret_cast<uint32_t*>(findings + scene.batch * scene.pixels())});
  });
}

enum BlendInput { kLayer, kBehind, kSharesOfPixels, kGradOutput };

template <bool kBackward>
void RunBlend(const Call& call) {
  const Tensor *in = call.inputs.data(), *out = call.outputs.data();
  const Tensor& picture = kBackward ? in[kGradOutput] : out[0];
  WithDeviceAndFloat(call, picture.dtype, [&](const auto& device, auto type) {
    using T = typename decltype(type)::type;
    const Layers<T> layers = {
        SizesOf(picture.shape), BatchedOf<T>(in + kLayer, 4), BatchedOf<T>(in + kBehind, 4),
        BatchedOf<Shares>(in + kSharesOfPixels, 3), in[kLayer].shape[-1] > picture.shape[-1]};
    kBackward ? BlendGrad(device, layers, picture.as<T>(), out[0].as<T>(), out[1].as<T>())
              : Blend(device, layers, picture.as<T>());
  });
}

}  // namespace

std::vector<Op> Ops() {
  const Argument shares = {"shares: int64", "[B?, H, W]", "the fragments"};
  return {
      {"Diffops>SmoothFragments",
       {Vertices(), Faces(), Canvas()},
       {FaceIds(),
        {"barycentrics: T", "[B!, H, W, 3]"},
        {"depth: T", "[B!, H, W]"},
        {"centre_ids: int64", "[B!, H, W]"},
        {"shares: int64", "[B!, H, W]"}},
       {kWideFloatAttribute, kIndicesAttribute},
       RequireSceneLimits,
       RunFragments,
       FragmentsScratch},
      {"Diffops>Blend",
       {Layer(), Background(), shares},
       {Image("output: T")},
       {kWideFloatAttribute},
       LayerRule,
       RunBlend<false>},
      {"Diffops>BlendGrad",
       {Layer(), Background(), shares, Image("grad: T")},
       {{"grad_layer: T", "[B!, H, W, S]"}, {"uncovered: T", "[B!, H, W]"}},
       {kWideFloatAttribute},
       LayerRule,
       RunBlend<true>},
  };
}

}  // namespace diffops::render::smooth
