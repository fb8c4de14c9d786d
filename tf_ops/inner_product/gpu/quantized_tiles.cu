// The int8 product as a persistent, tiled GEMM with a multistage cp.async pipeline and
// requantisation as its epilogue. It is chosen wherever quantized_few_rows.cu is not.
//
// A block takes 128 rows by 128 or 256 outputs, and streams 128 bytes of their depth at a time
// through shared memory. Built for sm_90a it multiplies with wgmma, and otherwise with mma.
#include <cuda/ptx>

#include "tf_ops/core/gpu/wgmma.cuh"
#include "tf_ops/inner_product/gpu/bytes.cuh"
#include "tf_ops/inner_product/gpu/requantize.cuh"

namespace diffops::inner_product {
namespace {

constexpr int kThreads = 256, kRows = 128, kUnits = 8, kDepth = 16 * kUnits;

DIFFOPS_INLINE constexpr int StagesOf(int width, bool has_async_copies) {
  return !has_async_copies ? 1 : width == 256 ? 4 : 3;
}

template <int kWidth>
struct Parameters {
  // One scale for all inputs is multiplied into the kernel's.
  float input_scale[kRows], kernel_scale[kWidth], bias[kWidth];
  unsigned of_row[kRows], of_column[kWidth];
};

// A thread copies one unit of every 32nd line of an operand's tile, one step after another.
template <int kLines>
class Loader {
 public:
  __device__ __forceinline__ explicit Loader(int run) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int line = PlaceOfColumn(threadIdx.x / kUnits + 32 * i, run);
      to_[i] = line * kUnits + (threadIdx.x ^ line) % kUnits;
    }
  }

  __device__ __forceinline__ void MoveTo(const void* data, int pitch, int first, int lines) {
    const int line = first + threadIdx.x / kUnits;
    from_ = static_cast<const uint8_t*>(data) + int64_t{line} * pitch + threadIdx.x % kUnits * 16;
    lines_ = lines - line;
  }

  // `left` is the depth from this thread's unit on.
  __device__ __forceinline__ void Start(int pitch, int left, uint4* tile) {
    const uint8_t* from = from_;
    const int lines = left > 0 ? lines_ : 0;
    from_ += kDepth;
#pragma unroll
    for (int i = 0; i < kLines / 32; ++i) {
      CpAsync(tile + to_[i % 2] + i / 2 * 64 * kUnits, RowOf(from, 32 * i, pitch), 32 * i < lines);
    }
  }

 private:
  const uint8_t* from_ = nullptr;
  int lines_ = 0, to_[2];
};

template <bool kSigned>
__device__ __forceinline__ unsigned SumOfLine(const uint4* tile) {
  unsigned sum = 0;
#pragma unroll 2
  for (int i = 0; i < kUnits; ++i)
    sum += SumOfBytes<kSigned>(tile[threadIdx.x * kUnits + (i ^ threadIdx.x % kUnits)]);
  return sum;
}

// A warp's sums, as fragments of 16 rows by 8 columns.
template <int kWidth>
struct Share {
  static constexpr int kDown = kHasWgmma ? 1 : 2, kAcross = kWidth / 8 / kDown;
  int sums[kDown][kAcross][4] = {};

  __device__ __forceinline__ static int FirstRow() {
    return threadIdx.x / kWarp % (8 / kDown) * 16 * kDown;
  }
  __device__ __forceinline__ static int FirstColumn() {
    return threadIdx.x / kWarp / (8 / kDown) * 8 * kAcross;
  }

