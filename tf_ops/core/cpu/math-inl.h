// Elementary functions on Highway vectors. gpu/math.cuh has the same for CUDA threads.
#if defined(DIFFOPS_CORE_CPU_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_CORE_CPU_MATH_INL_H_
#undef DIFFOPS_CORE_CPU_MATH_INL_H_
#else
#define DIFFOPS_CORE_CPU_MATH_INL_H_
#endif

#include <cmath>
#include <limits>

#include "tf_ops/core/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::HWY_NAMESPACE {

// What a formula of this target computes with.
template <class T>
using Number = Lanes<T>;
template <class T>
constexpr int kLanesOf = Lanes<T>::kCount;

template <class T, class Function>
DIFFOPS_INLINE Lanes<T> EachLane(Function of_lane) {
  T values[kLanesOf<T>];
  DIFFOPS_UNROLL
  for (int lane = 0; lane < kLanesOf<T>; ++lane) values[lane] = of_lane(lane);
  return Lanes<T>::Load(values);
}

template <class T>
DIFFOPS_INLINE uint32_t BitsOf(Mask<T> mask) {
  return mask.Bits();
}

template <class T>
DIFFOPS_INLINE T LeastLane(Lanes<T> x) {
  return hn::ReduceMin(typename Lanes<T>::Tag(), x.raw);
}

// For x <= 0 or NaN. Within 2e-7, relatively, and zero below 1e-37.
DIFFOPS_INLINE Lanes<float> ExpOfNegative(Lanes<float> x) {
  using V = Lanes<float>;
  const V twos = hn::Round((x * V(1.44269504f)).raw);
  // ln 2 in two parts, the first so short that its product is exact.
  const V rest = MulAdd(twos, V(-1.42860682e-6f), MulAdd(twos, V(-0.693145751953125f), x));
  V series(1.f / 5040);
  for (const float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) {
    series = MulAdd(series, rest, V(term));
  }
  const hn::ScalableTag<int32_t> ints;
  const V power =
      hn::BitCast(V::Tag(), hn::ShiftLeft<23>(hn::ConvertTo(ints, (twos + V(127)).raw)));
  return Select(x < V(-86), V(0), series * power);
}

template <class Function>
DIFFOPS_INLINE Lanes<double> LaneByLane(Lanes<double> x, Function function) {
  double values[Lanes<double>::kCount];
  x.Store(values);
  for (double& value : values) value = function(value);
  return Lanes<double>::Load(values);
}

DIFFOPS_INLINE Lanes<double> ExpOfNegative(Lanes<double> x) {
  return LaneByLane(x, [](double value) { return std::exp(value); });
}

template <class A>
DIFFOPS_INLINE Lanes<A> Relu(Lanes<A> x) {
  return Select(x < Lanes<A>(0), Lanes<A>(0), x);
}

DIFFOPS_INLINE Lanes<float> Tanh(Lanes<float> x) {
  using V = Lanes<float>;
  const V small = ExpOfNegative(V(-2) * Abs(x)), square = x * x;
  const V far = hn::CopySignToAbs(((V(1) - small) / (V(1) + small)).raw, x.raw);
  // Near zero that difference cancels, and Taylor's series does not.
  V series(62.f / 2835);
  for (const float term : {-17.f / 315, 2.f / 15, -1.f / 3, 1.f}) {
    series = MulAdd(series, square, V(term));
  }
  return Select(square < V(1.f / 16), x * series, far);
}

DIFFOPS_INLINE Lanes<double> Tanh(Lanes<double> x) {
  return LaneByLane(x, [](double value) { return std::tanh(value); });
}

DIFFOPS_INLINE Lanes<double> Erfc(Lanes<double> x) {
  return LaneByLane(x, [](double value) { return std::erfc(value); });
}

// For x > 1e-37.
DIFFOPS_INLINE Lanes<float> Log2(Lanes<float> x) {
  using V = Lanes<float>;
  const hn::RebindToSigned<V::Tag> ints;
  // Splits off a power of two, leaving a number between the roots of 1/2 and of 2.
  const auto bits = hn::BitCast(ints, x.raw);
  const auto exponent = hn::ShiftRight<23>(hn::Sub(bits, hn::Set(ints, 0x3f3504f3)));
  const V rest = hn::BitCast(V::Tag(), hn::Sub(bits, hn::ShiftLeft<23>(exponent)));
  const V t = (rest - V(1)) / (rest + V(1));
  V series(1.f / 7);
  for (const float term : {1.f / 5, 1.f / 3, 1.f}) series = MulAdd(series, t * t, V(term));
  return MulAdd(series * t, V(2.88539008f), V(hn::ConvertTo(V::Tag(), exponent)));
}

DIFFOPS_INLINE Lanes<double> Log2(Lanes<double> x) {
  return LaneByLane(x, [](double value) { return std::log2(value); });
}

template <class T>
DIFFOPS_INLINE Lanes<T> PowerOfTwo(Lanes<T> exponent) {
  using Limits = std::numeric_limits<T>;
  const typename Lanes<T>::Tag d;
  const Lanes<T> biased = exponent + Lanes<T>(Limits::max_exponent - 1);
  const auto whole = hn::ConvertTo(hn::RebindToSigned<decltype(d)>(), biased.raw);
  return hn::BitCast(d, hn::ShiftLeft<Limits::digits - 1>(whole));
}

}  // namespace diffops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
