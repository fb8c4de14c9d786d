// The first kernel: a thread lists the faces of one pixel. It finishes the pixel if they are plain,
// as most are, and otherwise queues it.
#pragma once

#include "tf_ops/antialias/candidates.cuh"
#include "tf_ops/antialias/shown_faces.cuh"

namespace diffops::cuda {

// Of a block, which keeps its room until its slowest warp ends.
constexpr int kPlainWarps = 2;

// Puts a pixel's nearest faces in `entries`. It stops where those that remain cannot change the
// verdict, which so does not depend on the order of the cells' lists.
template <class T>
__device__ __forceinline__ Verdict<T> ListNearest(Candidates<T>& candidates, const Pixel<T>& pixel,
                                                  Entry<T> (&entries)[kListed]) {
  Nearest<T, kListed> nearest;
  Verdict<T> verdict = {0, Verdict<T>::kOpen, true};
  // Of the faces since the last gap in depth. They tell when a verdict is worth trying.
  uint64_t tally = 0;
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
        if (done || (floor > far && Covers(tally) && !candidates.more_rounds())) break;
        if (floor > far) tally = 0;
        if (Entry<T> entry; pixel.Probe(face, nearest.limit, entry)) {
          nearest.Offer(entry, entries);
          tally += entry.tally, far = Max(far, entry.far);
        }
        candidates.Advance();
      }
      if (candidates.more_rounds()) break;
      verdict = Judge<T>(nearest.size, [&](int i) -> const Entry<T>& { return entries[i]; });
      done = done || floor > verdict.bound;
      tally = 0;
    }
  }
  return verdict;
}

// The whole warp calls sink.AddPlain(scene, pixel, finishes, entries, count, closed, room). A lane
// that does not finish its pixel has a count of 0.
template <class T, class Sink>
__global__ void __launch_bounds__(kWarp* kPlainWarps,
                                  sizeof(T) == 4 ? Sink::kPlainThreads / (kWarp * kPlainWarps) : 1)
    PlainPixelsKernel(const __grid_constant__ TiledScene<T> scene,
                      const __grid_constant__ Work<T> work, const __grid_constant__ Sink sink) {
  __shared__ union {
    CandidateTable candidates;
    typename Sink::Room sink;
  } shared[kPlainWarps];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const auto origin = Sink::kIsBackward ? scene.InterleavedOrigin() : scene.BlockOrigin();
  const int left = origin.left + warp * kPatchWidth;
  if (left >= scene.width) return;
  const Pixel<T> pixel(scene, work, origin.image, left + lane % kPatchWidth,
                       origin.top + lane / kPatchWidth, Sink::kIsBackward ? kBackwardShift<T> : 0);

  Entry<T> entries[kListed];
  Candidates<T> candidates(scene, work, pixel, shared[warp].candidates);
  const Verdict<T> verdict = ListNearest(candidates, pixel, entries);
  __syncwarp();
  const bool waits = !verdict.plain || verdict.count == kListed;
  if (waits) {
    const int number = pixel.slot * work.by_pixels.value() + pixel.in_image;
    const unsigned item = number | (verdict.closed() ? work.kClosed : 0);
    Note<T> note;
#pragma unroll
    for (int i = 0; i < CapacityOf(kEight); ++i) {
      note.faces[i] = i < verdict.count ? entries[i].face : kNoFace;
    }
    if (verdict.count > CapacityOf(kEight)) note.bound = verdict.bound;
    work.Enqueue(verdict.count == kListed ? kDozens : 31 - __clz(max(verdict.count - 1, 1)), item);
    work.notes[number] = note;
  }
  const bool finishes = !waits && pixel.x < scene.width && pixel.y < scene.height;
  sink.AddPlain(scene, pixel, finishes, entries, finishes ? verdict.count : 0, verdict.closed(),
                shared[warp].sink);
}

}  // namespace diffops::cuda
