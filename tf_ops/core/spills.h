// Keeps long float32 sums accurate on the CPU. spills.cuh does so on the GPU.
//
// Each addition rounds to the precision of the sum so far, so a million like terms drift by a
// percent, and beyond 2^24 the sum stops growing. Sums in float64 would double the memory that
// every scatter goes through. Instead, about one addition in kSpillPeriod moves its sum to a list
// and starts it again from zero. The list is added back at the end. Its entries are few and of
// random sizes, so their roundings cancel.
#pragma once

#include <cstdint>
#include <type_traits>

#include "tf_ops/core/base.h"
#include "tf_ops/core/buffer.h"

namespace diffops {

constexpr int kSpillPeriod = 4096;

template <class T>
struct Spill {
  T* sum;
  T value;
};

// Calls body(i) for the items in [begin, end) that spill: one of each period, chosen by a hash so
// that no pattern in the data escapes it.
template <class Body>
DIFFOPS_INLINE void ForEachSpillingItem(uint64_t begin, uint64_t end, Body body) {
  for (uint64_t period = begin / kSpillPeriod; period * kSpillPeriod < end; ++period) {
    uint64_t hash = (period + 1) * 0x9e3779b97f4a7c15;
    hash = (hash ^ hash >> 32) * 0xbf58476d1ce4e5b9;
    const uint64_t item = period * kSpillPeriod + (hash >> 32) % kSpillPeriod;
    if (item >= begin && item < end) body(item);
  }
}

// One task's list.
template <class T>
class Spills {
 public:
  void Take(T* sums, int64_t count) {
    for (T* sum = sums; std::is_same_v<T, float> && sum < sums + count; ++sum) {
      list_.push_back({sum, *sum});
      *sum = 0;
    }
  }

  void AddBack() {
    for (const Spill<T>& spill : list_) *spill.sum += spill.value;
    list_.clear();
  }

 private:
  PrivateVector<Spill<T>> list_;
};

}  // namespace diffops
