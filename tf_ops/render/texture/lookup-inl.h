// Which texels a point reads, and with what weights, for both devices: OpenGL's nearest, bilinear
// and trilinear filters.
#if defined(DIFFOPS_RENDER_TEXTURE_LOOKUP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_TEXTURE_LOOKUP_INL_H_
#undef DIFFOPS_RENDER_TEXTURE_LOOKUP_INL_H_
#else
#define DIFFOPS_RENDER_TEXTURE_LOOKUP_INL_H_
#endif

#include <limits>

#include "tf_ops/core/per_target-inl.h"
#include "tf_ops/render/texture/texture.h"

HWY_BEFORE_NAMESPACE();
namespace DIFFOPS_PER_TARGET(diffops::render::texture) {
using namespace DIFFOPS_PER_TARGET(diffops);

// The four texels around a point on one level. Index 0 is left or below, and rows count from the
// top.
template <class V>
struct Quad {
  V column[2], row[2];
  V right, up;  // The weights of index 1.
  V width, height;
};

template <class V>
struct Point {
  decltype(V() < V()) valid;
  V u, v;               // In [0, 1].
  V level, blend;       // The weight of the next level.
  V level_slope[2][2];  // Of the blend, to each derivative.

  // `derivatives` is read only for mipmaps: d(u, v) along the columns, then along the rows.
  template <class T>
  DIFFOPS_INLINE Point(const Lookups<T>& lookups, V any_u, V any_v, const V (&derivatives)[2][2]) {
    constexpr T kLargest = std::numeric_limits<T>::max();
    valid = (Abs(any_u) <= V(kLargest)) & (Abs(any_v) <= V(kLargest));
    const auto wrap = [&](V t) {
      return Select(valid, lookups.repeats ? t - Floor(t) : Min(Max(t, V(0)), V(1)), V(0));
    };
    u = wrap(any_u), v = wrap(any_v);
    level = blend = V(0);
    level_slope[0][0] = level_slope[0][1] = level_slope[1][0] = level_slope[1][1] = V(0);
    if (lookups.filter == Filter::kMipmap) ChooseLevel(lookups.levels, derivatives);
  }

  // On this point's level, or the next if `coarser`.
  template <class T>
  DIFFOPS_INLINE Quad<V> QuadOf(const Lookups<T>& lookups, bool coarser) const {
    Quad<V> quad;
    quad.width = V(lookups.levels.base_width), quad.height = V(lookups.levels.base_height);
    if (lookups.filter == Filter::kMipmap) {
      const V scale = PowerOfTwo(V(coarser ? -1 : 0) - level);
      quad.width = Max(Floor(quad.width * scale), V(1));
      quad.height = Max(Floor(quad.height * scale), V(1));
    }
    const auto along = [&](V t, V size, V(&texel)[2]) {
      const V last = size - V(1);
      if (lookups.filter == Filter::kNearest) {
        texel[0] = texel[1] = Min(Floor(t * size), last);
        return V(0);
      }
      const V at = MulAdd(t, size, V(-0.5f)), first = Floor(at);
      texel[0] = Select(first < V(0), lookups.repeats ? last : V(0), first);
      texel[1] = Select(first < last, first + V(1), lookups.repeats ? V(0) : last);
      return at - first;
    };
    quad.right = along(u, quad.width, quad.column);
    quad.up = along(v, quad.height, quad.row);
    quad.row[0] = quad.height - V(1) - quad.row[0], quad.row[1] = quad.height - V(1) - quad.row[1];
    return quad;
  }

 private:
  // As in OpenGL: the base 2 logarithm of the longer of a pixel's two steps, in texels.
  DIFFOPS_INLINE void ChooseLevel(const Levels& levels, const V (&derivatives)[2][2]) {
    const V size[2] = {V(levels.base_width), V(levels.base_height)};
    V step[2][2], square[2];
    DIFFOPS_UNROLL
    for (int axis = 0; axis < 2; ++axis) {
      step[axis][0] = derivatives[axis][0] * size[0],
      step[axis][1] = derivatives[axis][1] * size[1];
      square[axis] = MulAdd(step[axis][0], step[axis][0], step[axis][1] * step[axis][1]);
      square[axis] = Select(square[axis] > V(1), Min(square[axis], V(1e30f)), V(1));  // NaN too.
    }
    const auto second = square[1] > square[0];
    const V longer = Max(square[0], square[1]), top(levels.count - 1);
    const V exact = V(0.5f) * Log2(longer), clamped = Min(Max(exact, V(0)), top);
    level = Floor(clamped), blend = clamped - level;
    const auto varies = valid & (longer > V(1)) & (exact < top);
    const V scale = V(1.4426950408889634) * Reciprocal(longer);
    DIFFOPS_UNROLL
    for (int k = 0; k < 2; ++k) {
      level_slope[0][k] = Select(varies & (!second), step[0][k] * size[k] * scale, V(0));
      level_slope[1][k] = Select(varies & second, step[1][k] * size[k] * scale, V(0));
    }
  }
};

// A blend of a quad's texels, and its slopes per texel.
template <class V>
struct Blend {
  V value, rightwards, upwards;
};

// `texel` goes by row, then column.
template <class V>
DIFFOPS_INLINE Blend<V> Bilinear(const V (&texel)[2][2], V right, V up) {
  const V across[2] = {texel[0][1] - texel[0][0], texel[1][1] - texel[1][0]};
  const V below = MulAdd(right, across[0], texel[0][0]);
  const V rise = MulAdd(right, across[1], texel[1][0]) - below;
  return {MulAdd(up, rise, below), MulAdd(up, across[1] - across[0], across[0]), rise};
}

}  // namespace DIFFOPS_PER_TARGET(diffops::render::texture)
HWY_AFTER_NAMESPACE();

#endif
