// The value's gradient on the GPU, for many queries.
//
// An atomic for every corner would be bound by L2. So a block takes a patch of one slice's queries,
// sorts their corners by pixel in shared memory, sums each pixel's run in registers, and spends one
// atomic a run. The sort's key is a hash; a collision only shortens runs.
#include "tf_ops/core/sums.cuh"
#include "tf_ops/sampling/arithmetic.cuh"
#include "tf_ops/sampling/backward.cuh"
#include "tf_ops/sampling/points.cuh"

namespace diffops::cuda {
namespace {

constexpr int kThreads = 512, kTapsPerThread = 2, kBlocksAtOnce = 2;
constexpr int kHashSide = 64, kSlots = kHashSide * kHashSide;
constexpr int kBlockChannels = 32;  // Each lane has 4.

template <class A>
struct alignas(2 * sizeof(A)) Corner {
  A share;
  unsigned key;  // The pixel, above the query's place in the patch.
};

struct Plan {
  int lanes, log_lanes, patch_queries, query_bits, pass_points, row_bytes;
  Divisor by_pass_points, by_chunks, by_slices;
  int64_t first_slice;
  bool sums_like_value;  // Laid out as the value, not as [slice - first_slice, S, D].
};

template <class A>
struct Shared {
  int* counts;
  Four<A>* grads;  // [patch_queries, lanes]
  Level* levels;
  Query* queries;
  Softmax<A>* softmax;
  Corner<A>* corners;

  DIFFOPS_INLINE Shared(const Sampling& s, const Plan& plan, SharedArena& arena)
      : counts(arena.Take<int>(kSlots)),
        grads(arena.Take<Four<A>>(plan.patch_queries * plan.lanes)),
        levels(arena.Take<Level>(s.levels)),
        queries(arena.Take<Query>(plan.patch_queries)),
        softmax(arena.Take<Softmax<A>>(plan.patch_queries)),
        corners(arena.Take<Corner<A>>(4 * plan.patch_queries * plan.pass_points)) {}
};

// With kWide a lane's channels are adjacent, for sm_90's four-wide atomics. Otherwise they are
// `lanes` apart, so that each atomic of the group fills whole sectors.
template <bool kWide, class Sum>
__device__ __forceinline__ void AddToRow(Sum* to, const Sum (&sums)[4], int lanes,
                                         int channels_left) {
  if constexpr (kWide) {
    if (channels_left > 0) AtomicSums<Sum>{to}.AddFour(0, sums);
  } else {
    using Atomic = std::conditional_t<std::is_integral_v<Sum>, unsigned long long, Sum>;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i * lanes < channels_left)
        atomicAdd(InGlobal(reinterpret_cast<Atomic*>(to + i * lanes)), Atomic(sums[i]));
    }
  }
}

