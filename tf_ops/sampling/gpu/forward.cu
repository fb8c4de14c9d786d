// The forward pass on the GPU, for every shape: a gather of each tap's four corners, with the
// softmax fused.
#include "tf_ops/sampling/gpu/bad_levels.cuh"
#include "tf_ops/sampling/gpu/gather.cuh"

namespace diffops::sampling {
namespace {

// One lane's channels of an item's output. A corner outside has a share of zero, so it only needs
// leaving out, by kCareful, if the value loaded for it is not finite.
template <bool kCareful, class Values, int kLanes, class T, int kPack>
__device__ __forceinline__ void SumTaps(const Gatherer<T, kLanes>& group, const Points<T>& points,
                                        const Query& query, LaneValue<T> value,
                                        Wide<T> (&sums)[kPack]) {
  using A = Wide<T>;
#pragma unroll
  for (int c = 0; c < kPack; ++c) sums[c] = 0;
  Softmax<A> softmax = {};
  group.ForEachRound(points, query, softmax,
                     [&](int, int count, const Frames<A>&, const PlacedTap<A>& tap, A weight) {
                       group.Numbers(group.lane) = {tap.Share(0, weight), tap.Share(1, weight),
                                                    tap.Share(2, weight), tap.Share(3, weight)};
                       __syncwarp();
                       group.template VisitTaps<Values, kCareful ? 1 : kTapsAtOnce>(
                           value, count, [&](int i, const auto& values) {
                             const Four<A> share = group.Numbers(i);
#pragma unroll
                             for (int k = 0; k < 4; ++k) {
                               if (kCareful && share.at[k] == 0) continue;
#pragma unroll
                               for (int c = 0; c < kPack; ++c)
                                 sums[c] += share.at[k] * values[k][c];
                             }
                           });
                     });
}

template <class T, class Values, int kLanes>
__global__ void __launch_bounds__(kGatherThreads, kGatherBlocks<T>)
    SampleKernel(const __grid_constant__ Sampling s, const __grid_constant__ GatherPlan plan,
                 SamplingInputs<T> in, T* output) {
  constexpr int kPack = Values::kSize;
  const Gatherer<T, kLanes> group(s, plan);
  group.ForEachItem(in, [&](const T* slice, int64_t item, const Query& query, bool live) {
    const Points<T> points(s, in, item);
    int first_channel = 0;
    do {
      const int channel = first_channel + Values::First(group.lane);
      const auto value = LaneValue<T>::template At<Values>(s, slice, channel);
      Wide<T> sums[kPack], total = 0;
      SumTaps<false, Values>(group, points, query, value, sums);
#pragma unroll
      for (int c = 0; c < kPack; ++c) total += sums[c];
      if (__any_sync(kAllLanes, total != total))
        SumTaps<true, Values>(group, points, query, value, sums);
      if (live) Values::Store(output + item * s.channels + channel, s.channels - channel, sums);
    } while (!kLanes && (first_channel += group.lanes() * kPack) < s.channels);
  });
}

}  // namespace

template <class T>
void Sample(const Gpu& gpu, const Sampling& s, SamplingInputs<T> in, T* output) {
  const int64_t count = s.batch * s.queries * s.pixel_stride();
  if (s.pixels == 0) {
    FillBytes(gpu, output, count, 0);
  } else {
    WithGatherPlan<T>(s, [&](const GatherPlan& plan, auto values, auto lanes) {
      Launch(gpu, SampleKernel<T, typename decltype(values)::type, lanes.value>, plan.grid, s, plan,
             in, output);
    });
  }
  MarkBadLevels<1>(gpu, s, {FloatBytes::Of(output, count)});
}

#define DIFFOPS_DEFINE(T) template void Sample(const Gpu&, const Sampling&, SamplingInputs<T>, T*);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::sampling
