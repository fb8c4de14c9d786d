// A floating-point product as a shared-memory tiled GEMM in SIMT code. It is chosen where cuBLASLt
// has no kernel, and for bfloat16 before sm_80. It also restores the NaNs that cuBLASLt's relu
// turns into zeros.
#pragma once

#include "tf_ops/core/gpu/cuda.cuh"
#include "tf_ops/core/gpu/packs.cuh"
#include "tf_ops/inner_product/inner_product.h"

namespace diffops::inner_product {

// A thread sums kSimtEach by kSimtEach outputs, and a block a square of kSimtSide.
constexpr int kSimtEach = 4, kSimtAcross = 16, kSimtSide = kSimtEach * kSimtAcross, kSimtDepth = 16;
constexpr int kSimtThreads = kSimtAcross * kSimtAcross, kSimtBlocks = 1024;

// A byte for each block of FindNonFiniteKernel, so that nothing needs clearing.
union NanFlags {
  bool of_block[kSimtBlocks];
  int words[kSimtThreads];
};
static_assert(kSimtBlocks == kSimtThreads * sizeof(int));

// Loads lines [first, first + kSimtSide) of an operand, from depth k on.
template <class T>
__device__ __forceinline__ void LoadSimtTile(const T* from, bool depth_is_inner, int64_t lines,
                                             int64_t depth, int64_t first, int64_t k,
                                             Wide<T> (&to)[kSimtDepth][kSimtSide + 1]) {
  for (int i = threadIdx.x; i < kSimtDepth * kSimtSide; i += kSimtThreads) {
    const int line = depth_is_inner ? i / kSimtDepth : i % kSimtSide;
    const int step = depth_is_inner ? i % kSimtDepth : i / kSimtSide;
    const int64_t at =
        depth_is_inner ? (first + line) * depth + k + step : (k + step) * lines + first + line;
    to[step][line] = first + line < lines && k + step < depth ? Widen(from[at]) : 0;
  }
}

// Writes the product plus the bias. Given `only_nans`, it does nothing unless one of those flags is
// set, and then writes only the sums that are NaN.
template <class T>
__global__ void __launch_bounds__(kSimtThreads)
    SimtKernel(Product p, Operands<T> operands, const NanFlags* only_nans) {
  __shared__ Wide<T> left[kSimtDepth][kSimtSide + 1], right[kSimtDepth][kSimtSide + 1];
  AwaitPreviousKernel();
  if (only_nans && !__syncthreads_or(only_nans->words[threadIdx.x])) return;
  const int x = threadIdx.x % kSimtAcross, y = threadIdx.x / kSimtAcross;
  const int64_t across = CeilDiv(p.columns, kSimtSide), tiles = across * CeilDiv(p.rows, kSimtSide);
  for (int64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const int64_t top = tile / across * kSimtSide, first = tile % across * kSimtSide;
    // Sums of up to 4,096 terms go into the totals, so that long ones do not drift.
    Wide<T> sums[kSimtEach * kSimtEach] = {}, totals[kSimtEach * kSimtEach] = {};
    for (int64_t k = 0; k < p.depth; k += kSimtDepth) {
      __syncthreads();
      LoadSimtTile(operands.left, !p.left_transposed, p.rows, p.depth, top, k, left);
      LoadSimtTile(operands.right, p.right_transposed, p.columns, p.depth, first, k, right);
      __syncthreads();
#pragma unroll
      for (int step = 0; step < kSimtDepth; ++step) {
#pragma unroll
        for (int i = 0; i < kSimtEach * kSimtEach; ++i) {
          sums[i] += left[step][y + i / kSimtEach * kSimtAcross] *
                     right[step][x + i % kSimtEach * kSimtAcross];
        }
      }
      if (k % 4096) continue;
#pragma unroll
      for (int i = 0; i < kSimtEach * kSimtEach; ++i) totals[i] += sums[i], sums[i] = 0;
    }
#pragma unroll
    for (int i = 0; i < kSimtEach * kSimtEach; ++i) {
      const int64_t row = top + y + i / kSimtEach * kSimtAcross,
                    column = first + x + i % kSimtEach * kSimtAcross;
      if (row >= p.rows || column >= p.columns) continue;
      const T* bias = operands.epilogue.bias;
      const Wide<T> sum = totals[i] + sums[i] + (bias ? Widen(bias[column]) : 0);
      if (!only_nans || sum != sum) operands.result[row * p.columns + column] = Narrow<T>(sum);
    }
  }
}

// Sets a flag if a number of the operands or the bias is not finite. Only then can a sum be NaN,
// short of an overflow in both directions.
template <class T>
__global__ void __launch_bounds__(kSimtThreads)
    FindNonFiniteKernel(Product p, Operands<T> operands, NanFlags* found) {
  constexpr int kCount = 16 / sizeof(T);
  const int64_t threads = int64_t{gridDim.x} * kSimtThreads;
  Wide<T> zero = 0;
  const auto scan = [&](const T* data, int64_t count) {
#pragma unroll 4
    for (int64_t i = ThreadIndex(); i < count / kCount; i += threads) {
      const auto pack = Pack<T, kCount>::Load(data + i * kCount);
#pragma unroll
      for (int j = 0; j < kCount; ++j) zero += 0 * pack[j];
    }
    if (ThreadIndex() < count % kCount) zero += 0 * Widen(data[count - 1 - ThreadIndex()]);
  };
  scan(operands.left, int64_t{p.rows} * p.depth);
  scan(operands.right, int64_t{p.columns} * p.depth);
  if (operands.epilogue.bias) scan(operands.epilogue.bias, p.columns);
  const bool any = __syncthreads_or(zero != zero);
  if (threadIdx.x == 0) found->of_block[blockIdx.x] = any;
}

template <class T>
void MultiplySimt(const Gpu& gpu, const Product& p, const Operands<T>& operands,
                  const NanFlags* only_nans = nullptr) {
  const int64_t tiles = int64_t{CeilDiv(p.rows, kSimtSide)} * CeilDiv(p.columns, kSimtSide);
  LaunchDependent(gpu, SimtKernel<T>, {std::min<int64_t>(tiles, kSimtBlocks), kSimtThreads}, p,
                  operands, only_nans);
}

// Goes before a product whose relu is fused, while the operands may still be in L2.
template <class T>
void FindNonFinite(const Gpu& gpu, const Product& p, const Operands<T>& operands, NanFlags* found) {
  Launch(gpu, FindNonFiniteKernel<T>, {kSimtBlocks, kSimtThreads}, p, operands, found);
}

}  // namespace diffops::inner_product
