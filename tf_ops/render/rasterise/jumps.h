// How much the loss changes across a step between two pixels, where that reads a background or a
// shaded image. Each pixel's gradient weighs what the two sides would show at that pixel's place.
//
// A term that is not finite is left out. A finite loss cannot have seen the value that made it so.
#pragma once

#include <cmath>

#include "tf_ops/core/scalar.h"
#include "tf_ops/render/rasterise/rasterise.h"

namespace diffops::render::rasterise {

// Colours dotted with the mean gradient of two pixels.
template <class T>
struct SilhouetteLosses {
  T corners[3] = {}, background = 0;

  // `grad` and `behind` are one image's.
  DIFFOPS_INLINE SilhouetteLosses(const T* colors, const int (&index)[3], const T* grad,
                                  const T* behind, int64_t p, int64_t q, int64_t channels) {
    for (int64_t c = 0; c < channels; ++c) {
      T g = 0;
      DIFFOPS_UNROLL
      for (int side = 0; side < 2; ++side) {
        const int64_t at = (side ? q : p) * channels + c;
        if (!std::isfinite(behind[at])) continue;
        const T half = T(0.5) * grad[at];
        g += half, background = MulAdd(half, behind[at], background);
      }
      DIFFOPS_UNROLL
      for (int i = 0; i < 3; ++i)
        corners[i] = MulAdd(g, colors[index[i] * channels + c], corners[i]);
    }
  }
};

// The loss of p's fragment less that of q's, which is p's neighbour in `direction`. `grad` is the
// image's own.
template <class T>
DIFFOPS_INLINE T ShadedJump(const Shading<T>& shading, int64_t image, const T* grad, int64_t p,
                            int64_t q, int direction, int64_t channels) {
  T sum = 0;
  const auto add = [&](int64_t at, T difference) {
    if (std::isfinite(difference)) sum = MulAdd(grad[at], difference, sum);
  };
  const int64_t stored = channels + shading.has_alpha, at_p = p * channels, at_q = q * channels;
  const T *from_p = shading.image[image] + p * stored, *from_q = shading.image[image] + q * stored;
  if (shading.moved[0].data) {
    const T *q_at_p = shading.moved[direction][image] + at_p,
            *p_at_q = shading.moved[direction ^ 1][image] + at_q;
    for (int64_t c = 0; c < channels; ++c) {
      add(at_p + c, from_p[c] - q_at_p[c]), add(at_q + c, p_at_q[c] - from_q[c]);
    }
    return T(0.5) * sum;
  }
  const auto alpha = [&](int64_t pixel, const T* from) {
    if (shading.face_ids.data && shading.face_ids[image][pixel] < 0) return T(0);
    return shading.has_alpha ? from[channels] : T(1);
  };
  const T alpha_p = alpha(p, from_p), alpha_q = alpha(q, from_q), more = alpha_p - alpha_q;
  const T* behind = shading.background[image];
  for (int64_t c = 0; c < channels; ++c) {
    const T own =
        (alpha_p == 0 ? 0 : alpha_p * from_p[c]) - (alpha_q == 0 ? 0 : alpha_q * from_q[c]);
    add(at_p + c, more == 0 ? own : MulAdd(-more, behind[at_p + c], own));
    add(at_q + c, more == 0 ? own : MulAdd(-more, behind[at_q + c], own));
  }
  return T(0.5) * sum;
}

}  // namespace diffops::render::rasterise
