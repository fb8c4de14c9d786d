// Reports an index past the last vertex on the GPU, as core/gpu/nans.cuh describes.
#pragma once

#include "tf_ops/core/gpu/nans.cuh"
#include "tf_ops/render/common/scene.h"

namespace diffops::render {

// The results of a call. Each holds all its images, unless they share it.
struct SceneResults {
  FloatBytes floats[2];
  bool is_shared[2] = {};
  // These become an id past the last face, so that `interpolate` passes the NaN on.
  FaceId* face_ids = nullptr;
};

// Overwrites the results of each image whose mesh has such an index. It follows the call's kernels.
// If those have counted such faces, `count` spares it the scan.
template <class T>
void MarkBadFaces(const Gpu&, const Scene<T>&, SceneResults,
                  const unsigned long long* count = nullptr);

}  // namespace diffops::render
