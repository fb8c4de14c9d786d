// Barycentric interpolation and its gradient on the CPU, for every call of `interpolate`. It works
// on runs of samples that show one face, and a vector holds channels of one sample.
#include "tf_ops/core/cpu/simd.h"

#include "tf_ops/render/common/cpu/partial_sums.h"
#include "tf_ops/render/stages/interpolate.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/render/stages/cpu/interpolate.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/render/common/cpu/face_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::render::stages::HWY_NAMESPACE {
using namespace render::HWY_NAMESPACE;
namespace {

// Calls body(first, end, face id) for each run of samples in [begin, end) that show one face. Long
// runs are divided, since sums over them would drift.
template <class Body>
DIFFOPS_INLINE void ForEachRun(const FaceId* ids, int shift, int64_t begin, int64_t end,
                               Body body) {
  for (int64_t first = begin, last; first < end; first = last) {
    const FaceId id = ids[first >> shift];
    const int64_t stop = std::min(first + 1024, end);
    for (last = first + 1; last < stop && ids[last >> shift] == id;) ++last;
    body(first, last, id);
  }
}

// kChannels is 0 if it is not known at compile time.
template <int kChannels, class T>
void InterpolateSamples(const Scene<T>& scene, const Samples<T>& samples, int64_t image,
                        int64_t begin, int64_t end, T* __restrict output) {
  const int64_t channels = kChannels ? kChannels : scene.channels;
  const Mesh<T> mesh = scene.MeshOf(image);
  const T *weights = samples.weights[image], *background = scene.background[image];
  const auto fill = [&](int64_t first, int64_t last, FaceId id) HWY_ATTR {
    int index[3];
    if (id >= 0 && id < scene.face_count && mesh.Indices(id, index)) {
      const T *c0 = mesh.colors + index[0] * channels, *c1 = mesh.colors + index[1] * channels,
              *c2 = mesh.colors + index[2] * channels;
      for (int64_t p = first; p < last; ++p) {
        const T b[3] = {weights[3 * p], weights[3 * p + 1], weights[3 * p + 2]};
        for (int c = 0; c < channels; ++c) output[p * channels + c] = Weigh(b, c0[c], c1[c], c2[c]);
      }
    } else if (id < 0 && background) {
      std::copy(background + first * channels, background + last * channels,
                output + first * channels);
    } else {
      if (id >= scene.face_count) {
        Refuse("`faces` must have a row for every face of the fragments, got ", scene.face_count,
               " rows and face id ", id, ".");
      }
      std::fill(output + first * channels, output + last * channels, T(0));
    }
  };
  ForEachRun(samples.face_ids[image], samples.shift, begin, end, fill);
}

template <class T>
void InterpolateImages(const Cpu& cpu, const Scene<T>& scene, const Samples<T>& samples,
                       T* output) {
  auto interpolate = InterpolateSamples<0, T>;
  WithConstant<1, 2, 3, 4>(scene.channels,
                           [&](auto known) { interpolate = InterpolateSamples<known, T>; });
  const int64_t size = scene.pixels();
  cpu.ParallelRanges(scene.batch * size, 65536 / scene.channels, [&](int64_t at, int64_t end) {
    for (int64_t image = at / size; image * size < end; ++image) {
      interpolate(scene, samples, image, std::max<int64_t>(at - image * size, 0),
                  std::min(end - image * size, size), output + image * size * scene.channels);
    }
  });
}

template <int kChannels, class T>
void AddSamples(const Scene<T>& scene, const Samples<T>& samples, int64_t image, int64_t begin,
                int64_t end, const T* __restrict grad, TaskSums<T>& task,
                T* __restrict grad_weights) {
  const int64_t channels = kChannels ? kChannels : scene.channels;
  const Mesh<T> mesh = scene.MeshOf(image);
  const T* weights = samples.weights[image];
  T* const sums = task.colors;
  const auto add = [&](int64_t first, int64_t last, FaceId id) HWY_ATTR {
    int index[3];
    if (scene.Checked(id) == kNoFace || !mesh.Indices(id, index)) {
      if (grad_weights) std::fill(grad_weights + 3 * first, grad_weights + 3 * last, T(0));
      return;
    }
    T in_run[3][kChannels ? kChannels : 1] = {};  // A few channels are summed in registers.
    for (int64_t p = first; p < last; ++p) {
      const T* g = grad + p * channels;
      DIFFOPS_UNROLL
      for (int i = 0; i < 3; ++i) {
        T* __restrict to = kChannels ? in_run[i] : sums + index[i] * channels;
        const T weight = weights[3 * p + i];
        if (grad_weights) {
          grad_weights[3 * p + i] = DotChannels(g, mesh.colors + index[i] * channels, channels);
        }
        if (samples.skips_attributes) continue;
        for (int c = 0; c < channels; ++c) to[c] += weight * g[c];
      }
    }
    if (samples.skips_attributes) return;
    for (int i = 0; i < 3; ++i) {
      for (int c = 0; c < kChannels; ++c) sums[index[i] * channels + c] += in_run[i][c];
    }
    task.Added(last - first, [&](int64_t, int corner) { return index[corner]; });
  };
  ForEachRun(samples.face_ids[image], samples.shift, begin, end, add);
}

template <class T>
void InterpolateGradOfImages(const Cpu& cpu, const Scene<T>& scene, const Samples<T>& samples,
                             const T* grad, const MeshOutputs<T>& io, T* grad_weights) {
  auto add = AddSamples<0, T>;
  WithConstant<1, 2, 3, 4>(scene.channels, [&](auto known) { add = AddSamples<known, T>; });
  Arena arena(cpu.scratch);
  const PartialSums<T> sums(scene, io, arena);
  sums.Run(cpu, [&](int64_t image, int part, TaskSums<T>& task) {
    const int64_t start = image * scene.pixels();
    sums.ForEachBand(part, scene.height, [&](int64_t begin, int64_t end) {
      add(scene, samples, image, begin * scene.width, end * scene.width,
          grad + start * scene.channels, task, grad_weights ? grad_weights + 3 * start : nullptr);
    });
  });
}

}  // namespace
}  // namespace diffops::render::stages::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops::render::stages {

template <class T>
void Interpolate(const Cpu& cpu, const Scene<T>& scene, const Samples<T>& samples, T* output) {
  RefuseIndicesPastTheEnd(scene);
  DIFFOPS_DISPATCH(InterpolateImages<T>)(cpu, scene, samples, output);
}

template <class T>
void InterpolateGrad(const Cpu& cpu, const Scene<T>& scene, const Samples<T>& samples,
                     const T* grad, const MeshOutputs<T>& io, T* grad_weights) {
  DIFFOPS_DISPATCH(InterpolateGradOfImages<T>)(cpu, scene, samples, grad, io, grad_weights);
}

template void Interpolate(const Cpu&, const Scene<float>&, const Samples<float>&, float*);
template void Interpolate(const Cpu&, const Scene<double>&, const Samples<double>&, double*);
template void InterpolateGrad(const Cpu&, const Scene<float>&, const Samples<float>&, const float*,
                              const MeshOutputs<float>&, float*);
template void InterpolateGrad(const Cpu&, const Scene<double>&, const Samples<double>&,
                              const double*, const MeshOutputs<double>&, double*);

}  // namespace diffops::render::stages
#endif
