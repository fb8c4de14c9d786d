// Texture lookups and their gradients on the GPU.
#include <limits>

#include "tf_ops/core/spills.cuh"
#include "tf_ops/core/sums.cuh"
#include "tf_ops/texture/texture.h"

namespace diffops {
namespace cuda {
namespace {

__device__ __forceinline__ float Log2(float x) { return __log2f(x); }
__device__ __forceinline__ double Log2(double x) { return log2(x); }

template <class T>
__device__ __forceinline__ T PowerOfTwo(T exponent) {
  return __int_as_float((int(exponent) + 127) << 23);
}

#include "tf_ops/texture/lookup_formulas.h"

// One point's quad, as offsets in its level.
template <class T>
struct Taps {
  int64_t at[2][2];  // By row, then column.
  T right, up;

  DIFFOPS_INLINE Taps(const Quad<T>& quad, int64_t channels) : right(quad.right), up(quad.up) {
    DIFFOPS_UNROLL
    for (int n = 0; n < 4; ++n) {
      const unsigned texel =
          unsigned(int(quad.row[n / 2])) * int(quad.width) + int(quad.column[n % 2]);
      at[n / 2][n % 2] = texel * channels;
    }
  }

  DIFFOPS_INLINE T Weight(int row, int column) const {
    return (row ? up : 1 - up) * (column ? right : 1 - right);
  }

  // `level` points to one channel.
  DIFFOPS_INLINE Blend<T> Read(const T* level) const {
    return Bilinear<T>({{level[at[0][0]], level[at[0][1]]}, {level[at[1][0]], level[at[1][1]]}},
                       right, up);
  }
};

constexpr int kThreads = 256;

// How a launch shares out the points. A point's lanes take turns at its channels.
struct Split {
  int lanes_log, turns;  // A thread takes a point in each turn.
  int64_t blocks;
  Divisor blocks_per_image;

  template <class T>
  explicit Split(const Lookups<T>& lookups, int channels_of_a_lane = 4, int most_turns = 1)
      : lanes_log(std::min(CeilLog2(CeilDiv(lookups.channels, channels_of_a_lane)), 5)) {
    const int64_t threads = lookups.points << lanes_log;
    turns = std::clamp<int64_t>(std::min(lookups.batch * threads / (1 << 19), threads / kThreads),
                                1, most_turns);
    const int64_t per_image = CeilDiv(threads, kThreads * turns);
    blocks = lookups.batch * per_image, blocks_per_image = Divisor(per_image);
  }
};

template <class T>
struct Thread {
  int image, first_channel, channel_step;
  bool exists;
  int64_t in_image, in_batch;

  __device__ __forceinline__ Thread(const Lookups<T>& lookups, Split split, int turn = 0)
      : image(blockIdx.x) {
    const int64_t index =
        (int64_t{split.blocks_per_image.Split(image)} * split.turns + turn) * kThreads +
        threadIdx.x;
    channel_step = 1 << split.lanes_log, first_channel = threadIdx.x & (channel_step - 1);
    exists = index >> split.lanes_log < lookups.points;
    in_image = exists ? index >> split.lanes_log : 0, in_batch = image * lookups.points + in_image;
  }

