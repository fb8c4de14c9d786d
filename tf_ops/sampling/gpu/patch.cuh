// Sorts the corners of a patch of one slice's queries by pixel, in shared memory.
//
// An atomic for every corner of the value's gradient would be bound by L2. Sorted, a pixel's run of
// corners is summed in registers and spends one. The sort's key is a hash; a collision only
// shortens runs.
#pragma once

#include "tf_ops/core/gpu/atomic_sums.cuh"
#include "tf_ops/core/gpu/scan.cuh"
#include "tf_ops/core/gpu/subtotals.cuh"
#include "tf_ops/sampling/gpu/lane_channels.cuh"
#include "tf_ops/sampling/gpu/points.cuh"

namespace diffops::sampling {

constexpr int kPatchThreads = 512, kTapsPerThread = 2, kPatchesAtOnce = 2;
// Corners that are outside are counted in spare slots after these, which saves a branch.
constexpr int kSlots = 4096;
// A pass adds to a pixel at most once for each group of lanes, of which there are about a hundred.
constexpr int kPassesPerSubtotal = 32;

template <class A>
struct alignas(2 * sizeof(A)) Corner {
  A share;
  unsigned key;  // The pixel, above the query's place in the patch.
};

struct PatchPlan {
  int row_fours;  // A block's channels, in fours. It is a power of two.
  int patch_queries, query_bits, pass_points;
  unsigned query_mask;
  bool stashes;  // Whether there is room for a number at each point.
  int shared_bytes, row_bytes, value_row_bytes;  // A row is a pixel of the sums or of the value.
  FastDivmod by_pass_points, by_chunks, by_patches, by_slices;
  int64_t first_slice;
  bool sums_like_value;  // Laid out as the value, not as [slice - first_slice, S, D].
  GpuSubtotals subtotals;

  int64_t Blocks() const {
    return int64_t{by_slices.value()} * by_patches.value() * by_chunks.value();
  }
};

template <class A>
struct PatchMemory {
  SharedArena arena;
  int* counts;
  Four<A>* grads;  // [patch_queries + 1, row_fours]
  Corner<A>* corners;
  Level* levels;
  Query* queries;
  Softmax<A>* softmax;
  A* stashed;

  DIFFOPS_INLINE PatchMemory(const Sampling& s, const PatchPlan& plan)
      : counts(arena.Take<int>(kSlots + kWarp)),
        grads(arena.Take<Four<A>>((plan.patch_queries + 1) * plan.row_fours)),
        corners(arena.Take<Corner<A>>(4 * plan.patch_queries * plan.pass_points + 8)),
        levels(arena.Take<Level>(s.levels)),
        queries(arena.Take<Query>(plan.patch_queries)),
        softmax(arena.Take<Softmax<A>>(plan.patch_queries)),
        stashed(arena.Take<A>(plan.stashes ? plan.patch_queries * s.points : 0)) {}
};

// For blocks that take at most `channels` channels. The caller says which slices, and where.
template <class A>
PatchPlan PlanPatches(const Sampling& s, int channels, bool stashes) {
  PatchPlan plan = {LanesFor(CeilDiv(std::min(s.channels, channels), 4))};
  // A pass takes about one level's points, since only they can share pixels.
  const int level_points = CeilDiv(s.points, s.levels);
  plan.pass_points = CeilDiv(level_points, CeilDiv(level_points, 16));
  plan.query_bits = std::min(10, 32 - CeilLog2(s.pixels));
  plan.patch_queries = std::min(
      {kPatchThreads * kTapsPerThread / plan.pass_points, 1 << plan.query_bits, s.queries});
  plan.query_mask = (1u << plan.query_bits) - 1, plan.stashes = stashes;
  const int limit = SharedBytesLimit() > 160 * 1024 ? SharedBytesLimit() / kPatchesAtOnce - 1024
                                                    : SharedBytesLimit();
  while ((plan.shared_bytes = PatchMemory<A>(s, plan).arena.bytes) > limit) {
    plan.patch_queries = plan.patch_queries * 3 / 4;
  }
  plan.by_patches = FastDivmod(CeilDiv(s.queries, plan.patch_queries));
  plan.by_pass_points = FastDivmod(plan.pass_points);
  plan.by_chunks = FastDivmod(CeilDiv(s.channels, channels));
  return plan;
}

// A block's view of its patch. All its threads make it.
template <class T>
struct Patch {
  using A = Wide<T>;
  const Sampling& s;
  const PatchPlan& plan;
  const SamplingInputs<T>& in;
  const PatchMemory<A> shared;
  int first_channel, in_round, queries;
  int64_t number;  // Of the slice.
  Slice slice;

