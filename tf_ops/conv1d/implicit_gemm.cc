#include "tf_ops/conv1d/implicit_gemm.h"

#include <algorithm>
#include <numeric>

namespace diffops::conv1d {
namespace {

ImplicitGemm FpropGemm(const Conv1D& c) {
  return {c.input(), c.output(), c.groups, c.windows(), 1, 1, 0, 0, true, 0, c.taps, 0, 1, false};
}

// With tap = phase + j * period, output p sends its gradient to the padded position
// (p + j * dilation) * c.stride + phase * c.dilation. The first factor is the row.
ImplicitGemm DgradGemm(const Conv1D& c, int few_channels) {
  const int reach = (c.taps - 1) * c.dilation;
  if (c.stride == 1 && c.in_channels <= few_channels && c.taps > 1 && reach <= 48 &&
      c.taps * c.in_channels <= 128) {
    const Windows windows = {c.in_width + reach, 1, 1, 1, reach - c.pad};
    return {c.output(), c.input(), c.groups, windows, c.taps, 1, c.dilation,
            reach,      true,      reach,    c.taps,  0,      0, true};
  }
  const int common = std::gcd(c.stride, c.dilation);
  const int period = c.stride / common, dilation = c.dilation / common;
  const int taps = CeilDiv(c.taps, period), phases = std::min(period, c.taps);
  const bool covers = c.ReadsAllInputs();
  const int first = CeilDiv(std::max(c.pad - (phases - 1) * c.dilation, 0), c.stride);
  const int rows = std::max((c.in_width - 1 + c.pad) / c.stride + 1 - first, 1);
  const Windows windows = {rows, taps, 1, dilation, (taps - 1) * dilation - first};
  return {c.output(), c.input(), c.groups,   windows,
          phases,     c.stride,  c.dilation, c.pad - first * c.stride,
          covers,     0,         c.taps,     (taps - 1) * period,
          -period,    true};
}

}  // namespace

ImplicitGemm GemmFor(const Conv1D& c, Conv1DPass pass, int few_channels) {
  if (pass == Conv1DPass::kForward) return FpropGemm(c);
  return DgradGemm(c, pass == Conv1DPass::kInputGrad ? few_channels : -1);
}

}  // namespace diffops::conv1d
