// Makes a mipmap's levels by box filtering, and takes their gradients back down. Levels that halve
// exactly are made five at a time. Each other large one has a launch, and one block takes all the
// small ones of a texture. It also pads texels.
#pragma once

#include "tf_ops/render/texture/gpu/points.cuh"

namespace diffops::render::texture {

constexpr int kLevelThreads = 1024, kSmallLevel = 4096;  // The latter counts Parts.

// Steps between each level in [first, end) and the one below: with kUpwards it makes the former,
// and otherwise adds its gradient to the latter. A *sheet* is one face of one entry of a texture.
template <class T, int kPart, bool kUpwards>
__global__ void __launch_bounds__(kLevelThreads)
    LevelsKernel(const __grid_constant__ Lookups<T> lookups, int first, int end,
                 FastDivmod blocks_per_sheet, Pyramid<T> pyramid) {
  LetNextKernelStart();
  int sheet = blockIdx.x;
  const int block = blocks_per_sheet.Divmod(sheet), face = sheet % lookups.faces();
  const int entry = sheet % lookups.entry_count,
            image = sheet / (lookups.faces() * lookups.entry_count);
  AwaitPreviousKernel();
  if (lookups.is_list && !lookups.Holds(entry)) return;
  const Levels levels = lookups.LevelsOf(entry);
  const unsigned parts = pyramid.pitch / kPart;
  const auto start = [&](int level) {
    return reinterpret_cast<Part<T, kPart>*>(
               pyramid.Level(lookups, image, entry * kSlots + level)) +
           face * levels.texels(level) * parts;
  };
  end = min(end, levels.count());
  for (int step = first; step < end; ++step) {
    const int level = kUpwards ? step : end + first - step - 2;
    const Part<T, kPart>* from = start(kUpwards ? level - 1 : level + 1);
    Part<T, kPart>* to = start(level);
    const unsigned width = levels.width(level);
    for (int64_t i = int64_t{block} * blockDim.x + threadIdx.x; i < levels.texels(level) * parts;
         i += blocks_per_sheet.value() * blockDim.x) {
      const unsigned texel = parts == 1 ? i : i >> 32 ? i / parts : unsigned(i) / parts;
      const unsigned part = unsigned(i) - texel * parts, y = texel / width, x = texel - y * width;
      Part<T, kPart> sum = kUpwards ? Part<T, kPart>{} : to[i];
      const auto add = [&](int64_t other, T weight) {
        const Part<T, kPart> value = from[other * parts + part];
#pragma unroll
        for (int k = 0; k < kPart; ++k) sum.at[k] += weight * value.at[k];
      };
      kUpwards ? ForEachFinerTexel<T>(levels, level, x, y, add)
               : ForEachCoarserTexel<T>(levels, level, x, y, add);
      to[i] = sum;
    }
    __syncthreads();
  }
}

// Leaves out the steps to the first `made` levels above the base.
template <bool kUpwards, class T>
void RunLevels(const Gpu& gpu, const Lookups<T>& lookups, Pyramid<T> pyramid, int made = 0) {
  const int64_t sheets = lookups.textures * lookups.faces() * lookups.entry_count;
  if (!lookups.upper_texels || !sheets) return;
  WithPartSize<T>(pyramid.pitch, [&](auto part) {
    // What a step writes of one sheet. For a list, that is an estimate.
    const auto work = [&](int step) {
      const int level = step - !kUpwards;
      const int64_t texels =
          lookups.is_list ? lookups.base_texels >> 2 * level : lookups.levels.texels(level);
      return texels * (pyramid.pitch / part);
    };
    const int count = lookups.is_list ? CeilLog2(kMaxTextureSide) + 1 : lookups.levels.count();
    int small = 1 + made;
    while (small < count && work(small) > kSmallLevel) ++small;
    const auto launch = [&](int step) {
      const int64_t blocks =
          step == small ? 1 : std::min(CeilDiv(work(step), kThreads), CeilDiv(8192, sheets));
      LaunchDependent(gpu, LevelsKernel<T, part.value, kUpwards>,
                      {step < count ? sheets * blocks : 0,
                       step == small && work(step) > kThreads ? kLevelThreads : kThreads},
                      lookups, step, step == small ? count : step + 1, FastDivmod(blocks), pyramid);
    };
    for (int i = made; i < small; ++i) launch(kUpwards ? 1 + i : small - i);
  });
}

constexpr int kTileLevels = 5, kTileThreads = 16;  // The latter are those of a side.

// Makes `count` levels above `level` at once, for texels of four floats and sides that halve
// exactly. A block takes a tile of one face. If `unpadded` is not null, it pads the base from that.
template <class T>
__global__ void __launch_bounds__(kTileThreads* kTileThreads)
    TileLevelsKernel(const __grid_constant__ Lookups<T> lookups, int level, int count,
                     FastDivmod across, FastDivmod down, const T* unpadded, Pyramid<T> pyramid) {
  __shared__ Four<T> tile[2 * kTileThreads][2 * kTileThreads];
  LetNextKernelStart();
  int sheet = blockIdx.x;
  const int x = threadIdx.x % kTileThreads, y = threadIdx.x / kTileThreads;
  const int tile_x = across.Divmod(sheet), tile_y = down.Divmod(sheet);
  const auto at = [&](int step, int column, int row) -> Four<T>* {
    const int side = 2 * kTileThreads >> step, own = level + step;
    column += tile_x * side, row += tile_y * side;
    const int width = lookups.levels.width(own), height = lookups.levels.height(own);
    if (column >= width || row >= height) return nullptr;
    auto* start = pyramid.template Level<false>(lookups, sheet / lookups.faces(), own);
    return reinterpret_cast<Four<T>*>(start) +
           (int64_t{sheet % lookups.faces()} * height + row) * width + column;
  };
  AwaitPreviousKernel();
  // A warp takes whole rows, so that its stores fill sectors.
  const int column = threadIdx.x % (2 * kTileThreads), row = threadIdx.x / (2 * kTileThreads) * 4;
  Four<T> four[4] = {};
#pragma unroll
  for (int n = 0; n < 4; ++n) {
    const Four<T>* texel = at(0, column, row + n);
    if (!texel) continue;
    const T* three = unpadded + 3 * (texel - reinterpret_cast<Four<T>*>(pyramid.base));
    four[n] = unpadded ? Four<T>{__ldg(three), __ldg(three + 1), __ldg(three + 2), 0} : *texel;
  }
#pragma unroll
  for (int n = 0; n < 4; ++n) {
    tile[row + n][column] = four[n];
    if (Four<T>* texel = at(0, column, row + n); texel && unpadded) *texel = four[n];
  }
  for (int step = 1, side = kTileThreads; step <= count; ++step, side /= 2) {
    __syncthreads();
    Four<T> sum = {};
#pragma unroll
    for (int n = 0; x < side && y < side && n < 4; ++n) {
      const Four<T> finer = tile[2 * y + n / 2][2 * x + n % 2];
#pragma unroll
      for (int c = 0; c < 4; ++c) sum.at[c] += T(0.25) * finer.at[c];
    }
    __syncthreads();
    if (x >= side || y >= side) continue;
    tile[y][x] = sum;
    if (Four<T>* texel = at(step, x, y)) *texel = sum;
  }
}

// Copies texels of `channels` numbers to texels of `parts` Fours, or back. `count` is of Fours.
template <class T, bool kPads>
__global__ void __launch_bounds__(kThreads)
    RepitchKernel(const T* from, T* to, int64_t count, int channels, int parts) {
  LetNextKernelStart();
  AwaitPreviousKernel();
  const int64_t i = ThreadIndex();
  if (i >= count) return;
  const int64_t texel = parts == 1 ? i : i / parts;
  const int first = 4 * (i - texel * parts);
  Four<T> four = kPads ? Four<T>{} : reinterpret_cast<const Four<T>*>(from)[i];
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int64_t at = texel * channels + first + k;
    if (first + k < channels) kPads ? four.at[k] = from[at] : to[at] = four.at[k];
  }
  if (kPads) reinterpret_cast<Four<T>*>(to)[i] = four;
}

// The levels above an image, and its padded copy if it has one.
template <class T>
struct PyramidScratch : Pyramid<T> {
  bool is_padded;
  int channels;
  int64_t base_elements, upper_elements;

  PyramidScratch(const Lookups<T>& lookups, T* image, Arena& arena) {
    this->pitch = PitchOf(lookups), is_padded = this->pitch != lookups.channels;
    channels = lookups.channels,
    base_elements = lookups.textures * lookups.base_texels * this->pitch;
    upper_elements = lookups.textures * lookups.upper_texels * this->pitch;
    this->base = is_padded ? arena.Take<T>(base_elements) : image;
    this->upper = arena.Take<T>(upper_elements);
  }

  // Makes the padded copy and the levels.
  void Build(const Gpu& gpu, const Lookups<T>& lookups, const T* image) const {
    const Levels& levels = lookups.levels;
    const bool by_tiles =
        std::is_same_v<T, float> && this->pitch == 4 && !lookups.is_list && upper_elements;
    const int exact = by_tiles ? __builtin_ctz(levels.base_height | levels.base_width) : 0;
    if (!exact) Repitch<true>(gpu, image, this->base);
    for (int level = 0; level < exact; level += kTileLevels) {
      const int across = CeilDiv(levels.width(level), 2 * kTileThreads);
      const int down = CeilDiv(levels.height(level), 2 * kTileThreads);
      LaunchDependent(
          gpu, TileLevelsKernel<T>,
          {lookups.textures * lookups.faces() * across * down, kTileThreads * kTileThreads},
          lookups, level, std::min(exact - level, kTileLevels), FastDivmod(across),
          FastDivmod(down), is_padded && level == 0 ? image : nullptr, Pyramid<T>(*this));
    }
    RunLevels<true>(gpu, lookups, *this, exact);
  }

  template <bool kPads>
  void Repitch(const Gpu& gpu, const T* from, T* to) const {
    const int64_t count = is_padded ? base_elements / 4 : 0;
    LaunchDependent(gpu, RepitchKernel<T, kPads>, {CeilDiv(count, kThreads), kThreads}, from, to,
                    count, channels, this->pitch / 4);
  }
};

}  // namespace diffops::render::texture
