// Turns the faces' shares into gradients on the GPU.
#include "tf_ops/antialias/passes.cuh"
#include "tf_ops/rasterise/face_sums.cuh"

namespace diffops {
namespace cuda {
namespace {

template <class T, class Sums>
struct Pusher {
  static constexpr bool kIsBackward = true;
  static constexpr int kPlainThreads = 640, kCutThreads = 512;
  const T* grad;
  MeshSums<Sums> sums;

  struct Room {
    Table<T, true, 4> table;
    ShownFaces shown;
  };

  __device__ __forceinline__ const T* GradOf(const Scene<T>& scene, const Pixel<T>& pixel) const {
    return grad + (pixel.image * scene.pixels() + pixel.in_image) * scene.channels;
  }

  __device__ __forceinline__ T BackgroundShade(const Scene<T>& scene, const Pixel<T>& pixel) const {
    const T* background = scene.background[pixel.image] + int64_t{pixel.in_image} * scene.channels;
    const T* g = GradOf(scene, pixel);
    T shade = 0;
    DIFFOPS_ROLLED
    for (int c = 0; c < scene.channels; ++c) shade = AddBackgroundShade(g[c], background[c], shade);
    return shade;
  }

  __device__ __forceinline__ void Shades(const Scene<T>& scene, const Pixel<T>& pixel,
                                         const int (&index)[3], T (&shade)[3]) const {
    const T* g = GradOf(scene, pixel);
    shade[0] = shade[1] = shade[2] = 0;
    DIFFOPS_ROLLED
    for (int c = 0; c < scene.channels; ++c) {
#pragma unroll
      for (int i = 0; i < 3; ++i) {
        shade[i] =
            MulAdd(g[c], pixel.mesh.colors[int64_t{index[i]} * scene.channels + c], shade[i]);
      }
    }
  }

  // All lanes call it together, some with kNoFace.
  __device__ __forceinline__ void AddFace(const Scene<T>& scene, const Pixel<T>& pixel, int face,
                                          T behind, Room& room) const {
    int index[3] = {};
    T weights[3] = {};
    CornerGradients<T> corners;
    if (face != kNoFace) {
      pixel.mesh.Indices(face, index);
      const Planes<T> planes =
          FaceOnSquare<T, T>(LoadCorners(pixel.mesh, index), pixel.square).planes;
      T shade[3];
      Shades(scene, pixel, index, shade);
      if (const ClippedSquare<T, T> clipped(planes); clipped.share.area > 0) {
        ShareGradient<T> gradient(planes, pixel.square, clipped.share, shade, behind);
        gradient.PushEdges(planes, clipped);
        corners = gradient.corners;
        weights[0] = clipped.share.area * gradient.weights.b0();
        weights[1] = clipped.share.area * gradient.weights.b1;
        weights[2] = clipped.share.area * gradient.weights.b2;
      }
    }
    const int column = room.table.TakeColumn(face, index);
    room.table.SetPositions(column, corners);
    room.table.Flush(column, weights, face != kNoFace ? GradOf(scene, pixel) : nullptr,
                     scene.channels, sums, pixel.image);
  }

  __device__ __forceinline__ void AddPlain(const Scene<T>& scene, const Pixel<T>& pixel, bool,
                                           const Entry<T>* entries, int count, bool closed,
                                           Room& room) const {
    const T behind = count && !closed ? BackgroundShade(scene, pixel) : 0;
    room.shown.Deal(entries, count, [&](int size, int, bool) {
      DIFFOPS_ROLLED
      for (int first = 0; first < size; first += kWarp) {
        const int i = first + threadIdx.x % kWarp, lane = room.shown.lane[min(i, size - 1)];
        AddFace(scene, pixel.OfLane(scene, lane), i < size ? room.shown.face[i] : kNoFace,
                __shfl_sync(kAllLanes, behind, lane), room);
      }
    });
  }

  // In the later kernels, threads add on their own. Which pixels share a warp there differs from
  // run to run, so a sum over the warp would too.
  __device__ __forceinline__ void AddColors(const Scene<T>& scene, const Pixel<T>& pixel,
                                            const int (&index)[3], T area,
                                            Weights<T> shares) const {
    const Sums colors = sums.colors.From(pixel.image * sums.color_stride);
    const T weights[3] = {shares.b0(), shares.b1, shares.b2};
    DIFFOPS_ROLLED
    for (int c = 0; c < scene.channels; ++c) {
      const T g = area * GradOf(scene, pixel)[c];
#pragma unroll
      for (int k = 0; k < 3; ++k)
        colors.Add(int64_t{index[k]} * scene.channels + c, weights[k] * g);
    }
    sums.SpillNowAndThen(pixel.image, index, scene.channels);
  }

