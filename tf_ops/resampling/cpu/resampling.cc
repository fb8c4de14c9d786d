// Takes samples and their gradients on the CPU. Lanes take points to place them, and then a point's
// channels. For the images' gradient a task owns some bands of pixels and looks at every point, so
// each pixel gets its terms in the same order on any number of threads.
#include "tf_ops/core/cpu/simd.h"

#include "tf_ops/core/cpu/subtotals.h"
#include "tf_ops/resampling/arrays.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/resampling/cpu/resampling.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/resampling/cpu/points-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::resampling::HWY_NAMESPACE {
namespace {

// Calls body(sites) for those of [first, end) in each example.
template <class Body>
DIFFOPS_INLINE void ForEachExample(const Resampling& s, int64_t first, int64_t end, Body body) {
  const int64_t each = int64_t{s.rows} * s.columns;
  for (int64_t count; first < end; first += count) {
    body(Part{first, count = std::min(end - first, each - first % each)});
  }
}

// Calls body(points, zeros) for each vector of a part's points, in parallel.
template <class P, class T, class Body>
void ForEachVector(const Cpu& cpu, const Resampling& s, Inputs<T> in, Part part, Body body) {
  const int64_t grain = (1 << 16) / (s.site_size() + int64_t{8} * s.groups * s.taps());
  cpu.ParallelRanges(part.count, grain, [&](int64_t first, int64_t end) HWY_ATTR {
    const PrivateVector<T> zeros(s.channels, T{});
    ForEachExample(s, part.first + first, part.first + end, [&](Part sites) HWY_ATTR {
      for (P points(s, in, sites, part.first); points.Next();) body(points, zeros.data());
    });
  });
}

// A lane's point: the channels of its corners, and their shares of its sample.
template <class P, class T>
struct Corners {
  const T* rows[P::kCorners];
  Wide<T> shares[P::kCorners];

  // A corner that is outside reads `zeros`.
  DIFFOPS_INLINE Corners(const P& p, int i, const T* images, const T* zeros) {
    DIFFOPS_UNROLL
    for (int k = 0; k < P::kCorners; ++k) {
      rows[k] = p.pixels[k][i] < 0 ? zeros : images + p.StartOf(i, k), shares[k] = p.shares[k][i];
    }
  }

