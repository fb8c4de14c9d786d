// Texture lookups, and their kernels. docs/render.md states the conventions.
#pragma once

#include "tf_ops/core/scalar.h"
#include "tf_ops/render/common/scene.h"

namespace diffops::render::texture {

constexpr int kMaxTextureSide = 1 << 16;

enum class Filter { kNearest, kLinear, kMipmap };

// Each level of a pyramid has half the sides of the one below, rounded down but at least 1.
struct Levels {
  int count = 1, base_height, base_width;
  // In texels, within the levels above the base. The last is the size of them all.
  int64_t start[CeilLog2(kMaxTextureSide) + 2] = {};

  Levels(int height, int width, Filter filter) : base_height(height), base_width(width) {
    for (; filter == Filter::kMipmap && (height | width) >> count; ++count) {
      start[count + 1] = start[count] + texels(count);
    }
  }

  DIFFOPS_INLINE int height(int level) const { return Max(base_height >> level, 1); }
  DIFFOPS_INLINE int width(int level) const { return Max(base_width >> level, 1); }
  DIFFOPS_INLINE int64_t texels(int level) const { return int64_t{height(level)} * width(level); }
  DIFFOPS_INLINE int64_t upper_texels() const { return start[count]; }
};

template <class T>
struct Lookups {
  int64_t batch, points;  // Points in each image.
  int64_t textures;       // 1, or one for each image.
  int channels;
  Filter filter;
  bool repeats;
  Levels levels;
  Batched<const T> uv;           // [points, 2]
  Batched<const T> derivatives;  // [points, 2, 2], for mipmaps.

  int64_t base_elements() const { return textures * levels.texels(0) * channels; }
  int64_t upper_elements() const { return textures * levels.upper_texels() * channels; }

  // Where a level of an image's texture starts: in the base if it is 0, and else in the rest.
  DIFFOPS_INLINE int64_t Start(int64_t image, int level) const {
    if (textures == 1) image = 0;
    return channels *
           (level ? image * levels.upper_texels() + levels.start[level] : image * levels.texels(0));
  }
};

// The textures, or their gradients, and the levels above them.
template <class T>
struct Pyramid {
  T *base, *upper;

  template <class Lookups>
  DIFFOPS_INLINE T* Level(const Lookups& lookups, int64_t image, int level) const {
    return (level ? upper : base) + lookups.Start(image, level);
  }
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

// The first two need scratch for the levels above the base. The gradients to the points have a
// whole batch axis, and that to the derivatives is written only for mipmaps.
#define DIFFOPS_DECLARE_KERNELS(Device)                                                           \
  template <class T>                                                                              \
  void Texture(const Device&, const Lookups<T>&, const T* image, T* output);                      \
  template <class T>                                                                              \
  void TextureUvGrad(const Device&, const Lookups<T>&, const T* image, const T* grad, T* grad_uv, \
                     T* grad_derivatives);                                                        \
  template <class T>                                                                              \
  int64_t TextureImageGradScratch(const Device&, const Lookups<T>&);                              \
  template <class T>                                                                              \
  void TextureImageGrad(const Device&, const Lookups<T>&, const T* grad, T* grad_image);
DIFFOPS_DECLARE_KERNELS(Cpu)
DIFFOPS_DECLARE_KERNELS(Gpu)
#undef DIFFOPS_DECLARE_KERNELS

#define DIFFOPS_INSTANTIATE_LOOKUPS(Device, T)                           \
  template void Texture(const Device&, const Lookups<T>&, const T*, T*); \
  template void TextureUvGrad(const Device&, const Lookups<T>&, const T*, const T*, T*, T*);
#define DIFFOPS_INSTANTIATE_IMAGE_GRAD(Device, T)                             \
  template int64_t TextureImageGradScratch(const Device&, const Lookups<T>&); \
  template void TextureImageGrad(const Device&, const Lookups<T>&, const T*, T*);

}  // namespace diffops::render::texture
