// The gradient to vertices and colours on the GPU. A thread takes one pixel and finds all that
// moves its own face: the interior, and its side of the four boundaries. A warp then sums its
// pixels face by face, so that a face costs one atomic instruction.
#include "tf_ops/core/sums.cuh"
#include "tf_ops/rasterise/face.cuh"

#ifndef GMINB
#define GMINB 6
#endif
#ifndef GWARPS
#define GWARPS 4
#endif

namespace diffops {
namespace cuda {
namespace {

#include "tf_ops/rasterise/gradient_formulas.h"

// A warp's pixels. The patches of a block lie side by side.
constexpr int kPatchWidth = 8, kPatchHeight = 4, kWarps = GWARPS;

// Directions 0 to 3 are left, right, up and down.
__device__ __forceinline__ int StepX(int direction) { return direction < 2 ? direction * 2 - 1 : 0; }
__device__ __forceinline__ int StepY(int direction) { return direction < 2 ? 0 : direction * 2 - 5; }

__device__ __forceinline__ int CommonVertices(const int (&a)[3], const int (&b)[3]) {
  int common = 0;
#pragma unroll
  for (int i = 0; i < 3; ++i) common += a[i] == b[0] | a[i] == b[1] | a[i] == b[2];
  return common;
}

// One image of the backward pass. kChannels is 0 if it is not known at compile time.
template <class T, int kChannels>
struct Image {
  const TiledScene<T>& scene;
  Mesh<T> mesh;
  const FaceId* face_ids;
  const T *grad, *background;

  __device__ __forceinline__ int64_t channels() const { return kChannels ? kChannels : scene.channels; }

  __device__ __forceinline__ int FaceAt(int x, int y) const {
    const bool inside = unsigned(x) < unsigned(scene.width) && unsigned(y) < unsigned(scene.height);
    return inside ? scene.Checked(face_ids[y * scene.width + x]) : kNoFace;
  }

  __device__ __forceinline__ Surface<T> SurfaceAt(const Corners<T>& corners, int x, int y) const {
    return {corners, scene.X(x), scene.Y(y), 2 * scene.columns.inverse, -2 * scene.rows.inverse};
  }

  // Each corner's colour dotted with the mean gradient of two pixels.
  __device__ __forceinline__ void Shades(const int (&index)[3], int p, int q, T (&shade)[3]) const {
    shade[0] = shade[1] = shade[2] = 0;
    for (int c = 0; c < channels(); ++c) {
      const T g = p == q ? grad[p * channels() + c]
                         : T(0.5) * (grad[p * channels() + c] + grad[q * channels() + c]);
#pragma unroll
      for (int i = 0; i < 3; ++i) shade[i] = MulAdd(g, mesh.colors[index[i] * channels() + c], shade[i]);
    }
  }

  __device__ __forceinline__ T BackgroundShade(int p, int q) const {
    T sum = 0;
    for (int c = 0; c < channels(); ++c) {
      sum = MulAdd(grad[p * channels() + c], background[p * channels() + c], sum);
      sum = MulAdd(grad[q * channels() + c], background[q * channels() + c], sum);
    }
    return T(0.5) * sum;
  }

  // Adds this pixel's side of the boundary towards its neighbour at (dx, dy), and returns
  // whether it has one.
  __device__ __forceinline__ bool AddBoundary(int x, int y, int dx, int dy, int face,
                                              const int (&index)[3], const Surface<T>& surface,
                                              CornerGradients<T>& gradients) const {
    const int p = y * scene.width + x, q = p + dy * scene.width + dx;
    const Ray<T> ray(surface, dx, dy);
    Boundary<T> boundary = Boundary<T>::Silhouette(ray);
    T beyond, other_x = 0, other_y = 0, shade[3];
    const int other_face = scene.Checked(face_ids[q]);
    if (int other_index[3]; other_face != kNoFace && mesh.Indices(other_face, other_index)) {
      const Surface<T> other = SurfaceAt(LoadCorners(mesh, other_index), x + dx, y + dy);
      const Ray<T> other_ray(other, -dx, -dy);
#ifdef NOPRE
      const int common = CommonVertices(index, other_index);
      if (Welded(ray.reach, other_ray.reach, common >= 1, common >= 2)) return false;
#endif
      const BoundarySides<T> sides = Classify(ray, other_ray, face < other_face, [&] {
        return CommonVertices(index, other_index) || ShareAPosition(LoadCorners(mesh, index), LoadCorners(mesh, other_index));
      });
      if (sides.b.owned) return false;
      boundary = sides.a;
      Shades(other_index, p, q, shade);
      beyond = ShadeAtBoundary(other, other_ray, sides.b, shade);
      other_x = other.depth_x, other_y = other.depth_y;
    } else {
      beyond = BackgroundShade(p, q);
    }
    Shades(index, p, q, shade);
    const T jump = ShadeAtBoundary(surface, ray, boundary, shade) - beyond;
    PushBoundary(surface, ray, boundary, jump, other_x, other_y, gradients);
    return true;
  }
};

template <class T>
struct alignas(16) Four {
  T at[4];
};

// A warp's table of terms: a column for each pixel, sorted by face, and a row for each number that
// a face receives. A lane adds along one row.
template <class T, int kRows>
struct Table {
  // Rows are padded so that their 16-byte reads fall in different banks.
  alignas(16) T terms[kRows][kWarp + 4];
  // The corners' vertices in the last column of each face, and -1 elsewhere.
  alignas(16) int vertex[3][kWarp + 4];

