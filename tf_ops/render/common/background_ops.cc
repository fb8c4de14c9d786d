// The ops that give a background its gradient.
#include "tf_ops/render/common/background_grad.h"
#include "tf_ops/render/common/calls.h"

namespace diffops::render {
namespace {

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

}  // namespace

Op BackgroundGradOp(const char* name, Argument shown) {
  return {name,
          {Background(), shown, Image("grad_pixels: T")},
          {{"grad_background: T", "like background"}},
          {kWideFloatAttribute},
          RequireSceneLimits,
          RunBackgroundGrad};
}

}  // namespace diffops::render
