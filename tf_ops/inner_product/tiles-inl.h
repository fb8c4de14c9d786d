// A matrix product on the CPU, in tiles that suit the caches. A `Problem` says what is multiplied:
//
// - `Number` is what the packed operands and the sums are made of.
// - `PackLeft` copies a block of the left operand, as lines kLeftPitch apart.
// - `PackRight` copies a block of the right operand, as panels.
// - `Finish` takes finished sums to the result.
// - `LeftAt` and `ResultAt` say where `PackLeft` will read and `Finish` will write.
#if defined(DIFFOPS_INNER_PRODUCT_TILES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_INNER_PRODUCT_TILES_INL_H_
#undef DIFFOPS_INNER_PRODUCT_TILES_INL_H_
#else
#define DIFFOPS_INNER_PRODUCT_TILES_INL_H_
#endif

#include "tf_ops/core/buffer.h"
#include "tf_ops/core/device.h"
#include "tf_ops/core/matrix-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::HWY_NAMESPACE {

constexpr int kTileDepth = 256, kLeftPitch = kTileDepth + 16, kLeftRows = 48;

// The registers hold the sums of kRowStep rows by kTileVectors, and kSweepRows rows meet one panel
// after another. A narrow panel stays in L1 while all packed rows pass it. AVX-512's is too large
// for that, so there the rows stay and the panels pass.
constexpr int kRowStep = 6, kTileVectors = HWY_TARGET == HWY_AVX3 ? 4 : 2;
constexpr int kSweepRows = HWY_TARGET == HWY_AVX3 ? kRowStep : kLeftRows;
template <class A>
constexpr int64_t kTilePanel = kTileVectors * Lanes<A>::kCount;

// Where a number of the right operand lies in its panels, which are each [depth, kTilePanel].
template <class A>
int64_t PackedAt(int64_t k, int64_t column, int64_t depth) {
  return (column / kTilePanel<A> * depth + k) * kTilePanel<A> + column % kTilePanel<A>;
}

// The largest tile, and how much of its depth is packed at a time: at most kTileDepth. Tiles shrink
// until each thread has its share of them. Large ones, which cost little more to pack when halved,
// shrink to twice that many, so that the wait for the last is short.
struct Blocking {
  int64_t rows = 1152, columns = 256, depth = kTileDepth;
  int tiles_per_thread = 4;
  int left_rows = kLeftRows;  // How many are packed at a time: a multiple of kSweepRows.
};

// `part` numbers the ranges into which the depth is divided.
struct ProductTile {
  int64_t row, rows, column, columns, part, begin, end;
};

// Rows that are wanted soon, and whose next kBytes are fetched early. They may lie past the end of
// their matrix.
class Upcoming {
 public:
  Upcoming() = default;
  template <class T>
  Upcoming(const T* matrix, int64_t row, int64_t column, int64_t columns)
      : address_(reinterpret_cast<uintptr_t>(matrix) + (row * columns + column) * sizeof(T)),
        step_(columns * sizeof(T)) {}

  DIFFOPS_INLINE void FetchRows(int rows) {
    for (; step_ && rows > 0; --rows, address_ += step_) {
      for (int i = 0; i < kBytes; i += 64)
        __builtin_prefetch(reinterpret_cast<const void*>(address_ + i), 0, 2);
    }
  }

 private:
  static constexpr int kBytes = sizeof(float) * kTilePanel<float>;
  uintptr_t address_ = 0, step_ = 0;
};

template <class A, int kVectors>
HWY_NOINLINE void MultiplyPanel(const A* left, int64_t rows, const A* panel, int64_t depth,
                                bool add, A* to, int64_t pitch, Upcoming next_left,
                                Upcoming result) {
  for (; rows > 0; rows -= kRowStep, left += kRowStep * kLeftPitch, to += kRowStep * pitch) {
    const A* lines[kRowStep];
    for (int i = 0; i < kRowStep; ++i) {
      lines[i] = left + i * kLeftPitch;
      for (int j = 0; j < kVectors * Lanes<A>::kCount; j += 64 / sizeof(A))
        __builtin_prefetch(to + i * pitch + j);
    }
    Block<A, kVectors, kRowStep, kTilePanel<A>> block;
    next_left.FetchRows(kRowStep);
    block.Add(lines, 0, 1, panel, depth / 2);
    result.FetchRows(kRowStep);
    block.Add(lines, depth / 2, 1, panel + depth / 2 * kTilePanel<A>, depth - depth / 2);
    block.ForEach([&](int i, int j, Lanes<A> sum) HWY_ATTR {
      add ? AddTo(to + i * pitch + j, sum) : sum.Store(to + i * pitch + j);
    });
  }
}

