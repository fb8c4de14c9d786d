// fprop and dgrad as a persistent, warp-specialised implicit GEMM with TMA and wgmma. It is chosen
// on sm_90a, for half precision and TF32 with channels last, where gemm_sm90_plan.cc expects it to
// beat gemm_sm80.cu.
//
// A producer thread loads TMA boxes of the source into a pipeline, and two consumer warpgroups
// multiply them. Windows that share a row meet the same position at successive taps, so the kernel
// is packed with its taps reversed between margins of zeros, and a step multiplies by a run of
// them.
//
// A margin spreads a NaN or an infinity to windows that it is not in. So a second kernel follows,
// with one window to a row, which does the work again if the first has seen that happen.
#include <numeric>

#include "tf_ops/activation/gpu/activation.cuh"
#include "tf_ops/conv1d/gpu/gemm_sm90_plan.h"
#include "tf_ops/conv1d/gpu/kernels.h"
#include "tf_ops/core/gpu/packs.cuh"
#include "tf_ops/core/gpu/tma.cuh"
#include "tf_ops/core/gpu/wgmma.cuh"

namespace diffops::conv1d {
namespace {

constexpr int kConsumers = kSm90TileRows / kWgmmaRows * kWarpGroupThreads,
              kThreads = kConsumers + kWarp;

// The packed kernel is [group][column block][chunk][slab] of tiles. A thread packs 16 bytes.
template <class T>
__global__ void PackSlabs(ImplicitGemm gemm, Sm90Plan plan, const T* kernel, uint4* packed,
                          int* nan_spread) {
  constexpr int kRun = 16 / sizeof(T);
  LetNextKernelStart();
  if (ThreadIndex() >= plan.PackedBytes() / 16) return;
  if (ThreadIndex() == 0) *nan_spread = 0;
  unsigned rest = ThreadIndex();
  const auto take = [&](unsigned count) {
    const int remainder = rest % count;
    rest /= count;
    return remainder;
  };
  const int units = plan.depth / 16;
  // Neighbouring threads read neighbouring weights.
  int unit = gemm.transposed ? take(units) : 0;
  const int column = take(plan.width());
  if (!gemm.transposed) unit = take(units);
  packed += rest * plan.width() * units +
            SwizzledUnit(PlaceOfColumn(column, kRun) * units + unit, plan.depth);
  const int tap = plan.first_slab - take(plan.slabs);
  const int from = (take(plan.chunks) * units + unit) * kRun;
  int phase = take(plan.by_column_blocks.value()) * plan.width() + column;
  const int to = plan.by_channels.Divmod(phase), group = rest;
  T numbers[kRun] = {};
  const bool exists =
      tap >= 0 && tap < gemm.windows.taps && phase < gemm.phases && from < gemm.source.channels;
  if (const int64_t index = exists ? gemm.WeightIndex(group, phase, tap, from, to) : -1;
      index >= 0) {
    const int64_t step = gemm.transposed ? 1 : gemm.groups * gemm.target.channels;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      numbers[i] = kernel[index + i * step];
      if constexpr (sizeof(T) == 4)
        numbers[i] = __uint_as_float(RoundToTf32(__float_as_uint(numbers[i])));
    }
  }
  uint4 bits;
  memcpy(&bits, numbers, 16);
  *packed = bits;
}

// Where a tile lies, and those of its steps that are not wholly in the padding.
struct WorkTile {
  int column_block, group, row, example, position, begin, end;

