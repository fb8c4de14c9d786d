// The gradient to a texture on the CPU, whenever it is needed: a scatter-add in which each thread
// owns bands of the texture's rows, and so needs no atomics.
#include "tf_ops/core/cpu/simd.h"

#include <algorithm>

#include "tf_ops/core/cpu/subtotals.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/render/texture/cpu/image_grad.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/render/texture/cpu/points-inl.h"
#include "tf_ops/render/texture/cpu/pyramid-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::render::texture::HWY_NAMESPACE {
namespace {

constexpr int64_t kPointsPerTask = 4096;

// A bit for each point whose `row` is in a band. Points seldom spread evenly over a texture, so a
// band is several stripes, which shift from one level to the next.
template <class T>
DIFFOPS_INLINE uint32_t InBand(Lanes<T> row, Lanes<T> height, Lanes<T> level, int band, int bands) {
  using V = Lanes<T>;
  constexpr int kStripes = 8;
  const V half = V(T(0.5)) * level, place = MulAdd(row, V(kStripes) / height, half - Floor(half));
  return (Min(Floor((place - Floor(place)) * V(bands)), V(bands - 1)) == V(band)).Bits();
}

// Neighbouring points add to the same texels, and a load would wait for a masked store to finish.
template <int kMaxSteps = 16, class T>
DIFFOPS_INLINE void AddScaled(T weight, const T* from, int64_t count, T* to) {
  const hn::CappedTag<T, kMaxSteps> d;
  constexpr int kCount = hn::MaxLanes(d);
  for (; count >= kCount; count -= kCount, from += kCount, to += kCount) {
    hn::StoreU(hn::MulAdd(hn::Set(d, weight), hn::LoadU(d, from), hn::LoadU(d, to)), d, to);
  }
  if constexpr (kCount > 1) {
    if (count) AddScaled<kCount / 2>(weight, from, count, to);
  }
}

// Rows of quads that wait to be added to. Finding many before adding any keeps the long chain of
// arithmetic clear of the branches.
template <class T>
class RowQueue {
  using V = Lanes<T>;
  using Ints = hn::Rebind<int32_t, typename V::Tag>;

 public:
  static constexpr int kPoints = 128;

  // Takes two corners of the quads of those lanes that are in `points`. Lane 0 is point `first`.
  DIFFOPS_INLINE void Append(const Quad<V>& quad, V slot, int corner, V weight, V next_weight,
                             uint32_t points, int first) {
    weight.Store(weight_[0] + slots_), next_weight.Store(weight_[1] + slots_);
    StoreTexels(quad, corner, texel_[0] + slots_),
        StoreTexels(quad, corner | 1, texel_[1] + slots_);
    hn::StoreU(ToInts(slot), Ints(), level_ + slots_);
    hn::StoreU(hn::Iota(Ints(), first), Ints(), point_ + slots_);
    const uint8_t bits[8] = {uint8_t(points), uint8_t(points >> 8)};
    hn::StoreU(hn::CompressBits(hn::Iota(Ints(), slots_), bits), Ints(), taken_ + count_);
    count_ += __builtin_popcount(points), slots_ += V::kCount;
  }

  // Follows Flush, for one of its points.
  template <class Texels>
  void TakeSubtotals(const Texels& texels, int point, Subtotals<T>& subtotals) const {
    for (int n = 0; n < count_; ++n) {
      const int i = taken_[n];
      for (int column = 0; point_[i] == point && column < 2; ++column) {
        if (weight_[column][i] == 0) continue;
        subtotals.Take(texels.Level(level_[i]) + texel_[column][i] * texels.channels(),
                       texels.channels());
      }
    }
  }

  // Whether the four corners of another vector of quads might not fit.
  DIFFOPS_INLINE bool IsFull() const { return slots_ + 4 * V::kCount > kRoom; }
  DIFFOPS_INLINE void Clear() { count_ = slots_ = 0; }

