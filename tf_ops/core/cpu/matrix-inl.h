// The innermost loop of a matrix product on the CPU, and the copies that feed it.
#if defined(DIFFOPS_CORE_CPU_MATRIX_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_CORE_CPU_MATRIX_INL_H_
#undef DIFFOPS_CORE_CPU_MATRIX_INL_H_
#else
#define DIFFOPS_CORE_CPU_MATRIX_INL_H_
#endif

#include <algorithm>
#include <array>

#include "tf_ops/core/cpu/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::HWY_NAMESPACE {

template <class A>
DIFFOPS_INLINE void AddTo(A* to, Lanes<A> values) {
  (Lanes<A>::Load(to) + values).Store(to);
}

// In an int32 product, each operand is a pair of int16.
DIFFOPS_INLINE Lanes<int32_t> MulAdd(Lanes<int32_t> a, Lanes<int32_t> b, Lanes<int32_t> c) {
  const hn::ScalableTag<int16_t> pairs;
  return c + Lanes<int32_t>(hn::WidenMulPairwiseAdd(
                 Lanes<int32_t>::Tag(), hn::BitCast(pairs, a.raw), hn::BitCast(pairs, b.raw)));
}

// Sums that stay in registers: kRows rows, by the first kVectors of a panel. The right operand is
// packed in panels, each [depth, kWidth].
template <class A, int kVectors, int kRows, int kWidth>
struct Block {
  using V = Lanes<A>;
  V sums[kRows][kVectors];

  DIFFOPS_INLINE Block() {
    ForEach([&](int, int, V& sum) HWY_ATTR { sum = V(0); });
  }

  // Calls body(row, first column, sum).
  template <class Body>
  DIFFOPS_INLINE void ForEach(Body body) {
    DIFFOPS_UNROLL
    for (int i = 0; i < kRows; ++i) {
      DIFFOPS_UNROLL
      for (int j = 0; j < kVectors; ++j) body(i, j * V::kCount, sums[i][j]);
    }
  }

  // Row i of the left operand is rows[i][first + k * step], for k below `depth`.
  DIFFOPS_INLINE void Add(const A* const (&rows)[kRows], int64_t first, int64_t step,
                          const A* panel, int64_t depth) {
    const A* const end = panel + depth * kWidth;
#pragma GCC unroll 2
    for (; panel != end; panel += kWidth, first += step) {
      V right[kVectors];
      DIFFOPS_UNROLL
      for (int j = 0; j < kVectors; ++j) right[j] = V::Load(panel + j * V::kCount);
      DIFFOPS_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const V left(rows[i][first]);
        DIFFOPS_UNROLL
        for (int j = 0; j < kVectors; ++j) sums[i][j] = MulAdd(left, right[j], sums[i][j]);
      }
    }
  }
};

// Calls `body` with the vectors that the first panel of `columns` needs, as a constant.
template <class A, int kWidth, class Body>
DIFFOPS_INLINE void WithPanelVectors(int64_t columns, Body body) {
  if constexpr (constexpr int kNarrower = kWidth - Lanes<A>::kCount; kNarrower > 0) {
    if (columns <= kNarrower) return WithPanelVectors<A, kNarrower>(columns, body);
  }
  body(std::integral_constant<int, kWidth / Lanes<A>::kCount>());
}

// Copies `lines` lines of `length` numbers.
template <class From, class To>
HWY_NOINLINE void CopyLines(const From* from, int64_t from_step, int64_t lines, int64_t length,
                            To* to, int64_t to_step) {
  if (from_step == length && to_step == length) length *= lines, lines = 1;
  for (int64_t i = 0; i < lines; ++i) Convert(from + i * from_step, length, to + i * to_step);
}

template <class A>
DIFFOPS_INLINE void TransposeSquare(const A* from, int64_t from_step, A* to, int64_t to_step) {
  const hn::Full128<A> d;
  const hn::Full128<uint64_t> pairs;
  const auto line = [&](int i) HWY_ATTR { return hn::LoadU(d, from + i * from_step); };
  const auto join = [&](auto first, auto second, int i) HWY_ATTR {
    const auto a = hn::BitCast(pairs, first), b = hn::BitCast(pairs, second);
    hn::StoreU(hn::BitCast(d, hn::InterleaveLower(pairs, a, b)), d, to + i * to_step);
    hn::StoreU(hn::BitCast(d, hn::InterleaveUpper(pairs, a, b)), d, to + (i + 1) * to_step);
  };
  if constexpr (sizeof(A) == 8) {
    join(line(0), line(1), 0);
  } else {
    const auto a = line(0), b = line(1), c = line(2), e = line(3);
    join(hn::InterleaveLower(d, a, b), hn::InterleaveLower(d, c, e), 0);
    join(hn::InterleaveUpper(d, a, b), hn::InterleaveUpper(d, c, e), 2);
  }
}

