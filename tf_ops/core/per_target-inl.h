// Lets one header of formulas serve CUDA threads and Highway vectors alike. Its templates take V,
// which is a plain number or a vector of them.
//
// Such a header follows Highway's -inl.h pattern, and opens DIFFOPS_PER_TARGET(its namespace). On
// the CPU that is a namespace for each instruction set. In CUDA it is the namespace itself.
//
// This file has no include guard, since Highway includes it again for each instruction set.
#ifdef __CUDACC__
#include "tf_ops/core/gpu/math.cuh"
#define DIFFOPS_PER_TARGET(name) name
#define DIFFOPS_TARGET
#define HWY_BEFORE_NAMESPACE() static_assert(true)
#define HWY_AFTER_NAMESPACE() static_assert(true)
#else
#include "tf_ops/core/cpu/math-inl.h"
#define DIFFOPS_PER_TARGET(name) name::HWY_NAMESPACE
#define DIFFOPS_TARGET HWY_ATTR  // For lambdas.
#endif
