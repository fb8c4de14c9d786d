// The GPU's kernels, among which dispatch.cu chooses.
#pragma once

#include "tf_ops/conv1d/gpu/gemm_sm90_plan.h"
#include "tf_ops/conv1d/implicit_gemm.h"

namespace diffops::conv1d {

constexpr int64_t kMaxScratch = int64_t{256} << 20;

// On tensor cores, for all types but double.
template <class T>
int64_t GemmSm80Scratch(const Gpu&, const ImplicitGemm&);
template <class T>
void GemmSm80(const Gpu&, const ImplicitGemm&, const T* source, const T* kernel, Epilogue<T>,
              T* target);
// For halves and TF32. It does nothing, and returns false, unless it was built for this GPU.
template <class T>
bool TryGemmSm90(const Gpu&, const ImplicitGemm&, const Sm90Plan&, const T* source, const T* kernel,
                 Epilogue<T>, T* target);

// A kernel's gradient is summed in parts, each of `weights() + filters()` numbers: the kernel's and
// then the bias's. These write at most `most` parts, and return how many. Where
// one would do, the SIMT kernel writes the gradients instead, and returns zero.
template <class T>
int WgradSm80(const Gpu&, const Conv1D&, const T* input, const T* grad, int most, float* parts);
// For halves. It does nothing, and returns zero, if it does not suit the shapes or the GPU.
template <class T>
int WgradSm90(const Gpu&, const Conv1D&, const T* input, const T* grad, int most, float* parts);
template <class T>
int WgradSimt(const Gpu&, const Conv1D&, const T* input, const T* grad, int most, Wide<T>* parts,
              T* grad_kernel, T* grad_bias);

// For all types but double. `transposed` makes it the input's gradient.
bool SuitsDepthwise(const Conv1D&);
template <class T>
void RunDepthwise(const Gpu&, const Conv1D&, bool transposed, const T* source, const T* kernel,
                  Epilogue<T>, T* target);
template <class T>
int WgradDepthwise(const Gpu&, const Conv1D&, const T* input, const T* grad, int most,
                   float* parts);

// Without tensor cores.
template <class T>
void FpropSimt(const Gpu&, const Conv1D&, const T* input, const T* kernel, Epilogue<T>, T* output);
template <class T>
void DgradSimt(const Gpu&, const Conv1D&, const T* kernel, const T* grad, Epilogue<T>,
               T* grad_input);

}  // namespace diffops::conv1d
