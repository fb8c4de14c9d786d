// A face as linear functions on one pixel's square, and how it meets that square, for both devices.
//
// Points are in pixels from the square's centre, along columns (x) and rows (y).
#if defined(DIFFOPS_RENDER_ANTIALIAS_PLANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_ANTIALIAS_PLANES_INL_H_
#undef DIFFOPS_RENDER_ANTIALIAS_PLANES_INL_H_
#else
#define DIFFOPS_RENDER_ANTIALIAS_PLANES_INL_H_
#endif

#include "tf_ops/render/antialias/antialias.h"
#include "tf_ops/render/common/gradient-inl.h"

HWY_BEFORE_NAMESPACE();
namespace DIFFOPS_PER_TARGET(diffops::render::antialias) {
using namespace DIFFOPS_PER_TARGET(diffops::render);

template <class V>
struct Line {
  V x, y, c;

  DIFFOPS_INLINE V At(V px, V py) const { return MulAdd(x, px, MulAdd(y, py, c)); }
  // Twice the most by which it differs from c on the square.
  DIFFOPS_INLINE V Steepness() const { return Abs(x) + Abs(y); }
};

// A pixel's square in an image.
template <class V>
struct Square {
  V u, v;  // Its centre, in pixels from the middle of the image.
  V half_width, half_height, shift;

  template <class T>
  DIFFOPS_INLINE static Square At(V column, V row, const ImageSizes& sizes, T shift) {
    const T half_width = T(0.5) * sizes.width, half_height = T(0.5) * sizes.height;
    return {column + V(T(0.5) - half_width), row + V(T(0.5) - half_height), V(half_width),
            V(half_height), V(shift)};
  }
};

// Lines 0 to 2 are beta, and line 3 is the depth.
template <class V>
struct alignas(16) Planes {
  Line<V> line[4];

  DIFFOPS_INLINE const Line<V>& depth() const { return line[3]; }

  // Never negative, even where rounding has put the point outside a thin face.
  DIFFOPS_INLINE Weights<V> WeightsAt(V x, V y) const {
    V beta[3];
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) beta[i] = Max(line[i].At(x, y), V(1e-30f));
    return Weights<V>::Of(beta);
  }

  // Errs towards yes, so that no point falls between two faces.
  template <class T>
  DIFFOPS_INLINE MaskOf<V> Encloses(V x, V y) const {
    V margin[3];
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      margin[i] = MulAdd(V(kOnLine<T>), line[i].Steepness(), line[i].At(x, y));
    }
    return Least(margin) >= V(0);
  }

  DIFFOPS_INLINE Surface<V> OnSquare(const Square<V>& square) const {
    Surface<V> s;
    s.step_x = Reciprocal(square.half_width), s.step_y = -Reciprocal(square.half_height);
    s.X = (square.u + square.shift) * s.step_x, s.Y = (square.v + square.shift) * s.step_y;
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      s.beta[i] = line[i].c, s.beta_x[i] = line[i].x, s.beta_y[i] = line[i].y;
    }
    s.depth = depth().c, s.depth_x = depth().x, s.depth_y = depth().y;
    return s;
  }
};

// The depths of a face's corners bound its own, unless it reaches behind the eye.
template <class V>
struct DepthRange {
  V near, far;

  DIFFOPS_INLINE explicit DepthRange(const Corners<V>& c) {
    V depths[3];
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) depths[i] = c.z[i] * Reciprocal(c.w[i]);
    const auto in_front = Least(c.w) > V(1e-30f);
    near = Select(in_front, Max(Least(depths), V(-2)), V(-2));
    far = Select(in_front, Min(Greatest(depths), V(2)), V(2));
  }

  // Stays a bound when it is rounded to float.
  DIFFOPS_INLINE V SafeNear() const {
    const V least = Min(near, V(2));
    return least - MulAdd(Abs(least), V(1e-6f), V(1e-37f));
  }
};

template <class T, class V>
struct FaceOnSquare {
  static constexpr T kPixel = 0x1p-10;  // The unit of q. It keeps the determinant in range.
  V qx[3], qy[3], determinant, rounding;
  Planes<V> planes;

