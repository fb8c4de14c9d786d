// The boundary between two pixels that show different faces, and its gradient, for both devices. A
// step leads from a pixel's centre to a neighbour's.
#if defined(DIFFOPS_RENDER_COMMON_BOUNDARY_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_COMMON_BOUNDARY_INL_H_
#undef DIFFOPS_RENDER_COMMON_BOUNDARY_INL_H_
#else
#define DIFFOPS_RENDER_COMMON_BOUNDARY_INL_H_
#endif

#include "tf_ops/render/common/gradient-inl.h"

HWY_BEFORE_NAMESPACE();
namespace DIFFOPS_PER_TARGET(diffops::render) {

constexpr double kThin = 1.999;    // A face is thin if its least altitude, in pixels, is less.
constexpr double kJoin = 1e-3;     // Crossings this close, in pixels, are one boundary.
constexpr double kFlat = 0x1p-22;  // This part of a depth may be rounding.
constexpr double kGrazing = 0.05;  // Bounds the gradient where surfaces meet nearly in parallel.
constexpr double kSharp = 0.25;  // Depth slopes that differ by a smaller part may be one surface's.

// `w` are the corners'. A face that reaches behind the eye is not thin.
template <class V>
DIFFOPS_INLINE MaskOf<V> IsThin(const Surface<V>& s, const V (&w)[3]) {
  V inverse_squares[3];  // Of the altitudes.
  DIFFOPS_UNROLL
  for (int i = 0; i < 3; ++i) {
    const V x = s.beta_x[i] * w[i], y = s.beta_y[i] * w[i];
    inverse_squares[i] = MulAdd(x, x, y * y);
  }
  return (Greatest(inverse_squares) > V(1 / (kThin * kThin))) & (Least(w) > V(0));
}

// How far a line goes before it falls to zero, or 2 if it does not fall.
template <class V>
DIFFOPS_INLINE V UntilZero(V value, V slope) {
  return Select(slope < V(-1e-30f), Max(value, V(0)) * Reciprocal(Abs(slope)), V(2));
}

// How far a face extends along a step from its pixel's centre.
template <class V>
struct Reach {
  V to_edge, to_plane;  // The latter is the near or the far plane.

  DIFFOPS_INLINE Reach(const Surface<V>& s, V slope0, V slope1, V slope2, V depth_slope)
      : to_edge(Least<V>({UntilZero(s.beta[0], slope0), UntilZero(s.beta[1], slope1),
                          UntilZero(s.beta[2], slope2)})),
        to_plane(
            UntilZero(V(1) + Select(depth_slope < V(0), s.depth, -s.depth), -Abs(depth_slope))) {}

  DIFFOPS_INLINE V InStep() const { return Min(Min(to_edge, to_plane), V(1)); }
};

// All that Classify needs of one side of a step.
template <class V>
struct Profile {
  V depth, depth_x, depth_y;
  V depth_slope;  // Along the step.
  V reach;        // How far along the step the face extends, at most 1.
  MaskOf<V> thin;

  DIFFOPS_INLINE V DepthAt(V t) const { return MulAdd(depth_slope, t, depth); }
};

// A surface along the step (dx, dy) from its pixel's centre to a neighbour's.
template <class V>
struct Ray : Profile<V> {
  V dx, dy, beta_slope[3];
  MaskOf<V> depth_clips;  // Whether the near or far plane is what ends it.

  DIFFOPS_INLINE Ray(const Surface<V>& s, V dx, V dy, MaskOf<V> thin = V(0) < V(0))
      : dx(dx), dy(dy) {
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) beta_slope[i] = MulAdd(s.beta_x[i], dx, s.beta_y[i] * dy);
    const V slope = MulAdd(s.depth_x, dx, s.depth_y * dy);
    const Reach<V> reach(s, beta_slope[0], beta_slope[1], beta_slope[2], slope);
    static_cast<Profile<V>&>(*this) = {s.depth, s.depth_x, s.depth_y, slope, reach.InStep(), thin};
    depth_clips = (reach.to_plane < reach.to_edge) & (reach.to_plane <= V(1));
  }
};

// How the slopes of two depth planes differ. It is at most their Steepness.
template <class Plane>
DIFFOPS_INLINE auto Turn(const Plane& a, const Plane& b) {
  return Abs(a.depth_x - b.depth_x) + Abs(a.depth_y - b.depth_y);
}

template <class Plane>
DIFFOPS_INLINE auto Steepness(const Plane& a, const Plane& b) {
  return (Abs(a.depth_x) + Abs(a.depth_y)) + (Abs(b.depth_x) + Abs(b.depth_y));
}