  template <bool kSigned>
  __device__ __forceinline__ void Start(const uint4* inputs, const uint4* kernel) {
    if constexpr (kHasWgmma) {
      const uint64_t a = MatrixDescriptor(inputs + FirstRow() / 64 * 64 * kUnits),
                     b = MatrixDescriptor(kernel);
      WgmmaFence();
#pragma unroll
      for (int unit = 0; unit < kUnits; unit += 2)
        Wgmma<std::conditional_t<kSigned, int8_t, uint8_t>>(a + unit, b + unit, sums[0]);
      WgmmaCommit();
    } else {
      const unsigned lane = threadIdx.x % kWarp;
      const auto load = [&](const uint4* tile, int line, int unit, unsigned (&to)[4]) {
        LdMatrix(
            SharedAddress(tile + (line + lane % 16) * kUnits + ((unit + lane / 16) ^ lane % 8)),
            to);
      };
#pragma unroll
      for (int unit = 0; unit < kUnits; unit += 2) {
        unsigned a[kDown][4], b[4];
#pragma unroll
        for (int i = 0; i < kDown; ++i) load(inputs, FirstRow() + 16 * i, unit, a[i]);
#pragma unroll
        for (int j = 0; j < kAcross; ++j) {
          if (j % 2 == 0) load(kernel, FirstColumn() + 8 * j, unit, b);
#pragma unroll
          for (int i = 0; i < kDown; ++i)
            Mma16x8x32<kSigned>(a[i], b[j % 2], b[j % 2 + 2], sums[i][j]);
        }
      }
    }
  }

  // Waits for all but the last kPending calls of Start.
  template <int kPending>
  __device__ __forceinline__ void Await() {
    if constexpr (kHasWgmma) {
      WgmmaWait<kPending>();
      if constexpr (kPending == 0) FenceAccumulators(sums[0]);
    }
  }

  // Calls body(the three indices of a sum, its row in the tile, its place among the columns).
  template <class Body>
  __device__ __forceinline__ static void ForEach(Body body) {
    const int row = FirstRow() + threadIdx.x % kWarp / 4,
              column = FirstColumn() + threadIdx.x % 4 * 2;
#pragma unroll
    for (int n = 0; n < kDown * kAcross * 4; ++n) {
      const int j = n / 4 / kDown, i = n / 4 % kDown, k = n % 4;
      body(i, j, k, row + 16 * i + k / 2 * 8, column + 8 * j + k % 2);
    }
  }

  // `word` gives the word of the output that starts at (i, j, k). `to` is the tile's first output.
  template <class T, class Word>
  __device__ __forceinline__ static void Write(Lines to, int rows, int columns, Word word) {
    constexpr int kRun = 16 / sizeof(T), kEach = kRun / 4;
    const unsigned lane = FreshThreadIndex() % kWarp;
    const int row = FirstRow() + lane / 4, column = FirstColumn() + lane % 4 * kRun;
#pragma unroll
    for (int n = 0; n < 2 * kDown; ++n) {
      T* line = reinterpret_cast<T*>(to.data + (row + 8 * n) * to.pitch) + column;
      const int left = row + 8 * n < rows ? columns - column : 0;
#pragma unroll
      for (int j = 0; j < kAcross; j += kRun / 2) {
        const auto at = [&](int w) {
          return word(n / 2, j + w * kEach / 2, n % 2 * 2 + w * kEach % 2);
        };
        const uint4 run = {at(0), at(1), at(2), at(3)};
        if (8 * j < left) __stcs(reinterpret_cast<uint4*>(line + 8 * j), run);
      }
    }
  }
};

struct Tiling : Block {
  int tiles, steps;
  FastDivmod by_tiles_across;
};

