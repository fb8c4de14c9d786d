// What a pixel learns from the faces at its four neighbours, for both devices: the exact share
// beyond a crease or an intersection, where to look for an occlusion, and whether it is crowded.
#if defined(DIFFOPS_RENDER_SMOOTH_BORDERS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_SMOOTH_BORDERS_INL_H_
#undef DIFFOPS_RENDER_SMOOTH_BORDERS_INL_H_
#else
#define DIFFOPS_RENDER_SMOOTH_BORDERS_INL_H_
#endif

#include "tf_ops/render/common/boundary-inl.h"
#include "tf_ops/render/smooth/crowds-inl.h"

HWY_BEFORE_NAMESPACE();
namespace DIFFOPS_PER_TARGET(diffops::render::smooth) {
using namespace DIFFOPS_PER_TARGET(diffops::render);

// A pixel is crowded if this much of it lies between its face and a neighbour's, along a step, and
// those are apart or their Turn is over this part of their steepness.
constexpr double kCrowdedGap = 0.05, kCrowdedAngle = 0.4;

// The part of a pixel beyond a line that crosses a step at `t`, and whose normal is (along,
// across). It is 0 if the line is the other axis's to count.
template <class V>
DIFFOPS_INLINE V AreaBeyond(V t, V along, V across, bool wins_ties) {
  along = Abs(along), across = Abs(across);
  const V tilt = across * Reciprocal(along), corner = Max(MulAdd(V(0.5f), tilt, V(0.5f) - t), V(0));
  const V area = Select(corner < tilt, V(0.5f) * corner * corner * Reciprocal(tilt), V(0.5f) - t);
  const auto counts = (wins_ties ? along >= across : along > across) & (area > V(0));
  return Select(counts, Min(area, V(0.5f)), V(0));
}

template <class V>
struct Borders {
  using M = MaskOf<V>;
  V shares[kDirections], flags[kDirections];
  // Of the deepest occlusion.
  V partner, gap, depth, depth_x, depth_y;
  M hidden;
  M crowded;

  DIFFOPS_INLINE Borders()
      : partner(-1),
        gap(-1),
        depth(0),
        depth_x(0),
        depth_y(0),
        hidden(V(0) < V(0)),
        crowded(hidden) {
    DIFFOPS_UNROLL
    for (int d = 0; d < kDirections; ++d) shares[d] = flags[d] = V(0);
  }

  DIFFOPS_INLINE void SetApart(int direction, M apart) {
    flags[direction] = Select(apart, V(Shares::kApart), flags[direction]);
  }

  // For the lanes whose neighbour shows another face. welded(reach, reach) is as Welded.
  template <class IsWelded, class Lazy>
  DIFFOPS_INLINE void Add(int direction, M differs, const Surface<V>& own, M own_thin,
                          const Surface<V>& other, M other_thin, M is_earlier, IsWelded welded,
                          Lazy share_a_position) {
    const V dx(StepX(direction)), dy(StepY(direction));
    const Ray<V> a(own, dx, dy, own_thin), b(other, -dx, -dy, other_thin);
    V t = V(0.5f) * (a.reach + (V(1) - b.reach)), normal_x(0), normal_y(0), least(3);
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      const V end = UntilZero(own.beta[i], a.beta_slope[i]);
      normal_x = Select(end < least, own.beta_x[i], normal_x);
      normal_y = Select(end < least, own.beta_y[i], normal_y), least = Min(least, end);
    }
    M exact = differs;
    if (const M loose = differs & (!welded(a.reach, b.reach)); Any(loose)) {
      const Boundary<V> boundary = Classify<V>(a, b, is_earlier, share_a_position).a;
      const M crosses = loose & boundary.intersection, occludes = loose & (!boundary.shared);
      t = Select(crosses, boundary.t, t);
      normal_x = Select(crosses, own.depth_x - other.depth_x, normal_x);
      normal_y = Select(crosses, own.depth_y - other.depth_y, normal_y);
      SetApart(direction, crosses | occludes);
      exact = differs & (!occludes);
      if (Any(occludes)) AddOcclusion(direction, occludes, boundary, a, b);
    }
    const V turn = Turn(own, other), steepness = SafeSteepness(own, other);
    const M breaks = (flags[direction] > V(0)) | (turn > V(kCrowdedAngle) * steepness);
    crowded =
        crowded | (differs & breaks & (Min(V(1) - b.reach, V(0.5f)) - a.reach > V(kCrowdedGap)));
    const bool sideways = direction < 2;
    const V area =
        AreaBeyond(t, sideways ? normal_x : normal_y, sideways ? normal_y : normal_x, sideways);
    shares[direction] = Select(exact, area, V(0));
  }

  // Each direction's byte of Shares::steps.
  DIFFOPS_INLINE void Bytes(V (&bytes)[kDirections]) const {
    const V total = (shares[0] + shares[1]) + (shares[2] + shares[3]);
    const V scale = V(Shares::kWhole) * Reciprocal(Max(total, V(1)));
    const V waiting = Select(hidden, V(Shares::kHidden), V(Shares::kHides));
    DIFFOPS_UNROLL
    for (int d = 0; d < kDirections; ++d) {
      const V parts = Floor(MulAdd(shares[d], scale, Select(total < V(0.98f), V(0.5f), V(0))));
      bytes[d] =
          flags[d] + Select(crowded, V(Shares::kCrowded), Select(partner == V(d), waiting, parts));
    }
  }

 private:
  // The divider lies halfway between the two surfaces. It has the farther one's slope, unless that
  // face is too thin to tell.
  DIFFOPS_INLINE void AddOcclusion(int direction, M occludes, const Boundary<V>& boundary,
                                   const Ray<V>& a, const Ray<V>& b) {
    const V own = a.DepthAt(Min(boundary.t, a.reach));
    const V other = b.DepthAt(Min(V(1) - boundary.t, b.reach));
    const M deepest = occludes & (Abs(own - other) > gap), owned = boundary.owned;
    const M level = (owned & b.thin) | ((!owned) & a.thin);
    const V slope_x = Select(level, V(0), Select(owned, b.depth_x, a.depth_x));
    const V slope_y = Select(level, V(0), Select(owned, b.depth_y, a.depth_y));
    const V back = boundary.t * MulAdd(slope_x, a.dx, slope_y * a.dy);
    partner = Select(deepest, V(direction), partner), gap = Select(deepest, Abs(own - other), gap);
    depth = Select(deepest, MulAdd(V(0.5f), other - own, own) - back, depth);
    depth_x = Select(deepest, slope_x, depth_x), depth_y = Select(deepest, slope_y, depth_y);
    hidden = (deepest & owned) | ((!deepest) & hidden);
  }
};

}  // namespace DIFFOPS_PER_TARGET(diffops::render::smooth)
HWY_AFTER_NAMESPACE();

#endif
