// The division of an ImplicitGemm among GPU blocks and warps.
#pragma once

#include "tf_ops/conv1d/gpu/tile.h"
#include "tf_ops/conv1d/implicit_gemm.h"

namespace diffops::conv1d {

// How a warp's sums reach the target.
enum class Store {
  kColumnRuns,    // From registers, a few consecutive channels at a time.
  kRowRuns,       // From registers, a few consecutive positions at a time.
  kAlongColumns,  // Through shared memory, number by number.
  kAlongRows,
  kSummed,  // For an ImplicitGemm with overlap.
};

// A warp's share is a grid of fragments of 16 rows by 8 columns. A block has `row_warps` by
// `column_warps` of them, and takes `passes` such sets of columns in turn. The depth is divided
// into k-blocks, each of which refills the tile.
struct Sm80Plan {
  Tile tile;
  int row_fragments, column_fragments, row_warps, column_warps, passes;
  int column_sets, column_blocks;      // Of one group, by warp and by block.
  int tap_blocks, unit_blocks, steps;  // `steps` is that of a full k-block.
  Store store;
  FastDivmod by_channels, by_column_blocks, by_groups, by_row_warps;

  // `number_bytes` is 2 or 4.
  Sm80Plan(const ImplicitGemm&, int number_bytes);
};

}  // namespace diffops::conv1d
