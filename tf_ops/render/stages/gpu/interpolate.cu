// Barycentric interpolation and its gradient on the GPU, for every call of `interpolate`. The
// forward pass is a gather. The backward pass reduces a warp's samples by face, and scatters the
// sums with atomics.
#include "tf_ops/render/common/gpu/face_reduction.cuh"
#include "tf_ops/render/stages/interpolate.h"

namespace diffops::render::stages {
namespace {

constexpr int kThreads = 256;
constexpr int kUncovered = -1, kPadding = -2, kInvalid = -3;  // In place of a first vertex.

// A lane looks up one sample, and passes it to whichever lanes write its channels. kChannels is 0
// if it is not known at compile time.
template <class T, int kChannels>
__global__ void __launch_bounds__(kThreads)
    InterpolateKernel(Scene<T> scene, Samples<T> samples, FastDivmod blocks_per_image,
                      FastDivmod by_channels, T* __restrict__ output) {
  const int lane = threadIdx.x % kWarp, channels = kChannels ? kChannels : scene.channels;
  int image = blockIdx.x;
  const int start = blocks_per_image.Divmod(image) * kThreads + threadIdx.x - lane;
  const int count = min(kWarp, int(scene.pixels()) - start);
  const Mesh<T> mesh = scene.MeshOf(image);
  int index[3] = {kUncovered, 0, 0};
  T weights[3] = {};
  const FaceId id = lane < count ? samples.face_ids[image][(start + lane) >> samples.shift] : -1;
  if (id >= 0) {
#pragma unroll
    for (int i = 0; i < 3; ++i) weights[i] = samples.weights[image][3 * (start + lane) + i];
    if (id >= scene.face_count || !mesh.Indices(id, index)) {
      index[0] = id >= scene.face_count || mesh.IsPastTheEnd(id) ? kInvalid : kPadding;
    }
  }
  const int64_t first = int64_t{start} * channels;
  output += image * scene.pixels() * channels + first;
#pragma unroll(kChannels ? kChannels : 2)
  for (int round = 0; round < channels; ++round) {
    const int at = round * kWarp + lane;
    int sample = kChannels ? at / channels : at;
    const int channel = kChannels ? at % channels : by_channels.Divmod(sample);
    int vertex[3];
    T weight[3];
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      vertex[i] = __shfl_sync(kAllLanes, index[i], sample);
      weight[i] = __shfl_sync(kAllLanes, weights[i], sample);
    }
    const auto of = [&](int i) {
      return __ldg(mesh.colors + uint64_t(unsigned(vertex[i])) * unsigned(channels) + channel);
    };
    if (sample >= count) continue;
    output[at] = vertex[0] >= 0 ? Weigh(weight, of(0), of(1), of(2))
                 : vertex[0] == kUncovered && scene.background.data
                     ? __ldg(scene.background[image] + first + at)
                 : vertex[0] == kInvalid ? T(NAN)
                                         : 0;
  }
}

template <class T, int kChannels, class Sums>
__global__ void __launch_bounds__(kWarp* kWarps)
    InterpolateGradKernel(TiledScene<T> scene, Samples<T> samples, const T* __restrict__ grad,
                          MeshSums<Sums> sums, T* __restrict__ grad_weights) {
  __shared__ FaceReduction<T, false, kChannels ? kChannels : 10> reductions[kWarps];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int channels = kChannels ? kChannels : scene.channels;
  const auto origin = scene.InterleavedOrigin();
  const int x = origin.left + warp * kWarpTileWidth + lane % kWarpTileWidth;
  const int y = origin.top + lane / kWarpTileWidth, p = y * scene.width + x;
  const bool inside = x < scene.width && y < scene.height;
  const int64_t in_batch = origin.image * scene.pixels() + p;
  const Mesh<T> mesh = scene.MeshOf(origin.image);
  int face = inside ? scene.Checked(samples.face_ids[origin.image][p >> samples.shift]) : kNoFace;
  int index[3] = {};
  if (face != kNoFace && !mesh.Indices(face, index)) face = kNoFace;
  grad = face != kNoFace ? grad + in_batch * channels : nullptr;
  T weights[3] = {}, to_weights[3] = {};
  if (grad) {
#pragma unroll
    for (int i = 0; i < 3 && !samples.skips_attributes; ++i)
      weights[i] = samples.weights[origin.image][3 * p + i];
    for (int c = 0; grad_weights && c < channels; ++c) {
#pragma unroll
      for (int i = 0; i < 3; ++i) {
        to_weights[i] =
            MulAdd(grad[c], mesh.colors[int64_t{index[i]} * channels + c], to_weights[i]);
      }
    }
  }
  // The lanes of a row write consecutive numbers.
#pragma unroll
  for (int round = 0; round < 3; ++round) {
    const int at = round * kWarpTileWidth + lane % kWarpTileWidth;
    T value = 0;
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const T theirs = __shfl_sync(kAllLanes, to_weights[i], at / 3, kWarpTileWidth);
      if (at % 3 == i) value = theirs;
    }
    if (grad_weights && x - lane % kWarpTileWidth + at / 3 < scene.width && y < scene.height) {
      grad_weights[3 * (in_batch - lane % kWarpTileWidth) + at] = value;
    }
  }
  if (samples.skips_attributes || __all_sync(kAllLanes, face == kNoFace)) return;
  auto& reduction = reductions[warp];
  reduction.Flush(reduction.TakeColumn(face, index), weights, grad, channels, sums, origin.image);
}

}  // namespace

template <class T>
void Interpolate(const Gpu& gpu, const Scene<T>& scene, const Samples<T>& samples, T* output) {
  auto kernel = InterpolateKernel<T, 0>;
  if constexpr (std::is_same_v<T, float>) {
    WithConstant<1, 2, 3, 4>(scene.channels,
                             [&](auto known) { kernel = InterpolateKernel<T, known.value>; });
  }
  const int64_t blocks = CeilDiv(scene.pixels(), kThreads);
  Launch(gpu, kernel, {scene.batch * blocks, kThreads}, scene, samples, FastDivmod(blocks),
         FastDivmod(scene.channels), output);
}

template <class T>
void InterpolateGrad(const Gpu& gpu, const Scene<T>& whole, const Samples<T>& samples,
                     const T* grad, const MeshOutputs<T>& io, T* grad_weights) {
  const TiledScene<T> scene(whole, kWarpTileWidth * kWarps, kWarpTileHeight);
  Arena arena(gpu.scratch);
  SumToMesh(gpu, whole, io, SumsScratch(gpu, whole, io, arena), 3 * scene.pixels(), [&](auto sums) {
    using Sums = decltype(sums.colors);
    auto kernel = InterpolateGradKernel<T, 0, Sums>;
    if constexpr (decltype(sums)::kIsFloatAtomic) {
      WithConstant<1, 2, 3, 4>(scene.channels, [&](auto known) {
        kernel = InterpolateGradKernel<T, known.value, Sums>;
      });
    }
    Launch(gpu, kernel, {scene.tiles, kWarp * kWarps}, scene, samples, grad, sums, grad_weights);
  });
}

template void Interpolate(const Gpu&, const Scene<float>&, const Samples<float>&, float*);
template void Interpolate(const Gpu&, const Scene<double>&, const Samples<double>&, double*);
template void InterpolateGrad(const Gpu&, const Scene<float>&, const Samples<float>&, const float*,
                              const MeshOutputs<float>&, float*);
template void InterpolateGrad(const Gpu&, const Scene<double>&, const Samples<double>&,
                              const double*, const MeshOutputs<double>&, double*);

}  // namespace diffops::render::stages
