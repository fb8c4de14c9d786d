// Finds the nearest face at each pixel on the GPU, by a method that depends on the face's bounding
// box. A small face is drawn by one thread and a medium one by a warp, both with atomicMin into a
// depth buffer. Large faces are drawn in registers, by the threads that go on to shade.
#pragma once

#include "tf_ops/render/common/gpu/face.cuh"
#include "tf_ops/render/rasterise/rasterise.h"

namespace diffops::render::rasterise {

constexpr int kSmallArea = 64;  // Of a bounding box, in pixels.
constexpr int kFaceThreads = 128;
// A shading warp takes a tile of 32 by kShadeRows pixels.
constexpr int kShadeRows = 4, kShadeWarps = 4;

// The depth buffer lives in the face ids, which start as all ones, and holds one key a pixel.
// In float32 a key is the depth's ordered bits above the face, so the least key wins. In float64
// there is no room for the depth: the key is the face, and its depth is computed again.
using Key = unsigned long long;

template <class T>
struct Fragment {
  T depth;
  int face;

  __device__ __forceinline__ bool Beats(const Fragment& other) const {
    return Precedes(depth, other.depth, face < other.face);
  }
};

// Lets every fragment through.
struct NoPeel {
  template <class T>
  __device__ __forceinline__ bool Passes(int, int, Fragment<T>) const {
    return true;
  }
};

// Lets through the fragments that follow a layer.
template <class T>
struct Peel {
  Batched<const FaceId> faces;
  Batched<const T> depths;

  __device__ __forceinline__ bool Passes(int image, int pixel, Fragment<T> fragment) const {
    const FaceId face = faces[image][pixel];
    return face >= 0 && Precedes(depths[image][pixel], fragment.depth, face < fragment.face);
  }
};

template <class T>
__device__ __forceinline__ Fragment<T> Decode(Key key, const Mesh<T>& mesh, T X, T Y) {
  const int face = static_cast<int>(key);
  if (face == kNoFace) return {1, kNoFace};
  if constexpr (std::is_same_v<T, float>) {
    const int bits = key >> 32;
    return {__int_as_float(bits ^ (~bits >> 31 | INT32_MIN)), face};
  } else {
    const Corners<T> c = Sorted(LoadFace(mesh, face));
    const Edges<T> edges(c, X, Y);
    return {DepthPlane<T>(c).At(edges.e, Reciprocal(Dot(edges.e, c.w))), face};
  }
}

template <class T>
__device__ __forceinline__ void Offer(Key* key, Fragment<T> fragment, const Mesh<T>& mesh, T X,
                                      T Y) {
  if constexpr (std::is_same_v<T, float>) {
    const int bits = __float_as_int(fragment.depth);
    const unsigned ordered = bits ^ (bits >> 31 | INT32_MIN);
    atomicMin(key, Key{ordered} << 32 | static_cast<unsigned>(fragment.face));
  } else {
    for (Key expected = ~Key{0}, seen;
         (seen = atomicCAS(key, expected, fragment.face)) != expected &&
         fragment.Beats(Decode(seen, mesh, X, Y));) {
      expected = seen;
    }
  }
}

struct alignas(16) ListedFace {
  PixelBox box;
  int face, image;
};

struct FaceLists {
  // With few faces to many pixels every face counts as large, and no depth buffer is needed.
  bool all_large;
  int large_area;
  unsigned long long* counts;  // Of each image's large faces, then of all medium ones and bad ones.
  ListedFace *large, *medium;  // [batch, face_count]

