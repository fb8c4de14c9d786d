// Finds what is seen of a face in a pixel, for both devices, by Sutherland-Hodgman clipping against
// the faces that may hide it. It runs for pixels with a silhouette, an occlusion or an
// intersection.
//
// `Faces` is the pixel's list: `count`, and Id(i), PlanesOf(i) and BoxOf(i).
#if defined(DIFFOPS_RENDER_ANTIALIAS_CLIPPING_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_ANTIALIAS_CLIPPING_INL_H_
#undef DIFFOPS_RENDER_ANTIALIAS_CLIPPING_INL_H_
#else
#define DIFFOPS_RENDER_ANTIALIAS_CLIPPING_INL_H_
#endif

#include "tf_ops/render/antialias/shares-inl.h"

HWY_BEFORE_NAMESPACE();
namespace DIFFOPS_PER_TARGET(diffops::render::antialias) {

// A face has five bounds: beta 0 to 2, the near plane and the far plane. The sixth kind of line is
// where it meets the face being clipped.
constexpr int kNearLine = 3, kFarLine = 4, kMeetingLine = 5;

// Names the line that made a side. It is negative if the piece lies on the line's negative side,
// and 0 for the square's own sides. Only the gradient needs labels, and without kLabels the
// functions below neither read nor write them.
using Label = int16_t;

DIFFOPS_INLINE Label LabelOf(int slot, int kind) { return 8 * slot + kind + 1; }

// Positive where a face of this depth is nearer than another. If the two are parallel but for
// rounding, it has no slope: the pixel's centre then decides, as in the default mode.
template <class T>
DIFFOPS_INLINE Line<T> MeetingLine(const Line<T>& depth, const Line<T>& other) {
  const Line<T> gap = {other.x - depth.x, other.y - depth.y, other.c - depth.c};
  const Line<T> sum = {other.x + depth.x, other.y + depth.y, other.c + depth.c};
  const bool meets =
      gap.Steepness() > MulAdd(5 * kOnLine<T>, sum.Steepness(), kDepthRounding<T> / 4 * Abs(sum.c));
  return {meets ? gap.x : 0, meets ? gap.y : 0, gap.c};
}

// How far a meeting line may be from zero by rounding alone, up to a thousandth of a pixel.
template <class T>
DIFFOPS_INLINE T SlackOf(const Line<T>& meeting, const Line<T>& depth) {
  return Min(kDepthRounding<T> * Abs(depth.c), T(1e-3) * meeting.Steepness());
}

// Positive where the face is, or for kMeetingLine where it is nearer than `other_depth`.
template <class T>
DIFFOPS_INLINE Line<T> LineOf(const Planes<T>& planes, int kind, const Line<T>& other_depth) {
  if (kind < kNearLine) return planes.line[kind];
  const Line<T> depth = planes.depth();
  if (kind == kNearLine) return {depth.x, depth.y, 1 + depth.c};
  if (kind == kFarLine) return {-depth.x, -depth.y, 1 - depth.c};
  return MeetingLine(depth, other_depth);
}

// One bit for each of the near and far planes, if it may clip the face on the square.
template <class T>
DIFFOPS_INLINE unsigned DepthBoundsOf(const Planes<T>& planes) {
  const T spread = T(0.5) * planes.depth().Steepness(), middle = planes.depth().c;
  return (middle - spread < -1) << kNearLine | (middle + spread >= 1) << kFarLine;
}

// The least and greatest values of a line on a polygon, and the size below which they count as 0.
template <class T>
struct Interval {
  T least = INFINITY, greatest = -INFINITY, zero;

  DIFFOPS_INLINE explicit Interval(const Line<T>& line, T slack = 0)
      : zero(MulAdd(kOnLine<T>, line.Steepness(), slack)) {}
  DIFFOPS_INLINE void Add(T value) { least = Min(least, value), greatest = Max(greatest, value); }
  DIFFOPS_INLINE bool Inside() const { return greatest > zero; }
  DIFFOPS_INLINE bool Outside() const { return least < -zero; }
};

// Around a polygon in x, y and depth.
struct alignas(8) Box {
  float low[3], high[3];

