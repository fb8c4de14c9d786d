// What the visible surface does around each pixel: the slopes of its barycentrics, and its
// boundaries.
#pragma once

#include <cstdint>

#include "tf_ops/render/common/scene.h"

namespace diffops::render::stages {

// A step leads from a pixel to its right or lower neighbour, so a call has [batch, height, width,
// 2] of them. A boundary on one is owned if it is a silhouette or an occlusion.
enum StepKind : uint8_t { kSmoothStep, kOwnedStep, kIntersectionStep };

#define DIFFOPS_DECLARE_KERNELS(Device)                                                      \
  /* Writes [batch, height, width, 2, 3]: along the columns, then along the rows. */         \
  template <class T>                                                                         \
  void BarycentricSlopes(const Device&, const Scene<T>&, const FaceId* face_ids, T* slopes); \
  template <class T>                                                                         \
  void ClassifySteps(const Device&, const Scene<T>&, const FaceId* face_ids, uint8_t* kinds);
DIFFOPS_DECLARE_KERNELS(Cpu)
DIFFOPS_DECLARE_KERNELS(Gpu)
#undef DIFFOPS_DECLARE_KERNELS

}  // namespace diffops::render::stages
