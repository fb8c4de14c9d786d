// One image of the backward pass on the GPU, and the boundaries that need both faces in full.
#pragma once

#include "tf_ops/render/common/gpu/face.cuh"
#include "tf_ops/render/rasterise/jumps.h"
#include "tf_ops/render/rasterise/pixel_gradient-inl.h"

namespace diffops::render::rasterise {

// The face at a pixel's centre.
template <class T>
struct ShownFace {
  int face = kNoFace, index[3] = {-1, -1, -1};
  T w[3] = {};
  Surface<T> surface = {};
  bool thin = false;
};

// kChannels are those of the incoming gradient, or 0 if they are not known at compile time.
template <class T, Source kSource, int kChannels>
struct Image {
  const TiledScene<T>& scene;
  const MeshGradients<T>& io;
  const int number;
  const Mesh<T> mesh = scene.MeshOf(number);
  const int64_t first_pixel = number * scene.pixels();
  const FaceId* const face_ids = io.face_ids + first_pixel;
  const T* const grad = io.pixels + first_pixel * channels();

  __device__ __forceinline__ int64_t channels() const {
    return kChannels ? kChannels : scene.channels;
  }

  __device__ __forceinline__ bool Holds(int x, int y) const {
    return unsigned(x) < unsigned(scene.width) && unsigned(y) < unsigned(scene.height);
  }

  __device__ __forceinline__ int FaceAt(int x, int y) const {
    return Holds(x, y) ? scene.Checked(face_ids[y * scene.width + x]) : kNoFace;
  }

  __device__ __forceinline__ ShownFace<T> Load(int face, int x, int y) const {
    if (int index[3]; face != kNoFace && mesh.Indices(face, index)) {
      const Corners<T> c = LoadCorners(mesh, index);
      const Surface<T> surface = scene.SurfaceAt(c, x, y);
      return {face,
              {index[0], index[1], index[2]},
              {c.w[0], c.w[1], c.w[2]},
              surface,
              (kSource == Source::kShaded && io.all_thin) || IsThin(surface, c.w)};
    }
    return {};
  }

  __device__ __forceinline__ T ColorOf(const int (&index)[3], Weights<T> weights, int c) const {
    const auto of = [&](int i) { return mesh.colors[index[i] * channels() + c]; };
    return weights.Blend(of(0), of(1), of(2));
  }

  // Each corner's colour dotted with the mean gradient of two pixels.
  __device__ __forceinline__ void CornerLosses(const int (&index)[3], int p, int q,
                                               T (&loss)[3]) const {
    loss[0] = loss[1] = loss[2] = 0;
    for (int c = 0; c < channels(); ++c) {
      const T g = p == q ? grad[p * channels() + c]
                         : T(0.5) * (grad[p * channels() + c] + grad[q * channels() + c]);
#pragma unroll
      for (int i = 0; i < 3; ++i)
        loss[i] = MulAdd(g, mesh.colors[index[i] * channels() + c], loss[i]);
    }
  }

  __device__ __forceinline__ FragmentGrad<T> GradAt(int p, const int (&index)[3]) const {
    const T* g = grad + p * channels();
    FragmentGrad<T> to = {};
    if constexpr (kSource == Source::kColors) CornerLosses(index, p, p, to.weights);
    if constexpr (kSource == Source::kFragments) {
      to = {{g[0], g[1], g[2]}, io.depths[first_pixel + p]};
    }
    return to;
  }

  // p's part of the loss's jump at its boundary with q.
  __device__ __forceinline__ T SideLoss(int p, int q, const ShownFace<T>& shown, const Ray<T>& ray,
                                        const Boundary<T>& boundary) const {
    if constexpr (kSource == Source::kColors) {
      T loss[3];
      CornerLosses(shown.index, p, q, loss);
      return LossAtBoundary(shown.surface, ray, boundary, loss);
    } else {
      const FragmentGrad<T> g = GradAt(p, shown.index);
      return GrowthToBoundary(shown.surface, ray, boundary, g.weights, g.depth);
    }
  }

  // Adds this pixel's side of the boundary towards an unwelded neighbour, and returns whether it
  // has one.
  __device__ __forceinline__ bool AddBoundary(int x, int y, int direction, const ShownFace<T>& own,
                                              CornerGradients<T>& gradients) const {
    const int dx = StepX(direction), dy = StepY(direction);
    const int p = y * scene.width + x, q = p + dy * scene.width + dx;
    const Ray<T> ray(own.surface, dx, dy, own.thin);
    Boundary<T> boundary = Boundary<T>::Silhouette(ray);
    const ShownFace<T> other = Load(scene.Checked(face_ids[q]), x + dx, y + dy);
    T jump = 0;
    if (other.face != kNoFace) {
      const Ray<T> other_ray(other.surface, -dx, -dy, other.thin);
      const BoundarySides<T> sides = Classify<T>(ray, other_ray, own.face < other.face, [&] {
        return CommonVertices(own.index, other.index) ||
               ShareAPosition(LoadCorners(mesh, own.index), LoadCorners(mesh, other.index));
      });
      if (sides.b.owned) return false;
      boundary = sides.a;
      if constexpr (kSource != Source::kShaded) jump = -SideLoss(q, p, other, other_ray, sides.b);
    }
    if constexpr (kSource == Source::kShaded) {
      jump = ShadedJump(io.shading, number, grad, p, q, direction, channels());
    } else if (kSource == Source::kColors && other.face == kNoFace) {
      const SilhouetteLosses<T> losses(mesh.colors, own.index, grad, scene.background[number], p, q,
                                       channels());
      jump = LossAtBoundary(own.surface, ray, boundary, losses.corners) - losses.background;
    } else {
      jump += SideLoss(p, q, own, ray, boundary);
    }
    PushBoundary(own.surface, ray, boundary, jump, other.surface.depth_x, other.surface.depth_y,
                 gradients);
    return true;
  }
};

}  // namespace diffops::render::rasterise
