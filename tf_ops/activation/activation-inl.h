// The activations on Highway vectors.
#if defined(DIFFOPS_ACTIVATION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_ACTIVATION_INL_H_
#undef DIFFOPS_ACTIVATION_INL_H_
#else
#define DIFFOPS_ACTIVATION_INL_H_
#endif

#include "tf_ops/activation/activation.h"
#include "tf_ops/core/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::HWY_NAMESPACE {

#include "tf_ops/activation/formulas.h"

template <class A>
DIFFOPS_INLINE Lanes<A> Relu(Lanes<A> x) {
  return Select(x < Lanes<A>(0), Lanes<A>(0), x);
}

DIFFOPS_INLINE Lanes<float> NormalTail(Lanes<float> x) { return ApproximateNormalTail(x); }

DIFFOPS_INLINE Lanes<double> NormalTail(Lanes<double> x) {
  return LaneByLane(x, [](double value) { return 0.5 * std::erfc(value * M_SQRT1_2); });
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

// Writes `activation(from + bias)` for [rows, count]. `bias` may be null.
template <class From, class Bias, class To>
HWY_NOINLINE void ActivateRows(const From* from, int64_t from_step, const Bias* bias,
                               Activation activation, int64_t rows, int64_t count, To* to,
                               int64_t to_step) {
  constexpr int64_t kCount = Lanes<Wide<To>>::kCount;
  const auto all = [&](auto chosen) HWY_ATTR {
    for (; rows > 0; --rows, from += from_step, to += to_step) {
      for (int64_t i = 0; i < count; i += kCount) {
        auto sum = LoadWide(from + i, count - i);
        if (bias) sum = sum + LoadWide(bias + i, count - i);
        StoreNarrow(Activated(chosen, sum), to + i, count - i);
      }
    }
  };
  using Linear = std::integral_constant<Activation, Activation::kLinear>;
  using Relu = std::integral_constant<Activation, Activation::kRelu>;
  activation == Linear() ? all(Linear()) : activation == Relu() ? all(Relu()) : all(activation);
}

}  // namespace diffops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
