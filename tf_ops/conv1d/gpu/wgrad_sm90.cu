// wgrad as a warp-specialised, split-K implicit GEMM with TMA and wgmma. It is chosen on sm_90a,
// for half precision with channels last, if the TMA boxes are mostly full.
//
// A box is 64 channels at 64 windows. A block multiplies two boxes of the input, each of one tap,
// by up to four of the output's gradient, and sums over its share of the windows. One thread copies
// the boxes, two warpgroups multiply, and one warp sums this block's part of the bias.
#include "tf_ops/conv1d/gpu/kernels.h"
#include "tf_ops/core/gpu/packs.cuh"
#include "tf_ops/core/gpu/tma.cuh"
#include "tf_ops/core/gpu/wgmma.cuh"

namespace diffops::conv1d {
namespace {

constexpr int kSide = 64, kBoxUnits = kSide * 8, kInputBoxes = 2;
constexpr int kConsumers = kInputBoxes * kWarpGroupThreads, kThreads = kConsumers + 2 * kWarp;

struct Plan {
  int grad_boxes, log_example_rows, stages, steps, shares;
  int log_bias_units;  // Of those that a block sums.
  FastDivmod by_chunks, by_pairs, by_column_blocks, by_groups, by_row_tiles;

  DIFFOPS_INLINE int stage_units() const { return (kInputBoxes + grad_boxes) * kBoxUnits; }
  int64_t blocks() const {
    return int64_t{by_pairs.value()} * by_column_blocks.value() * by_groups.value();
  }
};

struct Block {
  int pair, column, group, share, begin, end;

  __device__ __forceinline__ explicit Block(const Plan& plan) : share(blockIdx.x) {
    pair = plan.by_pairs.Divmod(share);
    column = plan.by_column_blocks.Divmod(share) * plan.grad_boxes * kSide;
    group = plan.by_groups.Divmod(share);
    begin = int64_t{plan.steps} * share / plan.shares,
    end = int64_t{plan.steps} * (share + 1) / plan.shares;
  }

