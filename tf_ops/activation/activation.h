// The activations that conv1d and the inner product fuse, and the kernels that run them alone.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tf_ops/core/attributes.h"
#include "tf_ops/core/device.h"
#include "tf_ops/core/half.h"

namespace diffops::activation {

enum class Activation { kLinear, kRelu, kGelu, kSilu, kTanh, kSigmoid };

constexpr char kActivationAttribute[] =
    "activation: {'linear', 'relu', 'gelu', 'silu', 'tanh', 'sigmoid'} = 'linear'";

Activation ActivationOf(const Attributes& attributes);

// What follows a product: `activation(sum + bias)`.
template <class T>
struct Epilogue {
  const T* bias = nullptr;
  Activation activation = Activation::kLinear;
};

// Applies the epilogue to [rows, columns]. `to` may be `from`.
template <class T>
void Activate(const Cpu&, Epilogue<T>, int64_t rows, int64_t columns, const T* from, T* to);
template <class T>
void Activate(const Gpu&, Epilogue<T>, int64_t rows, int64_t columns, const T* from, T* to);

// Multiplies `grad` by the activation's slope. `saved` is the activation's input for gelu and silu,
// and its output for the others.
template <class T>
void ActivationGrad(const Cpu&, Activation, int64_t count, const T* saved, const T* grad, T* to);
template <class T>
void ActivationGrad(const Gpu&, Activation, int64_t count, const T* saved, const T* grad, T* to);

// The gradient through an Epilogue on [rows, columns], in one pass: ActivationGrad, and the sums of
// its columns. Without an activation, `saved` and `to` may be null.
template <class T>
struct EpilogueGrad {
  Activation activation;
  int64_t rows, columns;
  const T *saved, *grad;
  T *to, *grad_bias;
};

// The rows are summed in this many parts, and the scratch holds a Wide row for each.
inline int EpilogueGradParts(int64_t rows, int64_t columns) {
  return std::clamp<int64_t>(std::min(rows / 32, (1 << 19) / (columns + 1)), 1, 1024);
}

template <class T>
void Backpropagate(const Cpu&, const EpilogueGrad<T>&);
template <class T>
void Backpropagate(const Gpu&, const EpilogueGrad<T>&);

}  // namespace diffops::activation
