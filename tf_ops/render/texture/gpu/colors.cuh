// The usual lookup on the GPU: float32 colours of three or four channels, from a flat texture that
// repeats or clamps, filtered bilinearly or trilinearly. A block takes a tile of points, which
// share more texels than a row's do, and finds those texels in integers.
#pragma once

#include "tf_ops/render/texture/gpu/points.cuh"

namespace diffops::render::texture {

// A warp takes kColorSteps rows of its block's tile.
constexpr int kColorSteps = 2, kStepRows = kThreads / kWarp, kBlockRows = kColorSteps * kStepRows;

// How a launch divides each image into tiles, and where each level starts.
struct ColorPlan {
  int width;
  int64_t blocks;
  FastDivmod across, down;
  struct {
    const float4* first;
    int64_t stride;  // From one image's texture to the next.
  } levels[CeilLog2(kMaxTextureSide) + 1];

  ColorPlan(const Lookups<float>& lookups, Pyramid<const float> pyramid) {
    const auto tiles = [&](int64_t width) {
      return CeilDiv(width, kWarp) * CeilDiv(CeilDiv(lookups.points, width), kBlockRows);
    };
    // Images that would leave many threads idle are cut into rows of another width.
    const bool fits = lookups.width > 0 && lookups.width < INT32_MAX / 4 / kBlockRows &&
                      2 * tiles(lookups.width) <= 3 * tiles(kWarp);
    width = fits ? lookups.width : kWarp, blocks = lookups.batch * tiles(width);
    across = FastDivmod(CeilDiv(width, kWarp));
    down = FastDivmod(tiles(width) / across.value());
    for (int level = 0; level < lookups.levels.count(); ++level) {
      levels[level] = {reinterpret_cast<const float4*>(pyramid.Level(lookups, 0, level)),
                       lookups.Start(1, level) - lookups.Start(0, level)};
    }
  }
};

// As Point::QuadOf and Taps. `uv` is between 0 and 1.
template <bool kRepeats, int kChannels>
__device__ __forceinline__ void ReadColor(const float4* texels, int width, int height,
                                          const float (&uv)[2], float (&color)[kChannels]) {
  unsigned at[2][2];
  float weight[2];
#pragma unroll
  for (int axis = 0; axis < 2; ++axis) {
    const int side = axis ? height : width;
    const float place = MulAdd(uv[axis], float(side), -0.5f);
    const int first = __float2int_rd(place);
    weight[axis] = place - first;
    at[axis][0] = kRepeats ? min(unsigned(first), side - 1u) : max(first, 0);
    at[axis][1] = first + 1 < side ? first + 1 : kRepeats ? 0 : first;
  }
  Four<float> quad[4];
#pragma unroll
  for (int n = 0; n < 4; ++n) {
    const float4 texel = *(texels + ((height - 1 - at[1][n / 2]) * width + at[0][n % 2]));
    quad[n] = {texel.x, texel.y, texel.z, texel.w};
  }
#pragma unroll
  for (int c = 0; c < kChannels; ++c) {
    float corners[4] = {quad[0].at[c], quad[1].at[c], quad[2].at[c], quad[3].at[c]};
    color[c] = Bilinear<float>(corners, weight[0], weight[1], 0, 0, 0).value;
  }
}

template <int kChannels, bool kMipmap, bool kRepeats>
__global__ void __launch_bounds__(kThreads, 5)
    ColorsKernel(const __grid_constant__ Lookups<float> lookups,
                 const __grid_constant__ ColorPlan plan, float* __restrict__ output) {
  const int lane = threadIdx.x % kWarp, row = threadIdx.x / kWarp;
  int image = blockIdx.x;
  const int left = plan.across.Divmod(image) * kWarp;
  const int64_t top = int64_t{plan.down.Divmod(image)} * kBlockRows * plan.width;
  const int rest = Min<int64_t>(lookups.points - top, INT32_MAX);
  const auto* uvs = reinterpret_cast<const float2*>(lookups.at[image]) + top;
  const auto* derivatives = reinterpret_cast<const float4*>(lookups.derivatives[image]) + top;
  output += (image * lookups.points + top) * kChannels;
  AwaitPreviousKernel();

  int starts[kColorSteps], lengths[kColorSteps];  // Of the warp's rows.
  PointValues<float> given[kColorSteps] = {};
#pragma unroll
  for (int step = 0; step < kColorSteps; ++step) {
    starts[step] = (row + step * kStepRows) * plan.width + left;
    lengths[step] = max(min(plan.width - left, rest - starts[step]), 0);
    const unsigned point = lane < lengths[step] ? starts[step] + lane : 0;
    const float2 uv = __ldcs(uvs + point);
    given[step].at[0] = uv.x, given[step].at[1] = uv.y;
    if (kMipmap && lookups.has_derivatives) {
      const float4 four = __ldcs(derivatives + point);
      auto& [across, down] = given[step].derivatives;
      across[0] = four.x, across[1] = four.y, down[0] = four.z, down[1] = four.w;
    }
    if (kMipmap && lookups.has_bias) given[step].bias = lookups.bias[image][top + point];
  }

  const Levels& levels = lookups.levels;
  const Method<float> method = {kMipmap ? Filter::kMipmap : Filter::kLinear, lookups.wrap,
                                lookups.has_derivatives, 1};
#pragma unroll
  for (int step = 0; step < kColorSteps; ++step) {
    const Point<float> point(method, Kind::kPlain, given[step], true, levels.base_width,
                             levels.base_height, levels.count() - 1, 0);
    const auto wrap = [](float t) { return kRepeats ? t - Floor(t) : __saturatef(t); };
    const float uv[2] = {wrap(point.uv[0]), wrap(point.uv[1])}, blend = point.footprint.blend;
    const auto read = [&](int level, float (&color)[kChannels]) {
      const auto [first, stride] = plan.levels[level];
      const float4* texels = first + image * stride;
      asm volatile("" : "+l"(texels));  // Otherwise the compiler adds these up for each texel.
      __builtin_assume(__isGlobal(texels));
      ReadColor<kRepeats>(texels, levels.width(level), levels.height(level), uv, color);
    };
    const int level = kMipmap ? point.footprint.level : 0;
    float color[kChannels], coarse[kChannels];
    read(level, color);
    if (kMipmap) read(level + (blend > 0), coarse);
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      if (kMipmap && blend > 0) color[c] = MulAdd(blend, coarse[c] - color[c], color[c]);
      if (!point.valid) color[c] = 0;
    }

    float* run = output + int64_t{starts[step]} * kChannels;
    if constexpr (kChannels == 4) {
      if (lane < lengths[step])
        __stcs(reinterpret_cast<float4*>(run) + lane, {color[0], color[1], color[2], color[3]});
    } else {
      // Through shared memory, so that each store fills whole sectors.
      __shared__ float buffers[kColorSteps][3 * kThreads];
      float* buffer = buffers[step] + 3 * (threadIdx.x - lane);
#pragma unroll
      for (int c = 0; c < 3; ++c) buffer[3 * lane + c] = color[c];
      __syncwarp();
#pragma unroll
      for (int n = 0; n < 3; ++n) {
        const int i = lane + n * kWarp;
        if (i < 3 * lengths[step]) __stcs(run + i, buffer[i]);
      }
    }
  }
}

inline void LookUpColors(const Gpu& gpu, const Lookups<float>& lookups,
                         Pyramid<const float> pyramid, float* output) {
  const ColorPlan plan(lookups, pyramid);
  WithConstant<3, 4>(lookups.channels, [&](auto channels) {
    if constexpr (channels.value > 0) {
      constexpr int kChannels = channels.value;
      constexpr void (*kKernels[2][2])(Lookups<float>, ColorPlan, float*) = {
          {ColorsKernel<kChannels, false, false>, ColorsKernel<kChannels, false, true>},
          {ColorsKernel<kChannels, true, false>, ColorsKernel<kChannels, true, true>}};
      LaunchDependent(gpu,
                      kKernels[lookups.filter == Filter::kMipmap][lookups.wrap == Wrap::kRepeat],
                      {plan.blocks, kThreads}, lookups, plan, output);
    }
  });
}

}  // namespace diffops::render::texture
