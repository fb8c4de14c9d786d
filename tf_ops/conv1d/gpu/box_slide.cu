// Runs a Slide with channels last on sm_90a.
//
// One thread copies boxes of the source into a ring of stages, and two groups of warps multiply
// them with wgmma. Windows that share a row meet the same position at successive taps, so the
// kernel is packed with its taps reversed between margins of zeros, and a step multiplies by a run
// of them.
//
// A margin spreads a NaN or an infinity to windows that it is not in. So a second kernel follows,
// with one window to a row, which does the work again if the first has seen that happen.
#include <numeric>

#include "tf_ops/activation/gpu/activation.cuh"
#include "tf_ops/conv1d/gpu/box_plan.h"
#include "tf_ops/conv1d/gpu/kernels.h"
#include "tf_ops/core/gpu/bulk_copies.cuh"
#include "tf_ops/core/gpu/packs.cuh"
#include "tf_ops/core/gpu/warp_groups.cuh"

namespace diffops::conv1d {
namespace {

constexpr int kMultipliers = kBoxRows / kGroupRows * kGroupThreads, kThreads = kMultipliers + kWarp;

// The packed kernel is [group][column block][chunk][slab] of tiles. A thread packs 16 bytes.
template <class T>
__global__ void PackSlabs(Slide slide, BoxPlan plan, const T* kernel, uint4* packed, int* spoiled) {
  constexpr int kRun = 16 / sizeof(T);
  LetNextKernelStart();
  if (ThreadIndex() >= plan.PackedBytes() / 16) return;
  if (ThreadIndex() == 0) *spoiled = 0;
  unsigned rest = ThreadIndex();
  const auto take = [&](unsigned count) {
    const int remainder = rest % count;
    rest /= count;
    return remainder;
  };
  const int units = plan.depth / 16;
  // Neighbouring threads read neighbouring weights.
  int unit = slide.transposed ? take(units) : 0;
  const int column = take(plan.width());
  if (!slide.transposed) unit = take(units);
  packed += rest * plan.width() * units +
            SwizzledUnit(PlaceOfColumn(column, kRun) * units + unit, plan.depth);
  const int tap = plan.first_slab - take(plan.slabs);
  const int from = (take(plan.chunks) * units + unit) * kRun;
  int phase = take(plan.by_column_blocks.value()) * plan.width() + column;
  const int to = plan.by_channels.Divmod(phase), group = rest;
  T numbers[kRun] = {};
  const bool exists =
      tap >= 0 && tap < slide.windows.taps && phase < slide.phases && from < slide.source.channels;
  if (const int64_t index = exists ? slide.WeightIndex(group, phase, tap, from, to) : -1;
      index >= 0) {
    const int64_t step = slide.transposed ? 1 : slide.groups * slide.target.channels;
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
struct BoxTile {
  int column_block, group, row, example, position, begin, end;

  __device__ __forceinline__ BoxTile(const Slide& slide, const BoxPlan& plan, int index) {
    const Windows& w = slide.windows;
    column_block = plan.by_column_blocks.Divmod(index), group = plan.by_groups.Divmod(index);
    row = plan.by_row_tiles.Divmod(index) << plan.log_example_rows;
    example = index * (kBoxRows >> plan.log_example_rows);
    position = row * plan.row_step - w.pad;
    const int last = position + ((1 << plan.log_example_rows) - 1) * plan.row_step;
    begin = last < 0 ? CeilDiv(-last, w.dilation) : 0;
    end = min(w.taps + plan.fold - 1, CeilDiv(max(slide.source.width - position, 0), w.dilation));
  }
};

struct Memory {
  Ring ring;
  Barrier kernel_arrived;
};

template <class T>
__device__ __forceinline__ void CopyTiles(const Slide& slide, const BoxPlan& plan,
                                          const CUtensorMap& source, const char* packed, int stages,
                                          Memory& memory, char* shared) {
  const int box_bytes = kBoxRows * plan.depth, run_bytes = plan.stage_bytes() - box_bytes;
  if (plan.resident_bytes) {
    memory.kernel_arrived.ArriveExpecting(plan.resident_bytes);
    memory.kernel_arrived.StartCopy(shared + stages * plan.stage_bytes(), packed,
                                    plan.resident_bytes);
  }
  Ring::Turn turn;
  for (int index = blockIdx.x; index < plan.tiles; index += gridDim.x) {
    const BoxTile tile(slide, plan, index);
    const int block = tile.group * plan.by_column_blocks.value() + tile.column_block;
    for (int step = tile.begin; step < tile.end; ++step) {
      const int position = tile.position + step * slide.windows.dilation;
      for (int chunk = 0; chunk < plan.chunks; ++chunk, turn.Advance(stages)) {
        char* stage = shared + turn.stage * plan.stage_bytes();
        Barrier& filled = memory.ring.Claim(turn, plan.stage_bytes());
        filled.StartCopy(
            stage, source,
            int4{chunk * plan.depth / int{sizeof(T)}, tile.group, position, tile.example});
        const int slab = (block * plan.chunks + chunk) * plan.slabs + plan.first_slab - step;
        if (run_bytes)
          filled.StartCopy(stage + box_bytes, packed + slab * plan.slab_bytes(), run_bytes);
      }
    }
  }
}

template <class T, int kDepth, int kFragments>
__device__ __forceinline__ void MultiplyTile(const BoxPlan& plan, const BoxTile& tile,
                                             const char* shared, int stages, Ring& ring,
                                             Ring::Turn& turn, float (&sums)[kFragments][4]) {
  const int own_rows = __shfl_sync(kAllLanes, threadIdx.x / kGroupThreads, 0) * kGroupRows;
  int previous = -1;
  PinSums(sums);
#pragma unroll 1
  for (int step = tile.begin, chunk = 0; step < tile.end; turn.Advance(stages)) {
    const char* stage = shared + turn.stage * plan.stage_bytes();
    const char* kept = shared + stages * plan.stage_bytes() +
                       (chunk * plan.slabs + plan.first_slab - step) * plan.slab_bytes();
    const uint64_t a = DescribeTile(stage + own_rows * kDepth, kDepth);
    const uint64_t b = DescribeTile(plan.resident_bytes ? kept : stage + kBoxRows * kDepth, kDepth);
    ring.Await(turn);
    OpenGroupProducts();
#pragma unroll
    for (int unit = 0; unit < kDepth / 16; unit += 2)
      StartGroupProduct<T>(a + unit, b + unit, sums);
    CommitGroupProducts();
    AwaitGroupProducts<1>();
    if (previous >= 0) ring.Free(previous);
    previous = turn.stage;
    if (++chunk == plan.chunks) chunk = 0, ++step;
  }
  AwaitGroupProducts<0>();
  PinSums(sums);
  if (previous >= 0) ring.Free(previous);
}

// Each warp fetches a tile's biases for itself, while it multiplies.
template <class T>
__device__ __forceinline__ void StartBiases(const Slide& slide, const BoxPlan& plan,
                                            const BoxTile& tile, const T* bias, uint4* to) {
  constexpr int kRun = 16 / sizeof(T);
  __syncwarp();
#pragma unroll 1
  for (int run = FreshThreadIndex() % kWarp; run < plan.width() / kRun; run += kWarp) {
    const int channel = tile.column_block * plan.width() + run * kRun;
    const bool exists = channel < slide.target.channels;
    StartCopy(to + run, bias + tile.group * slide.target.channels + (exists ? channel : 0), exists);
  }
  CommitCopies();
}

// A thread holds runs of 16 bytes in two rows.
template <class T, int kFragments>
__device__ __forceinline__ void Finish(const Slide& slide, const BoxPlan& plan, const BoxTile& tile,
                                       Epilogue<T> epilogue, const uint4* biases,
                                       float (&sums)[1][kFragments][4], T* target) {
  constexpr int kRun = 16 / sizeof(T);
  if (epilogue.bias) {
    AwaitCopies<0>();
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
    rows[half] = example < slide.target.batch ? slide.windows.rows - row : 0;
    positions[half] = row * slide.row_step - slide.shift;
    examples[half] = target + example * slide.target.example_step;
  }
  const int first = tile.column_block * plan.width() + FreshThreadIndex() % 4 * kRun;
#pragma unroll
  for (int fragment = 0; fragment < kFragments; fragment += kRun / 2) {
    int phase = first + (8 * fragment & (plan.width() - 1));
    const int channel = tile.group * slide.target.channels + plan.by_channels.Divmod(phase),
              window = 8 * fragment >> plan.log_width;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int position = positions[half] + window * slide.row_step + phase * slide.phase_step;
      float values[kRun];
#pragma unroll
      for (int i = 0; i < kRun; ++i) values[i] = sums[0][fragment + i / 2][2 * half + i % 2];
      if (phase < slide.phases && window < rows[half] && unsigned(position) < slide.target.width) {
        Pack<T, kRun>::Store(
            examples[half] + int64_t{position} * slide.target.position_step + channel, values);
      }
    }
  }
}

template <class T>
struct Operands {
  const char* packed;
  Epilogue<T> epilogue;
  T* target;
  int* spoiled;  // Whether a margin may have spread a NaN.
};

template <class T, int kColumns>
__global__ void __launch_bounds__(ThreadsIfWarpGroups(kThreads), kColumns > 128 ? 1 : 2)
    MultiplyBoxes(const __grid_constant__ Slide slide, const __grid_constant__ BoxPlan plan,
                  const __grid_constant__ CUtensorMap source, int stages, Operands<T> operands) {
  if constexpr (kHasWarpGroups) {
    extern __shared__ __align__(1024) char tiles[];
    __shared__ Memory memory;
    memory.ring.Prepare(kMultipliers / kWarp);
    if (threadIdx.x == 0) memory.kernel_arrived.Prepare(1);
    __syncthreads();
    AwaitPreviousKernel();
    LetNextKernelStart();
    if (plan.repairs() && !__ldcg(operands.spoiled)) return;
    if (__shfl_sync(kAllLanes, threadIdx.x, 0) >= kMultipliers) {
      if (threadIdx.x == kMultipliers)
        CopyTiles<T>(slide, plan, source, operands.packed, stages, memory, tiles);
      return;
    }
    if (plan.resident_bytes) memory.kernel_arrived.Await(0);
    Ring::Turn turn;
    for (int index = blockIdx.x; index < plan.tiles; index += gridDim.x) {
      const BoxTile tile(slide, plan, index);
      const auto biases = [&] {
        const int before = stages * plan.stage_bytes() + plan.resident_bytes;
        return reinterpret_cast<uint4*>(tiles + before +
                                        FreshThreadIndex() / kWarp * plan.width() * sizeof(T));
      };
      if (operands.epilogue.bias) StartBiases(slide, plan, tile, operands.epilogue.bias, biases());
      float sums[1][kColumns / 8][4] = {};
      if (plan.depth == 128) {
        MultiplyTile<T, 128>(plan, tile, tiles, stages, memory.ring, turn, sums[0]);
      } else {
        MultiplyTile<T, 64>(plan, tile, tiles, stages, memory.ring, turn, sums[0]);
      }
      // Any step that meets a margin does so in all columns of the first window or of the last.
      const auto &first = sums[0][0], &last = sums[0][kColumns / 8 - 1];
      if (plan.fold > 1 && isnan(first[0] + first[2] + last[0] + last[2])) *operands.spoiled = 1;
      Finish(slide, plan, tile, operands.epilogue, biases(), sums, operands.target);
    }
  }
}

template <class T>
void LaunchBoxes(const Gpu& gpu, const Slide& slide, const BoxPlan& plan, const T* source,
                 Operands<T> operands) {
  const int columns = plan.width() * plan.fold;
  const auto multiply = columns == 32    ? MultiplyBoxes<T, 32>
                        : columns == 64  ? MultiplyBoxes<T, 64>
                        : columns == 128 ? MultiplyBoxes<T, 128>
                                         : MultiplyBoxes<T, 256>;
  const Sequences& from = slide.source;
  const CUtensorMap boxes = MapBoxes<T, 4>(
      source, {{{from.channels, 1, plan.depth / int{sizeof(T)}},
                {slide.groups, from.channels, 1},
                {from.width, from.position_step, 1 << plan.log_example_rows, plan.row_step},
                {from.batch, from.example_step, kBoxRows >> plan.log_example_rows}}});
  const int kept_bytes = plan.resident_bytes + kMultipliers / kWarp * plan.width() * sizeof(T);
  // Two blocks on a multiprocessor hide each other's stores, if each can have stages enough.
  const int half = SharedBytesLimit() / 2 - 2048;
  const int together = columns <= 128 && kept_bytes + 4 * plan.stage_bytes() <= half ? 2 : 1;
  const int stages =
      std::min(((together == 2 ? half : SharedBytesLimit()) - kept_bytes) / plan.stage_bytes(),
               Ring::kMostStages);
  const int bytes = stages * plan.stage_bytes() + kept_bytes;
  int blocks = std::min(plan.tiles, ResidentBlocks(multiply, kThreads, bytes));
  // Tiles at the ends of an example skip steps, so each block should meet all kinds.
  const bool uneven = plan.tiles > 8 * blocks && plan.by_row_tiles.value() < 32 &&
                      slide.windows.pad > (plan.row_step << plan.log_example_rows);
  while (uneven && std::gcd(blocks, plan.by_row_tiles.value()) > 1) --blocks;
  LaunchDependent(gpu, multiply, {blocks, kThreads, bytes}, slide, plan, boxes, stages, operands);
}

}  // namespace

template <class T>
bool TryBoxSlide(const Gpu& gpu, const Slide& slide, const BoxPlan& plan, const T* source,
                 const T* kernel, Epilogue<T> epilogue, T* target) {
  if (!RunsWithWarpGroups(MultiplyBoxes<T, 32>)) return false;
  char* packed = static_cast<char*>(gpu.scratch);
  const Operands<T> operands = {packed, epilogue, target,
                                reinterpret_cast<int*>(packed + plan.PackedBytes())};
  Launch(gpu, PackSlabs<T>, {CeilDiv(plan.PackedBytes() / 16, 256), 256}, slide, plan, kernel,
         reinterpret_cast<uint4*>(packed), operands.spoiled);
  LaunchBoxes(gpu, slide, plan, source, operands);
  if (plan.fold > 1) LaunchBoxes(gpu, slide, plan.Unfolded(slide), source, operands);
  return true;
}

#define DIFFOPS_DEFINE(T)                                                                 \
  template bool TryBoxSlide(const Gpu&, const Slide&, const BoxPlan&, const T*, const T*, \
                            Epilogue<T>, T*);
DIFFOPS_DEFINE(float)
DIFFOPS_DEFINE(Float16)
DIFFOPS_DEFINE(BFloat16)

}  // namespace diffops::conv1d
