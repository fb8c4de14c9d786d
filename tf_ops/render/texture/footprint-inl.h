// Chooses a mipmap's level from a pixel's two steps in texels, for both devices.
//
// Without anisotropy the level is the base 2 logarithm of the longer step, as in OpenGL. With it,
// the steps span an ellipse. Taps lie along its long axis, a `spacing` apart that is at least its
// width, and the level follows from that. The outer two fade in, so the result is continuous.
#if defined(DIFFOPS_RENDER_TEXTURE_FOOTPRINT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_TEXTURE_FOOTPRINT_INL_H_
#undef DIFFOPS_RENDER_TEXTURE_FOOTPRINT_INL_H_
#else
#define DIFFOPS_RENDER_TEXTURE_FOOTPRINT_INL_H_
#endif

#include "tf_ops/core/per_target-inl.h"
#include "tf_ops/render/texture/texture.h"

HWY_BEFORE_NAMESPACE();
namespace DIFFOPS_PER_TARGET(diffops::render::texture) {
using namespace DIFFOPS_PER_TARGET(diffops);

template <class V>
struct FootprintGradient {
  V level, taps, stride[2];
};

template <class V>
class Footprint {
  using M = decltype(V() < V());

 public:
  V level, blend;     // The latter is the weight of the next level.
  M has_slope;        // Whether `blend` would grow with the level, as it does from a whole one too.
  bool is_stretched;  // Whether there may be several taps.

  DIFFOPS_INLINE Footprint() : level(0), blend(0), has_slope(V(0) < V(0)), is_stretched(false) {}

  DIFFOPS_INLINE void Measure(const V (&steps)[2][2], V bias, V top, int max_anisotropy) {
    V square[2];
    DIFFOPS_UNROLL
    for (int axis = 0; axis < 2; ++axis) {
      steps_[axis][0] = steps[axis][0], steps_[axis][1] = steps[axis][1];
      square[axis] = MulAdd(steps[axis][0], steps[axis][0], steps[axis][1] * steps[axis][1]);
    }
    const V total = square[0] + square[1];
    DIFFOPS_UNROLL
    for (V& each : square)
      each = Select(each > V(kTiny), Min(each, V(kHuge)), V(kTiny));  // NaN too.
    second_ = square[1] > square[0], square_ = Max(square[0], square[1]);
    is_stretched = max_anisotropy > 1;
    if (is_stretched) FitEllipse((total > V(1e-12f)) & (total < V(1e18f)), V(max_anisotropy));
    const V exact = MulAdd(V(0.5f), Log2(square_), bias);
    const V clamped = Select(exact > V(0), Min(exact, top), V(0));
    level = Floor(clamped), blend = clamped - level;
    has_slope = (exact >= V(0)) & (exact < top);
  }

  DIFFOPS_INLINE V LevelWeight(V coarser) const {
    return Select(coarser > V(0), blend, V(1) - blend);
  }

  // The last tap on each side.
  DIFFOPS_INLINE V Reach() const { return is_stretched ? -Floor(V(0.5f) * (V(1) - taps_)) : V(0); }
  // From one tap to the next, in texels of the base.
  DIFFOPS_INLINE V Stride(int k) const { return spacing_ * along_[k]; }

  DIFFOPS_INLINE V TapWeight(int tap) const {
    return is_stretched ? Min(Max(Part(tap), V(0)), V(1)) * Reciprocal(taps_) : V(1);
  }

  // Of TapWeight, to the number of taps.
  DIFFOPS_INLINE V TapSlope(int tap) const {
    const M fades = (Part(tap) > V(0)) & (Part(tap) < V(1));
    return (Select(fades, V(0.5f), V(0)) - TapWeight(tap)) * Reciprocal(taps_);
  }

  DIFFOPS_INLINE void Back(const FootprintGradient<V>& to, V (&to_steps)[2][2], V& to_bias) const {
    to_bias = Select(has_slope, to.level, V(0));
    const V to_log = V(1.4426950408889634) * to_bias, scale = to_log * Reciprocal(square_);
    const M varies = (square_ > V(kTiny)) & (square_ < V(kHuge));
    DIFFOPS_UNROLL
    for (int k = 0; k < 2; ++k) {
      to_steps[0][k] = Select(varies & (!second_), steps_[0][k] * scale, V(0));
      to_steps[1][k] = Select(varies & second_, steps_[1][k] * scale, V(0));
    }
    if (is_stretched) BackFromEllipse(to, to_log, to_steps);
  }

