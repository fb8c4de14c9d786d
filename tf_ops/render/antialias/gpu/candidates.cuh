// The faces in the bins around a warp's tile, handed nearest first to the lanes whose pixels they
// may touch.
#pragma once

#include "tf_ops/core/gpu/scan.cuh"
#include "tf_ops/render/antialias/gpu/workspace.cuh"

namespace diffops::render::antialias {

// A warp's shared memory: one round of faces.
struct CandidateTable {
  static constexpr int kSize = 320, kWords = kSize / kWarp;
  int face[kSize];
  float near[kSize];
  unsigned box[kSize];    // A bit for each of the tile's pixels that it may touch.
  uint16_t order[kSize];  // By buckets of depth.
  union {
    int bucket_ends[kWarp];
    unsigned wanted[kWords][kWarp];  // For each lane, a bit for each place in the order.
  };
};

template <class T>
class Candidates {
 public:
  __device__ __forceinline__ Candidates(const TiledScene<T>& scene, const Workspace<T>& workspace,
                                        const Pixel<T>& pixel, CandidateTable& table)
      : scene_(scene), workspace_(workspace), pixel_(pixel), table_(table) {
    // Lane l holds level l's part of one long list.
    typename Workspace<T>::Bin bin = {};
    if (lane() < workspace.levels) {
      bin = *workspace.BinAt(pixel.slot, lane(), left() / kWarpTileWidth, top() / kWarpTileHeight);
    }
    levels_ = __ballot_sync(kAllLanes, bin.count);
    if (!levels_) return;
    through_ = WarpInclusiveSum<int>(bin.count);
    offset_ = bin.end - through_;
    total_ = __shfl_sync(kAllLanes, through_, kWarp - 1);
  }

  __device__ __forceinline__ bool more_rounds() const { return read_ < total_; }

  // All lanes call it together.
  __device__ __forceinline__ void StartRound() {
    __syncwarp();
    count_ = 0;
    float least = 2, greatest = -2;
    for (; more_rounds() && count_ <= table_.kSize - kWarp; read_ += kWarp) {
      Extent extent;
      const unsigned box = Read(read_ + lane(), extent), kept = __ballot_sync(kAllLanes, box);
      if (box) {
        const int at = count_ + __popc(kept & ((1u << lane()) - 1));
        table_.face[at] = extent.face, table_.near[at] = extent.near, table_.box[at] = box;
        least = Min(least, extent.near), greatest = Max(greatest, extent.near);
      }
      count_ += __popc(kept);
    }
    Sort(least, greatest);
    Distribute();
  }

  // This lane's next face in the round, if there is one. No later one starts before `floor`.
  __device__ __forceinline__ bool Peek(int& face, float& near, float& floor) {
    while (!bits_ && ++word_ * kWarp < count_) bits_ = table_.wanted[word_][lane()];
    if (!bits_) return false;
    const int at = table_.order[word_ * kWarp + __ffs(bits_) - 1];
    face = table_.face[at], near = table_.near[at], floor = near - bucket_depth_;
    return true;
  }

  __device__ __forceinline__ void Advance() { bits_ &= bits_ - 1; }

 private:
  __device__ __forceinline__ static int lane() { return threadIdx.x % kWarp; }
  __device__ __forceinline__ int left() const { return pixel_.x & -kWarpTileWidth; }
  __device__ __forceinline__ int top() const { return pixel_.y & -kWarpTileHeight; }

  // Reads place i of the long list. Returns the pixels of the tile that it may touch.
  __device__ __forceinline__ unsigned Read(int i, Extent& extent) const {
    int level = 0;
    for (unsigned rest = levels_; rest;) {
      const int l = 31 - __clz(rest);
      rest ^= 1u << l;
      if (i < __shfl_sync(kAllLanes, through_, l)) level = l;
    }
    const int64_t at = __shfl_sync(kAllLanes, offset_, level) + i;
    if (i >= total_) return 0;
    extent = workspace_.extents[int64_t{pixel_.slot} * scene_.face_count + workspace_.listed[at]];
    const auto between = [](int first, int last, int size) {
      return (1u << min(max(last + 1, 0), size)) - 1 & -(1u << min(max(first, 0), size));
    };
    const PixelBox box = extent.box;
    const unsigned columns = between(box.left - left(), box.right - left(), kWarpTileWidth);
    const unsigned rows = between(box.top - top(), box.bottom - top(), kWarpTileHeight);
    if (!columns || !rows) return 0;
    return columns * 0x01010101 & (rows * 0x00204081 & 0x01010101) * 0xff &
           InsideEdges(LoadFace(pixel_.mesh, extent.face));
  }

