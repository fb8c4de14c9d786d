// Takes samples on the GPU. A block reads a few cache lines' worth of channels of a tile of sites.
#include "tf_ops/resampling/gpu/points.cuh"

namespace diffops::resampling {
namespace {

// Blends one lane's channels. kPack of them are one load, or else the three of a colour. A pixel
// that is outside is negative.
template <int kPack, int kCorners, class T, class P>
__device__ __forceinline__ void Gather(const P& p, const int (&pixels)[kCorners],
                                       const Wide<T> (&shares)[kCorners], const T* images,
                                       int channel, T* sample) {
  constexpr int kLoads = kPack == 3 ? 3 : 1, kEach = kPack / kLoads;
  using Values = Pack<T, kEach>;
  Values values[kCorners][kLoads] = {};
#pragma unroll
  for (int n = 0; n < kCorners * kLoads; ++n) {
    const int k = n / kLoads, i = n % kLoads;
    if (pixels[k] >= 0) values[k][i] = Values::Load(p.ValueAt(images, pixels[k], channel) + i);
  }
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    Wide<T> sums[kEach] = {};
#pragma unroll
    for (int n = 0; n < kCorners * kEach; ++n) {
      sums[n % kEach] = MulAdd(shares[n / kEach], values[n / kEach][i][n % kEach], sums[n % kEach]);
    }
    Values::Store(sample + i, sums);
  }
}

// The lanes of a window each place one tap, and then take those in turn together.
template <class T, int kAxes, int kWidth, bool kWindowed, int kPack>
__global__ void __launch_bounds__(kMaxThreads, sizeof(T) == 8 || kAxes * kWidth > 4 ? 1
                                               : kWindowed                          ? 4
                                                                                    : 6)
    SampleKernel(const __grid_constant__ Resampling s, const __grid_constant__ Tiling<Wide<T>> t,
                 Inputs<T> in, T* __restrict__ samples) {
  Point<T, kAxes, kWidth, kWindowed> p(s, t, kPack);
  constexpr int kCorners = decltype(p)::kCorners;
  const int together = kWindowed ? 1 << t.log_lanes : 1;
#pragma unroll 1
  for (int first = 0; first < t.steps && p.Enter(first); first += together) {
    p.Place(in, kWindowed ? min(first + p.lane, t.steps - 1) : first);
#pragma unroll 1
    for (int i = 0; i < (kWindowed ? min(together, t.steps - first) : 1); ++i) {
      int pixels[kCorners];
      Wide<T> shares[kCorners];
#pragma unroll
      for (int k = 0; k < kCorners; ++k) {
        pixels[k] = p.stencil.Inside(k) ? p.pixels[k] : -1,
        shares[k] = p.stencil.Share(k, p.weight);
        if constexpr (kWindowed) {
          pixels[k] = __shfl_sync(p.Team(), pixels[k], i, together);
          shares[k] = __shfl_sync(p.Team(), shares[k], i, together);
        }
      }
#pragma unroll 1
      for (int c = p.first_channel; c < p.end_channel; c += kPack << t.log_lanes) {
        Gather<kPack>(p, pixels, shares, in.images, c, samples + p.SampleAt(first + i, c));
      }
    }
  }
}

}  // namespace

template <class T>
void Sample(const Gpu& gpu, const Resampling& s, Inputs<T> in, Part part, T* samples) {
  if (s.site_size() == 0) return;
  WithStencil(s, [&](auto axes, auto width, auto windowed) {
    const auto launch = [&](auto pack) {
      int lanes = pack == 1 ? kWarp : 16, turns = s.windowed ? 2 : 1;
      if (pack == 1 && !s.windowed) {
        // Each lane places the point anew, so it takes several channels for that cost.
        turns = 4, lanes = std::min(1 << CeilLog2(CeilDiv(s.channels, turns)), kWarp);
      }
      const Tiling<Wide<T>> tiling(s, part, pack, lanes, lanes * pack * turns);
      Launch(gpu, SampleKernel<T, axes.value, width.value, windowed.value, pack.value>,
             tiling.grid(), s, tiling, in, samples);
    };
    if constexpr (sizeof(T) < 8) {
      constexpr int kWidest = 16 / sizeof(T);
      if (RunsDivideBy(s, kWidest)) return launch(std::integral_constant<int, kWidest>());
      if constexpr (!windowed.value && axes.value * width.value == 4) {
        if (s.channels == 3) return launch(std::integral_constant<int, 3>());
      }
    }
    launch(std::integral_constant<int, 1>());
  });
}

#define DIFFOPS_DEFINE(T) template void Sample(const Gpu&, const Resampling&, Inputs<T>, Part, T*);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::resampling
