// fprop and dgrad as an implicit GEMM with mma.sync. It is chosen from sm_80 on, for all types but
// float64 and all groups but narrow ones, unless gemm_sm90.cu is faster.
//
// The windows come from a tile in shared memory. The kernel is first packed in the order in which
// warps read it, and then comes through L1, where the blocks of a multiprocessor share one copy.
// Blocks are small, so that some multiply while others load or store.
#include "tf_ops/conv1d/gpu/kernels.h"
#include "tf_ops/conv1d/gpu/tile_storer.cuh"

namespace diffops::conv1d {
namespace {

// The packed kernel is [group][column set][k-block][step][vector][lane] of 16 bytes. A vector holds
// two fragments, or one that is split.
template <class Math>
DIFFOPS_INLINE constexpr int VectorsPerStep(int column_fragments) {
  return Math::kSplit ? column_fragments : column_fragments / 2;
}

template <class Math>
DIFFOPS_INLINE int64_t PackedVectors(const ImplicitGemm& gemm, const Sm80Plan& plan) {
  return int64_t{gemm.groups} * plan.column_sets * plan.tap_blocks * plan.unit_blocks * plan.steps *
         VectorsPerStep<Math>(plan.column_fragments) * kWarp;
}

// The last steps read ahead by this many vectors.
constexpr int kSlack = 2 * 8 * kWarp;

// After them comes the bias, as floats by [group][column set][lane % 4][fragment][2].
DIFFOPS_INLINE int64_t PackedBiases(const ImplicitGemm& gemm, const Sm80Plan& plan) {
  return int64_t{gemm.groups} * plan.column_sets * 8 * plan.column_fragments;
}

template <class Math>
DIFFOPS_INLINE int64_t PackedWords(const ImplicitGemm& gemm, const Sm80Plan& plan) {
  return 4 * (PackedVectors<Math>(gemm, plan) + kSlack) + PackedBiases(gemm, plan);
}

// A thread packs one word.
template <class Math, class T = typename Math::Number>
__global__ void PackKernel(ImplicitGemm gemm, Sm80Plan plan, const T* kernel, const T* bias,
                           unsigned* packed) {
  LetNextKernelStart();
  const int words = PackedWords<Math>(gemm, plan), first_bias = words - PackedBiases(gemm, plan);
  if (ThreadIndex() >= words) return;
  unsigned rest = ThreadIndex();
  const auto take = [&](unsigned count) {
    const int remainder = rest % count;
    rest /= count;
    return remainder;
  };
  if (rest >= first_bias) {
    rest -= first_bias;
    const int second = take(2), fragment = take(plan.column_fragments),
              index = 2 * take(4) + second;
    const int column = take(plan.column_sets) * 8 * plan.column_fragments +
                       ColumnOf<T>(plan.store, plan.column_fragments, fragment, index);
    const bool exists = bias && column < gemm.columns();
    const int channel = column % gemm.target.channels;
    packed[ThreadIndex()] =
        __float_as_uint(exists ? Widen(bias[rest * gemm.target.channels + channel]) : 0);
    return;
  }
  const int half = take(2), second = take(2), lane = take(kWarp);
  const int vector = take(VectorsPerStep<Math>(plan.column_fragments));
  int tap = 2 * take(plan.steps) + half;
  const int unit = plan.tile.by_units.Divmod(tap) + take(plan.unit_blocks) * plan.tile.units;
  const bool in_block = tap < plan.tile.taps;
  tap += take(plan.tap_blocks) * plan.tile.taps;
  const int fragment = Math::kSplit ? vector : 2 * vector + second;
  int phase = take(plan.column_sets) * 8 * plan.column_fragments +
              ColumnOf<T>(plan.store, plan.column_fragments, fragment, lane / 4);
  const int to = plan.by_channels.Divmod(phase), group = rest;
  const bool exists =
      in_block && tap < gemm.windows.taps && phase < gemm.phases && group < gemm.groups;
  T numbers[Math::kUnit / 4] = {};
  for (int i = 0; i < Math::kUnit / 4; ++i) {
    const int from = unit * Math::kUnit + lane % 4 * Math::kUnit / 4 + i;
    if (!exists || from >= gemm.source.channels) continue;
    if (const int64_t index = gemm.WeightIndex(group, phase, tap, from, to); index >= 0)
      numbers[i] = kernel[index];
  }
  unsigned word;
  memcpy(&word, numbers, 4);
  if constexpr (sizeof(T) == 4) {
    Fragment<1> operand = {{word}, {0}};
    operand.Split<Math>();
    word = Math::kSplit && second ? operand.pairs[0] : RoundToTf32(word);
  }
  packed[ThreadIndex()] = word;
}

struct SharedStorage {
  SharedArena arena;
  uint4* tile;
  int* offsets;  // Of each unit of a window, in bytes.
  float* transposes;

