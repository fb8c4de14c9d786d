// The faces that touch a pixel, nearest first as in a k-buffer, and which of them can be seen, for
// both devices.
//
// If every edge through the square belongs to two faces, one on each side, those faces cover all of
// it the same number of times: as often as they cover one probe point. Edges are matched by summing
// a hash that changes sign with the side. So a layer of a mesh is recognised without clipping it.
#if defined(DIFFOPS_RENDER_ANTIALIAS_FACE_LIST_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_ANTIALIAS_FACE_LIST_INL_H_
#undef DIFFOPS_RENDER_ANTIALIAS_FACE_LIST_INL_H_
#else
#define DIFFOPS_RENDER_ANTIALIAS_FACE_LIST_INL_H_
#endif

#include <cstring>
#include <type_traits>

#include "tf_ops/render/antialias/planes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace DIFFOPS_PER_TARGET(diffops::render::antialias) {

// A face's signature is 52 bits of hash, above a count of the faces that hold the probe.
constexpr int kHashShift = 12;
constexpr uint64_t kDepthClippedBit = 1 << (kHashShift - 1);  // No count gets this high.

// Whether faces whose signatures add up to this cover all of the square.
DIFFOPS_INLINE bool CoversSquare(uint64_t signature) {
  return signature - 1 < kDepthClippedBit - 1;
}

// Of the edge opposite each corner, from the positions of its ends.
struct EdgeHashes {
  uint64_t of[3];

  template <class T>
  DIFFOPS_INLINE explicit EdgeHashes(const Corners<T>& c) {
    const auto bits = [](T value) {
      std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t> raw;
      memcpy(&raw, &value, sizeof(T));
      // Products carry only upwards, so the sign and the exponent are also brought down.
      return sizeof(T) == 4 ? raw : raw ^ uint64_t{raw} >> 32;
    };
    uint32_t low[3], high[3];
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      uint64_t mixed = bits(c.x[i]) * 0x9e3779b97f4a7c15 + bits(c.y[i]) * 0xd1342543de82ef95 +
                       bits(c.w[i]) * 0xa0761d6478bd642f;
      mixed = (mixed ^ mixed >> 32) * 0xbf58476d1ce4e5b9;
      high[i] = mixed >> 32, low[i] = mixed ^ high[i];
    }
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      const int j = (i + 1) % 3, k = (i + 2) % 3;
      of[i] = (uint64_t{low[j]} * high[k] - uint64_t{low[k]} * high[j]) << kHashShift;
    }
  }

  DIFFOPS_INLINE uint64_t Signature(bool crosses0, bool crosses1, bool crosses2, bool flipped,
                                    bool holds_probe, bool clipped) const {
    const auto all = [](bool set) { return -uint64_t{set}; };
    const uint64_t sum =
        (of[0] & all(crosses0)) + (of[1] & all(crosses1)) + (of[2] & all(crosses2));
    return (sum ^ all(flipped)) + flipped + holds_probe + (kDepthClippedBit & all(clipped));
  }
};

// Counts the outlines that run right across a square: edges that have no second face on their other
// side. Many of them, as in hair, would split the faces into a number of pieces that grows with its
// square. Edges go into buckets by their hash, with the sign of their side, and most outlines leave
// a bucket of their own that is not zero.
struct OutlineCounts {
  static constexpr int kBuckets = 64;
  int buckets[kBuckets];

  // Calls add(bucket, 1 or -1) for each edge of the face that runs across. is(mask) reads one of
  // the contact's.
  template <class Contact, class Is, class Add>
  DIFFOPS_INLINE void AddFace(const EdgeHashes& hashes, const Contact& contact, Is is, Add add) {
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      if (!is(contact.crosses[i] & contact.outside[(i + 1) % 3] & contact.outside[(i + 2) % 3]))
        continue;
      const bool negative = hashes.of[i] >> 63;
      add(buckets[((negative ? -hashes.of[i] : hashes.of[i]) >> 40) % kBuckets],
          negative == is(contact.flipped) ? 1 : -1);
    }
  }

  DIFFOPS_INLINE bool TooMany(int faces) const {
    int count = 0;
    for (const int bucket : buckets) count += bucket != 0;
    return count > MaxOutlines(faces);
  }
};

template <class T>
struct ListEntry {
  uint64_t signature;
  T near, far;  // Bound its depths on the square.
  int face;

  DIFFOPS_INLINE bool FillsSquare() const { return signature == 1; }
  DIFFOPS_INLINE bool Before(const ListEntry& other) const {
    return Precedes(near, other.near, face < other.face);
  }
};

// Keeps the first kCapacity of the entries offered, in order. Which of them TestVisibility counts
// does not depend on the order of the offers.
template <class T, int kCapacity>
struct Nearest {
  int size = 0;
  T limit = 1;  // No face that starts beyond this need be offered.

  DIFFOPS_INLINE void Offer(const ListEntry<T>& entry, ListEntry<T>* entries) {
    if (entry.near > limit || (size == kCapacity && !entry.Before(entries[kCapacity - 1]))) return;
    int at = size < kCapacity ? size++ : kCapacity - 1;
    DIFFOPS_NO_UNROLL
    for (; at > 0 && entry.Before(entries[at - 1]); --at) entries[at] = entries[at - 1];
    entries[at] = entry;
    if (entry.FillsSquare()) limit = Min(limit, entry.far);
    if (size == kCapacity) limit = Min(limit, entries[kCapacity - 1].near);
  }
};

template <class T>
struct Visibility {
  static constexpr T kOpen = 4;
  int count;        // Of the first entries, which may be seen.
  T bound;          // Nothing beyond this depth is seen.
  bool unoccluded;  // None of those faces hides another, and no depth plane clips them.

  DIFFOPS_INLINE bool closed() const { return bound < kOpen; }
};

// entry_at(i) are the entries in order, at most kMaxPixelFaces of them.
template <class T, class EntryAt>
DIFFOPS_INLINE Visibility<T> TestVisibility(int size, EntryAt entry_at) {
  Visibility<T> visibility = {0, Visibility<T>::kOpen, true};
  // A run is a sequence of entries whose depths leave no gap.
  uint64_t run_signature = 0;
  T run_far = -Visibility<T>::kOpen;
  int runs = 0;
  DIFFOPS_NO_UNROLL
  for (; visibility.count < size; ++visibility.count) {
    const ListEntry<T>& entry = entry_at(visibility.count);
    if (entry.near > visibility.bound) break;
    if (entry.near > run_far) run_signature = 0, ++runs;
    run_signature += entry.signature;
    run_far = Max(run_far, entry.far);
    if (entry.FillsSquare()) visibility.bound = Min(visibility.bound, entry.far);
    if (CoversSquare(run_signature)) visibility.bound = Min(visibility.bound, run_far);
    visibility.unoccluded =
        visibility.count ? runs == 1 && run_signature == 1 : !(entry.signature & kDepthClippedBit);
  }
  return visibility;
}

}  // namespace DIFFOPS_PER_TARGET(diffops::render::antialias)
HWY_AFTER_NAMESPACE();

#endif
