// Places a vector of points on the CPU, and walks the channels of each.
#if defined(DIFFOPS_RESAMPLING_CPU_POINTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RESAMPLING_CPU_POINTS_INL_H_
#undef DIFFOPS_RESAMPLING_CPU_POINTS_INL_H_
#else
#define DIFFOPS_RESAMPLING_CPU_POINTS_INL_H_
#endif

#include <numeric>

#include "tf_ops/core/cpu/floats-inl.h"
#include "tf_ops/resampling/stencil-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::resampling::HWY_NAMESPACE {

// Reads and writes as many channels as the tag has lanes, or in half precision `count`.
template <class Tag>
struct Channels {
  int count;

  DIFFOPS_INLINE static auto Of(hn::TFromD<Tag> value) { return hn::Set(Tag(), value); }
  DIFFOPS_INLINE static auto Sum(hn::Vec<Tag> values) { return hn::ReduceSum(Tag(), values); }

  template <class T>
  DIFFOPS_INLINE auto Load(const T* from) const {
    if constexpr (std::is_same_v<Tag, typename Lanes<Wide<T>>::Tag>) {
      return LoadWide(from, count).raw;
    } else {
      return hn::LoadU(Tag(), from);
    }
  }

  template <class T>
  DIFFOPS_INLINE void Store(hn::Vec<Tag> values, T* to) const {
    if constexpr (std::is_same_v<Tag, typename Lanes<Wide<T>>::Tag>) {
      StoreNarrow(values, to, count);
    } else {
      hn::StoreU(values, Tag(), to);
    }
  }
};

// Calls body(Channels, first) over `count` channels. Masked stores are slow on some processors, so
// the last few go in narrower vectors.
template <class T, class Body>
DIFFOPS_INLINE void ForEachChannel(int count, Body body) {
  using V = Lanes<Wide<T>>;
  int c = 0;
  if constexpr (sizeof(T) == 2) {
    for (; c < count; c += V::kCount) body(Channels<typename V::Tag>{count - c}, c);
  } else {
    for (; c + V::kCount <= count; c += V::kCount) body(Channels<typename V::Tag>{V::kCount}, c);
    if constexpr (sizeof(T) == 4 && V::kCount > 4) {
      for (; c + 4 <= count; c += 4) body(Channels<hn::CappedTag<T, 4>>{4}, c);
    }
    for (; c < count; ++c) body(Channels<hn::CappedTag<T, 1>>{1}, c);
  }
}

// `size` pixels from `first` on, and again after every `wrap` + 1, which is a power of two.
struct Band {
  int first, size, wrap;
};

// Goes through the points of some sites of one example, a vector at a time. kChannels is the number
// of channels if those are so few that loops over them should unroll, and otherwise 0.
template <class T, int kAxes, int kWidth, bool kWindowed, int kChannels = 0>
class Points {
  using A = Wide<T>;
  using V = Lanes<A>;

 public:
  static constexpr int kCorners = Stencil<V, kAxes, kWidth>::kCorners;
  static constexpr bool kHasWindow = kWindowed;

  Stencil<V, kAxes, kWidth> stencil;
  V weight;
  int64_t first, first_pixel;  // The first point's number, and the example's first pixel's.
  int count = 0;               // Of the lanes that hold points.
  int32_t pixels[kCorners][V::kCount];  // In the example, or -1 outside.
  A shares[kCorners][V::kCount];

  // Samples are counted from those of the site `origin`.
  DIFFOPS_INLINE Points(const Resampling& s, Inputs<T> in, Part sites, int64_t origin)
      : s_(s),
        in_(in),
        order_(s),
        group_channels_(s.channels / s.groups),
        run_(kWindowed ? std::gcd(group_channels_, s.product_channels) : 1) {
    const int64_t each = int64_t{s.groups} * s.taps(), line = sites.first / s.columns;
    first = sites.first * each, end_ = first + sites.count * each;
    first_pixel = line / s.rows * s.pixels(), x_ = sites.first % s.columns, y_ = line % s.rows;
    sample_ = (sites.first - origin) * s.site_size();
    for (int a = 0; a < kAxes; ++a) frames_[a] = Frame<A>(s.sizes[a], s.units);
  }

  DIFFOPS_INLINE static int AxisAt(int index) { return kWindowed ? 1 - index : index; }

  DIFFOPS_INLINE int channels() const { return kChannels ? kChannels : s_.channels; }

