// Prefix sums over a warp or a block. CUB takes seconds to compile, so only its users include this.
#pragma once

#include <cub/warp/warp_scan.cuh>

#include "tf_ops/core/gpu/cuda.cuh"

namespace diffops {

// The sum of `value` over this lane and those before it. All lanes call it together.
template <class T>
__device__ __forceinline__ T WarpInclusiveSum(T value) {
  typename cub::WarpScan<T>::TempStorage unused;  // A whole warp needs only shuffles.
  cub::WarpScan<T>(unused).InclusiveSum(value, value);
  return value;
}

// The sum of `own` over the threads before this one. `total` is that over all. The whole block
// calls it, with a barrier between one call and the next. Unlike cub::BlockScan, it takes a block
// whose size is chosen at run time.
__device__ __forceinline__ int BlockExclusiveSum(int own, int& total) {
  __shared__ int warp_sums[kWarp];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int through = WarpInclusiveSum(own);
  if (lane == kWarp - 1) warp_sums[warp] = through;
  __syncthreads();
  const int of_warp = lane < blockDim.x / kWarp ? warp_sums[lane] : 0,
            warps = WarpInclusiveSum(of_warp);
  total = __shfl_sync(kAllLanes, warps, kWarp - 1);
  return __shfl_sync(kAllLanes, warps - of_warp, warp) + through - own;
}

// Replaces `count` numbers in shared memory with the sums of those before them, and returns the
// sum of all. The whole block calls it, with a barrier before and after. `count` is a multiple
// of 4.
__device__ __forceinline__ int ExclusiveSumInPlace(int* numbers, int count) {
  int4* fours = reinterpret_cast<int4*>(numbers);
  const int share = CeilDiv(unsigned(count) / 4, blockDim.x);
  const int begin = threadIdx.x * share, end = min(begin + share, count / 4);
  int own = 0, total;
  for (int i = begin; i < end; ++i) own += fours[i].x + fours[i].y + fours[i].z + fours[i].w;
  int sum = BlockExclusiveSum(own, total);
  for (int i = begin; i < end; ++i) {
    const int4 four = fours[i];
    fours[i] = {sum, sum + four.x, sum + four.x + four.y, sum + four.x + four.y + four.z};
    sum += four.x + four.y + four.z + four.w;
  }
  return total;
}

}  // namespace diffops
