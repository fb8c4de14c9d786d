// Divides a call's points among GPU threads, and finds a point's texels.
#pragma once

#include <algorithm>

#include "tf_ops/core/gpu/cuda.cuh"
#include "tf_ops/render/texture/lookup-inl.h"

namespace diffops::render::texture {

constexpr int kThreads = 256;

// Numbers of one texel that are read or written together.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Part {
  T at[kCount];

  __device__ __forceinline__ bool IsZero() const {
    bool matters = false;
#pragma unroll
    for (const T each : at) matters |= each != 0;
    return !matters;
  }
};

// Float32 texels of four channels, or a multiple, move 16 bytes at a time. So do others of three or
// more, in a padded copy, where there are enough points to repay it.
template <class T>
int PitchOf(const Lookups<T>& lookups) {
  const bool pads = std::is_same_v<T, float> && lookups.channels >= 3 &&
                    2 * lookups.batch * lookups.points >= lookups.textures * lookups.base_texels;
  return pads ? (lookups.channels + 3) / 4 * 4 : lookups.channels;
}

// What Point asks of a call, where some of that is constant.
template <class T>
struct Method {
  Filter filter;
  Wrap wrap;
  bool has_derivatives;
  int max_anisotropy;
};

// Calls body(the numbers in a Part) as a constant.
template <class T, class Body>
void WithPartSize(int pitch, Body body) {
  if constexpr (std::is_same_v<T, float>) {
    if (pitch % 4 == 0) return body(std::integral_constant<int, 4>());
  }
  body(std::integral_constant<int, 1>());
}

// Calls body(kind) as a constant. Only the usual type has a kernel for kPlain.
template <class T, class Body>
void WithKind(const Lookups<T>& lookups, Body body) {
  if constexpr (std::is_same_v<T, float>) {
    if (lookups.kind == Kind::kPlain) return body(std::integral_constant<Kind, Kind::kPlain>());
  }
  lookups.kind == Kind::kCube ? body(std::integral_constant<Kind, Kind::kCube>())
                              : body(std::integral_constant<Kind, Kind::kFlat>());
}

template <class T>
DIFFOPS_INLINE unsigned TexelOf(const Quad<T>& quad, int corner) {
  return unsigned(int(quad.row[corner])) * int(quad.width) + int(quad.column[corner]);
}

// One point's quad, to be read.
template <class T, int kPart>
struct Taps {
  const T* at[4];
  T right, up, fill;
  unsigned missing = 0;

  __device__ __forceinline__ Taps(const Quad<T>& quad, const T* level, unsigned pitch)
      : right(quad.right), up(quad.up), fill(quad.fill) {
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      at[n] = level + uint64_t{TexelOf(quad, n)} * pitch;
      missing |= quad.missing[n] << n;
    }
  }

  __device__ __forceinline__ Part<T, kPart> Load(int corner, int c) const {
    return *reinterpret_cast<const Part<T, kPart>*>(at[corner] + c);
  }

  __device__ __forceinline__ void Read(int c, Blend<T> (&blends)[kPart]) const {
    const Part<T, kPart> parts[4] = {Load(0, c), Load(1, c), Load(2, c), Load(3, c)};
    const auto blend_all = [&](unsigned missing) {
#pragma unroll
      for (int i = 0; i < kPart; ++i) {
        T texels[4] = {parts[0].at[i], parts[1].at[i], parts[2].at[i], parts[3].at[i]};
        blends[i] = Bilinear<T>(texels, right, up, missing, fill, 0);
      }
    };
    __builtin_expect(missing, 0) ? blend_all(missing) : blend_all(0);
  }
};

// How a launch shares out the points. A point's channels are strided over its lanes, and a thread
// takes a run of consecutive points.
struct LaunchPlan {
  int lanes_log, run;
  int64_t blocks;
  FastDivmod blocks_per_image;