  __device__ __forceinline__ Point<T> Load(const Lookups<T>& lookups) const {
    struct alignas(2 * sizeof(T)) Two {
      T u, v;
    };
    const Two uv = reinterpret_cast<const Two*>(lookups.uv[image])[in_image];
    Four<T> d = {};
    if (lookups.filter == Filter::kMipmap) {
      d = reinterpret_cast<const Four<T>*>(lookups.derivatives[image])[in_image];
    }
    return Point<T>(lookups, uv.u, uv.v, {{d.at[0], d.at[1]}, {d.at[2], d.at[3]}});
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    TextureKernel(const __grid_constant__ Lookups<T> lookups, Split split, Pyramid<const T> pyramid,
                  T* __restrict__ output) {
  const Thread<T> thread(lookups, split);
  if (!thread.exists) return;
  const Point<T> point = thread.Load(lookups);
  const bool blends = point.blend > 0;
  const Taps<T> fine(point.QuadOf(lookups, false), lookups.channels);
  const Taps<T> coarse = blends ? Taps<T>(point.QuadOf(lookups, true), lookups.channels) : fine;
  const T* __restrict__ below = pyramid.Level(lookups, thread.image, point.level);
  const T* __restrict__ above = pyramid.Level(lookups, thread.image, int(point.level) + blends);
  output += thread.in_batch * lookups.channels;
  for (int c = thread.first_channel; c < lookups.channels; c += thread.channel_step) {
    T value =
        lookups.filter == Filter::kNearest ? below[fine.at[0][0] + c] : fine.Read(below + c).value;
    if (blends) value = MulAdd(point.blend, coarse.Read(above + c).value - value, value);
    output[c] = point.valid ? value : 0;
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    UvGradKernel(const __grid_constant__ Lookups<T> lookups, Split split, Pyramid<const T> pyramid,
                 const T* __restrict__ grad, T* grad_uv, T* grad_derivatives) {
  const Thread<T> thread(lookups, split);
  const Point<T> point = thread.Load(lookups);
  const int levels = !point.valid || lookups.filter == Filter::kNearest ? 0
                     : point.blend > 0                                  ? 2
                                                                        : 1;
  T sums[3] = {};  // To u, to v and to the blend.
  for (int coarser = 0; coarser < levels; ++coarser) {
    const Quad<T> quad = point.QuadOf(lookups, coarser);
    const Taps<T> taps(quad, lookups.channels);
    const T* level = pyramid.Level(lookups, thread.image, int(point.level) + coarser);
    const T weight = coarser ? point.blend : 1 - point.blend;
    for (int c = thread.first_channel; c < lookups.channels; c += thread.channel_step) {
      const T g = grad[thread.in_batch * lookups.channels + c];
      const auto [value, rightwards, upwards] = taps.Read(level + c);
      sums[0] += g * rightwards * (weight * quad.width);
      sums[1] += g * upwards * (weight * quad.height);
      if (levels == 2) sums[2] += coarser ? g * value : -g * value;
    }
  }
  for (int step = 1; step < thread.channel_step; step *= 2) {
#pragma unroll
    for (T& sum : sums) sum += __shfl_xor_sync(kAllLanes, sum, step);
  }
  if (!thread.exists || thread.first_channel) return;
  grad_uv[2 * thread.in_batch] = sums[0], grad_uv[2 * thread.in_batch + 1] = sums[1];
  if (lookups.filter != Filter::kMipmap) return;
  Four<T> four;
#pragma unroll
  for (int n = 0; n < 4; ++n) four.at[n] = sums[2] * point.level_slope[n / 2][n % 2];
  reinterpret_cast<Four<T>*>(grad_derivatives)[thread.in_batch] = four;
}

enum Parts { kBase = 1, kUpper = 2 };

// A thread's terms for four texels, which it holds for as long as its points stay on them.
// Otherwise the atomics of a magnified texture would queue for a few addresses.
template <class T>
struct Held {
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
  __device__ __forceinline__ void Spill(SumsOf sums_of, const GpuSpills& spills) const {
    if constexpr (std::is_same_v<decltype(sums_of(0)), AtomicSums<float>>) {
#pragma unroll
      for (int n = 0; level >= 0 && n < 4; ++n) spills.Take(sums_of(level).sums + at[n]);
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
    ImageGradKernel(const __grid_constant__ Lookups<T> lookups, Split split,
                    const T* __restrict__ grad, Sums base, Sums upper, int parts,
                    const __grid_constant__ GpuSpills spills) {
  const Thread<T> first(lookups, split);
  for (int c = first.first_channel; c < lookups.channels; c += first.channel_step) {
    const auto sums_of = [&](int level) {
      return (level ? upper : base).From(lookups.Start(first.image, level) + c);
    };
    Held<T> held[2];
    // The turn after which this thread spills, if it has so many.
    const unsigned spilling =
        spills.on() ? (RandomBits() + threadIdx.x * split.turns) % kSpillPeriod : ~0u;
#pragma unroll 1
    for (int turn = 0; turn < split.turns; ++turn) {
      const Thread<T> thread(lookups, split, turn);
      const T g = thread.exists ? grad[thread.in_batch * lookups.channels + c] : 0;
      const Point<T> point = thread.Load(lookups);
      if (g == 0 || !point.valid) continue;
#pragma unroll
      for (int coarser = 0; coarser < 2; ++coarser) {
        const int level = int(point.level) + coarser;
        if (coarser > (point.blend > 0) || !(parts & (level ? kUpper : kBase))) continue;
        held[coarser].Add(level, Taps<T>(point.QuadOf(lookups, coarser), lookups.channels),
                          g * (coarser ? point.blend : 1 - point.blend), sums_of);
      }
      if (turn == spilling) held[0].Spill(sums_of, spills), held[1].Spill(sums_of, spills);
    }
    held[0].Flush(sums_of), held[1].Flush(sums_of);
  }
}

// A thread for each number of one level of every texture. With kUpwards it is made from the level
// below, and otherwise it gains the gradient of the level above.
template <class T, bool kUpwards>
__global__ void __launch_bounds__(kThreads)
    LevelKernel(const __grid_constant__ Lookups<T> lookups, int level, Divisor blocks_per_row,
                Divisor by_height, Pyramid<T> pyramid) {
  const Levels& levels = lookups.levels;
  int image = blockIdx.x;
  const int64_t in_row = int64_t{blocks_per_row.Split(image)} * kThreads + threadIdx.x;
  const int y = by_height.Split(image);
  const int64_t row_size = int64_t{levels.width(level)} * lookups.channels;
  if (in_row >= row_size) return;
  const int x = in_row >> 32 ? in_row / lookups.channels : unsigned(in_row) / lookups.channels;
  const T* from = pyramid.Level(lookups, image, kUpwards ? level - 1 : level + 1) + in_row -
                  int64_t{x} * lookups.channels;
  T* to = pyramid.Level(lookups, image, level) + y * row_size + in_row;
  T sum = kUpwards ? 0 : *to;
  const auto add = [&](int64_t texel, T weight) { sum += weight * from[texel * lookups.channels]; };
  kUpwards ? ForEachFinerTexel<T>(levels, level, x, y, add)
           : ForEachCoarserTexel<T>(levels, level, x, y, add);
  *to = sum;
}

template <bool kUpwards, class T>
void RunLevel(const Gpu& gpu, const Lookups<T>& lookups, int level, Pyramid<T> pyramid) {
  const int height = lookups.levels.height(level);
  const int64_t per_row =
      CeilDiv(int64_t{lookups.levels.width(level)} * lookups.channels, kThreads);
  Launch(gpu, LevelKernel<T, kUpwards>, {lookups.textures * height * per_row, kThreads}, lookups,
         level, Divisor(per_row), Divisor(height), pyramid);
}

template <class T>
Pyramid<const T> BuildPyramid(const Gpu& gpu, const Lookups<T>& lookups, const T* image) {
  const Pyramid<T> pyramid = {const_cast<T*>(image), static_cast<T*>(gpu.scratch)};
  for (int level = 1; level < lookups.levels.count; ++level) {
    RunLevel<true>(gpu, lookups, level, pyramid);
  }
  return {image, pyramid.upper};
}

template <class T>
struct ImageGradScratch {
  T* upper;
  unsigned long long* totals;  // Of the base, and then of the levels above it.
  GpuSpills spills;

  ImageGradScratch(const Gpu& gpu, const Lookups<T>& lookups, Arena& arena)
      : upper(arena.Take<T>(lookups.upper_elements())),
        totals(arena.Take<unsigned long long>(gpu.deterministic ? lookups.base_elements() : 0)),
        spills(GpuSpills::For<T>(gpu, double(lookups.points) * lookups.batch / lookups.textures,
                                 8.0 * lookups.points * lookups.batch * lookups.channels, arena)) {}
};

}  // namespace
}  // namespace cuda

template <class T>
void Texture(const Gpu& gpu, const Lookups<T>& lookups, const T* image, T* output) {
  const cuda::Split split(lookups);
  Launch(gpu, cuda::TextureKernel<T>, {split.blocks, cuda::kThreads}, lookups, split,
         cuda::BuildPyramid(gpu, lookups, image), output);
}

template <class T>
void TextureUvGrad(const Gpu& gpu, const Lookups<T>& lookups, const T* image, const T* grad,
                   T* grad_uv, T* grad_derivatives) {
  const cuda::Split split(lookups);
  Launch(gpu, cuda::UvGradKernel<T>, {split.blocks, cuda::kThreads}, lookups, split,
         cuda::BuildPyramid(gpu, lookups, image), grad, grad_uv, grad_derivatives);
}

template <class T>
int64_t TextureImageGradScratch(const Gpu& gpu, const Lookups<T>& lookups) {
  Arena arena(nullptr);
  cuda::ImageGradScratch<T>(gpu, lookups, arena);
  return arena.bytes();
}

template <class T>
void TextureImageGrad(const Gpu& gpu, const Lookups<T>& lookups, const T* grad, T* grad_image) {
  using namespace cuda;
  Arena arena(gpu.scratch);
  const ImageGradScratch<T> scratch(gpu, lookups, arena);
  const Split split(lookups, 1, 32);
  const auto add = [&](auto base, auto upper, int parts) {
    Launch(gpu, ImageGradKernel<T, decltype(base)>, {split.blocks, kThreads}, lookups, split, grad,
           base, upper, parts, scratch.spills);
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
    scratch.spills.Around(
        gpu, [&] { add(AtomicSums<T>{grad_image}, AtomicSums<T>{scratch.upper}, kBase | kUpper); });
  }
  for (int level = lookups.levels.count - 2; level >= 0; --level) {
    RunLevel<false>(gpu, lookups, level, Pyramid<T>{grad_image, scratch.upper});
  }
}

DIFFOPS_INSTANTIATE_LOOKUPS(Gpu, float)
DIFFOPS_INSTANTIATE_IMAGE_GRAD(Gpu, float)
DIFFOPS_INSTANTIATE_LOOKUPS(Gpu, double)
DIFFOPS_INSTANTIATE_IMAGE_GRAD(Gpu, double)

}  // namespace diffops
