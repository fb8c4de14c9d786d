// The gradient to vertices and colours on the CPU.
#include "tf_ops/core/simd.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/rasterise/mesh_grad_cpu.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/rasterise/face_lanes-inl.h"
#include "tf_ops/rasterise/partial_sums.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::HWY_NAMESPACE {
namespace {

// Adds the gradient of some rows of one image. kChannels is 0 if not known at compile time.
//
// Pairs of neighbouring pixels with different faces wait in a queue until they fill a vector. Most
// prove to be welded; the rest wait in a second queue for the full treatment.
template <class T, Source kSource, int kChannels>
class ImageGradient {
  using V = Lanes<T>;
  static constexpr int kCount = V::kCount;

 public:
  ImageGradient(const Scene<T>& scene, const MeshGradients<T>& io, const Centres<T>& centres,
                int64_t image, T* vertex_sums, T* color_sums)
      : scene_(scene),
        mesh_(scene.MeshOf(image)),
        centres_(centres),
        io_(io),
        first_pixel_(image * scene.pixels()),
        grad_(io.pixels + first_pixel_ * channels()),
        background_(scene.background[image]),
        vertex_sums_(vertex_sums),
        color_sums_(color_sums) {}

  void AddRows(int begin, int end) {
    int rows[2][kMaxImageSide + 2 * kCount];
    ReadRow(begin, rows[begin % 2]);
    for (int y = begin; y < end; ++y) {
      const int* row = rows[y % 2];
      int* below = rows[(y + 1) % 2];
      ReadRow(std::min(y + 1, scene_.height - 1), below);
      for (int x = 0; x < scene_.width; x += kCount) {
        if (LanesHolding<T>(row + x, kNoFace) != kEveryLane<T>) AddInterior(row + x, x, y);
        if (kSource == Source::kSlopes || !io_.edges) continue;
        ForEachBit(EqualLanes<T>(row + x, below + x) ^ kEveryLane<T>,
                   [&](int i) HWY_ATTR { AddPair(x + i, y, 0, 1, row[x + i], below[x + i]); });
        ForEachBit(EqualLanes<T>(row + x, row + x + 1) ^ kEveryLane<T>, [&](int i) HWY_ATTR {
          if (x + i + 1 < scene_.width) AddPair(x + i, y, 1, 0, row[x + i], row[x + i + 1]);
        });
      }
    }
  }

  void Finish() {
    if (pairs_.count) DropWelded();
    if (boundaries_.count) AddBoundaries();
  }

 private:
  // Pixel a is at (x, y) and shows a face. Pixel b is one step (dx, dy) away, and may show none.
  struct Pairs {
    int count = 0;
    int x[kCount], y[kCount], dx[kCount], dy[kCount], a[kCount], b[kCount];

    // Returns whether the queue is now full.
    DIFFOPS_INLINE bool Append(int x, int y, int dx, int dy, int a, int b) {
      const int i = count++;
      this->x[i] = x, this->y[i] = y, this->dx[i] = dx, this->dy[i] = dy;
      this->a[i] = a, this->b[i] = b;
      return count == kCount;
    }

    // Blanks the unused lanes, and empties the queue for the next Append.
    DIFFOPS_INLINE const Pairs& Drain() {
      while (count < kCount) Append(0, 0, 0, 0, kNoFace, kNoFace);
      count = 0;
      return *this;
    }
  };

  // One pixel of each pair, looking towards the other.
  struct Side {
    FaceLanes<T> faces;
    Surface<V> surface;
    Ray<V> ray;

    DIFFOPS_INLINE Side(const ImageGradient& image, const Pairs& pairs, bool is_b)
        : faces(image.mesh_, is_b ? pairs.b : pairs.a),
          surface(image.SurfaceAt(faces, Centre(image.centres_.x, pairs.x, pairs.dx, is_b),
                                  Centre(image.centres_.y, pairs.y, pairs.dy, is_b))),
          ray(surface, Step(pairs.dx, is_b), Step(pairs.dy, is_b)) {}

    DIFFOPS_INLINE static V Centre(const std::vector<T>& centres, const int* at, const int* step,
                                   bool is_b) {
      T values[kCount];
      for (int i = 0; i < kCount; ++i) values[i] = centres[at[i] + (is_b ? step[i] : 0)];
      return V::Load(values);
    }

    DIFFOPS_INLINE static V Step(const int* step, bool is_b) {
      T values[kCount];
      for (int i = 0; i < kCount; ++i) values[i] = is_b ? -step[i] : step[i];
      return V::Load(values);
    }
  };

  // Of the incoming gradient.
  DIFFOPS_INLINE int64_t channels() const { return kChannels ? kChannels : scene_.channels; }
  DIFFOPS_INLINE int64_t Pixel(int x, int y) const { return int64_t{y} * scene_.width + x; }

