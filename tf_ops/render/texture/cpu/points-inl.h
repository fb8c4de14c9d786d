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
  const int reach;               // The farthest tap of any.

  DIFFOPS_INLINE PointLanes(const Lookups<T>& lookups, int64_t image, int64_t first, int64_t end)
      : count(std::min<int64_t>(kCount, end - first)),
        point(Load(lookups, image, first)),
        valid(point.valid.Bits() & ((1u << count) - 1)),
        blends(valid & (point.footprint.blend > V(0)).Bits()),
        reach(point.footprint.is_stretched ? -LeastLane(-point.footprint.Reach()) : 0) {}

  // Those that read a tap on one of their two levels.
  DIFFOPS_INLINE uint32_t Reading(int tap, bool coarser) const {
    return (coarser ? blends : valid) &
           (tap ? (point.footprint.Reach() >= V(std::abs(tap))).Bits() : ~0u);
  }

 private:
  DIFFOPS_INLINE Point<V> Load(const Lookups<T>& lookups, int64_t image, int64_t first) const {
    const typename V::Tag d;
    T padded[6 * kCount];
    const auto whole = [&](Batched<const T> all, int numbers) -> const T* {
      const T* from = all[image] + numbers * first;
      Prefetch(from + kPointsAhead * numbers, numbers);
      if (count == kCount) return from;
      std::fill(std::copy_n(from, count * numbers, padded), padded + kCount * numbers, T(0));
      return padded;
    };
    const V zero(0);
    PointValues<V> given = {{zero, zero, zero}, {{zero, zero, zero}, {zero, zero, zero}}, zero};
    auto &at = given.at, &across = given.derivatives[0], &down = given.derivatives[1];
    const bool cube = lookups.kind == Kind::kCube;
    cube ? hn::LoadInterleaved3(d, whole(lookups.at, 3), at[0].raw, at[1].raw, at[2].raw)
         : hn::LoadInterleaved2(d, whole(lookups.at, 2), at[0].raw, at[1].raw);
    if (lookups.has_derivatives && cube) {
      const T* from = whole(lookups.derivatives, 6);
      for (int n = 0; n < 6; ++n) {
        given.derivatives[n / 3][n % 3] = EachLane<T>([&](int i) { return from[6 * i + n]; });
      }
    } else if (lookups.has_derivatives) {
      hn::LoadInterleaved4(d, whole(lookups.derivatives, 4), across[0].raw, across[1].raw,
                           down[0].raw, down[1].raw);
    }
    if (lookups.has_bias) given.bias = V::Load(whole(lookups.bias, 1));
    V width(lookups.levels.base_width), height(lookups.levels.base_height);
    V top(lookups.levels.count() - 1), entry(0);
    if (lookups.is_list) {
      T found[4][kCount];
      for (int i = 0; i < kCount; ++i) {
        const int64_t index =
            i < count ? std::max<int64_t>(lookups.index[image][first + i], -1) : -1;
        const Levels levels = index < 0 ? Levels{1, 1} : lookups.LevelsOf(index);
        found[0][i] = levels.base_width, found[1][i] = levels.base_height;
        found[2][i] = levels.count() - 1, found[3][i] = index;
      }
      width = V::Load(found[0]), height = V::Load(found[1]);
      top = V::Load(found[2]), entry = V::Load(found[3]);
    }
    return Point<V>(lookups, lookups.kind, given, entry >= zero, width, height, top, entry);
  }
};

// Stores where a corner of each quad is within its level.
template <class T>
DIFFOPS_INLINE void StoreTexels(const Quad<Lanes<T>>& quad, int corner, uint32_t* to) {
  const hn::Rebind<uint32_t, typename Lanes<T>::Tag> d;
  const auto whole = [&](Lanes<T> x) HWY_ATTR { return hn::BitCast(d, ToInts(x)); };
  hn::StoreU(hn::MulAdd(whole(quad.row[corner]), whole(quad.width), whole(quad.column[corner])), d,
             to);
}