  // `grad` is that of point 0.
  template <class Texels>
  DIFFOPS_INLINE void Flush(const Texels& texels, const T* __restrict grad) {
    const int64_t channels = texels.channels();
    const int count = count_;
    for (int n = 0; n < count; ++n) {
      const int i = taken_[n];
      const T* from = grad + point_[i] * channels;
      T* level = texels.Level(level_[i]);
      for (int column = 0; column < 2; ++column) {
        const T weight = weight_[column][i];
        if (weight == 0) continue;
        AddScaled(weight, from, channels, level + texel_[column][i] * channels);
      }
    }
  }

 private:
  static constexpr int kRoom = 5 * kPoints;
  HWY_ALIGN int32_t level_[kRoom], point_[kRoom], taken_[kRoom];
  HWY_ALIGN uint32_t texel_[2][kRoom];
  HWY_ALIGN T weight_[2][kRoom];
  int slots_ = 0, count_ = 0;
};

// Queues an image's points [begin, end) for one of `bands` bands of rows, on every level of its
// texture. flush() empties the queue. It is not inlined, so that every number of channels shares
// it.
template <class T>
HWY_NOINLINE void QueuePoints(const Lookups<T>& lookups, int64_t image, int64_t begin, int count,
                              int band, int bands, const T* grad, RowQueue<T>& queue,
                              const std::function<void()>& flush) {
  using V = Lanes<T>;
  const int64_t channels = lookups.channels;
  for (int first = 0; first < count; first += V::kCount) {
    Prefetch(grad + (first + kPointsAhead) * channels, std::min<int64_t>(channels, 4));
    // Pixels that show no face have no gradient.
    if (std::all_of(grad + first * channels, grad + std::min(first + V::kCount, count) * channels,
                    [](T g) { return g == 0; }))
      continue;
    const PointLanes<T> lanes(lookups, image, begin + first, begin + count);
    const Point<V>& point = lanes.point;
    for (int n = 0; n < 2 * (2 * lanes.reach + 1); ++n) {
      const int tap = n / 2 - lanes.reach;
      const V coarser(n % 2), slot = point.Slot(coarser);
      const uint32_t points = lanes.Reading(tap, n % 2);
      if (!points) continue;
      const Quad<V> quad = point.QuadOf(lookups, coarser, tap);
      V weights[4];
      quad.Weights(point.footprint.TapWeight(tap) * point.footprint.LevelWeight(coarser), weights);
      if (queue.IsFull()) flush();
      // Across a cube's seam, the two texels of a row may lie in different bands.
      const bool singly = quad.has_missing && lookups.kind == Kind::kCube;
      DIFFOPS_UNROLL
      for (int corner = 0; corner < 4; ++corner) {
        if ((corner % 2 && !singly) || (corner && lookups.filter == Filter::kNearest)) continue;
        const uint32_t own =
            bands > 1 ? InBand(quad.row[corner], quad.height, slot, band, bands) : ~0u;
        queue.Append(quad, slot, corner, weights[corner], singly ? V(0) : weights[corner | 1],
                     points & own, first);
      }
    }
  }
  flush();
}

template <int kChannels, class T>
void AddToBand(const Lookups<T>& lookups, int64_t image, int64_t begin, int64_t end, int band,
               int bands, const T* grad, Pyramid<T> pyramid, Subtotals<T>& subtotals) {
  const Texels<kChannels, T> texels(lookups, pyramid, image);
  RowQueue<T> queue;
  int64_t in_batch;
  int count;
  const std::function<void()> flush = [&]() HWY_ATTR {
    queue.Flush(texels, grad + in_batch * texels.channels());
    ForEachSubtotalItem(in_batch, in_batch + count, [&](int64_t point) HWY_ATTR {
      queue.TakeSubtotals(texels, point - in_batch, subtotals);
    });
    queue.Clear();
  };
  for (; begin < end; begin += count) {
    in_batch = image * lookups.points + begin,
    count = std::min<int64_t>(queue.kPoints, end - begin);
    QueuePoints(lookups, image, begin, count, band, bands, grad + in_batch * texels.channels(),
                queue, flush);
  }
}

// Every band places all of its points. So where the points that share a texture outnumber its
// texels, the second half of them adds to a pyramid of its own.
template <class T>
struct Halves {
  int count;
  int64_t base_elements, upper_elements;
  Pyramid<T> pyramids[2];