  __device__ __forceinline__ WorkTile(const ImplicitGemm& gemm, const Sm90Plan& plan, int index) {
    const Windows& w = gemm.windows;
    column_block = plan.by_column_blocks.Divmod(index), group = plan.by_groups.Divmod(index);
    row = plan.by_row_tiles.Divmod(index) << plan.log_example_rows;
    example = index * (kSm90TileRows >> plan.log_example_rows);
    position = row * plan.row_step - w.pad;
    const int last = position + ((1 << plan.log_example_rows) - 1) * plan.row_step;
    begin = last < 0 ? CeilDiv(-last, w.dilation) : 0;
    end = min(w.taps + plan.fold - 1, CeilDiv(max(gemm.source.width - position, 0), w.dilation));
  }
};

struct SharedStorage {
  Pipeline pipeline;
  Mbarrier kernel_arrived;
};

template <class T>
__device__ __forceinline__ void CopyTiles(const ImplicitGemm& gemm, const Sm90Plan& plan,
                                          const CUtensorMap& source, const char* packed, int stages,
                                          SharedStorage& storage, char* shared) {
  const int box_bytes = kSm90TileRows * plan.depth, run_bytes = plan.stage_bytes() - box_bytes;
  if (plan.resident_bytes) {
    storage.kernel_arrived.ArriveExpectTx(plan.resident_bytes);
    storage.kernel_arrived.TmaLoad(shared + stages * plan.stage_bytes(), packed,
                                   plan.resident_bytes);
  }
  PipelineState state;
  for (int index = blockIdx.x; index < plan.tiles; index += gridDim.x) {
    const WorkTile tile(gemm, plan, index);
    const int block = tile.group * plan.by_column_blocks.value() + tile.column_block;
    for (int step = tile.begin; step < tile.end; ++step) {
      const int position = tile.position + step * gemm.windows.dilation;
      for (int chunk = 0; chunk < plan.chunks; ++chunk, state.Advance(stages)) {
        char* stage = shared + state.stage * plan.stage_bytes();
        Mbarrier& full = storage.pipeline.ProducerAcquire(state, plan.stage_bytes());
        full.TmaLoad(stage, source,
                     int4{chunk * plan.depth / int{sizeof(T)}, tile.group, position, tile.example});
        const int slab = (block * plan.chunks + chunk) * plan.slabs + plan.first_slab - step;
        if (run_bytes)
          full.TmaLoad(stage + box_bytes, packed + slab * plan.slab_bytes(), run_bytes);
      }
    }
  }
}

template <class T, int kDepth, int kFragments>
__device__ __forceinline__ void MultiplyTile(const Sm90Plan& plan, const WorkTile& tile,
                                             const char* shared, int stages, Pipeline& pipeline,
                                             PipelineState& state, float (&sums)[kFragments][4]) {
  const int own_rows = __shfl_sync(kAllLanes, threadIdx.x / kWarpGroupThreads, 0) * kWgmmaRows;
  int previous = -1;
  FenceAccumulators(sums);
#pragma unroll 1
  for (int step = tile.begin, chunk = 0; step < tile.end; state.Advance(stages)) {
    const char* stage = shared + state.stage * plan.stage_bytes();
    const char* kept = shared + stages * plan.stage_bytes() +
                       (chunk * plan.slabs + plan.first_slab - step) * plan.slab_bytes();
    const uint64_t a = MatrixDescriptor(stage + own_rows * kDepth, kDepth);
    const uint64_t b =
        MatrixDescriptor(plan.resident_bytes ? kept : stage + kSm90TileRows * kDepth, kDepth);
    pipeline.ConsumerWait(state);
    WgmmaFence();
#pragma unroll
    for (int unit = 0; unit < kDepth / 16; unit += 2) Wgmma<T>(a + unit, b + unit, sums);
    WgmmaCommit();
    WgmmaWait<1>();
    if (previous >= 0) pipeline.ConsumerRelease(previous);
    previous = state.stage;
    if (++chunk == plan.chunks) chunk = 0, ++step;
  }
  WgmmaWait<0>();
  FenceAccumulators(sums);
  if (previous >= 0) pipeline.ConsumerRelease(previous);
}

// Each warp fetches a tile's biases for itself, while it multiplies.
template <class T>
__device__ __forceinline__ void StartBiases(const ImplicitGemm& gemm, const Sm90Plan& plan,
                                            const WorkTile& tile, const T* bias, uint4* to) {
  constexpr int kRun = 16 / sizeof(T);
  __syncwarp();
#pragma unroll 1
  for (int run = FreshThreadIndex() % kWarp; run < plan.width() / kRun; run += kWarp) {
    int phase = tile.column_block * plan.width() + run * kRun;
    const int channel = plan.by_channels.Divmod(phase);
    CpAsync(to + run, bias + tile.group * gemm.target.channels + channel, phase < gemm.phases);
  }
  CpAsyncCommit();
}

// A thread holds runs of 16 bytes in two rows.
template <class T, int kFragments>
__device__ __forceinline__ void Finish(const ImplicitGemm& gemm, const Sm90Plan& plan,
                                       const WorkTile& tile, Epilogue<T> epilogue,
                                       const uint4* biases, float (&sums)[1][kFragments][4],
                                       T* target) {
  constexpr int kRun = 16 / sizeof(T);
  if (epilogue.bias) {
    CpAsyncWait<0>();
    __syncwarp();
#pragma unroll
    for (int fragment = 0; fragment < kFragments; fragment += kRun / 2) {
      const Pack<T, kRun> bias = {
          biases[(8 * fragment & (plan.width() - 1)) / kRun + threadIdx.x % 4]};
#pragma unroll
      for (int i = 0; i < 2 * kRun; ++i)
        sums[0][fragment + i / 4][i % 4] += bias[i / 4 * 2 + i % 2];
    }
  }
  ActivateFragments(epilogue.activation, sums);
  int rows[2], positions[2];
  T* examples[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int line = threadIdx.x / kWarp * 16 + threadIdx.x % kWarp / 4 + 8 * half;
    const int example = tile.example + (line >> plan.log_example_rows);
    const int row = (tile.row + (line & ((1 << plan.log_example_rows) - 1))) * plan.fold;
    rows[half] = example < gemm.target.batch ? gemm.windows.rows - row : 0;
    positions[half] = row * gemm.row_step - gemm.shift;
    examples[half] = target + example * gemm.target.example_step;
  }
  const int first = tile.column_block * plan.width() + FreshThreadIndex() % 4 * kRun;
#pragma unroll
  for (int fragment = 0; fragment < kFragments; fragment += kRun / 2) {
    int phase = first + (8 * fragment & (plan.width() - 1));
    const int channel = tile.group * gemm.target.channels + plan.by_channels.Divmod(phase),
              window = 8 * fragment >> plan.log_width;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int position = positions[half] + window * gemm.row_step + phase * gemm.phase_step;
      float values[kRun];
#pragma unroll
      for (int i = 0; i < kRun; ++i) values[i] = sums[0][fragment + i / 2][2 * half + i % 2];
      if (phase < gemm.phases && window < rows[half] && unsigned(position) < gemm.target.width) {
        Pack<T, kRun>::Store(
            examples[half] + int64_t{position} * gemm.target.position_step + channel, values);
      }
    }
  }
}

