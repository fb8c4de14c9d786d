// The kernel's and the bias's gradients (wgrad) as a split-K implicit GEMM with mma.sync. It is
// chosen where gemm_sm80.cu is, unless wgrad_sm90.cu suits.
//
// A block owns some taps, input channels and output channels, keeps their sums in registers, and
// walks its share of the tiles. Each tile of the input comes with the gradient to its rows.
#include "tf_ops/conv1d/gpu/kernels.h"
#include "tf_ops/conv1d/gpu/tile_loader.cuh"

namespace diffops::conv1d {
namespace {

// A warp's sums are 4 by 4 fragments: 64 numbers of a window by 32 output channels.
constexpr int kFragments = 4, kWarpNumbers = 64, kWarpColumns = 32, kMaxWarps = 8;
constexpr int kUnitsPerWarp = 780;  // Of tiles, at most, so that two blocks fit on sm_90.

struct Plan {
  Sequences input, grad;
  Tile tile, grad_tile;
  // The warps of a block divide the window, the output channels and the tile's rows.
  int window_warps, column_warps, row_warps;
  int groups, tap_blocks, unit_blocks, column_blocks;
  int64_t tiles, weights;

  Plan(const Conv1D& c, int unit, int most_parts, int shared_bytes)
      : input(c.input()), grad(c.output()), groups(c.groups), weights(c.weights()) {
    const int units = CeilDiv(c.in_channels, unit), warp_units = kWarpNumbers / unit;
    const int column_sets = CeilDiv(c.out_channels, kWarpColumns);
    const Windows windows = c.windows();
    double least = INFINITY;
    const auto consider = [&](int most_warps, int columns, int taps, int held) {
      const int across = CeilDiv(taps * held, warp_units);
      int down = 1;
      while (2 * down * across * columns <= most_warps && 2 * down <= most_parts) down *= 2;
      for (int rows = 512; rows >= 16 * down; rows /= 2) {
        const int example_rows = ExampleRows(windows, rows);
        const Tile x(windows, example_rows, rows, taps, held);
        const Tile y({c.out_width, 1, 1, 1, 0}, example_rows, rows, 1,
                     columns * kWarpColumns / unit);
        const bool too_few = rows > 128 && c.batch * c.out_width < 128 * rows;
        const int others = 4 * (rows + 16 + unit * most_warps * kWarp);  // Of SharedStorage.
        const int room = std::min(most_warps * kUnitsPerWarp, (shared_bytes - others) / 16);
        if (too_few || x.size + y.size > room) continue;
        // In units fetched, for each row. Few warps leave the multiprocessor idle, and small
        // blocks overlap their loads and products better.
        const double multiplying = 2.0 * across * columns * warp_units / 8 *
                                   (1 + 0.5 * most_warps / (across * columns * down));
        const double cost = (most_warps == kMaxWarps ? 1.1 : 1) *
                            (double(x.size + y.size + 256 * most_warps) / rows + multiplying) *
                            CeilDiv(c.taps, taps) * CeilDiv(units, held) *
                            CeilDiv(column_sets, columns);
        if (cost < least) {
          least = cost, tile = x, grad_tile = y;
          window_warps = across, column_warps = columns, row_warps = down;
        }
        return;
      }
    };
    // As even as the limit allows.
    const auto share = [](int count, int most) { return CeilDiv(count, CeilDiv(count, most)); };
    for (const int most_warps : {kMaxWarps / 2, kMaxWarps}) {
      for (int columns = 1; columns <= std::min(column_sets, 4); columns *= 2) {
        const int capacity = most_warps / columns * warp_units;
        for (int most = 32; most >= 2; most /= 2) {
          if (most > capacity || (most >= 2 * units && most > 2)) continue;
          const int held = share(units, most);
          for (int taps = capacity / held; taps >= 1; taps = std::min(taps, c.taps) / 2) {
            consider(most_warps, columns, share(c.taps, taps), held);
          }
        }
      }
    }
    tap_blocks = CeilDiv(c.taps, tile.taps), unit_blocks = CeilDiv(units, tile.units);
    column_blocks = CeilDiv(column_sets, column_warps);
    tiles = tile.Count(c.batch);
  }

