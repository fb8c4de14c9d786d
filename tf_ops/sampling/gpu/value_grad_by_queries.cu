// The value's gradient on the GPU as a scatter: a counting sort of each patch's corners
// (patch.cuh), a segmented reduction, and one atomic for each run. It is chosen for many queries,
// as in an encoder.
#include "tf_ops/sampling/gpu/arithmetic.cuh"
#include "tf_ops/sampling/gpu/backward.cuh"
#include "tf_ops/sampling/gpu/patch.cuh"

namespace diffops::sampling {
namespace {

constexpr int kBlockChannels = 32;  // Each lane has 4.

template <class T, class Arithmetic, bool kWide>
__global__ void __launch_bounds__(kPatchThreads, sizeof(T) == 8 ? 1 : kPatchesAtOnce)
    ValueGradByQueriesKernel(const __grid_constant__ Sampling s,
                             const __grid_constant__ PatchPlan plan,
                             const __grid_constant__ SamplingInputs<T> in, const T* grad_output,
                             const Wide<T>* peaks, typename Arithmetic::Sum* all_sums) {
  using A = Wide<T>;
  using Sum = typename Arithmetic::Sum;
  const Patch<T> patch(s, plan, in);
  const PatchMemory<A>& shared = patch.shared;
  const Arithmetic arithmetic(s, peaks, patch.number);
  const int lanes = plan.row_fours, log_lanes = 31 - __clz(lanes), lane = threadIdx.x & (lanes - 1);
  const int group = threadIdx.x >> log_lanes, groups = kPatchThreads >> log_lanes;
  const int channel = patch.first_channel + (kWide ? 4 * lane : lane);
  patch.LoadItems(grad_output, [&](const T* row, int) {
    Four<A> grad = {};
    if constexpr (kWide)
      grad = FourOf(LaneChannels<T, 4>::StreamIfAny(row + channel, s.channels - channel));
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      if (!kWide && channel + c * lanes < s.channels)
        grad.at[c] = arithmetic.ScaleGrad(Widen(row[channel + c * lanes]));
    }
    return grad;
  });

  Sum* sums = patch.SumsIn(all_sums) + channel;
  for (int first_point = 0; first_point < s.points; first_point += plan.pass_points) {
    __syncthreads();
    const CountedTaps<T> taps(patch, first_point, [&](int, const PlacedTap<A>&, A weight) {
      return arithmetic.ScaleShare(weight);
    });
    __syncthreads();
    const int total = patch.ScanCounts([](int count) { return count; });
    __syncthreads();
#pragma unroll
    for (int n = 0; n < 4 * kTapsPerThread; ++n) {
      const int t = n / 4, k = n % 4, place = shared.counts[taps.slots[t][k]] + taps.ranks[t][k];
      if (taps.Inside(t, k)) shared.corners[place] = taps.corners[t][k];
    }
    __syncthreads();
    patch.ClearCounts();
    if constexpr (std::is_same_v<Sum, float>) patch.TakeSubtotals(total, patch.SumsIn(all_sums));

    // An odd share keeps the groups of a warp in different banks.
    const int share = (total + groups - 1) / groups | 1;
    const int begin = group * share, end = min(begin + share, total);
    if (begin >= end) continue;
    const char* grads = reinterpret_cast<const char*>(shared.grads + lane);
    const int grad_bytes = lanes * sizeof(Four<A>);
    unsigned current = shared.corners[begin].key;
    Sum sum[4] = {};
    const auto flush = [&] {
      AddToRow<kWide>(RowOf(sums, current >> plan.query_bits, plan.row_bytes), sum, lanes,
                      s.channels - channel);
    };
    const auto grad_of = [&](Corner<A> corner) {
      return *reinterpret_cast<const Four<A>*>(grads + (corner.key & plan.query_mask) * grad_bytes);
    };
    const auto add = [&](Corner<A> corner, const Four<A>& grad) {
      if ((corner.key ^ current) & ~plan.query_mask) {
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
    FinishKernel(const __grid_constant__ Sampling s, const __grid_constant__ PatchPlan plan,
                 int span, FastDivmod by_channels, const Wide<T>* peaks,
                 const typename Arithmetic::Sum* sums, T* grad_value) {
  struct alignas(kPack * sizeof(*sums) < 16 ? kPack * sizeof(*sums) : 16) Sums {
    typename Arithmetic::Sum at[kPack];
  };
  int part = blockIdx.x;
  const int in_round = plan.by_slices.Divmod(part);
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
    const int channel = by_channels.Divmod(pixel);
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

template <class T>
GpuSubtotals ReserveSubtotals(const Gpu& gpu, const Sampling& s, Arena& scratch) {
  // Sorting joins at least 16 of a pixel's terms in most additions. A pass has 256 taps or more,
  // unless there are few queries.
  const double taps = double(s.queries) * s.points, passes = taps / 256 * s.slices();
  return GpuSubtotals::For<Wide<T>>(gpu, taps / s.levels / 16,
                                    passes * s.channels * kSubtotalPeriod / kPassesPerSubtotal,
                                    scratch);
}

}  // namespace

template <class T>
void ReserveForValueGrad(const Gpu& gpu, const Sampling& s, Arena& scratch) {
  ReserveSubtotals<T>(gpu, s, scratch);
  if (gpu.deterministic) {
    TakeSums<long long>(s, scratch);
  } else if (sizeof(T) == 2) {
    TakeSums<float>(s, scratch);
  }
}

template <class T>
void ValueGradByQueries(const Gpu& gpu, const Sampling& s, SamplingInputs<T> in,
                        SamplingGradients<T> out, const Wide<T>* peaks, Arena scratch) {
  const bool all = FindsAllGrads<T>(s, peaks);
  WithArithmetic(peaks, [&](auto type) {
    using Arithmetic = typename decltype(type)::type;
    using Sum = typename Arithmetic::Sum;
    constexpr bool kInPlace = std::is_same_v<Sum, T>;
    PatchPlan plan =
        PlanPatches<Wide<T>>(s, all ? kAllGradsChannels : kBlockChannels, all && s.softmax);
    plan.sums_like_value = kInPlace, plan.value_row_bytes = s.pixel_stride() * sizeof(T);
    plan.row_bytes = (kInPlace ? s.pixel_stride() : s.channels) * sizeof(Sum);
    plan.subtotals = ReserveSubtotals<T>(gpu, s, scratch);
    Sum* sums = kInPlace ? reinterpret_cast<Sum*>(out.value) : TakeSums<Sum>(s, scratch);
    const auto add = [&] {
      auto kernel = ValueGradByQueriesKernel<T, Arithmetic, false>;
      if constexpr (std::is_same_v<Sum, float>) {
        if (all) return AllGradsByQueries(gpu, s, plan, in, out, sums);
        if (s.channels % 4 == 0 && RunsCodeFor(900))
          kernel = ValueGradByQueriesKernel<T, Arithmetic, true>;
      }
      Launch(gpu, kernel, {plan.Blocks(), kPatchThreads, plan.shared_bytes}, s, plan, in,
             out.output, peaks, sums);
    };
    const int64_t per_round = SlicesPerRound<Sum>(s);
    for (plan.first_slice = 0; plan.first_slice < s.slices(); plan.first_slice += per_round) {
      const int64_t slices = std::min(per_round, s.slices() - plan.first_slice);
      plan.by_slices = FastDivmod(slices);
      FillBytes(gpu, sums, slices * s.pixels * s.channels, 0);
      plan.subtotals.Around(gpu, add);
      if constexpr (!kInPlace) {
        WithPackCount<T>(s.channels, [&](auto pack) {
          const int span = CeilDiv(8192, s.channels);
          Launch(gpu, FinishKernel<T, Arithmetic, pack.value>,
                 {slices * CeilDiv(s.pixels, span), 256}, s, plan, span, FastDivmod(s.channels),
                 peaks, sums, out.value);
        });
      }
    }
  });
}

#define DIFFOPS_DEFINE(T)                                                          \
  template void ReserveForValueGrad<T>(const Gpu&, const Sampling&, Arena&);       \
  template void ValueGradByQueries(const Gpu&, const Sampling&, SamplingInputs<T>, \
                                   SamplingGradients<T>, const Wide<T>*, Arena);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::sampling
