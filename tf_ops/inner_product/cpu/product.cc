// Floating-point products on the CPU: the packed, cache-blocked GEMM of tiles-inl.h, or for few
// rows the streaming one of few_rows-inl.h. A small result splits its depth among threads
// (split-K).
#include "tf_ops/core/cpu/simd.h"

#include "tf_ops/inner_product/inner_product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/inner_product/cpu/product.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/activation/cpu/activation-inl.h"
#include "tf_ops/inner_product/cpu/few_rows-inl.h"
#include "tf_ops/inner_product/cpu/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::inner_product::HWY_NAMESPACE {
using namespace activation::HWY_NAMESPACE;
namespace {

template <class T>
struct FloatProblem {
  using Number = Wide<T>;
  using V = Lanes<Number>;

  const Product& p;
  const Operands<T>& operands;
  Number* results;  // [part][rows, columns], or null if there is one part.
  Number* sums;     // [part][p.sums()], which start as zero.

  Upcoming LeftAt(int64_t row, int64_t k) const {
    return p.left_transposed ? Upcoming() : Upcoming(operands.left, row, k, p.depth);
  }

  Upcoming ResultAt(int64_t row, int64_t column) const {
    return results ? Upcoming() : Upcoming(operands.result, row, column, p.columns);
  }

  Strided<const T> Right() const {
    return p.right_transposed ? Strided<const T>{operands.right, 1, p.depth}
                              : Strided<const T>{operands.right, p.columns, 1};
  }

  void PackLeft(const ProductTile& tile, int64_t row, int64_t rows, int64_t k, int64_t depth,
                Number* to) const {
    const auto left = p.left_transposed ? Strided<const T>{operands.left, 1, p.rows}
                                        : Strided<const T>{operands.left, p.depth, 1};
    CopyMatrix(left.From(row, k), rows, depth, Strided<Number>{to, kLeftPitch, 1});
    if (p.summed != Summed::kLeft || tile.column > 0) return;
    for (int64_t i = 0; i < rows; ++i) {
      V sum(0);
      for (int64_t j = 0; j < depth; j += V::kCount)
        sum = sum + LoadWide(to + i * kLeftPitch + j, depth - j);
      sums[tile.part * p.rows + row + i] += sum.Sum();
    }
  }

  void PackRight(const ProductTile& tile, int64_t k, int64_t depth, Number* to) const {
    constexpr int64_t kWidth = kTilePanel<Number>;
    const auto right = Right();
    // A few rows at a time, so that memory is read in order.
    const int64_t step = p.right_transposed ? kTileDepth : 8;
    const int64_t fetched = p.right_transposed ? 0 : tile.end - k;
    for (int64_t i = 0; i < depth; i += step) {
      for (int64_t j = 0; j < tile.columns; j += kWidth) {
        for (int64_t next = i + step; next < std::min(i + 2 * step, fetched); ++next) {
          Upcoming(operands.right, k + next, tile.column + j, p.columns).FetchRows(1);
        }
        CopyMatrix(right.From(k + i, tile.column + j), std::min(step, depth - i),
                   std::min(kWidth, tile.columns - j),
                   Strided<Number>{to + j * depth + i * kWidth, kWidth, 1});
      }
    }
    if (p.summed != Summed::kRight || tile.row > 0) return;
    for (int64_t j = 0; j < tile.columns; j += V::kCount) {
      V sum(0);
      for (int64_t i = 0; i < depth; ++i) sum = sum + V::Load(to + PackedAt<Number>(i, j, depth));
      Number* total = sums + tile.part * p.columns + tile.column + j;
      StoreNarrow(LoadWide(total, tile.columns - j) + sum, total, tile.columns - j);
    }
  }

