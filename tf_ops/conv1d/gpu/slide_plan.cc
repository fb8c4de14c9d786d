#include "tf_ops/conv1d/gpu/slide_plan.h"

#include <limits>

namespace diffops::conv1d {
namespace {

// The tile of at most `budget` units that fetches the least.
Tile ChooseTile(const Windows& windows, int rows, int units, int budget) {
  constexpr int kMostUnits = 32, kStageCost = 512;
  const int example_rows = ExampleRows(windows, rows);
  Tile best(windows, example_rows, rows, 1, 1);
  double least = std::numeric_limits<double>::infinity();
  for (int most = kMostUnits; most >= 1; most /= 2) {
    if (most >= 2 * units && most > 1) continue;
    const int unit_stages = CeilDiv(units, most);
    const int held = std::min({most, units, RoundUp(CeilDiv(units, unit_stages), 2)});
    for (int taps = windows.taps;; taps = CeilDiv(taps, 2)) {
      const Tile tile(windows, example_rows, rows, taps, held);
      // Memory is read in lines of 8 units, though a neighbouring stage may find the rest cached.
      const double waste = unit_stages == 1 ? 1 : 1 + 1.0 / held;
      const double cost =
          (waste * tile.size + kStageCost) * unit_stages * CeilDiv(windows.taps, taps);
      if (tile.size <= budget && cost < least) best = tile, least = cost;
      if (taps == 1) break;
    }
  }
  return best;
}

}  // namespace

SlidePlan::SlidePlan(const Slide& slide, int number_bytes) {
  // A tile of 56 KiB lets four blocks share a multiprocessor of sm_90.
  constexpr int kEnoughBlocks = 256, kTileUnits = 56 * 64;
  const Windows& windows = slide.windows;
  const int unit = 16 / number_bytes, units = CeilDiv(slide.source.channels, unit);
  const int64_t all_rows = slide.source.batch * windows.rows * slide.groups;
  column_fragments = slide.columns() <= 16 ? 2 : 4;
  column_sets = CeilDiv(slide.columns(), 8 * column_fragments);
  if (slide.overlap) {  // One block holds all columns.
    row_fragments = 4, column_warps = column_sets, row_warps = column_sets == 1 ? 4 : 2;
  } else {
    // Tiles should be long beside their halo. Short windows leave little for warps to share.
    const bool long_halo = (windows.taps - 1) * windows.dilation / windows.stride > 64 &&
                           slide.source.channel_step == 1;
    const bool shallow = unit == 8 && column_sets == 2 && int64_t{windows.taps} * units <= 16;
    const bool small = all_rows * column_sets < kEnoughBlocks * 256;
    column_warps = !shallow && (column_sets % 2 == 0 || column_sets > 6) ? 2 : 1;
    row_warps = long_halo ? 4 : shallow ? 2 : 4 / column_warps;
    row_fragments = column_fragments == 4 && (small || windows.stride > 2) ? 2 : 4;
  }

  const int rows = 16 * row_fragments * row_warps;
  tile = ChooseTile(windows, rows, units, kTileUnits);
  tile.advance -= slide.overlap;
  tap_stages = CeilDiv(slide.windows.taps, tile.taps), unit_stages = CeilDiv(units, tile.units);
  steps = CeilDiv(tile.taps * tile.units, 2);

  // A tile that holds the whole depth serves further columns, while there are blocks to spare.
  const int turns = CeilDiv(column_sets, column_warps);
  const int64_t spare = std::max<int64_t>(all_rows / rows * turns / (4 * kEnoughBlocks), 1);
  const bool scattered = slide.target.channel_step != 1 && turns > 2;  // Better written at once.
  passes = tap_stages * unit_stages == 1 && !scattered ? std::min<int64_t>(turns, spare) : 1;
  column_blocks = CeilDiv(turns, passes);
  passes = CeilDiv(turns, column_blocks);

  const Sequences& target = slide.target;
  const int run = std::min(2 * column_fragments, unit);
  if (slide.overlap) {
    store = Store::kSummed;
  } else if (target.channel_step == 1) {
    store =
        (target.channels | target.position_step) % run ? Store::kAlongColumns : Store::kColumnRuns;
  } else {
    store = slide.row_step > 1 || target.width % (unit / 2) ? Store::kAlongRows : Store::kRowRuns;
  }
  by_row_warps = FastDivmod(row_warps);
  by_channels = FastDivmod(target.channels), by_column_blocks = FastDivmod(column_blocks);
  by_groups = FastDivmod(slide.groups);
}

}  // namespace diffops::conv1d
