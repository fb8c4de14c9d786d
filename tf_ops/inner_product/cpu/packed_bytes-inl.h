// The two ways in which the CPU packs int8 operands for tiles-inl.h. Neither saturates, as AVX2's
// instruction for bytes would. `Exact` takes a row of finished sums to those of the formula.
#if defined(DIFFOPS_INNER_PRODUCT_CPU_PACKED_BYTES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_INNER_PRODUCT_CPU_PACKED_BYTES_INL_H_
#undef DIFFOPS_INNER_PRODUCT_CPU_PACKED_BYTES_INL_H_
#else
#define DIFFOPS_INNER_PRODUCT_CPU_PACKED_BYTES_INL_H_
#endif

#include "tf_ops/inner_product/cpu/tiles-inl.h"
#include "tf_ops/inner_product/quantized.h"

HWY_BEFORE_NAMESPACE();
#if HWY_TARGET == HWY_AVX3
// Beside Lanes, since core's Block finds it by its arguments.
namespace diffops::HWY_NAMESPACE {

// In a uint32 product, `a` is four uint8 and `b` four int8. Assembly spares the library a whole
// further target for this one instruction of VNNI.
DIFFOPS_INLINE Lanes<uint32_t> MulAdd(Lanes<uint32_t> a, Lanes<uint32_t> b, Lanes<uint32_t> c) {
  asm("vpdpbusd %2, %1, %0" : "+v"(c.raw.raw) : "v"(a.raw.raw), "v"(b.raw.raw));
  return c;
}

}  // namespace diffops::HWY_NAMESPACE
#endif

namespace diffops::inner_product::HWY_NAMESPACE {

using Ints = hn::ScalableTag<int32_t>;
using Shorts = hn::ScalableTag<int16_t>;

// Widens `lines` lines of `count` bytes into pairs. It writes whole vectors, which end in zeros.
template <class Byte>
HWY_NOINLINE void WidenLines(const Byte* from, int64_t step, int64_t lines, int64_t count,
                             int16_t zero_point, int32_t* to) {
  constexpr int64_t kCount = hn::MaxLanes(Shorts());
  for (; lines > 0; --lines, from += step, to += kLeftPitch) {
    for (int64_t i = 0; i < count; i += kCount) {
      const auto bytes = LoadSome(hn::Rebind<Byte, Shorts>(), from + i, count - i);
      auto wide = hn::Sub(hn::PromoteTo(Shorts(), bytes), hn::Set(Shorts(), zero_point));
      if (count - i < kCount) wide = hn::IfThenElseZero(hn::FirstN(Shorts(), count - i), wide);
      hn::StoreU(hn::BitCast(Ints(), wide), Ints(), to + i / 2);
    }
  }
}

// Pairs of int16, less their zero points. The depth counts pairs.
struct Pairs {
  using Number = int32_t;
  static constexpr int64_t kWidth = hn::MaxLanes(Shorts());  // Columns that are packed together.

  const Quantized& q;

  void PackLeft(const ProductTile&, int64_t row, int64_t rows, int64_t k, int64_t depth,
                Number* to) const {
    const uint8_t* from = q.inputs + row * q.depth + 2 * k;
    const int64_t count = std::min(2 * depth, q.depth - 2 * k);
    q.signed_inputs ? WidenLines(reinterpret_cast<const int8_t*>(from), q.depth, rows, count,
                                 *q.input_zero_point, to)
                    : WidenLines(from, q.depth, rows, count, *q.input_zero_point, to);
  }

  void PackRight(const ProductTile& tile, int64_t k, int64_t depth, Number* to) const {
    const int16_t zero_point = *q.kernel_zero_point;
    if (q.transposed) {
      Number lines[kWidth * kLeftPitch];
      for (int64_t j = 0; j < tile.columns; j += kWidth) {
        const int64_t columns = std::min(kWidth, tile.columns - j);
        WidenLines(q.kernel + (tile.column + j) * q.depth + 2 * k, q.depth, columns,
                   std::min(2 * depth, q.depth - 2 * k), zero_point, lines);
        TransposeLines(lines, kLeftPitch, columns, depth, to + PackedAt<Number>(0, j, depth),
                       kTilePanel<Number>);
      }
      return;
    }
    const int64_t columns = tile.columns, step = q.outputs;
    for (int64_t i = 0; i < depth; ++i) {
      // An odd depth repeats its last row, which meets the left operand's zeros.
      const int8_t* first = q.kernel + 2 * (k + i) * step + tile.column;
      const int8_t* second = 2 * (k + i) + 1 < q.depth ? first + step : first;
      for (int64_t j = 0; j < columns; j += kWidth) {
        if (j % 64 == 0)
          __builtin_prefetch(first + 16 * step + j), __builtin_prefetch(second + 16 * step + j);
        const hn::Rebind<int8_t, Shorts> bytes;
        const auto zero = hn::Set(Shorts(), zero_point);
        const auto a =
            hn::Sub(hn::PromoteTo(Shorts(), LoadSome(bytes, first + j, columns - j)), zero);
        const auto b =
            hn::Sub(hn::PromoteTo(Shorts(), LoadSome(bytes, second + j, columns - j)), zero);
        Number* pairs = to + PackedAt<Number>(i, j, depth);
        hn::StoreU(hn::BitCast(Ints(), hn::InterleaveWholeLower(Shorts(), a, b)), Ints(), pairs);
        hn::StoreU(hn::BitCast(Ints(), hn::InterleaveWholeUpper(Shorts(), a, b)), Ints(),
                   pairs + kWidth / 2);
      }
    }
  }

