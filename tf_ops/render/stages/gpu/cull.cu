// Culls faces on the GPU, whenever `cull` is given. A thread takes one face.
#include "tf_ops/core/gpu/cuda.cuh"
#include "tf_ops/render/stages/cull.h"

namespace diffops::render::stages {
namespace {

constexpr int kThreads = 256;

template <class T>
__global__ void __launch_bounds__(kThreads)
    CullKernel(Scene<T> scene, FastDivmod blocks_per_image, bool front, int64_t* kept) {
  int image = blockIdx.x;
  const int face = blocks_per_image.Divmod(image) * kThreads + threadIdx.x;
  if (face >= scene.face_count) return;
  const Mesh<T> mesh = scene.MeshOf(image);
  const bool culled = IsCulled(mesh, face, front);
  kept += 3 * (int64_t{image} * scene.face_count + face);
#pragma unroll
  for (int i = 0; i < 3; ++i) kept[i] = culled ? -1 : mesh.RawIndex(face, i);
}

}  // namespace

template <class T>
void Cull(const Gpu& gpu, const Scene<T>& scene, bool front, int64_t* kept) {
  const int64_t blocks = CeilDiv(scene.face_count, kThreads);
  Launch(gpu, CullKernel<T>, {scene.batch * blocks, kThreads}, scene, FastDivmod(blocks), front,
         kept);
}

template void Cull(const Gpu&, const Scene<float>&, bool, int64_t*);
template void Cull(const Gpu&, const Scene<double>&, bool, int64_t*);

}  // namespace diffops::render::stages