  DIFFOPS_INLINE int threads() const {
    // Warps left over only help to fill the tiles.
    return RoundUp(window_warps * column_warps * row_warps, 4) * kWarp;
  }
  DIFFOPS_INLINE int64_t blocks() const {
    return int64_t{groups} * tap_blocks * unit_blocks * column_blocks;
  }
};

struct SharedStorage {
  SharedArena arena;
  uint4 *tile, *grad_tile;
  int* windows;  // Of each row, in bytes. A step reads those of the next too.
  float* bias;   // [number of a unit][thread]

  DIFFOPS_INLINE SharedStorage(const Plan& plan, int unit) {
    tile = arena.Take<uint4>(plan.tile.size), grad_tile = arena.Take<uint4>(plan.grad_tile.size);
    windows = arena.Take<int>(plan.tile.rows + 16), bias = arena.Take<float>(unit * plan.threads());
  }
};

// The depth of this product runs along the rows, so both operands are read transposed.
template <class Math>
class Multiplier {
 public:
  static constexpr bool kHalf = Math::kUnit == 8;
  static constexpr int kStepRows = kHalf ? 16 : 8;

  __device__ __forceinline__ Multiplier(const Plan& plan, const SharedStorage& shared,
                                        int first_number, int first_column)
      : grad_pitch_(16 * plan.grad_tile.pitch) {
    const int lane = FreshThreadIndex() % kWarp;
#pragma unroll
    for (int i = 0; i < kFragments; ++i) {
      const int number = first_number + 16 * i + (kHalf ? lane & 8 : lane / 4 * 2);
      const int unit = min(number / Math::kUnit, plan.tile.taps * plan.tile.units - 1);
      inputs_[i] = reinterpret_cast<const char*>(shared.tile + plan.tile.OffsetOf(unit)) +
                   (kHalf ? 0 : number % 4 * 4);
    }
    // In float32 a thread takes two neighbouring rows, which keeps its loads in different banks.
    windows_ = shared.windows + (kHalf ? lane % 8 + lane / 16 * 8 : lane % 4 * 2);
    grad_ = reinterpret_cast<const char*>(shared.grad_tile) +
            (kHalf ? lane % 16 * grad_pitch_ + 2 * first_column + lane / 16 * 16
                   : lane % 4 * 2 * grad_pitch_ + 4 * (first_column + lane / 4));
  }

  // Which of a fragment's 16 numbers is in this thread's lower or upper row.
  __device__ __forceinline__ static int NumberOf(int upper) {
    const int row = threadIdx.x % kWarp / 4;
    return kHalf ? row + 8 * upper : 2 * row + upper;
  }

  // Adds the products of rows [begin, end).
  __device__ __forceinline__ void Run(int begin, int end,
                                      float (&sums)[kFragments][kFragments][4]) const {
    int2 next = WindowsOf(begin);
#pragma unroll 1
    for (int row = begin; row < end; row += kStepRows) {
      const int2 window = next;
      next = WindowsOf(row + kStepRows);
      Step(row, window, sums);
    }
  }

 private:
  __device__ __forceinline__ int2 WindowsOf(int row) const {
    return kHalf ? int2{windows_[row], 0} : *reinterpret_cast<const int2*>(windows_ + row);
  }

