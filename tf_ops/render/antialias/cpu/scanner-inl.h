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
  using LineBits = unsigned __int128;  // One for each sample.
  static constexpr int kCount = V::kCount;

 public:
  struct Slot {
    Planes<T> planes;
    int face;
  };

  ScanLines<T> lines;
  ScanLine<T> line_at[kScanLines];
  PrivateVector<Slot> slots;  // The faces that have won a sample, in order.

  void Begin(const ScanLines<T>& to_scan, bool with_borders) {
    lines_of_an_axis_ = with_borders ? kLinesOfAnAxis : kInnerLines;
    lines = to_scan;
    for (int line = 0; line < kScanLines; ++line) line_at[line] = lines[line];
    slots.clear();
    std::fill_n(depths_, kScanLines * kLineSamples, T(1));
    std::fill(std::begin(shown_), std::end(shown_), kNoFace);
  }

  // The faces must come in order, so that the earlier keeps a tie.
  DIFFOPS_INLINE void Draw(const int* ids, const FaceLanes<T>& faces, uint32_t lanes,
                           const Square<V>& square) {
    const Planes<V> planes = PlanesToCompare<T>(faces.corners, square);
    int ends[kScanLines][2][kCount];
    uint32_t crossed[kCount] = {};  // For each face, a bit for each line.
    for (int axis = 0; axis < 2; ++axis) {
      const Chords<T, V> chords(planes, axis);
      for (int line = axis * kLinesOfAnAxis; line < axis * kLinesOfAnAxis + lines_of_an_axis_;
           ++line) {
        V first, last;
        chords.Samples(line_at[line], first, last);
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
      if (wins) slots.push_back({by_lane[i], ids[i]});
    });
  }

  // Follows the last Draw.
  void End() {
    for (int line = 0; line < kScanLines; ++line) {
      const int* slots = shown_ + line * kLineSamples;
      LineBits stays = 0;
      DIFFOPS_UNROLL
      for (int at = 0; at < kLineSamples; at += kCount) {
        stays |= LineBits{EqualLanes<T>(slots + at, slots + at + 1)} << at;
      }
      run_ends_[line] = ~stays | LineBits{1} << (kLineSamples - 1);
    }
  }

  // Each sample's slot, or kNoFace.
  struct Samples {
    const int* slots;
    LineBits run_ends;

    DIFFOPS_INLINE int operator[](int sample) const { return slots[sample]; }
    DIFFOPS_INLINE int EndOfRun(int first, int end) const {
      const LineBits rest = run_ends >> first;
      const int length = uint64_t(rest) ? __builtin_ctzll(rest) : 64 + __builtin_ctzll(rest >> 64);
      return std::min(first + length + 1, end);
    }
  };

  DIFFOPS_INLINE Samples Shown(int line) const {
    return {shown_ + line * kLineSamples, run_ends_[line]};
  }

  // As NeedsNextLevel takes them.
  int LoneSamples() const {
    int count = 0;
    for (int line = 0; line < kScanLines; ++line) {
      const LineBits lone = (run_ends_[line] & run_ends_[line] << 1) << 1;
      if (!IsBorder(line)) count += __builtin_popcountll(lone) + __builtin_popcountll(lone >> 64);
    }
    return count;
  }

  // Calls body(slot, share) for each face that is seen, at the first level.
  template <class Body>
  DIFFOPS_INLINE void ForEachShare(Body body) {
    moments_.assign(slots.size() + 1, {});  // The background's come first.
    for (int line = 0; line < kScanLines; ++line) {
      if (IsBorder(line)) continue;
      ForEachRun(Shown(line), 1, 1 + kInnerSamples, [&](int first, int last) HWY_ATTR {
        const Share<T> run = line_at[line].ShareOf(first, last);
        Share<T>& sum = moments_[Shown(line)[first] - kNoFace];
        sum = {sum.area + run.area, sum.x + run.area * run.x, sum.y + run.area * run.y};
      });
    }
    for (size_t i = 0; i < slots.size(); ++i) {
      const auto [area, x, y] = moments_[i + 1];
      if (area > 0) body(slots[i], Share<T>{area, x / area, y / area});
    }
  }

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
    const ScanLine<T> scanned = line_at[line];
    const Line<T> on_line = scanned.DepthOf(plane);
    const IntTag<T> d;
    const auto slot = hn::Set(d, slots.size());
    bool any = false;
    for (int at = first & -kCount; at <= last; at += kCount) {
      const V sample = V(T(at)) + V(hn::Iota(typename V::Tag(), 0));
      const V depth = MulAdd(V(on_line.x), scanned.Position(sample), V(on_line.c));
      T* depths = depths_ + line * kLineSamples + at;
      int* shown = shown_ + line * kLineSamples + at;
      const V old = V::Load(depths);
      const Mask<T> wins =
          (sample >= V(first)) & (sample <= V(last)) & (depth >= V(-1)) & (depth < old);
      Select(wins, depth, old).Store(depths);
      const auto taken = hn::Ne(ToInts(Select(wins, V(1), V(0))), hn::Zero(d));
      hn::StoreU(hn::IfThenElse(taken, slot, hn::LoadU(d, shown)), d, shown);
      any |= Any(wins);
    }
    return any;
  }

  int lines_of_an_axis_;
  LineBits run_ends_[kScanLines];
  PrivateVector<Share<T>> moments_;
  HWY_ALIGN T depths_[kScanLines * kLineSamples];
  HWY_ALIGN int shown_[kScanLines * kLineSamples + kCount];  // Padded, to read past the end.
};

}  // namespace diffops::render::antialias::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
