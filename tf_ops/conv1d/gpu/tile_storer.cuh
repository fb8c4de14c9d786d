// Takes a warp's sums through the epilogue to the target of an ImplicitGemm.
#pragma once

#include "tf_ops/activation/gpu/activation.cuh"
#include "tf_ops/conv1d/gpu/gemm_sm80_plan.h"
#include "tf_ops/conv1d/gpu/tile_loader.cuh"

namespace diffops::conv1d {

// The floats of shared memory through which a warp transposes its sums.
constexpr int kTransposeFloats = 544;

// Which of a warp's columns is column `index` of a fragment. For a store from registers, the
// columns are permuted so that each thread holds up to 16 consecutive bytes.
template <class T>
DIFFOPS_INLINE int ColumnOf(Store store, int fragments, int fragment, int index) {
  if (store != Store::kColumnRuns) return 8 * fragment + index;
  const int joined = Min<int>(fragments, 8 / sizeof(T));
  return fragment / joined * joined * 8 + index / 2 * joined * 2 + fragment % joined * 2 +
         index % 2;
}

// Which of a warp's rows is row `index` of its `eighth`-th set of eight. For runs of rows, each
// thread holds 8 consecutive bytes, in an order that keeps a set in different banks.
template <class T>
DIFFOPS_INLINE int RowAt(Store store, unsigned eighth, unsigned index) {
  constexpr int kRun = 8 / sizeof(T);
  if (store != Store::kRowRuns) return 8 * eighth + index;
  return eighth / kRun * kRun * 8 + index * kRun + (eighth % kRun ^ index * kRun / 8);
}

template <class T, int kRows, int kColumns>
class TileStorer {
 public:
  using Sums = float[kRows][kColumns][4];

  __device__ __forceinline__ TileStorer(const ImplicitGemm& gemm, const Sm80Plan& plan, T* target,
                                        Origin origin, int group, int first_row, int first_column)
      : gemm_(gemm),
        plan_(plan),
        target_(target + gemm.target.Offset(origin.example, 0, group * gemm.target.channels)),
        examples_(Min<int64_t>(gemm.target.batch - origin.example, plan.tile.rows)),
        first_row_(origin.row + first_row),
        first_column_(first_column),
        lane_(FreshThreadIndex() % kWarp) {}

  __device__ __forceinline__ void Write(const Sums& sums, float* transpose) const {
    if (plan_.store == Store::kColumnRuns) {
      IsUnstrided() ? ColumnRuns<true>(sums) : ColumnRuns<false>(sums);
    } else if (plan_.store == Store::kAlongColumns) {
      AlongColumns(sums, transpose);
    } else if (plan_.store == Store::kRowRuns) {
      RowRuns(sums);
    } else {
      IsUnstrided() ? AlongRows<true>(sums, transpose) : AlongRows<false>(sums, transpose);
    }
  }

  // For Store::kSummed. The whole block calls it, and `products` may lie over the tile.
  __device__ __forceinline__ void SumPhases(const Sums& sums, int tile_row, float* products) const {
    const Sequences& to = gemm_.target;
    const int pitch = plan_.tile.rows + 4, advance = plan_.tile.advance;
    __syncthreads();
#pragma unroll
    for (int j = 0; j < 2 * kColumns; ++j) {
      const int column = first_column_ + j / 2 * 8 + Pair() + j % 2;
      if (column >= gemm_.columns()) break;
#pragma unroll
      for (int i = 0; i < 2 * kRows; ++i) {
        products[column * pitch + tile_row + 8 * i + Lane() / 4] =
            sums[i / 2][j / 2][i % 2 * 2 + j % 2];
      }
    }
    __syncthreads();
    const bool along_rows = to.channel_step != 1;
    for (unsigned item = FreshThreadIndex(); item < RoundUp(advance, kWarp) * to.channels;
         item += blockDim.x) {
      int row = along_rows ? item / kWarp : item;
      const int channel = plan_.by_channels.Divmod(row);
      if (along_rows) row = row * kWarp + Lane();
      int example = first_row_ - tile_row + row;
      const int position = plan_.tile.by_example_rows.Divmod(example);
      if (row >= advance || example >= examples_ || position >= to.width) continue;
      const float* product = products + channel * pitch + row + gemm_.overlap;
      float sum = 0;
#pragma unroll 4
      for (int phase = 0; phase < gemm_.phases; ++phase) {
        sum += product[phase * (to.channels * pitch - gemm_.phase_step)];
      }
      target_[to.Offset(example, position, channel)] = Narrow<T>(sum);
    }
  }