  template <class Sums>
  __device__ __forceinline__ void AddRow(int row, int corner, Sums sums, unsigned stride) const {
    T sum = 0;
#pragma unroll(std::is_same_v<Sums, AtomicSums<float>> ? kWarp / 4 : 1)
    for (int first = 0; first < kWarp; first += 4) {
      const auto term = *reinterpret_cast<const Four<T>*>(&terms[row][first]);
      const auto to = *reinterpret_cast<const Four<int>*>(&vertex[corner][first]);
      if ((to.at[0] & to.at[1] & to.at[2] & to.at[3]) < 0) {
        sum += (term.at[0] + term.at[1]) + (term.at[2] + term.at[3]);
        continue;
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        sum += term.at[i];
        if (to.at[i] >= 0 && sum != 0) sums.Add(uint64_t(unsigned(to.at[i])) * stride, sum);
        if (to.at[i] >= 0) sum = 0;
      }
    }
  }
};

// Finds which of a patch's pixels are welded to their neighbours, as most are. Each pixel, and each
// of the ring around the patch, leaves here what its neighbours need to know.
template <class T>
struct Welds {
  static constexpr int kPitch = kPatchWidth + 2, kCells = kPitch * (kPatchHeight + 2);
  Four<int> vertices[kCells];  // -1 without a face.
  T reach[4][kCells];

  __device__ __forceinline__ static int Cell(int x, int y) { return (y + 1) * kPitch + x + 1; }

  // (left, top) is the patch's first pixel.
  template <class Image>
  __device__ __forceinline__ void RecordRing(const Image& image, int left, int top) {
    const int lane = threadIdx.x % kWarp;
    if (lane >= 2 * (kPatchWidth + kPatchHeight)) return;
    const bool beside = lane < 2 * kPatchHeight;
    const int inwards = (beside ? 0 : 2) + lane % 2, along = lane / 2 - (beside ? 0 : kPatchHeight);
    const int outside = lane % 2 ? -1 : beside ? kPatchWidth : kPatchHeight;
    const int cell = beside ? Cell(outside, along) : Cell(along, outside);
    const int x = left + (beside ? outside : along), y = top + (beside ? along : outside);
    int index[3];
    vertices[cell] = {-1, -1, -1};
    if (const int face = image.FaceAt(x, y); face != kNoFace && image.mesh.Indices(face, index)) {
      const Surface<T> surface = image.SurfaceAt(LoadCorners(image.mesh, index), x, y);
      vertices[cell] = {index[0], index[1], index[2]};
      reach[inwards][cell] = Ray<T>(surface, StepX(inwards), StepY(inwards)).reach;
    }
  }

  __device__ __forceinline__ void Record(int cell, const int (&index)[3], const Surface<T>& surface) {
    vertices[cell] = {index[0], index[1], index[2]};
#pragma unroll
    for (int d = 0; d < 4; ++d) reach[d][cell] = Ray<T>(surface, StepX(d), StepY(d)).reach;
  }

