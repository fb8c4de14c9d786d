// Finds the texels of a vector of points on the CPU, and blends them.
#if defined(DIFFOPS_RENDER_TEXTURE_CPU_POINTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_TEXTURE_CPU_POINTS_INL_H_
#undef DIFFOPS_RENDER_TEXTURE_CPU_POINTS_INL_H_
#else
#define DIFFOPS_RENDER_TEXTURE_CPU_POINTS_INL_H_
#endif

#include <algorithm>
#include <limits>

#include "tf_ops/core/cpu/floats-inl.h"
#include "tf_ops/render/texture/lookup-inl.h"
#include "tf_ops/render/texture/texture.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::render::texture::HWY_NAMESPACE {

constexpr int kPointsAhead = 128;

template <class T>
DIFFOPS_INLINE void Prefetch(const T* from, int vectors) {
  for (int i = 0; i < vectors * Lanes<T>::kCount; i += 64 / sizeof(T)) __builtin_prefetch(from + i);
}

// Up to a vector of one image's points.
template <class T>
class PointLanes {
  using V = Lanes<T>;

 public:
  static constexpr int kCount = V::kCount;
  const int count;
  const Point<V> point;
  const uint32_t valid, blends;  // A bit for each point.

  DIFFOPS_INLINE PointLanes(const Lookups<T>& lookups, int64_t image, int64_t first, int64_t end)
      : count(std::min<int64_t>(kCount, end - first)),
        point(Load(lookups, image, first)),
        valid(point.valid.Bits() & ((1u << count) - 1)),
        blends(valid & (point.blend > V(0)).Bits()) {}

 private:
  DIFFOPS_INLINE Point<V> Load(const Lookups<T>& lookups, int64_t image, int64_t first) const {
    T padded[4 * kCount];
    const auto whole = [&](const T* from, int numbers) -> const T* {
      Prefetch(from + kPointsAhead * numbers, numbers);
      if (count == kCount) return from;
      std::fill(std::copy_n(from, count * numbers, padded), padded + kCount * numbers, T(0));
      return padded;
    };
    V u, v, d[2][2] = {{V(0), V(0)}, {V(0), V(0)}};
    hn::LoadInterleaved2(typename V::Tag(), whole(lookups.uv[image] + 2 * first, 2), u.raw, v.raw);
    if (lookups.filter == Filter::kMipmap) {
      hn::LoadInterleaved4(typename V::Tag(), whole(lookups.derivatives[image] + 4 * first, 4),
                           d[0][0].raw, d[0][1].raw, d[1][0].raw, d[1][1].raw);
    }
    return Point<V>(lookups, u, v, d);
  }
};

// Stores where a corner of each quad is within its level.
template <class T>
DIFFOPS_INLINE void StoreTexels(const Quad<Lanes<T>>& quad, int row, int column, uint32_t* to) {
  const hn::Rebind<uint32_t, typename Lanes<T>::Tag> d;
  const auto whole = [&](Lanes<T> x) HWY_ATTR { return hn::BitCast(d, ToInts(x)); };
  hn::StoreU(hn::MulAdd(whole(quad.row[row]), whole(quad.width), whole(quad.column[column])), d,
             to);
}

// The quads of a vector of points, on their own levels or the next, to be read a point at a time.
template <class T>
struct Quads {
  static constexpr int kCount = Lanes<T>::kCount;
  HWY_ALIGN int32_t level[kCount];
  uint32_t texel[2][2][kCount];  // By row, then column.
  T right[kCount], up[kCount];

  DIFFOPS_INLINE void Set(const Quad<Lanes<T>>& quad, Lanes<T> levels) {
    hn::StoreU(ToInts(levels), hn::Rebind<int32_t, typename Lanes<T>::Tag>(), level);
    for (int n = 0; n < 4; ++n) StoreTexels(quad, n / 2, n % 2, texel[n / 2][n % 2]);
    quad.right.Store(right), quad.up.Store(up);
  }
};

// The levels of one image's texture, or of its gradient. Vectors run along the channels, and
// kChannels is 0 if there are too many to be known at compile time.
template <int kChannels, class Texel>
class Texels {
  using T = std::remove_const_t<Texel>;

 public:
  using Tag = std::conditional_t<kChannels == 0, hn::ScalableTag<T>,
                                 hn::CappedTag<T, kChannels == 3 ? 4 : std::max(kChannels, 1)>>;
  using Vector = hn::Vec<Tag>;
  static constexpr int kCount = hn::MaxLanes(Tag());

  Texels(const Lookups<T>& lookups, Pyramid<Texel> pyramid, int64_t image)
      : channels_(lookups.channels) {
    for (int i = 0; i < lookups.levels.count; ++i) levels_[i] = pyramid.Level(lookups, image, i);
  }

  DIFFOPS_INLINE int64_t channels() const { return kChannels ? kChannels : channels_; }

  DIFFOPS_INLINE Texel* At(int level, uint32_t texel) const {
    return levels_[level] + texel * channels();
  }

  // Of point i, for a vector of channels from c on.
  DIFFOPS_INLINE Blend<Vector> Read(const Quads<T>& quads, int i, int c) const {
    const auto load = [&](int row, int column) HWY_ATTR {
      return LoadSome(Tag(), At(quads.level[i], quads.texel[row][column][i]) + c, channels() - c);
    };
    return Bilinear<Vector>({{load(0, 0), load(0, 1)}, {load(1, 0), load(1, 1)}},
                            hn::Set(Tag(), quads.right[i]), hn::Set(Tag(), quads.up[i]));
  }

 private:
  int channels_;
  Texel* levels_[CeilLog2(kMaxTextureSide) + 1];
};

}  // namespace diffops::render::texture::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
