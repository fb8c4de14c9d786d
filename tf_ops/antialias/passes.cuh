// Launches the kernels of the forward or the backward pass, which differ in their sinks.
#pragma once

#include "tf_ops/antialias/cut_pixels.cuh"
#include "tf_ops/antialias/plain_pixels.cuh"
#include "tf_ops/antialias/scan_pixels.cuh"

namespace diffops::cuda {

template <int kTier, class T, class Sink>
void CutPixels(const Gpu& gpu, const Scene<T>& scene, const Work<T>& work, const Sink& sink) {
  using Group = Desk<T, kTier>;
  if (kTier > kTwo && kTier < kHundreds && scene.face_count < CapacityOf(kTier - 1)) return;
  // More blocks than run at once, so that those with slow pixels are given fewer.
  const int64_t blocks = std::min<int64_t>(CeilDiv(scene.batch * scene.pixels(), Group::kGroups),
                                           (kTier == kCrowd ? 1 << 19 : 1 << 20) / Group::kThreads);
  // Every tier's queue is complete once kDozens has run. So the tiers after kCrowd fill in beside
  // the larger ones' last pixels.
  Launch<kTier != kDozens && kTier != kCrowd>(
      gpu, CutPixelsKernel<T, kTier, Sink>,
      {blocks, Group::kThreads, Group::kGroups * int{sizeof(Group)}}, scene, work, sink);
}

template <class T, class Sink>
void RunPasses(const Gpu& gpu, const Scene<T>& whole, Work<T> work, const Sink& sink) {
  if (whole.pixels() == 0) return;
  for (; work.first_image < whole.batch; work.first_image += work.images) {
    Scene<T> scene = whole;
    scene.batch = std::min(work.images, whole.batch - work.first_image);
    ListFaces(gpu, scene, work);
    const TiledScene<T> tiled(scene, kPatchWidth * kPlainWarps, kPatchHeight);
    Launch(gpu, PlainPixelsKernel<T, Sink>, {tiled.tiles, kWarp * kPlainWarps}, tiled, work, sink);
    CutPixels<kDozens>(gpu, scene, work, sink);
    CutPixels<kCrowd>(gpu, scene, work, sink);
    CutPixels<kHundreds>(gpu, scene, work, sink);
    CutPixels<kSixteen>(gpu, scene, work, sink);
    CutPixels<kEight>(gpu, scene, work, sink);
    CutPixels<kFour>(gpu, scene, work, sink);
    CutPixels<kTwo>(gpu, scene, work, sink);
    Launch(gpu, ScanPixelsKernel<T, Sink>,
           {std::min<int64_t>(scene.batch * scene.pixels(), 2048), kScanThreads}, scene, work,
           sink);
  }
}

}  // namespace diffops::cuda
