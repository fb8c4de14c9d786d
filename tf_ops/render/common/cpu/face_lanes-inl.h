// Loads one face into each lane of a Highway vector, and adds the lanes' gradients to their
// vertices.
#if defined(DIFFOPS_RENDER_COMMON_CPU_FACE_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_COMMON_CPU_FACE_LANES_INL_H_
#undef DIFFOPS_RENDER_COMMON_CPU_FACE_LANES_INL_H_
#else
#define DIFFOPS_RENDER_COMMON_CPU_FACE_LANES_INL_H_
#endif

#include <cstring>
#include <vector>

#include "tf_ops/core/cpu/lanes-inl.h"
#include "tf_ops/render/common/boundary-inl.h"
#include "tf_ops/render/common/cpu/partial_sums.h"
#include "tf_ops/render/common/scene.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::render::HWY_NAMESPACE {

// As many 32-bit integers as there are lanes of T.
template <class T>
using IntTag = hn::Rebind<int32_t, hn::ScalableTag<T>>;

template <class T>
constexpr uint32_t kEveryLane = (1u << Lanes<T>::kCount) - 1;

// The lanes in which two arrays are equal.
template <class T>
DIFFOPS_INLINE uint32_t EqualLanes(const int* a, const int* b) {
  const IntTag<T> d;
  return LaneBits(d, hn::Eq(hn::LoadU(d, a), hn::LoadU(d, b)));
}

template <class T>
DIFFOPS_INLINE uint32_t LanesHolding(const int* values, int value) {
  const IntTag<T> d;
  return LaneBits(d, hn::Eq(hn::LoadU(d, values), hn::Set(d, value)));
}

template <class T>
DIFFOPS_INLINE Mask<T> MaskOfInts(hn::Mask<IntTag<T>> mask) {
  if constexpr (sizeof(T) == 4) {
    return {hn::RebindMask(hn::ScalableTag<T>(), mask)};
  } else {
    return Mask<T>::FromBits(LaneBits(IntTag<T>(), mask));
  }
}

// The clip-space centres of an image's columns and rows, with room to read a vector past the end.
template <class T>
struct Centres {
  std::vector<T> x, y;
  T step_x, step_y;

  explicit Centres(const ImageSizes& sizes)
      : x(sizes.width + 32),
        y(sizes.height + 16),
        step_x(T(2) / sizes.width),
        step_y(T(-2) / sizes.height) {
    for (size_t i = 0; i < x.size(); ++i) x[i] = CentreOf<T>(i, sizes.width);
    for (size_t i = 0; i < y.size(); ++i) y[i] = -CentreOf<T>(i, sizes.height);
  }

  // At a vector of pixels along a row.
  DIFFOPS_INLINE Surface<Lanes<T>> SurfaceAt(const Corners<Lanes<T>>& corners, int column,
                                             int row) const {
    using V = Lanes<T>;
    return {corners, V::Load(&x[column]), V(y[row]), V(step_x), V(step_y)};
  }
};

template <class V, class T>
DIFFOPS_INLINE Corners<V> BroadcastCorners(const Mesh<T>& mesh, const int (&index)[3]) {
  Corners<V> c;
  DIFFOPS_UNROLL
  for (int i = 0; i < 3; ++i) {
    const T* vertex = mesh.vertices + int64_t{4} * index[i];
    c.x[i] = V(vertex[0]), c.y[i] = V(vertex[1]), c.z[i] = V(vertex[2]), c.w[i] = V(vertex[3]);
  }
  return c;
}

// The gradients of a vector of faces, to be added lane by lane.
template <class T>
class GradientsByLane {
 public:
  DIFFOPS_INLINE explicit GradientsByLane(const CornerGradients<Lanes<T>>& gradients) {
    for (int i = 0; i < 3; ++i) {
      const auto& of = gradients.of[i];
      hn::StoreInterleaved4(of[0].raw, of[1].raw, of[2].raw, of[3].raw, hn::ScalableTag<T>(),
                            buffer_[i][0]);
    }
  }

  DIFFOPS_INLINE void AddTo(T* to, int lane, int corner) const {
    const hn::CappedTag<T, 4> d;
    for (size_t k = 0; k < 4; k += hn::Lanes(d)) {
      hn::StoreU(hn::Add(hn::LoadU(d, to + k), hn::Load(d, buffer_[corner][lane] + k)), d, to + k);
    }
  }

