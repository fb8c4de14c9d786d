// fprop, dgrad and wgrad as direct convolutions in SIMT code. They are chosen for float64, for
// narrow groups that depthwise.cu does not take, and on GPUs before sm_80. Operands come through
// L1, and a warp's lanes run along the contiguous axis.
#include "tf_ops/activation/gpu/activation.cuh"
#include "tf_ops/conv1d/gpu/kernels.h"
#include "tf_ops/core/gpu/packs.cuh"

namespace diffops::conv1d {
namespace {

constexpr int kThreads = 256;
constexpr int kEach = 8;  // The positions or taps that share one load of the other operand.

// A thread's kEach positions of one channel. They are `step` apart.
struct ThreadTile {
  int64_t example;
  int channel, first, step;

  DIFFOPS_INLINE static int Lanes(const Conv1D& c, int width) {
    return c.channels_first ? Min(kWarp, CeilDiv(width, kEach)) : 1;
  }

  DIFFOPS_INLINE static int64_t PerExample(const Conv1D& c, const Sequences& of) {
    const int lanes = Lanes(c, of.width);
    return int64_t{RoundUp(CeilDiv(of.width, kEach), lanes)} * of.channels * c.groups;
  }

  __device__ __forceinline__ ThreadTile(const Conv1D& c, const Sequences& of)
      : step(Lanes(c, of.width)) {
    const int channels = of.channels * c.groups, tiles = RoundUp(CeilDiv(of.width, kEach), step);
    int64_t rest = ThreadIndex();
    const int inner = Take(rest, c.channels_first ? tiles : channels);
    const int outer = Take(rest, c.channels_first ? channels : tiles);
    const int tile = c.channels_first ? inner : outer;
    example = rest, channel = c.channels_first ? outer : inner;
    first = tile / step * step * kEach + tile % step;
  }

  template <class T>
  __device__ __forceinline__ void Write(const Sequences& of, const Wide<T> (&sums)[kEach],
                                        Activation activation, T* to) const {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int position = first + i * step;
      if (position >= of.width) break;
      to[of.Offset(example, position, channel)] =
          Narrow<T>(activation == Activation::kLinear ? sums[i] : Activated(activation, sums[i]));
    }
  }

  __device__ __forceinline__ static int Take(int64_t& from, int count) {
    const int64_t before = from;
    from = before >> 32 ? before / count : unsigned(before) / unsigned(count);
    return before - from * count;
  }
};

// Whether a thread's windows overlap so much that each input should be loaded once for all.
DIFFOPS_INLINE bool SharesLoads(const Conv1D& c) {
  return c.stride == 1 && c.dilation == 1 && c.taps > 4 && !c.channels_first;
}

// sums[i] += source[first + i + tap] * weights[tap * weight_step], for one channel.
template <class T>
__device__ __forceinline__ void SumWindows(const Sequences& of, const T* source, int first,
                                           const T* weights, int64_t weight_step, int taps,
                                           Wide<T> (&sums)[kEach]) {
  constexpr int kTaps = 4;
  Wide<T> window[kEach + kTaps - 1];
  source += int64_t{first} * of.position_step;
  const auto next = [&] {
    const T number = unsigned(first++) < unsigned(of.width) ? *source : T{};
    source += of.position_step;
    return Widen(number);
  };
#pragma unroll
  for (int i = 0; i < kEach - 1; ++i) window[i] = next();
#pragma unroll 2
  for (; taps > 0; taps -= kTaps) {
    Wide<T> factors[kTaps];
#pragma unroll
    for (int k = 0; k < kTaps; ++k, weights += weight_step) {
      window[kEach - 1 + k] = next(), factors[k] = Widen(k < taps ? *weights : T{});
    }
#pragma unroll
    for (int i = 0; i < kEach * kTaps; ++i) {
      if (i / kEach < taps) sums[i % kEach] += window[i % kEach + i / kEach] * factors[i / kEach];
    }
#pragma unroll
    for (int i = 0; i < kEach - 1; ++i) window[i] = window[i + kTaps];
  }
}

template <class T>
__global__ void FpropKernel(Conv1D c, const T* __restrict__ input, const T* __restrict__ kernel,
                            Epilogue<T> epilogue, T* __restrict__ output) {
  const Sequences in = c.input(), out = c.output();
  const ThreadTile tile(c, out);
  if (tile.example >= c.batch || tile.first >= c.out_width) return;
  Wide<T> sums[kEach];
  int starts[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    sums[i] = epilogue.bias ? Widen(epilogue.bias[tile.channel]) : 0;
    starts[i] = min(tile.first + i * tile.step, c.out_width - 1) * c.stride - c.pad;
  }
  input += in.Offset(tile.example, 0, tile.channel / c.out_channels * c.in_channels);
  for (int j = 0; j < c.in_channels; ++j, input += in.channel_step) {
    if (SharesLoads(c)) {
      SumWindows(in, input, starts[0], kernel + int64_t{j} * c.filters() + tile.channel,
                 int64_t{c.in_channels} * c.filters(), c.taps, sums);
      continue;
    }
#pragma unroll 2
    for (int tap = 0; tap < c.taps; ++tap) {
      const auto weight =
          Widen(kernel[(int64_t{tap} * c.in_channels + j) * c.filters() + tile.channel]);
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        const int at = starts[i] + tap * c.dilation;
        const bool inside = unsigned(at) < unsigned(c.in_width);
        sums[i] += weight * Widen(inside ? input[int64_t{at} * in.position_step] : T{});
      }
    }
  }
  tile.Write(out, sums, epilogue.activation, output);
}

