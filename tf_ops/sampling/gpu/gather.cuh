// The shape of the two kernels that gather values at an item's taps.
//
// A group of lanes takes an item. Each lane places one tap and leaves it in shared memory; then the
// group visits those taps together, each lane loading 16 bytes of the channels. A block walks a run
// of one head's queries, which keeps their pixels in L1.
#pragma once

#include "tf_ops/sampling/gpu/lane_channels.cuh"
#include "tf_ops/sampling/gpu/points.cuh"

namespace diffops::sampling {

constexpr int kGatherThreads = 384, kTapsAtOnce = 2;
// Leaves a thread the registers to have two taps' loads in flight.
template <class T>
constexpr int kGatherBlocks = sizeof(T) == 8 ? 1 : 2;

struct GatherPlan {
  int lanes, log_lanes, queries_per_block;
  // Heads of at most 64 bytes go in pairs, which fill L1's lines and its banks.
  int log_heads;
  FastDivmod by_head_sets, by_runs;
  Grid grid;

  template <class T>
  GatherPlan(const Sampling& s, Type<T>, int packs) {
    lanes = std::max(LanesFor(packs), 4), log_lanes = CeilLog2(lanes);
    log_heads = s.heads % 2 == 0 && s.channels * sizeof(T) <= 64;
    const int64_t slice_sets = s.slices() >> log_heads;
    const int query_lanes = lanes << log_heads;
    // Runs are as long as they can be while every multiprocessor still has several.
    const int64_t wanted = 16 * DeviceAttribute(cudaDevAttrMultiProcessorCount);
    const int longest = std::clamp<int64_t>(slice_sets * s.queries / wanted, 32, 384);
    const int threads =
        std::min(kGatherThreads, CeilDiv(std::min(longest, s.queries) * query_lanes, 64) * 64);
    const int step = threads / query_lanes;
    queries_per_block = std::max(longest / step, 1) * step;
    const int runs = CeilDiv(s.queries, queries_per_block);
    by_head_sets = FastDivmod(s.heads >> log_heads), by_runs = FastDivmod(runs);
    const size_t bytes = s.levels * sizeof(Level) +
                         threads * (sizeof(Four<int>) + sizeof(Four<Wide<T>>)) +
                         queries_per_block * sizeof(Query);
    grid = {slice_sets * runs, threads, static_cast<int>(bytes)};
  }
};

// Calls body(plan, Type<LaneChannels>, lanes), the last as a constant. It is 0 for all but the
// usual sizes.
template <class T, class Body>
void WithGatherPlan(const Sampling& s, Body body) {
  // One channel a lane would take a second round, mostly empty.
  if (s.channels % 2 && s.channels > kWarp && s.channels < 2 * kWarp) {
    return body(GatherPlan(s, Type<T>(), 16), Type<LaneChannels<T, 4, 16>>(),
                std::integral_constant<int, 16>());
  }
  WithPackCount<T>(s.channels, [&](auto pack) {
    const GatherPlan plan(s, Type<T>(), s.channels / pack);
    const Type<LaneChannels<T, pack.value>> channels;
    if constexpr (pack.value > 2) {
      WithConstant<4, 8>(plan.lanes, [&](auto lanes) { body(plan, channels, lanes); });
    } else {
      body(plan, channels, std::integral_constant<int, 0>());
    }
  });
}

// A slice's value from a lane's channel on. A lane beyond the last channel repeats it.
template <class T>
struct LaneValue {
  const T* first;
  int left;

  template <class Values>
  __device__ __forceinline__ static LaneValue At(const Sampling& s, const T* slice, int channel) {
    channel = min(channel, Values::Last(s.channels));
    return {slice + channel, s.channels - channel};
  }
};

// A thread's view of its block's work. kLanes is 0 if it is not known at compile time.
template <class T, int kLanes>
struct Gatherer {
  using A = Wide<T>;
  // A lane reads this many points ahead, in one trip to memory.
  static constexpr int kHeld = kLanes ? 16 / kLanes : 2;

  const Sampling& s;
  const GatherPlan& plan;
  const int lane;
  Level* levels;
  Four<int>* pixels;
  Four<A>* numbers;
  Query* queries;

  __device__ __forceinline__ Gatherer(const Sampling& s, const GatherPlan& plan)
      : s(s), plan(plan), lane(threadIdx.x & (lanes() - 1)) {
    const int first = threadIdx.x / kWarp * kWarp + (threadIdx.x % kWarp >> log_lanes());
    SharedArena arena;
    levels = arena.Take<Level>(s.levels);
    pixels = arena.Take<Four<int>>(blockDim.x) + first;
    numbers = arena.Take<Four<A>>(blockDim.x) + first;
    queries = arena.Take<Query>(plan.queries_per_block);
    DescribeLevels(s, levels);
  }

  __device__ __forceinline__ int lanes() const { return kLanes ? kLanes : plan.lanes; }
  __device__ __forceinline__ int log_lanes() const {
    return kLanes ? CeilLog2(kLanes) : plan.log_lanes;
  }

