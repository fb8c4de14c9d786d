// Keeps long float32 sums accurate, by a randomised form of blocked summation.
//
// Each addition rounds to the precision of the sum so far, so a million like terms drift by a
// percent, and beyond 2^24 the sum stops growing. Sums in float64 would double the memory that
// every scatter goes through. Instead, about one addition in kSubtotalPeriod moves its sum to a
// list of subtotals and starts it again from zero. The list is added back at the end. Its entries
// are few and of random sizes, so their roundings cancel.
#pragma once

namespace diffops {

constexpr int kSubtotalPeriod = 4096;

template <class T>
struct Subtotal {
  T* sum;
  T value;
};

}  // namespace diffops