  Halves(const Lookups<T>& lookups, T* grad_image, Arena& arena)
      : base_elements(lookups.textures * lookups.base_texels * lookups.channels),
        upper_elements(lookups.textures * lookups.upper_texels * lookups.channels) {
    const int64_t enough = std::max(lookups.base_texels, 2 * kPointsPerTask);
    count = lookups.textures == 1 && lookups.batch * lookups.points > enough ? 2 : 1;
    for (int i = 0; i < count; ++i) {
      pyramids[i] = {i ? arena.Take<T>(base_elements) : grad_image, arena.Take<T>(upper_elements),
                     lookups.channels};
    }
  }
};

template <class T>
int64_t ScratchBytes(const Lookups<T>& lookups) {
  Arena arena(nullptr);
  Halves<T>(lookups, nullptr, arena);
  return arena.bytes();
}

// The bands depend on the threads, but a texel's terms come in the same order with any number.
template <class T>
void GradToTexels(const Cpu& cpu, const Lookups<T>& lookups, const T* grad, T* grad_image) {
  RequireValidList(lookups);
  Arena arena(cpu.scratch);
  const Halves<T> halves(lookups, grad_image, arena);
  const Pyramid<T> pyramid = halves.pyramids[0];
  const auto each_range = [&](auto body) {
    for (const auto& [part, size] : {std::pair(&Pyramid<T>::base, halves.base_elements),
                                     {&Pyramid<T>::upper, halves.upper_elements}}) {
      cpu.ParallelRanges(size, 1 << 16,
                         [&, part = part](int64_t begin, int64_t end) { body(part, begin, end); });
    }
  };
  each_range([&](auto part, int64_t begin, int64_t end) {
    for (int i = 0; i < halves.count; ++i)
      std::fill_n(halves.pyramids[i].*part + begin, end - begin, T(0));
  });
  const int64_t shares = lookups.textures * halves.count;
  const int64_t points = lookups.batch * lookups.points, length = CeilDiv(points, shares);
  const int bands =
      std::clamp<int64_t>(std::min(CeilDiv(cpu.threads, shares), length / kPointsPerTask), 1, 16);
  auto add = AddToBand<0, T>;
  WithConstant<1, 2, 3, 4>(lookups.channels, [&](auto known) { add = AddToBand<known, T>; });
  cpu.ParallelFor(shares * bands, [&](int64_t task) {
    const int64_t share = task / bands, end = std::min((share + 1) * length, points);
    Subtotals<T> subtotals;
    for (int64_t at = share * length; at < end;) {
      const int64_t image = at / lookups.points, start = image * lookups.points;
      const int64_t stop = std::min(start + lookups.points, end);
      add(lookups, image, at - start, stop - start, task % bands, bands, grad,
          halves.pyramids[share % halves.count], subtotals);
      at = stop;
    }
    subtotals.AddBack();
  });
  if (halves.count == 2) {
    each_range([&](auto part, int64_t begin, int64_t end) HWY_ATTR {
      T* __restrict to = pyramid.*part;
      const T* __restrict from = halves.pyramids[1].*part;
      for (int64_t i = begin; i < end; ++i) to[i] += from[i];
    });
  }
  RunLevels<false>(cpu, lookups, pyramid);
}

}  // namespace
}  // namespace diffops::render::texture::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops::render::texture {

template <class T>
int64_t TextureImageGradScratch(const Cpu&, const Lookups<T>& lookups) {
  return DIFFOPS_DISPATCH(ScratchBytes<T>)(lookups);
}

template <class T>
void TextureImageGrad(const Cpu& cpu, const Lookups<T>& lookups, const T* grad, T* grad_image) {
  DIFFOPS_DISPATCH(GradToTexels<T>)(cpu, lookups, grad, grad_image);
}

DIFFOPS_INSTANTIATE_IMAGE_GRAD(Cpu, float)
DIFFOPS_INSTANTIATE_IMAGE_GRAD(Cpu, double)

}  // namespace diffops::render::texture
#endif