  __device__ __forceinline__ Patch(const Sampling& s, const PatchPlan& plan,
                                   const SamplingInputs<T>& in)
      : s(s), plan(plan), in(in), shared(s, plan), slice(s, 0, 0) {
    ClearCounts();
    DescribeLevels(s, shared.levels);
    int patch = blockIdx.x;
    first_channel = plan.by_chunks.Divmod(patch) * 4 * plan.row_fours;
    // Blocks that run together take one slice, whose sums then stay in L2.
    const int first_rank = plan.by_patches.Divmod(patch) * plan.patch_queries;
    in_round = patch, number = plan.first_slice + in_round;
    slice = Slice(s, number / s.heads, number % s.heads);
    queries = min(plan.patch_queries, s.queries - first_rank);
    for (int i = threadIdx.x; i < queries; i += blockDim.x) {
      shared.queries[i] = QueryAt(s, shared.levels, first_rank + i);
      for (int p = 0; p < min(s.points, 32); p += 8) PointsOf(i).Prefetch(p);
    }
    __syncthreads();
  }

  __device__ __forceinline__ int64_t Item(int i) const {
    return slice.Item(s, shared.queries[i].index);
  }
  __device__ __forceinline__ Points<T> PointsOf(int i) const { return {s, in, Item(i)}; }

  __device__ __forceinline__ A Weight(int i, A given) const {
    if (!s.softmax) return given;
    const Softmax<A> softmax = shared.softmax[i];
    return Exp(given - softmax.greatest) * softmax.scale;
  }

  template <class Sum>
  __device__ __forceinline__ Sum* SumsIn(Sum* all) const {
    return all +
           (plan.sums_like_value ? slice.first_value : int64_t{in_round} * s.pixels * s.channels);
  }

  // Fills `grads` with read(an item's gradient, the four's place in the row), and `softmax`.
  template <class Read>
  __device__ __forceinline__ void LoadItems(const T* grad_output, Read read) const {
    const int place = threadIdx.x & (plan.row_fours - 1), shift = 31 - __clz(plan.row_fours);
#pragma unroll 4
    for (int i = threadIdx.x >> shift; i < queries; i += kPatchThreads >> shift) {
      shared.grads[i * plan.row_fours + place] = read(grad_output + Item(i) * s.channels, place);
    }
    if (s.softmax) FindNormalisers(s, in, queries, shared.softmax, [&](int i) { return Item(i); });
  }

  // Whether this thread has a `t`th tap in a pass. Its query and point exist even if it has not.
  __device__ __forceinline__ bool HasTap(int t, int first_point, int& i, int& point) const {
    i = FreshThreadIndex() + t * kPatchThreads;
    point = first_point + plan.by_pass_points.Divmod(i);
    const bool has = i < queries && point < s.points;
    i = min(i, queries - 1), point = min(point, s.points - 1);
    return has;
  }

  // Now and then takes a subtotal of the pixel of one of a pass's `count` sorted corners. `sums`
  // are the slice's.
  __device__ __forceinline__ void TakeSubtotals(int count, float* sums) const {
    if (!plan.subtotals.on() || FreshThreadIndex() >= kWarp) return;
    const unsigned random = __shfl_sync(kAllLanes, RandomBits(), 0);
    if (random % kPassesPerSubtotal || count == 0) return;
    const unsigned key = shared.corners[random / kPassesPerSubtotal % count].key;
    float* row = RowOf(sums, key >> plan.query_bits, plan.row_bytes);
    const int end = min(first_channel + 4 * plan.row_fours, s.channels);
    for (int c = first_channel + FreshThreadIndex(); c < end; c += kWarp)
      plan.subtotals.Take(row + c);
  }

