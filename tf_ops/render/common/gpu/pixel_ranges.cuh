// Gives each GPU thread one number of an image at a time, so that accesses coalesce.
#pragma once

#include "tf_ops/core/gpu/cuda.cuh"
#include "tf_ops/render/common/scene.h"

namespace diffops::render {

// A block takes `length` whole pixels of one image, so that its indices divide quickly.
struct PixelRanges {
  static constexpr int kThreads = 256;
  int numbers, length;  // The former are those of a pixel, and at least 1.
  FastDivmod by_numbers, by_ranges;
  int64_t blocks;

  PixelRanges(const ImageSizes& sizes, int written)
      : numbers(std::max(written, 1)),
        length(std::max(4 * kThreads / numbers / 8, 1) * 8),
        by_numbers(numbers),
        by_ranges(CeilDiv(sizes.pixels(), length)),
        blocks(sizes.batch * CeilDiv(sizes.pixels(), length)) {}

  Grid grid() const { return {blocks, kThreads}; }

  // Calls body(image, pixel, number).
  template <int kUnroll = 4, class Body>
  __device__ __forceinline__ void ForEach(int pixels, Body body) const {
    int image = blockIdx.x;
    const int start = by_ranges.Divmod(image) * length,
              count = min(length, pixels - start) * numbers;
#pragma unroll kUnroll
    for (int i = threadIdx.x; i < count; i += kThreads) {
      int pixel = i;
      const int number = by_numbers.Divmod(pixel);
      body(image, start + pixel, number);
    }
  }
};

}  // namespace diffops::render
