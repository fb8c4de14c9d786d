// The forward pass on the CPU: bins the faces, then draws and shades one tile at a time.
#include "tf_ops/core/simd.h"

#include <atomic>

#include "tf_ops/rasterise/bins.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/rasterise/forward_cpu.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/rasterise/face_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::HWY_NAMESPACE {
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

// The nearest face at each pixel of a tile. A vector holds a block of pixels, as square as can be,
// since most faces are only a few pixels across.
template <class T>
class Tile {
  using V = Lanes<T>;
  using IdTag = hn::RebindToSigned<typename V::Tag>;
  using Id = hn::TFromD<IdTag>;
  static constexpr int kCount = V::kCount;
  static constexpr int kBlockWidth = std::min(kCount, 4), kBlockHeight = kCount / kBlockWidth;
  // Faces larger than this many pixels a side are first tested against patches of that size.
  static constexpr int kPatch = 16;

 public:
  const int left, top, width, height;

  Tile(const ImageSizes& sizes, const Centres<T>& centres, int left, int top)
      : left(left),
        top(top),
        width(std::min(kTileWidth, sizes.width - left)),
        height(std::min(kTileHeight, sizes.height - top)),
        blocks_across_(CeilDiv(width, kBlockWidth)),
        pixel_x_(T(2) / sizes.width),
        pixel_y_(T(2) / sizes.height) {
    const int blocks_down = CeilDiv(height, kBlockHeight);
    for (int i = 0; i < kCount; ++i) {
      for (int x = 0; x < blocks_across_; ++x) {
        x_[x][i] = centres.x[left + x * kBlockWidth + i % kBlockWidth];
      }
      for (int y = 0; y < blocks_down; ++y) {
        y_[y][i] = centres.y[top + y * kBlockHeight + i / kBlockWidth];
      }
    }
    std::fill_n(depths_, blocks_across_ * blocks_down * kCount, T(2));
    std::fill_n(ids_, blocks_across_ * blocks_down * kCount, kNoFace);
  }

  DIFFOPS_INLINE void Draw(const Mesh<T>& mesh, int id, PixelBox box) {
    const int x0 = std::max(box.left - left, 0), x1 = std::min(box.right - left, width - 1);
    const int y0 = std::max(box.top - top, 0), y1 = std::min(box.bottom - top, height - 1);
    if (x0 > x1 || y0 > y1) return;
    Face face;
    face.id = id;
    mesh.Indices(id, face.index);
    face.corners = BroadcastCorners<V>(mesh, face.index);
    const DepthPlane<T> plane(BroadcastCorners<T>(mesh, face.index));
    face.plane.base = V(plane.base);
    for (int i = 0; i < 3; ++i) face.plane.offset[i] = V(plane.offset[i]);
    if ((x1 - x0) * (y1 - y0) < 8 * kPatch * kPatch) return DrawBlocks(mesh, face, x0, y0, x1, y1);

    const V half_x(pixel_x_ * kPatch / 2), half_y(pixel_y_ * kPatch / 2);
    const V patch_offsets = V(hn::Iota(typename V::Tag(), 0)) * V(pixel_x_ * kPatch);
    for (int y = y0 / kPatch * kPatch; y <= y1; y += kPatch) {
      const V Y(y_[y / kBlockHeight][0] - pixel_y_ * (kPatch - 1) / 2);
      for (int first = x0 / kPatch * kPatch; first <= x1; first += kCount * kPatch) {
        const V X = V(x_[first / kBlockWidth][0] + pixel_x_ * (kPatch - 1) / 2) + patch_offsets;
        for (uint32_t todo = MayCover(face.corners, X, Y, half_x, half_y).Bits(); todo;
             todo &= todo - 1) {
          const int x = first + __builtin_ctz(todo) * kPatch;
          if (x > x1) break;
          DrawBlocks(mesh, face, std::max(x, x0), std::max(y, y0), std::min(x + kPatch - 1, x1),
                     std::min(y + kPatch - 1, y1));
        }
      }
    }
  }

  // Fills `faces` with one row's, and with kNoFace for a vector beyond.
  DIFFOPS_INLINE void ReadRow(int y, int* faces) const {
    const Id* from =
        ids_ + y / kBlockHeight * blocks_across_ * kCount + y % kBlockHeight * kBlockWidth;
    for (int x = 0; x < blocks_across_; ++x) {
      std::copy_n(from + x * kCount, kBlockWidth, faces + x * kBlockWidth);
    }
    std::fill_n(faces + width, kCount, kNoFace);
  }

 private:
  struct Face {
    Corners<V> corners;
    DepthPlane<V> plane;
    int id, index[3];
  };

