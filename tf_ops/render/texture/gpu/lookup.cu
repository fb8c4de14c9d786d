// Nearest, bilinear or trilinear lookups and their gradient to the points on the GPU, for every
// call of `texture` and `cube_texture` but those in colors.cuh. Both gather from global memory in
// full precision, with a lane for every four channels.
#include "tf_ops/render/texture/gpu/colors.cuh"
#include "tf_ops/render/texture/gpu/points.cuh"
#include "tf_ops/render/texture/gpu/pyramid.cuh"

namespace diffops::render::texture {
namespace {

// Writes three numbers for each lane of a warp, whose points are consecutive, in coalesced stores.
template <class T>
__device__ __forceinline__ void StoreThrees(bool exists, T a, T b, T c, T* own) {
  __shared__ T buffers[kThreads / kWarp][3 * kWarp];
  T* buffer = buffers[threadIdx.x / kWarp];
  const int lane = threadIdx.x % kWarp, count = __popc(__ballot_sync(kAllLanes, exists));
  buffer[3 * lane] = a, buffer[3 * lane + 1] = b, buffer[3 * lane + 2] = c;
  T* first = reinterpret_cast<T*>(__shfl_sync(kAllLanes, reinterpret_cast<uint64_t>(own), 0));
  __syncwarp();
#pragma unroll
  for (int i = lane; i < lane + 3 * kWarp; i += kWarp) {
    if (i < 3 * count) __stcs(first + i, buffer[i]);
  }
}

// Filtered colours, of three or four channels, that repeat or clamp have kernels of their own. With
// half the registers, twice as many loads are in flight.
enum Texels { kAnyTexels, kLinearColors, kMipmapColors };

// Puts constants in the place of what kTexels settles.
template <Texels kTexels, class T>
__device__ __forceinline__ Method<T> Settle(const Lookups<T>& lookups, LaunchPlan& plan,
                                            Pyramid<const T>& pyramid) {
  Method<T> method = {lookups.filter, lookups.wrap, lookups.has_derivatives,
                      lookups.max_anisotropy};
  if constexpr (kTexels != kAnyTexels) {
    plan.lanes_log = 0, pyramid.pitch = 4;
    method.filter = kTexels == kMipmapColors ? Filter::kMipmap : Filter::kLinear;
    method.wrap = lookups.wrap == Wrap::kRepeat ? Wrap::kRepeat : Wrap::kClamp;
  }
  return method;
}

template <class T, Kind kKind, int kPart, Texels kTexels>
__global__ void __launch_bounds__(kThreads, 1)
    TextureKernel(const __grid_constant__ Lookups<T> lookups, LaunchPlan plan,
                  Pyramid<const T> pyramid, T* __restrict__ output) {
  const Method<T> method = Settle<kTexels>(lookups, plan, pyramid);
  AwaitPreviousKernel();
  Thread<T, kKind> thread(lookups, plan);
  const Point<T> point = thread.Load(lookups, method);
  const Footprint<T>& footprint = point.footprint;
  const int reach = thread.Reach(point);
  output += thread.in_batch * lookups.channels;
#pragma unroll 1
  for (int c = thread.lane * kPart; c < (kTexels ? 1 : lookups.channels);
       c += thread.lanes * kPart) {
    Part<T, kPart> sum = {};
    for (int tap = -reach; tap <= reach && point.valid; ++tap) {
      const auto taps = [&](T coarser) {
        return thread.template TapsOf<kPart>(lookups, pyramid, point.QuadOf(method, coarser, tap),
                                             point.Slot(coarser));
      };
      if (method.filter == Filter::kNearest) {
        if (const auto one = taps(0); !one.missing) sum = one.Load(0, c);
        continue;
      }
      Blend<T> fine[kPart], coarse[kPart];
      taps(0).Read(c, fine);
      // Without a branch, both levels' loads go out together.
      if (kTexels == kMipmapColors || footprint.blend > 0)
        taps(footprint.blend > 0).Read(c, coarse);
#pragma unroll
      for (int i = 0; i < kPart; ++i) {
        T value = fine[i].value;
        if (footprint.blend > 0) value = MulAdd(footprint.blend, coarse[i].value - value, value);
        sum.at[i] = reach ? MulAdd(footprint.TapWeight(tap), value, sum.at[i]) : value;
      }
    }
#pragma unroll
    for (int i = 0; thread.is_bad && i < kPart; ++i) sum.at[i] = NAN;
    if constexpr (kPart == 4) {
      if (lookups.channels == 3)
        return StoreThrees(thread.exists, sum.at[0], sum.at[1], sum.at[2], output);
    }
    if (!thread.exists) continue;
    if (kTexels || lookups.channels % kPart == 0) {
      *reinterpret_cast<Part<T, kPart>*>(output + c) = sum;
    } else {
#pragma unroll
      for (int i = 0; i < kPart; ++i) {
        if (c + i < lookups.channels) output[c + i] = sum.at[i];
      }
    }
  }
}

template <class T, Kind kKind, int kPart, Texels kTexels>
__global__ void __launch_bounds__(kThreads, kTexels&& kKind == Kind::kPlain ? 4 : 1)
    PointsGradKernel(const __grid_constant__ Lookups<T> lookups, LaunchPlan plan,
                     Pyramid<const T> pyramid, const T* __restrict__ grad, PointGradients<T> out) {
  const Method<T> method = Settle<kTexels>(lookups, plan, pyramid);
  AwaitPreviousKernel();
  Thread<T, kKind> thread(lookups, plan);
  const Point<T> point = thread.Load(lookups, method);
  const int reach = thread.Reach(point);
  PointGradient<T> gradient;
#pragma unroll 1
  for (int c = thread.lane * kPart; c < (kTexels ? 1 : lookups.channels);
       c += thread.lanes * kPart) {
    const Part<T, kPart> g = thread.template GradAt<kPart>(grad, lookups.channels, c);
    if (g.IsZero()) continue;  // As at every pixel that shows the background.
    for (int tap = -reach; tap <= reach && point.valid && method.filter != Filter::kNearest;
         ++tap) {
#pragma unroll
      for (int coarser = 0; coarser < 2; ++coarser) {
        if (coarser && !point.footprint.has_slope) continue;
        const Quad<T> quad = point.QuadOf(method, coarser, tap);
        Blend<T> blends[kPart], dot = {};
        thread.template TapsOf<kPart>(lookups, pyramid, quad, point.Slot(coarser)).Read(c, blends);
#pragma unroll
        for (int i = 0; i < kPart; ++i) {
          dot.value += g.at[i] * blends[i].value, dot.rightwards += g.at[i] * blends[i].rightwards;
          dot.upwards += g.at[i] * blends[i].upwards;
        }
        gradient.Add(point, quad, coarser, tap, dot);
      }
    }
  }
#pragma unroll 1
  for (int step = 1; step < thread.lanes; step *= 2) {
    const auto add = [&](T& sum) { sum += __shfl_xor_sync(kAllLanes, sum, step); };
    add(gradient.to_uv[0]), add(gradient.to_uv[1]), add(gradient.to.level);
    if (kKind == Kind::kFlat)
      add(gradient.to.taps), add(gradient.to.stride[0]), add(gradient.to.stride[1]);
  }
  PointValues<T> total = gradient.Total(method, point);
  if (thread.is_bad) total.at[0] = total.at[1] = NAN;
  const int64_t p = thread.in_batch;
  const auto &across = total.derivatives[0], &down = total.derivatives[1];
  if (kKind == Kind::kCube && thread.lanes == 1) {
    StoreThrees(thread.exists, total.at[0], total.at[1], total.at[2], out.at + 3 * p);
  }
  if (!thread.exists || thread.lane) return;
  if (lookups.has_bias) out.bias[p] = total.bias;
  if constexpr (kKind == Kind::kCube) {
#pragma unroll
    for (int k = 0; k < 3; ++k) {
      if (thread.lanes > 1) out.at[3 * p + k] = total.at[k];
      if (lookups.has_derivatives)
        out.derivatives[6 * p + k] = across[k], out.derivatives[6 * p + 3 + k] = down[k];
    }
  } else {
    reinterpret_cast<Part<T, 2>*>(out.at)[p] = {total.at[0], total.at[1]};
    if (!lookups.has_derivatives) return;
    reinterpret_cast<Four<T>*>(out.derivatives)[p] = {across[0], across[1], down[0], down[1]};
  }
}

// Builds the pyramid, and calls launch(kind, part, texels, LaunchPlan, pyramid).
template <class T, class Launcher>
void WithPyramid(const Gpu& gpu, const Lookups<T>& lookups, const T* image, Launcher launch) {
  Arena arena(gpu.scratch);
  const PyramidScratch<T> pyramid(lookups, const_cast<T*>(image), arena);
  pyramid.Build(gpu, lookups, image);
  WithKind(lookups, [&](auto kind) {
    WithPartSize<T>(pyramid.pitch, [&](auto part) {
      const bool colors =
          pyramid.pitch == 4 && (lookups.wrap == Wrap::kRepeat || lookups.wrap == Wrap::kClamp);
      const auto with = [&](auto texels) {
        launch(kind, part, texels, LaunchPlan(lookups, part > 1 || lookups.channels < 4 ? 4 : 2),
               Pyramid<const T>{pyramid.base, pyramid.upper, pyramid.pitch});
      };
      if constexpr (part.value == 4 && kind.value != Kind::kFlat) {
        if (colors && lookups.filter == Filter::kLinear)
          return with(std::integral_constant<Texels, kLinearColors>());
        if (colors && lookups.filter == Filter::kMipmap)
          return with(std::integral_constant<Texels, kMipmapColors>());
      }
      with(std::integral_constant<Texels, kAnyTexels>());
    });
  });
}

}  // namespace

template <class T>
int64_t TextureScratch(const Gpu&, const Lookups<T>& lookups) {
  Arena arena(nullptr);
  PyramidScratch<T>(lookups, nullptr, arena);
  return arena.bytes();
}

template <class T>
void Texture(const Gpu& gpu, const Lookups<T>& lookups, const T* image, T* output) {
  WithPyramid(gpu, lookups, image,
              [&](auto kind, auto part, auto texels, LaunchPlan plan, auto pyramid) {
                if constexpr (kind.value == Kind::kPlain && texels.value != kAnyTexels) {
                  LookUpColors(gpu, lookups, pyramid, output);
                } else {
                  LaunchDependent(gpu, TextureKernel<T, kind.value, part.value, texels.value>,
                                  {plan.blocks, kThreads}, lookups, plan, pyramid, output);
                }
              });
}

template <class T>
void TexturePointsGrad(const Gpu& gpu, const Lookups<T>& lookups, const T* image, const T* grad,
                       PointGradients<T> out) {
  WithPyramid(gpu, lookups, image,
              [&](auto kind, auto part, auto texels, LaunchPlan plan, auto pyramid) {
                LaunchDependent(gpu, PointsGradKernel<T, kind.value, part.value, texels.value>,
                                {plan.blocks, kThreads}, lookups, plan, pyramid, grad, out);
              });
}

DIFFOPS_INSTANTIATE_LOOKUPS(Gpu, float)
DIFFOPS_INSTANTIATE_LOOKUPS(Gpu, double)

}  // namespace diffops::render::texture
