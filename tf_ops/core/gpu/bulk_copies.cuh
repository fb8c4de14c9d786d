// Copies to shared memory that one thread starts for a whole block: TMA, from sm_90 on.
#pragma once

#include <cuda.h>

#include <array>

#include "tf_ops/core/gpu/cuda.cuh"
#include "tf_ops/core/gpu/tensor_cores.cuh"

namespace diffops {

// An axis of a tensor, and what a copy takes of it: `count` elements, `every` apart.
struct BoxAxis {
  int64_t size, step;
  int count, every = 1;
};

// Describes boxes that land as the tiles of warp_groups.cuh. The first axis is contiguous, and a
// box has 64 or 128 bytes of it. The other steps are multiples of 16 bytes. What lies outside the
// tensor reads as zero, and floats are rounded to TF32.
template <class T, size_t kRank>
CUtensorMap MapBoxes(const T* data, const std::array<BoxAxis, kRank>& axes) {
  static const auto encode = [] {
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    CheckCuda(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000,
                                               cudaEnableDefault));
#else
    CheckCuda(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault));
#endif
    if (!function) CheckCuda(cudaErrorInsufficientDriver);
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  cuuint64_t sizes[kRank], steps[kRank];
  cuuint32_t spans[kRank], every[kRank];
  for (size_t i = 0; i < kRank; ++i) {
    sizes[i] = axes[i].size, steps[i] = axes[i].step * sizeof(T);
    every[i] = axes[i].count > 1 ? axes[i].every : 1, spans[i] = axes[i].count * every[i];
  }
  const auto type = sizeof(T) == 4   ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                    : sizeof(T) == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                     : CU_TENSOR_MAP_DATA_TYPE_UINT8;
  const auto swizzle =
      spans[0] * sizeof(T) == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B;
  CUtensorMap map;
  if (encode(&map, type, kRank, const_cast<T*>(data), sizes, steps + 1, spans, every,
             CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS) {
    CheckCuda(cudaErrorInvalidValue);
  }
  return map;
}

// In shared memory. A phase ends when all its arrivals and all the bytes it expects have come.
class Barrier {
 public:
  __device__ __forceinline__ void Prepare(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(SharedAddress(this)), "r"(arrivals)
                 : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  __device__ __forceinline__ void Arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(SharedAddress(this)) : "memory");
  }

  __device__ __forceinline__ void ArriveExpecting(int bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(SharedAddress(this)),
        "r"(bytes)
        : "memory");
  }

  // Waits for the end of an even or an odd phase. A new barrier is as if an odd one had just ended.
  __device__ __forceinline__ void Await(int parity) {
    asm volatile(
        "{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; "
        "@!ended bra again; }" ::"r"(SharedAddress(this)),
        "r"(parity)
        : "memory");
  }

  __device__ __forceinline__ void StartCopy(void* to, const void* from, int bytes) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(SharedAddress(to)),
        "l"(from), "r"(bytes), "r"(SharedAddress(this))
        : "memory");
  }

  __device__ __forceinline__ void StartCopy(void* to, const CUtensorMap& map, int4 at) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(SharedAddress(to)),
        "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(SharedAddress(this))
        : "memory");
  }

 private:
  uint64_t state_;
};

// A ring of stages that one thread fills and several warps read. Each keeps its own Turn.
struct Ring {
  static constexpr int kMostStages = 16;
  Barrier filled[kMostStages], freed[kMostStages];

  struct Turn {
    int stage = 0, parity = 0;

    __device__ __forceinline__ void Advance(int stages) {
      if (++stage == stages) stage = 0, parity ^= 1;
    }
  };

  // The whole block calls it, with a barrier after.
  __device__ __forceinline__ void Prepare(int reading_warps) {
    if (threadIdx.x >= kMostStages) return;
    filled[threadIdx.x].Prepare(1);
    freed[threadIdx.x].Prepare(reading_warps);
  }

  // Returns the barrier on which to start copies of `bytes` in all.
  __device__ __forceinline__ Barrier& Claim(Turn turn, int bytes) {
    freed[turn.stage].Await(turn.parity ^ 1);
    filled[turn.stage].ArriveExpecting(bytes);
    return filled[turn.stage];
  }

  __device__ __forceinline__ void Await(Turn turn) { filled[turn.stage].Await(turn.parity); }

  __device__ __forceinline__ void Free(int stage) {
    if (threadIdx.x % kWarp == 0) freed[stage].Arrive();
  }
};

}  // namespace diffops