  DIFFOPS_INLINE Surface<V> SurfaceAt(const FaceLanes<T>& faces, V X, V Y) const {
    return {faces.corners, X, Y, V(centres_.step_x), V(centres_.step_y)};
  }

  void ReadRow(int y, int* faces) const {
    ReadFaceRow(scene_, io_.face_ids + first_pixel_ + Pixel(0, y), faces);
  }

  DIFFOPS_INLINE T DotGrad(int64_t pixel, const T* color) const {
    return DotChannels(grad_ + pixel * channels(), color, channels());
  }

  // value(lane) in the given lanes, and 0 in the others.
  template <class Value>
  DIFFOPS_INLINE static V Gather(uint32_t lanes, Value value) {
    T values[kCount] = {};
    ForEachBit(lanes, [&](int lane) HWY_ATTR { values[lane] = value(lane); });
    return V::Load(values);
  }

  // Each corner's colour dotted with grad_of(lane).
  template <class GradOf>
  DIFFOPS_INLINE void Shades(const FaceLanes<T>& faces, GradOf grad_of, V (&shade)[3]) const {
    T values[3][kCount] = {};
    ForEachBit(faces.valid, [&](int lane) HWY_ATTR {
      for (int i = 0; i < 3; ++i) {
        values[i][lane] = grad_of(lane, mesh_.colors + faces.Row(i, lane, channels()));
      }
    });
    for (int i = 0; i < 3; ++i) shade[i] = V::Load(values[i]);
  }

  void AddInterior(const int* ids, int x, int y) {
    if constexpr (kSource == Source::kColors) {
      AddColorInterior(ids, x, y);
    } else if constexpr (kSource != Source::kShaded) {
      const FaceLanes<T> faces(mesh_, ids);
      const CornerGradients<V> gradients = FragmentInterior(faces, x, y);
      faces.uniform ? AddSumOfLanes(faces, gradients)
                    : faces.AddToVertices(gradients, faces.valid, vertex_sums_);
    }
  }

  DIFFOPS_INLINE CornerGradients<V> FragmentInterior(const FaceLanes<T>& faces, int x,
                                                     int y) const {
    const Surface<V> surface = centres_.SurfaceAt(faces.corners, x, y);
    const int count = std::min(kCount, scene_.width - x);
    const T* from = grad_ + Pixel(x, y) * kChannels;
    HWY_ALIGN T padded[kCount * kChannels];
    if (count < kCount) {
      std::fill(std::copy_n(from, count * kChannels, padded), std::end(padded), T(0));
      from = padded;
    }
    const typename V::Tag d;
    V grad[2][3];
    if constexpr (kSource == Source::kSlopes) {
      const hn::RebindToSigned<decltype(d)> offsets;
      for (int i = 0; i < 6; ++i) {
        grad[i / 3][i % 3] =
            hn::GatherIndex(d, from + i, hn::Mul(hn::Iota(offsets, 0), hn::Set(offsets, 6)));
      }
      return SlopesGradient(surface, grad[0], grad[1]);
    } else {
      hn::LoadInterleaved3(d, from, grad[0][0].raw, grad[0][1].raw, grad[0][2].raw);
      CornerGradients<V> gradients = InteriorGradient(surface, grad[0]);
      const V grad_depth = hn::LoadN(d, io_.depths + first_pixel_ + Pixel(x, y), count);
      if (Any(!(grad_depth == V(0)))) PushDepth(surface, grad_depth, gradients);
      return gradients;
    }
  }

  // For lanes that hold one face, and would otherwise queue to add to the same three vertices.
  DIFFOPS_INLINE void AddSumOfLanes(const FaceLanes<T>& faces,
                                    const CornerGradients<V>& gradients) {
    for (int i = 0; i < 3; ++i) {
      for (int k = 0; k < 4; ++k) {
        if (k == 2 && kSource != Source::kFragments) continue;
        vertex_sums_[faces.Row(i, 0, 4) + k] += gradients.of[i][k].Sum();
      }
    }
  }

  void AddColorInterior(const int* ids, int x, int y) {
    const FaceLanes<T> faces(mesh_, ids);
    const Surface<V> surface = centres_.SurfaceAt(faces.corners, x, y);
    const auto [b1, b2] = Weights<V>::Of(surface.beta);
    const V weights[3] = {V(1) - b1 - b2, b1, b2};
    const T* grad = grad_ + Pixel(x, y) * channels();
    if (faces.uniform && kChannels) return AddInteriorOfOneFace(faces, surface, weights, grad);

    V shade[3];
    Shades(
        faces,
        [&](int lane, const T* color) HWY_ATTR { return DotGrad(Pixel(x + lane, y), color); },
        shade);
    faces.AddToVertices(InteriorGradient(surface, shade), faces.valid, vertex_sums_);
    T weight[3][kCount];
    for (int i = 0; i < 3; ++i) weights[i].Store(weight[i]);
    ForEachBit(faces.valid, [&](int lane) HWY_ATTR {
      const T* __restrict from = grad + lane * channels();
      for (int i = 0; i < 3; ++i) {
        T* __restrict to = color_sums_ + faces.Row(i, lane, channels());
        for (int c = 0; c < channels(); ++c) to[c] += weight[i][lane] * from[c];
      }
    });
  }

