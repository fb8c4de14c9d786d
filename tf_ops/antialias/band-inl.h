// Finds the faces' shares of each pixel in a band of rows, on the CPU.
#if defined(DIFFOPS_ANTIALIAS_BAND_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_ANTIALIAS_BAND_INL_H_
#undef DIFFOPS_ANTIALIAS_BAND_INL_H_
#else
#define DIFFOPS_ANTIALIAS_BAND_INL_H_
#endif

#include "tf_ops/antialias/antialias.h"
#include "tf_ops/core/buffer.h"
#include "tf_ops/rasterise/face_lanes-inl.h"
#include "tf_ops/rasterise/partial_sums.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::HWY_NAMESPACE {

// clang-format off: each needs those before it.
#include "tf_ops/antialias/plane_formulas.h"
#include "tf_ops/antialias/share_formulas.h"
#include "tf_ops/antialias/list.h"
#include "tf_ops/antialias/cutting.h"
// clang-format on

// The extents of a call's faces, and the rows that each group of them spans.
class Extents {
  static constexpr int kGroup = 64;
  struct Rows {
    int16_t top, bottom;
  };

 public:
  template <class T>
  Extents(const Scene<T>& scene, Arena& arena)
      : faces_(scene.vertex_count ? scene.face_count : 0),
        groups_(CeilDiv(faces_, kGroup)),
        extents_(arena.Take<Extent>(scene.batch * faces_)),
        rows_(arena.Take<Rows>(scene.batch * groups_)) {}

  template <class T>
  void Find(const Cpu& cpu, const Scene<T>& scene) const {
    cpu.ParallelRanges(scene.batch * groups_, 64, [&](int64_t group, int64_t end) {
      for (; group < end; ++group) FindGroup(scene, group / groups_, group % groups_);
    });
  }

  // Replaces `found` with the extents that meet rows [top, bottom].
  void InRows(int64_t image, int top, int bottom, PrivateVector<Extent>& found) const {
    found.clear();
    for (int group = 0; group < groups_; ++group) {
      const Rows rows = rows_[image * groups_ + group];
      if (rows.top > bottom || rows.bottom < top) continue;
      for (int face = group * kGroup; face < std::min((group + 1) * kGroup, faces_); ++face) {
        const Extent& extent = extents_[image * faces_ + face];
        if (extent.box.top <= bottom && extent.box.bottom >= top) found.push_back(extent);
      }
    }
  }

 private:
  template <class T>
  void FindGroup(const Scene<T>& scene, int64_t image, int group) const {
    constexpr int kCount = Lanes<T>::kCount;
    const int end = std::min((group + 1) * kGroup, faces_);
    Rows rows = {INT16_MAX, -1};
    for (int first = group * kGroup; first < end; first += kCount) {
      int faces[kCount];
      for (int i = 0; i < kCount; ++i) faces[i] = first + i < end ? first + i : kNoFace;
      const FaceLanes<T> lanes(scene.MeshOf(image), faces);
      const auto bounds = BoundsOf<T>(lanes.corners, scene.height, scene.width, T(0.5));
      T left[kCount], top[kCount], right[kCount], bottom[kCount], near[kCount];
      bounds.left.Store(left), bounds.top.Store(top);
      bounds.right.Store(right), bounds.bottom.Store(bottom);
      DepthRange(lanes.corners).SafeNear().Store(near);
      const uint32_t seen = bounds.Filled().Bits() & lanes.valid;
      for (int i = 0; i < std::min(kCount, end - first); ++i) {
        Extent& extent = extents_[image * faces_ + first + i];
        extent = {{INT16_MAX, INT16_MAX, -1, -1}, 0, first + i};
        if (!(seen >> i & 1)) continue;
        extent.box = {int16_t(left[i]), int16_t(top[i]), int16_t(right[i]), int16_t(bottom[i])};
        extent.near = near[i];
        rows = {std::min(rows.top, extent.box.top), std::max(rows.bottom, extent.box.bottom)};
      }
    }
    rows_[image * groups_ + group] = rows;
  }

  int faces_, groups_;
  Extent* extents_;
  Rows* rows_;
};

// A band is worked through in square patches.
constexpr int kPatch = kBandHeight;

struct Patch {
  int left, top, width, height;
};

struct PixelPlace {
  int x, y;
  bool closed;  // As in Verdict.
};

// A vector of faces that only their own edges cut, each in a pixel of its own choosing.
template <class T>
struct PlainFaces {
  using V = Lanes<T>;
  const PixelPlace* places;
  const FaceLanes<T>& faces;
  const Square<V>& square;
  const Planes<V>& planes;
  const ClippedSquare<T, V>& clipped;
};

