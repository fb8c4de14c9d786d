// Launches the kernels of the forward or the backward pass, which differ in their sinks.
#pragma once

#include "tf_ops/render/antialias/gpu/clipped_pixels.cuh"
#include "tf_ops/render/antialias/gpu/scanned_pixels.cuh"
#include "tf_ops/render/antialias/gpu/unoccluded_pixels.cuh"

namespace diffops::render::antialias {

template <int kSizeClass, class T, class Sink>
void ClipPixels(const Gpu& gpu, const Scene<T>& scene, const Workspace<T>& workspace,
                const Sink& sink) {
  using Group = SharedStorage<T, kSizeClass>;
  if (kSizeClass > kUpTo2 && kSizeClass < kUpTo256 && scene.face_count < CapacityOf(kSizeClass - 1))
    return;
  // More blocks than run at once, so that those with slow pixels are given fewer.
  const int64_t blocks =
      std::min<int64_t>(CeilDiv(scene.batch * scene.pixels(), Group::kGroups),
                        (kSizeClass == kUpTo1024 ? 1 << 19 : 1 << 20) / Group::kThreads);
  // Every size class's queue is complete once kUpTo64 has run. So the classes after kUpTo1024 fill
  // in beside the larger ones' last pixels.
  Launch<kSizeClass != kUpTo64 && kSizeClass != kUpTo1024>(
      gpu, ClipPixelsKernel<T, kSizeClass, Sink>,
      {blocks, Group::kThreads, Group::kGroups * int{sizeof(Group)}}, scene, workspace, sink);
}

template <class T, class Sink>
void RunPasses(const Gpu& gpu, const Scene<T>& whole, Workspace<T> workspace, const Sink& sink) {
  if (whole.pixels() == 0) return;
  for (; workspace.first_image < whole.batch; workspace.first_image += workspace.images) {
    Scene<T> scene = whole;
    scene.batch = std::min(workspace.images, whole.batch - workspace.first_image);
    BinFaces(gpu, scene, workspace);
    const TiledScene<T> tiled(scene, kWarpTileWidth * kListWarps, kWarpTileHeight);
    Launch(gpu, UnoccludedPixelsKernel<T, Sink>, {tiled.tiles, kWarp * kListWarps}, tiled,
           workspace, sink);
    ClipPixels<kUpTo64>(gpu, scene, workspace, sink);
    ClipPixels<kUpTo1024>(gpu, scene, workspace, sink);
    ClipPixels<kUpTo256>(gpu, scene, workspace, sink);
    ClipPixels<kUpTo16>(gpu, scene, workspace, sink);
    ClipPixels<kUpTo8>(gpu, scene, workspace, sink);
    ClipPixels<kUpTo4>(gpu, scene, workspace, sink);
    ClipPixels<kUpTo2>(gpu, scene, workspace, sink);
    Launch(gpu, ScanPixelsKernel<T, Sink>,
           {std::min<int64_t>(scene.batch * scene.pixels(), 2048), kScanThreads}, scene, workspace,
           sink);
  }
}

}  // namespace diffops::render::antialias
