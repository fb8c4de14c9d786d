// Activations and their gradients, alone, on the GPU. A thread takes 16 bytes.
#include "tf_ops/activation/activation.cuh"
#include "tf_ops/core/packs.cuh"

namespace diffops {
namespace cuda {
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

template <class T>
Grid GridFor(int64_t count) {
  return {CeilDiv(count, kThreads * kPack<T>), kThreads};
}

}  // namespace
}  // namespace cuda

template <class T>
void Activate(const Gpu& gpu, Epilogue<T> epilogue, int64_t rows, int64_t columns, const T* from,
              T* to) {
  const int64_t count = rows * columns;
  Launch(gpu, cuda::ActivateAll<T>, cuda::GridFor<T>(count), epilogue, count, columns, from, to);
}

template <class T>
void ActivationGrad(const Gpu& gpu, Activation activation, int64_t count, const T* saved,
                    const T* grad, T* to) {
  Launch(gpu, cuda::GradientOfAll<T>, cuda::GridFor<T>(count), activation, count, saved, grad, to);
}

#define DIFFOPS_DEFINE(T)                                                          \
  template void Activate(const Gpu&, Epilogue<T>, int64_t, int64_t, const T*, T*); \
  template void ActivationGrad(const Gpu&, Activation, int64_t, const T*, const T*, T*);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops
