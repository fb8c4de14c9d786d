// Chooses between the GPU's kernels.
#include "tf_ops/conv1d/gpu/kernels.h"
#include "tf_ops/core/gpu/partial_sums.cuh"

namespace diffops::conv1d {
namespace {

// From shapes alone, since the size of the scratch follows from it.
template <class T>
bool SuitsTensorCores(const Conv1D& c) {
  const bool narrow = c.groups > 1 && int64_t{c.in_channels} * c.out_channels < 32;
  return sizeof(T) < 8 && c.has_products() && !narrow && c.weights() < kMostScratch;
}

struct Choice {
  Slide slide;
  std::optional<BoxPlan> boxes;
  int64_t scratch_bytes;
};

// There is none if the plain kernel is to run.
template <class T>
std::optional<Choice> Choose(const Gpu& gpu, const Conv1D& c, Conv1DPass pass) {
  if constexpr (sizeof(T) < 8) {
    if (!SuitsTensorCores<T>(c)) return {};
    const Slide slide = pass == Conv1DPass::kForward ? ForwardSlide(c)
                                                     : InputGradSlide(c, c.channels_first ? 8 : 15);
    auto boxes = sizeof(T) == 2 || gpu.tf32 ? PlanBoxes(slide, sizeof(T)) : std::nullopt;
    if (boxes && boxes->ScratchBytes() > kMostScratch) boxes.reset();
    const int64_t bytes = std::max(SlideScratch<T>(gpu, slide), boxes ? boxes->ScratchBytes() : 0);
    if (bytes <= kMostScratch) return Choice{slide, boxes, bytes};
  }
  return {};
}

template <class T>
bool TrySlide(const Gpu& gpu, const Conv1D& c, Conv1DPass pass, const T* source, const T* kernel,
              Epilogue<T> epilogue, T* target) {
  if constexpr (sizeof(T) < 8) {
    if (const auto choice = Choose<T>(gpu, c, pass); choice && RunsCodeFor(800)) {
      const Slide& slide = choice->slide;
      if (!slide.covers_target)
        FillBytes(gpu, target, slide.target.batch * slide.target.example_step, 0);
      if (!choice->boxes ||
          !TryBoxSlide(gpu, slide, *choice->boxes, source, kernel, epilogue, target)) {
        RunSlide(gpu, slide, source, kernel, epilogue, target);
      }
      return true;
    }
  }
  return false;
}

template <class T>
int64_t PartBytes(const Conv1D& c) {
  return (c.weights() + c.filters()) * sizeof(Wide<T>);
}

// Enough to fill a large GPU, each with rows enough to be worth writing.
template <class T>
int MostParts(const Conv1D& c) {
  constexpr int64_t kUsualBytes = 64 << 20;
  if (PartBytes<T>(c) > kMostScratch) return 0;
  return std::max<int64_t>(
      std::min({kUsualBytes / PartBytes<T>(c), c.batch * c.out_width / 64, int64_t{2560}}), 1);
}

}  // namespace

template <class T>
int64_t Conv1DScratch(const Gpu& gpu, const Conv1D& c, Conv1DPass pass) {
  if (pass == Conv1DPass::kKernelGrad) return MostParts<T>(c) * PartBytes<T>(c);
  const auto choice = Choose<T>(gpu, c, pass);
  return choice ? choice->scratch_bytes : 0;
}

template <class T>
void Convolve(const Gpu& gpu, const Conv1D& c, const T* input, const T* kernel,
              Epilogue<T> epilogue, T* output) {
  if (TrySlide(gpu, c, Conv1DPass::kForward, input, kernel, epilogue, output)) return;
  PlainForward(gpu, c, input, kernel, epilogue, output);
}

template <class T>
void ConvolveInputGrad(const Gpu& gpu, const Conv1D& c, const T* kernel, const T* grad,
                       T* grad_input) {
  if (TrySlide(gpu, c, Conv1DPass::kInputGrad, grad, kernel, {}, grad_input)) return;
  PlainInputGrad(gpu, c, kernel, grad, grad_input);
}

template <class T>
void ConvolveKernelGrad(const Gpu& gpu, const Conv1D& c, const T* input, const T* grad,
                        T* grad_kernel, T* grad_bias) {
  auto* parts = static_cast<Wide<T>*>(gpu.scratch);
  const int most = MostParts<T>(c);
  const int count = [&] {
    if constexpr (sizeof(T) < 8) {
      if (most > 0 && SuitsTensorCores<T>(c) && RunsCodeFor(800)) {
        if constexpr (sizeof(T) == 2) {
          if (const int made = BoxKernelGradParts(gpu, c, input, grad, most, parts)) return made;
        }
        return KernelGradParts(gpu, c, input, grad, most, parts);
      }
    }
    return PlainKernelGradParts(gpu, c, input, grad, most, parts, grad_kernel, grad_bias);
  }();
  if (count > 0)
    AddPartialSums(gpu, parts, count, c.weights(), grad_kernel, c.filters(), grad_bias);
}

#define DIFFOPS_DEFINE(T)                                                                 \
  template int64_t Conv1DScratch<T>(const Gpu&, const Conv1D&, Conv1DPass);               \
  template void Convolve(const Gpu&, const Conv1D&, const T*, const T*, Epilogue<T>, T*); \
  template void ConvolveInputGrad(const Gpu&, const Conv1D&, const T*, const T*, T*);     \
  template void ConvolveKernelGrad(const Gpu&, const Conv1D&, const T*, const T*, T*, T*);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::conv1d
