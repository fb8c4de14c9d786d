// The gradient to vertices and colours on the GPU. A thread takes one pixel and finds all that
// moves its own face: the interior, and its side of the four boundaries.
#include "tf_ops/rasterise/boundaries.cuh"
#include "tf_ops/rasterise/face_sums.cuh"

namespace diffops {
namespace cuda {
namespace {

template <class T, int kChannels, class Sums>
__global__ void __launch_bounds__(kWarp* kWarps, sizeof(T) == 4 ? 6 : 1)
    MeshGradKernel(const __grid_constant__ TiledScene<T> scene, MeshGradients<T> io,
                   Sums vertex_sums, Sums color_sums) {
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  // Blocks that run together take different images, or their atomics would queue for a few
  // vertices.
  const auto origin = scene.InterleavedOrigin();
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
  const bool any_boundary = __any_sync(kAllLanes, boundaries);
  if (any_boundary) welds.RecordRing(image, origin.left + warp * kPatchWidth, origin.top);

  int index[3] = {-1, -1, -1};
  if (face != kNoFace && !image.mesh.Indices(face, index)) face = kNoFace;
  Surface<T> surface = {};
  T shade[3] = {};
  if (face != kNoFace) {
    surface = image.SurfaceAt(LoadCorners(image.mesh, index), x, y);
    image.Shades(index, p, p, shade);
  } else {
    boundaries = 0;
  }
  if (any_boundary) {
    const int cell = welds.Cell(lane % kPatchWidth, lane / kPatchWidth);
    welds.vertices[cell] = {-1, -1, -1, 0};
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

  const Weights<T> weights = face != kNoFace ? Weights<T>::Of(surface.beta) : Weights<T>{0, 0};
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
      for (int i = 0; i < 3; ++i)
        table.terms[kPositionRows + i * kChunk + c][column] = weight[i] * g;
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
  const auto max_terms = [&](int64_t stride) {
    return 3 * scene.pixels() * (stride ? 1 : scene.batch);
  };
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
