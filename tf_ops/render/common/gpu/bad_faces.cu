// A scan of the faces' indices, which follows every forward and backward pass over a mesh.
#include "tf_ops/render/common/gpu/bad_faces.cuh"

namespace diffops::render {
namespace {

// Each block that finds a bad index writes all of its mesh's results, so there are few blocks.
constexpr int kMaxBlocks = 128;

template <class T>
__global__ void __launch_bounds__(kNanThreads)
    MarkBadFacesKernel(Scene<T> scene, int64_t meshes, int blocks_per_mesh, SceneResults results,
                       const unsigned long long* count) {
  if (count) {
    AwaitPreviousKernel();
    if (*count == 0) return;
  }
  const int64_t index = blockIdx.x / blocks_per_mesh;
  const Mesh<T> mesh = scene.MeshOf(index);
  bool found = false;
#pragma unroll 4
  for (int face = blockIdx.x % blocks_per_mesh * kNanThreads + threadIdx.x; face < scene.face_count;
       face += blocks_per_mesh * kNanThreads) {
    found |= mesh.IsPastTheEnd(face);
  }
  AwaitPreviousKernel();
  if (!__syncthreads_or(found)) return;
  for (int i = 0; i < 2; ++i) {
    (results.is_shared[i] ? results.floats[i] : results.floats[i].Part(index, meshes))
        .FillWithNan();
  }
  const int64_t ids = results.face_ids ? scene.batch / meshes * scene.pixels() : 0;
  for (int64_t i = threadIdx.x; i < ids; i += kNanThreads) {
    results.face_ids[index * ids + i] = scene.face_count;
  }
}

}  // namespace

template <class T>
void MarkBadFaces(const Gpu& gpu, const Scene<T>& scene, SceneResults results,
                  const unsigned long long* count) {
  if (scene.batch == 0) return;
  const int64_t meshes = scene.faces.stride ? scene.batch : 1;
  const int blocks =
      std::min<int64_t>(CeilDiv(scene.face_count, kNanThreads), CeilDiv(kMaxBlocks, meshes));
  LaunchDependent(gpu, MarkBadFacesKernel<T>, {meshes * blocks, kNanThreads}, scene, meshes, blocks,
                  results, count);
}

template void MarkBadFaces(const Gpu&, const Scene<float>&, SceneResults,
                           const unsigned long long*);
template void MarkBadFaces(const Gpu&, const Scene<double>&, SceneResults,
                           const unsigned long long*);

}  // namespace diffops::render
