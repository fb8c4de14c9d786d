// Estimates a pixel that is too crowded to clip, by supersampling, in time that follows its faces.
//
// A depth buffer finds the face at close samples along a few rows and columns through the pixel.
// The rows give the gradient along x, and the columns that along y, by the default mode's estimate
// with every face taken as thin.
//
// Part of that gradient is the colour that flows through the pixel's borders, which cancels against
// the next pixel's. Eight lines measure it too roughly to cancel an exact neighbour's. So the
// backward pass also scans the four borders, and takes the flow from those.
#if defined(DIFFOPS_RENDER_ANTIALIAS_SCAN_LINES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_ANTIALIAS_SCAN_LINES_INL_H_
#undef DIFFOPS_RENDER_ANTIALIAS_SCAN_LINES_INL_H_
#else
#define DIFFOPS_RENDER_ANTIALIAS_SCAN_LINES_INL_H_
#endif

#include "tf_ops/render/antialias/shares-inl.h"
#include "tf_ops/render/common/boundary-inl.h"

HWY_BEFORE_NAMESPACE();
namespace DIFFOPS_PER_TARGET(diffops::render::antialias) {

// Those along x come first. Each axis has its inner lines, and then its two borders.
constexpr int kInnerLines = 8, kLinesOfAnAxis = kInnerLines + 2, kScanLines = 2 * kLinesOfAnAxis;
// The first and last of a line lie on the pixel's borders and have no area. They are there so that
// every boundary falls between two samples of some pixel.
constexpr int kLineSamples = 128, kInnerSamples = kLineSamples - 2;

DIFFOPS_INLINE bool IsBorder(int line) { return line % kLinesOfAnAxis >= kInnerLines; }

template <class T>
struct ScanLines {
  T first_row, first_column;

  ScanLines() = default;
  // A line goes on in the next pixel, so that what enters one pixel has left another. From one row
  // or column of pixels to the next the lines shift, so that no pattern stays between them.
  DIFFOPS_INLINE ScanLines(unsigned x, unsigned y) : first_row(Phase(y)), first_column(Phase(x)) {}

  DIFFOPS_INLINE static T Phase(unsigned index) {
    return (((index * 0x9e3779b9 + 0x80000000) >> 22) + T(0.5)) / (1024 * kInnerLines) - T(0.5);
  }

  DIFFOPS_INLINE T Offset(int line) const {
    const int rank = line % kLinesOfAnAxis;
    if (IsBorder(line)) return rank - kInnerLines - T(0.5);
    return (line < kLinesOfAnAxis ? first_row : first_column) + T(rank) / kInnerLines;
  }

  template <class V>
  DIFFOPS_INLINE static V Position(V sample) {
    const V at = MulAdd(sample, V(T(1) / kInnerSamples), V(T(-0.5) - T(0.5) / kInnerSamples));
    return Min(Max(at, V(-0.5f)), V(0.5f));
  }

  // The point at a position on a line.
  DIFFOPS_INLINE Share<T> At(int line, T position, T area = 0) const {
    const bool is_row = line < kLinesOfAnAxis;
    return {area, is_row ? position : Offset(line), is_row ? Offset(line) : position};
  }

  // Of the samples from `first` to `last` of an inner line.
  DIFFOPS_INLINE Share<T> ShareOf(int line, int first, int last) const {
    first = Max(first, 1), last = Min(last, int{kInnerSamples});
    return At(line, Position(T(0.5) * (first + last)),
              Max(last - first + 1, 0) * (T(1) / (2 * kInnerLines * kInnerSamples)));
  }

  // A face's depth on a line, as its value at position 0 and its slope.
  DIFFOPS_INLINE Line<T> DepthOn(int line, const Line<T>& depth) const {
    const bool is_row = line < kLinesOfAnAxis;
    return {is_row ? depth.x : depth.y, 0,
            MulAdd(is_row ? depth.y : depth.x, Offset(line), depth.c)};
  }
};

// Where a face's edges cross the lines along one axis.
template <class T, class V>
class Chords {
 public:
  DIFFOPS_INLINE Chords(const Planes<V>& planes, int axis) {
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      const Line<V>& edge = planes.line[i];
      // The face is widened a little, so that no sample falls between two.
      const V slack = V(kOnLine<T>) * edge.Steepness(), least = MulAdd(slack, V(1e-3f), V(1e-30f));
      const V along = axis ? edge.y : edge.x;
      const V inverse = Reciprocal(Select(Abs(along) > least, along, least));
      crossing_[i] = -(edge.c + slack) * inverse, rate_[i] = -(axis ? edge.x : edge.y) * inverse;
      ends_[i] = inverse < V(0);
    }
  }

