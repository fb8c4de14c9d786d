// The kernels for queued pixels, one for each size class: a group of threads takes a pixel, and
// each thread clips some of its faces against the others.
#pragma once

#include "tf_ops/render/antialias/gpu/workspace.cuh"

namespace diffops::render::antialias {

// A group's shared memory.
template <class T, int kSizeClass>
struct SharedStorage {
  static constexpr int kCapacity = CapacityOf(kSizeClass);
  static constexpr int kLanes = kSizeClass == kUpTo1024  ? 256
                                : kSizeClass == kUpTo256 ? 128
                                : kSizeClass == kUpTo64  ? kWarp
                                                         : kCapacity;
  static constexpr int kThreads = kLanes < 64 ? 64 : kLanes, kGroups = kThreads / kLanes;
  static constexpr bool kKeepsPlanes = kSizeClass != kUpTo1024;

  Planes<T> planes[kKeepsPlanes ? kCapacity : 1];
  union {
    struct {
      ListEntry<T> found[kCapacity];
      int16_t order[kCapacity];
    };
    struct {
      Box boxes[kCapacity];
      Share<T> shares[kCapacity];
      typename Clipper<T>::Outcome outcomes[kCapacity];
    };
  };
  int faces[kCapacity];
  int count, steps_left;
  Visibility<T> visibility;
  std::conditional_t<(kCapacity > kFewFaces), OutlineCounts, char> outlines;

  __device__ __forceinline__ static int lane() { return threadIdx.x % kLanes; }
  // All the groups of a warp keep in step.
  __device__ __forceinline__ static void Sync() {
    kLanes <= kWarp ? __syncwarp() : __syncthreads();
  }
};

// A pixel's faces, as clipping-inl.h takes them.
template <class T, int kSizeClass>
struct SharedFaces {
  int count;
  SharedStorage<T, kSizeClass>& shared;
  const Pixel<T>& pixel;

