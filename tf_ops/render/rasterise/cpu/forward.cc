// Draws colours or fragments on the CPU, for every call without antialiasing. It is a tiled,
// sort-middle rasteriser: it bins the faces, then draws and shades one tile at a time.
#include "tf_ops/core/cpu/simd.h"

#include <atomic>

#include "tf_ops/render/rasterise/cpu/bins.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/render/rasterise/cpu/forward.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/render/rasterise/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::render::rasterise::HWY_NAMESPACE {
namespace {

// Bins faces [begin, end), one in each lane. Returns whether any was skipped for its indices.
template <class T>
bool BinFaces(const Scene<T>& scene, const Mesh<T>& mesh, int begin, int end, Bins bins,
              int spare) {
  constexpr int kCount = Lanes<T>::kCount;
  bins.Clear(spare);
  if (scene.vertex_count == 0) return true;
  bool skipped = false;
  // Backwards, so that the lists run forwards.
  for (int first = begin + (end - begin - 1) / kCount * kCount; first >= begin; first -= kCount) {
    int faces[kCount];
    for (int i = 0; i < kCount; ++i) faces[i] = first + i < end ? first + i : kNoFace;
    const FaceLanes<T> lanes(mesh, faces);
    skipped |= __builtin_popcount(lanes.valid) < std::min(kCount, end - first);
    const Bounds<Lanes<T>> bounds = BoundsOf<T>(lanes.corners, scene.height, scene.width);
    T left[kCount], top[kCount], right[kCount], bottom[kCount];
    bounds.left.Store(left), bounds.top.Store(top);
    bounds.right.Store(right), bounds.bottom.Store(bottom);
    for (uint32_t todo = bounds.Filled().Bits() & lanes.valid; todo;) {
      const int i = 31 - __builtin_clz(todo);
      todo ^= 1u << i;
      bins.Add(first + i,
               {int16_t(left[i]), int16_t(top[i]), int16_t(right[i]), int16_t(bottom[i])});
    }
  }
  return skipped;
}

// Colours `count` pixels of a row. kChannels is 0 if it is not known at compile time.
template <int kChannels, class T>
HWY_NOINLINE void ShadeRow(const Mesh<T>& mesh, int any_channels, const int* faces, const T* X, T Y,
                           int count, const T* __restrict background, T* __restrict pixels) {
  using V = Lanes<T>;
  constexpr int kCount = V::kCount;
  const int64_t channels = kChannels ? kChannels : any_channels;
  int copied_to = 0;  // Runs of background are copied whole.
  const auto copy_background = [&](int end) {
    if (end <= copied_to) return;
    std::copy(background + copied_to * channels, background + end * channels,
              pixels + copied_to * channels);
  };
  for (int first = 0; first < count; first += kCount) {
    const uint32_t uncovered = LanesHolding<T>(faces + first, kNoFace);
    if (uncovered == kEveryLane<T>) continue;
    copy_background(uncovered ? std::min(first + kCount, count) : first);
    copied_to = first + kCount;

    const FaceLanes<T> lanes(mesh, faces + first);
    const auto weights = Weights<V>::Of(Edges<V>(lanes.corners, V::Load(X + first), V(Y)).e);
    T b1[kCount], b2[kCount];
    weights.b1.Store(b1), weights.b2.Store(b2);
    const auto shade = [&](int lane, int source) HWY_ATTR {
      const T* c0 = mesh.colors + lanes.Row(0, source, channels);
      const T* c1 = mesh.colors + lanes.Row(1, source, channels);
      const T* c2 = mesh.colors + lanes.Row(2, source, channels);
      T* to = pixels + (first + lane) * channels;
      for (int c = 0; c < channels; ++c) {
        to[c] = Weights<T>{b1[lane], b2[lane]}.Blend(c0[c], c1[c], c2[c]);
      }
    };
    if (lanes.uniform) {
      for (int lane = 0; lane < kCount; ++lane) shade(lane, 0);
    } else {
      ForEachBit(lanes.valid, [&](int lane) HWY_ATTR { shade(lane, lane); });
    }
  }
  copy_background(count);
}

// Writes the barycentrics of `count` pixels of a row.
template <class T>
HWY_NOINLINE void WeighRow(const Mesh<T>& mesh, const int* faces, const T* X, T Y, int count,
                           T* barycentrics) {
  using V = Lanes<T>;
  constexpr int kCount = V::kCount;
  for (int first = 0; first < count; first += kCount) {
    V b[3] = {V(0), V(0), V(0)};
    if (LanesHolding<T>(faces + first, kNoFace) != kEveryLane<T>) {
      const FaceLanes<T> lanes(mesh, faces + first);
      const auto weights = Weights<V>::Of(Edges<V>(lanes.corners, V::Load(X + first), V(Y)).e);
      const Mask<T> covered = Mask<T>::FromBits(lanes.valid);
      b[0] = Select(covered, weights.b0(), V(0));
      b[1] = Select(covered, weights.b1, V(0)), b[2] = Select(covered, weights.b2, V(0));
    }
    T last[3 * kCount];
    T* to = first + kCount <= count ? barycentrics + 3 * first : last;
    hn::StoreInterleaved3(b[0].raw, b[1].raw, b[2].raw, typename V::Tag(), to);
    if (to == last) std::copy_n(last, 3 * (count - first), barycentrics + 3 * first);
  }
}

template <class T, bool kPeels>
void DrawTile(const Scene<T>& scene, const BinPlan& plan, const Centres<T>& centres, int64_t image,
              int64_t slot, int number, const RenderTarget<T>& out) {
  const Mesh<T> mesh = scene.MeshOf(image);
  Tile<T, kPeels> tile(scene, centres, number % plan.tiles_across * kTileWidth,
                       number / plan.tiles_across * kTileHeight);
  const auto row_start = [&](int y) { return int64_t{tile.top + y} * scene.width + tile.left; };
  if constexpr (kPeels) {
    for (int y = 0; y < tile.height; ++y) {
      tile.PeelRow(y, out.behind_faces[image] + row_start(y),
                   out.behind_depths[image] + row_start(y));
    }
  }
  for (int run = 0; run < plan.runs; ++run) {
    plan.BinsOf(slot, run).ForEach(
        number, [&](const Bins::Entry& entry) HWY_ATTR { tile.Draw(mesh, entry.face, entry.box); });
  }
  auto shade_row = ShadeRow<0, T>;
  WithConstant<1, 3, 4>(scene.channels, [&](auto known) { shade_row = ShadeRow<known, T>; });
  for (int y = 0; y < tile.height; ++y) {
    int faces[kTileWidth + Lanes<T>::kCount];
    tile.ReadRow(y, faces);
    const int64_t in_batch = image * scene.pixels() + row_start(y);
    const T *X = &centres.x[tile.left], Y = centres.y[tile.top + y];
    std::copy_n(faces, tile.width, out.face_ids + in_batch);
    if (out.barycentrics) {
      T depths[kTileWidth];
      tile.ReadDepths(y, depths);
      std::copy_n(depths, tile.width, out.depths + in_batch);
      WeighRow(mesh, faces, X, Y, tile.width, out.barycentrics + 3 * in_batch);
    } else {
      shade_row(mesh, scene.channels, faces, X, Y, tile.width,
                scene.background[image] + row_start(y) * scene.channels,
                out.pixels + in_batch * scene.channels);
    }
  }
}

// Returns whether any face was skipped for its indices.
template <class T>
bool RasteriseImages(const Cpu& cpu, const Scene<T>& scene, const RenderTarget<T>& out) {
  Arena arena(cpu.scratch);
  const BinPlan plan(scene, scene.face_count, arena);
  const Centres<T> centres(scene);
  const auto draw_tile = out.behind_faces.data ? DrawTile<T, true> : DrawTile<T, false>;
  std::atomic<bool> skipped = false;
  for (int64_t first = 0; first < scene.batch; first += plan.images_per_pass) {
    const int64_t images = std::min(plan.images_per_pass, scene.batch - first);
    cpu.ParallelRanges(images * plan.runs, 2048 / (plan.run_length + 1),
                       [&](int64_t i, int64_t end) {
                         for (; i < end; ++i) {
                           const int64_t slot = i / plan.runs;
                           const int run = i % plan.runs, begin = run * plan.run_length;
                           if (BinFaces(scene, scene.MeshOf(first + slot), begin,
                                        std::min(begin + plan.run_length, scene.face_count),
                                        plan.BinsOf(slot, run), plan.spare)) {
                             skipped.store(true, std::memory_order_relaxed);
                           }
                         }
                       });
    const int64_t grain = 4096 / (scene.pixels() + scene.face_count);
    cpu.ParallelRanges(images * plan.tiles, grain, [&](int64_t i, int64_t end) {
      for (; i < end; ++i) {
        const int64_t slot = i / plan.tiles;
        draw_tile(scene, plan, centres, first + slot, slot, i % plan.tiles, out);
      }
    });
  }
  return skipped;
}

}  // namespace
}  // namespace diffops::render::rasterise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops::render::rasterise {

template <class T>
int64_t RasteriseScratch(const Cpu&, const Scene<T>& scene) {
  Arena arena(nullptr);
  BinPlan(scene, scene.face_count, arena);
  return arena.bytes();
}

template <class T>
void Rasterise(const Cpu& cpu, const Scene<T>& scene, const RenderTarget<T>& out) {
  const bool skipped = DIFFOPS_DISPATCH(RasteriseImages<T>)(cpu, scene, out);
  if (skipped) RefuseIndicesPastTheEnd(scene);
}

template int64_t RasteriseScratch(const Cpu&, const Scene<float>&);
template int64_t RasteriseScratch(const Cpu&, const Scene<double>&);
template void Rasterise(const Cpu&, const Scene<float>&, const RenderTarget<float>&);
template void Rasterise(const Cpu&, const Scene<double>&, const RenderTarget<double>&);

}  // namespace diffops::render::rasterise
#endif
