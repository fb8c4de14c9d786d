// The barycentrics' analytic screen-space derivatives, and the kind of boundary on each step, on
// the GPU. They run when a program asks for derivatives, or shades a layer behind another. A thread
// takes one pixel.
#include "tf_ops/render/common/gpu/face.cuh"
#include "tf_ops/render/stages/surface_maps.h"

namespace diffops::render::stages {
namespace {

constexpr int kRows = 4;  // A block has a warp for each.

// The face at a pixel.
template <class T>
struct Shown {
  int face, index[3];
  Corners<T> corners;
  Surface<T> surface;

  __device__ __forceinline__ Shown(const TiledScene<T>& scene, const FaceId* face_ids, int image,
                                   int x, int y) {
    const Mesh<T> mesh = scene.MeshOf(image);
    face = scene.Checked(face_ids[image * scene.pixels() + y * scene.width + x]);
    if (face != kNoFace && !mesh.Indices(face, index)) face = kNoFace;
    if (face == kNoFace) return;
    corners = LoadCorners(mesh, index);
    surface = scene.SurfaceAt(corners, x, y);
  }
};

template <class T>
__global__ void __launch_bounds__(kWarp* kRows)
    SlopesKernel(TiledScene<T> scene, const FaceId* face_ids, T* slopes) {
  __shared__ T rows[kRows][6 * kWarp];
  T* buffer = rows[threadIdx.x / kWarp];
  const auto [image, left, top] = scene.BlockOrigin();
  const int lane = threadIdx.x % kWarp, y = top + threadIdx.x / kWarp;
  const int width = min(kWarp, scene.width - left);
  if (y >= scene.height) return;
  T along[2][3] = {};
  if (lane < width) {
    if (const Shown<T> shown(scene, face_ids, image, left + lane, y); shown.face != kNoFace) {
      WeightSlopes(shown.surface.beta, shown.surface.beta_x, along[0]);
      WeightSlopes(shown.surface.beta, shown.surface.beta_y, along[1]);
    }
  }
#pragma unroll
  for (int i = 0; i < 6; ++i) buffer[6 * lane + i] = along[i / 3][i % 3];
  __syncwarp();
  slopes += 6 * (image * scene.pixels() + y * scene.width + left);
  for (int i = lane; i < 6 * width; i += kWarp) slopes[i] = buffer[i];
}

template <class T>
__device__ __forceinline__ StepKind KindOf(const Shown<T>& a, const Shown<T>& b, int dx, int dy) {
  if (a.face == b.face) return kSmoothStep;
  if (a.face == kNoFace || b.face == kNoFace) return kOwnedStep;
  const Ray<T> from_a(a.surface, dx, dy), from_b(b.surface, -dx, -dy);
  const int common = CommonVertices(a.index, b.index);
  if (Welded(from_a.reach, from_b.reach, common >= 1, common >= 2)) return kSmoothStep;
  const Boundary<T> boundary = Classify<T>(from_a, from_b, a.face < b.face, [&] {
                                 return ShareAPosition(a.corners, b.corners);
                               }).a;
  return boundary.intersection ? kIntersectionStep : boundary.shared ? kSmoothStep : kOwnedStep;
}

template <class T>
__global__ void __launch_bounds__(kWarp* kRows)
    StepsKernel(TiledScene<T> scene, const FaceId* face_ids, uchar2* kinds) {
  const auto origin = scene.BlockOrigin();
  const int x = origin.left + threadIdx.x % kWarp, y = origin.top + threadIdx.x / kWarp;
  if (x >= scene.width || y >= scene.height) return;
  const Shown<T> own(scene, face_ids, origin.image, x, y);
  const auto towards = [&](int dx, int dy) {
    if (x + dx == scene.width || y + dy == scene.height) return kSmoothStep;
    return KindOf(own, Shown<T>(scene, face_ids, origin.image, x + dx, y + dy), dx, dy);
  };
  kinds[origin.image * scene.pixels() + y * scene.width + x] = {towards(1, 0), towards(0, 1)};
}

}  // namespace

template <class T>
void BarycentricSlopes(const Gpu& gpu, const Scene<T>& whole, const FaceId* face_ids, T* slopes) {
  const TiledScene<T> scene(whole, kWarp, kRows);
  Launch(gpu, SlopesKernel<T>, {scene.tiles, kWarp * kRows}, scene, face_ids, slopes);
}

template <class T>
void ClassifySteps(const Gpu& gpu, const Scene<T>& whole, const FaceId* face_ids, uint8_t* kinds) {
  const TiledScene<T> scene(whole, kWarp, kRows);
  Launch(gpu, StepsKernel<T>, {scene.tiles, kWarp * kRows}, scene, face_ids,
         reinterpret_cast<uchar2*>(kinds));
}

template void BarycentricSlopes(const Gpu&, const Scene<float>&, const FaceId*, float*);
template void BarycentricSlopes(const Gpu&, const Scene<double>&, const FaceId*, double*);
template void ClassifySteps(const Gpu&, const Scene<float>&, const FaceId*, uint8_t*);
template void ClassifySteps(const Gpu&, const Scene<double>&, const FaceId*, uint8_t*);

}  // namespace diffops::render::stages