  // Returns whether there were more.
  DIFFOPS_INLINE bool Next() {
    first += count, count = std::min<int64_t>(V::kCount, end_ - first);
    if (count == 0) return false;
    A centres[3][V::kCount] = {}, last[kAxes * V::kCount] = {};
    if constexpr (kWindowed) {
      for (int i = 0; i < count; ++i) Step(i, centres[0][i], centres[1][i]);
    } else {
      samples_[0] = sample_, sample_ += int64_t{count} * channels();
    }
    const A* given = in_.positions + first * kAxes;
    if (count < V::kCount) std::copy_n(given, count * kAxes, last), given = last;
    V at[3];
    const typename V::Tag d;
    kAxes == 2 ? hn::LoadInterleaved2(d, given, at[AxisAt(0)].raw, at[AxisAt(1)].raw)
               : hn::LoadInterleaved3(d, given, at[0].raw, at[1].raw, at[2].raw);
    DIFFOPS_UNROLL
    for (int a = 0; a < kAxes; ++a) {
      stencil.spans[a] = {at[a], V::Load(centres[a]), frames_[a],
                          kWindowed ? Mode::kBilinear : s_.mode,
                          kWindowed ? Padding::kZeros : s_.padding};
    }
    weight = kWindowed && in_.mask ? LoadWide(in_.mask + first, count) : V(1);
    const hn::Rebind<int32_t, typename V::Tag> ints;
    DIFFOPS_UNROLL
    for (int k = 0; k < kCorners; ++k) {
      const auto inside = stencil.Inside(k);
      auto pixel = hn::Zero(ints);
      DIFFOPS_UNROLL
      for (int a = kAxes - 1; a >= 0; --a) {
        const V step = Select(inside, stencil.spans[a].pixel[stencil.Step(k, a)], V(a ? 0 : -1));
        pixel = hn::Add(hn::Mul(pixel, hn::Set(ints, s_.sizes[a])), ToInts(step));
      }
      hn::StoreU(pixel, ints, pixels[k]), stencil.Share(k, weight).Store(shares[k]);
    }
    return true;
  }

  // Calls body(Channels, channel, sample) over the channels of a lane's point.
  template <class Body>
  DIFFOPS_INLINE void ForEachSample(int i, Body body) const {
    if constexpr (!kWindowed) {
      const int64_t sample = samples_[0] + int64_t{i} * channels();
      return ForEachChannel<T>(channels(),
                               [&](auto lanes, int c) HWY_ATTR { body(lanes, c, sample + c); });
    }
    const int start = first_channels_[i], end = start + group_channels_;
    for (int run = start; run < end; run += run_) {
      const int64_t sample = samples_[i] + order_(taps_[i], run);
      ForEachChannel<T>(run_,
                        [&](auto lanes, int c) HWY_ATTR { body(lanes, run + c, sample + c); });
    }
  }

  // A bit for each point whose corner lies in the band.
  DIFFOPS_INLINE uint32_t LanesIn(Band band, int corner) const {
    const hn::Rebind<int32_t, typename V::Tag> ints;
    const auto pixel = hn::LoadU(ints, pixels[corner]);
    const auto within =
        hn::And(hn::Sub(pixel, hn::Set(ints, band.first)), hn::Set(ints, band.wrap));
    const auto found =
        hn::And(hn::Ge(pixel, hn::Zero(ints)), hn::Lt(within, hn::Set(ints, band.size)));
    return LaneBits(ints, found) & ((1u << count) - 1);
  }

  // Where the channels of a lane's corner begin in the images, unless it is outside.
  DIFFOPS_INLINE int64_t StartOf(int i, int corner) const {
    return (first_pixel + pixels[corner][i]) * channels();
  }

 private:
  DIFFOPS_INLINE void Step(int i, A& centre_x, A& centre_y) {
    const Window &across = s_.windows[0], &down = s_.windows[1];
    centre_x = across.Centre(x_, tap_x_), centre_y = down.Centre(y_, tap_y_);
    samples_[i] = sample_, taps_[i] = tap_y_ * across.taps + tap_x_;
    first_channels_[i] = group_ * group_channels_;
    const auto wraps = [](int& counter, int size) {
      return (counter = counter + 1 == size ? 0 : counter + 1) == 0;
    };
    if (wraps(tap_x_, across.taps) && wraps(tap_y_, down.taps) && wraps(group_, s_.groups)) {
      y_ += wraps(x_, s_.columns), sample_ += s_.site_size();
    }
  }

  const Resampling s_;
  const Inputs<T> in_;
  const SampleOrder order_;
  const int group_channels_, run_;
  Frame<A> frames_[kAxes];
  int64_t end_, sample_, samples_[V::kCount];
  int x_, y_, group_ = 0, tap_x_ = 0, tap_y_ = 0, taps_[V::kCount], first_channels_[V::kCount];
};

}  // namespace diffops::resampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