// The faces of a pixel in which they may hide each other, as cutting.h takes them.
template <class T>
struct PixelFaces {
  struct Slot {
    Planes<T> planes;
    Share<T> share;
    int face;
    typename Cutter<T>::Outcome outcome;  // kTooComplex for a share of point samples.
  };
  int count;
  const Slot* slots;
  const Box* boxes;

  DIFFOPS_INLINE int Id(int i) const { return slots[i].face; }
  DIFFOPS_INLINE const Planes<T>& PlanesOf(int i) const { return slots[i].planes; }
  DIFFOPS_INLINE const Box& BoxOf(int i) const { return boxes[i]; }
};

// For each patch, calls sink.Skip(patch) if no face comes near. Otherwise calls sink.Begin(patch),
// then sink.Add(PlainFaces) and sink.Add(place, square, PixelFaces), and then sink.End(patch).
template <class T, class Sink>
class Band {
  using V = Lanes<T>;
  using Slot = typename PixelFaces<T>::Slot;
  static constexpr int kCount = V::kCount, kListed = 16;
  static constexpr int kBlockWidth = std::min(kCount, 4), kBlockHeight = kCount / kBlockWidth;

 public:
  Band(const Scene<T>& scene, const Extents& extents, int64_t image, T shift, Sink& sink)
      : scene_(scene),
        extents_(extents),
        image_(image),
        mesh_(scene.MeshOf(image)),
        shift_(shift),
        sink_(sink),
        entries_(kPatch * kPatch) {}