template <class Problem, class A = typename Problem::Number>
void MultiplyTile(Problem problem, const ProductTile& tile, const Blocking& blocking) {
  constexpr int64_t kWidth = kTilePanel<A>;
  const int64_t step = blocking.depth, left_rows = blocking.left_rows;
  const int64_t width = RoundUp(tile.columns, kWidth), pitch = width + 16;
  // With one round of the depth, the sums leave as soon as they are made.
  const bool one_round = tile.end - tile.begin <= step;
  const Buffer<A> left(left_rows * kLeftPitch),
      right(std::min(step, tile.end - tile.begin) * width);
  const Buffer<A> sums((one_round ? kSweepRows : RoundUp(tile.rows, kRowStep)) * pitch);
  int64_t k = tile.begin;
  do {
    const int64_t depth = std::min(step, tile.end - k);
    const bool last = k + depth == tile.end;
    if (tile.columns < width)
      std::fill_n(right.data() + (width - kWidth) * depth, kWidth * depth, A(0));
    problem.PackRight(tile, k, depth, right.data());
    for (int64_t row = 0, line = left_rows; row < tile.rows;
         row += kSweepRows, line += kSweepRows) {
      if (line == left_rows) {
        line = 0;
        const int64_t packed = std::min(left_rows, tile.rows - row);
        problem.PackLeft(tile, tile.row + row, packed, k, depth, left.data());
        std::fill(left.data() + packed * kLeftPitch,
                  left.data() + RoundUp(packed, kRowStep) * kLeftPitch, A(0));
      }
      const int64_t rows = std::min<int64_t>(kSweepRows, tile.rows - row);
      const A* lines = left.data() + line * kLeftPitch;
      A* to = sums.data() + (one_round ? 0 : row * pitch);
      for (int64_t j = 0; j < tile.columns; j += kWidth) {
        const bool more_rows = row + left_rows < tile.rows && j < depth;
        const auto next_left =
            more_rows ? problem.LeftAt(tile.row + row + left_rows, k + j) : Upcoming();
        const auto result = last ? problem.ResultAt(tile.row + row, tile.column + j) : Upcoming();
        WithPanelVectors<A, kWidth>(tile.columns - j, [&](auto vectors) HWY_ATTR {
          MultiplyPanel<A, vectors>(lines, rows, right.data() + j * depth, depth, k > tile.begin,
                                    to + j, pitch, next_left, result);
        });
      }
      if (last) problem.Finish(tile, tile.row + row, rows, to, pitch);
    }
    k += depth;
  } while (k < tile.end);
}

// The rows and columns of the tiles do not change the result.
template <class Problem>
void MultiplyTiles(const Cpu& cpu, const Problem& problem, int64_t rows, int64_t columns,
                   int64_t depth, int64_t parts = 1, Blocking blocking = {}) {
  constexpr int64_t kLeastWork = 1 << 20;
  int64_t down = CeilDiv(rows, blocking.rows), across = CeilDiv(columns, blocking.columns);
  const int64_t share = CeilDiv(depth, parts);
  const auto height = [&] { return RoundUp(CeilDiv(rows, down), kRowStep); };
  const auto width = [&] { return RoundUp(CeilDiv(columns, across), 16 * kTileVectors); };
  const auto wanted = [&] {
    const bool large = height() * width() > 320 * 256;
    return cpu.threads > 1 ? blocking.tiles_per_thread * cpu.threads * (large ? 2 : 1) : 1;
  };
  while (down * across * parts < wanted() && (height() + 16) * width() * share > 2 * kLeastWork &&
         (height() > kLeftRows || width() > 64)) {
    (height() > kLeftRows && (height() > width() || width() <= 64) ? down : across) *= 2;
  }
  const int64_t tall = height(), wide = width();
  down = CeilDiv(rows, tall), across = CeilDiv(columns, wide);
  cpu.ParallelRanges(
      down * across * parts, kLeastWork / (tall * wide * (share + 16)),
      [&](int64_t i, int64_t end) HWY_ATTR {
        for (; i < end; ++i) {
          const int64_t column = i % across * wide, row = i / across % down * tall,
                        part = i / across / down;
          MultiplyTile(problem,
                       {row, std::min(tall, rows - row), column, std::min(wide, columns - column),
                        part, std::min(part * share, depth), std::min((part + 1) * share, depth)},
                       blocking);
        }
      });
}

}  // namespace diffops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
