// The exact gradient of antialiased pixels on the CPU, for every call with `antialias=True`.
// band-inl.h finds each face's share of each pixel again, and this integrates over its area and
// along its sides.
#include "tf_ops/core/cpu/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/render/antialias/cpu/backward.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/render/antialias/cpu/band-inl.h"
#include "tf_ops/render/antialias/cpu/scan_pushes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::render::antialias::HWY_NAMESPACE {
namespace {

// The sink of the backward pass.
template <class T>
class BackwardSink {
  using V = Lanes<T>;
  static constexpr int kCount = V::kCount;

 public:
  static constexpr bool kIsBackward = true;

  BackwardSink(const Scene<T>& scene, int64_t image, const T* grad, TaskSums<T>& sums)
      : mesh_(scene.MeshOf(image)),
        width_(scene.width),
        channels_(scene.channels),
        background_(scene.background[image]),
        grad_(grad + image * scene.pixels() * channels_),
        sums_(sums) {}

  void Skip(const Tile&) {}
  void Begin(const Tile&) {}
  void End(const Tile&) {}

  DIFFOPS_INLINE void Add(const UnoccludedFaces<T>& unoccluded) {
    WithConstant<3, 4>(channels_, [&](auto known) HWY_ATTR { AddUnoccluded<known>(unoccluded); });
  }

  void Add(PixelPlace place, const Square<T>& square, const PixelFaces<T>& faces) {
    const T behind = place.closed ? 0 : BackgroundLoss<0>(place);
    ClipperStorage<T> storage;
    Clipper<T> clipper(storage);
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
      const T loss[3] = {Loss<0>(place, index[0]), Loss<0>(place, index[1]),
                         Loss<0>(place, index[2])};
      ShareGradient<T> gradient(slot.planes, square, slot.share, loss, behind);
      clipper.PushSides(faces, i, slot.planes, square, slot.outcome, gradient, add);
      AddCorners(index, gradient.corners);
      AddColors(place, index, slot.share.area, gradient.weights);
    }
  }

  bool Add(PixelPlace place, const Square<T>& square, Scanner<T>& scanner) {
    int index[3];
    if (scanner.lines.level == 0) {
      scanner.ForEachShare([&](const auto& slot, const Share<T>& share) HWY_ATTR {
        mesh_.Indices(slot.face, index);
        AddColors(place, index, share.area, slot.planes.WeightsAt(share.x, share.y));
      });
    }
    const auto losses_of = [&](int face, T(&loss)[3]) HWY_ATTR {
      mesh_.Indices(face, index);
      for (int k = 0; k < 3; ++k) loss[k] = Loss<0>(place, index[k]);
    };
    const auto add = [&](int face, const CornerGradients<T>& gradients) HWY_ATTR {
      mesh_.Indices(face, index);
      AddCorners(index, gradients);
    };
    return scan_pushes_.Push(mesh_, scanner, square, BackgroundLoss<0>(place), losses_of, add);
  }

 private:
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
  DIFFOPS_INLINE void AddUnoccluded(const UnoccludedFaces<T>& unoccluded) {
    const Share<V>& share = unoccluded.clipped.share;
    const uint32_t lanes = unoccluded.faces.valid & (share.area > V(0)).Bits();
    T losses[4][kCount] = {};
    ForEachBit(lanes, [&](int i) HWY_ATTR {
      for (int k = 0; k < 3; ++k) {
        losses[k][i] = Loss<kChannels>(unoccluded.places[i], unoccluded.faces.index[k][i]);
      }
      if (unoccluded.clipped.any_edge && !unoccluded.places[i].closed) {
        losses[3][i] = BackgroundLoss<kChannels>(unoccluded.places[i]);
      }
    });
    const V loss[3] = {V::Load(losses[0]), V::Load(losses[1]), V::Load(losses[2])};
    ShareGradient<V> gradient(unoccluded.planes, unoccluded.square, share, loss,
                              V::Load(losses[3]));
    gradient.PushEdges(unoccluded.planes, unoccluded.clipped);
    unoccluded.faces.AddToVertices(gradient.corners, lanes, sums_);
    T weights[3][kCount];
    (share.area * gradient.weights.b0()).Store(weights[0]);
    (share.area * gradient.weights.b1).Store(weights[1]);
    (share.area * gradient.weights.b2).Store(weights[2]);
    ForEachBit(lanes, [&](int i) HWY_ATTR {
      for (int k = 0; k < 3; ++k) {
        AddColor<kChannels>(unoccluded.places[i], unoccluded.faces.index[k][i], weights[k][i]);
      }
    });
  }

  template <int kChannels>
  DIFFOPS_INLINE T Loss(PixelPlace place, int vertex) const {
    const int64_t channels = kChannels ? kChannels : channels_;
    return DotChannels(grad_ + (place.y * width_ + place.x) * channels,
                       mesh_.colors + vertex * channels, channels);
  }

  template <int kChannels>
  DIFFOPS_INLINE T BackgroundLoss(PixelPlace place) const {
    const int64_t channels = kChannels ? kChannels : channels_;
    const int64_t at = (place.y * width_ + place.x) * channels;
    T loss = 0;
    for (int64_t i = at; i < at + channels; ++i)
      loss = AddBackgroundLoss(grad_[i], background_[i], loss);
    return loss;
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
  ScanPushes<T> scan_pushes_;
};

template <class T>
int64_t ScratchOfImages(const Scene<T>& scene, const MeshOutputs<T>* io) {
  Arena arena(nullptr);
  Extents(scene, arena);
  if (io) PartialSums<T>(scene, *io, arena);
  return arena.bytes();
}

template <class T>
void BackwardOfImages(const Cpu& cpu, const Scene<T>& scene, const T* grad,
                      const MeshOutputs<T>& io) {
  Arena arena(cpu.scratch);
  const Extents extents(scene, arena);
  const PartialSums<T> sums(scene, io, arena);
  extents.Find(cpu, scene);
  sums.Run(cpu, [&](int64_t image, int part, TaskSums<T>& task) {
    BackwardSink<T> sink(scene, image, grad, task);
    Band band(scene, extents, image, kBackwardShift<T>, sink);
    sums.ForEachBand(part, scene.height, [&](int top, int end) { band.Run(top, end); });
  });
}

}  // namespace
}  // namespace diffops::render::antialias::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops::render::antialias {

template <class T>
int64_t AntialiasScratch(const Cpu&, const Scene<T>& scene, const MeshOutputs<T>* io) {
  return DIFFOPS_DISPATCH(ScratchOfImages<T>)(scene, io);
}

template <class T>
void AntialiasGrad(const Cpu& cpu, const Scene<T>& scene, const T* grad, const MeshOutputs<T>& io) {
  DIFFOPS_DISPATCH(BackwardOfImages<T>)(cpu, scene, grad, io);
}

template int64_t AntialiasScratch(const Cpu&, const Scene<float>&, const MeshOutputs<float>*);
template int64_t AntialiasScratch(const Cpu&, const Scene<double>&, const MeshOutputs<double>*);
template void AntialiasGrad(const Cpu&, const Scene<float>&, const float*,
                            const MeshOutputs<float>&);
template void AntialiasGrad(const Cpu&, const Scene<double>&, const double*,
                            const MeshOutputs<double>&);

}  // namespace diffops::render::antialias
#endif
