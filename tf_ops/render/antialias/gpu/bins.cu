// Lists each face in the bins of a hierarchical grid, by a counting sort: it counts, allocates,
// then fills. It runs first in every antialiased pass.
#include "tf_ops/core/gpu/scan.cuh"
#include "tf_ops/render/antialias/gpu/workspace.cuh"

namespace diffops::render::antialias {
namespace {

constexpr int kThreads = 256;

template <class T, class Body>
__device__ __forceinline__ void ForEachBin(const Workspace<T>& workspace, int slot, PixelBox box,
                                           Body body) {
  if (box.right < box.left) return;
  const int left = unsigned(box.left) / kWarpTileWidth,
            right = unsigned(box.right) / kWarpTileWidth;
  const int top = unsigned(box.top) / kWarpTileHeight,
            bottom = unsigned(box.bottom) / kWarpTileHeight;
  int level = 0;
  const auto count = [&](int first, int last) { return (last >> level) - (first >> level) + 1; };
  while (count(left, right) * count(top, bottom) > workspace.kBinsOfAFace) ++level;
  for (int y = 0; y < count(top, bottom); ++y) {
    auto* row = workspace.BinAt(slot, level, left, top + (y << level));
    for (int x = 0; x < count(left, right); ++x) body(row[x]);
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    CountKernel(Scene<T> scene, FastDivmod blocks_per_image,
                const __grid_constant__ Workspace<T> workspace) {
  int slot = blockIdx.x, index[3];
  const int face = blocks_per_image.Divmod(slot) * kThreads + threadIdx.x;
  if (face >= scene.face_count) return;
  const Mesh<T> mesh = scene.MeshOf(workspace.first_image + slot);
  Extent extent = {{0, 0, -1, -1}, 0, face};
  if (mesh.Indices(face, index)) {
    const Corners<T> corners = LoadCorners(mesh, index);
    const Bounds<T> bounds = BoundsOf<T>(corners, scene.height, scene.width, T(0.5));
    if (bounds.Filled()) {
      extent.box = {short(bounds.left), short(bounds.top), short(bounds.right),
                    short(bounds.bottom)};
      extent.near = DepthRange<T>(corners).SafeNear();
    }
  }
  workspace.extents[int64_t{slot} * scene.face_count + face] = extent;
  ForEachBin(workspace, slot, extent.box, [](auto& bin) { atomicAdd(&bin.count, 1); });
}

// Leaves each bin's end at its start, for the faces to move along.
template <class T>
__global__ void __launch_bounds__(kThreads) AllocateKernel(Workspace<T> workspace, int64_t bins) {
  const int64_t i = ThreadIndex();
  const unsigned count = i < bins ? workspace.bins[i].count : 0;
  const unsigned long long through = WarpInclusiveSum<unsigned long long>(count);
  unsigned long long start = 0;
  if (threadIdx.x % kWarp == kWarp - 1 && through)
    start = atomicAdd(&workspace.counters->listed, through);
  start = __shfl_sync(kAllLanes, start, kWarp - 1);
  if (count) workspace.bins[i].end = start + through - count;
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    FillKernel(int face_count, FastDivmod blocks_per_image,
               const __grid_constant__ Workspace<T> workspace) {
  int slot = blockIdx.x;
  const int face = blocks_per_image.Divmod(slot) * kThreads + threadIdx.x;
  if (face >= face_count) return;
  ForEachBin(workspace, slot, workspace.extents[int64_t{slot} * face_count + face].box,
             [&](auto& bin) { workspace.listed[atomicAdd(&bin.end, 1)] = face; });
}

}  // namespace

template <class T>
void BinFaces(const Gpu& gpu, const Scene<T>& scene, const Workspace<T>& workspace) {
  const int64_t bins = scene.batch * workspace.bins_per_image();
  const int blocks_per_image = CeilDiv(scene.face_count, kThreads);
  const Grid faces = {scene.batch * blocks_per_image, kThreads};
  FillBytes(gpu, reinterpret_cast<char*>(workspace.counters),
            sizeof(*workspace.counters) + bins * sizeof(*workspace.bins), 0);
  Launch(gpu, CountKernel<T>, faces, scene, FastDivmod(blocks_per_image), workspace);
  Launch(gpu, AllocateKernel<T>, {CeilDiv(bins, kThreads), kThreads}, workspace, bins);
  Launch(gpu, FillKernel<T>, faces, scene.face_count, FastDivmod(blocks_per_image), workspace);
}

template void BinFaces(const Gpu&, const Scene<float>&, const Workspace<float>&);
template void BinFaces(const Gpu&, const Scene<double>&, const Workspace<double>&);

}  // namespace diffops::render::antialias
