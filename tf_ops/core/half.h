// The 16-bit floating-point types, as storage. Arithmetic is done in Wide<T>.
#pragma once

#include <cstdint>
#include <type_traits>

namespace diffops {

struct Float16 {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Calls macro(T) for each floating-point type.
#define DIFFOPS_FOR_EACH_FLOAT(macro) macro(float) macro(double) macro(Float16) macro(BFloat16)

}  // namespace diffops
