// All three gradients in one segmented reduction over sorted corners (patch.cuh). It is chosen for
// many queries from sm_90 on, with 9 to 64 channels, unless the type is float64 or ops must be
// deterministic.
//
// A group of lanes takes a *segment* at a time: up to four corners on one pixel. It reads the
// pixel's value once, and each corner's output gradient once for both the pixel's sum and the
// corner's dot.
#include "tf_ops/core/gpu/atomic_sums.cuh"
#include "tf_ops/core/gpu/mma.cuh"
#include "tf_ops/sampling/gpu/backward.cuh"
#include "tf_ops/sampling/gpu/patch.cuh"

namespace diffops::sampling {
namespace {

[[maybe_unused]] constexpr int kSegment = 4;
constexpr int kNowhere = 0xffff;

template <class T>
__device__ __forceinline__ T& SharedAt(unsigned address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

// A row is 2 * kLanes fours of channels, of which a lane takes two.
template <class T, int kLanes, bool kWide>
using Channels = LaneChannels<T, 4, kWide ? 1 : kLanes>;

// Adds corners [begin, end) to the value's gradient, and replaces each share with the corner's dot.
template <int kLanes, bool kWide, class T>
__device__ __forceinline__ void SumSegments(const Patch<T>& patch, int begin, int end,
                                            float* sums) {
  using Row = Channels<T, kLanes, kWide>;
  constexpr int kCorner = sizeof(Corner<float>), kHalf = 16 * kLanes;
  const Sampling& s = patch.s;
  const PatchPlan& plan = patch.plan;
  // Neighbouring groups start at different halves of a row, which lie in different banks.
  const unsigned four = FreshThreadIndex() % (2 * kLanes), lane = four % kLanes;
  const int channel = Row::First(four), to_other = four < kLanes ? 4 * kLanes : -4 * kLanes;
  const int left[2] = {s.channels - channel, s.channels - channel - to_other};
  const unsigned grads = SharedAddress(patch.shared.grads + four);
  const T* value = patch.in.value + patch.slice.first_value + channel;
  sums += channel;
  unsigned at = SharedAddress(patch.shared.corners + begin);
  const unsigned last = SharedAddress(patch.shared.corners + end);
  float sum[2][4] = {};
  Row pixel[2];
  const auto load_pixel = [&](unsigned key) {
    const T* row = RowOf(value, key >> plan.query_bits, plan.value_row_bytes);
#pragma unroll
    for (int h = 0; h < 2; ++h) pixel[h] = Row::LoadIfAny(row + h * to_other, left[h]);
  };
  load_pixel(at < last ? SharedAt<Corner<float>>(at).key : 0);
  while (__any_sync(kAllLanes, at < last)) {
    const unsigned start = at, key = SharedAt<Corner<float>>(start).key;
    const auto same_pixel = [&](unsigned other) { return ((other ^ key) & ~plan.query_mask) == 0; };
    float dots[kSegment] = {};
    bool taken = true;
#pragma unroll
    for (int j = 0; j < kSegment; ++j) {
      const bool own = start + j * kCorner < last;
      Corner<float> corner = {};
      if (own) corner = SharedAt<Corner<float>>(start + j * kCorner);
      taken &= own & (j == 0 || same_pixel(corner.key));
      at += taken ? kCorner : 0;
      const float share = taken ? corner.share : 0;
      const unsigned row =
          grads + (taken ? corner.key & plan.query_mask : plan.patch_queries) * (2 * kHalf);
      float halves[2] = {};  // Apart, so that the dot is the same whichever comes first.
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const Four<float> grad = SharedAt<Four<float>>(row + h * 4 * to_other);
#pragma unroll
        for (int c = 0; c < 4; ++c)
          sum[h][c] += share * grad.at[c], halves[h] += pixel[h][c] * grad.at[c];
      }
      dots[j] = halves[0] + halves[1];
    }
    if (const unsigned next = SharedAt<Corner<float>>(at).key;
        start < last && !(at < last && same_pixel(next))) {
      if (at < last) load_pixel(next);
      float* row = RowOf(sums, key >> plan.query_bits, plan.row_bytes);
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        AddToRow<kWide>(row + h * to_other, sum[h], kLanes, left[h]);
        sum[h][0] = sum[h][1] = sum[h][2] = sum[h][3] = 0;
      }
    }
    __syncwarp();  // The shares have been read.
    const auto keep = [&](int j, float dot) {
      if (start + j * kCorner < at) SharedAt<Corner<float>>(start + j * kCorner).share = dot;
    };
    if constexpr (kLanes >= 4) {
      keep(lane, SumFourAcrossGroup(dots, kLanes));
    } else {
      keep(lane, TradeSums(dots[0], dots[1], 1)), keep(2 + lane, TradeSums(dots[2], dots[3], 1));
    }
  }
}

// What a thread remembers of a tap while its corners are summed.
struct SortedTap {
  ushort4 places;
  float right, down, weight;
};

// Sorts a pass's corners, and shares them evenly by segments. Group g takes those from starts[g] to
// the next group's start.
template <int kGroups, class T>
__device__ __forceinline__ void Sort(const Patch<T>& patch, int first_point, uint16_t* starts,
                                     SortedTap (&sorted)[kTapsPerThread]) {
  const PatchMemory<float>& shared = patch.shared;
  const CountedTaps<T> taps(patch, first_point,
                            [&](int t, const PlacedTap<float>& tap, float weight) {
                              sorted[t] = {{}, tap.x.fraction, tap.y.fraction, weight};
                              return weight;
                            });
  __syncthreads();
  // One scan counts corners in its low half and segments in its high half.
  const unsigned totals =
      patch.ScanCounts([](unsigned count) { return int(CeilDiv(count, kSegment) << 16 | count); });
  const unsigned segments = totals >> 16, each = max(CeilDiv(segments, kGroups), 1u);
  const unsigned reciprocal = CeilDiv(1u << 19, each);  // Exact up to 4096 segments.
  if (threadIdx.x <= kGroups && threadIdx.x * each >= segments)
    starts[threadIdx.x] = totals & 0xffff;
  __syncthreads();
#pragma unroll
  for (int t = 0; t < kTapsPerThread; ++t) {
    unsigned short places[4];
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const unsigned before = shared.counts[taps.slots[t][k]], rank = taps.ranks[t][k],
                     place = (before & 0xffff) + rank;
      const unsigned segment = (before >> 16) + rank / kSegment, group = segment * reciprocal >> 19;
      places[k] = taps.Inside(t, k) ? place : kNowhere;
      if (taps.Inside(t, k)) shared.corners[place] = taps.corners[t][k];
      if (taps.Inside(t, k) & (rank % kSegment == 0) & (group * each == segment))
        starts[group] = place;
    }
    sorted[t].places = {places[0], places[1], places[2], places[3]};
  }
  __syncthreads();
  patch.ClearCounts();
}

// Turns the stashed gradients to the weights into those to their logits. `means` has each tap's
// part of its item's mean gradient.
template <class T>
__device__ __forceinline__ void FinishSoftmax(const Patch<T>& patch, const float* means,
                                              Numbers to) {
  constexpr int kLanes = 4;
  const int points = patch.s.points, parts = patch.plan.pass_points;
  for (int i = threadIdx.x / kLanes; i < patch.queries; i += kPatchThreads / kLanes) {
    float mean = 0;
    for (int part = 0; part < parts; ++part) mean += means[i * parts + part];
    const int64_t first = patch.PointsOf(i).first;
#pragma unroll 4
    for (int point = threadIdx.x % kLanes; point < points; point += kLanes) {
      Write<T>(to, first + point,
               {patch.Weight(i, ReadOne<T>(patch.in.weights, first + point)) *
                (patch.shared.stashed[point * patch.plan.patch_queries + i] - mean)});
    }
  }
}

template <class T, int kLanes, bool kWide>
__global__ void __launch_bounds__(kPatchThreads, kPatchesAtOnce)
    AllGradsKernel(const __grid_constant__ Sampling s, const __grid_constant__ PatchPlan plan,
                   const __grid_constant__ SamplingInputs<T> in, SamplingGradients<T> out,
                   float* all_sums) {
  if constexpr (kHasVectorAtomics) {
    constexpr int kGroups = kPatchThreads / kLanes;
    __shared__ uint16_t starts[kGroups + 1];
    const Patch<T> patch(s, plan, in);
    const PatchMemory<float>& shared = patch.shared;
    using Row = Channels<T, kLanes, kWide>;
    patch.LoadItems(out.output, [&](const T* row, int four) {
      return FourOf(Row::StreamIfAny(row + Row::First(four), s.channels - Row::First(four)));
    });
    // Kept here, since the compiler would sooner work it out again than give it registers.
    __shared__ float* sums_of_slice;
    if (threadIdx.x == 0) sums_of_slice = patch.SumsIn(all_sums);
    // A segment's empty places read this row.
    if (threadIdx.x < 2 * kLanes) shared.grads[plan.patch_queries * 2 * kLanes + threadIdx.x] = {};
    __syncthreads();

    float means[kTapsPerThread] = {};
    for (int first_point = 0; first_point < s.points; first_point += plan.pass_points) {
      SortedTap taps[kTapsPerThread];
      Sort<kGroups>(patch, first_point, starts, taps);
      const int group = FreshThreadIndex() / kLanes;
      SumSegments<kLanes, kWide>(patch, starts[group], starts[group + 1], sums_of_slice);
      patch.TakeSubtotals(starts[kGroups], sums_of_slice);
      __syncthreads();
#pragma unroll
      for (int t = 0; t < kTapsPerThread; ++t) {
        int i, point;
        if (!patch.HasTap(t, first_point, i, point)) continue;
        const auto dot = [&](int place) {
          return place == kNowhere ? 0 : shared.corners[place].share;
        };
        const ushort4 places = taps[t].places;
        const Frames<float> frames(s, shared.levels[LevelOf(shared.levels, point)], point);
        const TapGradient<float> found({dot(places.x), dot(places.y), dot(places.z), dot(places.w)},
                                       taps[t].right, taps[t].down, frames.x.scale, frames.y.scale,
                                       taps[t].weight, s.discrete);
        const int64_t at = patch.PointsOf(i).first + point;
        Write<T>(out.positions, at, {found.x, found.y});
        if (s.softmax) {
          shared.stashed[point * plan.patch_queries + i] = found.weight;
          means[t] += taps[t].weight * found.weight;
        } else {
          Write<T>(out.weights, at, {found.weight});
        }
      }
    }
    if (!s.softmax) return;
    float* all_means = reinterpret_cast<float*>(shared.counts);
#pragma unroll
    for (int t = 0; t < kTapsPerThread; ++t) all_means[threadIdx.x + t * kPatchThreads] = means[t];
    __syncthreads();
    FinishSoftmax(patch, all_means, out.weights);
  }
}

}  // namespace

template <class T>
void AllGradsByQueries(const Gpu& gpu, const Sampling& s, const PatchPlan& plan,
                       SamplingInputs<T> in, SamplingGradients<T> out, float* sums) {
  const int lanes = plan.row_fours / 2;
  const auto choose = [&](auto wide) {
    return lanes == 2   ? AllGradsKernel<T, 2, wide.value>
           : lanes == 4 ? AllGradsKernel<T, 4, wide.value>
                        : AllGradsKernel<T, 8, wide.value>;
  };
  const auto kernel = s.channels % 4 ? choose(std::false_type()) : choose(std::true_type());
  Launch(gpu, kernel, {plan.Blocks(), kPatchThreads, plan.shared_bytes}, s, plan, in, out, sums);
}

#define DIFFOPS_DEFINE(T)                                                        \
  template void AllGradsByQueries(const Gpu&, const Sampling&, const PatchPlan&, \
                                  SamplingInputs<T>, SamplingGradients<T>, float*);
DIFFOPS_DEFINE(float)
DIFFOPS_DEFINE(Float16)
DIFFOPS_DEFINE(BFloat16)

}  // namespace diffops::sampling
