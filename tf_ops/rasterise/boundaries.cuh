// The boundaries between a pixel and its four neighbours, for the backward pass on the GPU.
#pragma once

#include "tf_ops/rasterise/face.cuh"

namespace diffops::cuda {

// Directions 0 to 3 are left, right, up and down.
__device__ __forceinline__ int StepX(int direction) {
  return direction < 2 ? direction * 2 - 1 : 0;
}
__device__ __forceinline__ int StepY(int direction) {
  return direction < 2 ? 0 : direction * 2 - 5;
}

// One image of the backward pass. kChannels is 0 if it is not known at compile time.
template <class T, Source kSource, int kChannels>
struct Image {
  const TiledScene<T>& scene;
  Mesh<T> mesh;
  const FaceId* face_ids;
  const T *grad, *grad_depths, *background;

  __device__ __forceinline__ int64_t channels() const {
    return kChannels ? kChannels : scene.channels;
  }

  __device__ __forceinline__ int FaceAt(int x, int y) const {
    const bool inside = unsigned(x) < unsigned(scene.width) && unsigned(y) < unsigned(scene.height);
    return inside ? scene.Checked(face_ids[y * scene.width + x]) : kNoFace;
  }

  // Each corner's colour dotted with the mean gradient of two pixels.
  __device__ __forceinline__ void Shades(const int (&index)[3], int p, int q, T (&shade)[3]) const {
    shade[0] = shade[1] = shade[2] = 0;
    for (int c = 0; c < channels(); ++c) {
      const T g = p == q ? grad[p * channels() + c]
                         : T(0.5) * (grad[p * channels() + c] + grad[q * channels() + c]);
#pragma unroll
      for (int i = 0; i < 3; ++i)
        shade[i] = MulAdd(g, mesh.colors[index[i] * channels() + c], shade[i]);
    }
  }

  // The gradient to a fragment: to its weights and its depth, or to its weights' two slopes.
  struct FragmentGrad {
    T first[3], second[3];
  };

  __device__ __forceinline__ FragmentGrad GradAt(int p, const int (&index)[3]) const {
    const T* g = grad + p * channels();
    FragmentGrad to = {};
    if constexpr (kSource == Source::kColors) Shades(index, p, p, to.first);
    if constexpr (kSource == Source::kFragments) to = {{g[0], g[1], g[2]}, {grad_depths[p], 0, 0}};
    if constexpr (kSource == Source::kSlopes) to = {{g[0], g[1], g[2]}, {g[3], g[4], g[5]}};
    return to;
  }

  // The exact gradient of one pixel.
  __device__ __forceinline__ static CornerGradients<T> Interior(const Surface<T>& surface,
                                                                const FragmentGrad& g) {
    if constexpr (kSource == Source::kSlopes) {
      return SlopesGradient(surface, g.first, g.second);
    } else if constexpr (kSource == Source::kShaded) {
      return {};
    } else {
      CornerGradients<T> gradients = InteriorGradient(surface, g.first);
      if (g.second[0] != 0) PushDepth(surface, g.second[0], gradients);
      return gradients;
    }
  }

  // The loss of a pixel's area on p's side of its boundary with q, if p shows a face.
  __device__ __forceinline__ T SideLoss(int p, int q, const int (&index)[3],
                                        const Surface<T>& surface, const Ray<T>& ray,
                                        const Boundary<T>& boundary) const {
    if constexpr (kSource == Source::kColors) {
      T shade[3];
      Shades(index, p, q, shade);
      return ShadeAtBoundary(surface, ray, boundary, shade);
    } else if constexpr (kSource == Source::kFragments) {
      const T* g = grad + p * channels();
      return GrowthToBoundary(surface, ray, boundary, {g[0], g[1], g[2]}, grad_depths[p]);
    } else {
      return EmptySideLoss(p, q);
    }
  }

  // The same, if p shows no face.
  __device__ __forceinline__ T EmptySideLoss(int p, int q) const {
    // A background is read at each pixel's own place, and a shaded image on p's side.
    const int seen_by_q = kSource == Source::kColors ? q : p;
    T sum = 0;
    for (int c = 0; kSource != Source::kFragments && c < channels(); ++c) {
      sum = MulAdd(grad[p * channels() + c], background[p * channels() + c], sum);
      sum = MulAdd(grad[q * channels() + c], background[seen_by_q * channels() + c], sum);
    }
    return T(0.5) * sum;
  }

