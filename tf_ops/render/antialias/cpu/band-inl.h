// Finds the faces' shares of each pixel in a band of rows, on the CPU.
#if defined(DIFFOPS_RENDER_ANTIALIAS_CPU_BAND_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_ANTIALIAS_CPU_BAND_INL_H_
#undef DIFFOPS_RENDER_ANTIALIAS_CPU_BAND_INL_H_
#else
#define DIFFOPS_RENDER_ANTIALIAS_CPU_BAND_INL_H_
#endif

#include "tf_ops/render/antialias/cpu/scanner-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::render::antialias::HWY_NAMESPACE {

// A band is worked through in square tiles.
constexpr int kTileSide = kBandHeight;

struct Tile {
  int left, top, width, height;
};

struct PixelPlace {
  int x, y;
  bool closed;  // As in Visibility.
};

// A vector of faces that nothing hides, each at its own pixel.
template <class T>
struct UnoccludedFaces {
  using V = Lanes<T>;
  const PixelPlace* places;
  const FaceLanes<T>& faces;
  const Square<V>& square;
  const Planes<V>& planes;
  const ClippedSquare<T, V>& clipped;
};

// The faces of a pixel in which they may hide each other, as clipping-inl.h takes them.
template <class T>
struct PixelFaces {
  struct Slot {
    Planes<T> planes;
    Share<T> share;
    int face;
    typename Clipper<T>::Outcome outcome;
  };
  int count;
  const Slot* slots;
  const Box* boxes;

  DIFFOPS_INLINE int Id(int i) const { return slots[i].face; }
  DIFFOPS_INLINE const Planes<T>& PlanesOf(int i) const { return slots[i].planes; }
  DIFFOPS_INLINE const Box& BoxOf(int i) const { return boxes[i]; }
};

// For each tile, calls sink.Skip(tile) if no face comes near. Otherwise calls sink.Begin(tile),
// then sink.Add(UnoccludedFaces) and sink.Add(place, square, PixelFaces or Scanner), and then
// sink.End(tile). Given a Scanner, it returns whether it needs the next level.
template <class T, class Sink>
class Band {
  using V = Lanes<T>;
  using Slot = typename PixelFaces<T>::Slot;
  static constexpr int kCount = V::kCount, kListed = 48;
  static constexpr int kBlockWidth = std::min(kCount, 4), kBlockHeight = kCount / kBlockWidth;

 public:
  Band(const Scene<T>& scene, const Extents& extents, int64_t image, T shift, Sink& sink)
      : scene_(scene),
        extents_(extents),
        image_(image),
        mesh_(scene.MeshOf(image)),
        shift_(shift),
        sink_(sink),
        entries_(kTileSide * kTileSide) {}

  void Run(int top, int end) {
    constexpr int kGroupWidth = 8 * kTileSide;
    extents_.InRows(image_, top, end - 1, in_band_);
    for (int start = 0; start < scene_.width; start += kGroupWidth) {
      InColumns(in_band_, start, kGroupWidth, in_group_);
      for (int left = start; left < std::min(start + kGroupWidth, scene_.width);
           left += kTileSide) {
        InColumns(in_group_, left, kTileSide, in_tile_);
        const Tile tile = {left, top, std::min(kTileSide, scene_.width - left), end - top};
        in_tile_.empty() ? sink_.Skip(tile) : RunTile(tile);
      }
    }
  }

 private:
  static void InColumns(const PrivateVector<Extent>& from, int left, int width,
                        PrivateVector<Extent>& to) {
    to.clear();
    for (const Extent& extent : from) {
      if (extent.box.left < left + width && extent.box.right >= left) to.push_back(extent);
    }
  }

  DIFFOPS_INLINE Square<V> SquareAt(V x, V y) const { return Square<V>::At(x, y, scene_, shift_); }

  // Calls offer(lane, entry) for each of `lanes` in which the face touches the square.
  template <class FaceOf, class Hashes, class Offer>
  DIFFOPS_INLINE static void ForEachEntry(const Contact<T, V>& contact, uint32_t lanes,
                                          FaceOf face_of, Hashes hashes_of, Offer offer) {
    T near[kCount], far[kCount];
    contact.near.Store(near), contact.far.Store(far);
    const uint32_t bits[6] = {contact.crosses[0].Bits(),  contact.crosses[1].Bits(),
                              contact.crosses[2].Bits(),  contact.flipped.Bits(),
                              contact.holds_probe.Bits(), contact.clipped.Bits()};
    ForEachBit(lanes & contact.touches.Bits(), [&](int lane) HWY_ATTR {
      const auto is = [&](int i) { return (bits[i] >> lane & 1) != 0; };
      const uint64_t signature =
          hashes_of(lane).Signature(is(0), is(1), is(2), is(3), is(4), is(5));
      offer(lane, ListEntry<T>{signature, near[lane], far[lane], face_of(lane)});
    });
  }

