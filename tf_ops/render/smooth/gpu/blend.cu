// Blends shaded pixels and takes their gradient back on the GPU, for `shade(antialias=True)`. A
// thread takes one run of channels, and gathers all its terms.
#include "tf_ops/render/common/gpu/pixel_ranges.cuh"
#include "tf_ops/render/smooth/blend.h"

namespace diffops::render::smooth {
namespace {

template <class T, class Own>
__global__ void __launch_bounds__(PixelRanges::kThreads)
    BlendKernel(Layers<T> layers, PixelRanges ranges, T* __restrict__ output) {
  ranges.ForEach<1>(layers.pixels(), [&](int image, int p, int c) {
    Own(layers, image).Draw(p, c, output + image * layers.pixels() * layers.channels);
  });
}

template <class T, class Own>
__global__ void __launch_bounds__(PixelRanges::kThreads, sizeof(T) == 4 ? 3 : 1)
    BlendGradKernel(Layers<T> layers, PixelRanges ranges, const T* __restrict__ grad,
                    T* __restrict__ grad_layer, T* __restrict__ uncovered) {
  ranges.ForEach<1>(layers.pixels(), [&](int image, int p, int c) {
    const Own blender(layers, image);
    const int64_t start = image * layers.pixels(), stored = layers.channels + layers.has_alpha;
    if (c == 0) uncovered[start + p] = blender.Uncovered(p);
    if (c < stored)
      blender.DrawGrad(grad + start * layers.channels, p, c, grad_layer + start * stored);
  });
}

}  // namespace

template <class T>
void Blend(const Gpu& gpu, const Layers<T>& layers, T* output) {
  WithBlender(layers, [&](auto type) {
    using Own = typename decltype(type)::type;
    const PixelRanges ranges(layers, layers.channels / Own::kStep);
    Launch(gpu, BlendKernel<T, Own>, ranges.grid(), layers, ranges, output);
  });
}

template <class T>
void BlendGrad(const Gpu& gpu, const Layers<T>& layers, const T* grad, T* grad_layer,
               T* uncovered) {
  WithBlender(layers, [&](auto type) {
    using Own = typename decltype(type)::type;
    const PixelRanges ranges(layers, (layers.channels + layers.has_alpha) / Own::kStep);
    Launch(gpu, BlendGradKernel<T, Own>, ranges.grid(), layers, ranges, grad, grad_layer,
           uncovered);
  });
}

DIFFOPS_INSTANTIATE_BLEND(Gpu, float)
DIFFOPS_INSTANTIATE_BLEND(Gpu, double)

}  // namespace diffops::render::smooth
