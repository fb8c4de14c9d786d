// The subtotals of core/subtotals.h, for sums of atomic additions on the GPU.
#pragma once

#include "tf_ops/core/gpu/cuda.cuh"
#include "tf_ops/core/subtotals.h"

namespace diffops {

// A number that is alike in the converged lanes of a warp, and has no tie to the data. Atomic sums
// differ from run to run in any case.
__device__ __forceinline__ unsigned RandomBits() {
  const unsigned mixed = unsigned(clock()) * 0x9e3779b1u;
  return (mixed ^ mixed >> 15) * 0x85ebca6bu >> 8;
}

class GpuSubtotals {
 public:
  GpuSubtotals() = default;

  // For `additions` in all, of which one sum may receive `longest`. It is off for short sums, and
  // for those of another type than float or in fixed point.
  template <class T>
  static GpuSubtotals For(const Gpu& gpu, double longest, double additions, Arena& arena) {
    GpuSubtotals subtotals;
    if (!std::is_same_v<T, float> || gpu.deterministic || longest <= 4 * kSubtotalPeriod)
      return subtotals;
    subtotals.capacity_ = std::min(1.25 * additions / kSubtotalPeriod + 4096, double{1 << 30});
    subtotals.count_ = arena.Take<unsigned long long>(2);
    subtotals.list_ = arena.Take<Subtotal<float>>(subtotals.capacity_);
    return subtotals;
  }

  DIFFOPS_INLINE bool on() const { return capacity_; }

  template <class T>
  __device__ __forceinline__ void Take(T* sum) const {
    if constexpr (std::is_same_v<T, float>) {
      const unsigned long long at = atomicAdd(count_, 1);
      if (at < capacity_) list_[at] = {sum, atomicExch(sum, 0.0f)};
    }
  }

  // Calls add(), which launches the kernels that add and take subtotals.
  template <class Add>
  void Around(const Gpu& gpu, Add add) const;

  __device__ __forceinline__ void AddBack(int64_t i) const {
    if (i < capacity_ && i < *count_) atomicAdd(list_[i].sum, list_[i].value);
  }

 private:
  int capacity_ = 0;
  unsigned long long* count_ = nullptr;
  Subtotal<float>* list_ = nullptr;
};

template <class Subtotals>
__global__ void AddSubtotalsBackKernel(Subtotals subtotals) {
  subtotals.AddBack(ThreadIndex());
}

template <class Add>
void GpuSubtotals::Around(const Gpu& gpu, Add add) const {
  FillBytes(gpu, count_, on(), 0);
  add();
  Launch(gpu, AddSubtotalsBackKernel<GpuSubtotals>, {CeilDiv(capacity_, 256), 256}, *this);
}

}  // namespace diffops