template <class T, class Arithmetic, bool kWide>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 8 ? 1 : kBlocksAtOnce)
    ValueGradByQueriesKernel(const __grid_constant__ Sampling s, const __grid_constant__ Plan plan,
                             SamplingInputs<T> in, const T* grad_output, const Wide<T>* peaks,
                             typename Arithmetic::Sum* all_sums) {
  using A = Wide<T>;
  using Sum = typename Arithmetic::Sum;
  SharedArena arena;
  const Shared<A> shared(s, plan, arena);
  const auto clear_counts = [&] {
    for (int i = threadIdx.x; i < kSlots / 4; i += blockDim.x)
      reinterpret_cast<int4*>(shared.counts)[i] = {};
  };
  clear_counts();
  DescribeLevels(s, shared.levels);

  int patch = blockIdx.x;
  const int first_channel = plan.by_chunks.Split(patch) * kBlockChannels;
  const int in_round = plan.by_slices.Split(patch);
  const int64_t number = plan.first_slice + in_round;
  const Slice slice(s, number / s.heads, number % s.heads);
  const Arithmetic arithmetic(s, peaks, number);
  const int first_rank = patch * plan.patch_queries;
  const int queries = min(plan.patch_queries, s.queries - first_rank);
  const int lane = threadIdx.x & (plan.lanes - 1), group = threadIdx.x >> plan.log_lanes;
  const int groups = blockDim.x >> plan.log_lanes;
  const int channel = first_channel + (kWide ? 4 * lane : lane);

  for (int i = threadIdx.x; i < queries; i += blockDim.x) {
    const Query query = shared.queries[i] = QueryAt(s, shared.levels, first_rank + i);
    const Points<T> points(s, in, slice.Item(s, query.index));
    for (int p = 0; p < min(s.points, 32); p += 8) points.Prefetch(p);
  }
  __syncthreads();
#pragma unroll 4
  for (int i = group; i < queries; i += groups) {
    const T* from = grad_output + slice.Item(s, shared.queries[i].index) * s.channels + channel;
    Four<A> grad = {};
    if constexpr (kWide) {
      if (channel < s.channels) {
        const auto pack = Pack<T, 4>::Stream(from);
        grad = {pack[0], pack[1], pack[2], pack[3]};
      }
    } else {
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        if (channel + c * plan.lanes < s.channels)
          grad.at[c] = arithmetic.ScaleGrad(Widen(from[c * plan.lanes]));
      }
    }
    shared.grads[i * plan.lanes + lane] = grad;
  }
  if (s.softmax) {
    FindNormalisers(s, in, queries, shared.softmax,
                    [&](int i) { return slice.Item(s, shared.queries[i].index); });
  }

  Sum* sums =
      all_sums + channel +
      (plan.sums_like_value ? slice.first_value : int64_t{in_round} * s.pixels * s.channels);
  for (int first_point = 0; first_point < s.points; first_point += plan.pass_points) {
    __syncthreads();
    // Count the corners of each slot, each learning its place among them.
    Corner<A> corners[kTapsPerThread][4] = {};
    int places[kTapsPerThread][4];  // Above the slot; negative for a corner outside.
#pragma unroll
    for (int t = 0; t < kTapsPerThread; ++t) {
      int i = threadIdx.x + t * blockDim.x;
      const int point = first_point + plan.by_pass_points.Split(i);
      places[t][0] = places[t][1] = places[t][2] = places[t][3] = -1;
      if (i >= queries || point >= s.points) continue;
      const Query query = shared.queries[i];
      const Points<T> points(s, in, slice.Item(s, query.index));
      const A weight = arithmetic.ScaleShare(
          points.Weight(point, s.softmax ? shared.softmax[i] : Softmax<A>{0, 1}));
      const int level = LevelOf(shared.levels, point);
      const PlacedTap<A> tap = points.Place(point, shared.levels[level], query);
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        if (!tap.Inside(k)) continue;
        // Rows are staggered, so that a column's slots fall in different banks.
        const unsigned x = tap.column[k % 2], y = tap.row[k / 2] + 23 * level;
        const int slot = y % kHashSide * kHashSide + (x + 7 * y) % kHashSide;
        places[t][k] = atomicAdd(shared.counts + slot, 1) * kSlots + slot;
        corners[t][k] = {tap.Share(k, weight), unsigned(tap.Pixel(k)) << plan.query_bits | i};
      }
    }
    __syncthreads();
    const int total = ExclusiveScan(shared.counts, kSlots);
    __syncthreads();
