// Culls faces on the CPU, whenever `cull` is given. It is bound by gathering the corners.
#include "tf_ops/render/stages/cull.h"

namespace diffops::render::stages {

template <class T>
void Cull(const Cpu& cpu, const Scene<T>& scene, bool front, int64_t* kept) {
  RefuseIndicesPastTheEnd(scene);
  cpu.ParallelRanges(scene.batch * scene.face_count, 8192, [&](int64_t at, int64_t end) {
    while (at < end) {
      const Mesh<T> mesh = scene.MeshOf(at / scene.face_count);
      for (int face = at % scene.face_count; face < scene.face_count && at < end; ++face, ++at) {
        const int64_t padding = -int64_t{IsCulled(mesh, face, front)};
        for (int i = 0; i < 3; ++i) kept[3 * at + i] = mesh.RawIndex(face, i) | padding;
      }
    }
  });
}

template void Cull(const Cpu&, const Scene<float>&, bool, int64_t*);
template void Cull(const Cpu&, const Scene<double>&, bool, int64_t*);

}  // namespace diffops::render::stages
