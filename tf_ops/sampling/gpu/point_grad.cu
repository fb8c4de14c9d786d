// The gradients to positions and weights on the GPU: the forward pass's gather, with each corner
// dotted with the output's gradient. It is chosen unless all_grads_by_queries.cu runs.
#include "tf_ops/core/gpu/mma.cuh"
#include "tf_ops/sampling/gpu/backward.cuh"
#include "tf_ops/sampling/gpu/gather.cuh"

namespace diffops::sampling {
namespace {

// Reads what this thread wrote, which the read-only cache of ReadOne may not have seen.
template <class T>
__device__ __forceinline__ Wide<T> Reread(Numbers numbers, int64_t index) {
  return numbers.narrow ? Pack<T, 1>::Stream(static_cast<T*>(numbers.data) + index)[0]
                        : Pack<Wide<T>, 1>::Stream(static_cast<Wide<T>*>(numbers.data) + index)[0];
}

// Dots the four corners with `grad` over a group, and has some lanes call keep(corner, dot).
template <class T, int kLanes, class Values, class Keep>
__device__ __forceinline__ void DotCorners(const Values (&values)[4], Values grad, int lanes,
                                           Keep keep) {
  constexpr int kPack = Values::kSize;
  const int lane = threadIdx.x & (lanes - 1);
  // Four lanes of half precision are a row of a tensor core's left matrix, and a column of its
  // right one. The dots fall on the product's diagonal, summed in float32.
  if constexpr (kHasTensorCores && kPack == 8 && kLanes != 0) {
    const int row = threadIdx.x % kWarp / 4;
#pragma unroll
    for (int k = 0; k < 4; k += 2) {
      const uint4 a = values[k].bits, b = values[k + 1].bits, g = grad.bits;
      float product[4] = {};
      Mma16x8x16<T>({a.x, b.x, a.y, b.y}, {g.x, g.y}, product);
      Mma16x8x16<T>({a.z, b.z, a.w, b.w}, {g.z, g.w}, product);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        float dot = row % 2 ? product[2 * i + 1] : product[2 * i];
        if (kLanes == 8) dot += __shfl_xor_sync(kAllLanes, dot, 4);
        if (lane == row / 2) keep(k + i, dot);
      }
    }
  } else {
    Wide<T> partial[4];
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      partial[k] = grad[0] * values[k][0];
#pragma unroll
      for (int c = 1; c < kPack; ++c) partial[k] += grad[c] * values[k][c];
    }
    const Wide<T> dot = SumFourAcrossGroup(partial, lanes);
    if (lane < 4) keep(lane, dot);
  }
}

template <class T, class Values, int kLanes>
__global__ void __launch_bounds__(kGatherThreads, kGatherBlocks<T>)
    PointGradKernel(const __grid_constant__ Sampling s, const __grid_constant__ GatherPlan plan,
                    SamplingInputs<T> in, SamplingGradients<T> out) {
  using A = Wide<T>;
  const Gatherer<T, kLanes> group(s, plan);
  const int lanes = group.lanes();
  group.ForEachItem(in, [&](const T* slice, int64_t item, const Query& query, bool live) {
    const Points<T> points(s, in, item);
    const auto grad_at = [&](int channel) {
      return Values::StreamIfAny(out.output + item * s.channels + channel, s.channels - channel);
    };
    const Values first_grad = grad_at(Values::First(group.lane));
    // The softmax's gradient needs all of the weights' first. A lane keeps its first few here, and
    // stashes any more in the output.
    constexpr int kKept = 4;
    A kept[kKept] = {}, mean = 0;
    Softmax<A> softmax = {};

    group.ForEachRound(
        points, query, softmax,
        [&](int point, int count, const Frames<A>& frames, const PlacedTap<A>& tap, A weight) {
          const int inside =
              tap.Inside(0) | tap.Inside(1) << 1 | tap.Inside(2) << 2 | tap.Inside(3) << 3;
          A dots[4] = {};
          int first_channel = 0;
          do {
            const int channel = first_channel + Values::First(group.lane);
            const Values grad = first_channel ? grad_at(channel) : first_grad;
            __syncwarp();
            group.template VisitTaps<Values>(
                LaneValue<T>::template At<Values>(s, slice, channel), count,
                [&](int i, const auto& values) {
                  DotCorners<T, kLanes>(values, grad, lanes,
                                        [&](int k, A dot) { group.Numbers(i).at[k] = dot; });
                });
            __syncwarp();
            const Four<A> found = group.Numbers(group.lane);
#pragma unroll
            for (int k = 0; k < 4; ++k) dots[k] += inside >> k & 1 ? found.at[k] : 0;
          } while (!kLanes && (first_channel += lanes * Values::kSize) < s.channels);

          if (point >= s.points || !live) return;
          const TapGradient<A> found(dots, tap.x.fraction, tap.y.fraction, frames.x.scale,
                                     frames.y.scale, weight, s.discrete);
          Write<T>(out.positions, points.first + point, {found.x, found.y});
          const int round = point >> group.log_lanes();
          if (!s.softmax || round >= kKept)
            Write<T>(out.weights, points.first + point, {found.weight});
          mean += weight * found.weight;
#pragma unroll
          for (int i = 0; i < kKept; ++i) kept[i] = i == round ? found.weight : kept[i];
        });

    if (!s.softmax) return;
    mean = AcrossGroup(mean, lanes, [](A a, A b) { return a + b; });
    if (!live) return;
    const auto finish = [&](int point, A grad_weight) {
      Write<T>(out.weights, points.first + point,
               {points.Weight(point, softmax) * (grad_weight - mean)});
    };
    int point = group.lane;
#pragma unroll
    for (int i = 0; i < kKept; ++i, point += lanes) {
      if (point < s.points) finish(point, kept[i]);
    }
#pragma unroll 1
    for (; point < s.points; point += lanes)
      finish(point, Reread<T>(out.weights, points.first + point));
  });
}

}  // namespace

template <class T>
void PointGrad(const Gpu& gpu, const Sampling& s, SamplingInputs<T> in, SamplingGradients<T> out) {
  WithGatherPlan<T>(s, [&](const GatherPlan& plan, auto values, auto lanes) {
    Launch(gpu, PointGradKernel<T, typename decltype(values)::type, lanes.value>, plan.grid, s,
           plan, in, out);
  });
}

#define DIFFOPS_DEFINE(T) \
  template void PointGrad(const Gpu&, const Sampling&, SamplingInputs<T>, SamplingGradients<T>);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::sampling
