// The subtotals of core/subtotals.h, on the CPU.
#pragma once

#include <cstdint>
#include <type_traits>

#include "tf_ops/core/base.h"
#include "tf_ops/core/cpu/buffer.h"
#include "tf_ops/core/subtotals.h"

namespace diffops {

// Calls body(i) for the items in [begin, end) after which a subtotal is taken: one of each period,
// chosen by a hash so that no pattern in the data escapes it.
template <class Body>
DIFFOPS_INLINE void ForEachSubtotalItem(uint64_t begin, uint64_t end, Body body) {
  for (uint64_t period = begin / kSubtotalPeriod; period * kSubtotalPeriod < end; ++period) {
    uint64_t hash = (period + 1) * 0x9e3779b97f4a7c15;
    hash = (hash ^ hash >> 32) * 0xbf58476d1ce4e5b9;
    const uint64_t item = period * kSubtotalPeriod + (hash >> 32) % kSubtotalPeriod;
    if (item >= begin && item < end) body(item);
  }
}

// One task's list.
template <class T>
class Subtotals {
 public:
  void Take(T* sums, int64_t count) {
    for (T* sum = sums; std::is_same_v<T, float> && sum < sums + count; ++sum) {
      list_.push_back({sum, *sum});
      *sum = 0;
    }
  }

  void AddBack() {
    for (const Subtotal<T>& subtotal : list_) *subtotal.sum += subtotal.value;
    list_.clear();
  }

 private:
  PrivateVector<Subtotal<T>> list_;
};

}  // namespace diffops
