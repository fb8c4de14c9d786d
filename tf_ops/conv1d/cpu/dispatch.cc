// States the forward pass and the input's gradient as Slides, for the CPU.
#include "tf_ops/conv1d/cpu/kernels.h"

namespace diffops::conv1d {
namespace {

CpuSlide SlideOf(const Conv1D& c, Conv1DPass pass) {
  const bool depthwise = IsDepthwise(c);
  const Conv1D dense = depthwise ? AsOneGroup(c) : c;
  const Slide slide = pass == Conv1DPass::kForward ? ForwardSlide(dense)
                                                   : InputGradSlide(dense, depthwise ? 0 : 15);
  return {slide, depthwise,
          c.winograd && !depthwise
              ? Winograd(slide.windows, c.batch, slide.source.channels, slide.columns(), true)
              : Winograd()};
}

}  // namespace

template <class T>
int64_t Conv1DScratch(const Cpu&, const Conv1D& c, Conv1DPass pass) {
  if (pass == Conv1DPass::kKernelGrad) return KernelGradScratch<T>(c);
  return SlideScratch<T>(SlideOf(c, pass));
}

template <class T>
void Convolve(const Cpu& cpu, const Conv1D& c, const T* input, const T* kernel,
              Epilogue<T> epilogue, T* output) {
  RunSlide(cpu, SlideOf(c, Conv1DPass::kForward), input, kernel, epilogue, output);
}

template <class T>
void ConvolveInputGrad(const Cpu& cpu, const Conv1D& c, const T* kernel, const T* grad,
                       T* grad_input) {
  RunSlide<T>(cpu, SlideOf(c, Conv1DPass::kInputGrad), grad, kernel, {}, grad_input);
}

#define DIFFOPS_DEFINE(T)                                                                 \
  template int64_t Conv1DScratch<T>(const Cpu&, const Conv1D&, Conv1DPass);               \
  template void Convolve(const Cpu&, const Conv1D&, const T*, const T*, Epilogue<T>, T*); \
  template void ConvolveInputGrad(const Cpu&, const Conv1D&, const T*, const T*, T*);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::conv1d
