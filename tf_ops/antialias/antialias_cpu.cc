// Turns the faces' shares into pixels, or into gradients, on the CPU.
#include "tf_ops/core/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/antialias/antialias_cpu.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/antialias/band-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::HWY_NAMESPACE {
namespace {

// The sink of the forward pass. It sums a patch's colours in place, and their areas in `uncovered`.
template <class T>
class Painter {
  using V = Lanes<T>;

 public:
  static constexpr bool kIsBackward = false;

  Painter(const Scene<T>& scene, int64_t image, T* pixels, T* uncovered)
      : mesh_(scene.MeshOf(image)),
        width_(scene.width),
        channels_(scene.channels),
        background_(scene.background[image]),
        pixels_(pixels + image * scene.pixels() * channels_),
        uncovered_(uncovered + image * scene.pixels()) {}

  void Skip(const Patch& patch) {
    ForEachRow(patch, [&](int64_t p) {
      std::copy_n(background_ + p * channels_, patch.width * channels_, pixels_ + p * channels_);
      std::fill_n(uncovered_ + p, patch.width, T(1));
    });
  }

  void Begin(const Patch& patch) {
    std::fill_n(closed_[0], kPatch * kPatch, false);
    ForEachRow(patch, [&](int64_t p) {
      std::fill_n(pixels_ + p * channels_, patch.width * channels_, T(0));
      std::fill_n(uncovered_ + p, patch.width, T(0));
    });
  }

  DIFFOPS_INLINE void Add(const PlainFaces<T>& plain) {
    const Share<V>& share = plain.clipped.share;
    const Weights<V> weights = plain.planes.WeightsAt(share.x, share.y);
    T area[V::kCount], b1[V::kCount], b2[V::kCount];
    share.area.Store(area), weights.b1.Store(b1), weights.b2.Store(b2);
    const auto& index = plain.faces.index;
    const auto add = [&](auto known) HWY_ATTR {
      ForEachBit(plain.faces.valid & (share.area > V(0)).Bits(), [&](int i) HWY_ATTR {
        AddShare<known>(plain.places[i], {index[0][i], index[1][i], index[2][i]}, area[i],
                        {b1[i], b2[i]});
      });
    };
    WithConstant<3, 4>(channels_, add);
  }

  void Add(PixelPlace place, const Square<T>&, const PixelFaces<T>& faces) {
    for (int i = 0; i < faces.count; ++i) {
      const auto& slot = faces.slots[i];
      if (!(slot.share.area > 0)) continue;
      int index[3];
      mesh_.Indices(slot.face, index);
      AddShare<0>(place, index, slot.share.area, slot.planes.WeightsAt(slot.share.x, slot.share.y));
    }
  }

  void Add(PixelPlace place, const Square<T>&, const Scanner<T>& scanner) {
    for (int line = 0; line < kScanLines; ++line) {
      if (IsBorder(line)) continue;
      const auto shown = scanner.Shown(line);
      ForEachRun(shown, 1, 1 + kInnerSamples, [&](int first, int last) HWY_ATTR {
        if (shown[first] == kNoFace) return;
        const auto& slot = scanner.slots[shown[first]];
        const Share<T> share = scanner.lines.ShareOf(line, first, last);
        AddShare<0>(place, slot.index, share.area, slot.planes.WeightsAt(share.x, share.y));
      });
    }
  }