  template <class Channels>
  DIFFOPS_INLINE auto Blend(Channels lanes, int c) const {
    auto sum = lanes.Of(0);
    DIFFOPS_UNROLL
    for (int k = 0; k < P::kCorners; ++k) {
      sum = hn::MulAdd(lanes.Of(shares[k]), lanes.Load(rows[k] + c), sum);
    }
    return sum;
  }
};

template <class P, class T>
void Gather(const Cpu& cpu, const Resampling& s, Inputs<T> in, Part part, T* samples) {
  ForEachVector<P>(cpu, s, in, part, [&](const P& p, const T* zeros) HWY_ATTR {
    for (int i = 0; i < p.count; ++i) {
      const Corners<P, T> corners(p, i, in.images, zeros);
      p.ForEachSample(i, [corners, samples](auto lanes, int c, int64_t sample)
                             HWY_ATTR { lanes.Store(corners.Blend(lanes, c), samples + sample); });
    }
  });
}

// A convolution has a `use` for the samples, which overwrite their gradient here, while their
// corners are at hand.
template <class P, class T>
void PointGrad(const Cpu& cpu, const Resampling& s, Inputs<T> in, Part part, T* grads,
               Gradients<T> to) {
  using A = Wide<T>;
  using V = Lanes<A>;
  ForEachVector<P>(cpu, s, in, part, [&](const P& p, const T* zeros) HWY_ATTR {
    A sums[P::kCorners][V::kCount] = {};
    for (int i = 0; i < p.count; ++i) {
      const Corners<P, T> corners(p, i, in.images, zeros);
      V whole[P::kCorners];
      A rest[P::kCorners] = {};
      for (V& sum : whole) sum = V(0);
      p.ForEachSample(i, [&](auto lanes, int c, int64_t sample) HWY_ATTR {
        const auto grad = lanes.Load(grads + sample);
        DIFFOPS_UNROLL
        for (int k = 0; k < P::kCorners; ++k) {
          if constexpr (std::is_same_v<decltype(lanes), Channels<typename V::Tag>>) {
            whole[k] = hn::MulAdd(grad, lanes.Load(corners.rows[k] + c), whole[k].raw);
          } else {
            rest[k] += lanes.Sum(hn::Mul(grad, lanes.Load(corners.rows[k] + c)));
          }
        }
        if constexpr (P::kHasWindow) lanes.Store(corners.Blend(lanes, c), grads + sample);
      });
      const bool has_whole = sizeof(T) == 2 || p.channels() >= V::kCount;
      DIFFOPS_UNROLL
      for (int k = 0; k < P::kCorners; ++k)
        sums[k][i] = has_whole ? rest[k] + whole[k].Sum() : rest[k];
    }
    V dots[P::kCorners];
    for (int k = 0; k < P::kCorners; ++k)
      dots[k] = Select(p.stencil.Inside(k), V::Load(sums[k]), V(0));
    constexpr int kAxes = std::extent_v<decltype(p.stencil.spans)>;
    DIFFOPS_UNROLL
    for (int a = 0; a < kAxes; ++a) {
      (s.mode == Mode::kNearest ? V(0) : p.weight * p.stencil.Blend(dots, a)).Store(sums[0]);
      for (int i = 0; i < p.count; ++i)
        to.positions[(p.first + i) * kAxes + P::AxisAt(a)] = sums[0][i];
    }
    if (to.mask) StoreNarrow(p.stencil.Blend(dots, kAxes), to.mask + p.first, p.count);
  });
}

// One of `count` bands, a power of two, which share out an example's pixels for some of its sites.
// Where a band is far taller than a point moves, most vectors of points lie in one band alone.
Band BandOf(const Resampling& s, Part sites, int index, int count) {
  const int64_t each = int64_t{s.rows} * s.columns;
  if (s.windowed) {  // Its taps lie near their sites.
    const auto start = [&](int i) -> int {
      const double site = sites.first % each + double(sites.count) * i / count;
      return i == 0 ? 0 : i == count ? s.pixels() : site / each * s.pixels();
    };
    return {start(index), start(index + 1) - start(index), INT32_MAX};
  }
  // A grid's points may gather anywhere, so its bands take turns.
  const int row = s.pixels() / s.sizes[s.axes - 1], share = s.pixels() / count;
  const int size = 1 << CeilLog2(std::min<int64_t>(std::max<int64_t>(8LL * row, share / 4), share));
  return {index * size, size, int(int64_t{count} * size - 1)};
}

template <class P, class T>
void Scatter(const Cpu& cpu, const Resampling& s, Inputs<T> in, Part part, const T* grads,
             Wide<T>* sums) {
  const int64_t each = int64_t{s.rows} * s.columns, first = part.first / each;
  const int64_t end = part.first + part.count, examples = CeilDiv(end, each) - first;
  const int64_t work = part.count * s.taps() * (s.channels + 8), grain = examples * 65536 / work;
  const int bands =
      work < 65536 ? 1 : 1 << CeilLog2(std::min<int64_t>(CeilDiv(cpu.threads, examples), 8));
  cpu.ParallelRanges(examples * bands, grain, [&](int64_t task, int64_t last) HWY_ATTR {
    for (Subtotals<Wide<T>> subtotals; task < last; ++task, subtotals.AddBack()) {
      const int64_t example = first + task / bands, begin = std::max(example * each, part.first);
      const Part sites = {begin, std::min((example + 1) * each, end) - begin};
      const Band band = BandOf(s, sites, task % bands, bands);
      for (P p(s, in, sites, part.first); p.Next();) {
        uint32_t own[P::kCorners], some = 0, all = ~0u;
        for (int k = 0; k < P::kCorners; ++k)
          own[k] = p.LanesIn(band, k), some |= own[k], all &= own[k];
        // Adds to `count` corners from `from` on.
        const auto add = [&](int i, int from, auto count) HWY_ATTR {
          constexpr int kCount = decltype(count)::value;
          Wide<T>*rows[kCount], shares[kCount];
          for (int k = 0; k < kCount; ++k)
            rows[k] = sums + p.StartOf(i, from + k), shares[k] = p.shares[from + k][i];
          p.ForEachSample(i, [=](auto lanes, int c, int64_t sample) HWY_ATTR {
            const auto grad = lanes.Load(grads + sample);
            DIFFOPS_UNROLL
            for (int k = 0; k < kCount; ++k) {
              lanes.Store(hn::MulAdd(lanes.Of(shares[k]), grad, lanes.Load(rows[k] + c)),
                          rows[k] + c);
            }
          });
        };
        ForEachBit(some, [&](int i) HWY_ATTR {
          if (all >> i & 1) return add(i, 0, std::integral_constant<int, P::kCorners>());
          for (int k = 0; k < P::kCorners; ++k) {
            if (own[k] >> i & 1) add(i, k, std::integral_constant<int, 1>());
          }
        });
        ForEachSubtotalItem(p.first, p.first + p.count, [&](int64_t point) HWY_ATTR {
          for (int i = point - p.first, k = 0; k < P::kCorners; ++k) {
            if (own[k] >> i & 1) subtotals.Take(sums + p.StartOf(i, k), s.channels);
          }
        });
      }
    }
  });
}

// Calls body with a null pointer to the Points for the sizes.
template <class T, class Body>
void WithPoints(const Resampling& s, Body body) {
  WithStencil(s, [&](auto axes, auto width, auto windowed) {
    if constexpr (sizeof(T) == 4 && !windowed.value && axes.value * width.value == 4) {
      if (s.channels == 1) return body(static_cast<Points<T, 2, 2, false, 1>*>(nullptr));
      if (s.channels == 3) return body(static_cast<Points<T, 2, 2, false, 3>*>(nullptr));
    }
    body(static_cast<Points<T, axes.value, width.value, windowed.value>*>(nullptr));
  });
}

template <class T>
void SamplePart(const Cpu& cpu, const Resampling& s, Inputs<T> in, Part part, T* samples) {
  WithPoints<T>(s, [&](auto* tag) {
    Gather<std::remove_pointer_t<decltype(tag)>>(cpu, s, in, part, samples);
  });
}

template <class T>
void GradOfPart(const Cpu& cpu, const Resampling& s, Inputs<T> in, Part part, T* grads,
                Gradients<T> to, Wide<T>* sums) {
  WithPoints<T>(s, [&](auto* tag) {
    using P = std::remove_pointer_t<decltype(tag)>;
    if (sums) Scatter<P>(cpu, s, in, part, grads, sums);
    if (to.positions) PointGrad<P>(cpu, s, in, part, grads, to);
  });
}

}  // namespace
}  // namespace diffops::resampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops::resampling {