  __device__ __forceinline__ void Step(int row, int2 window,
                                       float (&sums)[kFragments][kFragments][4]) const {
    Fragment<2> b[kFragments];
    const char* grad = grad_ + row * grad_pitch_;
    if constexpr (kHalf) {
#pragma unroll
      for (int j = 0; j < kFragments; j += 2) {
        unsigned both[4];
        LdMatrix<true>(SharedAddress(grad + 16 * j), both);
        b[j].bits[0] = both[0], b[j].bits[1] = both[1];
        b[j + 1].bits[0] = both[2], b[j + 1].bits[1] = both[3];
      }
    } else {
#pragma unroll
      for (int j = 0; j < kFragments; ++j) {
        b[j].bits[0] = *reinterpret_cast<const unsigned*>(grad + 32 * j);
        b[j].bits[1] = *reinterpret_cast<const unsigned*>(grad + grad_pitch_ + 32 * j);
        b[j].template Split<Math>();
      }
    }
#pragma unroll
    for (int i = 0; i < kFragments; ++i) {
      Fragment<4> a;
      if constexpr (kHalf) {
        LdMatrix<true>(SharedAddress(inputs_[i] + window.x), a.bits);
      } else {
        const uint2 first = *reinterpret_cast<const uint2*>(inputs_[i] + window.x);
        const uint2 second = *reinterpret_cast<const uint2*>(inputs_[i] + window.y);
        a.bits[0] = first.x, a.bits[1] = first.y, a.bits[2] = second.x, a.bits[3] = second.y;
        a.Split<Math>();
      }
#pragma unroll
      for (int j = 0; j < kFragments; ++j) MultiplyAdd<Math>(a, b[j], sums[i][j]);
    }
  }