  template <class T>
  LaunchPlan(const Lookups<T>& lookups, int channels_of_a_lane, int longest_run = 1)
      : lanes_log(std::min(CeilLog2(CeilDiv(lookups.channels, channels_of_a_lane)), 5)) {
    const int64_t threads = lookups.points << lanes_log;
    run = std::clamp<int64_t>(std::min(lookups.batch * threads / (1 << 17), threads / kThreads), 1,
                              longest_run);
    const int64_t per_image = CeilDiv(CeilDiv(lookups.points, run) << lanes_log, kThreads);
    blocks = lookups.batch * per_image, blocks_per_image = FastDivmod(per_image);
  }
};

template <class T, Kind kKind>
struct Thread {
  int image, lane, lanes;
  bool exists, is_bad = false;  // The latter is for an index that names no texture.
  int64_t in_image, in_batch;

  __device__ __forceinline__ Thread(const Lookups<T>& lookups, LaunchPlan plan, int run = 1,
                                    int iteration = 0)
      : image(blockIdx.x),
        lane(threadIdx.x & ((1 << plan.lanes_log) - 1)),
        lanes(1 << plan.lanes_log) {
    const int64_t thread = int64_t{plan.blocks_per_image.Divmod(image)} * kThreads + threadIdx.x;
    const int64_t point = (thread >> plan.lanes_log) * run + iteration;
    exists = point < lookups.points;
    in_image = exists ? point : 0, in_batch = image * lookups.points + in_image;
  }

  template <class How>
  __device__ __forceinline__ Point<T> Load(const Lookups<T>& lookups, const How& how) {
    PointValues<T> given = {};
    const T *at = lookups.at[image], *derivatives = lookups.derivatives[image];
    if constexpr (kKind == Kind::kCube) {
#pragma unroll
      for (int k = 0; k < 3; ++k) given.at[k] = at[3 * in_image + k];
#pragma unroll
      for (int n = 0; lookups.has_derivatives && n < 6; n += 2) {
        const auto two = reinterpret_cast<const Part<T, 2>*>(derivatives)[3 * in_image + n / 2];
        given.derivatives[n / 3][n % 3] = two.at[0],
                                     given.derivatives[(n + 1) / 3][(n + 1) % 3] = two.at[1];
      }
    } else {
      const auto uv = reinterpret_cast<const Part<T, 2>*>(at)[in_image];
      given.at[0] = uv.at[0], given.at[1] = uv.at[1];
      if (lookups.has_derivatives) {
        const Four<T> four = reinterpret_cast<const Four<T>*>(derivatives)[in_image];
#pragma unroll
        for (int n = 0; n < 4; ++n) given.derivatives[n / 2][n % 2] = four.at[n];
      }
    }
    if (lookups.has_bias) given.bias = lookups.bias[image][in_image];
    Levels levels = lookups.levels;
    int entry = 0;
    if (kKind == Kind::kFlat && lookups.is_list) {
      const int64_t index = lookups.index[image][in_image];
      entry = lookups.Holds(index) ? index : -1, is_bad = index >= 0 && entry < 0;
      if (entry >= 0) levels = lookups.LevelsOf(entry);
    }
    return Point<T>(how, kKind, given, entry >= 0, levels.base_width, levels.base_height,
                    levels.count() - 1, entry);
  }

  __device__ __forceinline__ static int Reach(const Point<T>& point) {
    return kKind == Kind::kFlat ? int(point.footprint.Reach()) : 0;
  }

  template <int kPart>
  __device__ __forceinline__ Taps<T, kPart> TapsOf(const Lookups<T>& lookups,
                                                   const Pyramid<const T>& pyramid,
                                                   const Quad<T>& quad, T slot) const {
    return {quad, pyramid.template Level<kKind == Kind::kFlat>(lookups, image, int(slot)),
            unsigned(pyramid.pitch)};
  }

  // The numbers of a Part from channel c on. A padded texel has more than the image.
  template <int kPart>
  __device__ __forceinline__ Part<T, kPart> GradAt(const T* grad, int channels, int c) const {
    grad += in_batch * channels + c;
    if constexpr (kPart == 4) {
      const auto at = [&](int i) { return c + i < channels ? grad[i] : 0; };
      if (channels % 4) return {grad[0], at(1), at(2), at(3)};
    }
    return *reinterpret_cast<const Part<T, kPart>*>(grad);
  }
};

}  // namespace diffops::render::texture
