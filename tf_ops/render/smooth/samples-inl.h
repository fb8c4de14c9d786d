// Finds what the faces cover of the pixels on a silhouette or an occlusion, for both devices. Each
// face sets a bit for each sample that it covers, so their order makes no difference.
#if defined(DIFFOPS_RENDER_SMOOTH_SAMPLES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_SMOOTH_SAMPLES_INL_H_
#undef DIFFOPS_RENDER_SMOOTH_SAMPLES_INL_H_
#else
#define DIFFOPS_RENDER_SMOOTH_SAMPLES_INL_H_
#endif

#include "tf_ops/core/relaxed.h"
#include "tf_ops/render/common/gradient-inl.h"
#include "tf_ops/render/smooth/crowds-inl.h"

HWY_BEFORE_NAMESPACE();
namespace DIFFOPS_PER_TARGET(diffops::render::smooth) {
using namespace DIFFOPS_PER_TARGET(diffops::render);

// The samples are a lattice, symmetric about the centre, with a row and a column for each.
DIFFOPS_INLINE constexpr float SampleX(int i) { return (i + 0.5f) / kSamples - 0.5f; }
DIFFOPS_INLINE constexpr float SampleY(int i) { return SampleX((13 * i + 22) % kSamples); }

// What one face covers of one pixel.
template <class T>
struct Hits {
  uint32_t covered = 0, nearer = 0;
  T least_depth = 1;
};

template <class T>
DIFFOPS_INLINE Hits<T> HitsOf(const Surface<T>& s, const Divider<T>& divider) {
  using V = Number<T>;
  // A face grows by this many pixels, so that rounding opens no crack beside it.
  constexpr T kSlack = 1e-4;
  T beta[3];
  bool misses = false;
  DIFFOPS_UNROLL
  for (int i = 0; i < 3; ++i) {
    const T spread = Abs(s.beta_x[i]) + Abs(s.beta_y[i]);
    beta[i] = MulAdd(kSlack, spread, s.beta[i]);
    misses |= !(MulAdd(T(0.5), spread, beta[i]) > 0);
  }
  Hits<T> hits;
  if (misses) return hits;
  V least(1);
  DIFFOPS_UNROLL
  for (int first = 0; first < kSamples; first += kLanesOf<T>) {
    const V x = EachLane<T>([&](int lane) { return SampleX(first + lane); });
    const V y = EachLane<T>([&](int lane) { return SampleY(first + lane); });
    const auto at = [&](T centre, T along_x, T along_y) DIFFOPS_TARGET {
      return MulAdd(V(along_x), x, MulAdd(V(along_y), y, V(centre)));
    };
    const V depth = at(s.depth, s.depth_x, s.depth_y);
    const V inmost =
        Least<V>({at(beta[0], s.beta_x[0], s.beta_y[0]), at(beta[1], s.beta_x[1], s.beta_y[1]),
                  at(beta[2], s.beta_x[2], s.beta_y[2])});
    const auto inside = (inmost >= V(0)) & (depth >= V(-1)) & (depth < V(1));
    const V lead =
        at(s.depth - divider.depth, s.depth_x - divider.depth_x, s.depth_y - divider.depth_y);
    hits.covered |= BitsOf(inside) << first;
    hits.nearer |= BitsOf(inside & (lead < V(0))) << first;
    least = Select(inside, Min(least, depth), least);
  }
  hits.least_depth = LeastLane(least);
  return hits;
}

// `p` counts through the batch.
template <class T>
DIFFOPS_INLINE Shares SharesSoFar(const Fragments<T>& out, int64_t p) {
  return {out.shares[p].steps, LoadRelaxed(&out.shares[p].covered)};
}

// A pixel that is joined to no neighbour may have a bare centre, and then needs its nearest face.
DIFFOPS_INLINE bool NeedsSamples(Shares shares) {
  return shares.covered != kEverySample || shares.Waits() || shares.steps == Shares::kAlone;
}

DIFFOPS_INLINE bool NeedsSettling(Shares shares) {
  return shares.Waits() || (shares.covered && shares.steps == Shares::kAlone);
}

// `surface` is the face at that pixel.
template <class T>
DIFFOPS_INLINE void SampleFace(const Fragments<T>& out, int64_t p, int face,
                               const Surface<T>& surface) {
  const Shares shares = SharesSoFar(out, p);
  if (shares.IsCrowded()) {
    ProbeFace(surface, face, out.findings[p].keys);
    if (shares.covered == kEverySample) return;
  }
  const bool waits = shares.Waits() && !shares.IsCrowded();
  Divider<T>& divider = out.findings[p].divider;
  const Hits<T> hits =
      HitsOf(surface, waits ? Divider<T>{divider.depth, divider.depth_x, divider.depth_y, 0}
                            : Divider<T>{0, 0, 0, 0});
  if (hits.covered & ~shares.covered) AtomicOr(&out.shares[p].covered, hits.covered);
  if (waits && hits.nearer) AtomicOr(&divider.nearer, hits.nearer);
  if (hits.covered && out.centre_ids[p] < 0) {
    AtomicMin(reinterpret_cast<uint64_t*>(out.face_ids + p), KeyOf(hits.least_depth, face));
  }
}

// Walks along a face's three edges and its cuts by the near and far planes. It finds, perhaps
// twice, each pixel of the face's box that is less than a step from one.
template <class T>
class Outline {
 public:
  Outline() = default;
  // `s` is the face at the box's first pixel.
  DIFFOPS_INLINE Outline(const Surface<T>& s, PixelBox box)
      : s_(s), box_(box), side_(-1), place_(0), places_(0) {}

