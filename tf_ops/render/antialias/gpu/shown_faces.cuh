// Balances the faces that a warp's pixels show over its lanes, so that no lane waits while another
// has many.
#pragma once

#include "tf_ops/core/gpu/scan.cuh"
#include "tf_ops/render/antialias/gpu/workspace.cuh"

namespace diffops::render::antialias {

// A lane lists fewer faces than this, or its pixel is clipped.
constexpr int kListed = 16;

// A warp's shared memory: the faces of all its lanes or, if they are many, of half of them.
struct ShownFaces {
  static constexpr int kSize = kListed * kWarp / 2;
  int face[kSize];
  uint8_t lane[kSize];

  // Fills the table, and calls body(size, first, is_in) for each filling. This lane's faces start
  // at `first`, if it is in. All lanes call it together.
  template <class T, class Body>
  __device__ __forceinline__ void Distribute(const ListEntry<T>* entries, int count, Body body) {
    const int own_lane = threadIdx.x % kWarp, through = WarpInclusiveSum(count);
    const int lanes = __shfl_sync(kAllLanes, through, kWarp - 1) > kSize ? kWarp / 2 : kWarp;
    DIFFOPS_NO_UNROLL
    for (int first_lane = 0, before = 0; first_lane < kWarp; first_lane += lanes) {
      const bool is_in = unsigned(own_lane - first_lane) < lanes;
      const int first = through - count - before;
      const int size = __shfl_sync(kAllLanes, through, first_lane + lanes - 1) - before;
      DIFFOPS_NO_UNROLL
      for (int i = 0; is_in && i < count; ++i)
        face[first + i] = entries[i].face, lane[first + i] = own_lane;
      before += size;
      __syncwarp();
      body(size, first, is_in);
      __syncwarp();
    }
  }
};

}  // namespace diffops::render::antialias
