// Turns the faces' shares into pixels on the GPU.
#include "tf_ops/antialias/passes.cuh"

namespace diffops {
namespace cuda {
namespace {

template <class T>
struct Painter {
  static constexpr bool kIsBackward = false;
  static constexpr int kPlainBlocks = 6, kCutThreads = 768;
  static constexpr int kChunk = 4;
  T *pixels, *uncovered;

  struct Room {};

  struct Part {
    int face;
    T area;
    Weights<T> weights;
  };

  // Writes the chunks of channels from `first` on, `step` apart. part_at(i) gives the shares.
  template <class PartAt>
  __device__ __forceinline__ void Blend(const Scene<T>& scene, const Pixel<T>& pixel, int count,
                                        bool closed, int first, int step, PartAt part_at) const {
    const int64_t channels = scene.channels, p = pixel.image * scene.pixels() + pixel.in_image;
    DIFFOPS_ROLLED
    for (; first < max(scene.channels, 1); first += step) {
      T sums[kChunk] = {}, area = 0;
      DIFFOPS_ROLLED
      for (int i = 0; i < count; ++i) {
        const Part part = part_at(i);
        if (!(part.area > 0)) continue;
        int index[3];
        pixel.mesh.Indices(part.face, index);
        const auto row = [&](int k) { return pixel.mesh.colors + index[k] * channels + first; };
        const T *c0 = row(0), *c1 = row(1), *c2 = row(2);
        area += part.area;
#pragma unroll
        for (int c = 0; c < kChunk; ++c) {
          if (first + c >= scene.channels) break;
          sums[c] = MulAdd(part.area, part.weights.Blend(c0[c], c1[c], c2[c]), sums[c]);
        }
      }
      const T left = UncoveredShare(area, closed);
      const T* background = scene.background[pixel.image] + pixel.in_image * channels + first;
#pragma unroll
      for (int c = 0; c < kChunk; ++c) {
        if (first + c < scene.channels) sums[c] = Composite(sums[c], area, left, background + c);
      }
#pragma unroll
      for (int c = 0; c < kChunk; ++c) {
        if (first + c < scene.channels) pixels[p * channels + first + c] = sums[c];
      }
      if (first == 0) uncovered[p] = left;
    }
  }

  __device__ __forceinline__ void AddPlain(const Scene<T>& scene, const Pixel<T>& pixel,
                                           bool finishes, const Entry<T>* entries, int count,
                                           bool closed, Room&) const {
    if (!finishes) return;
    Part parts[kListed];
    DIFFOPS_ROLLED
    for (int i = 0; i < count; ++i) {
      const int face = entries[i].face;
      const Planes<T> planes = pixel.PlanesOf(face);
      const Share<T> share = ClippedSquare<T, T>(planes).share;
      parts[i] = {face, share.area, planes.WeightsAt(share.x, share.y)};
    }
    Blend(scene, pixel, count, closed, 0, kChunk, [&](int i) { return parts[i]; });
  }

  template <int kTier>
  __device__ __forceinline__ void AddCut(const Scene<T>& scene, const DeskFaces<T, kTier>& faces,
                                         bool finishes, bool closed, Cutter<T>&) const {
    auto& desk = faces.desk;
    // The weights take the places of the centroids.
    DIFFOPS_ROLLED
    for (int i = desk.lane(); i < faces.count; i += desk.kLanes) {
      Share<T>& share = desk.shares[i];
      if (!(share.area > 0)) continue;
      const Weights<T> weights = faces.PlanesOf(i).WeightsAt(share.x, share.y);
      share.x = weights.b1, share.y = weights.b2;
    }
    desk.Sync();
    if (!finishes) return;
    Blend(scene, faces.pixel, faces.count, closed, desk.lane() * kChunk, desk.kLanes * kChunk,
          [&](int i) {
            const Share<T> share = desk.shares[i];
            return Part{desk.faces[i], share.area, {share.x, share.y}};
          });
  }
};

}  // namespace
}  // namespace cuda

template <class T>
void Antialias(const Gpu& gpu, const Scene<T>& scene, T* pixels, T* uncovered) {
  Arena arena(gpu.scratch);
  const cuda::Painter<T> painter = {pixels, uncovered};
  cuda::RunPasses(gpu, scene, cuda::Work<T>(scene, arena), painter);
}

template void Antialias(const Gpu&, const Scene<float>&, float*, float*);
template void Antialias(const Gpu&, const Scene<double>&, double*, double*);

}  // namespace diffops
