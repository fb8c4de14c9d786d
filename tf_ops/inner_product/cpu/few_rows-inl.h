// A floating-point tile of few rows on the CPU, whose time goes into reading the right operand.
//
// Packing a block and then multiplying it would leave memory and the multipliers idle by turns.
// Here kStep lines of the right operand are read side by side, a panel at a time, and their next
// bytes arrive while that panel is multiplied.
#if defined(DIFFOPS_INNER_PRODUCT_CPU_FEW_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_INNER_PRODUCT_CPU_FEW_ROWS_INL_H_
#undef DIFFOPS_INNER_PRODUCT_CPU_FEW_ROWS_INL_H_
#else
#define DIFFOPS_INNER_PRODUCT_CPU_FEW_ROWS_INL_H_
#endif

#include "tf_ops/inner_product/cpu/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::inner_product::HWY_NAMESPACE {

// Adds the product of exactly `rows` packed rows and a panel, kRows at a time while they last.
template <class A, int kRows = kRowStep>
DIFFOPS_INLINE void AddPanel(const A* left, int64_t rows, const A* panel, int64_t depth, A* to,
                             int64_t pitch) {
  for (; rows >= kRows; rows -= kRows, left += kRows * kLeftPitch, to += kRows * pitch) {
    const A* lines[kRows];
    for (int i = 0; i < kRows; ++i) lines[i] = left + i * kLeftPitch;
    Block<A, kTileVectors, kRows, kTilePanel<A>> block;
    block.Add(lines, 0, 1, panel, depth);
    block.ForEach([&](int i, int j, Lanes<A> sum) HWY_ATTR { AddTo(to + i * pitch + j, sum); });
  }
  if constexpr (kRows > 1) {
    if (rows > 0) AddPanel<A, kRows - 1>(left, rows, panel, depth, to, pitch);
  }
}

// Takes TileProduct's place. In place of `PackRight`, the problem has `Right`, which is that
// operand itself and is not transposed.
template <class Problem>
class FewRowsProduct {
  using A = typename Problem::Number;
  using V = Lanes<A>;
  static constexpr int64_t kWidth = kTilePanel<A>, kStep = 16, kBytesAhead = 128;
  static_assert(kTileDepth % kStep == 0);

 public:
  FewRowsProduct(const Problem& problem, const ProductTile& tile, const Blocking&)
      : problem_(problem),
        tile_(tile),
        pitch_(RoundUp(tile.columns, kWidth) + 16),
        left_(tile.rows * kLeftPitch),
        sums_(tile.rows * pitch_) {}

  void Run(const Cpu&, const std::atomic<int64_t>&) const {
    std::fill_n(sums_.data(), tile_.rows * pitch_, A(0));
    for (int64_t k = tile_.begin; k < tile_.end; k += kTileDepth) {
      const int64_t depth = std::min<int64_t>(kTileDepth, tile_.end - k);
      problem_.PackLeft(tile_, tile_.row, tile_.rows, k, depth, left_.data());
      for (int64_t i = 0; i < depth; i += kStep) {
        AddLines(left_.data() + i, problem_.Right().From(k + i, tile_.column),
                 std::min(kStep, depth - i));
      }
    }
    problem_.Finish(tile_, tile_.row, tile_.rows, sums_.data(), pitch_);
  }

 private:
  template <class T>
  HWY_NOINLINE void AddLines(const A* left, Strided<const T> right, int64_t depth) const {
    const int64_t rows = tile_.rows, columns = tile_.columns, pitch = pitch_;
    alignas(64) A panel[kStep * kWidth];
    for (int64_t j = 0; j < columns; j += kWidth) {
      const int64_t ahead = j + kBytesAhead / sizeof(T);
      auto next = ahead < columns ? Upcoming(right.data, 0, ahead, right.row_step)
                                  : Upcoming(right.data, kStep, ahead - columns, right.row_step);
      const auto copy = [&](int64_t count) HWY_ATTR {
        for (int64_t i = 0; i < depth; ++i) {
          for (int64_t v = 0; v < kWidth; v += V::kCount) {
            const V values = v < count ? LoadWide(right.From(i, j + v).data, count - v) : V(0);
            values.Store(panel + i * kWidth + v);
          }
          next.FetchRows(1);
        }
      };
      j + kWidth <= columns ? copy(kWidth) : copy(columns - j);
      AddPanel(left, rows, panel, depth, sums_.data() + j, pitch);
    }
  }

  const Problem problem_;
  const ProductTile tile_;
  const int64_t pitch_;
  const Buffer<A> left_, sums_;
};

}  // namespace diffops::inner_product::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
