// The forward pass (fprop) and the input's gradient (dgrad) as one problem: an implicit GEMM, whose
// left matrix is read from the windows in place.
#pragma once

#include "tf_ops/conv1d/conv1d.h"

namespace diffops::conv1d {

// A matrix product whose rows are windows of `source`, and whose columns are (phase, channel). A
// row q and a phase give position `q * row_step + phase * phase_step - shift` of `target`.
//
// The forward pass has one phase. The input's gradient has one for each set of taps that a stride
// keeps apart. If its channels alone would be too few to fill a product's columns, it has one for
// each tap instead, and the phases of neighbouring rows that land on one position are summed.
struct ImplicitGemm {
  Sequences source, target;
  int groups;
  Windows windows;
  int phases, row_step, phase_step, shift;
  bool covers_target;  // If not, the other positions are zero.
  int overlap;         // How many rows apart two phases that are summed may be.
  // A window's tap t meets the kernel's tap `first_tap + phase + t * tap_step`, if that exists.
  int kernel_taps, first_tap, tap_step;
  bool transposed;  // Whether the kernel's last axis is the source's channels.

  DIFFOPS_INLINE int columns() const { return phases * target.channels; }

  // Of the weight between a source channel and a target channel, or -1 if the tap does not exist.
  DIFFOPS_INLINE int64_t WeightIndex(int group, int phase, int tap, int from, int to) const {
    const int64_t kernel_tap = first_tap + phase + int64_t{tap} * tap_step;
    if (kernel_tap < 0 || kernel_tap >= kernel_taps) return -1;
    const int ins = transposed ? target.channels : source.channels;
    const int outs = transposed ? source.channels : target.channels;
    return ((kernel_tap * ins + (transposed ? to : from)) * groups + group) * outs +
           (transposed ? from : to);
  }
};

// Only the input's gradient has overlap, and only for at most `few_channels` input channels.
ImplicitGemm GemmFor(const Conv1D&, Conv1DPass, int few_channels);

}  // namespace diffops::conv1d
