// Sums the gradient of a scanned pixel's faces on the CPU, a vector of runs at a time.
#if defined(DIFFOPS_RENDER_ANTIALIAS_CPU_SCAN_PUSHES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_ANTIALIAS_CPU_SCAN_PUSHES_INL_H_
#undef DIFFOPS_RENDER_ANTIALIAS_CPU_SCAN_PUSHES_INL_H_
#else
#define DIFFOPS_RENDER_ANTIALIAS_CPU_SCAN_PUSHES_INL_H_
#endif

#include "tf_ops/render/antialias/cpu/scanner-inl.h"
#include "tf_ops/render/antialias/scan_gradient-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::render::antialias::HWY_NAMESPACE {

template <class T>
class ScanPushes {
  using V = Lanes<T>;
  static constexpr int kCount = V::kCount, kRoom = kLineSamples + kCount + 1;

 public:
  // For one level of a pixel, and returns whether it needs the next. losses_of(face, loss) finds
  // those of a face's corners, and add(face, gradients) takes the result.
  template <class LossesOf, class Add>
  DIFFOPS_INLINE bool Push(const Mesh<T>& mesh, const Scanner<T>& scanner, const Square<T>& square,
                           T behind, LossesOf losses_of, Add add) {
    faces_.clear();
    faces_.push_back({{}, {behind, behind, behind, kNoFace}, {}, kNoFace});
    for (const auto& slot : scanner.slots) {
      T loss[3];
      losses_of(slot.face, loss);
      faces_.push_back({slot.planes, {loss[0], loss[1], loss[2], T(faces_.size())}, {}, slot.face});
    }
    if (scanner.lines.level == 0) {
      const int farthest = scanner.Farthest();
      const Face& face = faces_[scanner.Shown(0)[farthest] - kNoFace];
      const Share<T> at = scanner.line_at[farthest / kLineSamples].At(T(farthest % kLineSamples));
      const T* loss = face.losses_and_rank;
      base_ = face.planes.WeightsAt(at.x, at.y).Blend(loss[0], loss[1], loss[2]);
    }
    const bool needs_next = NeedsNextLevel(scanner.lines.level, scanner.LoneSamples());
    const Square<V> squares = {V(square.u), V(square.v), V(square.half_width),
                               V(square.half_height), V(square.shift)};
    for (int line = 0; line < kScanLines; ++line) {
      ForEachStretch(scanner.lines, line, 0, kLineSamples, needs_next,
                     [&](const Stretch<T>& stretch)
                         HWY_ATTR { PushStretch(mesh, scanner, line, stretch, squares); });
    }
    for (size_t i = 1; i < faces_.size(); ++i) add(faces_[i].id, faces_[i].gradients);
    return needs_next;
  }

 private:
  struct Face {
    Planes<T> planes;
    T losses_and_rank[4];
    CornerGradients<T> gradients;
    int id;
  };

  HWY_NOINLINE void PushStretch(const Mesh<T>& mesh, const Scanner<T>& scanner, int line,
                                const Stretch<T>& stretch, const Square<V>& square) {
    const auto shown = scanner.Shown(line);
    int count = 0;
    ForEachRun(shown, stretch.begin, stretch.stop(), [&](int first, int) HWY_ATTR {
      Face& face = faces_[shown[first] - kNoFace];
      for (int k = 0; k < 4; ++k) {
        std::memcpy(fours_[k][count], reinterpret_cast<const T*>(&face) + 4 * k, 4 * sizeof(T));
      }
      face_of_[count] = &face, ids_[count] = face.id, firsts_[count++] = first;
    });
    if (count == 1 && ids_[0] == kNoFace) return;
    std::fill_n(firsts_ + count, kCount + 1, T(stretch.stop()));
    std::fill_n(ids_ + count, kCount + 1, kNoFace);
    for (int at = 0; at < count; at += kCount) {
      V rank, next_rank;
      const Run<V> run = RunsFrom(at, rank), next = RunsFrom(at + 1, next_rank);
      const RunGradient<T, V> gradient(scanner.line_at[line], stretch, square, run);
      CornerGradients<V> own, theirs;
      gradient.PushInside(V(base_), own);
      const auto share_a_position = [&]() HWY_ATTR {
        return ShareAPosition(FaceLanes<T>(mesh, ids_ + at).corners,
                              FaceLanes<T>(mesh, ids_ + at + 1).corners);
      };
      gradient.PushStep(next, next.first < V(stretch.stop()), rank < next_rank, share_a_position,
                        own, theirs);
      AddToFaces(own, at, count), AddToFaces(theirs, at + 1, count);
    }
  }

  DIFFOPS_INLINE Run<V> RunsFrom(int at, V& rank) const {
    V v[16];
    DIFFOPS_UNROLL
    for (int k = 0; k < 16; k += 4) {
      hn::LoadInterleaved4(typename V::Tag(), fours_[k / 4][at], v[k].raw, v[k + 1].raw,
                           v[k + 2].raw, v[k + 3].raw);
    }
    rank = v[15];
    return {V::Load(firsts_ + at),
            V::Load(firsts_ + at + 1) - V(1),
            rank > V(0),
            {{{v[0], v[1], v[2]}, {v[3], v[4], v[5]}, {v[6], v[7], v[8]}, {v[9], v[10], v[11]}}},
            {v[12], v[13], v[14]}};
  }

  DIFFOPS_INLINE void AddToFaces(const CornerGradients<V>& gradients, int at, int count) {
    const GradientsByLane<T> by_lane(gradients);
    for (int lane = 0; lane < std::min(kCount, count - at); ++lane) {
      for (int i = 0; i < 3; ++i) by_lane.AddTo(face_of_[at + lane]->gradients.of[i], lane, i);
    }
  }

  PrivateVector<Face> faces_;  // The background, and then the scanner's slots.
  T base_;

  // The runs of a stretch. `fours_` has the first sixteen numbers of each one's Face.
  T fours_[4][kRoom][4] = {}, firsts_[kRoom + 1];
  Face* face_of_[kRoom];
  int ids_[kRoom];
};

}  // namespace diffops::render::antialias::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
