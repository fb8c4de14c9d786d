// Division by multiplication, after Granlund and Montgomery.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tf_ops/core/base.h"

namespace diffops {

// Divides numbers below 2^31 by a divisor that is known in advance, with one multiplication.
class FastDivmod {
 public:
  FastDivmod() = default;
  explicit FastDivmod(int64_t divisor)
      : divisor_(std::max<int64_t>(divisor, 1)), shift_(CeilLog2(divisor)) {
    multiplier_ = (((uint64_t{1} << shift_) - divisor_) << 32) / divisor_ + 1;
  }

  DIFFOPS_INLINE int value() const { return divisor_; }

  // Returns the remainder, and leaves the quotient in `number`.
  DIFFOPS_INLINE int Divmod(int& number) const {
#ifdef __CUDA_ARCH__
    const uint32_t high = __umulhi(number, multiplier_);
#else
    const uint32_t high = uint64_t{multiplier_} * uint32_t(number) >> 32;
#endif
    const int quotient = (high + number) >> shift_;
    const int remainder = number - quotient * divisor_;
    number = quotient;
    return remainder;
  }

 private:
  uint32_t divisor_ = 1, multiplier_ = 1;
  int shift_ = 0;
};

}  // namespace diffops
