// Atomic operations that order nothing else, on either device.
#pragma once

#include <cstdint>

#include "tf_ops/core/base.h"

namespace diffops {

DIFFOPS_INLINE uint32_t LoadRelaxed(const uint32_t* from) {
#ifdef __CUDA_ARCH__
  return *from;
#else
  return __atomic_load_n(from, __ATOMIC_RELAXED);
#endif
}

DIFFOPS_INLINE void AtomicOr(uint32_t* to, uint32_t bits) {
#ifdef __CUDA_ARCH__
  atomicOr(to, bits);
#else
  __atomic_fetch_or(to, bits, __ATOMIC_RELAXED);
#endif
}

DIFFOPS_INLINE void AtomicMin(uint64_t* to, uint64_t value) {
#ifdef __CUDA_ARCH__
  atomicMin(reinterpret_cast<unsigned long long*>(to), value);
#else
  uint64_t old = __atomic_load_n(to, __ATOMIC_RELAXED);
  while (value < old &&
         !__atomic_compare_exchange_n(to, &old, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
#endif
}

}  // namespace diffops
