// Defines all that the kernels use of the CUDA runtime, so that the linker takes none of the real
// one.
#include "tests/stub_cuda.h"

#include <cuda.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <map>
#include <string>

#include "tf_ops/inner_product/gpu/blas.h"

namespace diffops::stub {
namespace {

int device = 0;
long launches = 0;
std::map<std::pair<int, const void*>, int> allowed_shared_bytes;
std::string reason;

const Card& Current() { return Cards()[device]; }

template <class... Parts>
cudaError_t Fail(const Parts&... parts) {
  reason = Concat(parts...);
  return cudaErrorInvalidValue;
}

CUresult EncodeTensorMap() {
  return Current().arch >= 90 ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

}  // namespace

const std::vector<Card>& Cards() {
  static const std::vector<Card> cards = {
      {75, 65536, 65536, 1024, 40, false},    {80, 166912, 167936, 2048, 108, false},
      {86, 101376, 102400, 1536, 82, false},  {89, 101376, 102400, 1536, 58, false},
      {90, 232448, 233472, 2048, 132, true},  {100, 232448, 233472, 2048, 148, false},
      {120, 101376, 102400, 1536, 170, false}};
  return cards;
}

void UseCard(int index) { device = index; }
long Launches() { return launches; }

extern "C" {

void** __cudaRegisterFatBinary(void*) { return nullptr; }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterFunction() {}
void __cudaRegisterVar() {}
// Kernels are launched through cudaLaunchKernelExC alone.
int __cudaPopCallConfiguration() { return cudaErrorNotSupported; }
int __cudaGetKernel() { return cudaErrorNotSupported; }
int __cudaLaunchKernel() { return cudaErrorNotSupported; }

cudaError_t cudaGetDevice(int* current) { return *current = device, cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return reason.c_str(); }
cudaError_t cudaMemsetAsync(void*, int, size_t, cudaStream_t) { return cudaSuccess; }

cudaError_t cudaGetDriverEntryPointByVersion(const char*, void** function, unsigned,
                                             unsigned long long, cudaDriverEntryPointQueryResult*) {
  return *function = reinterpret_cast<void*>(EncodeTensorMap), cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  if (attribute == cudaDevAttrMaxSharedMemoryPerBlockOptin)
    return *value = Current().block_shared_bytes, cudaSuccess;
  if (attribute == cudaDevAttrMultiProcessorCount)
    return *value = Current().processors, cudaSuccess;
  return Fail("the stub has no attribute ", attribute);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  attributes->ptxVersion = Current().arch;
  attributes->maxThreadsPerBlock = Current().has_wgmma ? 1024 : 32;  // As wgmma.cuh asks it.
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute, int bytes) {
  if (bytes > Current().block_shared_bytes) return Fail("cannot allow ", bytes, " shared bytes");
  return allowed_shared_bytes[{device, kernel}] = bytes, cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*,
                                                                   int threads, size_t bytes,
                                                                   unsigned) {
  *blocks = std::min<int>(Current().processor_threads / threads,
                          Current().processor_shared_bytes / (bytes + 1024));
  return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* kernel, void**) {
  const auto allowed = allowed_shared_bytes.find({device, kernel});
  const size_t room = allowed == allowed_shared_bytes.end() ? 48 << 10 : allowed->second;
  const dim3 grid = launch->gridDim, block = launch->blockDim;
  const unsigned threads = block.x * block.y * block.z;
  if (launch->dynamicSmemBytes > room)
    return Fail(launch->dynamicSmemBytes, " shared bytes, of ", room);
  if (threads < 1 || threads > 1024) return Fail(threads, " threads");
  if (grid.x < 1 || grid.x > INT32_MAX || std::max(grid.y, grid.z) > 65535)
    return Fail("a grid of ", grid.x);
  if (launch->numAttrs && Current().arch < 90) return Fail("a dependent launch");
  return ++launches, cudaSuccess;
}

}  // extern "C"
}  // namespace diffops::stub

// In place of cuBLASLt.
bool diffops::inner_product::TryBlas(const Gpu&, const BlasCall& call) {
  if (call.type == DType::kBFloat16 && stub::Current().arch < 80)
    throw std::runtime_error("bfloat16 in cuBLASLt");
  return true;
}