  // Returns the first channel of one of its input boxes.
  __device__ __forceinline__ int InputBox(const Plan& plan, int box, int& tap) const {
    tap = kInputBoxes * pair + box;
    return plan.by_chunks.Divmod(tap) * kSide;
  }
};

[[maybe_unused]] __device__ __forceinline__ void CopyBoxes(const Conv1D& c, const Plan& plan,
                                                           const Block& block,
                                                           const CUtensorMap& input,
                                                           const CUtensorMap& grad,
                                                           Pipeline& pipeline, uint4* stages) {
  PipelineState state;
  for (int step = block.begin; step < block.end; ++step, state.Advance(plan.stages)) {
    int example = step;
    const int row = plan.by_row_tiles.Divmod(example) << plan.log_example_rows;
    example *= kSide >> plan.log_example_rows;
    uint4* to = stages + state.stage * plan.stage_units();
    Mbarrier& full = pipeline.ProducerAcquire(state, 16 * plan.stage_units());
    for (int box = 0, tap; box < kInputBoxes; ++box, to += kBoxUnits) {
      const int channel = block.InputBox(plan, box, tap);
      full.TmaLoad(to, input,
                   int4{channel, block.group,
                        row * c.stride + min(tap, c.taps - 1) * c.dilation - c.pad, example});
    }
    for (int box = 0; box < plan.grad_boxes; ++box, to += kBoxUnits) {
      full.TmaLoad(to, grad, int4{block.column + box * kSide, block.group, row, example});
    }
  }
}

// `part` starts at the block's first column.
template <class T>
__device__ __forceinline__ void SumBias(const Conv1D& c, const Plan& plan, const Block& block,
                                        Pipeline& pipeline, const uint4* stages, float* part) {
  const int lane = threadIdx.x % kWarp, units = 1 << plan.log_bias_units;
  const int unit = block.pair * units + (lane & (units - 1));
  const bool exists = unit < 8 * plan.grad_boxes && block.column + 8 * unit < c.out_channels;
  float sums[8] = {};
  PipelineState state;
  for (int step = block.begin; step < block.end; ++step, state.Advance(plan.stages)) {
    const uint4* box =
        stages + state.stage * plan.stage_units() + (kInputBoxes + unit / 8) * kBoxUnits;
    pipeline.ConsumerWait(state);
#pragma unroll 2
    for (int row = lane >> plan.log_bias_units; exists && row < kSide;
         row += kWarp >> plan.log_bias_units) {
      const Pack<T, 8> pack = {box[SwizzledUnit(8 * row + unit % 8, 128)]};
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[i] += pack[i];
    }
    __syncwarp();
    pipeline.ConsumerRelease(state.stage);
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    for (int bit = units; bit < kWarp; bit *= 2)
      sums[i] += __shfl_xor_sync(kAllLanes, sums[i], bit);
    if (exists && lane < units) part[c.weights() + 8 * unit + i] = sums[i];
  }
}

template <class T, int kGradBoxes>
__device__ __forceinline__ void SumKernel(const Conv1D& c, const Plan& plan, const Block& block,
                                          Pipeline& pipeline, const uint4* stages, float* part) {
  const int box = __shfl_sync(kAllLanes, threadIdx.x / kWarpGroupThreads, 0);
  float sums[8 * kGradBoxes][4] = {};
  FenceAccumulators(sums);
  PipelineState state;
#pragma unroll 1
  for (int step = block.begin, previous = -1; step < block.end;
       ++step, state.Advance(plan.stages)) {
    const uint4* stage = stages + state.stage * plan.stage_units();
    const uint64_t a = TransposedDescriptor(stage + box * kBoxUnits, 16 * kBoxUnits);
    const uint64_t b = TransposedDescriptor(stage + kInputBoxes * kBoxUnits, 16 * kBoxUnits);
    pipeline.ConsumerWait(state);
    WgmmaFence();
#pragma unroll
    for (int row = 0; row < kSide; row += 16) Wgmma<T, true>(a + 8 * row, b + 8 * row, sums);
    WgmmaCommit();
    WgmmaWait<1>();
    if (previous >= 0) pipeline.ConsumerRelease(previous);
    previous = state.stage;
  }
  WgmmaWait<0>();
  FenceAccumulators(sums);
  LetNextKernelStart();
  int tap;
  const int first = block.InputBox(plan, box, tap) + threadIdx.x % kWarpGroupThreads / kWarp * 16 +
                    threadIdx.x % kWarp / 4;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int channel = first + 8 * half;
    if (tap >= c.taps || channel >= c.in_channels) continue;
    float* to = part + (int64_t{tap} * c.in_channels + channel) * c.filters() + threadIdx.x % 4 * 2;
#pragma unroll
    for (int j = 0; j < 8 * kGradBoxes; ++j) {
      if (block.column + 8 * j < c.out_channels)
        *reinterpret_cast<float2*>(to + 8 * j) = {sums[j][2 * half], sums[j][2 * half + 1]};
    }
  }
}

template <class T, int kGradBoxes>
__global__ void __launch_bounds__(ThreadsIfWgmma(kThreads), kGradBoxes > 2 ? 1 : 2)
    WgradKernel(const __grid_constant__ Conv1D c, const __grid_constant__ Plan plan,
                const __grid_constant__ CUtensorMap input, const __grid_constant__ CUtensorMap grad,
                float* parts) {
  if constexpr (kHasWgmma) {
    extern __shared__ __align__(1024) uint4 stages[];
    __shared__ Pipeline pipeline;
    pipeline.Init(kConsumers / kWarp + 1);
    __syncthreads();
    const Block block(plan);
    float* part = parts + block.share * (c.weights() + c.filters()) + block.group * c.out_channels +
                  block.column;
    const int first_thread = __shfl_sync(kAllLanes, threadIdx.x, 0);
    if (first_thread < kConsumers) {
      SumKernel<T, kGradBoxes>(c, plan, block, pipeline, stages, part);
    } else if (first_thread == kConsumers) {
      SumBias<T>(c, plan, block, pipeline, stages, part);
    } else if (threadIdx.x == first_thread) {
      CopyBoxes(c, plan, block, input, grad, pipeline, stages);
    }
  }
}

// There is none if boxes would be mostly empty, or too few to fill the GPU.
std::optional<Plan> MakePlan(const Conv1D& c) {
  if (!HasWholeUnits(c.input(), 2) || !HasWholeUnits(c.output(), 2)) return {};
  Plan plan = {};
  const int boxes = CeilDiv(c.out_channels, kSide);
  plan.grad_boxes = boxes == 1 ? 1 : RoundUp(boxes, 4) * 4 <= RoundUp(boxes, 2) * 5 ? 4 : 2;
  double steps = INFINITY;
  for (int log = 6; log >= 0; --log) {
    if (!FitsBox(log, c.stride)) continue;
    const double count = double(CeilDiv(c.out_width, 1 << log)) * CeilDiv(c.batch, kSide >> log);
    if (count < 0.97 * steps) steps = count, plan.log_example_rows = log;
  }
  const int chunks = CeilDiv(c.in_channels, kSide), pairs = CeilDiv(c.taps * chunks, kInputBoxes);
  plan.by_chunks = FastDivmod(chunks), plan.by_pairs = FastDivmod(pairs),
  plan.by_groups = FastDivmod(c.groups);
  plan.by_column_blocks = FastDivmod(CeilDiv(boxes, plan.grad_boxes));
  plan.by_row_tiles = FastDivmod(CeilDiv(c.out_width, 1 << plan.log_example_rows));
  plan.log_bias_units = CeilLog2(CeilDiv(8 * plan.grad_boxes, pairs));
  // wgrad_sm80.cu is as fast where a box that is moved yields 0.29 of the product of two boxes.
  const double moved = steps * plan.blocks() * (kInputBoxes + plan.grad_boxes);
  const double wanted = double(c.batch) * c.out_width * c.weights() / (kSide * kSide * kSide);
  if (steps > INT32_MAX || wanted < 0.29 * moved || steps * plan.blocks() < 256) return {};
  plan.steps = steps;
  return plan;
}

}  // namespace

