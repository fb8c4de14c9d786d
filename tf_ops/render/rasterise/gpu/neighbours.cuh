// Lets a warp's pixels add their steps without loading their neighbours' faces. Each pixel, and
// each of the halo around the tile, leaves in shared memory what its neighbours need to know.
#pragma once

#include "tf_ops/render/rasterise/gpu/boundaries.cuh"

namespace diffops::render::rasterise {

template <class T, Source kSource, int kChannels>
class Neighbours {
  using Pixels = Image<T, kSource, kChannels>;
  static constexpr int kPitch = kWarpTileWidth + 2, kCells = kPitch * (kWarpTileHeight + 2);
  static constexpr bool kHasColors = kSource == Source::kColors;

 public:
  // (left, top) is the tile's first pixel.
  __device__ __forceinline__ void RecordHalo(const Pixels& image, int left, int top) {
    const int lane = threadIdx.x % kWarp;
    if (lane >= 2 * (kWarpTileWidth + kWarpTileHeight)) return;
    const bool beside = lane < 2 * kWarpTileHeight;
    const int inwards = (beside ? 0 : 2) + lane % 2,
              along = lane / 2 - (beside ? 0 : kWarpTileHeight);
    const int outside = lane % 2 ? -1 : beside ? kWarpTileWidth : kWarpTileHeight;
    const int cell = beside ? Cell(outside, along) : Cell(along, outside);
    const int x = left + (beside ? outside : along), y = top + (beside ? along : outside);
    const ShownFace<T> shown = image.Load(image.FaceAt(x, y), x, y);
    if (Record(image, cell, y * image.scene.width + x, shown)) {
      reach_[inwards][cell] = Ray<T>(shown.surface, StepX(inwards), StepY(inwards)).reach;
    }
  }

  // Returns a bit for each direction that still needs Image::AddBoundary. All lanes call it
  // together, after RecordHalo.
  __device__ __forceinline__ unsigned AddSteps(const Pixels& image, int x, int y,
                                               const ShownFace<T>& own,
                                               PixelGradient<kSource, T>& gradient) {
    const int lane = threadIdx.x % kWarp, cell = Cell(lane % kWarpTileWidth, lane / kWarpTileWidth);
    const int p = y * image.scene.width + x;
    const bool has_face = Record(image, cell, p, own);
#pragma unroll
    for (int d = 0; has_face && d < kDirections; ++d)
      reach_[d][cell] = ReachTowards(own.surface, d);
    __syncwarp();
    unsigned hard = 0;
#pragma unroll
    for (int d = 0; has_face && d < kDirections; ++d) {
      const int other = cell + StepY(d) * kPitch + StepX(d);
      const int q = p + StepY(d) * image.scene.width + StepX(d);
      const Four<int> theirs = faces_[other];
      if (!image.Holds(x + StepX(d), y + StepY(d)) || (theirs.at[3] == own.face && !own.thin)) {
        continue;
      }
      const bool counts =
          kHasColors || image.io.Counts(image.first_pixel + p, image.first_pixel + q, d >= 2);
      Neighbour<T> neighbour = {true, counts, theirs.at[3] != kNoFace, theirs.at[3] == own.face,
                                theirs.at[3] > own.face};
#pragma unroll
      for (int i = 0; i < 3; ++i) {
        const int vertex = own.index[i];
        neighbour.shares[i] =
            (vertex == theirs.at[0]) | (vertex == theirs.at[1]) | (vertex == theirs.at[2]);
      }
      const Four<T> depth = depths_[other];
      neighbour.profile = ProfileTowards<T>(d ^ 1, depth.at[0], depth.at[1], depth.at[2],
                                            reach_[d ^ 1][other], depth.at[3] != 0);
      const auto jump = [&](bool) { return Jump(image, cell, other, p, q, d); };
      hard |= gradient.AddStep(d, own.w, reach_[d][cell], own.thin, neighbour, jump) << d;
    }
    __syncwarp();
    return hard;
  }

