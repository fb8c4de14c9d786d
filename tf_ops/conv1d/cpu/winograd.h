// A Winograd-type form of the CPU's products, which keeps every output to its own window.
//
// Take m consecutive outputs y[i], and m consecutive taps w[j]. Then
//
//   y[i] = sum over j of x[i + j] w[j]
//        = d[i] w[i] + sum over j other than i of x[i + j] (w[i] + w[j]),
//   d[i] = x[2 i] - sum over j other than i of x[i + j].
//
// The product for (i, j) also serves y[j], so m (m + 1) / 2 products replace m^2, and each reads
// only inputs that lie in the windows of the outputs it serves. The same holds when x, w and y are
// halves of a set, so the form for 2 can be nested around that for m / 2. Six outputs then take
// 3 * 6 products in place of 21.
//
// A kernel is cut into runs of m taps, and the taps left over are multiplied directly.
#pragma once

#include <cstdint>
#include <vector>

#include "tf_ops/conv1d/conv1d.h"

namespace diffops::conv1d {

// How many packed weights a task may expect to stay in L2, and the fewest columns that it takes.
constexpr int kCachedWeights = 1 << 18, kMinTaskColumns = 64;

struct Winograd {
  static constexpr int kMaxSize = 8;

  // A signed sum of inputs, times the sum of the taps in `members`. It serves the outputs that have
  // those same indices.
  struct Product {
    struct Term {
      int position, sign;
    };
    std::vector<Term> terms;
    std::vector<int> members;
  };

  int size = 1;  // m, or 1 for the direct form.
  int runs = 0;
  bool nested = false;

  Winograd() = default;

  // The form that saves the most, if any saves a tenth. A caller that `splits` the columns among
  // its tasks can keep a larger kernel in the cache.
  Winograd(const Windows& windows, int64_t batch, int channels, int columns, bool splits);

  bool is_used() const { return size > 1; }

  // The first `size` are those of one member, in order. The others are shared.
  const std::vector<Product>& products() const;
  int shared() const { return products().size() - size; }
};

}  // namespace diffops::conv1d
