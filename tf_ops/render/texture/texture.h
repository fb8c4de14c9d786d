// Texture lookups, and their kernels. docs/render.md states the conventions.
#pragma once

#include "tf_ops/core/scalar.h"
#include "tf_ops/render/common/scene.h"

namespace diffops::render::texture {

constexpr int kMaxTextureSide = 1 << 16;
constexpr int kMaxCubeSide = 1 << 14, kMaxListLength = 1 << 19, kMaxAnisotropy = 64;
// A *slot* names one level of one entry of a list: entry * kSlots + level.
constexpr int kSlots = 32;

enum class Filter { kNearest, kLinear, kMipmap };
enum class Wrap { kRepeat, kClamp, kMirror, kZero };
// kPlain is one flat texture without anisotropy. kFlat may have that, and be a list.
enum class Kind { kPlain, kFlat, kCube };

// Each level of a pyramid has half the sides of the one below, rounded down but at least 1.
struct Levels {
  int base_height, base_width;

  DIFFOPS_INLINE int height(int level) const { return Max(base_height >> level, 1); }
  DIFFOPS_INLINE int width(int level) const { return Max(base_width >> level, 1); }
  DIFFOPS_INLINE int64_t texels(int level) const { return int64_t{height(level)} * width(level); }
  DIFFOPS_INLINE int count() const {
#ifdef __CUDA_ARCH__
    return 32 - __clz(base_height | base_width);
#else
    return 32 - __builtin_clz(base_height | base_width);
#endif
  }
};

// A list's textures lie end to end. The levels above an entry's base start as far into theirs as it
// does, since they never hold more texels.
struct Entry {
  int64_t start, rows, columns;

  DIFFOPS_INLINE bool Fits(int64_t texels) const {
    return rows > 0 && rows <= kMaxTextureSide && columns > 0 && columns <= kMaxTextureSide &&
           start >= 0 && start <= texels - rows * columns;
  }
};

template <class T>
struct Lookups {
  int64_t batch, points;  // Points in each image.
  int64_t width;          // Points in each row of an image.
  int64_t textures;       // 1, or one for each image.
  int channels;
  Filter filter;
  Wrap wrap;
  Kind kind;
  int max_anisotropy;
  Levels levels;        // Unless it is a list. A level of a cube has six faces of this size.
  Batched<const T> at;  // [points, 2], or [points, 3] for a cube.
  Batched<const T> derivatives;  // [points, 2, as `at`], or null.
  Batched<const T> bias;         // [points], or null.
  bool has_derivatives, has_bias, is_list;
  Batched<const int64_t> index;  // [points], for a list.
  const Entry* entries;
  int entry_count;
  // Of one texture, or one whole list.
  int64_t base_texels, upper_texels;
  int64_t upper_start[CeilLog2(kMaxTextureSide) + 2];

  DIFFOPS_INLINE int faces() const { return kind == Kind::kCube ? 6 : 1; }
  DIFFOPS_INLINE int coordinates() const { return kind == Kind::kCube ? 3 : 2; }

  // Fills in the sizes that follow from the others.
  void CountTexels(int64_t list_texels) {
    base_texels = is_list ? list_texels : faces() * levels.texels(0);
    upper_texels = is_list && filter == Filter::kMipmap ? list_texels : 0;
    for (int level = 1; !is_list && filter == Filter::kMipmap && level < levels.count(); ++level) {
      upper_start[level] = upper_texels, upper_texels += faces() * levels.texels(level);
    }
  }

  DIFFOPS_INLINE bool Holds(int64_t entry) const {
    return uint64_t(entry) < uint64_t(entry_count) && entries[entry].Fits(base_texels);
  }

  DIFFOPS_INLINE Levels LevelsOf(int entry) const {
    return is_list ? Levels{int(entries[entry].rows), int(entries[entry].columns)} : levels;
  }

  // The first texel of a slot of an image's texture: in the base for level 0, and else in the rest.
  template <bool kMayBeList = true>
  DIFFOPS_INLINE int64_t Start(int64_t image, unsigned slot) const {
    const int level = slot % kSlots;
    int64_t start = textures == 1 ? 0 : image * (level ? upper_texels : base_texels);
    if (!kMayBeList || !is_list) return start + upper_start[level];
    const Levels own = LevelsOf(slot / kSlots);
    for (int below = 1; below < level; ++below) start += own.texels(below);
    return start + entries[slot / kSlots].start;
  }
};

// The textures, or their gradients, and the levels above them. A texel has `pitch` numbers.
template <class T>
struct Pyramid {
  T *base, *upper;
  int pitch;