  DIFFOPS_INLINE FaceOnSquare(const Corners<V>& c, const Square<V>& square) {
    const V unit(kPixel), shift = square.shift * unit;
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      // The fused step rounds only a small difference, so neighbouring pixels see the same corner.
      qx[i] = MulAdd(-(square.u * unit), c.w[i], c.x[i] * (square.half_width * unit));
      qy[i] = MulAdd(-(square.v * unit), c.w[i], -(c.y[i] * (square.half_height * unit)));
      qx[i] = MulAdd(-shift, c.w[i], qx[i]), qy[i] = MulAdd(-shift, c.w[i], qy[i]);
    }
    V e[3], along_x[3], along_y[3];
    rounding = V(0);
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      const int j = (i + 1) % 3, k = (i + 2) % 3;
      const V first = qx[j] * qy[k], second = qy[j] * qx[k];
      e[i] = first - second;
      along_x[i] = qy[j] * c.w[k] - qy[k] * c.w[j];
      along_y[i] = qx[k] * c.w[j] - qx[j] * c.w[k];
      rounding = MulAdd(Abs(first) + Abs(second), Abs(c.w[i]), rounding);
    }
    determinant = Dot(e, c.w);
    const V scale = Reciprocal(determinant), slope_scale = scale * unit;
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      planes.line[i] = {along_x[i] * slope_scale, along_y[i] * slope_scale, e[i] * scale};
    }
    const DepthPlane<V> plane(c);
    planes.line[3] = {Dot(along_x, plane.offset) * slope_scale,
                      Dot(along_y, plane.offset) * slope_scale, plane.At(e, scale)};
  }
};

// For faces whose depths will be compared. As in the default mode, those come from sorted corners.
template <class T, class V>
DIFFOPS_INLINE Planes<V> PlanesToCompare(const Corners<V>& c, const Square<V>& square) {
  Planes<V> planes = FaceOnSquare<T, V>(c, square).planes;
  planes.line[3] = FaceOnSquare<T, V>(Sorted(c), square).planes.depth();
  return planes;
}

// What the lists of face_list-inl.h need to know of a face on a square.
template <class T, class V>
struct Contact {
  MaskOf<V> touches, flipped;
  MaskOf<V> crosses[3];  // Whether the edge opposite each corner passes through the square.
  MaskOf<V> outside[3];  // Whether each corner lies outside it.
  MaskOf<V> holds_probe;
  MaskOf<V> clipped;  // Whether the near or far plane may clip it there.
  V near, far;

  DIFFOPS_INLINE Contact(const Corners<V>& c, const Square<V>& square) {
    const FaceOnSquare<T, V> face(c, square);
    const Planes<V>& planes = face.planes;
    const V inner(T(0.5) - kOnLine<T>);
    MaskOf<V> beyond[4][3];  // Each side of the square, by corner.
    V reach[3], thinness[3];
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      const V half = c.w[i] * (inner * V(face.kPixel));
      beyond[0][i] = face.qx[i] >= half, beyond[1][i] = face.qx[i] <= -half;
      beyond[2][i] = face.qy[i] >= half, beyond[3][i] = face.qy[i] <= -half;
      reach[i] = planes.line[i].Steepness() * inner;
      thinness[i] = reach[i] * c.w[i];
    }
    const auto on_one_side = [&](int i, int j, int k) {
      const auto of = [&](int side) { return beyond[side][i] & beyond[side][j] & beyond[side][k]; };
      return (of(0) | of(1)) | (of(2) | of(3));
    };
    // A face that is thinner than a line, or than its own rounding, has no area.
    touches = (Abs(face.determinant) > face.rounding * V(sizeof(T) == 4 ? 0x1p-23 : 0x1p-52)) &
              (Greatest(thinness) < V(T(0.5) / kOnLine<T>)) & (!on_one_side(0, 1, 2));
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      const int j = (i + 1) % 3, k = (i + 2) % 3;
      touches = touches & (planes.line[i].c > -reach[i]);
      crosses[i] = (planes.line[i].c < reach[i]) & (!on_one_side(j, k, k));
      outside[i] = on_one_side(i, i, i);
    }
    flipped = face.determinant < V(0);
    // Any point serves. This one is off the lines that regular meshes favour.
    holds_probe = planes.template Encloses<T>(V(0.0371f), V(-0.0173f));

    const DepthRange<V> range(c);
    const V spread = V(0.5f) * planes.depth().Steepness();
    near = Min(Max(planes.depth().c - spread, range.near), range.far);
    far = Max(Min(planes.depth().c + spread, range.far), near);
    far = MulAdd(Abs(far), V(2 * kDepthRounding<T>), far);
    touches = touches & (near < V(1)) & (far >= V(-1));
    clipped = (near < V(-1 + 2 * kDepthRounding<T>)) | (far >= V(1));
  }
};

}  // namespace DIFFOPS_PER_TARGET(diffops::render::antialias)
HWY_AFTER_NAMESPACE();

#endif