 private:
  // A row's or a column's share of a place in the target.
  struct Share {
    int64_t offset;
    int position;  // So far below zero that no sum is valid, if the row or column does not exist.
  };
  static constexpr int kAbsent = -(1 << 30);

  // Whether rows are positions, and columns are channels.
  __device__ __forceinline__ bool IsUnstrided() const { return gemm_.row_step == 1; }

  __device__ __forceinline__ unsigned Lane() const { return lane_; }
  __device__ __forceinline__ unsigned Pair() const { return lane_ % 4 * 2; }

  __device__ __forceinline__ Share Row(int index) const {
    int example = first_row_ + index;
    const int row = plan_.tile.by_example_rows.Divmod(example);
    const bool exists = example < examples_ && row < gemm_.windows.rows;
    const int position = exists ? row * gemm_.row_step - gemm_.shift : kAbsent;
    return {gemm_.target.Offset(example, position, 0), position};
  }

  __device__ __forceinline__ Share Column(int index) const {
    int phase = first_column_ + index;
    const int channel = plan_.by_channels.Divmod(phase);
    const int position = phase < gemm_.phases ? phase * gemm_.phase_step : kAbsent;
    return {gemm_.target.Offset(0, position, channel), position};
  }

  __device__ __forceinline__ bool Exists(Share row, Share column) const {
    return unsigned(row.position + column.position) < unsigned(gemm_.target.width);
  }

  __device__ __forceinline__ T* At(Share row, Share column) const {
    return target_ + row.offset + column.offset;
  }

  template <bool kUnstrided>
  __device__ __forceinline__ void ColumnRuns(const Sums& sums) const {
    constexpr int kJoined = std::min<int>(kColumns, 8 / sizeof(T));
    // An unstrided tile's rows are consecutive in memory, as idle ones come only at its end.
    const Sequences& to = gemm_.target;
    const int first = first_row_ + Lane() / 4;
    const int rows = plan_.tile.by_example_rows.value() == to.width
                         ? Min<int64_t>(int64_t{examples_} * to.width - first, 16 * kRows)
                         : to.width - first;
#pragma unroll
    for (int j = 0; j < kColumns; j += kJoined) {
      const int index = 8 * j + Pair() * kJoined;
      const Share column = Column(index);
      T* place = target_ + (int64_t{first} * to.position_step + (first_column_ + index));
#pragma unroll
      for (int i = 0; i < 2 * kRows; ++i, place += int64_t{8} * to.position_step) {
        float values[2 * kJoined];
#pragma unroll
        for (int k = 0; k < 2 * kJoined; ++k) values[k] = sums[i / 2][j + k / 2][i % 2 * 2 + k % 2];
        if constexpr (kUnstrided) {
          if (8 * i < rows && first_column_ + index < to.channels)
            Pack<T, 2 * kJoined>::Store(place, values);
        } else if (const Share row = Row(8 * i + Lane() / 4); Exists(row, column)) {
          Pack<T, 2 * kJoined>::Store(At(row, column), values);
        }
      }
    }
  }

