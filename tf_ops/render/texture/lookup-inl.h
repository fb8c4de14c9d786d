// Which texels a point reads, and with what weights, for both devices: OpenGL's nearest, bilinear
// and trilinear filters, its wrap modes and its seamless cube maps.
#if defined(DIFFOPS_RENDER_TEXTURE_LOOKUP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_TEXTURE_LOOKUP_INL_H_
#undef DIFFOPS_RENDER_TEXTURE_LOOKUP_INL_H_
#else
#define DIFFOPS_RENDER_TEXTURE_LOOKUP_INL_H_
#endif

#include <limits>

#include "tf_ops/render/texture/cube-inl.h"
#include "tf_ops/render/texture/footprint-inl.h"

HWY_BEFORE_NAMESPACE();
namespace DIFFOPS_PER_TARGET(diffops::render::texture) {
using namespace DIFFOPS_PER_TARGET(diffops);

// The four texels around a point on one level: left and right at the lower v, and then at the
// higher. Rows count through a cube's faces.
template <class V>
struct Quad {
  V column[4], row[4];
  V right, up;  // The weights of the second column and row.
  V width, height;
  V first[2];  // The column and row that it starts at, before any wrapping.
  V pace[2];   // Texels for each unit of u and of v.
  // A missing texel reads as `fill` times the sum of the others. It still has a valid place.
  bool has_missing;
  decltype(V() < V()) missing[4];
  V fill;

  DIFFOPS_INLINE void Weights(V scale, V (&weights)[4]) const {
    const V above = scale * up, below = scale - above;
    weights[1] = below * right, weights[0] = below - weights[1];
    weights[3] = above * right, weights[2] = above - weights[3];
    if (!has_missing) return;
    V lost(0);
    DIFFOPS_UNROLL
    for (int n = 0; n < 4; ++n) lost = lost + Select(missing[n], weights[n], V(0));
    DIFFOPS_UNROLL
    for (int n = 0; n < 4; ++n)
      weights[n] = Select(missing[n], V(0), MulAdd(lost, fill, weights[n]));
  }
};

// What a call holds of a point, or the gradient to that.
template <class V>
struct PointValues {
  V at[3], derivatives[2][3], bias;  // The derivatives go along the columns, then along the rows.
};

// `How` is Lookups, or anything else with its filter, wrap, has_derivatives and max_anisotropy.
template <class V>
struct Point {
  Kind kind;
  decltype(V() < V()) valid;
  V uv[2], size[2];
  V first_slot;
  Footprint<V> footprint;
  OnCube<V> cube;

  // `width`, `height` and `entry` are those of the point's texture, if it `has_texture`.
  template <template <class> class How, class T>
  DIFFOPS_INLINE Point(const How<T>& lookups, Kind kind, const PointValues<V>& given,
                       decltype(V() < V()) has_texture, V width, V height, V top_level, V entry)
      : kind(kind), size{width, height}, first_slot(entry * V(kSlots)) {
    const V largest(std::numeric_limits<T>::max());
    valid = has_texture & (Abs(given.at[0]) <= largest) & (Abs(given.at[1]) <= largest);
    V steps[2][2];
    DIFFOPS_UNROLL
    for (int n = 0; n < 4; ++n) steps[n / 2][n % 2] = given.derivatives[n / 2][n % 2];
    uv[0] = given.at[0], uv[1] = given.at[1];
    if (kind == Kind::kCube) {
      cube = OnCube<V>(given.at, given.derivatives);
      valid = valid & (Abs(given.at[2]) <= largest) & cube.has_length;
      cube.Place(uv, steps);
    }
    uv[0] = Select(valid, uv[0], V(0)), uv[1] = Select(valid, uv[1], V(0));
    if (lookups.filter != Filter::kMipmap) return;
    DIFFOPS_UNROLL
    for (int n = 0; n < 4; ++n) {
      V& step = steps[n / 2][n % 2];
      step = lookups.has_derivatives ? step * size[n % 2] : V(n == 0);
    }
    footprint.Measure(steps, given.bias, top_level,
                      kind == Kind::kFlat ? lookups.max_anisotropy : 1);
  }

  // Each of these takes this point's level if `coarser` is 0, and the next if it is 1.
  DIFFOPS_INLINE V Slot(V coarser) const { return first_slot + footprint.level + coarser; }

  // `tap` counts along the footprint from its middle.
  template <template <class> class How, class T>
  DIFFOPS_INLINE Quad<V> QuadOf(const How<T>& lookups, V coarser, int tap) const {
    Quad<V> quad;
    quad.width = size[0], quad.height = size[1];
    if (lookups.filter == Filter::kMipmap) {
      const V scale = PowerOfTwo(-(footprint.level + coarser));
      quad.width = Max(Floor(quad.width * scale), V(1));
      quad.height = Max(Floor(quad.height * scale), V(1));
    }
    V texel[2][2];
    const auto along = [&](int axis, V side) DIFFOPS_TARGET {
      V t = uv[axis];
      if (tap) t = MulAdd(V(tap) * footprint.Stride(axis), Reciprocal(size[axis]), t);
      return Place(lookups, t, side, quad.first[axis], quad.pace[axis], texel[axis]);
    };
    quad.right = along(0, quad.width), quad.up = along(1, quad.height);
    quad.has_missing = false, quad.fill = V(kind == Kind::kCube ? T(1) / 3 : 0);
    const bool nearest = lookups.filter == Filter::kNearest;
    const auto outside = [&](int axis, int second) DIFFOPS_TARGET {
      const V at = quad.first[axis] + V(second && !nearest);
      return (at < V(0)) | (at >= (axis ? quad.height : quad.width));
    };
    DIFFOPS_UNROLL
    for (int n = 0; n < 4; ++n) {
      quad.column[n] = texel[0][n % 2], quad.missing[n] = V(0) < V(0);
      quad.row[n] = kind == Kind::kCube ? MulAdd(cube.face.number(), quad.height, texel[1][n / 2])
                                        : quad.height - V(1) - texel[1][n / 2];
    }
    if (kind == Kind::kCube ? nearest : lookups.wrap != Wrap::kZero) return quad;
    quad.has_missing = Any(outside(0, 0) | outside(0, 1) | outside(1, 0) | outside(1, 1));
    if (!quad.has_missing) return quad;
    DIFFOPS_UNROLL
    for (int n = 0; n < 4; ++n) {
      const auto sideways = outside(0, n % 2), upwards = outside(1, n / 2);
      quad.missing[n] = kind == Kind::kCube ? sideways & upwards : sideways | upwards;
      if (kind != Kind::kCube) continue;
      cube.face.Fold(quad.width, quad.first[0] + V(n % 2),
                     Select(sideways, texel[1][n / 2], quad.first[1] + V(n / 2)), quad.column[n],
                     quad.row[n]);
    }
    return quad;
  }