  // Moves on by `count` places, or to the next side. Returns whether there is one.
  DIFFOPS_INLINE bool Advance(int count) {
    for (place_ += count; place_ >= places_;) {
      if (++side_ == 5) return false;
      StartSide();
    }
    return true;
  }

  // Returns whether the place `ahead` of this one is a pixel of the box.
  DIFFOPS_INLINE bool At(int ahead, int16_t& x, int16_t& y) const {
    const int place = place_ + ahead, along = place / 2;
    const T across = Floor(MulAdd(slope_, T(along), start_)) + place % 2;
    if (!(place < places_ && across >= 0 && across <= breadth_)) return false;
    x = box_.left + (steep_ ? int(across) : along), y = box_.top + (steep_ ? along : int(across));
    return true;
  }

 private:
  DIFFOPS_INLINE void StartSide() {
    const auto of = [&](const T(&edges)[3], T depth) {
      return side_ == 0 ? edges[0] : side_ == 1 ? edges[1] : side_ == 2 ? edges[2] : depth;
    };
    const T along_x = of(s_.beta_x, s_.depth_x), along_y = of(s_.beta_y, s_.depth_y);
    steep_ = Abs(along_x) > Abs(along_y);
    const int length = steep_ ? box_.bottom - box_.top : box_.right - box_.left;
    breadth_ = steep_ ? box_.right - box_.left : box_.bottom - box_.top;
    const T scale = -Reciprocal(steep_ ? along_x : along_y);
    start_ = of(s_.beta, s_.depth + (side_ == 3 ? 1 : -1)) * scale;
    slope_ = (steep_ ? along_y : along_x) * scale;
    const T end = MulAdd(slope_, T(length), start_);
    place_ = 0,
    places_ = Max(start_, end) > -1 && Min(start_, end) < breadth_ + 1 ? 2 * length + 2 : 0;
  }

  Surface<T> s_;
  PixelBox box_;
  int side_, place_, places_, breadth_;
  bool steep_;
  T start_, slope_;
};

// Gives a pixel's occlusion its share, or its bare centre a fragment at the middle of what the
// nearest face covers. The pixel needs settling and is not crowded.
// surface(face) is a face at it.
template <class T, class SurfaceOf>
DIFFOPS_INLINE void SettlePixel(const Fragments<T>& out, int64_t p, SurfaceOf surface) {
  const Shares shares = out.shares[p];
  if (shares.Waits()) {
    const int all = Max(CountSamples(shares.covered), 1);
    const int nearer = CountSamples(out.findings[p].divider.nearer & shares.covered);
    int taken = 0;
    for (int d = 0; d < kDirections; ++d) {
      if (shares.Parts(d) < Shares::kHides) continue;
      const int samples = shares.Parts(d) == Shares::kHides ? nearer : all - nearer;
      taken = (2 * Shares::kWhole * samples + all) / (2 * all);
    }
    uint32_t steps = shares.steps & Shares::kAlone;
    for (int d = 0; d < kDirections; ++d) {
      const uint32_t parts = shares.Parts(d), rest = Shares::kWhole - taken;
      steps |= (parts >= Shares::kHides ? taken : parts * rest / Shares::kWhole) << 8 * d;
    }
    out.shares[p].steps = steps;
  } else if (out.centre_ids[p] < 0) {
    const int face = uint32_t(out.face_ids[p]);
    const Surface<T> s = surface(face);
    const uint32_t covered = HitsOf(s, Divider<T>{0, 0, 0, 0}).covered;
    T x = 0, y = 0, beta[3];
    for (int i = 0; i < kSamples; ++i) {
      if (covered >> i & 1) x += SampleX(i), y += SampleY(i);
    }
    x /= Max(CountSamples(covered), 1), y /= Max(CountSamples(covered), 1);
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      beta[i] = Max(MulAdd(s.beta_x[i], x, MulAdd(s.beta_y[i], y, s.beta[i])), T(1e-30));
    }
    const Weights<T> weights = Weights<T>::Of(beta);
    T* to = out.barycentrics + 3 * p;
    to[0] = weights.b0(), to[1] = weights.b1, to[2] = weights.b2;
    out.face_ids[p] = face, out.depths[p] = MulAdd(s.depth_x, x, MulAdd(s.depth_y, y, s.depth));
  }
}

}  // namespace DIFFOPS_PER_TARGET(diffops::render::smooth)
HWY_AFTER_NAMESPACE();

#endif