  const char *inputs_[kFragments], *grad_;
  const int* windows_;
  const int grad_pitch_;
};

// Each thread adds one unit of some rows to its own sums.
template <class T, int kUnit>
__device__ __forceinline__ void AddToBias(const Tile& tile, const SharedStorage& shared) {
  int row = FreshThreadIndex(), step = blockDim.x;
  const int unit = tile.by_units.Divmod(row);
  tile.by_units.Divmod(step);
  float sums[kUnit] = {};
#pragma unroll 1
  for (; row < tile.rows; row += 4 * step) {
#pragma unroll
    for (int at = row, n = 0; n < 4; ++n, at += step) {
      const Pack<T, kUnit> pack = {at < tile.rows ? shared.grad_tile[at * tile.pitch + unit]
                                                  : uint4{0, 0, 0, 0}};
#pragma unroll
      for (int i = 0; i < kUnit; ++i) sums[i] += pack[i];
    }
  }
#pragma unroll
  for (int i = 0; i < kUnit; ++i) shared.bias[i * blockDim.x + threadIdx.x] += sums[i];
}

template <class Math, class T = typename Math::Number>
__global__ void __launch_bounds__(kMaxWarps* kWarp, 2)
    WgradKernel(const __grid_constant__ Plan plan, const T* input, const T* grad, int shares,
                float* parts) {
  if constexpr (kHasTensorCores) {
    constexpr int kUnit = Math::kUnit;
    const SharedStorage shared(plan, kUnit);
    const Tile& tile = plan.tile;
    unsigned block = blockIdx.x, warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
    const auto take = [](unsigned& from, unsigned count) {
      const int remainder = from % count;
      from /= count;
      return remainder;
    };
    const int first_tap = take(block, plan.tap_blocks) * tile.taps;
    const int first_channel = take(block, plan.unit_blocks) * tile.units * kUnit;
    const int block_column = take(block, plan.column_blocks) * plan.column_warps * kWarpColumns;
    const int group = take(block, plan.groups), share = block;
    const int first_number = take(warp, plan.window_warps) * kWarpNumbers;
    const int warp_column = take(warp, plan.column_warps) * kWarpColumns;
    const int warp_rows = tile.rows / plan.row_warps;
    const bool has_bias = first_tap == 0 && first_channel == 0;

    for (int i = 0; i < kUnit; ++i) shared.bias[i * blockDim.x + threadIdx.x] = 0;
    float sums[kFragments][kFragments][4] = {};
    for (int64_t index = share; index < plan.tiles; index += shares) {
      const Origin origin(tile, index);
      __syncthreads();
      TileLoader<T>(plan.grad_tile, plan.grad, grad, origin, group, 0, block_column)
          .Fill(shared.grad_tile);
      TileLoader<T>(tile, plan.input, input, origin, group, first_tap, first_channel)
          .Fill(shared.tile);
#pragma unroll 1
      for (int i = FreshThreadIndex(); i < tile.rows; i += blockDim.x) {
        shared.windows[i] = 16 * tile.FrameOf(origin.row, i) * tile.pitch;
      }
      AwaitTiles<Math>(shared.tile, tile.size + plan.grad_tile.size);
      if (warp < plan.row_warps)
        Multiplier<Math>(plan, shared, first_number, warp_column)
            .Run(warp * warp_rows, (warp + 1) * warp_rows, sums);
      if (has_bias) AddToBias<T, kUnit>(plan.grad_tile, shared);
    }

    LetNextKernelStart();
    const int filters = plan.groups * plan.grad.channels,
              columns = plan.grad.channels - block_column;
    const int64_t part_size = plan.weights + filters;
    parts += share * plan.row_warps * part_size + group * plan.grad.channels + block_column;
#pragma unroll
    for (int i = 0; i < 2 * kFragments && warp < plan.row_warps; ++i) {
      const int number = first_number + i / 2 * 16 + Multiplier<Math>::NumberOf(i % 2);
      int tap = number / kUnit;
      const int channel = first_channel + tile.by_units.Divmod(tap) * kUnit + number % kUnit;
      if (tap >= min(tile.taps, tile.windows.taps - first_tap) || channel >= plan.input.channels)
        continue;
      float* to = parts + warp * part_size +
                  (int64_t{first_tap + tap} * plan.input.channels + channel) * filters;
#pragma unroll
      for (int j = 0; j < kFragments; ++j) {
        const int column = warp_column + 8 * j + threadIdx.x % 4 * 2;
        const float* pair = sums[i / 2][j] + i % 2 * 2;
        if (plan.grad.channels % 2 == 0) {
          if (column < columns) *reinterpret_cast<float2*>(to + column) = {pair[0], pair[1]};
        } else {
          if (column < columns) to[column] = pair[0];
          if (column + 1 < columns) to[column + 1] = pair[1];
        }
      }
    }
    if (!has_bias) return;
    __syncthreads();
    if (const int column = threadIdx.x; column < min(columns, plan.column_warps * kWarpColumns)) {
      float sum = 0;
      for (int thread = column / kUnit; thread < blockDim.x; thread += plan.grad_tile.units) {
        sum += shared.bias[column % kUnit * blockDim.x + thread];
      }
      for (int i = 0; i < plan.row_warps; ++i)
        parts[i * part_size + plan.weights + column] = i ? 0 : sum;
    }
  }
}

}  // namespace

template <class T>
int WgradSm80(const Gpu& gpu, const Conv1D& c, const T* input, const T* grad, int most,
              float* parts) {
  return WithArithmetic<T>(gpu, [&](auto math) {
    using Math = decltype(math);
    const Plan plan(c, Math::kUnit, most, SharedBytesLimit());
    const int shared_bytes = SharedStorage(plan, Math::kUnit).arena.bytes;
    const int resident = ResidentBlocks(WgradKernel<Math>, plan.threads(), shared_bytes);
    const int shares = std::clamp<int64_t>(resident / plan.blocks(), 1,
                                           std::min<int64_t>(most / plan.row_warps, plan.tiles));
    Launch(gpu, WgradKernel<Math>, {shares * plan.blocks(), plan.threads(), shared_bytes}, plan,
           input, grad, shares, parts);
    return shares * plan.row_warps;
  });
}

#define DIFFOPS_DEFINE(T) \
  template int WgradSm80(const Gpu&, const Conv1D&, const T*, const T*, int, float*);
DIFFOPS_DEFINE(float)
DIFFOPS_DEFINE(Float16)
DIFFOPS_DEFINE(BFloat16)

}  // namespace diffops::conv1d
