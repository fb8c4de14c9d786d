// Blends shaded pixels and takes their gradient back on the CPU, for `shade(antialias=True)`. Runs
// of pixels that are bare, or whole and far from any blend, are copied.
#include "tf_ops/render/smooth/blend.h"

#include <algorithm>

namespace diffops::render::smooth {
namespace {

enum Kind { kBare, kWhole, kMixed };

// Calls body(Blender, image, first, end, kind) for runs of pixels. A blend within `reach` steps
// makes a pixel mixed.
template <int kReach, class T, class Body>
void ForEachRun(const Cpu& cpu, const Layers<T>& layers, Body body) {
  const int width = layers.width;
  const auto row = [&](auto blender, int64_t image, int y) {
    const Shares* own = layers.shares[image] + y * width;
    uint8_t kinds[kMaxImageSide], blends[kMaxImageSide + 2 * kReach];
    std::fill_n(blends, width + 2 * kReach, 0);
    for (int dy = std::max(-kReach, -y); dy <= std::min(kReach, layers.height - 1 - y); ++dy) {
      for (int x = 0; x < width; ++x) blends[x + kReach] |= own[dy * width + x].Blends();
    }
    for (int x = 0; x < width; ++x) {
      uint8_t near = 0;
      for (int dx = 0; dx <= 2 * kReach; ++dx) near |= blends[x + dx];
      const bool whole = own[x].covered == kEverySample && !layers.has_alpha;
      kinds[x] = near ? kMixed : !own[x].covered ? kBare : whole ? kWhole : kMixed;
    }
    for (int first = 0, end; first < width; first = end) {
      for (end = first + 1; end < width && kinds[end] == kinds[first];) ++end;
      body(blender, image, y * width + first, y * width + end, Kind(kinds[first]));
    }
  };
  const int64_t grain = 16384 / (int64_t{width} * layers.channels + 1);
  WithBlender(layers, [&](auto type) {
    cpu.ParallelRanges(layers.batch * layers.height, grain, [&](int64_t i, int64_t end) {
      for (; i < end; ++i) {
        const int64_t image = i / layers.height;
        row(typename decltype(type)::type(layers, image), image, i % layers.height);
      }
    });
  });
}

}  // namespace

template <class T>
void Blend(const Cpu& cpu, const Layers<T>& layers, T* output) {
  const int64_t channels = layers.channels;
  ForEachRun<0>(
      cpu, layers, [&](const auto& blender, int64_t image, int first, int end, Kind kind) {
        T* __restrict to = output + image * layers.pixels() * channels;
        if (kind != kMixed) {
          const T* from = kind == kWhole ? layers.layer[image] : layers.background[image];
          std::copy(from + first * channels, from + end * channels, to + first * channels);
          return;
        }
        for (int p = first; p < end; ++p) {
          for (int c = 0; c < channels; c += blender.kStep) blender.Draw(p, c, to);
        }
      });
}

template <class T>
void BlendGrad(const Cpu& cpu, const Layers<T>& layers, const T* grad, T* grad_layer,
               T* uncovered) {
  const int64_t channels = layers.channels, stored = channels + layers.has_alpha;
  ForEachRun<2>(cpu, layers,
                [&](const auto& blender, int64_t image, int first, int end, Kind kind) {
                  const int64_t start = image * layers.pixels();
                  const T* from = grad + start * channels;
                  T* __restrict to = grad_layer + start * stored;
                  if (kind != kMixed) {
                    kind == kWhole
                        ? std::copy(from + first * stored, from + end * stored, to + first * stored)
                        : std::fill_n(to + first * stored, (end - first) * stored, T(0));
                    std::fill_n(uncovered + start + first, end - first, T(kind == kBare));
                    return;
                  }
                  for (int p = first; p < end; ++p) {
                    for (int c = 0; c < stored; c += blender.kStep)
                      blender.DrawGrad(from, p, c, to);
                    uncovered[start + p] = blender.Uncovered(p);
                  }
                });
}

DIFFOPS_INSTANTIATE_BLEND(Cpu, float)
DIFFOPS_INSTANTIATE_BLEND(Cpu, double)

}  // namespace diffops::render::smooth
