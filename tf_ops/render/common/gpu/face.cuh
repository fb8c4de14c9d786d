// Divides a scene into tiles for the GPU, and loads a face into a thread.
#pragma once

#include <type_traits>

#include "tf_ops/core/gpu/cuda.cuh"
#include "tf_ops/core/scalar.h"
#include "tf_ops/render/common/boundary-inl.h"
#include "tf_ops/render/common/scene.h"

namespace diffops::render {

// The tile of a warp that sums its pixels by face. A block's warps lie side by side.
constexpr int kWarpTileWidth = 8, kWarpTileHeight = 4, kWarps = 4;

// The clip-space centres along one side of the image.
template <class T>
struct Axis {
  int size;
  T inverse;

  explicit Axis(int size) : size(size), inverse(T(1) / std::max(size, 1)) {}

  __device__ __forceinline__ T Centre(int index) const {
    if constexpr (std::is_same_v<T, float>) {
      // One correction rounds the quotient correctly, so this equals CentreOf.
      const float numerator = 2 * index + 1 - size, rough = numerator * inverse;
      return fmaf(fmaf(-rough, size, numerator), inverse, rough);
    } else {
      return CentreOf<T>(index, size);
    }
  }
};

// A scene, divided into one tile for each block.
template <class T>
struct TiledScene : Scene<T> {
  Axis<T> columns, rows;
  int tile_width, tile_height;
  FastDivmod tiles_across, tiles_down, images;
  int64_t tiles;

  TiledScene(const Scene<T>& scene, int tile_width, int tile_height)
      : Scene<T>(scene),
        columns(scene.width),
        rows(scene.height),
        tile_width(tile_width),
        tile_height(tile_height),
        tiles_across(CeilDiv(scene.width, tile_width)),
        tiles_down(CeilDiv(scene.height, tile_height)),
        images(scene.batch),
        tiles(scene.batch * CeilDiv(scene.width, tile_width) * CeilDiv(scene.height, tile_height)) {
  }

  __device__ __forceinline__ T X(int column) const { return columns.Centre(column); }
  __device__ __forceinline__ T Y(int row) const { return -rows.Centre(row); }

  __device__ __forceinline__ Surface<T> SurfaceAt(const Corners<T>& corners, int x, int y) const {
    return {corners, X(x), Y(y), 2 * columns.inverse, -2 * rows.inverse};
  }

  struct Origin {
    int image, left, top;
  };

  __device__ __forceinline__ Origin BlockOrigin() const {
    int image = blockIdx.x;
    const int left = tiles_across.Divmod(image) * tile_width;
    const int top = tiles_down.Divmod(image) * tile_height;
    return {image, left, top};
  }

  // Consecutive blocks take different images.
  __device__ __forceinline__ Origin InterleavedOrigin(int block = blockIdx.x) const {
    int row = block;
    const int image = images.Divmod(row), left = tiles_across.Divmod(row) * tile_width;
    return {image, left, row * tile_height};
  }
};

template <class T>
__device__ __forceinline__ Corners<T> LoadCorners(const Mesh<T>& mesh, const int (&index)[3]) {
  struct alignas(16) Vertex {
    T x, y, z, w;
  };
  Corners<T> c;
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    const Vertex v = reinterpret_cast<const Vertex*>(mesh.vertices)[index[i]];
    c.x[i] = v.x, c.y[i] = v.y, c.z[i] = v.z, c.w[i] = v.w;
  }
  return c;
}

// For a face whose indices are known to be valid.
template <class T>
__device__ __forceinline__ Corners<T> LoadFace(const Mesh<T>& mesh, int face) {
  int index[3];
  mesh.Indices(face, index);
  return LoadCorners(mesh, index);
}

__device__ __forceinline__ int CommonVertices(const int (&a)[3], const int (&b)[3]) {
  int common = 0;
#pragma unroll
  for (int i = 0; i < 3; ++i) common += a[i] == b[0] | a[i] == b[1] | a[i] == b[2];
  return common;
}

template <class T>
__device__ __forceinline__ bool CoversCentre(const Corners<T>& c, const DepthPlane<T>& plane, T X,
                                             T Y, T& depth) {
  const Edges<T> edges(c, X, Y);
  const T least = Least(edges.e), inside = Max(least, -Greatest(edges.e));
  if (inside < 0) return false;
  T sign = least > 0 ? 1 : -1;
  if (__builtin_expect(inside == 0, 0)) sign = CommonSignOnEdge(c, edges);
  return Covers(c, plane, edges, sign, depth);
}

}  // namespace diffops::render