// The quads of a vector of points, on their own levels or the next, to be read a point at a time.
template <class T>
struct Quads {
  static constexpr int kCount = Lanes<T>::kCount;
  HWY_ALIGN int32_t slot[kCount];
  uint32_t texel[4][kCount], missing[4], incomplete;  // The last two have a bit for each point.
  T right[kCount], up[kCount], fill;

  DIFFOPS_INLINE void Set(const Quad<Lanes<T>>& quad, Lanes<T> slots) {
    hn::StoreU(ToInts(slots), hn::Rebind<int32_t, typename Lanes<T>::Tag>(), slot);
    for (int n = 0; n < 4; ++n) StoreTexels(quad, n, texel[n]);
    quad.right.Store(right), quad.up.Store(up);
    incomplete = 0, fill = hn::GetLane(quad.fill.raw);
    for (int n = 0; quad.has_missing && n < 4; ++n)
      incomplete |= missing[n] = quad.missing[n].Bits();
  }

  DIFFOPS_INLINE unsigned MissingOf(int i) const {
    unsigned corners = 0;
    for (int n = 0; HWY_UNLIKELY(incomplete >> i & 1) && n < 4; ++n)
      corners |= (missing[n] >> i & 1) << n;
    return corners;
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
      : lookups_(lookups), pyramid_(pyramid), image_(image), known_(lookups.is_list ? 0 : kSlots) {
    for (int i = 0; known_ && i < (lookups.filter == Filter::kMipmap ? lookups.levels.count() : 1);
         ++i) {
      levels_[i] = pyramid.Level(lookups, image, i);
    }
  }

  DIFFOPS_INLINE int64_t channels() const { return kChannels ? kChannels : pyramid_.pitch; }

  DIFFOPS_INLINE Texel* Level(int slot) const {
    return HWY_LIKELY(slot < known_) ? levels_[slot] : LevelOfList(slot);
  }

  // Of point i, for a vector of channels from c on.
  DIFFOPS_INLINE Blend<Vector> Read(const Quads<T>& quads, int i, int c) const {
    const Tag d;
    const Texel* level = Level(quads.slot[i]) + c;
    const auto load = [&](int corner) HWY_ATTR {
      return LoadSome(d, level + quads.texel[corner][i] * channels(), channels() - c);
    };
    Vector texels[4] = {load(0), load(1), load(2), load(3)};
    return Bilinear<Vector>(texels, hn::Set(d, quads.right[i]), hn::Set(d, quads.up[i]),
                            quads.MissingOf(i), hn::Set(d, quads.fill), hn::Zero(d));
  }

 private:
  HWY_NOINLINE Texel* LevelOfList(int slot) const { return pyramid_.Level(lookups_, image_, slot); }

  const Lookups<T>& lookups_;
  Pyramid<Texel> pyramid_;
  int64_t image_;
  int known_;
  Texel* levels_[kSlots];
};

// Throws InvalidArgument if an entry of a list does not fit, or an index names none.
template <class T>
void RequireValidList(const Lookups<T>& lookups) {
  if (!lookups.is_list) return;
  for (int i = 0; i < lookups.entry_count; ++i) {
    const Entry& entry = lookups.entries[i];
    if (entry.Fits(lookups.base_texels)) continue;
    Refuse("Each texture of `image` must have from 1 to ", kMaxTextureSide,
           " rows and columns, within the ", lookups.base_texels, " texels of the list, got ",
           entry.rows, " by ", entry.columns, " from texel ", entry.start, " on.");
  }
  int64_t greatest = -1;
  const int64_t count = lookups.points * (lookups.index.stride ? lookups.batch : 1);
  for (int64_t i = 0; i < count; ++i) greatest = std::max(greatest, lookups.index.data[i]);
  if (greatest < lookups.entry_count) return;
  Refuse("`index` must be below the number of textures, ", lookups.entry_count, ", got ", greatest,
         ".");
}

}  // namespace diffops::render::texture::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
