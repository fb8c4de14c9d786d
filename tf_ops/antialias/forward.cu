// Turns the faces' shares into pixels on the GPU.
#include "tf_ops/antialias/passes.cuh"

namespace diffops {
namespace cuda {
namespace {

template <class T>
struct Painter {
  static constexpr bool kIsBackward = false;
  static constexpr int kPlainThreads = 768, kCutThreads = 768;
  static constexpr int kChunk = 4;
  T *pixels, *uncovered;

  struct Room {
    ShownFaces shown;
    Share<T> shares[ShownFaces::kSize];
  };

  // The weights of corners 1 and 2 take the place of the centroid.
  __device__ __forceinline__ static Share<T> Weighed(const Planes<T>& planes, Share<T> share) {
    const Weights<T> weights = planes.WeightsAt(share.x, share.y);
    return {share.area, weights.b1, weights.b2};
  }

  // Writes the chunks of channels from `first` on, `step` apart. The shares are Weighed.
  __device__ __forceinline__ void Blend(const Scene<T>& scene, const Pixel<T>& pixel,
                                        const int* faces, const Share<T>* shares, int count,
                                        bool closed, int first, int step) const {
    const int64_t channels = scene.channels, p = pixel.image * scene.pixels() + pixel.in_image;
    DIFFOPS_ROLLED
    for (; first < max(scene.channels, 1); first += step) {
      T sums[kChunk] = {}, area = 0;
      DIFFOPS_ROLLED
      for (int i = 0; i < count; ++i) {
        const Share<T> share = shares[i];
        if (!(share.area > 0)) continue;
        const Weights<T> weights = {share.x, share.y};
        int index[3];
        pixel.mesh.Indices(faces[i], index);
        const auto row = [&](int k) { return pixel.mesh.colors + index[k] * channels + first; };
        const T *c0 = row(0), *c1 = row(1), *c2 = row(2);
        area += share.area;
#pragma unroll
        for (int c = 0; c < kChunk; ++c) {
          if (first + c >= scene.channels) break;
          sums[c] = MulAdd(share.area, weights.Blend(c0[c], c1[c], c2[c]), sums[c]);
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
                                           bool closed, Room& room) const {
    room.shown.Deal(entries, count, [&](int size, int first, bool is_in) {
      DIFFOPS_ROLLED
      for (int i = threadIdx.x % kWarp; i < size; i += kWarp) {
        const Planes<T> planes =
            pixel.OfLane(scene, room.shown.lane[i]).PlanesOf(room.shown.face[i]);
        room.shares[i] = Weighed(planes, ClippedSquare<T, T>(planes).share);
      }
      __syncwarp();
      if (finishes && is_in)
        Blend(scene, pixel, room.shown.face + first, room.shares + first, count, closed, 0, kChunk);
    });
  }

  template <int kTier>
  __device__ __forceinline__ void AddCut(const Scene<T>& scene, const DeskFaces<T, kTier>& faces,
                                         bool finishes, bool closed, Cutter<T>&) const {
    auto& desk = faces.desk;
    DIFFOPS_ROLLED
    for (int i = desk.lane(); i < faces.count; i += desk.kLanes) {
      if (desk.shares[i].area > 0) desk.shares[i] = Weighed(faces.PlanesOf(i), desk.shares[i]);
    }
    desk.Sync();
    if (!finishes) return;
    Blend(scene, faces.pixel, desk.faces, desk.shares, faces.count, closed, desk.lane() * kChunk,
          desk.kLanes * kChunk);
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
