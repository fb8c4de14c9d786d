// Runs fprop and dgrad on the CPU as implicit GEMMs, in Winograd's form if that is asked for and
// saves work.
#include "tf_ops/conv1d/cpu/kernels.h"

namespace diffops::conv1d {
namespace {

CpuGemm GemmOf(const Conv1D& c, Conv1DPass pass) {
  const bool depthwise = IsDepthwise(c);
  const Conv1D dense = depthwise ? AsOneGroup(c) : c;
  const ImplicitGemm gemm =
      pass == Conv1DPass::kForward ? FpropGemm(dense) : DgradGemm(dense, depthwise ? 0 : 15);
  return {gemm, depthwise,
          c.winograd && !depthwise
              ? Winograd(gemm.windows, c.batch, gemm.source.channels, gemm.columns(), true)
              : Winograd()};
}

}  // namespace

template <class T>
int64_t Conv1DScratch(const Cpu&, const Conv1D& c, Conv1DPass pass) {
  if (pass == Conv1DPass::kKernelGrad) return WgradScratch<T>(c);
  return GemmScratch<T>(GemmOf(c, pass));
}

template <class T>
void Convolve(const Cpu& cpu, const Conv1D& c, const T* input, const T* kernel,
              Epilogue<T> epilogue, T* output) {
  RunGemm(cpu, GemmOf(c, Conv1DPass::kForward), input, kernel, epilogue, output);
}

template <class T>
void ConvolveInputGrad(const Cpu& cpu, const Conv1D& c, const T* kernel, const T* grad,
                       T* grad_input) {
  RunGemm<T>(cpu, GemmOf(c, Conv1DPass::kInputGrad), grad, kernel, {}, grad_input);
}

#define DIFFOPS_DEFINE(T)                                                                 \
  template int64_t Conv1DScratch<T>(const Cpu&, const Conv1D&, Conv1DPass);               \
  template void Convolve(const Cpu&, const Conv1D&, const T*, const T*, Epilogue<T>, T*); \
  template void ConvolveInputGrad(const Cpu&, const Conv1D&, const T*, const T*, T*);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::conv1d
