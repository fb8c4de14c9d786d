// Divides pixels among surfaces on the CPU, for `shade(antialias=True)`. Lanes take pixels to find
// the borders, faces to find their boxes, and then a pixel's samples.
#include "tf_ops/core/cpu/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/render/smooth/cpu/divide.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/render/common/cpu/face_lanes-inl.h"
#include "tf_ops/render/smooth/borders-inl.h"
#include "tf_ops/render/smooth/samples-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::render::smooth::HWY_NAMESPACE {
namespace {

// For a vector of pixels from (x, y) on. `faces` has theirs, and then those in each direction.
template <class T>
void FindBorders(const Scene<T>& scene, const Mesh<T>& mesh, const Centres<T>& centres,
                 const int* const (&faces)[1 + kDirections], int x, int y, int64_t p,
                 const Fragments<T>& out) {
  using V = Lanes<T>;
  using M = Mask<T>;
  const int count = std::min(V::kCount, scene.width - x);
  const uint32_t bare = LanesHolding<T>(faces[0], kNoFace);
  uint32_t same = kEveryLane<T>;
  for (int d = 0; d < kDirections; ++d) same &= EqualLanes<T>(faces[0], faces[1 + d]);
  if (bare == kEveryLane<T> || (!bare && same == kEveryLane<T>)) {
    std::fill_n(out.shares + p, count, bare ? Shares{Shares::kAlone, 0} : Shares{0, kEverySample});
    return;
  }
  const FaceLanes<T> own(mesh, faces[0]);
  const Surface<V> surface = centres.SurfaceAt(own.corners, x, y);
  const M thin = IsThin(surface, own.corners.w);
  Borders<V> borders;
  uint32_t open = bare;
  for (int d = 0; d < kDirections; ++d) {
    const int dx = StepX(d), dy = StepY(d);
    uint32_t inside = unsigned(y + dy) < unsigned(scene.height) ? kEveryLane<T> : 0;
    if (x + dx < 0) inside &= ~1u;
    if (x + dx + count > scene.width) inside &= ~(1u << (count - 1));
    const uint32_t none = LanesHolding<T>(faces[1 + d], kNoFace);
    open |= none & inside;
    borders.SetApart(d, M::FromBits(bare | none));
    const uint32_t differs = own.valid & ~none & ~EqualLanes<T>(faces[0], faces[1 + d]);
    if (!differs) continue;
    const FaceLanes<T> other(mesh, faces[1 + d]);
    const Surface<V> theirs(other.corners, surface.X + V(dx * centres.step_x),
                            surface.Y + V(dy * centres.step_y), surface.step_x, surface.step_y);
    const IntTag<T> ints;
    const M earlier =
        MaskOfInts<T>(hn::Lt(hn::LoadU(ints, faces[0]), hn::LoadU(ints, faces[1 + d])));
    borders.Add(
        d, M::FromBits(differs), surface, thin, theirs, IsThin(theirs, other.corners.w), earlier,
        [&](V a, V b) HWY_ATTR { return own.WeldedTo(other, a, b); },
        [&]() HWY_ATTR { return ShareAPosition(own.corners, other.corners); });
  }
  V bytes[kDirections];
  borders.Bytes(bytes);
  const IntTag<T> ints;
  int32_t steps[V::kCount];
  hn::StoreU(hn::Or(ToInts(MulAdd(bytes[1], V(256), bytes[0])),
                    hn::ShiftLeft<16>(ToInts(MulAdd(bytes[3], V(256), bytes[2])))),
             ints, steps);
  T planes[3][V::kCount];
  borders.depth.Store(planes[0]), borders.depth_x.Store(planes[1]),
      borders.depth_y.Store(planes[2]);
  for (int i = 0; i < count; ++i) {
    const Shares shares =
        out.shares[p + i] = {uint32_t(steps[i]), open >> i & 1 ? 0 : kEverySample};
    out.findings[p + i].Start(shares, {planes[0][i], planes[1][i], planes[2][i], 0});
  }
}

template <class T>
void FindBordersOfRows(const Scene<T>& scene, const Centres<T>& centres, int64_t row, int64_t end,
                       const Fragments<T>& out) {
  const int room = scene.width + 2 * Lanes<T>::kCount + 2;
  PrivateVector<int> buffer(3 * room, kNoFace);
  for (; row < end; ++row) {
    const int y = row % scene.height;
    const int64_t start = row * scene.width;
    int *above = &buffer[1], *own = above + room, *below = own + room;
    const auto read = [&](int dy, int* to) HWY_ATTR {
      unsigned(y + dy) < unsigned(scene.height)
          ? ReadFaceRow(scene, out.centre_ids + start + dy * scene.width, to)
          : std::fill(to, to + scene.width, kNoFace);
    };
    read(-1, above), read(0, own), read(1, below);
    std::copy_n(out.centre_ids + start, scene.width, out.face_ids + start);
    for (int x = 0; x < scene.width; x += Lanes<T>::kCount) {
      FindBorders(scene, scene.MeshOf(row / scene.height), centres,
                  {own + x, own + x - 1, own + x + 1, above + x, below + x}, x, y, start + x, out);
    }
  }
}

template <class T>
DIFFOPS_INLINE Surface<T> SurfaceOf(const Mesh<T>& mesh, const Centres<T>& centres, int face, int x,
                                    int y) {
  int index[3];
  mesh.Indices(face, index);
  return {BroadcastCorners<T>(mesh, index), centres.x[x], centres.y[y], centres.step_x,
          centres.step_y};
}

// A face whose box has more pixels is sampled along its outline alone.
constexpr int kSmallBox = 48;

// For a vector of an image's faces.
template <class T>
void SampleFaces(const Scene<T>& scene, const Centres<T>& centres, int64_t image, int first,
                 const Fragments<T>& out) {
  using V = Lanes<T>;
  const Mesh<T> mesh = scene.MeshOf(image);
  int faces[V::kCount];
  for (int i = 0; i < V::kCount; ++i) faces[i] = scene.Checked(first + i);
  const FaceLanes<T> lanes(mesh, faces);
  const Bounds<V> bounds = BoundsOf<T>(lanes.corners, scene.height, scene.width, 0.5);
  T sides[4][V::kCount];
  bounds.left.Store(sides[0]), bounds.top.Store(sides[1]);
  bounds.right.Store(sides[2]), bounds.bottom.Store(sides[3]);
  ForEachBit(lanes.valid & bounds.Filled().Bits(), [&](int i) HWY_ATTR {
    const PixelBox box = {int16_t(sides[0][i]), int16_t(sides[1][i]), int16_t(sides[2][i]),
                          int16_t(sides[3][i])};
    const auto visit = [&](int x, int y) HWY_ATTR {
      const int64_t p = image * scene.pixels() + y * scene.width + x;
      if (!NeedsSamples(SharesSoFar(out, p))) return;
      SampleFace(out, p, faces[i], SurfaceOf(mesh, centres, faces[i], x, y));
    };
    if ((box.right - box.left + 1) * (box.bottom - box.top + 1) > kSmallBox) {
      Outline<T> outline(SurfaceOf(mesh, centres, faces[i], box.left, box.top), box);
      for (int16_t x, y; outline.Advance(1);) {
        if (outline.At(0, x, y)) visit(x, y);
      }
      return;
    }
    for (int y = box.top; y <= box.bottom; ++y) {
      for (int x = box.left; x <= box.right; ++x) visit(x, y);
    }
  });
}

template <class T, class SurfaceOf>
void SettleCrowd(const Scene<T>& scene, const Fragments<T>& out, int64_t p, int x, int y,
                 SurfaceOf surface) {
  FacePlane<T> centres[kCentres];
  for (int i = 0; i < kCentres; ++i) centres[i] = PlaneAtCentre(scene, out, p, x, y, i, surface);
  Votes votes;
  for (int i = 0; i < kProbes; ++i) votes.Add(i, out.findings[p].keys[i], centres, surface);
  votes.Settle(out.shares[p]);
}

template <class T>
void Divide(const Cpu& cpu, const Scene<T>& scene, const Fragments<T>& out) {
  const Centres<T> centres(scene);
  const int64_t rows = scene.batch * scene.height;
  cpu.ParallelRanges(rows, 4096 / scene.width, [&](int64_t row, int64_t end) {
    FindBordersOfRows(scene, centres, row, end, out);
  });
  const int64_t vectors = scene.vertex_count ? CeilDiv(scene.face_count, Lanes<T>::kCount) : 0;
  const int64_t grain = std::min<int64_t>(128, 4096 * vectors / scene.pixels());
  cpu.ParallelRanges(scene.batch * vectors, grain, [&](int64_t i, int64_t end) {
    for (; i < end; ++i) {
      SampleFaces(scene, centres, i / vectors, i % vectors * Lanes<T>::kCount, out);
    }
  });
  cpu.ParallelRanges(rows, 32768 / scene.width, [&](int64_t row, int64_t end) HWY_ATTR {
    for (; row < end; ++row) {
      for (int x = 0, y = row % scene.height; x < scene.width; ++x) {
        const int64_t p = row * scene.width + x;
        if (!NeedsSettling(out.shares[p])) continue;
        const auto surface = [&](int face) HWY_ATTR {
          return SurfaceOf(scene.MeshOf(row / scene.height), centres, face, x, y);
        };
        out.shares[p].IsCrowded() ? SettleCrowd(scene, out, p, x, y, surface)
                                  : SettlePixel(out, p, surface);
      }
    }
  });
}

}  // namespace
}  // namespace diffops::render::smooth::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops::render::smooth {

template <class T>
void DividePixels(const Cpu& cpu, const Scene<T>& scene, const Fragments<T>& out) {
  DIFFOPS_DISPATCH(Divide<T>)(cpu, scene, out);
}

template void DividePixels(const Cpu&, const Scene<float>&, const Fragments<float>&);
template void DividePixels(const Cpu&, const Scene<double>&, const Fragments<double>&);

}  // namespace diffops::render::smooth
#endif
