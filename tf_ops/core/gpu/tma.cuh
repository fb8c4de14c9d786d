// Loads to shared memory that one thread starts for a whole block (TMA), and the pipeline that a
// producer and its consumers share. From sm_90 on.
#pragma once

#include <cuda.h>

#include <array>
#include <cuda/ptx>

#include "tf_ops/core/gpu/cuda.cuh"

namespace diffops {

// An axis of a tensor, and what a copy takes of it: `count` elements, `every` apart.
struct BoxAxis {
  int64_t size, step;
  int count, every = 1;
};

// Describes boxes that land as the tiles of wgmma.cuh. The first axis is contiguous, and a
// box has 64 or 128 bytes of it. The other steps are multiples of 16 bytes. What lies outside the
// tensor reads as zero, and floats are rounded to TF32.
template <class T, size_t kRank>
CUtensorMap MakeTensorMap(const T* data, const std::array<BoxAxis, kRank>& axes) {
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
class Mbarrier {
 public:
  __device__ __forceinline__ void Init(int arrivals) {
    cuda::ptx::mbarrier_init(&state_, arrivals);
    cuda::ptx::fence_proxy_async(cuda::ptx::space_shared);
  }

  __device__ __forceinline__ void Arrive() { cuda::ptx::mbarrier_arrive(&state_); }

  __device__ __forceinline__ void ArriveExpectTx(int bytes) {
    cuda::ptx::mbarrier_arrive_expect_tx(cuda::ptx::sem_release, cuda::ptx::scope_cta,
                                         cuda::ptx::space_shared, &state_, bytes);
  }

  // Waits for the end of an even or an odd phase. A new barrier is as if an odd one had just ended.
  __device__ __forceinline__ void Wait(int parity) {
    while (!cuda::ptx::mbarrier_try_wait_parity(&state_, parity)) {
    }
  }

  __device__ __forceinline__ void TmaLoad(void* to, const void* from, int bytes) {
    cuda::ptx::cp_async_bulk(cuda::ptx::space_cluster, cuda::ptx::space_global, to, from, bytes,
                             &state_);
  }

  __device__ __forceinline__ void TmaLoad(void* to, const CUtensorMap& map, int4 at) {
    cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_cluster, cuda::ptx::space_global, to, &map,
                                    {at.x, at.y, at.z, at.w}, &state_);
  }

 private:
  uint64_t state_;
};

// Where a producer or a consumer is in a Pipeline. Each keeps its own.
struct PipelineState {
  int stage = 0, parity = 0;

  __device__ __forceinline__ void Advance(int stages) {
    if (++stage == stages) stage = 0, parity ^= 1;
  }
};

// A circular buffer of stages, which one producer thread fills and several consumer warps read.
struct Pipeline {
  static constexpr int kMaxStages = 16;
  Mbarrier full[kMaxStages], empty[kMaxStages];

  // The whole block calls it, with a barrier after.
  __device__ __forceinline__ void Init(int consumer_warps) {
    if (threadIdx.x >= kMaxStages) return;
    full[threadIdx.x].Init(1);
    empty[threadIdx.x].Init(consumer_warps);
  }

  // Returns the barrier on which to start loads of `bytes` in all.
  __device__ __forceinline__ Mbarrier& ProducerAcquire(PipelineState state, int bytes) {
    empty[state.stage].Wait(state.parity ^ 1);
    full[state.stage].ArriveExpectTx(bytes);
    return full[state.stage];
  }

  __device__ __forceinline__ void ConsumerWait(PipelineState state) {
    full[state.stage].Wait(state.parity);
  }

  __device__ __forceinline__ void ConsumerRelease(int stage) {
    if (threadIdx.x % kWarp == 0) empty[stage].Arrive();
  }
};

}  // namespace diffops
