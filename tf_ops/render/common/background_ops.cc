// The shape rule and the call of the ops that give a background its gradient.
#include "tf_ops/render/common/background_grad.h"
#include "tf_ops/render/common/calls.h"

namespace diffops::render {

std::vector<Shape> BackgroundGradShapes(const Attributes&, const std::vector<Shape>& inputs) {
  Sizes sizes;
  sizes.MatchBroadcast("background", inputs[0], {"H", "W", "C"});
  MatchWhole(sizes,
             {{"face_ids", inputs[1], {"H", "W"}}, {"grad_pixels", inputs[2], {"H", "W", "C"}}});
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

}  // namespace diffops::render
