// Gives each site of a part to a few lanes, and places its points. A block takes a tile of sites,
// so that neighbours find each other's pixels in L1.
#pragma once

#include "tf_ops/core/gpu/cuda.cuh"
#include "tf_ops/core/gpu/packs.cuh"
#include "tf_ops/resampling/stencil-inl.h"

namespace diffops::resampling {

constexpr int kMaxThreads = 256;

// Whether runs of `count` channels lie together in the images and in the samples.
inline bool RunsDivideBy(const Resampling& s, int count) {
  return s.channels / s.groups % count == 0 && (!s.windowed || s.product_channels % count == 0);
}

template <class A>
struct Tiling {
  Frame<A> frames[3];
  SampleOrder order;
  Part part;
  int first_line, end_line, columns;  // A line is a row of sites, counted through the batch.
  int log_lanes, log_width, height, steps, threads;
  int group_channels, slice_channels;
  FastDivmod by_slices, by_groups, by_tiles, by_rows, by_window;
  int64_t blocks;

  // A lane takes `pack` channels at a time. A block takes at most `slice` of one group's.
  Tiling(const Resampling& s, Part part, int pack, int lanes, int slice)
      : order(s), part(part), columns(s.columns), group_channels(s.channels / s.groups) {
    for (int a = 0; a < 3; ++a) frames[a] = Frame<A>(s.sizes[a], s.units);
    slice_channels = std::clamp(slice, 1, std::max(group_channels, 1));
    const int slices = std::max(CeilDiv(group_channels, slice_channels), 1);
    // Where sites are too few to fill the card, more lanes share their channels.
    while (lanes < kWarp && part.count * s.groups * slices * lanes < (1 << 17)) lanes *= 2;
    log_lanes = CeilLog2(std::min(lanes, CeilDiv(slice_channels, pack)));
    first_line = part.first / columns, end_line = CeilDiv(part.first + part.count, columns);
    threads = log_lanes > 2 || s.windowed ? kMaxThreads : kMaxThreads / 2;
    const int log_sites = CeilLog2(threads) - log_lanes, lines = end_line - first_line;
    steps = s.windowed ? s.taps() : part.count << log_lanes >= (1 << 21) && lines >= 64 ? 2 : 1;
    // A tile is about square, within the sites that there are.
    const int log_height = std::min(log_sites / 2 - !s.windowed, CeilLog2(lines + 1) - 1);
    log_width = std::min(log_sites - log_height, CeilLog2(columns));
    height = 1 << (log_sites - log_width);
    const int across = CeilDiv(columns, 1 << log_width);
    by_slices = FastDivmod(slices), by_groups = FastDivmod(s.groups), by_tiles = FastDivmod(across);
    by_rows = FastDivmod(s.rows), by_window = FastDivmod(s.windows[0].taps);
    blocks =
        int64_t{slices} * s.groups * across * CeilDiv(lines, height * (s.windowed ? 1 : steps));
  }

  Grid grid() const { return {blocks, threads}; }
};

// One of a thread's points. A window's are its taps, and a grid's lie in rows of the tile.
template <class T, int kAxes, int kWidth, bool kWindowed>
struct Point {
  using A = Wide<T>;
  static constexpr int kCorners = Stencil<A, kAxes, kWidth>::kCorners;

  int lane, first_channel, end_channel;
  int64_t first_sample, first_value;  // Of its site within the part, and of its example.
  // The rest is set by Place.
  Stencil<A, kAxes, kWidth> stencil;
  int64_t number;
  int pixels[kCorners];
  A weight;

  // A lane takes `pack` channels at a time.
  __device__ __forceinline__ Point(const Resampling& s, const Tiling<A>& t, int pack)
      : lane(threadIdx.x & ((1 << t.log_lanes) - 1)), s_(s), t_(t) {
    int block = blockIdx.x;
    const int start = t.by_slices.Divmod(block) * t.slice_channels,
              place = threadIdx.x >> t.log_lanes;
    group_ = kWindowed ? t.by_groups.Divmod(block) : 0;
    x_ = (t.by_tiles.Divmod(block) << t.log_width) + (place & ((1 << t.log_width) - 1));
    line_ = t.first_line + block * t.height * (kWindowed ? 1 : t.steps) + (place >> t.log_width);
    first_channel = group_ * t.group_channels + start + lane * pack;
    end_channel = group_ * t.group_channels + min(start + t.slice_channels, t.group_channels);
  }

