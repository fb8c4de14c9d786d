// A one-dimensional cross-correlation, and the two other products that are its derivatives:
//
//   output[b, p, o] = sum of input[b, p * stride + k * dilation - pad, c] * kernel[k, c, o]
//
// over the taps k, and the channels c of o's group.
#pragma once

#include <cstdint>

#include "tf_ops/activation/activation.h"

namespace diffops::conv1d {

using activation::Activation;
using activation::Epilogue;

// Of a width, a channel count, a stride or a dilated kernel. Sums of a few then fit an int.
constexpr int64_t kMaxConv1DSize = 1 << 29;

// Where a batch of sequences lies in memory.
struct Sequences {
  int64_t batch, example_step;
  int width, channels;  // The channels are those of one group.
  int position_step, channel_step;

  DIFFOPS_INLINE int64_t Offset(int64_t example, int64_t position, int64_t channel) const {
    return example * example_step + position * position_step + channel * channel_step;
  }
};

// Row q of an example reads positions `q * stride + tap * dilation - pad`.
struct Windows {
  int rows, taps, stride, dilation, pad;
};

// Whether the CPU may use cpu/winograd.h. With kAuto it may where no input is likely to be masked.
enum class Algorithm { kDirect, kWinograd, kAuto };

struct Conv1D {
  int64_t batch;
  int in_width, out_width;
  int groups, in_channels, out_channels;  // The channels are those of one group.
  int taps, stride, dilation, pad;
  bool channels_first;
  Algorithm algorithm;

  DIFFOPS_INLINE Sequences input() const { return Arrange(in_width, in_channels); }
  DIFFOPS_INLINE Sequences output() const { return Arrange(out_width, out_channels); }
  DIFFOPS_INLINE int filters() const { return groups * out_channels; }
  DIFFOPS_INLINE int64_t weights() const { return int64_t{taps} * in_channels * filters(); }
  Windows windows() const { return {out_width, taps, stride, dilation, pad}; }
  bool IsDepthwise() const { return groups > 1 && in_channels == 1 && out_channels == 1; }
  // If not, some inputs may lie between the taps of every window.
  bool ReadsAllInputs() const { return stride == 1 || (dilation == 1 && taps >= stride); }
  bool has_products() const { return batch > 0 && out_width > 0 && weights() > 0; }

 private:
  DIFFOPS_INLINE Sequences Arrange(int width, int channels) const {
    const int all = groups * channels;
    return {batch,    int64_t{width} * all,     width,
            channels, channels_first ? 1 : all, channels_first ? width : 1};
  }
};

// A transposed convolution is the input's gradient with an epilogue, which needs ReadsAllInputs.
enum class Conv1DPass { kForward, kInputGrad, kKernelGrad, kTranspose };

#define DIFFOPS_DECLARE(Device)                                                                    \
  template <class T>                                                                               \
  int64_t Conv1DScratch(const Device&, const Conv1D&, Conv1DPass);                                 \
  template <class T>                                                                               \
  void Convolve(const Device&, const Conv1D&, const T* input, const T* kernel, Epilogue<T>,        \
                T* output);                                                                        \
  template <class T>                                                                               \
  void ConvolveInputGrad(const Device&, const Conv1D&, Conv1DPass, const T* kernel, const T* grad, \
                         Epilogue<T>, T* grad_input);                                              \
  template <class T>                                                                               \
  void ConvolveKernelGrad(const Device&, const Conv1D&, const T* input, const T* grad,             \
                          T* grad_kernel, T* grad_bias);
DIFFOPS_DECLARE(Cpu)
DIFFOPS_DECLARE(Gpu)
#undef DIFFOPS_DECLARE

}  // namespace diffops::conv1d