template <class T>
void Sample(const Cpu& cpu, const Resampling& s, Inputs<T> in, Part part, T* samples) {
  DIFFOPS_DISPATCH(SamplePart<T>)(cpu, s, in, part, samples);
}

template <class T>
int64_t ImageGradScratch(const Cpu&, const Resampling& s) {
  return sizeof(T) == 2 ? s.image_size() * sizeof(Wide<T>) : 0;
}

template <class T>
void SampleGrad(const Cpu& cpu, const Resampling& s, Inputs<T> in, const SamplesGrad<T>& grad,
                Gradients<T> to) {
  const int64_t size = to.images ? s.image_size() : 0;
  auto* sums = static_cast<Wide<T>*>(!size ? nullptr : sizeof(T) == 2 ? cpu.scratch : to.images);
  cpu.ParallelRanges(size, 1 << 18,
                     [&](int64_t i, int64_t end) { std::fill(sums + i, sums + end, 0); });
  ForEachPart(s, grad.part_size, [&](Part part) {
    T* grads = grad.find(part);
    DIFFOPS_DISPATCH(GradOfPart<T>)(cpu, s, in, part, grads, to, sums);
    if (grad.use) grad.use(part);
  });
  if (sizeof(T) == 2) Round(cpu, sums, size, to.images);
}

#define DIFFOPS_DEFINE(T)                                                                   \
  template void Sample(const Cpu&, const Resampling&, Inputs<T>, Part, T*);                 \
  template int64_t ImageGradScratch<T>(const Cpu&, const Resampling&);                      \
  template void SampleGrad(const Cpu&, const Resampling&, Inputs<T>, const SamplesGrad<T>&, \
                           Gradients<T>);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::resampling
#endif
