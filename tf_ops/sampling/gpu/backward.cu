// Chooses the kernels of the backward pass on the GPU. Under op determinism, it first finds the
// scale of the fixed-point sums.
#include "tf_ops/core/gpu/atomic_sums.cuh"
#include "tf_ops/sampling/gpu/backward.cuh"
#include "tf_ops/sampling/gpu/bad_levels.cuh"
#include "tf_ops/sampling/gpu/points.cuh"

namespace diffops::sampling {
namespace {

constexpr int kPeakThreads = 256, kPeakQueries = 128;

// Finds each slice's largest output gradient and largest weight. NaN counts as infinite.
template <class T>
__global__ void __launch_bounds__(kPeakThreads)
    PeaksKernel(const __grid_constant__ Sampling s, FastDivmod by_slices, SamplingInputs<T> in,
                const T* grad_output, PeakSums<Wide<T>> peaks) {
  using A = Wide<T>;
  constexpr int kLanes = 8;
  int part = blockIdx.x;
  const int number = by_slices.Divmod(part), lane = threadIdx.x % kLanes;
  const Slice slice(s, number / s.heads, number % s.heads);
  const auto greater = [](A peak, A value) {
    return value != value ? A(INFINITY) : Max(peak, Abs(value));
  };
  A grad = 0, weight = 0;
  const int end = min((part + 1) * kPeakQueries, s.queries);
  for (int query = part * kPeakQueries + threadIdx.x / kLanes; query < end;
       query += kPeakThreads / kLanes) {
    const int64_t item = slice.Item(s, query);
#pragma unroll 4
    for (int c = lane; c < s.channels; c += kLanes)
      grad = greater(grad, Widen(grad_output[item * s.channels + c]));
    for (int p = lane; p < s.points; p += kLanes) {
      const A given = ReadOne<T>(in.weights, item * s.points + p);
      // A softmax is at most 1, unless a logit is NaN or plus infinity.
      weight = greater(weight, s.softmax && given < A(INFINITY) ? A(1) : given);
    }
  }
  grad = AcrossGroup(grad, kWarp, greater), weight = AcrossGroup(weight, kWarp, greater);
  if (threadIdx.x % kWarp == 0)
    peaks.Add(2 * int64_t{number}, grad), peaks.Add(2 * int64_t{number} + 1, weight);
}

bool HasValue(const Sampling& s) { return s.slices() && s.pixels && s.channels; }
bool HasPoints(const Sampling& s) { return s.queries && s.points; }

// The gradient to the positions, with 2 numbers for each point, or to the weights.
template <class T>
FloatBytes BytesOf(const Sampling& s, Numbers numbers, int each) {
  return {numbers.data,
          s.slices() * s.queries * s.points * each * (numbers.narrow ? 2 : int{sizeof(Wide<T>)})};
}

template <class T>
void FindGradients(const Gpu& gpu, const Sampling& s, SamplingInputs<T> in,
                   SamplingGradients<T> out) {
  if (!HasValue(s)) {
    for (const FloatBytes grad : {BytesOf<T>(s, out.positions, 2), BytesOf<T>(s, out.weights, 1)}) {
      FillBytes(gpu, static_cast<char*>(grad.data), grad.bytes, 0);
    }
    return;
  }
  if (!HasPoints(s)) return FillBytes(gpu, out.value, s.batch * s.pixels * s.pixel_stride(), 0);
  Arena arena(gpu.scratch);
  Wide<T>* peaks = nullptr;
  if (gpu.deterministic) {
    peaks = arena.Take<Wide<T>>(2 * s.slices());
    FillBytes(gpu, peaks, 2 * s.slices(), 0);
    Launch(gpu, PeaksKernel<T>, {s.slices() * CeilDiv(s.queries, kPeakQueries), kPeakThreads}, s,
           FastDivmod(s.slices()), in, out.output, PeakSums<Wide<T>>{peaks});
  }
  // With eight corners to a pixel, clearing and converting the pixels costs little.
  const bool crowded = int64_t{s.queries} * s.points >= int64_t{2} * s.pixels;
  const bool by_pixels =
      !(crowded && FindsAllGrads<T>(s, peaks)) && ValueGradByPixels(gpu, s, in, out, peaks);
  if (!by_pixels) ValueGradByQueries(gpu, s, in, out, peaks, arena);
  if (by_pixels || !FindsAllGrads<T>(s, peaks)) PointGrad(gpu, s, in, out);
}

}  // namespace

template <class T>
int64_t SampleGradScratch(const Gpu& gpu, const Sampling& s) {
  if (!HasValue(s) || !HasPoints(s)) return 0;
  Arena arena(nullptr);
  if (gpu.deterministic) arena.Take<Wide<T>>(2 * s.slices());
  ReserveForValueGrad<T>(gpu, s, arena);
  return arena.bytes();
}

template <class T>
void SampleGrad(const Gpu& gpu, const Sampling& s, SamplingInputs<T> in, SamplingGradients<T> out) {
  FindGradients(gpu, s, in, out);
  MarkBadLevels<3>(gpu, s,
                   {{FloatBytes::Of(out.value, s.batch * s.pixels * s.pixel_stride()),
                     BytesOf<T>(s, out.positions, 2), BytesOf<T>(s, out.weights, 1)}});
}

#define DIFFOPS_DEFINE(T)                                             \
  template int64_t SampleGradScratch<T>(const Gpu&, const Sampling&); \
  template void SampleGrad(const Gpu&, const Sampling&, SamplingInputs<T>, SamplingGradients<T>);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::sampling
