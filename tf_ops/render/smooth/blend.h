// Blends a shaded pixel with its neighbours by their shares, and draws it over a background, for
// both devices.
//
// Along a surface, only a shader's jump is blended: the part of a step's change of colour that
// exceeds those of its sign on the steps before and after it. So ramps and textures stay sharp.
#pragma once

#include <cmath>

#include "tf_ops/render/smooth/smooth.h"

namespace diffops::render::smooth {

// One image. Channel `channels` is alpha, by which the others are multiplied as they are read.
template <class T, bool kHasAlpha>
class Blender {
 public:
  DIFFOPS_INLINE Blender(const Layers<T>& layers, int64_t image, int channels)
      : layer_(layers.layer[image]),
        background_(layers.background[image]),
        shares_(layers.shares[image]),
        width_(layers.width),
        pixels_(layers.pixels()),
        channels_(channels) {}

  // What is wholly hidden has no effect, even if it is NaN.
  DIFFOPS_INLINE T Color(int p, int c) const {
    const Shares shares = shares_[p];
    if (!shares.covered) return Behind(p, c);
    const T own = shares.Coverage<T>() * Blended(p, shares, c), rest = Uncovered(p);
    return rest == 0 ? own : MulAdd(rest, Behind(p, c), own);
  }

  DIFFOPS_INLINE T Uncovered(int p) const {
    const Shares shares = shares_[p];
    const bool has_alpha = kHasAlpha && shares.covered;
    return 1 - shares.Coverage<T>() * (has_alpha ? Blended(p, shares, channels_) : 1);
  }

  // To one number of the layer. `grad` is the image's.
  DIFFOPS_INLINE T LayerGrad(const T* grad, int p, int c) const {
    const Shares shares = shares_[p];
    if (!shares.covered && shares.steps == Shares::kAlone && !IsBorrowed(p)) return 0;
    if (!kHasAlpha) return ValueGrad(grad, p, c);
    const T* own = layer_ + p * Stored();
    if (c < channels_) return own[channels_] == 0 ? 0 : own[channels_] * ValueGrad(grad, p, c);
    T sum = ValueGrad(grad, p, c);
    for (int i = 0; i < channels_; ++i) sum = MulAdd(own[i], ValueGrad(grad, p, i), sum);
    return sum;
  }

 private:
  // The three changes of colour along a line, and what counts of the middle one.
  struct Jump {
    T before, change, after;

    DIFFOPS_INLINE T Low() const { return Min(Min(before, after), T(0)); }
    DIFFOPS_INLINE T High() const { return Max(Max(before, after), T(0)); }
    DIFFOPS_INLINE T Value() const { return change - Max(Min(change, High()), Low()); }

    // To the colour of the n-th of the four pixels.
    DIFFOPS_INLINE T Slope(int n) const {
      if (change > Low() && change < High()) return 0;
      const T limit = change < High() ? Low() : High();
      const T to_before = -T(limit != 0 && limit == before);
      const T to_after = -T(limit != 0 && limit != before);
      return n == 0 ? -to_before : n == 1 ? to_before - 1 : n == 2 ? 1 - to_after : to_after;
    }
  };

  DIFFOPS_INLINE int64_t Stored() const { return channels_ + kHasAlpha; }
  DIFFOPS_INLINE T Behind(int p, int c) const { return background_[int64_t{p} * channels_ + c]; }
  DIFFOPS_INLINE int Offset(int direction) const {
    return StepX(direction) + StepY(direction) * width_;
  }

  // Shares that come from another op are not trusted to stay in the image.
  DIFFOPS_INLINE int Within(int p) const { return Min(Max(p, 0), pixels_ - 1); }
  DIFFOPS_INLINE Shares SharesAt(int p) const {
    return unsigned(p) < unsigned(pixels_) ? shares_[p] : Shares{Shares::kAlone, 0};
  }

  DIFFOPS_INLINE bool IsBorrowed(int p) const {
    bool found = false;
    DIFFOPS_UNROLL
    for (int d = 0; d < kDirections; ++d) found |= SharesAt(p - Offset(d)).Parts(d) != 0;
    return found;
  }

  DIFFOPS_INLINE T Value(int p, int c) const {
    const T* from = layer_ + Within(p) * Stored();
    if (!kHasAlpha || c == channels_) return from[c];
    return from[channels_] == 0 ? 0 : from[channels_] * from[c];
  }

  // From pixel p to the next, q. Each has its shares, and the step leads in `direction`.
  DIFFOPS_INLINE Jump JumpOf(int p, Shares at_p, Shares at_q, int direction, int c) const {
    const int step = Offset(direction);
    const T own = Value(p, c), next = Value(p + step, c);
    const bool joined = !at_p.Apart(direction);
    return {joined && !at_p.Apart(direction ^ 1) ? own - Value(p - step, c) : 0, next - own,
            joined && !at_q.Apart(direction) ? Value(p + 2 * step, c) - next : 0};
  }

  DIFFOPS_INLINE T Blended(int p, Shares shares, int c) const {
    T value = Value(p, c);
    DIFFOPS_UNROLL
    for (int d = 0; d < kDirections; ++d) {
      if (!shares.Parts(d)) continue;
      const Jump jump = JumpOf(p, shares, SharesAt(p + Offset(d)), d, c);
      value = MulAdd(shares.Share<T>(d), jump.Value(), value);
    }
    return value;
  }

  // To Blended. As in rasterise/jumps.h, it leaves out a background that is not finite.
  DIFFOPS_INLINE T BlendedGrad(const T* grad, int p, Shares shares, int c) const {
    grad += int64_t{p} * channels_;
    if (!shares.covered) return 0;
    if (!kHasAlpha || c < channels_) return shares.Coverage<T>() * grad[c];
    T sum = 0;
    for (int i = 0; i < channels_; ++i) {
      if (std::isfinite(Behind(p, i))) sum = MulAdd(-grad[i], Behind(p, i), sum);
    }
    return shares.Coverage<T>() * sum;
  }

  // To Value, from the pixel itself and from the four steps along each axis whose jumps read it.
  DIFFOPS_INLINE T ValueGrad(const T* grad, int p, int c) const {
    T sum = BlendedGrad(grad, p, shares_[p], c);
    DIFFOPS_UNROLL
    for (int d = 1; d < kDirections; d += 2) {
      const int step = Offset(d);
      Shares at_from = SharesAt(p - 2 * step);
      DIFFOPS_UNROLL
      for (int n = 3; n >= 0; --n) {
        const int from = p + (1 - n) * step, to = from + step;
        const Shares at_to = SharesAt(to);
        if (at_from.Parts(d) | at_to.Parts(d ^ 1)) {
          const auto pull = [&](int pixel, Shares shares, int direction) {
            return shares.Parts(direction)
                       ? shares.Share<T>(direction) * BlendedGrad(grad, pixel, shares, c)
                       : 0;
          };
          const T slope = JumpOf(from, at_from, at_to, d, c).Slope(n);
          if (slope != 0) sum = MulAdd(slope, pull(from, at_from, d) - pull(to, at_to, d ^ 1), sum);
        }
        at_from = at_to;
      }
    }
    return sum;
  }

  const T* __restrict layer_;
  const T* __restrict background_;
  const Shares* __restrict shares_;
  int width_, pixels_, channels_;
};

}  // namespace diffops::render::smooth
