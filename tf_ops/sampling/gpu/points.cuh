// Reads an item's positions and weights on the GPU.
#pragma once

#include "tf_ops/core/gpu/cuda.cuh"
#include "tf_ops/core/gpu/packs.cuh"
#include "tf_ops/sampling/levels.h"
#include "tf_ops/sampling/taps-inl.h"

namespace diffops::sampling {

// Fills a table in shared memory. The whole block calls it.
__device__ __forceinline__ void DescribeLevels(const Sampling& s, Level* levels) {
  for (int i = threadIdx.x; i < s.levels; i += blockDim.x) levels[i] = DescribeLevel(s, i);
  __syncthreads();
}

template <class T, int kCount>
__device__ __forceinline__ void Read(Numbers numbers, int64_t index, Wide<T> (&to)[kCount]) {
  const auto read = [&](auto type) {
    using Stored = typename decltype(type)::type;
    const auto pack =
        Pack<Stored, kCount>::Load(static_cast<const Stored*>(numbers.data) + index * kCount);
#pragma unroll
    for (int i = 0; i < kCount; ++i) to[i] = pack[i];
  };
  sizeof(T) == 2 && numbers.narrow ? read(Type<T>()) : read(Type<Wide<T>>());
}

template <class T, int kCount>
__device__ __forceinline__ void Write(Numbers numbers, int64_t index,
                                      const Wide<T> (&from)[kCount]) {
  if (sizeof(T) == 2 && numbers.narrow) {
    Pack<T, kCount>::Store(static_cast<T*>(numbers.data) + index * kCount, from);
  } else {
    Pack<Wide<T>, kCount>::Store(static_cast<Wide<T>*>(numbers.data) + index * kCount, from);
  }
}

template <class T>
__device__ __forceinline__ Wide<T> ReadOne(Numbers numbers, int64_t index) {
  Wide<T> value[1];
  Read<T>(numbers, index, value);
  return value[0];
}

__device__ __forceinline__ float Exp(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504f));
  return x;
}

__device__ __forceinline__ double Exp(double x) { return exp(x); }

// Combines `value` over aligned groups of `lanes` lanes. The whole warp calls it.
template <class A, class Combine>
__device__ __forceinline__ A AcrossGroup(A value, int lanes, Combine combine) {
#pragma unroll
  for (int step = 1; step < kWarp; step *= 2) {
    if (step < lanes) value = combine(value, __shfl_xor_sync(kAllLanes, value, step));
  }
  return value;
}

// Of two lanes that differ in `bit`, the first gets the sum of their `low`, and the second of
// `high`.
template <class A>
__device__ __forceinline__ A TradeSums(A low, A high, int bit) {
  const bool keeps_high = threadIdx.x & bit;
  return (keeps_high ? high : low) + __shfl_xor_sync(kAllLanes, keeps_high ? low : high, bit);
}

// Sums four numbers over a group of at least 4 lanes, and leaves sum k in the lanes that are k
// modulo 4. Passing on the half that a lane will not keep saves most of the shuffles.
template <class A>
__device__ __forceinline__ A SumFourAcrossGroup(const A (&numbers)[4], int lanes) {
  A sum = TradeSums(TradeSums(numbers[0], numbers[1], 1), TradeSums(numbers[2], numbers[3], 1), 2);
  if (lanes > 4) sum += __shfl_xor_sync(kAllLanes, sum, 4);
  if (lanes > 8) {
    sum += __shfl_xor_sync(kAllLanes, sum, 8);
    if (lanes > 16) sum += __shfl_xor_sync(kAllLanes, sum, 16);
  }
  return sum;
}

// What turns an item's logits into weights.
template <class A>
struct alignas(2 * sizeof(A)) Softmax {
  A greatest, scale;
};

template <class A>
struct PlacedTap : Tap<A> {
  int column[2], row[2], row_start[2];

  __device__ __forceinline__ PlacedTap(const Sampling& s, const Frames<A>& frames,
                                       const Query& query, const A (&position)[2])
      : Tap<A>{{frames.x, position[0], A(query.x), s.discrete},
               {frames.y, position[1], A(query.y), s.discrete}} {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      column[i] = this->x.pixel[i], row[i] = this->y.pixel[i];
      row_start[i] = frames.start + row[i] * frames.width;
    }
  }

  // May be loaded even if the corner is outside.
  __device__ __forceinline__ int Pixel(int corner) const {
    return row_start[corner / 2] + column[corner % 2];
  }
};

__device__ __forceinline__ void PrefetchToL2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

template <class T>
struct Points {
  using A = Wide<T>;
  const Sampling& s;
  SamplingInputs<T> in;
  int64_t first;  // The item's first point.

  __device__ __forceinline__ Points(const Sampling& s, SamplingInputs<T> in, int64_t item)
      : s(s), in(in), first(item * s.points) {}

  // Asks for the memory around one point.
  __device__ __forceinline__ void Prefetch(int point) const {
    const auto size = [](Numbers numbers) {
      return sizeof(T) == 2 && numbers.narrow ? 2 : sizeof(A);
    };
    PrefetchToL2(static_cast<char*>(in.positions.data) + (first + point) * 2 * size(in.positions));
    PrefetchToL2(static_cast<char*>(in.weights.data) + (first + point) * size(in.weights));
  }

  // The whole warp calls it, with a group of `lanes` lanes for each item.
  __device__ __forceinline__ Softmax<A> Normaliser(int lanes) const {
    if (!s.softmax) return {};
    const int lane = threadIdx.x & (lanes - 1);
    A greatest = -INFINITY, total = 0;
#pragma unroll 4
    for (int p = lane; p < s.points; p += lanes)
      greatest = Max(greatest, ReadOne<T>(in.weights, first + p));
    greatest = AcrossGroup(greatest, lanes, [](A a, A b) { return Max(a, b); });
    for (int p = lane; p < s.points; p += lanes)
      total += Exp(ReadOne<T>(in.weights, first + p) - greatest);
    return {greatest, Reciprocal(AcrossGroup(total, lanes, [](A a, A b) { return a + b; }))};
  }

  __device__ __forceinline__ A Weight(int point, Softmax<A> softmax) const {
    const A given = ReadOne<T>(in.weights, first + point);
    return s.softmax ? Exp(given - softmax.greatest) * softmax.scale : given;
  }

  __device__ __forceinline__ PlacedTap<A> Place(int point, const Level& level,
                                                const Query& query) const {
    A position[2];
    Read<T>(in.positions, first + point, position);
    return {s, Frames<A>(s, level, point), query, position};
  }
};

// Fills a table with the normalisers of items item_of(0) .. item_of(count - 1). The whole block
// calls it.
template <class T, class ItemOf>
__device__ __forceinline__ void FindNormalisers(const Sampling& s, SamplingInputs<T> in, int count,
                                                Softmax<Wide<T>>* table, ItemOf item_of) {
  constexpr int kLanes = 4;
  for (int first = threadIdx.x / kWarp * (kWarp / kLanes); first < count;
       first += blockDim.x / kLanes) {
    const int i = first + threadIdx.x % kWarp / kLanes;
    const auto found = Points<T>(s, in, item_of(min(i, count - 1))).Normaliser(kLanes);
    if (i < count && threadIdx.x % kLanes == 0) table[i] = found;
  }
}

// The number of lanes, a power of two up to a warp, that share `packs` packs of channels.
inline int LanesFor(int packs) { return 1 << std::min(CeilLog2(packs), 5); }

}  // namespace diffops::sampling