 private:
  // Along one axis of a level. Returns the weight of the second texel.
  template <template <class> class How, class T>
  DIFFOPS_INLINE V Place(const How<T>& lookups, V t, V side, V& first, V& pace,
                         V (&texel)[2]) const {
    const Wrap wrap = kind == Kind::kCube ? Wrap::kClamp : lookups.wrap;
    const V last = side - V(1);
    pace = side;
    if (wrap == Wrap::kRepeat) {
      t = t - Floor(t);
    } else if (wrap == Wrap::kMirror) {
      t = MulAdd(V(-2), Floor(V(0.5f) * t), t);
      pace = Select(t > V(1), -side, side), t = Min(t, V(2) - t);
    } else {
      const V margin(wrap == Wrap::kZero);
      t = Min(Max(t, -margin), V(1) + margin);
    }
    const bool nearest = lookups.filter == Filter::kNearest;
    const V at = MulAdd(t, side, V(nearest ? 0 : -0.5f));
    first = Floor(at);
    if (wrap == Wrap::kRepeat && !nearest) {
      texel[0] = Select(first < V(0), last, first);
      texel[1] = Select(first < last, first + V(1), V(0));
    } else {
      texel[0] = Min(Max(first, V(0)), last);
      texel[1] = Min(Max(first + V(!nearest), V(0)), last);
    }
    return nearest ? V(0) : at - first;
  }
};

// A blend of a quad's texels, and its slopes per texel.
template <class V>
struct Blend {
  V value, rightwards, upwards;
};

// `missing` has a bit for each texel, as Quad has them.
template <class V>
DIFFOPS_INLINE Blend<V> Bilinear(V (&texel)[4], V right, V up, unsigned missing, V fill, V zero) {
  if (missing) {
    V sum = zero;
    DIFFOPS_UNROLL
    for (int n = 0; n < 4; ++n) sum = missing >> n & 1 ? sum : sum + texel[n];
    DIFFOPS_UNROLL
    for (int n = 0; n < 4; ++n) texel[n] = missing >> n & 1 ? fill * sum : texel[n];
  }
  const V across[2] = {texel[1] - texel[0], texel[3] - texel[2]};
  const V below = MulAdd(right, across[0], texel[0]);
  const V rise = MulAdd(right, across[1], texel[2]) - below;
  return {MulAdd(up, rise, below), MulAdd(up, across[1] - across[0], across[0]), rise};
}

// Sums the gradient to a point over its quads.
template <class V>
struct PointGradient {
  V to_uv[2];
  FootprintGradient<V> to;

  DIFFOPS_INLINE PointGradient() : to_uv{V(0), V(0)}, to{V(0), V(0), {V(0), V(0)}} {}

  // `dot` is a quad's blend dotted with the gradient to the output.
  DIFFOPS_INLINE void Add(const Point<V>& point, const Quad<V>& quad, bool coarser, int tap,
                          const Blend<V>& dot) {
    const Footprint<V>& footprint = point.footprint;
    const V of_tap = footprint.TapWeight(tap), of_level = footprint.LevelWeight(V(coarser));
    DIFFOPS_UNROLL
    for (int axis = 0; axis < 2; ++axis) {
      const V slope = (axis ? dot.upwards : dot.rightwards) * (of_tap * of_level * quad.pace[axis]);
      to_uv[axis] = to_uv[axis] + slope;
      if (tap)
        to.stride[axis] = MulAdd(V(tap) * slope, Reciprocal(point.size[axis]), to.stride[axis]);
    }
    to.level = MulAdd(coarser ? of_tap : -of_tap, dot.value, to.level);
    if (footprint.is_stretched)
      to.taps = MulAdd(footprint.TapSlope(tap) * of_level, dot.value, to.taps);
  }

  template <template <class> class How, class T>
  DIFFOPS_INLINE PointValues<V> Total(const How<T>& lookups, const Point<V>& point) const {
    PointValues<V> total;
    V to_steps[2][2] = {{V(0), V(0)}, {V(0), V(0)}};
    total.bias = V(0);
    if (lookups.filter == Filter::kMipmap) point.footprint.Back(to, to_steps, total.bias);
    DIFFOPS_UNROLL
    for (int n = 0; n < 6; ++n) {
      total.derivatives[n / 3][n % 3] =
          n % 3 < 2 && lookups.has_derivatives ? to_steps[n / 3][n % 3] * point.size[n % 3] : V(0);
    }
    total.at[0] = to_uv[0], total.at[1] = to_uv[1], total.at[2] = V(0);
    if (point.kind == Kind::kCube) point.cube.Back(total.at, total.derivatives);
    DIFFOPS_UNROLL
    for (int k = 0; k < 3; ++k) {
      total.at[k] = Select(point.valid, total.at[k], V(0));
      total.derivatives[0][k] = Select(point.valid, total.derivatives[0][k], V(0));
      total.derivatives[1][k] = Select(point.valid, total.derivatives[1][k], V(0));
    }
    return total;
  }
};

}  // namespace DIFFOPS_PER_TARGET(diffops::render::texture)
HWY_AFTER_NAMESPACE();

#endif
