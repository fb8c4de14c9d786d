// The gradient to a texture on the GPU, whenever it is needed: a scatter-add with atomics. A thread
// takes a run of neighbouring points, and adds to a texel once its points have left it. With op
// determinism the sums are in fixed point.
#include "tf_ops/core/gpu/atomic_sums.cuh"
#include "tf_ops/core/gpu/subtotals.cuh"
#include "tf_ops/render/texture/gpu/points.cuh"
#include "tf_ops/render/texture/gpu/pyramid.cuh"

namespace diffops::render::texture {
namespace {

enum Parts { kBase = 1, kUpper = 2 };

// A thread's terms for four texels of one level. A texel's place follows from whether its column
// and its row are odd, so it stays there as the quad slides over it.
template <class T, int kPart, class Sums>
class TexelSums {
 public:
  __device__ __forceinline__ TexelSums(Sums any, int pitch) : level_(any), pitch_(pitch) {}

  // level() is the sums of `slot`.
  template <class Level>
  __device__ __forceinline__ void Add(int slot, Level level, const Quad<T>& quad, T scale,
                                      const Part<T, kPart>& grad) {
    if (slot != slot_) Flush(), slot_ = slot, level_ = level();
    T weights[4];
    unsigned texels[4] = {TexelOf(quad, 0), TexelOf(quad, 1), TexelOf(quad, 2), TexelOf(quad, 3)};
    quad.Weights(scale, weights);
#pragma unroll
    for (int axis = 0; axis < 2; ++axis) {
      const bool odd = int(quad.first[axis]) & 1;
      const auto swap = [&](auto& of, int a, int b) {
        const auto first = odd ? of[b] : of[a];
        of[b] = odd ? of[a] : of[b], of[a] = first;
      };
      swap(weights, 0, 1 + axis), swap(weights, 2 - axis, 3);
      swap(texels, 0, 1 + axis), swap(texels, 2 - axis, 3);
    }
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      if (weights[n] == 0) continue;
      if (texels[n] != texels_[n]) Flush(n);
      texels_[n] = texels[n], held_ |= 1 << n;
#pragma unroll
      for (int i = 0; i < kPart; ++i) terms_[n][i] += weights[n] * grad.at[i];
    }
  }

  __device__ __forceinline__ void Flush() {
#pragma unroll
    for (int n = 0; n < 4; ++n) Flush(n);
  }

  __device__ __forceinline__ void TakeSubtotals(const GpuSubtotals& subtotals) const {
    if constexpr (std::is_same_v<Sums, AtomicSums<float>>) {
#pragma unroll
      for (int n = 0; n < 4; ++n) {
#pragma unroll 1
        for (int i = 0; held_ >> n & 1 && i < kPart; ++i)
          subtotals.Take(level_.sums + Start(n) + i);
      }
    }
  }

 private:
  __device__ __forceinline__ int64_t Start(int n) const { return uint64_t{texels_[n]} * pitch_; }

  __device__ __forceinline__ void Flush(int n) {
    if (!(held_ >> n & 1)) return;
    if constexpr (kPart == 4) {
      level_.AddFour(Start(n), terms_[n]);
    } else {
      level_.Add(Start(n), terms_[n][0]);
    }
    held_ &= ~(1 << n);
#pragma unroll
    for (T& term : terms_[n]) term = 0;
  }

  Sums level_;
  int slot_ = -1;
  unsigned pitch_, held_ = 0, texels_[4] = {};
  T terms_[4][kPart] = {};
};

// A lane takes one Part of a texel, so that a warp's atomics fall on few sectors.
template <class T, Kind kKind, int kPart, bool kMipmap, class Sums>
__global__ void __launch_bounds__(kThreads)
    ImageGradKernel(const __grid_constant__ Lookups<T> lookups, LaunchPlan plan, int pitch,
                    const T* __restrict__ grad, Sums base, Sums upper, int parts,
                    const __grid_constant__ GpuSubtotals subtotals) {
  const Thread<T, kKind> first(lookups, plan);
#pragma unroll 1
  for (int c = first.lane * kPart; c < lookups.channels; c += first.lanes * kPart) {
    TexelSums<T, kPart, Sums> pending[2] = {{base, pitch}, {base, pitch}};  // Even and odd levels.
    // The point after which this thread takes subtotals, if it has so many.
    const unsigned chosen =
        subtotals.on() ? (RandomBits() + threadIdx.x * plan.run) % kSubtotalPeriod : ~0u;
#pragma unroll 1
    for (int iteration = 0; iteration < plan.run; ++iteration) {
      Thread<T, kKind> thread(lookups, plan, plan.run, iteration);
      const Part<T, kPart> g = thread.template GradAt<kPart>(grad, lookups.channels, c);
      const Point<T> point = thread.Load(lookups, lookups);
      if (!thread.exists || g.IsZero() || !point.valid) continue;
      const Footprint<T>& footprint = point.footprint;
#pragma unroll 1
      for (int reach = thread.Reach(point), tap = -reach; tap <= reach; ++tap) {
#pragma unroll
        for (int odd = 0; odd <= kMipmap; ++odd) {
          const T coarser = (int(footprint.level) ^ odd) & 1;
          const int slot = point.Slot(coarser);
          const T scale = footprint.TapWeight(tap) * footprint.LevelWeight(coarser);
          if (scale == 0 || !(parts & (slot % kSlots ? kUpper : kBase))) continue;
          const auto level = [&] {
            return (slot % kSlots ? upper : base)
                .From(pitch * lookups.template Start<kKind == Kind::kFlat>(thread.image, slot) + c);
          };
          pending[odd].Add(slot, level, point.QuadOf(lookups, coarser, tap), scale, g);
        }
        if (iteration == chosen)
          pending[0].TakeSubtotals(subtotals), pending[1].TakeSubtotals(subtotals);
      }
    }
    pending[0].Flush(), pending[1].Flush();
  }
}

template <class T>
struct ImageGradScratch {
  PyramidScratch<T> pyramid;
  double terms;                // The most that one texel may receive.
  unsigned long long* totals;  // Of the base, and then of the levels above it.
  GpuSubtotals subtotals;

