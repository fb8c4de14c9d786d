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
      typename Cutter<T>::Outcome outcomes[kCapacity];  // kTooComplex for point samples.
    };
  };
  int faces[kCapacity];
  int count, too_complex;
  Verdict<T> verdict;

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
      return pixel.PlanesOf(desk.faces[i]);
    }
  }
};

// Shares out the faces that may be at a pixel, nearer than `bound`. A thread stops once body(face)
// returns false.
template <int kLanes, class T, class Body>
__device__ __forceinline__ void ForEachAtPixel(const Scene<T>& scene, const Work<T>& work,
                                               const Pixel<T>& pixel, T bound, Body body) {
  const Extent* extents = work.extents + int64_t{pixel.slot} * scene.face_count;
  DIFFOPS_ROLLED
  for (int level = 0; level < work.levels; ++level) {
    const auto cell =
        *work.CellAt(pixel.slot, level, pixel.x / kPatchWidth, pixel.y / kPatchHeight);
    const int* listed = work.listed + (cell.end - cell.count);
    DIFFOPS_ROLLED
    for (int i = threadIdx.x % kLanes; i < cell.count; i += kLanes) {
      const Extent extent = extents[listed[i]];
      const PixelBox box = extent.box;
      if (box.left <= pixel.x && box.right >= pixel.x && box.top <= pixel.y &&
          box.bottom >= pixel.y && extent.near <= bound && !body(extent.face)) {
        return;
      }
    }
  }
}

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

// Leaves on the desk the face at each point sample and its share. Returns whether all have one.
template <class T>
__device__ __forceinline__ bool Sample(const Scene<T>& scene, const Work<T>& work,
                                       const Pixel<T>& pixel, Desk<T, kCrowd>& desk) {
  __shared__ unsigned long long nearest[kSamples];
  const int lane = desk.lane();
  __syncthreads();
  if (lane < kSamples) nearest[lane] = ~0ull, desk.faces[lane] = kNoFace;
  __syncthreads();
  // The first round finds the depths, and the second the earliest faces that have them.
#pragma unroll 1
  for (int round = 0; round < 2; ++round) {
    ForEachAtPixel<Desk<T, kCrowd>::kLanes>(scene, work, pixel, T(1), [&](int face) {
      if (!Contact<T, T>(LoadFace(pixel.mesh, face), pixel.square).touches) return true;
      const Planes<T> planes = pixel.PlanesOf(face);
#pragma unroll 1
      for (int i = 0; i < kSamples; ++i) {
        T depth;
        const T x = SampleOffset<T>(i % kSampleSide), y = SampleOffset<T>(i / kSampleSide);
        if (!planes.template Shows<T>(x, y, depth)) continue;
        const unsigned long long key = __double_as_longlong(2.0 + depth);  // Orders as depths do.
        if (round == 0) {
          atomicMin(nearest + i, key);
        } else if (key == nearest[i]) {
          atomicMin(reinterpret_cast<unsigned*>(desk.faces + i), face);
        }
      }
      return true;
    });
    __syncthreads();
  }
  if (lane < kSamples) {
    desk.shares[lane] = ShareOfSamples<T>(desk.faces, lane);
    desk.outcomes[lane] = Cutter<T>::kTooComplex;
  }
  return !__syncthreads_or(lane < kSamples && desk.faces[lane] == kNoFace);
}

// Every thread calls sink.AddCut(scene, faces, finishes, closed, cutter), with the shares on the
// desk. A group that does not finish a pixel has no faces.
template <class T, int kTier, class Sink>
__global__ void __launch_bounds__(Desk<T, kTier>::kThreads,
                                  sizeof(T) == 4 ? Sink::kCutThreads / Desk<T, kTier>::kThreads : 1)
    CutPixelsKernel(const __grid_constant__ Scene<T> scene, const __grid_constant__ Work<T> work,
                    const __grid_constant__ Sink sink, int any_queue) {
  using Group = Desk<T, kTier>;
  constexpr int kLanes = Group::kLanes, kInStep = kLanes < kWarp ? kWarp / kLanes : 1;
  const int group = threadIdx.x / kLanes, lane = Group::lane();
  Group& desk = SharedArena().Take<Group>(Group::kGroups)[group];
  const int queue = kTier == kCrowd ? any_queue : kTier, waiting = work.counters->waiting[queue];
  CuttingRoom<T> room;
  Cutter<T> cutter(room);
  LetNextKernelStart();
  for (int turn = blockIdx.x * Group::kGroups + group; turn - group % kInStep < waiting;
       turn += gridDim.x * Group::kGroups) {
    const unsigned item = work.Queued(queue, min(turn, waiting - 1));
    const int number = item & ~work.kClosed;
    int slot = number, y = work.by_pixels.Split(slot);
    const int x = work.by_width.Split(y);
    const Pixel<T> pixel(scene, work, slot, x, y, Sink::kIsBackward ? kBackwardShift<T> : 0);
    DeskFaces<T, kTier> faces = {0, desk, pixel};
    bool finishes = turn < waiting, closed = item & work.kClosed, crowded = false, plain = false;

    if (lane == 0) desk.too_complex = false;
    if constexpr (kTier <= kEight) {
      const int face = desk.faces[lane] = finishes ? work.notes[number].faces[lane] : kNoFace;
      const unsigned listed = __ballot_sync(kAllLanes, face != kNoFace);
      faces.count = __popc(listed >> (threadIdx.x % kWarp - lane) & ((1 << kLanes) - 1));
    } else {
      const int count = ListAgain(scene, work, pixel, work.notes[number].bound, desk);
      if (count <= Group::kCapacity) {
        faces.count = finishes ? desk.verdict.count : 0, closed = desk.verdict.closed();
        plain = desk.verdict.plain;
      } else if (kTier == kCrowd) {
        crowded = true;
      } else {
        finishes = false;
        if (lane == 0) work.Enqueue(count > CapacityOf(kHundreds) ? kCrowd : kHundreds, item);
      }
    }

    DIFFOPS_ROLLED
    for (int i = lane; i < faces.count; i += kLanes) {
      if (Group::kKeepsPlanes) desk.planes[i] = pixel.PlanesOf(desk.faces[i]);
      const Planes<T>& planes = faces.PlanesOf(i);
      cutter.Start(planes, i);
      desk.boxes[i] = cutter.piece().BoxAround(planes.depth());
    }
    desk.Sync();
    DeskFaces<T, kTier> others = faces;
    if (plain) others.count = 0;
    DIFFOPS_ROLLED
    for (int i = lane; i < faces.count; i += kLanes) {
      const Planes<T>& planes = faces.PlanesOf(i);
      if (kLanes < Group::kCapacity && faces.count > kLanes) cutter.Start(planes, i);
      desk.outcomes[i] = cutter.Measure(others, i, planes.depth(), desk.shares[i]);
      if (desk.outcomes[i] == cutter.kTooComplex) atomicOr(&desk.too_complex, true);
    }
    desk.Sync();

    if (crowded || desk.too_complex) {
      if constexpr (kTier == kCrowd) {
        closed = Sample(scene, work, pixel, desk);
        faces.count = kSamples;
      } else {
        finishes = false, faces.count = 0;
        if (lane == 0)
          work.notes[number].bound = Verdict<T>::kOpen, work.Enqueue(kTooComplexQueue, item);
      }
    }
    sink.AddCut(scene, faces, finishes, closed, cutter);
    desk.Sync();
  }
  // A kernel that started early must not end before the one that it overlaps.
  if (blockIdx.x == gridDim.x - 1) AwaitPreviousKernel();
}

}  // namespace diffops::cuda
