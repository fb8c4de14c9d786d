// Calls cuBLASLt through the functions that releases 12 and 13 have in common.
#include <cublasLt.h>
#include <dlfcn.h>

#include <map>
#include <memory>
#include <mutex>
#include <numeric>

#include "tf_ops/core/gpu/cuda.cuh"
#include "tf_ops/inner_product/gpu/blas.h"

namespace diffops::inner_product {
namespace {

void* OpenLibrary() {
  // TensorFlow has usually loaded it, from a folder that the loader does not search.
  for (const int flags : {RTLD_NOLOAD, 0}) {
    for (const char* name : {"libcublasLt.so.12", "libcublasLt.so.13"}) {
      if (void* library = dlopen(name, RTLD_LAZY | flags)) return library;
    }
  }
  throw std::runtime_error(
      "diffops's inner product needs cuBLASLt 12 or 13 on the GPU. Install tensorflow[and-cuda], "
      "or put libcublasLt on the library path.");
}

struct Library {
  void* const library = OpenLibrary();

  void* Find(const char* name) const {
    void* function = dlsym(library, name);
    if (!function) throw std::runtime_error(Concat("cuBLASLt has no ", name, "."));
    return function;
  }

#define DIFFOPS_FUNCTION(name)           \
  decltype(&cublasLt##name) const name = \
      reinterpret_cast<decltype(&cublasLt##name)>(Find("cublasLt" #name))
  DIFFOPS_FUNCTION(Create);
  DIFFOPS_FUNCTION(MatmulDescCreate);
  DIFFOPS_FUNCTION(MatmulDescSetAttribute);
  DIFFOPS_FUNCTION(MatmulDescDestroy);
  DIFFOPS_FUNCTION(MatrixLayoutCreate);
  DIFFOPS_FUNCTION(MatrixLayoutSetAttribute);
  DIFFOPS_FUNCTION(MatrixLayoutDestroy);
  DIFFOPS_FUNCTION(MatmulPreferenceCreate);
  DIFFOPS_FUNCTION(MatmulPreferenceSetAttribute);
  DIFFOPS_FUNCTION(MatmulPreferenceDestroy);
  DIFFOPS_FUNCTION(MatmulAlgoGetHeuristic);
  DIFFOPS_FUNCTION(Matmul);
#undef DIFFOPS_FUNCTION
};

void Check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error(Concat("cuBLASLt failed with status ", status, "."));
}

template <class Create, class Object, class... Arguments>
auto Make(Create create, cublasStatus_t (*destroy)(Object*), Arguments... arguments) {
  Object* object;
  Check(create(&object, arguments...));
  return std::unique_ptr<Object, decltype(destroy)>(object, destroy);
}

// One for each device. They are never freed, as CUDA may be gone before this library is.
cublasLtHandle_t Handle(const Library& lt) {
  static std::mutex mutex;
  static auto& handles = *new std::map<int, cublasLtHandle_t>;
  int device;
  CheckCuda(cudaGetDevice(&device));
  const std::lock_guard lock(mutex);
  cublasLtHandle_t& handle = handles[device];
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
  const cublasComputeType_t compute = wide ? CUBLAS_COMPUTE_64F
                                      : type == CUDA_R_32F && gpu.tf32
                                          ? CUBLAS_COMPUTE_32F_FAST_TF32
                                          : CUBLAS_COMPUTE_32F;
  const auto description =
      Make(lt.MatmulDescCreate, lt.MatmulDescDestroy, compute, wide ? CUDA_R_64F : CUDA_R_32F);
  const auto preference = Make(lt.MatmulPreferenceCreate, lt.MatmulPreferenceDestroy);
  const auto describe = [&](auto key, auto value) {
    Check(lt.MatmulDescSetAttribute(description.get(), key, &value, sizeof(value)));
  };
  const auto prefer = [&](auto key, auto value) {
    Check(lt.MatmulPreferenceSetAttribute(preference.get(), key, &value, sizeof(value)));
  };
  uint32_t alignment = 16;
  const auto layout = [&](int rows, int columns, bool transposed) {
    if (transposed) std::swap(rows, columns);
    auto made = Make(lt.MatrixLayoutCreate, lt.MatrixLayoutDestroy, type, columns, rows,
                     int64_t{columns} * call.groups);
    if (call.groups == 1) return made;
    const auto set = [&](auto key, auto value) {
      Check(lt.MatrixLayoutSetAttribute(made.get(), key, &value, sizeof(value)));
    };
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, call.groups);
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t{columns});
    alignment = std::gcd(alignment, uint32_t(columns) * (wide ? 8 : type == CUDA_R_32F ? 4 : 2));
    return made;
  };

  const uint32_t fused = p.summed == Summed::kRight  ? CUBLASLT_EPILOGUE_BGRADA
                         : p.summed == Summed::kLeft ? CUBLASLT_EPILOGUE_BGRADB
                         : call.bias
                             ? (call.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS)
                         : call.relu ? CUBLASLT_EPILOGUE_RELU
                                     : CUBLASLT_EPILOGUE_DEFAULT;
  describe(CUBLASLT_MATMUL_DESC_TRANSA, p.right_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  describe(CUBLASLT_MATMUL_DESC_TRANSB, p.left_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  describe(CUBLASLT_MATMUL_DESC_EPILOGUE, fused);
  if (call.bias) describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.bias);
  // Partial sums are never rounded to half precision, nor added in an order that varies.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  const auto first = layout(p.depth, p.columns, p.right_transposed);
  const auto second = layout(p.rows, p.depth, p.left_transposed),
             result = layout(p.rows, p.columns, false);
  for (const auto key :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    prefer(key, alignment);
  }

  const cublasLtHandle_t handle = Handle(lt);
  const auto choose = [&](uint64_t workspace, cublasLtMatmulHeuristicResult_t& choice) {
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace);
    int found = 0;
    const cublasStatus_t status =
        lt.MatmulAlgoGetHeuristic(handle, description.get(), first.get(), second.get(),
                                  result.get(), result.get(), preference.get(), 1, &choice, &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE)
      return false;
    Check(status);
    return found > 0;
  };
  cublasLtMatmulHeuristicResult_t choice, fixed;
  uint64_t workspace = kBlasWorkspace;
  if (!choose(workspace, choice)) return false;
  // A kernel that hands out its tiles by a counter needs a launch to clear that. The same tiles in
  // a fixed order are as fast.
  if (choice.workspaceSize == sizeof(int) && choose(0, fixed) &&
      fixed.wavesCount == choice.wavesCount) {
    choice = fixed, workspace = 0;
  }
  const double wide_one = 1, zero = 0;
  const float one = 1;
  Check(lt.Matmul(handle, description.get(), wide ? static_cast<const void*>(&wide_one) : &one,
                  call.right, first.get(), call.left, second.get(), &zero, call.result,
                  result.get(), call.result, result.get(), &choice.algo,
                  workspace ? gpu.scratch : nullptr, workspace, StreamOf(gpu)));
  return true;
}

}  // namespace diffops::inner_product
