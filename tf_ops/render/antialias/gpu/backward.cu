// The exact gradient of antialiased pixels on the GPU, for every call with `antialias=True`. The
// kernels of passes.cuh find each face's share of each pixel again, and this integrates over its
// area and along its sides.
#include "tf_ops/render/antialias/gpu/passes.cuh"
#include "tf_ops/render/common/gpu/face_reduction.cuh"

namespace diffops::render::antialias {
namespace {

template <class T, class Sums>
struct BackwardSink {
  static constexpr bool kIsBackward = true;
  static constexpr int kListThreads = 640, kClipThreads = 512;
  const T* grad;
  MeshSums<Sums> sums;

  struct WarpStorage {
    FaceReduction<T, true, 4> reduction;
    ShownFaces shown;
  };

  __device__ __forceinline__ const T* GradOf(const Scene<T>& scene, const Pixel<T>& pixel) const {
    return grad + (pixel.image * scene.pixels() + pixel.in_image) * scene.channels;
  }

  __device__ __forceinline__ T BackgroundLoss(const Scene<T>& scene, const Pixel<T>& pixel) const {
    const T* background = scene.background[pixel.image] + int64_t{pixel.in_image} * scene.channels;
    const T* g = GradOf(scene, pixel);
    T loss = 0;
    DIFFOPS_NO_UNROLL
    for (int c = 0; c < scene.channels; ++c) loss = AddBackgroundLoss(g[c], background[c], loss);
    return loss;
  }

  __device__ __forceinline__ void CornerLosses(const Scene<T>& scene, const Pixel<T>& pixel,
                                               const int (&index)[3], T (&loss)[3]) const {
    const T* g = GradOf(scene, pixel);
    loss[0] = loss[1] = loss[2] = 0;
    DIFFOPS_NO_UNROLL
    for (int c = 0; c < scene.channels; ++c) {
#pragma unroll
      for (int i = 0; i < 3; ++i) {
        loss[i] = MulAdd(g[c], pixel.mesh.colors[int64_t{index[i]} * scene.channels + c], loss[i]);
      }
    }
  }

  // All lanes call it together, some with kNoFace.
  __device__ __forceinline__ void AddFace(const Scene<T>& scene, const Pixel<T>& pixel, int face,
                                          T behind, WarpStorage& storage) const {
    int index[3] = {};
    T weights[3] = {};
    CornerGradients<T> corners;
    if (face != kNoFace) {
      pixel.mesh.Indices(face, index);
      const Planes<T> planes =
          FaceOnSquare<T, T>(LoadCorners(pixel.mesh, index), pixel.square).planes;
      T loss[3];
      CornerLosses(scene, pixel, index, loss);
      if (const ClippedSquare<T, T> clipped(planes); clipped.share.area > 0) {
        ShareGradient<T> gradient(planes, pixel.square, clipped.share, loss, behind);
        gradient.PushEdges(planes, clipped);
        corners = gradient.corners;
        weights[0] = clipped.share.area * gradient.weights.b0();
        weights[1] = clipped.share.area * gradient.weights.b1;
        weights[2] = clipped.share.area * gradient.weights.b2;
      }
    }
    const int column = storage.reduction.TakeColumn(face, index);
    storage.reduction.SetPositions(column, corners);
    storage.reduction.Flush(column, weights, face != kNoFace ? GradOf(scene, pixel) : nullptr,
                            scene.channels, sums, pixel.image);
  }

