// The steps of arrays.h on the CPU.
#include "tf_ops/core/cpu/simd.h"

#include "tf_ops/resampling/arrays.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/resampling/cpu/arrays.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/core/cpu/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::resampling::HWY_NAMESPACE {
using namespace diffops::HWY_NAMESPACE;
namespace {

template <class T>
void Add(const Cpu& cpu, const T* from, int64_t count, bool is_first, Wide<T>* to) {
  cpu.ParallelRanges(count, 1 << 17, [&](int64_t i, int64_t end) HWY_ATTR {
    for (; i < end; i += Lanes<Wide<T>>::kCount) {
      const auto terms = LoadWide(from + i, end - i);
      StoreNarrow(is_first ? terms : terms + LoadWide(to + i, end - i), to + i, end - i);
    }
  });
}

template <class T>
void RoundAll(const Cpu& cpu, const Wide<T>* from, int64_t count, T* to) {
  cpu.ParallelRanges(count, 1 << 17,
                     [&](int64_t i, int64_t end) HWY_ATTR { Convert(from + i, end - i, to + i); });
}

}  // namespace
}  // namespace diffops::resampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops::resampling {

template <class T>
void Accumulate(const Cpu& cpu, const T* terms, int64_t count, bool is_first, Wide<T>* totals) {
  DIFFOPS_DISPATCH(Add<T>)(cpu, terms, count, is_first, totals);
}

template <class T>
void Round(const Cpu& cpu, const Wide<T>* from, int64_t count, T* to) {
  DIFFOPS_DISPATCH(RoundAll<T>)(cpu, from, count, to);
}

template <class T>
void CopyRows(const Cpu& cpu, int64_t rows, int64_t columns, const T* from, int64_t from_pitch,
              T* to, int64_t to_pitch) {
  cpu.ParallelRanges(columns ? rows : 0, (1 << 17) / (columns + 1), [&](int64_t row, int64_t end) {
    for (; row < end; ++row) std::copy_n(from + row * from_pitch, columns, to + row * to_pitch);
  });
}

#define DIFFOPS_DEFINE(T) DIFFOPS_INSTANTIATE_ARRAYS(Cpu, T)
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::resampling
#endif
