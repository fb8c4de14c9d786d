// The forward pass on the GPU. A face is drawn by one thread if it is small, by a warp if it is
// medium, both into a depth buffer; large faces are drawn in registers by the warps that shade.
#include "tf_ops/rasterise/face.cuh"

#include <cuda_pipeline_primitives.h>
#ifndef ROWS
#define ROWS 4
#endif
#ifndef WARPS
#define WARPS 4
#endif
#ifndef MINB
#define MINB 8
#endif
#ifndef SMALL
#define SMALL 64
#endif

namespace diffops {
namespace cuda {
namespace {

constexpr int kSmallArea = SMALL;  // Of a bounding box, in pixels.
constexpr int kFaceThreads = 128;
// A shading warp takes a strip of 32 by kStripHeight pixels.
constexpr int kStripHeight = ROWS, kShadeWarps = WARPS;

// The depth buffer lives in the face ids, which start as all ones, and holds one key a pixel.
// In float32 a key is the depth's ordered bits above the face, so the least key wins. In float64
// there is no room for the depth: the key is the face, and its depth is computed again.
using Key = unsigned long long;

template <class T>
struct Fragment {
  T depth;
  int face;

  __device__ __forceinline__ bool Beats(const Fragment& other) const {
    return depth < other.depth || (depth == other.depth && face < other.face);
  }
};

template <class T>
__device__ __forceinline__ Fragment<T> Decode(Key key, const Mesh<T>& mesh, T X, T Y) {
  const int face = static_cast<int>(key);
  if (face == kNoFace) return {2, kNoFace};
  if constexpr (std::is_same_v<T, float>) {
    const int bits = key >> 32;
    return {__int_as_float(bits ^ (~bits >> 31 | INT32_MIN)), face};
  } else {
    const Corners<T> c = LoadFace(mesh, face);
    const Edges<T> edges(c, X, Y);
    return {DepthPlane<T>(c).At(edges.e, Reciprocal(Dot(edges.e, c.w))), face};
  }
}

template <class T>
__device__ __forceinline__ void Offer(Key* key, Fragment<T> fragment, const Mesh<T>& mesh, T X, T Y) {
  if constexpr (std::is_same_v<T, float>) {
    const int bits = __float_as_int(fragment.depth);
    const unsigned ordered = bits ^ (bits >> 31 | INT32_MIN);
#ifdef EARLYZ
    if (EARLYZ == 2 ? ordered != 12345 : ordered > __ldcg(reinterpret_cast<unsigned*>(key) + 1)) return;
#endif
    atomicMin(key, Key{ordered} << 32 | static_cast<unsigned>(fragment.face));
  } else {
    for (Key expected = ~Key{0}, seen; (seen = atomicCAS(key, expected, fragment.face)) != expected &&
                                       fragment.Beats(Decode(seen, mesh, X, Y));) {
      expected = seen;
    }
  }
}

struct alignas(8) Box {
  short left, top, right, bottom;
};

struct alignas(16) Listed {
  Box box;
  int face, image;
};

struct Lists {
  // With few faces to many pixels every face counts as large, and no depth buffer is needed.
  bool all_large;
  int large_area;
  unsigned long long* counts;  // Of each image's large faces, then of all medium faces.
  Listed *large, *medium;      // [batch, face_count]

