// The lane operations of lanes-inl.h on plain numbers, so that one formula serves a CUDA thread,
// a Highway vector and a scalar loop.
#pragma once

#include <cmath>

#include "tf_ops/core/base.h"

namespace diffops {

DIFFOPS_INLINE bool Any(bool mask) { return mask; }

template <class T>
DIFFOPS_INLINE T Select(bool mask, T yes, T no) {
  return mask ? yes : no;
}

#if defined(__CUDA_ARCH__)
DIFFOPS_INLINE float MulAdd(float a, float b, float c) { return fmaf(a, b, c); }
DIFFOPS_INLINE double MulAdd(double a, double b, double c) { return fma(a, b, c); }
DIFFOPS_INLINE float Min(float a, float b) { return fminf(a, b); }
DIFFOPS_INLINE float Max(float a, float b) { return fmaxf(a, b); }

// Within one unit in the last place.
DIFFOPS_INLINE float Reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DIFFOPS_INLINE float Sqrt(float x) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
#endif

template <class T>
DIFFOPS_INLINE T MulAdd(T a, T b, T c) {
  return a * b + c;
}

// Min and Max promise nothing for NaN.
template <class T>
DIFFOPS_INLINE T Min(T a, T b) {
  return a < b ? a : b;
}

template <class T>
DIFFOPS_INLINE T Max(T a, T b) {
  return a > b ? a : b;
}

template <class T>
DIFFOPS_INLINE T Abs(T x) {
  return std::abs(x);
}

template <class T>
DIFFOPS_INLINE T Reciprocal(T x) {
  return 1 / x;
}

template <class T>
DIFFOPS_INLINE T Sqrt(T x) {
  return std::sqrt(x);
}

template <class T>
DIFFOPS_INLINE T Floor(T x) {
  return std::floor(x);
}

}  // namespace diffops
