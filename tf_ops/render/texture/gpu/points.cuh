// Divides a call's points among GPU threads, and finds a point's texels.
#pragma once

#include <algorithm>

#include "tf_ops/core/gpu/cuda.cuh"
#include "tf_ops/render/texture/lookup-inl.h"

namespace diffops::render::texture {

// One point's quad, as offsets in its level.
template <class T>
struct Taps {
  int64_t at[2][2];  // By row, then column.
  T right, up;

  DIFFOPS_INLINE Taps(const Quad<T>& quad, int64_t channels) : right(quad.right), up(quad.up) {
    DIFFOPS_UNROLL
    for (int n = 0; n < 4; ++n) {
      const unsigned texel =
          unsigned(int(quad.row[n / 2])) * int(quad.width) + int(quad.column[n % 2]);
      at[n / 2][n % 2] = texel * channels;
    }
  }

  DIFFOPS_INLINE T Weight(int row, int column) const {
    return (row ? up : 1 - up) * (column ? right : 1 - right);
  }

  // `level` points to one channel.
  DIFFOPS_INLINE Blend<T> Read(const T* level) const {
    return Bilinear<T>({{level[at[0][0]], level[at[0][1]]}, {level[at[1][0]], level[at[1][1]]}},
                       right, up);
  }
};

constexpr int kThreads = 256;

// How a launch shares out the points. A point's channels are strided over its lanes.
struct LaunchPlan {
  int lanes_log, points_per_thread;
  int64_t blocks;
  FastDivmod blocks_per_image;

  template <class T>
  explicit LaunchPlan(const Lookups<T>& lookups, int channels_of_a_lane = 4, int most_points = 1)
      : lanes_log(std::min(CeilLog2(CeilDiv(lookups.channels, channels_of_a_lane)), 5)) {
    const int64_t threads = lookups.points << lanes_log;
    points_per_thread = std::clamp<int64_t>(
        std::min(lookups.batch * threads / (1 << 19), threads / kThreads), 1, most_points);
    const int64_t per_image = CeilDiv(threads, kThreads * points_per_thread);
    blocks = lookups.batch * per_image, blocks_per_image = FastDivmod(per_image);
  }
};

template <class T>
struct Thread {
  int image, first_channel, channel_step;
  bool exists;
  int64_t in_image, in_batch;

  __device__ __forceinline__ Thread(const Lookups<T>& lookups, LaunchPlan plan, int iteration = 0)
      : image(blockIdx.x) {
    const int64_t index =
        (int64_t{plan.blocks_per_image.Divmod(image)} * plan.points_per_thread + iteration) *
            kThreads +
        threadIdx.x;
    channel_step = 1 << plan.lanes_log, first_channel = threadIdx.x & (channel_step - 1);
    exists = index >> plan.lanes_log < lookups.points;
    in_image = exists ? index >> plan.lanes_log : 0, in_batch = image * lookups.points + in_image;
  }

  __device__ __forceinline__ Point<T> Load(const Lookups<T>& lookups) const {
    struct alignas(2 * sizeof(T)) Two {
      T u, v;
    };
    const Two uv = reinterpret_cast<const Two*>(lookups.uv[image])[in_image];
    Four<T> d = {};
    if (lookups.filter == Filter::kMipmap) {
      d = reinterpret_cast<const Four<T>*>(lookups.derivatives[image])[in_image];
    }
    return Point<T>(lookups, uv.u, uv.v, {{d.at[0], d.at[1]}, {d.at[2], d.at[3]}});
  }
};

}  // namespace diffops::render::texture
