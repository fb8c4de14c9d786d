// Nearest, bilinear or trilinear lookups and their gradient to the points on the CPU, for every
// call of `texture`. A vector of points finds its texels together, and each point then gathers
// along its channels.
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

template <class T>
Pyramid<const T> BuildPyramid(const Cpu& cpu, const Lookups<T>& lookups, const T* image) {
  const Pyramid<T> pyramid = {const_cast<T*>(image), static_cast<T*>(cpu.scratch)};
  for (int level = 1; level < lookups.levels.count; ++level) {
    RunLevel<true>(cpu, lookups, level, pyramid);
  }
  return {image, pyramid.upper};
}

// Calls body(Texels, PointLanes, the index in the batch of its first point) on all threads.
template <class T, class Body>
void ForEachVector(const Cpu& cpu, const Lookups<T>& lookups, const T* texture, Body body) {
  const Pyramid<const T> pyramid = BuildPyramid(cpu, lookups, texture);
  const int64_t grain = RoundUp(16384 / (lookups.channels + 1) + 1, 16);
  const int64_t per_image = CeilDiv(lookups.points, grain);
  const auto run = [&](auto known, int64_t image, int64_t begin) HWY_ATTR {
    const Texels<known, const T> texels(lookups, pyramid, image);
    const int64_t end = std::min(begin + grain, lookups.points);
    for (int64_t first = begin; first < end; first += Lanes<T>::kCount) {
      body(texels, PointLanes<T>(lookups, image, first, end), image * lookups.points + first);
    }
  };
  WithConstant<1, 2, 3, 4>(lookups.channels, [&](auto known) {
    cpu.ParallelRanges(lookups.batch * per_image, grain / lookups.points,
                       [&](int64_t i, int64_t end) {
                         for (; i < end; ++i) run(known, i / per_image, i % per_image * grain);
                       });
  });
}

template <class T>
void LookUp(const Cpu& cpu, const Lookups<T>& lookups, const T* texture, T* output) {
  const auto body = [&](const auto& texels, const PointLanes<T>& lanes, int64_t first) HWY_ATTR {
    const Point<Lanes<T>>& point = lanes.point;
    const typename std::decay_t<decltype(texels)>::Tag d;
    const int64_t channels = texels.channels();
    const bool nearest = lookups.filter == Filter::kNearest;
    Quads<T> fine, coarse;
    T blend[Lanes<T>::kCount];
    fine.Set(point.QuadOf(lookups, false), point.level);
    if (lanes.blends) coarse.Set(point.QuadOf(lookups, true), point.level + Lanes<T>(1));
    point.blend.Store(blend);
    T* to = output + first * channels;
    for (int i = 0; i < lanes.count; ++i, to += channels) {
      for (int c = 0; c < channels; c += texels.kCount) {
        auto value = hn::Zero(d);
        if (lanes.valid >> i & 1) {
          value = nearest
                      ? LoadSome(d, texels.At(fine.level[i], fine.texel[0][0][i]) + c, channels - c)
                      : texels.Read(fine, i, c).value;
        }
        if (lanes.blends >> i & 1) {
          value = MulAdd(hn::Set(d, blend[i]), texels.Read(coarse, i, c).value - value, value);
        }
        StoreSome(value, d, to + c, channels - c);
      }
    }
  };
  ForEachVector(cpu, lookups, texture, body);
}

// For some points, dots their quads' blends with their gradients. The other lanes are zero.
template <class Texels, class T>
DIFFOPS_INLINE Blend<Lanes<T>> DotQuads(const Texels& texels, const Quads<T>& quads,
                                        uint32_t points, const T* grad) {
  const typename Texels::Tag d;
  const int64_t channels = texels.channels();
  T dots[3][Lanes<T>::kCount] = {};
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
  return {Lanes<T>::Load(dots[0]), Lanes<T>::Load(dots[1]), Lanes<T>::Load(dots[2])};
}

template <class T>
void GradToPoints(const Cpu& cpu, const Lookups<T>& lookups, const T* texture, const T* grad,
                  T* grad_uv, T* grad_derivatives) {
  using V = Lanes<T>;
  const auto body = [&](const auto& texels, const PointLanes<T>& lanes, int64_t first) HWY_ATTR {
    const Point<V>& point = lanes.point;
    V to_u(0), to_v(0), to_blend(0);
    for (int coarser = 0; coarser <= bool(lanes.blends) && lookups.filter != Filter::kNearest;
         ++coarser) {
      const Quad<V> quad = point.QuadOf(lookups, coarser);
      Quads<T> quads;
      quads.Set(quad, point.level + V(coarser));
      const Blend<V> dot = DotQuads(texels, quads, coarser ? lanes.blends : lanes.valid,
                                    grad + first * texels.channels());
      const V weight = coarser ? point.blend : V(1) - point.blend;
      to_u = MulAdd(dot.rightwards, weight * quad.width, to_u);
      to_v = MulAdd(dot.upwards, weight * quad.height, to_v);
      to_blend = Select(point.blend > V(0), dot.value - to_blend, V(0));
    }
    T last[4 * V::kCount];
    const auto write = [&](T* all, int numbers, auto store) HWY_ATTR {
      store(lanes.count == V::kCount ? all + numbers * first : last);
      if (lanes.count < V::kCount) std::copy_n(last, numbers * lanes.count, all + numbers * first);
    };
    const typename V::Tag d;
    write(grad_uv, 2, [&](T* to) HWY_ATTR { hn::StoreInterleaved2(to_u.raw, to_v.raw, d, to); });
    if (lookups.filter != Filter::kMipmap) return;
    const auto slope = [&](int n)
                           HWY_ATTR { return (to_blend * point.level_slope[n / 2][n % 2]).raw; };
    write(grad_derivatives, 4, [&](T* to) HWY_ATTR {
      hn::StoreInterleaved4(slope(0), slope(1), slope(2), slope(3), d, to);
    });
  };
  ForEachVector(cpu, lookups, texture, body);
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
void TextureUvGrad(const Cpu& cpu, const Lookups<T>& lookups, const T* image, const T* grad,
                   T* grad_uv, T* grad_derivatives) {
  DIFFOPS_DISPATCH(GradToPoints<T>)(cpu, lookups, image, grad, grad_uv, grad_derivatives);
}

DIFFOPS_INSTANTIATE_LOOKUPS(Cpu, float)
DIFFOPS_INSTANTIATE_LOOKUPS(Cpu, double)

}  // namespace diffops::render::texture
#endif
