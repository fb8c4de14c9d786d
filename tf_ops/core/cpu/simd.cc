#include "tf_ops/core/cpu/simd.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "tf_ops/core/base.h"

namespace diffops {
namespace {

CpuTarget BestSupported() {
#if defined(__x86_64__)
#define HAS(feature) __builtin_cpu_supports(feature)
  if (HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2")) {
    const bool avx512 =
        HAS("avx512f") && HAS("avx512cd") && HAS("avx512vl") && HAS("avx512dq") && HAS("avx512bw");
    return avx512 ? CpuTarget::kAvx512 : CpuTarget::kAvx2;
  }
#undef HAS
#endif
  return CpuTarget::kBaseline;
}

CpuTarget BestAllowed() {
  const char* variable = std::getenv("DIFFOPS_CPU_TARGET");
  const std::string_view name = variable ? variable : "";
  if (name.empty() || name == "avx512") return CpuTarget::kAvx512;
  if (name == "avx2") return CpuTarget::kAvx2;
  if (name == "baseline") return CpuTarget::kBaseline;
  Refuse("DIFFOPS_CPU_TARGET must be avx512, avx2 or baseline, got ", name, ".");
}

}  // namespace

CpuTarget ChosenCpuTarget() {
  static const CpuTarget target = std::min(BestSupported(), BestAllowed());
  return target;
}

}  // namespace diffops
