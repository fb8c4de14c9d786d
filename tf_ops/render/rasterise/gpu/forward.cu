// Draws colours or fragments on the GPU, for every call without antialiasing. It is a
// visibility-buffer rasteriser: draw.cuh finds each pixel's face, and write_pixels.cuh then shades
// it once.
#include "tf_ops/render/common/gpu/bad_faces.cuh"
#include "tf_ops/render/rasterise/gpu/draw.cuh"
#include "tf_ops/render/rasterise/gpu/write_pixels.cuh"

namespace diffops::render::rasterise {
namespace {

constexpr int kFragments = -1, kClearThreads = 256, kClearedKeys = 8;

// Unlike two memsets, it lets the next kernel's launch overlap it.
__global__ void __launch_bounds__(kClearThreads)
    ClearKernel(unsigned long long* counts, int64_t count, Key* keys, int64_t key_count) {
  LetNextKernelStart();
  if (ThreadIndex() < count) counts[ThreadIndex()] = 0;
  const int64_t first = int64_t{blockIdx.x} * kClearThreads * kClearedKeys + threadIdx.x;
#pragma unroll
  for (int i = 0; i < kClearedKeys * kClearThreads; i += kClearThreads) {
    if (first + i < key_count) keys[first + i] = ~Key{0};
  }
}

// kChannels is 0 if it is not known at compile time, or kFragments to write those.
template <class T, int kChannels, class Filter>
__global__ void __launch_bounds__(kWarp* kShadeWarps, sizeof(T) == 4 ? 8 : 1)
    ShadeKernel(TiledScene<T> scene, FastDivmod by_channels, FaceLists lists, Filter filter,
                RenderTarget<T> out) {
  const int lane = threadIdx.x % kWarp;
  const auto origin = scene.BlockOrigin();
  const int image = origin.image, left = origin.left, tile_top = origin.top;
  const int top = tile_top + threadIdx.x / kWarp * kShadeRows;
  const int width = min(kWarp, scene.width - left), height = scene.height - top;
  const int64_t in_image = top * scene.width + left, in_batch = image * scene.pixels() + in_image;
  const Mesh<T> mesh = scene.MeshOf(image);
  AwaitPreviousKernel();
  LetNextKernelStart();
  const int large_count = lists.counts[image];
  FaceId* __restrict__ face_ids = out.face_ids + in_batch + lane;

  Column<T> column;
  column.X = scene.X(left + lane);
  Key keys[kShadeRows];
#pragma unroll
  for (int row = 0; row < kShadeRows; ++row) {
    keys[row] =
        !lists.all_large && lane < width && row < height ? face_ids[row * scene.width] : kNoFace;
  }
#pragma unroll
  for (int row = 0; row < kShadeRows; ++row) {
    column.Y[row] = scene.Y(top + row);
    column.nearest[row] = Decode(keys[row], mesh, column.X, column.Y[row]);
  }
  const auto passes = [&](int row, Fragment<T> fragment) {
    return std::is_same_v<Filter, NoPeel> ||
           (lane < width && row < height &&
            filter.Passes(image, in_image + row * scene.width + lane, fragment));
  };
  DrawLargeFaces(scene, mesh, lists.large + int64_t{image} * scene.face_count, large_count, left,
                 tile_top, passes, column);
#pragma unroll
  for (int row = 0; row < kShadeRows; ++row) {
    const int face = column.nearest[row].face;
    // An untouched key already reads as kNoFace.
    if (lane < width && row < height && (face != kNoFace || lists.all_large)) {
      face_ids[row * scene.width] = face;
    }
  }

  if constexpr (kChannels == kFragments) {
    const OutputTile<T> tile = {nullptr, out.barycentrics + 3 * in_batch, width, height,
                                3 * scene.width};
    WriteFragments(mesh, tile, column, out.depths + in_batch, scene.width);
  } else {
    const int channels = kChannels ? kChannels : scene.channels;
    const OutputTile<T> tile = {scene.background[image] + in_image * channels,
                                out.pixels + in_batch * channels, width, height,
                                int64_t{scene.width} * channels};
    if constexpr (kChannels > 0) {
      ShadeFewChannels<kChannels>(mesh, tile, column);
    } else {
      ShadeAnyChannels(mesh, tile, column, channels, by_channels);
    }
  }
}

template <class T, int kChannels, class Filter>
void Draw(const Gpu& gpu, const Scene<T>& whole, Filter filter, const RenderTarget<T>& out) {
  const TiledScene<T> scene(whole, kWarp, kShadeRows * kShadeWarps);
  Arena arena(gpu.scratch);
  const FaceLists lists(scene, scene.face_count, arena);
  Key* keys = reinterpret_cast<Key*>(out.face_ids);
  const int64_t key_count = lists.all_large ? 0 : scene.batch * scene.pixels();
  Launch(gpu, ClearKernel,
         {CeilDiv(std::max(CeilDiv(key_count, kClearedKeys), scene.batch + 2), kClearThreads),
          kClearThreads},
         lists.counts, scene.batch + 2, keys, key_count);

  const int blocks_per_image = CeilDiv(scene.face_count, kFaceThreads);
  LaunchDependent(gpu, SortFacesKernel<T, Filter>, {scene.batch * blocks_per_image, kFaceThreads},
                  scene, FastDivmod(blocks_per_image), lists, filter, keys);
  if (!lists.all_large) {
    const int64_t blocks = CeilDiv(scene.batch * scene.face_count, kFaceThreads / kWarp);
    LaunchDependent(gpu, DrawMediumFacesKernel<T, Filter>,
                    {std::min<int64_t>(blocks, 4096), kFaceThreads}, scene, lists, filter, keys);
  }
  LaunchDependent(gpu, ShadeKernel<T, kChannels, Filter>, {scene.tiles, kWarp * kShadeWarps}, scene,
                  FastDivmod(scene.channels), lists, filter, out);

  const int64_t pixels = scene.batch * scene.pixels();
  const FloatBytes image = out.barycentrics ? FloatBytes::Of(out.barycentrics, 3 * pixels)
                                            : FloatBytes::Of(out.pixels, pixels * scene.channels);
  MarkBadFaces(gpu, whole, {{image, FloatBytes::Of(out.depths, pixels)}, {}, out.face_ids},
               lists.counts + scene.batch + 1);
}

}  // namespace

template <class T>
int64_t RasteriseScratch(const Gpu&, const Scene<T>& scene) {
  Arena arena(nullptr);
  FaceLists(scene, scene.face_count, arena);
  return arena.bytes();
}

template <class T>
void Rasterise(const Gpu& gpu, const Scene<T>& scene, const RenderTarget<T>& out) {
  if (out.behind_faces.data) {
    Draw<T, kFragments>(gpu, scene, Peel<T>{out.behind_faces, out.behind_depths}, out);
  } else if (out.barycentrics) {
    Draw<T, kFragments>(gpu, scene, NoPeel(), out);
  } else if constexpr (std::is_same_v<T, float>) {
    WithConstant<1, 3, 4>(scene.channels,
                          [&](auto known) { Draw<T, known.value>(gpu, scene, NoPeel(), out); });
  } else {
    Draw<T, 0>(gpu, scene, NoPeel(), out);
  }
}

template int64_t RasteriseScratch(const Gpu&, const Scene<float>&);
template int64_t RasteriseScratch(const Gpu&, const Scene<double>&);
template void Rasterise(const Gpu&, const Scene<float>&, const RenderTarget<float>&);
template void Rasterise(const Gpu&, const Scene<double>&, const RenderTarget<double>&);

}  // namespace diffops::render::rasterise