 private:
  __device__ __forceinline__ static int Cell(int x, int y) { return (y + 1) * kPitch + x + 1; }

  // Whether a jump between two faces needs only their shaded colours, and those fit.
  __device__ __forceinline__ static bool KeepsShading(const Pixels& image) {
    return kSource == Source::kShaded && image.channels() <= 4 && image.io.IsOpaque() &&
           !image.io.shading.moved[0].data;
  }

  // Returns whether pixel p has a face.
  __device__ __forceinline__ bool Record(const Pixels& image, int cell, int p,
                                         const ShownFace<T>& shown) {
    const Surface<T>& s = shown.surface;
    faces_[cell] = {shown.index[0], shown.index[1], shown.index[2], shown.face};
    if (shown.face == kNoFace) return false;
    depths_[cell] = {s.depth, s.depth_x, s.depth_y, T(shown.thin)};
    if constexpr (kHasColors) {
      const Weights<T> weights = Weights<T>::Of(s.beta);
      Four<T> color = {weights.b1, weights.b2}, grad = {};
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        color.at[c] = image.ColorOf(shown.index, weights, c);
        grad.at[c] = image.grad[p * image.channels() + c];
      }
      colors_[cell] = color;
      if constexpr (kChannels > 0) grads_[cell] = grad;
    } else if (KeepsShading(image)) {
      const T* shaded = image.io.shading.image[image.number] + p * image.channels();
      Four<T> color = {}, grad = {};
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        if (c < image.channels())
          color.at[c] = shaded[c], grad.at[c] = image.grad[p * image.channels() + c];
      }
      colors_[cell] = color, grads_[cell] = grad;
    }
    return true;
  }

  __device__ __forceinline__ T Jump(const Pixels& image, int cell, int other, int p, int q,
                                    int direction) const {
    if constexpr (!kHasColors) {
      if (!KeepsShading(image)) {
        return ShadedJump(image.io.shading, image.number, image.grad, p, q, direction,
                          image.channels());
      }
      const Four<T> own = colors_[cell], theirs = colors_[other];
      const Four<T> own_grad = grads_[cell], their_grad = grads_[other];
      T sum = 0;
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        const T difference = own.at[c] - theirs.at[c];
        if (std::isfinite(difference))
          sum = MulAdd(own_grad.at[c] + their_grad.at[c], difference, sum);
      }
      return T(0.5) * sum;
    } else {
      const Four<T> own = colors_[cell], theirs = colors_[other];
      T sum = 0;
      if constexpr (kChannels > 0) {
        const Four<T> own_grad = grads_[cell], their_grad = grads_[other];
#pragma unroll
        for (int c = 0; c < kChannels; ++c) {
          sum = MulAdd(own_grad.at[c] + their_grad.at[c], own.at[c] - theirs.at[c], sum);
        }
      } else {
        const Four<int> a = faces_[cell], b = faces_[other];
#pragma unroll 1
        for (int c = 0; c < image.channels(); ++c) {
          const T difference =
              image.ColorOf({a.at[0], a.at[1], a.at[2]}, {own.at[0], own.at[1]}, c) -
              image.ColorOf({b.at[0], b.at[1], b.at[2]}, {theirs.at[0], theirs.at[1]}, c);
          sum = MulAdd(image.grad[p * image.channels() + c] + image.grad[q * image.channels() + c],
                       difference, sum);
        }
      }
      return T(0.5) * sum;
    }
  }

  Four<int> faces_[kCells];  // The corners' vertices, and the face.
  Four<T> depths_[kCells];   // The depth, its two slopes, and 1 for a thin face.
  T reach_[kDirections][kCells];
  // The colour and its gradient. With any number of channels, the weights of corners 1 and 2.
  Four<T> colors_[kHasColors || kSource == Source::kShaded ? kCells : 1];
  Four<T> grads_[(kHasColors && kChannels) || kSource == Source::kShaded ? kCells : 1];
};

}  // namespace diffops::render::rasterise