  DIFFOPS_INLINE bool MayHide(const Box& piece) const {
    return (low[2] < piece.high[2]) & (low[0] < piece.high[0]) & (high[0] > piece.low[0]) &
           (low[1] < piece.high[1]) & (high[1] > piece.low[1]);
  }
};

// Convex. label[i] belongs to the side that leaves corner i.
template <class T>
struct Polygon {
  T x[kMaxCorners], y[kMaxCorners];
  Label label[kMaxCorners];
  int size;

  DIFFOPS_INLINE Interval<T> IntervalOf(const Line<T>& line, T slack = 0) const {
    Interval<T> interval(line, slack);
    DIFFOPS_NO_UNROLL
    for (int i = 0; i < size; ++i) interval.Add(line.At(x[i], y[i]));
    return interval;
  }

  DIFFOPS_INLINE Box BoxAround(const Line<T>& depth) const {
    constexpr float kSlack = 1e-6f;  // CoversSquare the rounding to float, and depths that tie.
    Box box = {{9, 9, 9}, {-9, -9, -9}};
    DIFFOPS_NO_UNROLL
    for (int i = 0; i < size; ++i) {
      const float point[3] = {float(x[i]), float(y[i]), float(depth.At(x[i], y[i]))};
      DIFFOPS_UNROLL
      for (int k = 0; k < 3; ++k) {
        box.low[k] = Min(box.low[k], point[k]), box.high[k] = Max(box.high[k], point[k]);
      }
    }
    if (sizeof(T) > 4) box.high[0] += kSlack, box.high[1] += kSlack;
    box.high[2] += MulAdd(kSlack, Abs(box.high[2]), 1e-37f);
    return box;
  }

  // Calls body(segment, the corner that it leaves) for each side.
  template <class Body>
  DIFFOPS_INLINE void ForEachSide(Body body) const {
    DIFFOPS_NO_UNROLL
    for (int i = size - 1, next = 0; next < size; i = next++) {
      body(Segment<T>{x[i], y[i], x[next], y[next]}, i);
    }
  }

  // Writes the part where the line is positive to `inside`, and calls outside(x, y, label) with
  // the corners of the rest. Returns false if the former has too many corners.
  template <bool kLabels, class Outside>
  DIFFOPS_INLINE bool Split(const Line<T>& line, Label made, Polygon& inside,
                            Outside outside) const {
    int count = 0;
    const auto keep = [&](T at_x, T at_y, Label side) {
      const int at = count++ % kMaxCorners;
      inside.x[at] = at_x, inside.y[at] = at_y;
      if (kLabels) inside.label[at] = side;
    };
    const int corners = size;
    T x0 = x[corners - 1], y0 = y[corners - 1], from = line.At(x0, y0);
    Label side = kLabels ? label[corners - 1] : 0;
    DIFFOPS_NO_UNROLL
    for (int i = 0; i < corners; ++i) {
      const T x1 = x[i], y1 = y[i], to = line.At(x1, y1);
      if ((from > 0) != (to > 0)) {
        const T t = from * Reciprocal(from - to);
        const T at_x = MulAdd(t, x1 - x0, x0), at_y = MulAdd(t, y1 - y0, y0);
        keep(at_x, at_y, from > 0 ? made : side);
        outside(at_x, at_y, from > 0 ? side : Label(-made));
      }
      x0 = x1, y0 = y1, from = to, side = kLabels ? label[i] : 0;
      to > 0 ? keep(x1, y1, side) : outside(x1, y1, side);
    }
    inside.size = Min(count, int{kMaxCorners});
    return count <= kMaxCorners;
  }
};

// A thread's polygons. It is kept apart from Clipper, whose members then stay in registers.
template <class T>
struct ClipperStorage {
  Polygon<T> polygons[3];
  // The remainders that wait: their corners, and for each its size and the face that clipped it.
  T x[kMaxPieceCorners], y[kMaxPieceCorners];
  Label label[kMaxPieceCorners];
  int16_t clipped_by[kMaxPieces];
  uint8_t size[kMaxPieces];
  uint32_t
      occluders[kMaxPixelFaces / 32];  // A bit for each face whose box may hide some of this one.
};

template <class T>
class Clipper {
 public:
  DIFFOPS_INLINE explicit Clipper(ClipperStorage<T>& storage) : storage_(storage) {}