  DIFFOPS_INLINE SharedStorage(const ImplicitGemm& gemm, const Sm80Plan& plan) {
    const int products =
        plan.store == Store::kSummed ? gemm.columns() * (plan.tile.rows / 4 + 1) : 0;
    tile = arena.Take<uint4>(Max<int>(plan.tile.size, products));
    offsets = arena.Take<int>(2 * plan.steps);
    const bool transposed = plan.store == Store::kAlongColumns || plan.store == Store::kAlongRows;
    const int warps = transposed ? plan.row_warps * plan.column_warps : 0;
    transposes = arena.Take<float>(warps * kTransposeFloats);
  }
};

// Multiplies the first `units` units of each window. If they are odd, the last is read twice and
// meets zeros the second time: nothing outside a window is ever read.
template <class Math, int kRows, int kColumns>
__device__ __forceinline__ void MultiplyKBlock(const unsigned (&windows)[kRows], const int* offsets,
                                               int units, const uint4* weights,
                                               float (&sums)[kRows][kColumns][4]) {
  constexpr int kVectors = VectorsPerStep<Math>(kColumns);
  struct Step {
    uint4 weights[kVectors];
    int offset;
  };
  int unit = FreshThreadIndex() % kWarp / 16;
  const auto fetch = [&] {
    Step step;
#pragma unroll
    for (int j = 0; j < kVectors; ++j) step.weights[j] = weights[j * kWarp];
    step.offset = offsets[min(unit, units - 1)];
    weights += kVectors * kWarp, unit += 2;
    if (Math::kSplit) __syncwarp();  // Or the compiler would delay the loads to save registers.
    return step;
  };
  const auto multiply = [&](const Step& step) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      Fragment<4> a;
      LdMatrix(windows[i] + step.offset, a.bits);
      a.Split<Math>();
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        const uint4 w = step.weights[Math::kSplit ? j : j / 2];
        const Fragment<2> first = {{w.x, w.y}, {w.z, w.w}}, second = {{w.z, w.w}, {0, 0}};
        MultiplyAdd<Math>(a, Math::kSplit || j % 2 == 0 ? first : second, sums[i][j]);
      }
    }
  };
  Step even = fetch();
#pragma unroll 1
  for (int left = units; left > 2; left -= 4) {
    const Step odd = fetch();
    multiply(even);
    even = fetch();
    multiply(odd);
  }
  if (CeilDiv(units, 2) % 2) multiply(even);
}

template <int kRows, int kColumns>
__device__ __forceinline__ void AddBias(const float4* biases, float (&sums)[kRows][kColumns][4]) {
#pragma unroll
  for (int j = 0; j < kColumns; ++j) {
    const float4 four = biases[j / 2];
#pragma unroll
    for (int i = 0; i < 4 * kRows; ++i) {
      sums[i / 4][j][i % 4] += j % 2 ? (i % 2 ? four.w : four.z) : (i % 2 ? four.y : four.x);
    }
  }
}

