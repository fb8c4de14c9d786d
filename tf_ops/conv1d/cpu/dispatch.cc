// Runs fprop and dgrad on the CPU as implicit GEMMs, in Winograd's form if that is asked for and
// saves work.
#include <algorithm>
#include <cstring>
#include <limits>

#include "tf_ops/conv1d/cpu/kernels.h"

namespace diffops::conv1d {
namespace {

CpuGemm GemmOf(const Conv1D& c, Conv1DPass pass) {
  const bool depthwise = c.IsDepthwise();
  const Conv1D dense = depthwise ? AsOneGroup(c) : c;
  const ImplicitGemm gemm = GemmFor(dense, pass, depthwise ? 0 : 15);
  return {gemm, depthwise,
          c.algorithm != Algorithm::kDirect && !depthwise
              ? Winograd(gemm.windows, c.batch, gemm.source.channels, gemm.columns(), true)
              : Winograd()};
}

// Whether some weight is zero, or some tap is under a sixteenth of the largest. Winograd's form
// multiplies an input by its neighbours' weights too, so a huge one there would leave its rounding.
template <class T>
bool MasksInputs(const Conv1D& c, const T* kernel) {
  // Magnitudes keep their order as integers, and a step of the exponent is a factor of two.
  using Bits = std::conditional_t<sizeof(T) == 8, int64_t,
                                  std::conditional_t<sizeof(T) == 4, int32_t, int16_t>>;
  constexpr int kMantissa = sizeof(T) == 8               ? 52
                            : sizeof(T) == 4             ? 23
                            : std::is_same_v<T, Float16> ? 10
                                                         : 7;
  constexpr Bits kMagnitude = std::numeric_limits<Bits>::max();
  Bits least = kMagnitude, least_peak = kMagnitude, greatest_peak = 0;
  for (int tap = 0; tap < c.taps; ++tap) {
    Bits peak = 0;
    for (int64_t i = c.weights() / c.taps; i > 0; --i, ++kernel) {
      Bits bits;
      std::memcpy(&bits, kernel, sizeof(T));
      bits &= kMagnitude, least = std::min(least, bits), peak = std::max(peak, bits);
    }
    least_peak = std::min(least_peak, peak), greatest_peak = std::max(greatest_peak, peak);
  }
  return least == 0 || greatest_peak - least_peak > Bits{4} << kMantissa;
}

// It needs no more scratch than the one that is chosen without the kernel.
template <class T>
CpuGemm GemmOf(const Conv1D& c, Conv1DPass pass, const T* kernel) {
  CpuGemm gemm = GemmOf(c, pass);
  if (c.algorithm == Algorithm::kAuto && gemm.winograd.is_used() && MasksInputs(c, kernel))
    gemm.winograd = {};
  return gemm;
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
  RunGemm(cpu, GemmOf(c, Conv1DPass::kForward, kernel), input, kernel, epilogue, output);
}

template <class T>
void ConvolveInputGrad(const Cpu& cpu, const Conv1D& c, Conv1DPass pass, const T* kernel,
                       const T* grad, Epilogue<T> epilogue, T* grad_input) {
  RunGemm(cpu, GemmOf(c, pass, kernel), grad, kernel, epilogue, grad_input);
}

#define DIFFOPS_DEFINE(T)                                                                    \
  template int64_t Conv1DScratch<T>(const Cpu&, const Conv1D&, Conv1DPass);                  \
  template void Convolve(const Cpu&, const Conv1D&, const T*, const T*, Epilogue<T>, T*);    \
  template void ConvolveInputGrad(const Cpu&, const Conv1D&, Conv1DPass, const T*, const T*, \
                                  Epilogue<T>, T*);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::conv1d
