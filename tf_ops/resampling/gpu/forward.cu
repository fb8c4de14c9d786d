// Takes samples on the GPU. A block reads one cache line's worth of channels of a tile of sites.
#include "tf_ops/resampling/gpu/points.cuh"

namespace diffops::resampling {
namespace {

// kPack channels are one load, or else the three of a colour.
template <class T, int kAxes, int kWidth, bool kWindowed, int kPack>
__global__ void __launch_bounds__(kMaxThreads)
    SampleKernel(const __grid_constant__ Resampling s, const __grid_constant__ Tiling<Wide<T>> t,
                 Inputs<T> in, T* __restrict__ samples) {
  using P = Point<T, kAxes, kWidth, kWindowed>;
  constexpr int kLoads = kPack == 3 ? 3 : 1, kEach = kPack / kLoads;
  using Values = Pack<T, kEach>;
  P::template ForEach<kPack>(s, t, in, [&](const P& p) {
#pragma unroll 1
    for (int c = p.first_channel; c < p.end_channel; c += kPack << t.log_lanes) {
      Values values[P::kCorners][kLoads] = {};
#pragma unroll
      for (int n = 0; n < P::kCorners * kLoads; ++n) {
        const int k = n / kLoads, i = n % kLoads;
        if (p.stencil.Inside(k)) values[k][i] = Values::Load(in.images + c + p.pixels[k] + i);
      }
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        Wide<T> sums[kEach] = {};
#pragma unroll
        for (int n = 0; n < P::kCorners * kEach; ++n) {
          const int k = n / kEach, j = n % kEach;
          sums[j] = MulAdd(p.stencil.Share(k, p.weight), values[k][i][j], sums[j]);
        }
        Values::Store(samples + p.SampleAt(t, c) + i, sums);
      }
    }
  });
}

}  // namespace

template <class T>
void Sample(const Gpu& gpu, const Resampling& s, Inputs<T> in, Part part, T* samples) {
  if (s.site_size() == 0) return;
  WithStencil(s, [&](auto axes, auto width, auto windowed) {
    const auto launch = [&](auto pack) {
      const int lanes = Knob("LANES", std::min<int>(kWarp, 128 / (pack * sizeof(T))));
      const Tiling<Wide<T>> tiling(s, part, pack, lanes,
                                   lanes * pack * Knob("ROUNDS", s.windowed ? 1 : 2));
      Launch(gpu, SampleKernel<T, axes.value, width.value, windowed.value, pack.value>,
             tiling.grid(), s, tiling, in, samples);
    };
    if constexpr (sizeof(T) < 8) {
      constexpr int kWidest = 16 / sizeof(T);
      if (RunsDivideBy(s, kWidest)) return launch(std::integral_constant<int, kWidest>());
      if constexpr (!windowed.value && axes.value * width.value == 4) {
        if (s.channels == 3 && Knob("THREE", 1)) return launch(std::integral_constant<int, 3>());
      }
    }
    launch(std::integral_constant<int, 1>());
  });
}

#define DIFFOPS_DEFINE(T) template void Sample(const Gpu&, const Resampling&, Inputs<T>, Part, T*);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::resampling