 private:
  static constexpr float kTiny = 1e-30f, kHuge = 1e30f;

  DIFFOPS_INLINE V Part(int tap) const { return MulAdd(V(0.5f), taps_, V(0.5f - Abs(tap))); }

  // The axes are the singular values of the steps. Lanes that are not `usual` keep one tap.
  DIFFOPS_INLINE void FitEllipse(M usual, V max_anisotropy) {
    const V(&a)[2] = steps_[0], (&b)[2] = steps_[1];
    const V uu = MulAdd(a[0], a[0], b[0] * b[0]), vv = MulAdd(a[1], a[1], b[1] * b[1]);
    const V uv = MulAdd(a[0], a[1], b[0] * b[1]), half = V(0.5f) * (uu - vv);
    const V root = Sqrt(MulAdd(half, half, uv * uv));
    usual_ = usual, spread_ = V(2) * root, length_ = Sqrt(MulAdd(V(0.5f), uu + vv, root));
    width_ = Abs(MulAdd(a[0], b[1], -(a[1] * b[0]))) * Reciprocal(length_);
    const V x = Select(half > V(0), half + root, uv), y = Select(half > V(0), uv, root - half);
    const V norm = MulAdd(x, x, y * y), scale = Reciprocal(Sqrt(norm));
    const M turned = usual & (norm > V(kTiny));
    along_[0] = Select(turned, x * scale, V(1)), along_[1] = Select(turned, y * scale, V(0));
    least_ = Max(width_, length_ * Reciprocal(max_anisotropy));
    spacing_ = Select(usual, Max(least_, V(1)), V(1));
    taps_ = Select(usual, Min(Max(length_ * Reciprocal(spacing_), V(1)), max_anisotropy), V(1));
    square_ = Select(usual, least_ * least_, square_);
  }

  // `to_log` is the gradient to the natural logarithm of `least_`.
  DIFFOPS_INLINE void BackFromEllipse(const FootprintGradient<V>& to, V to_log,
                                      V (&to_steps)[2][2]) const {
    const V across[2] = {-along_[1], along_[0]};
    const auto dot = [](const V(&a)[2], const V(&b)[2])
                         DIFFOPS_TARGET { return MulAdd(a[0], b[0], a[1] * b[1]); };
    const M several = taps_ > V(1), wide = width_ >= least_;
    // Each of these three is a gradient to a logarithm.
    const V to_taps = Select(several, to.taps * taps_, V(0));
    const V to_least =
        to_log + Select(least_ > V(1), dot(to.stride, along_) * spacing_ - to_taps, V(0));
    const V to_length = to_taps + Select(wide, V(0), to_least);
    const V lengthwise = to_length * Reciprocal(length_ * length_);
    const V crosswise = Select(wide, to_least * Reciprocal(width_ * width_), V(0));
    const V turn = Select(several & (spread_ > V(0)),
                          spacing_ * dot(to.stride, across) * Reciprocal(spread_), V(0));
    DIFFOPS_UNROLL
    for (int n = 0; n < 4; ++n) {
      const V a = dot(steps_[n / 2], along_), b = dot(steps_[n / 2], across);
      const V sum = MulAdd(MulAdd(lengthwise, a, turn * b), along_[n % 2],
                           MulAdd(crosswise, b, turn * a) * across[n % 2]);
      to_steps[n / 2][n % 2] = Select(usual_, sum, to_steps[n / 2][n % 2]);
    }
  }

  V steps_[2][2], square_;  // The latter is of the length that sets the level.
  M second_, usual_;
  V length_, width_, least_, spacing_, taps_, spread_, along_[2];
};

}  // namespace DIFFOPS_PER_TARGET(diffops::render::texture)
HWY_AFTER_NAMESPACE();

#endif