  __device__ __forceinline__ void RowRuns(const Sums& sums) const {
    constexpr int kRun = 8 / sizeof(T);
    const int order = Lane() / 4 * kRun / 8, step = gemm_.target.channel_step;
    const int columns = gemm_.target.channels - first_column_ - Pair();
#pragma unroll
    for (int i = 0; i < 2 * kRows; i += kRun) {
      const Share row = Row(8 * i + Lane() / 4 * kRun);
      const int wanted = row.position < 0 ? 0 : columns;
      T* place = target_ + row.offset + int64_t(first_column_ + Pair()) * step;
#pragma unroll
      for (int j = 0; j < 2 * kColumns; place += int64_t{j % 2 ? 7 : 1} * step, ++j) {
        T numbers[kRun];
#pragma unroll
        for (int k = 0; k < kRun; ++k)
          numbers[k] = Narrow<T>(sums[(i + k) / 2][j / 2][k % 2 * 2 + j % 2]);
        uint2 run;
        memcpy(&run, numbers, 8);
        const unsigned bytes = order * sizeof(T) * 0x1111;
        run = {__byte_perm(run.x, run.y, 0x3210 ^ bytes),
               __byte_perm(run.x, run.y, 0x7654 ^ bytes)};
        if (j / 2 * 8 + j % 2 < wanted) __stcs(reinterpret_cast<uint2*>(place), run);
      }
    }
  }

  // Eight rows at a time.
  __device__ __forceinline__ void AlongColumns(const Sums& sums, float* transpose) const {
    constexpr int kPitch = 8 * kColumns + 8, kSets = CeilDiv(8 * kColumns, kWarp);
    static_assert(8 * kPitch + 8 * 4 <= kTransposeFloats);
    Share* rows = reinterpret_cast<Share*>(transpose + 8 * kPitch);
    Share columns[kSets];
#pragma unroll
    for (int j = 0; j < kSets; ++j) columns[j] = Column(j * kWarp + Lane());
#pragma unroll
    for (int i = 0; i < 2 * kRows; ++i) {
      __syncwarp();
      if (Lane() < 8) rows[Lane()] = Row(8 * i + Lane());
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        *reinterpret_cast<float2*>(transpose + Lane() / 4 * kPitch + 8 * j + Pair()) = {
            sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]};
      }
      __syncwarp();
#pragma unroll 4
      for (int k = 0; k < 8; ++k) {
        const Share row = rows[k];
#pragma unroll
        for (int j = 0; j < kSets; ++j) {
          const int index = j * kWarp + Lane();
          if (index >= 8 * kColumns || !Exists(row, columns[j])) continue;
          *At(row, columns[j]) = Narrow<T>(transpose[k * kPitch + index]);
        }
      }
    }
  }

  // Eight columns at a time.
  template <bool kUnstrided>
  __device__ __forceinline__ void AlongRows(const Sums& sums, float* transpose) const {
    constexpr int kPitch = 16 * kRows + 4, kSets = kRows / 2;
    static_assert(8 * kPitch <= kTransposeFloats);
    Share rows[kSets];
    T* places[kSets];
    int columns[kSets];
#pragma unroll
    for (int i = 0; i < kSets; ++i) {
      rows[i] = Row(i * kWarp + Lane());
      places[i] = target_ + rows[i].offset + int64_t{first_column_} * gemm_.target.channel_step;
      columns[i] = rows[i].position < 0 ? 0 : gemm_.target.channels - first_column_;
    }
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 4 * kRows; ++i) {
        transpose[(Pair() + i % 2) * kPitch + i / 2 * 8 + Lane() / 4] = sums[i / 4][j][i % 4];
      }
      __syncwarp();
      if constexpr (kUnstrided) {
#pragma unroll
        for (int i = 0; i < kSets; ++i) {
          T numbers[8];
#pragma unroll
          for (int k = 0; k < 8; ++k)
            numbers[k] = Narrow<T>(transpose[k * kPitch + i * kWarp + Lane()]);
          __syncwarp();  // Keeps the loads together.
#pragma unroll
          for (int k = 0; k < 8; ++k, places[i] += gemm_.target.channel_step) {
            if (8 * j + k < columns[i]) *places[i] = numbers[k];
          }
        }
      } else {
#pragma unroll 1
        for (int k = 0; k < 8; ++k) {
          const Share column = Column(8 * j + k);
#pragma unroll
          for (int i = 0; i < kSets; ++i) {
            if (Exists(rows[i], column))
              *At(rows[i], column) = Narrow<T>(transpose[k * kPitch + i * kWarp + Lane()]);
          }
        }
      }
    }
  }

  const ImplicitGemm& gemm_;
  const Sm80Plan& plan_;
  T* const target_;
  const int examples_, first_row_, first_column_;
  const unsigned lane_;
};

}  // namespace diffops::conv1d
