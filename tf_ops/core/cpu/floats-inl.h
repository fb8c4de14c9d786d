// Highway loads and stores that convert between T and Wide<T>.
#if defined(DIFFOPS_CORE_CPU_FLOATS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_CORE_CPU_FLOATS_INL_H_
#undef DIFFOPS_CORE_CPU_FLOATS_INL_H_
#else
#define DIFFOPS_CORE_CPU_FLOATS_INL_H_
#endif

#include "tf_ops/core/cpu/lanes-inl.h"
#include "tf_ops/core/half.h"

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
    // Highway's emulation of the instruction reads infinity and NaN as finite numbers.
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

}  // namespace diffops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
