// Launching CUDA kernels and reporting their errors.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>

#include "tf_ops/core/base.h"
#include "tf_ops/core/device.h"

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

#ifdef __CUDACC__

struct Grid {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
};

template <class... Parameters, class... Arguments>
void Launch(const Gpu& gpu, void (*kernel)(Parameters...), Grid grid, Arguments... arguments) {
  if (grid.blocks == 0) return;
  if (grid.blocks > INT32_MAX) Refuse("The inputs are too large for one GPU call; split the batch.");
  kernel<<<grid.blocks, grid.threads, grid.shared_bytes, StreamOf(gpu)>>>(arguments...);
  CheckCuda(cudaGetLastError());
}

__device__ __forceinline__ int64_t ThreadIndex() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

// Divides numbers below 2^31 by a divisor that is fixed before the launch, in two instructions.
class Divisor {
 public:
  explicit Divisor(int64_t divisor = 1) : divisor_(std::max<int64_t>(divisor, 1)) {
    while ((int64_t{1} << shift_) < divisor_) ++shift_;
    multiplier_ = (((uint64_t{1} << shift_) - divisor_) << 32) / divisor_ + 1;
  }

  // Returns the remainder, and leaves the quotient in `number`.
  __device__ __forceinline__ int Split(int& number) const {
    const int quotient = (__umulhi(number, multiplier_) + number) >> shift_;
    const int remainder = number - quotient * divisor_;
    number = quotient;
    return remainder;
  }

 private:
  uint32_t divisor_, multiplier_ = 0;
  int shift_ = 0;
};

#endif  // __CUDACC__

}  // namespace diffops