  FaceLists(const ImageSizes& sizes, int face_count, Arena& arena)
      : all_large(face_count <= std::min<int64_t>(sizes.pixels() / 1024, 1024)),
        // Every tile tests every large face's box, so "large" grows with the image.
        large_area(std::max<int64_t>(sizes.pixels() / 256, 4096)),
        counts(arena.Take<unsigned long long>(sizes.batch + 2)),
        large(arena.Take<ListedFace>(sizes.batch * face_count)),
        medium(arena.Take<ListedFace>(all_large ? 0 : sizes.batch * face_count)) {}
};

// Walks down a small box, and bounds the centres that a face can cover in each row.
template <class T>
class Spans {
 public:
  // Without Narrow, they are the whole rows.
  __device__ __forceinline__ void Narrow(const TiledScene<T>& scene, const Corners<T>& c,
                                         PixelBox box) {
    const Edges<T> edges(c, scene.X(box.left), scene.Y(box.top));
    const T step_x = 2 * scene.columns.inverse, step_y = 2 * scene.rows.inverse;
    const T span = (box.right - box.left + 1) * step_x + (box.bottom - box.top + 1) * step_y;
    T sizes[3], reaches[3];
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      sizes[i] = Abs(c.x[i]) + Abs(c.y[i]) + Abs(c.w[i]);
      reaches[i] = MulAdd(Abs(c.w[i]), span, Abs(edges.qx[i]) + Abs(edges.qy[i]));
    }
    // This is more than rounding can part a stepped edge function from the exact test's.
    const T size = Greatest(sizes), reach = Greatest(reaches);
    const T slack = MulAdd(MulAdd(T(2e-6), size, T(16e-6) * reach), reach, T(1e-30));
    const T determinant = Dot(edges.e, c.w);
    // Even the face's orientation may be in doubt.
    if (!(Abs(determinant) > 2 * slack * (Abs(c.w[0]) + Abs(c.w[1]) + Abs(c.w[2])))) return;
    const T sign = copysign(T(1), determinant), least_slope = slack * (T(0.25) / kSmallArea);
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const T slope = sign * step_x * edges.SlopeX(c, i),
              inverse = Reciprocal(Abs(slope) > least_slope ? slope : least_slope);
      crossing_[i] = -MulAdd(sign, edges.e[i], slack) * inverse;
      step_[i] = sign * step_y * edges.SlopeY(c, i) * inverse;
      ends_[i] = inverse < 0;
    }
  }

  // Narrows the columns [first, last] of the next row, which count from the box's left.
  __device__ __forceinline__ void Next(T& first, T& last) {
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      if (ends_[i]) last = Min(last, crossing_[i]);
      if (!ends_[i]) first = Max(first, crossing_[i]);
      crossing_[i] += step_[i];
    }
  }

 private:
  T crossing_[3] = {}, step_[3] = {};  // The column at which each edge crosses the row.
  bool ends_[3] = {};
};

// One loop over all rows keeps a warp's lanes busy though their spans differ.
template <class T, class Filter>
__device__ __forceinline__ void DrawSmallFace(const TiledScene<T>& scene, const Mesh<T>& mesh,
                                              const Corners<T>& corners, ListedFace face, int area,
                                              const Filter& filter, Key* keys) {
  const PixelBox box = face.box;
  Spans<T> spans;
  if (area > 4) spans.Narrow(scene, corners, box);
  const DepthPlane<T> plane(corners);
  keys += face.image * scene.pixels();
  T Y = 0;
#pragma unroll 1
  for (int x = 1, right = 0, y = box.top - 1;; ++x) {
    if (x > right) {
      if (++y > box.bottom) return;
      T first = 0, last = box.right - box.left;
      spans.Next(first, last);
      x = box.left + int(ceil(Min(first, T(kSmallArea)))), right = box.left + int(floor(last));
      Y = scene.Y(y);
    }
    const T X = scene.X(x);
    if (Fragment<T> found = {0, face.face}; x <= right &&
                                            CoversCentre(corners, plane, X, Y, found.depth) &&
                                            filter.Passes(face.image, y * scene.width + x, found)) {
      Offer(keys + unsigned(y * scene.width + x), found, mesh, X, Y);
    }
  }
}

template <class T, class Filter>
__global__ void __launch_bounds__(kFaceThreads)
    SortFacesKernel(TiledScene<T> scene, FastDivmod blocks_per_image, FaceLists lists,
                    Filter filter, Key* keys) {
  AwaitPreviousKernel();
  LetNextKernelStart();
  int image = blockIdx.x, index[3];
  const int face = blocks_per_image.Divmod(image) * kFaceThreads + threadIdx.x;
  const Mesh<T> mesh = scene.MeshOf(image);
  if (face >= scene.face_count) return;
  if (!mesh.Indices(face, index)) {
    if (mesh.IsPastTheEnd(face)) atomicAdd(lists.counts + scene.batch + 1, 1);
    return;
  }
  const Corners<T> corners = LoadCorners(mesh, index);
  const Bounds<T> bounds = BoundsOf<T>(corners, scene.height, scene.width);
  if (!bounds.Filled()) return;
  const PixelBox box = {short(bounds.left), short(bounds.top), short(bounds.right),
                        short(bounds.bottom)};
  const ListedFace listed = {box, face, image};
  const int area = (box.right - box.left + 1) * (box.bottom - box.top + 1);
  if (lists.all_large || area > lists.large_area) {
    lists.large[int64_t{image} * scene.face_count + atomicAdd(lists.counts + image, 1)] = listed;
  } else if (area > kSmallArea) {
    lists.medium[atomicAdd(lists.counts + scene.batch, 1)] = listed;
  } else {
    DrawSmallFace(scene, mesh, Sorted(corners), listed, area, filter, keys);
  }
}

template <class T>
struct alignas(16) SetUpFace {
  Corners<T> corners;  // Sorted.
  DepthPlane<T> plane;
};