  Lists(const ImageSizes& sizes, int face_count, Arena& arena)
      : all_large(face_count <= std::min<int64_t>(sizes.pixels() / 1024, 1024)),
        // Every strip tests every large face's box, so "large" grows with the image.
        large_area(std::max<int64_t>(sizes.pixels() / 256, 4096)),
        counts(arena.Take<unsigned long long>(sizes.batch + 1)),
        large(arena.Take<Listed>(sizes.batch * face_count)),
        medium(arena.Take<Listed>(all_large ? 0 : sizes.batch * face_count)) {}
};

// Draws pixels first, first + kStep, ... of a face's box, in reading order.
template <int kStep, class T>
__device__ __forceinline__ void DrawBox(const TiledScene<T>& scene, const Mesh<T>& mesh,
                                        const Corners<T>& corners, Listed face, int first, Key* keys) {
  const DepthPlane<T> plane(corners);
  const Box box = face.box;
  const int width = box.right - box.left + 1;
  const auto divide = [&](int n) { return static_cast<int>((n + 0.5f) * Reciprocal(float(width))); };
  const int step_down = kStep == 1 ? 0 : divide(kStep), step_right = kStep - step_down * width;
  const int first_down = kStep == 1 ? 0 : divide(first);
  keys += face.image * scene.pixels();
  for (int x = box.left + first - first_down * width, y = box.top + first_down; y <= box.bottom;) {
    const T X = scene.X(x), Y = scene.Y(y);
    if (T depth; CoversCentre(corners, plane, X, Y, depth)) {
      Offer<T>(keys + (y * scene.width + x), {depth, face.face}, mesh, X, Y);
    }
    x += step_right, y += step_down;
    if (x > box.right) x -= width, ++y;
  }
}

template <class T>
__global__ void __launch_bounds__(kFaceThreads)
    SortFacesKernel(TiledScene<T> scene, Divisor blocks_per_image, Lists lists, Key* keys) {
  int image = blockIdx.x, index[3];
  const int face = blocks_per_image.Split(image) * kFaceThreads + threadIdx.x;
  const Mesh<T> mesh = scene.MeshOf(image);
  if (face >= scene.face_count || !mesh.Indices(face, index)) return;
  const Corners<T> corners = LoadCorners(mesh, index);
  const Bounds<T> bounds = BoundsOf<T>(corners, scene.height, scene.width);
  if (!bounds.Filled()) return;
  const Box box = {short(bounds.left), short(bounds.top), short(bounds.right), short(bounds.bottom)};
  const Listed listed = {box, face, image};
  const int area = (box.right - box.left + 1) * (box.bottom - box.top + 1);
  if (lists.all_large || area > lists.large_area) {
    lists.large[int64_t{image} * scene.face_count + atomicAdd(lists.counts + image, 1)] = listed;
  } else if (area > kSmallArea) {
    lists.medium[atomicAdd(lists.counts + scene.batch, 1)] = listed;
  } else {
    DrawBox<1>(scene, mesh, corners, listed, 0, keys);
  }
}

// Lanes first test one block of 4 by 4 pixels each, then half-warps draw the blocks that remain.
template <class T>
__device__ __forceinline__ void DrawBlocks(const TiledScene<T>& scene, const Mesh<T>& mesh,
                                           Listed face, Key* keys) {
  constexpr int kSide = 4;
  __shared__ int kept_by_warp[kFaceThreads / kWarp][kWarp];
  int* kept = kept_by_warp[threadIdx.x / kWarp];
  const int lane = threadIdx.x % kWarp;
  const Corners<T> corners = LoadFace(mesh, face.face);
  const DepthPlane<T> plane(corners);
  // A block's rows are whole sectors of the depth buffer.
  const int left = face.box.left & -kSide, top = face.box.top;
  const int across = unsigned(face.box.right - left) / kSide + 1;
  const int blocks = across * (unsigned(face.box.bottom - top) / kSide + 1);
  const T half_x = (kSide - 1) * scene.columns.inverse, half_y = (kSide - 1) * scene.rows.inverse;
  keys += face.image * scene.pixels();
  for (int first = 0; first < blocks; first += kWarp) {
    const int block = first + lane, row = (block + 0.5f) * Reciprocal(float(across));
    const int x0 = left + (block - row * across) * kSide, y0 = top + row * kSide;
    const bool keep = block < blocks &&
                      MayCover(corners, scene.X(x0) + half_x, scene.Y(y0) - half_y, half_x, half_y);
    const unsigned lanes = __ballot_sync(kAllLanes, keep);
    if (keep) kept[__popc(lanes & ((1u << lane) - 1))] = y0 << 16 | x0;
    __syncwarp();
    for (int i = lane / (kSide * kSide); i < __popc(lanes); i += 2) {
      const int at = kept[i] + (lane / kSide % kSide << 16 | lane % kSide), x = at & 0xffff, y = at >> 16;
      const T X = scene.X(x), Y = scene.Y(y);
      if (T depth; CoversCentre(corners, plane, X, Y, depth) && x < scene.width && y < scene.height) {
        Offer<T>(keys + (y * scene.width + x), {depth, face.face}, mesh, X, Y);
      }
    }
    __syncwarp();
  }
}

template <class T>
__global__ void __launch_bounds__(kFaceThreads)
    DrawMediumFacesKernel(TiledScene<T> scene, Lists lists, Key* keys) {
  const int64_t count = lists.counts[scene.batch];
  for (int64_t i = ThreadIndex() / kWarp; i < count; i += gridDim.x * (kFaceThreads / kWarp)) {
    const Listed listed = lists.medium[i];
    const Mesh<T> mesh = scene.MeshOf(listed.image);
#ifdef LINEAR
    DrawBox<kWarp>(scene, mesh, LoadFace(mesh, listed.face), listed, threadIdx.x % kWarp, keys);
#else
    DrawBlocks(scene, mesh, listed, keys);
#endif
  }
}

// The pixels of one shading thread: a column of its warp's strip.
template <class T>
struct Column {
  T X, Y[kStripHeight];
  Fragment<T> nearest[kStripHeight];
};

// Threads first test one large face each against the block's tile, then all draw those that remain.
template <class T>
__device__ __forceinline__ void DrawLargeFaces(const TiledScene<T>& scene, const Mesh<T>& mesh,
                                               const Listed* large, int count, int left, int top,
                                               Column<T>& column) {
  constexpr int kThreads = kWarp * kShadeWarps, kHeight = kStripHeight * kShadeWarps;
  struct alignas(16) Candidate {
    Corners<T> corners;
    DepthPlane<T> plane;
  };
  __shared__ Candidate candidates[kThreads];
  __shared__ int faces[kThreads];
  __shared__ unsigned kept[kShadeWarps];
  for (int first = 0; first < count; first += kThreads) {
    if (first) __syncthreads();
    bool keep = false;
    if (first + threadIdx.x < count) {
      const Listed listed = large[first + threadIdx.x];
      const Box box = listed.box;
      if (box.left < left + kWarp && box.right >= left && box.top < top + kHeight && box.bottom >= top) {
        const T half_x = (kWarp - 1) * scene.columns.inverse, half_y = (kHeight - 1) * scene.rows.inverse;
        const Corners<T> corners = LoadFace(mesh, listed.face);
        keep = MayCover(corners, scene.X(left) + half_x, scene.Y(top) - half_y, half_x, half_y);
        candidates[threadIdx.x] = {corners, DepthPlane<T>(corners)};
        faces[threadIdx.x] = listed.face;
      }
    }
    const unsigned lanes = __ballot_sync(kAllLanes, keep);
    if (threadIdx.x % kWarp == 0) kept[threadIdx.x / kWarp] = lanes;
    __syncthreads();
#pragma unroll 1
    for (int warp = 0; warp < kShadeWarps; ++warp) {
      for (unsigned todo = kept[warp]; todo; todo &= todo - 1) {
        const int i = warp * kWarp + __ffs(todo) - 1;
        const Candidate face = candidates[i];
        Fragment<T> fragment = {0, faces[i]};
#pragma unroll
        for (int row = 0; row < kStripHeight; ++row) {
          if (CoversCentre(face.corners, face.plane, column.X, column.Y[row], fragment.depth) &&
              fragment.Beats(column.nearest[row])) {
            column.nearest[row] = fragment;
          }
        }
      }
    }
  }
}

// What a pixel needs to blend its colour.
template <class T>
struct Blend {
  int index[3];
  Weights<T> weights;

