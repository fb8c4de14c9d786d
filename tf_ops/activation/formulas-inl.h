// The activations and their slopes, for both devices. NaN stays NaN.
#if defined(DIFFOPS_ACTIVATION_FORMULAS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_ACTIVATION_FORMULAS_INL_H_
#undef DIFFOPS_ACTIVATION_FORMULAS_INL_H_
#else
#define DIFFOPS_ACTIVATION_FORMULAS_INL_H_
#endif

#include <cmath>

#include "tf_ops/activation/activation.h"
#include "tf_ops/core/per_target-inl.h"

HWY_BEFORE_NAMESPACE();
namespace DIFFOPS_PER_TARGET(diffops::activation) {
using namespace DIFFOPS_PER_TARGET(diffops);

template <class V>
DIFFOPS_INLINE V Sigmoid(V x) {
  const V small = ExpOfNegative(-Abs(x));
  return Select(x < V(0), small, V(1)) * Reciprocal(V(1) + small);
}

// For x >= 0, the standard normal distribution's mass above x, within 1e-7: Abramowitz and Stegun,
// formula 26.2.17.
DIFFOPS_INLINE Number<float> NormalTail(Number<float> x) {
  using V = Number<float>;
  const V t = Reciprocal(MulAdd(x, V(0.2316419f), V(1)));
  V series = MulAdd(t, V(0.530702714f), V(-0.726576013f));
  series = MulAdd(series, t, V(0.710706871f));
  series = MulAdd(series, t, V(-0.142248368f));
  series = MulAdd(series, t, V(0.127414796f));
  return series * t * ExpOfNegative(V(-0.5f) * x * x);
}

DIFFOPS_INLINE Number<double> NormalTail(Number<double> x) {
  return Number<double>(0.5) * Erfc(x * Number<double>(M_SQRT1_2));
}

// Its mass below x.
template <class V>
DIFFOPS_INLINE V NormalBelow(V x) {
  const V tail = NormalTail(Abs(x));
  return Select(x < V(0), tail, V(1) - tail);
}

// This far from zero, gelu's and silu's gates are 0 or 1. An infinity times 0 would be NaN.
constexpr float kSaturated = 1e4f;

template <class V>
DIFFOPS_INLINE V AboveSaturation(V x) {
  return Select(x < V(-kSaturated), V(-kSaturated), x);
}

template <class V>
DIFFOPS_INLINE V WithinSaturation(V x) {
  return Select(x > V(kSaturated), V(kSaturated), AboveSaturation(x));
}

template <class V>
DIFFOPS_INLINE V Activated(Activation activation, V x) {
  switch (activation) {
    case Activation::kRelu:
      return Relu(x);
    case Activation::kGelu:
      return AboveSaturation(x) * NormalBelow(x);
    case Activation::kSilu:
      return AboveSaturation(x) * Sigmoid(x);
    case Activation::kTanh:
      return Tanh(x);
    case Activation::kSigmoid:
      return Sigmoid(x);
    default:
      return x;
  }
}

template <class V>
DIFFOPS_INLINE V TimesSlope(Activation activation, V saved, V grad) {
  switch (activation) {
    case Activation::kRelu:
      return Select(saved > V(0), grad, V(0));
    case Activation::kGelu: {
      const V density = V(0.3989422804014327) * ExpOfNegative(V(-0.5) * saved * saved);
      return grad * MulAdd(WithinSaturation(saved), density, NormalBelow(saved));
    }
    case Activation::kSilu: {
      const V gate = Sigmoid(saved);
      return grad * gate * MulAdd(WithinSaturation(saved), V(1) - gate, V(1));
    }
    case Activation::kTanh:
      return grad * (V(1) - saved * saved);
    case Activation::kSigmoid:
      return grad * saved * (V(1) - saved);
    default:
      return grad;
  }
}

}  // namespace DIFFOPS_PER_TARGET(diffops::activation)
HWY_AFTER_NAMESPACE();

#endif
