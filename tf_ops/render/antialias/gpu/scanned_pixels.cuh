// The kernel for pixels that are too crowded to clip: a block takes one, and supersamples it along
// scan lines, with their depth buffer in shared memory.
#pragma once

#include "tf_ops/render/antialias/gpu/workspace.cuh"
#include "tf_ops/render/antialias/scan_gradient-inl.h"

namespace diffops::render::antialias {

constexpr int kThreadSamples = 16, kScanThreads = kScanLines * kLineSamples / kThreadSamples;

// The face at each of a line's samples.
struct LineSamples {
  const int* faces;

  DIFFOPS_INLINE int operator[](int sample) const { return faces[sample]; }
  DIFFOPS_INLINE int EndOfRun(int first, int end) const {
    int at = first + 1;
    DIFFOPS_NO_UNROLL
    while (at < end && faces[at] == faces[first]) ++at;
    return at;
  }

  // As NeedsNextLevel takes them.
  DIFFOPS_INLINE int LoneSamples(int begin, int end) const {
    int count = 0;
    for (int i = Max(begin, 1); i < Min(end, kLineSamples - 1); ++i) {
      count += (faces[i] != faces[i - 1]) & (faces[i] != faces[i + 1]);
    }
    return count;
  }
};

// One thread's part of a line.
template <class T>
struct SampleRange {
  ScanLines<T> lines;
  int line, begin, end;
  LineSamples shown;
  // For the backward pass: all the lines' samples, and the farthest of the borders'.
  LineSamples all;
  int farthest;
  bool has_next_level;
};

// An integer that orders as depths do.
template <class T>
__device__ __forceinline__ auto DepthKey(T depth) {
  if constexpr (sizeof(T) == 4) {
    const int bits = __float_as_int(depth + 0);  // Adding zero removes -0.
    return bits ^ (bits >> 31 & INT32_MAX);
  } else {
    const long long bits = __double_as_longlong(depth + 0);
    return bits ^ (bits >> 63 & INT64_MAX);
  }
}

// Calls visit(face, sample, depth) for each sample that a face holds, on the first kLines lines of
// each axis. Samples are counted through all the lines. A thread takes one face on one line at a
// time, so that large faces do not keep the block waiting for a single thread.
template <int kLines, class T, class Visit>
__device__ __forceinline__ void ForEachSample(const Scene<T>& scene, const Workspace<T>& workspace,
                                              const Pixel<T>& pixel, const ScanLines<T>& lines,
                                              Visit visit) {
  struct Found {
    Planes<T> planes;
    int face;
  };
  __shared__ Found found[kScanThreads];
  __shared__ int places;
  if (threadIdx.x == 0) places = 0;
  __syncthreads();
  ForEachAtPixel<kScanThreads, true>(scene, workspace, pixel, T(1), [&](int face) {
    bool touches = face != kNoFace;
    if (touches) {
      const Corners<T> corners = LoadFace(pixel.mesh, face);
      if ((touches = Contact<T, T>(corners, pixel.square).touches)) {
        found[atomicAdd(&places, 1)] = {PlanesToCompare<T>(corners, pixel.square), face};
      }
    }
    const int count = __syncthreads_count(touches);
    if (count == 0) return true;
    if (threadIdx.x == 0) places = 0;
    DIFFOPS_NO_UNROLL
    for (int item = threadIdx.x; item < count * 2 * kLines; item += kScanThreads) {
      const Found& one = found[item / (2 * kLines)];
      const int axis = item / kLines % 2, line = axis * kLinesOfAnAxis + item % kLines;
      T first, last;
      const ScanLine<T> scanned = lines[line];
      Chords<T, T>(one.planes, axis).Samples(scanned, first, last);
      const Line<T> on_line = scanned.DepthOf(one.planes.depth());
      DIFFOPS_NO_UNROLL
      for (T sample = first; sample <= last; ++sample) {
        const T depth = MulAdd(on_line.x, scanned.Position(sample), on_line.c);
        if (depth >= -1 && depth < 1) visit(one.face, line * kLineSamples + int(sample), depth);
      }
    }
    __syncthreads();
    return true;
  });
}

// Every thread calls sink.AddScanned(scene, pixel, range, closed). Returns whether the pixel needs
// the next level.
template <class T, class Sink>
__device__ __forceinline__ bool ScanLevel(const Scene<T>& scene, const Workspace<T>& workspace,
                                          const Sink& sink, const Pixel<T>& pixel,
                                          const ScanLines<T>& lines) {
  constexpr int kLinesToDraw = Sink::kIsBackward ? kLinesOfAnAxis : kInnerLines;
  __shared__ decltype(DepthKey(T())) nearest[kScanLines * kLineSamples], deepest;
  __shared__ int shown[kScanLines * kLineSamples], farthest, lone;
  for (int i = threadIdx.x; i < kScanLines * kLineSamples; i += kScanThreads) {
    nearest[i] = DepthKey(T(1)), shown[i] = kNoFace;
  }
  if (threadIdx.x == 0) deepest = DepthKey(T(-1)), farthest = INT32_MAX, lone = 0;
  // The first round finds the depths, and the second the earliest faces that have them.
  DIFFOPS_NO_UNROLL
  for (int round = 0; round < 2; ++round) {
    ForEachSample<kLinesToDraw>(scene, workspace, pixel, lines, [&](int face, int at, T depth) {
      if (round == 0) {
        atomicMin(nearest + at, DepthKey(depth));
      } else if (DepthKey(depth) == nearest[at]) {
        atomicMin(reinterpret_cast<unsigned*>(shown + at), face);
      }
    });
  }
  const int line = threadIdx.x * kThreadSamples / kLineSamples;
  const int begin = threadIdx.x * kThreadSamples % kLineSamples, end = begin + kThreadSamples;
  const int start = line * kLineSamples;
  if constexpr (Sink::kIsBackward) {
    int own = start + begin;
    for (int i = own; i < start + end; ++i) own = nearest[i] > nearest[own] ? i : own;
    if (IsBorder(line)) atomicMax(&deepest, nearest[own]);
    if (!IsBorder(line)) atomicAdd(&lone, LineSamples{shown + start}.LoneSamples(begin, end));
    __syncthreads();
    if (IsBorder(line) && nearest[own] == deepest) atomicMin(&farthest, own);
  }
  bool open = false;
  for (int i = max(begin, 1); i < min(end, 1 + kInnerSamples); ++i) {
    open |= !IsBorder(line) && shown[start + i] == kNoFace;
  }
  const bool closed = !__syncthreads_or(open);
  const bool more = NeedsNextLevel(lines.level, lone);
  sink.AddScanned(scene, pixel, {lines, line, begin, end, {shown + start}, {shown}, farthest, more},
                  closed);
  __syncthreads();
  return more;
}

template <class T, class Sink>
__global__ void __launch_bounds__(kScanThreads)
    ScanPixelsKernel(const __grid_constant__ Scene<T> scene,
                     const __grid_constant__ Workspace<T> workspace,
                     const __grid_constant__ Sink sink) {
  for (int position = blockIdx.x; position < workspace.counters->waiting[kScanQueue];
       position += gridDim.x) {
    const auto pixel = Pixel<T>::Queued(scene, workspace, workspace.Queued(kScanQueue, position),
                                        Sink::kIsBackward ? kBackwardShift<T> : 0);
    ScanLines<T> lines = {unsigned(pixel.x), unsigned(pixel.y), 0};
    while (ScanLevel(scene, workspace, sink, pixel, lines) && Sink::kIsBackward) ++lines.level;
  }
}

}  // namespace diffops::render::antialias