template <class T>
int WgradSm90(const Gpu& gpu, const Conv1D& c, const T* input, const T* grad, int most,
              float* parts) {
  std::optional<Plan> plan = MakePlan(c);
  if (!plan || !RunsWithWgmma(WgradKernel<T, 1>)) return 0;
  const auto sum = plan->grad_boxes == 1   ? WgradKernel<T, 1>
                   : plan->grad_boxes == 2 ? WgradKernel<T, 2>
                                           : WgradKernel<T, 4>;
  plan->stages = (plan->grad_boxes > 2 ? SharedBytesLimit() : SharedBytesLimit() / 2 - 2048) /
                 (16 * plan->stage_units());
  const int bytes = 16 * plan->stage_units() * plan->stages;
  plan->shares = std::clamp<int64_t>(ResidentBlocks(sum, kThreads, bytes) / plan->blocks(), 1,
                                     std::min(most, CeilDiv(plan->steps, 4)));
  const auto map = [&](const T* data, const Sequences& of, int width, int every) {
    return MakeTensorMap<T, 4>(data,
                               {{{of.channels, 1, kSide},
                                 {c.groups, of.channels, 1},
                                 {width, of.position_step, 1 << plan->log_example_rows, every},
                                 {of.batch, of.example_step, kSide >> plan->log_example_rows}}});
  };
  // Positions after the last window are not read, so a NaN there does no harm.
  const int reached = (c.out_width - 1) * c.stride + (c.taps - 1) * c.dilation + 1 - c.pad;
  Launch(gpu, sum, {plan->shares * plan->blocks(), kThreads, bytes}, c, *plan,
         map(input, c.input(), std::clamp(reached, 1, c.in_width), c.stride),
         map(grad, c.output(), c.out_width, 1), parts);
  return plan->shares;
}

template int WgradSm90(const Gpu&, const Conv1D&, const Float16*, const Float16*, int, float*);
template int WgradSm90(const Gpu&, const Conv1D&, const BFloat16*, const BFloat16*, int, float*);

}  // namespace diffops::conv1d
