// The gradient to a background, given how much of it each pixel shows.
#pragma once

#include <type_traits>

#include "tf_ops/render/common/scene.h"

namespace diffops::render {

// The background's share of a pixel, given its face or that share itself.
template <class T, class Shown>
DIFFOPS_INLINE T BackgroundShare(Shown shown) {
  return std::is_same_v<Shown, FaceId> ? T(shown < 0) : T(shown);
}

// With `shared`, sums over the batch into one image. Shown is FaceId or T.
#define DIFFOPS_DECLARE_KERNELS(Device)                                           \
  template <class T, class Shown>                                                 \
  void BackgroundGrad(const Device&, ImageSizes, bool shared, const Shown* shown, \
                      const T* grad_pixels, T* grad_background);
DIFFOPS_DECLARE_KERNELS(Cpu)
DIFFOPS_DECLARE_KERNELS(Gpu)
#undef DIFFOPS_DECLARE_KERNELS

}  // namespace diffops::render
