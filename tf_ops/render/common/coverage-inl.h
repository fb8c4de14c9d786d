// Which pixels a face covers, and how deep, for both devices. These are edge functions in 2D
// homogeneous coordinates (Olano and Greer), which need no clipping.
//
// Everything is measured from the pixel's centre (X, Y), which keeps float32 accurate on faces of
// one pixel.
#if defined(DIFFOPS_RENDER_COMMON_COVERAGE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_COMMON_COVERAGE_INL_H_
#undef DIFFOPS_RENDER_COMMON_COVERAGE_INL_H_
#else
#define DIFFOPS_RENDER_COMMON_COVERAGE_INL_H_
#endif

#include "tf_ops/core/per_target-inl.h"

HWY_BEFORE_NAMESPACE();
namespace DIFFOPS_PER_TARGET(diffops::render) {
using namespace DIFFOPS_PER_TARGET(diffops);

template <class V>
struct Corners {
  V x[3], y[3], z[3], w[3];
};

// The corners in an order that follows from their positions alone. Depths that are compared come
// from these, so two copies of a face round alike, and tie, however their corners are listed.
template <class V>
DIFFOPS_INLINE Corners<V> Sorted(Corners<V> c) {
  const auto order = [&](int i, int j) {
    const auto swaps =
        (c.x[j] < c.x[i]) |
        ((c.x[j] == c.x[i]) & ((c.y[j] < c.y[i]) | ((c.y[j] == c.y[i]) & (c.w[j] < c.w[i]))));
    const auto swap = [&](V(&of)[3]) {
      const V first = Select(swaps, of[j], of[i]);
      of[j] = Select(swaps, of[i], of[j]), of[i] = first;
    };
    swap(c.x), swap(c.y), swap(c.z), swap(c.w);
  };
  order(0, 1), order(1, 2), order(0, 1);
  return c;
}

// The clip-space coordinate of a pixel's centre, counting from -1. Rows negate it.
template <class T>
DIFFOPS_INLINE T CentreOf(int index, int size) {
  return static_cast<T>((2.0 * index + 1) / size - 1);
}

// e[i] is proportional to the barycentric weight of corner i. Two faces compute a shared edge
// from the same two products, so they get exactly opposite values: never fuse these operations.
template <class V>
struct Edges {
  V qx[3], qy[3], e[3];

  DIFFOPS_INLINE Edges(const Corners<V>& c, V X, V Y) {
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) qx[i] = c.x[i] - X * c.w[i], qy[i] = c.y[i] - Y * c.w[i];
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      const int j = (i + 1) % 3, k = (i + 2) % 3;
      e[i] = qx[j] * qy[k] - qy[j] * qx[k];
    }
  }

  DIFFOPS_INLINE V SlopeX(const Corners<V>& c, int i) const {
    const int j = (i + 1) % 3, k = (i + 2) % 3;
    return MulAdd(qy[j], c.w[k], -(qy[k] * c.w[j]));
  }

  DIFFOPS_INLINE V SlopeY(const Corners<V>& c, int i) const {
    const int j = (i + 1) % 3, k = (i + 2) % 3;
    return MulAdd(qx[k], c.w[j], -(qx[j] * c.w[k]));
  }
};

template <class V>
DIFFOPS_INLINE V Dot(const V (&a)[3], const V (&b)[3]) {
  return MulAdd(a[2], b[2], MulAdd(a[1], b[1], a[0] * b[0]));
}

// Depth as an offset from the first corner's. A face of constant depth thus has exactly that depth
// everywhere, and flat layers tie instead of flickering.
template <class V>
struct DepthPlane {
  V base, offset[3];

  DepthPlane() = default;
  DIFFOPS_INLINE explicit DepthPlane(const Corners<V>& c) {
    const V first = c.z[0] / c.w[0];
    base = Select(Abs(first) <= V(1), first, V(0)) + V(0);  // Adding zero removes -0.
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) offset[i] = c.z[i] - base * c.w[i];
  }

  DIFFOPS_INLINE V At(const V (&e)[3], V inverse_determinant) const {
    return MulAdd(Dot(e, offset), inverse_determinant, base);
  }
};

// The fill rule, for a centre at which an edge function rounds to zero. Returns 1 or -1 if all
// three have that sign, else 0. A true zero takes the sign of its slope in X, then in Y.
template <class T>
DIFFOPS_INLINE T CommonSignOnEdge(const Corners<T>& c, const Edges<T>& edges) {
  int total = 0;
  DIFFOPS_UNROLL
  for (int i = 0; i < 3; ++i) {
    const int j = (i + 1) % 3, k = (i + 2) % 3;
    const double xj = edges.qx[j], yj = edges.qy[j], xk = edges.qx[k], yk = edges.qy[k];
    double value = xj * yk - yj * xk;
    if (value == 0) value = yj * c.w[k] - yk * c.w[j];
    if (value == 0) value = xk * c.w[j] - xj * c.w[k];
    total += (value > 0) - (value < 0);
  }
  return total / 3;
}

// Whether a centre is covered, given a number with the common sign of its edge functions (zero if
// they have none).
template <class V>
DIFFOPS_INLINE auto Covers(const Corners<V>& c, const DepthPlane<V>& plane, const Edges<V>& edges,
                           V sign, V& depth) {
  const V determinant = Dot(edges.e, c.w);
  depth = plane.At(edges.e, Reciprocal(determinant));
  return (sign * determinant > V(0)) & (depth >= V(-1)) & (depth < V(1));
}

