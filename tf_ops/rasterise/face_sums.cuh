// Sums a warp's pixels face by face, so that a face costs one atomic instruction.
#pragma once

#include "tf_ops/core/sums.cuh"

namespace diffops::cuda {

// A warp's table of terms: a column for each pixel, sorted by face, and a row for each number that
// a face receives. A lane adds along one row.
template <class T, int kRows>
struct Table {
  // Rows are padded so that their 16-byte reads fall in different banks.
  alignas(16) T terms[kRows][kWarp + 4];
  // The corners' vertices in the last column of each face, and -1 elsewhere.
  alignas(16) int vertex[3][kWarp + 4];

  template <class Sums>
  __device__ __forceinline__ void AddRow(int row, int corner, Sums sums, unsigned stride) const {
    T sum = 0;
#pragma unroll(std::is_same_v<Sums, AtomicSums<float>> ? kWarp / 4 : 1)
    for (int first = 0; first < kWarp; first += 4) {
      const auto term = *reinterpret_cast<const Four<T>*>(&terms[row][first]);
      const auto to = *reinterpret_cast<const Four<int>*>(&vertex[corner][first]);
      if ((to.at[0] & to.at[1] & to.at[2] & to.at[3]) < 0) {
        sum += (term.at[0] + term.at[1]) + (term.at[2] + term.at[3]);
        continue;
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        sum += term.at[i];
        if (to.at[i] >= 0 && sum != 0) sums.Add(uint64_t(unsigned(to.at[i])) * stride, sum);
        if (to.at[i] >= 0) sum = 0;
      }
    }
  }
};

// This lane's place when the warp's lanes are grouped by `key`, and whether it ends its group.
__device__ __forceinline__ int RankByKey(int key, bool& is_last) {
  const int lane = threadIdx.x % kWarp;
  const unsigned group = __match_any_sync(kAllLanes, key);
  const int leader = __ffs(group) - 1, size = __popc(group);
  const int end = SumThroughLane(lane == leader ? size : 0);
  const int from_end = __popc(group >> lane);
  is_last = from_end == 1;
  return __shfl_sync(kAllLanes, end, leader) - from_end;
}

}  // namespace diffops::cuda
