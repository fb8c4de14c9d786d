// The rasteriser's inputs, and its kernels. docs/rasterise.md states the conventions.
#pragma once

#include <cstdint>

#include "tf_ops/core/base.h"
#include "tf_ops/core/device.h"

namespace diffops {

constexpr int kMaxImageSide = 16384;
constexpr int kMaxChannels = 1 << 20;
constexpr int kMaxMeshSize = 1 << 30;  // Vertices or faces in one mesh.
constexpr int kNoFace = -1;

// The face ids of a call are [batch, height, width]. They are 64 bits wide because TensorFlow
// moves 32-bit integers to the host between functions.
using FaceId = int64_t;

// One array for each image. The stride is 0 if all images share one.
template <class T>
struct Batched {
  T* data;
  int64_t stride;

  DIFFOPS_INLINE T* operator[](int64_t image) const { return data + image * stride; }
};

template <class T>
struct Mesh {
  const T* vertices;  // [vertex_count, 4]
  const T* colors;    // [vertex_count, channels]
  const void* faces;  // [face_count, 3]
  bool wide_faces;    // int64_t, not int32_t.
  int vertex_count;

  DIFFOPS_INLINE int64_t RawIndex(int face, int corner) const {
    const int64_t at = int64_t{3} * face + corner;
    return wide_faces ? static_cast<const int64_t*>(faces)[at]
                      : static_cast<const int32_t*>(faces)[at];
  }

  // Returns whether all three indices name vertices.
  DIFFOPS_INLINE bool Indices(int face, int (&index)[3]) const {
    return wide_faces ? Read<uint64_t>(face, index) : Read<uint32_t>(face, index);
  }

 private:
  template <class Unsigned>
  DIFFOPS_INLINE bool Read(int face, int (&index)[3]) const {
    const Unsigned* from = static_cast<const Unsigned*>(faces) + int64_t{3} * face;
    const Unsigned a = from[0], b = from[1], c = from[2], count = vertex_count;
    index[0] = a, index[1] = b, index[2] = c;
    return (a < count) & (b < count) & (c < count);
  }
};

struct ImageSizes {
  int64_t batch;
  int height, width, channels;

  DIFFOPS_INLINE int64_t pixels() const { return int64_t{height} * width; }
};

template <class T>
struct Scene : ImageSizes {
  int vertex_count, face_count;
  Batched<const T> background, vertices, colors;
  Batched<const char> faces;
  bool wide_faces;

  DIFFOPS_INLINE Mesh<T> MeshOf(int64_t image) const {
    return {vertices[image], colors[image], faces[image], wide_faces, vertex_count};
  }

  // Ids that reach the backward pass are not trusted.
  DIFFOPS_INLINE int Checked(FaceId id) const {
    return static_cast<uint64_t>(id) < static_cast<uint64_t>(face_count) ? id : kNoFace;
  }
};

// What the backward pass reads and overwrites. The outputs are broadcast as the scene's inputs are.
template <class T>
struct MeshGradients {
  const FaceId* face_ids;
  const T* pixels;
  T *vertices, *colors;
  int64_t vertex_elements, color_elements;
};

// Each is defined for float and double.
#define DIFFOPS_DECLARE_KERNELS(Device)                                               \
  template <class T>                                                                  \
  int64_t RasteriseScratch(const Device&, const Scene<T>&);                           \
  template <class T>                                                                  \
  void Rasterise(const Device&, const Scene<T>&, T* pixels, FaceId* face_ids);        \
  template <class T>                                                                  \
  int64_t MeshGradScratch(const Device&, const Scene<T>&, const MeshGradients<T>&);   \
  template <class T>                                                                  \
  void MeshGrad(const Device&, const Scene<T>&, const MeshGradients<T>&);             \
  /* With `shared`, sums over the batch into one image. */                            \
  template <class T>                                                                  \
  void BackgroundGrad(const Device&, ImageSizes, bool shared, const FaceId* face_ids, \
                      const T* grad_pixels, T* grad_background);
DIFFOPS_DECLARE_KERNELS(Cpu)
DIFFOPS_DECLARE_KERNELS(Gpu)
#undef DIFFOPS_DECLARE_KERNELS

}  // namespace diffops
