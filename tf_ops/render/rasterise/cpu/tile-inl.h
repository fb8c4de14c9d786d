// Finds the nearest face at each pixel of a tile on the CPU, with edge functions and a depth
// buffer. Large faces are first tested against coarse blocks.
#if defined(DIFFOPS_RENDER_RASTERISE_CPU_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_RASTERISE_CPU_TILE_INL_H_
#undef DIFFOPS_RENDER_RASTERISE_CPU_TILE_INL_H_
#else
#define DIFFOPS_RENDER_RASTERISE_CPU_TILE_INL_H_
#endif

#include "tf_ops/render/common/cpu/face_lanes-inl.h"
#include "tf_ops/render/rasterise/cpu/bins.h"
#include "tf_ops/render/rasterise/rasterise.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::render::rasterise::HWY_NAMESPACE {
using namespace render::HWY_NAMESPACE;

// A vector holds a block of pixels, as square as can be, since most faces are only a few pixels
// across. With kPeels, only what follows a given layer is drawn.
template <class T, bool kPeels>
class Tile {
  using V = Lanes<T>;
  using IdTag = hn::RebindToSigned<typename V::Tag>;
  using Id = hn::TFromD<IdTag>;
  static constexpr int kCount = V::kCount;
  static constexpr int kBlockWidth = std::min(kCount, 4), kBlockHeight = kCount / kBlockWidth;
  // A face with small bounds is drawn in all of their blocks. One with huge bounds is first tested
  // against coarse blocks of this many pixels a side.
  static constexpr int kCoarse = 16, kSmallArea = 64, kHugeArea = 8 * kCoarse * kCoarse;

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
    if ((x1 - x0) * (y1 - y0) >= kSmallArea) return DrawLarge(mesh, id, x0, y0, x1, y1);
    const Face face(mesh, id);
    for (unsigned y = unsigned(y0) / kBlockHeight; y <= unsigned(y1) / kBlockHeight; ++y) {
      for (unsigned x = unsigned(x0) / kBlockWidth; x <= unsigned(x1) / kBlockWidth; ++x) {
        DrawBlock(mesh, face, x, y);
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
  DIFFOPS_INLINE int BlockStart(int x, int y) const { return (y * blocks_across_ + x) * kCount; }

  DIFFOPS_INLINE int RowStart(int y) const {
    return BlockStart(0, y / kBlockHeight) + y % kBlockHeight * kBlockWidth;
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

    DIFFOPS_INLINE Face(const Mesh<T>& mesh, int id) : id(id) {
      mesh.Indices(id, index);
      corners = Sorted(BroadcastCorners<V>(mesh, index));
      plane = DepthPlane<V>(corners);
    }
  };

  DIFFOPS_INLINE static Mask<T> Earlier(hn::Vec<IdTag> a, hn::Vec<IdTag> b) {
    return {hn::RebindMask(typename V::Tag(), hn::Lt(a, b))};
  }

  // No fragment of the face is nearer, even after rounding: its depth is a weighted mean of the
  // corners'. That fails behind the eye, and so near it that products underflow.
  DIFFOPS_INLINE static V Nearest(const Face& face) {
    const auto &w = face.corners.w, &offset = face.plane.offset;
    const V least = Least<V>({offset[0] / w[0], offset[1] / w[1], offset[2] / w[2]});
    return Select(Least(w) < V(T(1e-6)), V(-1),
                  Max(V(-1), face.plane.base + (least - V(T(1e-5)) * Abs(least))));
  }

  // Which of a row of rectangles, one for each lane and the first at (x, y), a face may touch.
  template <int kWidth, int kHeight>
  DIFFOPS_INLINE uint32_t Touched(const Face& face, unsigned x, unsigned y) const {
    const V steps = V(hn::Iota(typename V::Tag(), 0)) * V(pixel_x_ * kWidth);
    const V X = V(x_[x / kBlockWidth][0] + pixel_x_ * (kWidth - 1) / 2) + steps;
    const V Y(y_[y / kBlockHeight][0] - pixel_y_ * (kHeight - 1) / 2);
    constexpr T kMargin = T(1) / 16;  // Beyond the outer pixels' centres, for rounding.
    const V half_x(pixel_x_ * (T(kWidth - 1) / 2 + kMargin));
    const V half_y(pixel_y_ * (T(kHeight - 1) / 2 + kMargin));
    return MayCover(face.corners, X, Y, half_x, half_y).Bits();
  }

  HWY_NOINLINE void DrawLarge(const Mesh<T>& mesh, int id, int x0, int y0, int x1, int y1) {
    const Face face(mesh, id);
    const V nearest = Nearest(face);
    if ((x1 - x0) * (y1 - y0) < kHugeArea) return DrawVisible(mesh, face, nearest, x0, y0, x1, y1);
    for (int y = y0 / kCoarse * kCoarse; y <= y1; y += kCoarse) {
      for (int x = x0 / kCoarse * kCoarse; x <= x1; x += kCount * kCoarse) {
        const uint32_t touched = Touched<kCoarse, kCoarse>(face, x, y);
        if (!touched) continue;
        const int first = __builtin_ctz(touched), end = 32 - __builtin_clz(touched);
        DrawVisible(mesh, face, nearest, std::max(x + first * kCoarse, x0), std::max(y, y0),
                    std::min(x + end * kCoarse - 1, x1), std::min(y + kCoarse - 1, y1));
      }
    }
  }

  // Skips the blocks that the face misses, or in which it is hidden. The rest are listed first,
  // since a branch on each would be mispredicted.
  DIFFOPS_INLINE void DrawVisible(const Mesh<T>& mesh, const Face& face, V nearest, unsigned x0,
                                  unsigned y0, unsigned x1, unsigned y1) {
    uint16_t blocks[kTileWidth * kTileHeight / kCount];
    int count = 0;
    for (unsigned first = x0 / kBlockWidth; first <= x1 / kBlockWidth; first += kCount) {
      const unsigned last = std::min(first + kCount - 1, x1 / kBlockWidth);
      for (unsigned y = y0 / kBlockHeight; y <= y1 / kBlockHeight; ++y) {
        uint32_t touched =
            Touched<kBlockWidth, kBlockHeight>(face, first * kBlockWidth, y * kBlockHeight);
        for (unsigned x = first; x <= last; ++x, touched >>= 1) {
          blocks[count] = y * kTileWidth + x;
          count += touched & Any(nearest <= V::Load(depths_ + BlockStart(x, y)));
        }
      }
    }
    for (int i = 0; i < count; ++i) {
      DrawBlock(mesh, face, blocks[i] % kTileWidth, blocks[i] / kTileWidth);
    }
  }

  DIFFOPS_INLINE void DrawBlock(const Mesh<T>& mesh, const Face& face, int x, int y) {
    const Edges<V> edges(face.corners, V::Load(x_[x]), V::Load(y_[y]));
    const V least = Least(edges.e), greatest = Greatest(edges.e);
    // Positive inside the face, negative outside, and zero on an edge.
    const V inside = Max(least, -greatest);
    if (!Any(inside >= V(0))) return;
    V sign = Select(inside > V(0), Select(least > V(0), V(1), V(-1)), V(0));
    if (const uint32_t on_edge = (inside == V(0)).Bits(); HWY_UNLIKELY(on_edge)) {
      T signs[kCount];
      sign.Store(signs);
      ApplyFillRule(mesh, face.index, x, y, on_edge, signs);
      sign = V::Load(signs);
    }
    V depth;
    const Mask<T> covered = Covers(face.corners, face.plane, edges, sign, depth);
    const IdTag d;
    const int at = BlockStart(x, y);
    const V old_depth = V::Load(depths_ + at);
    const auto id = hn::Set(d, face.id), old_id = hn::Load(d, ids_ + at);
    Mask<T> wins = covered & Precedes(depth, old_depth, Earlier(id, old_id));
    if constexpr (kPeels) {
      wins = wins & Precedes(V::Load(behind_depths_ + at), depth,
                             Earlier(hn::Load(d, behind_ids_ + at), id));
    }
    Select(wins, depth, old_depth).Store(depths_ + at);
    hn::Store(hn::IfThenElse(hn::RebindMask(d, wins.raw), id, old_id), d, ids_ + at);
  }

  HWY_NOINLINE void ApplyFillRule(const Mesh<T>& mesh, const int (&index)[3], int x, int y,
                                  uint32_t lanes, T* signs) const {
    const Corners<T> corners = Sorted(BroadcastCorners<T>(mesh, index));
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

}  // namespace diffops::render::rasterise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