  // The face holds the samples from `first` to `last` of the line at `offset`, if any.
  DIFFOPS_INLINE void Samples(T offset, V& first, V& last) const {
    V low(-1), high(1);
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      const V at = MulAdd(rate_[i], V(offset), crossing_[i]);
      low = Select((at > low) & (!ends_[i]), at, low),
      high = Select((at < high) & ends_[i], at, high);
    }
    const auto sample = [](V position) {
      return MulAdd(position, V(kInnerSamples), V(T(0.5) * (kInnerSamples + 1)));
    };
    first =
        Select(low <= V(-0.5f), V(0), Select(low > V(0.5f), V(kLineSamples), -Floor(-sample(low))));
    last = Select(high >= V(0.5f), V(kLineSamples - 1),
                  Select(high < V(-0.5f), V(-1), Floor(sample(high))));
  }

 private:
  V crossing_[3], rate_[3];
  MaskOf<V> ends_[3];
};

// Calls body(first, last) for each run of samples in [begin, end) that show one face, or none.
// `shown` has operator[], and EndOfRun(first, end).
template <class Shown, class Body>
DIFFOPS_INLINE void ForEachRun(Shown shown, int begin, int end, Body body) {
  DIFFOPS_NO_UNROLL
  for (int first = begin, stop; first < end; first = stop) {
    stop = shown.EndOfRun(first, end);
    body(first, stop - 1);
  }
}

// A face, or the background, as the gradient needs it.
template <class T>
struct ScannedFace {
  bool exists;
  int index[3];
  Planes<T> planes;
  T loss[3];

  DIFFOPS_INLINE T LossAt(const Share<T>& point) const {
    return exists ? planes.WeightsAt(point.x, point.y).Blend(loss[0], loss[1], loss[2]) : loss[0];
  }

  DIFFOPS_INLINE Surface<T> SurfaceAt(const Square<T>& square, const Share<T>& point) const {
    Surface<T> s = planes.OnSquare(square);
    s.X = MulAdd(s.step_x, point.x, s.X), s.Y = MulAdd(s.step_y, point.y, s.Y);
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) s.beta[i] = planes.line[i].At(point.x, point.y);
    s.depth = planes.depth().At(point.x, point.y);
    return s;
  }
};

constexpr int kScanOvershoot = 8;  // As in ThinEdge.

template <class T>
DIFFOPS_INLINE void PushScannedSilhouette(const Surface<T>& s, T dx, T dy, T jump,
                                          CornerGradients<T>& gradients) {
  const Ray<T> ray(s, dx, dy, true);
  PushBoundary(s, ray, Boundary<T>::Silhouette(ray), jump, T(0), T(0), gradients,
               T(kScanOvershoot));
}

// In the next two, `faces` has Load(an entry of `shown`), CornersOf(face) and Add(face, its share,
// its corners' gradients). Flow is measured from `base`, the loss of the borders' farthest sample.

// Adds the flow through the samples [begin, end) of a border.
template <class T, class Shown, class Faces>
DIFFOPS_INLINE void PushBorder(const ScanLines<T>& lines, int line, Shown shown, int begin, int end,
                               const Square<T>& square, const Faces& faces, T base) {
  const T inwards = -2 * lines.Offset(line), across_y = line < kLinesOfAnAxis;
  ForEachRun(shown, Max(begin, 1), Min(end, kLineSamples - 1), [&](int first, int last) {
    if (shown[first] == kNoFace) return;
    const ScannedFace<T> face = faces.Load(shown[first]);
    const Share<T> middle = lines.At(line, lines.Position(T(0.5) * (first + last)));
    const T k = inwards * (face.LossAt(middle) - base) * (last - first + 1) / kInnerSamples;
    CornerGradients<T> gradients;
    gradients.Push(face.SurfaceAt(square, middle), 0, 0, k * (1 - across_y), k * across_y, 0);
    faces.Add(face, middle, gradients);
  });
}