  __device__ __forceinline__ void AddUnoccluded(const Scene<T>& scene, const Pixel<T>& pixel, bool,
                                                const ListEntry<T>* entries, int count, bool closed,
                                                WarpStorage& storage) const {
    const T behind = count && !closed ? BackgroundLoss(scene, pixel) : 0;
    storage.shown.Distribute(entries, count, [&](int size, int, bool) {
      DIFFOPS_NO_UNROLL
      for (int first = 0; first < size; first += kWarp) {
        const int i = first + threadIdx.x % kWarp, lane = storage.shown.lane[min(i, size - 1)];
        AddFace(scene, pixel.OfLane(scene, lane), i < size ? storage.shown.face[i] : kNoFace,
                __shfl_sync(kAllLanes, behind, lane), storage);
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
    DIFFOPS_NO_UNROLL
    for (int c = 0; c < scene.channels; ++c) {
      const T g = area * GradOf(scene, pixel)[c];
#pragma unroll
      for (int k = 0; k < 3; ++k)
        colors.Add(int64_t{index[k]} * scene.channels + c, weights[k] * g);
    }
    sums.SometimesTakeSubtotals(pixel.image, index, scene.channels);
  }

  template <int kSizeClass>
  __device__ __forceinline__ void AddClipped(const Scene<T>& scene,
                                             const SharedFaces<T, kSizeClass>& faces, bool,
                                             bool closed, Clipper<T>& clipper) const {
    const auto& shared = faces.shared;
    const Pixel<T>& pixel = faces.pixel;
    const auto add = [&](int slot, const CornerGradients<T>& gradients) {
      int index[3];
      pixel.mesh.Indices(faces.Id(slot), index);
      sums.AddCorners(pixel.image, index, gradients);
    };
    T behind = 0;
    if (!closed && shared.lane() < faces.count) {
      T area = 0;
      DIFFOPS_NO_UNROLL
      for (int i = 0; i < faces.count; ++i) area += shared.shares[i].area;
      if (UncoveredShare(area, false) > 0) behind = BackgroundLoss(scene, pixel);
    }
    DIFFOPS_NO_UNROLL
    for (int i = shared.lane(); i < faces.count; i += shared.kLanes) {
      const Share<T> share = shared.shares[i];
      if (!(share.area > 0)) continue;
      int index[3];
      pixel.mesh.Indices(faces.Id(i), index);
      T loss[3];
      CornerLosses(scene, pixel, index, loss);
      const Planes<T>& planes = faces.PlanesOf(i);
      ShareGradient<T> gradient(planes, pixel.square, share, loss, behind);
      AddColors(scene, pixel, index, share.area, gradient.weights);
      clipper.PushSides(faces, i, planes, pixel.square, shared.outcomes[i], gradient, add);
      add(i, gradient.corners);
    }
  }

  struct ScannedRun : Run<T> {
    int face, index[3];
  };

  __device__ __forceinline__ ScannedRun LoadRun(const Scene<T>& scene, const Pixel<T>& pixel,
                                                int face) const {
    ScannedRun run = {};
    run.face = face, run.has_face = face != kNoFace;
    if (run.has_face) {
      pixel.mesh.Indices(face, run.index);
      run.planes = FaceOnSquare<T, T>(LoadCorners(pixel.mesh, run.index), pixel.square).planes;
      CornerLosses(scene, pixel, run.index, run.loss);
    } else {
      run.loss[0] = run.loss[1] = run.loss[2] = BackgroundLoss(scene, pixel);
    }
    return run;
  }

  __device__ __forceinline__ void AddScanned(const Scene<T>& scene, const Pixel<T>& pixel,
                                             const SampleRange<T>& range, bool) const {
    const ScanLine<T> line = range.lines[range.line];
    const T base = LoadRun(scene, pixel, range.all[range.farthest])
                       .LossAt(range.lines[range.farthest / kLineSamples].At(
                           T(range.farthest % kLineSamples)));
    const auto add = [&](const Stretch<T>& stretch) {
      ScannedRun run = LoadRun(scene, pixel, range.shown[stretch.begin]);
      CornerGradients<T> own;
      ForEachRun(range.shown, stretch.begin, stretch.stop(), [&](int first, int last) {
        const bool has_next = last + 1 < stretch.stop();
        const ScannedRun next = has_next ? LoadRun(scene, pixel, range.shown[last + 1]) : run;
        run.first = first, run.last = last;
        const RunGradient<T, T> gradient(line, stretch, pixel.square, run);
        CornerGradients<T> theirs;
        if (run.has_face) gradient.PushInside(base, own);
        const auto share_a_position = [&] {
          return ShareAPosition(LoadCorners(pixel.mesh, run.index),
                                LoadCorners(pixel.mesh, next.index));
        };
        gradient.PushStep(next, has_next, run.face < next.face, share_a_position, own, theirs);
        if (run.has_face) {
          sums.AddCorners(pixel.image, run.index, own);
          const Share<T> share = line.ShareOf(first, Min(last, stretch.end - 1));
          AddColors(scene, pixel, run.index, stretch.spans_pixel ? share.area : 0,
                    run.planes.WeightsAt(share.x, share.y));
        }
        run = next, own = theirs;
      });
    };
    ForEachStretch(range.lines, range.line, range.begin, range.end, range.has_next_level, add);
  }
};

}  // namespace

template <class T>
int64_t AntialiasScratch(const Gpu& gpu, const Scene<T>& scene, const MeshOutputs<T>* io) {
  Arena arena(nullptr);
  Workspace<T>(scene, arena);
  if (io) SumsScratch(gpu, scene, *io, arena);
  return arena.bytes();
}

template <class T>
void AntialiasGrad(const Gpu& gpu, const Scene<T>& scene, const T* grad, const MeshOutputs<T>& io) {
  Arena arena(gpu.scratch);
  const Workspace<T> workspace(scene, arena);
  // Most pixels add to a vertex a few times. Scanned ones, and the few that surround it, may do so
  // thousands of times.
  const int64_t max_terms = 1024 * scene.pixels() + (1 << 22);
  SumToMesh(gpu, scene, io, SumsScratch(gpu, scene, io, arena), max_terms, [&](auto sums) {
    RunPasses(gpu, scene, workspace, BackwardSink<T, decltype(sums.colors)>{grad, sums});
  });
}

template int64_t AntialiasScratch(const Gpu&, const Scene<float>&, const MeshOutputs<float>*);
template int64_t AntialiasScratch(const Gpu&, const Scene<double>&, const MeshOutputs<double>*);
template void AntialiasGrad(const Gpu&, const Scene<float>&, const float*,
                            const MeshOutputs<float>&);
template void AntialiasGrad(const Gpu&, const Scene<double>&, const double*,
                            const MeshOutputs<double>&);

}  // namespace diffops::render::antialias
