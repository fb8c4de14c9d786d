// The CPU's kernels.
#pragma once

#include "tf_ops/conv1d/cpu/winograd.h"
#include "tf_ops/conv1d/implicit_gemm.h"

namespace diffops::conv1d {

// A depthwise convolution runs as one group whose channels do not mix, with vectors along them.
inline Conv1D AsOneGroup(Conv1D c) {
  c.in_channels = c.out_channels = c.groups;
  c.groups = 1;
  return c;
}

// The numbers in the widest panel of any instruction set.
constexpr int kWidestPanel = 32;

struct CpuGemm : ImplicitGemm {
  bool depthwise;
  Winograd winograd;

  // The taps of a packed panel: the kernel's, and then the sums for Winograd's shared products.
  int64_t packed_taps() const { return windows.taps + winograd.shared() * winograd.runs; }
};

template <class T>
int64_t GemmScratch(const CpuGemm&);
template <class T>
void RunGemm(const Cpu&, const CpuGemm&, const T* source, const T* kernel, Epilogue<T>, T* target);

template <class T>
int64_t WgradScratch(const Conv1D&);

}  // namespace diffops::conv1d
