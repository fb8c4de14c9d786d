// Chooses the instruction sets that Highway compiles for, and one of them at run time. Include it
// before any Highway header.
//
// Choosing here, rather than by Highway's own dispatch, lets the build use its headers alone.
#pragma once

#if defined(__x86_64__)
#define HWY_COMPILE_ALL_ATTAINABLE
#define HWY_BASELINE_TARGETS HWY_SSE2
#define HWY_DISABLED_TARGETS ~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2)
#define DIFFOPS_DISPATCH(function)                                                  \
  (::diffops::ChosenCpuTarget() == ::diffops::CpuTarget::kAvx512 ? N_AVX3::function \
   : ::diffops::ChosenCpuTarget() == ::diffops::CpuTarget::kAvx2 ? N_AVX2::function \
                                                                 : N_SSE2::function)
#else
#define HWY_COMPILE_ONLY_STATIC
#define HWY_DISABLED_TARGETS HWY_ALL_SVE
#define DIFFOPS_DISPATCH(function) HWY_STATIC_DISPATCH(function)
#endif

namespace diffops {

enum class CpuTarget { kBaseline, kAvx2, kAvx512 };

// The best that the processor has, or at most what DIFFOPS_CPU_TARGET names.
CpuTarget ChosenCpuTarget();

}  // namespace diffops
