// Depthwise fprop, dgrad and wgrad, chosen for channels-last sequences without a stride. A thread
// holds a window of a few channels in registers, and uses each number of it for many products.
//
// With a dilation, the positions that are that far apart make a sequence of their own.
#include "tf_ops/activation/gpu/activation.cuh"
#include "tf_ops/conv1d/gpu/kernels.h"
#include "tf_ops/core/gpu/packs.cuh"

namespace diffops::conv1d {
namespace {

constexpr int kThreads = 128, kWgradThreads = 256;

// A thread's channels, the outputs of its tile, and the taps that it takes at once.
template <int kChannelCount, int kRowCount, int kTapCount>
struct Form {
  static constexpr int kChannels = kChannelCount, kRows = kRowCount, kTaps = kTapCount;
  static constexpr int kWindow = kRows + kTaps - 1;
};

// Target position p reads the source at `p + tap * dilation - pad`.
struct Tiling {
  int source_width, target_width, channels, taps, dilation, pad;
  FastDivmod by_dilation, by_example_tiles;
  int tiles;

  Tiling(const Conv1D& c, bool transposed, int rows)
      : source_width(transposed ? c.out_width : c.in_width),
        target_width(transposed ? c.in_width : c.out_width),
        channels(c.groups),
        taps(c.taps),
        dilation(c.dilation),
        pad(transposed ? (c.taps - 1) * c.dilation - c.pad : c.pad),
        by_dilation(dilation),
        by_example_tiles(CeilDiv(target_width, dilation * rows) * dilation),
        tiles(c.batch * by_example_tiles.value()) {}

  // Returns a tile's first position, and leaves its example in `tile`.
  __device__ __forceinline__ int Locate(int& tile, int rows) const {
    int run = by_example_tiles.Divmod(tile);
    const int phase = by_dilation.Divmod(run);
    return run * rows * dilation + phase;
  }
};

// Loads kCount positions from `first` on, a dilation apart. Those outside the sequence are zeros.
template <int kCount, class T, int kChannels>
__device__ __forceinline__ void LoadPositions(const Tiling& tiling, const T* sequence, int width,
                                              int first, Pack<T, kChannels>* to) {
  const T* from = sequence + int64_t{first} * tiling.channels;
  const int step = tiling.dilation * tiling.channels * sizeof(T);
  if (first >= 0 && first + (kCount - 1) * tiling.dilation < width) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) to[i] = Pack<T, kChannels>::Load(RowOf(from, i, step));
    return;
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    to[i] = {};
    if (unsigned(first + i * tiling.dilation) < unsigned(width))
      to[i] = Pack<T, kChannels>::Load(RowOf(from, i, step));
  }
}

// Tap t's weights are at `weights + t * weight_step`.
template <class T, class F>
__global__ void __launch_bounds__(kThreads)
    DepthwiseKernel(Tiling tiling, FastDivmod by_packs, const T* __restrict__ source,
                    const T* __restrict__ weights, int weight_step, Epilogue<T> epilogue,
                    T* __restrict__ target) {
  constexpr int kChannels = F::kChannels, kRows = F::kRows, kTaps = F::kTaps;
  using Numbers = Pack<T, kChannels>;
  int example = blockIdx.x * kThreads + threadIdx.x;
  const int channel = by_packs.Divmod(example) * kChannels;
  if (example >= tiling.tiles) return;
  const int first = tiling.Locate(example, kRows);
  source += int64_t{example} * tiling.source_width * tiling.channels + channel;
  weights += channel;

  float fragments[1][kRows * kChannels / 4][4];
  auto& sums = reinterpret_cast<float (&)[kRows][kChannels]>(fragments);
  const Numbers bias = epilogue.bias ? Numbers::Load(epilogue.bias + channel) : Numbers{};
#pragma unroll
  for (int i = 0; i < kRows * kChannels; ++i)
    sums[i / kChannels][i % kChannels] = bias[i % kChannels];

  Numbers window[F::kWindow];
  int next = first - tiling.pad;
  LoadPositions<kRows - 1>(tiling, source, tiling.source_width, next, window);
  next += (kRows - 1) * tiling.dilation;
#pragma unroll 1
  for (int left = tiling.taps; left > 0; left -= kTaps, next += kTaps * tiling.dilation) {
    LoadPositions<kTaps>(tiling, source, tiling.source_width, next, window + kRows - 1);
    Numbers factors[kTaps];
#pragma unroll
    for (int k = 0; k < kTaps; ++k, weights += weight_step) {
      if (k < left) factors[k] = Numbers::Load(weights);
    }
#pragma unroll
    for (int k = 0; k < kTaps; ++k) {
      if (k >= left) break;  // A weight of zero would not hide an infinity.
#pragma unroll
      for (int i = 0; i < kRows * kChannels; ++i) {
        const int row = i / kChannels, j = i % kChannels;
        sums[row][j] = fmaf(window[row + k][j], factors[k][j], sums[row][j]);
      }
    }
#pragma unroll
    for (int i = 0; i < kRows - 1; ++i) window[i] = window[i + kTaps];
  }

  ActivateFragments(epilogue.activation, fragments);
  target += (int64_t{example} * tiling.target_width + first) * tiling.channels + channel;
  const int step = tiling.dilation * tiling.channels * sizeof(T);
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (first + i * tiling.dilation < tiling.target_width)
      Numbers::Store(RowOf(target, i, step), sums[i]);
  }
}

