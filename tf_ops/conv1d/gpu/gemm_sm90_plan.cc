#include "tf_ops/conv1d/gpu/gemm_sm90_plan.h"

#include <algorithm>
#include <cmath>

namespace diffops::conv1d {
namespace {

// Estimates are in cycles of an H100.
constexpr double kProcessors = 132, kMemoryBytesPerCycle = 1500, kCacheBytesPerCycle = 44;
constexpr int kMaxResidentBytes = 176 << 10;

double MemoryCycles(const ImplicitGemm& gemm, int bytes) {
  return double(gemm.source.batch) * (gemm.source.example_step + gemm.target.example_step) * bytes /
         kMemoryBytesPerCycle;
}

double Overlapped(double a, double b) { return std::max(a, b) + 0.25 * std::min(a, b); }

// gemm_sm80.cu reaches 48% of the tensor cores' peak. However few its blocks, each walks a whole
// window.
double Sm80Cycles(const ImplicitGemm& gemm, int bytes) {
  const double products = double(gemm.source.batch) * gemm.windows.rows * gemm.groups *
                          RoundUp(gemm.columns(), 16) * gemm.windows.taps * gemm.source.channels *
                          bytes;
  const double one_window = 8.0 * gemm.windows.taps * gemm.source.channels * bytes;
  return Overlapped(products / (0.48 * 4096 * kProcessors), 1.05 * MemoryCycles(gemm, bytes)) +
         6000 + one_window;
}

// The share of a tile's steps that do not lie wholly in the padding.
double ShareOfSteps(const ImplicitGemm& gemm, const Sm90Plan& plan) {
  const Windows& w = gemm.windows;
  const double span = (w.taps - 1.0) * w.dilation + 1,
               tile = double(plan.row_step) * ((1 << plan.log_example_rows) - 1);
  const double after = (w.rows - 1.0) * w.stride + span - w.pad - gemm.source.width;
  double skipped = 0;
  for (const double pad : {double(w.pad), after})
    skipped += std::max(pad - tile, 0.0) * pad / (2 * span);
  return std::max(1 - skipped / (double(w.rows) * w.stride), 0.2);
}

double Cycles(const ImplicitGemm& gemm, const Sm90Plan& plan, int bytes) {
  const int steps = gemm.windows.taps + plan.fold - 1, columns = plan.width() * plan.fold;
  const double stage = std::max({std::max(columns, 48 + columns / 2) * plan.depth / 32.0,
                                 plan.stage_bytes() / kCacheBytesPerCycle, 200.0});
  const double tile =
      ShareOfSteps(gemm, plan) * steps * plan.chunks * stage + 300 + 2 * bytes * columns;
  return Overlapped(std::ceil(plan.tiles / kProcessors) * tile, MemoryCycles(gemm, bytes)) +
         (plan.fold > 1 ? 14000 : 9000);
}

void CountTiles(const ImplicitGemm& gemm, Sm90Plan& plan) {
  plan.row_step = plan.fold * gemm.windows.stride;
  plan.by_row_tiles = FastDivmod(CeilDiv(gemm.windows.rows, plan.fold << plan.log_example_rows));
  plan.tiles = CeilDiv(gemm.source.batch, kSm90TileRows >> plan.log_example_rows) *
               plan.by_row_tiles.value() * gemm.groups * plan.by_column_blocks.value();
}

std::optional<Sm90Plan> Divide(const ImplicitGemm& gemm, int bytes, int log_width, int fold,
                               int log_example_rows) {
  const Windows& w = gemm.windows;
  if (fold > 1 && (w.stride > 1 || w.dilation > 1 || gemm.phases > 1)) return {};
  if (!FitsBox(log_example_rows, fold * w.stride)) return {};
  const int line = gemm.source.channels * bytes, depth = RoundUp(line, 64) % 128 ? 64 : 128;
  Sm90Plan plan = {log_width, fold, depth, CeilDiv(line, depth), log_example_rows};
  plan.first_slab = w.taps + fold - 2, plan.slabs = plan.first_slab + fold;
  plan.by_column_blocks = FastDivmod(CeilDiv(gemm.columns(), plan.width()));
  plan.by_groups = FastDivmod(gemm.groups), plan.by_channels = FastDivmod(gemm.target.channels);
  const bool one_block = gemm.groups * plan.by_column_blocks.value() == 1;
  if (one_block && plan.PackedBytes() <= kMaxResidentBytes)
    plan.resident_bytes = plan.PackedBytes();
  CountTiles(gemm, plan);
  return plan;
}

}  // namespace

bool HasWholeUnits(const Sequences& sequences, int bytes) {
  return sequences.channel_step == 1 && sequences.channels % (16 / bytes) == 0 &&
         sequences.position_step % (16 / bytes) == 0 && sequences.batch < 1 << 30 &&
         sequences.example_step < int64_t{1} << 36 && sequences.channels < 1 << 24;
}

Sm90Plan Sm90Plan::Unfolded(const ImplicitGemm& gemm) const {
  Sm90Plan plan = *this;
  plan.fold = 1;
  CountTiles(gemm, plan);
  return plan;
}

std::optional<Sm90Plan> PlanSm90(const ImplicitGemm& gemm, int bytes) {
  if (gemm.overlap || !HasWholeUnits(gemm.source, bytes) || !HasWholeUnits(gemm.target, bytes))
    return {};
  // Then the count of tiles cannot overflow.
  const double columns = double(gemm.phases) * gemm.target.channels + 32;
  if (double(gemm.source.batch) * gemm.windows.rows * gemm.groups * columns / 32 > INT32_MAX / 2)
    return {};
  std::optional<Sm90Plan> best;
  double least = Sm80Cycles(gemm, bytes);
  for (const auto& [log_width, fold] :
       {std::pair(5, 1), {6, 1}, {7, 1}, {8, 1}, {6, 2}, {5, 4}, {6, 4}, {5, 8}}) {
    for (int log_example_rows = 7; log_example_rows >= 0; --log_example_rows) {
      const std::optional<Sm90Plan> plan = Divide(gemm, bytes, log_width, fold, log_example_rows);
      if (!plan) continue;
      // Rows of one example are close in memory, so they win a near tie.
      if (const double cycles = Cycles(gemm, *plan, bytes); cycles < 0.98 * least)
        best = plan, least = cycles;
    }
  }
  return best;
}

}  // namespace diffops::conv1d
