#include "tf_ops/conv1d/gpu/gemm_sm80_plan.h"

#include <limits>

namespace diffops::conv1d {
namespace {

// The tile of at most `budget` units that fetches the least.
Tile ChooseTile(const Windows& windows, int rows, int units, int budget) {
  constexpr int kMaxUnits = 32, kBlockCost = 512;
  const int example_rows = ExampleRows(windows, rows);
  Tile best(windows, example_rows, rows, 1, 1);
  double least = std::numeric_limits<double>::infinity();
  for (int most = kMaxUnits; most >= 1; most /= 2) {
    if (most >= 2 * units && most > 1) continue;
    const int unit_blocks = CeilDiv(units, most);
    const int held = std::min({most, units, RoundUp(CeilDiv(units, unit_blocks), 2)});
    for (int taps = windows.taps;; taps = CeilDiv(taps, 2)) {
      const Tile tile(windows, example_rows, rows, taps, held);
      // Memory is read in lines of 8 units, though a neighbouring k-block may find the rest cached.
      const double waste = unit_blocks == 1 ? 1 : 1 + 1.0 / held;
      const double cost =
          (waste * tile.size + kBlockCost) * unit_blocks * CeilDiv(windows.taps, taps);
      if (tile.size <= budget && cost < least) best = tile, least = cost;
      if (taps == 1) break;
    }
  }
  return best;
}

}  // namespace

Sm80Plan::Sm80Plan(const ImplicitGemm& gemm, int number_bytes) {
  // A tile of 56 KiB lets four blocks share a multiprocessor of sm_90.
  constexpr int kEnoughBlocks = 256, kTileUnits = 56 * 64;
  const Windows& windows = gemm.windows;
  const int unit = 16 / number_bytes, units = CeilDiv(gemm.source.channels, unit);
  const int64_t all_rows = gemm.source.batch * windows.rows * gemm.groups;
  column_fragments = gemm.columns() <= 16 ? 2 : 4;
  column_sets = CeilDiv(gemm.columns(), 8 * column_fragments);
  if (gemm.overlap) {  // One block holds all columns.
    row_fragments = 4, column_warps = column_sets, row_warps = column_sets == 1 ? 4 : 2;
  } else {
    // Tiles should be long beside their halo. Short windows leave little for warps to share.
    const bool long_halo = (windows.taps - 1) * windows.dilation / windows.stride > 64 &&
                           gemm.source.channel_step == 1;
    const bool shallow = unit == 8 && column_sets == 2 && int64_t{windows.taps} * units <= 16;
    const bool small = all_rows * column_sets < kEnoughBlocks * 256;
    column_warps = !shallow && (column_sets % 2 == 0 || column_sets > 6) ? 2 : 1;
    row_warps = long_halo ? 4 : shallow ? 2 : 4 / column_warps;
    row_fragments = column_fragments == 4 && (small || windows.stride > 2) ? 2 : 4;
  }

  const int rows = 16 * row_fragments * row_warps;
  tile = ChooseTile(windows, rows, units, kTileUnits);
  tile.advance -= gemm.overlap;
  tap_blocks = CeilDiv(gemm.windows.taps, tile.taps), unit_blocks = CeilDiv(units, tile.units);
  steps = CeilDiv(tile.taps * tile.units, 2);

  // A tile that holds the whole depth serves further columns, while there are blocks to spare.
  const int all_passes = CeilDiv(column_sets, column_warps);
  const int64_t spare = std::max<int64_t>(all_rows / rows * all_passes / (4 * kEnoughBlocks), 1);
  const bool scattered =
      gemm.target.channel_step != 1 && all_passes > 2;  // Better written at once.
  passes = tap_blocks * unit_blocks == 1 && !scattered ? std::min<int64_t>(all_passes, spare) : 1;
  column_blocks = CeilDiv(all_passes, passes);
  passes = CeilDiv(all_passes, column_blocks);

  const Sequences& target = gemm.target;
  const int run = std::min(2 * column_fragments, unit);
  if (gemm.overlap) {
    store = Store::kSummed;
  } else if (target.channel_step == 1) {
    store =
        (target.channels | target.position_step) % run ? Store::kAlongColumns : Store::kColumnRuns;
  } else {
    store = gemm.row_step > 1 || target.width % (unit / 2) ? Store::kAlongRows : Store::kRowRuns;
  }
  by_row_warps = FastDivmod(row_warps);
  by_channels = FastDivmod(target.channels), by_column_blocks = FastDivmod(column_blocks);
  by_groups = FastDivmod(gemm.groups);
}

}  // namespace diffops::conv1d
