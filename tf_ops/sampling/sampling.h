// Weighted sums of bilinear samples: the one problem behind deformable attention and DCNv4, and its
// kernels. docs/deformable.md states the conventions.
//
//   value [B, S, M, D], positions [B, Q, M, P, 2], weights [B, Q, M, P] -> output [B, Q, M, D]
//
// A *slice* is one head of one example, an *item* one query of a slice, and a *tap* one of an
// item's P points once it is placed on its level.
#pragma once

#include <cstdint>

#include "tf_ops/core/base.h"
#include "tf_ops/core/device.h"
#include "tf_ops/core/fast_divmod.h"
#include "tf_ops/core/half.h"

namespace diffops::sampling {

constexpr int kMaxLevels = 512;
constexpr int kMaxSamplingSize = 1 << 27;  // Each of S, Q, M, P, and M times D.
constexpr int kMaxLevelSide = 1 << 24;     // float32 counts pixels exactly up to here.

// DCNv4's regular grid, along one axis.
struct WindowAxis {
  int input, output, stride, dilation;
  int radius;        // From the first tap to the centre.
  int first_centre;  // Of output 0.
};

struct Sampling {
  int64_t batch;
  int pixels, queries, heads, channels, points, levels;
  bool softmax, discrete;

  // DCNv4 has one level, and its positions are offsets from a window.
  bool windowed;
  WindowAxis rows, columns;
  FastDivmod by_kernel_height;
  int removed_tap;  // Past the last if there is none.
  double offset_scale;
  float narrow_offset_scale;  // Most GPUs are slow to convert a double.

  // Attention's [levels, 2] sizes are in the device's memory.
  const void* level_shapes;
  bool wide_level_shapes;  // int64_t, not int32_t.

  int most_points_per_level;
  int end_point[kMaxLevels];  // Of each level.

  DIFFOPS_INLINE int64_t slices() const { return batch * heads; }
  DIFFOPS_INLINE int pixel_stride() const { return heads * channels; }

  // Side 0 is the height, and side 1 the width.
  DIFFOPS_INLINE int64_t LevelSide(int level, int side) const {
    if (windowed) return side ? columns.input : rows.input;
    return wide_level_shapes ? static_cast<const int64_t*>(level_shapes)[2 * level + side]
                             : static_cast<const int32_t*>(level_shapes)[2 * level + side];
  }
};

// Positions or weights. Beside half-precision values they may have that type or float32.
struct Numbers {
  void* data;
  bool narrow;
};

template <class T>
struct SamplingInputs {
  const T* value;
  Numbers positions, weights;
};

template <class T>
struct SamplingGradients {
  const T* output;
  T* value;
  Numbers positions, weights;
};

// Each is defined for every floating-point type.
#define DIFFOPS_DECLARE_KERNELS(Device)                                      \
  template <class T>                                                         \
  void Sample(const Device&, const Sampling&, SamplingInputs<T>, T* output); \
  template <class T>                                                         \
  int64_t SampleGradScratch(const Device&, const Sampling&);                 \
  template <class T>                                                         \
  void SampleGrad(const Device&, const Sampling&, SamplingInputs<T>, SamplingGradients<T>);
DIFFOPS_DECLARE_KERNELS(Cpu)
DIFFOPS_DECLARE_KERNELS(Gpu)
#undef DIFFOPS_DECLARE_KERNELS

}  // namespace diffops::sampling
