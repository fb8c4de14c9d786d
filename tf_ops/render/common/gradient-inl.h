// The gradient to a face's corners, for both devices. docs/rasterise-gradient.md derives it, and
// defines a push.
//
// Slopes are per pixel, along columns (x) and rows (y). A `loss` is a colour dotted with the
// gradient of the pixels, so that no formula here depends on the number of channels.
#if defined(DIFFOPS_RENDER_COMMON_GRADIENT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_COMMON_GRADIENT_INL_H_
#undef DIFFOPS_RENDER_COMMON_GRADIENT_INL_H_
#else
#define DIFFOPS_RENDER_COMMON_GRADIENT_INL_H_
#endif

#include "tf_ops/render/common/coverage-inl.h"

HWY_BEFORE_NAMESPACE();
namespace DIFFOPS_PER_TARGET(diffops::render) {

template <class V>
using MaskOf = decltype(V() < V());

// A face around one pixel's centre. beta[i] / sum(beta) is the weight of corner i.
template <class V>
struct Surface {
  V X, Y, step_x, step_y;
  V beta[3], beta_x[3], beta_y[3];
  V depth, depth_x, depth_y;

  Surface() = default;
  // step_x and step_y are a pixel's size in clip space: 2 / width and -2 / height.
  DIFFOPS_INLINE Surface(const Corners<V>& c, V X, V Y, V step_x, V step_y)
      : X(X), Y(Y), step_x(step_x), step_y(step_y) {
    const Edges<V> edges(c, X, Y);
    const V scale = Reciprocal(Dot(edges.e, c.w));
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      beta[i] = edges.e[i] * scale;
      beta_x[i] = edges.SlopeX(c, i) * (scale * step_x);
      beta_y[i] = edges.SlopeY(c, i) * (scale * step_y);
    }
    const DepthPlane<V> plane(c);
    depth = plane.At(edges.e, scale);
    depth_x = Dot(beta_x, plane.offset);
    depth_y = Dot(beta_y, plane.offset);
  }
};

// The gradient to (x, y, z, w) of each corner.
template <class V>
struct CornerGradients {
  V of[3][4];

  DIFFOPS_INLINE CornerGradients() {
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) of[i][0] = of[i][1] = of[i][2] = of[i][3] = V(0);
  }

  // Adds the gradient of a loss that grows by (kx, ky) for each pixel that one point of the surface
  // moves, and by kz for each unit of its depth. The point lies (dx, dy) from the centre.
  DIFFOPS_INLINE void Push(const Surface<V>& s, V dx, V dy, V kx, V ky, V kz) {
    const V gx = kx * Reciprocal(s.step_x), gy = ky * Reciprocal(s.step_y);
    const V depth = MulAdd(s.depth_x, dx, MulAdd(s.depth_y, dy, s.depth));
    const V gw =
        -MulAdd(MulAdd(s.step_x, dx, s.X), gx, MulAdd(MulAdd(s.step_y, dy, s.Y), gy, depth * kz));
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      const V beta = MulAdd(s.beta_x[i], dx, MulAdd(s.beta_y[i], dy, s.beta[i]));
      of[i][0] = MulAdd(beta, gx, of[i][0]);
      of[i][1] = MulAdd(beta, gy, of[i][1]);
      of[i][2] = MulAdd(beta, kz, of[i][2]);
      of[i][3] = MulAdd(beta, gw, of[i][3]);
    }
  }
};

// The slope of the interpolated loss, given beta and its slope at a point.
template <class V>
DIFFOPS_INLINE V LossSlope(const V (&loss)[3], V value, const V (&beta)[3], const V (&slope)[3]) {
  const V excess[3] = {loss[0] - value, loss[1] - value, loss[2] - value};
  return Dot(excess, slope) * Reciprocal(beta[0] + beta[1] + beta[2]);
}

// All the pushes of a pixel's own face that lie on the pixel's row (axis 0) or column (axis 1), and
// point along it. They are kept as moments about the centre, so each costs three operations.
template <class V>
class AxisPushes {
 public:
  DIFFOPS_INLINE AxisPushes() {
    DIFFOPS_UNROLL
    for (int axis = 0; axis < 2; ++axis) sum_[axis] = first_[axis] = second_[axis] = V(0);
  }

