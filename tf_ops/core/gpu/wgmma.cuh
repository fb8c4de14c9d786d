// Matrix products by a warpgroup from shared memory: wgmma, on sm_90a. cuda::ptx has no wgmma, and
// CuTe would add a download and its compile time for these few instructions.
#pragma once

#include "tf_ops/core/gpu/cuda.cuh"
#include "tf_ops/core/gpu/mma.cuh"

#ifndef DIFFOPS_USES_WGMMA
#error "List this source under wgmma in its BUILD file."
#endif

namespace diffops {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool kHasWgmma = true;
#else
constexpr bool kHasWgmma = false;
#endif

constexpr int kWarpGroupThreads = 4 * kWarp, kWgmmaRows = 64;

// A kernel that needs wgmma is empty unless it was built for sm_90a. Its launch bounds are
// ThreadsIfWgmma(threads), which is how the host can tell.
constexpr int ThreadsIfWgmma(int threads) { return kHasWgmma ? threads : kWarp; }

template <class... Parameters>
bool RunsWithWgmma(void (*kernel)(Parameters...)) {
  cudaFuncAttributes attributes;
  CheckCuda(cudaFuncGetAttributes(&attributes, kernel));
  return attributes.maxThreadsPerBlock > kWarp;
}

// A tile's rows are 64 or 128 bytes, and it is aligned to 1024. This is where its `unit`th 16 bytes
// lie, so that eight rows use all banks.
DIFFOPS_INLINE int SwizzledUnit(int unit, int row_bytes) {
  return unit ^ (unit / 8 & (row_bytes / 16 - 1));
}

// Names a tile whose rows run along the depth of a product. Adding 1 moves 16 bytes on.
__device__ __forceinline__ uint64_t MatrixDescriptor(const void* tile, int row_bytes = 128) {
  return (SharedAddress(tile) & 0x3ffff) >> 4 | uint64_t{1} << 16 | uint64_t(row_bytes / 2) << 32 |
         uint64_t(row_bytes == 128 ? 1 : 2) << 62;
}

// Names tiles of halves, `bytes` apart, each of whose rows is 64 columns of a product at one depth.
__device__ __forceinline__ uint64_t TransposedDescriptor(const void* first, int bytes) {
  return MatrixDescriptor(first) + (uint64_t(bytes / 16 - 1) << 16);
}

// Products are started between these two.
__device__ __forceinline__ void WgmmaFence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
__device__ __forceinline__ void WgmmaCommit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the last kPending commits.
template <int kPending>
__device__ __forceinline__ void WgmmaWait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from reading sums before the wait that precedes this.
template <class Sum, int kFragments>
__device__ __forceinline__ void FenceAccumulators(Sum (&c)[kFragments][4]) {
#pragma unroll
  for (int i = 0; i < 4 * kFragments; ++i) {
    if constexpr (std::is_same_v<Sum, float>) {
      asm volatile("" : "+f"(c[i / 4][i % 4])::"memory");
    } else {
      asm volatile("" : "+r"(c[i / 4][i % 4])::"memory");
    }
  }
}

// Starts c += a b, for 64 rows, 8 * kFragments columns and a depth of 32 bytes. T is the type of a:
// float means TF32, and bytes meet int8.
template <class T, bool kTransposed = false, class Sum, int kFragments>
__device__ __forceinline__ void Wgmma(uint64_t a, uint64_t b, Sum (&c)[kFragments][4]) {
  static_assert(kFragments == 4 || kFragments == 8 || kFragments == 16 || kFragments == 32);
#define DIFFOPS_SUMS_1(r, i) r(c[i][0]), r(c[i][1]), r(c[i][2]), r(c[i][3])
#define DIFFOPS_SUMS_2(r, i) DIFFOPS_SUMS_1(r, i), DIFFOPS_SUMS_1(r, i + 1)
#define DIFFOPS_SUMS_4(r, i) DIFFOPS_SUMS_2(r, i), DIFFOPS_SUMS_2(r, i + 2)
#define DIFFOPS_SUMS_8(r, i) DIFFOPS_SUMS_4(r, i), DIFFOPS_SUMS_4(r, i + 4)
#define DIFFOPS_SUMS_16(r, i) DIFFOPS_SUMS_8(r, i), DIFFOPS_SUMS_8(r, i + 8)
#define DIFFOPS_SUMS_32(r, i) DIFFOPS_SUMS_16(r, i), DIFFOPS_SUMS_16(r, i + 16)
#define DIFFOPS_TEN(n)                                                                     \
  ", %" #n "0, %" #n "1, %" #n "2, %" #n "3, %" #n "4, %" #n "5, %" #n "6, %" #n "7, %" #n \
  "8, %" #n "9"
#define DIFFOPS_NAMES_4 "%2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17"
#define DIFFOPS_NAMES_8 DIFFOPS_NAMES_4 ", %18, %19" DIFFOPS_TEN(2) ", %30, %31, %32, %33"
#define DIFFOPS_NAMES_16                                          \
  DIFFOPS_NAMES_8 ", %34, %35, %36, %37, %38, %39" DIFFOPS_TEN(4) \
      DIFFOPS_TEN(5) ", %60, %61, %62, %63, %64, %65"
#define DIFFOPS_NAMES_32                                                               \
  DIFFOPS_NAMES_16 ", %66, %67, %68, %69" DIFFOPS_TEN(7) DIFFOPS_TEN(8) DIFFOPS_TEN(9) \
      DIFFOPS_TEN(10) DIFFOPS_TEN(11) DIFFOPS_TEN(12)
// The tiles are listed as outputs so that they come first, and have the same names at every width.
#define DIFFOPS_WIDTH(n, columns, r, types, tail)                                          \
  if constexpr (kFragments == n)                                                           \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns types " {" DIFFOPS_NAMES_##n \
                 "}, %0, %1, 1" tail ";"                                                   \
                 : "+l"(a), "+l"(b), DIFFOPS_SUMS_##n(r, 0)::"memory");
#define DIFFOPS_WGMMA(...)          \
  DIFFOPS_WIDTH(4, 32, __VA_ARGS__) \
  DIFFOPS_WIDTH(8, 64, __VA_ARGS__) \
  DIFFOPS_WIDTH(16, 128, __VA_ARGS__) DIFFOPS_WIDTH(32, 256, __VA_ARGS__)
  if constexpr (std::is_same_v<T, int8_t>) {
    DIFFOPS_WGMMA("+r", "k32.s32.s8.s8", "")
  } else if constexpr (std::is_same_v<T, uint8_t>) {
    DIFFOPS_WGMMA("+r", "k32.s32.u8.s8", "")
  } else if constexpr (kTransposed && std::is_same_v<T, Float16>) {
    DIFFOPS_WGMMA("+f", "k16.f32.f16.f16", ", 1, 1, 1, 1")
  } else if constexpr (kTransposed) {
    DIFFOPS_WGMMA("+f", "k16.f32.bf16.bf16", ", 1, 1, 1, 1")
  } else if constexpr (std::is_same_v<T, Float16>) {
    DIFFOPS_WGMMA("+f", "k16.f32.f16.f16", ", 1, 1, 0, 0")
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    DIFFOPS_WGMMA("+f", "k16.f32.bf16.bf16", ", 1, 1, 0, 0")
  } else {
    DIFFOPS_WGMMA("+f", "k8.f32.tf32.tf32", ", 1, 1")
  }
#undef DIFFOPS_WGMMA
#undef DIFFOPS_WIDTH
#undef DIFFOPS_NAMES_32
#undef DIFFOPS_NAMES_16
#undef DIFFOPS_NAMES_8
#undef DIFFOPS_NAMES_4
#undef DIFFOPS_TEN
#undef DIFFOPS_SUMS_32
#undef DIFFOPS_SUMS_16
#undef DIFFOPS_SUMS_8
#undef DIFFOPS_SUMS_4
#undef DIFFOPS_SUMS_2
#undef DIFFOPS_SUMS_1
}

// The place of an output among a tile's columns. They are permuted so that a thread ends with 16
// consecutive bytes, which are `run` outputs.
__device__ __forceinline__ int PlaceOfColumn(int column, int run) {
  const int within = column & (run - 1), thread = (column >> (31 - __clz(run))) % 4;
  return (column & -4 * run) + within / 2 * 8 + thread * 2 + within % 2;
}

}  // namespace diffops
