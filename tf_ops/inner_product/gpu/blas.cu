// The few parts of cuBLASLt's interface that are used are declared here, so that building needs no
// more of CUDA than its compiler. They are the same in releases 12 and 13.
#include <dlfcn.h>
#include <library_types.h>

#include <map>
#include <memory>
#include <mutex>

#include "tf_ops/core/gpu/cuda.cuh"
#include "tf_ops/inner_product/gpu/blas.h"

namespace diffops::inner_product {
namespace {

using Object = void*;
using Owned = std::unique_ptr<void, int (*)(Object)>;

enum Status { kSuccess = 0, kInvalidValue = 7, kNotSupported = 15 };
enum Compute { kFloat32 = 68, kFloat64 = 70, kTf32 = 77 };
enum Description { kTransposeFirst = 3, kTransposeSecond = 4, kEpilogue = 7, kBiasPointer = 8 };
enum Fused { kNothing = 1, kRelu = 2, kBias = 4, kSumsOfFirst = 256, kSumsOfSecond = 512 };
enum Preference { kWorkspaceBytes = 1, kReductions = 3, kFirstAlignment = 5, kLastAlignment = 8 };
constexpr uint32_t kReduceInComputeType = 2;

struct Choice {
  uint64_t algorithm[8];
  size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
};

void* OpenLibrary() {
  // TensorFlow has usually loaded it, from a folder that the loader does not search.
  for (const int flags : {RTLD_NOLOAD, 0}) {
    for (const char* name : {"libcublasLt.so.12", "libcublasLt.so.13"}) {
      if (void* library = dlopen(name, RTLD_LAZY | flags)) return library;
    }
  }
  throw std::runtime_error(
      "diffops's inner product needs cuBLASLt 12 or 13 on the GPU. Install tensorflow[and-cuda], "
      "or "
      "put libcublasLt on the library path.");
}

struct Library {
  void* const library = OpenLibrary();

  void* Find(const char* name) const {
    void* function = dlsym(library, name);
    if (!function) throw std::runtime_error(Concat("cuBLASLt has no ", name, "."));
    return function;
  }

#define DIFFOPS_FUNCTION(name, ...) \
  int (*const name)(__VA_ARGS__) = reinterpret_cast<int (*)(__VA_ARGS__)>(Find("cublasLt" #name))
  DIFFOPS_FUNCTION(Create, Object*);
  DIFFOPS_FUNCTION(MatmulDescCreate, Object*, Compute, cudaDataType);
  DIFFOPS_FUNCTION(MatmulDescSetAttribute, Object, int, const void*, size_t);
  DIFFOPS_FUNCTION(MatmulDescDestroy, Object);
  DIFFOPS_FUNCTION(MatrixLayoutCreate, Object*, cudaDataType, uint64_t, uint64_t, int64_t);
  DIFFOPS_FUNCTION(MatrixLayoutDestroy, Object);
  DIFFOPS_FUNCTION(MatmulPreferenceCreate, Object*);
  DIFFOPS_FUNCTION(MatmulPreferenceSetAttribute, Object, int, const void*, size_t);
  DIFFOPS_FUNCTION(MatmulPreferenceDestroy, Object);
  DIFFOPS_FUNCTION(MatmulAlgoGetHeuristic, Object, Object, Object, Object, Object, Object, Object,
                   int, Choice*, int*);
  DIFFOPS_FUNCTION(Matmul, Object, Object, const void*, const void*, Object, const void*, Object,
                   const void*, const void*, Object, void*, Object, const void*, void*, size_t,
                   cudaStream_t);
#undef DIFFOPS_FUNCTION
};

void Check(int status) {
  if (status != kSuccess)
    throw std::runtime_error(Concat("cuBLASLt failed with status ", status, "."));
}

template <class Create, class... Arguments>
Owned Make(Create create, int (*destroy)(Object), Arguments... arguments) {
  Object object;
  Check(create(&object, arguments...));
  return {object, destroy};
}

// One for each device. They are never freed, as CUDA may be gone before this library is.
Object Handle(const Library& lt) {
  static std::mutex mutex;
  static auto& handles = *new std::map<int, Object>;
  int device;
  CheckCuda(cudaGetDevice(&device));
  const std::lock_guard lock(mutex);
  Object& handle = handles[device];
  if (!handle) Check(lt.Create(&handle));
  return handle;
}

}  // namespace

// The library's matrices are column-major, so it computes the transposes: right first, then left.
bool TryBlas(const Gpu& gpu, const BlasCall& call) {
  static const Library lt;
  const Product& p = call.product;
  const bool wide = call.type == DType::kFloat64;
  const cudaDataType type = wide                           ? CUDA_R_64F
                            : call.type == DType::kFloat32 ? CUDA_R_32F
                            : call.type == DType::kFloat16 ? CUDA_R_16F
                                                           : CUDA_R_16BF;
  const Compute compute = wide ? kFloat64 : type == CUDA_R_32F && gpu.tf32 ? kTf32 : kFloat32;
  const Owned description =
      Make(lt.MatmulDescCreate, lt.MatmulDescDestroy, compute, wide ? CUDA_R_64F : CUDA_R_32F);
  const Owned preference = Make(lt.MatmulPreferenceCreate, lt.MatmulPreferenceDestroy);
  const auto describe = [&](Description key, auto value) {
    Check(lt.MatmulDescSetAttribute(description.get(), key, &value, sizeof(value)));
  };
  const auto prefer = [&](int key, auto value) {
    Check(lt.MatmulPreferenceSetAttribute(preference.get(), key, &value, sizeof(value)));
  };
  const auto layout = [&](int rows, int columns, bool transposed) {
    if (transposed) std::swap(rows, columns);
    return Make(lt.MatrixLayoutCreate, lt.MatrixLayoutDestroy, type, columns, rows, columns);
  };

  const int fused = p.summed == Summed::kRight  ? kSumsOfFirst
                    : p.summed == Summed::kLeft ? kSumsOfSecond
                                                : (call.bias ? kBias : 0) | (call.relu ? kRelu : 0);
  describe(kTransposeFirst, int32_t{p.right_transposed});
  describe(kTransposeSecond, int32_t{p.left_transposed});
  describe(kEpilogue, int32_t{fused ? fused : kNothing});
  if (call.bias) describe(kBiasPointer, call.bias);
  prefer(kWorkspaceBytes, uint64_t{kBlasWorkspace});
  // Partial sums are never rounded to half precision, nor added in an order that varies.
  prefer(kReductions, kReduceInComputeType);
  for (int key = kFirstAlignment; key <= kLastAlignment; ++key) prefer(key, uint32_t{16});
  const Owned first = layout(p.depth, p.columns, p.right_transposed);
  const Owned second = layout(p.rows, p.depth, p.left_transposed),
              result = layout(p.rows, p.columns, false);

  const Object handle = Handle(lt);
  Choice choice;
  int found = 0;
  const int status =
      lt.MatmulAlgoGetHeuristic(handle, description.get(), first.get(), second.get(), result.get(),
                                result.get(), preference.get(), 1, &choice, &found);
  if (status == kNotSupported || status == kInvalidValue || (status == kSuccess && found == 0))
    return false;
  Check(status);
  const double wide_one = 1, zero = 0;
  const float one = 1;
  Check(lt.Matmul(handle, description.get(), wide ? static_cast<const void*>(&wide_one) : &one,
                  call.right, first.get(), call.left, second.get(), &zero, call.result,
                  result.get(), call.result, result.get(), choice.algorithm, gpu.scratch,
                  kBlasWorkspace, StreamOf(gpu)));
  return true;
}

}  // namespace diffops::inner_product