template <class T, bool kStrided>
__global__ void DgradKernel(Conv1D c, FastDivmod by_stride, const T* __restrict__ kernel,
                            const T* __restrict__ grad, Epilogue<T> epilogue,
                            T* __restrict__ grad_input) {
  const Sequences in = c.input(), out = c.output();
  const ThreadTile tile(c, in);
  if (tile.example >= c.batch || tile.first >= c.in_width) return;
  const int first_filter = tile.channel / c.in_channels * c.out_channels;
  kernel += int64_t{tile.channel % c.in_channels} * c.filters() + first_filter;
  grad += out.Offset(tile.example, 0, first_filter);
  Wide<T> sums[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) sums[i] = epilogue.bias ? Widen(epilogue.bias[tile.channel]) : 0;
  for (int j = 0; j < c.out_channels; ++j, grad += out.channel_step) {
    if (const int64_t step = int64_t{c.in_channels} * c.filters(); SharesLoads(c)) {
      SumWindows(out, grad, tile.first + c.pad - (c.taps - 1), kernel + (c.taps - 1) * step + j,
                 -step, c.taps, sums);
      continue;
    }
#pragma unroll 2
    for (int tap = 0; tap < c.taps; ++tap) {
      const auto weight = Widen(kernel[int64_t{tap} * c.in_channels * c.filters() + j]);
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        int at = tile.first + i * tile.step + c.pad - tap * c.dilation;
        const bool met = !kStrided || (at >= 0 && by_stride.Divmod(at) == 0);
        const bool inside = met && unsigned(at) < unsigned(c.out_width);
        sums[i] += weight * Widen(inside ? grad[int64_t{at} * out.position_step] : T{});
      }
    }
  }
  tile.Write(in, sums, epilogue.activation, grad_input);
}

