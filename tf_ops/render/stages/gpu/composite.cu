// The over operator and its gradient on the GPU, for `shade` with a background. A thread takes one
// number, so that accesses coalesce.
#include "tf_ops/core/gpu/cuda.cuh"
#include "tf_ops/render/stages/composite.h"

namespace diffops::render::stages {
namespace {

constexpr int kThreads = 256;

// A block takes `length` whole pixels of one image, so that its indices divide quickly.
struct PixelRanges {
  int numbers, length;  // The former are those of a pixel, and at least 1.
  FastDivmod by_numbers, by_ranges;
  int64_t blocks;

  PixelRanges(const ImageSizes& sizes, int written)
      : numbers(std::max(written, 1)),
        length(std::max(4 * kThreads / numbers / 8, 1) * 8),
        by_numbers(numbers),
        by_ranges(CeilDiv(sizes.pixels(), length)),
        blocks(sizes.batch * CeilDiv(sizes.pixels(), length)) {}

  // Calls body(image, pixel, number).
  template <class Body>
  __device__ __forceinline__ void ForEach(int pixels, Body body) const {
    int image = blockIdx.x;
    const int start = by_ranges.Divmod(image) * length,
              count = min(length, pixels - start) * numbers;
#pragma unroll 4
    for (int i = threadIdx.x; i < count; i += kThreads) {
      int pixel = i;
      const int number = by_numbers.Divmod(pixel);
      body(image, start + pixel, number);
    }
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    DrawLayerKernel(Layers<T> layers, PixelRanges ranges, T* __restrict__ output) {
  ranges.ForEach(layers.pixels(), [&](int image, int p, int c) {
    output[(image * layers.pixels() + p) * layers.channels + c] =
        LayerPixel<T>(layers, image, p, layers.channels).Color(c);
  });
}

template <class T>
__global__ void __launch_bounds__(kThreads)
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
  Launch(gpu, DrawLayerKernel<T>, {ranges.blocks, kThreads}, layers, ranges, output);
}

template <class T>
void DrawLayerGrad(const Gpu& gpu, const Layers<T>& layers, const T* grad, T* grad_layer,
                   T* uncovered) {
  const PixelRanges ranges(layers, layers.channels + layers.has_alpha);
  Launch(gpu, DrawLayerGradKernel<T>, {ranges.blocks, kThreads}, layers, ranges, grad, grad_layer,
         uncovered);
}

DIFFOPS_INSTANTIATE_LAYERS(Gpu, float)
DIFFOPS_INSTANTIATE_LAYERS(Gpu, double)

}  // namespace diffops::render::stages
