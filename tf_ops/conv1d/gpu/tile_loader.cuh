// Loads a tile (tile.h) into shared memory, from sequences in either layout.
#pragma once

#include "tf_ops/conv1d/conv1d.h"
#include "tf_ops/conv1d/gpu/arithmetic.cuh"
#include "tf_ops/conv1d/gpu/tile.h"
#include "tf_ops/core/scalar.h"

namespace diffops::conv1d {

// A tile's first row.
struct Origin {
  int64_t example;
  int row;

  __device__ __forceinline__ Origin(const Tile& tile, int64_t index) {
    const int64_t first = index * tile.advance;
    if (first <= INT32_MAX) {
      int quotient = first;
      row = tile.by_example_rows.Divmod(quotient), example = quotient;
    } else {
      example = first / tile.by_example_rows.value();
      row = first - example * tile.by_example_rows.value();
    }
  }
};

// The whole block calls Fill, then AwaitTiles. With kBesideSums it keeps fewer loads in flight, to
// leave the registers to a warp's sums.
template <class T, bool kBesideSums = true>
class TileLoader {
 public:
  __device__ __forceinline__ TileLoader(const Tile& tile, const Sequences& from, const T* data,
                                        Origin origin, int group, int first_tap, int first_channel)
      : tile_(tile),
        from_(from),
        data_(data + from.Offset(origin.example, 0, group * from.channels + first_channel)),
        examples_(Min<int64_t>(from.batch - origin.example, tile.rows)),
        channels_(from.channels - first_channel),
        first_row_(origin.row),
        shift_(first_tap * tile.windows.dilation - tile.windows.pad),
        positions_((tile.FrameOf(origin.row, tile.rows - 1) + tile.halo + 1) *
                   tile.by_frame_positions.value()) {}

  __device__ __forceinline__ void Fill(uint4* to) const {
    const bool whole_units =
        from_.channel_step == 1 && (from_.channels | from_.position_step) % kUnit == 0;
    if (!HasRuns()) {
      whole_units ? CopyAnywhere(to) : GatherAnywhere(to);
    } else if (whole_units) {
      Copy(to);
    } else if (from_.channel_step == 1) {
      GatherAlongChannels(to);
    } else if (kUnit == 4 || from_.width % 2 == 0) {
      GatherAlongPositions<unsigned>(to);
    } else {
      GatherAlongPositions<Bits>(to);
    }
  }

 private:
  static constexpr int kUnit = 16 / sizeof(T);
  using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, unsigned>;

  // A unit, read number by number.
  struct Numbers {
    unsigned at[kUnit];

    Numbers() = default;
    __device__ __forceinline__ Numbers(const T* from, int64_t step, int present) {
#pragma unroll
      for (int i = 0; i < kUnit; ++i) {
        at[i] = i < present ? __ldg(reinterpret_cast<const Bits*>(from + i * step)) : 0;
      }
    }

    __device__ __forceinline__ uint4 Joined() const {
      if constexpr (kUnit == 4) {
        return {at[0], at[1], at[2], at[3]};
      } else {
        return {__byte_perm(at[0], at[1], 0x5410), __byte_perm(at[2], at[3], 0x5410),
                __byte_perm(at[4], at[5], 0x5410), __byte_perm(at[6], at[7], 0x5410)};
      }
    }
  };

  // Without a stride, each example is one run of consecutive positions, and addresses are cheap.
  struct Run {
    const T* example;
    int width, first, length;  // The positions are [first, first + length).
    uint4* to;

    __device__ __forceinline__ bool Has(int index) const {
      return unsigned(first + index) < unsigned(width);
    }
  };

  __device__ __forceinline__ bool HasRuns() const {
    return tile_.windows.stride == 1 && tile_.by_example_frames.value() >= 48;
  }

  template <class Body>
  __device__ __forceinline__ void ForEachRun(uint4* to, Body body) const {
    const T* example = data_;
#pragma unroll 1
    for (int done = 0, row = first_row_, left = examples_; done < positions_; row = 0, --left) {
      const int length = min(tile_.by_example_frames.value() - row, positions_ - done);
      body(Run{example, left > 0 ? from_.width : 0, row + shift_, length, to + done * tile_.pitch});
      done += length, example += from_.example_step;
    }
  }

  // A thread keeps to one unit of every `step`-th position. Threads left over have no `first`.
  struct Column {
    int unit, first, step;

