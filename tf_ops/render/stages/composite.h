// Draws a shaded layer over a background, where the layer's fragments show a face.
#pragma once

#include <cmath>

#include "tf_ops/core/scalar.h"
#include "tf_ops/render/common/scene.h"

namespace diffops::render::stages {

// The sizes are the background's.
template <class T>
struct Layers : ImageSizes {
  Batched<const T> layer, background;
  Batched<const FaceId> face_ids;
  bool has_alpha;  // As a last channel of the layer. It is not premultiplied.
};

// One pixel of both.
template <class T>
struct LayerPixel {
  const T *own, *behind;
  T alpha;

  DIFFOPS_INLINE LayerPixel(const Layers<T>& layers, int64_t image, int64_t p, int64_t channels)
      : own(layers.layer[image] + p * (channels + layers.has_alpha)),
        behind(layers.background[image] + p * channels),
        alpha(layers.face_ids[image][p] < 0 ? 0
              : layers.has_alpha            ? own[channels]
                                            : 1) {}

  // What is wholly hidden has no effect, even if it is NaN.
  DIFFOPS_INLINE T Color(int c) const {
    return alpha == 0 ? behind[c] : alpha == 1 ? own[c] : alpha * own[c] + (1 - alpha) * behind[c];
  }

  DIFFOPS_INLINE T ColorGrad(const T* grad, int c) const {
    return alpha == 0 ? 0 : alpha * grad[c];
  }

  // Of a pixel that shows a face. As in jumps.h, it leaves out a background that is not finite.
  DIFFOPS_INLINE T AlphaGrad(const T* grad, int64_t channels) const {
    T sum = 0;
    for (int64_t c = 0; c < channels; ++c) {
      if (std::isfinite(behind[c])) sum = MulAdd(grad[c], own[c] - behind[c], sum);
    }
    return sum;
  }
};

// `grad_layer` has a whole batch axis. `uncovered` is the background's share of each pixel.
#define DIFFOPS_DECLARE_KERNELS(Device)                       \
  template <class T>                                          \
  void DrawLayer(const Device&, const Layers<T>&, T* output); \
  template <class T>                                          \
  void DrawLayerGrad(const Device&, const Layers<T>&, const T* grad, T* grad_layer, T* uncovered);
DIFFOPS_DECLARE_KERNELS(Cpu)
DIFFOPS_DECLARE_KERNELS(Gpu)
#undef DIFFOPS_DECLARE_KERNELS

#define DIFFOPS_INSTANTIATE_LAYERS(Device, T)                   \
  template void DrawLayer(const Device&, const Layers<T>&, T*); \
  template void DrawLayerGrad(const Device&, const Layers<T>&, const T*, T*, T*);

}  // namespace diffops::render::stages
