// Small steps on whole arrays, between the sampling kernels and the products.
#pragma once

#include "tf_ops/inner_product/inner_product.h"

namespace diffops::resampling {

// Each is defined for every floating-point type.
#define DIFFOPS_DECLARE_KERNELS(Device)                                                          \
  /* Overwrites the totals if `is_first`. */                                                     \
  template <class T>                                                                             \
  void Accumulate(const Device&, const T* terms, int64_t count, bool is_first, Wide<T>* totals); \
  template <class T>                                                                             \
  void Round(const Device&, const Wide<T>* from, int64_t count, T* to);                          \
  template <class T>                                                                             \
  void CopyRows(const Device&, int64_t rows, int64_t columns, const T* from, int64_t from_pitch, \
                T* to, int64_t to_pitch);
DIFFOPS_DECLARE_KERNELS(Cpu)
DIFFOPS_DECLARE_KERNELS(Gpu)
#undef DIFFOPS_DECLARE_KERNELS

#define DIFFOPS_INSTANTIATE_ARRAYS(Device, T)                                 \
  template void Accumulate(const Device&, const T*, int64_t, bool, Wide<T>*); \
  template void Round(const Device&, const Wide<T>*, int64_t, T*);            \
  template void CopyRows(const Device&, int64_t, int64_t, const T*, int64_t, T*, int64_t);

// The product of each group in one call, where each matrix is stored as [outer, groups, inner].
// Returns false if cuBLASLt has no such kernel. It takes a product's scratch.
template <class T>
bool TryGroupsAtOnce(const Gpu&, const inner_product::Product&, int groups, const T* left,
                     const T* right, T* result);

}  // namespace diffops::resampling
