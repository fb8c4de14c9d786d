// The value's gradient on the GPU as a gather, after a counting sort of the corners by pixel. It is
// chosen for few queries, as in a decoder.
//
// Most of the time would go to clearing and converting pixels that few taps touch. So a block takes
// a band of one level's pixels, sorts all of that level's corners that fall in it, and writes each
// pixel once, with no atomics in global memory and no scratch.
#include "tf_ops/core/gpu/scan.cuh"
#include "tf_ops/sampling/gpu/arithmetic.cuh"
#include "tf_ops/sampling/gpu/backward.cuh"
#include "tf_ops/sampling/gpu/points.cuh"

namespace diffops::sampling {
namespace {

constexpr int kThreads = 512, kLargestBand = 4096;
constexpr int kMaxCorners = 1 << 15;  // On one level of a slice.

struct Plan {
  int lanes, log_lanes, band, corners;
  FastDivmod by_heads, by_bands;
};

template <class A>
struct Shared {
  Level* levels;
  int* ends;  // Of each pixel's corners, once they are sorted.
  Softmax<A>* softmax;
  A* shares;
  uint16_t* queries;

  DIFFOPS_INLINE Shared(const Sampling& s, const Plan& plan, SharedArena& arena)
      : levels(arena.Take<Level>(s.levels)),
        ends(arena.Take<int>(plan.band)),
        softmax(arena.Take<Softmax<A>>(s.softmax ? s.queries : 0)),
        shares(arena.Take<A>(plan.corners)),
        queries(arena.Take<uint16_t>(plan.corners)) {}
};

// Pixels [begin, end) of one level, and that level's points.
struct Band {
  Level level;
  int begin, end, first_point;
};

// The first bands are the last levels', which usually have the most corners to a pixel and so take
// longest. A band past the last is empty.
__device__ __forceinline__ Band FindBand(const Sampling& s, const Level* levels, int size,
                                         int number) {
  // Bad level shapes leave no level, but the pixels must still be cleared.
  if (levels[s.levels - 1].end() == 0)
    return {{0, 0, 0, 0}, number * size, min((number + 1) * size, s.pixels), 0};
  for (int i = s.levels - 1; i >= 0; --i) {
    const int begin = levels[i].start + number * size;
    if (begin < levels[i].end()) {
      return {levels[i], begin, min(begin + size, levels[i].end()),
              i ? levels[i - 1].end_point : 0};
    }
    number -= CeilDiv(levels[i].height * levels[i].width, size);
  }
  return {{0, 0, 0, 0}, 0, 0, 0};
}

template <class T, class Arithmetic, int kPack>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 8 ? 1 : 2)
    ValueGradByPixelsKernel(const __grid_constant__ Sampling s, const __grid_constant__ Plan plan,
                            SamplingInputs<T> in, SamplingGradients<T> out, const Wide<T>* peaks) {
  using A = Wide<T>;
  using Values = Pack<T, kPack>;
  SharedArena arena;
  const Shared<A> shared(s, plan, arena);
  for (int i = threadIdx.x; i < plan.band; i += blockDim.x) shared.ends[i] = 0;
  DescribeLevels(s, shared.levels);
  int example = blockIdx.x;
  const int head = plan.by_heads.Divmod(example);
  const Band band = FindBand(s, shared.levels, plan.band, plan.by_bands.Divmod(example));
  if (band.begin >= band.end) return;
  const Slice slice(s, example, head);
  const Arithmetic arithmetic(s, peaks, int64_t{example} * s.heads + head);
  if (s.softmax)
    FindNormalisers(s, in, s.queries, shared.softmax, [&](int i) { return slice.Item(s, i); });

  // Calls body(points, point, query, tap) for each of the level's taps.
  const unsigned level_points = band.level.end_point - band.first_point,
                 size = band.end - band.begin;
  const auto for_each_tap = [&](auto body) {
    const float inverse = Reciprocal(float(level_points));
#pragma unroll 2
    for (int i = threadIdx.x; i < s.queries * level_points; i += blockDim.x) {
      const int rank = (i + 0.5f) * inverse, point = band.first_point + i - rank * level_points;
      // Spelled out: in a conditional, nvcc 13.0 leaves unnamed members uninitialised.
      const Query query = s.windowed ? QueryAt(s, shared.levels, rank) : Query{rank, 0, 0};
      const Points<T> points(s, in, slice.Item(s, query.index));
      body(points, point, query.index, points.Place(point, band.level, query));
    }
  };
  for_each_tap([&](const Points<T>&, int, int, const PlacedTap<A>& tap) {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      if (const unsigned at = tap.Pixel(k) - band.begin; at < size && tap.Inside(k))
        atomicAdd(shared.ends + at, 1);
    }
  });
  __syncthreads();
  ExclusiveSumInPlace(shared.ends, (size + 3) & ~3);
  __syncthreads();
  for_each_tap([&](const Points<T>& points, int point, int query, const PlacedTap<A>& tap) {
    const A weight = arithmetic.ScaleShare(
        points.Weight(point, s.softmax ? shared.softmax[query] : Softmax<A>{0, 1}));
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      if (const unsigned at = tap.Pixel(k) - band.begin; at < size && tap.Inside(k)) {
        const int place = atomicAdd(shared.ends + at, 1);
        shared.shares[place] = tap.Share(k, weight), shared.queries[place] = query;
      }
    }
  });
  __syncthreads();

  const int stride_bytes = s.pixel_stride() * sizeof(T);
  for (int channel = (threadIdx.x & (plan.lanes - 1)) * kPack; channel < s.channels;
       channel += plan.lanes * kPack) {
    const T* grads = out.output + slice.first_item * s.channels + channel;
    T* results = out.value + slice.first_value + channel;
    for (int at = threadIdx.x >> plan.log_lanes; at < size; at += blockDim.x >> plan.log_lanes) {
      typename Arithmetic::Sum sums[kPack] = {};
      const int end = shared.ends[at];
      // Loads go out several at a time, since each is a trip to L2.
      constexpr int kBatch = 4;
      for (int first = at ? shared.ends[at - 1] : 0; first < end; first += kBatch) {
        Values grad[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          grad[i] = {};
          if (first + i < end)
            grad[i] = Values::Load(RowOf(grads, shared.queries[first + i], stride_bytes));
        }
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          if (first + i >= end) break;
          const A share = shared.shares[first + i];
#pragma unroll
          for (int c = 0; c < kPack; ++c)
            Arithmetic::Add(sums[c], share, arithmetic.ScaleGrad(grad[i][c]));
        }
      }
      A result[kPack];
#pragma unroll
      for (int c = 0; c < kPack; ++c) result[c] = arithmetic.Result(sums[c]);
      Values::Store(RowOf(results, band.begin + at, stride_bytes), result);
    }
  }
}

}  // namespace