// A block takes `across` filters, kEach taps, one input channel and one share of the rows. With no
// `parts` there is one share, whose sums are the result.
template <class T>
__global__ void WgradKernel(Conv1D c, const T* __restrict__ input, const T* __restrict__ grad,
                            int across, int shares, Wide<T>* parts, T* grad_kernel, T* grad_bias) {
  constexpr int kRun = 32;  // Rows that are summed apart, to keep rounding small.
  __shared__ Wide<T> of_threads[kEach + 1][kThreads];
  const Sequences in = c.input(), out = c.output();
  int64_t block = blockIdx.x;
  const int first_tap = ThreadTile::Take(block, CeilDiv(c.taps, kEach)) * kEach;
  const int channel = ThreadTile::Take(block, max(c.in_channels, 1));
  const int filter =
      ThreadTile::Take(block, CeilDiv(c.filters(), across)) * across + threadIdx.x % across;
  const int down = kThreads / across, taps = c.in_channels ? min(kEach, c.taps - first_tap) : 0;
  const int64_t rows = c.batch * c.out_width, share = CeilDiv(rows, shares);
  const int64_t first = block * share + threadIdx.x / across, end = min(rows, (block + 1) * share);

  Wide<T> totals[kEach + 1] = {};
  if (filter < c.filters() && first < end) {
    int64_t example = first, left = CeilDiv(end - first, down);
    int position = ThreadTile::Take(example, c.out_width);
    const int examples_on = down / c.out_width, positions_on = down % c.out_width;
    input += in.Offset(0, 0, filter / c.out_channels * c.in_channels + channel);
    for (; left > 0; left -= kRun) {
      Wide<T> sums[kEach + 1] = {};
#pragma unroll 2
      for (int n = Min<int64_t>(left, kRun); n > 0; --n) {
        const auto factor = Widen(grad[out.Offset(example, position, filter)]);
        const int start = position * c.stride + first_tap * c.dilation - c.pad;
        const T* from = input + in.Offset(example, start, 0);
#pragma unroll
        for (int i = 0; i < kEach; ++i, from += int64_t{c.dilation} * in.position_step) {
          const bool inside = i < taps && start + i * unsigned(c.dilation) < unsigned(c.in_width);
          sums[i] += factor * Widen(inside ? *from : T{});
        }
        sums[kEach] += factor;
        example += examples_on, position += positions_on;
        if (position >= c.out_width) position -= c.out_width, ++example;
      }
#pragma unroll
      for (int i = 0; i <= kEach; ++i) totals[i] += sums[i];
    }
  }

#pragma unroll
  for (int i = 0; i <= kEach; ++i) of_threads[i][threadIdx.x] = totals[i];
  for (int half = kThreads / 2; half >= across; half /= 2) {
    __syncthreads();
    for (int i = 0; i <= kEach && threadIdx.x < half; ++i) {
      of_threads[i][threadIdx.x] += of_threads[i][threadIdx.x + half];
    }
  }
  if (threadIdx.x >= across || filter >= c.filters()) return;
  const auto write = [&](int i, int64_t index, T* result) {
    if (parts) {
      parts[block * (c.weights() + c.filters()) + index] = of_threads[i][threadIdx.x];
    } else {
      *result = Narrow<T>(of_threads[i][threadIdx.x]);
    }
  };
  for (int i = 0; i < taps; ++i) {
    const int64_t index = (int64_t{first_tap + i} * c.in_channels + channel) * c.filters() + filter;
    write(i, index, grad_kernel + index);
  }
  if (first_tap == 0 && channel == 0) write(kEach, c.weights() + filter, grad_bias + filter);
}

Grid GridFor(const Conv1D& c, const Sequences& of) {
  return {CeilDiv(c.batch * ThreadTile::PerExample(c, of), kThreads), kThreads};
}

}  // namespace

template <class T>
void FpropSimt(const Gpu& gpu, const Conv1D& c, const T* input, const T* kernel,
               Epilogue<T> epilogue, T* output) {
  Launch(gpu, FpropKernel<T>, GridFor(c, c.output()), c, input, kernel, epilogue, output);
}

template <class T>
void DgradSimt(const Gpu& gpu, const Conv1D& c, const T* kernel, const T* grad,
               Epilogue<T> epilogue, T* grad_input) {
  Launch(gpu, c.stride > 1 ? DgradKernel<T, true> : DgradKernel<T, false>, GridFor(c, c.input()), c,
         FastDivmod(c.stride), kernel, grad, epilogue, grad_input);
}

template <class T>
int WgradSimt(const Gpu& gpu, const Conv1D& c, const T* input, const T* grad, int most,
              Wide<T>* parts, T* grad_kernel, T* grad_bias) {
  constexpr int kEnoughBlocks = 2048;
  const int across = c.channels_first ? 1 : std::min(1 << CeilLog2(c.filters()), 2 * kWarp);
  const int64_t blocks =
      int64_t{CeilDiv(c.taps, kEach)} * std::max(c.in_channels, 1) * CeilDiv(c.filters(), across);
  const int shares = std::min<int64_t>(most, CeilDiv(kEnoughBlocks, blocks));
  Launch(gpu, WgradKernel<T>, {blocks * std::max(shares, 1), kThreads}, c, input, grad, across,
         std::max(shares, 1), shares > 1 ? parts : nullptr, grad_kernel, grad_bias);
  return shares > 1 ? shares : 0;
}

#define DIFFOPS_DEFINE(T)                                                                  \
  template void FpropSimt(const Gpu&, const Conv1D&, const T*, const T*, Epilogue<T>, T*); \
  template void DgradSimt(const Gpu&, const Conv1D&, const T*, const T*, Epilogue<T>, T*); \
  template int WgradSimt(const Gpu&, const Conv1D&, const T*, const T*, int, Wide<T>*, T*, T*);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::conv1d