  __device__ __forceinline__ void ClearCounts() const {
#pragma unroll
    for (int i = 0; i < kSlots / 4; i += kPatchThreads)
      reinterpret_cast<int4*>(shared.counts)[i + threadIdx.x] = {};
  }

  // Replaces each count with the sum of term(count) over the slots before it, and returns the sum
  // over all. There is a barrier before and after.
  template <class Term>
  __device__ __forceinline__ int ScanCounts(Term term) const {
    constexpr int kFours = kSlots / 4 / kPatchThreads;
    Four<int>* own = reinterpret_cast<Four<int>*>(shared.counts) + FreshThreadIndex();
    Four<int> before[kFours];
    int sum = 0, total;
#pragma unroll
    for (int i = 0; i < kFours; ++i) {
      const Four<int> counts = own[i * kPatchThreads];
#pragma unroll
      for (int j = 0; j < 4; ++j) before[i].at[j] = sum, sum += term(counts.at[j]);
    }
    const int start = BlockExclusiveSum(sum, total);
#pragma unroll
    for (int i = 0; i < kFours; ++i) {
      const int (&at)[4] = before[i].at;
      own[i * kPatchThreads] = {start + at[0], start + at[1], start + at[2], start + at[3]};
    }
    return total;
  }
};

// The corners of a thread's taps in one pass, once each has been counted in its slot.
template <class T>
struct CountedTaps {
  using A = Wide<T>;
  Corner<A> corners[kTapsPerThread][4];
  int slots[kTapsPerThread][4], ranks[kTapsPerThread][4];

  // Shares are made from weigh(t, tap, weight).
  template <class Weigh>
  __device__ __forceinline__ CountedTaps(const Patch<T>& patch, int first_point, Weigh weigh) {
    const Sampling& s = patch.s;
    int queries[kTapsPerThread], points[kTapsPerThread];
    bool has[kTapsPerThread];
    A positions[kTapsPerThread][2], weights[kTapsPerThread];
#pragma unroll
    for (int t = 0; t < kTapsPerThread; ++t) {
      has[t] = patch.HasTap(t, first_point, queries[t], points[t]);
      const int64_t at = patch.PointsOf(queries[t]).first + points[t];
      Read<T>(patch.in.positions, at, positions[t]);
      weights[t] = ReadOne<T>(patch.in.weights, at);
    }
#pragma unroll
    for (int t = 0; t < kTapsPerThread; ++t) {
      const int i = queries[t], level = LevelOf(patch.shared.levels, points[t]);
      const PlacedTap<A> tap(s, Frames<A>(s, patch.shared.levels[level], points[t]),
                             patch.shared.queries[i], positions[t]);
      const A weight = weigh(t, tap, patch.Weight(i, weights[t]));
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        // An odd stride spreads a column over the banks.
        const unsigned hash = tap.column[k % 2] + 71u * tap.row[k / 2] + 1637u * level;
        slots[t][k] = has[t] && tap.Inside(k) ? hash % kSlots : kSlots + threadIdx.x % kWarp;
        ranks[t][k] = atomicAdd(patch.shared.counts + slots[t][k], 1);
        corners[t][k] = {tap.Share(k, weight), unsigned(tap.Pixel(k)) << patch.plan.query_bits | i};
      }
    }
  }

  __device__ __forceinline__ bool Inside(int t, int k) const { return slots[t][k] < kSlots; }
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

template <class Numbers>
__device__ __forceinline__ auto FourOf(const Numbers& numbers) {
  return Four<decltype(numbers[0])>{numbers[0], numbers[1], numbers[2], numbers[3]};
}

}  // namespace diffops::sampling
