// Matrix products by one warp, for sm_80 and later.
#pragma once

#include "tf_ops/core/half.h"

namespace diffops {

#if __CUDA_ARCH__ >= 800
constexpr bool kHasTensorCores = true;
#else
constexpr bool kHasTensorCores = false;
#endif

// c += a b, for Float16 or BFloat16. The fragments are those of PTX's mma.m16n8k16.
template <class T>
__device__ __forceinline__ void MultiplyAdd16x8x16(const unsigned (&a)[4], const unsigned (&b)[2],
                                                   float (&c)[4]) {
#define DIFFOPS_MMA(type)                                               \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type            \
      ".f32 "                                                           \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                  \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (std::is_same_v<T, Float16>) {
    DIFFOPS_MMA("f16");
  } else {
    DIFFOPS_MMA("bf16");
  }
#undef DIFFOPS_MMA
}

}  // namespace diffops
