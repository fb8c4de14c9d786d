// The GPU's scratch: the faces in each bin of the image, and the pixels that wait to be clipped.
#pragma once

#include <cooperative_groups.h>

#include <cstring>

#include "tf_ops/core/gpu/atomic_sums.cuh"
#include "tf_ops/render/antialias/antialias.h"
#include "tf_ops/render/antialias/clipping-inl.h"
#include "tf_ops/render/antialias/face_list-inl.h"
#include "tf_ops/render/antialias/scan_lines-inl.h"
#include "tf_ops/render/common/gpu/face.cuh"

namespace diffops::render::antialias {

// Pixels whose faces must be clipped wait in one of these queues, by how many faces they have. Up
// to 8 come with their lists.
enum SizeClass { kUpTo2, kUpTo4, kUpTo8, kUpTo16, kUpTo64, kUpTo256, kUpTo1024 };
// One more queue holds the pixels that prove too crowded to clip, and must be scanned.
constexpr int kScanQueue = kUpTo1024 + 1, kQueues = kScanQueue + 1;

DIFFOPS_INLINE constexpr int CapacityOf(int size_class) {
  return size_class <= kUpTo16    ? 2 << size_class
         : size_class == kUpTo64  ? 64
         : size_class == kUpTo256 ? 256
                                  : kMaxPixelFaces;
}

// What a queued pixel brings: its faces, ended by kNoFace, or else the depth that bounds them.
template <class T>
union alignas(16) QueueEntry {
  int faces[CapacityOf(kUpTo8)];
  T bound;
};

// A call is divided into passes over a few images, which reuse this memory.
//
// The bins of level 0 are the warps' tiles, and each level doubles their sides. A face is listed
// on the lowest level where it meets at most kBinsOfAFace, so the lists have a fixed size.
template <class T>
struct Workspace {
  static constexpr int kBinsOfAFace = 16, kMaxLevels = 12;
  static constexpr unsigned kClosed = 1u << 31;  // In a queue, beside the pixel's number.

  struct alignas(16) Bin {
    unsigned long long end;  // In `listed`.
    unsigned count;
  };

  struct alignas(16) Counters {
    unsigned long long listed;
    unsigned waiting[kQueues];
  };

  int64_t first_image = 0, images;
  int levels = 0, level_start[kMaxLevels + 1] = {}, width;
  FastDivmod by_pixels, by_width;
  Counters* counters;  // The bins follow them, and are cleared with them.
  Bin* bins;
  Extent* extents;
  int* listed;
  QueueEntry<T>* queue_entries;
  unsigned* queues;

  Workspace(const Scene<T>& scene, Arena& arena)
      : width(scene.width), by_pixels(scene.pixels()), by_width(scene.width) {
    constexpr int64_t kPassSize = 1 << 23;
    const int64_t size = std::max<int64_t>({scene.pixels(), scene.face_count, 1});
    images = std::min(std::max<int64_t>(kPassSize / size, 1), scene.batch);
    for (int count = INT32_MAX; count > kBinsOfAFace; ++levels) {
      count = CeilDiv(scene.width, kWarpTileWidth << levels) *
              CeilDiv(scene.height, kWarpTileHeight << levels);
      level_start[levels + 1] = level_start[levels] + count;
    }
    counters = arena.Take<Counters>(1);
    bins = arena.Take<Bin>(images * bins_per_image());
    extents = arena.Take<Extent>(images * scene.face_count);
    listed = arena.Take<int>(images * scene.face_count * std::min(kBinsOfAFace, level_start[1]));
    queue_entries = arena.Take<QueueEntry<T>>(images * scene.pixels());
    queues = arena.Take<unsigned>(images * scene.pixels() * (kQueues - 2));
  }

  DIFFOPS_INLINE int bins_per_image() const { return level_start[levels]; }

  // `slot` counts images within the pass, and (x, y) tiles.
  __device__ __forceinline__ Bin* BinAt(int slot, int level, int x, int y) const {
    const int across = ((width - 1) / kWarpTileWidth >> level) + 1;
    return InGlobal(bins + int64_t{slot} * bins_per_image() + level_start[level] +
                    (y >> level) * across + (x >> level));
  }

  // No pixel joins two of the first four queues, so each pair of those fills an array from both
  // ends.
  __device__ __forceinline__ unsigned& Queued(int queue, int position) const {
    const int64_t size = images * by_pixels.value();
    if (queue >= kUpTo64) return queues[(queue - 2) * size + position];
    return queues[queue / 2 * size + (queue % 2 ? size - 1 - position : position)];
  }

