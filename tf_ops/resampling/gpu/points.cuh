// Gives each site of a part to a few lanes, and places its points. A block takes a tile of sites,
// so that neighbours find each other's pixels in L1.
#pragma once

#include <numeric>

#include "tf_ops/core/gpu/cuda.cuh"
#include "tf_ops/core/gpu/packs.cuh"
#include "tf_ops/resampling/stencil-inl.h"

namespace diffops::resampling {

constexpr int kMaxThreads = 512;

inline int Knob(const char* name, int usual) {
  const char* x = getenv(name);
  return x ? atoi(x) : usual;
}  // KNOB

// The most channels, up to `widest`, that always lie together in the images and in the samples.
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
    threads = Knob("THREADS", s.windowed ? 512 : 256);
    const int log_sites = CeilLog2(threads) - log_lanes, lines = end_line - first_line;
    steps = s.windowed                                            ? s.taps()
            : part.count << log_lanes >= (1 << 21) && lines >= 64 ? Knob("STEPS", 4)
                                                                  : 1;
    // A tile is about square, within the sites that there are.
    const int log_height =
        std::min(log_sites / 2 - Knob("FLAT", !s.windowed), CeilLog2(lines + 1) - 1);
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

// One point, as one of its lanes sees it.
template <class T, int kAxes, int kWidth, bool kWindowed>
struct Point {
  using A = Wide<T>;
  static constexpr int kCorners = Stencil<A, kAxes, kWidth>::kCorners;

  Stencil<A, kAxes, kWidth> stencil;
  int64_t number, first_sample;  // The latter is its site's, within the part.
  int64_t pixels[kCorners];      // Where each corner's channels start.
  int tap, first_channel, end_channel;
  A weight;

  __device__ __forceinline__ static int AxisAt(int index) { return kWindowed ? 1 - index : index; }

  // Calls body(point) for each of this thread's points.
  template <int kPack, class Body>
  __device__ __forceinline__ static void ForEach(const Resampling& s, const Tiling<A>& t,
                                                 const Inputs<T>& in, Body body) {
    int block = blockIdx.x;
    const int slice = t.by_slices.Divmod(block), group = kWindowed ? t.by_groups.Divmod(block) : 0;
    const int lane = threadIdx.x & ((1 << t.log_lanes) - 1), place = threadIdx.x >> t.log_lanes;
    const int x = (t.by_tiles.Divmod(block) << t.log_width) + (place & ((1 << t.log_width) - 1));
    int line = t.first_line + block * t.height * (kWindowed ? 1 : t.steps) + (place >> t.log_width);
    if (x >= t.columns) return;
    Point p;
    const int start = slice * t.slice_channels, group_start = group * t.group_channels;
    p.first_channel = group_start + start + lane * kPack;
    p.end_channel = group_start + min(start + t.slice_channels, t.group_channels);
#pragma unroll 1
    for (int step = 0; step < t.steps; ++step, line += kWindowed ? 0 : t.height) {
      const int64_t site = int64_t{line} * t.columns + x;
      if (uint64_t(site - t.part.first) >= uint64_t(t.part.count)) return;
      int example = line, tap_row = p.tap = kWindowed ? step : 0, centres[3] = {};
      const int y = t.by_rows.Divmod(example);
      if constexpr (kWindowed) {
        centres[0] = s.windows[0].Centre(x, t.by_window.Divmod(tap_row));
        centres[1] = s.windows[1].Centre(y, tap_row);
      }
      p.number = kWindowed ? site * (s.groups * t.steps) + (group * t.steps + step) : site;
      p.first_sample = (site - t.part.first) * (kWindowed ? s.site_size() : s.channels);
      p.weight = kWindowed && in.mask ? __ldg(in.mask + p.number) : 1;
      p.Place(s, t, in.positions + p.number * kAxes, centres, example);
      body(p);
    }
  }

  __device__ __forceinline__ int64_t SampleAt(const Tiling<A>& t, int channel) const {
    return first_sample + (kWindowed ? t.order(tap, channel) : channel);
  }

 private:
  __device__ __forceinline__ void Place(const Resampling& s, const Tiling<A>& t, const A* given,
                                        const int (&centres)[3], int example) {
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
    const int64_t start = int64_t{example} * s.pixels() * s.channels;
#pragma unroll
    for (int k = 0; k < kCorners; ++k) {
      unsigned pixel = 0;  // It may wrap for a corner that is outside.
#pragma unroll
      for (int a = kAxes - 1; a >= 0; --a)
        pixel = pixel * s.sizes[a] + steps[a][stencil.Step(k, a)];
      pixels[k] = start + int64_t{int(pixel)} * s.channels;
    }
  }
};

}  // namespace diffops::resampling