  // A lane rules out here, for all 32 pixels, what each of their lanes would otherwise probe in
  // vain.
  __device__ __forceinline__ unsigned InsideEdges(const Corners<T>& c) const {
    static_assert(kWarpTileWidth == 8 && kWarpTileHeight == 4);
    const Edges<T> edges(c, scene_.X(left()), scene_.Y(top()));
    const T determinant = Dot(edges.e, c.w), sign = determinant < 0 ? -1 : 1;
    T size[3], first[kWarpTileHeight] = {}, end[kWarpTileHeight] = {8, 8, 8, 8};
#pragma unroll
    for (int i = 0; i < 3; ++i) size[i] = Abs(c.x[i]) + Abs(c.y[i]) + Abs(c.w[i]);
    T doubt = 0;
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const T rounding = T(1e-6) * size[(i + 1) % 3] * size[(i + 2) % 3];
      const T across = sign * edges.SlopeX(c, i) * (2 * scene_.columns.inverse);
      const T down = sign * edges.SlopeY(c, i) * (-2 * scene_.rows.inverse);
      const T most = sign * edges.e[i] + T(0.52) * (Abs(across) + Abs(down)) + rounding;
      const T scale = -Reciprocal(Abs(across) > T(1e-30) ? across : T(1e-30));
      doubt += rounding * Abs(c.w[i]);
#pragma unroll
      for (int y = 0; y < kWarpTileHeight; ++y) {
        const T column = MulAdd(down, T(y), most) * scale;
        scale < 0 ? first[y] = Max(first[y], column) : end[y] = Min(end[y], column + 1);
      }
    }
    unsigned inside = 0;
#pragma unroll
    for (int y = 0; y < kWarpTileHeight; ++y) {
      const int from = -Floor(-Min(first[y], T(8))), to = Max(end[y], T(0));
      inside |= ((1u << to) - 1 & -(1u << from)) << 8 * y;
    }
    return Abs(determinant) > doubt ? inside : kAllLanes;
  }

  // A counting sort, with a bucket for each lane. A few faces are left as they are, in one bucket.
  __device__ __forceinline__ void Sort(float least, float greatest) {
    if (count_ <= 6) {
      table_.order[lane()] = lane(), bucket_depth_ = 4;
      return __syncwarp();
    }
#pragma unroll
    for (int step = 1; step < kWarp; step *= 2) {
      least = Min(least, __shfl_xor_sync(kAllLanes, least, step));
      greatest = Max(greatest, __shfl_xor_sync(kAllLanes, greatest, step));
    }
    const float depth = (greatest - least) / (kWarp - 0.5f) + 1e-30f, scale = Reciprocal(depth);
    // With a margin for rounding.
    bucket_depth_ = 1.01f * depth + 3e-7f * Max(Abs(least), Abs(greatest));
    const auto bucket = [&](int i) {
      return table_.bucket_ends + int((table_.near[i] - least) * scale);
    };
    table_.bucket_ends[lane()] = 0;
    __syncwarp();
    DIFFOPS_NO_UNROLL
    for (int i = lane(); i < count_; i += kWarp) atomicAdd(bucket(i), 1);
    __syncwarp();
    const int size = table_.bucket_ends[lane()];
    table_.bucket_ends[lane()] = WarpInclusiveSum(size) - size;
    __syncwarp();
    DIFFOPS_NO_UNROLL
    for (int i = lane(); i < count_; i += kWarp) table_.order[atomicAdd(bucket(i), 1)] = i;
    __syncwarp();
  }

  // Transposes the boxes, of which each lane reads one at a time, into each lane's bits.
  __device__ __forceinline__ void Distribute() {
    DIFFOPS_NO_UNROLL
    for (int first = 0; first < count_; first += kWarp) {
      unsigned bits = first + lane() < count_ ? table_.box[table_.order[first + lane()]] : 0;
#pragma unroll
      for (unsigned step = kWarp / 2, low = 0xffff; step; step /= 2, low ^= low << step) {
        const unsigned other = __shfl_xor_sync(kAllLanes, bits, step);
        bits =
            lane() & step ? bits & ~low | other >> step & low : bits & low | (other & low) << step;
      }
      table_.wanted[first / kWarp][lane()] = bits;
    }
    word_ = -1, bits_ = 0;
  }

  const TiledScene<T>& scene_;
  const Workspace<T>& workspace_;
  const Pixel<T>& pixel_;
  CandidateTable& table_;
  int64_t offset_ = 0;
  int through_ = 0, total_ = 0, read_ = 0;
  unsigned levels_;
  int count_ = 0, word_ = 0;
  unsigned bits_ = 0;
  float bucket_depth_ = 0;
};

}  // namespace diffops::render::antialias
