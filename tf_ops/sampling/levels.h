// The levels that points fall on and the order of the queries, for both devices.
#pragma once

#include "tf_ops/core/scalar.h"
#include "tf_ops/sampling/sampling.h"

namespace diffops::sampling {

struct alignas(16) Level {
  int start, height, width, end_point;

  DIFFOPS_INLINE int end() const { return start + height * width; }
};

// Whether the sizes are in range, and add up to S.
DIFFOPS_INLINE bool LevelsFit(const Sampling& s) {
  int64_t total = 0;
  for (int i = 0; i < s.levels; ++i) {
    const uint64_t height = s.LevelSide(i, 0), width = s.LevelSide(i, 1);
    if (height > kMaxLevelSide || width > kMaxLevelSide) return false;
    total += height * width;
  }
  return total == s.pixels;
}

// If they do not, every level is empty.
DIFFOPS_INLINE Level DescribeLevel(const Sampling& s, int index) {
  Level level = {0, 0, 0, s.end_point[index]};
  int64_t total = 0;
  for (int i = 0; i < s.levels; ++i) {
    const uint64_t height = s.LevelSide(i, 0), width = s.LevelSide(i, 1);
    if (height > kMaxLevelSide || width > kMaxLevelSide) return {0, 0, 0, level.end_point};
    if (i == index) {
      level = {int(total), width ? int(height) : 0, height ? int(width) : 0, level.end_point};
    }
    total += height * width;
  }
  return total == s.pixels ? level : Level{0, 0, 0, level.end_point};
}

// The index of a point's level, searching from level `from` on.
DIFFOPS_INLINE int LevelOf(const Level* levels, int point, int from = 0) {
  while (point >= levels[from].end_point) ++from;
  return from;
}

struct Query {
  int index;
  int x, y;  // The centre of its window, in DCNv4.
};

// Neighbouring queries sample the same pixels, so queries that form a grid are taken down the
// columns of groups of this many rows: any run of them is then a compact patch.
constexpr int kSwizzleRows = 16;

// The query that is taken `rank`-th. In attention, as many queries as pixels are presumed to be
// those pixels, as in an encoder. The presumption affects only the order.
DIFFOPS_INLINE Query QueryAt(const Sampling& s, const Level* levels, int rank) {
  Level grid = {0, s.rows.output, s.columns.output, 0};
  if (!s.windowed) {
    if (s.queries != levels[s.levels - 1].end()) return {rank, 0, 0};
    while (rank >= levels->end()) ++levels;
    grid = *levels;
  }
  const unsigned in_grid = rank - grid.start;
  const unsigned top = in_grid / kSwizzleRows / grid.width * kSwizzleRows;
  const unsigned in_group = in_grid - top * grid.width, left_over = grid.height - top;
  const unsigned rows = Min<unsigned>(left_over, kSwizzleRows);
  const int x = left_over >= kSwizzleRows ? in_group / kSwizzleRows : in_group / rows;
  const int y = top + in_group - x * rows;
  return {grid.start + y * grid.width + x, x * s.columns.stride + s.columns.first_centre,
          y * s.rows.stride + s.rows.first_centre};
}

// Takes a position along one axis to pixels of a level that has `size` of them.
template <class V>
struct Frame {
  V scale, shift, size;
};

template <class A>
struct Frames {
  Frame<A> x, y;
  int start, width;  // Of the level. `start` is a pixel of the value even if the level is empty.

  DIFFOPS_INLINE Frames(const Sampling& s, const Level& level, int point)
      : start(Min(level.start, s.pixels - 1)), width(level.width) {
    const A columns = level.width, rows = level.height;
    if (s.windowed) {
      int column = point + (point >= s.removed_tap);
      const int row = s.by_kernel_height.Divmod(column);
      const A scale = sizeof(A) == 4 ? A(s.narrow_offset_scale) : A(s.offset_scale);
      x = {scale, (column * s.columns.dilation - s.columns.radius) * scale, columns};
      y = {scale, (row * s.rows.dilation - s.rows.radius) * scale, rows};
    } else {
      const A shift = s.discrete ? 0.5f : -0.5f;
      x = {columns, shift, columns}, y = {rows, shift, rows};
    }
  }
};

// Offsets into the tensors.
struct Slice {
  int64_t first_item, first_value;

  DIFFOPS_INLINE Slice(const Sampling& s, int64_t example, int head)
      : first_item(example * s.queries * s.heads + head),
        first_value((example * s.pixels * s.heads + head) * s.channels) {}

  DIFFOPS_INLINE int64_t Item(const Sampling& s, int query) const {
    return first_item + int64_t{query} * s.heads;
  }
};

}  // namespace diffops::sampling
