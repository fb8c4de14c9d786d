// Nearest, bilinear or trilinear lookups and their gradient to the points on the GPU, for every
// call of `texture`. Both gather from global memory in full precision, with a lane for every four
// channels.
#include "tf_ops/render/texture/gpu/points.cuh"
#include "tf_ops/render/texture/gpu/pyramid.cuh"

namespace diffops::render::texture {
namespace {

template <class T>
__global__ void __launch_bounds__(kThreads)
    TextureKernel(const __grid_constant__ Lookups<T> lookups, LaunchPlan plan,
                  Pyramid<const T> pyramid, T* __restrict__ output) {
  const Thread<T> thread(lookups, plan);
  if (!thread.exists) return;
  const Point<T> point = thread.Load(lookups);
  const bool blends = point.blend > 0;
  const Taps<T> fine(point.QuadOf(lookups, false), lookups.channels);
  const Taps<T> coarse = blends ? Taps<T>(point.QuadOf(lookups, true), lookups.channels) : fine;
  const T* __restrict__ below = pyramid.Level(lookups, thread.image, point.level);
  const T* __restrict__ above = pyramid.Level(lookups, thread.image, int(point.level) + blends);
  output += thread.in_batch * lookups.channels;
  for (int c = thread.first_channel; c < lookups.channels; c += thread.channel_step) {
    T value =
        lookups.filter == Filter::kNearest ? below[fine.at[0][0] + c] : fine.Read(below + c).value;
    if (blends) value = MulAdd(point.blend, coarse.Read(above + c).value - value, value);
    output[c] = point.valid ? value : 0;
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    UvGradKernel(const __grid_constant__ Lookups<T> lookups, LaunchPlan plan,
                 Pyramid<const T> pyramid, const T* __restrict__ grad, T* grad_uv,
                 T* grad_derivatives) {
  const Thread<T> thread(lookups, plan);
  const Point<T> point = thread.Load(lookups);
  const int levels = !point.valid || lookups.filter == Filter::kNearest ? 0
                     : point.blend > 0                                  ? 2
                                                                        : 1;
  T sums[3] = {};  // To u, to v and to the blend.
  for (int coarser = 0; coarser < levels; ++coarser) {
    const Quad<T> quad = point.QuadOf(lookups, coarser);
    const Taps<T> taps(quad, lookups.channels);
    const T* level = pyramid.Level(lookups, thread.image, int(point.level) + coarser);
    const T weight = coarser ? point.blend : 1 - point.blend;
    for (int c = thread.first_channel; c < lookups.channels; c += thread.channel_step) {
      const T g = grad[thread.in_batch * lookups.channels + c];
      const auto [value, rightwards, upwards] = taps.Read(level + c);
      sums[0] += g * rightwards * (weight * quad.width);
      sums[1] += g * upwards * (weight * quad.height);
      if (levels == 2) sums[2] += coarser ? g * value : -g * value;
    }
  }
  for (int step = 1; step < thread.channel_step; step *= 2) {
#pragma unroll
    for (T& sum : sums) sum += __shfl_xor_sync(kAllLanes, sum, step);
  }
  if (!thread.exists || thread.first_channel) return;
  grad_uv[2 * thread.in_batch] = sums[0], grad_uv[2 * thread.in_batch + 1] = sums[1];
  if (lookups.filter != Filter::kMipmap) return;
  Four<T> four;
#pragma unroll
  for (int n = 0; n < 4; ++n) four.at[n] = sums[2] * point.level_slope[n / 2][n % 2];
  reinterpret_cast<Four<T>*>(grad_derivatives)[thread.in_batch] = four;
}

template <class T>
Pyramid<const T> BuildPyramid(const Gpu& gpu, const Lookups<T>& lookups, const T* image) {
  const Pyramid<T> pyramid = {const_cast<T*>(image), static_cast<T*>(gpu.scratch)};
  for (int level = 1; level < lookups.levels.count; ++level) {
    RunLevel<true>(gpu, lookups, level, pyramid);
  }
  return {image, pyramid.upper};
}

}  // namespace

template <class T>
void Texture(const Gpu& gpu, const Lookups<T>& lookups, const T* image, T* output) {
  const LaunchPlan plan(lookups);
  Launch(gpu, TextureKernel<T>, {plan.blocks, kThreads}, lookups, plan,
         BuildPyramid(gpu, lookups, image), output);
}

template <class T>
void TextureUvGrad(const Gpu& gpu, const Lookups<T>& lookups, const T* image, const T* grad,
                   T* grad_uv, T* grad_derivatives) {
  const LaunchPlan plan(lookups);
  Launch(gpu, UvGradKernel<T>, {plan.blocks, kThreads}, lookups, plan,
         BuildPyramid(gpu, lookups, image), grad, grad_uv, grad_derivatives);
}

DIFFOPS_INSTANTIATE_LOOKUPS(Gpu, float)
DIFFOPS_INSTANTIATE_LOOKUPS(Gpu, double)

}  // namespace diffops::render::texture