template <int kWidth>
__device__ __forceinline__ void Finish(const Quantized& q, const Parameters<kWidth>& parameters,
                                       const Rescaler& rescaler, bool exact, bool bounded,
                                       Lines output, int rows, int columns, Share<kWidth>& share) {
  auto& sums = share.sums;
  if (exact) {
    if (rescaler.zero_point) {
      share.ForEach([&](int i, int j, int k, int, int) {
        sums[i][j][k] = SaturatingAdd(sums[i][j][k], rescaler.zero_point);
      });
    }
    return share.template Write<int32_t>(
        output, rows, columns, [&](int i, int j, int k) { return unsigned(sums[i][j][k]); });
  }
  float reals[share.kDown][share.kAcross][4];
  // With little depth these steps take longer than the products, so each is left out where it can
  // be.
  if (q.input_scale.step) {
    share.ForEach([&](int i, int j, int k, int r, int c) {
      reals[i][j][k] = Real(sums[i][j][k], parameters.input_scale[r], parameters.kernel_scale[c],
                            parameters.bias[c]);
    });
  } else {
    share.ForEach([&](int i, int j, int k, int, int c) {
      reals[i][j][k] = __fadd_rn(__fmul_rn(float(sums[i][j][k]), parameters.kernel_scale[c]),
                                 parameters.bias[c]);
    });
  }
  ActivateFragments(q.epilogue.activation, reals);
  const auto map = [&](auto function) {
    share.ForEach(
        [&](int i, int j, int k, int, int) { reals[i][j][k] = function(reals[i][j][k]); });
  };
  if (rescaler.scale != 1) {
    bounded ? map([&](float real) { return rescaler.Quotient<false>(real); })
            : map([&](float real) { return rescaler.Quotient<true>(real); });
  }
  if (rescaler.zero_point)
    map([&](float real) { return __fadd_rn(real, float(rescaler.zero_point)); });
  WithOutputType(q.output_type, [&](auto type) {
    using T = typename decltype(type)::type;
    share.template Write<T>(output, rows, columns, [&](int i, int j, int k) {
      float values[4 / sizeof(T)];
#pragma unroll
      for (int n = 0; n < 4 / sizeof(T); ++n) values[n] = reals[i][j + n / 2][k + n % 2];
      return WordOf<T>(values);
    });
  });
}

