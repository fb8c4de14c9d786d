// The GPU's scratch: the faces near each cell of the image, and the pixels that wait to be cut.
#pragma once

#include <cooperative_groups.h>

#include <cstring>

#include "tf_ops/antialias/antialias.h"
#include "tf_ops/core/sums.cuh"
#include "tf_ops/rasterise/face.cuh"

namespace diffops::cuda {

// clang-format off: each needs those before it.
#include "tf_ops/antialias/plane_formulas.h"
#include "tf_ops/antialias/share_formulas.h"
#include "tf_ops/antialias/list.h"
#include "tf_ops/antialias/cutting.h"
#include "tf_ops/antialias/scan_formulas.h"
// clang-format on

// Pixels whose faces must be cut wait in one of these queues, by how many faces they have. Up to
// kEight they come with their lists.
enum Tier { kTwo, kFour, kEight, kSixteen, kDozens, kHundreds, kCrowd };
// One more queue holds the pixels that prove too crowded to cut, and must be scanned.
constexpr int kScanQueue = kCrowd + 1, kQueues = kScanQueue + 1;

DIFFOPS_INLINE constexpr int CapacityOf(int tier) {
  return tier <= kSixteen    ? 2 << tier
         : tier == kDozens   ? 64
         : tier == kHundreds ? 256
                             : kMaxPixelFaces;
}

// What a waiting pixel brings: its faces, ended by kNoFace, or else the bound of its verdict.
template <class T>
union alignas(16) Note {
  int faces[CapacityOf(kEight)];
  T bound;
};

// A call is divided into passes over a few images, which reuse this memory.
//
// The cells of level 0 are a warp's patches, and each level doubles their sides. A face is listed
// on the lowest level where it meets at most kCellsOfAFace, so the lists have a fixed size.
template <class T>
struct Work {
  static constexpr int kCellsOfAFace = 16, kMaxLevels = 12;
  static constexpr unsigned kClosed = 1u << 31;  // In a queue, beside the pixel's number.

  struct alignas(16) Cell {
    unsigned long long end;  // In `listed`.
    unsigned count;
  };

  struct alignas(16) Counters {
    unsigned long long listed;
    unsigned waiting[kQueues];
  };

  int64_t first_image = 0, images;
  int levels = 0, level_start[kMaxLevels + 1] = {}, width;
  Divisor by_pixels, by_width;
  Counters* counters;  // The cells follow them, and are cleared with them.
  Cell* cells;
  Extent* extents;
  int* listed;
  Note<T>* notes;
  unsigned* queues;

  Work(const Scene<T>& scene, Arena& arena)
      : width(scene.width), by_pixels(scene.pixels()), by_width(scene.width) {
    constexpr int64_t kPassSize = 1 << 23;
    const int64_t size = std::max<int64_t>({scene.pixels(), scene.face_count, 1});
    images = std::min(std::max<int64_t>(kPassSize / size, 1), scene.batch);
    for (int count = INT32_MAX; count > kCellsOfAFace; ++levels) {
      count = CeilDiv(scene.width, kPatchWidth << levels) *
              CeilDiv(scene.height, kPatchHeight << levels);
      level_start[levels + 1] = level_start[levels] + count;
    }
    counters = arena.Take<Counters>(1);
    cells = arena.Take<Cell>(images * cells_per_image());
    extents = arena.Take<Extent>(images * scene.face_count);
    listed = arena.Take<int>(images * scene.face_count * std::min(kCellsOfAFace, level_start[1]));
    notes = arena.Take<Note<T>>(images * scene.pixels());
    queues = arena.Take<unsigned>(images * scene.pixels() * (kQueues - 2));
  }

  DIFFOPS_INLINE int cells_per_image() const { return level_start[levels]; }