// Whether two neighbouring pixels' faces are joined by the mesh.
template <class V>
DIFFOPS_INLINE auto Welded(V reach_a, V reach_b, MaskOf<V> share_a_vertex,
                           MaskOf<V> share_an_edge) {
  const V overlap = (reach_a + reach_b) - V(1);
  return (share_an_edge & (overlap <= V(kJoin))) | (share_a_vertex & (overlap < V(-kJoin)));
}

template <class V>
DIFFOPS_INLINE auto ShareAPosition(const Corners<V>& a, const Corners<V>& b) {
  MaskOf<V> found = V(0) < V(0);
  DIFFOPS_UNROLL
  for (int n = 0; n < 9; ++n) {
    const int i = n / 3, j = n % 3;
    found =
        found | ((a.x[i] == b.x[j]) & (a.y[i] == b.y[j]) & (a.z[i] == b.z[j]) & (a.w[i] == b.w[j]));
  }
  return found;
}

// The boundary between two pixels that are not welded, seen from one of them.
template <class V>
struct Boundary {
  V t;               // Where it lies along the step.
  MaskOf<V> owned;   // It is this face's edge: a silhouette or an occlusion.
  MaskOf<V> shared;  // It moves with both faces: a crease or an intersection.
  MaskOf<V> intersection;
  // The jump starts from this side's centre, in place of the interior term's half of the step.
  MaskOf<V> centred;

  DIFFOPS_INLINE static Boundary Silhouette(const Ray<V>& ray) {
    return {ray.reach, V(0) < V(1), V(0) < V(0), V(0) < V(0), ray.thin};
  }
};

template <class V>
struct BoundarySides {
  Boundary<V> a, b;
};

// Swapping a and b swaps the results exactly, so each side may classify for itself.
// `share_a_position()` is costly and seldom needed, and has no effect on `centred`.
template <class V, class Lazy>
DIFFOPS_INLINE BoundarySides<V> Classify(const Profile<V>& a, const Profile<V>& b,
                                         MaskOf<V> a_is_earlier, Lazy share_a_position) {
  const V overlap = (a.reach + b.reach) - V(1);
  const MaskOf<V> overlaps = overlap > V(kJoin), gapped = overlap < V(-kJoin);
  const V middle_a = V(0.5f) * (a.reach + (V(1) - b.reach));
  const V middle_b = V(0.5f) * (b.reach + (V(1) - a.reach));

  const V gap = b.DepthAt(Select(overlaps, middle_b, b.reach)) -
                a.DepthAt(Select(overlaps, middle_a, a.reach));
  const V steepest = Max(Abs(a.depth_slope), Abs(b.depth_slope));
  const V rounding = V(kFlat) * Max(Abs(a.depth), Abs(b.depth));
  const MaskOf<V> joined =
      (!overlaps) & (Abs(gap) <= MulAdd(V(2) * (Abs(overlap) + V(kJoin)), steepest, rounding));

  // How far behind the visible face the other one's plane lies, at each centre.
  const V lead_a = b.DepthAt(V(1)) - a.depth, lead_b = a.DepthAt(V(1)) - b.depth;
  const V scale = Reciprocal(lead_a + lead_b);
  const V root_a = lead_a * scale, root_b = lead_b * scale;
  const MaskOf<V> planes_cross = (lead_a > V(0)) & (lead_b > V(0));
  MaskOf<V> intersection = planes_cross & overlaps & (root_a <= a.reach) & (root_b <= b.reach);
  // Planes also cross between the small faces of a hollow surface, but at a low angle.
  const MaskOf<V> sharp = Turn(a, b) > V(kSharp) * Steepness(a, b);
  const MaskOf<V> small = gapped | a.thin | b.thin, centred = joined & small;
  const MaskOf<V> likely = planes_cross & (overlaps | (small & sharp));
  if (Any(likely & (!intersection))) intersection = intersection | (likely & (!share_a_position()));

  const MaskOf<V> occlusion = !(intersection | joined);
  const MaskOf<V> a_is_nearer = (gap > V(0)) | ((gap == V(0)) & a_is_earlier);
  const MaskOf<V> a_owns = occlusion & a_is_nearer, b_owns = occlusion & (!a_is_nearer);
  const MaskOf<V> a_centred = centred | a.thin, b_centred = centred | b.thin;

  const V ta = Select(occlusion, Select(a_owns, a.reach, V(1) - b.reach), middle_a);
  const V tb = Select(occlusion, Select(b_owns, b.reach, V(1) - a.reach), middle_b);
  return {{Select(intersection, root_a, ta), a_owns, !occlusion, intersection, a_centred},
          {Select(intersection, root_b, tb), b_owns, !occlusion, intersection, b_centred}};
}