    __device__ __forceinline__ explicit Column(const Tile& tile)
        : first(FreshThreadIndex()), step(blockDim.x) {
      unit = tile.by_units.Divmod(first);
      tile.by_units.Divmod(step);
      if (first >= step) first = 1 << 30;
    }
  };

  __device__ __forceinline__ void Copy(uint4* tile) const {
    const Column column(tile_);
    const bool exists = column.unit * kUnit < channels_;
    int index = column.first;
    ForEachRun(tile, [&](const Run& run) {
      const T* from =
          run.example + int64_t{run.first + index} * from_.position_step + column.unit * kUnit;
      uint4* to = run.to + unsigned(index) * tile_.pitch + column.unit;
#pragma unroll 2
      for (; index < run.length; index += column.step) {
        CpAsync(to, from, exists && run.Has(index));
        from += int64_t{column.step} * from_.position_step, to += column.step * tile_.pitch;
      }
      index -= run.length;
    });
  }

  __device__ __forceinline__ void GatherAlongChannels(uint4* tile) const {
    constexpr int kAtOnce = kBesideSums && kUnit == 8 ? 2 : 3;
    const Column column(tile_);
    const int present = channels_ - column.unit * kUnit;
    ForEachRun(tile, [&](const Run& run) {
#pragma unroll 1
      for (int first = column.first; first < run.length; first += kAtOnce * column.step) {
        Numbers numbers[kAtOnce];
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          const int index = first + i * column.step;
          numbers[i] = Numbers(
              run.example + int64_t{run.first + index} * from_.position_step + column.unit * kUnit,
              1, index < run.length && run.Has(index) ? present : 0);
        }
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          const int index = first + i * column.step;
          if (index < run.length) run.to[index * tile_.pitch + column.unit] = numbers[i].Joined();
        }
      }
    });
  }

  // A warp takes eight channels of a stretch of positions. A Word holds one position or two.
  template <class Word>
  __device__ __forceinline__ void GatherAlongPositions(uint4* tile) const {
    constexpr int kStep = sizeof(Word) / sizeof(T) * kWarp, kMaxSteps = 3;
    const int sets = CeilDiv(tile_.units * kUnit, 8),
              channels = min(channels_, tile_.units * kUnit);
    int set = __shfl_sync(kAllLanes, FreshThreadIndex() / kWarp,
                          0);  // The compiler then knows it to be uniform.
    ForEachRun(tile, [&](const Run& run) {
      const int lead = run.first & (kStep / kWarp - 1), steps = CeilDiv(lead + run.length, kStep);
      // Stretches of equal length, if that can be.
      const bool halves = steps % kMaxSteps && steps % 2 == 0;
#pragma unroll 1
      for (int first = -lead; first < run.length;
           first += (halves ? 2 : kMaxSteps) * kStep, set -= sets) {
        const int end = first + (halves ? 2 : kMaxSteps) * kStep;
        const bool inside = first >= 0 && end <= run.length && run.Has(first) && run.Has(end - 1);
#pragma unroll 1
        for (; set < sets; set += blockDim.x / kWarp) {
          const int present = channels - 8 * set;
          if (inside && present >= 8) {
            halves ? MoveStretch<Word, 2, false>(run, first, set, 8)
                   : MoveStretch<Word, kMaxSteps, false>(run, first, set, 8);
          } else {
            halves ? MoveStretch<Word, 2, true>(run, first, set, present)
                   : MoveStretch<Word, kMaxSteps, true>(run, first, set, present);
          }
        }
      }
    });
  }

  template <class Word, int kSteps, bool kChecked>
  __device__ __forceinline__ void MoveStretch(const Run& run, int first, int set,
                                              int present) const {
    constexpr int kEach = sizeof(Word) / sizeof(T), kStep = kEach * kWarp, kUnits = 8 / kUnit;
    const unsigned lane = FreshThreadIndex() % kWarp;
    first += lane * kEach;
    const T* from = run.example + int64_t{8 * set} * from_.channel_step + (run.first + first);
    unsigned words[kSteps][8];
#pragma unroll
    for (int j = 0; j < 8; ++j, from += from_.channel_step) {
#pragma unroll
      for (int i = 0; i < kSteps; ++i) {
        const int index = first + i * kStep;
        const bool wanted = !kChecked || (index < run.length && run.Has(index) && j < present);
        words[i][j] = wanted ? ReadOnce<Word>(from + i * kStep) : 0;
      }
    }
#pragma unroll
    for (int i = 0; i < kSteps * kEach * kUnits; ++i) {
      const unsigned* w = words[i / (kEach * kUnits)] + i % kUnits * 4;
      // Half of the lanes write their second position first, which keeps the banks apart.
      const int second = (i ^ lane / 4) % kEach, halves = second ? 0x7632 : 0x5410;
      const int index = first + i / (kEach * kUnits) * kStep + second,
                unit = set * kUnits + i % kUnits;
      if (kChecked && (unsigned(index) >= unsigned(run.length) || unit >= tile_.units)) continue;
      run.to[index * tile_.pitch + unit] =
          kUnit == 4 ? uint4{w[0], w[1], w[2], w[3]}
                     : uint4{__byte_perm(w[0], w[1], halves), __byte_perm(w[2], w[3], halves),
                             __byte_perm(w[4], w[5], halves), __byte_perm(w[6], w[7], halves)};
    }
  }

  // Leaves L1 to the kernel.
  template <class Word>
  __device__ __forceinline__ static unsigned ReadOnce(const T* from) {
    unsigned word;
    if constexpr (sizeof(Word) == 4) {
      asm volatile("ld.global.nc.L1::no_allocate.u32 %0, [%1];" : "=r"(word) : "l"(from));
    } else {
      word = __ldg(reinterpret_cast<const Word*>(from));
    }
    return word;
  }

  // With a stride or very short examples, each position is located by division.
  struct Place {
    const T* from;
    int to, present;  // `present` counts channels.
  };

  __device__ __forceinline__ Place Locate(int position, int unit) const {
    int frame = position;
    const int within = tile_.by_frame_positions.Divmod(frame);
    int example = first_row_ + frame;
    const int row = tile_.by_example_frames.Divmod(example);
    const int64_t at = int64_t{row} * tile_.windows.stride + (within + shift_);
    const bool exists =
        position < positions_ && example < examples_ && uint64_t(at) < uint64_t(from_.width);
    return {data_ + from_.Offset(example, int(at), unit * kUnit),
            position < positions_ ? frame * tile_.pitch + within * tile_.units + unit : -1,
            exists ? channels_ - unit * kUnit : 0};
  }

  __device__ __forceinline__ void CopyAnywhere(uint4* tile) const {
    const Column column(tile_);
#pragma unroll 1
    for (int position = column.first; position < positions_; position += column.step) {
      const Place place = Locate(position, column.unit);
      CpAsync(tile + place.to, place.from, place.present > 0);
    }
  }

  // Lanes run along whichever axis is contiguous.
  __device__ __forceinline__ void GatherAnywhere(uint4* tile) const {
    constexpr int kAtOnce = 2;
    const bool along_positions = from_.channel_step != 1;
    const int count = RoundUp(positions_, kWarp) * tile_.units;
#pragma unroll 1
    for (int first = FreshThreadIndex(); first < count; first += kAtOnce * blockDim.x) {
      Numbers numbers[kAtOnce];
      int places[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const unsigned item = first + i * blockDim.x;
        int position = along_positions ? item / kWarp : item;
        const int unit = tile_.by_units.Divmod(position);
        const Place place =
            Locate(along_positions ? position * kWarp + item % kWarp : position, unit);
        numbers[i] = Numbers(place.from, from_.channel_step, place.present), places[i] = place.to;
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (places[i] >= 0) tile[places[i]] = numbers[i].Joined();
      }
    }
  }

  const Tile& tile_;
  const Sequences& from_;
  const T* const data_;
  const int examples_, channels_, first_row_, shift_, positions_;
};

// Returns once the `size` units at `tiles` are ready to be multiplied.
template <class Math>
__device__ __forceinline__ void AwaitTiles(uint4* tiles, int size) {
  CpAsyncCommit();
  CpAsyncWait<0>();
  __syncthreads();
  if constexpr (Math::kRounds) {
#pragma unroll 4
    for (int i = FreshThreadIndex(); i < size; i += blockDim.x) {
      const uint4 x = tiles[i];
      tiles[i] = {RoundToTf32(x.x), RoundToTf32(x.y), RoundToTf32(x.z), RoundToTf32(x.w)};
    }
    __syncthreads();
  }
}

}  // namespace diffops::conv1d