  ImageGradScratch(const Gpu& gpu, const Lookups<T>& lookups, T* grad_image, Arena& arena)
      : pyramid(lookups, grad_image, arena),
        terms(double(lookups.points) * lookups.batch / lookups.textures *
              (lookups.max_anisotropy | 1)),
        totals(arena.Take<unsigned long long>(gpu.deterministic ? pyramid.base_elements : 0)),
        subtotals(GpuSubtotals::For<T>(gpu, terms, 8 * terms * lookups.textures * pyramid.pitch,
                                       arena)) {}
};

}  // namespace

template <class T>
int64_t TextureImageGradScratch(const Gpu& gpu, const Lookups<T>& lookups) {
  Arena arena(nullptr);
  ImageGradScratch<T>(gpu, lookups, nullptr, arena);
  return arena.bytes();
}

template <class T>
void TextureImageGrad(const Gpu& gpu, const Lookups<T>& lookups, const T* grad, T* grad_image) {
  Arena arena(gpu.scratch);
  const ImageGradScratch<T> scratch(gpu, lookups, grad_image, arena);
  const PyramidScratch<T>& pyramid = scratch.pyramid;
  const auto launch = [&](auto kernel, int part, auto base, auto upper, int parts) {
    const LaunchPlan plan(lookups, part, 8);
    Launch(gpu, kernel, {plan.blocks, kThreads}, lookups, plan, pyramid.pitch, grad, base, upper,
           parts, scratch.subtotals);
  };
  const auto add_anyhow = [&](typename AnySums<T>::Mode mode, T* sums, int parts) {
    const AnySums<T> to = {{sums, scratch.totals, int64_t(4 * scratch.terms)}, mode};
    launch(lookups.kind == Kind::kCube ? ImageGradKernel<T, Kind::kCube, 1, true, AnySums<T>>
                                       : ImageGradKernel<T, Kind::kFlat, 1, true, AnySums<T>>,
           1, to, to, parts);
    return to.sums;
  };
  FillBytes(gpu, pyramid.base, pyramid.base_elements, 0);
  FillBytes(gpu, pyramid.upper, pyramid.upper_elements, 0);
  if (gpu.deterministic || !std::is_same_v<T, float>) {
    for (const Parts part : {kBase, kUpper}) {
      T* sums = part == kBase ? pyramid.base : pyramid.upper;
      const int64_t count = part == kBase ? pyramid.base_elements : pyramid.upper_elements;
      if (count == 0) continue;
      add_anyhow(gpu.deterministic ? AnySums<T>::kPeaks : AnySums<T>::kAtomic, sums, part);
      if (!gpu.deterministic) continue;
      FillBytes(gpu, scratch.totals, count, 0);
      Finish(gpu, add_anyhow(AnySums<T>::kFixedPoint, sums, part), count);
    }
  } else if constexpr (std::is_same_v<T, float>) {
    scratch.subtotals.Around(gpu, [&] {
      WithKind(lookups, [&](auto kind) {
        WithPartSize<T>(pyramid.pitch, [&](auto part) {
          using Sums = AtomicSums<T>;
          constexpr Kind kKind = decltype(kind)::value;
          launch(lookups.filter == Filter::kMipmap
                     ? ImageGradKernel<T, kKind, part.value, true, Sums>
                     : ImageGradKernel<T, kKind, part.value, false, Sums>,
                 part, Sums{pyramid.base}, Sums{pyramid.upper}, kBase | kUpper);
        });
      });
    });
  }
  RunLevels<false>(gpu, lookups, pyramid);
  pyramid.template Repitch<false>(gpu, pyramid.base, grad_image);
}

DIFFOPS_INSTANTIATE_IMAGE_GRAD(Gpu, float)
DIFFOPS_INSTANTIATE_IMAGE_GRAD(Gpu, double)

}  // namespace diffops::render::texture