  // Offers a face to the lists of the tile's pixels, a block of them at a time.
  void List(const Tile& tile, const Extent& extent) {
    const unsigned x0 = std::max(extent.box.left - tile.left, 0);
    const unsigned y0 = std::max(extent.box.top - tile.top, 0);
    const unsigned x1 = std::min(extent.box.right - tile.left, tile.width - 1);
    const unsigned y1 = std::min(extent.box.bottom - tile.top, tile.height - 1);
    int index[3];
    mesh_.Indices(extent.face, index);
    const Corners<V> corners = BroadcastCorners<V>(mesh_, index);
    const EdgeHashes hashes(BroadcastCorners<T>(mesh_, index));
    const V lane = hn::Iota(typename V::Tag(), 0), down = Floor(lane * V(T(1) / kBlockWidth));
    const V across = lane - down * V(kBlockWidth);
    for (unsigned y = y0 / kBlockHeight * kBlockHeight; y <= y1; y += kBlockHeight) {
      for (unsigned x = x0 / kBlockWidth * kBlockWidth; x <= x1; x += kBlockWidth) {
        const int first = Place(x, y);
        const V limits = V::Load(limits_ + first), column = across + V(x), row = down + V(y);
        const Mask<T> wanted = (V(extent.near) <= limits) & (column >= V(x0)) & (column <= V(x1)) &
                               (row >= V(y0)) & (row <= V(y1));
        if (!Any(wanted)) continue;
        const Contact<T, V> contact(corners, SquareAt(column + V(tile.left), row + V(tile.top)));
        ForEachEntry(
            contact, (wanted & (contact.near <= limits)).Bits(), [&](int) { return extent.face; },
            [&](int) -> const EdgeHashes& { return hashes; },
            [&](int i, const ListEntry<T>& entry) HWY_ATTR {
              Nearest<T, kListed> nearest = {sizes_[first + i], limits_[first + i]};
              nearest.Offer(entry, entries_.data()[first + i]);
              sizes_[first + i] = nearest.size, limits_[first + i] = nearest.limit;
            });
      }
    }
  }

  // Pixels are stored block by block.
  DIFFOPS_INLINE static int Place(unsigned x, unsigned y) {
    return (y / kBlockHeight * (kTileSide / kBlockWidth) + x / kBlockWidth) * kCount +
           y % kBlockHeight * kBlockWidth + x % kBlockWidth;
  }

  void RunTile(const Tile& tile) {
    std::fill_n(sizes_, kTileSide * kTileSide, 0);
    std::fill_n(limits_, kTileSide * kTileSide, T(1));
    for (const Extent& extent : in_tile_) List(tile, extent);
    sink_.Begin(tile);
    for (int y = 0; y < tile.height; ++y) {
      in_row_.clear();
      for (int x = 0; x < tile.width; ++x) {
        const int at = Place(x, y);
        if (sizes_[at]) RunPixel(tile.left + x, tile.top + y, entries_.data()[at], sizes_[at]);
      }
    }
    if (queued_) FlushUnoccluded();
    sink_.End(tile);
  }

  DIFFOPS_INLINE void RunPixel(int x, int y, const ListEntry<T>* entries, int size) {
    const auto entry_at = [&](int i) -> const ListEntry<T>& { return entries[i]; };
    Visibility<T> visibility = TestVisibility<T>(size, entry_at);
    if (visibility.count == kListed) {
      if (!ListAgain(x, y, visibility.bound)) return ScanUnlisted(x, y);
      entries = all_.data();
      visibility = TestVisibility<T>(all_.size(), entry_at);
    }
    const PixelPlace place = {x, y, visibility.closed()};
    if (!visibility.unoccluded) {
      const bool scans =
          visibility.count > kFewFaces && HasManyOutlines(x, y, entries, visibility.count);
      return scans ? Scan(x, y, entries, visibility.count) : Clip(place, entries, visibility.count);
    }
    for (int i = 0; i < visibility.count; ++i) {
      places_[queued_] = place, faces_[queued_] = entries[i].face;
      columns_[queued_] = x, rows_[queued_] = y;
      if (++queued_ == kCount) FlushUnoccluded();
    }
  }

