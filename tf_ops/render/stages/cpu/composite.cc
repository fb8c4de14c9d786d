// The over operator and its gradient on the CPU, for `shade` with a background. An opaque layer is
// copied in runs of pixels.
#include "tf_ops/render/stages/composite.h"

#include <algorithm>

namespace diffops::render::stages {
namespace {

// Calls body(image, first, end, covered) for runs of pixels that all show a face, or all none.
template <class T, class Body>
void ForEachRun(const Cpu& cpu, const Layers<T>& layers, Body body) {
  const int64_t size = layers.pixels();
  cpu.ParallelRanges(
      layers.batch * size, 65536 / (layers.channels + 1), [&](int64_t at, int64_t end) {
        while (at < end) {
          const int64_t image = at / size, stop = std::min(end - image * size, size);
          const FaceId* ids = layers.face_ids[image];
          for (int64_t first = at % size, last; first < stop; first = last) {
            for (last = first + 1; last < stop && (ids[last] < 0) == (ids[first] < 0);) ++last;
            body(image, first, last, ids[first] >= 0);
          }
          at = image * size + stop;
        }
      });
}

}  // namespace

template <class T>
void DrawLayer(const Cpu& cpu, const Layers<T>& layers, T* output) {
  const int64_t channels = layers.channels;
  ForEachRun(cpu, layers, [&](int64_t image, int64_t first, int64_t end, bool covered) {
    T* __restrict to = output + image * layers.pixels() * channels;
    if (!covered || !layers.has_alpha) {
      const T* from = covered ? layers.layer[image] : layers.background[image];
      std::copy(from + first * channels, from + end * channels, to + first * channels);
      return;
    }
    for (int64_t p = first; p < end; ++p) {
      const LayerPixel<T> pixel(layers, image, p, channels);
      for (int c = 0; c < channels; ++c) to[p * channels + c] = pixel.Color(c);
    }
  });
}

template <class T>
void DrawLayerGrad(const Cpu& cpu, const Layers<T>& layers, const T* grad, T* grad_layer,
                   T* uncovered) {
  const int64_t channels = layers.channels, stored = channels + layers.has_alpha;
  ForEachRun(cpu, layers, [&](int64_t image, int64_t first, int64_t end, bool covered) {
    const int64_t start = image * layers.pixels() + first, count = end - first;
    const T* __restrict from = grad + start * channels;
    T* __restrict to = grad_layer + start * stored;
    if (!covered || !layers.has_alpha) {
      covered ? std::copy_n(from, count * stored, to) : std::fill_n(to, count * stored, T(0));
      std::fill_n(uncovered + start, count, T(!covered));
      return;
    }
    for (int64_t i = 0; i < count; ++i, from += channels, to += stored) {
      const LayerPixel<T> pixel(layers, image, first + i, channels);
      for (int c = 0; c < channels; ++c) to[c] = pixel.ColorGrad(from, c);
      to[channels] = pixel.AlphaGrad(from, channels), uncovered[start + i] = 1 - pixel.alpha;
    }
  });
}

DIFFOPS_INSTANTIATE_LAYERS(Cpu, float)
DIFFOPS_INSTANTIATE_LAYERS(Cpu, double)

}  // namespace diffops::render::stages
