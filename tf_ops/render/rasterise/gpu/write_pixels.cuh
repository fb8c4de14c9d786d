// Writes the colours or the fragments of a warp's tile, in coalesced stores, once its faces are
// known.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "tf_ops/render/rasterise/gpu/draw.cuh"

namespace diffops::render::rasterise {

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
struct OutputTile {
  const T* __restrict__ background;
  T* __restrict__ pixels;
  int width, height;  // In pixels. The height may exceed kShadeRows.
  int64_t pitch;      // Elements from one row to the next.
};

// For any number of channels: lanes pass their blends to whichever lane holds the element.
template <class T>
__device__ __forceinline__ void ShadeAnyChannels(const Mesh<T>& mesh, const OutputTile<T>& tile,
                                                 const Column<T>& column, int channels,
                                                 FastDivmod by_channels) {
#pragma unroll
  for (int row = 0; row < kShadeRows; ++row) {
    if (row >= tile.height) break;
    const int face = column.nearest[row].face;
    const Blend<T> own = face == kNoFace ? Blend<T>{{-1, -1, -1}, {0, 0}}
                                         : Blend<T>::At(mesh, face, column.X, column.Y[row]);
    for (int first = 0; first < tile.width * channels; first += kWarp) {
      int pixel = first + threadIdx.x % kWarp;
      const int64_t at = row * tile.pitch + pixel;
      const int channel = by_channels.Divmod(pixel);
      const Blend<T> blend = own.OfLane(pixel);
      if (pixel >= tile.width) continue;
      tile.pixels[at] =
          blend.index[0] < 0 ? tile.background[at] : blend.Channel(mesh.colors, channels, channel);
    }
  }
}

// For a few channels: the tile is put together in shared memory, where the background arrives
// while the colours are computed.
template <int kChannels>
__device__ __forceinline__ void ShadeFewChannels(const Mesh<float>& mesh,
                                                 const OutputTile<float>& tile,
                                                 const Column<float>& column) {
  constexpr int kRow = kWarp * kChannels;
  __shared__ alignas(16) float buffers[kShadeWarps][kShadeRows * kRow];
  float* buffer = buffers[threadIdx.x / kWarp];
  const int lane = threadIdx.x % kWarp, pitch = tile.pitch;
  // Calls move(type, offset in the tile, offset in the image) for this lane's share.
  const auto for_each_piece = [&](auto move) {
    const auto pieces_of = [&](auto type) {
      constexpr int kSize = sizeof(type) / sizeof(float);
#pragma unroll(kSize == 1 ? 1 : kShadeRows * kChannels)
      for (int first = 0; first < kShadeRows * kRow; first += kWarp * kSize) {
        const unsigned at = first + lane * kSize;
        const int row = at / kRow, element = at % kRow;
        if (row < min(tile.height, kShadeRows) && element < tile.width * kChannels) {
          move(type, at, row * pitch + element);
        }
      }
    };
    pitch % 4 ? pieces_of(float()) : pieces_of(float4());
  };

  int any_face = kNoFace, any_gap = 0;
#pragma unroll
  for (int row = 0; row < kShadeRows; ++row) {
    any_face = max(any_face, column.nearest[row].face);
    any_gap = min(any_gap, column.nearest[row].face);
  }
  if (__any_sync(kAllLanes, any_gap == kNoFace)) {
    for_each_piece([&](auto type, int to, int from) {
      __pipeline_memcpy_async(buffer + to, tile.background + from, sizeof(type));
    });
  }
  __pipeline_commit();
  float colors[kShadeRows][kChannels];
  if (any_face != kNoFace) {
#pragma unroll
    for (int row = 0; row < kShadeRows; ++row) {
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
  for (int row = 0; row < kShadeRows; ++row) {
    if (column.nearest[row].face == kNoFace) continue;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) buffer[row * kRow + lane * kChannels + c] = colors[row][c];
  }
  __syncwarp();
  for_each_piece([&](auto type, int from, int to) {
    using Piece = decltype(type);
    __stcs(reinterpret_cast<Piece*>(tile.pixels + to),
           *reinterpret_cast<const Piece*>(buffer + from));
  });
}

// The tile's pixels are the barycentrics. `depths` has `image_width` numbers a row.
template <class T>
__device__ __forceinline__ void WriteFragments(const Mesh<T>& mesh, const OutputTile<T>& tile,
                                               const Column<T>& column, T* depths,
                                               int image_width) {
  __shared__ T buffers[kShadeWarps][kShadeRows][3 * kWarp];
  auto& buffer = buffers[threadIdx.x / kWarp];
  const int lane = threadIdx.x % kWarp;
  int any_face = kNoFace;
#pragma unroll
  for (int row = 0; row < kShadeRows; ++row) any_face = max(any_face, column.nearest[row].face);
  Weights<T> weights[kShadeRows] = {};
  if (any_face != kNoFace) {
#pragma unroll
    for (int row = 0; row < kShadeRows; ++row) {
      const int face = column.nearest[row].face;
      weights[row] =
          Blend<T>::At(mesh, face == kNoFace ? any_face : face, column.X, column.Y[row]).weights;
    }
  }
#pragma unroll
  for (int row = 0; row < kShadeRows; ++row) {
    const T b[3] = {weights[row].b0(), weights[row].b1, weights[row].b2};
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      buffer[row][3 * lane + i] = column.nearest[row].face == kNoFace ? 0 : b[i];
    }
  }
  __syncwarp();
#pragma unroll
  for (int row = 0; row < kShadeRows; ++row) {
    if (row >= tile.height) break;
    if (lane < tile.width) depths[row * image_width + lane] = column.nearest[row].depth;
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const int at = i * kWarp + lane;
      if (at < 3 * tile.width) tile.pixels[row * tile.pitch + at] = buffer[row][at];
    }
  }
}

}  // namespace diffops::render::rasterise