  // `slot` counts images within the pass, and (x, y) patches.
  __device__ __forceinline__ Cell* CellAt(int slot, int level, int x, int y) const {
    const int across = ((width - 1) / kPatchWidth >> level) + 1;
    return InGlobal(cells + int64_t{slot} * cells_per_image() + level_start[level] +
                    (y >> level) * across + (x >> level));
  }

  // No pixel joins two of the first four queues, so each pair of those fills an array from both
  // ends.
  __device__ __forceinline__ unsigned& Queued(int queue, int turn) const {
    const int64_t size = images * by_pixels.value();
    if (queue >= kDozens) return queues[(queue - 2) * size + turn];
    return queues[queue / 2 * size + (queue % 2 ? size - 1 - turn : turn)];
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
void ListFaces(const Gpu&, const Scene<T>& scene, const Work<T>&);

// One pixel of a pass.
template <class T>
struct Pixel {
  int slot, x, y;
  int64_t image;
  int in_image;
  Mesh<T> mesh;
  Square<T> square;

  __device__ __forceinline__ Pixel(const Scene<T>& scene, const Work<T>& work, int slot, int x,
                                   int y, T shift)
      : slot(slot),
        x(x),
        y(y),
        image(work.first_image + slot),
        in_image(y * scene.width + x),
        mesh(scene.MeshOf(image)),
        square(Square<T>::At(x, y, scene, shift)) {}

  // The one that a queue's item names.
  __device__ __forceinline__ static Pixel Queued(const Scene<T>& scene, const Work<T>& work,
                                                 unsigned item, T shift) {
    int slot = item & ~work.kClosed, y = work.by_pixels.Split(slot);
    const int x = work.by_width.Split(y);
    return {scene, work, slot, x, y, shift};
  }

  // The pixel of another lane, if this is a lane's in its warp's patch.
  __device__ __forceinline__ Pixel OfLane(const Scene<T>& scene, unsigned lane) const {
    const int across = lane % kPatchWidth - threadIdx.x % kPatchWidth;
    const int down = lane / kPatchWidth - threadIdx.x % kWarp / kPatchWidth;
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
  __device__ __forceinline__ bool Probe(int face, T limit, Entry<T>& entry) const {
    const Corners<T> corners = LoadFace(mesh, face);
    const Contact<T, T> contact(corners, square);
    if (!contact.touches || contact.near > limit) return false;
    entry = {EdgeHashes(corners).Tally(contact.crosses[0], contact.crosses[1], contact.crosses[2],
                                       contact.flipped, contact.holds_probe, contact.clipped),
             contact.near, contact.far, face};
    return true;
  }
};

// Shares out the faces that may be at a pixel, nearer than `bound`. A thread stops once body(face)
// returns false. With kInStep the threads all make the same number of calls, some with kNoFace.
template <int kLanes, bool kInStep = false, class T, class Body>
__device__ __forceinline__ void ForEachAtPixel(const Scene<T>& scene, const Work<T>& work,
                                               const Pixel<T>& pixel, T bound, Body body) {
  const Extent* extents = work.extents + int64_t{pixel.slot} * scene.face_count;
  const int lane = threadIdx.x % kLanes;
  DIFFOPS_ROLLED
  for (int level = 0; level < work.levels; ++level) {
    const auto cell =
        *work.CellAt(pixel.slot, level, pixel.x / kPatchWidth, pixel.y / kPatchHeight);
    const int* listed = work.listed + (cell.end - cell.count);
    DIFFOPS_ROLLED
    for (int i = lane; i - (kInStep ? lane : 0) < cell.count; i += kLanes) {
      const bool is_listed = !kInStep || i < cell.count;
      const Extent extent = extents[listed[is_listed ? i : 0]];
      const PixelBox box = extent.box;
      const bool may_be = is_listed && box.left <= pixel.x && box.right >= pixel.x &&
                          box.top <= pixel.y && box.bottom >= pixel.y && extent.near <= bound;
      if ((kInStep || may_be) && !body(may_be ? extent.face : kNoFace)) return;
    }
  }
}

}  // namespace diffops::cuda
