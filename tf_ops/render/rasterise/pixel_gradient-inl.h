// What one pixel gives the corners of its own face, for both devices: the interior term, and its
// half of each step to a neighbour on the same surface.
#if defined(DIFFOPS_RENDER_RASTERISE_PIXEL_GRADIENT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_RASTERISE_PIXEL_GRADIENT_INL_H_
#undef DIFFOPS_RENDER_RASTERISE_PIXEL_GRADIENT_INL_H_
#else
#define DIFFOPS_RENDER_RASTERISE_PIXEL_GRADIENT_INL_H_
#endif

#include "tf_ops/render/common/boundary-inl.h"
#include "tf_ops/render/rasterise/rasterise.h"

HWY_BEFORE_NAMESPACE();
namespace DIFFOPS_PER_TARGET(diffops::render::rasterise) {
using namespace DIFFOPS_PER_TARGET(diffops::render);

// How far the face extends towards the neighbour in a direction.
template <class V>
DIFFOPS_INLINE V ReachTowards(const Surface<V>& s, int direction) {
  const V(&slope)[3] = direction < 2 ? s.beta_x : s.beta_y;
  const V depth_slope = direction < 2 ? s.depth_x : s.depth_y;
  return (direction % 2 ? Reach<V>(s, slope[0], slope[1], slope[2], depth_slope)
                        : Reach<V>(s, -slope[0], -slope[1], -slope[2], -depth_slope))
      .InStep();
}

template <class V>
DIFFOPS_INLINE Profile<V> ProfileTowards(int direction, V depth, V depth_x, V depth_y, V reach,
                                         MaskOf<V> thin) {
  const V slope = direction < 2 ? depth_x : depth_y;
  return {depth, depth_x, depth_y, direction % 2 ? slope : -slope, reach, thin};
}

// The pixel at the other end of a step. Each member matters only where those above it hold.
template <class V>
struct Neighbour {
  MaskOf<V> in_image;
  MaskOf<V> counts;  // The step is not an earlier layer's.
  MaskOf<V> has_face;
  MaskOf<V> same_face, later_face;
  MaskOf<V> shares[3];  // Whether its face has the vertex of each of this pixel's corners.
  Profile<V> profile;
};

// The gradient to a fragment.
template <class V>
struct FragmentGrad {
  V weights[3], depth;
};

template <Source kSource, class V>
class PixelGradient {
  using M = MaskOf<V>;

 public:
  DIFFOPS_INLINE PixelGradient(const Surface<V>& s, const FragmentGrad<V>& grad)
      : s_(s), grad_(grad), interior_{V(1), V(1)} {}