// A block takes `across` packs of channels, F::kTaps taps, and one part of the tiles.
template <class T, class F>
__global__ void __launch_bounds__(kWgradThreads, 2)
    DepthwiseWgradKernel(Tiling tiling, int across, int part_tiles, const T* __restrict__ input,
                         const T* __restrict__ grad, float* parts) {
  constexpr int kChannels = F::kChannels, kRows = F::kRows, kTaps = F::kTaps;
  using Numbers = Pack<T, kChannels>;
  __shared__ float of_threads[(kTaps + 1) * kChannels][kWgradThreads];
  const int tap_groups = CeilDiv(tiling.taps, kTaps),
            columns = CeilDiv(tiling.channels, across * kChannels);
  const int first_tap = blockIdx.x % tap_groups * kTaps, part = blockIdx.x / tap_groups / columns;
  const int first_channel = blockIdx.x / tap_groups % columns * across * kChannels;
  const int channel = first_channel + threadIdx.x % across * kChannels,
            down = kWgradThreads / across;
  const int end = channel < tiling.channels ? min((part + 1) * part_tiles, tiling.tiles) : 0;

  float totals[kTaps + 1][kChannels] = {};  // The last are the bias's.
#pragma unroll 1
  for (int tile = part * part_tiles + threadIdx.x / across; tile < end; tile += down) {
    int example = tile;
    const int first = tiling.Locate(example, kRows);
    Numbers slopes[kRows], window[F::kWindow];
    LoadPositions<kRows>(tiling,
                         grad + int64_t{example} * tiling.target_width * tiling.channels + channel,
                         tiling.target_width, first, slopes);
    LoadPositions<F::kWindow>(
        tiling, input + int64_t{example} * tiling.source_width * tiling.channels + channel,
        tiling.source_width, first + first_tap * tiling.dilation - tiling.pad, window);
    // A tile is summed apart, to keep rounding small.
    float sums[kTaps + 1][kChannels] = {};
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (first + row * tiling.dilation >= tiling.target_width) break;
#pragma unroll
      for (int i = 0; i < (kTaps + 1) * kChannels; ++i) {
        const int k = i / kChannels, j = i % kChannels;
        sums[k][j] = fmaf(slopes[row][j], k < kTaps ? window[row + k % kTaps][j] : 1, sums[k][j]);
      }
    }
#pragma unroll
    for (int i = 0; i < (kTaps + 1) * kChannels; ++i)
      totals[i / kChannels][i % kChannels] += sums[i / kChannels][i % kChannels];
  }

