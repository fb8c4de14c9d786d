// Reads scenes from the shapes and tensors of an op's call.
#pragma once

#include "tf_ops/core/op.h"
#include "tf_ops/render/common/scene.h"

namespace diffops::render {

constexpr char kWideFloatAttribute[] = "T: {float, double}";
constexpr char kIndicesAttribute[] = "Tindices: {int32, int64}";

// The first inputs of an op that takes a whole scene.
enum SceneInput { kBackground, kVertices, kColors, kFaces, kAfterScene };

// The arguments that many of the renderer's ops have.
inline Argument Background() { return {"background: T", "[B?, H, W, C]"}; }
inline Argument Vertices() { return {"vertices: T", "[B?, V, 4]"}; }
inline Argument Faces() { return Argument("faces: Tindices", "[B?, F, 3]").PaddedWith(-1); }
inline Argument FaceIds() { return {"face_ids: int64", "[B!, H, W]"}; }
// An empty tensor, so that the size may be unknown in a graph.
inline Argument Canvas() { return {"canvas: T", "[H, W, 0]", "height and width"}; }
inline Argument Layer() { return {"layer: T", "[B?, H, W, S]", "shader(fragments)"}; }
// If given, it marks the steps between pixels at which the gradient counts boundaries.
inline Argument Steps() { return {"steps: masks * uint8", "[B!, H, W, 2]"}; }
inline Argument Image(const char* schema) { return {schema, "[B!, H, W, C]"}; }
inline Argument VerticesGrad() { return {"grad_vertices: T", "like vertices"}; }
inline Argument ColorsGrad() { return {"grad_vertex_colors: T", "like vertex_colors"}; }

// The inputs of SceneInput, and then `rest`.
inline std::vector<Argument> SceneAnd(std::vector<Argument> rest) {
  rest.insert(rest.begin(),
              {Background(), Vertices(), {"vertex_colors: T", "[B?, V, C]"}, Faces()});
  return rest;
}

// The shape rule of most of them.
inline void RequireSceneLimits(const Attributes&, Sizes& sizes) {
  sizes.MatchAll();
  sizes.RequireAtMost("H", kMaxImageSide, "rows");
  sizes.RequireAtMost("W", kMaxImageSide, "columns");
  sizes.RequireAtMost("C", kMaxChannels, "channels");
  sizes.RequireAtMost("V", kMaxMeshSize, "vertices");
  sizes.RequireAtMost("F", kMaxMeshSize, "faces");
}

// A layer has S channels, and its background C.
inline void RequireLayerChannels(const Sizes& sizes) {
  const int64_t own = sizes["S"], behind = sizes["C"];
  if (own == kUnknown || behind == kUnknown || own == behind || own - 1 == behind) return;
  Refuse("`background` must have the ", own, " channels of the shader's image, or one fewer if ",
         "the last is alpha, got ", behind, ".");
}

// For an op that starts with a layer, its background, and what it covers of that.
inline void LayerRule(const Attributes& attributes, Sizes& sizes) {
  sizes.Match(2);
  RequireSceneLimits(attributes, sizes), RequireLayerChannels(sizes);
}

// `pixel_rank` counts the axes after [B, H, W]. The channels are the last of them.
inline ImageSizes SizesOf(const Shape& image, int pixel_rank = 1) {
  return {image.rank() == 3 + pixel_rank ? image[0] : 1, static_cast<int>(image[-2 - pixel_rank]),
          static_cast<int>(image[-1 - pixel_rank]), pixel_rank ? static_cast<int>(image[-1]) : 0};
}

inline bool IsShared(const Shape& shape, int batched_rank) {
  return shape.rank() < batched_rank || shape[0] == 1;
}

// A null tensor gives a null array.
template <class T>
Batched<const T> BatchedOf(const Tensor* tensor, int batched_rank, int element_size = 1) {
  if (!tensor) return {nullptr, 0};
  const Shape& shape = tensor->shape;
  const bool shared = IsShared(shape, batched_rank) || shape[0] == 0;
  return {tensor->as<const T>(), shared ? 0 : shape.elements() / shape[0] * element_size};
}

// Of these tensors, the faces are needed, and the vertices or the colours.
template <class T>
Scene<T> SceneOf(ImageSizes sizes, const Tensor* background, const Tensor* vertices,
                 const Tensor* colors, const Tensor& faces) {
  const bool wide = faces.dtype == DType::kInt64;
  const int vertex_count = (vertices ? vertices : colors)->shape[-2];
  return {sizes,
          vertex_count,
          static_cast<int>(faces.shape[-2]),
          BatchedOf<T>(background, 4),
          BatchedOf<T>(vertices, 3),
          BatchedOf<T>(colors, 3),
          BatchedOf<char>(&faces, 3, wide ? 8 : 4),
          wide};
}

// Returns body(device, scene, pixels), for an op that takes a whole scene.
template <class Body>
auto WithScene(const Call& call, const Tensor& pixels, Body body) {
  return WithDeviceAndFloat(call, pixels.dtype, [&](const auto& device, auto type) {
    using T = typename decltype(type)::type;
    const Tensor* in = call.inputs.data();
    return body(device,
                SceneOf<T>(SizesOf(pixels.shape), in + kBackground, in + kVertices, in + kColors,
                           in[kFaces]),
                pixels.as<T>());
  });
}

// Returns body(device, scene), for an op that starts with the vertices and the faces. The images
// have the shape of `face_ids`.
template <class Body>
auto WithMesh(const Call& call, const Tensor& face_ids, Body body) {
  const Tensor& vertices = call.inputs[0];
  return WithDeviceAndFloat(call, vertices.dtype, [&](const auto& device, auto type) {
    using T = typename decltype(type)::type;
    return body(device, SceneOf<T>(SizesOf(face_ids.shape, 0), nullptr, &vertices, nullptr,
                                   call.inputs[1]));
  });
}

// The op that gives a background its gradient. `shown` is its face ids, or its share of each pixel.
Op BackgroundGradOp(const char* name, Argument shown);

// Either may be null.
template <class T>
MeshOutputs<T> MeshOutputsOf(const Scene<T>&, const Tensor* vertices, const Tensor* colors) {
  return {vertices ? vertices->as<T>() : nullptr, colors ? colors->as<T>() : nullptr,
          vertices ? vertices->shape.elements() : 0, colors ? colors->shape.elements() : 0};
}

}  // namespace diffops::render
