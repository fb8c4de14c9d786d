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

#include "tf_ops/rasterise/gradient_formulas.h"

// Adds the gradient of some rows of one image. kChannels is 0 if not known at compile time.
//
// Pairs of neighbouring pixels with different faces wait in a queue until they fill a vector. Most
// prove to be welded; the rest wait in a second queue for the full treatment.
template <class T, int kChannels>
class ImageGradient {
  using V = Lanes<T>;
  static constexpr int kCount = V::kCount;

 public:
  ImageGradient(const Scene<T>& scene, const MeshGradients<T>& io, const Centres<T>& centres,
                int64_t image, T* vertex_sums, T* color_sums)
      : scene_(scene),
        mesh_(scene.MeshOf(image)),
        centres_(centres),
        face_ids_(io.face_ids + image * scene.pixels()),
        grad_(io.pixels + image * scene.pixels() * scene.channels),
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

  DIFFOPS_INLINE int64_t channels() const { return kChannels ? kChannels : scene_.channels; }
  DIFFOPS_INLINE int64_t Offset(int x, int y) const {
    return (int64_t{y} * scene_.width + x) * channels();
  }

  DIFFOPS_INLINE Surface<V> SurfaceAt(const FaceLanes<T>& faces, V X, V Y) const {
    return {faces.corners, X, Y, V(T(2) / scene_.width), V(T(-2) / scene_.height)};
  }

  void ReadRow(int y, int* __restrict faces) const {
    const Scene<T> scene = scene_;
    const FaceId* __restrict from = face_ids_ + int64_t{y} * scene.width;
    for (int x = 0; x < scene.width; ++x) faces[x] = scene.Checked(from[x]);
    std::fill_n(faces + scene.width, kCount + 1, kNoFace);
  }

  DIFFOPS_INLINE T DotChannels(const T* a, const T* b) const {
    T sum = 0;
    int64_t c = 0;
    if (!kChannels && channels() >= kCount) {
      V sums(0);
      for (; c + kCount <= channels(); c += kCount)
        sums = MulAdd(V::Load(a + c), V::Load(b + c), sums);
      sum = sums.Sum();
    }
    for (; c < channels(); ++c) sum += a[c] * b[c];
    return sum;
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

  DIFFOPS_INLINE void AddToVertices(const FaceLanes<T>& faces, const CornerGradients<V>& gradients,
                                    uint32_t lanes) {
    HWY_ALIGN T staged[3][kCount][4];
    for (int i = 0; i < 3; ++i) {
      const auto& of = gradients.of[i];
      hn::StoreInterleaved4(of[0].raw, of[1].raw, of[2].raw, of[3].raw, typename V::Tag(),
                            staged[i][0]);
    }
    ForEachBit(lanes, [&](int lane) HWY_ATTR {
      for (int i = 0; i < 3; ++i) {
        const hn::CappedTag<T, 4> d;
        T* to = vertex_sums_ + faces.Row(i, lane, 4);
        for (size_t k = 0; k < 4; k += hn::Lanes(d)) {
          hn::StoreU(hn::Add(hn::LoadU(d, to + k), hn::Load(d, staged[i][lane] + k)), d, to + k);
        }
      }
    });
  }

  void AddInterior(const int* ids, int x, int y) {
    const FaceLanes<T> faces(mesh_, ids);
    const Surface<V> surface = SurfaceAt(faces, V::Load(&centres_.x[x]), V(centres_.y[y]));
    const auto [b1, b2] = Weights<V>::Of(surface.beta);
    const V weights[3] = {V(1) - b1 - b2, b1, b2};
    const T* grad = grad_ + Offset(x, y);
    if (faces.uniform && kChannels) return AddInteriorOfOneFace(faces, surface, weights, grad);

    V shade[3];
    Shades(
        faces,
        [&](int lane, const T* color)
            HWY_ATTR { return DotChannels(grad + lane * channels(), color); },
        shade);
    AddToVertices(faces, InteriorGradient(surface, shade), faces.valid);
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

  // Sums across the lanes, which would otherwise queue to add to the same three vertices.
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
    const CornerGradients<V> gradients = InteriorGradient(surface, shade);
    for (int i = 0; i < 3; ++i) {
      for (const int k : {0, 1, 3})
        vertex_sums_[faces.Row(i, 0, 4) + k] += gradients.of[i][k].Sum();
    }
  }

  DIFFOPS_INLINE void AddPair(int x, int y, int dx, int dy, int a, int b) {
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
    uint32_t one = 0, two = 0;  // Lanes with at least that many vertices in common.
    for (int n = 0; n < 9; ++n) {
      const uint32_t equal = EqualLanes<T>(a.faces.index[n / 3], b.faces.index[n % 3]);
      two |= one & equal;
      one |= equal;
    }
    const Mask<T> welded =
        Welded(a.ray.reach, b.ray.reach, Mask<T>::FromBits(one), Mask<T>::FromBits(two));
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
      at_a[i] = Offset(pairs.x[i], pairs.y[i]);
      at_b[i] = Offset(pairs.x[i] + pairs.dx[i], pairs.y[i] + pairs.dy[i]);
    }
    BoundarySides<V> sides =
        Classify(a.ray, b.ray, Mask<T>::FromBits(a_is_earlier),
                 [&]() HWY_ATTR { return ShareAPosition(a.faces.corners, b.faces.corners); });
    sides.a = {Select(both, sides.a.t, a.ray.reach), sides.a.owned | (!both), sides.a.shared & both,
               sides.a.intersection & both};

    const auto with_mean_grad = [&](int i, const T* color) HWY_ATTR {
      return T(0.5) * (DotChannels(grad_ + at_a[i], color) + DotChannels(grad_ + at_b[i], color));
    };
    V shade_a[3], shade_b[3];
    Shades(a.faces, with_mean_grad, shade_a);
    Shades(b.faces, with_mean_grad, shade_b);
    T behind[kCount] = {};
    ForEachBit(a.faces.valid & ~b.faces.valid, [&](int i) HWY_ATTR {
      behind[i] = T(0.5) * (DotChannels(grad_ + at_a[i], background_ + at_a[i]) +
                            DotChannels(grad_ + at_b[i], background_ + at_b[i]));
    });
    const V jump =
        ShadeAtBoundary(a.surface, a.ray, sides.a, shade_a) -
        Select(both, ShadeAtBoundary(b.surface, b.ray, sides.b, shade_b), V::Load(behind));
    PushSide(a, b, sides.a, jump);
    PushSide(b, a, sides.b, -jump);
  }