// Lanes first test one block of 4 by 4 pixels each, then half-warps draw the blocks that remain.
template <class T, class Filter>
__device__ __forceinline__ void DrawMediumFace(const TiledScene<T>& scene, const Mesh<T>& mesh,
                                               ListedFace face, const SetUpFace<T> set_up,
                                               const Filter& filter, Key* keys) {
  constexpr int kSide = 4;
  __shared__ int kept_by_warp[kFaceThreads / kWarp][kWarp];
  int* kept = kept_by_warp[threadIdx.x / kWarp];
  const int lane = threadIdx.x % kWarp;
  const auto& [corners, plane] = set_up;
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
      const int at = kept[i] + (lane / kSide % kSide << 16 | lane % kSide), x = at & 0xffff,
                y = at >> 16;
      const T X = scene.X(x), Y = scene.Y(y);
      if (Fragment<T> found = {0, face.face};
          CoversCentre(corners, plane, X, Y, found.depth) && x < scene.width && y < scene.height &&
          filter.Passes(face.image, y * scene.width + x, found)) {
        Offer(keys + (y * scene.width + x), found, mesh, X, Y);
      }
    }
    __syncwarp();
  }
}

template <class T, class Filter>
__global__ void __launch_bounds__(kFaceThreads)
    DrawMediumFacesKernel(TiledScene<T> scene, FaceLists lists, Filter filter, Key* keys) {
  AwaitPreviousKernel();
  LetNextKernelStart();
  // A few lanes set up one face each, and the whole warp then draws those one by one.
  constexpr int kAtOnce = 8, kBlockWarps = kFaceThreads / kWarp;
  __shared__ SetUpFace<T> set_up_by_warp[kBlockWarps][kAtOnce];
  __shared__ ListedFace listed_by_warp[kBlockWarps][kAtOnce];
  SetUpFace<T>* set_up = set_up_by_warp[threadIdx.x / kWarp];
  ListedFace* listed = listed_by_warp[threadIdx.x / kWarp];
  const int64_t count = lists.counts[scene.batch], warps = gridDim.x * kBlockWarps;
  const int lane = threadIdx.x % kWarp;
  for (int64_t first = ThreadIndex() / kWarp; first < count; first += kAtOnce * warps) {
    const bool prepares = lane < kAtOnce && first + lane * warps < count;
    if (prepares) {
      const ListedFace own = listed[lane] = lists.medium[first + lane * warps];
      const Corners<T> corners = Sorted(LoadFace(scene.MeshOf(own.image), own.face));
      set_up[lane] = {corners, DepthPlane<T>(corners)};
    }
    const int faces = __popc(__ballot_sync(kAllLanes, prepares));
    __syncwarp();
    for (int i = 0; i < faces; ++i) {
      DrawMediumFace(scene, scene.MeshOf(listed[i].image), listed[i], set_up[i], filter, keys);
    }
  }
}

// The pixels of one shading thread: a column of its warp's tile.
template <class T>
struct Column {
  T X, Y[kShadeRows];
  Fragment<T> nearest[kShadeRows];
};

// Threads first test one large face each against the block's tile, then all draw those that remain.
// passes(row, fragment) filters the column's fragments.
template <class T, class Passes>
__device__ __forceinline__ void DrawLargeFaces(const TiledScene<T>& scene, const Mesh<T>& mesh,
                                               const ListedFace* large, int count, int left,
                                               int top, Passes passes, Column<T>& column) {
  constexpr int kThreads = kWarp * kShadeWarps, kHeight = kShadeRows * kShadeWarps;
  __shared__ SetUpFace<T> candidates[kThreads];
  __shared__ int faces[kThreads];
  __shared__ unsigned kept[kShadeWarps];
  for (int first = 0; first < count; first += kThreads) {
    if (first) __syncthreads();
    bool keep = false;
    if (first + threadIdx.x < count) {
      const ListedFace listed = large[first + threadIdx.x];
      const PixelBox box = listed.box;
      if (box.left < left + kWarp && box.right >= left && box.top < top + kHeight &&
          box.bottom >= top) {
        const T half_x = (kWarp - 1) * scene.columns.inverse,
                half_y = (kHeight - 1) * scene.rows.inverse;
        const Corners<T> corners = Sorted(LoadFace(mesh, listed.face));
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
        const SetUpFace<T> face = candidates[i];
        Fragment<T> fragment = {0, faces[i]};
#pragma unroll
        for (int row = 0; row < kShadeRows; ++row) {
          if (CoversCentre(face.corners, face.plane, column.X, column.Y[row], fragment.depth) &&
              fragment.Beats(column.nearest[row]) && passes(row, fragment)) {
            column.nearest[row] = fragment;
          }
        }
      }
    }
  }
}

}  // namespace diffops::render::rasterise