  HWY_NOINLINE void FlushUnoccluded() {
    for (; queued_ < kCount; ++queued_) {
      faces_[queued_] = kNoFace, columns_[queued_] = rows_[queued_] = 0;
    }
    queued_ = 0;
    const FaceLanes<T> faces(mesh_, faces_);
    const Square<V> square = SquareAt(V::Load(columns_), V::Load(rows_));
    const Planes<V> planes = FaceOnSquare<T, V>(faces.corners, square).planes;
    sink_.Add(UnoccludedFaces<T>{places_, faces, square, planes, ClippedSquare<T, V>(planes)});
  }

  // Calls body(ids, faces) with vectors of the faces that may be at a pixel, nearer than `bound`,
  // for as long as it returns true.
  template <class Body>
  DIFFOPS_INLINE bool ForEachAtPixel(int x, int y, T bound, Body body) {
    if (in_row_.empty()) {
      std::copy_if(
          in_tile_.begin(), in_tile_.end(), std::back_inserter(in_row_),
          [&](const Extent& extent) { return extent.box.top <= y && extent.box.bottom >= y; });
    }
    int ids[kCount], count = 0;
    for (const Extent& extent : in_row_) {
      ids[count] = extent.face;
      count += (extent.box.left <= x) & (extent.box.right >= x) & (extent.near <= bound);
      if (count < kCount) continue;
      if (!body(ids, FaceLanes<T>(mesh_, ids))) return false;
      count = 0;
    }
    std::fill(ids + count, ids + kCount, kNoFace);
    return !count || body(ids, FaceLanes<T>(mesh_, ids));
  }

  DIFFOPS_INLINE EdgeHashes HashesOf(const FaceLanes<T>& faces, int i) const {
    return EdgeHashes(
        BroadcastCorners<T>(mesh_, {faces.index[0][i], faces.index[1][i], faces.index[2][i]}));
  }

  // Puts a crowded pixel's whole list in `all_`, unless it is too long.
  HWY_NOINLINE bool ListAgain(int x, int y, T bound) {
    all_.clear();
    const auto list = [&](const int* ids, const FaceLanes<T>& faces) HWY_ATTR {
      const Contact<T, V> contact(faces.corners, SquareAt(V(x), V(y)));
      ForEachEntry(
          contact, faces.valid & (contact.near <= V(bound)).Bits(), [&](int i) { return ids[i]; },
          [&](int i) HWY_ATTR { return HashesOf(faces, i); },
          [&](int, const ListEntry<T>& entry) { all_.push_back(entry); });
      return all_.size() <= kMaxPixelFaces;
    };
    if (!ForEachAtPixel(x, y, bound, list)) return false;
    std::sort(all_.begin(), all_.end(),
              [](const ListEntry<T>& a, const ListEntry<T>& b) HWY_ATTR { return a.Before(b); });
    return true;
  }

  // Calls body(first, ids, faces) with vectors of the entries' faces.
  template <class Body>
  DIFFOPS_INLINE void ForEachListed(const ListEntry<T>* entries, int count, Body body) const {
    for (int first = 0; first < count; first += kCount) {
      int ids[kCount];
      for (int i = 0; i < kCount; ++i)
        ids[i] = first + i < count ? entries[first + i].face : kNoFace;
      body(first, ids, FaceLanes<T>(mesh_, ids));
    }
  }

  HWY_NOINLINE bool HasManyOutlines(int x, int y, const ListEntry<T>* entries, int count) const {
    OutlineCounts outlines = {};
    ForEachListed(entries, count, [&](int, const int*, const FaceLanes<T>& faces) HWY_ATTR {
      const Contact<T, V> contact(faces.corners, SquareAt(V(x), V(y)));
      ForEachBit(faces.valid, [&](int i) HWY_ATTR {
        outlines.AddFace(
            HashesOf(faces, i), contact,
            [&](Mask<T> mask) HWY_ATTR { return bool(mask.Bits() >> i & 1); },
            [](int& bucket, int sign) { bucket += sign; });
      });
    });
    return outlines.TooMany(count);
  }