template <class Math, int kRows, int kColumns, class T = typename Math::Number>
__global__ void __launch_bounds__(Math::kSplit ? 384 : 512)
    GemmKernel(const __grid_constant__ ImplicitGemm gemm, const __grid_constant__ Sm80Plan plan,
               const T* source, const uint4* packed, const float4* biases, Activation activation,
               T* target) {
  if constexpr (kHasTensorCores) {
    const SharedStorage shared(gemm, plan);
    const Tile& tile = plan.tile;
    int index = blockIdx.x, column_warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
    const int column_block = plan.by_column_blocks.Divmod(index),
              group = plan.by_groups.Divmod(index);
    const int first_row = plan.by_row_warps.Divmod(column_warp) * 16 * kRows;
    const Origin origin(tile, index);
    const int k_block_vectors = plan.steps * VectorsPerStep<Math>(kColumns) * kWarp;
#pragma unroll 1
    for (int i = threadIdx.x; i < 2 * plan.steps; i += blockDim.x) {
      shared.offsets[i] = 16 * tile.OffsetOf(i);
    }
    TileLoader<T, false>(tile, gemm.source, source, origin, group, 0, 0).Fill(shared.tile);
    AwaitTiles<Math>(shared.tile, tile.size);
    AwaitPreviousKernel();

    int set = column_block * plan.passes * plan.column_warps + column_warp;
    for (int pass = 0; pass < plan.passes; ++pass, set += plan.column_warps) {
      const int packed_set = group * plan.column_sets + min(set, plan.column_sets - 1);
      float sums[kRows][kColumns][4] = {};
      for (int k_block = 0, tap = 0, part = 0; tap < gemm.windows.taps; ++k_block) {
        if (k_block > 0) {
          __syncthreads();
          TileLoader<T>(tile, gemm.source, source, origin, group, tap,
                        part * tile.units * Math::kUnit)
              .Fill(shared.tile);
          AwaitTiles<Math>(shared.tile, tile.size);
        }
        const unsigned lane = FreshThreadIndex() % kWarp;
        unsigned windows[kRows];
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          const int frame = tile.FrameOf(
              origin.row, first_row + RowAt<T>(plan.store, 2 * i + lane / 8 % 2, lane % 8));
          windows[i] = SharedAddress(shared.tile + frame * tile.pitch);
        }
        const int units = min(tile.taps, gemm.windows.taps - tap) * tile.units;
        const int first =
            (packed_set * plan.tap_blocks * plan.unit_blocks + k_block) * k_block_vectors;
        if (set < plan.column_sets)
          MultiplyKBlock<Math>(windows, shared.offsets, units, packed + first + lane, sums);
        if (++part == plan.unit_blocks) part = 0, tap += tile.taps;
      }
      if (set >= plan.column_sets) return;
      const TileStorer<T, kRows, kColumns> storer(gemm, plan, target, origin, group, first_row,
                                                  set * 8 * kColumns);
      if (plan.store == Store::kSummed) {
        return storer.SumPhases(sums, first_row, reinterpret_cast<float*>(shared.tile));
      }
      if (biases) AddBias(biases + (packed_set * 4 + threadIdx.x % 4) * (kColumns / 2), sums);
      ActivateFragments(activation, sums);
      storer.Write(sums, shared.transposes + threadIdx.x / kWarp * kTransposeFloats);
    }
  }
}

}  // namespace

template <class T>
int64_t GemmSm80Scratch(const Gpu& gpu, const ImplicitGemm& gemm) {
  return WithArithmetic<T>(gpu, [&](auto math) {
    return 4 * PackedWords<decltype(math)>(gemm, Sm80Plan(gemm, sizeof(T)));
  });
}

template <class T>
void GemmSm80(const Gpu& gpu, const ImplicitGemm& gemm, const T* source, const T* kernel,
              Epilogue<T> epilogue, T* target) {
  const Sm80Plan plan(gemm, sizeof(T));
  WithArithmetic<T>(gpu, [&](auto math) {
    using Math = decltype(math);
    const int64_t words = PackedWords<Math>(gemm, plan);
    auto* packed = static_cast<unsigned*>(gpu.scratch);
    Launch(gpu, PackKernel<Math>, {CeilDiv(words, 256), 256}, gemm, plan, kernel, epilogue.bias,
           packed);
    const auto multiply = plan.column_fragments == 2 ? GemmKernel<Math, 4, 2>
                          : plan.row_fragments == 2  ? GemmKernel<Math, 2, 4>
                                                     : GemmKernel<Math, 4, 4>;
    const Grid grid = {plan.tile.Count(gemm.source.batch) * gemm.groups * plan.column_blocks,
                       plan.row_warps * plan.column_warps * kWarp,
                       SharedStorage(gemm, plan).arena.bytes};
    const auto* biases = reinterpret_cast<const float4*>(packed + words - PackedBiases(gemm, plan));
    LaunchDependent(gpu, multiply, grid, gemm, plan, source, reinterpret_cast<const uint4*>(packed),
                    epilogue.bias ? biases : nullptr, epilogue.activation, target);
  });
}

#define DIFFOPS_DEFINE(T)                                               \
  template int64_t GemmSm80Scratch<T>(const Gpu&, const ImplicitGemm&); \
  template void GemmSm80(const Gpu&, const ImplicitGemm&, const T*, const T*, Epilogue<T>, T*);
DIFFOPS_DEFINE(float)
DIFFOPS_DEFINE(Float16)
DIFFOPS_DEFINE(BFloat16)

}  // namespace diffops::conv1d
