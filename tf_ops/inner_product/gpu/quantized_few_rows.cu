// The int8 product as a split-K GEMM with mma.sync. It is chosen for up to 64 rows (32 with a
// transposed kernel), where the time is that of reading the kernel once.
//
// A block takes 16 rows by 32 outputs, and its warps divide the depth. Operands go from global
// memory straight into fragments, in either orientation of the kernel.
#include "tf_ops/inner_product/gpu/bytes.cuh"
#include "tf_ops/inner_product/gpu/requantize.cuh"

namespace diffops::inner_product {
namespace {

constexpr int kRows = 16, kColumns = 32, kThreads = kRows * kColumns, kWarps = kThreads / kWarp;

__device__ __forceinline__ void Prefetch(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

// A step is 64 of the depth. A thread has 16 of those, of two rows and four outputs.
__device__ __forceinline__ uint4 LoadUnit(const Quantized& q, const void* data, int line, int lines,
                                          int k) {
  const auto* from = static_cast<const char*>(data) + int64_t{line} * q.depth + k;
  return line < lines && k < q.depth ? __ldg(reinterpret_cast<const uint4*>(from))
                                     : uint4{0, 0, 0, 0};
}

template <bool kTransposed>
__device__ __forceinline__ void LoadWeights(const Quantized& q, int first, int k,
                                            unsigned (&weights)[4][4]) {
  if constexpr (kTransposed) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const uint4 x = LoadUnit(q, q.kernel, first + j, q.outputs, k);
      weights[0][j] = x.x, weights[1][j] = x.y, weights[2][j] = x.z, weights[3][j] = x.w;
    }
  } else {
    const int8_t* from = q.kernel + int64_t{k} * q.outputs + first;
#pragma unroll
    for (int i = 0; i < 16; ++i, from += q.outputs) {
      weights[i / 4][i % 4] =
          first < q.outputs && k < q.depth ? __ldg(reinterpret_cast<const unsigned*>(from)) : 0;
    }
  }
}

template <bool kSigned, bool kTransposed>
__global__ void __launch_bounds__(kThreads)
    MultiplyRows(const __grid_constant__ Quantized q, FastDivmod by_row_blocks) {
  constexpr int kAtOnce = 4;
  __shared__ int of_warps[kWarps][kRows][kColumns + 4];
  __shared__ unsigned row_sums[kRows], column_sums[kColumns];
  int column = blockIdx.x;
  const int row = by_row_blocks.Divmod(column) * kRows;
  column *= kColumns;
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp, group = lane / 4;
  // This thread finishes row `warp` and column `lane`.
  const int own_row = min(row + warp, q.rows - 1), own_column = min(column + lane, q.outputs - 1);
  const ZeroPoints zero(q);
  if (warp == 1) {
    const float* bias = q.epilogue.bias ? q.epilogue.bias + own_column : q.output_scale;
    Prefetch(q.output_zero_point), Prefetch(q.output_scale), Prefetch(bias);
    Prefetch(&q.kernel_scale[own_column]),
        Prefetch(&q.input_scale[min(row + lane % kRows, q.rows - 1)]);
  }
  if (warp == 0) row_sums[lane % kRows] = column_sums[lane] = 0;
  __syncthreads();

  int sums[4][4] = {};
  for (int first = warp * kAtOnce * 64; first < q.depth; first += kWarps * kAtOnce * 64) {
    const int k = first + lane % 4 * 16;
    unsigned weights[kAtOnce][4][4];
    uint4 inputs[kAtOnce][2];
    const auto load_inputs = [&](int n) {
#pragma unroll
      for (int i = 0; i < 2; ++i)
        inputs[n][i] = LoadUnit(q, q.inputs, row + group + 8 * i, q.rows, k + 64 * n);
    };
    // All the weights are asked for at once. The inputs are near, and there are no registers for
    // all.
    load_inputs(0), load_inputs(1);
#pragma unroll
    for (int n = 0; n < kAtOnce; ++n)
      LoadWeights<kTransposed>(q, column + 4 * group, k + 64 * n, weights[n]);
    __syncwarp();
#pragma unroll
    for (int n = 0; n < kAtOnce; ++n) {
      auto& w = weights[n];
      const uint4 x = inputs[n][0], y = inputs[n][1];
#pragma unroll
      for (int i = 0; i < (kTransposed ? 0 : 4); ++i) TransposeBytes(w[i]);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        Mma16x8x32<kSigned>({x.x, y.x, x.y, y.y}, w[0][j], w[1][j], sums[j]);
        Mma16x8x32<kSigned>({x.z, y.z, x.w, y.w}, w[2][j], w[3][j], sums[j]);
      }
      if (zero.input) {
#pragma unroll
        for (int j = 0; j < 4; ++j)
          atomicAdd(column_sums + 4 * group + j,
                    SumOfBytes<true>({w[0][j], w[1][j], w[2][j], w[3][j]}));
      }
      if (zero.kernel)
        atomicAdd(row_sums + group, SumOfBytes<kSigned>(x)),
            atomicAdd(row_sums + group + 8, SumOfBytes<kSigned>(y));
      if (n == 0) load_inputs(2), load_inputs(3);
    }
  }
  const float input_scale = q.input_scale[own_row], kernel_scale = q.kernel_scale[own_column];
  const float bias = q.epilogue.bias ? q.epilogue.bias[own_column] : 0;
  const Rescaler rescaler(q);
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    *reinterpret_cast<int4*>(&of_warps[warp][group + k / 2 * 8][lane % 4 * 8 + k % 2 * 4]) = {
        sums[0][k], sums[1][k], sums[2][k], sums[3][k]};
  }
  __syncthreads();

  if (row + warp >= q.rows || column + lane >= q.outputs) return;
  unsigned sum = zero.OfRow(row_sums[warp], q.depth) + zero.OfColumn(column_sums[lane]);
#pragma unroll
  for (int i = 0; i < kWarps; ++i) sum += of_warps[i][warp][lane];
  const int64_t index = int64_t{own_row} * q.outputs + own_column;
  if (q.MayBeExact() && input_scale == 1 && kernel_scale == 1) {
    static_cast<int32_t*>(q.output)[index] = SaturatingAdd(sum, rescaler.zero_point);
    return;
  }
  const float values[4] = {
      rescaler(Activated(q.epilogue.activation, Real(sum, input_scale, kernel_scale, bias)))};
  WithOutputType(q.output_type, [&](auto type) {
    using T = typename decltype(type)::type;
    const unsigned word = WordOf<T>(values);
    T number;
    memcpy(&number, &word, sizeof(T));
    static_cast<T*>(q.output)[index] = number;
  });
}

}  // namespace

bool SuitsFewRows(const Quantized& q) {
  return q.rows <= (q.transposed ? 32 : 64) && q.depth % 16 == 0 &&
         (q.transposed || q.outputs % 4 == 0);
}

void MultiplyFewRows(const Gpu& gpu, const Quantized& q) {
  const auto multiply =
      q.signed_inputs ? (q.transposed ? MultiplyRows<true, true> : MultiplyRows<true, false>)
                      : (q.transposed ? MultiplyRows<false, true> : MultiplyRows<false, false>);
  const int row_blocks = CeilDiv(q.rows, kRows);
  Launch(gpu, multiply, {int64_t{row_blocks} * CeilDiv(q.outputs, kColumns), kThreads}, q,
         FastDivmod(row_blocks));
}

}  // namespace diffops::inner_product
