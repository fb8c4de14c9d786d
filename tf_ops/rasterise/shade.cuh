// Writes the colours or the fragments of a warp's strip of pixels, once their faces are known.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "tf_ops/rasterise/draw.cuh"

namespace diffops::cuda {

// What a pixel needs to blend its colour.
template <class T>
struct Blend {
  int index[3];
  Weights<T> weights;

  __device__ __forceinline__ static Blend At(const Mesh<T>& mesh, int face, T X, T Y) {
    Blend blend;
    mesh.Indices(face, blend.index);
    blend.weights = Weights<T>::Of(Edges<T>(LoadCorners(mesh, blend.index), X, Y).e);
    return blend;
  }

  __device__ __forceinline__ T Channel(const T* colors, int channels, int channel) const {
    const auto of = [&](int i) {
      return colors[uint64_t(unsigned(index[i])) * unsigned(channels) + channel];
    };
    return weights.Blend(of(0), of(1), of(2));
  }

  __device__ __forceinline__ Blend OfLane(int lane) const {
    const auto of = [&](auto value) { return __shfl_sync(kAllLanes, value, lane); };
    return {{of(index[0]), of(index[1]), of(index[2])}, {of(weights.b1), of(weights.b2)}};
  }
};

// A warp's part of the images. Lanes find a pixel each, but read and write consecutive elements.
template <class T>
struct Strip {
  const T* __restrict__ background;
  T* __restrict__ pixels;
  int width, height;  // In pixels. The height may exceed kStripHeight.
  int64_t pitch;      // Elements from one row to the next.
};

// For any number of channels: lanes pass their blends to whichever lane holds the element.
template <class T>
__device__ __forceinline__ void ShadeAnyChannels(const Mesh<T>& mesh, const Strip<T>& strip,
                                                 const Column<T>& column, int channels,
                                                 Divisor by_channels) {
#pragma unroll
  for (int row = 0; row < kStripHeight; ++row) {
    if (row >= strip.height) break;
    const int face = column.nearest[row].face;
    const Blend<T> own = face == kNoFace ? Blend<T>{{-1, -1, -1}, {0, 0}}
                                         : Blend<T>::At(mesh, face, column.X, column.Y[row]);
    for (int first = 0; first < strip.width * channels; first += kWarp) {
      int pixel = first + threadIdx.x % kWarp;
      const int64_t at = row * strip.pitch + pixel;
      const int channel = by_channels.Split(pixel);
      const Blend<T> blend = own.OfLane(pixel);
      if (pixel >= strip.width) continue;
      strip.pixels[at] =
          blend.index[0] < 0 ? strip.background[at] : blend.Channel(mesh.colors, channels, channel);
    }
  }
}

// For a few channels: the strip is put together in shared memory, where the background arrives
// while the colours are computed.
template <int kChannels>
__device__ __forceinline__ void ShadeFewChannels(const Mesh<float>& mesh, const Strip<float>& strip,
                                                 const Column<float>& column) {
  constexpr int kRow = kWarp * kChannels;
  __shared__ alignas(16) float strips[kShadeWarps][kStripHeight * kRow];
  float* staged = strips[threadIdx.x / kWarp];
  const int lane = threadIdx.x % kWarp, pitch = strip.pitch;
  // Calls move(type, offset in the strip, offset in the image) for this lane's share.
  const auto for_each_piece = [&](auto move) {
    const auto pieces_of = [&](auto type) {
      constexpr int kSize = sizeof(type) / sizeof(float);
#pragma unroll(kSize == 1 ? 1 : kStripHeight * kChannels)
      for (int first = 0; first < kStripHeight * kRow; first += kWarp * kSize) {
        const unsigned at = first + lane * kSize;
        const int row = at / kRow, element = at % kRow;
        if (row < min(strip.height, kStripHeight) && element < strip.width * kChannels) {
          move(type, at, row * pitch + element);
        }
      }
    };
    pitch % 4 ? pieces_of(float()) : pieces_of(float4());
  };

  int any_face = kNoFace, any_gap = 0;
#pragma unroll
  for (int row = 0; row < kStripHeight; ++row) {
    any_face = max(any_face, column.nearest[row].face);
    any_gap = min(any_gap, column.nearest[row].face);
  }
  if (__any_sync(kAllLanes, any_gap == kNoFace)) {
    for_each_piece([&](auto type, int to, int from) {
      __pipeline_memcpy_async(staged + to, strip.background + from, sizeof(type));
    });
  }
  __pipeline_commit();
  float colors[kStripHeight][kChannels];
  if (any_face != kNoFace) {
#pragma unroll
    for (int row = 0; row < kStripHeight; ++row) {
      // Uncovered pixels borrow a face, so that the rows' loads overlap instead of branching.
      const int face = column.nearest[row].face;
      const auto blend =
          Blend<float>::At(mesh, face == kNoFace ? any_face : face, column.X, column.Y[row]);
#pragma unroll
      for (int c = 0; c < kChannels; ++c) colors[row][c] = blend.Channel(mesh.colors, kChannels, c);
    }
  }
  __pipeline_wait_prior(0);
  __syncwarp();
#pragma unroll
  for (int row = 0; row < kStripHeight; ++row) {
    if (column.nearest[row].face == kNoFace) continue;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) staged[row * kRow + lane * kChannels + c] = colors[row][c];
  }
  __syncwarp();
  for_each_piece([&](auto type, int from, int to) {
    using Piece = decltype(type);
    __stcs(reinterpret_cast<Piece*>(strip.pixels + to),
           *reinterpret_cast<const Piece*>(staged + from));
  });
}

// The strip's pixels are the barycentrics. `depths` has `image_width` numbers a row.
template <class T>
__device__ __forceinline__ void WriteFragments(const Mesh<T>& mesh, const Strip<T>& strip,
                                               const Column<T>& column, T* depths,
                                               int image_width) {
  __shared__ T strips[kShadeWarps][kStripHeight][3 * kWarp];
  auto& staged = strips[threadIdx.x / kWarp];
  const int lane = threadIdx.x % kWarp;
  int any_face = kNoFace;
#pragma unroll
  for (int row = 0; row < kStripHeight; ++row) any_face = max(any_face, column.nearest[row].face);
  Weights<T> weights[kStripHeight] = {};
  if (any_face != kNoFace) {
#pragma unroll
    for (int row = 0; row < kStripHeight; ++row) {
      const int face = column.nearest[row].face;
      weights[row] =
          Blend<T>::At(mesh, face == kNoFace ? any_face : face, column.X, column.Y[row]).weights;
    }
  }
#pragma unroll
  for (int row = 0; row < kStripHeight; ++row) {
    const T b[3] = {weights[row].b0(), weights[row].b1, weights[row].b2};
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      staged[row][3 * lane + i] = column.nearest[row].face == kNoFace ? 0 : b[i];
    }
  }
  __syncwarp();
#pragma unroll
  for (int row = 0; row < kStripHeight; ++row) {
    if (row >= strip.height) break;
    if (lane < strip.width) depths[row * image_width + lane] = column.nearest[row].depth;
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const int at = i * kWarp + lane;
      if (at < 3 * strip.width) strip.pixels[row * strip.pitch + at] = staged[row][at];
    }
  }
}

}  // namespace diffops::cuda
