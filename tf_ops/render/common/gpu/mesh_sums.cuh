// Where the GPU's backward passes add their terms, and the steps before and after that.
#pragma once

#include "tf_ops/core/gpu/atomic_sums.cuh"
#include "tf_ops/core/gpu/subtotals.cuh"
#include "tf_ops/render/common/gpu/bad_faces.cuh"
#include "tf_ops/render/common/scene.h"

namespace diffops::render {

template <class Sums>
struct MeshSums {
  // Whether this is the default mode, for which kernels are worth specialising.
  static constexpr bool kIsFloatAtomic = std::is_same_v<Sums, AtomicSums<float>>;
  Sums vertices, colors;
  int64_t vertex_stride, color_stride;  // From one image to the next.
  GpuSubtotals subtotals;               // Only with kIsFloatAtomic.

  // For a thread that adds on its own.
  template <class Gradients>
  __device__ __forceinline__ void AddCorners(int64_t image, const int (&index)[3],
                                             const Gradients& gradients) const {
    const Sums to = vertices.From(image * vertex_stride);
#pragma unroll
    for (int i = 0; i < 3; ++i) to.AddFour(int64_t{4} * index[i], gradients.of[i]);
  }

  // Such a thread calls this after adding to a face's corners, and to `channels` of their colours.
  __device__ __forceinline__ void SometimesTakeSubtotals(int64_t image, const int (&index)[3],
                                                         int channels) const {
    if constexpr (kIsFloatAtomic) {
      if (!subtotals.on() || (RandomBits() + threadIdx.x) % kSubtotalPeriod) return;
#pragma unroll 1
      for (int n = 0; n < 3 * (4 + channels); ++n) {
        const int64_t vertex = n % 3 == 0 ? index[0] : n % 3 == 1 ? index[1] : index[2];
        subtotals.Take(n < 12 ? vertices.sums + image * vertex_stride + 4 * vertex + n / 3
                              : colors.sums + image * color_stride + vertex * channels + n / 3 - 4);
      }
    }
  }
};

// The scratch of a pass.
struct SumsScratch {
  unsigned long long *vertices, *colors;  // If it is deterministic.
  GpuSubtotals subtotals;

  template <class T>
  SumsScratch(const Gpu& gpu, const Scene<T>& scene, const MeshOutputs<T>& io, Arena& arena)
      : vertices(arena.Take<unsigned long long>(gpu.deterministic ? io.vertex_elements : 0)),
        colors(arena.Take<unsigned long long>(gpu.deterministic ? io.color_elements : 0)) {
    const bool shared = (io.vertex_elements && !scene.vertices.stride) ||
                        (io.color_elements && !scene.colors.stride);
    const int numbers =
        3 * ((io.vertex_elements ? 4 : 0) + (io.color_elements ? scene.channels : 0));
    subtotals = GpuSubtotals::For<T>(
        gpu, double(scene.pixels()) * (shared ? scene.batch : 1),
        double(scene.pixels() + scene.face_count) * scene.batch * numbers, arena);
  }
};

// Overwrites `io` with what add(MeshSums) adds, calling it twice if that is to be deterministic. An
// image adds to one element at most `max_terms` times.
template <class T, class Add>
void SumToMesh(const Gpu& gpu, const Scene<T>& scene, const MeshOutputs<T>& io, SumsScratch scratch,
               int64_t max_terms, Add add) {
  const int64_t vertex_stride = scene.vertices.stride, color_stride = scene.colors.stride;
  const FixedPointSums<T> vertices(io.vertices, scratch.vertices,
                                   max_terms * (vertex_stride ? 1 : scene.batch));
  const FixedPointSums<T> colors(io.colors, scratch.colors,
                                 max_terms * (color_stride ? 1 : scene.batch));
  const auto add_by = [&](typename AnySums<T>::Mode mode) {
    add(MeshSums<AnySums<T>>{{vertices, mode}, {colors, mode}, vertex_stride, color_stride});
  };
  FillBytes(gpu, io.vertices, io.vertex_elements, 0);
  FillBytes(gpu, io.colors, io.color_elements, 0);
  if (gpu.deterministic) {
    FillBytes(gpu, scratch.vertices, io.vertex_elements, 0);
    FillBytes(gpu, scratch.colors, io.color_elements, 0);
    add_by(AnySums<T>::kPeaks);
    add_by(AnySums<T>::kFixedPoint);
    Finish(gpu, vertices, io.vertex_elements);
    Finish(gpu, colors, io.color_elements);
  } else if constexpr (std::is_same_v<T, float>) {
    scratch.subtotals.Around(gpu, [&] {
      add(MeshSums<AtomicSums<T>>{
          {io.vertices}, {io.colors}, vertex_stride, color_stride, scratch.subtotals});
    });
  } else {
    add_by(AnySums<T>::kAtomic);
  }
  MarkBadFaces(gpu, scene,
               {{FloatBytes::Of(io.vertices, io.vertex_elements),
                 FloatBytes::Of(io.colors, io.color_elements)},
                {!vertex_stride, !color_stride}});
}

}  // namespace diffops::render
