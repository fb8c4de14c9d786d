// The gradient to vertices and colours on the GPU, for every call without antialiasing: the exact
// interior term, and an image-space estimate at boundaries (docs/rasterise-gradient.md).
//
// In the first kernel a thread takes one pixel, and finds what moves its own face: the interior,
// and its half of each step that stays on one surface. It marks the other steps, which are few but
// need twice the registers. In the second kernel a thread takes one of those.
#include "tf_ops/core/gpu/scan.cuh"
#include "tf_ops/render/common/gpu/face_reduction.cuh"
#include "tf_ops/render/rasterise/gpu/neighbours.cuh"

namespace diffops::render::rasterise {
namespace {

// For each warp of the first kernel and each direction, a mask of the lanes whose steps are
// boundaries.
using BoundaryMasks = Four<unsigned>;

// kChannels are those of the incoming gradient, or 0 if they are not known at compile time.
template <class T, Source kSource, int kChannels, class Sums>
__global__ void __launch_bounds__(kWarp* kWarps, sizeof(T) == 4 ? 7 : 1)
    MeshGradKernel(const __grid_constant__ TiledScene<T> scene,
                   const __grid_constant__ MeshGradients<T> io,
                   const __grid_constant__ MeshSums<Sums> sums, BoundaryMasks* masks) {
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  // Blocks that run together take different images, or their atomics would queue for a few
  // vertices.
  const auto origin = scene.InterleavedOrigin();
  const int x = origin.left + warp * kWarpTileWidth + lane % kWarpTileWidth;
  const int y = origin.top + lane / kWarpTileWidth, p = y * scene.width + x;
  const Image<T, kSource, kChannels> image = {scene, io, origin.image};
  const int face = image.FaceAt(x, y);
  if (masks) masks += int64_t{blockIdx.x} * kWarps + warp;
  if (masks && lane == 0) *masks = {};
  if (__all_sync(kAllLanes, face == kNoFace)) return;

  constexpr bool kHasColors = kSource == Source::kColors;
  __shared__ union {
    Neighbours<T, kSource, kChannels> neighbours;
    FaceReduction<T, true, !kHasColors ? 0 : kChannels ? kChannels : 6> reduction;
  } shared[kWarps];
  auto& neighbours = shared[warp].neighbours;
  auto& reduction = shared[warp].reduction;

  // A face that fills the tile and the halo around it is wide.
  bool has_steps = false;
  if (kHasColors || (kSource != Source::kSlopes && io.edges)) {
    const bool inner = x > 0 && y > 0 && x + 1 < scene.width && y + 1 < scene.height;
    const auto differs = [&](int q) { return image.face_ids[q] != face; };
    has_steps =
        __any_sync(kAllLanes, !inner || (differs(p - 1) | differs(p + 1) |
                                         differs(p - scene.width) | differs(p + scene.width)));
    has_steps |= kSource == Source::kShaded && io.all_thin;
  }
  if (kSource == Source::kShaded && !has_steps) return;
  if (has_steps) neighbours.RecordHalo(image, origin.left + warp * kWarpTileWidth, origin.top);

  const ShownFace<T> own = image.Load(face, x, y);
  const bool has_face = own.face != kNoFace;
  CornerGradients<T> gradients;
  if constexpr (kSource == Source::kSlopes) {
    const T* g = image.grad + p * image.channels();
    if (has_face) gradients = SlopesGradient(own.surface, {g[0], g[1], g[2]}, {g[3], g[4], g[5]});
  } else {
    FragmentGrad<T> grad = {};
    if (has_face) grad = image.GradAt(p, own.index);
    PixelGradient<kSource, T> gradient(own.surface, grad);
    if (has_steps) {
      const unsigned left = neighbours.AddSteps(image, x, y, own, gradient);
      const auto lanes = [&](int direction) {
        return __ballot_sync(kAllLanes, left >> direction & 1);
      };
      const BoundaryMasks found = {lanes(0), lanes(1), lanes(2), lanes(3)};
      if (lane == 0) *masks = found;
      if (has_face) gradients = gradient.Total();
    } else if (has_face) {
      gradients = gradient.template Total<false>();
    }
  }

  const int column = reduction.TakeColumn(own.face, own.index);
  reduction.SetPositions(column, gradients);
  const Weights<T> weights = has_face ? Weights<T>::Of(own.surface.beta) : Weights<T>{0, 0};
  reduction.Flush(column, {weights.b0(), weights.b1, weights.b2},
                  has_face ? image.grad + p * image.channels() : nullptr, image.channels(), sums,
                  origin.image);
}

constexpr int kBoundaryThreads = 128;

// A block takes the masks of kWarp warps, one in each lane, and divides their steps among its
// threads.
template <class T, Source kSource, int kChannels, class Sums>
__global__ void __launch_bounds__(kBoundaryThreads)
    BoundariesKernel(const __grid_constant__ TiledScene<T> scene,
                     const __grid_constant__ MeshGradients<T> io,
                     const __grid_constant__ MeshSums<Sums> sums, const BoundaryMasks* masks) {
  __shared__ uint16_t steps[kWarp * kDirections * kWarp];  // Each is a warp, direction and lane.
  __shared__ int counts[kDirections];
  const int lane = threadIdx.x % kWarp, direction = threadIdx.x / kWarp;
  const int64_t first_warp = int64_t{blockIdx.x} * kWarp;
  unsigned own =
      first_warp + lane < scene.tiles * kWarps ? masks[first_warp + lane].at[direction] : 0;
  if (!__syncthreads_or(own)) return;
  const int through = WarpInclusiveSum(__popc(own));
  if (lane == kWarp - 1) counts[direction] = through;
  __syncthreads();
  int at = through - __popc(own), total = 0;
#pragma unroll
  for (int d = 0; d < kDirections; ++d) at += d < direction ? counts[d] : 0, total += counts[d];
  for (; own; own &= own - 1)
    steps[at++] = (lane * kDirections + direction) * kWarp + __ffs(own) - 1;
  __syncthreads();

#pragma unroll 1
  for (int i = threadIdx.x; i < total; i += kBoundaryThreads) {
    const unsigned step = steps[i], pixel = step % kWarp, warp = step / (kWarp * kDirections);
    const auto origin = scene.InterleavedOrigin((first_warp + warp) / kWarps);
    const int x = origin.left + warp % kWarps * kWarpTileWidth + pixel % kWarpTileWidth;
    const int y = origin.top + pixel / kWarpTileWidth;
    const Image<T, kSource, kChannels> image = {scene, io, origin.image};
    const ShownFace<T> shown = image.Load(image.FaceAt(x, y), x, y);
    CornerGradients<T> gradients;
    if (!image.AddBoundary(x, y, step / kWarp % kDirections, shown, gradients)) continue;
    sums.AddCorners(origin.image, shown.index, gradients);
    sums.SometimesTakeSubtotals(origin.image, shown.index, 0);
  }
}

template <class T>
struct Pass {
  TiledScene<T> scene;
  SumsScratch scratch;
  BoundaryMasks* masks;