// A square of whole vectors. Each round moves one bit of a number's line into its lane.
template <class A>
DIFFOPS_INLINE void TransposeVectors(const A* from, int64_t from_step, A* to, int64_t to_step) {
  using V = Lanes<A>;
  constexpr int kSide = V::kCount;
  std::array<V, kSide> lines;
  DIFFOPS_UNROLL
  for (int i = 0; i < kSide; ++i) lines[i] = V::Load(from + i * from_step);
  DIFFOPS_UNROLL
  for (int bit = 1; bit < kSide; bit *= 2) {
    const auto before = lines;
    DIFFOPS_UNROLL
    for (int i = 0; i < kSide / 2; ++i) {
      const auto a = before[i].raw, b = before[i + kSide / 2].raw;
      lines[2 * i] = V(hn::InterleaveWholeLower(typename V::Tag(), a, b));
      lines[2 * i + 1] = V(hn::InterleaveWholeUpper(typename V::Tag(), a, b));
    }
  }
  DIFFOPS_UNROLL
  for (int i = 0; i < kSide; ++i) lines[i].Store(to + i * to_step);
}

// Writes to[j * to_step + i] = from[i * from_step + j], for i below `lines` and j below `length`.
template <class From, class To>
HWY_NOINLINE void TransposeLines(const From* from, int64_t from_step, int64_t lines, int64_t length,
                                 To* to, int64_t to_step) {
  using A = Wide<To>;
  constexpr int64_t kSide = 32, kSquare = 16 / sizeof(A);
  if constexpr (std::is_same_v<From, To>) {
    // Sixteen lines at a time, so that each cache line is used whole on both sides.
    for (int64_t top = 0; top < lines; top += 16) {
      const int64_t bottom = std::min(top + 16, lines);
      int64_t j = 0;
      // A vector that is a cache line reads it once, even if the lines compete for one set of L1.
      if constexpr (constexpr int kCount = Lanes<To>::kCount; sizeof(To) * kCount == 64) {
        for (; top + 16 <= lines && j + kCount <= length; j += kCount) {
          for (int64_t i = top; i < bottom; i += kCount)
            TransposeVectors(from + i * from_step + j, from_step, to + j * to_step + i, to_step);
        }
      }
      for (; j < length; j += kSquare) {
        int64_t i = top;
        for (; i + kSquare <= bottom && j + kSquare <= length; i += kSquare) {
          TransposeSquare(from + i * from_step + j, from_step, to + j * to_step + i, to_step);
        }
        for (; i < bottom; ++i) {
          for (int64_t k = j; k < std::min(j + kSquare, length); ++k) {
            to[k * to_step + i] = from[i * from_step + k];
          }
        }
      }
    }
  } else {
    A wide[kSide * kSide];
    for (int64_t i = 0; i < lines; i += kSide) {
      for (int64_t j = 0; j < length; j += kSide) {
        const int64_t down = std::min(kSide, lines - i), across = std::min(kSide, length - j);
        if constexpr (std::is_same_v<To, A>) {
          CopyLines(from + i * from_step + j, from_step, down, across, wide, kSide);
          TransposeLines(wide, kSide, down, across, to + j * to_step + i, to_step);
        } else {
          TransposeLines(from + i * from_step + j, from_step, down, across, wide, kSide);
          CopyLines(wide, kSide, across, down, to + j * to_step + i, to_step);
        }
      }
    }
  }
}

// A matrix in memory. One of its steps is 1, unless it is a source or target of single numbers.
template <class T>
struct Strided {
  T* data;
  int64_t row_step, column_step;

  Strided From(int64_t row, int64_t column) const {
    return {data + row * row_step + column * column_step, row_step, column_step};
  }
};

// One of the two is a buffer of Wide numbers whose column step is 1.
template <class From, class To>
void CopyMatrix(Strided<const From> from, int64_t rows, int64_t columns, Strided<To> to) {
  if (from.column_step == 1 && to.column_step == 1) {
    CopyLines(from.data, from.row_step, rows, columns, to.data, to.row_step);
  } else if (from.row_step == 1 && to.column_step == 1) {
    TransposeLines(from.data, from.column_step, columns, rows, to.data, to.row_step);
  } else if (from.column_step == 1 && to.row_step == 1) {
    TransposeLines(from.data, from.row_step, rows, columns, to.data, to.column_step);
  } else {
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = 0; i < rows; ++i) {
        if constexpr (std::is_same_v<From, To>) {
          *to.From(i, j).data = *from.From(i, j).data;
        } else {
          Convert(from.From(i, j).data, 1, to.From(i, j).data);
        }
      }
    }
  }
}

}  // namespace diffops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
