// Sums a warp's pixels face by face, by a segmented reduction in shared memory, so that a face
// costs one atomic instruction.
#pragma once

#include "tf_ops/core/gpu/scan.cuh"
#include "tf_ops/render/common/gpu/face.cuh"
#include "tf_ops/render/common/gpu/mesh_sums.cuh"

namespace diffops::render {

// This lane's place when the warp's lanes are grouped by `key`, and whether it ends its group.
__device__ __forceinline__ int RankByKey(int key, bool& is_last) {
  const int lane = threadIdx.x % kWarp;
  const unsigned group = __match_any_sync(kAllLanes, key);
  const int leader = __ffs(group) - 1, size = __popc(group);
  const int end = WarpInclusiveSum(lane == leader ? size : 0);
  const int from_end = __popc(group >> lane);
  is_last = from_end == 1;
  return __shfl_sync(kAllLanes, end, leader) - from_end;
}

// A warp's table of terms: a column for each lane, sorted by face, and a row for each number that a
// face receives. The corners' positions come first, and then kChunk of their channels at a time.
// All lanes call each function together.
template <class T, bool kHasPositions, int kChunk>
class FaceReduction {
  static constexpr int kPositionRows = kHasPositions ? 12 : 0;

 public:
  // Returns this lane's column.
  __device__ __forceinline__ int TakeColumn(int face, const int (&index)[3]) {
    bool is_last;
    const int column = RankByKey(face, is_last);
#pragma unroll
    for (int i = 0; i < 3; ++i) vertex_[i][column] = is_last && face != kNoFace ? index[i] : -1;
    return column;
  }

  __device__ __forceinline__ void SetPositions(int column, const CornerGradients<T>& gradients) {
#pragma unroll
    for (int n = 0; n < kPositionRows; ++n) terms_[n][column] = gradients.of[n / 4][n % 4];
  }

  // Adds the positions to `sums`, and `weights[i] * grad` to corner i's colour. A lane without a
  // face has a null `grad`, and weights of 0.
  template <class Sums>
  __device__ __forceinline__ void Flush(int column, const T (&weights)[3], const T* grad,
                                        int channels, const MeshSums<Sums>& sums, int64_t image) {
    constexpr int kPitch = kChunk ? kChunk : 1;
    const int lane = threadIdx.x % kWarp;
    const bool is_position = lane < kPositionRows;
    const int corner = is_position ? lane / 4 : (lane - kPositionRows) / kPitch;
    const int component = is_position ? lane % 4 : (lane - kPositionRows) % kPitch;
    int first = 0;
    do {
#pragma unroll
      for (int c = 0; c < kChunk; ++c) {
        const bool exists = grad && first + c < channels;
        const T g = exists ? grad[first + c] : 0;
#pragma unroll
        for (int i = 0; i < 3; ++i) {
          terms_[kPositionRows + i * kChunk + c][column] = weights[i] * g;
        }
      }
      __syncwarp();
      if (is_position ? first == 0 : kChunk && corner < 3 && first + component < channels) {
        const int64_t stride = is_position ? sums.vertex_stride : sums.color_stride;
        const Sums to =
            (is_position ? sums.vertices : sums.colors).From(image * stride + first + component);
        const unsigned row_size = is_position ? 4 : channels;
        AddRow(lane, corner, to, row_size);
        if constexpr (MeshSums<Sums>::kIsFloatAtomic) {
          const unsigned chosen = RandomBits() % kSubtotalPeriod;  // A column, or none.
          if (chosen < kWarp && sums.subtotals.on() && vertex_[corner][chosen] >= 0) {
            sums.subtotals.Take(to.sums + uint64_t(vertex_[corner][chosen]) * row_size);
          }
        }
      }
      __syncwarp();
    } while (kChunk && (first += kChunk) < channels);
  }

 private:
  template <class Sums>
  __device__ __forceinline__ void AddRow(int row, int corner, Sums sums, unsigned stride) const {
    T sum = 0;
#pragma unroll(MeshSums<Sums>::kIsFloatAtomic ? kWarp / 4 : 1)
    for (int first = 0; first < kWarp; first += 4) {
      const auto term = *reinterpret_cast<const Four<T>*>(&terms_[row][first]);
      const auto to = *reinterpret_cast<const Four<int>*>(&vertex_[corner][first]);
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

  // Rows are padded so that their 16-byte reads fall in different banks.
  alignas(16) T terms_[kPositionRows + 3 * kChunk][kWarp + 4];
  // The corners' vertices in the last column of each face, and -1 elsewhere.
  alignas(16) int vertex_[3][kWarp + 4];
};

}  // namespace diffops::render
