// One image of the backward pass on the CPU, read a vector of pixels at a time.
#if defined(DIFFOPS_RENDER_RASTERISE_CPU_IMAGE_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_RASTERISE_CPU_IMAGE_LANES_INL_H_
#undef DIFFOPS_RENDER_RASTERISE_CPU_IMAGE_LANES_INL_H_
#else
#define DIFFOPS_RENDER_RASTERISE_CPU_IMAGE_LANES_INL_H_
#endif

#include "tf_ops/render/common/cpu/face_lanes-inl.h"
#include "tf_ops/render/rasterise/jumps.h"
#include "tf_ops/render/rasterise/pixel_gradient-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::render::rasterise::HWY_NAMESPACE {

// value(lane) in the given lanes, and 0 in the others.
template <class T, class Value>
DIFFOPS_INLINE Lanes<T> GatherLanes(uint32_t lanes, Value value) {
  T values[Lanes<T>::kCount] = {};
  ForEachBit(lanes, [&](int lane) HWY_ATTR { values[lane] = value(lane); });
  return Lanes<T>::Load(values);
}

// kChannels are those of the incoming gradient, or 0 if they are not known at compile time.
template <class T, Source kSource, int kChannels>
struct ImageLanes {
  using V = Lanes<T>;
  static constexpr int kCount = V::kCount;

  const Scene<T>& scene;
  const MeshGradients<T>& io;
  const Centres<T>& centres;
  const int64_t number;
  TaskSums<T>& sums;
  const Mesh<T> mesh = scene.MeshOf(number);
  const int64_t first_pixel = number * scene.pixels();
  const T* const grad = io.pixels + first_pixel * channels();

  DIFFOPS_INLINE int64_t channels() const { return kChannels ? kChannels : scene.channels; }
  DIFFOPS_INLINE int64_t Pixel(int x, int y) const { return int64_t{y} * scene.width + x; }

  DIFFOPS_INLINE Mask<T> Thin(const Surface<V>& surface, const FaceLanes<T>& faces) const {
    return io.all_thin ? V(0) < V(1) : IsThin(surface, faces.corners.w);
  }

  DIFFOPS_INLINE T DotGrad(int64_t pixel, const T* color) const {
    return DotChannels(grad + pixel * channels(), color, channels());
  }

  // Each corner's colour dotted with grad_of(lane), in the given lanes.
  template <class GradOf>
  DIFFOPS_INLINE void CornerLosses(const FaceLanes<T>& faces, uint32_t lanes, GradOf grad_of,
                                   V (&loss)[3]) const {
    T values[3][kCount] = {};
    ForEachBit(lanes, [&](int lane) HWY_ATTR {
      for (int i = 0; i < 3; ++i) {
        values[i][lane] = grad_of(lane, mesh.colors + faces.Row(i, lane, channels()));
      }
    });
    for (int i = 0; i < 3; ++i) loss[i] = V::Load(values[i]);
  }

  // The incoming gradient from (x, y) on, a vector for each channel, and zeros beyond the row.
  DIFFOPS_INLINE void LoadGrad(int x, int y, V* planes) const {
    const int count = std::min(kCount, scene.width - x);
    const T* from = grad + Pixel(x, y) * kChannels;
    HWY_ALIGN T padded[kCount * kChannels];
    if (count < kCount) {
      std::fill(std::copy_n(from, count * kChannels, padded), std::end(padded), T(0));
      from = padded;
    }
    const typename V::Tag d;
    if constexpr (kChannels == 3) {
      hn::LoadInterleaved3(d, from, planes[0].raw, planes[1].raw, planes[2].raw);
    } else if constexpr (kChannels == 4) {
      hn::LoadInterleaved4(d, from, planes[0].raw, planes[1].raw, planes[2].raw, planes[3].raw);
    } else if constexpr (kChannels == 1) {
      planes[0] = V::Load(from);
    } else {
      const hn::RebindToSigned<decltype(d)> offsets;
      const auto starts = hn::Mul(hn::Iota(offsets, 0), hn::Set(offsets, kChannels));
      for (int c = 0; c < kChannels; ++c) planes[c] = hn::GatherIndex(d, from + c, starts);
    }
  }

