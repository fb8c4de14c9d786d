// The gradient to a texture on the GPU, whenever it is needed: a scatter-add with atomics, after
// each thread has summed its points that share texels. With op determinism the sums are in fixed
// point.
#include "tf_ops/core/gpu/atomic_sums.cuh"
#include "tf_ops/core/gpu/subtotals.cuh"
#include "tf_ops/render/texture/gpu/points.cuh"
#include "tf_ops/render/texture/gpu/pyramid.cuh"

namespace diffops::render::texture {
namespace {

enum Parts { kBase = 1, kUpper = 2 };

// A thread's terms for four texels, which it holds for as long as its points stay on them.
// Otherwise the atomics of a magnified texture would queue for a few addresses.
template <class T>
struct TexelSums {
  int level = -1;
  std::decay_t<decltype(Taps<T>::at[0][0])> at[4] = {};
  T terms[4] = {};

  template <class SumsOf>
  __device__ __forceinline__ void Flush(SumsOf sums_of) {
    if (level < 0) return;
    const auto sums = sums_of(level);
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      if (terms[n] != 0) sums.Add(at[n], terms[n]);
      terms[n] = 0;
    }
  }

  template <class SumsOf>
  __device__ __forceinline__ void TakeSubtotals(SumsOf sums_of,
                                                const GpuSubtotals& subtotals) const {
    if constexpr (std::is_same_v<decltype(sums_of(0)), AtomicSums<float>>) {
#pragma unroll
      for (int n = 0; level >= 0 && n < 4; ++n) subtotals.Take(sums_of(level).sums + at[n]);
    }
  }

  template <class SumsOf>
  __device__ __forceinline__ void Add(int new_level, const Taps<T>& taps, T grad, SumsOf sums_of) {
    if (new_level != level || taps.at[0][0] != at[0] || taps.at[1][1] != at[3]) Flush(sums_of);
    level = new_level;
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const T weight = taps.Weight(n / 2, n % 2);
      at[n] = taps.at[n / 2][n % 2];
      if (grad != 0 && weight != 0) terms[n] += grad * weight;
    }
  }
};

// A lane takes one channel of one point at a time, so that a warp's atomics fall on few sectors.
template <class T, class Sums>
__global__ void __launch_bounds__(kThreads)
    ImageGradKernel(const __grid_constant__ Lookups<T> lookups, LaunchPlan plan,
                    const T* __restrict__ grad, Sums base, Sums upper, int parts,
                    const __grid_constant__ GpuSubtotals subtotals) {
  const Thread<T> first(lookups, plan);
  for (int c = first.first_channel; c < lookups.channels; c += first.channel_step) {
    const auto sums_of = [&](int level) {
      return (level ? upper : base).From(lookups.Start(first.image, level) + c);
    };
    TexelSums<T> pending[2];
    // The point after which this thread takes subtotals, if it has so many.
    const unsigned chosen =
        subtotals.on() ? (RandomBits() + threadIdx.x * plan.points_per_thread) % kSubtotalPeriod
                       : ~0u;
#pragma unroll 1
    for (int iteration = 0; iteration < plan.points_per_thread; ++iteration) {
      const Thread<T> thread(lookups, plan, iteration);
      const T g = thread.exists ? grad[thread.in_batch * lookups.channels + c] : 0;
      const Point<T> point = thread.Load(lookups);
      if (g == 0 || !point.valid) continue;
#pragma unroll
      for (int coarser = 0; coarser < 2; ++coarser) {
        const int level = int(point.level) + coarser;
        if (coarser > (point.blend > 0) || !(parts & (level ? kUpper : kBase))) continue;
        pending[coarser].Add(level, Taps<T>(point.QuadOf(lookups, coarser), lookups.channels),
                             g * (coarser ? point.blend : 1 - point.blend), sums_of);
      }
      if (iteration == chosen)
        pending[0].TakeSubtotals(sums_of, subtotals), pending[1].TakeSubtotals(sums_of, subtotals);
    }
    pending[0].Flush(sums_of), pending[1].Flush(sums_of);
  }
}

template <class T>
struct ImageGradScratch {
  T* upper;
  unsigned long long* totals;  // Of the base, and then of the levels above it.
  GpuSubtotals subtotals;

  ImageGradScratch(const Gpu& gpu, const Lookups<T>& lookups, Arena& arena)
      : upper(arena.Take<T>(lookups.upper_elements())),
        totals(arena.Take<unsigned long long>(gpu.deterministic ? lookups.base_elements() : 0)),
        subtotals(
            GpuSubtotals::For<T>(gpu, double(lookups.points) * lookups.batch / lookups.textures,
                                 8.0 * lookups.points * lookups.batch * lookups.channels, arena)) {}
};

}  // namespace

template <class T>
int64_t TextureImageGradScratch(const Gpu& gpu, const Lookups<T>& lookups) {
  Arena arena(nullptr);
  ImageGradScratch<T>(gpu, lookups, arena);
  return arena.bytes();
}

template <class T>
void TextureImageGrad(const Gpu& gpu, const Lookups<T>& lookups, const T* grad, T* grad_image) {
  Arena arena(gpu.scratch);
  const ImageGradScratch<T> scratch(gpu, lookups, arena);
  const LaunchPlan plan(lookups, 1, 32);
  const auto add = [&](auto base, auto upper, int parts) {
    Launch(gpu, ImageGradKernel<T, decltype(base)>, {plan.blocks, kThreads}, lookups, plan, grad,
           base, upper, parts, scratch.subtotals);
  };
  FillBytes(gpu, grad_image, lookups.base_elements(), 0);
  FillBytes(gpu, scratch.upper, lookups.upper_elements(), 0);
  if (gpu.deterministic) {
    add(PeakSums<T>{grad_image}, PeakSums<T>{scratch.upper}, kBase | kUpper);
    const auto total = [&](T* peaks, int64_t count, Parts part) {
      if (count == 0) return;
      const FixedPointSums<T> sums(peaks, scratch.totals,
                                   4 * lookups.points * lookups.batch / lookups.textures);
      FillBytes(gpu, scratch.totals, count, 0);
      add(sums, sums, part);
      Finish(gpu, sums, count);
    };
    total(grad_image, lookups.base_elements(), kBase);
    total(scratch.upper, lookups.upper_elements(), kUpper);
  } else {
    scratch.subtotals.Around(
        gpu, [&] { add(AtomicSums<T>{grad_image}, AtomicSums<T>{scratch.upper}, kBase | kUpper); });
  }
  for (int level = lookups.levels.count - 2; level >= 0; --level) {
    RunLevel<false>(gpu, lookups, level, Pyramid<T>{grad_image, scratch.upper});
  }
}

DIFFOPS_INSTANTIATE_IMAGE_GRAD(Gpu, float)
DIFFOPS_INSTANTIATE_IMAGE_GRAD(Gpu, double)

}  // namespace diffops::render::texture