  Pass(const Gpu& gpu, const Scene<T>& whole, const MeshOutputs<T>& io, Arena& arena)
      : scene(whole, kWarpTileWidth * kWarps, kWarpTileHeight),
        scratch(gpu, whole, io, arena),
        masks(arena.Take<BoundaryMasks>(scene.tiles * kWarps)) {}

  template <Source kSource, int kChannels, class Sums>
  void Add(const Gpu& gpu, const MeshGradients<T>& io, MeshSums<Sums> sums) const {
    Launch(gpu, MeshGradKernel<T, kSource, kChannels, Sums>, {scene.tiles, kWarp * kWarps}, scene,
           io, sums, io.edges ? masks : nullptr);
    if constexpr (kSource != Source::kSlopes) {
      Launch(gpu, BoundariesKernel<T, kSource, kChannels, Sums>,
             {io.edges ? CeilDiv(scene.tiles * kWarps, kWarp) : 0, kBoundaryThreads}, scene, io,
             sums, static_cast<const BoundaryMasks*>(masks));
    }
  }
};

}  // namespace

template <class T>
int64_t MeshGradScratch(const Gpu& gpu, const Scene<T>& scene, const MeshOutputs<T>& io) {
  Arena arena(nullptr);
  Pass<T>(gpu, scene, io, arena);
  return arena.bytes();
}

template <class T>
void MeshGrad(const Gpu& gpu, const Scene<T>& scene, const MeshGradients<T>& io) {
  Arena arena(gpu.scratch);
  const Pass<T> pass(gpu, scene, io, arena);
  SumToMesh(gpu, scene, io, pass.scratch, 3 * (1 + kDirections) * scene.pixels(), [&](auto sums) {
    switch (io.source) {
      case Source::kFragments:
        return pass.template Add<Source::kFragments, 3>(gpu, io, sums);
      case Source::kSlopes:
        return pass.template Add<Source::kSlopes, 6>(gpu, io, sums);
      case Source::kShaded:
        return pass.template Add<Source::kShaded, 0>(gpu, io, sums);
      case Source::kColors:
        if constexpr (decltype(sums)::kIsFloatAtomic) {
          WithConstant<1, 3, 4>(scene.channels, [&](auto known) {
            pass.template Add<Source::kColors, known.value>(gpu, io, sums);
          });
        } else {
          pass.template Add<Source::kColors, 0>(gpu, io, sums);
        }
    }
  });
}

template int64_t MeshGradScratch(const Gpu&, const Scene<float>&, const MeshOutputs<float>&);
template int64_t MeshGradScratch(const Gpu&, const Scene<double>&, const MeshOutputs<double>&);
template void MeshGrad(const Gpu&, const Scene<float>&, const MeshGradients<float>&);
template void MeshGrad(const Gpu&, const Scene<double>&, const MeshGradients<double>&);

}  // namespace diffops::render::rasterise
