// Blends shaded pixels and takes their gradient back on the GPU, for `shade(antialias=True)`. A
// thread takes one number, and gathers all its terms.
#include "tf_ops/render/common/gpu/pixel_ranges.cuh"
#include "tf_ops/render/smooth/blend.h"

namespace diffops::render::smooth {
namespace {

template <class T, bool kHasAlpha>
__global__ void __launch_bounds__(PixelRanges::kThreads)
    BlendKernel(Layers<T> layers, PixelRanges ranges, T* __restrict__ output) {
  ranges.ForEach<1>(layers.pixels(), [&](int image, int p, int c) {
    output[(image * layers.pixels() + p) * layers.channels + c] =
        Blender<T, kHasAlpha>(layers, image, layers.channels).Color(p, c);
  });
}

template <class T, bool kHasAlpha>
__global__ void __launch_bounds__(PixelRanges::kThreads)
    BlendGradKernel(Layers<T> layers, PixelRanges ranges, const T* __restrict__ grad,
                    T* __restrict__ grad_layer, T* __restrict__ uncovered) {
  ranges.ForEach<1>(layers.pixels(), [&](int image, int p, int c) {
    const Blender<T, kHasAlpha> blender(layers, image, layers.channels);
    const int64_t start = image * layers.pixels();
    if (c == 0) uncovered[start + p] = blender.Uncovered(p);
    if (c >= layers.channels + kHasAlpha) return;
    grad_layer[(start + p) * ranges.numbers + c] =
        blender.LayerGrad(grad + start * layers.channels, p, c);
  });
}

}  // namespace

template <class T>
void Blend(const Gpu& gpu, const Layers<T>& layers, T* output) {
  const PixelRanges ranges(layers, layers.channels);
  Launch(gpu, layers.has_alpha ? BlendKernel<T, true> : BlendKernel<T, false>, ranges.grid(),
         layers, ranges, output);
}

template <class T>
void BlendGrad(const Gpu& gpu, const Layers<T>& layers, const T* grad, T* grad_layer,
               T* uncovered) {
  const PixelRanges ranges(layers, layers.channels + layers.has_alpha);
  Launch(gpu, layers.has_alpha ? BlendGradKernel<T, true> : BlendGradKernel<T, false>,
         ranges.grid(), layers, ranges, grad, grad_layer, uncovered);
}

DIFFOPS_INSTANTIATE_BLEND(Gpu, float)
DIFFOPS_INSTANTIATE_BLEND(Gpu, double)

}  // namespace diffops::render::smooth
