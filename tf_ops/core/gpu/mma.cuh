// Matrix products by one warp (mma.sync), and the ldmatrix and cp.async that feed them. cuda::ptx
// has none of these.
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
__device__ __forceinline__ void Mma16x8x16(const unsigned (&a)[4], const unsigned (&b)[2],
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

// As above for mma.m16n8k8 in TF32, which ignores the last 13 bits of each operand.
__device__ __forceinline__ void Mma16x8x8(const unsigned (&a)[4], const unsigned (&b)[2],
                                          float (&c)[4]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

__device__ __forceinline__ unsigned RoundToTf32(unsigned bits) {
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#elif __CUDA_ARCH__ >= 800
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#endif
  return bits;
}

// Reads four 8 by 8 matrices of 16-bit numbers. Each lane gives the shared address of one row.
template <bool kTransposed = false>
__device__ __forceinline__ void LdMatrix(unsigned row, unsigned (&to)[4]) {
#define DIFFOPS_LDMATRIX(suffix)                                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                         \
               : "r"(row)                                                                   \
               : "memory")
  if constexpr (kTransposed) {
    DIFFOPS_LDMATRIX(".trans");
  } else {
    DIFFOPS_LDMATRIX("");
  }
#undef DIFFOPS_LDMATRIX
}

__device__ __forceinline__ unsigned SharedAddress(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

// Starts to copy 16 bytes to shared memory, or to write zeros there if they are not `present`.
// Before sm_80 it waits for them.
__device__ __forceinline__ void CpAsync(uint4* to, const void* from, bool present) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(SharedAddress(to)),
               "l"(from), "r"(present ? 16 : 0)
               : "memory");
#else
  *to = present ? __ldg(static_cast<const uint4*>(from)) : uint4{0, 0, 0, 0};
#endif
}

// Ends a group of this thread's copies.
__device__ __forceinline__ void CpAsyncCommit() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but its last kPending groups.
template <int kPending>
__device__ __forceinline__ void CpAsyncWait() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

}  // namespace diffops
