// Chooses between the GPU's kernels: the depthwise ones where they suit, else sm90 where its plan
// expects to win, else sm80, else SIMT.
#include "tf_ops/conv1d/gpu/kernels.h"
#include "tf_ops/core/gpu/partial_sums.cuh"

namespace diffops::conv1d {
namespace {

// From shapes alone, since the size of the scratch follows from it.
template <class T>
bool SuitsTensorCores(const Conv1D& c) {
  const bool narrow = c.groups > 1 && int64_t{c.in_channels} * c.out_channels < 32;
  return sizeof(T) < 8 && c.has_products() && !narrow && c.weights() < kMaxScratch;
}

struct Choice {
  ImplicitGemm gemm;
  std::optional<Sm90Plan> sm90;
  int64_t scratch_bytes;
};

// There is none if the SIMT kernel is to run.
template <class T>
std::optional<Choice> Choose(const Gpu& gpu, const Conv1D& c, Conv1DPass pass) {
  if constexpr (sizeof(T) < 8) {
    if (!SuitsTensorCores<T>(c)) return {};
    const ImplicitGemm gemm = GemmFor(c, pass, c.channels_first ? 8 : 15);
    auto sm90 = sizeof(T) == 2 || gpu.tf32 ? PlanSm90(gemm, sizeof(T)) : std::nullopt;
    if (sm90 && sm90->ScratchBytes() > kMaxScratch) sm90.reset();
    const int64_t bytes = std::max(GemmSm80Scratch<T>(gpu, gemm), sm90 ? sm90->ScratchBytes() : 0);
    if (bytes <= kMaxScratch) return Choice{gemm, sm90, bytes};
  }
  return {};
}

template <class T>
bool TryFastKernel(const Gpu& gpu, const Conv1D& c, Conv1DPass pass, const T* source,
                   const T* kernel, Epilogue<T> epilogue, T* target) {
  if constexpr (sizeof(T) < 8) {
    if (SuitsDepthwise(c)) {
      RunDepthwise(gpu, c, pass != Conv1DPass::kForward, source, kernel, epilogue, target);
      return true;
    }
    if (const auto choice = Choose<T>(gpu, c, pass); choice && RunsCodeFor(800)) {
      const ImplicitGemm& gemm = choice->gemm;
      if (!gemm.covers_target)
        FillBytes(gpu, target, gemm.target.batch * gemm.target.example_step, 0);
      if (!choice->sm90 ||
          !TryGemmSm90(gpu, gemm, *choice->sm90, source, kernel, epilogue, target)) {
        GemmSm80(gpu, gemm, source, kernel, epilogue, target);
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
  if (PartBytes<T>(c) > kMaxScratch) return 0;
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
  if (TryFastKernel(gpu, c, Conv1DPass::kForward, input, kernel, epilogue, output)) return;
  FpropSimt(gpu, c, input, kernel, epilogue, output);
}

template <class T>
void ConvolveInputGrad(const Gpu& gpu, const Conv1D& c, Conv1DPass pass, const T* kernel,
                       const T* grad, Epilogue<T> epilogue, T* grad_input) {
  if (TryFastKernel(gpu, c, pass, grad, kernel, epilogue, grad_input)) return;
  DgradSimt(gpu, c, kernel, grad, epilogue, grad_input);
}

template <class T>
void ConvolveKernelGrad(const Gpu& gpu, const Conv1D& c, const T* input, const T* grad,
                        T* grad_kernel, T* grad_bias) {
  auto* parts = static_cast<Wide<T>*>(gpu.scratch);
  const int most = MostParts<T>(c);
  const int count = [&] {
    if constexpr (sizeof(T) < 8) {
      if (SuitsDepthwise(c)) return WgradDepthwise(gpu, c, input, grad, most, parts);
      if (most > 0 && SuitsTensorCores<T>(c) && RunsCodeFor(800)) {
        if constexpr (sizeof(T) == 2) {
          if (const int made = WgradSm90(gpu, c, input, grad, most, parts)) return made;
        }
        return WgradSm80(gpu, c, input, grad, most, parts);
      }
    }
    return WgradSimt(gpu, c, input, grad, most, parts, grad_kernel, grad_bias);
  }();
  if (count > 0)
    AddPartialSums(gpu, parts, count, c.weights(), grad_kernel, c.filters(), grad_bias);
}

#define DIFFOPS_DEFINE(T)                                                                    \
  template int64_t Conv1DScratch<T>(const Gpu&, const Conv1D&, Conv1DPass);                  \
  template void Convolve(const Gpu&, const Conv1D&, const T*, const T*, Epilogue<T>, T*);    \
  template void ConvolveInputGrad(const Gpu&, const Conv1D&, Conv1DPass, const T*, const T*, \
                                  Epilogue<T>, T*);                                          \
  template void ConvolveKernelGrad(const Gpu&, const Conv1D&, const T*, const T*, T*, T*);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::conv1d
