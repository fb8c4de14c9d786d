// The steps of arrays.h on the GPU.
#include "tf_ops/core/gpu/cuda.cuh"
#include "tf_ops/core/gpu/packs.cuh"
#include "tf_ops/inner_product/gpu/blas.h"
#include "tf_ops/resampling/arrays.h"

namespace diffops::resampling {
namespace {

constexpr int kThreads = 256, kEach = 4;

template <class Body>
__global__ void ForEachKernel(int64_t count, Body body) {
#pragma unroll
  for (int n = 0; n < kEach; ++n) {
    const int64_t i = (int64_t{blockIdx.x} * kEach + n) * kThreads + threadIdx.x;
    if (i < count) body(i);
  }
}

template <class Body>
void ForEach(const Gpu& gpu, int64_t count, Body body) {
  Launch(gpu, ForEachKernel<Body>, {CeilDiv(count, kThreads * kEach), kThreads}, count, body);
}

template <class T>
struct Adding {
  const T* terms;
  bool is_first;
  Wide<T>* totals;

  __device__ void operator()(int64_t i) const {
    totals[i] = Widen(terms[i]) + (is_first ? 0 : totals[i]);
  }
};

template <class T>
struct Rounding {
  const Wide<T>* from;
  T* to;

  __device__ void operator()(int64_t i) const { to[i] = Narrow<T>(__ldg(from + i)); }
};

template <class T>
struct Copying {
  const T* from;
  T* to;
  int64_t columns, from_pitch, to_pitch;

  __device__ void operator()(int64_t i) const {
    to[i / columns * to_pitch + i % columns] = from[i / columns * from_pitch + i % columns];
  }
};

}  // namespace

template <class T>
void Accumulate(const Gpu& gpu, const T* terms, int64_t count, bool is_first, Wide<T>* totals) {
  ForEach(gpu, count, Adding<T>{terms, is_first, totals});
}

template <class T>
void Round(const Gpu& gpu, const Wide<T>* from, int64_t count, T* to) {
  ForEach(gpu, count, Rounding<T>{from, to});
}

template <class T>
void CopyRows(const Gpu& gpu, int64_t rows, int64_t columns, const T* from, int64_t from_pitch,
              T* to, int64_t to_pitch) {
  ForEach(gpu, rows * columns, Copying<T>{from, to, columns, from_pitch, to_pitch});
}

template <class T>
bool TryGroupsAtOnce(const Gpu& gpu, const inner_product::Product& p, int groups, const T* left,
                     const T* right, T* result) {
  return p.rows && p.columns && p.depth && groups < 65536 &&
         inner_product::BlasTakes(inner_product::kTypeOf<T>, RunsCodeFor(800)) &&
         TryBlas(gpu, inner_product::BlasCall{p, inner_product::kTypeOf<T>, left, right, result,
                                              nullptr, false, groups});
}

#define DIFFOPS_DEFINE(T)                                                                 \
  DIFFOPS_INSTANTIATE_ARRAYS(Gpu, T)                                                      \
  template bool TryGroupsAtOnce(const Gpu&, const inner_product::Product&, int, const T*, \
                                const T*, T*);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::resampling
