// The rasteriser that samples each pixel at its centre, and its gradient to the mesh. The buffer
// ops and DIRT's call these kernels too. docs/rasterise-gradient.md has the method.
#pragma once

#include <cstdint>

#include "tf_ops/render/common/scene.h"

namespace diffops::render::rasterise {

// Where the forward pass writes: colours if `barycentrics` is null, and otherwise fragments.
template <class T>
struct RenderTarget {
  FaceId* face_ids;
  T* pixels;
  T *barycentrics, *depths;
  // If not null, a layer of fragments. Only what follows them, by depth and then by face, is drawn.
  Batched<const FaceId> behind_faces;
  Batched<const T> behind_depths;
};

// What the incoming gradient is a gradient to.
enum class Source {
  kColors,     // The colours that Rasterise drew.
  kFragments,  // The barycentrics and the depths.
  kSlopes,     // The barycentrics' slopes.
  kShaded,     // Any image shaded from the fragments.
};

// What a shader made of the fragments, and how to tell what it would make of a pixel's fragment at
// a neighbour's place. With neither `moved` nor `background`, the place makes no difference.
template <class T>
struct Shading {
  Batched<const T> image;
  // At each pixel, what it makes of the fragment of the neighbour in each direction.
  Batched<const T> moved[kDirections];
  // `image` is drawn over this, where `face_ids` has a face.
  Batched<const T> background;
  Batched<const FaceId> face_ids;
  bool has_alpha;  // As a last channel of `image`, beyond the background's.
};

template <class T>
struct MeshGradients : MeshOutputs<T> {
  Source source;
  bool edges;  // Whether boundaries have gradients.
  const FaceId* face_ids;
  const T *pixels, *depths;
  const uint8_t* steps;  // If not null, the boundaries count only on steps that are not 0 here.
  Shading<T> shading;
  bool all_thin;  // Whether to take every face as thin, and so do without the interior term.

  // Whether no background shows between two pixels that have faces.
  DIFFOPS_INLINE bool IsOpaque() const {
    return !shading.background.data || !(shading.has_alpha || steps);
  }

  // `p` and `q` are neighbouring pixels, counted through the batch.
  DIFFOPS_INLINE bool Counts(int64_t p, int64_t q, bool vertical) const {
    return !steps || steps[2 * (p < q ? p : q) + vertical];
  }
};

// Each is defined for float and double.
#define DIFFOPS_DECLARE_KERNELS(Device)                                           \
  template <class T>                                                              \
  int64_t RasteriseScratch(const Device&, const Scene<T>&);                       \
  template <class T>                                                              \
  void Rasterise(const Device&, const Scene<T>&, const RenderTarget<T>&);         \
  /* It is enough for InterpolateGrad too. */                                     \
  template <class T>                                                              \
  int64_t MeshGradScratch(const Device&, const Scene<T>&, const MeshOutputs<T>&); \
  template <class T>                                                              \
  void MeshGrad(const Device&, const Scene<T>&, const MeshGradients<T>&);
DIFFOPS_DECLARE_KERNELS(Cpu)
DIFFOPS_DECLARE_KERNELS(Gpu)
#undef DIFFOPS_DECLARE_KERNELS

}  // namespace diffops::render::rasterise