  template <bool kMayBeList = true, class Lookups>
  DIFFOPS_INLINE T* Level(const Lookups& lookups, int64_t image, unsigned slot) const {
    return (slot % kSlots ? upper : base) + pitch * lookups.template Start<kMayBeList>(image, slot);
  }
};

// The gradients to what Lookups holds of each point. They have a whole batch axis.
template <class T>
struct PointGradients {
  T *at, *derivatives, *bias;
};

// Along one axis, the weights of texels 2 i, 2 i + 1 and 2 i + 2 of a level of `size` in texel i of
// the next: the parts of them that it covers.
template <class T>
struct BoxFilter {
  T weight[3];

  DIFFOPS_INLINE BoxFilter(int size, int i) : weight{T(0.5), T(0.5), 0} {
    if (size == 1) {
      weight[0] = 1, weight[1] = 0;
    } else if (size % 2) {
      const T scale = T(1) / size;
      weight[0] = (size / 2 - i) * scale, weight[1] = size / 2 * scale, weight[2] = (i + 1) * scale;
    }
  }
};

// Calls body(texel of the level below, weight) for what makes up texel (x, y) of `level`.
template <class T, class Body>
DIFFOPS_INLINE void ForEachFinerTexel(const Levels& levels, int level, int x, int y, Body body) {
  const int width = levels.width(level - 1);
  const BoxFilter<T> across(width, x), down(levels.height(level - 1), y);
  DIFFOPS_UNROLL
  for (int n = 0; n < 9; ++n) {
    const T weight = down.weight[n / 3] * across.weight[n % 3];
    if (weight > 0) body(int64_t{2 * y + n / 3} * width + 2 * x + n % 3, weight);
  }
}

// Calls body(texel of the level above, weight) for what texel (x, y) of `level` goes into.
template <class T, class Body>
DIFFOPS_INLINE void ForEachCoarserTexel(const Levels& levels, int level, int x, int y, Body body) {
  // In texel at / 2 - back of the level above.
  const auto weight_of = [](int size, int at, int back) {
    const int i = at / 2 - back;
    if (i < 0 || i >= Max(size / 2, 1) || (back && at % 2)) return T(0);
    const BoxFilter<T> box(size, i);
    return back ? box.weight[2] : at % 2 ? box.weight[1] : box.weight[0];
  };
  DIFFOPS_UNROLL
  for (int n = 0; n < 4; ++n) {
    const T weight =
        weight_of(levels.height(level), y, n / 2) * weight_of(levels.width(level), x, n % 2);
    if (weight > 0) body(int64_t{y / 2 - n / 2} * levels.width(level + 1) + x / 2 - n % 2, weight);
  }
}

// The first two kernels share their scratch size.
#define DIFFOPS_DECLARE_KERNELS(Device)                                                   \
  template <class T>                                                                      \
  int64_t TextureScratch(const Device&, const Lookups<T>&);                               \
  template <class T>                                                                      \
  void Texture(const Device&, const Lookups<T>&, const T* image, T* output);              \
  template <class T>                                                                      \
  void TexturePointsGrad(const Device&, const Lookups<T>&, const T* image, const T* grad, \
                         PointGradients<T>);                                              \
  template <class T>                                                                      \
  int64_t TextureImageGradScratch(const Device&, const Lookups<T>&);                      \
  template <class T>                                                                      \
  void TextureImageGrad(const Device&, const Lookups<T>&, const T* grad, T* grad_image);
DIFFOPS_DECLARE_KERNELS(Cpu)
DIFFOPS_DECLARE_KERNELS(Gpu)
#undef DIFFOPS_DECLARE_KERNELS

#define DIFFOPS_INSTANTIATE_LOOKUPS(Device, T)                                          \
  template int64_t TextureScratch(const Device&, const Lookups<T>&);                    \
  template void Texture(const Device&, const Lookups<T>&, const T*, T*);                \
  template void TexturePointsGrad(const Device&, const Lookups<T>&, const T*, const T*, \
                                  PointGradients<T>);
#define DIFFOPS_INSTANTIATE_IMAGE_GRAD(Device, T)                             \
  template int64_t TextureImageGradScratch(const Device&, const Lookups<T>&); \
  template void TextureImageGrad(const Device&, const Lookups<T>&, const T*, T*);

}  // namespace diffops::render::texture