// Adds the gradient of the samples [begin, end) of an inner line, and of the step after each, less
// the flow through its ends.
template <class T, class Shown, class Faces>
DIFFOPS_INLINE void PushInnerLine(const ScanLines<T>& lines, int line, Shown shown, int begin,
                                  int end, const Square<T>& square, const Faces& faces, T base) {
  constexpr T kWeight = T(1) / kInnerLines;
  const T along_x = line < kLinesOfAnAxis, along_y = 1 - along_x;
  const auto point = [&](T sample) { return lines.At(line, lines.Position(sample)); };
  const int stop = Min(end + 1, int{kLineSamples});
  ScannedFace<T> face = faces.Load(shown[begin]);
  CornerGradients<T> gradients;
  ForEachRun(shown, begin, stop, [&](int first, int last) {
    const Share<T> from = point(first), to = point(last);
    const T loss = face.LossAt(to);
    const Surface<T> surface = face.SurfaceAt(square, to);
    const auto push = [&](T back, T change) {
      const T k = kWeight * change;
      gradients.Push(surface, back * (from.x - to.x), back * (from.y - to.y), k * along_x,
                     k * along_y, 0);
    };
    if (face.exists && last > first) push(0.5, face.LossAt(from) - loss);
    if (face.exists && first == 0) push(1, base - face.LossAt(from));
    if (face.exists && last == kLineSamples - 1) push(0, loss - base);

    const bool has_step = last + 1 < stop;
    const ScannedFace<T> next = has_step ? faces.Load(shown[last + 1]) : face;
    CornerGradients<T> next_gradients;
    if (has_step) {
      const Share<T> beyond = point(last + 1);
      const T dx = beyond.x - to.x, dy = beyond.y - to.y;
      const T jump = kWeight * (loss - next.LossAt(beyond)) * Reciprocal(dx + dy);
      if (!next.exists) {
        PushScannedSilhouette(surface, dx, dy, jump, gradients);
      } else if (const Surface<T> other = next.SurfaceAt(square, beyond); !face.exists) {
        PushScannedSilhouette(other, -dx, -dy, -jump, next_gradients);
      } else {
        const Ray<T> ray(surface, dx, dy, true), other_ray(other, -dx, -dy, true);
        // Over so short a step, depths may differ by less than their rounding.
        const Boundary<T> crossing = {T(0.5), false, true, true, true};
        const BoundarySides<T> sides =
            ray.reach + other_ray.reach == 2
                ? BoundarySides<T>{crossing, crossing}
                : Classify<T>(ray, other_ray, shown[last] < shown[last + 1], [&] {
                    return ShareAPosition(faces.CornersOf(face), faces.CornersOf(next));
                  });
        if (!sides.b.owned) {
          PushBoundary(surface, ray, sides.a, jump, other.depth_x, other.depth_y, gradients,
                       T(kScanOvershoot));
        }
        if (!sides.a.owned) {
          PushBoundary(other, other_ray, sides.b, -jump, surface.depth_x, surface.depth_y,
                       next_gradients, T(kScanOvershoot));
        }
      }
    }
    if (face.exists) faces.Add(face, lines.ShareOf(line, first, Min(last, end - 1)), gradients);
    face = next, gradients = next_gradients;
  });
}

// `farthest` is the borders' farthest sample, counted through all the lines.
template <class T, class Shown, class Faces>
DIFFOPS_INLINE T BaseLoss(const ScanLines<T>& lines, Shown all, int farthest, const Faces& faces) {
  const T position = lines.Position(T(farthest % kLineSamples));
  return faces.Load(all[farthest]).LossAt(lines.At(farthest / kLineSamples, position));
}

template <class T, class... Arguments>
DIFFOPS_INLINE void PushScanLine(const ScanLines<T>& lines, int line,
                                 const Arguments&... arguments) {
  IsBorder(line) ? PushBorder(lines, line, arguments...) : PushInnerLine(lines, line, arguments...);
}

}  // namespace DIFFOPS_PER_TARGET(diffops::render::antialias)
HWY_AFTER_NAMESPACE();

#endif
