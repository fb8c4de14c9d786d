// Products of bytes on tensor cores. The left operand is int8 or uint8, and the right int8.
#pragma once

#include "tf_ops/core/gpu/mma.cuh"

namespace diffops::inner_product {

// c += a b. The fragments are those of PTX's mma.m16n8k32.
template <bool kSigned>
__device__ __forceinline__ void Mma16x8x32(const unsigned (&a)[4], unsigned b0, unsigned b1,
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

}  // namespace diffops::inner_product
