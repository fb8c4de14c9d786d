// The TF32 product of at most 16 rows with a [depth, columns] operand, as a split-K GEMM with
// mma.sync. It is chosen for a deep operand that fills the GPU, which cuBLASLt reads at only two
// thirds of the memory's speed.
//
// A block takes 32 columns, and its warps divide the depth. Operands go from global memory straight
// into fragments.
#pragma once

#include "tf_ops/activation/gpu/activation.cuh"
#include "tf_ops/core/gpu/mma.cuh"
#include "tf_ops/inner_product/inner_product.h"

namespace diffops::inner_product {

constexpr int kFewRows = 16, kFewColumns = 32, kFewWarps = 16;

inline bool SuitsFewRows(const Gpu& gpu, const Product& p) {
  const int blocks = p.columns / kFewColumns;
  return gpu.tf32 && p.rows <= kFewRows && !p.left_transposed && !p.right_transposed &&
         p.depth >= 1024 && p.depth % 16 == 0 && p.columns % kFewColumns == 0 &&
         4 * blocks >= 3 * DeviceAttribute(cudaDevAttrMultiProcessorCount) && RunsCodeFor(800);
}

static __global__ void __launch_bounds__(kFewWarps* kWarp)
    MultiplyFewRows(Product p, Operands<float> operands) {
  if constexpr (kHasTensorCores) {
    constexpr int kAtOnce = 4;
    __shared__ float of_warps[kFewWarps][kFewRows][kFewColumns + 4];
    const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp, group = lane / 4;
    const int column = blockIdx.x * kFewColumns;
    const auto load = [](const float* from, bool exists) {
      return exists ? __ldg(reinterpret_cast<const uint4*>(from)) : uint4{0, 0, 0, 0};
    };
    float sums[4][4] = {};
    // A step is 16 of the depth. A thread has four of those, of two rows and four columns.
    for (int64_t first = 16 * kAtOnce * warp + lane % 4 * 4; first < p.depth;
         first += 16 * kAtOnce * kFewWarps) {
      uint4 left[kAtOnce][2], right[kAtOnce][4];
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n) {
        const int64_t k = first + 16 * n;
#pragma unroll
        for (int i = 0; i < 4; ++i)
          right[n][i] =
              load(operands.right + (k + i) * p.columns + column + 4 * group, k < p.depth);
#pragma unroll
        for (int i = 0, row = group; i < 2; ++i, row += 8) {
          left[n][i] =
              load(operands.left + int64_t{row} * p.depth + k, k < p.depth && row < p.rows);
        }
      }
      __syncwarp();  // Keeps the loads together.
      const auto at = [](uint4 x, int i) {
        return RoundToTf32(i == 0 ? x.x : i == 1 ? x.y : i == 2 ? x.z : x.w);
      };
#pragma unroll
      for (int step = 0; step < 2 * kAtOnce; ++step) {
        const int n = step / 2, k = step % 2 * 2;
        const unsigned a[4] = {at(left[n][0], k), at(left[n][1], k), at(left[n][0], k + 1),
                               at(left[n][1], k + 1)};
#pragma unroll
        for (int j = 0; j < 4; ++j)
          Mma16x8x8(a, {at(right[n][k], j), at(right[n][k + 1], j)}, sums[j]);
      }
    }
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      *reinterpret_cast<float4*>(&of_warps[warp][group + k / 2 * 8][lane % 4 * 8 + k % 2 * 4]) = {
          sums[0][k], sums[1][k], sums[2][k], sums[3][k]};
    }
    float sum = operands.epilogue.bias ? operands.epilogue.bias[column + lane] : 0;
    __syncthreads();
    if (warp >= p.rows) return;
#pragma unroll
    for (int i = 0; i < kFewWarps; ++i) sum += of_warps[i][warp][lane];
    operands.result[int64_t{warp} * p.columns + column + lane] =
        Activated(operands.epilogue.activation, sum);
  }
}

}  // namespace diffops::inner_product