  DIFFOPS_INLINE const Polygon<T>& piece() const { return storage_.polygons[piece_]; }

  // Makes the piece all of a face that lies on the square.
  template <bool kLabels = false>
  DIFFOPS_INLINE void Start(const Planes<T>& planes, int slot) {
    piece_ = 0;
    Polygon<T>& square = storage_.polygons[0];
    square.size = 4;
    DIFFOPS_UNROLL
    for (int i = 0; i < 4; ++i) {
      square.x[i] = i == 1 || i == 2 ? 0.5 : -0.5, square.y[i] = i >= 2 ? 0.5 : -0.5;
      if (kLabels) square.label[i] = 0;
    }
    for (unsigned kinds = 7 | DepthBoundsOf(planes); kinds; kinds &= kinds - 1) {
      const int kind = LowestBit(kinds);
      const Line<T> line = LineOf(planes, kind, planes.depth());
      const Interval<T> interval = piece().IntervalOf(line);
      if (!interval.Inside()) storage_.polygons[piece_].size = 0;
      if (!interval.Inside() || !interval.Outside()) continue;
      piece().template Split<kLabels>(line, LabelOf(slot, kind), storage_.polygons[piece_ ^ 1],
                                      [](T, T, Label) {});
      piece_ ^= 1;
    }
  }

  // In place of Start, given the piece that it made earlier.
  DIFFOPS_INLINE void Resume(const Polygon<T>& start) { storage_.polygons[piece_] = start; }

  enum Outcome : uint8_t { kWhole, kClipped, kTooComplex };

  // That the last face took.
  DIFFOPS_INLINE int steps() const { return steps_; }

  // Follows Start.
  template <class Faces>
  DIFFOPS_INLINE Outcome Measure(const Faces& faces, int slot, const Line<T> depth, int max_steps,
                                 Share<T>& share) {
    Fan<T> fan = {0, 0};
    for (BeginFace(faces.BoxOf(slot)); NextSeenPart<false>(faces, slot, depth, max_steps);) {
      if (fan.twice_area == 0) fan = {piece().x[0], piece().y[0]};
      piece().ForEachSide([&](const Segment<T>& side, int) { fan.Add(side); });
    }
    share = fan.Total();
    return outcome_;
  }

  // Adds the motion of every side of what is seen of a face, given how Measure came out. Calls
  // add(slot, gradients) for a side that moves with another face.
  template <class Faces, class Add>
  DIFFOPS_INLINE void PushSides(const Faces& faces, int slot, const Planes<T>& planes,
                                const Square<T>& square, Outcome outcome, ShareGradient<T>& own,
                                Add add) {
    const Line<T> depth = planes.depth();
    const auto push_side = [&](const Segment<T>& side, int corner) {
      const Label label = piece().label[corner];
      if (label == 0) return;
      const int maker = (Abs(int{label}) - 1) / 8, kind = (Abs(int{label}) - 1) % 8;
      const Planes<T>& theirs = faces.PlanesOf(maker);
      const Line<T> line = LineOf(theirs, kind, depth);
      const Surface<T> surface = theirs.OnSquare(square);
      CornerGradients<T> moved;
      own.AlongSide(side, line, [&](T x, T y, T gain) {
        const T u = label < 0 ? -gain : gain;
        const T to_depth = kind < kNearLine ? 0 : kind == kNearLine ? u : -u;
        const T to_x = kind < kNearLine ? u * line.x : to_depth * surface.depth_x;
        const T to_y = kind < kNearLine ? u * line.y : to_depth * surface.depth_y;
        moved.Push(surface, x, y, -to_x, -to_y, to_depth);
        if (kind == kMeetingLine)
          own.corners.Push(own.surface, x, y, -u * depth.x, -u * depth.y, u);
      });
      if (maker != slot) return add(maker, moved);
      DIFFOPS_UNROLL
      for (int n = 0; n < 12; ++n) own.corners.of[n / 4][n % 4] += moved.of[n / 4][n % 4];
    };
    Start<true>(planes, slot);
    Faces others = faces;
    if (outcome == kWhole) others.count = 0;
    for (BeginFace(faces.BoxOf(slot)); NextSeenPart<true>(others, slot, depth, INT32_MAX);)
      piece().ForEachSide(push_side);
  }

