// A face's share of a pixel, which is the area and centroid of what is seen of it, and the gradient
// of its colour, for both devices.
#if defined(DIFFOPS_RENDER_ANTIALIAS_SHARES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_ANTIALIAS_SHARES_INL_H_
#undef DIFFOPS_RENDER_ANTIALIAS_SHARES_INL_H_
#else
#define DIFFOPS_RENDER_ANTIALIAS_SHARES_INL_H_
#endif

#include <cmath>

#include "tf_ops/render/antialias/planes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace DIFFOPS_PER_TARGET(diffops::render::antialias) {

template <class V>
struct Share {
  V area, x, y;  // The point is the centroid.
};

template <class V>
struct Segment {
  V x0, y0, x1, y1;
};

// Sums the triangles between a point and segments. A point on the shape keeps thin ones accurate.
template <class V>
struct Fan {
  V x, y;
  V twice_area = V(0), moment_x = V(0), moment_y = V(0);

  DIFFOPS_INLINE void Add(const Segment<V>& s) {
    const V x0 = s.x0 - x, y0 = s.y0 - y, x1 = s.x1 - x, y1 = s.y1 - y, cross = x0 * y1 - x1 * y0;
    twice_area = twice_area + cross;
    moment_x = MulAdd(cross, x0 + x1, moment_x), moment_y = MulAdd(cross, y0 + y1, moment_y);
  }

  DIFFOPS_INLINE Share<V> Total() const {
    const V scale = Reciprocal(Max(V(3) * twice_area, V(1e-30f)));
    const auto clamp = [](V value) { return Min(Max(value, V(-0.5f)), V(0.5f)); };
    return {Max(V(0.5f) * twice_area, V(0)), clamp(MulAdd(moment_x, scale, x)),
            clamp(MulAdd(moment_y, scale, y))};
  }
};

// The part of the square inside a face's three edges, without branches or indexed memory. Each of
// the seven sides that it may have keeps a segment, which shrinks to a point if it is clipped away.
template <class T, class V>
struct ClippedSquare {
  Share<V> share;
  Segment<V> edges[3];
  bool any_edge;

  DIFFOPS_INLINE explicit ClippedSquare(const Planes<V>& planes) {
    MaskOf<V> clips[3];
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      clips[i] = planes.line[i].c < planes.line[i].Steepness() * V(T(0.5) - kOnLine<T>);
    }
    share = {V(1), V(0), V(0)};
    any_edge = Any(clips[0] | clips[1] | clips[2]);
    if (!any_edge) return;

    const V low(-0.5f), high(0.5f);
    Segment<V> sides[7] = {{low, low, high, low},
                           {high, low, high, high},
                           {high, high, low, high},
                           {low, high, low, low}};
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      const Line<V> line = {Select(clips[i], planes.line[i].x, V(0)),
                            Select(clips[i], planes.line[i].y, V(0)),
                            Select(clips[i], planes.line[i].c, V(1))};
      Segment<V> made = {V(0), V(0), V(0), V(0)};
      DIFFOPS_UNROLL
      for (int n = 0; n < 4 + i; ++n) Clip(line, sides[n], made);
      sides[4 + i] = made;
    }
    Fan<V> fan = {V(0), V(0)};
    DIFFOPS_UNROLL
    for (int n = 0; n < 7; ++n) {
      const MaskOf<V> is_point = (sides[n].x0 == sides[n].x1) & (sides[n].y0 == sides[n].y1);
      fan.x = Select(is_point, fan.x, sides[n].x0), fan.y = Select(is_point, fan.y, sides[n].y0);
    }
    DIFFOPS_UNROLL
    for (int n = 0; n < 7; ++n) fan.Add(sides[n]);
    share = fan.Total();
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) edges[i] = sides[4 + i];
  }

 private:
  // The new side runs from where the outline leaves the line's inside to where it comes back.
  DIFFOPS_INLINE static void Clip(const Line<V>& line, Segment<V>& s, Segment<V>& made) {
    const V from = line.At(s.x0, s.y0), to = line.At(s.x1, s.y1);
    const MaskOf<V> starts_in = from > V(0), ends_in = to > V(0);
    const MaskOf<V> leaves = starts_in & (!ends_in), enters = ends_in & (!starts_in);
    const V t = Select(leaves | enters, from * Reciprocal(from - to), V(0));
    const V x = MulAdd(t, s.x1 - s.x0, s.x0), y = MulAdd(t, s.y1 - s.y0, s.y0);
    made = {Select(leaves, x, made.x0), Select(leaves, y, made.y0), Select(enters, x, made.x1),
            Select(enters, y, made.y1)};
    s = {Select(starts_in, s.x0, x), Select(starts_in, s.y0, y), Select(ends_in, s.x1, x),
         Select(ends_in, s.y1, y)};
  }
};