template <class T>
bool ValueGradByPixels(const Gpu& gpu, const Sampling& s, SamplingInputs<T> in,
                       SamplingGradients<T> out, const Wide<T>* peaks) {
  const int64_t corners = int64_t{4} * s.queries * s.most_points_per_level;
  if (corners > kMaxCorners) return false;
  Plan plan = {};
  plan.corners = corners, plan.band = std::min(CeilDiv(s.pixels, 4) * 4, kLargestBand);
  SharedArena arena;
  Shared<Wide<T>>(s, plan, arena);
  if (arena.bytes > SharedBytesLimit()) return false;

  // The host cannot see the level shapes, but each level adds at most one partial band.
  const int bands = CeilDiv(s.pixels, plan.band) + s.levels - 1;
  plan.by_heads = FastDivmod(s.heads), plan.by_bands = FastDivmod(bands);
  WithPackCount<T>(s.channels, [&](auto pack) {
    plan.lanes = LanesFor(s.channels / pack), plan.log_lanes = CeilLog2(plan.lanes);
    const int work = std::max<int>(corners / 4, plan.band * plan.lanes / 4);
    const int threads = std::min(CeilDiv(work, kWarp) * kWarp, kThreads);
    WithArithmetic(peaks, [&](auto type) {
      Launch(gpu, ValueGradByPixelsKernel<T, typename decltype(type)::type, pack.value>,
             {s.slices() * bands, threads, arena.bytes}, s, plan, in, out, peaks);
    });
  });
  return true;
}

#define DIFFOPS_DEFINE(T)                                                         \
  template bool ValueGradByPixels(const Gpu&, const Sampling&, SamplingInputs<T>, \
                                  SamplingGradients<T>, const Wide<T>*);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::sampling
