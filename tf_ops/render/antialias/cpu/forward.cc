// Antialiased pixels on the CPU, for every call with `antialias=True`. band-inl.h finds each face's
// share of each pixel, and this sums their colours by area.
#include "tf_ops/core/cpu/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/render/antialias/cpu/forward.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/render/antialias/cpu/band-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::render::antialias::HWY_NAMESPACE {
namespace {

// The sink of the forward pass. It sums a tile's colours in place, and their areas in `uncovered`.
template <class T>
class ForwardSink {
  using V = Lanes<T>;

 public:
  static constexpr bool kIsBackward = false;

  ForwardSink(const Scene<T>& scene, int64_t image, T* pixels, T* uncovered)
      : mesh_(scene.MeshOf(image)),
        width_(scene.width),
        channels_(scene.channels),
        background_(scene.background[image]),
        pixels_(pixels + image * scene.pixels() * channels_),
        uncovered_(uncovered + image * scene.pixels()) {}

  void Skip(const Tile& tile) {
    ForEachRow(tile, [&](int64_t p) {
      std::copy_n(background_ + p * channels_, tile.width * channels_, pixels_ + p * channels_);
      std::fill_n(uncovered_ + p, tile.width, T(1));
    });
  }

  void Begin(const Tile& tile) {
    std::fill_n(closed_[0], kTileSide * kTileSide, false);
    ForEachRow(tile, [&](int64_t p) {
      std::fill_n(pixels_ + p * channels_, tile.width * channels_, T(0));
      std::fill_n(uncovered_ + p, tile.width, T(0));
    });
  }

  DIFFOPS_INLINE void Add(const UnoccludedFaces<T>& unoccluded) {
    const Share<V>& share = unoccluded.clipped.share;
    const Weights<V> weights = unoccluded.planes.WeightsAt(share.x, share.y);
    T area[V::kCount], b1[V::kCount], b2[V::kCount];
    share.area.Store(area), weights.b1.Store(b1), weights.b2.Store(b2);
    const auto& index = unoccluded.faces.index;
    const auto add = [&](auto known) HWY_ATTR {
      ForEachBit(unoccluded.faces.valid & (share.area > V(0)).Bits(), [&](int i) HWY_ATTR {
        AddShare<known>(unoccluded.places[i], {index[0][i], index[1][i], index[2][i]}, area[i],
                        {b1[i], b2[i]});
      });
    };
    WithConstant<3, 4>(channels_, add);
  }

  void Add(PixelPlace place, const Square<T>&, const PixelFaces<T>& faces) {
    for (int i = 0; i < faces.count; ++i) {
      const auto& slot = faces.slots[i];
      if (slot.share.area > 0) AddFace(place, slot.face, slot.planes, slot.share);
    }
  }

  bool Add(PixelPlace place, const Square<T>&, Scanner<T>& scanner) {
    scanner.ForEachShare([&](const auto& slot, const Share<T>& share)
                             HWY_ATTR { AddFace(place, slot.face, slot.planes, share); });
    return false;
  }

  void End(const Tile& tile) {
    for (int y = 0; y < tile.height; ++y) {
      for (int x = 0; x < tile.width; ++x) {
        const int64_t p = (tile.top + y) * width_ + tile.left + x;
        const T area = uncovered_[p], left = uncovered_[p] = UncoveredShare(area, closed_[y][x]);
        if (area == 1) continue;
        for (int64_t i = p * channels_; i < (p + 1) * channels_; ++i) {
          pixels_[i] = Composite(pixels_[i], area, left, background_ + i);
        }
      }
    }
  }

 private:
  template <class Body>
  void ForEachRow(const Tile& tile, Body body) const {
    for (int y = 0; y < tile.height; ++y) body((tile.top + y) * width_ + tile.left);
  }

  DIFFOPS_INLINE void AddFace(PixelPlace place, int face, const Planes<T>& planes,
                              const Share<T>& share) {
    int index[3];
    mesh_.Indices(face, index);
    AddShare<0>(place, index, share.area, planes.WeightsAt(share.x, share.y));
  }

  template <int kChannels>
  DIFFOPS_INLINE void AddShare(PixelPlace place, const int (&index)[3], T area,
                               Weights<T> weights) {
    const int64_t p = place.y * width_ + place.x, channels = kChannels ? kChannels : channels_;
    const T *c0 = mesh_.colors + index[0] * channels, *c1 = mesh_.colors + index[1] * channels,
            *c2 = mesh_.colors + index[2] * channels;
    T* __restrict to = pixels_ + p * channels;
    for (int c = 0; c < channels; ++c) to[c] += area * weights.Blend(c0[c], c1[c], c2[c]);
    uncovered_[p] += area;
    closed_[unsigned(place.y) % kTileSide][unsigned(place.x) % kTileSide] = place.closed;
  }

  const Mesh<T> mesh_;
  const int64_t width_, channels_;
  const T* const background_;
  T *const pixels_, *const uncovered_;
  bool closed_[kTileSide][kTileSide];
};

template <class T>
void ForwardOfImages(const Cpu& cpu, const Scene<T>& scene, T* pixels, T* uncovered) {
  Arena arena(cpu.scratch);
  const Extents extents(scene, arena);
  extents.Find(cpu, scene);
  const int bands = CeilDiv(scene.height, kBandHeight);
  const int64_t grain = 4096 / (kBandHeight * scene.width + scene.face_count);
  cpu.ParallelRanges(scene.batch * bands, grain, [&](int64_t task, int64_t end) {
    for (; task < end; ++task) {
      const int top = task % bands * kBandHeight;
      ForwardSink<T> sink(scene, task / bands, pixels, uncovered);
      Band(scene, extents, task / bands, T(0), sink)
          .Run(top, std::min(top + kBandHeight, scene.height));
    }
  });
}

}  // namespace
}  // namespace diffops::render::antialias::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops::render::antialias {

template <class T>
void Antialias(const Cpu& cpu, const Scene<T>& scene, T* pixels, T* uncovered) {
  RefuseIndicesPastTheEnd(scene);
  DIFFOPS_DISPATCH(ForwardOfImages<T>)(cpu, scene, pixels, uncovered);
}

template void Antialias(const Cpu&, const Scene<float>&, float*, float*);
template void Antialias(const Cpu&, const Scene<double>&, double*, double*);

}  // namespace diffops::render::antialias
#endif
