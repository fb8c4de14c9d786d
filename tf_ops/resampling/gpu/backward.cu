// The samples' gradients on the GPU, in one pass over the corners. A point's lanes add to the
// images by atomics that lie side by side, and sum its own gradient by shuffles. Under op
// determinism the images' sums are in fixed point, which takes two passes.
#include "tf_ops/core/gpu/atomic_sums.cuh"
#include "tf_ops/core/gpu/subtotals.cuh"
#include "tf_ops/resampling/arrays.h"
#include "tf_ops/resampling/gpu/points.cuh"

namespace diffops::resampling {
namespace {

template <class T>
struct Outputs {
  Wide<T>*positions, *mask;
  bool to_images, writes_samples;
  GpuSubtotals subtotals;
};

template <class T, int kAxes, int kWidth, bool kWindowed, int kPack, class Sums>
__global__ void __launch_bounds__(kMaxThreads)
    SampleGradKernel(const __grid_constant__ Resampling s,
                     const __grid_constant__ Tiling<Wide<T>> t, Inputs<T> in, T* grads,
                     const __grid_constant__ Outputs<T> out, Sums sums) {
  using A = Wide<T>;
  using P = Point<T, kAxes, kWidth, kWindowed>;
  using Values = Pack<T, kPack>;
  P p(s, t, kPack);
#pragma unroll 1
  for (int step = 0; step < t.steps && p.Enter(step); ++step) {
    p.Place(in, step);
    A dots[P::kCorners] = {};
#pragma unroll 1
    for (int c = p.first_channel; c < p.end_channel; c += kPack << t.log_lanes) {
      T* sample = grads + p.SampleAt(step, c);
      const Values grad = Values::Stream(sample);
      Values values[P::kCorners] = {};
#pragma unroll
      for (int k = 0; k < P::kCorners; ++k) {
        if (out.positions && p.stencil.Inside(k))
          values[k] = Values::Load(p.ValueAt(in.images, p.pixels[k], c));
      }
#pragma unroll
      for (int k = 0; k < P::kCorners; ++k) {
        if (!out.to_images || !p.stencil.Inside(k)) continue;
        const A share = p.stencil.Share(k, p.weight);
        if constexpr (kPack == 4) {
          sums.AddFour(p.IndexAt(p.pixels[k], c),
                       {share * grad[0], share * grad[1], share * grad[2], share * grad[3]});
        } else {
          sums.Add(p.IndexAt(p.pixels[k], c), share * grad[0]);
        }
      }
      A blend[kPack] = {};
#pragma unroll
      for (int n = 0; n < P::kCorners * kPack; ++n) {
        const int k = n / kPack, j = n % kPack;
        dots[k] = MulAdd(grad[j], values[k][j], dots[k]);
        if (kWindowed) blend[j] = MulAdd(p.stencil.Share(k, p.weight), values[k][j], blend[j]);
      }
      if (kWindowed && out.writes_samples) Values::Store(sample, blend);
    }
    if constexpr (std::is_same_v<Sums, AtomicSums<float>>) {
      if (out.subtotals.on() && (RandomBits() + threadIdx.x) % kSubtotalPeriod == 0) {
#pragma unroll
        for (int k = 0; k < P::kCorners; ++k) {
#pragma unroll 1
          for (int c = p.first_channel; p.stencil.Inside(k) && c < p.end_channel;
               c += (c + 1) % kPack ? 1 : (kPack << t.log_lanes) - kPack + 1) {
            out.subtotals.Take(sums.sums + p.IndexAt(p.pixels[k], c));
          }
        }
      }
    }
    if (!out.positions) continue;
    // A corner outside has no part in the result, even if the gradient is not finite.
#pragma unroll
    for (int k = 0; k < P::kCorners; ++k) dots[k] = p.stencil.Inside(k) ? dots[k] : 0;
    A totals[kAxes + kWindowed];
#pragma unroll
    for (int a = 0; a < kAxes + kWindowed; ++a) totals[a] = p.stencil.Blend(dots, a);
    for (int apart = (1 << t.log_lanes) / 2; apart; apart /= 2) {
#pragma unroll
      for (A& total : totals) total += __shfl_xor_sync(p.Team(), total, apart);
    }
    if (p.lane) continue;
#pragma unroll
    for (int a = 0; a < kAxes; ++a) {
      out.positions[p.number * kAxes + P::AxisAt(a)] =
          s.mode == Mode::kNearest ? 0 : p.weight * totals[a];
    }
    if constexpr (kWindowed) {
      if (out.mask) out.mask[p.number] = totals[kAxes];
    }
  }
}

template <class T>
struct Scratch {
  Wide<T>* wide;  // The images' sums, if they cannot be the output itself.
  unsigned long long* totals;
  GpuSubtotals subtotals;
  int64_t longest;