 private:
  DIFFOPS_INLINE void BeginFace(const Box& box) {
    outcome_ = kWhole, fits_ = true, has_piece_ = piece().size > 0;
    pieces_ = corners_ = steps_ = occluders_known_ = 0;
    box_ = box;
  }

  // The bits for 32 faces from `first` on. They are found when they are first needed, since a face
  // deep in a pile is hidden long before the end of the list.
  template <class Faces>
  DIFFOPS_INLINE uint32_t Occluders(const Faces& faces, int slot, int first) {
    if (first < occluders_known_) return storage_.occluders[first / 32];
    const Box whole = faces.BoxOf(slot);
    uint32_t bits = 0;
    DIFFOPS_NO_UNROLL
    for (int i = first; i < Min(first + 32, faces.count); ++i) {
      bits |= uint32_t(faces.BoxOf(i).MayHide(whole) & (i != slot)) << (i - first);
    }
    occluders_known_ = first + 32;
    return storage_.occluders[first / 32] = bits;
  }

  // Makes the piece the next part of the face that is seen, if there is one.
  template <bool kLabels, class Faces>
  DIFFOPS_INLINE bool NextSeenPart(const Faces& faces, int slot, const Line<T>& depth,
                                   int max_steps) {
    constexpr int kStepsOfAPiece = 16;
    int first = -32;  // Of the 32 faces that `waiting` has bits for.
    uint32_t waiting = 0;
    bool seen = false;
    // The loop has one way out, which lets a warp's threads meet again after each step.
    while (!seen && (has_piece_ || pieces_ > 0) && fits_) {
      if (!has_piece_) {
        const int clipped_by = Pop<kLabels>();
        first = clipped_by & -32,
        waiting = storage_.occluders[clipped_by / 32] & ~1u << clipped_by % 32;
        box_ = piece().BoxAround(depth);
        has_piece_ = true, steps_ += kStepsOfAPiece;
      }
      int other = -1;
      while (other < 0 && first < faces.count) {
        if (waiting) {
          const int next = first + LowestBit(waiting);
          waiting &= waiting - 1;
          if (faces.BoxOf(next).MayHide(box_)) other = next;
        } else if ((first += 32) < faces.count) {
          waiting = Occluders(faces, slot, first);
        }
      }
      if (other < 0) {
        seen = true, has_piece_ = false;
      } else {
        const Planes<T>& planes = faces.PlanesOf(other);
        const bool wins_ties = faces.Id(other) < faces.Id(slot);
        if (unsigned kinds; MayHide(planes, depth, wins_ties, kinds) &&
                            ClipAway<kLabels>(planes, other, depth, wins_ties, kinds)) {
          has_piece_ = false, outcome_ = kClipped;
        }
        fits_ &= ++steps_ <= max_steps;
      }
    }
    if (!fits_) outcome_ = kTooComplex;
    return seen;
  }

  DIFFOPS_INLINE static int LowestBit(unsigned bits) {
#ifdef __CUDA_ARCH__
    return __ffs(bits) - 1;
#else
    return __builtin_ctz(bits);
#endif
  }

