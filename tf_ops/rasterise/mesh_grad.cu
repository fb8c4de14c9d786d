// The gradient to vertices and colours on the GPU. A thread takes one pixel and finds all that
// moves its own face: the interior, and its side of the four boundaries.
#include "tf_ops/rasterise/boundaries.cuh"
#include "tf_ops/rasterise/face_sums.cuh"

namespace diffops {
namespace cuda {
namespace {

// kChannels are those of the incoming gradient, or 0 if they are not known at compile time.
template <class T, Source kSource, int kChannels, class Sums>
__global__ void __launch_bounds__(kWarp* kWarps, sizeof(T) == 4 ? 6 : 1)
    MeshGradKernel(const __grid_constant__ TiledScene<T> scene, MeshGradients<T> io,
                   MeshSums<Sums> sums) {
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  // Blocks that run together take different images, or their atomics would queue for a few
  // vertices.
  const auto origin = scene.InterleavedOrigin();
  const int x = origin.left + warp * kPatchWidth + lane % kPatchWidth;
  const int y = origin.top + lane / kPatchWidth, p = y * scene.width + x;
  const int64_t first_pixel = origin.image * scene.pixels();
  const Image<T, kSource, kChannels> image = {
      scene,
      scene.MeshOf(origin.image),
      io.face_ids + first_pixel,
      io.pixels + first_pixel * (kChannels ? kChannels : scene.channels),
      io.depths + (kSource == Source::kFragments ? first_pixel : 0),
      scene.background[origin.image]};
  int face = image.FaceAt(x, y);
  if (__all_sync(kAllLanes, face == kNoFace)) return;

  constexpr bool kHasColors = kSource == Source::kColors;
  __shared__ union {
    Welds<T> welds;
    Table<T, true, !kHasColors ? 0 : kChannels ? kChannels : 6> table;
  } shared[kWarps];
  auto& welds = shared[warp].welds;
  auto& table = shared[warp].table;

  const auto differs = [&](bool exists, int q, bool vertical) {
    return face != kNoFace && exists && image.face_ids[q] != face &&
           (kHasColors || io.Counts(first_pixel + p, first_pixel + q, vertical));
  };
  unsigned boundaries = 0;
  if (kHasColors || (kSource != Source::kSlopes && io.edges)) {
    boundaries = differs(x > 0, p - 1, false) | differs(x + 1 < scene.width, p + 1, false) << 1 |
                 differs(y > 0, p - scene.width, true) << 2 |
                 differs(y + 1 < scene.height, p + scene.width, true) << 3;
  }
  const bool any_boundary = __any_sync(kAllLanes, boundaries);
  if (kSource == Source::kShaded && !any_boundary) return;
  if (any_boundary) welds.RecordRing(image, origin.left + warp * kPatchWidth, origin.top);

  int index[3] = {-1, -1, -1};
  if (face != kNoFace && !image.mesh.Indices(face, index)) face = kNoFace;
  Surface<T> surface = {};
  typename decltype(image)::FragmentGrad grad = {};
  if (face != kNoFace) {
    surface = scene.SurfaceAt(LoadCorners(image.mesh, index), x, y);
    grad = image.GradAt(p, index);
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
  if (kSource == Source::kShaded && !__any_sync(kAllLanes, boundaries)) return;

  const int column = table.TakeColumn(face, index);
  table.SetPositions(column,
                     face != kNoFace ? image.Interior(surface, grad) : CornerGradients<T>());
  for (; boundaries; boundaries &= boundaries - 1) {
    const int d = __ffs(boundaries) - 1;
    CornerGradients<T> gradients;
    if (image.AddBoundary(x, y, StepX(d), StepY(d), face, index, surface, gradients)) {
      table.AddPositions(column, gradients);
    }
  }
  const Weights<T> weights = face != kNoFace ? Weights<T>::Of(surface.beta) : Weights<T>{0, 0};
  table.Flush(column, {weights.b0(), weights.b1, weights.b2},
              face != kNoFace ? image.grad + p * image.channels() : nullptr, image.channels(), sums,
              origin.image);
}

template <class T, Source kSource, int kChannels, class Sums>
void Add(const Gpu& gpu, const Scene<T>& whole, const MeshGradients<T>& io, MeshSums<Sums> sums) {
  const TiledScene<T> scene(whole, kPatchWidth * kWarps, kPatchHeight);
  Launch(gpu, MeshGradKernel<T, kSource, kChannels, Sums>, {scene.tiles, kWarp * kWarps}, scene, io,
         sums);
}

}  // namespace
}  // namespace cuda

template <class T>
int64_t MeshGradScratch(const Gpu& gpu, const Scene<T>&, const MeshOutputs<T>& io) {
  Arena arena(nullptr);
  cuda::Totals(gpu, io, arena);
  return arena.bytes();
}

template <class T>
void MeshGrad(const Gpu& gpu, const Scene<T>& scene, const MeshGradients<T>& io) {
  using namespace cuda;
  Arena arena(gpu.scratch);
  SumToMesh(gpu, scene, io, Totals(gpu, io, arena), 3 * scene.pixels(), [&](auto sums) {
    if (io.source == Source::kFragments) return Add<T, Source::kFragments, 3>(gpu, scene, io, sums);
    if (io.source == Source::kSlopes) return Add<T, Source::kSlopes, 6>(gpu, scene, io, sums);
    if (io.source == Source::kShaded) return Add<T, Source::kShaded, 0>(gpu, scene, io, sums);
    if constexpr (decltype(sums)::kQuick) {
      WithConstant<1, 3, 4>(scene.channels, [&](auto known) {
        Add<T, Source::kColors, known.value>(gpu, scene, io, sums);
      });
    } else {
      Add<T, Source::kColors, 0>(gpu, scene, io, sums);
    }
  });
}

template int64_t MeshGradScratch(const Gpu&, const Scene<float>&, const MeshOutputs<float>&);
template int64_t MeshGradScratch(const Gpu&, const Scene<double>&, const MeshOutputs<double>&);
template void MeshGrad(const Gpu&, const Scene<float>&, const MeshGradients<float>&);
template void MeshGrad(const Gpu&, const Scene<double>&, const MeshGradients<double>&);

}  // namespace diffops
