// The gradient to the background on the GPU, for every op that draws over one: a masked copy,
// summed over the batch if the background is shared. A thread owns its outputs, so it needs no
// atomics.
#include "tf_ops/core/gpu/cuda.cuh"
#include "tf_ops/core/subtotals.h"
#include "tf_ops/render/common/background_grad.h"

namespace diffops::render {
namespace {

constexpr int kThreads = 256, kPerThread = 4;

// A block takes `span` whole pixels, so that its indices are small enough to divide quickly.
// With kLong the terms are summed in groups, as one sum of them all would drift.
template <class T, class Shown, bool kLong>
__global__ void __launch_bounds__(kThreads)
    BackgroundGradKernel(int64_t pixels, int channels, FastDivmod by_channels, int span,
                         int64_t terms, const Shown* __restrict__ shown, const T* __restrict__ grad,
                         T* __restrict__ grad_background) {
  const int64_t start = int64_t{blockIdx.x} * span;
  const int count = min(int64_t{span}, pixels - start) * channels;
  for (int first = threadIdx.x; first < count; first += kThreads * kPerThread) {
    T sums[kPerThread] = {}, earlier[kPerThread] = {};
    for (int64_t term = 0, at = start; term < terms; ++term, at += pixels) {
      T shares[kPerThread];
#pragma unroll
      for (int i = 0; i < kPerThread; ++i) {
        int pixel = min(first + i * kThreads, count - 1);
        by_channels.Divmod(pixel);
        shares[i] = BackgroundShare<T>(shown[at + pixel]);
      }
      // All the loads come before any arithmetic, so that they are in flight together.
      T values[kPerThread];
#pragma unroll
      for (int i = 0; i < kPerThread; ++i) {
        const int element = first + i * kThreads;
        values[i] = shares[i] != 0 && element < count ? grad[at * channels + element] : 0;
      }
#pragma unroll
      for (int i = 0; i < kPerThread; ++i) {
        sums[i] += shares[i] * values[i];
        if (kLong && term % kSubtotalPeriod == 0) earlier[i] += sums[i], sums[i] = 0;
      }
    }
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      const int element = first + i * kThreads;
      if (element < count)
        grad_background[start * channels + element] = kLong ? earlier[i] + sums[i] : sums[i];
    }
  }
}

}  // namespace

template <class T, class Shown>
void BackgroundGrad(const Gpu& gpu, ImageSizes sizes, bool shared, const Shown* shown,
                    const T* grad_pixels, T* grad_background) {
  const int64_t pixels = sizes.pixels() * (shared ? 1 : sizes.batch);
  // A multiple of 8 pixels keeps the blocks aligned to 32 bytes.
  const int span = std::max(kThreads * kPerThread / sizes.channels / 8, 1) * 8;
  const auto kernel = shared && sizes.batch > kSubtotalPeriod
                          ? BackgroundGradKernel<T, Shown, true>
                          : BackgroundGradKernel<T, Shown, false>;
  Launch(gpu, kernel, {CeilDiv(pixels, span), kThreads}, pixels, sizes.channels,
         FastDivmod(sizes.channels), span, shared ? sizes.batch : 1, shown, grad_pixels,
         grad_background);
}

template void BackgroundGrad(const Gpu&, ImageSizes, bool, const FaceId*, const float*, float*);
template void BackgroundGrad(const Gpu&, ImageSizes, bool, const FaceId*, const double*, double*);
template void BackgroundGrad(const Gpu&, ImageSizes, bool, const float*, const float*, float*);
template void BackgroundGrad(const Gpu&, ImageSizes, bool, const double*, const double*, double*);

}  // namespace diffops::render
