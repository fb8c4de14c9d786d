// The over operator and its gradient on the GPU, for `shade` with a background. A thread takes one
// number, so that accesses coalesce.
#include "tf_ops/render/common/gpu/pixel_ranges.cuh"
#include "tf_ops/render/stages/composite.h"

namespace diffops::render::stages {
namespace {

template <class T>
__global__ void __launch_bounds__(PixelRanges::kThreads)
    DrawLayerKernel(Layers<T> layers, PixelRanges ranges, T* __restrict__ output) {
  ranges.ForEach(layers.pixels(), [&](int image, int p, int c) {
    output[(image * layers.pixels() + p) * layers.channels + c] =
        LayerPixel<T>(layers, image, p, layers.channels).Color(c);
  });
}

template <class T>
__global__ void __launch_bounds__(PixelRanges::kThreads)
    DrawLayerGradKernel(Layers<T> layers, PixelRanges ranges, const T* __restrict__ grad,
                        T* __restrict__ grad_layer, T* __restrict__ uncovered) {
  ranges.ForEach(layers.pixels(), [&](int image, int p, int c) {
    const LayerPixel<T> pixel(layers, image, p, layers.channels);
    const int64_t at = image * layers.pixels() + p;
    const T* from = grad + at * layers.channels;
    if (c == 0) uncovered[at] = 1 - pixel.alpha;
    if (c < layers.channels) {
      grad_layer[at * ranges.numbers + c] = pixel.ColorGrad(from, c);
    } else if (layers.has_alpha) {
      grad_layer[at * ranges.numbers + c] =
          layers.face_ids[image][p] < 0 ? 0 : pixel.AlphaGrad(from, layers.channels);
    }
  });
}

}  // namespace

template <class T>
void DrawLayer(const Gpu& gpu, const Layers<T>& layers, T* output) {
  const PixelRanges ranges(layers, layers.channels);
  Launch(gpu, DrawLayerKernel<T>, ranges.grid(), layers, ranges, output);
}

template <class T>
void DrawLayerGrad(const Gpu& gpu, const Layers<T>& layers, const T* grad, T* grad_layer,
                   T* uncovered) {
  const PixelRanges ranges(layers, layers.channels + layers.has_alpha);
  Launch(gpu, DrawLayerGradKernel<T>, ranges.grid(), layers, ranges, grad, grad_layer, uncovered);
}

DIFFOPS_INSTANTIATE_LAYERS(Gpu, float)
DIFFOPS_INSTANTIATE_LAYERS(Gpu, double)

}  // namespace diffops::render::stages