#pragma unroll
    for (int n = 0; n < 4 * kTapsPerThread; ++n) {
      const unsigned place = places[n / 4][n % 4];
      if (int(place) >= 0)
        shared.corners[shared.counts[place % kSlots] + place / kSlots] = corners[n / 4][n % 4];
    }
    __syncthreads();
    clear_counts();

    // An odd share keeps the groups of a warp in different banks.
    const int share = (total + groups - 1) / groups | 1;
    const int begin = group * share, end = min(begin + share, total);
    if (begin >= end) continue;
    const unsigned query_mask = (1u << plan.query_bits) - 1;
    const char* grads = reinterpret_cast<const char*>(shared.grads + lane);
    const int grad_bytes = plan.lanes * sizeof(Four<A>);
    unsigned current = shared.corners[begin].key;
    Sum sum[4] = {};
    const auto flush = [&] {
      AddToRow<kWide>(RowOf(sums, current >> plan.query_bits, plan.row_bytes), sum, plan.lanes,
                      s.channels - channel);
    };
    const auto grad_of = [&](Corner<A> corner) {
      return *reinterpret_cast<const Four<A>*>(grads + (corner.key & query_mask) * grad_bytes);
    };
    const auto add = [&](Corner<A> corner, const Four<A>& grad) {
      if ((corner.key ^ current) & ~query_mask) {
        flush();
        current = corner.key;
        sum[0] = sum[1] = sum[2] = sum[3] = 0;
      }
#pragma unroll
      for (int c = 0; c < 4; ++c) Arithmetic::Add(sum[c], corner.share, grad.at[c]);
    };
    int i = begin;
    for (; i + 4 <= end; i += 4) {
      Corner<A> next[4];
      Four<A> grad[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) next[j] = shared.corners[i + j], grad[j] = grad_of(next[j]);
#pragma unroll
      for (int j = 0; j < 4; ++j) add(next[j], grad[j]);
    }
#pragma unroll 1
    for (; i < end; ++i) add(shared.corners[i], grad_of(shared.corners[i]));
    flush();
  }
}

// Converts sums of [slices, S, D] into the value's gradient. A block takes `span` pixels of a
// slice.
template <class T, class Arithmetic, int kPack>
__global__ void __launch_bounds__(256)
    FinishKernel(const __grid_constant__ Sampling s, const __grid_constant__ Plan plan, int span,
                 Divisor by_channels, const Wide<T>* peaks, const typename Arithmetic::Sum* sums,
                 T* grad_value) {
  struct alignas(kPack * sizeof(*sums) < 16 ? kPack * sizeof(*sums) : 16) Sums {
    typename Arithmetic::Sum at[kPack];
  };
  int part = blockIdx.x;
  const int in_round = plan.by_slices.Split(part);
  const int64_t number = plan.first_slice + in_round, first = int64_t{part} * span;
  const Arithmetic arithmetic(s, peaks, number);
  sums += (int64_t{in_round} * s.pixels + first) * s.channels;
  grad_value += Slice(s, number / s.heads, number % s.heads).first_value + first * s.pixel_stride();
  const int count = min(int64_t{span}, s.pixels - first) * s.channels;
#pragma unroll 4
  for (int i = threadIdx.x * kPack; i < count; i += blockDim.x * kPack) {
    const Sums found = *reinterpret_cast<const Sums*>(sums + i);
    Wide<T> results[kPack];
#pragma unroll
    for (int c = 0; c < kPack; ++c) results[c] = arithmetic.Result(found.at[c]);
    int pixel = i;
    const int channel = by_channels.Split(pixel);
    Pack<T, kPack>::Store(RowOf(grad_value, pixel, s.pixel_stride() * sizeof(T)) + channel,
                          results);
  }
}

// Sums that cannot be kept in the result get a float32 copy of it, and if they are in fixed point
// 32 bytes a point more. The slices that fit make a round.
template <class Sum>
int64_t SlicesPerRound(const Sampling& s) {
  if (!std::is_integral_v<Sum>) return s.slices();
  const double elements = double(s.pixels) * s.channels, points = double(s.queries) * s.points;
  return std::clamp<double>(s.slices() * (4 * elements + 32 * points - 16) / (8 * elements), 1,
                            s.slices());
}

template <class Sum>
Sum* TakeSums(const Sampling& s, Arena& scratch) {
  return scratch.Take<Sum>(SlicesPerRound<Sum>(s) * s.pixels * s.channels);
}

