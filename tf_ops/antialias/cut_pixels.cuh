// The later kernels: a group of threads takes a queued pixel, and each cuts some of its faces.
#pragma once

#include "tf_ops/antialias/work.cuh"

namespace diffops::cuda {

// A group's shared memory.
template <class T, int kTier>
struct Desk {
  static constexpr int kCapacity = CapacityOf(kTier);
  static constexpr int kLanes = kTier == kCrowd      ? 256
                                : kTier == kHundreds ? 128
                                : kTier == kDozens   ? kWarp
                                                     : kCapacity;
  static constexpr int kThreads = kLanes < 64 ? 64 : kLanes, kGroups = kThreads / kLanes;
  static constexpr bool kKeepsPlanes = kTier != kCrowd;

  Planes<T> planes[kKeepsPlanes ? kCapacity : 1];
  union {
    struct {
      Entry<T> found[kCapacity];
      int16_t order[kCapacity];
    };
    struct {
      Box boxes[kCapacity];
      Share<T> shares[kCapacity];
      typename Cutter<T>::Outcome outcomes[kCapacity];
    };
  };
  int faces[kCapacity];
  int count, steps_left;
  Verdict<T> verdict;
  std::conditional_t<(kCapacity > kFewFaces), OutlineCounts, char> outlines;

  __device__ __forceinline__ static int lane() { return threadIdx.x % kLanes; }
  // All the groups of a warp keep in step.
  __device__ __forceinline__ static void Sync() {
    kLanes <= kWarp ? __syncwarp() : __syncthreads();
  }
};

// A pixel's faces, as cutting.h takes them.
template <class T, int kTier>
struct DeskFaces {
  int count;
  Desk<T, kTier>& desk;
  const Pixel<T>& pixel;

