// The boundary between two pixels that show different faces, and its gradient. Included as
// gradient_formulas.h is, after it.

// A surface along the step (dx, dy) from its pixel's centre to a neighbour's.
template <class V>
struct Ray {
  V dx, dy, beta_slope[3], depth, depth_slope;
  V reach;                // How far along the step the face extends, at most 1.
  MaskOf<V> depth_clips;  // Whether the near or far plane is what ends it.

  DIFFOPS_INLINE Ray(const Surface<V>& s, V dx, V dy) : dx(dx), dy(dy), depth(s.depth) {
    const auto until_zero = [](V value, V slope) {
      return Select(slope < V(-1e-30f), Max(value, V(0)) * Reciprocal(-slope), V(2));
    };
    V to_edge(2);
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      beta_slope[i] = MulAdd(s.beta_x[i], dx, s.beta_y[i] * dy);
      to_edge = Min(to_edge, until_zero(s.beta[i], beta_slope[i]));
    }
    depth_slope = MulAdd(s.depth_x, dx, s.depth_y * dy);
    const V to_plane =
        until_zero(V(1) + Select(depth_slope < V(0), depth, -depth), -Abs(depth_slope));
    reach = Min(Min(to_edge, to_plane), V(1));
    depth_clips = (to_plane < to_edge) & (to_plane <= V(1));
  }

  DIFFOPS_INLINE V DepthAt(V t) const { return MulAdd(depth_slope, t, depth); }
};

constexpr double kJoin = 1e-3;     // Crossings this close, in pixels, are one boundary.
constexpr double kFlat = 0x1p-22;  // Depths and depth slopes below this count as zero.
constexpr double kGrazing = 0.05;  // Bounds the gradient where surfaces meet nearly in parallel.

// Whether two neighbouring pixels' faces continue one another, so that nothing jumps between them.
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

  DIFFOPS_INLINE static Boundary Silhouette(const Ray<V>& ray) {
    return {ray.reach, V(0) < V(1), V(0) < V(0), V(0) < V(0)};
  }
};

template <class V>
struct BoundarySides {
  Boundary<V> a, b;
};

// Swapping a and b swaps the results exactly, so each side may classify for itself.
// `share_a_position()` is costly and seldom needed.
template <class V, class Lazy>
DIFFOPS_INLINE BoundarySides<V> Classify(const Ray<V>& a, const Ray<V>& b, MaskOf<V> a_is_earlier,
                                         Lazy share_a_position) {
  const V overlap = (a.reach + b.reach) - V(1);
  const MaskOf<V> overlaps = overlap > V(kJoin);
  const V middle_a = V(0.5f) * (a.reach + (V(1) - b.reach));
  const V middle_b = V(0.5f) * (b.reach + (V(1) - a.reach));

  // How far behind the visible face the other one's plane lies, at each centre.
  const V lead_a = b.DepthAt(V(1)) - a.depth, lead_b = a.DepthAt(V(1)) - b.depth;
  const V scale = Reciprocal(lead_a + lead_b);
  const V root_a = lead_a * scale, root_b = lead_b * scale;
  const MaskOf<V> planes_cross = (lead_a > V(0)) & (lead_b > V(0)) & (Abs(overlap) > V(kJoin));
  MaskOf<V> intersection = planes_cross & overlaps & (root_a <= a.reach) & (root_b <= b.reach);
  if (Any(planes_cross & (!intersection))) {
    intersection = intersection | (planes_cross & (!share_a_position()));
  }

  const V gap = b.DepthAt(Select(overlaps, middle_b, b.reach)) -
                a.DepthAt(Select(overlaps, middle_a, a.reach));
  const V steepest = Max(Abs(a.depth_slope), Abs(b.depth_slope));
  const MaskOf<V> apart = Abs(gap) > MulAdd(V(2) * (Abs(overlap) + V(kJoin)), steepest, V(kFlat));
  const MaskOf<V> occlusion = (!intersection) & (overlaps | apart);
  const MaskOf<V> a_is_nearer = (gap > V(0)) | ((gap == V(0)) & a_is_earlier);
  const MaskOf<V> a_owns = occlusion & a_is_nearer, b_owns = occlusion & (!a_is_nearer);

  const V ta = Select(occlusion, Select(a_owns, a.reach, V(1) - b.reach), middle_a);
  const V tb = Select(occlusion, Select(b_owns, b.reach, V(1) - a.reach), middle_b);
  return {{Select(intersection, root_a, ta), a_owns, !occlusion, intersection},
          {Select(intersection, root_b, tb), b_owns, !occlusion, intersection}};
}

