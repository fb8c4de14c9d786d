// Launching CUDA kernels and reporting their errors.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <type_traits>

#include "tf_ops/core/base.h"
#include "tf_ops/core/device.h"
#include "tf_ops/core/fast_divmod.h"

namespace diffops {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = ~0u;

inline void CheckCuda(cudaError_t error) {
  if (error == cudaSuccess) return;
  const char* advice = "";
  if (error == cudaErrorInsufficientDriver || error == cudaErrorUnsupportedPtxVersion) {
    advice = " Update the NVIDIA driver, or rebuild diffops with an older nvcc.";
  } else if (error == cudaErrorNoKernelImageForDevice) {
    advice = " Rebuild diffops on this machine, or name this GPU in DIFFOPS_CUDA_ARCHS.";
  }
  cudaGetLastError();  // Lets the next call start clean.
  throw std::runtime_error(Concat("diffops, built with CUDA ", CUDART_VERSION / 1000, ": ",
                                  cudaGetErrorString(error), ".", advice));
}

inline cudaStream_t StreamOf(const Gpu& gpu) { return static_cast<cudaStream_t>(gpu.stream); }

template <class T>
void FillBytes(const Gpu& gpu, T* data, int64_t count, int byte) {
  if (count > 0) CheckCuda(cudaMemsetAsync(data, byte, count * sizeof(T), StreamOf(gpu)));
}

inline int DeviceAttribute(cudaDeviceAttr attribute) {
  int device, value;
  CheckCuda(cudaGetDevice(&device));
  CheckCuda(cudaDeviceGetAttribute(&value, attribute, device));
  return value;
}

#ifdef __CUDACC__

// All the shared memory that a block may have. DIFFOPS_GPU_SHARED_BYTES lowers it, for tests.
inline int CardSharedBytes() {
  static const char* const cap = std::getenv("DIFFOPS_GPU_SHARED_BYTES");
  const int bytes = DeviceAttribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  return cap ? std::min(bytes, std::atoi(cap)) : bytes;
}

// The dynamic shared memory that a plan may take, beside a little that is static.
inline int SharedBytesLimit() { return CardSharedBytes() - 1024; }

template <int = 0>
__global__ void EmptyKernel() {}

// Whether the code that this device runs was compiled for `arch`, such as 800, or a later one.
inline bool RunsCodeFor(int arch) {
  constexpr int kDevices = 64;
  static std::atomic<int> known[kDevices];
  int device;
  CheckCuda(cudaGetDevice(&device));
  if (device < kDevices && known[device]) return known[device] >= arch;
  cudaFuncAttributes attributes;
  CheckCuda(cudaFuncGetAttributes(&attributes, EmptyKernel<>));
  if (device < kDevices) known[device] = 10 * attributes.ptxVersion;
  return 10 * attributes.ptxVersion >= arch;
}

struct Grid {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
};

template <class... Parameters>
void AllowSharedBytes(void (*kernel)(Parameters...), int shared_bytes) {
  if (shared_bytes <= 40 * 1024) return;
  if (shared_bytes > CardSharedBytes()) {
    throw std::runtime_error(Concat("A diffops kernel needs ", shared_bytes,
                                    " bytes of shared memory, and this GPU has ", CardSharedBytes(),
                                    "."));
  }
  // Always the same for a kernel, so that concurrent calls agree. Only one whose need is fixed goes
  // past the limit.
  CheckCuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 std::max(SharedBytesLimit(), shared_bytes)));
}

// How many blocks the device runs at once.
template <class... Parameters>
int ResidentBlocks(void (*kernel)(Parameters...), int threads, int shared_bytes) {
  AllowSharedBytes(kernel, shared_bytes);
  int blocks;
  CheckCuda(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, shared_bytes));
  return std::max(blocks, 1) * DeviceAttribute(cudaDevAttrMultiProcessorCount);
}

template <bool kDependent = false, class... Parameters, class... Arguments>
void Launch(const Gpu& gpu, void (*kernel)(Parameters...), Grid grid, Arguments... arguments) {
  if (grid.blocks == 0) return;
  if (grid.blocks > INT32_MAX)
    Refuse("The inputs are too large for one GPU call; split the batch.");
  AllowSharedBytes(kernel, grid.shared_bytes);
  cudaLaunchAttribute dependent = {cudaLaunchAttributeProgrammaticStreamSerialization};
  dependent.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {
      dim3(grid.blocks), dim3(grid.threads), size_t(grid.shared_bytes),
      StreamOf(gpu),     &dependent,         kDependent && RunsCodeFor(900)};
  CheckCuda(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// A programmatic dependent launch. From sm_90 on, the kernel may start once the one before it has
// called LetNextKernelStart. It must call AwaitPreviousKernel before it touches what that one
// writes.
template <class... Parameters, class... Arguments>
void LaunchDependent(const Gpu& gpu, void (*kernel)(Parameters...), Grid grid,
                     Arguments... arguments) {
  Launch<true>(gpu, kernel, grid, arguments...);
}

__device__ __forceinline__ void LetNextKernelStart() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

__device__ __forceinline__ void AwaitPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

__device__ __forceinline__ int64_t ThreadIndex() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

// threadIdx.x, read anew, so that what follows from it is not kept in registers through a loop.
__device__ __forceinline__ unsigned FreshThreadIndex() {
  unsigned index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}

// The row of a table in global memory, in one instruction.
template <class T>
__device__ __forceinline__ T* RowOf(T* table, int row, int row_bytes) {
  // Otherwise the compiler widens `row_bytes` ahead of a loop, and then multiplies in 64 bits.
  asm volatile("" : "+r"(row_bytes));
  using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
  return reinterpret_cast<T*>(reinterpret_cast<Byte*>(table) + int64_t{row} * row_bytes);
}

// Four numbers that are read or written together.
template <class T>
struct alignas(16) Four {
  T at[4];
};

// Divides a block's dynamic shared memory into arrays. On the host it only measures.
struct SharedArena {
  int bytes = 0;

  template <class T>
  DIFFOPS_INLINE T* Take(int count) {
    [[maybe_unused]] const int start = bytes;
    bytes += (count * int{sizeof(T)} + 15) & ~15;
#ifdef __CUDA_ARCH__
    extern __shared__ __align__(16) char memory[];
    return reinterpret_cast<T*>(memory + start);
#else
    return nullptr;
#endif
  }
};

#endif  // __CUDACC__

}  // namespace diffops