template <class A>
Plan MakePlan(const Sampling& s, int& shared_bytes) {
  Plan plan = {LanesFor(CeilDiv(std::min(s.channels, kBlockChannels), 4))};
  plan.log_lanes = CeilLog2(plan.lanes);
  // A pass takes about one level's points, since only they can share pixels.
  const int level_points = CeilDiv(s.points, s.levels);
  plan.pass_points = CeilDiv(level_points, CeilDiv(level_points, 16));
  plan.query_bits = std::min(10, 32 - CeilLog2(s.pixels));
  plan.patch_queries =
      std::min({kThreads * kTapsPerThread / plan.pass_points, 1 << plan.query_bits, s.queries});
  for (;; plan.patch_queries = CeilDiv(plan.patch_queries, 2)) {
    SharedArena arena;
    Shared<A>(s, plan, arena);
    shared_bytes = arena.bytes;
    if (shared_bytes <= SharedBytesLimit() / (SharedBytesLimit() > 160 * 1024 ? kBlocksAtOnce : 1))
      break;
  }
  plan.by_pass_points = Divisor(plan.pass_points);
  plan.by_chunks = Divisor(CeilDiv(s.channels, kBlockChannels));
  return plan;
}

}  // namespace

template <class T>
void ReserveForValueGrad(const Sampling& s, bool deterministic, Arena& scratch) {
  if (deterministic) {
    TakeSums<long long>(s, scratch);
  } else if (sizeof(T) == 2) {
    TakeSums<float>(s, scratch);
  }
}

template <class T>
void ValueGradByQueries(const Gpu& gpu, const Sampling& s, SamplingInputs<T> in,
                        SamplingGradients<T> out, const Wide<T>* peaks, Arena scratch) {
  WithArithmetic(peaks, [&](auto type) {
    using Arithmetic = typename decltype(type)::type;
    using Sum = typename Arithmetic::Sum;
    constexpr bool kInPlace = std::is_same_v<Sum, T>;
    int shared_bytes;
    Plan plan = MakePlan<Wide<T>>(s, shared_bytes);
    plan.sums_like_value = kInPlace;
    plan.row_bytes = (kInPlace ? s.pixel_stride() : s.channels) * sizeof(Sum);
    auto kernel = ValueGradByQueriesKernel<T, Arithmetic, false>;
    if constexpr (std::is_same_v<Sum, float>) {
      if (s.channels % 4 == 0 && DeviceAttribute(cudaDevAttrComputeCapabilityMajor) >= 9) {
        kernel = ValueGradByQueriesKernel<T, Arithmetic, true>;
      }
    }
    Sum* sums = kInPlace ? reinterpret_cast<Sum*>(out.value) : TakeSums<Sum>(s, scratch);
    const int64_t per_round = SlicesPerRound<Sum>(s);
    for (plan.first_slice = 0; plan.first_slice < s.slices(); plan.first_slice += per_round) {
      const int64_t slices = std::min(per_round, s.slices() - plan.first_slice);
      plan.by_slices = Divisor(slices);
      FillBytes(gpu, sums, slices * s.pixels * s.channels, 0);
      const int64_t blocks =
          slices * CeilDiv(s.queries, plan.patch_queries) * CeilDiv(s.channels, kBlockChannels);
      Launch(gpu, kernel, {blocks, kThreads, shared_bytes}, s, plan, in, out.output, peaks, sums);
      if constexpr (!kInPlace) {
        WithPackCount<T>(s.channels, [&](auto pack) {
          const int span = CeilDiv(8192, s.channels);
          Launch(gpu, FinishKernel<T, Arithmetic, pack.value>,
                 {slices * CeilDiv(s.pixels, span), 256}, s, plan, span, Divisor(s.channels), peaks,
                 sums, out.value);
        });
      }
    }
  });
}

#define DIFFOPS_DEFINE(T)                                                          \
  template void ReserveForValueGrad<T>(const Sampling&, bool, Arena&);             \
  template void ValueGradByQueries(const Gpu&, const Sampling&, SamplingInputs<T>, \
                                   SamplingGradients<T>, const Wide<T>*, Arena);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::cuda