  DIFFOPS_INLINE void AddInteriorOfOneFace(const FaceLanes<T>& faces, const Surface<V>& surface,
                                           const V (&weights)[3], const T* grad) {
    const typename V::Tag d;
    V g[4], shade[3] = {V(0), V(0), V(0)};
    if (kChannels == 1) g[0] = V::Load(grad);
    if (kChannels == 3) hn::LoadInterleaved3(d, grad, g[0].raw, g[1].raw, g[2].raw);
    if (kChannels == 4) hn::LoadInterleaved4(d, grad, g[0].raw, g[1].raw, g[2].raw, g[3].raw);
    for (int i = 0; i < 3; ++i) {
      const int64_t row = faces.Row(i, 0, kChannels);
      for (int c = 0; c < kChannels; ++c) {
        shade[i] = MulAdd(g[c], V(mesh_.colors[row + c]), shade[i]);
        color_sums_[row + c] += (weights[i] * g[c]).Sum();
      }
    }
    AddSumOfLanes(faces, InteriorGradient(surface, shade));
  }

  DIFFOPS_INLINE void AddPair(int x, int y, int dx, int dy, int a, int b) {
    if (kSource != Source::kColors &&
        !io_.Counts(first_pixel_ + Pixel(x, y), first_pixel_ + Pixel(x + dx, y + dy), dy)) {
      return;
    }
    if (a == kNoFace) return AddBoundary(x + dx, y + dy, -dx, -dy, b, a);
    if (b == kNoFace) return AddBoundary(x, y, dx, dy, a, b);
    if (pairs_.Append(x, y, dx, dy, a, b)) DropWelded();
  }

  DIFFOPS_INLINE void AddBoundary(int x, int y, int dx, int dy, int a, int b) {
    if (boundaries_.Append(x, y, dx, dy, a, b)) AddBoundaries();
  }

  HWY_NOINLINE void DropWelded() {
    const Pairs& pairs = pairs_.Drain();
    const Side a(*this, pairs, false), b(*this, pairs, true);
    const Mask<T> welded = a.faces.WeldedTo(b.faces, a.ray.reach, b.ray.reach);
    ForEachBit(a.faces.valid & ~welded.Bits(), [&](int i) HWY_ATTR {
      AddBoundary(pairs.x[i], pairs.y[i], pairs.dx[i], pairs.dy[i], pairs.a[i], pairs.b[i]);
    });
  }

  HWY_NOINLINE void AddBoundaries() {
    const Pairs& pairs = boundaries_.Drain();
    const Side a(*this, pairs, false), b(*this, pairs, true);
    const Mask<T> both = Mask<T>::FromBits(b.faces.valid);
    uint32_t a_is_earlier = 0;
    int64_t at_a[kCount], at_b[kCount];
    for (int i = 0; i < kCount; ++i) {
      a_is_earlier |= uint32_t{pairs.a[i] < pairs.b[i]} << i;
      at_a[i] = Pixel(pairs.x[i], pairs.y[i]);
      at_b[i] = Pixel(pairs.x[i] + pairs.dx[i], pairs.y[i] + pairs.dy[i]);
    }
    BoundarySides<V> sides =
        Classify(a.ray, b.ray, Mask<T>::FromBits(a_is_earlier),
                 [&]() HWY_ATTR { return ShareAPosition(a.faces.corners, b.faces.corners); });
    sides.a = {Select(both, sides.a.t, a.ray.reach), sides.a.owned | (!both), sides.a.shared & both,
               sides.a.intersection & both};

    const V jump = Jump(a, b, sides, at_a, at_b);
    PushSide(a, b, sides.a, jump);
    PushSide(b, a, sides.b, -jump);
  }

