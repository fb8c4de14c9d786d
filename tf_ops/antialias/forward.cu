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

  // The faces' part of the chunk of channels from `first` on.
  struct Sums {
    T colors[kChunk] = {}, area = 0;

    // The share is Weighed.
    __device__ __forceinline__ void Add(const Scene<T>& scene, const Pixel<T>& pixel, int face,
                                        Share<T> share, int first) {
      const Weights<T> weights = {share.x, share.y};
      int index[3];
      pixel.mesh.Indices(face, index);
      const auto row = [&](int k) {
        return pixel.mesh.colors + int64_t{index[k]} * scene.channels + first;
      };
      const T *c0 = row(0), *c1 = row(1), *c2 = row(2);
      area += share.area;
#pragma unroll
      for (int c = 0; c < kChunk; ++c) {
        if (first + c >= scene.channels) break;
        colors[c] = MulAdd(share.area, weights.Blend(c0[c], c1[c], c2[c]), colors[c]);
      }
    }
  };

  __device__ __forceinline__ void Write(const Scene<T>& scene, const Pixel<T>& pixel, Sums sums,
                                        bool closed, int first) const {
    const int64_t channels = scene.channels, p = pixel.image * scene.pixels() + pixel.in_image;
    const T left = UncoveredShare(sums.area, closed);
    const T* background = scene.background[pixel.image] + pixel.in_image * channels + first;
#pragma unroll
    for (int c = 0; c < kChunk; ++c) {
      if (first + c >= scene.channels) continue;
      sums.colors[c] = Composite(sums.colors[c], sums.area, left, background + c);
    }
#pragma unroll
    for (int c = 0; c < kChunk; ++c) {
      if (first + c < scene.channels) pixels[p * channels + first + c] = sums.colors[c];
    }
    if (first == 0) uncovered[p] = left;
  }

  // Writes the chunks of channels from `first` on, `step` apart. The shares are Weighed.
  __device__ __forceinline__ void Blend(const Scene<T>& scene, const Pixel<T>& pixel,
                                        const int* faces, const Share<T>* shares, int count,
                                        bool closed, int first, int step) const {
    DIFFOPS_ROLLED
    for (; first < max(scene.channels, 1); first += step) {
      Sums sums;
      DIFFOPS_ROLLED
      for (int i = 0; i < count; ++i) {
        if (const Share<T> share = shares[i]; share.area > 0) {
          sums.Add(scene, pixel, faces[i], share, first);
        }
      }
      Write(scene, pixel, sums, closed, first);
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

  __device__ __forceinline__ void AddScanned(const Scene<T>& scene, const Pixel<T>& pixel,
                                             const Stretch<T>& stretch, bool closed) const {
    __shared__ T of_warps[kScanThreads / kWarp][kChunk + 1];
    DIFFOPS_ROLLED
    for (int first = 0; first < max(scene.channels, 1); first += kChunk) {
      Sums sums;
      ForEachRun(stretch.shown, stretch.begin, stretch.end, [&](int from, int to) {
        const Share<T> share = stretch.lines.ShareOf(stretch.line, from, to);
        const int face = stretch.shown[from];
        if (face == kNoFace || share.area == 0) return;
        sums.Add(scene, pixel, face, Weighed(pixel.PlanesOf(face), share), first);
      });
      const auto number = [&](int i) -> T& { return i < kChunk ? sums.colors[i] : sums.area; };
#pragma unroll
      for (int i = 0; i <= kChunk; ++i) {
        for (int step = 1; step < kWarp; step *= 2)
          number(i) += __shfl_xor_sync(kAllLanes, number(i), step);
        if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp][i] = number(i);
      }
      __syncthreads();
      if (threadIdx.x == 0) {
#pragma unroll
        for (int i = 0; i <= kChunk; ++i) {
          for (int warp = 1; warp < kScanThreads / kWarp; ++warp) number(i) += of_warps[warp][i];
        }
        Write(scene, pixel, sums, closed, first);
      }
      __syncthreads();
    }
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