  void End(const Patch& patch) {
    for (int y = 0; y < patch.height; ++y) {
      for (int x = 0; x < patch.width; ++x) {
        const int64_t p = (patch.top + y) * width_ + patch.left + x;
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
  void ForEachRow(const Patch& patch, Body body) const {
    for (int y = 0; y < patch.height; ++y) body((patch.top + y) * width_ + patch.left);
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
    closed_[unsigned(place.y) % kPatch][unsigned(place.x) % kPatch] = place.closed;
  }

  const Mesh<T> mesh_;
  const int64_t width_, channels_;
  const T* const background_;
  T *const pixels_, *const uncovered_;
  bool closed_[kPatch][kPatch];
};

// The sink of the backward pass.
template <class T>
class Pusher {
  using V = Lanes<T>;
  static constexpr int kCount = V::kCount;

 public:
  static constexpr bool kIsBackward = true;

  Pusher(const Scene<T>& scene, int64_t image, const T* grad, TaskSums<T>& sums)
      : mesh_(scene.MeshOf(image)),
        width_(scene.width),
        channels_(scene.channels),
        background_(scene.background[image]),
        grad_(grad + image * scene.pixels() * channels_),
        sums_(sums) {}

  void Skip(const Patch&) {}
  void Begin(const Patch&) {}
  void End(const Patch&) {}

  DIFFOPS_INLINE void Add(const PlainFaces<T>& plain) {
    WithConstant<3, 4>(channels_, [&](auto known) HWY_ATTR { AddPlain<known>(plain); });
  }

  void Add(PixelPlace place, const Square<T>& square, const PixelFaces<T>& faces) {
    const T behind = place.closed ? 0 : BackgroundShade<0>(place);
    CuttingRoom<T> room;
    Cutter<T> cutter(room);
    const auto add = [&](int slot, const CornerGradients<T>& gradients) HWY_ATTR {
      int index[3];
      mesh_.Indices(faces.Id(slot), index);
      AddCorners(index, gradients);
    };
    for (int i = 0; i < faces.count; ++i) {
      const auto& slot = faces.slots[i];
      if (!(slot.share.area > 0)) continue;
      int index[3];
      mesh_.Indices(slot.face, index);
      const T shade[3] = {Shade<0>(place, index[0]), Shade<0>(place, index[1]),
                          Shade<0>(place, index[2])};
      ShareGradient<T> gradient(slot.planes, square, slot.share, shade, behind);
      cutter.PushSides(faces, i, slot.planes, square, slot.outcome, gradient, add);
      AddCorners(index, gradient.corners);
      AddColors(place, index, slot.share.area, gradient.weights);
    }
  }

  void Add(PixelPlace place, const Square<T>& square, const Scanner<T>& scanner) {
    const ScannedFaces faces = {*this, scanner, place, BackgroundShade<0>(place)};
    const T base = BaseShade(scanner.lines, scanner.Shown(0), scanner.Farthest(), faces);
    for (int line = 0; line < kScanLines; ++line) {
      PushScanLine(scanner.lines, line, scanner.Shown(line), 0, kLineSamples, square, faces, base);
    }
  }

 private:
  // As PushScanLine takes them.
  struct ScannedFaces {
    Pusher& pusher;
    const Scanner<T>& scanner;
    PixelPlace place;
    T behind;

    DIFFOPS_INLINE ScannedFace<T> Load(int slot) const {
      if (slot == kNoFace) return {false, {}, {}, {behind}};
      const auto& [planes, index] = scanner.slots[slot];
      const auto shade = [&](int vertex) HWY_ATTR { return pusher.Shade<0>(place, vertex); };
      return {true,
              {index[0], index[1], index[2]},
              planes,
              {shade(index[0]), shade(index[1]), shade(index[2])}};
    }

    DIFFOPS_INLINE Corners<T> CornersOf(const ScannedFace<T>& face) const {
      return BroadcastCorners<T>(pusher.mesh_, face.index);
    }

    DIFFOPS_INLINE void Add(const ScannedFace<T>& face, const Share<T>& share,
                            const CornerGradients<T>& gradients) const {
      pusher.AddCorners(face.index, gradients);
      pusher.AddColors(place, face.index, share.area, face.planes.WeightsAt(share.x, share.y));
    }
  };

  DIFFOPS_INLINE void AddCorners(const int (&index)[3], const CornerGradients<T>& gradients) {
    for (int i = 0; i < 3; ++i) {
      for (int k = 0; k < 4; ++k) sums_.vertices[int64_t{4} * index[i] + k] += gradients.of[i][k];
    }
    sums_.Added(1, [&](int, int corner) { return index[corner]; });
  }

  DIFFOPS_INLINE void AddColors(PixelPlace place, const int (&index)[3], T area,
                                Weights<T> shares) {
    const T weights[3] = {shares.b0(), shares.b1, shares.b2};
    for (int k = 0; k < 3; ++k) AddColor<0>(place, index[k], area * weights[k]);
  }

  // kChannels is 0 if it is not known at compile time.
  template <int kChannels>
  DIFFOPS_INLINE void AddPlain(const PlainFaces<T>& plain) {
    const Share<V>& share = plain.clipped.share;
    const uint32_t lanes = plain.faces.valid & (share.area > V(0)).Bits();
    T shades[4][kCount] = {};
    ForEachBit(lanes, [&](int i) HWY_ATTR {
      for (int k = 0; k < 3; ++k) {
        shades[k][i] = Shade<kChannels>(plain.places[i], plain.faces.index[k][i]);
      }
      if (plain.clipped.any_edge && !plain.places[i].closed) {
        shades[3][i] = BackgroundShade<kChannels>(plain.places[i]);
      }
    });
    const V shade[3] = {V::Load(shades[0]), V::Load(shades[1]), V::Load(shades[2])};
    ShareGradient<V> gradient(plain.planes, plain.square, share, shade, V::Load(shades[3]));
    gradient.PushEdges(plain.planes, plain.clipped);
    plain.faces.AddToVertices(gradient.corners, lanes, sums_);
    T weights[3][kCount];
    (share.area * gradient.weights.b0()).Store(weights[0]);
    (share.area * gradient.weights.b1).Store(weights[1]);
    (share.area * gradient.weights.b2).Store(weights[2]);
    ForEachBit(lanes, [&](int i) HWY_ATTR {
      for (int k = 0; k < 3; ++k) {
        AddColor<kChannels>(plain.places[i], plain.faces.index[k][i], weights[k][i]);
      }
    });
  }

  template <int kChannels>
  DIFFOPS_INLINE T Shade(PixelPlace place, int vertex) const {
    const int64_t channels = kChannels ? kChannels : channels_;
    return DotChannels(grad_ + (place.y * width_ + place.x) * channels,
                       mesh_.colors + vertex * channels, channels);
  }

  template <int kChannels>
  DIFFOPS_INLINE T BackgroundShade(PixelPlace place) const {
    const int64_t channels = kChannels ? kChannels : channels_;
    const int64_t at = (place.y * width_ + place.x) * channels;
    T shade = 0;
    for (int64_t i = at; i < at + channels; ++i)
      shade = AddBackgroundShade(grad_[i], background_[i], shade);
    return shade;
  }

  template <int kChannels>
  DIFFOPS_INLINE void AddColor(PixelPlace place, int vertex, T weight) {
    const int64_t channels = kChannels ? kChannels : channels_;
    const T* __restrict from = grad_ + (place.y * width_ + place.x) * channels;
    T* __restrict to = sums_.colors + vertex * channels;
    for (int c = 0; c < channels; ++c) to[c] += weight * from[c];
  }

  const Mesh<T> mesh_;
  const int64_t width_, channels_;
  const T *const background_, *const grad_;
  TaskSums<T>& sums_;
};

template <class T>
int64_t ScratchOfImages(const Scene<T>& scene, const MeshOutputs<T>* io) {
  Arena arena(nullptr);
  Extents(scene, arena);
  if (io) PartialSums<T>(scene, *io, arena);
  return arena.bytes();
}

template <class T>
void PaintImages(const Cpu& cpu, const Scene<T>& scene, T* pixels, T* uncovered) {
  Arena arena(cpu.scratch);
  const Extents extents(scene, arena);
  extents.Find(cpu, scene);
  const int bands = CeilDiv(scene.height, kBandHeight);
  const int64_t grain = 4096 / (kBandHeight * scene.width + scene.face_count);
  cpu.ParallelRanges(scene.batch * bands, grain, [&](int64_t task, int64_t end) {
    for (; task < end; ++task) {
      const int top = task % bands * kBandHeight;
      Painter<T> painter(scene, task / bands, pixels, uncovered);
      Band(scene, extents, task / bands, T(0), painter)
          .Run(top, std::min(top + kBandHeight, scene.height));
    }
  });
}

template <class T>
void PushImages(const Cpu& cpu, const Scene<T>& scene, const T* grad, const MeshOutputs<T>& io) {
  Arena arena(cpu.scratch);
  const Extents extents(scene, arena);
  const PartialSums<T> sums(scene, io, arena);
  extents.Find(cpu, scene);
  sums.Run(cpu, [&](int64_t image, int part, TaskSums<T>& task) {
    Pusher<T> pusher(scene, image, grad, task);
    Band band(scene, extents, image, kBackwardShift<T>, pusher);
    sums.ForEachBand(part, scene.height, [&](int top, int end) { band.Run(top, end); });
  });
}

}  // namespace
}  // namespace diffops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops {

template <class T>
int64_t AntialiasScratch(const Cpu&, const Scene<T>& scene, const MeshOutputs<T>* io) {
  return DIFFOPS_DISPATCH(ScratchOfImages<T>)(scene, io);
}

template <class T>
void Antialias(const Cpu& cpu, const Scene<T>& scene, T* pixels, T* uncovered) {
  if (cpu.refuses_bad_values) RefuseIndicesPastTheEnd(scene);
  DIFFOPS_DISPATCH(PaintImages<T>)(cpu, scene, pixels, uncovered);
}

template <class T>
void AntialiasGrad(const Cpu& cpu, const Scene<T>& scene, const T* grad, const MeshOutputs<T>& io) {
  DIFFOPS_DISPATCH(PushImages<T>)(cpu, scene, grad, io);
}

template int64_t AntialiasScratch(const Cpu&, const Scene<float>&, const MeshOutputs<float>*);
template int64_t AntialiasScratch(const Cpu&, const Scene<double>&, const MeshOutputs<double>*);
template void Antialias(const Cpu&, const Scene<float>&, float*, float*);
template void Antialias(const Cpu&, const Scene<double>&, double*, double*);
template void AntialiasGrad(const Cpu&, const Scene<float>&, const float*,
                            const MeshOutputs<float>&);
template void AntialiasGrad(const Cpu&, const Scene<double>&, const double*,
                            const MeshOutputs<double>&);

}  // namespace diffops
#endif
