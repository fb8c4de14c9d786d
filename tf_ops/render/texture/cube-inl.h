// Where a direction meets a cube, with OpenGL's faces, for both devices.
#if defined(DIFFOPS_RENDER_TEXTURE_CUBE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_TEXTURE_CUBE_INL_H_
#undef DIFFOPS_RENDER_TEXTURE_CUBE_INL_H_
#else
#define DIFFOPS_RENDER_TEXTURE_CUBE_INL_H_
#endif

#include "tf_ops/core/per_target-inl.h"

HWY_BEFORE_NAMESPACE();
namespace DIFFOPS_PER_TARGET(diffops::render::texture) {
using namespace DIFFOPS_PER_TARGET(diffops);

// A face's own axes are s, t and the one that points out of it.
template <class V>
class CubeFace {
 public:
  CubeFace() = default;
  DIFFOPS_INLINE explicit CubeFace(const V (&d)[3])
      : is_x_(Abs(d[0]) >= Max(Abs(d[1]), Abs(d[2]))),
        is_y_((!is_x_) & (Abs(d[1]) >= Abs(d[2]))),
        sign_(Select(Of(d[0], d[1], d[2]) < V(0), V(-1), V(1))) {}

  DIFFOPS_INLINE V number() const { return MulAdd(sign_, V(-0.5f), Of(V(0.5f), V(2.5f), V(4.5f))); }

  DIFFOPS_INLINE void ToOwn(const V (&d)[3], V (&own)[3]) const {
    own[0] = Of(-(sign_ * d[2]), d[0], sign_ * d[0]);
    own[1] = Select(is_y_, sign_ * d[2], -d[1]), own[2] = sign_ * Of(d[0], d[1], d[2]);
  }

  DIFFOPS_INLINE void FromOwn(V s, V t, V out, V (&d)[3]) const {
    d[0] = Of(sign_ * out, s, sign_ * s), d[1] = Select(is_y_, sign_ * out, -t);
    d[2] = sign_ * Of(-s, t, out);
  }

  // Finds a texel that may lie one past one side of this face, by folding it over that edge. Whole
  // numbers keep that exact.
  DIFFOPS_INLINE void Fold(V side, V column, V row, V& found_column, V& found_row) const {
    const V last = side - V(1), s = MulAdd(V(2), column, -last), t = MulAdd(V(2), row, -last);
    V d[3], own[3];
    FromOwn(Min(Max(s, -side), side), Min(Max(t, -side), side),
            Select(Max(Abs(s), Abs(t)) > side, last, side), d);
    const CubeFace face(d);
    face.ToOwn(d, own);
    found_column = V(0.5f) * (own[0] + last);
    found_row = MulAdd(face.number(), side, V(0.5f) * (own[1] + last));
  }

 private:
  DIFFOPS_INLINE V Of(V x, V y, V z) const { return Select(is_x_, x, Select(is_y_, y, z)); }

  decltype(V() < V()) is_x_, is_y_;
  V sign_;
};

// A direction and its two derivatives, projected onto the face that it points at.
template <class V>
struct OnCube {
  CubeFace<V> face;
  decltype(V() < V()) has_length;
  V scale, at[2];  // `at` runs from -1 to 1.
  V slopes[2][2];  // Of `at`.
  V growth[2];     // Of the distance out of the face, relatively.

  OnCube() = default;
  DIFFOPS_INLINE OnCube(const V (&direction)[3], const V (&derivatives)[2][3]) : face(direction) {
    V own[3];
    face.ToOwn(direction, own);
    has_length = own[2] > V(1e-37f), scale = Reciprocal(own[2]);
    at[0] = own[0] * scale, at[1] = own[1] * scale;
    DIFFOPS_UNROLL
    for (int axis = 0; axis < 2; ++axis) {
      face.ToOwn(derivatives[axis], own);
      growth[axis] = own[2] * scale;
      slopes[axis][0] = MulAdd(-at[0], growth[axis], own[0] * scale);
      slopes[axis][1] = MulAdd(-at[1], growth[axis], own[1] * scale);
    }
  }

  DIFFOPS_INLINE void Place(V (&uv)[2], V (&uv_derivatives)[2][2]) const {
    DIFFOPS_UNROLL
    for (int k = 0; k < 2; ++k) {
      uv[k] = MulAdd(V(0.5f), at[k], V(0.5f));
      uv_derivatives[0][k] = V(0.5f) * slopes[0][k], uv_derivatives[1][k] = V(0.5f) * slopes[1][k];
    }
  }

  // Replaces the gradients to what Place gave with those to the direction and its derivatives.
  DIFFOPS_INLINE void Back(V (&to_at)[3], V (&to_derivatives)[2][3]) const {
    const V half = V(0.5f) * scale;
    V s = to_at[0], t = to_at[1], out(0);
    DIFFOPS_UNROLL
    for (int axis = 0; axis < 2; ++axis) {
      const V a = to_derivatives[axis][0], b = to_derivatives[axis][1];
      // A derivative that is not finite has no gradient, and must not spoil the direction's.
      const auto counts = Abs(a) + Abs(b) > V(0);
      s = Select(counts, MulAdd(-growth[axis], a, s), s);
      t = Select(counts, MulAdd(-growth[axis], b, t), t);
      out = Select(counts, out - MulAdd(slopes[axis][0], a, slopes[axis][1] * b), out);
      face.FromOwn(half * a, half * b, -half * MulAdd(at[0], a, at[1] * b), to_derivatives[axis]);
    }
    face.FromOwn(half * s, half * t, half * (out - MulAdd(at[0], s, at[1] * t)), to_at);
  }
};

}  // namespace DIFFOPS_PER_TARGET(diffops::render::texture)
HWY_AFTER_NAMESPACE();

#endif