  // Adds this pixel's side of the boundary towards an unwelded neighbour at (dx, dy), and returns
  // whether it has one.
  __device__ __forceinline__ bool AddBoundary(int x, int y, int dx, int dy, int face,
                                              const int (&index)[3], const Surface<T>& surface,
                                              CornerGradients<T>& gradients) const {
    const int p = y * scene.width + x, q = p + dy * scene.width + dx;
    const Ray<T> ray(surface, dx, dy);
    Boundary<T> boundary = Boundary<T>::Silhouette(ray);
    T beyond, other_x = 0, other_y = 0;
    const int other_face = scene.Checked(face_ids[q]);
    if (int other_index[3]; other_face != kNoFace && mesh.Indices(other_face, other_index)) {
      const Surface<T> other = scene.SurfaceAt(LoadCorners(mesh, other_index), x + dx, y + dy);
      const Ray<T> other_ray(other, -dx, -dy);
      const BoundarySides<T> sides = Classify(ray, other_ray, face < other_face, [&] {
        return CommonVertices(index, other_index) ||
               ShareAPosition(LoadCorners(mesh, index), LoadCorners(mesh, other_index));
      });
      if (sides.b.owned) return false;
      boundary = sides.a;
      beyond = SideLoss(q, p, other_index, other, other_ray, sides.b);
      other_x = other.depth_x, other_y = other.depth_y;
    } else {
      beyond = EmptySideLoss(q, p);
    }
    const T jump = SideLoss(p, q, index, surface, ray, boundary) - beyond;
    PushBoundary(surface, ray, boundary, jump, other_x, other_y, gradients);
    return true;
  }
};

// Finds which of a patch's pixels are welded to their neighbours, as most are. Each pixel, and each
// of the ring around the patch, leaves here what its neighbours need to know.
template <class T>
struct Welds {
  static constexpr int kPitch = kPatchWidth + 2, kCells = kPitch * (kPatchHeight + 2);
  Four<int> vertices[kCells];  // -1 without a face.
  T reach[4][kCells];

  __device__ __forceinline__ static int Cell(int x, int y) { return (y + 1) * kPitch + x + 1; }

  // (left, top) is the patch's first pixel.
  template <class Image>
  __device__ __forceinline__ void RecordRing(const Image& image, int left, int top) {
    const int lane = threadIdx.x % kWarp;
    if (lane >= 2 * (kPatchWidth + kPatchHeight)) return;
    const bool beside = lane < 2 * kPatchHeight;
    const int inwards = (beside ? 0 : 2) + lane % 2, along = lane / 2 - (beside ? 0 : kPatchHeight);
    const int outside = lane % 2 ? -1 : beside ? kPatchWidth : kPatchHeight;
    const int cell = beside ? Cell(outside, along) : Cell(along, outside);
    const int x = left + (beside ? outside : along), y = top + (beside ? along : outside);
    int index[3];
    vertices[cell] = {-1, -1, -1, 0};
    if (const int face = image.FaceAt(x, y); face != kNoFace && image.mesh.Indices(face, index)) {
      const Surface<T> surface = image.scene.SurfaceAt(LoadCorners(image.mesh, index), x, y);
      vertices[cell] = {index[0], index[1], index[2], 0};
      reach[inwards][cell] = Ray<T>(surface, StepX(inwards), StepY(inwards)).reach;
    }
  }

  __device__ __forceinline__ void Record(int cell, const int (&index)[3],
                                         const Surface<T>& surface) {
    vertices[cell] = {index[0], index[1], index[2], 0};
#pragma unroll
    for (int d = 0; d < 4; ++d) reach[d][cell] = Ray<T>(surface, StepX(d), StepY(d)).reach;
  }

  // One bit for each direction.
  __device__ __forceinline__ unsigned WeldedDirections(int cell, const int (&index)[3]) const {
    unsigned welded = 0;
#pragma unroll
    for (int d = 0; d < 4; ++d) {
      const int other = cell + StepY(d) * kPitch + StepX(d);
      const Four<int> theirs = vertices[other];
      const int common = CommonVertices(index, {theirs.at[0], theirs.at[1], theirs.at[2]});
      if (common) welded |= Welded(reach[d][cell], reach[d ^ 1][other], true, common >= 2) << d;
    }
    return welded;
  }
};

}  // namespace diffops::cuda