  // How much the loss grows as each boundary moves one pixel from a towards b.
  DIFFOPS_INLINE V Jump(const Side& a, const Side& b, const BoundarySides<V>& sides,
                        const int64_t* at_a, const int64_t* at_b) const {
    const Mask<T> both = Mask<T>::FromBits(b.faces.valid);
    const auto with_mean_grad = [&](int i, const T* color) HWY_ATTR {
      return T(0.5) * (DotGrad(at_a[i], color) + DotGrad(at_b[i], color));
    };
    const auto background = [&](int64_t pixel) { return background_ + pixel * channels(); };
    if constexpr (kSource == Source::kColors) {
      V shade_a[3], shade_b[3];
      Shades(a.faces, with_mean_grad, shade_a);
      Shades(b.faces, with_mean_grad, shade_b);
      const V behind = Gather(a.faces.valid & ~b.faces.valid, [&](int i) HWY_ATTR {
        return T(0.5) *
               (DotGrad(at_a[i], background(at_a[i])) + DotGrad(at_b[i], background(at_b[i])));
      });
      return ShadeAtBoundary(a.surface, a.ray, sides.a, shade_a) -
             Select(both, ShadeAtBoundary(b.surface, b.ray, sides.b, shade_b), behind);
    } else if constexpr (kSource == Source::kShaded) {
      return Gather(a.faces.valid, [&](int i) HWY_ATTR {
        return with_mean_grad(i, background(at_a[i])) - with_mean_grad(i, background(at_b[i]));
      });
    } else {
      const auto growth = [&](const Side& side, const Boundary<V>& boundary,
                              const int64_t* at) HWY_ATTR {
        V grad[3];
        for (int k = 0; k < 3; ++k) {
          grad[k] = Gather(side.faces.valid, [&](int i) { return grad_[3 * at[i] + k]; });
        }
        const V grad_depth =
            Gather(side.faces.valid, [&](int i) { return io_.depths[first_pixel_ + at[i]]; });
        return GrowthToBoundary(side.surface, side.ray, boundary, grad, grad_depth);
      };
      return growth(a, sides.a, at_a) - Select(both, growth(b, sides.b, at_b), V(0));
    }
  }

  DIFFOPS_INLINE void PushSide(const Side& side, const Side& other, const Boundary<V>& boundary,
                               V jump) {
    CornerGradients<V> gradients;
    PushBoundary(side.surface, side.ray, boundary, jump, other.surface.depth_x,
                 other.surface.depth_y, gradients);
    side.faces.AddToVertices(
        gradients, (boundary.owned | boundary.shared).Bits() & side.faces.valid, vertex_sums_);
  }

  const Scene<T>& scene_;
  const Mesh<T> mesh_;
  const Centres<T>& centres_;
  const MeshGradients<T>& io_;
  const int64_t first_pixel_;
  const T *const grad_, *const background_;
  T *const vertex_sums_, *const color_sums_;
  Pairs pairs_, boundaries_;
};

template <class T, Source kSource, int kChannels>
void SumImages(const Cpu& cpu, const Scene<T>& scene, const MeshGradients<T>& io) {
  Arena arena(cpu.scratch);
  const PartialSums<T> sums(scene, io, arena);
  const Centres<T> centres(scene);
  sums.Run(cpu, [&](int64_t image, int part, T* vertex_sums, T* color_sums) {
    ImageGradient<T, kSource, kChannels> gradient(scene, io, centres, image, vertex_sums,
                                                  color_sums);
    sums.ForEachBand(part, scene.height, [&](int begin, int end) { gradient.AddRows(begin, end); });
    gradient.Finish();
  });
}

template <class T>
void MeshGradOfImages(const Cpu& cpu, const Scene<T>& scene, const MeshGradients<T>& io) {
  switch (io.source) {
    case Source::kColors:
      return WithConstant<1, 3, 4>(scene.channels, [&](auto known) {
        SumImages<T, Source::kColors, known>(cpu, scene, io);
      });
    case Source::kFragments:
      return SumImages<T, Source::kFragments, 3>(cpu, scene, io);
    case Source::kSlopes:
      return SumImages<T, Source::kSlopes, 6>(cpu, scene, io);
    case Source::kShaded:
      return SumImages<T, Source::kShaded, 0>(cpu, scene, io);
  }
}

}  // namespace
}  // namespace diffops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops {

template <class T>
int64_t MeshGradScratch(const Cpu&, const Scene<T>& scene, const MeshOutputs<T>& io) {
  Arena arena(nullptr);
  PartialSums<T>(scene, io, arena);
  return arena.bytes();
}

template <class T>
void MeshGrad(const Cpu& cpu, const Scene<T>& scene, const MeshGradients<T>& io) {
  DIFFOPS_DISPATCH(MeshGradOfImages<T>)(cpu, scene, io);
}

template int64_t MeshGradScratch(const Cpu&, const Scene<float>&, const MeshOutputs<float>&);
template int64_t MeshGradScratch(const Cpu&, const Scene<double>&, const MeshOutputs<double>&);
template void MeshGrad(const Cpu&, const Scene<float>&, const MeshGradients<float>&);
template void MeshGrad(const Cpu&, const Scene<double>&, const MeshGradients<double>&);

}  // namespace diffops
#endif