  Scratch(const Gpu& gpu, const Resampling& s, Arena& arena)
      : wide(arena.Take<Wide<T>>(sizeof(T) == 2 ? s.image_size() : 0)),
        totals(arena.Take<unsigned long long>(gpu.deterministic ? s.image_size() : 0)) {
    const int corners = s.mode == Mode::kBicubic ? 16 : 1 << s.axes;
    const double points = double(s.rows) * s.columns * s.taps();
    // At a border, a cubic's corners may all be one pixel.
    longest = std::min(points * (s.mode == Mode::kBicubic ? corners : 1), 0x1p60);
    subtotals =
        GpuSubtotals::For<Wide<T>>(gpu, longest, points * s.batch * s.channels * corners, arena);
  }
};

// One pass over all parts.
template <class T, class Sums>
void AddGradients(const Gpu& gpu, const Resampling& s, Inputs<T> in, const SamplesGrad<T>& grad,
                  const Outputs<T>& out, Sums sums) {
  ForEachPart(s, grad.part_size, [&](Part part) {
    T* grads = grad.find(part);
    WithStencil(s, [&](auto axes, auto width, auto windowed) {
      const auto launch = [&](auto pack) {
        const Tiling<Wide<T>> tiling(s, part, pack, kWarp, s.channels);
        Launch(gpu, SampleGradKernel<T, axes.value, width.value, windowed.value, pack.value, Sums>,
               tiling.grid(), s, tiling, in, grads, out, sums);
      };
      if constexpr (std::is_same_v<Sums, AtomicSums<float>>) {
        if (RunsDivideBy(s, 4)) return launch(std::integral_constant<int, 4>());
      }
      launch(std::integral_constant<int, 1>());
    });
    if (out.writes_samples) grad.use(part);
  });
}

}  // namespace

template <class T>
int64_t ImageGradScratch(const Gpu& gpu, const Resampling& s) {
  Arena arena(nullptr);
  Scratch<T>(gpu, s, arena);
  return arena.bytes();
}

template <class T>
void SampleGrad(const Gpu& gpu, const Resampling& s, Inputs<T> in, const SamplesGrad<T>& grad,
                Gradients<T> to) {
  using A = Wide<T>;
  const int64_t size = to.images ? s.image_size() : 0;
  Arena arena(size ? gpu.scratch : nullptr);
  const Scratch<T> scratch(gpu, s, arena);
  A* wide = sizeof(T) == 2 ? scratch.wide : reinterpret_cast<A*>(to.images);
  const Outputs<T> out = {to.positions, to.mask, size > 0, bool(grad.use),
                          size ? scratch.subtotals : GpuSubtotals()};
  const FixedPointSums<A> fixed(wide, scratch.totals, scratch.longest);
  FillBytes(gpu, wide, size, 0);
  if (gpu.deterministic && size) {
    FillBytes(gpu, scratch.totals, size, 0);
    AddGradients<T>(gpu, s, in, grad, {nullptr, nullptr, true},
                    AnySums<A>{fixed, AnySums<A>::kPeaks});
    AddGradients(gpu, s, in, grad, out, AnySums<A>{fixed, AnySums<A>::kFixedPoint});
    Finish(gpu, fixed, size);
  } else if constexpr (sizeof(T) == 8) {
    AddGradients(gpu, s, in, grad, out, AnySums<A>{fixed, AnySums<A>::kAtomic});
  } else {
    out.subtotals.Around(gpu, [&] { AddGradients(gpu, s, in, grad, out, AtomicSums<A>{wide}); });
  }
  if (sizeof(T) == 2) Round(gpu, wide, size, to.images);
}

#define DIFFOPS_DEFINE(T)                                                                   \
  template int64_t ImageGradScratch<T>(const Gpu&, const Resampling&);                      \
  template void SampleGrad(const Gpu&, const Resampling&, Inputs<T>, const SamplesGrad<T>&, \
                           Gradients<T>);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::resampling
