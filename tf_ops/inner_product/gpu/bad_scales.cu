// Reports a bad scale or zero point of the int8 product on the GPU, as core/gpu/nans.cuh describes.
// It follows the product if the output is floating-point, and the values are to be checked.
#include "tf_ops/core/gpu/nans.cuh"
#include "tf_ops/inner_product/gpu/requantize.cuh"

namespace diffops::inner_product {
namespace {

// A block takes every gridDim.x-th row.
__global__ void __launch_bounds__(kNanThreads)
    MarkBadScalesKernel(const __grid_constant__ Quantized q) {
  const DType inputs = q.signed_inputs ? DType::kInt8 : DType::kUInt8;
  const bool all = !IsScale(*q.output_scale) || !RangeOf(inputs).Has(*q.input_zero_point) ||
                   !RangeOf(DType::kInt8).Has(*q.kernel_zero_point) ||
                   !RangeOf(q.output_type).Has(*q.output_zero_point);
  bool found = all;
  for (int64_t i = threadIdx.x; i < (q.kernel_scale.step ? q.outputs : 1); i += kNanThreads) {
    found |= !IsScale(q.kernel_scale[i]);
  }
  for (int64_t row = blockIdx.x + threadIdx.x * gridDim.x; row < q.rows;
       row += kNanThreads * gridDim.x) {
    found |= !IsScale(q.input_scale[row]);
  }
  AwaitPreviousKernel();
  if (!__syncthreads_or(found)) return;
  const int halves = BytesOf(q.output_type) / 2;
  for (int64_t row = blockIdx.x; row < q.rows; row += gridDim.x) {
    for (int64_t i = threadIdx.x; i < int64_t{q.outputs} * halves; i += kNanThreads) {
      if (!all && IsScale(q.input_scale[row]) && IsScale(q.kernel_scale[i / halves])) continue;
      static_cast<uint16_t*>(q.output)[row * q.outputs * halves + i] = 0xffff;
    }
  }
}

}  // namespace

void MarkBadScales(const Gpu& gpu, const Quantized& q) {
  if (BytesOf(q.output_type) == 1 || q.output_type == DType::kInt32) return;
  LaunchDependent(gpu, MarkBadScalesKernel, {std::min(q.rows, 64), kNanThreads}, q);
}

}  // namespace diffops::inner_product
