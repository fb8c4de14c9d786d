// The int8 product on the CPU, for every shape: the packed, cache-blocked GEMM of tiles-inl.h, with
// requantisation as its epilogue.
#include "tf_ops/core/cpu/simd.h"

#include "tf_ops/inner_product/quantized.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/inner_product/cpu/quantized.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/activation/cpu/activation-inl.h"
#include "tf_ops/inner_product/cpu/packed_bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::inner_product::HWY_NAMESPACE {
using namespace activation::HWY_NAMESPACE;
namespace {

using Floats = Lanes<float>;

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

template <class Packing>
struct QuantizedProblem : Packing {
  using Packing::q;
  using typename Packing::Number;

  // Nothing is fetched ahead.
  Upcoming LeftAt(int64_t, int64_t) const { return {}; }
  Upcoming ResultAt(int64_t, int64_t) const { return {}; }

  template <class T>
  HWY_NOINLINE void FinishRow(const ProductTile& tile, int64_t row, const int32_t* sums) const {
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

  void Finish(const ProductTile& tile, int64_t row, int64_t rows, Number* sums,
              int64_t pitch) const {
    const auto finish = q.output_type == DType::kInt8       ? &QuantizedProblem::FinishRow<int8_t>
                        : q.output_type == DType::kUInt8    ? &QuantizedProblem::FinishRow<uint8_t>
                        : q.output_type == DType::kInt32    ? &QuantizedProblem::FinishRow<int32_t>
                        : q.output_type == DType::kFloat16  ? &QuantizedProblem::FinishRow<Float16>
                        : q.output_type == DType::kBFloat16 ? &QuantizedProblem::FinishRow<BFloat16>
                                                            : &QuantizedProblem::FinishRow<float>;
    for (int64_t i = 0; i < rows; ++i) {
      (this->*finish)(tile, row + i, this->Exact(tile, sums + i * pitch));
    }
  }
};

void MultiplyAll(const Cpu& cpu, const Quantized& q) {
#if HWY_TARGET == HWY_AVX3
  if (Quads::Serve(q)) {
    return MultiplyTiles(cpu, QuantizedProblem<Quads>{{q}}, q.rows, q.outputs, CeilDiv(q.depth, 4));
  }
#endif
  MultiplyTiles(cpu, QuantizedProblem<Pairs>{{q}}, q.rows, q.outputs, CeilDiv(q.depth, 2));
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
}  // namespace diffops::inner_product::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops::inner_product {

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

}  // namespace diffops::inner_product
#endif
