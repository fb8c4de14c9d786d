// A matrix product on the CPU, in tiles that suit the caches. A `Problem` says what is multiplied:
//
// - `Number` is what the packed operands and the sums are made of.
// - `PackLeft` copies a block of the left operand, as lines kLeftPitch apart.
// - `PackRight` copies a block of the right operand, as panels.
// - `Finish` takes finished sums to the result.
// - `LeftAt` and `ResultAt` say where `PackLeft` will read and `Finish` will write.
#if defined(DIFFOPS_INNER_PRODUCT_CPU_TILES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_INNER_PRODUCT_CPU_TILES_INL_H_
#undef DIFFOPS_INNER_PRODUCT_CPU_TILES_INL_H_
#else
#define DIFFOPS_INNER_PRODUCT_CPU_TILES_INL_H_
#endif

#include <atomic>

#include "tf_ops/core/cpu/buffer.h"
#include "tf_ops/core/cpu/matrix-inl.h"
#include "tf_ops/core/device.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::inner_product::HWY_NAMESPACE {
using namespace diffops::HWY_NAMESPACE;

constexpr int kTileDepth = 256, kLeftPitch = kTileDepth + 16, kLeftRows = 48;
constexpr int64_t kMinWork = 1 << 20;  // Multiply-adds that are worth a task.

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
// until each thread has its share of them. Smaller tiles pack the operands more often, so one for
// each thread is enough where they are large: threads that finish early can help with those.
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

// Multiplies one tile. Each round packs a piece of the right operand's depth, which all rows meet.
template <class Problem>
class TileProduct {
  using A = typename Problem::Number;
  static constexpr int64_t kWidth = kTilePanel<A>;

 public:
  TileProduct(const Problem& problem, const ProductTile& tile, const Blocking& blocking)
      : problem_(problem),
        tile_(tile),
        step_(blocking.depth),
        left_rows_(blocking.left_rows),
        width_(RoundUp(tile.columns, kWidth)),
        pitch_(width_ + 16),
        one_round_(tile.end - tile.begin <= step_),
        right_(std::min(step_, tile.end - tile.begin) * width_),
        sums_(one_round_ ? 0 : RoundUp(tile.rows, kRowStep) * pitch_) {}

  // Once fewer tiles are `unfinished` than there are threads, the idle ones help with their rows.
  void Run(const Cpu& cpu, const std::atomic<int64_t>& unfinished) const {
    const Buffer<A> own = Workspace();
    int64_t k = tile_.begin;
    do {
      const int64_t depth = std::min(step_, tile_.end - k);
      if (tile_.columns < width_)
        std::fill_n(right_.data() + (width_ - kWidth) * depth, kWidth * depth, A(0));
      problem_.PackRight(tile_, k, depth, right_.data());
      for (int64_t row = 0; row < tile_.rows; row += left_rows_) {
        const int64_t tiles = unfinished.load(std::memory_order_relaxed), rows = tile_.rows - row;
        if (tiles < cpu.threads && rows * width_ * (depth + 16) > 8 * kMinWork) {
          Cpu team = cpu;
          team.threads = CeilDiv(cpu.threads, tiles);
          team.ParallelFor(CeilDiv(rows, left_rows_), [&](int64_t i) HWY_ATTR {
            MultiplyRows(row + i * left_rows_, k, depth, Workspace().data());
          });
          break;
        }
        MultiplyRows(row, k, depth, own.data());
      }
      k += depth;
    } while (k < tile_.end);
  }

 private:
  // A thread's packed rows, and with one round a sweep's sums, which then leave at once.
  Buffer<A> Workspace() const {
    return Buffer<A>(left_rows_ * kLeftPitch + (one_round_ ? kSweepRows * pitch_ : 0));
  }

  void MultiplyRows(int64_t first, int64_t k, int64_t depth, A* workspace) const {
    const int64_t packed = std::min(left_rows_, tile_.rows - first);
    const bool last = k + depth == tile_.end;
    problem_.PackLeft(tile_, tile_.row + first, packed, k, depth, workspace);
    std::fill(workspace + packed * kLeftPitch, workspace + RoundUp(packed, kRowStep) * kLeftPitch,
              A(0));
    for (int64_t line = 0; line < packed; line += kSweepRows) {
      const int64_t row = first + line, rows = std::min<int64_t>(kSweepRows, packed - line);
      A* to = one_round_ ? workspace + left_rows_ * kLeftPitch : sums_.data() + row * pitch_;
      for (int64_t j = 0; j < tile_.columns; j += kWidth) {
        const bool more_rows = row + left_rows_ < tile_.rows && j < depth;
        const auto next_left =
            more_rows ? problem_.LeftAt(tile_.row + row + left_rows_, k + j) : Upcoming();
        const auto result =
            last ? problem_.ResultAt(tile_.row + row, tile_.column + j) : Upcoming();
        WithPanelVectors<A, kWidth>(tile_.columns - j, [&](auto vectors) HWY_ATTR {
          MultiplyPanel<A, vectors>(workspace + line * kLeftPitch, rows, right_.data() + j * depth,
                                    depth, k > tile_.begin, to + j, pitch_, next_left, result);
        });
      }
      if (last) problem_.Finish(tile_, tile_.row + row, rows, to, pitch_);
    }
  }

  const Problem problem_;
  const ProductTile tile_;
  const int64_t step_, left_rows_, width_, pitch_;
  const bool one_round_;
  const Buffer<A> right_, sums_;
};

// The rows and columns of the tiles do not change the result.
template <template <class> class Tile = TileProduct, class Problem>
void MultiplyTiles(const Cpu& cpu, const Problem& problem, int64_t rows, int64_t columns,
                   int64_t depth, int64_t parts = 1, Blocking blocking = {}) {
  int64_t down = CeilDiv(rows, blocking.rows), across = CeilDiv(columns, blocking.columns);
  const int64_t share = CeilDiv(depth, parts);
  const auto height = [&] { return RoundUp(CeilDiv(rows, down), kRowStep); };
  const auto width = [&] { return RoundUp(CeilDiv(columns, across), 16 * kTileVectors); };
  const auto wanted = [&] {
    const bool large = height() * width() > 320 * 256;
    return cpu.threads == 1 || large ? cpu.threads : blocking.tiles_per_thread * cpu.threads;
  };
  while (down * across * parts < wanted() && (height() + 16) * width() * share > 2 * kMinWork &&
         (height() > kLeftRows || width() > 64)) {
    (height() > kLeftRows && (height() > width() || width() <= 64) ? down : across) *= 2;
  }
  const int64_t tall = height(), wide = width();
  down = CeilDiv(rows, tall), across = CeilDiv(columns, wide);
  const auto tile = [&](int64_t i) -> ProductTile {
    const int64_t column = i % across * wide, row = i / across % down * tall,
                  part = i / across / down;
    const int64_t begin = std::min(part * share, depth), end = std::min(begin + share, depth);
    return {row, std::min(tall, rows - row), column, std::min(wide, columns - column), part, begin,
            end};
  };
  const int64_t count = down * across * parts, grain = kMinWork / (tall * wide * (share + 16));
  std::atomic<int64_t> unfinished = count;
  cpu.ParallelRanges(count, grain, [&](int64_t i, int64_t end) HWY_ATTR {
    for (; i < end; ++i) {
      Tile<Problem>(problem, tile(i), blocking).Run(cpu, unfinished);
      unfinished.fetch_sub(1, std::memory_order_relaxed);
    }
  });
}

}  // namespace diffops::inner_product::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