  void Run(int top, int end) {
    constexpr int kStretch = 8 * kPatch;
    extents_.InRows(image_, top, end - 1, in_band_);
    for (int start = 0; start < scene_.width; start += kStretch) {
      InColumns(in_band_, start, kStretch, in_stretch_);
      for (int left = start; left < std::min(start + kStretch, scene_.width); left += kPatch) {
        InColumns(in_stretch_, left, kPatch, in_patch_);
        const Patch patch = {left, top, std::min(kPatch, scene_.width - left), end - top};
        in_patch_.empty() ? sink_.Skip(patch) : RunPatch(patch);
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
  template <class FaceOf, class HashesOf, class Offer>
  DIFFOPS_INLINE static void ForEachEntry(const Contact<T, V>& contact, uint32_t lanes,
                                          FaceOf face_of, HashesOf hashes_of, Offer offer) {
    T near[kCount], far[kCount];
    contact.near.Store(near), contact.far.Store(far);
    const uint32_t bits[6] = {contact.crosses[0].Bits(),  contact.crosses[1].Bits(),
                              contact.crosses[2].Bits(),  contact.flipped.Bits(),
                              contact.holds_probe.Bits(), contact.clipped.Bits()};
    ForEachBit(lanes & contact.touches.Bits(), [&](int lane) HWY_ATTR {
      const auto is = [&](int i) { return (bits[i] >> lane & 1) != 0; };
      const uint64_t tally = hashes_of(lane).Tally(is(0), is(1), is(2), is(3), is(4), is(5));
      offer(lane, Entry<T>{tally, near[lane], far[lane], face_of(lane)});
    });
  }

  // Offers a face to the lists of the patch's pixels, a block of them at a time.
  void List(const Patch& patch, const Extent& extent) {
    const unsigned x0 = std::max(extent.box.left - patch.left, 0);
    const unsigned y0 = std::max(extent.box.top - patch.top, 0);
    const unsigned x1 = std::min(extent.box.right - patch.left, patch.width - 1);
    const unsigned y1 = std::min(extent.box.bottom - patch.top, patch.height - 1);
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
        const Contact<T, V> contact(corners, SquareAt(column + V(patch.left), row + V(patch.top)));
        ForEachEntry(
            contact, (wanted & (contact.near <= limits)).Bits(), [&](int) { return extent.face; },
            [&](int) -> const EdgeHashes& { return hashes; },
            [&](int i, const Entry<T>& entry) HWY_ATTR {
              Nearest<T, kListed> nearest = {sizes_[first + i], limits_[first + i]};
              nearest.Offer(entry, entries_.data()[first + i]);
              sizes_[first + i] = nearest.size, limits_[first + i] = nearest.limit;
            });
      }
    }
  }

  // Pixels are stored block by block.
  DIFFOPS_INLINE static int Place(unsigned x, unsigned y) {
    return (y / kBlockHeight * (kPatch / kBlockWidth) + x / kBlockWidth) * kCount +
           y % kBlockHeight * kBlockWidth + x % kBlockWidth;
  }

  void RunPatch(const Patch& patch) {
    std::fill_n(sizes_, kPatch * kPatch, 0);
    std::fill_n(limits_, kPatch * kPatch, T(1));
    for (const Extent& extent : in_patch_) List(patch, extent);
    sink_.Begin(patch);
    for (int y = 0; y < patch.height; ++y) {
      for (int x = 0; x < patch.width; ++x) {
        const int at = Place(x, y);
        if (sizes_[at]) RunPixel(patch.left + x, patch.top + y, entries_.data()[at], sizes_[at]);
      }
    }
    if (queued_) FlushPlain();
    sink_.End(patch);
  }

  DIFFOPS_INLINE void RunPixel(int x, int y, const Entry<T>* entries, int size) {
    const auto entry_at = [&](int i) -> const Entry<T>& { return entries[i]; };
    Verdict<T> verdict = Judge<T>(size, entry_at);
    if (verdict.count == kListed) {
      if (!ListAgain(x, y, verdict.bound)) return Sample(x, y);
      entries = all_.data();
      verdict = Judge<T>(all_.size(), entry_at);
    }
    const PixelPlace place = {x, y, verdict.closed()};
    if (!verdict.plain) return Cut(place, entries, verdict.count);
    for (int i = 0; i < verdict.count; ++i) {
      places_[queued_] = place, faces_[queued_] = entries[i].face;
      columns_[queued_] = x, rows_[queued_] = y;
      if (++queued_ == kCount) FlushPlain();
    }
  }

  HWY_NOINLINE void FlushPlain() {
    for (; queued_ < kCount; ++queued_) {
      faces_[queued_] = kNoFace, columns_[queued_] = rows_[queued_] = 0;
    }
    queued_ = 0;
    const FaceLanes<T> faces(mesh_, faces_);
    const Square<V> square = SquareAt(V::Load(columns_), V::Load(rows_));
    const Planes<V> planes = FaceOnSquare<T, V>(faces.corners, square).planes;
    sink_.Add(PlainFaces<T>{places_, faces, square, planes, ClippedSquare<T, V>(planes)});
  }

  // Calls body(ids, faces) with vectors of the faces that may be at a pixel, nearer than `bound`,
  // for as long as it returns true.
  template <class Body>
  DIFFOPS_INLINE bool ForEachAtPixel(int x, int y, T bound, Body body) const {
    int ids[kCount], count = 0;
    for (const Extent& extent : in_patch_) {
      const PixelBox box = extent.box;
      ids[count] = extent.face;
      count += (box.left <= x) & (box.right >= x) & (box.top <= y) & (box.bottom >= y) &
               (extent.near <= bound);
      if (count < kCount) continue;
      if (!body(ids, FaceLanes<T>(mesh_, ids))) return false;
      count = 0;
    }
    std::fill(ids + count, ids + kCount, kNoFace);
    return !count || body(ids, FaceLanes<T>(mesh_, ids));
  }

  // Puts a crowded pixel's whole list in `all_`, unless it is too long.
  HWY_NOINLINE bool ListAgain(int x, int y, T bound) {
    all_.clear();
    const auto list = [&](const int* ids, const FaceLanes<T>& faces) HWY_ATTR {
      const Contact<T, V> contact(faces.corners, SquareAt(V(x), V(y)));
      ForEachEntry(
          contact, faces.valid & (contact.near <= V(bound)).Bits(), [&](int i) { return ids[i]; },
          [&](int i) HWY_ATTR {
            const int index[3] = {faces.index[0][i], faces.index[1][i], faces.index[2][i]};
            return EdgeHashes(BroadcastCorners<T>(mesh_, index));
          },
          [&](int, const Entry<T>& entry) { all_.push_back(entry); });
      return all_.size() <= kMaxPixelFaces;
    };
    if (!ForEachAtPixel(x, y, bound, list)) return false;
    std::sort(all_.begin(), all_.end(),
              [](const Entry<T>& a, const Entry<T>& b) HWY_ATTR { return a.Before(b); });
    return true;
  }

  // Calls store(lane, planes) for each valid lane.
  template <class Store>
  DIFFOPS_INLINE void ForEachPlanes(int x, int y, const FaceLanes<T>& faces, Store store) const {
    const Planes<V> planes = FaceOnSquare<T, V>(faces.corners, SquareAt(V(x), V(y))).planes;
    T staged[4][3][kCount];
    for (int k = 0; k < 4; ++k) {
      planes.line[k].x.Store(staged[k][0]), planes.line[k].y.Store(staged[k][1]);
      planes.line[k].c.Store(staged[k][2]);
    }
    ForEachBit(faces.valid, [&](int i) HWY_ATTR {
      Planes<T> one;
      for (int k = 0; k < 4; ++k) one.line[k] = {staged[k][0][i], staged[k][1][i], staged[k][2][i]};
      store(i, one);
    });
  }

  // Fills the slots with face_at(0) to face_at(count - 1) and their planes.
  template <class FaceAt>
  DIFFOPS_INLINE PixelFaces<T> FillSlots(int x, int y, int count, FaceAt face_at) {
    if (slots_.size() < size_t(count)) slots_.resize(count), boxes_.resize(count);
    for (int first = 0; first < count; first += kCount) {
      int ids[kCount];
      for (int i = 0; i < kCount; ++i) ids[i] = first + i < count ? face_at(first + i) : kNoFace;
      ForEachPlanes(x, y, FaceLanes<T>(mesh_, ids), [&](int i, const Planes<T>& planes) {
        slots_[first + i].planes = planes, slots_[first + i].face = ids[i];
      });
    }
    return {count, slots_.data(), boxes_.data()};
  }

  HWY_NOINLINE void Cut(PixelPlace place, const Entry<T>* entries, int count) {
    const PixelFaces<T> faces =
        FillSlots(place.x, place.y, count, [&](int i) { return entries[i].face; });
    CuttingRoom<T> room;
    Cutter<T> cutter(room);
    if (starts_.size() < size_t(count)) starts_.resize(count);
    for (int i = 0; i < count; ++i) {
      cutter.Start(slots_[i].planes, i);
      starts_[i] = cutter.piece();
      boxes_[i] = starts_[i].BoxAround(slots_[i].planes.depth());
    }
    for (int i = 0; i < count; ++i) {
      cutter.Resume(starts_[i]);
      slots_[i].outcome = cutter.Measure(faces, i, slots_[i].planes.depth(), slots_[i].share);
      if (slots_[i].outcome == cutter.kTooComplex) return Sample(place.x, place.y);
    }
    sink_.Add(place, Square<T>::At(place.x, place.y, scene_, shift_), faces);
  }

  HWY_NOINLINE void Sample(int x, int y) {
    T across[kSamples], down[kSamples], depths[kSamples];
    int shown[kSamples];
    for (int i = 0; i < kSamples; ++i) {
      across[i] = SampleOffset<T>(i % kSampleSide), down[i] = SampleOffset<T>(i / kSampleSide);
      depths[i] = 1, shown[i] = kNoFace;
    }
    // The faces come in order, so the earlier keeps a tie.
    ForEachAtPixel(x, y, 1, [&](const int* ids, FaceLanes<T> faces) HWY_ATTR {
      faces.valid &= Contact<T, V>(faces.corners, SquareAt(V(x), V(y))).touches.Bits();
      ForEachPlanes(x, y, faces, [&](int i, const Planes<T>& one) HWY_ATTR {
        Planes<V> planes;
        for (int k = 0; k < 4; ++k) {
          planes.line[k] = {V(one.line[k].x), V(one.line[k].y), V(one.line[k].c)};
        }
        for (int first = 0; first < kSamples; first += kCount) {
          V depth;
          const V old_depth = V::Load(depths + first);
          Mask<T> wins =
              planes.template Shows<T>(V::Load(across + first), V::Load(down + first), depth);
          wins = wins & (depth < old_depth);
          Select(wins, depth, old_depth).Store(depths + first);
          ForEachBit(wins.Bits(), [&](int lane) { shown[first + lane] = ids[i]; });
        }
      });
      return true;
    });
    const PixelFaces<T> faces = FillSlots(x, y, kSamples, [&](int i) { return shown[i]; });
    for (int i = 0; i < kSamples; ++i) {
      slots_[i].share = ShareOfSamples<T>(shown, i), slots_[i].outcome = Cutter<T>::kTooComplex;
    }
    const bool closed = std::find(shown, shown + kSamples, kNoFace) == shown + kSamples;
    sink_.Add({x, y, closed}, Square<T>::At(x, y, scene_, shift_), faces);
  }

  const Scene<T>& scene_;
  const Extents& extents_;
  const int64_t image_;
  const Mesh<T> mesh_;
  const T shift_;
  Sink& sink_;
  PrivateVector<Extent> in_band_, in_stretch_, in_patch_;

  // The lists of the patch's pixels.
  const Buffer<Entry<T>[kListed]> entries_;
  int sizes_[kPatch * kPatch];
  T limits_[kPatch * kPatch];

  // Plain faces that wait to fill a vector.
  int queued_ = 0, faces_[kCount];
  PixelPlace places_[kCount];
  T columns_[kCount], rows_[kCount];

  // The pixel being cut.
  PrivateVector<Entry<T>> all_;
  PrivateVector<Slot> slots_;
  PrivateVector<Box> boxes_;
  PrivateVector<Polygon<T>> starts_;
};

}  // namespace diffops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
