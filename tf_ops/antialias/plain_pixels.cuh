// The first kernel: a thread lists the faces of one pixel. It finishes the pixel if they are plain,
// as most are, and otherwise queues it.
#pragma once

#include "tf_ops/antialias/work.cuh"

namespace diffops::cuda {

constexpr int kListed = 16;

// The faces in the cells around a warp's patch, handed to the lanes whose pixels they may touch.
template <class T>
class Candidates {
 public:
  __device__ __forceinline__ Candidates(const TiledScene<T>& scene, const Work<T>& work,
                                        const Pixel<T>& pixel)
      : scene_(scene), work_(work), pixel_(pixel) {
    // Lane l holds level l's stretch of one long list.
    typename Work<T>::Cell cell = {};
    if (lane() < work.levels) {
      cell = *work.CellAt(pixel.slot, lane(), left() / kPatchWidth, top() / kPatchHeight);
    }
    through_ = SumThroughLane(cell.count);
    offset_ = cell.end - through_;
    levels_ = __ballot_sync(kAllLanes, cell.count);
    total_ = __shfl_sync(kAllLanes, through_, kWarp - 1);
  }

  // Gives each lane at most kBatch more faces, none of which starts beyond its `limit`, and returns
  // its count. All lanes get 0 only at the end.
  template <int kBatch>
  __device__ __forceinline__ int Take(T limit, int (&faces)[kBatch][kWarp]) {
    int count = 0;
    while (!__any_sync(kAllLanes, count == kBatch)) {
      if (!__any_sync(kAllLanes, mine_)) {
        if (next_ >= total_) break;
        Load(limit);
        continue;
      }
      const int from = __ffs(mine_) - 1;
      const int face = __shfl_sync(kAllLanes, face_, from);
      const float near = __shfl_sync(kAllLanes, near_, from);
      if (mine_ && near <= limit) faces[count++][lane()] = face;
      mine_ &= mine_ - 1;
    }
    return count;
  }

 private:
  __device__ __forceinline__ static int lane() { return threadIdx.x % kWarp; }
  __device__ __forceinline__ int left() const { return pixel_.x & -kPatchWidth; }
  __device__ __forceinline__ int top() const { return pixel_.y & -kPatchHeight; }

  // Each lane reads one face, and tells the others whether their pixels are in its box.
  __device__ __forceinline__ void Load(T limit) {
    const int i = next_ + lane();
    next_ += kWarp;
    int level = 0;
    for (unsigned rest = levels_; rest;) {
      const int l = 31 - __clz(rest);
      rest ^= 1u << l;
      if (i < __shfl_sync(kAllLanes, through_, l)) level = l;
    }
    const int64_t at = __shfl_sync(kAllLanes, offset_, level) + i;
    unsigned columns = 0, rows = 0;
    bool is_large = false;
    if (i < total_) {
      const Extent extent =
          work_.extents[int64_t{pixel_.slot} * scene_.face_count + work_.listed[at]];
      const auto between = [](int first, int last, int size) {
        return (1u << min(max(last + 1, 0), size)) - 1 & -(1u << min(max(first, 0), size));
      };
      const PixelBox box = extent.box;
      face_ = extent.face, near_ = extent.near;
      columns = between(box.left - left(), box.right - left(), kPatchWidth);
      rows = between(box.top - top(), box.bottom - top(), kPatchHeight);
      is_large = (box.right - box.left) * (box.bottom - box.top) > 128 && columns && rows;
    }
    if (__any_sync(kAllLanes, is_large)) {
      T deepest = limit;
#pragma unroll
      for (int step = 1; step < kWarp; step *= 2) {
        deepest = Max(deepest, __shfl_xor_sync(kAllLanes, deepest, step));
      }
      const T pixel_x = scene_.columns.inverse, pixel_y = scene_.rows.inverse;
      if (is_large &&
          (near_ > deepest ||
           !MayCover(LoadFace(pixel_.mesh, face_), scene_.X(left()) + (kPatchWidth - 1) * pixel_x,
                     scene_.Y(top()) - (kPatchHeight - 1) * pixel_y,
                     T(kPatchWidth + 0.02) * pixel_x, T(kPatchHeight + 0.02) * pixel_y))) {
        columns = 0;
      }
    }
    unsigned in_column = 0, in_row = 0;
#pragma unroll
    for (int x = 0; x < kPatchWidth; ++x) {
      const unsigned lanes = __ballot_sync(kAllLanes, columns >> x & 1);
      if (x == lane() % kPatchWidth) in_column = lanes;
    }
#pragma unroll
    for (int y = 0; y < kPatchHeight; ++y) {
      const unsigned lanes = __ballot_sync(kAllLanes, rows >> y & 1);
      if (y == lane() / kPatchWidth) in_row = lanes;
    }
    mine_ = in_column & in_row;
  }

  const TiledScene<T>& scene_;
  const Work<T>& work_;
  const Pixel<T>& pixel_;
  int64_t offset_;
  int through_, total_, next_ = 0, face_ = 0;
  unsigned levels_, mine_ = 0;
  float near_ = 0;
};

// The whole warp calls sink.AddPlain(scene, pixel, finishes, entries, count, closed). A lane that
// does not finish its pixel has a count of 0.
template <class T, class Sink>
__global__ void __launch_bounds__(kWarp* kWarps, sizeof(T) == 4 ? Sink::kPlainBlocks : 1)
    PlainPixelsKernel(const __grid_constant__ TiledScene<T> scene,
                      const __grid_constant__ Work<T> work, const __grid_constant__ Sink sink) {
  constexpr int kBatch = 12;
  __shared__ int batches[kWarps][kBatch][kWarp];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const auto origin = Sink::kIsBackward ? scene.InterleavedOrigin() : scene.BlockOrigin();
  const int left = origin.left + warp * kPatchWidth;
  if (left >= scene.width) return;
  const Pixel<T> pixel(scene, work, origin.image, left + lane % kPatchWidth,
                       origin.top + lane / kPatchWidth, Sink::kIsBackward ? kBackwardShift<T> : 0);

  Entry<T> entries[kListed];
  Nearest<T, kListed> nearest;
  Candidates<T> candidates(scene, work, pixel);
  for (int count; __any_sync(kAllLanes, count = candidates.Take(nearest.limit, batches[warp]));) {
    for (int i = 0; i < count; ++i) {
      if (Entry<T> entry; pixel.Probe(batches[warp][i][lane], nearest.limit, entry)) {
        nearest.Offer(entry, entries);
      }
    }
  }

  const Verdict<T> verdict =
      Judge<T>(nearest.size, [&](int i) -> const Entry<T>& { return entries[i]; });
  const bool waits = !verdict.plain || verdict.count == kListed;
  if (waits) {
    const int number = pixel.slot * work.by_pixels.value() + pixel.in_image;
    const unsigned item = number | (verdict.closed() ? work.kClosed : 0);
    Note<T> note;
#pragma unroll
    for (int i = 0; i < CapacityOf(kEight); ++i) {
      note.faces[i] = i < verdict.count ? entries[i].face : kNoFace;
    }
    if (verdict.count <= CapacityOf(kFour)) {
      work.Enqueue(kFour, item);
    } else if (verdict.count <= CapacityOf(kEight)) {
      work.Enqueue(kEight, item);
    } else {
      note.bound = verdict.bound;
      work.Enqueue(kDozens, item);
    }
    work.notes[number] = note;
  }
  const bool finishes = !waits && pixel.x < scene.width && pixel.y < scene.height;
  sink.AddPlain(scene, pixel, finishes, entries, finishes ? verdict.count : 0, verdict.closed());
}

}  // namespace diffops::cuda
