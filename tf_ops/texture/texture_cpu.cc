// Texture lookups and their gradients on the CPU. A vector of points finds its texels together, and
// each point then runs along its channels.
#include "tf_ops/core/simd.h"

#include <limits>

#include "tf_ops/texture/texture.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/texture/texture_cpu.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/core/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::HWY_NAMESPACE {
namespace {

// For x >= 1.
DIFFOPS_INLINE Lanes<float> Log2(Lanes<float> x) {
  using V = Lanes<float>;
  const hn::RebindToSigned<V::Tag> ints;
  // Splits off a power of two, leaving a number between the roots of 1/2 and of 2.
  const auto bits = hn::BitCast(ints, x.raw);
  const auto exponent = hn::ShiftRight<23>(hn::Sub(bits, hn::Set(ints, 0x3f3504f3)));
  const V rest = hn::BitCast(V::Tag(), hn::Sub(bits, hn::ShiftLeft<23>(exponent)));
  const V t = (rest - V(1)) / (rest + V(1));
  V series(1.f / 7);
  for (const float term : {1.f / 5, 1.f / 3, 1.f}) series = MulAdd(series, t * t, V(term));
  return MulAdd(series * t, V(2.88539008f), V(hn::ConvertTo(V::Tag(), exponent)));
}

DIFFOPS_INLINE Lanes<double> Log2(Lanes<double> x) {
  return LaneByLane(x, [](double value) { return std::log2(value); });
}

template <class T>
DIFFOPS_INLINE Lanes<T> PowerOfTwo(Lanes<T> exponent) {
  using Limits = std::numeric_limits<T>;
  const typename Lanes<T>::Tag d;
  const Lanes<T> biased = exponent + Lanes<T>(Limits::max_exponent - 1);
  const auto whole = hn::ConvertTo(hn::RebindToSigned<decltype(d)>(), biased.raw);
  return hn::BitCast(d, hn::ShiftLeft<Limits::digits - 1>(whole));
}

#include "tf_ops/texture/lookup_formulas.h"

// Up to a vector of one image's points.
template <class T>
class PointLanes {
  using V = Lanes<T>;

 public:
  static constexpr int kCount = V::kCount;
  const int count;
  const Point<V> point;
  uint32_t valid;
  T level[kCount], blend[kCount];

  DIFFOPS_INLINE PointLanes(const Lookups<T>& lookups, int64_t image, int64_t first, int64_t end)
      : count(std::min<int64_t>(kCount, end - first)), point(Load(lookups, image, first)) {
    valid = point.valid.Bits() & ((1u << count) - 1);
    point.level.Store(level), point.blend.Store(blend);
    for (int coarser = 0; coarser <= Any(point.blend > V(0)); ++coarser) {
      const Quad<V> quad = point.QuadOf(lookups, coarser);
      int k = 0;
      for (const V value : {quad.column[0], quad.column[1], quad.row[0], quad.row[1], quad.right,
                            quad.up, quad.width, quad.height}) {
        value.Store(quads_[coarser][k++]);
      }
    }
  }

  DIFFOPS_INLINE Quad<T> QuadOf(int i, bool coarser) const {
    const auto& q = quads_[coarser];
    return {{q[0][i], q[1][i]}, {q[2][i], q[3][i]}, q[4][i], q[5][i], q[6][i], q[7][i]};
  }

  // A bit for each point that has the lower or upper row of a quad in a band. Points seldom spread
  // evenly over a texture, so a band is several stripes, which shift from one level to the next.
  DIFFOPS_INLINE uint32_t InBand(bool coarser, int row, int band, int bands) const {
    constexpr int kStripes = 8;
    const uint32_t has_quad = coarser ? valid & (point.blend > V(0)).Bits() : valid;
    if (!has_quad || bands == 1) return has_quad;
    const V period = V(kStripes) / V::Load(quads_[coarser][7]);
    const V shift = V(T(0.5)) * (point.level + V(T(coarser)));
    const V place = MulAdd(V::Load(quads_[coarser][2 + row]), period, shift);
    const V owner = Min(Floor((place - Floor(place)) * V(bands)), V(bands - 1));
    return has_quad & (owner == V(band)).Bits();
  }

