// The boundaries that need both faces in full, on the CPU. They wait until they fill a vector.
#if defined(DIFFOPS_RENDER_RASTERISE_CPU_BOUNDARIES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_RASTERISE_CPU_BOUNDARIES_INL_H_
#undef DIFFOPS_RENDER_RASTERISE_CPU_BOUNDARIES_INL_H_
#else
#define DIFFOPS_RENDER_RASTERISE_CPU_BOUNDARIES_INL_H_
#endif

#include "tf_ops/render/rasterise/cpu/image_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::render::rasterise::HWY_NAMESPACE {

template <class T, Source kSource, int kChannels>
class Boundaries {
  using V = Lanes<T>;
  using Image = ImageLanes<T, kSource, kChannels>;
  static constexpr int kCount = V::kCount;

 public:
  explicit Boundaries(const Image& image) : image_(image) {}

  // Adds the side of the pixel at (x, y), which shows `face`. Its neighbour may show none.
  DIFFOPS_INLINE void Add(int x, int y, int direction, int face, int other_face) {
    x_[count_] = x, y_[count_] = y, directions_[count_] = direction;
    faces_[0][count_] = face, faces_[1][count_] = other_face;
    if (++count_ == kCount) Flush();
  }

  HWY_NOINLINE void Flush() {
    if (count_ == 0) return;
    for (int i = count_; i < kCount; ++i) {
      x_[i] = x_[0], y_[i] = y_[0], directions_[i] = directions_[0];
      faces_[0][i] = faces_[1][i] = kNoFace;
    }
    count_ = 0;
    const Side a(*this, false), b(*this, true);
    const Mask<T> both = Mask<T>::FromBits(b.faces.valid);
    uint32_t a_is_earlier = 0;
    for (int i = 0; i < kCount; ++i) a_is_earlier |= uint32_t{faces_[0][i] < faces_[1][i]} << i;
    const BoundarySides<V> sides =
        Classify<V>(a.ray, b.ray, Mask<T>::FromBits(a_is_earlier),
                    [&]() HWY_ATTR { return ShareAPosition(a.faces.corners, b.faces.corners); });
    const Boundary<V> own = {Select(both, sides.a.t, a.ray.reach), sides.a.owned | (!both),
                             sides.a.shared & both, sides.a.intersection & both,
                             (sides.a.centred & both) | a.ray.thin};
    CornerGradients<V> gradients;
    PushBoundary(a.surface, a.ray, own, Jump(a, own, b, sides.b), b.surface.depth_x,
                 b.surface.depth_y, gradients);
    a.faces.AddToVertices(gradients, (own.owned | own.shared).Bits() & a.faces.valid, image_.sums);
  }

 private:
  // One pixel of each step, looking towards the other.
  struct Side {
    FaceLanes<T> faces;
    int64_t at[kCount];
    V step[2];
    Surface<V> surface;
    Ray<V> ray;

    DIFFOPS_INLINE Side(const Boundaries& queue, bool is_other)
        : faces(queue.image_.mesh, queue.faces_[is_other]),
          surface(Place(queue, is_other)),
          ray(surface, step[0], step[1], queue.image_.Thin(surface, faces)) {}

    // Fills `at` and `step` too.
    DIFFOPS_INLINE Surface<V> Place(const Boundaries& queue, bool is_other) {
      const Centres<T>& centres = queue.image_.centres;
      T X[kCount], Y[kCount], along_x[kCount], along_y[kCount];
      for (int i = 0; i < kCount; ++i) {
        const int dx = StepX(queue.directions_[i]), dy = StepY(queue.directions_[i]);
        const int x = queue.x_[i] + (is_other ? dx : 0), y = queue.y_[i] + (is_other ? dy : 0);
        at[i] = queue.image_.Pixel(x, y), X[i] = centres.x[x], Y[i] = centres.y[y];
        along_x[i] = is_other ? -dx : dx, along_y[i] = is_other ? -dy : dy;
      }
      step[0] = V::Load(along_x), step[1] = V::Load(along_y);
      return {faces.corners, V::Load(X), V::Load(Y), V(centres.step_x), V(centres.step_y)};
    }
  };

  // How much the loss grows as each boundary moves one pixel from a towards b.
  DIFFOPS_INLINE V Jump(const Side& a, const Boundary<V>& own, const Side& b,
                        const Boundary<V>& other) const {
    const Image& image = image_;
    const Mask<T> both = Mask<T>::FromBits(b.faces.valid);
    if constexpr (kSource == Source::kColors) {
      const auto with_mean_grad = [&](int i, const T* color) HWY_ATTR {
        return T(0.5) * (image.DotGrad(a.at[i], color) + image.DotGrad(b.at[i], color));
      };
      V loss_a[3], loss_b[3];
      image.CornerLosses(a.faces, b.faces.valid, with_mean_grad, loss_a);
      image.CornerLosses(b.faces, b.faces.valid, with_mean_grad, loss_b);
      T alone[4][kCount] = {};
      ForEachBit(a.faces.valid & ~b.faces.valid, [&](int i) HWY_ATTR {
        const SilhouetteLosses<T> losses(
            image.mesh.colors, {a.faces.index[0][i], a.faces.index[1][i], a.faces.index[2][i]},
            image.grad, image.scene.background[image.number], a.at[i], b.at[i], image.channels());
        for (int k = 0; k < 3; ++k) alone[k][i] = losses.corners[k];
        alone[3][i] = losses.background;
      });
      for (int k = 0; k < 3; ++k) loss_a[k] = loss_a[k] + V::Load(alone[k]);
      return LossAtBoundary(a.surface, a.ray, own, loss_a) -
             Select(both, LossAtBoundary(b.surface, b.ray, other, loss_b), V::Load(alone[3]));
    } else if constexpr (kSource == Source::kShaded) {
      return GatherLanes<T>(a.faces.valid, [&](int i) HWY_ATTR {
        return ShadedJump(image.io.shading, image.number, image.grad, a.at[i], b.at[i],
                          directions_[i], image.channels());
      });
    } else {
      const auto growth = [&](const Side& side, const Boundary<V>& boundary) HWY_ATTR {
        const auto gather = [&](const T* from, int stride) HWY_ATTR {
          return GatherLanes<T>(side.faces.valid, [&](int i) { return from[stride * side.at[i]]; });
        };
        const V grad[3] = {gather(image.grad, 3), gather(image.grad + 1, 3),
                           gather(image.grad + 2, 3)};
        return GrowthToBoundary(side.surface, side.ray, boundary, grad,
                                gather(image.io.depths + image.first_pixel, 1));
      };
      return growth(a, own) - Select(both, growth(b, other), V(0));
    }
  }

  const Image& image_;
  int count_ = 0, x_[kCount], y_[kCount], directions_[kCount], faces_[2][kCount];
};

}  // namespace diffops::render::rasterise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