  DIFFOPS_INLINE void Add(int axis, V k, V offset) {
    const V moment = k * offset;
    sum_[axis] = sum_[axis] + k, first_[axis] = first_[axis] + moment;
    second_[axis] = MulAdd(moment, offset, second_[axis]);
  }

  // Of these pushes, and of (kx, ky) at the centre.
  DIFFOPS_INLINE CornerGradients<V> Total(const Surface<V>& s, V kx, V ky) const {
    CornerGradients<V> gradients = PushAtCentre(s, kx + sum_[0], ky + sum_[1]);
    const V gx = first_[0] * Reciprocal(s.step_x), gy = first_[1] * Reciprocal(s.step_y);
    const V wx = MulAdd(s.X, gx, second_[0]), wy = MulAdd(s.Y, gy, second_[1]);
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      V(&of)[4] = gradients.of[i];
      of[0] = MulAdd(s.beta_x[i], gx, of[0]), of[1] = MulAdd(s.beta_y[i], gy, of[1]);
      of[3] = of[3] -
              MulAdd(s.beta[i], first_[0] + first_[1], MulAdd(s.beta_x[i], wx, s.beta_y[i] * wy));
    }
    return gradients;
  }

  DIFFOPS_INLINE static CornerGradients<V> PushAtCentre(const Surface<V>& s, V kx, V ky) {
    const V gx = kx * Reciprocal(s.step_x), gy = ky * Reciprocal(s.step_y);
    const V gw = -MulAdd(s.X, gx, s.Y * gy);
    CornerGradients<V> gradients;
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      gradients.of[i][0] = s.beta[i] * gx;
      gradients.of[i][1] = s.beta[i] * gy;
      gradients.of[i][3] = s.beta[i] * gw;
    }
    return gradients;
  }

 private:
  V sum_[2], first_[2], second_[2];
};

// The slopes of the corners' weights, given those of beta along the same axis.
template <class V>
DIFFOPS_INLINE void WeightSlopes(const V (&beta)[3], const V (&along)[3], V (&slopes)[3]) {
  const V scale = Reciprocal(beta[0] + beta[1] + beta[2]);
  const V growth = (along[0] + along[1] + along[2]) * scale;
  slopes[1] = MulAdd(-beta[1], growth, along[1]) * scale;
  slopes[2] = MulAdd(-beta[2], growth, along[2]) * scale;
  slopes[0] = -(slopes[1] + slopes[2]);
}

// The exact gradient of WeightSlopes along both axes.
template <class V>
DIFFOPS_INLINE CornerGradients<V> SlopesGradient(const Surface<V>& s, const V (&grad_x)[3],
                                                 const V (&grad_y)[3]) {
  CornerGradients<V> gradients;
  // Beta and its slopes each solve a system whose matrix is the corners' (x, y, w).
  const auto through_solve = [&](const V(&solution)[3], const V(&grad)[3]) {
    const V gx = -Dot(grad, s.beta_x) * Reciprocal(s.step_x);
    const V gy = -Dot(grad, s.beta_y) * Reciprocal(s.step_y);
    const V gw = -MulAdd(s.X, gx, MulAdd(s.Y, gy, Dot(grad, s.beta)));
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      gradients.of[i][0] = MulAdd(solution[i], gx, gradients.of[i][0]);
      gradients.of[i][1] = MulAdd(solution[i], gy, gradients.of[i][1]);
      gradients.of[i][3] = MulAdd(solution[i], gw, gradients.of[i][3]);
    }
  };
  const V scale = Reciprocal(s.beta[0] + s.beta[1] + s.beta[2]);
  V to_beta[3] = {V(0), V(0), V(0)};
  const auto add_axis = [&](const V(&along)[3], const V(&grad)[3]) {
    const V mean = Weights<V>::Of(s.beta).Blend(grad[0], grad[1], grad[2]);
    const V to_along[3] = {(grad[0] - mean) * scale, (grad[1] - mean) * scale,
                           (grad[2] - mean) * scale};
    const V growth = along[0] + along[1] + along[2], dot = Dot(to_along, along);
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) to_beta[i] = to_beta[i] - MulAdd(to_along[i], growth, dot) * scale;
    through_solve(along, to_along);
  };
  add_axis(s.beta_x, grad_x);
  add_axis(s.beta_y, grad_y);
  through_solve(s.beta, to_beta);
  return gradients;
}

}  // namespace DIFFOPS_PER_TARGET(diffops::render)
HWY_AFTER_NAMESPACE();

#endif
