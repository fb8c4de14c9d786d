// Finds the nearest face at each pixel of a tile, on the CPU.
#if defined(DIFFOPS_RASTERISE_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RASTERISE_TILE_INL_H_
#undef DIFFOPS_RASTERISE_TILE_INL_H_
#else
#define DIFFOPS_RASTERISE_TILE_INL_H_
#endif

#include "tf_ops/rasterise/bins.h"
#include "tf_ops/rasterise/face_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::HWY_NAMESPACE {

// A vector holds a block of pixels, as square as can be, since most faces are only a few pixels
// across. With kPeels, only what follows a given layer is drawn.
template <class T, bool kPeels>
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
    const int size = blocks_across_ * blocks_down * kCount;
    std::fill_n(depths_, size, T(1));
    std::fill_n(ids_, size, kNoFace);
    if (kPeels) std::fill_n(behind_depths_, size, T(1)), std::fill_n(behind_ids_, size, kNoFace);
  }

  // Sets one row of the layer to draw behind.
  void PeelRow(int y, const FaceId* faces, const T* depths) {
    for (int x = 0; x < width; ++x) {
      const int at = RowStart(y) + x / kBlockWidth * kCount + x % kBlockWidth;
      if (faces[x] < 0) continue;
      behind_depths_[at] = depths[x];
      behind_ids_[at] = std::min<FaceId>(faces[x], kMaxMeshSize);
    }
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
    CopyRow(ids_ + RowStart(y), faces);
    std::fill_n(faces + width, kCount, kNoFace);
  }

  // `depths` has room for a whole tile's row. A pixel without a face has depth 1.
  DIFFOPS_INLINE void ReadDepths(int y, T* depths) const { CopyRow(depths_ + RowStart(y), depths); }

 private:
  DIFFOPS_INLINE int RowStart(int y) const {
    return y / kBlockHeight * blocks_across_ * kCount + y % kBlockHeight * kBlockWidth;
  }

  template <class From, class To>
  DIFFOPS_INLINE void CopyRow(const From* from, To* to) const {
    for (int x = 0; x < blocks_across_; ++x) {
      std::copy_n(from + x * kCount, kBlockWidth, to + x * kBlockWidth);
    }
  }

  struct Face {
    Corners<V> corners;
    DepthPlane<V> plane;
    int id, index[3];
  };

  DIFFOPS_INLINE static Mask<T> Earlier(hn::Vec<IdTag> a, hn::Vec<IdTag> b) {
    return {hn::RebindMask(typename V::Tag(), hn::Lt(a, b))};
  }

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
        Mask<T> wins = covered & Precedes(depth, old_depth, Earlier(id, old_id));
        if constexpr (kPeels) {
          wins = wins & Precedes(V::Load(behind_depths_ + at), depth,
                                 Earlier(hn::Load(d, behind_ids_ + at), id));
        }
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
  HWY_ALIGN T behind_depths_[kPeels ? kTileWidth * kTileHeight : 1];
  HWY_ALIGN Id behind_ids_[kPeels ? kTileWidth * kTileHeight : 1];
};

}  // namespace diffops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