  DIFFOPS_INLINE void DrawBlocks(const Mesh<T>& mesh, const Face& face, unsigned x0, unsigned y0,
                                 unsigned x1, unsigned y1) {
    const IdTag d;
    const auto id = hn::Set(d, face.id);
    for (unsigned y = y0 / kBlockHeight; y <= y1 / kBlockHeight; ++y) {
      const V Y = V::Load(y_[y]);
      for (unsigned x = x0 / kBlockWidth; x <= x1 / kBlockWidth; ++x) {
        const Edges<V> edges(face.corners, V::Load(x_[x]), Y);
        const V least = Least(edges.e), greatest = Greatest(edges.e);
        // Positive inside the face, negative outside, and zero on an edge.
        const V inside = Max(least, -greatest);
        if (!Any(inside >= V(0))) continue;
        V sign = Select(inside > V(0), Select(least > V(0), V(1), V(-1)), V(0));
        if (const uint32_t on_edge = (inside == V(0)).Bits(); HWY_UNLIKELY(on_edge)) {
          T signs[kCount];
          sign.Store(signs);
          ApplyFillRule(mesh, face.index, x, y, on_edge, signs);
          sign = V::Load(signs);
        }
        V depth;
        const Mask<T> covered = Covers(face.corners, face.plane, edges, sign, depth);
        const int at = (y * blocks_across_ + x) * kCount;
        const V old_depth = V::Load(depths_ + at);
        const auto old_id = hn::Load(d, ids_ + at);
        const Mask<T> earlier = {hn::RebindMask(typename V::Tag(), hn::Lt(id, old_id))};
        const Mask<T> wins = covered & ((depth < old_depth) | ((depth == old_depth) & earlier));
        Select(wins, depth, old_depth).Store(depths_ + at);
        hn::Store(hn::IfThenElse(hn::RebindMask(d, wins.raw), id, old_id), d, ids_ + at);
      }
    }
  }

  HWY_NOINLINE void ApplyFillRule(const Mesh<T>& mesh, const int (&index)[3], int x, int y,
                                  uint32_t lanes, T* signs) const {
    const Corners<T> corners = BroadcastCorners<T>(mesh, index);
    ForEachBit(lanes, [&](int i) {
      signs[i] = CommonSignOnEdge(corners, Edges<T>(corners, x_[x][i], y_[y][i]));
    });
  }

  const int blocks_across_;
  const T pixel_x_, pixel_y_;
  HWY_ALIGN T x_[kTileWidth / kBlockWidth][kCount];
  HWY_ALIGN T y_[kTileHeight / kBlockHeight][kCount];
  HWY_ALIGN T depths_[kTileWidth * kTileHeight];
  HWY_ALIGN Id ids_[kTileWidth * kTileHeight];
};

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

template <class T>
void DrawTile(const Scene<T>& scene, const BinPlan& plan, const Centres<T>& centres, int64_t image,
              int64_t slot, int number, T* pixels, FaceId* face_ids) {
  const Mesh<T> mesh = scene.MeshOf(image);
  Tile<T> tile(scene, centres, number % plan.tiles_across * kTileWidth,
               number / plan.tiles_across * kTileHeight);
  for (int run = 0; run < plan.runs; ++run) {
    plan.BinsOf(slot, run).ForEach(
        number, [&](const Bins::Entry& entry) HWY_ATTR { tile.Draw(mesh, entry.face, entry.box); });
  }
  auto shade_row = ShadeRow<0, T>;
  WithConstant<1, 3, 4>(scene.channels, [&](auto known) { shade_row = ShadeRow<known, T>; });
  for (int y = 0; y < tile.height; ++y) {
    int faces[kTileWidth + Lanes<T>::kCount];
    tile.ReadRow(y, faces);
    const int64_t in_image = int64_t{tile.top + y} * scene.width + tile.left;
    const int64_t in_batch = image * scene.pixels() + in_image;
    std::copy_n(faces, tile.width, face_ids + in_batch);
    shade_row(mesh, scene.channels, faces, &centres.x[tile.left], centres.y[tile.top + y],
              tile.width, scene.background[image] + in_image * scene.channels,
              pixels + in_batch * scene.channels);
  }
}

// Returns whether any face was skipped for its indices.
template <class T>
bool RasteriseImages(const Cpu& cpu, const Scene<T>& scene, T* pixels, FaceId* face_ids) {
  Arena arena(cpu.scratch);
  const BinPlan plan(scene, scene.face_count, arena);
  const Centres<T> centres(scene);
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
        DrawTile(scene, plan, centres, first + slot, slot, i % plan.tiles, pixels, face_ids);
      }
    });
  }
  return skipped;
}

}  // namespace
}  // namespace diffops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops {
namespace {

template <class T>
void RefuseIndicesPastTheEnd(const Scene<T>& scene) {
  for (int64_t image = 0; image < (scene.faces.stride ? scene.batch : 1); ++image) {
    const Mesh<T> mesh = scene.MeshOf(image);
    for (int face = 0; face < scene.face_count; ++face) {
      const auto [least, greatest] =
          std::minmax({mesh.RawIndex(face, 0), mesh.RawIndex(face, 1), mesh.RawIndex(face, 2)});
      if (least < 0 || greatest < scene.vertex_count) continue;
      Refuse("`faces` must hold indices below the number of vertices, ", scene.vertex_count,
             ", got ", greatest, ". Indices count from 0.");
    }
  }
}

}  // namespace

template <class T>
int64_t RasteriseScratch(const Cpu&, const Scene<T>& scene) {
  Arena arena(nullptr);
  BinPlan(scene, scene.face_count, arena);
  return arena.bytes();
}

template <class T>
void Rasterise(const Cpu& cpu, const Scene<T>& scene, T* pixels, FaceId* face_ids) {
  const bool skipped = DIFFOPS_DISPATCH(RasteriseImages<T>)(cpu, scene, pixels, face_ids);
  if (skipped && cpu.refuses_bad_values) RefuseIndicesPastTheEnd(scene);
}

template int64_t RasteriseScratch(const Cpu&, const Scene<float>&);
template int64_t RasteriseScratch(const Cpu&, const Scene<double>&);
template void Rasterise(const Cpu&, const Scene<float>&, float*, FaceId*);
template void Rasterise(const Cpu&, const Scene<double>&, double*, FaceId*);

}  // namespace diffops
#endif
