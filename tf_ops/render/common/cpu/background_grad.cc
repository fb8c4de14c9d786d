// The gradient to the background on the CPU, for every op that draws over one: a masked copy,
// summed over the batch if the background is shared. It works on runs of pixels with the same
// share.
#include <algorithm>

#include "tf_ops/core/cpu/subtotals.h"
#include "tf_ops/render/common/background_grad.h"

namespace diffops::render {

template <class T, class Shown>
void BackgroundGrad(const Cpu& cpu, ImageSizes sizes, bool shared, const Shown* shown,
                    const T* grad_pixels, T* grad_background) {
  const int64_t terms = shared ? sizes.batch : 1, channels = sizes.channels;
  const int64_t pixels = sizes.pixels() * (shared ? 1 : sizes.batch);
  const int64_t grain = std::max<int64_t>((1 << 16) / (channels * terms + 1), 64);
  cpu.ParallelRanges(pixels, grain, [&](int64_t begin, int64_t end) {
    if (shared)
      std::fill(grad_background + begin * channels, grad_background + end * channels, T(0));
    Subtotals<T> subtotals;
    for (int64_t term = 0; term < terms; ++term) {
      ForEachSubtotalItem(term, terms > kSubtotalPeriod ? term + 1 : term, [&](int64_t) {
        subtotals.Take(grad_background + begin * channels, (end - begin) * channels);
      });
      const Shown* row = shown + term * pixels;
      const T* grad = grad_pixels + term * pixels * channels;
      for (int64_t first = begin, last; first < end; first = last) {
        const T share = BackgroundShare<T>(row[first]);
        for (last = first + 1; last < end && BackgroundShare<T>(row[last]) == share;) ++last;
        const T* __restrict from = grad + first * channels;
        T* __restrict to = grad_background + first * channels;
        const int64_t count = (last - first) * channels;
        if (share == 0) {
          if (!shared) std::fill_n(to, count, T(0));
        } else if (shared) {
          for (int64_t i = 0; i < count; ++i) to[i] += share * from[i];
        } else {
          for (int64_t i = 0; i < count; ++i) to[i] = share * from[i];
        }
      }
    }
    subtotals.AddBack();
  });
}

template void BackgroundGrad(const Cpu&, ImageSizes, bool, const FaceId*, const float*, float*);
template void BackgroundGrad(const Cpu&, ImageSizes, bool, const FaceId*, const double*, double*);
template void BackgroundGrad(const Cpu&, ImageSizes, bool, const float*, const float*, float*);
template void BackgroundGrad(const Cpu&, ImageSizes, bool, const double*, const double*, double*);

}  // namespace diffops::render
