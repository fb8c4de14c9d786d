// Chooses between the GPU's int8 kernels, and prepares their operands.
#include "tf_ops/inner_product/bytes.cuh"
#include "tf_ops/inner_product/requantize.cuh"

namespace diffops {
namespace cuda {
namespace {

constexpr int kThreads = 256, kSide = 128;

// Tensor cores read bytes only along the depth. A block turns a square of a [depth, outputs] kernel
// into rows of `pitch` bytes, which end in zeros.
__global__ void __launch_bounds__(kThreads)
    TransposeKernel(const uint8_t* from, int depth, int outputs, int count,
                    Divisor by_squares_across, int pitch, uint8_t* to) {
  __shared__ uint4 square[kSide][kSide / 16];
  LetNextKernelStart();
  int k = blockIdx.x;
  const int column = by_squares_across.Split(k) * kSide, lane = threadIdx.x % kWarp,
            unit = threadIdx.x / kWarp;
  k *= kSide;
  const int first = k + 16 * unit, left = count - column - 4 * lane;
  from += int64_t{first} * outputs + column + 4 * lane;
  unsigned words[4][4];
  if (outputs % 4 == 0) {
#pragma unroll
    for (int i = 0; i < 16; ++i, from += outputs) {
      words[i / 4][i % 4] =
          first + i < depth && left > 0 ? __ldg(reinterpret_cast<const unsigned*>(from)) : 0;
    }
  } else {
#pragma unroll
    for (int i = 0; i < 16; ++i, from += outputs)
      words[i / 4][i % 4] = LoadBytes(from, first + i < depth ? left : 0);
  }
#pragma unroll
  for (auto& four : words) TransposeBytes(four);
#pragma unroll
  for (int j = 0; j < 4; ++j)
    square[4 * lane + j][unit ^ lane % 8] = {words[0][j], words[1][j], words[2][j], words[3][j]};
  __syncthreads();
  const int at = k + threadIdx.x % 8 * 16;
#pragma unroll
  for (int line = threadIdx.x / 8; line < kSide; line += kThreads / 8) {
    if (column + line >= count || at >= pitch) break;
    *reinterpret_cast<uint4*>(to + int64_t{column + line} * pitch + at) =
        square[line][(threadIdx.x ^ line / 4) % 8];
  }
}

// The outputs whose weights are transposed at a time, or zero if none need be.
int TransposedAtOnce(const Quantized& q) {
  constexpr int kMostBytes = 128 << 20;
  if (q.transposed || SuitsFewRows(q)) return 0;
  return std::min(q.outputs, kMostBytes / RoundUp(q.depth + 1, 16) / 256 * 256);
}

// A warp takes a row, and reads it twice.
template <class T, int kPack>
__global__ void QuantizeRows(Quantization<T> q) {
  const int64_t row = ThreadIndex() / kWarp;
  const int lane = threadIdx.x % kWarp;
  const bool fixed = Quantizer::IsFixed(q.range);
  if (ThreadIndex() == 0) *q.zero_point = fixed ? Quantizer::ForRange(q.range).zero_point : 0;
  if (row >= q.rows) return;
  const T* from = q.inputs + row * q.depth;
  // As integers, magnitudes keep their order and NaN is the largest.
  int bits = 0;
#pragma unroll 4
  for (int64_t i = lane * kPack; i < q.depth; i += kWarp * kPack) {
    const auto pack = Pack<T, kPack>::Load(from + i);
#pragma unroll
    for (int j = 0; j < kPack; ++j) bits = max(bits, __float_as_int(pack[j]) & INT32_MAX);
  }
  for (int step = 1; step < kWarp; step *= 2)
    bits = max(bits, __shfl_xor_sync(kAllLanes, bits, step));
  const float largest = __int_as_float(bits);
  const Quantizer quantizer = fixed ? Quantizer::ForRange(q.range) : Quantizer::ForRow(largest);
  if (lane == 0) q.scales[row] = isfinite(largest) ? quantizer.scale : NAN;
  const float factor = 1 / quantizer.scale;
#pragma unroll 4
  for (int64_t i = lane * kPack; i < q.depth; i += kWarp * kPack) {
    const auto pack = Pack<T, kPack>::Stream(from + i);
    float values[RoundUp(kPack, 4)] = {};
#pragma unroll
    for (int j = 0; j < kPack; ++j)
      values[j] = __fadd_rn(__fmul_rn(pack[j], factor), float(quantizer.zero_point));
    const unsigned words[2] = {WordOf<int8_t>(values),
                               kPack > 4 ? WordOf<int8_t>(values + kPack - 4) : 0};
    struct alignas(kPack) Bytes {
      int8_t at[kPack];
    } bytes;
    memcpy(&bytes, words, kPack);
    *reinterpret_cast<Bytes*>(q.values + row * q.depth + i) = bytes;
  }
}

}  // namespace
}  // namespace cuda

int64_t QuantizedScratch(const Gpu&, const Quantized& q) {
  return int64_t{cuda::TransposedAtOnce(q)} * RoundUp(q.depth, 16);
}

void Multiply(const Gpu& gpu, const Quantized& q) {
  using namespace cuda;
  if (SuitsFewRows(q)) return MultiplyFewRows(gpu, q);
  if (q.transposed) return MultiplyTiles(gpu, q, q.kernel, q.depth, 0, q.outputs);
  const int pitch = RoundUp(q.depth, 16);
  for (int first = 0, count; first < q.outputs; first += count) {
    count = std::min(TransposedAtOnce(q), q.outputs - first);
    const int across = CeilDiv(count, kSide);
    Launch(gpu, TransposeKernel, {int64_t{across} * CeilDiv(q.depth, kSide), kThreads},
           reinterpret_cast<const uint8_t*>(q.kernel) + first, q.depth, q.outputs, count,
           Divisor(across), pitch, static_cast<uint8_t*>(gpu.scratch));
    MultiplyTiles(gpu, q, static_cast<const int8_t*>(gpu.scratch), pitch, first, count);
  }
}

template <class T>
void Quantize(const Gpu& gpu, const Quantization<T>& q) {
  WithPackCount<T>(q.depth % 16, [&](auto pack) {
    Launch(gpu, cuda::QuantizeRows<T, pack>, {q.rows * kWarp / cuda::kThreads + 1, cuda::kThreads},
           q);
  });
}

template void Quantize(const Gpu&, const Quantization<float>&);
template void Quantize(const Gpu&, const Quantization<Float16>&);
template void Quantize(const Gpu&, const Quantization<BFloat16>&);

}  // namespace diffops
