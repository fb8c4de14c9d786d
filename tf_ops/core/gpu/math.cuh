// Elementary functions in a CUDA thread. cpu/math-inl.h has the same for Highway vectors.
#pragma once

#include <cuda_runtime.h>

#include "tf_ops/core/scalar.h"

namespace diffops {

// What a formula of this target computes with.
template <class T>
using Number = T;
template <class T>
constexpr int kLanesOf = 1;

template <class T, class Function>
DIFFOPS_INLINE T EachLane(Function of_lane) {
  return of_lane(0);
}
DIFFOPS_INLINE uint32_t BitsOf(bool mask) { return mask; }
template <class T>
DIFFOPS_INLINE T LeastLane(T x) {
  return x;
}

DIFFOPS_INLINE float ExpOfNegative(float x) {
#ifdef __CUDA_ARCH__
  return __expf(x);
#else
  return expf(x);
#endif
}
DIFFOPS_INLINE double ExpOfNegative(double x) { return exp(x); }
DIFFOPS_INLINE double Relu(double x) { return x < 0 ? 0 : x; }
DIFFOPS_INLINE float Relu(float x) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
  return x;
#else
  return x < 0 ? 0 : x;
#endif
}
DIFFOPS_INLINE float Tanh(float x) { return tanhf(x); }
DIFFOPS_INLINE double Tanh(double x) { return tanh(x); }
DIFFOPS_INLINE double Erfc(double x) { return erfc(x); }
__device__ __forceinline__ float Log2(float x) { return __log2f(x); }
__device__ __forceinline__ double Log2(double x) { return log2(x); }

template <class T>
__device__ __forceinline__ T PowerOfTwo(T exponent) {
  return __int_as_float((int(exponent) + 127) << 23);
}

}  // namespace diffops
