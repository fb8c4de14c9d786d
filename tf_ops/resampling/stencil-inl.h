// The pixels that a point reads, their shares, and the slopes of those, for both devices.
#if defined(DIFFOPS_RESAMPLING_STENCIL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RESAMPLING_STENCIL_INL_H_
#undef DIFFOPS_RESAMPLING_STENCIL_INL_H_
#else
#define DIFFOPS_RESAMPLING_STENCIL_INL_H_
#endif

#include "tf_ops/core/per_target-inl.h"
#include "tf_ops/resampling/resampling.h"

HWY_BEFORE_NAMESPACE();
namespace DIFFOPS_PER_TARGET(diffops::resampling) {
using namespace DIFFOPS_PER_TARGET(diffops);

// Moves a finite place onto the image, and multiplies `slope` by that move's derivative.
template <class V, class A>
DIFFOPS_INLINE V Fold(V at, const Frame<A>& frame, Padding padding, V& slope) {
  if (padding == Padding::kReflection) {
    const V period(Max(2 * frame.span, A(1))), from_low = at - V(frame.low), far = Abs(from_low);
    const V phase = MulAdd(-Floor(far / period), period, far);
    const auto onward = phase < V(frame.span);
    slope = Select(from_low < V(0), -slope, slope), slope = Select(onward, slope, -slope);
    at = Select(onward, phase, period - phase) + V(frame.low);
  }
  slope = Select((at > V(0)) & (at < V(frame.last)), slope, V(0));
  return Min(Max(at, V(0)), V(frame.last));
}

// The kWidth pixels around a point along one axis. The nearest pixel is a pair with one outside.
template <class V, int kWidth>
struct Span {
  using Mask = decltype(V() < V());
  V pixel[kWidth], share[kWidth], slope[kWidth];
  Mask inside[kWidth];

  Span() = default;

  // A window's `centre` is added after the fraction is taken, where it costs no precision.
  template <class A>
  DIFFOPS_INLINE Span(V position, V centre, const Frame<A>& frame, Mode mode, Padding padding) {
    const V far(8 * A(kMaxSide));
    V at = MulAdd(position + V(frame.lead), V(frame.scale), V(frame.shift)), rate(frame.scale);
    if (padding == Padding::kBorder)
      at = Select(at == at, Min(Max(at, V(-4)), V(frame.last + 4)), at);
    const Mask valid = Abs(at) < far;
    at = Select(valid, at, V(0));
    if (kWidth == 2 && padding != Padding::kZeros) at = Fold(at, frame, padding, rate);
    V whole = Floor(at);
    const V t = at - whole;
    if constexpr (kWidth == 2) {
      share[0] = V(1) - t, share[1] = t, slope[0] = -rate, slope[1] = rate;
      if (mode == Mode::kNearest) {
        const Mask odd = V(2) * Floor(V(0.5f) * whole) < whole;
        whole = Select((t > V(0.5f)) | ((t == V(0.5f)) & odd), whole + V(1), whole);
        share[0] = V(1), share[1] = slope[0] = slope[1] = V(0);
      }
    } else {
      Cubic(t, rate, share[0], share[1], slope[0], slope[1]);
      Cubic(V(1) - t, -rate, share[3], share[2], slope[3], slope[2]);
    }
    DIFFOPS_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      V place = whole + (centre + V(i + 1 - kWidth / 2)), unused(0);
      if (kWidth == 4 && padding != Padding::kZeros) place = Fold(place, frame, padding, unused);
      const A last = i == 1 && mode == Mode::kNearest ? -1 : frame.last;
      inside[i] = valid & (place >= V(0)) & (place <= V(last)), pixel[i] = place;
    }
  }

 private:
  // Keys's kernel with a = -0.75, at 1 + t and at t.
  DIFFOPS_INLINE static void Cubic(V t, V rate, V& outer, V& inner, V& outer_slope,
                                   V& inner_slope) {
    const V rest = V(1) - t;
    outer = V(-0.75f) * t * rest * rest;
    inner = MulAdd(MulAdd(V(1.25f), t, V(-2.25f)), t * t, V(1));
    outer_slope = rate * rest * MulAdd(V(2.25f), t, V(-0.75f));
    inner_slope = rate * t * MulAdd(V(3.75f), t, V(-4.5f));
  }
};

// Its corners run along x first.
template <class V, int kAxes, int kWidth>
struct Stencil {
  static constexpr int kCorners = kWidth * kWidth * (kAxes == 3 ? kWidth : 1);
  Span<V, kWidth> spans[kAxes];

  DIFFOPS_INLINE static constexpr int Step(int corner, int axis) {
    return (axis == 0 ? corner : axis == 1 ? corner / kWidth : corner / kWidth / kWidth) % kWidth;
  }

  DIFFOPS_INLINE auto Inside(int corner) const {
    auto inside = spans[0].inside[Step(corner, 0)];
    DIFFOPS_UNROLL
    for (int a = 1; a < kAxes; ++a) inside = inside & spans[a].inside[Step(corner, a)];
    return inside;
  }

  DIFFOPS_INLINE V Share(int corner, V weight) const {
    DIFFOPS_UNROLL
    for (int a = kAxes - 1; a >= 0; --a) weight = weight * spans[a].share[Step(corner, a)];
    return weight;
  }

  // Interpolates a number of each corner. Along `axis`, if it is one, that gives the slope.
  DIFFOPS_INLINE V Blend(const V (&values)[kCorners], int axis) const {
    V rest[kCorners];
    DIFFOPS_UNROLL
    for (int i = 0; i < kCorners; ++i) rest[i] = values[i];
    int count = kCorners;
    DIFFOPS_UNROLL
    for (int a = 0; a < kAxes; ++a) {
      const V(&by)[kWidth] = a == axis ? spans[a].slope : spans[a].share;
      count /= kWidth;
      DIFFOPS_UNROLL
      for (int i = 0; i < count; ++i) {
        // Slopes add up to zero, so that a flat image has exactly none.
        const V base = a == axis ? rest[i * kWidth] : V(0);
        V sum = a == axis ? V(0) : by[0] * rest[i * kWidth];
        DIFFOPS_UNROLL
        for (int j = 1; j < kWidth; ++j) sum = MulAdd(by[j], rest[i * kWidth + j] - base, sum);
        rest[i] = sum;
      }
    }
    return rest[0];
  }
};

}  // namespace DIFFOPS_PER_TARGET(diffops::resampling)
HWY_AFTER_NAMESPACE();

#endif