  __device__ __forceinline__ int Id(int i) const { return desk.faces[i]; }
  __device__ __forceinline__ const Box& BoxOf(int i) const { return desk.boxes[i]; }
  __device__ __forceinline__ decltype(auto) PlanesOf(int i) const {
    if constexpr (Desk<T, kTier>::kKeepsPlanes) {
      return (desk.planes[i]);
    } else {
      return pixel.PlanesToCompareOf(desk.faces[i]);
    }
  }
};

// Returns how many faces touch the pixel, or some number over kMaxPixelFaces. If they fit, leaves
// their verdict on the desk, and in order those that it counts.
template <class T, int kTier>
__device__ __forceinline__ int ListAgain(const Scene<T>& scene, const Work<T>& work,
                                         const Pixel<T>& pixel, T bound, Desk<T, kTier>& desk) {
  constexpr int kLanes = Desk<T, kTier>::kLanes;
  if (desk.lane() == 0) desk.count = 0;
  desk.Sync();
  ForEachAtPixel<kLanes>(scene, work, pixel, bound, [&](int face) {
    Entry<T> entry;
    if (!pixel.Probe(face, bound, entry)) return true;
    const int at = atomicAdd(&desk.count, 1);
    if (at < desk.kCapacity) desk.found[at] = entry;
    return at < kMaxPixelFaces;
  });
  desk.Sync();
  // The first kernel has counted the faces of kSixteen, whose two groups must keep in step.
  const int count = kTier == kSixteen ? min(desk.count, desk.kCapacity) : desk.count;
  if (count > desk.kCapacity) return count;
  DIFFOPS_ROLLED
  for (int i = desk.lane(); i < count; i += kLanes) {
    const Entry<T> entry = desk.found[i];
    int rank = 0;
    DIFFOPS_ROLLED
    for (int other = 0; other < count; ++other) rank += desk.found[other].Before(entry);
    desk.order[rank] = i, desk.faces[rank] = entry.face;
  }
  desk.Sync();
  if (desk.lane() == 0) {
    desk.verdict =
        Judge<T>(count, [&](int i) -> const Entry<T>& { return desk.found[desk.order[i]]; });
  }
  desk.Sync();
  return count;
}

// Of the first `count` faces on the desk.
template <class T, int kTier>
__device__ __forceinline__ bool HasManyOutlines(const Pixel<T>& pixel, int count,
                                                Desk<T, kTier>& desk) {
  for (int i = desk.lane(); i < OutlineCounts::kBuckets; i += desk.kLanes)
    desk.outlines.buckets[i] = 0;
  desk.Sync();
  DIFFOPS_ROLLED
  for (int i = desk.lane(); i < count; i += desk.kLanes) {
    const Corners<T> corners = LoadFace(pixel.mesh, desk.faces[i]);
    desk.outlines.AddFace(
        EdgeHashes(corners), Contact<T, T>(corners, pixel.square), [](bool set) { return set; },
        [](int& bucket, int sign) { atomicAdd(&bucket, sign); });
  }
  desk.Sync();
  return desk.outlines.TooMany(count);
}

// Every thread calls sink.AddCut(scene, faces, finishes, closed, cutter), with the shares on the
// desk. A group that does not finish a pixel has no faces.
template <class T, int kTier, class Sink>
__global__ void __launch_bounds__(Desk<T, kTier>::kThreads,
                                  sizeof(T) == 4 ? Sink::kCutThreads / Desk<T, kTier>::kThreads : 1)
    CutPixelsKernel(const __grid_constant__ Scene<T> scene, const __grid_constant__ Work<T> work,
                    const __grid_constant__ Sink sink) {
  using Group = Desk<T, kTier>;
  constexpr int kLanes = Group::kLanes, kInStep = kLanes < kWarp ? kWarp / kLanes : 1;
  const int group = threadIdx.x / kLanes, lane = Group::lane();
  Group& desk = SharedArena().Take<Group>(Group::kGroups)[group];
  const int waiting = work.counters->waiting[kTier];
  CuttingRoom<T> room;
  Cutter<T> cutter(room);
  LetNextKernelStart();
  for (int turn = blockIdx.x * Group::kGroups + group; turn - group % kInStep < waiting;
       turn += gridDim.x * Group::kGroups) {
    const unsigned item = work.Queued(kTier, min(turn, waiting - 1));
    const int number = item & ~work.kClosed;
    const auto pixel =
        Pixel<T>::Queued(scene, work, item, Sink::kIsBackward ? kBackwardShift<T> : 0);
    DeskFaces<T, kTier> faces = {0, desk, pixel};
    bool finishes = turn < waiting, closed = item & work.kClosed, plain = false;

    if constexpr (kTier <= kEight) {
      const int face = desk.faces[lane] = finishes ? work.notes[number].faces[lane] : kNoFace;
      const unsigned listed = __ballot_sync(kAllLanes, face != kNoFace);
      faces.count = __popc(listed >> (threadIdx.x % kWarp - lane) & ((1 << kLanes) - 1));
    } else {
      const int count = ListAgain(scene, work, pixel, work.notes[number].bound, desk);
      if (count <= Group::kCapacity) {
        faces.count = finishes ? desk.verdict.count : 0, closed = desk.verdict.closed();
        plain = desk.verdict.plain;
        if constexpr (Group::kCapacity > kFewFaces) {
          if (!plain && faces.count > kFewFaces && HasManyOutlines(pixel, faces.count, desk)) {
            finishes = false, faces.count = 0;
            if (lane == 0) work.Enqueue(kScanQueue, item);
          }
        }
      } else {
        finishes = false;
        const int queue = count > kMaxPixelFaces          ? kScanQueue
                          : count > CapacityOf(kHundreds) ? kCrowd
                                                          : kHundreds;
        if (lane == 0) work.Enqueue(queue, item);
      }
    }
    if (lane == 0) desk.steps_left = MaxSteps(faces.count);

    DIFFOPS_ROLLED
    for (int i = lane; i < faces.count; i += kLanes) {
      if (Group::kKeepsPlanes) desk.planes[i] = pixel.PlanesToCompareOf(desk.faces[i]);
      const Planes<T>& planes = faces.PlanesOf(i);
      cutter.Start(planes, i);
      desk.boxes[i] = cutter.piece().BoxAround(planes.depth());
    }
    desk.Sync();
    DeskFaces<T, kTier> others = faces;
    if (plain) others.count = 0;
    DIFFOPS_ROLLED
    for (int i = lane; i < faces.count; i += kLanes) {
      // Whether the steps run out does not depend on the order in which the faces take them.
      const int steps_left =
          kTier <= kSixteen ? MaxSteps(faces.count) : atomicAdd(&desk.steps_left, 0);
      if (steps_left < 0) break;
      const Planes<T>& planes = faces.PlanesOf(i);
      if (kLanes < Group::kCapacity && faces.count > kLanes) cutter.Start(planes, i);
      desk.outcomes[i] = cutter.Measure(others, i, planes.depth(), steps_left, desk.shares[i]);
      const int steps = desk.outcomes[i] == cutter.kTooComplex ? steps_left + 1 : cutter.steps();
      if (steps) atomicSub(&desk.steps_left, steps);
    }
    desk.Sync();

    if (desk.steps_left < 0) {
      finishes = false, faces.count = 0;
      if (lane == 0) work.Enqueue(kScanQueue, item);
    }
    sink.AddCut(scene, faces, finishes, closed, cutter);
    desk.Sync();
  }
  // A kernel that started early must not end before the one that it overlaps.
  if (blockIdx.x == gridDim.x - 1) AwaitPreviousKernel();
}

}  // namespace diffops::cuda