// The loss from which a side's jump starts. Where the face ends short of a shared boundary, it is
// continued linearly.
template <class V>
DIFFOPS_INLINE V LossAtBoundary(const Surface<V>& s, const Ray<V>& ray, const Boundary<V>& boundary,
                                const V (&loss)[3]) {
  const V t = Select(boundary.centred, V(0), Min(boundary.t, ray.reach));
  V beta[3];
  DIFFOPS_UNROLL
  for (int i = 0; i < 3; ++i) beta[i] = MulAdd(ray.beta_slope[i], t, s.beta[i]);
  const V value = Weights<V>::Of(beta).Blend(loss[0], loss[1], loss[2]);
  const V slope = LossSlope(loss, value, beta, ray.beta_slope);
  return Select(boundary.shared & (!boundary.centred), MulAdd(slope, boundary.t - t, value), value);
}

// How much the loss would grow if a pixel's fragment were taken there, not at the centre.
template <class V>
DIFFOPS_INLINE V GrowthToBoundary(const Surface<V>& s, const Ray<V>& ray,
                                  const Boundary<V>& boundary, const V (&grad_weights)[3],
                                  V grad_depth) {
  const V centre = Weights<V>::Of(s.beta).Blend(grad_weights[0], grad_weights[1], grad_weights[2]);
  const V t = Select(boundary.shared, boundary.t, Min(boundary.t, ray.reach));
  return Select(boundary.centred, V(0),
                MulAdd(grad_depth * ray.depth_slope, t,
                       LossAtBoundary(s, ray, boundary, grad_weights) - centre));
}

// Where a thin face's own edge is pushed. The steps that miss such a face give it nothing, so
// pushes at its edges would make too little of its widening. Pushes half a step from the centre
// make up for that on average. They stop at `overshoot` altitudes outside it, to bound the noise.
template <class V>
DIFFOPS_INLINE V ThinEdge(const Surface<V>& s, const Ray<V>& ray, V overshoot) {
  const V slack = overshoot * (s.beta[0] + s.beta[1] + s.beta[2]);
  V t(0.5f);
  DIFFOPS_UNROLL
  for (int i = 0; i < 3; ++i) t = Min(t, UntilZero(s.beta[i] + slack, ray.beta_slope[i]));
  return t;
}

// Adds the visibility term to one side of a boundary that it owns or shares. `jump` is its loss
// there less the other side's; (other_x, other_y) is the other face's depth slope.
template <class V>
DIFFOPS_INLINE void PushBoundary(const Surface<V>& s, const Ray<V>& ray,
                                 const Boundary<V>& boundary, V jump, V other_x, V other_y,
                                 CornerGradients<V>& gradients, V overshoot = V(1)) {
  const auto length = [](V x, V y) { return Sqrt(MulAdd(x, x, y * y)); };
  const V along = Select(boundary.owned, jump, V(0.5f) * jump);
  V kx = along * ray.dx, ky = along * ray.dy, kz(0), t = Min(boundary.t, ray.reach);
  if (const MaskOf<V> thin = boundary.owned & ray.thin & (!ray.depth_clips); Any(thin)) {
    t = Select(thin, ThinEdge(s, ray, overshoot), t);
  }
  if (Any(boundary.owned & ray.depth_clips)) {
    const V inverse = Reciprocal(Max(length(s.depth_x, s.depth_y), V(kFlat)));
    kz =
        Select(boundary.owned & ray.depth_clips, -jump * (ray.depth_slope * inverse) * inverse, kz);
  }
  if (Any(boundary.intersection)) {
    const V gap_x = other_x - s.depth_x, gap_y = other_y - s.depth_y;
    const V steepness = Max(length(gap_x, gap_y), V(1e-18f));
    const V floor = MulAdd(V(kGrazing), length(s.depth_x, s.depth_y) + length(other_x, other_y),
                           V(kFlat) * Abs(ray.DepthAt(boundary.t)));
    const V cosine = MulAdd(gap_x, ray.dx, gap_y * ray.dy) * Reciprocal(steepness);
    const V pull = jump * cosine * Reciprocal(Max(steepness, floor));
    kx = Select(boundary.intersection, kx - pull * V(0.5f) * (s.depth_x + other_x), kx);
    ky = Select(boundary.intersection, ky - pull * V(0.5f) * (s.depth_y + other_y), ky);
    kz = Select(boundary.intersection, pull, kz);
  }
  gradients.Push(s, t * ray.dx, t * ray.dy, kx, ky, kz);
}

}  // namespace DIFFOPS_PER_TARGET(diffops::render)
HWY_AFTER_NAMESPACE();

#endif