  // Adds the step in one direction, or else returns that it needs PushBoundary. `w` are the
  // corners'. jump() is the loss of this pixel's colour, less that of the neighbour's.
  template <class Jump>
  DIFFOPS_INLINE M AddStep(int direction, const V (&w)[3], V reach, M thin, const Neighbour<V>& q,
                           Jump jump) {
    const int axis = direction / 2;
    const V sign(direction % 2 ? 1 : -1);
    const M active = q.in_image & q.counts, both = active & q.has_face, same = both & q.same_face;
    const M differs = both & (!same), &a = q.shares[0], &b = q.shares[1], &c = q.shares[2];
    const M welded = differs & Welded(reach, q.profile.reach, a | b | c, (a & b) | (c & (a | b)));
    const V gap = V(1) - (reach + q.profile.reach);

    M centred = (q.in_image & thin & (!same)) | (same & thin & q.profile.thin);
    centred = centred | (welded & q.profile.thin);
    if (const M gapped = welded & (gap > V(kJoin)) & (!centred); Any(gapped)) {
      centred = centred | (kSource == Source::kColors
                               ? gapped & HidesThinFace(axis, sign * reach, gap, w, q.shares)
                               : gapped);
    }
    M crease = welded, hard = active & (!q.has_face);
    if (const M loose = differs & (!welded); Any(loose)) {
      const BoundarySides<V> sides =
          Classify(ProfileTowards(direction, s_.depth, s_.depth_x, s_.depth_y, reach, thin),
                   q.profile, q.later_face, [] { return V(0) < V(0); });
      M smooth = sides.a.shared & (!sides.a.intersection);
      if (kSource == Source::kColors) smooth = smooth & sides.a.centred;
      centred = centred | (loose & sides.a.centred), crease = crease | (loose & smooth);
      hard = hard | (loose & (!smooth) & (!sides.b.owned));
    }
    interior_[axis] = interior_[axis] - Select(centred, V(0.5f), V(0));

    const V middle = Select(same, V(0.5f), MulAdd(V(0.5f), gap, reach)), t = Min(middle, reach);
    if constexpr (kSource == Source::kFragments) {
      // A shader may jump across any edge. This carries its jump from the centre to that edge.
      if (const M carried = crease & (!centred); Any(carried)) {
        const Ray<V> ray(s_, axis ? V(0) : sign, axis ? sign : V(0));
        const V growth = GrowthToBoundary(s_, ray, {middle, !carried, carried, !carried, !carried},
                                          grad_.weights, grad_.depth);
        pushes_.Add(axis, sign * growth, Select(carried, sign * t, V(0)));
      }
    } else {
      const M jumps = (centred & same) | (kSource == Source::kColors ? crease & centred : crease);
      if (Any(jumps)) {
        pushes_.Add(axis, Select(jumps, V(0.5f) * sign * jump(jumps), V(0)),
                    Select(jumps, sign * t, V(0)));
      }
    }
    return hard;
  }

  // Of a pixel to which no step was added, if not kHasSteps. That is the exact gradient.
  template <bool kHasSteps = true>
  DIFFOPS_INLINE CornerGradients<V> Total() const {
    V k[2] = {V(0), V(0)};
    if constexpr (kSource != Source::kShaded) {
      // The surface slides under the pixel.
      const V(&loss)[3] = grad_.weights;
      const V value = Weights<V>::Of(s_.beta).Blend(loss[0], loss[1], loss[2]);
      DIFFOPS_UNROLL
      for (int axis = 0; axis < 2; ++axis) {
        V slope = LossSlope(loss, value, s_.beta, axis ? s_.beta_y : s_.beta_x);
        if (kSource == Source::kFragments) {
          slope = MulAdd(grad_.depth, axis ? s_.depth_y : s_.depth_x, slope);
        }
        k[axis] =
            kHasSteps ? Select(interior_[axis] > V(0), -slope * interior_[axis], V(0)) : -slope;
      }
    }
    CornerGradients<V> gradients =
        kHasSteps ? pushes_.Total(s_, k[0], k[1]) : pushes_.PushAtCentre(s_, k[0], k[1]);
    DIFFOPS_UNROLL
    for (int i = 0; kSource == Source::kFragments && i < 3; ++i) {
      gradients.of[i][2] = s_.beta[i] * grad_.depth;
      gradients.of[i][3] = MulAdd(-s_.depth, gradients.of[i][2], gradients.of[i][3]);
    }
    return gradients;
  }

 private:
  // Whether the wedge between this face and the next, which share a vertex, is too narrow to hold
  // wide faces alone. It is `gap` across at the offset `end`, where the step leaves this face.
  DIFFOPS_INLINE M HidesThinFace(int axis, V end, V gap, const V (&w)[3],
                                 const M (&shares)[3]) const {
    V along(1);  // How far that is along the face's edge, from the shared vertex.
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      const V beta = MulAdd(axis ? s_.beta_y[i] : s_.beta_x[i], end, s_.beta[i]);
      along = along - Select(shares[i], beta * w[i], V(0));
    }
    return (gap < V(kThin) * along) & (Least(w) > V(0));
  }

  const Surface<V>& s_;
  const FragmentGrad<V>& grad_;
  V interior_[2];  // How much of the interior term the steps along each axis have left.
  AxisPushes<V> pushes_;
};

}  // namespace DIFFOPS_PER_TARGET(diffops::render::rasterise)
HWY_AFTER_NAMESPACE();

#endif
