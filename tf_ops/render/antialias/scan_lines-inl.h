// Estimates a pixel that is too crowded to clip, by supersampling, in time that follows its faces.
//
// A depth buffer finds the face at close samples along a few rows and columns through the pixel.
// scan_gradient-inl.h takes the gradient from those.
#if defined(DIFFOPS_RENDER_ANTIALIAS_SCAN_LINES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_ANTIALIAS_SCAN_LINES_INL_H_
#undef DIFFOPS_RENDER_ANTIALIAS_SCAN_LINES_INL_H_
#else
#define DIFFOPS_RENDER_ANTIALIAS_SCAN_LINES_INL_H_
#endif

#include "tf_ops/render/antialias/shares-inl.h"

HWY_BEFORE_NAMESPACE();
namespace DIFFOPS_PER_TARGET(diffops::render::antialias) {

// Those along x come first. Each axis has its inner lines, and then its two borders.
constexpr int kInnerLines = 8, kLinesOfAnAxis = kInnerLines + 2, kScanLines = 2 * kLinesOfAnAxis;
// The first and last of a line lie on the pixel's borders and have no area. They are there so that
// every boundary falls between two samples of some pixel.
constexpr int kLineSamples = 128, kInnerSamples = kLineSamples - 2;

// Each level after the first scans one part of each of the last level's inner lines, with as many
// samples. A fifth would have them closer than kOnLine.
constexpr int kScanLevels = 4, kStepsOfAPart = 16, kParts = kLineSamples / kStepsOfAPart;

DIFFOPS_INLINE bool IsBorder(int line) { return line % kLinesOfAnAxis >= kInnerLines; }

// The two ends of a part must show what the same samples of its whole line do, or the difference
// would be magnified. So nothing here rounds otherwise for a part, or for a vector.
template <class T>
struct ScanLine {
  // Of the first and last samples, counted as the inner ones are.
  static constexpr T kStart = 0.5, kEnd = kInnerSamples + 0.5;

  bool is_row;
  T offset;  // Across the line, from the pixel's centre.
  T from = -0.5, to = 0.5;
  unsigned starts = 1;  // A byte for each part that was taken, earliest lowest, below a 1.

  // Along the line, from the pixel's centre.
  template <class V>
  DIFFOPS_INLINE V Position(V sample) const {
    const V step((to - from) * (T(1) / kInnerSamples));
    return Select(sample > V(kEnd), V(to), Max(sample - V(kStart), V(0)) * step + V(from));
  }

  // Its inverse, which goes on beyond the line's ends.
  template <class V>
  DIFFOPS_INLINE V SampleAt(V position) const {
    V sample = (position + V(0.5f)) * V(kInnerSamples) + V(kStart);
    DIFFOPS_NO_UNROLL
    for (unsigned rest = starts; rest > 1; rest >>= 8) {
      const T start = rest & 255, first = Max(start, T{kStart}),
              last = Min(start + kStepsOfAPart, T{kEnd});
      sample = Select(sample == V(last), V(kEnd),
                      (sample - V(first)) * V(kInnerSamples / (last - first)) + V(kStart));
    }
    return sample;
  }

  template <class V>
  DIFFOPS_INLINE Share<V> At(V sample, V area = V(0)) const {
    const V along = Position(sample);
    return {area, is_row ? along : V(offset), is_row ? V(offset) : along};
  }

  // Of the samples from `first` to `last` of an inner line of the first level.
  DIFFOPS_INLINE Share<T> ShareOf(int first, int last) const {
    first = Max(first, 1), last = Min(last, int{kInnerSamples});
    return At(T(0.5) * (first + last),
              Max(last - first + 1, 0) * (T(1) / (2 * kInnerLines * kInnerSamples)));
  }

  // A face's depth on the line, as its value at position 0 and its slope.
  DIFFOPS_INLINE Line<T> DepthOf(const Line<T>& depth) const {
    return {is_row ? depth.x : depth.y, 0, MulAdd(is_row ? depth.y : depth.x, offset, depth.c)};
  }
};

// A pixel's lines at one level.
template <class T>
struct ScanLines {
  unsigned x, y;
  int level;

  // A line goes on in the next pixel, so that what enters one pixel has left another. From one row
  // or column of pixels to the next the lines shift, so that no pattern stays between them.
  DIFFOPS_INLINE static T Phase(unsigned index) {
    return (((index * 0x9e3779b9 + 0x80000000) >> 22) + T(0.5)) / (1024 * kInnerLines) - T(0.5);
  }

  // The first sample of the part of a line that the level after `parent` scans. Every part is as
  // likely, and the lines of an axis take one each.
  DIFFOPS_INLINE int StartOfPart(int line, int parent) const {
    uint32_t hash = x * 0x9e3779b9 + y * 0x85ebca6b + parent * 0xc2b2ae35;
    hash = (hash ^ hash >> 15) * 0x2c1b3c6d;
    return ((hash >> 24) + 3 * line + line / kLinesOfAnAxis) % kParts * kStepsOfAPart;
  }

  DIFFOPS_INLINE ScanLine<T> operator[](int line) const {
    const int rank = line % kLinesOfAnAxis;
    const bool is_row = line < kLinesOfAnAxis;
    const T offset = IsBorder(line) ? rank - kInnerLines - T(0.5)
                                    : Phase(is_row ? y : x) + T(rank) / kInnerLines;
    ScanLine<T> found = {is_row, offset};
    found.starts <<= 8 * level;
    DIFFOPS_NO_UNROLL
    for (int parent = 0; parent < level; ++parent) {
      const int start = StartOfPart(line, parent);
      const T from = found.Position(T(start)), to = found.Position(T(start + kStepsOfAPart));
      found.from = from, found.to = to, found.starts |= start << 8 * parent;
    }
    return found;
  }
};

// Where a face's edges cross the lines along one axis.
template <class T, class V>
class Chords {
 public:
  DIFFOPS_INLINE Chords(const Planes<V>& planes, int axis) {
    const V whole = Abs(planes.line[0].c + planes.line[1].c + planes.line[2].c);
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      const Line<V>& edge = planes.line[i];
      // The face is widened a little, so that no sample falls between two. A hair is widened by no
      // more than a small part of its own width.
      const V least = MulAdd(V(kOnLine<T> * T(1e-3)), edge.Steepness(), V(1e-30f));
      const V slack = Min(V(kOnLine<T>) * edge.Steepness(), V(2e-3f) * whole);
      const V along = axis ? edge.y : edge.x;
      const V inverse = Reciprocal(Select(Abs(along) > least, along, least));
      crossing_[i] = -(edge.c + slack) * inverse, rate_[i] = -(axis ? edge.x : edge.y) * inverse;
      ends_[i] = inverse < V(0);
    }
  }

  // The face holds the samples from `first` to `last` of the line, if any.
  DIFFOPS_INLINE void Samples(const ScanLine<T>& line, V& first, V& last) const {
    V low(-1), high(1);
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      const V at = MulAdd(rate_[i], V(line.offset), crossing_[i]);
      low = Select((at > low) & (!ends_[i]), at, low),
      high = Select((at < high) & ends_[i], at, high);
    }
    low = line.SampleAt(low), high = line.SampleAt(high);
    const V start(line.kStart), end(line.kEnd);
    first = Select(low <= start, V(0), Select(low > end, V(kLineSamples), -Floor(-low)));
    last = Select(high >= end, V(kLineSamples - 1), Select(high < start, V(-1), Floor(high)));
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

}  // namespace DIFFOPS_PER_TARGET(diffops::render::antialias)
HWY_AFTER_NAMESPACE();

#endif
