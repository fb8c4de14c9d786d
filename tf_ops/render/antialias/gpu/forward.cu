// Antialiased pixels on the GPU, for every call with `antialias=True`. The kernels of passes.cuh
// find each face's share of each pixel, and this sums their colours by area.
#include "tf_ops/render/antialias/gpu/passes.cuh"
#include "tf_ops/render/common/gpu/bad_faces.cuh"

namespace diffops::render::antialias {
namespace {

template <class T>
struct ForwardSink {
  static constexpr bool kIsBackward = false;
  static constexpr int kListThreads = 768, kClipThreads = 768;
  static constexpr int kChunk = 4;
  T *pixels, *uncovered;

  struct WarpStorage {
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
    DIFFOPS_NO_UNROLL
    for (; first < max(scene.channels, 1); first += step) {
      Sums sums;
      DIFFOPS_NO_UNROLL
      for (int i = 0; i < count; ++i) {
        if (const Share<T> share = shares[i]; share.area > 0) {
          sums.Add(scene, pixel, faces[i], share, first);
        }
      }
      Write(scene, pixel, sums, closed, first);
    }
  }

  __device__ __forceinline__ void AddUnoccluded(const Scene<T>& scene, const Pixel<T>& pixel,
                                                bool finishes, const ListEntry<T>* entries,
                                                int count, bool closed,
                                                WarpStorage& storage) const {
    storage.shown.Distribute(entries, count, [&](int size, int first, bool is_in) {
      DIFFOPS_NO_UNROLL
      for (int i = threadIdx.x % kWarp; i < size; i += kWarp) {
        const Planes<T> planes =
            pixel.OfLane(scene, storage.shown.lane[i]).PlanesOf(storage.shown.face[i]);
        storage.shares[i] = Weighed(planes, ClippedSquare<T, T>(planes).share);
      }
      __syncwarp();
      if (finishes && is_in)
        Blend(scene, pixel, storage.shown.face + first, storage.shares + first, count, closed, 0,
              kChunk);
    });
  }

  template <int kSizeClass>
  __device__ __forceinline__ void AddClipped(const Scene<T>& scene,
                                             const SharedFaces<T, kSizeClass>& faces, bool finishes,
                                             bool closed, Clipper<T>&) const {
    auto& shared = faces.shared;
    DIFFOPS_NO_UNROLL
    for (int i = shared.lane(); i < faces.count; i += shared.kLanes) {
      if (shared.shares[i].area > 0)
        shared.shares[i] = Weighed(faces.PlanesOf(i), shared.shares[i]);
    }
    shared.Sync();
    if (!finishes) return;
    Blend(scene, faces.pixel, shared.faces, shared.shares, faces.count, closed,
          shared.lane() * kChunk, shared.kLanes * kChunk);
  }

  __device__ __forceinline__ void AddScanned(const Scene<T>& scene, const Pixel<T>& pixel,
                                             const SampleRange<T>& range, bool closed) const {
    __shared__ T of_warps[kScanThreads / kWarp][kChunk + 1];
    DIFFOPS_NO_UNROLL
    for (int first = 0; first < max(scene.channels, 1); first += kChunk) {
      Sums sums;
      ForEachRun(range.shown, range.begin, range.end, [&](int from, int to) {
        const Share<T> share = range.lines[range.line].ShareOf(from, to);
        const int face = range.shown[from];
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

template <class T>
void Antialias(const Gpu& gpu, const Scene<T>& scene, T* pixels, T* uncovered) {
  Arena arena(gpu.scratch);
  const ForwardSink<T> sink = {pixels, uncovered};
  RunPasses(gpu, scene, Workspace<T>(scene, arena), sink);
  const int64_t count = scene.batch * scene.pixels();
  MarkBadFaces(
      gpu, scene,
      {{FloatBytes::Of(pixels, count * scene.channels), FloatBytes::Of(uncovered, count)}});
}

template void Antialias(const Gpu&, const Scene<float>&, float*, float*);
template void Antialias(const Gpu&, const Scene<double>&, double*, double*);

}  // namespace diffops::render::antialias