template <class T>
struct Operands {
  const char* packed;
  Epilogue<T> epilogue;
  T* target;
  int* nan_spread;  // Whether a margin may have spread a NaN.
};

template <class T, int kColumns>
__global__ void __launch_bounds__(ThreadsIfWgmma(kThreads), kColumns > 128 ? 1 : 2)
    GemmKernel(const __grid_constant__ ImplicitGemm gemm, const __grid_constant__ Sm90Plan plan,
               const __grid_constant__ CUtensorMap source, int stages, Operands<T> operands) {
  if constexpr (kHasWgmma) {
    extern __shared__ __align__(1024) char tiles[];
    __shared__ SharedStorage storage;
    storage.pipeline.Init(kConsumers / kWarp);
    if (threadIdx.x == 0) storage.kernel_arrived.Init(1);
    __syncthreads();
    AwaitPreviousKernel();
    LetNextKernelStart();
    if (plan.repairs() && !__ldcg(operands.nan_spread)) return;
    if (__shfl_sync(kAllLanes, threadIdx.x, 0) >= kConsumers) {
      if (threadIdx.x == kConsumers)
        CopyTiles<T>(gemm, plan, source, operands.packed, stages, storage, tiles);
      return;
    }
    if (plan.resident_bytes) storage.kernel_arrived.Wait(0);
    PipelineState state;
    for (int index = blockIdx.x; index < plan.tiles; index += gridDim.x) {
      const WorkTile tile(gemm, plan, index);
      const auto biases = [&] {
        const int before = stages * plan.stage_bytes() + plan.resident_bytes;
        return reinterpret_cast<uint4*>(tiles + before +
                                        FreshThreadIndex() / kWarp * plan.width() * sizeof(T));
      };
      if (operands.epilogue.bias) StartBiases(gemm, plan, tile, operands.epilogue.bias, biases());
      float sums[1][kColumns / 8][4] = {};
      if (plan.depth == 128) {
        MultiplyTile<T, 128>(plan, tile, tiles, stages, storage.pipeline, state, sums[0]);
      } else {
        MultiplyTile<T, 64>(plan, tile, tiles, stages, storage.pipeline, state, sums[0]);
      }
      // Any step that meets a margin does so in all columns of the first window or of the last.
      const auto &first = sums[0][0], &last = sums[0][kColumns / 8 - 1];
      if (plan.fold > 1 && isnan(first[0] + first[2] + last[0] + last[2])) *operands.nan_spread = 1;
      Finish(gemm, plan, tile, operands.epilogue, biases(), sums, operands.target);
    }
  }
}