  void Finish(const ProductTile& tile, int64_t row, int64_t rows, const Number* from,
              int64_t pitch) const {
    const int64_t first = row * p.columns + tile.column;
    if (results) {
      return CopyLines(from, pitch, rows, tile.columns,
                       results + tile.part * p.rows * p.columns + first, p.columns);
    }
    const auto [bias, activation] = operands.epilogue;
    ActivateRows(from, pitch, bias ? bias + tile.column : nullptr, activation, rows, tile.columns,
                 operands.result + first, p.columns);
  }
};

// Adds [parts, size] into its first part.
template <class A>
void AddPartialSums(A* first, int64_t parts, int64_t size) {
  for (int64_t part = 1; part < parts; ++part) {
    for (int64_t i = 0; i < size; ++i) first[i] += first[part * size + i];
  }
}

bool HasFewRows(const Product& p) { return p.rows <= kLeftRows && !p.right_transposed; }

Blocking BlockingOf(const Product& p) {
  // Few rows wait for the right operand, which comes soonest in long runs.
  if (HasFewRows(p)) return {kLeftRows, 1024, 64, 2};
  // Wide tiles pack the left operand seldom, which is dear when it is transposed.
  Blocking blocking = {576, 512};
  // Beside AVX-512's multipliers packing weighs twice as much. Taller tiles pack the right operand
  // less often, and a transposed left one is read in longer runs.
  if (HWY_TARGET == HWY_AVX3) blocking.rows *= 2, blocking.left_rows *= p.left_transposed ? 2 : 1;
  return blocking;
}

template <class T>
void MultiplyProblem(const Cpu& cpu, const FloatProblem<T>& problem, int parts) {
  const Product& p = problem.p;
  // FewRowsProduct is tuned for panels of at most one cache line, and AVX-512's have four.
  if constexpr (HWY_TARGET != HWY_AVX3) {
    if (HasFewRows(p) && p.summed != Summed::kRight) {
      return MultiplyTiles<FewRowsProduct>(cpu, problem, p.rows, p.columns, p.depth, parts,
                                           BlockingOf(p));
    }
  }
  MultiplyTiles(cpu, problem, p.rows, p.columns, p.depth, parts, BlockingOf(p));
}

template <class T>
void MultiplyAll(const Cpu& cpu, const Product& p, const Operands<T>& operands, int parts) {
  auto* sums = static_cast<Wide<T>*>(cpu.scratch);
  auto* results = parts > 1 ? sums + parts * p.sums() : nullptr;
  std::fill_n(sums, parts * p.sums(), 0);
  // An operand's sums are wanted even if the result is empty.
  if (p.rows == 0 || p.columns == 0) {
    for (int64_t k = 0; k < p.depth && p.sums(); ++k) {
      const T* line = (p.summed == Summed::kLeft ? operands.left : operands.right) + k * p.sums();
      ActivateRows(sums, 0, line, Activation::kLinear, 1, p.sums(), sums, 0);
    }
  } else {
    MultiplyProblem(cpu, FloatProblem<T>{p, operands, results, sums}, parts);
  }
  AddPartialSums(sums, parts, p.sums());
  Convert(sums, p.sums(), operands.sums);
  if (!results) return;
  AddPartialSums(results, parts, p.rows * p.columns);
  ActivateRows(results, p.columns, operands.epilogue.bias, operands.epilogue.activation, p.rows,
               p.columns, operands.result, p.columns);
}

}  // namespace
}  // namespace diffops::inner_product::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops::inner_product {
namespace {

// A small result has too few tiles for the threads, so its depth is divided too, by shape alone.
int PartsOf(const Product& p) {
  const int64_t size = int64_t{p.rows} * p.columns;
  return size == 0
             ? 1
             : std::clamp<int64_t>(std::min<int64_t>(p.depth / 4096, (1 << 21) / size), 1, 32);
}

}  // namespace

template <class T>
int64_t ProductScratch(const Cpu&, const Product& p) {
  const int64_t parts = PartsOf(p);
  return parts * (p.sums() + (parts > 1 ? p.rows * p.columns : 0)) * sizeof(Wide<T>);
}

template <class T>
void Multiply(const Cpu& cpu, const Product& p, const Operands<T>& operands) {
  DIFFOPS_DISPATCH(MultiplyAll<T>)(cpu, p, operands, PartsOf(p));
}

#define DIFFOPS_DEFINE(T)                                         \
  template int64_t ProductScratch<T>(const Cpu&, const Product&); \
  template void Multiply(const Cpu&, const Product&, const Operands<T>&);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::inner_product
#endif