  // Rules out most faces by one look at the corners. Otherwise sets a bit of `kinds` for each of
  // the face's lines that needs a closer one.
  DIFFOPS_INLINE bool MayHide(const Planes<T>& other, const Line<T>& depth, bool wins_ties,
                              unsigned& kinds) const {
    const Line<T> lines[4] = {other.line[0], other.line[1], other.line[2],
                              LineOf(other, kMeetingLine, depth)};
    Interval<T> intervals[4] = {Interval<T>(lines[0]), Interval<T>(lines[1]), Interval<T>(lines[2]),
                                Interval<T>(lines[3], SlackOf(lines[3], depth))};
    DIFFOPS_NO_UNROLL
    for (int i = 0, size = piece().size; i < size; ++i) {
      const T x = piece().x[i], y = piece().y[i];
      DIFFOPS_UNROLL
      for (int k = 0; k < 4; ++k) intervals[k].Add(lines[k].At(x, y));
    }
    const bool may_be_nearer =
        intervals[3].Inside() | (wins_ties & (intervals[3].greatest >= -intervals[3].zero));
    kinds = DepthBoundsOf(other) | (intervals[3].least <= intervals[3].zero) << kMeetingLine;
    DIFFOPS_UNROLL
    for (int k = 0; k < 3; ++k) kinds |= intervals[k].Outside() << k;
    return intervals[0].Inside() & intervals[1].Inside() & intervals[2].Inside() & may_be_nearer;
  }

  // Returns whether the other face hides some of the piece. If so, the rest now waits as
  // remainders.
  template <bool kLabels>
  DIFFOPS_INLINE bool ClipAway(const Planes<T>& other, int slot, const Line<T>& depth,
                               bool wins_ties, unsigned kinds) {
    const int pieces = pieces_, corners = corners_;
    bool hides = true;
    for (int rest = piece_; kinds && hides; kinds &= kinds - 1) {
      const int kind = LowestBit(kinds);
      const Line<T> line = LineOf(other, kind, depth);
      const Interval<T> interval =
          storage_.polygons[rest].IntervalOf(line, kind == kMeetingLine ? SlackOf(line, depth) : 0);
      hides = interval.Inside() | (kind == kMeetingLine && wins_ties && !interval.Outside());
      if (!hides || !interval.Outside()) continue;
      const int into = rest == piece_ ? (piece_ + 1) % 3 : 3 - piece_ - rest, first = corners_;
      fits_ &= storage_.polygons[rest].template Split<kLabels>(
          line, LabelOf(slot, kind), storage_.polygons[into], [&](T x, T y, Label label) {
            const int at = Min(corners_++, kMaxPieceCorners - 1);
            storage_.x[at] = x, storage_.y[at] = y;
            if (kLabels) storage_.label[at] = label;
          });
      const int at = Min(pieces_++, kMaxPieces - 1);
      storage_.clipped_by[at] = slot, storage_.size[at] = corners_ - first;
      // The last places are left to take what overflows.
      fits_ &=
          corners_ < kMaxPieceCorners && pieces_ < kMaxPieces && corners_ - first <= kMaxCorners;
      rest = into;
    }
    if (!hides) pieces_ = pieces, corners_ = corners, fits_ = true;
    return hides;
  }

  // Makes the last remainder the piece, and returns the face that clipped it.
  template <bool kLabels>
  DIFFOPS_INLINE int Pop() {
    Polygon<T>& to = storage_.polygons[piece_];
    const int size = to.size = storage_.size[--pieces_];
    corners_ -= size;
    DIFFOPS_NO_UNROLL
    for (int i = 0; i < size; ++i) {
      to.x[i] = storage_.x[corners_ + i], to.y[i] = storage_.y[corners_ + i];
      if (kLabels) to.label[i] = storage_.label[corners_ + i];
    }
    return storage_.clipped_by[pieces_];
  }

  ClipperStorage<T>& storage_;
  int piece_ = 0, pieces_ = 0, corners_ = 0, steps_ = 0, occluders_known_ = 0;
  bool has_piece_ = false, fits_ = true;
  Outcome outcome_ = kWhole;
  Box box_ = {};  // Around the piece.
};

}  // namespace DIFFOPS_PER_TARGET(diffops::render::antialias)
HWY_AFTER_NAMESPACE();

#endif
