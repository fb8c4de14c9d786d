// Chooses between the GPU's int8 kernels, and makes the aligned or transposed copies that they
// need. Also quantises rows, by their largest magnitude or a fixed range.
#include "tf_ops/inner_product/gpu/bytes.cuh"
#include "tf_ops/inner_product/gpu/requantize.cuh"

namespace diffops::inner_product {
namespace {

constexpr int kThreads = 256, kSide = 128;

// Tensor cores read bytes only along the depth. A block transposes a square of a [depth, outputs]
// kernel into rows of `pitch` bytes, which end in zeros.
__global__ void __launch_bounds__(kThreads)
    TransposeKernel(const uint8_t* from, int depth, int outputs, int count,
                    FastDivmod by_squares_across, int pitch, uint8_t* to) {
  __shared__ uint4 square[kSide][kSide / 16];
  LetNextKernelStart();
  int k = blockIdx.x;
  const int column = by_squares_across.Divmod(k) * kSide, lane = threadIdx.x % kWarp,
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

// Copies `bytes` of each line, and then zeros up to `filled`. A thread writes one aligned word.
__global__ void __launch_bounds__(kThreads)
    CopyLinesKernel(Lines from, Lines to, int words, FastDivmod by_words, int bytes, int filled) {
  AwaitPreviousKernel();
  LetNextKernelStart();
  int line = ThreadIndex();
  if (line >= words) return;
  const int word = by_words.Divmod(line);
  const uint8_t* source = from.data + line * from.pitch;
  uint8_t* target = to.data + line * to.pitch;
  const int first = 4 * word - reinterpret_cast<uintptr_t>(target) % 4;
  uint8_t four[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) four[i] = unsigned(first + i) < bytes ? source[first + i] : 0;
  if (first >= 0 && first + 4 <= filled) {
    *reinterpret_cast<uchar4*>(target + first) = {four[0], four[1], four[2], four[3]};
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (unsigned(first + i) < filled) target[first + i] = four[i];
  }
}

Lines CopyLines(const Gpu& gpu, Lines from, Lines to, int lines, int bytes, int filled) {
  const int each = CeilDiv(filled + 3, 4);
  LaunchDependent(gpu, CopyLinesKernel, {CeilDiv(lines * each, kThreads), kThreads}, from, to,
                  lines * each, FastDivmod(each), bytes, filled);
  return to;
}

// What the tiles cannot take as it is passes through scratch, a block of rows and columns at a
// time.
struct ScratchCopies {
  static constexpr int kKernelBytes = 128 << 20, kRowsBytes = 96 << 20, kMaxColumns = 1 << 17;
  int rows, columns;
  Lines kernel, inputs, output;  // Their pitch is zero if they are not needed.

  ScratchCopies(const Quantized& q, Arena& arena) : rows(q.rows), columns(q.outputs) {
    const int pitch = RoundUp(q.depth, 16), size = BytesOf(q.output_type);
    inputs.pitch = q.depth % 16 ? pitch : 0;
    kernel.pitch = q.transposed ? inputs.pitch : pitch;
    if (kernel.pitch) columns = std::min(columns, kKernelBytes / pitch / 256 * 256);
    const bool ragged = q.outputs % (16 / size);
    if (ragged) columns = std::min(columns, kMaxColumns);
    output.pitch = ragged ? RoundUp(columns * size, 16) : 0;
    if (const int each = inputs.pitch + output.pitch)
      rows = std::min(rows, std::max(kRowsBytes / each / 128, 1) * 128);
    kernel.data = arena.Take<uint8_t>(columns * kernel.pitch);
    inputs.data = arena.Take<uint8_t>(rows * inputs.pitch);
    output.data = arena.Take<uint8_t>(rows * output.pitch);
  }
};

// Lines [first, first + count) of an operand that runs along the depth.
Lines AlongDepth(const Gpu& gpu, const Quantized& q, const void* operand, int first, int count,
                 Lines copy) {
  const Lines given = {static_cast<uint8_t*>(const_cast<void*>(operand)) + int64_t{first} * q.depth,
                       q.depth};
  return copy.pitch ? CopyLines(gpu, given, copy, count, q.depth, copy.pitch) : given;
}

Lines KernelLines(const Gpu& gpu, const Quantized& q, int first, int count, Lines copy) {
  if (q.transposed) return AlongDepth(gpu, q, q.kernel, first, count, copy);
  const int across = CeilDiv(count, kSide);
  Launch(gpu, TransposeKernel, {int64_t{across} * CeilDiv(q.depth, kSide), kThreads},
         reinterpret_cast<const uint8_t*>(q.kernel) + first, q.depth, q.outputs, count,
         FastDivmod(across), int(copy.pitch), copy.data);
  return copy;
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

int64_t QuantizedScratch(const Gpu&, const Quantized& q) {
  Arena arena(nullptr);
  if (!SuitsFewRows(q)) ScratchCopies(q, arena);
  return arena.bytes();
}

void Multiply(const Gpu& gpu, const Quantized& q) {
  if (SuitsFewRows(q)) return MultiplyFewRows(gpu, q);
  Arena arena(gpu.scratch);
  const ScratchCopies copies(q, arena);
  const int64_t size = BytesOf(q.output_type), pitch = q.outputs * size;
  for (Block b = {}; b.first_column < q.outputs; b.first_column += b.columns) {
    b.columns = std::min(copies.columns, q.outputs - b.first_column);
    b.kernel = KernelLines(gpu, q, b.first_column, b.columns, copies.kernel);
    for (b.first_row = 0; b.first_row < q.rows; b.first_row += b.rows) {
      b.rows = std::min(copies.rows, q.rows - b.first_row);
      b.inputs = AlongDepth(gpu, q, q.inputs, b.first_row, b.rows, copies.inputs);
      const Lines output = {
          static_cast<uint8_t*>(q.output) + b.first_row * pitch + b.first_column * size, pitch};
      b.output = copies.output.pitch ? copies.output : output;
      MultiplyTiles(gpu, q, b);
      if (copies.output.pitch)
        CopyLines(gpu, b.output, output, b.rows, b.columns * size, b.columns * size);
    }
  }
}

template <class T>
void Quantize(const Gpu& gpu, const Quantization<T>& q) {
  WithPackCount<T>(q.depth % 16, [&](auto pack) {
    Launch(gpu, QuantizeRows<T, pack>, {q.rows * kWarp / kThreads + 1, kThreads}, q);
  });
}

template void Quantize(const Gpu&, const Quantization<float>&);
template void Quantize(const Gpu&, const Quantization<Float16>&);
template void Quantize(const Gpu&, const Quantization<BFloat16>&);

}  // namespace diffops::inner_product