  // The corners' colours, a vector for each channel.
  DIFFOPS_INLINE void LoadColors(const FaceLanes<T>& faces, V (*planes)[3]) const {
    if (faces.uniform) {
      for (int i = 0; i < 3; ++i) {
        for (int c = 0; c < kChannels; ++c)
          planes[c][i] = V(mesh.colors[faces.Row(i, 0, kChannels) + c]);
      }
      return;
    }
    const typename V::Tag d;
    for (int i = 0; i < 3; ++i) {
      HWY_ALIGN T buffer[kCount][4];
      for (int lane = 0; lane < kCount; ++lane) {
        std::memcpy(buffer[lane], mesh.colors + faces.Row(i, lane, kChannels),
                    kChannels * sizeof(T));
      }
      V four[4];
      hn::LoadInterleaved4(d, buffer[0], four[0].raw, four[1].raw, four[2].raw, four[3].raw);
      for (int c = 0; c < kChannels; ++c) planes[c][i] = four[c];
    }
  }

  // ShadedJump for the given lanes, which lie side by side from p and q on. Both show faces.
  DIFFOPS_INLINE V ShadedJumps(int64_t p, int64_t q, int direction, uint32_t lanes) const {
    constexpr int kFew = 4;
    const Shading<T>& shading = io.shading;
    const int count = channels();
    if (!io.IsOpaque() || count > kFew || __builtin_popcount(lanes) < 2 || std::min(p, q) < 0 ||
        std::max(p, q) + kCount > scene.pixels()) {
      return GatherLanes<T>(lanes, [&](int i) HWY_ATTR {
        return ShadedJump(shading, number, grad, p + i, q + i, direction, channels());
      });
    }
    // The pixels' numbers fill whole vectors.
    const T *own = shading.image[number] + p * count, *other = shading.image[number] + q * count;
    const bool moved = shading.moved[0].data;
    const T* other_here = moved ? shading.moved[direction][number] + p * count : other;
    const T* own_there = moved ? shading.moved[direction ^ 1][number] + q * count : own;
    T terms[kFew * kCount], sums[kCount] = {};
    for (int at = 0; at < count * kCount; at += kCount) {
      const auto term = [&](int64_t pixel, const T* from, const T* to) HWY_ATTR {
        const V difference = V::Load(from + at) - V::Load(to + at);
        return Select(Mask<T>{hn::IsFinite(difference.raw)},
                      V::Load(grad + pixel * count + at) * difference, V(0));
      };
      (term(p, own, other_here) + term(q, own_there, other)).Store(terms + at);
    }
    for (int c = 0; c < count; ++c) {
      for (int i = 0; i < kCount; ++i) sums[i] += terms[i * count + c];
    }
    return V(0.5f) * V::Load(sums);
  }

  // Adds the gradient of the pixels from (x, y) on to their corners' colours.
  DIFFOPS_INLINE void AddToColors(const FaceLanes<T>& faces, Weights<V> shares, int x,
                                  int y) const {
    const V weights[3] = {shares.b0(), shares.b1, shares.b2};
    if constexpr (kChannels > 0) {
      if (faces.uniform) {
        V g[kChannels];
        LoadGrad(x, y, g);
        for (int i = 0; i < 3; ++i) {
          T* to = sums.colors + faces.Row(i, 0, kChannels);
          for (int c = 0; c < kChannels; ++c) to[c] += (weights[i] * g[c]).Sum();
        }
        return;
      }
    }
    T weight[3][kCount];
    for (int i = 0; i < 3; ++i) weights[i].Store(weight[i]);
    ForEachBit(faces.valid, [&](int lane) HWY_ATTR {
      const T* __restrict from = grad + Pixel(x + lane, y) * channels();
      for (int i = 0; i < 3; ++i) {
        T* __restrict to = sums.colors + faces.Row(i, lane, channels());
        for (int c = 0; c < channels(); ++c) to[c] += weight[i][lane] * from[c];
      }
    });
  }

  DIFFOPS_INLINE void AddToVertices(const FaceLanes<T>& faces,
                                    const CornerGradients<V>& gradients) const {
    if (!faces.uniform) return faces.AddToVertices(gradients, faces.valid, sums);
    // The lanes would queue to add to the same three vertices.
    for (int i = 0; i < 3; ++i) {
      for (int k = 0; k < 4; ++k) {
        if (k == 2 && kSource != Source::kFragments) continue;
        sums.vertices[faces.Row(i, 0, 4) + k] += gradients.of[i][k].Sum();
      }
    }
    sums.Added(kCount, [&](int, int corner) { return faces.index[corner][0]; });
  }
};

}  // namespace diffops::render::rasterise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
