// Makes a mipmap's levels by box filtering, and takes their gradients back down, on the CPU.
#if defined(DIFFOPS_RENDER_TEXTURE_CPU_PYRAMID_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_TEXTURE_CPU_PYRAMID_INL_H_
#undef DIFFOPS_RENDER_TEXTURE_CPU_PYRAMID_INL_H_
#else
#define DIFFOPS_RENDER_TEXTURE_CPU_PYRAMID_INL_H_
#endif

#include <algorithm>

#include "hwy/highway.h"
#include "tf_ops/render/texture/texture.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::render::texture::HWY_NAMESPACE {

// As RunLevel, for row y, where each coarser texel is the mean of four finer ones.
template <bool kUpwards, class T>
DIFFOPS_INLINE void RunEvenRow(const T* __restrict from, int64_t y, int64_t width, int64_t channels,
                               T* __restrict to) {
  const int64_t line = width * channels;
  from += kUpwards ? 4 * y * line : y / 2 * line / 2;
  for (int64_t x = 0; x < (kUpwards ? width : width / 2); ++x) {
    for (int64_t c = 0; c < channels; ++c) {
      const int64_t coarse = x * channels + c, fine = coarse + x * channels;
      if constexpr (kUpwards) {
        const T *top = from + fine, *bottom = top + 2 * line;
        to[coarse] = top[0] / 4 + top[channels] / 4 + bottom[0] / 4 + bottom[channels] / 4;
      } else {
        to[fine] += from[coarse] / 4, to[fine + channels] += from[coarse] / 4;
      }
    }
  }
}

// With kUpwards, makes a level from the one below. Otherwise adds to it the gradient of the one
// above.
template <bool kUpwards, class T>
void RunLevel(const Cpu& cpu, const Lookups<T>& lookups, int entry, int level, Pyramid<T> pyramid) {
  const Levels levels = lookups.LevelsOf(entry);
  const int height = levels.height(level), width = levels.width(level), faces = lookups.faces();
  const bool even = (levels.height(level - kUpwards) | levels.width(level - kUpwards)) % 2 == 0;
  const auto rows = [&](auto known, int64_t row, int64_t end) HWY_ATTR {
    const int64_t channels = known ? known : lookups.channels;
    for (; row < end; ++row) {
      const int y = row % height;
      const auto start = [&](int of) {
        return pyramid.Level(lookups, row / height / faces, entry * kSlots + of) +
               row / height % faces * levels.texels(of) * channels;
      };
      const T* __restrict from = start(level + (kUpwards ? -1 : 1));
      T* __restrict to = start(level) + y * channels * width;
      if (even) {
        RunEvenRow<kUpwards>(from, y, width, channels, to);
        continue;
      }
      if (kUpwards) std::fill_n(to, width * channels, T(0));
      for (int x = 0; x < width; ++x, to += channels) {
        const auto add = [&](int64_t texel, T weight) {
          for (int c = 0; c < channels; ++c) to[c] += weight * from[texel * channels + c];
        };
        kUpwards ? ForEachFinerTexel<T>(levels, level, x, y, add)
                 : ForEachCoarserTexel<T>(levels, level, x, y, add);
      }
    }
  };
  WithConstant<1, 3, 4>(lookups.channels, [&](auto known) {
    cpu.ParallelRanges(lookups.textures * faces * height,
                       32768 / (int64_t{width} * lookups.channels + 1),
                       [&](int64_t row, int64_t end) { rows(known, row, end); });
  });
}

template <bool kUpwards, class T>
void RunLevels(const Cpu& cpu, const Lookups<T>& lookups, Pyramid<T> pyramid) {
  for (int entry = 0; lookups.filter == Filter::kMipmap && entry < lookups.entry_count; ++entry) {
    const int count = lookups.LevelsOf(entry).count();
    for (int i = 1; i < count; ++i) {
      RunLevel<kUpwards>(cpu, lookups, entry, kUpwards ? i : count - 1 - i, pyramid);
    }
  }
}

}  // namespace diffops::render::texture::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
