// Sampling and its gradient on the CPU, for every shape. The forward pass gathers. The backward
// pass scatters, and needs no atomics since each pixel has one owning thread. Vectors run along the
// channels.
#include "tf_ops/core/cpu/simd.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "tf_ops/core/cpu/subtotals.h"
#include "tf_ops/sampling/levels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/sampling/cpu/sampling.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/sampling/cpu/item-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::sampling::HWY_NAMESPACE {
namespace {

// Calls body(first channel, channels left, constant number of vectors) to cover the channels. Where
// the vectors are whole, the number left is a constant too.
template <class A, class Body>
DIFFOPS_INLINE void ForChannels(int channels, Body body) {
  constexpr int kCount = Lanes<A>::kCount;
  int c = 0;
  const auto whole = [&](auto vectors) HWY_ATTR {
    for (; c + vectors * kCount <= channels; c += vectors * kCount) {
      body(c, std::integral_constant<int, kCount>(), vectors);
    }
  };
  whole(std::integral_constant<int, 4>());
  whole(std::integral_constant<int, 2>());
  whole(std::integral_constant<int, 1>());
  if (c < channels) body(c, channels - c, std::integral_constant<int, 1>());
}

template <class T>
void SampleItems(const Sampling& s, const Level* levels, SamplingInputs<T> in, T* output,
                 int64_t begin, int64_t end) {
  using A = Wide<T>;
  using V = Lanes<A>;
  Item<T> item(s, levels, in);
  const int64_t stride = s.pixel_stride();
  for (int64_t number = begin / s.queries; begin < end; ++number) {
    const Slice slice(s, number / s.heads, number % s.heads);
    for (int rank = begin % s.queries; rank < s.queries && begin < end; ++rank, ++begin) {
      item.Load(slice, rank, output);
      ForChannels<A>(s.channels, [&](int c, auto left, auto vectors) HWY_ATTR {
        const T* value = in.value + slice.first_value + c;
        V sums[2][vectors];  // Two chains, so that additions overlap.
        // A corner outside has a share of zero, so it only needs leaving out if the value loaded
        // for it is not finite. Returns whether the sums are free of NaN.
        const auto sum = [&](auto careful) HWY_ATTR {
          for (int i = 0; i < vectors; ++i) sums[0][i] = sums[1][i] = V(0);
          item.ForEachTap([&](int, auto corner_of) HWY_ATTR {
            DIFFOPS_UNROLL
            for (int k = 0; k < 4; ++k) {
              const auto corner = corner_of(k);
              if (careful && corner.share == 0) continue;
              for (int i = 0; i < vectors; ++i) {
                const V values = LoadWide(value + corner.pixel * stride + i * V::kCount, left);
                sums[k % 2][i] = MulAdd(V(corner.share), values, sums[k % 2][i]);
              }
            }
          });
          V total(0);
          for (int i = 0; i < vectors; ++i) total = total + (sums[0][i] + sums[1][i]);
          return !Any(!(total == total));
        };
        if (!sum(std::false_type())) sum(std::true_type());
        for (int i = 0; i < vectors; ++i) {
          StoreNarrow(sums[0][i] + sums[1][i], output + item.index * s.channels + c + i * V::kCount,
                      left);
        }
      });
    }
  }
}

// Adds a vector up into four parts, or fewer if it is shorter.
template <class D>
DIFFOPS_INLINE void StoreFolded(D d, hn::Vec<D> v, hn::TFromD<D>* to) {
  if constexpr (hn::MaxLanes(D()) <= 4) {
    hn::StoreU(v, d, to);
  } else {
    const hn::Half<D> half;
    StoreFolded(half, hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)), to);
  }
}

// Dots each corner's value with `grad`, which is widened and padded with zeros.
template <class T>
DIFFOPS_INLINE void DotCorners(const Item<T>& item, const T* value, const Wide<T>* grad,
                               Wide<T>* dots) {
  using V = Lanes<Wide<T>>;
  const int64_t stride = item.s.pixel_stride(), padded = item.padded;
  const int channels = item.s.channels;
  item.ForEachTap([&](int p, auto corner_of) HWY_ATTR {
    V partial[4] = {V(0), V(0), V(0), V(0)};
    const auto add = [&](int c, auto left) HWY_ATTR {
      DIFFOPS_UNROLL
      for (int k = 0; k < 4; ++k) {
        partial[k] = MulAdd(V::Load(grad + c),
                            LoadWide(value + corner_of(k).pixel * stride + c, left), partial[k]);
      }
    };
    int c = 0;
    for (; c + V::kCount <= channels; c += V::kCount)
      add(c, std::integral_constant<int, V::kCount>());
    if (c < channels) add(c, channels - c);
    DIFFOPS_UNROLL
    for (int k = 0; k < 4; ++k)
      StoreFolded(typename V::Tag(), partial[k].raw, dots + 4 * (k * padded + p));
  });
}

