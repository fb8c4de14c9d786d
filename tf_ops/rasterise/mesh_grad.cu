// The gradient to vertices and colours on the GPU. A thread takes one pixel and finds all that
// moves its own face: the interior, and its side of the four steps.
#include "tf_ops/rasterise/face_sums.cuh"
#include "tf_ops/rasterise/neighbours.cuh"

namespace diffops {
namespace cuda {
namespace {

// kChannels are those of the incoming gradient, or 0 if they are not known at compile time.
template <class T, Source kSource, int kChannels, class Sums>
__global__ void __launch_bounds__(kWarp* kWarps, sizeof(T) == 4 ? 6 : 1)
    MeshGradKernel(const __grid_constant__ TiledScene<T> scene,
                   const __grid_constant__ MeshGradients<T> io,
                   const __grid_constant__ MeshSums<Sums> sums) {
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  // Blocks that run together take different images, or their atomics would queue for a few
  // vertices.
  const auto origin = scene.InterleavedOrigin();
  const int x = origin.left + warp * kPatchWidth + lane % kPatchWidth;
  const int y = origin.top + lane / kPatchWidth, p = y * scene.width + x;
  const Image<T, kSource, kChannels> image = {scene, io, origin.image};
  const int face = image.FaceAt(x, y);
  if (__all_sync(kAllLanes, face == kNoFace)) return;

  constexpr bool kHasColors = kSource == Source::kColors;
  __shared__ union {
    Neighbours<T, kSource, kChannels> neighbours;
    Table<T, true, !kHasColors ? 0 : kChannels ? kChannels : 6> table;
  } shared[kWarps];
  auto& neighbours = shared[warp].neighbours;
  auto& table = shared[warp].table;

  // A face that fills the patch and the ring around it is wide.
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
  if (has_steps) neighbours.RecordRing(image, origin.left + warp * kPatchWidth, origin.top);

  const ShownFace<T> own = image.Load(face, x, y);
  const bool has_face = own.face != kNoFace;
  CornerGradients<T> gradients;
  unsigned boundaries = 0;
  if constexpr (kSource == Source::kSlopes) {
    const T* g = image.grad + p * image.channels();
    if (has_face) gradients = SlopesGradient(own.surface, {g[0], g[1], g[2]}, {g[3], g[4], g[5]});
  } else {
    FragmentGrad<T> grad = {};
    if (has_face) grad = image.GradAt(p, own.index);
    PixelGradient<kSource, T> gradient(own.surface, grad);
    if (has_steps) {
      boundaries = neighbours.AddSteps(image, x, y, own, gradient);
      if (has_face) gradients = gradient.Total();
    } else if (has_face) {
      gradients = gradient.template Total<false>();
    }
  }

  const int column = table.TakeColumn(own.face, own.index);
  table.SetPositions(column, gradients);
  if constexpr (kSource != Source::kSlopes) {
    for (; boundaries; boundaries &= boundaries - 1) {
      CornerGradients<T> moved;
      if (image.AddBoundary(x, y, __ffs(boundaries) - 1, own, moved)) {
        table.AddPositions(column, moved);
      }
    }
  }
  const Weights<T> weights = has_face ? Weights<T>::Of(own.surface.beta) : Weights<T>{0, 0};
  table.Flush(column, {weights.b0(), weights.b1, weights.b2},
              has_face ? image.grad + p * image.channels() : nullptr, image.channels(), sums,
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
int64_t MeshGradScratch(const Gpu& gpu, const Scene<T>& scene, const MeshOutputs<T>& io) {
  Arena arena(nullptr);
  cuda::Totals(gpu, scene, io, arena);
  return arena.bytes();
}

template <class T>
void MeshGrad(const Gpu& gpu, const Scene<T>& scene, const MeshGradients<T>& io) {
  using namespace cuda;
  Arena arena(gpu.scratch);
  SumToMesh(gpu, scene, io, Totals(gpu, scene, io, arena), 3 * scene.pixels(), [&](auto sums) {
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