#pragma unroll
  for (int i = 0; i < (kTaps + 1) * kChannels; ++i)
    of_threads[i][threadIdx.x] = totals[i / kChannels][i % kChannels];
  LetNextKernelStart();
  __syncthreads();
  parts += int64_t{part} * (tiling.taps + 1) * tiling.channels;
  for (int item = threadIdx.x; item < (kTaps + 1) * kChannels * across; item += kWgradThreads) {
    const int i = item / across, k = i / kChannels;
    const int to = first_channel + item % across * kChannels + i % kChannels;
    const bool exists = k < kTaps ? first_tap + k < tiling.taps : first_tap == 0;
    if (!exists || to >= tiling.channels) continue;
    float sum = 0;
    for (int thread = item % across; thread < kWgradThreads; thread += across)
      sum += of_threads[i][thread];
    parts[(k < kTaps ? first_tap + k : tiling.taps) * tiling.channels + to] = sum;
  }
}

// Short kernels are limited by memory, and take wide loads. Long ones are limited by arithmetic.
template <int kLongTaps, class Body>
void WithForm(const Conv1D& c, Body body) {
  if (c.groups % 2) return body(Form<1, 16, 8>());
  if (c.taps <= 4 && c.groups % 4 == 0) return body(Form<4, 8, 4>());
  if (c.taps <= 8) return body(Form<2, 16, 8>());
  body(Form<2, 16, kLongTaps>());
}

}  // namespace

bool SuitsDepthwise(const Conv1D& c) {
  const int64_t width = std::max(c.in_width, c.out_width), tile = 16 * int64_t{c.dilation};
  // The second line keeps most of a tile in the sequence, and every index within an int.
  return c.IsDepthwise() && c.has_products() && !c.channels_first && c.stride == 1 &&
         (c.dilation == 1 || tile <= 2 * width) && tile * c.groups < 1 << 27 && width < 1 << 27 &&
         c.weights() < 1 << 24 && double(c.batch) * (width + tile) * c.groups < 0x1p33;
}

template <class T>
void RunDepthwise(const Gpu& gpu, const Conv1D& c, bool transposed, const T* source,
                  const T* kernel, Epilogue<T> epilogue, T* target) {
  WithForm<8>(c, [&](auto form) {
    using F = decltype(form);
    const Tiling tiling(c, transposed, F::kRows);
    const int packs = c.groups / F::kChannels;
    Launch(gpu, DepthwiseKernel<T, F>, {CeilDiv(int64_t{tiling.tiles} * packs, kThreads), kThreads},
           tiling, FastDivmod(packs), source, kernel + (transposed ? c.weights() - c.groups : 0),
           transposed ? -c.groups : c.groups, epilogue, target);
  });
}

template <class T>
int WgradDepthwise(const Gpu& gpu, const Conv1D& c, const T* input, const T* grad, int most,
                   float* parts) {
  int count;
  WithForm<sizeof(T) == 2 ? 16 : 8>(c, [&](auto form) {
    using F = decltype(form);
    const Tiling tiling(c, false, F::kRows);
    const int packs = c.groups / F::kChannels, across = std::min(1 << CeilLog2(packs), kWarp);
    const int blocks = CeilDiv(c.taps, F::kTaps) * CeilDiv(packs, across);
    const int resident = ResidentBlocks(DepthwiseWgradKernel<T, F>, kWgradThreads, 0);
    // Up to four waves of blocks, so that the last leaves little of the GPU idle.
    const int wanted = std::clamp((blocks > resident / 8 ? 4 : 1) * resident / blocks, 1, most);
    const int part_tiles = RoundUp(CeilDiv(tiling.tiles, wanted), kWgradThreads / across);
    count = CeilDiv(tiling.tiles, part_tiles);
    Launch(gpu, DepthwiseWgradKernel<T, F>, {int64_t{blocks} * count, kWgradThreads}, tiling,
           across, part_tiles, input, grad, parts);
  });
  return count;
}

#define DIFFOPS_DEFINE(T)                                                                      \
  template void RunDepthwise(const Gpu&, const Conv1D&, bool, const T*, const T*, Epilogue<T>, \
                             T*);                                                              \
  template int WgradDepthwise(const Gpu&, const Conv1D&, const T*, const T*, int, float*);
DIFFOPS_DEFINE(float)
DIFFOPS_DEFINE(Float16)
DIFFOPS_DEFINE(BFloat16)

}  // namespace diffops::conv1d