// The gradient of one face's share of a pixel. `loss` is as in gradient-inl.h.
template <class V>
struct ShareGradient {
  Surface<V> surface;
  Weights<V> weights;
  Line<V> gain;  // By how much a unit of area at a point raises the loss.
  CornerGradients<V> corners;

  // Starts with the surface sliding under the centroid.
  DIFFOPS_INLINE ShareGradient(const Planes<V>& planes, const Square<V>& square,
                               const Share<V>& share, const V (&loss)[3], V background_loss)
      : surface(planes.OnSquare(square)), weights(planes.WeightsAt(share.x, share.y)) {
    V beta[3];
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) beta[i] = Max(planes.line[i].At(share.x, share.y), V(1e-30f));
    const V value = weights.Blend(loss[0], loss[1], loss[2]);
    gain = {LossSlope(loss, value, beta, surface.beta_x),
            LossSlope(loss, value, beta, surface.beta_y), value - background_loss};
    gain.c = gain.At(-share.x, -share.y);
    corners.Push(surface, share.x, share.y, -(share.area * gain.x), -(share.area * gain.y), V(0));
  }

  // Calls body(x, y, u) at the two points that integrate exactly along a side on which `line` is
  // zero. Raising the line there by one raises the loss by u.
  template <class Body>
  DIFFOPS_INLINE void AlongSide(const Segment<V>& side, const Line<V>& line, Body body) const {
    const V dx = side.x1 - side.x0, dy = side.y1 - side.y0;
    // The normal is scaled first, as its square may underflow.
    const V inverse = Reciprocal(Max(line.Steepness(), V(1e-30f)));
    const V nx = line.x * inverse, ny = line.y * inverse;
    const V scale = V(0.5f) * Abs(dx * ny - dy * nx) * inverse *
                    Reciprocal(Max(MulAdd(nx, nx, ny * ny), V(0.25f)));
    DIFFOPS_UNROLL
    for (int node = 0; node < 2; ++node) {
      const V t(node ? 0.78867513459481288 : 0.21132486540518712);
      const V x = MulAdd(t, dx, side.x0), y = MulAdd(t, dy, side.y0);
      body(x, y, gain.At(x, y) * scale);
    }
  }

  template <class T>
  DIFFOPS_INLINE void PushEdges(const Planes<V>& planes, const ClippedSquare<T, V>& clipped) {
    if (!clipped.any_edge) return;
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      const Line<V> line = planes.line[i];
      AlongSide(clipped.edges[i], line, [&](V x, V y, V u) {
        corners.Push(surface, x, y, -(u * line.x), -(u * line.y), V(0));
      });
    }
  }
};

// The background's weight, given the faces' total area. `closed` says that it is known to be none.
template <class T>
DIFFOPS_INLINE T UncoveredShare(T area, bool closed) {
  return (closed && area > 0) || 1 - area < kMinShare<T> ? 0 : 1 - area;
}

// The weights add up to exactly 1, and a hidden background has no effect, even if it is NaN.
template <class T>
DIFFOPS_INLINE T Composite(T sum, T area, T uncovered, const T* background) {
  return uncovered == 0 ? sum / area : MulAdd(uncovered, *background, sum);
}

// One channel's part of the background's loss. A finite loss cannot have seen a value that is not
// finite. Where no background shows, its loss cancels between the two sides of each edge, and is
// best left out too.
template <class T>
DIFFOPS_INLINE T AddBackgroundLoss(T grad, T background, T loss) {
  return std::isfinite(background) ? MulAdd(grad, background, loss) : loss;
}

}  // namespace DIFFOPS_PER_TARGET(diffops::render::antialias)
HWY_AFTER_NAMESPACE();

#endif