 private:
  DIFFOPS_INLINE Point<V> Load(const Lookups<T>& lookups, int64_t image, int64_t first) const {
    T padded[4 * kCount];
    const auto whole = [&](const T* from, int numbers) -> const T* {
      if (count == kCount) return from;
      std::fill(std::copy_n(from, count * numbers, padded), padded + kCount * numbers, T(0));
      return padded;
    };
    V u, v, d[2][2] = {{V(0), V(0)}, {V(0), V(0)}};
    hn::LoadInterleaved2(typename V::Tag(), whole(lookups.uv[image] + 2 * first, 2), u.raw, v.raw);
    if (lookups.filter == Filter::kMipmap) {
      hn::LoadInterleaved4(typename V::Tag(), whole(lookups.derivatives[image] + 4 * first, 4),
                           d[0][0].raw, d[0][1].raw, d[1][0].raw, d[1][1].raw);
    }
    return Point<V>(lookups, u, v, d);
  }

  T quads_[2][8][kCount];
};

// Calls body(known channels, image, its first point in the batch, PointLanes) on all threads.
template <class T, class Body>
void ForEachVector(const Cpu& cpu, const Lookups<T>& lookups, Body body) {
  const int64_t grain = RoundUp(16384 / (lookups.channels + 1) + 1, 16);
  const int64_t per_image = CeilDiv(lookups.points, grain);
  WithConstant<1, 3, 4>(lookups.channels, [&](auto known) {
    cpu.ParallelRanges(lookups.batch * per_image, grain / lookups.points,
                       [&](int64_t i, int64_t last) {
                         for (; i < last; ++i) {
                           const int64_t image = i / per_image, begin = i % per_image * grain;
                           const int64_t end = std::min(begin + grain, lookups.points);
                           for (int64_t first = begin; first < end; first += Lanes<T>::kCount) {
                             body(known, image, image * lookups.points + first,
                                  PointLanes<T>(lookups, image, first, end));
                           }
                         }
                       });
  });
}

// As RunLevel, for row y, where each coarser texel is the mean of four finer ones.
template <bool kUpwards, class T>
DIFFOPS_INLINE void RunEvenRow(const T* __restrict from, int64_t y, int64_t width, int64_t channels,
                               T* __restrict to) {
  const int64_t line = width * channels;
  from += kUpwards ? 4 * y * line : y / 2 * line / 2;
  for (int64_t x = 0; x < (kUpwards ? width : width / 2); ++x) {
    for (int64_t c = 0; c < channels; ++c) {
      const int64_t coarse = x * channels + c, fine = coarse + x * channels;
      if constexpr (kUpwards) {
        const T *top = from + fine, *bottom = top + 2 * line;
        to[coarse] = top[0] / 4 + top[channels] / 4 + bottom[0] / 4 + bottom[channels] / 4;
      } else {
        to[fine] += from[coarse] / 4, to[fine + channels] += from[coarse] / 4;
      }
    }
  }
}

// With kUpwards, makes a level from the one below. Otherwise adds to it the gradient of the one
// above.
template <bool kUpwards, class T>
void RunLevel(const Cpu& cpu, const Lookups<T>& lookups, int level, Pyramid<T> pyramid) {
  const Levels& levels = lookups.levels;
  const int height = levels.height(level), width = levels.width(level);
  const bool even = (levels.height(level - kUpwards) | levels.width(level - kUpwards)) % 2 == 0;
  const auto rows = [&](auto known, int64_t row, int64_t end) HWY_ATTR {
    const int64_t channels = known ? known : lookups.channels;
    for (; row < end; ++row) {
      const int y = row % height;
      const T* __restrict from = pyramid.Level(lookups, row / height, level + (kUpwards ? -1 : 1));
      T* __restrict to = pyramid.Level(lookups, row / height, level) + y * channels * width;
      if (even) {
        RunEvenRow<kUpwards>(from, y, width, channels, to);
        continue;
      }
      if (kUpwards) std::fill_n(to, width * channels, T(0));
      for (int x = 0; x < width; ++x, to += channels) {
        const auto add = [&](int64_t texel, T weight) {
          for (int c = 0; c < channels; ++c) to[c] += weight * from[texel * channels + c];
        };
        kUpwards ? ForEachFinerTexel<T>(levels, level, x, y, add)
                 : ForEachCoarserTexel<T>(levels, level, x, y, add);
      }
    }
  };
  WithConstant<1, 3, 4>(lookups.channels, [&](auto known) {
    cpu.ParallelRanges(lookups.textures * height, 32768 / (int64_t{width} * lookups.channels + 1),
                       [&](int64_t row, int64_t end) { rows(known, row, end); });
  });
}

template <class T>
Pyramid<const T> BuildPyramid(const Cpu& cpu, const Lookups<T>& lookups, const T* image) {
  const Pyramid<T> pyramid = {const_cast<T*>(image), static_cast<T*>(cpu.scratch)};
  for (int level = 1; level < lookups.levels.count; ++level) {
    RunLevel<true>(cpu, lookups, level, pyramid);
  }
  return {image, pyramid.upper};
}

template <class T>
void LookUp(const Cpu& cpu, const Lookups<T>& lookups, const T* texture, T* output) {
  const Pyramid<const T> pyramid = BuildPyramid(cpu, lookups, texture);
  ForEachVector(cpu, lookups,
                [&](auto known, int64_t image, int64_t first, const PointLanes<T>& lanes) HWY_ATTR {
                  const int64_t channels = known ? known : lookups.channels;
                  for (int i = 0; i < lanes.count; ++i) {
                    T* __restrict to = output + (first + i) * channels;
                    const Taps<T> fine(lanes.QuadOf(i, false), channels);
                    const T* below = pyramid.Level(lookups, image, lanes.level[i]);
                    if (!(lanes.valid >> i & 1)) {
                      std::fill_n(to, channels, T(0));
                    } else if (lookups.filter == Filter::kNearest) {
                      std::copy_n(below + fine.at[0][0], channels, to);
                    } else if (lanes.blend[i] == 0) {
                      for (int c = 0; c < channels; ++c) to[c] = fine.Read(below + c).value;
                    } else {
                      const Taps<T> coarse(lanes.QuadOf(i, true), channels);
                      const T* above = pyramid.Level(lookups, image, lanes.level[i] + 1);
                      for (int c = 0; c < channels; ++c) {
                        const T value = fine.Read(below + c).value;
                        to[c] = MulAdd(lanes.blend[i], coarse.Read(above + c).value - value, value);
                      }
                    }
                  }
                });
}

template <class T>
void GradToPoints(const Cpu& cpu, const Lookups<T>& lookups, const T* texture, const T* grad,
                  T* grad_uv, T* grad_derivatives) {
  const Pyramid<const T> pyramid = BuildPyramid(cpu, lookups, texture);
  ForEachVector(cpu, lookups,
                [&](auto known, int64_t image, int64_t first, const PointLanes<T>& lanes) HWY_ATTR {
                  const int64_t channels = known ? known : lookups.channels;
                  T slopes[4][Lanes<T>::kCount];
                  for (int n = 0; n < 4; ++n)
                    lanes.point.level_slope[n / 2][n % 2].Store(slopes[n]);
                  for (int i = 0; i < lanes.count; ++i) {
                    const bool varies =
                        (lanes.valid >> i & 1) && lookups.filter != Filter::kNearest;
                    const int levels = !varies ? 0 : lanes.blend[i] > 0 ? 2 : 1;
                    T to_u = 0, to_v = 0, to_blend = 0;
                    for (int coarser = 0; coarser < levels; ++coarser) {
                      const Quad<T> quad = lanes.QuadOf(i, coarser);
                      const Taps<T> taps(quad, channels);
                      const T* level = pyramid.Level(lookups, image, lanes.level[i] + coarser);
                      typename Taps<T>::Value sum = {0, 0, 0};
                      for (int c = 0; c < channels; ++c) {
                        const T g = grad[(first + i) * channels + c];
                        const auto [value, rightwards, upwards] = taps.Read(level + c);
                        sum = {sum.value + g * value, sum.rightwards + g * rightwards,
                               sum.upwards + g * upwards};
                      }
                      const T weight = coarser ? lanes.blend[i] : 1 - lanes.blend[i];
                      to_u += sum.rightwards * weight * quad.width,
                          to_v += sum.upwards * weight * quad.height;
                      if (levels == 2) to_blend += coarser ? sum.value : -sum.value;
                    }
                    grad_uv[2 * (first + i)] = to_u, grad_uv[2 * (first + i) + 1] = to_v;
                    if (lookups.filter != Filter::kMipmap) continue;
                    for (int n = 0; n < 4; ++n)
                      grad_derivatives[4 * (first + i) + n] = to_blend * slopes[n][i];
                  }
                });
}

// Adds an image's points to one of `bands` bands of rows, on every level of its texture.
template <int kChannels, class T>
void AddToBand(const Lookups<T>& lookups, int64_t image, int band, int bands, const T* grad,
               Pyramid<T> pyramid) {
  const int64_t channels = kChannels ? kChannels : lookups.channels;
  for (int64_t first = 0; first < lookups.points; first += Lanes<T>::kCount) {
    const T* from = grad + (image * lookups.points + first) * channels;
    // Pixels that show no face have no gradient.
    const int64_t count = std::min<int64_t>(Lanes<T>::kCount, lookups.points - first) * channels;
    if (std::all_of(from, from + count, [](T g) { return g == 0; })) continue;
    const PointLanes<T> lanes(lookups, image, first, lookups.points);
    for (int coarser = 0; coarser < 2; ++coarser) {
      const uint32_t owned[2] = {lanes.InBand(coarser, 0, band, bands),
                                 lanes.InBand(coarser, 1, band, bands)};
      ForEachBit(owned[0] | owned[1], [&](int i) HWY_ATTR {
        const Taps<T> taps(lanes.QuadOf(i, coarser), channels);
        T* level = pyramid.Level(lookups, image, lanes.level[i] + coarser);
        for (int n = 0; n < 4; ++n) {
          const T weight =
              taps.Weight(n / 2, n % 2) * (coarser ? lanes.blend[i] : 1 - lanes.blend[i]);
          if (weight == 0 || !(owned[n / 2] >> i & 1)) continue;
          T* __restrict to = level + taps.at[n / 2][n % 2];
          for (int c = 0; c < channels; ++c) to[c] += weight * from[i * channels + c];
        }
      });
    }
  }
}

// A texel gets its terms from one task and in one order, however many bands there are.
template <class T>
void GradToTexels(const Cpu& cpu, const Lookups<T>& lookups, const T* grad, T* grad_image) {
  const Pyramid<T> pyramid = {grad_image, static_cast<T*>(cpu.scratch)};
  for (const auto& [data, size] : {std::pair(pyramid.base, lookups.base_elements()),
                                   {pyramid.upper, lookups.upper_elements()}}) {
    cpu.ParallelRanges(size, 1 << 18, [data = data](int64_t begin, int64_t end) {
      std::fill(data + begin, data + end, T(0));
    });
  }
  const int64_t images = lookups.batch / lookups.textures;  // Of one texture.
  const int bands = std::clamp<int64_t>(
      std::min(CeilDiv(cpu.threads, lookups.textures), images * lookups.points / 4096), 1, 16);
  auto add = AddToBand<0, T>;
  WithConstant<1, 3, 4>(lookups.channels, [&](auto known) { add = AddToBand<known, T>; });
  cpu.ParallelFor(lookups.textures * bands, [&](int64_t task) {
    for (int64_t i = 0; i < images && lookups.points; ++i) {
      add(lookups, task / bands + i, task % bands, bands, grad, pyramid);
    }
  });
  for (int level = lookups.levels.count - 2; level >= 0; --level) {
    RunLevel<false>(cpu, lookups, level, pyramid);
  }
}

}  // namespace
}  // namespace diffops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops {

template <class T>
void Texture(const Cpu& cpu, const Lookups<T>& lookups, const T* image, T* output) {
  DIFFOPS_DISPATCH(LookUp<T>)(cpu, lookups, image, output);
}

template <class T>
void TextureUvGrad(const Cpu& cpu, const Lookups<T>& lookups, const T* image, const T* grad,
                   T* grad_uv, T* grad_derivatives) {
  DIFFOPS_DISPATCH(GradToPoints<T>)(cpu, lookups, image, grad, grad_uv, grad_derivatives);
}

template <class T>
int64_t TextureImageGradScratch(const Cpu&, const Lookups<T>& lookups) {
  return lookups.upper_elements() * sizeof(T);
}

template <class T>
void TextureImageGrad(const Cpu& cpu, const Lookups<T>& lookups, const T* grad, T* grad_image) {
  DIFFOPS_DISPATCH(GradToTexels<T>)(cpu, lookups, grad, grad_image);
}

DIFFOPS_INSTANTIATE_TEXTURE(Cpu, float)
DIFFOPS_INSTANTIATE_TEXTURE(Cpu, double)

}  // namespace diffops
#endif
