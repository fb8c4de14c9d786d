// The depth buffer of a crowded pixel's scan lines, on the CPU.
#if defined(DIFFOPS_RENDER_ANTIALIAS_CPU_SCANNER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_ANTIALIAS_CPU_SCANNER_INL_H_
#undef DIFFOPS_RENDER_ANTIALIAS_CPU_SCANNER_INL_H_
#else
#define DIFFOPS_RENDER_ANTIALIAS_CPU_SCANNER_INL_H_
#endif

#include "tf_ops/render/antialias/cpu/extents-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::render::antialias::HWY_NAMESPACE {

// The planes of a vector of faces, to be read lane by lane.
template <class T>
class PlanesByLane {
 public:
  DIFFOPS_INLINE explicit PlanesByLane(const Planes<Lanes<T>>& planes) {
    for (int k = 0; k < 4; ++k) {
      const auto& line = planes.line[k];
      line.x.Store(buffer_[k][0]), line.y.Store(buffer_[k][1]), line.c.Store(buffer_[k][2]);
    }
  }

  DIFFOPS_INLINE Line<T> LineOf(int lane, int k) const {
    return {buffer_[k][0][lane], buffer_[k][1][lane], buffer_[k][2][lane]};
  }

  DIFFOPS_INLINE Planes<T> operator[](int lane) const {
    return {{LineOf(lane, 0), LineOf(lane, 1), LineOf(lane, 2), LineOf(lane, 3)}};
  }

 private:
  T buffer_[4][3][Lanes<T>::kCount];
};

template <class T>
class Scanner {
  using V = Lanes<T>;
  static constexpr int kCount = V::kCount;

 public:
  struct Slot {
    Planes<T> planes;
    int index[3];
  };

  ScanLines<T> lines;
  PrivateVector<Slot> slots;  // The faces that have won a sample, in order.

  void Begin(int x, int y, bool with_borders) {
    lines_of_an_axis_ = with_borders ? kLinesOfAnAxis : kInnerLines;
    lines = ScanLines<T>(x, y);
    slots.clear();
    std::fill_n(depths_, kScanLines * kLineSamples, T(1));
    std::fill(std::begin(shown_), std::end(shown_), kNoFace);
  }

  // The faces must come in order, so that the earlier keeps a tie.
  DIFFOPS_INLINE void Draw(const FaceLanes<T>& faces, uint32_t lanes, const Square<V>& square) {
    const Planes<V> planes = PlanesToCompare<T>(faces.corners, square);
    int ends[kScanLines][2][kCount];
    uint32_t crossed[kCount] = {};  // For each face, a bit for each line.
    for (int axis = 0; axis < 2; ++axis) {
      const Chords<T, V> chords(planes, axis);
      for (int line = axis * kLinesOfAnAxis; line < axis * kLinesOfAnAxis + lines_of_an_axis_;
           ++line) {
        V first, last;
        chords.Samples(lines.Offset(line), first, last);
        const IntTag<T> d;
        const auto hit = hn::Le(ToInts(first), ToInts(last));
        hn::StoreU(ToInts(first), d, ends[line][0]), hn::StoreU(ToInts(last), d, ends[line][1]);
        int* bits = reinterpret_cast<int*>(crossed);
        hn::StoreU(hn::Or(hn::LoadU(d, bits), hn::IfThenElseZero(hit, hn::Set(d, 1 << line))), d,
                   bits);
      }
    }
    const PlanesByLane<T> by_lane(planes);
    ForEachBit(lanes, [&](int i) HWY_ATTR {
      bool wins = false;
      ForEachBit(crossed[i], [&](int line) HWY_ATTR {
        wins |= Fill(line, ends[line][0][i], ends[line][1][i], by_lane.LineOf(i, 3));
      });
      if (wins)
        slots.push_back({by_lane[i], {faces.index[0][i], faces.index[1][i], faces.index[2][i]}});
    });
  }

  // Each sample's slot, or kNoFace.
  struct Samples {
    const int* slots;

    DIFFOPS_INLINE int operator[](int sample) const { return slots[sample]; }
    DIFFOPS_INLINE int EndOfRun(int first, int end) const {
      for (int at = first + 1; at < end; at += kCount) {
        const uint32_t others = LanesHolding<T>(slots + at, slots[first]) ^ kEveryLane<T>;
        if (others) return std::min(at + __builtin_ctz(others), end);
      }
      return end;
    }
  };

  DIFFOPS_INLINE Samples Shown(int line) const { return {shown_ + line * kLineSamples}; }

  bool Closed() const {
    for (int line = 0; line < kScanLines; ++line) {
      const int* inner = Shown(line).slots + 1;
      if (!IsBorder(line) && std::count(inner, inner + kInnerSamples, kNoFace)) return false;
    }
    return true;
  }

  // Of the borders' samples, counted through all the lines.
  int Farthest() const {
    const T* farthest = depths_ + kInnerLines * kLineSamples;
    for (int axis = 0; axis < 2; ++axis) {
      const T* borders = depths_ + (axis * kLinesOfAnAxis + kInnerLines) * kLineSamples;
      if (*farthest == 1) break;  // The background.
      const T* found = std::max_element(borders, borders + 2 * kLineSamples);
      if (*found > *farthest) farthest = found;
    }
    return farthest - depths_;
  }

 private:
  // Returns whether the next slot's face wins any of the samples from `first` to `last`.
  DIFFOPS_INLINE bool Fill(int line, int first, int last, const Line<T>& plane) {
    const Line<T> on_line = lines.DepthOn(line, plane);
    const IntTag<T> d;
    bool any = false;
    for (int at = first & -kCount; at <= last; at += kCount) {
      const V sample = V(T(at)) + V(hn::Iota(typename V::Tag(), 0));
      const V depth = MulAdd(V(on_line.x), lines.Position(sample), V(on_line.c));
      T* depths = depths_ + line * kLineSamples + at;
      int* shown = shown_ + line * kLineSamples + at;
      const V old = V::Load(depths);
      const Mask<T> wins =
          (sample >= V(first)) & (sample <= V(last)) & (depth >= V(-1)) & (depth < old);
      Select(wins, depth, old).Store(depths);
      const auto taken = hn::Ne(ToInts(Select(wins, V(1), V(0))), hn::Zero(d));
      hn::StoreU(hn::IfThenElse(taken, hn::Set(d, slots.size()), hn::LoadU(d, shown)), d, shown);
      any |= Any(wins);
    }
    return any;
  }

  int lines_of_an_axis_;
  HWY_ALIGN T depths_[kScanLines * kLineSamples];
  HWY_ALIGN int shown_[kScanLines * kLineSamples + kCount];  // Padded, to read past the end.
};

}  // namespace diffops::render::antialias::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