// One thread's work on the gradients of one part of a slice.
template <class T>
class PartGradient {
  using A = Wide<T>;
  using V = Lanes<A>;

 public:
  PartGradient(const Sampling& s, const Level* levels, SamplingInputs<T> in,
               const SamplingGradients<T>& out, Slice slice, SlicePart part)
      : value_(in.value + slice.first_value),
        out_(out),
        slice_(slice),
        part_(part),
        item_(s, levels, in, part),
        grad_(s.channels + V::kCount),
        grad_weights_(item_.padded),
        dots_(int64_t{16} * item_.padded) {}

  // For the ranks in [begin, end), adds terms to the part's pixels of `sums` unless that is null.
  // With `points`, it writes the gradients of the part's own points.
  HWY_NOINLINE void Run(int begin, int end, A* sums, bool points) {
    const Sampling& s = item_.s;
    const auto [first_own, end_own] = part_.Of(s.queries);
    for (int rank = begin; rank < end; ++rank) {
      const bool own = rank >= first_own && rank < end_own;
      if (!own && !item_.NearPart(slice_, rank)) continue;
      item_.Load(slice_, rank, out_.output);
      Convert(out_.output + item_.index * s.channels, s.channels, grad_.data());
      if (own && points) {
        if (s.pixels) DotCorners(item_, value_, grad_.data(), dots_.data());
        item_.WritePointGradients(dots_.data(), grad_weights_.data(), out_);
      }
      if (sums) AddToPixels(sums), TakeSubtotals(rank, sums);
    }
  }

  // Follows the last Run that adds to the sums.
  void Finish() { subtotals_.AddBack(); }

 private:
  DIFFOPS_INLINE void TakeSubtotals(int64_t rank, A* sums) {
    const Sampling& s = item_.s;
    ForEachSubtotalItem(rank * s.points, (rank + 1) * s.points, [&](int64_t tap) HWY_ATTR {
      item_.ForEachTap([&](int point, auto corner_of) HWY_ATTR {
        for (int k = 0; point == tap - rank * s.points && k < 4; ++k) {
          if (!corner_of(k).inside) continue;
          subtotals_.Take(sums + int64_t{corner_of(k).pixel} * s.pixel_stride(), s.channels);
        }
      });
    });
  }

  DIFFOPS_INLINE void AddToPixels(A* sums) {
    const int64_t stride = item_.s.pixel_stride();
    if (part_.count > 1) item_.KeepToPart();
    ForChannels<A>(item_.s.channels, [&](int c, auto left, auto vectors) HWY_ATTR {
      V g[vectors];
      for (int i = 0; i < vectors; ++i) g[i] = V::Load(&grad_[c + i * V::kCount]);
      item_.ForEachTap([&](int, auto corner_of) HWY_ATTR {
        DIFFOPS_UNROLL
        for (int k = 0; k < 4; ++k) {
          const auto corner = corner_of(k);
          if (!corner.inside) continue;
          for (int i = 0; i < vectors; ++i) {
            A* to = sums + corner.pixel * stride + c + i * V::kCount;
            StoreNarrow(MulAdd(V(corner.share), g[i], LoadWide(to, left)), to, left);
          }
        }
      });
    });
  }

  const T* const value_;
  const SamplingGradients<T>& out_;
  const Slice slice_;
  const SlicePart part_;
  Item<T> item_;
  PrivateVector<A> grad_, grad_weights_, dots_;
  Subtotals<A> subtotals_;
};

