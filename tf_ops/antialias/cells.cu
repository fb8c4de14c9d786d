// Lists each face in the cells that it meets: counts, shares out the memory, then fills it.
#include "tf_ops/antialias/work.cuh"

namespace diffops::cuda {
namespace {

constexpr int kThreads = 256;

template <class T, class Body>
__device__ __forceinline__ void ForEachCell(const Work<T>& work, int slot, PixelBox box,
                                            Body body) {
  if (box.right < box.left) return;
  const int left = unsigned(box.left) / kPatchWidth, right = unsigned(box.right) / kPatchWidth;
  const int top = unsigned(box.top) / kPatchHeight, bottom = unsigned(box.bottom) / kPatchHeight;
  int level = 0;
  const auto span = [&](int first, int last) { return (last >> level) - (first >> level) + 1; };
  while (span(left, right) * span(top, bottom) > work.kCellsOfAFace) ++level;
  for (int y = 0; y < span(top, bottom); ++y) {
    auto* row = work.CellAt(slot, level, left, top + (y << level));
    for (int x = 0; x < span(left, right); ++x) body(row[x]);
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    CountKernel(Scene<T> scene, Divisor blocks_per_image, const __grid_constant__ Work<T> work) {
  int slot = blockIdx.x, index[3];
  const int face = blocks_per_image.Split(slot) * kThreads + threadIdx.x;
  if (face >= scene.face_count) return;
  const Mesh<T> mesh = scene.MeshOf(work.first_image + slot);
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
  work.extents[int64_t{slot} * scene.face_count + face] = extent;
  ForEachCell(work, slot, extent.box, [](auto& cell) { atomicAdd(&cell.count, 1); });
}

// Leaves each cell's end at its start, for the faces to move along.
template <class T>
__global__ void __launch_bounds__(kThreads) ShareOutKernel(Work<T> work, int64_t cells) {
  const int64_t i = ThreadIndex();
  const unsigned count = i < cells ? work.cells[i].count : 0;
  unsigned long long through = count, start = 0;
#pragma unroll
  for (int step = 1; step < kWarp; step *= 2) {
    const unsigned long long before = __shfl_up_sync(kAllLanes, through, step);
    if (threadIdx.x % kWarp >= step) through += before;
  }
  if (threadIdx.x % kWarp == kWarp - 1 && through)
    start = atomicAdd(&work.counters->listed, through);
  start = __shfl_sync(kAllLanes, start, kWarp - 1);
  if (count) work.cells[i].end = start + through - count;
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    FillKernel(int face_count, Divisor blocks_per_image, const __grid_constant__ Work<T> work) {
  int slot = blockIdx.x;
  const int face = blocks_per_image.Split(slot) * kThreads + threadIdx.x;
  if (face >= face_count) return;
  ForEachCell(work, slot, work.extents[int64_t{slot} * face_count + face].box,
              [&](auto& cell) { work.listed[atomicAdd(&cell.end, 1)] = face; });
}

}  // namespace

template <class T>
void ListFaces(const Gpu& gpu, const Scene<T>& scene, const Work<T>& work) {
  const int64_t cells = scene.batch * work.cells_per_image();
  const int blocks_per_image = CeilDiv(scene.face_count, kThreads);
  const Grid faces = {scene.batch * blocks_per_image, kThreads};
  FillBytes(gpu, reinterpret_cast<char*>(work.counters),
            sizeof(*work.counters) + cells * sizeof(*work.cells), 0);
  Launch(gpu, CountKernel<T>, faces, scene, Divisor(blocks_per_image), work);
  Launch(gpu, ShareOutKernel<T>, {CeilDiv(cells, kThreads), kThreads}, work, cells);
  Launch(gpu, FillKernel<T>, faces, scene.face_count, Divisor(blocks_per_image), work);
}

template void ListFaces(const Gpu&, const Scene<float>&, const Work<float>&);
template void ListFaces(const Gpu&, const Scene<double>&, const Work<double>&);

}  // namespace diffops::cuda
