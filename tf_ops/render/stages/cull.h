// Turns the faces that show one of their sides into padding.
#pragma once

#include "tf_ops/render/common/scene.h"

namespace diffops::render::stages {

// The front is anticlockwise on the screen, where the determinant of the corners' (x, y, w) is
// positive. That also holds for a face that reaches behind the eye.
template <class T>
DIFFOPS_INLINE bool IsCulled(const Mesh<T>& mesh, int face, bool front) {
  int index[3];
  if (!mesh.Indices(face, index)) return false;
  const T *a = mesh.vertices + int64_t{4} * index[0], *b = mesh.vertices + int64_t{4} * index[1],
          *c = mesh.vertices + int64_t{4} * index[2];
  // Differences keep the sign right for small faces.
  const T u[3] = {b[0] - a[0], b[1] - a[1], b[3] - a[3]};
  const T v[3] = {c[0] - a[0], c[1] - a[1], c[3] - a[3]};
  const T determinant = a[0] * (u[1] * v[2] - u[2] * v[1]) + a[1] * (u[2] * v[0] - u[0] * v[2]) +
                        a[3] * (u[0] * v[1] - u[1] * v[0]);
  return front ? determinant > 0 : determinant < 0;
}

// Writes [batch, face_count, 3].
template <class T>
void Cull(const Cpu&, const Scene<T>&, bool front, int64_t* kept);
template <class T>
void Cull(const Gpu&, const Scene<T>&, bool front, int64_t* kept);

}  // namespace diffops::render::stages
