// The gradient to the background on the CPU. It only copies, clears and adds runs of memory.
#include <algorithm>

#include "tf_ops/rasterise/scene.h"

namespace diffops {

template <class T>
void BackgroundGrad(const Cpu& cpu, ImageSizes sizes, bool shared, const FaceId* face_ids,
                    const T* grad_pixels, T* grad_background) {
  const int64_t terms = shared ? sizes.batch : 1, channels = sizes.channels;
  const int64_t pixels = sizes.pixels() * (shared ? 1 : sizes.batch);
  const int64_t grain = std::max<int64_t>((1 << 16) / (channels * terms + 1), 64);
  cpu.ParallelRanges(pixels, grain, [&](int64_t begin, int64_t end) {
    if (shared)
      std::fill(grad_background + begin * channels, grad_background + end * channels, T(0));
    for (int64_t term = 0; term < terms; ++term) {
      const FaceId* ids = face_ids + term * pixels;
      const T* grad = grad_pixels + term * pixels * channels;
      for (int64_t first = begin, last; first < end; first = last) {
        const bool covered = ids[first] >= 0;
        last =
            std::find_if(ids + first, ids + end, [&](FaceId id) { return (id >= 0) != covered; }) -
            ids;
        const T* __restrict from = grad + first * channels;
        T* __restrict to = grad_background + first * channels;
        const int64_t count = (last - first) * channels;
        if (!shared) {
          covered ? std::fill_n(to, count, T(0)) : std::copy_n(from, count, to);
        } else if (!covered) {
          for (int64_t i = 0; i < count; ++i) to[i] += from[i];
        }
      }
    }
  });
}

template void BackgroundGrad(const Cpu&, ImageSizes, bool, const FaceId*, const float*, float*);
template void BackgroundGrad(const Cpu&, ImageSizes, bool, const FaceId*, const double*, double*);

}  // namespace diffops
