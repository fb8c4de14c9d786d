// Blends a shaded pixel with its neighbours by their shares, and draws it over a background, for
// both devices.
//
// Along a surface, only a shader's jump is blended: the part of a step's change of colour that
// exceeds those of its sign on the steps before and after it. So ramps and textures stay sharp.
#pragma once

#include <cmath>

#include "tf_ops/render/smooth/smooth.h"

namespace diffops::render::smooth {

// One image, kRun channels at a time from channel c on. Channel `channels` is alpha, by which the
// others are multiplied as they are read. With alpha, a run is one channel.
template <class T, bool kHasAlpha, int kRun = 1>
class Blender {
  static_assert(!kHasAlpha || kRun == 1);

  struct Run {
    T at[kRun];
  };

 public:
  static constexpr int kStep = kRun;

  DIFFOPS_INLINE Blender(const Layers<T>& layers, int64_t image)
      : layer_(layers.layer[image]),
        background_(layers.background[image]),
        shares_(layers.shares[image]),
        width_(layers.width),
        pixels_(layers.pixels()),
        channels_(kRun > 1 ? kRun : layers.channels) {}

  // `output` is the image's. What is wholly hidden has no effect, even if it is NaN.
  DIFFOPS_INLINE void Draw(int p, int c, T* __restrict output) const {
    const Shares shares = shares_[p];
    const Run own = shares.covered ? Blended(p, shares, c) : Run{};
    const T rest = Uncovered(p);
    DIFFOPS_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const T shown = shares.Coverage<T>() * own.at[i];
      output[int64_t{p} * channels_ + c + i] =
          rest == 0 ? shown : MulAdd(rest, Behind(p, c + i), shown);
    }
  }

  DIFFOPS_INLINE T Uncovered(int p) const {
    const Shares shares = shares_[p];
    const bool has_alpha = kHasAlpha && shares.covered;
    return 1 - shares.Coverage<T>() * (has_alpha ? Blended(p, shares, channels_).at[0] : 1);
  }

  // `grad` and `to_layer` are the image's.
  DIFFOPS_INLINE void DrawGrad(const T* grad, int p, int c, T* __restrict to_layer) const {
    const Shares shares = shares_[p];
    const bool is_read = shares.covered || shares.steps != Shares::kAlone || IsBorrowed(p);
    Run sum = is_read ? ValueGrad(grad, p, c) : Run{};
    if (const T* own = layer_ + p * Stored(); kHasAlpha && is_read) {
      T& one = sum.at[0];
      if (c < channels_) one = own[channels_] == 0 ? 0 : own[channels_] * one;
      for (int i = 0; c == channels_ && i < c; ++i)
        one = MulAdd(own[i], ValueGrad(grad, p, i).at[0], one);
    }
    DIFFOPS_UNROLL
    for (int i = 0; i < kRun; ++i) to_layer[p * Stored() + c + i] = sum.at[i];
  }

 private:
  // The three changes of colour along a line, and what counts of the middle one.
  struct Jump {
    T before, change, after;

    // Between the second and the third of four colours. The step leads in `direction`.
    DIFFOPS_INLINE Jump(T a, T b, T c, T d, Shares at_b, Shares at_c, int direction)
        : before(at_b.Apart(direction) || at_b.Apart(direction ^ 1) ? 0 : b - a),
          change(c - b),
          after(at_b.Apart(direction) || at_c.Apart(direction) ? 0 : d - c) {}

    DIFFOPS_INLINE T Low() const { return Min(Min(before, after), T(0)); }
    DIFFOPS_INLINE T High() const { return Max(Max(before, after), T(0)); }
    DIFFOPS_INLINE T Value() const { return change - Max(Min(change, High()), Low()); }

