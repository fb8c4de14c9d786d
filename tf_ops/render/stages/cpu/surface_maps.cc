// The barycentrics' analytic screen-space derivatives, and the kind of boundary on each step, on
// the CPU. They run when a program asks for derivatives, or shades a layer behind another. A lane
// takes one pixel.
#include "tf_ops/core/cpu/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/render/stages/cpu/surface_maps.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/render/common/cpu/face_lanes-inl.h"
#include "tf_ops/render/stages/surface_maps.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::render::stages::HWY_NAMESPACE {
using namespace render::HWY_NAMESPACE;
namespace {

constexpr int kRowRoom = kMaxImageSide + 32;

// Calls body(mesh, y, the row's first pixel in the batch) for every row.
template <class T, class Body>
void ForEachRow(const Cpu& cpu, const Scene<T>& scene, Body body) {
  cpu.ParallelRanges(scene.batch * scene.height, 16384 / scene.width, [&](int64_t i, int64_t end) {
    for (; i < end; ++i) body(scene.MeshOf(i / scene.height), i % scene.height, i * scene.width);
  });
}

template <class T>
void SlopesOfImages(const Cpu& cpu, const Scene<T>& scene, const FaceId* face_ids, T* slopes) {
  using V = Lanes<T>;
  const Centres<T> centres(scene);
  ForEachRow(cpu, scene, [&](const Mesh<T>& mesh, int y, int64_t start) HWY_ATTR {
    int faces[kRowRoom];
    ReadFaceRow(scene, face_ids + start, faces);
    std::fill_n(slopes + 6 * start, 6 * scene.width, T(0));
    for (int x = 0; x < scene.width; x += V::kCount) {
      if (LanesHolding<T>(faces + x, kNoFace) == kEveryLane<T>) continue;
      const FaceLanes<T> lanes(mesh, faces + x);
      const Surface<V> surface = centres.SurfaceAt(lanes.corners, x, y);
      V along[2][3];
      WeightSlopes(surface.beta, surface.beta_x, along[0]);
      WeightSlopes(surface.beta, surface.beta_y, along[1]);
      T buffer[6][V::kCount];
      for (int i = 0; i < 6; ++i) along[i / 3][i % 3].Store(buffer[i]);
      ForEachBit(lanes.valid, [&](int lane) {
        for (int i = 0; i < 6; ++i) slopes[6 * (start + x + lane) + i] = buffer[i][lane];
      });
    }
  });
}

// For a vector of steps (dx, dy) from pixel (x, y) on. `kinds` has two entries a pixel.
template <class T>
void ClassifyLanes(const Mesh<T>& mesh, const Centres<T>& centres, const int* from, const int* to,
                   int x, int y, int dx, int dy, int count, uint8_t* kinds) {
  using V = Lanes<T>;
  const uint32_t differ = ~EqualLanes<T>(from, to) & ((1u << std::min(count, V::kCount)) - 1);
  if (!differ) return;
  const FaceLanes<T> a(mesh, from), b(mesh, to);
  const Ray<V> from_a(centres.SurfaceAt(a.corners, x, y), V(dx), V(dy));
  const Ray<V> from_b(centres.SurfaceAt(b.corners, x + dx, y + dy), V(-dx), V(-dy));
  // Which of the two owns a boundary does not matter here.
  const Boundary<V> boundary = Classify<V>(from_a, from_b, V(0) < V(1), [&]() HWY_ATTR {
                                 return ShareAPosition(a.corners, b.corners);
                               }).a;
  const uint32_t both = a.valid & b.valid & ~a.WeldedTo(b, from_a.reach, from_b.reach).Bits();
  const uint32_t owned = (a.valid ^ b.valid) | (both & ~boundary.shared.Bits());
  ForEachBit(differ & owned, [&](int i) { kinds[2 * i] = kOwnedStep; });
  ForEachBit(differ & both & boundary.intersection.Bits(),
             [&](int i) { kinds[2 * i] = kIntersectionStep; });
}

template <class T>
void StepsOfImages(const Cpu& cpu, const Scene<T>& scene, const FaceId* face_ids, uint8_t* kinds) {
  const Centres<T> centres(scene);
  ForEachRow(cpu, scene, [&](const Mesh<T>& mesh, int y, int64_t start) HWY_ATTR {
    int row[kRowRoom], below[kRowRoom];
    ReadFaceRow(scene, face_ids + start, row);
    ReadFaceRow(scene, face_ids + start + (y + 1 < scene.height ? scene.width : 0), below);
    std::fill_n(kinds + 2 * start, 2 * scene.width, kSmoothStep);
    for (int x = 0; x < scene.width; x += Lanes<T>::kCount) {
      uint8_t* to = kinds + 2 * (start + x);
      ClassifyLanes(mesh, centres, row + x, row + x + 1, x, y, 1, 0, scene.width - x - 1, to);
      ClassifyLanes(mesh, centres, row + x, below + x, x, y, 0, 1, scene.width - x, to + 1);
    }
  });
}

}  // namespace
}  // namespace diffops::render::stages::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops::render::stages {

template <class T>
void BarycentricSlopes(const Cpu& cpu, const Scene<T>& scene, const FaceId* face_ids, T* slopes) {
  DIFFOPS_DISPATCH(SlopesOfImages<T>)(cpu, scene, face_ids, slopes);
}

template <class T>
void ClassifySteps(const Cpu& cpu, const Scene<T>& scene, const FaceId* face_ids, uint8_t* kinds) {
  DIFFOPS_DISPATCH(StepsOfImages<T>)(cpu, scene, face_ids, kinds);
}

template void BarycentricSlopes(const Cpu&, const Scene<float>&, const FaceId*, float*);
template void BarycentricSlopes(const Cpu&, const Scene<double>&, const FaceId*, double*);
template void ClassifySteps(const Cpu&, const Scene<float>&, const FaceId*, uint8_t*);
template void ClassifySteps(const Cpu&, const Scene<double>&, const FaceId*, uint8_t*);

}  // namespace diffops::render::stages
#endif
