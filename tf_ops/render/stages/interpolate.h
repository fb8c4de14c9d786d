// Blends the attributes of each pixel's face with given weights.
#pragma once

#include "tf_ops/core/scalar.h"
#include "tf_ops/render/common/scene.h"

namespace diffops::render::stages {

// The scene's colours are the attributes, and its background may be null for zeros. A pixel has one
// sample, or two for slopes, and the scene's width counts samples.
template <class T>
struct Samples {
  Batched<const FaceId> face_ids;  // One a pixel.
  Batched<const T> weights;        // Three a sample.
  int shift;                       // From the number of a sample to that of its pixel.
  bool skips_attributes = false;   // Whether their gradient is left zero.
};

// The sum of the weighted values, in the form that Weights::Blend has when they add up to 1.
template <class T>
DIFFOPS_INLINE T Weigh(const T (&weights)[3], T v0, T v1, T v2) {
  const T total = weights[0] + (weights[1] + weights[2]);
  return MulAdd(weights[2], v2 - v0, MulAdd(weights[1], v1 - v0, total * v0));
}

// A face id past the last face, or a face without three valid indices, gives zeros.
#define DIFFOPS_DECLARE_KERNELS(Device)                                                  \
  template <class T>                                                                     \
  void Interpolate(const Device&, const Scene<T>&, const Samples<T>&, T* output);        \
  /* `grad_weights` has a whole batch axis. If it is null, no attribute is read. */      \
  template <class T>                                                                     \
  void InterpolateGrad(const Device&, const Scene<T>&, const Samples<T>&, const T* grad, \
                       const MeshOutputs<T>&, T* grad_weights);
DIFFOPS_DECLARE_KERNELS(Cpu)
DIFFOPS_DECLARE_KERNELS(Gpu)
#undef DIFFOPS_DECLARE_KERNELS

}  // namespace diffops::render::stages
