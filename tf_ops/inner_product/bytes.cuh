// Products of bytes on tensor cores. The left operand is int8 or uint8, and the right int8.
#pragma once

#include "tf_ops/core/tensor_cores.cuh"

namespace diffops::cuda {

// c += a b. The fragments are those of PTX's mma.m16n8k32.
template <bool kSigned>
__device__ __forceinline__ void MultiplyAdd16x8x32(const unsigned (&a)[4], unsigned b0, unsigned b1,
                                                   int (&c)[4]) {
#if __CUDA_ARCH__ >= 800
#define DIFFOPS_MMA(type)                                               \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." type                     \
      ".s8.s32 "                                                        \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])                  \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#else
#define DIFFOPS_MMA(type)                                                                      \
  _Pragma("unroll") for (int i = 0; i < 4; ++i) asm(                                           \
      "mma.sync.aligned.m8n8k16.row.col.s32." type ".s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};" : \
      "+r"(c[i % 2 * 2]), "+r"(c[i % 2 * 2 + 1]) : "r"(a[i]), "r"(i < 2 ? b0 : b1))
#endif
  if constexpr (kSigned) {
    DIFFOPS_MMA("s8");
  } else {
    DIFFOPS_MMA("u8");
  }
#undef DIFFOPS_MMA
}

template <bool kSigned>
__device__ __forceinline__ int SumOfBytes(uint4 x) {
  int sum = 0;
  for (const unsigned word : {x.x, x.y, x.z, x.w}) {
    sum = kSigned ? __dp4a(int(word), 0x01010101, sum) : __dp4a(word, 0x01010101u, unsigned(sum));
  }
  return sum;
}

// Transposes four words as a square of bytes.
__device__ __forceinline__ void TransposeBytes(unsigned (&words)[4]) {
  const unsigned low[2] = {__byte_perm(words[0], words[1], 0x5140),
                           __byte_perm(words[2], words[3], 0x5140)};
  const unsigned high[2] = {__byte_perm(words[0], words[1], 0x7362),
                            __byte_perm(words[2], words[3], 0x7362)};
  words[0] = __byte_perm(low[0], low[1], 0x5410), words[1] = __byte_perm(low[0], low[1], 0x7632);
  words[2] = __byte_perm(high[0], high[1], 0x5410),
  words[3] = __byte_perm(high[0], high[1], 0x7632);
}

// Up to four bytes at any address, and zeros after them.
__device__ __forceinline__ unsigned LoadBytes(const uint8_t* from, int count) {
  if (count >= 4 && reinterpret_cast<uintptr_t>(from) % 4 == 0)
    return __ldg(reinterpret_cast<const unsigned*>(from));
  unsigned word = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) word |= i < count ? unsigned{__ldg(from + i)} << 8 * i : 0;
  return word;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool kHasWarpGroups = true;
#else
constexpr bool kHasWarpGroups = false;
#endif

// Names a tile in shared memory whose rows are 128 bytes, with unit u of row r at u ^ (r % 8).
__device__ __forceinline__ uint64_t DescribeTile(const void* tile) {
  return (SharedAddress(tile) & 0x3ffff) >> 4 | uint64_t{1} << 16 | uint64_t{64} << 32 |
         uint64_t{1} << 62;
}

// Four warps start c += a b, for 64 rows, 8 * kFragments columns and a depth of 32, on sm_90a.
template <bool kSigned, int kFragments>
__device__ __forceinline__ void StartGroupProduct(uint64_t a, uint64_t b, int (&c)[kFragments][4]) {
#define DIFFOPS_SUMS_1(i) "+r"(c[i][0]), "+r"(c[i][1]), "+r"(c[i][2]), "+r"(c[i][3])
#define DIFFOPS_SUMS_4(i) \
  DIFFOPS_SUMS_1(i), DIFFOPS_SUMS_1(i + 1), DIFFOPS_SUMS_1(i + 2), DIFFOPS_SUMS_1(i + 3)
#define DIFFOPS_SUMS_16(i) \
  DIFFOPS_SUMS_4(i), DIFFOPS_SUMS_4(i + 4), DIFFOPS_SUMS_4(i + 8), DIFFOPS_SUMS_4(i + 12)
#define DIFFOPS_TEN(n)                                                                             \
  "%" #n "0, %" #n "1, %" #n "2, %" #n "3, %" #n "4, %" #n "5, %" #n "6, %" #n "7, %" #n "8, %" #n \
  "9, "
#define DIFFOPS_SIXTY \
  DIFFOPS_TEN() DIFFOPS_TEN(1) DIFFOPS_TEN(2) DIFFOPS_TEN(3) DIFFOPS_TEN(4) DIFFOPS_TEN(5)
#define DIFFOPS_WGMMA(type)                                                                       \
  if constexpr (kFragments == 16) {                                                               \
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k32.s32." type ".s8 {" DIFFOPS_SIXTY        \
                 "%60, %61, %62, %63}, %64, %65, 1;"                                              \
                 : DIFFOPS_SUMS_16(0)                                                             \
                 : "l"(a), "l"(b)                                                                 \
                 : "memory");                                                                     \
  } else {                                                                                        \
    asm volatile(                                                                                 \
        "wgmma.mma_async.sync.aligned.m64n256k32.s32." type ".s8 {" DIFFOPS_SIXTY DIFFOPS_TEN(6)  \
            DIFFOPS_TEN(7) DIFFOPS_TEN(8) DIFFOPS_TEN(9) DIFFOPS_TEN(10)                          \
                DIFFOPS_TEN(11) "%120, %121, %122, %123, %124, %125, %126, %127}, %128, %129, 1;" \
        : DIFFOPS_SUMS_16(0), DIFFOPS_SUMS_16(16)                                                 \
        : "l"(a), "l"(b)                                                                          \
        : "memory");                                                                              \
  }
  if constexpr (kSigned) {
    DIFFOPS_WGMMA("s8")
  } else {
    DIFFOPS_WGMMA("u8")
  }
#undef DIFFOPS_WGMMA
#undef DIFFOPS_SIXTY
#undef DIFFOPS_TEN
#undef DIFFOPS_SUMS_16
#undef DIFFOPS_SUMS_4
#undef DIFFOPS_SUMS_1
}

}  // namespace diffops::cuda