  __device__ __forceinline__ static Blend At(const Mesh<T>& mesh, int face, T X, T Y) {
    Blend blend;
    mesh.Indices(face, blend.index);
    blend.weights = Weights<T>::Of(Edges<T>(LoadCorners(mesh, blend.index), X, Y).e);
    return blend;
  }

  __device__ __forceinline__ T Channel(const T* colors, int channels, int channel) const {
    const auto of = [&](int i) { return colors[uint64_t(unsigned(index[i])) * unsigned(channels) + channel]; };
    return weights.Blend(of(0), of(1), of(2));
  }

  __device__ __forceinline__ Blend OfLane(int lane) const {
    const auto of = [&](auto value) { return __shfl_sync(kAllLanes, value, lane); };
    return {{of(index[0]), of(index[1]), of(index[2])}, {of(weights.b1), of(weights.b2)}};
  }
};

// A warp's part of the images. Lanes find a pixel each, but read and write consecutive elements.
template <class T>
struct Strip {
  const T* __restrict__ background;
  T* __restrict__ pixels;
  int width, height;  // In pixels. The height may exceed kStripHeight.
  int64_t pitch;      // Elements from one row to the next.
};

// For any number of channels: lanes pass their blends to whichever lane holds the element.
template <class T>
__device__ __forceinline__ void ShadeAnyChannels(const Mesh<T>& mesh, const Strip<T>& strip,
                                                 const Column<T>& column, int channels,
                                                 Divisor by_channels) {
#pragma unroll
  for (int row = 0; row < kStripHeight; ++row) {
    if (row >= strip.height) break;
    const int face = column.nearest[row].face;
    const Blend<T> own = face == kNoFace ? Blend<T>{{-1}} : Blend<T>::At(mesh, face, column.X, column.Y[row]);
    for (int first = 0; first < strip.width * channels; first += kWarp) {
      int pixel = first + threadIdx.x % kWarp;
      const int64_t at = row * strip.pitch + pixel;
      const int channel = by_channels.Split(pixel);
      const Blend<T> blend = own.OfLane(pixel);
      if (pixel >= strip.width) continue;
      strip.pixels[at] =
          blend.index[0] < 0 ? strip.background[at] : blend.Channel(mesh.colors, channels, channel);
    }
  }
}

// For a few channels: the strip is put together in shared memory, where the background arrives
// while the colours are computed.
template <int kChannels>
__device__ __forceinline__ void ShadeFewChannels(const Mesh<float>& mesh, const Strip<float>& strip,
                                                 const Column<float>& column) {
  constexpr int kRow = kWarp * kChannels;
  __shared__ alignas(16) float strips[kShadeWarps][kStripHeight * kRow];
  float* staged = strips[threadIdx.x / kWarp];
  const int lane = threadIdx.x % kWarp, pitch = strip.pitch;
  // Calls move(type, offset in the strip, offset in the image) for this lane's share.
  const auto for_each_piece = [&](auto move) {
    const auto pieces_of = [&](auto type) {
      constexpr int kSize = sizeof(type) / sizeof(float);
#pragma unroll(kSize == 1 ? 1 : kStripHeight * kChannels)
      for (int first = 0; first < kStripHeight * kRow; first += kWarp * kSize) {
        const unsigned at = first + lane * kSize;
        const int row = at / kRow, element = at % kRow;
        if (row < min(strip.height, kStripHeight) && element < strip.width * kChannels) {
          move(type, at, row * pitch + element);
        }
      }
    };
    pitch % 4 ? pieces_of(float()) : pieces_of(float4());
  };

  int any_face = kNoFace, any_gap = 0;
#pragma unroll
  for (int row = 0; row < kStripHeight; ++row) {
    any_face = max(any_face, column.nearest[row].face);
    any_gap = min(any_gap, column.nearest[row].face);
  }
  if (__any_sync(kAllLanes, any_gap == kNoFace)) {
    for_each_piece([&](auto type, int to, int from) {
      __pipeline_memcpy_async(staged + to, strip.background + from, sizeof(type));
    });
  }
  __pipeline_commit();
  float colors[kStripHeight][kChannels];
  if (any_face != kNoFace) {
#pragma unroll
    for (int row = 0; row < kStripHeight; ++row) {
      // Uncovered pixels borrow a face, so that the rows' loads overlap instead of branching.
      const int face = column.nearest[row].face;
      const auto blend = Blend<float>::At(mesh, face == kNoFace ? any_face : face, column.X, column.Y[row]);
#pragma unroll
      for (int c = 0; c < kChannels; ++c) colors[row][c] = blend.Channel(mesh.colors, kChannels, c);
    }
  }
  __pipeline_wait_prior(0);
  __syncwarp();
#pragma unroll
  for (int row = 0; row < kStripHeight; ++row) {
    if (column.nearest[row].face == kNoFace) continue;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) staged[row * kRow + lane * kChannels + c] = colors[row][c];
  }
  __syncwarp();
  for_each_piece([&](auto type, int from, int to) {
    using Piece = decltype(type);
    __stcs(reinterpret_cast<Piece*>(strip.pixels + to), *reinterpret_cast<const Piece*>(staged + from));
  });
}

// kChannels is 0 if it is not known at compile time.
template <class T, int kChannels>
__global__ void __launch_bounds__(kWarp* kShadeWarps, sizeof(T) == 4 ? MINB : 1)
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
    keys[row] = !lists.all_large && lane < width && row < height ? face_ids[row * scene.width] : kNoFace;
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
  const Strip<T> strip = {scene.background[image] + in_image * channels, pixels + in_batch * channels,
                          width, height, int64_t{scene.width} * channels};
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
