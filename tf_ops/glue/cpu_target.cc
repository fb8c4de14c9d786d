// Tells `python -m diffops` which instruction set the CPU kernels use.
#include "tf_ops/core/base.h"
#include "tf_ops/core/cpu/simd.h"

extern "C" const char* diffops_cpu_target() try {
  const char* names[] = {"baseline", "avx2", "avx512"};
  return names[static_cast<int>(diffops::ChosenCpuTarget())];
} catch (const diffops::InvalidArgument&) {
  return "none, since DIFFOPS_CPU_TARGET is not valid";
}