// The shade at the boundary. Where the face ends short of a shared one, it is continued linearly.
template <class V>
DIFFOPS_INLINE V ShadeAtBoundary(const Surface<V>& s, const Ray<V>& ray,
                                 const Boundary<V>& boundary, const V (&shade)[3]) {
  const V t = Min(boundary.t, ray.reach);
  V beta[3];
  DIFFOPS_UNROLL
  for (int i = 0; i < 3; ++i) beta[i] = MulAdd(ray.beta_slope[i], t, s.beta[i]);
  const V value = Weights<V>::Of(beta).Blend(shade[0], shade[1], shade[2]);
  const V slope = ShadeSlope(shade, value, beta, ray.beta_slope);
  return Select(boundary.shared, MulAdd(slope, boundary.t - t, value), value);
}

// How much the loss would grow if a pixel's fragment were taken at the boundary, not the centre.
template <class V>
DIFFOPS_INLINE V GrowthToBoundary(const Surface<V>& s, const Ray<V>& ray,
                                  const Boundary<V>& boundary, const V (&grad_weights)[3],
                                  V grad_depth) {
  const V centre = Weights<V>::Of(s.beta).Blend(grad_weights[0], grad_weights[1], grad_weights[2]);
  const V t = Select(boundary.shared, boundary.t, Min(boundary.t, ray.reach));
  return MulAdd(grad_depth * ray.depth_slope, t,
                ShadeAtBoundary(s, ray, boundary, grad_weights) - centre);
}

// Adds the visibility term to one side of a boundary that it owns or shares. `jump` is its shade
// there less the other side's; (other_x, other_y) is the other face's depth slope.
template <class V>
DIFFOPS_INLINE void PushBoundary(const Surface<V>& s, const Ray<V>& ray,
                                 const Boundary<V>& boundary, V jump, V other_x, V other_y,
                                 CornerGradients<V>& gradients) {
  const auto length = [](V x, V y) { return Sqrt(MulAdd(x, x, y * y)); };
  const V along = Select(boundary.owned, jump, V(0.5f) * jump);
  V kx = along * ray.dx, ky = along * ray.dy, kz(0);
  if (Any(boundary.owned & ray.depth_clips)) {
    const V inverse = Reciprocal(Max(length(s.depth_x, s.depth_y), V(kFlat)));
    kz =
        Select(boundary.owned & ray.depth_clips, -jump * (ray.depth_slope * inverse) * inverse, kz);
  }
  if (Any(boundary.intersection)) {
    const V gap_x = other_x - s.depth_x, gap_y = other_y - s.depth_y;
    const V steepness = Max(length(gap_x, gap_y), V(1e-18f));
    const V floor =
        MulAdd(V(kGrazing), length(s.depth_x, s.depth_y) + length(other_x, other_y), V(kFlat));
    const V cosine = MulAdd(gap_x, ray.dx, gap_y * ray.dy) * Reciprocal(steepness);
    const V pull = jump * cosine * Reciprocal(Max(steepness, floor));
    kx = Select(boundary.intersection, kx - pull * V(0.5f) * (s.depth_x + other_x), kx);
    ky = Select(boundary.intersection, ky - pull * V(0.5f) * (s.depth_y + other_y), ky);
    kz = Select(boundary.intersection, pull, kz);
  }
  const V t = Min(boundary.t, ray.reach);
  gradients.Push(s, t * ray.dx, t * ray.dy, kx, ky, kz);
}