  // One bit for each direction.
  __device__ __forceinline__ unsigned WeldedDirections(int cell, const int (&index)[3]) const {
    unsigned welded = 0;
#pragma unroll
    for (int d = 0; d < 4; ++d) {
      const int other = cell + StepY(d) * kPitch + StepX(d);
      const Four<int> theirs = vertices[other];
      const int common = CommonVertices(index, {theirs.at[0], theirs.at[1], theirs.at[2]});
      if (common) welded |= Welded(reach[d][cell], reach[d ^ 1][other], true, common >= 2) << d;
    }
    return welded;
  }
};

// This lane's place when the warp's lanes are grouped by `key`, and whether it ends its group.
__device__ __forceinline__ int RankByKey(int key, bool& is_last) {
  const int lane = threadIdx.x % kWarp;
  const unsigned group = __match_any_sync(kAllLanes, key);
  const int leader = __ffs(group) - 1, size = __popc(group);
  int end = lane == leader ? size : 0;
#pragma unroll
  for (int step = 1; step < kWarp; step *= 2) {
    const int before = __shfl_up_sync(kAllLanes, end, step);
    if (lane >= step) end += before;
  }
  const int from_end = __popc(group >> lane);
  is_last = from_end == 1;
  return __shfl_sync(kAllLanes, end, leader) - from_end;
}

template <class T, int kChannels, class Sums>
__global__ void __launch_bounds__(kWarp* kWarps, sizeof(T) == 4 ? GMINB : 1)
    MeshGradKernel(const __grid_constant__ TiledScene<T> scene, MeshGradients<T> io, Sums vertex_sums,
                   Sums color_sums) {
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  #ifdef ILV
  const auto origin = scene.InterleavedOrigin();
#else
  const auto origin = scene.BlockOrigin();
#endif
  const int x = origin.left + warp * kPatchWidth + lane % kPatchWidth;
  const int y = origin.top + lane / kPatchWidth, p = y * scene.width + x;
  const int64_t first_pixel = origin.image * scene.pixels();
  const Image<T, kChannels> image = {scene, scene.MeshOf(origin.image), io.face_ids + first_pixel,
                                     io.pixels + first_pixel * scene.channels,
                                     scene.background[origin.image]};
  int face = image.FaceAt(x, y);
  if (__all_sync(kAllLanes, face == kNoFace)) return;

  // The first 12 rows are the corners' positions; the rest take the channels a few at a time.
  constexpr int kPositionRows = 12, kChunk = kChannels ? kChannels : 6;
  __shared__ union {
    Welds<T> welds;
    Table<T, kPositionRows + 3 * kChunk> table;
  } shared[kWarps];
  auto& welds = shared[warp].welds;
  auto& table = shared[warp].table;

  const auto differs = [&](bool exists, int q) {
    return face != kNoFace && exists && image.face_ids[q] != face;
  };
  unsigned boundaries = differs(x > 0, p - 1) | differs(x + 1 < scene.width, p + 1) << 1 |
                        differs(y > 0, p - scene.width) << 2 |
                        differs(y + 1 < scene.height, p + scene.width) << 3;
#ifdef NOPRE
  const bool any_boundary = false;
#else
  const bool any_boundary = __any_sync(kAllLanes, boundaries);
#endif
  if (any_boundary) welds.RecordRing(image, origin.left + warp * kPatchWidth, origin.top);

  int index[3] = {-1, -1, -1};
  if (face != kNoFace && !image.mesh.Indices(face, index)) face = kNoFace;
  Surface<T> surface;
  T shade[3];
  if (face != kNoFace) {
    surface = image.SurfaceAt(LoadCorners(image.mesh, index), x, y);
    image.Shades(index, p, p, shade);
  } else {
    boundaries = 0;
  }
  if (any_boundary) {
    const int cell = welds.Cell(lane % kPatchWidth, lane / kPatchWidth);
    welds.vertices[cell] = {-1, -1, -1};
    if (face != kNoFace) welds.Record(cell, index, surface);
    __syncwarp();
    if (boundaries) boundaries &= ~welds.WeldedDirections(cell, index);
    __syncwarp();
  }

  bool is_last;
  const int column = RankByKey(face, is_last);
  const auto interior = face != kNoFace ? InteriorGradient(surface, shade) : CornerGradients<T>();
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    table.vertex[i][column] = is_last && face != kNoFace ? index[i] : -1;
#pragma unroll
    for (int k = 0; k < 4; ++k) table.terms[4 * i + k][column] = interior.of[i][k];
  }
  for (; boundaries; boundaries &= boundaries - 1) {
    const int d = __ffs(boundaries) - 1;
    CornerGradients<T> gradients;
    if (!image.AddBoundary(x, y, StepX(d), StepY(d), face, index, surface, gradients)) continue;
#pragma unroll
    for (int n = 0; n < kPositionRows; ++n) table.terms[n][column] += gradients.of[n / 4][n % 4];
  }