  const int32_t* Exact(const ProductTile&, const Number* sums) const { return sums; }
};

#if HWY_TARGET == HWY_AVX3
// Fours of bytes, which the depth counts. Signed inputs are raised by 128. That and their zero
// point come off at the end, times each column's sum. Sums may wrap until then.
struct Quads {
  using Number = uint32_t;
  using V = Lanes<Number>;
  using Bytes = hn::ScalableTag<uint8_t>;
  static constexpr int64_t kWidth = kTilePanel<Number>;  // Also the bytes in a vector.

  const Quantized& q;
  mutable Number column_sums[Blocking().columns] = {};  // Each tile has a copy of its problem.

  static bool Serve(const Quantized& q) {
    return *q.kernel_zero_point == 0 && __builtin_cpu_supports("avx512vnni");
  }

  void PackLeft(const ProductTile&, int64_t row, int64_t rows, int64_t k, int64_t depth,
                Number* to) const {
    CopyDepth(q.inputs + row * q.depth, rows, k, depth, Raise(), to);
  }

  void PackRight(const ProductTile& tile, int64_t k, int64_t depth, Number* to) const {
    q.transposed ? Transpose(tile, k, depth, to) : Interleave(tile, k, depth, to);
    const V ones(0x01010101);
    for (int64_t j = 0; j < tile.columns; j += kWidth) {
      V sums[kTileVectors];
      for (int v = 0; v < kTileVectors; ++v) sums[v] = V::Load(column_sums + j + v * V::kCount);
      for (int64_t i = 0; i < depth; ++i, to += kWidth) {
        DIFFOPS_UNROLL
        for (int v = 0; v < kTileVectors; ++v) {
          sums[v] = MulAdd(ones, V::Load(to + v * V::kCount), sums[v]);
        }
      }
      for (int v = 0; v < kTileVectors; ++v) sums[v].Store(column_sums + j + v * V::kCount);
    }
  }

  const int32_t* Exact(const ProductTile& tile, Number* sums) const {
    const V excess(Number(*q.input_zero_point) + Raise());
    for (int64_t j = 0, columns = tile.columns; j < columns; j += V::kCount) {
      (V::Load(sums + j) - excess * V::Load(column_sums + j)).Store(sums + j);
    }
    return reinterpret_cast<const int32_t*>(sums);
  }

 private:
  uint8_t Raise() const { return q.signed_inputs ? 128 : 0; }
  const uint8_t* Kernel() const { return reinterpret_cast<const uint8_t*>(q.kernel); }

  // Copies a piece of each line, and adds `raise`. It writes whole vectors, as if zeros followed.
  HWY_NOINLINE void CopyDepth(const uint8_t* from, int64_t lines, int64_t k, int64_t depth,
                              uint8_t raise, Number* to) const {
    const int64_t step = q.depth, count = std::min(4 * depth, step - 4 * k);
    for (; lines > 0; --lines, from += step, to += kLeftPitch) {
      for (int64_t i = 0; i < count; i += kWidth) {
        const auto bytes = LoadSome(Bytes(), from + 4 * k + i, count - i);
        V(hn::BitCast(V::Tag(), hn::Add(bytes, hn::Set(Bytes(), raise)))).Store(to + i / 4);
      }
    }
  }

  void Transpose(const ProductTile& tile, int64_t k, int64_t depth, Number* to) const {
    Number lines[V::kCount * kLeftPitch];
    for (int64_t j = 0; j < tile.columns; j += V::kCount) {
      const int64_t columns = std::min<int64_t>(V::kCount, tile.columns - j);
      CopyDepth(Kernel() + (tile.column + j) * q.depth, columns, k, depth, 0, lines);
      TransposeLines(lines, kLeftPitch, columns, depth, to + PackedAt<Number>(0, j, depth), kWidth);
    }
  }

  void Interleave(const ProductTile& tile, int64_t k, int64_t depth, Number* to) const {
    const int64_t columns = tile.columns, step = q.outputs;
    for (int64_t i = 0; i < depth; ++i) {
      const int64_t first = 4 * (k + i), rows = q.depth - first;
      for (int64_t j = 0; j < columns; j += kWidth) {
        const auto line = [&](int row) HWY_ATTR {
          if (row >= rows) return hn::Zero(Bytes());
          const uint8_t* from = Kernel() + (first + row) * step + tile.column + j;
          __builtin_prefetch(from + 16 * step);
          return LoadSome(Bytes(), from, columns - j);
        };
        hn::StoreInterleaved4(line(0), line(1), line(2), line(3), Bytes(),
                              reinterpret_cast<uint8_t*>(to + PackedAt<Number>(i, j, depth)));
      }
    }
  }
};
#endif

}  // namespace diffops::inner_product::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
