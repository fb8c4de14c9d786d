// The meshes and images that the renderer's kernels take. docs/render.md states the conventions.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tf_ops/core/base.h"
#include "tf_ops/core/device.h"

namespace diffops::render {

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

  // Whether the face is not padding, and has an index past the last vertex.
  DIFFOPS_INLINE bool IsPastTheEnd(int face) const {
    const int64_t a = RawIndex(face, 0), b = RawIndex(face, 1), c = RawIndex(face, 2);
    return ((a | b | c) >= 0) & ((a >= vertex_count) | (b >= vertex_count) | (c >= vertex_count));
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

// Inclusive.
struct alignas(8) PixelBox {
  int16_t left, top, right, bottom;
};

// A scene without colours or without positions leaves those members empty.
template <class T>
struct Scene : ImageSizes {
  int vertex_count, face_count;
  Batched<const T> background, vertices, colors;
  Batched<const char> faces;
  bool wide_faces;

  DIFFOPS_INLINE Mesh<T> MeshOf(int64_t image) const {
    return {vertices[image], colors[image], faces[image], wide_faces, vertex_count};
  }

  // Ids that come from another op are not trusted. A mesh without vertices shows no face.
  DIFFOPS_INLINE int Checked(FaceId id) const {
    return static_cast<uint64_t>(id) < static_cast<uint64_t>(vertex_count ? face_count : 0)
               ? id
               : kNoFace;
  }
};

// The gradients that a backward pass overwrites. They are broadcast as the scene's inputs are, and
// one that it does not compute has no elements.
template <class T>
struct MeshOutputs {
  T *vertices, *colors;
  int64_t vertex_elements, color_elements;
};

// Directions 0 to 3 are left, right, up and down.
constexpr int kDirections = 4;
DIFFOPS_INLINE int StepX(int direction) { return direction < 2 ? direction * 2 - 1 : 0; }
DIFFOPS_INLINE int StepY(int direction) { return direction < 2 ? 0 : direction * 2 - 5; }

// Throws InvalidArgument if a face that is not padding has an index past the last vertex.
template <class T>
void RefuseIndicesPastTheEnd(const Scene<T>& scene) {
  for (int64_t image = 0; image < (scene.faces.stride ? scene.batch : 1); ++image) {
    const Mesh<T> mesh = scene.MeshOf(image);
    for (int face = 0; face < scene.face_count; ++face) {
      if (!mesh.IsPastTheEnd(face)) continue;
      const int64_t greatest =
          std::max({mesh.RawIndex(face, 0), mesh.RawIndex(face, 1), mesh.RawIndex(face, 2)});
      Refuse("`faces` must hold indices below the number of vertices, ", scene.vertex_count,
             ", got ", greatest, ". Indices count from 0.");
    }
  }
}

}  // namespace diffops::render