  const Weights<T> weights = face != kNoFace ? Weights<T>::Of(surface.beta) : Weights<T>{};
  const T weight[3] = {1 - weights.b1 - weights.b2, weights.b1, weights.b2};
  const bool is_position = lane < kPositionRows;
  const int corner = is_position ? lane / 4 : (lane - kPositionRows) / kChunk;
  const int component = is_position ? lane % 4 : (lane - kPositionRows) % kChunk;
  int first = 0;
  do {
#pragma unroll
    for (int c = 0; c < kChunk; ++c) {
      const bool exists = face != kNoFace && first + c < image.channels();
      const T g = exists ? image.grad[p * image.channels() + first + c] : 0;
#pragma unroll
      for (int i = 0; i < 3; ++i) table.terms[kPositionRows + i * kChunk + c][column] = weight[i] * g;
    }
    __syncwarp();
    if (is_position ? first == 0 : corner < 3 && first + component < image.channels()) {
      const int64_t stride = is_position ? scene.vertices.stride : scene.colors.stride;
      const Sums sums = is_position ? vertex_sums : color_sums;
      table.AddRow(lane, corner, sums.From(origin.image * stride + first + component),
                   is_position ? 4 : image.channels());
    }
    __syncwarp();
  } while ((first += kChunk) < image.channels());
}

struct Totals {
  unsigned long long *vertices, *colors;

  template <class T>
  Totals(const MeshGradients<T>& io, Arena& arena)
      : vertices(arena.Take<unsigned long long>(io.vertex_elements)),
        colors(arena.Take<unsigned long long>(io.color_elements)) {}
};

}  // namespace
}  // namespace cuda

template <class T>
int64_t MeshGradScratch(const Gpu& gpu, const Scene<T>&, const MeshGradients<T>& io) {
  Arena arena(nullptr);
  if (gpu.deterministic) cuda::Totals(io, arena);
  return arena.bytes();
}

template <class T>
void MeshGrad(const Gpu& gpu, const Scene<T>& whole, const MeshGradients<T>& io) {
  using namespace cuda;
  const TiledScene<T> scene(whole, kPatchWidth * kWarps, kPatchHeight);
  const auto add = [&](auto vertex_sums, auto color_sums) {
    using Sums = decltype(vertex_sums);
    auto kernel = MeshGradKernel<T, 0, Sums>;
    if constexpr (std::is_same_v<Sums, AtomicSums<float>>) {
      WithConstant<1, 3, 4>(scene.channels,
                            [&](auto known) { kernel = MeshGradKernel<T, known.value, Sums>; });
    }
    Launch(gpu, kernel, {scene.tiles, kWarp * kWarps}, scene, io, vertex_sums, color_sums);
  };
  FillBytes(gpu, io.vertices, io.vertex_elements, 0);
  FillBytes(gpu, io.colors, io.color_elements, 0);
  if (!gpu.deterministic) return add(AtomicSums<T>{io.vertices}, AtomicSums<T>{io.colors});

  Arena arena(gpu.scratch);
  const Totals totals(io, arena);
  FillBytes(gpu, totals.vertices, io.vertex_elements, 0);
  FillBytes(gpu, totals.colors, io.color_elements, 0);
  add(PeakSums<T>{io.vertices}, PeakSums<T>{io.colors});
  const auto max_terms = [&](int64_t stride) { return 3 * scene.pixels() * (stride ? 1 : scene.batch); };
  const FixedPointSums<T> vertices(io.vertices, totals.vertices, max_terms(scene.vertices.stride));
  const FixedPointSums<T> colors(io.colors, totals.colors, max_terms(scene.colors.stride));
  add(vertices, colors);
  Finish(gpu, vertices, io.vertex_elements);
  Finish(gpu, colors, io.color_elements);
}

template int64_t MeshGradScratch(const Gpu&, const Scene<float>&, const MeshGradients<float>&);
template int64_t MeshGradScratch(const Gpu&, const Scene<double>&, const MeshGradients<double>&);
template void MeshGrad(const Gpu&, const Scene<float>&, const MeshGradients<float>&);
template void MeshGrad(const Gpu&, const Scene<double>&, const MeshGradients<double>&);

}  // namespace diffops
