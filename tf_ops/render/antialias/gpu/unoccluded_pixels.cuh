// The kernel for every pixel: a thread lists its faces by an insertion sort. It finishes the pixel
// if none of them hides another, as in most, and otherwise queues it by their number.
#pragma once

#include "tf_ops/render/antialias/gpu/candidates.cuh"
#include "tf_ops/render/antialias/gpu/shown_faces.cuh"

namespace diffops::render::antialias {

// Of a block, which holds its resources until its slowest warp ends.
constexpr int kListWarps = 2;

// Puts a pixel's nearest faces in `entries`. It stops where those that remain cannot change what is
// visible, which so does not depend on the order of the bins' lists.
template <class T>
__device__ __forceinline__ Visibility<T> ListNearest(Candidates<T>& candidates,
                                                     const Pixel<T>& pixel,
                                                     ListEntry<T> (&entries)[kListed]) {
  Nearest<T, kListed> nearest;
  Visibility<T> visibility = {0, Visibility<T>::kOpen, true};
  // Of the faces since the last gap in depth. They tell when a visibility test is worth trying.
  uint64_t signature = 0;
  T far = -2;
  while (candidates.more_rounds()) {
    candidates.StartRound();
    for (bool done = false; !done;) {
      int face;
      float near, floor;
      while (true) {
        while (!(done = !candidates.Peek(face, near, floor) || floor > nearest.limit) &&
               near > nearest.limit) {
          candidates.Advance();
        }
        if (done || (floor > far && CoversSquare(signature) && !candidates.more_rounds())) break;
        if (floor > far) signature = 0;
        if (ListEntry<T> entry; pixel.Probe(face, nearest.limit, entry)) {
          nearest.Offer(entry, entries);
          signature += entry.signature, far = Max(far, entry.far);
        }
        candidates.Advance();
      }
      if (candidates.more_rounds()) break;
      visibility =
          TestVisibility<T>(nearest.size, [&](int i) -> const ListEntry<T>& { return entries[i]; });
      done = done || floor > visibility.bound;
      signature = 0;
    }
  }
  return visibility;
}

// The whole warp calls sink.AddUnoccluded(scene, pixel, finishes, entries, count, closed, storage).
// A lane that does not finish its pixel has a count of 0.
template <class T, class Sink>
__global__ void __launch_bounds__(kWarp* kListWarps,
                                  sizeof(T) == 4 ? Sink::kListThreads / (kWarp * kListWarps) : 1)
    UnoccludedPixelsKernel(const __grid_constant__ TiledScene<T> scene,
                           const __grid_constant__ Workspace<T> workspace,
                           const __grid_constant__ Sink sink) {
  __shared__ union {
    CandidateTable candidates;
    typename Sink::WarpStorage sink;
  } shared[kListWarps];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const auto origin = Sink::kIsBackward ? scene.InterleavedOrigin() : scene.BlockOrigin();
  const int left = origin.left + warp * kWarpTileWidth;
  if (left >= scene.width) return;
  const Pixel<T> pixel(scene, workspace, origin.image, left + lane % kWarpTileWidth,
                       origin.top + lane / kWarpTileWidth,
                       Sink::kIsBackward ? kBackwardShift<T> : 0);

  ListEntry<T> entries[kListed];
  Candidates<T> candidates(scene, workspace, pixel, shared[warp].candidates);
  const Visibility<T> visibility = ListNearest(candidates, pixel, entries);
  __syncwarp();
  const bool waits = !visibility.unoccluded || visibility.count == kListed;
  if (waits) {
    const int number = pixel.slot * workspace.by_pixels.value() + pixel.in_image;
    const unsigned item = number | (visibility.closed() ? workspace.kClosed : 0);
    QueueEntry<T> queue_entry;
#pragma unroll
    for (int i = 0; i < CapacityOf(kUpTo8); ++i) {
      queue_entry.faces[i] = i < visibility.count ? entries[i].face : kNoFace;
    }
    if (visibility.count > CapacityOf(kUpTo8)) queue_entry.bound = visibility.bound;
    workspace.Enqueue(
        visibility.count == kListed ? kUpTo64 : 31 - __clz(max(visibility.count - 1, 1)), item);
    workspace.queue_entries[number] = queue_entry;
  }
  const bool finishes = !waits && pixel.x < scene.width && pixel.y < scene.height;
  sink.AddUnoccluded(scene, pixel, finishes, entries, finishes ? visibility.count : 0,
                     visibility.closed(), shared[warp].sink);
}

}  // namespace diffops::render::antialias
