// The division of a Slide among GPU blocks and warps.
#pragma once

#include "tf_ops/conv1d/gpu/tile.h"
#include "tf_ops/conv1d/slide.h"

namespace diffops::conv1d {

// How a warp's sums reach the target.
enum class Store {
  kColumnRuns,    // From registers, a few consecutive channels at a time.
  kRowRuns,       // From registers, a few consecutive positions at a time.
  kAlongColumns,  // Through shared memory, number by number.
  kAlongRows,
  kSummed,  // For a Slide with overlap.
};

// A warp's share is a grid of fragments of 16 rows by 8 columns. A block has `row_warps` by
// `column_warps` of them, and takes `passes` such sets of columns in turn. The depth is divided
// into stages, each of which refills the tile.
struct SlidePlan {
  Tile tile;
  int row_fragments, column_fragments, row_warps, column_warps, passes;
  int column_sets, column_blocks;      // Of one group, by warp and by block.
  int tap_stages, unit_stages, steps;  // `steps` is that of a full stage.
  Store store;
  FastDivmod by_channels, by_column_blocks, by_groups, by_row_warps;

  // `number_bytes` is 2 or 4.
  SlidePlan(const Slide&, int number_bytes);
};

}  // namespace diffops::conv1d
