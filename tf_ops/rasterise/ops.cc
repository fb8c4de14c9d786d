// The rasteriser's ops: their schemas and shape rules, and the kernels that each one calls.
#include "tf_ops/core/op.h"
#include "tf_ops/rasterise/scene.h"

namespace diffops {
namespace {

// The scene is the first four inputs of every op but the background's gradient.
enum Input { kBackground, kVertices, kColors, kFaces, kFaceIds, kGradPixels };

void RequireLimits(const Sizes& sizes) {
  sizes.RequireAtMost("H", kMaxImageSide, "rows");
  sizes.RequireAtMost("W", kMaxImageSide, "columns");
  sizes.RequireAtMost("C", kMaxChannels, "channels");
  sizes.RequireAtMost("V", kMaxMeshSize, "vertices");
  sizes.RequireAtMost("F", kMaxMeshSize, "faces");
}

Sizes MatchScene(const std::vector<Shape>& inputs) {
  Sizes sizes;
  sizes.MatchBroadcast("background", inputs[kBackground], {"H", "W", "C"});
  sizes.MatchBroadcast("vertices", inputs[kVertices], {"V", "4"});
  sizes.MatchBroadcast("vertex_colors", inputs[kColors], {"V", "C"});
  sizes.MatchBroadcast("faces", inputs[kFaces], {"F", "3"});
  RequireLimits(sizes);
  return sizes;
}

// `face_ids` and `grad_pixels` must be whole: unlike the scene, they are never broadcast.
void MatchImages(Sizes& sizes, const Shape& face_ids, const Shape& grad_pixels) {
  sizes.MatchBroadcast("face_ids", face_ids, {"H", "W"});
  sizes.MatchBroadcast("grad_pixels", grad_pixels, {"H", "W", "C"});
  const Shape batch = sizes.Broadcast({});
  if (batch.rank() != 1) return;
  sizes.Bind("B", batch[0], "grad_pixels");
  sizes.Match("face_ids", face_ids, {"B", "H", "W"});
  sizes.Match("grad_pixels", grad_pixels, {"B", "H", "W", "C"});
}

std::vector<Shape> RasteriseShapes(const Attributes&, const std::vector<Shape>& inputs) {
  const Sizes sizes = MatchScene(inputs);
  return {sizes.Broadcast({sizes["H"], sizes["W"], sizes["C"]}),
          sizes.Broadcast({sizes["H"], sizes["W"]})};
}

std::vector<Shape> DirtShapes(const Attributes& attributes, const std::vector<Shape>& inputs) {
  Sizes sizes;
  for (const auto& [size, name] : {std::pair{"H", "height"}, {"W", "width"}, {"C", "channels"}}) {
    const int64_t value = attributes.Int(name);
    if (value < 0) Refuse("`", name, "` must not be negative, got ", value, ".");
    sizes.Bind(size, value, name);
  }
  sizes.Match("background", inputs[kBackground], {"B", "H", "W", "C"});
  sizes.Match("vertices", inputs[kVertices], {"B", "V", "4"});
  sizes.Match("vertex_colors", inputs[kColors], {"B", "V", "C"});
  sizes.Match("faces", inputs[kFaces], {"B", "F", "3"});
  RequireLimits(sizes);
  return {Shape{{sizes["B"], sizes["H"], sizes["W"], sizes["C"]}}};
}

std::vector<Shape> MeshGradShapes(const Attributes&, const std::vector<Shape>& inputs) {
  Sizes sizes = MatchScene(inputs);
  MatchImages(sizes, inputs[kFaceIds], inputs[kGradPixels]);
  return {inputs[kVertices], inputs[kColors]};
}

std::vector<Shape> BackgroundGradShapes(const Attributes&, const std::vector<Shape>& inputs) {
  Sizes sizes;
  sizes.MatchBroadcast("background", inputs[0], {"H", "W", "C"});
  MatchImages(sizes, inputs[1], inputs[2]);
  RequireLimits(sizes);
  return {inputs[0]};
}

ImageSizes SizesOf(const Shape& pixels) {
  return {pixels.rank() == 4 ? pixels[0] : 1, static_cast<int>(pixels[-3]),
          static_cast<int>(pixels[-2]), static_cast<int>(pixels[-1])};
}

bool IsShared(const Shape& shape, int batched_rank) {
  return shape.rank() < batched_rank || shape[0] == 1;
}

template <class T>
Batched<const T> BatchedOf(const Tensor& tensor, int batched_rank, int element_size = 1) {
  const Shape& shape = tensor.shape;
  const bool shared = IsShared(shape, batched_rank) || shape[0] == 0;
  return {tensor.as<const T>(), shared ? 0 : shape.elements() / shape[0] * element_size};
}

template <class T>
Scene<T> SceneOf(const Call& call, const Tensor& pixels) {
  const std::vector<Tensor>& in = call.inputs;
  const bool wide = in[kFaces].dtype == DType::kInt64;
  return {SizesOf(pixels.shape),
          static_cast<int>(in[kVertices].shape[-2]),
          static_cast<int>(in[kFaces].shape[-2]),
          BatchedOf<T>(in[kBackground], 4),
          BatchedOf<T>(in[kVertices], 3),
          BatchedOf<T>(in[kColors], 3),
          BatchedOf<char>(in[kFaces], 3, wide ? 8 : 4),
          wide};
}

// Returns body(device, scene, pixels).
template <class Body>
auto WithScene(const Call& call, const Tensor& pixels, Body body) {
  return WithDeviceAndFloat(call, pixels.dtype, [&](const auto& device, auto type) {
    using T = typename decltype(type)::type;
    return body(device, SceneOf<T>(call, pixels), pixels.as<T>());
  });
}

int64_t RasteriseScratchBytes(const Call& call) {
  return WithScene(call, call.outputs[0], [](const auto& device, const auto& scene, auto*) {
    return RasteriseScratch(device, scene);
  });
}

void RunRasterise(const Call& call) {
  WithScene(call, call.outputs[0], [&](const auto& device, const auto& scene, auto* pixels) {
    Rasterise(device, scene, pixels, call.outputs[1].as<FaceId>());
  });
}

// DIRT's op has no output for the face ids, so they go at the start of its scratch.
FaceId* TakeFaceIds(const Call& call, Arena& arena) {
  const ImageSizes sizes = SizesOf(call.outputs[0].shape);
  return arena.Take<FaceId>(CeilDiv(sizes.batch * sizes.pixels(), 2) * 2);  // Keeps the alignment.
}

int64_t DirtScratchBytes(const Call& call) {
  Arena arena(nullptr);
  TakeFaceIds(call, arena);
  return arena.bytes() + RasteriseScratchBytes(call);
}

void RunDirt(const Call& call) {
  WithScene(call, call.outputs[0], [&](auto device, const auto& scene, auto* pixels) {
    Arena arena(device.scratch);
    FaceId* face_ids = TakeFaceIds(call, arena);
    device.scratch = static_cast<char*>(device.scratch) + arena.bytes();
    Rasterise(device, scene, pixels, face_ids);
  });
}

template <class T>
MeshGradients<T> GradientsOf(const Call& call, const T* grad_pixels) {
  const Tensor &vertices = call.outputs[0], &colors = call.outputs[1];
  return {call.inputs[kFaceIds].as<FaceId>(),
          grad_pixels,
          vertices.as<T>(),
          colors.as<T>(),
          vertices.shape.elements(),
          colors.shape.elements()};
}

int64_t MeshGradScratchBytes(const Call& call) {
  return WithScene(call, call.inputs[kGradPixels],
                   [&](const auto& device, const auto& scene, auto* grad) {
                     return MeshGradScratch(device, scene, GradientsOf(call, grad));
                   });
}

void RunMeshGrad(const Call& call) {
  WithScene(call, call.inputs[kGradPixels], [&](const auto& device, const auto& scene, auto* grad) {
    MeshGrad(device, scene, GradientsOf(call, grad));
  });
}

void RunBackgroundGrad(const Call& call) {
  const Tensor &grad = call.inputs[2], &output = call.outputs[0];
  const ImageSizes sizes = SizesOf(grad.shape);
  WithDeviceAndFloat(call, grad.dtype, [&](const auto& device, auto type) {
    using T = typename decltype(type)::type;
    BackgroundGrad(device, sizes, sizes.batch != 1 && IsShared(output.shape, 4),
                   call.inputs[1].as<FaceId>(), grad.as<const T>(), output.as<T>());
  });
}

}  // namespace

std::vector<Op> RasteriseOps() {
  const std::string floats = "T: {float, double}", indices = "Tindices: {int32, int64}";
  return {
      {"Rasterise",
       {"background: float", "vertices: float", "vertex_colors: float", "faces: int32"},
       {"pixels: float"},
       {"height: int", "width: int", "channels: int = 3"},
       DirtShapes,
       RunDirt,
       DirtScratchBytes},
      {"Diffops>Rasterise",
       {"background: T", "vertices: T", "vertex_colors: T", "faces: Tindices"},
       {"pixels: T", "face_ids: int64"},
       {floats, indices},
       RasteriseShapes,
       RunRasterise,
       RasteriseScratchBytes},
      // The gradient is two ops, so that a graph drops the one it does not need.
      {"Diffops>RasteriseMeshGrad",
       {"background: T", "vertices: T", "vertex_colors: T", "faces: Tindices", "face_ids: int64",
        "grad_pixels: T"},
       {"grad_vertices: T", "grad_vertex_colors: T"},
       {floats, indices},
       MeshGradShapes,
       RunMeshGrad,
       MeshGradScratchBytes},
      {"Diffops>RasteriseBackgroundGrad",
       {"background: T", "face_ids: int64", "grad_pixels: T"},
       {"grad_background: T"},
       {floats},
       BackgroundGradShapes,
       RunBackgroundGrad},
  };
}

}  // namespace diffops