  __device__ __forceinline__ static int AxisAt(int index) { return kWindowed ? 1 - index : index; }

  // The lanes that share the site.
  __device__ __forceinline__ unsigned Team() const {
    return (kAllLanes >> (kWarp - (1 << t_.log_lanes))) << (threadIdx.x % kWarp - lane);
  }

  // Goes to a step's site, and returns whether the part has it.
  __device__ __forceinline__ bool Enter(int step) {
    int example = line_ + (kWindowed ? 0 : step * t_.height);
    site_ = int64_t{example} * t_.columns + x_, y_ = t_.by_rows.Divmod(example);
    first_sample = (site_ - t_.part.first) * (kWindowed ? s_.site_size() : s_.channels);
    first_value = int64_t{example} * s_.pixels() * s_.channels;
    return x_ < t_.columns && uint64_t(site_ - t_.part.first) < uint64_t(t_.part.count);
  }

  __device__ __forceinline__ void Place(const Inputs<T>& in, int step) {
    int centres[3] = {};
    number = kWindowed ? site_ * (s_.groups * t_.steps) + (group_ * t_.steps + step) : site_;
    weight = kWindowed && in.mask ? __ldg(in.mask + number) : 1;
    if constexpr (kWindowed) {
      centres[0] = s_.windows[0].Centre(x_, t_.by_window.Divmod(step));
      centres[1] = s_.windows[1].Centre(y_, step);
    }
    FindPixels(s_, t_, in.positions + number * kAxes, centres);
  }

  // In the images, or in an array like them.
  template <class Number>
  __device__ __forceinline__ Number* ValueAt(Number* images, int pixel, int channel) const {
    return RowOf(images + (first_value + channel), pixel, s_.channels * sizeof(Number));
  }

  __device__ __forceinline__ int64_t IndexAt(int pixel, int channel) const {
    return first_value + channel + int64_t{pixel} * s_.channels;
  }

  __device__ __forceinline__ int64_t SampleAt(int tap, int channel) const {
    return first_sample + (kWindowed ? t_.order(tap, channel) : channel);
  }

 private:
  __device__ __forceinline__ void FindPixels(const Resampling& s, const Tiling<A>& t,
                                             const A* given, const int (&centres)[3]) {
    A position[kAxes];
    if constexpr (kAxes == 2) {
      const auto both = Pack<A, 2>::Load(given);
      position[AxisAt(0)] = both[0], position[AxisAt(1)] = both[1];
    } else {
#pragma unroll
      for (int a = 0; a < kAxes; ++a) position[a] = __ldg(given + a);
    }
    int steps[kAxes][kWidth];
    const auto span = [&](int a, Mode mode, Padding padding) {
      stencil.spans[a] = {position[a], A(centres[a]), t.frames[a], mode, padding};
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        steps[a][i] = kWidth == 2 && i ? steps[a][0] + 1 : int(stencil.spans[a].pixel[i]);
      }
    };
    if (kWindowed || (s.mode != Mode::kNearest && s.padding == Padding::kZeros)) {
#pragma unroll
      for (int a = 0; a < kAxes; ++a) span(a, Mode::kBilinear, Padding::kZeros);
    } else {
#pragma unroll
      for (int a = 0; a < kAxes; ++a) span(a, s.mode, s.padding);
    }
#pragma unroll
    for (int k = 0; k < kCorners; ++k) {
      unsigned pixel = 0;  // It may wrap for a corner that is outside.
#pragma unroll
      for (int a = kAxes - 1; a >= 0; --a)
        pixel = pixel * s.sizes[a] + steps[a][stencil.Step(k, a)];
      pixels[k] = pixel;
    }
  }

  const Resampling& s_;
  const Tiling<A>& t_;
  int group_, x_, y_, line_;
  int64_t site_;
};

}  // namespace diffops::resampling
