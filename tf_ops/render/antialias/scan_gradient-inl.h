// The gradient of a scanned pixel, for both devices. Its rows give that along x, and its columns
// that along y, by the default mode's estimate with every face taken as thin.
//
// Part of that gradient is the colour that flows through the pixel's borders, which cancels against
// the next pixel's. Eight lines measure it too roughly to cancel an exact neighbour's. So the
// backward pass also scans the four borders, and takes the flow from those.
//
// A step between two samples holds one boundary, so the estimate is biased where there are more. As
// in multilevel Monte Carlo, the next level then scans a random part of each line more closely. Its
// estimate less the coarse one of that part, times the number of parts, is the bias on average.
#if defined(DIFFOPS_RENDER_ANTIALIAS_SCAN_GRADIENT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_ANTIALIAS_SCAN_GRADIENT_INL_H_
#undef DIFFOPS_RENDER_ANTIALIAS_SCAN_GRADIENT_INL_H_
#else
#define DIFFOPS_RENDER_ANTIALIAS_SCAN_GRADIENT_INL_H_
#endif

#include "tf_ops/render/antialias/scan_lines-inl.h"
#include "tf_ops/render/common/boundary-inl.h"

HWY_BEFORE_NAMESPACE();
namespace DIFFOPS_PER_TARGET(diffops::render::antialias) {

// As in ThinEdge. It reaches half a step from the thinnest face that is drawn.
constexpr int kScanOvershoot = 512;

// Lone samples are those of the inner lines that show another face than both their neighbours.
DIFFOPS_INLINE bool NeedsNextLevel(int level, int lone_samples) {
  return level + 1 < kScanLevels && lone_samples > kInnerLines / 2;
}

// The samples [begin, end) of a line, with the step after each, and what they count for.
template <class T>
struct Stretch {
  int begin, end;
  T weight;          // Of the pushes along the line.
  T inflow;          // For a border, the weight of each sample's flow into the pixel.
  bool spans_pixel;  // Its line does, so it has areas, and flows through its ends.
  bool has_next_level;

  DIFFOPS_INLINE int stop() const { return Min(end + 1, int{kLineSamples}); }
};

// Calls body(stretch) with all that a line's samples [begin, end) add to the gradient.
template <class T, class Body>
DIFFOPS_INLINE void ForEachStretch(const ScanLines<T>& lines, int line, int begin, int end,
                                   bool has_next_level, Body body) {
  T weight = T(1) / kInnerLines;
  for (int level = 0; level < lines.level; ++level) weight *= kParts;
  const int part = lines.StartOfPart(line, lines.level);
  const bool border = IsBorder(line), replaced = has_next_level && part >= begin && part < end;
  DIFFOPS_NO_UNROLL
  for (int i = 0; i < (border ? lines.level == 0 : 1 + replaced); ++i) {
    body(border   ? Stretch<T>{begin, end, 0, -2 * lines[line].offset / kInnerSamples, false, false}
         : i == 0 ? Stretch<T>{begin, end, weight, 0, lines.level == 0, has_next_level}
                  : Stretch<T>{part, part + kStepsOfAPart, -kParts * weight, 0, false, true});
  }
}

// A run of samples that show one face, or the background. That has zero planes, and its loss
// thrice.
template <class V>
struct Run {
  V first, last;
  MaskOf<V> has_face;
  Planes<V> planes;
  V loss[3];

  DIFFOPS_INLINE V LossAt(const Share<V>& point) const {
    return planes.WeightsAt(point.x, point.y).Blend(loss[0], loss[1], loss[2]);
  }

  DIFFOPS_INLINE Surface<V> SurfaceAt(const Square<V>& square, const Share<V>& point) const {
    Surface<V> s = planes.OnSquare(square);
    s.X = MulAdd(s.step_x, point.x, s.X), s.Y = MulAdd(s.step_y, point.y, s.Y);
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) s.beta[i] = planes.line[i].At(point.x, point.y);
    s.depth = planes.depth().At(point.x, point.y);
    return s;
  }
};

// Adds the gradient of a run of a stretch.
template <class T, class V>
class RunGradient {
 public:
  DIFFOPS_INLINE RunGradient(const ScanLine<T>& line, const Stretch<T>& stretch,
                             const Square<V>& square, const Run<V>& run)
      : line_(line),
        stretch_(stretch),
        square_(square),
        run_(run),
        end_(line.At(run.last)),
        loss_(run.LossAt(end_)),
        surface_(run.SurfaceAt(square, end_)) {}

