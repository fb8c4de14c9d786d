// Nearest, bilinear or trilinear lookups and their gradient to the points on the CPU, for every
// call of `texture` and `cube_texture`. A vector of points finds its texels together, and each
// point then gathers along its channels.
#include "tf_ops/core/cpu/simd.h"

#include "tf_ops/render/texture/texture.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/render/texture/cpu/lookup.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/render/texture/cpu/points-inl.h"
#include "tf_ops/render/texture/cpu/pyramid-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::render::texture::HWY_NAMESPACE {
namespace {

// Calls body(image, begin, end, Texels) for ranges of points, on all threads.
template <class T, class Body>
void ForEachRange(const Cpu& cpu, const Lookups<T>& lookups, const T* texture, Body body) {
  RequireValidList(lookups);
  T* upper = static_cast<T*>(cpu.scratch);
  RunLevels<true>(cpu, lookups, Pyramid<T>{const_cast<T*>(texture), upper, lookups.channels});
  const Pyramid<const T> pyramid = {texture, upper, lookups.channels};
  const int64_t grain = RoundUp(16384 / (lookups.channels + 1) + 1, 16);
  const int64_t per_image = CeilDiv(lookups.points, grain);
  WithConstant<1, 2, 3, 4>(lookups.channels, [&](auto known) {
    cpu.ParallelRanges(lookups.batch * per_image, grain / lookups.points,
                       [&](int64_t i, int64_t end) {
                         for (; i < end; ++i) {
                           const int64_t image = i / per_image, begin = i % per_image * grain;
                           body(image, begin, std::min(begin + grain, lookups.points),
                                Texels<known, const T>(lookups, pyramid, image));
                         }
                       });
  });
}

// One tap of a vector of points, on both its levels.
template <class T>
struct Tap {
  static constexpr int kCount = Lanes<T>::kCount;
  Quads<T> fine, coarse;
  T blend[kCount], weight[kCount];
  uint32_t reads, blends;
};

// Finds the taps of the points from `first` on, and calls read(Tap, whether it is the first).
// It is not inlined, so that every number of channels shares it.
template <class T>
HWY_NOINLINE void ForEachTap(const Lookups<T>& lookups, int64_t image, int64_t first, int64_t end,
                             const std::function<void(const Tap<T>&, bool)>& read) {
  using V = Lanes<T>;
  const PointLanes<T> lanes(lookups, image, first, end);
  const Point<V>& point = lanes.point;
  Tap<T> tap;
  point.footprint.blend.Store(tap.blend);
  for (int i = -lanes.reach; i <= lanes.reach; ++i) {
    tap.reads = lanes.Reading(i, false), tap.blends = lanes.Reading(i, true);
    point.footprint.TapWeight(i).Store(tap.weight);
    if (tap.reads) tap.fine.Set(point.QuadOf(lookups, V(0), i), point.Slot(V(0)));
    if (tap.blends) tap.coarse.Set(point.QuadOf(lookups, V(1), i), point.Slot(V(1)));
    read(tap, i == -lanes.reach);
  }
}

template <class T>
void LookUp(const Cpu& cpu, const Lookups<T>& lookups, const T* texture, T* output) {
  const bool nearest = lookups.filter == Filter::kNearest;
  ForEachRange(cpu, lookups, texture,
               [&](int64_t image, int64_t first, int64_t end, const auto& texels) HWY_ATTR {
                 const std::function<void(const Tap<T>&, bool)> read = [&](const Tap<T>& tap,
                                                                           bool starts) HWY_ATTR {
                   const typename std::decay_t<decltype(texels)>::Tag d;
                   const int64_t channels = texels.channels();
                   const int count = std::min<int64_t>(tap.kCount, end - first);
                   T* __restrict to = output + (image * lookups.points + first) * channels;
                   for (int i = 0; i < count; ++i, to += channels) {
                     for (int c = 0; c < channels; c += texels.kCount) {
                       auto value = hn::Zero(d);
                       if (tap.reads >> i & 1 && !nearest) {
                         value = texels.Read(tap.fine, i, c).value;
                       } else if (tap.reads >> i & 1 && !tap.fine.MissingOf(i)) {
                         value = LoadSome(
                             d,
                             texels.Level(tap.fine.slot[i]) + tap.fine.texel[0][i] * channels + c,
                             channels - c);
                       }
                       if (tap.blends >> i & 1) {
                         value = MulAdd(hn::Set(d, tap.blend[i]),
                                        texels.Read(tap.coarse, i, c).value - value, value);
                       }
                       value = value * hn::Set(d, tap.weight[i]);
                       StoreSome(starts ? value : value + LoadSome(d, to + c, channels - c), d,
                                 to + c, channels - c);
                     }
                   }
                 };
                 for (; first < end; first += Lanes<T>::kCount)
                   ForEachTap(lookups, image, first, end, read);
               });
}

// For some points, dots their quads' blends with their gradients. It leaves the other lanes.
template <class Texels, class T>
DIFFOPS_INLINE void DotQuads(const Texels& texels, const Quads<T>& quads, uint32_t points,
                             const T* grad, T (&dots)[3][Lanes<T>::kCount]) {
  const typename Texels::Tag d;
  const int64_t channels = texels.channels();
  ForEachBit(points, [&](int i) HWY_ATTR {
    Blend<typename Texels::Vector> sum = {hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    for (int c = 0; c < channels; c += Texels::kCount) {
      const auto g = LoadSome(d, grad + i * channels + c, channels - c);
      const auto [value, rightwards, upwards] = texels.Read(quads, i, c);
      sum = {MulAdd(g, value, sum.value), MulAdd(g, rightwards, sum.rightwards),
             MulAdd(g, upwards, sum.upwards)};
    }
    dots[0][i] = hn::ReduceSum(d, sum.value), dots[1][i] = hn::ReduceSum(d, sum.rightwards);
    dots[2][i] = hn::ReduceSum(d, sum.upwards);
  });
}

template <class T>
using Dotter = std::function<void(const Quads<T>&, uint32_t, T (&)[3][Lanes<T>::kCount])>;

// For the vector of points from `first` on. As ForEachTap, it serves every number of channels.
template <class T>
HWY_NOINLINE void GradToVector(const Lookups<T>& lookups, int64_t image, int64_t first, int64_t end,
                               const Dotter<T>& dot, PointGradients<T> out) {
  using V = Lanes<T>;
  const PointLanes<T> lanes(lookups, image, first, end);
  const Point<V>& point = lanes.point;
  PointGradient<V> gradient;
  for (int tap = -lanes.reach; tap <= lanes.reach && lookups.filter != Filter::kNearest; ++tap) {
    for (const bool coarser : {false, true}) {
      const uint32_t points =
          lanes.Reading(tap, false) & (coarser ? point.footprint.has_slope.Bits() : ~0u);
      if (!points) continue;
      const Quad<V> quad = point.QuadOf(lookups, V(coarser), tap);
      Quads<T> quads;
      quads.Set(quad, point.Slot(V(coarser)));
      T dots[3][V::kCount] = {};
      dot(quads, points, dots);
      gradient.Add(point, quad, coarser, tap,
                   {V::Load(dots[0]), V::Load(dots[1]), V::Load(dots[2])});
    }
  }
  const PointValues<V> total = gradient.Total(lookups, point);
  T last[6 * V::kCount];
  const auto write = [&](T* all, int numbers, auto store) HWY_ATTR {
    all += numbers * (image * lookups.points + first);
    store(lanes.count == V::kCount ? all : last);
    if (lanes.count < V::kCount) std::copy_n(last, numbers * lanes.count, all);
  };
  const typename V::Tag d;
  const auto &at = total.at, &across = total.derivatives[0], &down = total.derivatives[1];
  const bool cube = lookups.kind == Kind::kCube;
  write(out.at, 2 + cube, [&](T* to) HWY_ATTR {
    cube ? hn::StoreInterleaved3(at[0].raw, at[1].raw, at[2].raw, d, to)
         : hn::StoreInterleaved2(at[0].raw, at[1].raw, d, to);
  });
  if (lookups.has_bias) write(out.bias, 1, [&](T* to) HWY_ATTR { total.bias.Store(to); });
  if (!lookups.has_derivatives) return;
  write(out.derivatives, cube ? 6 : 4, [&](T* to) HWY_ATTR {
    if (!cube)
      return hn::StoreInterleaved4(across[0].raw, across[1].raw, down[0].raw, down[1].raw, d, to);
    T values[V::kCount];
    for (int n = 0; n < 6; ++n) {
      total.derivatives[n / 3][n % 3].Store(values);
      for (int i = 0; i < V::kCount; ++i) to[6 * i + n] = values[i];
    }
  });
}

template <class T>
void GradToPoints(const Cpu& cpu, const Lookups<T>& lookups, const T* texture, const T* grad,
                  PointGradients<T> out) {
  ForEachRange(cpu, lookups, texture,
               [&](int64_t image, int64_t first, int64_t end, const auto& texels) HWY_ATTR {
                 const Dotter<T> dot = [&](const Quads<T>& quads, uint32_t points,
                                           auto& dots) HWY_ATTR {
                   DotQuads(texels, quads, points,
                            grad + (image * lookups.points + first) * texels.channels(), dots);
                 };
                 for (; first < end; first += Lanes<T>::kCount)
                   GradToVector(lookups, image, first, end, dot, out);
               });
}

}  // namespace
}  // namespace diffops::render::texture::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops::render::texture {

template <class T>
void Texture(const Cpu& cpu, const Lookups<T>& lookups, const T* image, T* output) {
  DIFFOPS_DISPATCH(LookUp<T>)(cpu, lookups, image, output);
}

template <class T>
int64_t TextureScratch(const Cpu&, const Lookups<T>& lookups) {
  return lookups.textures * lookups.upper_texels * lookups.channels * sizeof(T);
}

template <class T>
void TexturePointsGrad(const Cpu& cpu, const Lookups<T>& lookups, const T* image, const T* grad,
                       PointGradients<T> out) {
  DIFFOPS_DISPATCH(GradToPoints<T>)(cpu, lookups, image, grad, out);
}

DIFFOPS_INSTANTIATE_LOOKUPS(Cpu, float)
DIFFOPS_INSTANTIATE_LOOKUPS(Cpu, double)

}  // namespace diffops::render::texture
#endif
