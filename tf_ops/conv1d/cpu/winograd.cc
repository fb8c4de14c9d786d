#include "tf_ops/conv1d/cpu/winograd.h"

#include <algorithm>
#include <array>

namespace diffops::conv1d {
namespace {

using Products = std::vector<Winograd::Product>;

Products Pairs(int m) {
  Products products;
  for (int i = 0; i < m; ++i) {
    Winograd::Product own = {{}, {i}};
    for (int j = 0; j < m; ++j) own.terms.push_back({i + j, i == j ? 1 : -1});
    products.push_back(own);
    for (int j = 0; j < i; ++j) products.push_back({{{i + j, 1}}, {i, j}});
  }
  return products;
}

// The form for `outer` blocks, each of which takes the form for `inner`.
Products Nest(int outer, int inner) {
  Products products;
  for (const auto& a : Pairs(outer)) {
    for (const auto& b : Pairs(inner)) {
      auto& [terms, members] = products.emplace_back();
      for (const auto& s : a.terms) {
        for (const auto& t : b.terms)
          terms.push_back({s.position * inner + t.position, s.sign * t.sign});
      }
      for (const int i : a.members) {
        for (const int j : b.members) members.push_back(i * inner + j);
      }
    }
  }
  std::stable_partition(products.begin(), products.end(),
                        [](const auto& product) { return product.members.size() == 1; });
  return products;
}

}  // namespace

Winograd::Winograd(const Windows& windows, int64_t batch, int channels, int columns, bool splits) {
  const int64_t depth = int64_t{windows.taps} * channels;
  const bool small = depth <= 1536 && depth * columns <= 1 << 18;
  if (windows.stride > 1 || windows.dilation > 1 || batch * windows.rows < 1024 ||
      !(small || splits)) {
    return;
  }
  if (!small) columns = std::min(columns, kMinTaskColumns);
  double least = 0.9 * depth;
  for (int m = 2; m <= kMaxSize && m <= windows.taps && 4 * m <= windows.rows; ++m) {
    for (const bool nests : {false, true}) {
      if (nests && (m < 4 || m % 2)) continue;
      Winograd form;
      form.size = m, form.runs = windows.taps / m, form.nested = nests;
      const int64_t run_depth = int64_t{form.runs} * channels;
      if (!small && (depth + form.shared() * run_depth) * kMinTaskColumns > kCachedWeights)
        continue;
      // In multiplications for each set. Adding a product to a sum costs about 16, and each term of
      // a difference about 8.
      double cost = m * (windows.taps % m * channels + 16.0);
      for (const auto& [terms, members] : form.products()) {
        cost += run_depth + 16.0 * members.size();
        if (terms.size() > 1) cost += 8.0 * terms.size() * channels / columns;
      }
      cost *= double(CeilDiv(windows.rows, m)) / windows.rows;
      if (cost < least) least = cost, *this = form;
    }
  }
}

const Products& Winograd::products() const {
  static const auto* const kForms = [] {
    auto* forms = new std::array<std::array<Products, 2>, kMaxSize + 1>;
    for (int m = 1; m <= kMaxSize; ++m) (*forms)[m] = {Nest(1, m), Nest(2, m / 2)};
    return forms;
  }();
  return (*kForms)[size][nested];
}

}  // namespace diffops::conv1d
