// Where a point falls, and the gradient of that, for both devices.
#if defined(DIFFOPS_SAMPLING_TAPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_SAMPLING_TAPS_INL_H_
#undef DIFFOPS_SAMPLING_TAPS_INL_H_
#else
#define DIFFOPS_SAMPLING_TAPS_INL_H_
#endif

#include "tf_ops/core/per_target-inl.h"
#include "tf_ops/sampling/levels.h"

HWY_BEFORE_NAMESPACE();
namespace DIFFOPS_PER_TARGET(diffops::sampling) {
using namespace DIFFOPS_PER_TARGET(diffops);

// The two pixels around a point along one axis.
template <class V>
struct Span {
  using Mask = decltype(V() < V());
  V pixel[2];  // Moved onto the level if they are outside, so that they may always be loaded.
  Mask inside[2];
  V fraction;  // Beyond the first.

  // A window's `centre` is added after the fraction is taken, where it costs no precision.
  DIFFOPS_INLINE Span(const Frame<V>& frame, V position, V centre, bool discrete) {
    const V last = frame.size - V(1);
    V at = MulAdd(position, frame.scale, frame.shift);
    if (discrete) at = Select(at == at, Floor(Min(Max(at, V(0)), last)), at);
    at = Select(Abs(at) < V(4 * kMaxLevelSide), at, V(-4 * kMaxLevelSide));  // NaN is outside too.
    const V whole = Floor(at), first = whole + centre, second = first + V(1);
    fraction = at - whole;
    pixel[0] = Max(Min(first, last), V(0)), pixel[1] = Max(Min(second, last), V(0));
    inside[0] = (first >= V(0)) & (first <= last);
    inside[1] = (second >= V(0)) & (second <= (discrete ? V(-1) : last));
  }

  DIFFOPS_INLINE V Share(int side) const {
    return Select(inside[side], side ? fraction : V(1) - fraction, V(0));
  }
};

// Corners are top left, top right, bottom left, bottom right.
template <class V>
struct Tap {
  Span<V> x, y;

  DIFFOPS_INLINE auto Inside(int corner) const {
    return x.inside[corner % 2] & y.inside[corner / 2];
  }
  DIFFOPS_INLINE V Share(int corner, V weight) const {
    return weight * y.Share(corner / 2) * x.Share(corner % 2);
  }
};

template <class V>
struct TapGradient {
  V x, y, weight;

  // `dots` are the corners' values dotted with the output's gradient, and zero outside. The scales
  // are those of the point's frames.
  DIFFOPS_INLINE TapGradient(const V (&dots)[4], V right, V down, V scale_x, V scale_y,
                             V tap_weight, bool discrete) {
    const V top_slope = dots[1] - dots[0], bottom_slope = dots[3] - dots[2];
    const V top = MulAdd(right, top_slope, dots[0]), bottom = MulAdd(right, bottom_slope, dots[2]);
    x = discrete ? V(0) : tap_weight * scale_x * MulAdd(down, bottom_slope - top_slope, top_slope);
    y = discrete ? V(0) : tap_weight * scale_y * (bottom - top);
    weight = MulAdd(down, bottom - top, top);
  }
};

}  // namespace DIFFOPS_PER_TARGET(diffops::sampling)
HWY_AFTER_NAMESPACE();

#endif
