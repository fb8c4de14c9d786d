// A Winograd-type form of the CPU's products, which keeps every output to its own window.
//
// Take m consecutive outputs y[i], and m consecutive taps w[j]. Then
//
//   y[i] = sum over j of x[i + j] w[j]
//        = d[i] w[i] + sum over j other than i of x[i + j] (w[i] + w[j]),
//   d[i] = x[2 i] - sum over j other than i of x[i + j].
//
// The product for (i, j) also serves y[j], so m (m + 1) / 2 products replace m^2, and each reads
// only inputs that lie in the windows of the outputs it serves. A kernel is cut into runs of m
// taps, and the taps left over are multiplied directly.
#pragma once

#include <algorithm>

#include "tf_ops/conv1d/conv1d.h"

namespace diffops {

// How many packed weights a task may expect to stay in L2, and the fewest columns that it takes.
constexpr int kCachedWeights = 1 << 18, kLeastTaskColumns = 64;

struct Winograd {
  int size = 1;  // m, or 1 for the direct form.
  int runs = 0;

  Winograd() = default;

  // The size that saves the most, if any saves a tenth. A caller that `splits` the columns among
  // its tasks can keep a larger kernel in the cache.
  Winograd(const Windows& windows, int64_t batch, int channels, int columns, bool splits) {
    const int64_t depth = int64_t{windows.taps} * channels;
    const bool small = depth <= 1536 && depth * columns <= 1 << 18;
    if (windows.stride > 1 || windows.dilation > 1 || batch * windows.rows < 1024 ||
        !(small || splits)) {
      return;
    }
    if (!small) columns = std::min(columns, kLeastTaskColumns);
    // In multiplications for each output. Adding a product to two sums costs about 32.
    double least = 0.9 * depth;
    for (int m = 2; m <= 8 && m <= windows.taps && 4 * m <= windows.rows; ++m) {
      const int64_t packed_depth = depth + int64_t{windows.taps / m} * m * (m - 1) / 2 * channels;
      if (!small && packed_depth * kLeastTaskColumns > kCachedWeights) continue;
      const double products =
          (m + 1) / 2.0 * (windows.taps / m * channels + 32) + windows.taps % m * channels;
      const double cost =
          (products + 8.0 * m * channels / columns) * RoundUp(windows.rows, m) / windows.rows;
      if (cost < least) least = cost, size = m, runs = windows.taps / m;
    }
  }

  bool is_used() const { return size > 1; }
  int pairs() const { return size * (size - 1) / 2; }
};

}  // namespace diffops
