// The activations on Highway vectors.
#if defined(DIFFOPS_ACTIVATION_CPU_ACTIVATION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_ACTIVATION_CPU_ACTIVATION_INL_H_
#undef DIFFOPS_ACTIVATION_CPU_ACTIVATION_INL_H_
#else
#define DIFFOPS_ACTIVATION_CPU_ACTIVATION_INL_H_
#endif

#include "tf_ops/activation/activation.h"
#include "tf_ops/activation/formulas-inl.h"
#include "tf_ops/core/cpu/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::activation::HWY_NAMESPACE {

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

}  // namespace diffops::activation::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