  DIFFOPS_INLINE void PushSide(const Side& side, const Side& other, const Boundary<V>& boundary,
                               V jump) {
    CornerGradients<V> gradients;
    PushBoundary(side.surface, side.ray, boundary, jump, other.surface.depth_x,
                 other.surface.depth_y, gradients);
    AddToVertices(side.faces, gradients,
                  (boundary.owned | boundary.shared).Bits() & side.faces.valid);
  }

  const Scene<T>& scene_;
  const Mesh<T> mesh_;
  const Centres<T>& centres_;
  const FaceId* const face_ids_;
  const T *const grad_, *const background_;
  T *const vertex_sums_, *const color_sums_;
  Pairs pairs_, boundaries_;
};

template <class T>
void MeshGradOfImages(const Cpu& cpu, const Scene<T>& scene, const MeshGradients<T>& io) {
  Arena arena(cpu.scratch);
  const PartialSums<T> sums(scene, io, arena);
  const Centres<T> centres(scene);
  WithConstant<1, 3, 4>(scene.channels, [&](auto known) {
    sums.Run(cpu, [&](int64_t image, int part, T* vertex_sums, T* color_sums) {
      ImageGradient<T, known> gradient(scene, io, centres, image, vertex_sums, color_sums);
      for (int y = part * kBandHeight; y < scene.height; y += sums.parts() * kBandHeight) {
        gradient.AddRows(y, std::min(y + kBandHeight, scene.height));
      }
      gradient.Finish();
    });
  });
}

}  // namespace
}  // namespace diffops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops {

template <class T>
int64_t MeshGradScratch(const Cpu&, const Scene<T>& scene, const MeshGradients<T>& io) {
  Arena arena(nullptr);
  if (scene.batch > 0) PartialSums<T>(scene, io, arena);
  return arena.bytes();
}

template <class T>
void MeshGrad(const Cpu& cpu, const Scene<T>& scene, const MeshGradients<T>& io) {
  if (scene.batch > 0) return DIFFOPS_DISPATCH(MeshGradOfImages<T>)(cpu, scene, io);
  std::fill_n(io.vertices, io.vertex_elements, 0);
  std::fill_n(io.colors, io.color_elements, 0);
}

template int64_t MeshGradScratch(const Cpu&, const Scene<float>&, const MeshGradients<float>&);
template int64_t MeshGradScratch(const Cpu&, const Scene<double>&, const MeshGradients<double>&);
template void MeshGrad(const Cpu&, const Scene<float>&, const MeshGradients<float>&);
template void MeshGrad(const Cpu&, const Scene<double>&, const MeshGradients<double>&);

}  // namespace diffops
#endif