  // The group's taps. Those of a warp's groups alternate, so that it reads them without conflicts.
  __device__ __forceinline__ Four<int>& Pixels(int tap) const {
    return pixels[tap * (kWarp >> log_lanes())];
  }
  __device__ __forceinline__ Four<A>& Numbers(int tap) const {
    return numbers[tap * (kWarp >> log_lanes())];
  }

  // Calls body(value, item, query, live) for each of the group's items, where `value` is the
  // slice's. A group that is not live repeats the last item, to
  // keep its warp whole, and must write nothing.
  template <class Body>
  __device__ __forceinline__ void ForEachItem(SamplingInputs<T> in, Body body) const {
    // Heads vary fastest, so that blocks that run together read the same rows of memory.
    int example = blockIdx.x;
    const int group = threadIdx.x >> log_lanes();
    const int head = plan.by_head_sets.Divmod(example) << plan.log_heads | group & plan.log_heads;
    const int begin = plan.by_runs.Divmod(example) * plan.queries_per_block;
    const int count = min(plan.queries_per_block, s.queries - begin);
    for (int i = threadIdx.x; i < count; i += blockDim.x)
      queries[i] = QueryAt(s, levels, begin + i);
    __syncthreads();
    const Slice slice(s, example, head);
    const int step = blockDim.x >> log_lanes() >> plan.log_heads;
    for (int i = group >> plan.log_heads; __any_sync(kAllLanes, i < count); i += step) {
      const Query query = queries[min(i, count - 1)];
      body(in.value + slice.first_value, slice.Item(s, query.index), query, i < count);
    }
  }

  // Has each lane place one of an item's taps, then calls body(point, count, frames, tap, weight),
  // until none is left. The group has `count` taps; a lane beyond them repeats the last point.
  template <class Body>
  __device__ __forceinline__ void ForEachRound(const Points<T>& points, const Query& query,
                                               Softmax<A>& softmax, Body body) const {
    const bool all_held = s.points <= kHeld * lanes();
    if (!all_held) softmax = points.Normaliser(lanes());
    for (int first = 0, level = 0; first < s.points;) {
      A position[kHeld][2], weight[kHeld];
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        const int64_t at = points.first + min(first + i * lanes() + lane, s.points - 1);
        Read<T>(points.in.positions, at, position[i]);
        weight[i] = ReadOne<T>(points.in.weights, at);
      }
      if (s.softmax) Normalise(all_held, softmax, weight);
#pragma unroll 1
      for (int round = 0; round < kHeld && first < s.points; ++round, first += lanes()) {
        const int point = min(first + lane, s.points - 1);
        const Frames<A> frames(s, levels[level = LevelOf(levels, point, level)], point);
        const PlacedTap<A> tap(s, frames, query, position[0]);
        __syncwarp();
        Pixels(lane) = {tap.Pixel(0), tap.Pixel(1), tap.Pixel(2), tap.Pixel(3)};
        body(first + lane, min(lanes(), s.points - first), frames, tap, weight[0]);
#pragma unroll
        for (int i = 1; i < kHeld; ++i) {
          position[i - 1][0] = position[i][0], position[i - 1][1] = position[i][1],
                       weight[i - 1] = weight[i];
        }
      }
    }
  }

  // Calls body(tap, values) with the four corners of each of the group's taps.
  template <class Values, int kAtOnce = kTapsAtOnce, class Body>
  __device__ __forceinline__ void VisitTaps(LaneValue<T> value, int count, Body body) const {
    const int stride_bytes = s.pixel_stride() * sizeof(T);
    const auto visit = [&](int first, auto taps) {
      Values values[taps.value][4];
#pragma unroll
      for (int i = 0; i < taps.value; ++i) {
        const Four<int> pixel = Pixels(first + i);
#pragma unroll
        for (int k = 0; k < 4; ++k)
          values[i][k] = Values::Load(RowOf(value.first, pixel.at[k], stride_bytes), value.left);
      }
      __syncwarp();  // Keeps the compiler from waiting for one load before it issues the next.
#pragma unroll
      for (int i = 0; i < taps.value; ++i) body(first + i, values[i]);
    };
    int first = 0;
#pragma unroll 1
    for (; first + kAtOnce <= count; first += kAtOnce)
      visit(first, std::integral_constant<int, kAtOnce>());
#pragma unroll 1
    for (; kAtOnce > 1 && first < count; ++first) visit(first, std::integral_constant<int, 1>());
  }

 private:
  // Turns held logits into weights. If they are all of the item's, finds `softmax` too.
  __device__ __forceinline__ void Normalise(bool all_held, Softmax<A>& softmax,
                                            A (&weight)[kHeld]) const {
    if (all_held) {
      A greatest = weight[0];
#pragma unroll
      for (int i = 1; i < kHeld; ++i) greatest = Max(greatest, weight[i]);
      softmax.greatest = AcrossGroup(greatest, lanes(), [](A a, A b) { return Max(a, b); });
    }
    A total = 0;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      weight[i] = Exp(weight[i] - softmax.greatest);
      if (i * lanes() + lane < s.points) total += weight[i];
    }
    if (all_held)
      softmax.scale = Reciprocal(AcrossGroup(total, lanes(), [](A a, A b) { return a + b; }));
#pragma unroll
    for (int i = 0; i < kHeld; ++i) weight[i] *= softmax.scale;
  }
};

}  // namespace diffops::sampling