// Every pixel receives its terms from one thread, in the same order however many parts there are.
// So an `idle` thread can take over only the points' gradients, `run` ranks at a time.
template <class T>
void GradientOfPart(const Cpu& cpu, const Sampling& s, const Level* levels, SamplingInputs<T> in,
                    const SamplingGradients<T>& out, Wide<T>* all_sums, int64_t number,
                    SlicePart part, int64_t run, std::atomic<int64_t>& idle) {
  using A = Wide<T>;
  const Slice slice(s, number / s.heads, number % s.heads);
  const int64_t stride = s.pixel_stride();
  A* sums = all_sums + slice.first_value;
  const auto for_each_pixel = [&](auto body) HWY_ATTR {
    const bool valid = levels[s.levels - 1].end() == s.pixels;
    for (int i = 0; i < (valid ? s.levels : 1); ++i) {
      const auto [first, end] = part.Of(valid ? levels[i].end() - levels[i].start : s.pixels);
      for (int64_t pixel = first; pixel < end; ++pixel) body((levels[i].start + pixel) * stride);
    }
  };
  for_each_pixel([&](int64_t at) HWY_ATTR { std::fill_n(sums + at, s.channels, A(0)); });

  PartGradient<T> gradient(s, levels, in, out, slice, part);
  const std::pair<int64_t, int64_t> own = part.Of(s.queries);
  for (int64_t rank = 0; rank < s.queries; rank += run) {
    const int64_t first = std::max(rank, own.first), runs = CeilDiv(own.second - first, run);
    int64_t found = idle.load(std::memory_order_relaxed);
    if (runs < 2 || found <= 0 || !idle.compare_exchange_weak(found, found - 1)) {
      gradient.Run(rank, std::min<int64_t>(rank + run, s.queries), sums, true);
      continue;
    }
    Cpu pair = cpu;
    pair.threads = 2;
    pair.ParallelFor(1 + runs, [&](int64_t i) HWY_ATTR {
      if (i == 0) return gradient.Run(rank, s.queries, sums, false);
      PartGradient<T>(s, levels, in, out, slice, part)
          .Run(first + (i - 1) * run, std::min(first + i * run, own.second), nullptr, true);
    });
    ++idle;
    break;
  }
  gradient.Finish();
  if constexpr (sizeof(T) == 2) {
    for_each_pixel([&](int64_t at) HWY_ATTR {
      Convert(sums + at, s.channels, out.value + slice.first_value + at);
    });
  }
}

}  // namespace
}  // namespace diffops::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops::sampling {
namespace {

std::vector<Level> DescribeLevels(const Sampling& s) {
  int64_t total = 0;
  for (int i = 0; i < s.levels; ++i) {
    const int64_t height = s.LevelSide(i, 0), width = s.LevelSide(i, 1);
    if (std::min(height, width) < 0 || std::max(height, width) > kMaxLevelSide) {
      Refuse("`level_shapes` must hold sizes from 0 to ", kMaxLevelSide, ", got [", height, ", ",
             width, "].");
    }
    total += height * width;
  }
  if (total != s.pixels) {
    Refuse("`level_shapes` must add up to the ", s.pixels, " pixels of `value`, got ", total, ".");
  }
  std::vector<Level> levels;
  for (int i = 0; i < s.levels; ++i) levels.push_back(DescribeLevel(s, i));
  return levels;
}

// About how long an item takes.
int64_t ItemCost(const Sampling& s) { return (s.points + int64_t{1}) * (s.channels + 32); }

constexpr int64_t kTaskCost = 1 << 19;

}  // namespace

template <class T>
void Sample(const Cpu& cpu, const Sampling& s, SamplingInputs<T> in, T* output) {
  const std::vector<Level> levels = DescribeLevels(s);
  if (s.pixels == 0) {
    std::fill_n(output, s.batch * s.queries * s.pixel_stride(), T{});
    return;
  }
  const auto sample = DIFFOPS_DISPATCH(SampleItems<T>);
  const int64_t grain = kTaskCost / ItemCost(s);
  cpu.ParallelRanges(s.slices() * s.queries, grain, [&](int64_t begin, int64_t end) {
    sample(s, levels.data(), in, output, begin, end);
  });
}

template <class T>
int64_t SampleGradScratch(const Cpu&, const Sampling& s) {
  return sizeof(T) == 2 ? s.batch * s.pixels * s.pixel_stride() * sizeof(float) : 0;
}

template <class T>
void SampleGrad(const Cpu& cpu, const Sampling& s, SamplingInputs<T> in, SamplingGradients<T> out) {
  const std::vector<Level> levels = DescribeLevels(s);
  const auto gradient = DIFFOPS_DISPATCH(GradientOfPart<T>);
  auto* sums = static_cast<Wide<T>*>(sizeof(T) == 2 ? cpu.scratch : out.value);
  // Each part reads all of its slice's positions, so slices are divided only for threads left idle.
  const int64_t cost =
      std::min(ItemCost(s), kTaskCost) * s.queries + int64_t{s.pixels} * s.channels + 1;
  const int parts = std::max<int64_t>(std::min(cpu.threads / s.slices(), cost / kTaskCost), 1);
  const int64_t run = CeilDiv(kTaskCost, ItemCost(s));
  // Threads without work. While parts wait for a thread, it is negative.
  std::atomic<int64_t> idle = cpu.threads - s.slices() * parts;
  cpu.ParallelRanges(s.slices() * parts, kTaskCost / cost, [&](int64_t i, int64_t end) {
    for (; i < end; ++i, ++idle) {
      gradient(cpu, s, levels.data(), in, out, sums, i / parts, {int(i % parts), parts}, run, idle);
    }
  });
}

#define DIFFOPS_DEFINE(T)                                                   \
  template void Sample(const Cpu&, const Sampling&, SamplingInputs<T>, T*); \
  template int64_t SampleGradScratch<T>(const Cpu&, const Sampling&);       \
  template void SampleGrad(const Cpu&, const Sampling&, SamplingInputs<T>, SamplingGradients<T>);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::sampling
#endif
