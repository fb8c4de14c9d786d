// A Highway vector that is written like a number. With scalar.h, it lets a formula be written
// once for CPU vectors and CUDA threads.
#if defined(DIFFOPS_CORE_CPU_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_CORE_CPU_LANES_INL_H_
#undef DIFFOPS_CORE_CPU_LANES_INL_H_
#else
#define DIFFOPS_CORE_CPU_LANES_INL_H_
#endif

#include "tf_ops/core/cpu/simd.h"

#include "hwy/highway.h"
#include "tf_ops/core/scalar.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class T>
struct Lanes {
  using Tag = hn::ScalableTag<T>;
  static constexpr int kCount = hn::MaxLanes(Tag());
  hn::Vec<Tag> raw;

  Lanes() = default;
  DIFFOPS_INLINE Lanes(hn::Vec<Tag> raw) : raw(raw) {}
  DIFFOPS_INLINE explicit Lanes(T value) : raw(hn::Set(Tag(), value)) {}
  DIFFOPS_INLINE static Lanes Load(const T* from) { return hn::LoadU(Tag(), from); }
  DIFFOPS_INLINE void Store(T* to) const { hn::StoreU(raw, Tag(), to); }
  DIFFOPS_INLINE T Sum() const { return hn::ReduceSum(Tag(), raw); }
};

// Bit i is lane i. Use it in place of hn::BitsFromMask: where g++ 12 widens an AVX-512 comparison
// and spills it, it stores the mask's own bytes alone, and then loads all those of the wide number.
template <class Tag>
DIFFOPS_INLINE uint32_t LaneBits(Tag d, hn::Mask<Tag> mask) {
#if HWY_TARGET == HWY_AVX3
  asm("" : "+k"(mask.raw));
#endif
  return hn::BitsFromMask(d, mask);
}

template <class T>
struct Mask {
  hn::Mask<hn::ScalableTag<T>> raw;

  DIFFOPS_INLINE uint32_t Bits() const { return LaneBits(hn::ScalableTag<T>(), raw); }
  DIFFOPS_INLINE static Mask FromBits(uint32_t bits) {
    const uint8_t bytes[8] = {uint8_t(bits), uint8_t(bits >> 8)};
    return {hn::LoadMaskBits(hn::ScalableTag<T>(), bytes)};
  }
};

#define DIFFOPS_BINARY(Result, Operand, name, expression)     \
  template <class T>                                          \
  DIFFOPS_INLINE Result<T> name(Operand<T> a, Operand<T> b) { \
    return {expression(a.raw, b.raw)};                        \
  }
DIFFOPS_BINARY(Lanes, Lanes, operator+, hn::Add)
DIFFOPS_BINARY(Lanes, Lanes, operator-, hn::Sub)
DIFFOPS_BINARY(Lanes, Lanes, operator*, hn::Mul)
DIFFOPS_BINARY(Lanes, Lanes, operator/, hn::Div)
DIFFOPS_BINARY(Lanes, Lanes, Min, hn::Min)
DIFFOPS_BINARY(Lanes, Lanes, Max, hn::Max)
DIFFOPS_BINARY(Mask, Lanes, operator<, hn::Lt)
DIFFOPS_BINARY(Mask, Lanes, operator<=, hn::Le)
DIFFOPS_BINARY(Mask, Lanes, operator>, hn::Gt)
DIFFOPS_BINARY(Mask, Lanes, operator>=, hn::Ge)
DIFFOPS_BINARY(Mask, Lanes, operator==, hn::Eq)
DIFFOPS_BINARY(Mask, Mask, operator&, hn::And)
DIFFOPS_BINARY(Mask, Mask, operator|, hn::Or)
#undef DIFFOPS_BINARY

#define DIFFOPS_UNARY(Kind, name, expression) \
  template <class T>                          \
  DIFFOPS_INLINE Kind<T> name(Kind<T> a) {    \
    return {expression(a.raw)};               \
  }
DIFFOPS_UNARY(Lanes, operator-, hn::Neg)
DIFFOPS_UNARY(Lanes, Abs, hn::Abs)
DIFFOPS_UNARY(Lanes, Sqrt, hn::Sqrt)
DIFFOPS_UNARY(Lanes, Floor, hn::Floor)
DIFFOPS_UNARY(Mask, operator!, hn::Not)
#undef DIFFOPS_UNARY

template <class T>
DIFFOPS_INLINE Lanes<T> MulAdd(Lanes<T> a, Lanes<T> b, Lanes<T> c) {
  return hn::MulAdd(a.raw, b.raw, c.raw);
}

template <class T>
DIFFOPS_INLINE Lanes<T> Reciprocal(Lanes<T> x) {
  return Lanes<T>(1) / x;
}

template <class T>
DIFFOPS_INLINE Lanes<T> Select(Mask<T> mask, Lanes<T> yes, Lanes<T> no) {
  return hn::IfThenElse(mask.raw, yes.raw, no.raw);
}

template <class T>
DIFFOPS_INLINE bool Any(Mask<T> mask) {
  return !hn::AllFalse(hn::ScalableTag<T>(), mask.raw);
}

// For whole numbers that fit int32.
template <class T>
DIFFOPS_INLINE auto ToInts(Lanes<T> whole) {
  const hn::Rebind<int32_t, typename Lanes<T>::Tag> d;
  if constexpr (sizeof(T) == 4) {
    return hn::ConvertInRangeTo(d, whole.raw);
  } else {
    return hn::DemoteInRangeTo(d, whole.raw);
  }
}

// These two move `count` numbers or a whole vector, whichever is less. Other lanes load as zero.
template <class Tag, class T>
DIFFOPS_INLINE auto LoadSome(Tag d, const T* from, int64_t count) {
  return count >= int64_t(hn::MaxLanes(d)) ? hn::LoadU(d, from) : hn::LoadN(d, from, count);
}

template <class Tag, class T>
DIFFOPS_INLINE void StoreSome(hn::Vec<Tag> values, Tag d, T* to, int64_t count) {
  count >= int64_t(hn::MaxLanes(d)) ? hn::StoreU(values, d, to) : hn::StoreN(values, d, to, count);
}

// Calls body(i) for each set bit i, lowest first.
template <class Body>
DIFFOPS_INLINE void ForEachBit(uint32_t bits, Body body) {
  for (; bits; bits &= bits - 1) body(__builtin_ctz(bits));
}

using diffops::Abs;
using diffops::Any;
using diffops::Floor;
using diffops::Max;
using diffops::Min;
using diffops::MulAdd;
using diffops::Reciprocal;
using diffops::Select;
using diffops::Sqrt;

}  // namespace diffops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
