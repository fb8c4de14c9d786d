// The int8 product on the CPU.
//
// Operands are widened to pairs of int16, less their zero points, whose products cannot saturate as
// those of the byte instruction do.
#include "tf_ops/core/simd.h"

#include "tf_ops/inner_product/quantized.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/inner_product/quantized_cpu.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/activation/activation-inl.h"
#include "tf_ops/inner_product/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::HWY_NAMESPACE {
namespace {

using Floats = Lanes<float>;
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

// Keeps a product from being fused into the next sum.
DIFFOPS_INLINE Floats Rounded(Floats x) {
#if HWY_ARCH_X86
  asm("" : "+v"(x.raw.raw));
#elif HWY_ARCH_ARM
  asm("" : "+w"(x.raw.raw));
#endif
  return x;
}

// Rounds half to even, and saturates. NaN becomes zero.
DIFFOPS_INLINE auto ToIntegers(Floats x) {
  return hn::NearestInt(Select(x == x, x, Floats(0)).raw);
}

template <class T>
DIFFOPS_INLINE void StoreAs(Floats values, T* to, int64_t count) {
  if constexpr (std::is_same_v<T, int32_t>) {
    StoreSome(ToIntegers(values), Ints(), to, count);
  } else if constexpr (sizeof(T) == 1) {
    const hn::Rebind<T, Ints> d;
    StoreSome(hn::DemoteTo(d, ToIntegers(values)), d, to, count);
  } else {
    StoreNarrow(values, to, count);
  }
}

// The depth counts pairs.
struct QuantizedProblem {
  using Number = int32_t;
  static constexpr int64_t kWidth = hn::MaxLanes(Shorts());  // Columns that are packed together.

  const Quantized& q;

  // Nothing is fetched ahead.
  Upcoming LeftAt(int64_t, int64_t) const { return {}; }
  Upcoming ResultAt(int64_t, int64_t) const { return {}; }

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

  template <class T>
  HWY_NOINLINE void FinishRow(const ProductTile& tile, int64_t row, const Number* sums) const {
    T* to = static_cast<T*>(q.output) + row * q.outputs + tile.column;
    const float* scales = q.kernel_scale.step ? q.kernel_scale.data + tile.column : nullptr;
    const float* bias = q.epilogue.bias ? q.epilogue.bias + tile.column : nullptr;
    const Activation activation = q.epilogue.activation;
    const Floats of_row(q.input_scale[row]), of_all(q.kernel_scale[0]), of_output(*q.output_scale);
    const int32_t zero_point = *q.output_zero_point;
    const bool rescaled = *q.output_scale != 1 || zero_point != 0;
    for (int64_t j = 0, columns = tile.columns; j < columns; j += Floats::kCount) {
      const Floats scale = of_row * (scales ? LoadWide(scales + j, columns - j) : of_all);
      Floats real =
          Rounded(Floats(hn::ConvertTo(Floats::Tag(), hn::LoadU(Ints(), sums + j))) * scale);
      if (bias) real = real + LoadWide(bias + j, columns - j);
      real = Activated(activation, real);
      StoreAs(rescaled ? real / of_output + Floats(zero_point) : real, to + j, columns - j);
    }
    if constexpr (std::is_same_v<T, int32_t>) {
      if (!q.MayBeExact() || q.input_scale[row] != 1) return;
      for (int64_t j = 0; j < tile.columns; ++j) {
        if (q.kernel_scale[tile.column + j] == 1) to[j] = SaturatingAdd(sums[j], zero_point);
      }
    }
  }

  void Finish(const ProductTile& tile, int64_t row, int64_t rows, const Number* sums,
              int64_t pitch) const {
    const auto finish = q.output_type == DType::kInt8       ? &QuantizedProblem::FinishRow<int8_t>
                        : q.output_type == DType::kUInt8    ? &QuantizedProblem::FinishRow<uint8_t>
                        : q.output_type == DType::kInt32    ? &QuantizedProblem::FinishRow<int32_t>
                        : q.output_type == DType::kFloat16  ? &QuantizedProblem::FinishRow<Float16>
                        : q.output_type == DType::kBFloat16 ? &QuantizedProblem::FinishRow<BFloat16>
                                                            : &QuantizedProblem::FinishRow<float>;
    for (int64_t i = 0; i < rows; ++i) (this->*finish)(tile, row + i, sums + i * pitch);
  }
};

void MultiplyAll(const Cpu& cpu, const Quantized& q) {
  MultiplyTiles(cpu, QuantizedProblem{q}, q.rows, q.outputs, CeilDiv(q.depth, 2));
}

template <class T>
void QuantizeRows(const Quantization<T>& q, int64_t row, int64_t end) {
  const int64_t depth = q.depth;
  for (; row < end; ++row) {
    const T* from = q.inputs + row * depth;
    int8_t* to = q.values + row * depth;
    // As integers, magnitudes keep their order and NaN is the largest.
    auto bits = hn::Zero(Ints());
    for (int64_t i = 0; i < depth; i += Floats::kCount) {
      bits = hn::Max(bits, hn::BitCast(Ints(), Abs(LoadWide(from + i, depth - i)).raw));
    }
    const float largest = hwy::BitCastScalar<float>(hn::ReduceMax(Ints(), bits));
    const Quantizer quantizer =
        Quantizer::IsFixed(q.range) ? Quantizer::ForRange(q.range) : Quantizer::ForRow(largest);
    q.scales[row] = std::isfinite(largest) ? quantizer.scale : NAN;
    const Floats factor(1 / quantizer.scale), zero_point(quantizer.zero_point);
    for (int64_t i = 0; i < depth; i += Floats::kCount) {
      StoreAs(Rounded(LoadWide(from + i, depth - i) * factor) + zero_point, to + i, depth - i);
    }
  }
}

}  // namespace
}  // namespace diffops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops {

int64_t QuantizedScratch(const Cpu&, const Quantized&) { return 0; }

void Multiply(const Cpu& cpu, const Quantized& q) { DIFFOPS_DISPATCH(MultiplyAll)(cpu, q); }

template <class T>
void Quantize(const Cpu& cpu, const Quantization<T>& q) {
  *q.zero_point = Quantizer::IsFixed(q.range) ? Quantizer::ForRange(q.range).zero_point : 0;
  const auto quantize = DIFFOPS_DISPATCH(QuantizeRows<T>);
  cpu.ParallelRanges(q.rows, (1 << 16) / (q.depth + 16),
                     [&](int64_t row, int64_t end) { quantize(q, row, end); });
}

template void Quantize(const Cpu&, const Quantization<float>&);
template void Quantize(const Cpu&, const Quantization<Float16>&);
template void Quantize(const Cpu&, const Quantization<BFloat16>&);

}  // namespace diffops
#endif
