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

// How two depth planes differ: `turn` is at most `steepness`, which is never zero.
template <class V>
struct Angle {
  V turn, steepness;

  template <class A, class B>
  DIFFOPS_INLINE Angle(const A& a, const B& b)
      : turn(Abs(a.depth_x - b.depth_x) + Abs(a.depth_y - b.depth_y)),
        steepness((Abs(a.depth_x) + Abs(a.depth_y)) + (Abs(b.depth_x) + Abs(b.depth_y)) +
                  MulAdd(V(kFlat), Abs(a.depth), V(1e-30f))) {}
};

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
    const Angle<T> angle(*this, other);
    const T scale = Reciprocal(angle.steepness), gap = Abs(At(x, y) - other.At(x, y));
    const T unlike = face == other.face ? T(-2) : 2 * angle.turn * scale + Min(gap * scale, T(2));
    return unlike + (x - dx) * (x - dx) + (y - dy) * (y - dy);
  }
};

// Returns the shares of Shares::steps. face(direction) is that at a neighbour's centre, and at the
// pixel's own for kDirections. surface(face) is a face at this pixel.
template <class T, class FaceOf, class SurfaceOf>
DIFFOPS_INLINE uint32_t DivideCrowd(const uint64_t (&keys)[kProbes], FaceOf face_at,
                                    SurfaceOf surface) {
  FacePlane<T> centres[kDirections + 1], probed;
  DIFFOPS_UNROLL
  for (int d = kDirections; d >= 0; --d) {
    const int face = face_at(d);
    if (face == kNoFace) continue;
    centres[d] = face == centres[kDirections].face ? centres[kDirections]
                                                   : FacePlane<T>(face, surface(face));
  }
  uint32_t votes = 0;  // A byte for each neighbour.
  int voters = 0;
  for (int i = 0; i < kProbes; ++i) {
    const T x = ProbeX(i), y = ProbeY(i);
    uint64_t key = keys[i];
    DIFFOPS_UNROLL
    for (const FacePlane<T>& centre : centres) {
      if (centre.fills) key = Min(key, KeyOf(centre.At(x, y), centre.face));
    }
    const int face = uint32_t(key);
    if (face == kNoFace) continue;
    ++voters;
    if (face == centres[kDirections].face) continue;
    if (face != probed.face) probed = FacePlane<T>(face, surface(face));
    T least = centres[kDirections].Unlikeness(probed, x, y, 0, 0);
    uint32_t vote = 0;
    DIFFOPS_UNROLL
    for (int d = 0; d < kDirections; ++d) {
      const T unlike = centres[d].Unlikeness(probed, x, y, StepX(d), StepY(d));
      if (centres[d].face != kNoFace && unlike < least) least = unlike, vote = 1u << 8 * d;
    }
    votes += vote;
  }
  return votes * (Shares::kWhole / Max(voters, 1));
}

}  // namespace DIFFOPS_PER_TARGET(diffops::render::smooth)
HWY_AFTER_NAMESPACE();

#endif