  HWY_NOINLINE void Clip(PixelPlace place, const ListEntry<T>* entries, int count) {
    if (slots_.size() < size_t(count)) slots_.resize(count), boxes_.resize(count);
    ForEachListed(entries, count,
                  [&](int first, const int* ids, const FaceLanes<T>& lanes) HWY_ATTR {
                    const PlanesByLane<T> planes(
                        PlanesToCompare<T>(lanes.corners, SquareAt(V(place.x), V(place.y))));
                    ForEachBit(lanes.valid, [&](int i) HWY_ATTR {
                      slots_[first + i].planes = planes[i], slots_[first + i].face = ids[i];
                    });
                  });
    const PixelFaces<T> faces = {count, slots_.data(), boxes_.data()};
    ClipperStorage<T> storage;
    Clipper<T> clipper(storage);
    if (starts_.size() < size_t(count)) starts_.resize(count);
    for (int i = 0; i < count; ++i) {
      clipper.Start(slots_[i].planes, i);
      starts_[i] = clipper.piece();
      boxes_[i] = starts_[i].BoxAround(slots_[i].planes.depth());
    }
    T area = 0;
    int steps_left = MaxSteps(count);
    for (int i = 0; i < count; ++i) {
      Slot& slot = slots_[i];
      clipper.Resume(starts_[i]);
      slot.outcome = clipper.Measure(faces, i, slot.planes.depth(), steps_left, slot.share);
      area += slot.share.area, steps_left -= clipper.steps();
      if (slot.outcome == clipper.kTooComplex || steps_left < 0)
        return Scan(place.x, place.y, entries, count);
    }
    place.closed = UncoveredShare(area, place.closed) == 0;
    sink_.Add(place, Square<T>::At(place.x, place.y, scene_, shift_), faces);
  }

  HWY_NOINLINE void Scan(int x, int y, const ListEntry<T>* entries, int count) {
    in_order_.assign(entries, entries + count);
    std::sort(in_order_.begin(), in_order_.end(),
              [](const ListEntry<T>& a, const ListEntry<T>& b) { return a.face < b.face; });
    ScanLevels(x, y, [&](const Square<V>& square) HWY_ATTR {
      ForEachListed(in_order_.data(), count,
                    [&](int, const int* ids, const FaceLanes<T>& faces)
                        HWY_ATTR { scanner_.Draw(ids, faces, faces.valid, square); });
    });
  }

  HWY_NOINLINE void ScanUnlisted(int x, int y) {
    ScanLevels(x, y, [&](const Square<V>& square) HWY_ATTR {
      ForEachAtPixel(x, y, 1, [&](const int* ids, const FaceLanes<T>& faces) HWY_ATTR {
        const uint32_t lanes = faces.valid & Contact<T, V>(faces.corners, square).touches.Bits();
        if (lanes) scanner_.Draw(ids, faces, lanes, square);
        return true;
      });
    });
  }

  template <class Draw>
  DIFFOPS_INLINE void ScanLevels(int x, int y, Draw draw) {
    ScanLines<T> lines = {unsigned(x), unsigned(y), 0};
    for (bool more = true; more; ++lines.level) {
      scanner_.Begin(lines, Sink::kIsBackward && lines.level == 0);
      draw(SquareAt(V(x), V(y)));
      scanner_.End();
      more = sink_.Add({x, y, !Sink::kIsBackward && scanner_.Closed()},
                       Square<T>::At(x, y, scene_, shift_), scanner_);
    }
  }

  const Scene<T>& scene_;
  const Extents& extents_;
  const int64_t image_;
  const Mesh<T> mesh_;
  const T shift_;
  Sink& sink_;
  PrivateVector<Extent> in_band_, in_group_, in_tile_;
  PrivateVector<Extent> in_row_;  // Filled when a pixel first needs it.

  // The lists of the tile's pixels.
  const Buffer<ListEntry<T>[kListed]> entries_;
  int sizes_[kTileSide * kTileSide];
  T limits_[kTileSide * kTileSide];

  // Unoccluded faces that wait to fill a vector.
  int queued_ = 0, faces_[kCount];
  PixelPlace places_[kCount];
  T columns_[kCount], rows_[kCount];

  // The pixel being clipped.
  PrivateVector<ListEntry<T>> all_, in_order_;
  PrivateVector<Slot> slots_;
  PrivateVector<Box> boxes_;
  PrivateVector<Polygon<T>> starts_;
  Scanner<T> scanner_;
};

}  // namespace diffops::render::antialias::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