  __device__ __forceinline__ int Id(int i) const { return shared.faces[i]; }
  __device__ __forceinline__ const Box& BoxOf(int i) const { return shared.boxes[i]; }
  __device__ __forceinline__ decltype(auto) PlanesOf(int i) const {
    if constexpr (SharedStorage<T, kSizeClass>::kKeepsPlanes) {
      return (shared.planes[i]);
    } else {
      return pixel.PlanesToCompareOf(shared.faces[i]);
    }
  }
};

// Returns how many faces touch the pixel, or some number over kMaxPixelFaces. If they fit, leaves
// their visibility in shared storage, and in order those that may be seen.
template <class T, int kSizeClass>
__device__ __forceinline__ int ListAgain(const Scene<T>& scene, const Workspace<T>& workspace,
                                         const Pixel<T>& pixel, T bound,
                                         SharedStorage<T, kSizeClass>& shared) {
  constexpr int kLanes = SharedStorage<T, kSizeClass>::kLanes;
  if (shared.lane() == 0) shared.count = 0;
  shared.Sync();
  ForEachAtPixel<kLanes>(scene, workspace, pixel, bound, [&](int face) {
    ListEntry<T> entry;
    if (!pixel.Probe(face, bound, entry)) return true;
    const int at = atomicAdd(&shared.count, 1);
    if (at < shared.kCapacity) shared.found[at] = entry;
    return at < kMaxPixelFaces;
  });
  shared.Sync();
  // The first kernel has counted the faces of kUpTo16, whose two groups must keep in step.
  const int count = kSizeClass == kUpTo16 ? min(shared.count, shared.kCapacity) : shared.count;
  if (count > shared.kCapacity) return count;
  DIFFOPS_NO_UNROLL
  for (int i = shared.lane(); i < count; i += kLanes) {
    const ListEntry<T> entry = shared.found[i];
    int rank = 0;
    DIFFOPS_NO_UNROLL
    for (int other = 0; other < count; ++other) rank += shared.found[other].Before(entry);
    shared.order[rank] = i, shared.faces[rank] = entry.face;
  }
  shared.Sync();
  if (shared.lane() == 0) {
    shared.visibility = TestVisibility<T>(
        count, [&](int i) -> const ListEntry<T>& { return shared.found[shared.order[i]]; });
  }
  shared.Sync();
  return count;
}

// Of the first `count` faces in shared storage.
template <class T, int kSizeClass>
__device__ __forceinline__ bool HasManyOutlines(const Pixel<T>& pixel, int count,
                                                SharedStorage<T, kSizeClass>& shared) {
  for (int i = shared.lane(); i < OutlineCounts::kBuckets; i += shared.kLanes)
    shared.outlines.buckets[i] = 0;
  shared.Sync();
  DIFFOPS_NO_UNROLL
  for (int i = shared.lane(); i < count; i += shared.kLanes) {
    const Corners<T> corners = LoadFace(pixel.mesh, shared.faces[i]);
    shared.outlines.AddFace(
        EdgeHashes(corners), Contact<T, T>(corners, pixel.square), [](bool set) { return set; },
        [](int& bucket, int sign) { atomicAdd(&bucket, sign); });
  }
  shared.Sync();
  return shared.outlines.TooMany(count);
}

// Every thread calls sink.AddClipped(scene, faces, finishes, closed, clipper), with the shares in
// shared storage. A group that does not finish a pixel has no faces.
template <class T, int kSizeClass, class Sink>
__global__ void __launch_bounds__(SharedStorage<T, kSizeClass>::kThreads,
                                  sizeof(T) == 4
                                      ? Sink::kClipThreads / SharedStorage<T, kSizeClass>::kThreads
                                      : 1)
    ClipPixelsKernel(const __grid_constant__ Scene<T> scene,
                     const __grid_constant__ Workspace<T> workspace,
                     const __grid_constant__ Sink sink) {
  using Group = SharedStorage<T, kSizeClass>;
  constexpr int kLanes = Group::kLanes, kInStep = kLanes < kWarp ? kWarp / kLanes : 1;
  const int group = threadIdx.x / kLanes, lane = Group::lane();
  Group& shared = SharedArena().Take<Group>(Group::kGroups)[group];
  const int waiting = workspace.counters->waiting[kSizeClass];
  ClipperStorage<T> storage;
  Clipper<T> clipper(storage);
  LetNextKernelStart();
  for (int position = blockIdx.x * Group::kGroups + group; position - group % kInStep < waiting;
       position += gridDim.x * Group::kGroups) {
    const unsigned item = workspace.Queued(kSizeClass, min(position, waiting - 1));
    const int number = item & ~workspace.kClosed;
    const auto pixel =
        Pixel<T>::Queued(scene, workspace, item, Sink::kIsBackward ? kBackwardShift<T> : 0);
    SharedFaces<T, kSizeClass> faces = {0, shared, pixel};
    bool finishes = position < waiting, closed = item & workspace.kClosed, unoccluded = false;

    if constexpr (kSizeClass <= kUpTo8) {
      const int face = shared.faces[lane] =
          finishes ? workspace.queue_entries[number].faces[lane] : kNoFace;
      const unsigned listed = __ballot_sync(kAllLanes, face != kNoFace);
      faces.count = __popc(listed >> (threadIdx.x % kWarp - lane) & ((1 << kLanes) - 1));
    } else {
      const int count =
          ListAgain(scene, workspace, pixel, workspace.queue_entries[number].bound, shared);
      if (count <= Group::kCapacity) {
        faces.count = finishes ? shared.visibility.count : 0, closed = shared.visibility.closed();
        unoccluded = shared.visibility.unoccluded;
        if constexpr (Group::kCapacity > kFewFaces) {
          if (!unoccluded && faces.count > kFewFaces &&
              HasManyOutlines(pixel, faces.count, shared)) {
            finishes = false, faces.count = 0;
            if (lane == 0) workspace.Enqueue(kScanQueue, item);
          }
        }
      } else {
        finishes = false;
        const int queue = count > kMaxPixelFaces         ? kScanQueue
                          : count > CapacityOf(kUpTo256) ? kUpTo1024
                                                         : kUpTo256;
        if (lane == 0) workspace.Enqueue(queue, item);
      }
    }
    if (lane == 0) shared.steps_left = MaxSteps(faces.count);

    DIFFOPS_NO_UNROLL
    for (int i = lane; i < faces.count; i += kLanes) {
      if (Group::kKeepsPlanes) shared.planes[i] = pixel.PlanesToCompareOf(shared.faces[i]);
      const Planes<T>& planes = faces.PlanesOf(i);
      clipper.Start(planes, i);
      shared.boxes[i] = clipper.piece().BoxAround(planes.depth());
    }
    shared.Sync();
    SharedFaces<T, kSizeClass> others = faces;
    if (unoccluded) others.count = 0;
    DIFFOPS_NO_UNROLL
    for (int i = lane; i < faces.count; i += kLanes) {
      // Whether the steps run out does not depend on the order in which the faces take them.
      const int steps_left =
          kSizeClass <= kUpTo16 ? MaxSteps(faces.count) : atomicAdd(&shared.steps_left, 0);
      if (steps_left < 0) break;
      const Planes<T>& planes = faces.PlanesOf(i);
      if (kLanes < Group::kCapacity && faces.count > kLanes) clipper.Start(planes, i);
      shared.outcomes[i] = clipper.Measure(others, i, planes.depth(), steps_left, shared.shares[i]);
      const int steps =
          shared.outcomes[i] == clipper.kTooComplex ? steps_left + 1 : clipper.steps();
      if (steps) atomicSub(&shared.steps_left, steps);
    }
    shared.Sync();

    if (shared.steps_left < 0) {
      finishes = false, faces.count = 0;
      if (lane == 0) workspace.Enqueue(kScanQueue, item);
    }
    sink.AddClipped(scene, faces, finishes, closed, clipper);
    shared.Sync();
  }
  // A kernel that started early must not end before the one that it overlaps.
  if (blockIdx.x == gridDim.x - 1) AwaitPreviousKernel();
}

}  // namespace diffops::render::antialias