  __device__ __forceinline__ void Enqueue(int queue, unsigned item) const {
    const auto lanes =
        cooperative_groups::labeled_partition(cooperative_groups::coalesced_threads(), queue);
    int first = 0;
    if (lanes.thread_rank() == 0)
      first = atomicAdd(InGlobal(counters->waiting + queue), lanes.size());
    Queued(queue, lanes.shfl(first, 0) + lanes.thread_rank()) = item;
  }
};

// Lists the faces of the pass's images, and empties the queues. `scene` has only those images.
template <class T>
void BinFaces(const Gpu&, const Scene<T>& scene, const Workspace<T>&);

// One pixel of a pass.
template <class T>
struct Pixel {
  int slot, x, y;
  int64_t image;
  int in_image;
  Mesh<T> mesh;
  Square<T> square;

  __device__ __forceinline__ Pixel(const Scene<T>& scene, const Workspace<T>& workspace, int slot,
                                   int x, int y, T shift)
      : slot(slot),
        x(x),
        y(y),
        image(workspace.first_image + slot),
        in_image(y * scene.width + x),
        mesh(scene.MeshOf(image)),
        square(Square<T>::At(x, y, scene, shift)) {}

  // The one that a queue's item names.
  __device__ __forceinline__ static Pixel Queued(const Scene<T>& scene,
                                                 const Workspace<T>& workspace, unsigned item,
                                                 T shift) {
    int slot = item & ~workspace.kClosed, y = workspace.by_pixels.Divmod(slot);
    const int x = workspace.by_width.Divmod(y);
    return {scene, workspace, slot, x, y, shift};
  }

  // The pixel of another lane, if this is a lane's in its warp's tile.
  __device__ __forceinline__ Pixel OfLane(const Scene<T>& scene, unsigned lane) const {
    const int across = lane % kWarpTileWidth - threadIdx.x % kWarpTileWidth;
    const int down = lane / kWarpTileWidth - threadIdx.x % kWarp / kWarpTileWidth;
    Pixel other = *this;
    other.x += across, other.y += down, other.in_image += down * scene.width + across;
    other.square.u += across, other.square.v += down;
    return other;
  }

  __device__ __forceinline__ Planes<T> PlanesOf(int face) const {
    return FaceOnSquare<T, T>(LoadFace(mesh, face), square).planes;
  }

  __device__ __forceinline__ Planes<T> PlanesToCompareOf(int face) const {
    return PlanesToCompare<T>(LoadFace(mesh, face), square);
  }

  // Returns whether the face touches the pixel no deeper than `limit`.
  __device__ __forceinline__ bool Probe(int face, T limit, ListEntry<T>& entry) const {
    const Corners<T> corners = LoadFace(mesh, face);
    const Contact<T, T> contact(corners, square);
    if (!contact.touches || contact.near > limit) return false;
    entry = {
        EdgeHashes(corners).Signature(contact.crosses[0], contact.crosses[1], contact.crosses[2],
                                      contact.flipped, contact.holds_probe, contact.clipped),
        contact.near, contact.far, face};
    return true;
  }
};

// Shares out the faces that may be at a pixel, nearer than `bound`. A thread stops once body(face)
// returns false. With kInStep the threads all make the same number of calls, some with kNoFace.
template <int kLanes, bool kInStep = false, class T, class Body>
__device__ __forceinline__ void ForEachAtPixel(const Scene<T>& scene, const Workspace<T>& workspace,
                                               const Pixel<T>& pixel, T bound, Body body) {
  const Extent* extents = workspace.extents + int64_t{pixel.slot} * scene.face_count;
  const int lane = threadIdx.x % kLanes;
  DIFFOPS_NO_UNROLL
  for (int level = 0; level < workspace.levels; ++level) {
    const auto bin =
        *workspace.BinAt(pixel.slot, level, pixel.x / kWarpTileWidth, pixel.y / kWarpTileHeight);
    const int* listed = workspace.listed + (bin.end - bin.count);
    DIFFOPS_NO_UNROLL
    for (int i = lane; i - (kInStep ? lane : 0) < bin.count; i += kLanes) {
      const bool is_listed = !kInStep || i < bin.count;
      const Extent extent = extents[listed[is_listed ? i : 0]];
      const PixelBox box = extent.box;
      const bool may_be = is_listed && box.left <= pixel.x && box.right >= pixel.x &&
                          box.top <= pixel.y && box.bottom >= pixel.y && extent.near <= bound;
      if ((kInStep || may_be) && !body(may_be ? extent.face : kNoFace)) return;
    }
  }
}

}  // namespace diffops::render::antialias
