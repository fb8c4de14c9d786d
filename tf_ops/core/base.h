// Errors and small helpers that every file uses.
#pragma once

#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>
#include <type_traits>

#ifdef __CUDACC__
#define DIFFOPS_INLINE __host__ __device__ __forceinline__
#define DIFFOPS_UNROLL _Pragma("unroll")
#define DIFFOPS_NO_UNROLL _Pragma("unroll 1")  // For kernels bound by the instruction cache.
#else
#define DIFFOPS_INLINE inline __attribute__((always_inline))
#define DIFFOPS_UNROLL _Pragma("GCC unroll 16")
#define DIFFOPS_NO_UNROLL
#endif

namespace diffops {

enum class DType { kFloat32, kFloat64, kFloat16, kBFloat16, kInt32, kInt64, kInt8, kUInt8 };

// The caller's mistake. The glue reports any other exception as an internal error.
struct InvalidArgument : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Parts>
std::string Concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  throw InvalidArgument(Concat(parts...));
}

template <class A, class B>
DIFFOPS_INLINE constexpr auto CeilDiv(A a, B b) {
  return (a + b - 1) / b;
}

template <class A, class B>
DIFFOPS_INLINE constexpr auto RoundUp(A a, B multiple) {
  return CeilDiv(a, multiple) * multiple;
}

constexpr int CeilLog2(int64_t n) {
  int log = 0;
  while ((int64_t{1} << log) < n) ++log;
  return log;
}

// Carries a type into a generic lambda.
template <class T>
struct Type {
  using type = T;
};

// Calls `body` with the one of kChoices that equals `value`, as a compile-time constant, or else
// with the constant 0.
template <int... kChoices, class Body>
void WithConstant(int64_t value, Body body) {
  if (!((value == kChoices && (body(std::integral_constant<int, kChoices>()), true)) || ...)) {
    body(std::integral_constant<int, 0>());
  }
}

}  // namespace diffops
