// Divides a *crowded* pixel, for both devices. Such a pixel holds faces that no centre shows, and
// that therefore have no colour. The nearest face is found at a few *probes*, and each probe goes
// to the centre, of the pixel's and its neighbours', whose face lies most like it. This is the idea
// of Chajdas, McGuire and Luebke's subpixel reconstruction antialiasing (2011).
#if defined(DIFFOPS_RENDER_SMOOTH_CROWDS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_SMOOTH_CROWDS_INL_H_
#undef DIFFOPS_RENDER_SMOOTH_CROWDS_INL_H_
#else
#define DIFFOPS_RENDER_SMOOTH_CROWDS_INL_H_
#endif

#include "tf_ops/core/relaxed.h"
#include "tf_ops/render/common/boundary-inl.h"
#include "tf_ops/render/smooth/smooth.h"

HWY_BEFORE_NAMESPACE();
namespace DIFFOPS_PER_TARGET(diffops::render::smooth) {
using namespace DIFFOPS_PER_TARGET(diffops::render);

// A lattice, as the samples are.
DIFFOPS_INLINE constexpr float ProbeX(int i) { return (i + 0.5f) / kProbes - 0.5f; }
DIFFOPS_INLINE constexpr float ProbeY(int i) { return ProbeX((3 * i + 1) % kProbes); }

// Steepness with a margin for rounding, so that it is never zero.
template <template <class> class Plane, class V>
DIFFOPS_INLINE V SafeSteepness(const Plane<V>& a, const Plane<V>& b) {
  return Steepness(a, b) + MulAdd(V(kFlat), Abs(a.depth), V(1e-30f));
}

// Offers a face to the probes that it covers. `s` is the face at their pixel.
template <class T>
DIFFOPS_INLINE void ProbeFace(const Surface<T>& s, int face, uint64_t (&keys)[kProbes]) {
  DIFFOPS_UNROLL
  for (int i = 0; i < kProbes; ++i) {
    const auto at = [&](T centre, T along_x, T along_y) {
      return MulAdd(along_x, T(ProbeX(i)), MulAdd(along_y, T(ProbeY(i)), centre));
    };
    const T depth = at(s.depth, s.depth_x, s.depth_y);
    bool inside = (depth >= -1) & (depth < 1);
    DIFFOPS_UNROLL
    for (int k = 0; k < 3; ++k) inside &= at(s.beta[k], s.beta_x[k], s.beta_y[k]) >= 0;
    if (inside) AtomicMin(keys + i, KeyOf(depth, face));
  }
}

// A face's plane around the crowded pixel.
template <class T>
struct FacePlane {
  int face;
  T depth, depth_x, depth_y;
  bool fills;  // The whole pixel. Such a face may not have been offered to the probes.

  DIFFOPS_INLINE FacePlane() : face(kNoFace), depth(0), depth_x(0), depth_y(0), fills(false) {}
  DIFFOPS_INLINE FacePlane(int face, const Surface<T>& s)
      : face(face), depth(s.depth), depth_x(s.depth_x), depth_y(s.depth_y), fills(Abs(depth) < 1) {
    DIFFOPS_UNROLL
    for (int k = 0; k < 3; ++k) fills &= 2 * s.beta[k] > Abs(s.beta_x[k]) + Abs(s.beta_y[k]);
  }

  DIFFOPS_INLINE T At(T x, T y) const { return MulAdd(depth_x, x, MulAdd(depth_y, y, depth)); }

  // How ill this face's colour, from the centre at (dx, dy), would suit another face at (x, y). Its
  // slope counts most, as that sets the light, and then the gap in depth and the distance.
  DIFFOPS_INLINE T Unlikeness(const FacePlane& other, T x, T y, T dx, T dy) const {
    const T turn = Turn(*this, other), scale = Reciprocal(SafeSteepness(*this, other));
    const T gap = Abs(At(x, y) - other.At(x, y));
    const T unlike = face == other.face ? T(-2) : 2 * turn * scale + Min(gap * scale, T(2));
    return unlike + (x - dx) * (x - dx) + (y - dy) * (y - dy);
  }
};

// A crowded pixel's neighbours are numbered by their direction, and its own centre follows them.
constexpr int kOwn = kDirections, kCentres = kOwn + 1;

// `p` is the pixel in the batch. surface(face) is a face at that pixel.
template <class T, class SurfaceOf>
DIFFOPS_INLINE FacePlane<T> PlaneAtCentre(const Scene<T>& scene, const Fragments<T>& out, int64_t p,
                                          int x, int y, int centre, SurfaceOf surface) {
  const int dx = centre < kOwn ? StepX(centre) : 0, dy = centre < kOwn ? StepY(centre) : 0;
  const bool inside =
      unsigned(x + dx) < unsigned(scene.width) && unsigned(y + dy) < unsigned(scene.height);
  const int face = inside ? scene.Checked(out.centre_ids[p + dx + dy * scene.width]) : kNoFace;
  return face == kNoFace ? FacePlane<T>() : FacePlane<T>(face, surface(face));
}

// Probes' choices, which add up. Each centre has a count of four bits.
struct Votes {
  static_assert(kProbes < 16);
  uint32_t counts = 0;

  template <class T, class SurfaceOf>
  DIFFOPS_INLINE void Add(int probe, uint64_t key, const FacePlane<T> (&centres)[kCentres],
                          SurfaceOf surface) {
    const T x = ProbeX(probe), y = ProbeY(probe);
    DIFFOPS_UNROLL
    for (const FacePlane<T>& centre : centres) {
      if (centre.fills) key = Min(key, KeyOf(centre.At(x, y), centre.face));
    }
    const int face = uint32_t(key);
    if (face == kNoFace) return;
    int best = kOwn;
    if (face != centres[kOwn].face) {
      const FacePlane<T> probed(face, surface(face));
      T least = centres[kOwn].Unlikeness(probed, x, y, 0, 0);
      DIFFOPS_UNROLL
      for (int d = 0; d < kDirections; ++d) {
        const T unlike = centres[d].Unlikeness(probed, x, y, StepX(d), StepY(d));
        if (centres[d].face != kNoFace && unlike < least) least = unlike, best = d;
      }
    }
    counts += 1u << 4 * best;
  }

  DIFFOPS_INLINE void Settle(Shares& shares) const {
    uint32_t votes = 0, all = counts >> 4 * kOwn;
    DIFFOPS_UNROLL
    for (int d = 0; d < kDirections; ++d)
      votes |= (counts >> 4 * d & 15) << 8 * d, all += counts >> 4 * d & 15;
    shares.steps = (shares.steps & Shares::kAlone) | votes * (Shares::kWhole / Max(all, 1u));
  }
};

}  // namespace DIFFOPS_PER_TARGET(diffops::render::smooth)
HWY_AFTER_NAMESPACE();

#endif