    // To the n-th of the four colours.
    DIFFOPS_INLINE T Slope(int n) const {
      const T limit = change < High() ? Low() : High();
      const T to_before = -T(limit != 0 && limit == before);
      const T to_after = -T(limit != 0 && limit != before);
      const T slope = n == 0   ? -to_before
                      : n == 1 ? to_before - 1
                      : n == 2 ? 1 - to_after
                               : to_after;
      return change > Low() && change < High() ? 0 : slope;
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

  DIFFOPS_INLINE Run Value(int p, int c) const {
    const T* from = layer_ + Within(p) * Stored();
    Run value;
    DIFFOPS_UNROLL
    for (int i = 0; i < kRun; ++i) value.at[i] = from[c + i];
    if (kHasAlpha && c < channels_)
      value.at[0] = from[channels_] == 0 ? 0 : from[channels_] * from[c];
    return value;
  }

  DIFFOPS_INLINE Run Blended(int p, Shares shares, int c) const {
    const Run own = Value(p, c);
    Run value = own;
    DIFFOPS_UNROLL
    for (int axis = 0; axis < kDirections; axis += 2) {
      if (!(shares.Parts(axis) | shares.Parts(axis + 1))) continue;
      const Run beside[2] = {Value(p + Offset(axis), c), Value(p - Offset(axis), c)};
      DIFFOPS_UNROLL
      for (int d = axis; d < axis + 2; ++d) {
        if (!shares.Parts(d)) continue;
        const Run beyond = Value(p + 2 * Offset(d), c);
        const Shares next = SharesAt(p + Offset(d));
        DIFFOPS_UNROLL
        for (int i = 0; i < kRun; ++i) {
          const Jump jump(beside[~d & 1].at[i], own.at[i], beside[d & 1].at[i], beyond.at[i],
                          shares, next, d);
          value.at[i] = MulAdd(shares.Share<T>(d), jump.Value(), value.at[i]);
        }
      }
    }
    return value;
  }

  // To Blended. As in rasterise/jumps.h, it leaves out a background that is not finite.
  DIFFOPS_INLINE Run BlendedGrad(const T* grad, int p, Shares shares, int c) const {
    Run sum = {};
    if (!shares.covered) return sum;
    grad += int64_t{p} * channels_;
    for (int i = 0; kHasAlpha && c == channels_ && i < c; ++i) {
      if (std::isfinite(Behind(p, i))) sum.at[0] = MulAdd(-grad[i], Behind(p, i), sum.at[0]);
    }
    DIFFOPS_UNROLL
    for (int i = 0; i < kRun; ++i) {
      sum.at[i] = shares.Coverage<T>() * (kHasAlpha && c == channels_ ? sum.at[i] : grad[c + i]);
    }
    return sum;
  }

  // To Value, from the pixel itself and from the four steps along each axis whose jumps read it.
  DIFFOPS_INLINE Run ValueGrad(const T* grad, int p, int c) const {
    Run sum = BlendedGrad(grad, p, shares_[p], c);
    DIFFOPS_UNROLL
    for (int d = 1; d < kDirections; d += 2) {
      const int step = Offset(d);
      Shares line[5];
      uint32_t parts = 0;
      DIFFOPS_UNROLL
      for (int k = 0; k < 5; ++k) {
        line[k] = SharesAt(p + (k - 2) * step);
        parts |= (k < 4 ? line[k].Parts(d) : 0) | (k > 0 ? line[k].Parts(d ^ 1) : 0);
      }
      if (!parts) continue;
      Run values[7], pulls[5];
      DIFFOPS_UNROLL
      for (int k = 0; k < 7; ++k) values[k] = Value(p + (k - 3) * step, c);
      DIFFOPS_UNROLL
      for (int k = 0; k < 5; ++k) pulls[k] = BlendedGrad(grad, p + (k - 2) * step, line[k], c);
      DIFFOPS_UNROLL
      for (int n = 0; n < 4 * kRun; ++n) {
        const int k = n / kRun, i = n % kRun;
        const Jump jump(values[k].at[i], values[k + 1].at[i], values[k + 2].at[i],
                        values[k + 3].at[i], line[k], line[k + 1], d);
        const T slope = jump.Slope(3 - k);
        const auto pull = [&](int at, int direction) {
          return line[at].Parts(direction) ? line[at].template Share<T>(direction) * pulls[at].at[i]
                                           : 0;
        };
        sum.at[i] += slope == 0 ? 0 : slope * (pull(k, d) - pull(k + 1, d ^ 1));
      }
    }
    return sum;
  }

  const T* __restrict layer_;
  const T* __restrict background_;
  const Shares* __restrict shares_;
  int width_, pixels_, channels_;
};

// Calls body(Type<Blender>). Opaque float32 colours go as one run.
template <class T, class Body>
void WithBlender(const Layers<T>& layers, Body body) {
  if (layers.has_alpha) return body(Type<Blender<T, true>>());
  if constexpr (std::is_same_v<T, float>) {
    if (layers.channels == 3) return body(Type<Blender<T, false, 3>>());
    if (layers.channels == 4) return body(Type<Blender<T, false, 4>>());
  }
  body(Type<Blender<T, false>>());
}

}  // namespace diffops::render::smooth
