// The two ways in which terms of the value's gradient are added. A term is a corner's share times
// the output's gradient.
#pragma once

#include <limits>

#include "tf_ops/sampling/sampling.h"

namespace diffops::sampling {

template <class A>
struct FloatingPoint {
  using Sum = A;

  __device__ __forceinline__ FloatingPoint(const Sampling&, const A*, int64_t) {}
  __device__ __forceinline__ A ScaleShare(A share) const { return share; }
  __device__ __forceinline__ A ScaleGrad(A grad) const { return grad; }
  __device__ __forceinline__ static void Add(Sum& sum, A share, A grad) { sum += share * grad; }
  __device__ __forceinline__ A Result(Sum sum) const { return sum; }
};

// Scales a slice's terms so that all of them together cannot overflow 64 bits, and rounds them to
// integers, which add alike in any order.
template <class A>
struct FixedPoint {
  using Sum = long long;
  // Powers of two. A result is scaled in two steps, since the product could overflow.
  A share_scale, grad_scale, undo_share, undo_grad;

  __device__ __forceinline__ FixedPoint(const Sampling& s, const A* peaks, int64_t slice) {
    const A grad = peaks[2 * slice], weight = peaks[2 * slice + 1];
    // The exponent that brings `peak` below 2^bits, short of overflowing.
    const auto exponent_for = [](A peak, int bits) {
      constexpr int kLimit = std::numeric_limits<A>::max_exponent - 2;
      int exponent;
      frexp(peak, &exponent);
      return max(min(bits - exponent, kLimit), -kLimit);
    };
    // A tap gives a pixel at most one term. Two more bits are spare for a gradient near overflow.
    const int bits = __clzll(int64_t{s.queries} * s.points) - 4;
    const int share_exponent = exponent_for(weight, bits), grad_exponent = exponent_for(grad, 0);
    share_scale = scalbn(A(1), share_exponent), undo_share = scalbn(A(1), -share_exponent);
    grad_scale = scalbn(A(1), grad_exponent);
    undo_grad = isfinite(grad) && isfinite(weight) ? scalbn(A(1), -grad_exponent) : A(NAN);
  }

  __device__ __forceinline__ A ScaleShare(A share) const { return share * share_scale; }
  __device__ __forceinline__ A ScaleGrad(A grad) const { return grad * grad_scale; }
  __device__ __forceinline__ static void Add(Sum& sum, A share, A grad) {
    sum += llrint(share * grad);
  }
  __device__ __forceinline__ A Result(Sum sum) const { return A(sum) * undo_share * undo_grad; }
};

// Calls body(Type<Arithmetic>()): fixed point if there are peaks.
template <class A, class Body>
void WithArithmetic(const A* peaks, Body body) {
  peaks ? body(Type<FixedPoint<A>>()) : body(Type<FloatingPoint<A>>());
}

}  // namespace diffops::sampling