  template <int kTier>
  __device__ __forceinline__ void AddCut(const Scene<T>& scene, const DeskFaces<T, kTier>& faces,
                                         bool, bool closed, Cutter<T>& cutter) const {
    const auto& desk = faces.desk;
    const Pixel<T>& pixel = faces.pixel;
    const auto add = [&](int slot, const CornerGradients<T>& gradients) {
      int index[3];
      pixel.mesh.Indices(faces.Id(slot), index);
      sums.AddCorners(pixel.image, index, gradients);
    };
    T behind = 0;
    if (!closed && desk.lane() < faces.count) {
      T area = 0;
      DIFFOPS_ROLLED
      for (int i = 0; i < faces.count; ++i) area += desk.shares[i].area;
      if (UncoveredShare(area, false) > 0) behind = BackgroundShade(scene, pixel);
    }
    DIFFOPS_ROLLED
    for (int i = desk.lane(); i < faces.count; i += desk.kLanes) {
      const Share<T> share = desk.shares[i];
      if (!(share.area > 0)) continue;
      int index[3];
      pixel.mesh.Indices(faces.Id(i), index);
      T shade[3];
      Shades(scene, pixel, index, shade);
      const Planes<T>& planes = faces.PlanesOf(i);
      ShareGradient<T> gradient(planes, pixel.square, share, shade, behind);
      AddColors(scene, pixel, index, share.area, gradient.weights);
      cutter.PushSides(faces, i, planes, pixel.square, desk.outcomes[i], gradient, add);
      add(i, gradient.corners);
    }
  }

  // As PushScanLine takes them.
  struct ScannedFaces {
    const Pusher& pusher;
    const Scene<T>& scene;
    const Pixel<T>& pixel;

    __device__ __forceinline__ ScannedFace<T> Load(int id) const {
      ScannedFace<T> face = {};
      face.exists = id != kNoFace;
      if (face.exists) {
        pixel.mesh.Indices(id, face.index);
        face.planes = FaceOnSquare<T, T>(CornersOf(face), pixel.square).planes;
        pusher.Shades(scene, pixel, face.index, face.shade);
      } else {
        face.shade[0] = pusher.BackgroundShade(scene, pixel);
      }
      return face;
    }

    __device__ __forceinline__ Corners<T> CornersOf(const ScannedFace<T>& face) const {
      return LoadCorners(pixel.mesh, face.index);
    }

    __device__ __forceinline__ void Add(const ScannedFace<T>& face, const Share<T>& share,
                                        const CornerGradients<T>& gradients) const {
      pusher.sums.AddCorners(pixel.image, face.index, gradients);
      pusher.AddColors(scene, pixel, face.index, share.area,
                       face.planes.WeightsAt(share.x, share.y));
    }
  };

  __device__ __forceinline__ void AddScanned(const Scene<T>& scene, const Pixel<T>& pixel,
                                             const Stretch<T>& stretch, bool) const {
    const ScannedFaces faces = {*this, scene, pixel};
    PushScanLine(stretch.lines, stretch.line, stretch.shown, stretch.begin, stretch.end,
                 pixel.square, faces,
                 BaseShade(stretch.lines, stretch.all, stretch.farthest, faces));
  }
};

}  // namespace
}  // namespace cuda

template <class T>
int64_t AntialiasScratch(const Gpu& gpu, const Scene<T>& scene, const MeshOutputs<T>* io) {
  Arena arena(nullptr);
  cuda::Work<T>(scene, arena);
  if (io) cuda::Totals(gpu, scene, *io, arena);
  return arena.bytes();
}

template <class T>
void AntialiasGrad(const Gpu& gpu, const Scene<T>& scene, const T* grad, const MeshOutputs<T>& io) {
  using namespace cuda;
  Arena arena(gpu.scratch);
  const Work<T> work(scene, arena);
  // Most pixels add to a vertex a few times. Scanned ones, and the few that surround it, may do so
  // thousands of times.
  const int64_t max_terms = 1024 * scene.pixels() + (1 << 22);
  SumToMesh(gpu, scene, io, Totals(gpu, scene, io, arena), max_terms, [&](auto sums) {
    RunPasses(gpu, scene, work, Pusher<T, decltype(sums.colors)>{grad, sums});
  });
}

template int64_t AntialiasScratch(const Gpu&, const Scene<float>&, const MeshOutputs<float>*);
template int64_t AntialiasScratch(const Gpu&, const Scene<double>&, const MeshOutputs<double>*);
template void AntialiasGrad(const Gpu&, const Scene<float>&, const float*,
                            const MeshOutputs<float>&);
template void AntialiasGrad(const Gpu&, const Scene<double>&, const double*,
                            const MeshOutputs<double>&);

}  // namespace diffops
