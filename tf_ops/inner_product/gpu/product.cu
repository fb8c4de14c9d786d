// Floating-point products on the GPU: cuBLASLt with a fused bias and relu, or few_rows.cuh where
// that suits. What the epilogue cannot fuse runs as a second kernel.
#include "tf_ops/core/gpu/cuda.cuh"
#include "tf_ops/inner_product/gpu/blas.h"
#include "tf_ops/inner_product/gpu/few_rows.cuh"
#include "tf_ops/inner_product/gpu/simt.cuh"

namespace diffops::inner_product {
namespace {

// cuBLASLt adds an operand's rows nearly one by one. Over more than these, a pass of our own is
// faster, and drifts less.
constexpr int kMaxFusedTerms = 1 << 13;

// Some of cuBLASLt's kernels lose a NaN in their relu. Looking for one reads the operands, whereas
// a relu of our own reads and writes the result, so the cheaper is chosen.
template <class T>
bool FusesRelu(const Product& p) {
  constexpr double kLaunchBytes = 16 << 20;
  return (2.0 * p.rows * p.columns - (double(p.rows) + p.columns) * p.depth) * sizeof(T) >
         kLaunchBytes;
}

// Hopper's TF32 instructions need both operands to run along the depth. Beside many rows, turning
// the right one first is cheaper than what cuBLASLt does instead.
template <class T>
bool TurnsRight(const Product& p) {
  return std::is_same_v<T, float> && !p.left_transposed && !p.right_transposed &&
         p.depth % 4 == 0 && p.rows >= 8192 && p.rows >= 2 * int64_t{p.depth} && p.depth >= 128 &&
         p.columns >= 32;
}

constexpr int kTurnRows = 8;

// From [rows, columns] to [columns, rows], in tiles of kWarp on a side.
template <class T>
__global__ void __launch_bounds__(kWarp* kTurnRows)
    TransposeKernel(const T* from, int rows, int columns, FastDivmod across, T* to) {
  __shared__ T tile[kWarp][kWarp + 1];
  int top = blockIdx.x;
  const int left = across.Divmod(top) * kWarp, lane = threadIdx.x % kWarp;
  top *= kWarp;
#pragma unroll
  for (int i = threadIdx.x / kWarp; i < kWarp; i += kTurnRows) {
    if (top + i < rows && left + lane < columns)
      tile[i][lane] = from[int64_t{top + i} * columns + left + lane];
  }
  __syncthreads();
#pragma unroll
  for (int i = threadIdx.x / kWarp; i < kWarp; i += kTurnRows) {
    if (top + lane < rows && left + i < columns)
      to[int64_t{left + i} * rows + top + lane] = tile[lane][i];
  }
}

}  // namespace

template <class T>
int64_t ProductScratch(const Gpu&, const Product& p) {
  return std::max<int64_t>(
      kBlasWorkspace + sizeof(NanFlags) +
          TurnsRight<T>(p) * int64_t{p.depth} * p.columns * sizeof(T),
      int64_t{activation::EpilogueGradParts(p.depth, p.sums())} * p.sums() * sizeof(Wide<T>));
}

template <class T>
void Multiply(const Gpu& gpu, const Product& p, const Operands<T>& operands) {
  if constexpr (std::is_same_v<T, float>) {
    if (SuitsFewRows(gpu, p)) {
      return Launch(gpu, MultiplyFewRows, {p.columns / kFewColumns, kFewWarps * kWarp}, p,
                    operands);
    }
  }
  Epilogue<T> left_over = operands.epilogue;
  bool summed = p.sums() == 0;
  if (p.rows > 0 && p.columns > 0 && p.depth > 0) {
    const bool uses_blas = BlasTakes(kTypeOf<T>, RunsCodeFor(800));
    const bool fuses = uses_blas && sizeof(T) < 8 && (summed || p.depth <= kMaxFusedTerms);
    const bool relu = fuses && left_over.activation == Activation::kRelu && FusesRelu<T>(p);
    BlasCall call = {p,
                     kTypeOf<T>,
                     operands.left,
                     operands.right,
                     operands.result,
                     summed ? left_over.bias : operands.sums,
                     relu};
    auto* flags = reinterpret_cast<NanFlags*>(static_cast<char*>(gpu.scratch) + kBlasWorkspace);
    if (relu) FindNonFinite(gpu, p, operands, flags);
    if (TurnsRight<T>(p) && gpu.tf32 && RunsCodeFor(900)) {
      T* turned = reinterpret_cast<T*>(flags + 1);
      const int across = CeilDiv(p.columns, kWarp);
      Launch(gpu, TransposeKernel<T>,
             {int64_t{across} * CeilDiv(p.depth, kWarp), kWarp * kTurnRows}, operands.right,
             p.depth, p.columns, FastDivmod(across), turned);
      call.right = turned, call.product.right_transposed = true;
    }
    if (fuses && TryBlas(gpu, call)) {
      if (relu) MultiplySimt(gpu, p, operands, flags);
      left_over = {nullptr, relu ? Activation::kLinear : left_over.activation}, summed = true;
    } else {
      call.product.summed = Summed::kNeither, call.bias = nullptr, call.relu = false;
      if (!uses_blas || !TryBlas(gpu, call)) {
        MultiplySimt(gpu, p, operands);
        left_over.bias = nullptr;
      }
    }
  } else {
    FillBytes(gpu, operands.result, int64_t{p.rows} * p.columns, 0);
  }
  if (!summed) {  // That operand is stored as [depth, sums].
    const T* operand = p.summed == Summed::kLeft ? operands.left : operands.right;
    activation::Backpropagate<T>(
        gpu, {Activation::kLinear, p.depth, p.sums(), nullptr, operand, nullptr, operands.sums});
  }
  if (left_over.bias || left_over.activation != Activation::kLinear) {
    Activate(gpu, left_over, p.rows, p.columns, operands.result, operands.result);
  }
}

#define DIFFOPS_DEFINE(T)                                         \
  template int64_t ProductScratch<T>(const Gpu&, const Product&); \
  template void Multiply(const Gpu&, const Product&, const Operands<T>&);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::inner_product
