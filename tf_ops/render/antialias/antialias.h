// Rasterising with exact area sampling: each pixel sorts the faces that touch it, and clips them
// against its square and each other, as in Catmull's hidden-surface algorithm. docs/antialias.md
// has the definition and the method.
#pragma once

#include "tf_ops/render/common/scene.h"

namespace diffops::render::antialias {

// A pixel that needs more than any of these is scanned along lines (scan_lines-inl.h).
constexpr int kMaxPixelFaces = 1024;
constexpr int kMaxCorners = 16;                         // Of one piece of a face.
constexpr int kMaxPieces = 32, kMaxPieceCorners = 128;  // Waiting to be clipped.
constexpr int kFewFaces = 16;                           // So many have no limit on outlines.

// For clipping all of a pixel's faces. It keeps the time in proportion to their number.
DIFFOPS_INLINE int MaxSteps(int faces) { return 4096 + 256 * faces; }
// As OutlineCounts finds them. With more, the steps would most likely run out, or most faces are
// hairs, which are quicker to scan.
DIFFOPS_INLINE int MaxOutlines(int faces) {
  return faces < 30 ? 4 * faces / 5 : faces < 224 ? 20 + faces / 8 : 48;
}

// In pixels: a point this close to a line lies on it.
template <class T>
constexpr T kOnLine = sizeof(T) == 4 ? 1e-5 : 1e-9;
// This part of a depth may be rounding.
template <class T>
constexpr T kDepthRounding = sizeof(T) == 4 ? 0x1p-22 : 1e-13;
// A smaller share of the background is none.
template <class T>
constexpr T kMinShare = sizeof(T) == 4 ? 1e-5 : 1e-12;
// The backward pass moves each pixel by this much, so that an edge on its border falls inside one.
template <class T>
constexpr T kBackwardShift = 4 * kOnLine<T>;

// Where a face may be seen.
struct alignas(16) Extent {
  PixelBox box;  // Empty if it is seen nowhere.
  float near;    // No more than its least depth.
  int face;
};

// `uncovered` is [batch, height, width]: the background's share of each pixel.
#define DIFFOPS_DECLARE_KERNELS(Device)                                            \
  /* The forward pass has no MeshOutputs. */                                       \
  template <class T>                                                               \
  int64_t AntialiasScratch(const Device&, const Scene<T>&, const MeshOutputs<T>*); \
  template <class T>                                                               \
  void Antialias(const Device&, const Scene<T>&, T* pixels, T* uncovered);         \
  template <class T>                                                               \
  void AntialiasGrad(const Device&, const Scene<T>&, const T* grad, const MeshOutputs<T>&);
DIFFOPS_DECLARE_KERNELS(Cpu)
DIFFOPS_DECLARE_KERNELS(Gpu)
#undef DIFFOPS_DECLARE_KERNELS

}  // namespace diffops::render::antialias