 private:
  HWY_ALIGN T buffer_[3][Lanes<T>::kCount][4];
};

template <class T>
struct FaceLanes {
  static constexpr int kCount = Lanes<T>::kCount;
  Corners<Lanes<T>> corners;
  int index[3][kCount];
  uint32_t valid = 0;  // Lanes that hold a face. The others hold the first vertex three times.
  bool uniform;        // All lanes hold the same face.

  FaceLanes() = default;
  // `faces` holds one face or kNoFace for each lane. The mesh must have a vertex.
  DIFFOPS_INLINE FaceLanes(const Mesh<T>& mesh, const int* faces) {
    int corner[3];
    uniform = LanesHolding<T>(faces, faces[0]) == kEveryLane<T> && faces[0] != kNoFace &&
              mesh.Indices(faces[0], corner);
    if (uniform) {
      valid = kEveryLane<T>;
      corners = BroadcastCorners<Lanes<T>>(mesh, corner);
      for (int i = 0; i < 3; ++i)
        hn::StoreU(hn::Set(IntTag<T>(), corner[i]), IntTag<T>(), index[i]);
      return;
    }
    // Whole vertices are copied and then transposed, which is faster than twelve gathers.
    HWY_ALIGN T buffer[3][kCount][4];
    for (int lane = 0; lane < kCount; ++lane) {
      if (faces[lane] != kNoFace && mesh.Indices(faces[lane], corner)) {
        valid |= 1u << lane;
      } else {
        corner[0] = corner[1] = corner[2] = 0;
      }
      DIFFOPS_UNROLL
      for (int i = 0; i < 3; ++i) {
        index[i][lane] = corner[i];
        std::memcpy(buffer[i][lane], mesh.vertices + int64_t{4} * corner[i], 4 * sizeof(T));
      }
    }
    DIFFOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      hn::LoadInterleaved4(hn::ScalableTag<T>(), buffer[i][0], corners.x[i].raw, corners.y[i].raw,
                           corners.z[i].raw, corners.w[i].raw);
    }
  }

  // The offset of a corner's row in an array of `channels` numbers a vertex.
  DIFFOPS_INLINE int64_t Row(int corner, int lane, int channels) const {
    return int64_t{index[corner][lane]} * channels;
  }

  // Adds the gradients of some lanes to their vertices.
  DIFFOPS_INLINE void AddToVertices(const CornerGradients<Lanes<T>>& gradients, uint32_t lanes,
                                    TaskSums<T>& sums) const {
    const GradientsByLane<T> by_lane(gradients);
    ForEachBit(lanes, [&](int lane) HWY_ATTR {
      for (int i = 0; i < 3; ++i) by_lane.AddTo(sums.vertices + Row(i, lane, 4), lane, i);
    });
    sums.Added(kCount, [&](int lane, int corner) { return index[corner][lane]; });
  }

  // Whether the faces of two pixels continue one another.
  DIFFOPS_INLINE Mask<T> WeldedTo(const FaceLanes& other, Lanes<T> reach,
                                  Lanes<T> other_reach) const {
    uint32_t one = 0, two = 0;  // Lanes with at least that many vertices in common.
    for (int n = 0; n < 9; ++n) {
      const uint32_t equal = EqualLanes<T>(index[n / 3], other.index[n % 3]);
      two |= one & equal;
      one |= equal;
    }
    return Welded(reach, other_reach, Mask<T>::FromBits(one), Mask<T>::FromBits(two));
  }
};

// Reads one row of face ids, and fills a vector and one more beyond it with kNoFace.
template <class T>
DIFFOPS_INLINE void ReadFaceRow(const Scene<T> scene, const FaceId* __restrict from,
                                int* __restrict faces) {
  for (int x = 0; x < scene.width; ++x) faces[x] = scene.Checked(from[x]);
  std::fill_n(faces + scene.width, Lanes<T>::kCount + 1, kNoFace);
}

template <class T>
DIFFOPS_INLINE T DotChannels(const T* a, const T* b, int64_t channels) {
  using V = Lanes<T>;
  T sum = 0;
  int64_t c = 0;
  if (channels > 4 && channels >= V::kCount) {
    V sums(0);
    for (; c + V::kCount <= channels; c += V::kCount) {
      sums = MulAdd(V::Load(a + c), V::Load(b + c), sums);
    }
    sum = sums.Sum();
  }
  for (; c < channels; ++c) sum += a[c] * b[c];
  return sum;
}

}  // namespace diffops::render::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
