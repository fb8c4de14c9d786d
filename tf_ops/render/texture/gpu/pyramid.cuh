// Makes a mipmap's levels by box filtering, and takes their gradients back down, with one launch
// for each level. It runs only for the mipmap filter.
#pragma once

#include "tf_ops/render/texture/gpu/points.cuh"

namespace diffops::render::texture {

// A thread for each number of one level of every texture. With kUpwards it is made from the level
// below, and otherwise it gains the gradient of the level above.
template <class T, bool kUpwards>
__global__ void __launch_bounds__(kThreads)
    LevelKernel(const __grid_constant__ Lookups<T> lookups, int level, FastDivmod blocks_per_row,
                FastDivmod by_height, Pyramid<T> pyramid) {
  const Levels& levels = lookups.levels;
  int image = blockIdx.x;
  const int64_t in_row = int64_t{blocks_per_row.Divmod(image)} * kThreads + threadIdx.x;
  const int y = by_height.Divmod(image);
  const int64_t row_size = int64_t{levels.width(level)} * lookups.channels;
  if (in_row >= row_size) return;
  const int x = in_row >> 32 ? in_row / lookups.channels : unsigned(in_row) / lookups.channels;
  const T* from = pyramid.Level(lookups, image, kUpwards ? level - 1 : level + 1) + in_row -
                  int64_t{x} * lookups.channels;
  T* to = pyramid.Level(lookups, image, level) + y * row_size + in_row;
  T sum = kUpwards ? 0 : *to;
  const auto add = [&](int64_t texel, T weight) { sum += weight * from[texel * lookups.channels]; };
  kUpwards ? ForEachFinerTexel<T>(levels, level, x, y, add)
           : ForEachCoarserTexel<T>(levels, level, x, y, add);
  *to = sum;
}

template <bool kUpwards, class T>
void RunLevel(const Gpu& gpu, const Lookups<T>& lookups, int level, Pyramid<T> pyramid) {
  const int height = lookups.levels.height(level);
  const int64_t per_row =
      CeilDiv(int64_t{lookups.levels.width(level)} * lookups.channels, kThreads);
  Launch(gpu, LevelKernel<T, kUpwards>, {lookups.textures * height * per_row, kThreads}, lookups,
         level, FastDivmod(per_row), FastDivmod(height), pyramid);
}

}  // namespace diffops::render::texture
