// Activations and their gradients, elementwise on the GPU, and a bias's gradient as a two-pass
// reduction of columns. They run where a product has not fused them. A thread takes 16 bytes.
#include "tf_ops/activation/gpu/activation.cuh"
#include "tf_ops/core/gpu/partial_sums.cuh"

namespace diffops::activation {
namespace {

constexpr int kThreads = 256;

template <class T>
constexpr int kPack = 16 / sizeof(T);

template <class T>
__device__ __forceinline__ void Read(const T* from, int64_t left, Wide<T> (&values)[kPack<T>]) {
  if (left >= kPack<T>) {
    const auto pack = Pack<T, kPack<T>>::Stream(from);
#pragma unroll
    for (int i = 0; i < kPack<T>; ++i) values[i] = pack[i];
  } else {
#pragma unroll
    for (int i = 0; i < kPack<T>; ++i) values[i] = i < left ? Widen(from[i]) : 0;
  }
}

template <class T>
__device__ __forceinline__ void Write(const Wide<T> (&values)[kPack<T>], int64_t left, T* to) {
  if (left >= kPack<T>) return Pack<T, kPack<T>>::Store(to, values);
#pragma unroll
  for (int i = 0; i < kPack<T>; ++i) {
    if (i < left) to[i] = Narrow<T>(values[i]);
  }
}

// Calls `body` with the activation as a constant, so that the branch is taken once.
template <class Body>
__device__ __forceinline__ void WithActivation(Activation activation, Body body) {
#pragma unroll
  for (int i = 0; i <= int(Activation::kSigmoid); ++i) {
    if (activation == Activation(i)) body(Activation(i));
  }
}

template <class T>
__global__ void ActivateAll(Epilogue<T> epilogue, int64_t count, int64_t columns, const T* from,
                            T* to) {
  const int64_t first = ThreadIndex() * kPack<T>;
  if (first >= count) return;
  Wide<T> values[kPack<T>];
  Read(from + first, count - first, values);
  if (epilogue.bias) {
    int64_t column = first % columns;
#pragma unroll
    for (int i = 0; i < kPack<T>; ++i) {
      values[i] += Widen(epilogue.bias[column]);
      if (++column == columns) column = 0;
    }
  }
  WithActivation(epilogue.activation, [&](Activation activation) {
#pragma unroll
    for (int i = 0; i < kPack<T>; ++i) values[i] = Activated(activation, values[i]);
  });
  Write(values, count - first, to + first);
}

template <class T>
__global__ void GradientOfAll(Activation chosen, int64_t count, const T* saved, const T* grad,
                              T* to) {
  const int64_t first = ThreadIndex() * kPack<T>;
  if (first >= count) return;
  Wide<T> at[kPack<T>], values[kPack<T>];
  Read(saved + first, count - first, at);
  Read(grad + first, count - first, values);
  WithActivation(chosen, [&](Activation activation) {
#pragma unroll
    for (int i = 0; i < kPack<T>; ++i) values[i] = TimesSlope(activation, at[i], values[i]);
  });
  Write(values, count - first, to + first);
}

// A block takes `across` packs of columns, and one part of the rows. The last rows come first,
// since the product before has left them in L2.
template <class T, int kCount, bool kOnlySums>
__global__ void __launch_bounds__(kThreads)
    GradientOfColumns(EpilogueGrad<T> e, int across, int parts, Wide<T>* sums_of_parts) {
  constexpr int kAtOnce = kOnlySums ? 8 : 2;
  if (kOnlySums) e.to = nullptr, e.activation = Activation::kLinear;
  __shared__ Wide<T> of_threads[kCount][kThreads];
  const int column_blocks = gridDim.x / parts, part = blockIdx.x / column_blocks,
            down = kThreads / across;
  const int64_t first_column = int64_t{blockIdx.x % column_blocks} * across * kCount;
  const int64_t column = first_column + threadIdx.x % across * kCount;
  const int64_t each = CeilDiv(e.rows, parts), first = (parts - 1 - part) * each,
                end = min(e.rows, first + each);
  Wide<T> sums[kCount] = {};
  for (int64_t row = first + threadIdx.x / across; row < end && column < e.columns;
       row += kAtOnce * down) {
    Pack<T, kCount> saved[kAtOnce] = {}, grad[kAtOnce] = {};
#pragma unroll
    for (int n = 0; n < kAtOnce; ++n) {
      const int64_t index = (row + n * down) * e.columns + column;
      if (row + n * down >= end) continue;
      grad[n] = Pack<T, kCount>::Load(e.grad + index);
      if (e.to) saved[n] = Pack<T, kCount>::Load(e.saved + index);
    }
    WithActivation(e.activation, [&](Activation activation) {
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n) {
        Wide<T> values[kCount];
#pragma unroll
        for (int i = 0; i < kCount; ++i)
          sums[i] += values[i] = TimesSlope(activation, saved[n][i], grad[n][i]);
        if (e.to && row + n * down < end)
          Pack<T, kCount>::Store(e.to + (row + n * down) * e.columns + column, values);
      }
    });
  }
  LetNextKernelStart();
#pragma unroll
  for (int i = 0; i < kCount; ++i) of_threads[i][threadIdx.x] = sums[i];
  __syncthreads();
  if (const int index = threadIdx.x; index < across * kCount && first_column + index < e.columns) {
    Wide<T> sum = 0;
    for (int i = 0; i < down; ++i) sum += of_threads[index % kCount][i * across + index / kCount];
    sums_of_parts[part * e.columns + first_column + index] = sum;
  }
}

template <class T>
Grid GridFor(int64_t count) {
  return {CeilDiv(count, kThreads * kPack<T>), kThreads};
}

}  // namespace

template <class T>
void Activate(const Gpu& gpu, Epilogue<T> epilogue, int64_t rows, int64_t columns, const T* from,
              T* to) {
  const int64_t count = rows * columns;
  Launch(gpu, ActivateAll<T>, GridFor<T>(count), epilogue, count, columns, from, to);
}

template <class T>
void ActivationGrad(const Gpu& gpu, Activation activation, int64_t count, const T* saved,
                    const T* grad, T* to) {
  Launch(gpu, GradientOfAll<T>, GridFor<T>(count), activation, count, saved, grad, to);
}

template <class T>
void Backpropagate(const Gpu& gpu, const EpilogueGrad<T>& e) {
  auto* sums = static_cast<Wide<T>*>(gpu.scratch);
  // Sums alone move so little that the adding of many parts would take as long.
  const int parts = std::min(EpilogueGradParts(e.rows, e.columns), e.to ? 1024 : 256);
  WithPackCount<T>(e.columns % 16, [&](auto count) {
    const int across = 1 << CeilLog2(std::min<int64_t>(e.columns / count, kWarp));
    Launch(gpu, e.to ? GradientOfColumns<T, count, false> : GradientOfColumns<T, count, true>,
           {CeilDiv(e.columns / count, across) * parts, kThreads}, e, across, parts, sums);
  });
  AddPartialSums<T>(gpu, sums, parts, e.columns, e.grad_bias, 0, nullptr);
}

#define DIFFOPS_DEFINE(T)                                                          \
  template void Backpropagate(const Gpu&, const EpilogueGrad<T>&);                 \
  template void Activate(const Gpu&, Epilogue<T>, int64_t, int64_t, const T*, T*); \
  template void ActivationGrad(const Gpu&, Activation, int64_t, const T*, const T*, T*);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::activation
