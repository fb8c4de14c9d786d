// Highway loads and stores that convert between T and Wide<T>, and the exponential.
#if defined(DIFFOPS_CORE_FLOATS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_CORE_FLOATS_INL_H_
#undef DIFFOPS_CORE_FLOATS_INL_H_
#else
#define DIFFOPS_CORE_FLOATS_INL_H_
#endif

#include "tf_ops/core/half.h"
#include "tf_ops/core/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::HWY_NAMESPACE {

template <class T>
using HighwayHalf = std::conditional_t<std::is_same_v<T, Float16>, hwy::float16_t, hwy::bfloat16_t>;

// Reads `count` numbers or a whole vector, whichever is less. Other lanes are zero.
template <class T>
DIFFOPS_INLINE Lanes<Wide<T>> LoadWide(const T* from, int64_t count) {
  const typename Lanes<Wide<T>>::Tag d;
  if constexpr (sizeof(T) == 2) {
    const hn::Rebind<uint16_t, decltype(d)> bits;
    const auto raw = LoadSome(bits, &from->bits, count);
    const Lanes<float> wide =
        hn::PromoteTo(d, hn::BitCast(hn::Rebind<HighwayHalf<T>, decltype(d)>(), raw));
#if HWY_TARGET == HWY_SSE2
    // Highway's stand-in for the instruction reads infinity and NaN as finite numbers.
    if constexpr (std::is_same_v<T, Float16>) {
      const Lanes<float> special = hn::Or(wide.raw, hn::Inf(d));
      return Select(Abs(wide) < Lanes<float>(65536), wide, special);
    }
#endif
    return wide;
  } else {
    return LoadSome(d, from, count);
  }
}

// Writes `count` numbers or a whole vector, whichever is less, rounded to nearest.
template <class T>
DIFFOPS_INLINE void StoreNarrow(Lanes<Wide<T>> values, T* to, int64_t count) {
  const typename Lanes<Wide<T>>::Tag d;
  if constexpr (sizeof(T) == 2) {
    const hn::Rebind<uint16_t, decltype(d)> bits;
    const auto raw =
        hn::BitCast(bits, hn::DemoteTo(hn::Rebind<HighwayHalf<T>, decltype(d)>(), values.raw));
    StoreSome(raw, bits, &to->bits, count);
  } else {
    StoreSome(values.raw, d, to, count);
  }
}

template <class From, class To>
DIFFOPS_INLINE void Convert(const From* from, int64_t count, To* to) {
  for (int64_t i = 0; i < count; i += Lanes<Wide<To>>::kCount) {
    StoreNarrow(LoadWide(from + i, count - i), to + i, count - i);
  }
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

}  // namespace diffops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