template <class T>
void LaunchGemm(const Gpu& gpu, const ImplicitGemm& gemm, const Sm90Plan& plan, const T* source,
                Operands<T> operands) {
  const int columns = plan.width() * plan.fold;
  const auto multiply = columns == 32    ? GemmKernel<T, 32>
                        : columns == 64  ? GemmKernel<T, 64>
                        : columns == 128 ? GemmKernel<T, 128>
                                         : GemmKernel<T, 256>;
  const Sequences& from = gemm.source;
  const CUtensorMap map = MakeTensorMap<T, 4>(
      source, {{{from.channels, 1, plan.depth / int{sizeof(T)}},
                {gemm.groups, from.channels, 1},
                {from.width, from.position_step, 1 << plan.log_example_rows, plan.row_step},
                {from.batch, from.example_step, kSm90TileRows >> plan.log_example_rows}}});
  const int kept_bytes = plan.resident_bytes + kConsumers / kWarp * plan.width() * sizeof(T);
  // Two blocks on a multiprocessor hide each other's stores, if each can have stages enough.
  const int half = SharedBytesLimit() / 2 - 2048;
  const int together = columns <= 128 && kept_bytes + 4 * plan.stage_bytes() <= half ? 2 : 1;
  const int stages =
      std::min(((together == 2 ? half : SharedBytesLimit()) - kept_bytes) / plan.stage_bytes(),
               Pipeline::kMaxStages);
  const int bytes = stages * plan.stage_bytes() + kept_bytes;
  int blocks = std::min(plan.tiles, ResidentBlocks(multiply, kThreads, bytes));
  // Tiles at the ends of an example skip steps, so each block should meet all kinds.
  const bool uneven = plan.tiles > 8 * blocks && plan.by_row_tiles.value() < 32 &&
                      gemm.windows.pad > (plan.row_step << plan.log_example_rows);
  while (uneven && std::gcd(blocks, plan.by_row_tiles.value()) > 1) --blocks;
  LaunchDependent(gpu, multiply, {blocks, kThreads, bytes}, gemm, plan, map, stages, operands);
}

}  // namespace

template <class T>
bool TryGemmSm90(const Gpu& gpu, const ImplicitGemm& gemm, const Sm90Plan& plan, const T* source,
                 const T* kernel, Epilogue<T> epilogue, T* target) {
  if (!RunsWithWgmma(GemmKernel<T, 32>)) return false;
  char* packed = static_cast<char*>(gpu.scratch);
  const Operands<T> operands = {packed, epilogue, target,
                                reinterpret_cast<int*>(packed + plan.PackedBytes())};
  Launch(gpu, PackSlabs<T>, {CeilDiv(plan.PackedBytes() / 16, 256), 256}, gemm, plan, kernel,
         reinterpret_cast<uint4*>(packed), operands.nan_spread);
  LaunchGemm(gpu, gemm, plan, source, operands);
  if (plan.fold > 1) LaunchGemm(gpu, gemm, plan.Unfolded(gemm), source, operands);
  return true;
}

#define DIFFOPS_DEFINE(T)                                                                         \
  template bool TryGemmSm90(const Gpu&, const ImplicitGemm&, const Sm90Plan&, const T*, const T*, \
                            Epilogue<T>, T*);
DIFFOPS_DEFINE(float)
DIFFOPS_DEFINE(Float16)
DIFFOPS_DEFINE(BFloat16)

}  // namespace diffops::conv1d
