// Smooth edges for a shader that runs once a pixel. docs/smooth-edges.md has the method.
#pragma once

#include <cstdint>
#include <cstring>

#include "tf_ops/core/scalar.h"
#include "tf_ops/render/common/scene.h"

namespace diffops::render::smooth {

constexpr int kSamples = 32, kProbes = 8;
constexpr uint32_t kEverySample = ~0u;

DIFFOPS_INLINE int CountSamples(uint32_t samples) {
#ifdef __CUDA_ARCH__
  return __popc(samples);
#else
  return __builtin_popcount(samples);
#endif
}

// The nearest face has the least key. Until it is settled, the face id of a pixel with a bare
// centre holds one.
DIFFOPS_INLINE uint64_t KeyOf(float depth, int face) {
  uint32_t bits;
  memcpy(&bits, &depth, sizeof(bits));
  return uint64_t{bits >> 31 ? ~bits : bits | 1u << 31} << 32 | face;
}

// How a pixel is divided. python/diffops/ops/shade/smoothing.py reads it too.
struct alignas(8) Shares {
  // A byte for each direction. Its low bits are the neighbour's share of what is covered, out of
  // kWhole. kApart is set unless one surface runs on to the neighbour.
  uint32_t steps;
  uint32_t covered;  // A bit for each sample.

  static constexpr uint32_t kWhole = 120, kApart = 128, kAlone = 0x01010101 * kApart;
  // In place of a share, until the samples have told: the neighbour hides this pixel's surface, or
  // is hidden by it, or the pixel is crowded, as crowds-inl.h describes.
  static constexpr uint32_t kCrowded = 125, kHides = 126, kHidden = 127;

  DIFFOPS_INLINE uint32_t Parts(int direction) const { return steps >> 8 * direction & 127; }
  DIFFOPS_INLINE bool Apart(int direction) const { return steps >> 8 * direction & kApart; }
  DIFFOPS_INLINE bool Blends() const { return steps & ~kAlone; }
  DIFFOPS_INLINE bool Waits() const { return ((steps & ~kAlone) + 0x03030303) & kAlone; }
  DIFFOPS_INLINE bool IsCrowded() const { return Parts(0) == kCrowded; }

  template <class T>
  DIFFOPS_INLINE T Share(int direction) const {
    return Parts(direction) * (T(1) / kWhole);
  }

  template <class T>
  DIFFOPS_INLINE T Coverage() const {
    return CountSamples(covered) * (T(1) / kSamples);
  }
};

// A plane between the two surfaces of an occlusion, and the samples that have a face before it.
template <class T>
struct Divider {
  T depth, depth_x, depth_y;
  uint32_t nearer;
};

// What a pixel that waits gathers from the faces.
template <class T>
union alignas(16) Findings {
  Divider<T> divider;
  uint64_t keys[kProbes];  // If it is crowded.

  DIFFOPS_INLINE void Start(Shares shares, const Divider<T>& of_occlusion) {
    if (shares.IsCrowded()) {
      for (uint64_t& key : keys) key = ~uint64_t{0};
    } else if (shares.Waits()) {
      divider = of_occlusion;
    }
  }
};

// `centre_ids` and the fragments' other parts come from the rasteriser. A pixel whose centre misses
// the mesh, but not all its samples, gains a fragment.
template <class T>
struct Fragments {
  const FaceId* centre_ids;
  FaceId* face_ids;
  T *barycentrics, *depths;
  Shares* shares;
  Findings<T>* findings;  // Scratch, one a pixel.
  uint32_t* wanted;       // Scratch on the GPU: a bit for each pixel that needs samples, by tiles.
};

// Of `wanted`.
inline int64_t CountTiles(const ImageSizes& sizes) {
  return sizes.batch * CeilDiv(sizes.height, 4) * CeilDiv(sizes.width, 8);
}

// The sizes are the background's.
template <class T>
struct Layers : ImageSizes {
  Batched<const T> layer, background;
  Batched<const Shares> shares;
  bool has_alpha;  // As a last channel of the layer. It is not premultiplied.
};

// `grad_layer` has a whole batch axis. `uncovered` is the background's share of each pixel.
#define DIFFOPS_DECLARE_KERNELS(Device)                                   \
  template <class T>                                                      \
  void DividePixels(const Device&, const Scene<T>&, const Fragments<T>&); \
  template <class T>                                                      \
  void Blend(const Device&, const Layers<T>&, T* output);                 \
  template <class T>                                                      \
  void BlendGrad(const Device&, const Layers<T>&, const T* grad, T* grad_layer, T* uncovered);
DIFFOPS_DECLARE_KERNELS(Cpu)
DIFFOPS_DECLARE_KERNELS(Gpu)
#undef DIFFOPS_DECLARE_KERNELS

#define DIFFOPS_INSTANTIATE_BLEND(Device, T)                \
  template void Blend(const Device&, const Layers<T>&, T*); \
  template void BlendGrad(const Device&, const Layers<T>&, const T*, T*, T*);

}  // namespace diffops::render::smooth