// Whether one fragment is nearer than another, or as near and of an earlier face.
template <class V, class Mask>
DIFFOPS_INLINE Mask Precedes(V depth, V other_depth, Mask earlier_face) {
  return (depth < other_depth) | ((depth == other_depth) & earlier_face);
}

// Inclusive pixel bounds, as whole numbers. Empty if the face draws nothing.
template <class V>
struct Bounds {
  V left, top, right, bottom;

  DIFFOPS_INLINE auto Filled() const { return (left <= right) & (top <= bottom); }
};

template <class V>
DIFFOPS_INLINE V Least(const V (&a)[3]) {
  return Min(Min(a[0], a[1]), a[2]);
}

template <class V>
DIFFOPS_INLINE V Greatest(const V (&a)[3]) {
  return Max(Max(a[0], a[1]), a[2]);
}

// Whether all corners lie beyond the same one of the planes a = w and a = -w.
template <class V>
DIFFOPS_INLINE auto AllOutside(const V (&a)[3], const V (&w)[3]) {
  return ((a[0] > w[0]) & (a[1] > w[1]) & (a[2] > w[2])) |
         ((a[0] < -w[0]) & (a[1] < -w[1]) & (a[2] < -w[2]));
}

// Of the pixels whose centres the face may come within `reach` pixels of, along each axis.
template <class T, class V>
DIFFOPS_INLINE Bounds<V> BoundsOf(const Corners<V>& c, int height, int width, T reach = 0) {
  // Beyond this sum of magnitudes the determinant could overflow.
  constexpr T kLargest = sizeof(T) == 4 ? 1e12 : 1e100;
  const T margin = reach + T(0.01);  // That is more than rounding can move a corner.
  V X[3], Y[3], magnitude(0);
  DIFFOPS_UNROLL
  for (int i = 0; i < 3; ++i) {
    const V scale = Reciprocal(c.w[i]);
    X[i] = c.x[i] * scale, Y[i] = -(c.y[i] * scale);
    magnitude = magnitude + ((Abs(c.x[i]) + Abs(c.y[i])) + (Abs(c.z[i]) + Abs(c.w[i])));
  }
  const auto first = [&](V least, int size) {
    const V at = MulAdd(least, V(T(0.5) * size), V(T(0.5) * (size - 1) - margin));
    return -Floor(-Min(Max(at, V(0)), V(size)));
  };
  const auto last = [&](V greatest, int size) {
    const V at = MulAdd(greatest, V(T(0.5) * size), V(T(0.5) * (size - 1) + margin));
    return Floor(Min(Max(at, V(-1)), V(size - 1)));
  };
  Bounds<V> box = {first(Least(X), width), first(Least(Y), height), last(Greatest(X), width),
                   last(Greatest(Y), height)};

  // A face that reaches behind the eye may touch any pixel. MayCover narrows it down.
  const auto in_front = Least(c.w) > V(T(1e-30));
  if (Any(!in_front)) {
    const auto unseen = (Greatest(c.w) <= V(0)) | AllOutside(c.x, c.w) | AllOutside(c.y, c.w) |
                        AllOutside(c.z, c.w);
    box = {Select(in_front, box.left, V(0)), Select(in_front, box.top, V(0)),
           Select(in_front, box.right, Select(unseen, V(-1), V(width - 1))),
           Select(in_front, box.bottom, V(height - 1))};
  }
  box.right = Select(magnitude < V(kLargest), box.right, V(-1));
  return box;
}

// False only if the face covers no point within (half_x, half_y) of (X, Y): one edge function is
// then positive all over, and another negative.
template <class V>
DIFFOPS_INLINE auto MayCover(const Corners<V>& c, V X, V Y, V half_x, V half_y) {
  const Edges<V> edges(c, X, Y);
  V size[3], low[3], high[3];
  DIFFOPS_UNROLL
  for (int i = 0; i < 3; ++i) size[i] = Abs(c.x[i]) + Abs(c.y[i]) + Abs(c.w[i]);
  DIFFOPS_UNROLL
  for (int i = 0; i < 3; ++i) {
    const V rounding = V(2e-6f) * size[(i + 1) % 3] * size[(i + 2) % 3];
    const V spread =
        MulAdd(Abs(edges.SlopeX(c, i)), half_x, MulAdd(Abs(edges.SlopeY(c, i)), half_y, rounding));
    low[i] = edges.e[i] - spread, high[i] = edges.e[i] + spread;
  }
  return (Greatest(low) <= V(0)) | (Least(high) >= V(0));
}

// The perspective-correct weights of corners 1 and 2.
template <class V>
struct Weights {
  V b1, b2;

  DIFFOPS_INLINE static Weights Of(const V (&e)[3]) {
    const V scale = Reciprocal(e[0] + e[1] + e[2]);
    return {e[1] * scale, e[2] * scale};
  }

  // b0() + (b1 + b2) is exactly 1.
  DIFFOPS_INLINE V b0() const { return V(1) - (b1 + b2); }

  // Exact if the three values are equal.
  DIFFOPS_INLINE V Blend(V v0, V v1, V v2) const {
    return MulAdd(b2, v2 - v0, MulAdd(b1, v1 - v0, v0));
  }
};

}  // namespace DIFFOPS_PER_TARGET(diffops::render)
HWY_AFTER_NAMESPACE();

#endif
