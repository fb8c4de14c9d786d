// A GPU call that CUDA cannot run must throw, never print and carry on. Every GPU is hidden from
// this test, so every launch fails.
#include <iostream>

#include "tf_ops/all_ops.h"

namespace diffops {
namespace {

Tensor Floats(std::vector<int64_t> sizes) { return {nullptr, DType::kFloat32, {sizes}}; }

bool ReportsFailure(const char* op, const char* text, std::vector<Tensor> inputs, Tensor output) {
  const Attributes attributes(text);
  try {
    FindOp(op).Run({attributes, Gpu(), inputs, {output}});
  } catch (const std::runtime_error& error) {
    std::cout << op << ": " << error.what() << "\n";
    return std::string_view(error.what()).find("built with CUDA") != std::string_view::npos;
  }
  std::cout << op << " did not throw.\n";
  return false;
}

}  // namespace
}  // namespace diffops

int main() {
  using namespace diffops;
  const Tensor image = Floats({1, 2, 2, 4}), face_ids = {nullptr, DType::kInt64, {{1, 2, 2}}};
  const bool sampling = ReportsFailure(
      "Diffops>DeformableConv2D",
      "kernel_size=1,1;strides=1,1;padding=0,0;dilation_rate=1,1;offset_scale=1;remove_center=0;",
      {image, Floats({1, 2, 2, 1, 1, 2}), Floats({1, 2, 2, 1, 1})}, image);
  // This op's first call to CUDA is the launch itself.
  const bool rasteriser =
      ReportsFailure("Diffops>RasteriseBackgroundGrad", "", {image, face_ids, image}, image);
  return sampling && rasteriser ? 0 : 1;
}
