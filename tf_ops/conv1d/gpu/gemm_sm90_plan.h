// How gemm_sm90.cu divides an ImplicitGemm, and whether it is worth running.
#pragma once

#include <optional>

#include "tf_ops/conv1d/implicit_gemm.h"
#include "tf_ops/core/fast_divmod.h"

namespace diffops::conv1d {

constexpr int kSm90TileRows = 128;

// Whether one copy can take 2^log_count positions, `every` apart.
inline bool FitsBox(int log_count, int64_t every) {
  return log_count == 0 || (every <= 8 && every << log_count <= 256);
}

// A tile is 128 rows of a product, taken from one or more examples. Where the ImplicitGemm has few
// columns, `fold` neighbouring windows share a row, and each has its own `width` columns. A step
// multiplies one position of each row, in `chunks` of `depth` bytes.
struct Sm90Plan {
  int log_width, fold, depth, chunks;
  int log_example_rows;  // Of the rows that a tile takes from each of its examples.
  int row_step;          // Between the source positions of two rows.
  // A slab is the packed kernel of one tap and chunk. Tap t is slab `first_slab - t`.
  int slabs, first_slab;
  int resident_bytes;  // Of the packed kernel, if it stays in shared memory, and otherwise 0.
  int tiles;
  FastDivmod by_column_blocks, by_groups, by_row_tiles, by_channels;

  DIFFOPS_INLINE int width() const { return 1 << log_width; }
  DIFFOPS_INLINE int slab_bytes() const { return depth << log_width; }
  DIFFOPS_INLINE int stage_bytes() const {
    return kSm90TileRows * depth + (resident_bytes ? 0 : fold * slab_bytes());
  }
  DIFFOPS_INLINE int64_t PackedBytes() const {
    return int64_t{by_groups.value()} * by_column_blocks.value() * chunks * slabs * slab_bytes();
  }
  int64_t ScratchBytes() const { return PackedBytes() + sizeof(int); }

  // The same work and packed kernel, with one window to a row.
  Sm90Plan Unfolded(const ImplicitGemm&) const;
  DIFFOPS_INLINE bool repairs() const { return fold == 1 && slabs > first_slab + 1; }
};

// Whether TMA boxes can be taken from it: its channels are last, in whole units of 16 bytes.
bool HasWholeUnits(const Sequences&, int number_bytes);

// From shapes alone. There is none if TMA cannot express the ImplicitGemm, or gemm_sm80.cu should
// be faster.
std::optional<Sm90Plan> PlanSm90(const ImplicitGemm&, int number_bytes);

}  // namespace diffops::conv1d