// A block walks through many tiles. Its copies run ahead of its products, into the next tile.
template <bool kSigned, int kWidth>
__global__ void __launch_bounds__(kWidth == 128 ? kThreads : ThreadsIfWgmma(kThreads),
                                  kWidth == 256 ? 1 : 2)
    MultiplyTile(const __grid_constant__ Quantized q, const __grid_constant__ Tiling tiling) {
  if constexpr (kWidth == 128 || kHasWgmma) {
    constexpr int kStages = StagesOf(kWidth, kHasTensorCores),
                  kStageUnits = (kRows + kWidth) * kUnits;
    constexpr int kAhead = kStages == 1 ? 0 : 2;
    extern __shared__ __align__(1024) uint4 stages[];
    auto& parameters = *reinterpret_cast<Parameters<kWidth>*>(stages + kStages * kStageUnits);
    const int run = 16 / BytesOf(q.output_type);
    Loader<kRows> inputs(2);
    Loader<kWidth> weights(run);
    int next_tile = blockIdx.x, next_step = 0, next_stage = 0, stage = 0;
    const auto start_next = [&] {
      if (next_tile < tiling.tiles) {
        if (int row = next_tile; next_step == 0) {
          weights.MoveTo(tiling.kernel.data, tiling.kernel.pitch,
                         tiling.by_tiles_across.Divmod(row) * kWidth, tiling.columns);
          inputs.MoveTo(tiling.inputs.data, tiling.inputs.pitch, row * kRows, tiling.rows);
        }
        const int left = q.depth - next_step * kDepth - threadIdx.x % kUnits * 16;
        inputs.Start(tiling.inputs.pitch, left, stages + next_stage * kStageUnits);
        weights.Start(tiling.kernel.pitch, left,
                      stages + next_stage * kStageUnits + kRows * kUnits);
        if (++next_step == tiling.steps) next_step = 0, next_tile += gridDim.x;
        if (++next_stage == kStages) next_stage = 0;
      }
      CpAsyncCommit();
    };
    AwaitPreviousKernel();
#pragma unroll 1
    for (int i = 0; i < kAhead; ++i) start_next();
    const ZeroPoints zero(q);
    const bool may_be_exact = q.MayBeExact();

    for (int tile = blockIdx.x; tile < tiling.tiles; tile += gridDim.x) {
      int row = tile;
      const int column = tiling.by_tiles_across.Divmod(row) * kWidth, thread = threadIdx.x;
      row *= kRows;
      const int rows = tiling.rows - row, columns = tiling.columns - column;
      const int own_column = tiling.first_column + column + min(thread % kWidth, columns - 1);
      const float input_scale =
          q.input_scale[tiling.first_row + row + min(thread % kRows, rows - 1)];
      const float kernel_scale = q.kernel_scale[own_column],
                  bias = q.epilogue.bias ? q.epilogue.bias[own_column] : 0;

      Share<kWidth> share;
      unsigned row_sum = 0, column_sum = 0;
      for (int step = 0; step < tiling.steps; ++step) {
        if (kAhead == 0) __syncthreads(), start_next();
        CpAsyncWait<1>();
        if constexpr (kHasWgmma) cuda::ptx::fence_proxy_async(cuda::ptx::space_shared);
        __syncthreads();
        const uint4* from = stages + stage * kStageUnits;
        if (kAhead > 0 && !kHasWgmma) start_next();
        share.template Start<kSigned>(from, from + kRows * kUnits);
        if (kHasWgmma) start_next();
        if (zero.kernel && thread < kRows) row_sum += SumOfLine<kSigned>(from);
        if (zero.input && thread < kWidth) column_sum += SumOfLine<true>(from + kRows * kUnits);
        share.template Await<kStages == 4>();
        if (++stage == kStages) stage = 0;
      }
      if (thread < kRows)
        parameters.input_scale[thread] = input_scale,
        parameters.of_row[thread] = zero.OfRow(row_sum, q.depth);
      if (thread < kWidth) {
        const int place = PlaceOfColumn(thread, run);
        parameters.kernel_scale[place] =
            q.input_scale.step ? kernel_scale : __fmul_rn(input_scale, kernel_scale);
        parameters.bias[place] = bias;
        parameters.of_column[thread] = zero.OfColumn(column_sum);
      }
      const Rescaler rescaler(q);
      share.template Await<0>();
      const bool agreed = __syncthreads_and(
          may_be_exact ? input_scale == 1 && kernel_scale == 1
                       : rescaler.RulesOutOverflow(input_scale, kernel_scale, bias));
      if (zero.input | zero.kernel) {
        share.ForEach([&](int i, int j, int k, int r, int c) {
          share.sums[i][j][k] += parameters.of_row[r] + parameters.of_column[c];
        });
      }
      const Lines output = {
          tiling.output.data + row * tiling.output.pitch + int64_t{column} * BytesOf(q.output_type),
          tiling.output.pitch};
      Finish(q, parameters, rescaler, agreed && may_be_exact, agreed, output, rows, columns, share);
    }
  }
}

template <int kWidth>
void LaunchTiles(const Gpu& gpu, const Quantized& q, const Block& block) {
  const int across = CeilDiv(block.columns, kWidth);
  const int bytes =
      StagesOf(kWidth, RunsCodeFor(800)) * (kRows + kWidth) * kDepth + sizeof(Parameters<kWidth>);
  const auto multiply = q.signed_inputs ? MultiplyTile<true, kWidth> : MultiplyTile<false, kWidth>;
  // The outputs of 2^30 tiles fit in no GPU.
  const Tiling tiling = {block, CeilDiv(block.rows, kRows) * across,
                         std::max(CeilDiv(q.depth, kDepth), 1), FastDivmod(across)};
  LaunchDependent(
      gpu, multiply,
      {std::min(tiling.tiles, ResidentBlocks(multiply, kThreads, bytes)), kThreads, bytes}, q,
      tiling);
}

}  // namespace

void MultiplyTiles(const Gpu& gpu, const Quantized& q, const Block& block) {
  // Wide tiles fetch less, and narrow ones overlap one block's epilogue with another's products.
  const bool large = q.depth >= 1024 && int64_t{block.rows} * block.columns >= 256 * kRows * 256 &&
                     block.columns > 128;
  (large && RunsWithWgmma(MultiplyTile<true, 256>) ? LaunchTiles<256> : LaunchTiles<128>)(gpu, q,
                                                                                          block);
}

}  // namespace diffops::inner_product