  // Flow is measured from `base`, the loss of the borders' farthest sample.
  DIFFOPS_INLINE void PushInside(V base, CornerGradients<V>& gradients) const {
    const Share<V> start = line_.At(run_.first);
    const V start_loss = run_.LossAt(start), weight(stretch_.weight), zero(0);
    const auto push = [&](T back, V along, V across) {
      gradients.Push(surface_, V(back) * (start.x - end_.x), V(back) * (start.y - end_.y),
                     line_.is_row ? along : across, line_.is_row ? across : along, zero);
    };
    V flow = zero;
    if (stretch_.inflow != 0) {
      const V samples =
          Min(run_.last + V(1), V(Min(stretch_.end, kLineSamples - 1))) - Max(run_.first, V(1));
      flow = V(stretch_.inflow) * Max(samples, zero) * (V(0.5f) * (start_loss + loss_) - base);
    }
    push(0.5, weight * (start_loss - loss_), flow);
    if (!stretch_.spans_pixel) return;
    if (const auto enters = run_.first == zero; Any(enters)) {
      push(1, Select(enters, weight * (base - start_loss), zero), zero);
    }
    if (const auto leaves = run_.last == V(kLineSamples - 1); Any(leaves)) {
      push(0, Select(leaves, weight * (loss_ - base), zero), zero);
    }
  }

  // Of the step to the next run, where `has_next`. The middle two arguments are as in Classify.
  template <class Lazy>
  DIFFOPS_INLINE void PushStep(const Run<V>& next, MaskOf<V> has_next, MaskOf<V> is_earlier,
                               Lazy share_a_position, CornerGradients<V>& gradients,
                               CornerGradients<V>& next_gradients) const {
    if (stretch_.weight == 0 || !Any(has_next)) return;
    const Share<V> beyond = line_.At(run_.last + V(1));
    const V dx = beyond.x - end_.x, dy = beyond.y - end_.y;
    const V jump = V(stretch_.weight) * (loss_ - next.LossAt(beyond)) * Reciprocal(dx + dy);
    const Surface<V> other = next.SurfaceAt(square_, beyond);
    const MaskOf<V> both = run_.has_face & next.has_face & has_next, thin = V(0) < V(1);
    Ray<V> ray(surface_, dx, dy, thin), other_ray(other, -dx, -dy, thin);
    BoundarySides<V> sides = {Boundary<V>::Silhouette(ray), Boundary<V>::Silhouette(other_ray)};
    if (Any(both)) {
      const BoundarySides<V> found = Classify<V>(ray, other_ray, is_earlier, share_a_position);
      // Over so short a step, depths may differ by less than their rounding.
      const MaskOf<V> cross = both & (ray.reach + other_ray.reach == V(2));
      Merge(sides.a, found.a, both & (!cross), cross),
          Merge(sides.b, found.b, both & (!cross), cross);
    }
    // Making up for the faces that no sample meets is noisy, so it is left to the last level.
    ray.thin = other_ray.thin = V(stretch_.has_next_level) == V(0);
    const auto push = [&](const Run<V>& run, const Surface<V>& own, const Ray<V>& along,
                          const Boundary<V>& side, V change, const Surface<V>& far,
                          CornerGradients<V>& to) {
      const MaskOf<V> moves = has_next & run.has_face & (side.owned | side.shared);
      if (!Any(moves)) return;
      PushBoundary(own, along, side, Select(moves, change, V(0)), far.depth_x, far.depth_y, to,
                   V(kScanOvershoot));
    };
    push(run_, surface_, ray, sides.a, jump, other, gradients);
    push(next, other, other_ray, sides.b, -jump, surface_, next_gradients);
  }

 private:
  // Makes a silhouette the `found` boundary in some lanes, and in others an intersection half way.
  DIFFOPS_INLINE static void Merge(Boundary<V>& side, const Boundary<V>& found, MaskOf<V> take,
                                   MaskOf<V> cross) {
    side.t = Select(take, found.t, Select(cross, V(0.5f), side.t));
    side.owned = (take & found.owned) | !(take | cross);
    side.shared = (take & found.shared) | cross;
    side.intersection = (take & found.intersection) | cross;
  }

  const ScanLine<T>& line_;
  const Stretch<T>& stretch_;
  const Square<V>& square_;
  const Run<V>& run_;
  const Share<V> end_;
  const V loss_;
  const Surface<V> surface_;
};

}  // namespace DIFFOPS_PER_TARGET(diffops::render::antialias)
HWY_AFTER_NAMESPACE();

#endif
