// The forward pass on the GPU.
#include "tf_ops/rasterise/draw.cuh"
#include "tf_ops/rasterise/shade.cuh"

namespace diffops {
namespace cuda {
namespace {

// kChannels is 0 if it is not known at compile time.
template <class T, int kChannels>
__global__ void __launch_bounds__(kWarp* kShadeWarps, sizeof(T) == 4 ? 8 : 1)
    ShadeKernel(TiledScene<T> scene, Divisor by_channels, Lists lists, T* pixels,
                FaceId* __restrict__ face_ids) {
  const int lane = threadIdx.x % kWarp;
  const auto [image, left, tile_top] = scene.BlockOrigin();
  const int top = tile_top + threadIdx.x / kWarp * kStripHeight;
  const int width = min(kWarp, scene.width - left), height = scene.height - top;
  const int64_t in_image = top * scene.width + left, in_batch = image * scene.pixels() + in_image;
  const Mesh<T> mesh = scene.MeshOf(image);
  const int large_count = lists.counts[image];
  face_ids += in_batch + lane;

  Column<T> column;
  column.X = scene.X(left + lane);
  Key keys[kStripHeight];
#pragma unroll
  for (int row = 0; row < kStripHeight; ++row) {
    keys[row] =
        !lists.all_large && lane < width && row < height ? face_ids[row * scene.width] : kNoFace;
  }
#pragma unroll
  for (int row = 0; row < kStripHeight; ++row) {
    column.Y[row] = scene.Y(top + row);
    column.nearest[row] = Decode(keys[row], mesh, column.X, column.Y[row]);
  }
  DrawLargeFaces(scene, mesh, lists.large + int64_t{image} * scene.face_count, large_count, left,
                 tile_top, column);
#pragma unroll
  for (int row = 0; row < kStripHeight; ++row) {
    const int face = column.nearest[row].face;
    // An untouched key already reads as kNoFace.
    if (lane < width && row < height && (face != kNoFace || lists.all_large)) {
      face_ids[row * scene.width] = face;
    }
  }

  const int channels = kChannels ? kChannels : scene.channels;
  const Strip<T> strip = {scene.background[image] + in_image * channels,
                          pixels + in_batch * channels, width, height,
                          int64_t{scene.width} * channels};
  if constexpr (kChannels > 0) {
    ShadeFewChannels<kChannels>(mesh, strip, column);
  } else {
    ShadeAnyChannels(mesh, strip, column, channels, by_channels);
  }
}

}  // namespace
}  // namespace cuda

template <class T>
int64_t RasteriseScratch(const Gpu&, const Scene<T>& scene) {
  Arena arena(nullptr);
  cuda::Lists(scene, scene.face_count, arena);
  return arena.bytes();
}

template <class T>
void Rasterise(const Gpu& gpu, const Scene<T>& whole, T* pixels, FaceId* face_ids) {
  using namespace cuda;
  const TiledScene<T> scene(whole, kWarp, kStripHeight * kShadeWarps);
  Arena arena(gpu.scratch);
  const Lists lists(scene, scene.face_count, arena);
  Key* keys = reinterpret_cast<Key*>(face_ids);
  FillBytes(gpu, lists.counts, scene.batch + 1, 0);
  if (!lists.all_large) FillBytes(gpu, keys, scene.batch * scene.pixels(), 0xff);

  const int blocks_per_image = CeilDiv(scene.face_count, kFaceThreads);
  Launch(gpu, SortFacesKernel<T>, {scene.batch * blocks_per_image, kFaceThreads}, scene,
         Divisor(blocks_per_image), lists, keys);
  if (!lists.all_large) {
    const int64_t blocks = CeilDiv(scene.batch * scene.face_count, kFaceThreads / kWarp);
    Launch(gpu, DrawMediumFacesKernel<T>, {std::min<int64_t>(blocks, 4096), kFaceThreads}, scene,
           lists, keys);
  }
  auto shade = ShadeKernel<T, 0>;
  if constexpr (std::is_same_v<T, float>) {
    WithConstant<1, 3, 4>(scene.channels, [&](auto known) { shade = ShadeKernel<T, known.value>; });
  }
  Launch(gpu, shade, {scene.tiles, kWarp * kShadeWarps}, scene, Divisor(scene.channels), lists,
         pixels, face_ids);
}

template int64_t RasteriseScratch(const Gpu&, const Scene<float>&);
template int64_t RasteriseScratch(const Gpu&, const Scene<double>&);
template void Rasterise(const Gpu&, const Scene<float>&, float*, FaceId*);
template void Rasterise(const Gpu&, const Scene<double>&, double*, FaceId*);

}  // namespace diffops
