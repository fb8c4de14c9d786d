// The two ops of DIRT, under its names and schemas, so that its graphs load.
#include "tf_ops/render/common/background_grad.h"
#include "tf_ops/render/common/calls.h"
#include "tf_ops/render/rasterise/rasterise.h"
#include "tf_ops/render/stages/interpolate.h"

namespace diffops::render::dirt {
namespace {

using rasterise::MeshGrad;
using rasterise::MeshGradScratch;
using rasterise::Rasterise;
using rasterise::RasteriseScratch;
using rasterise::RenderTarget;
using rasterise::Source;
using stages::InterpolateGrad;
using stages::Samples;

void ShapeRule(const Attributes& attributes, Sizes& sizes) {
  for (const auto& [size, name] : {std::pair{"H", "height"}, {"W", "width"}, {"C", "channels"}}) {
    const int64_t value = attributes.Int(name);
    if (value < 0) Refuse("`", name, "` must not be negative, got ", value, ".");
    sizes.Bind(size, value, name);
  }
  RequireSceneLimits(attributes, sizes);
}

// Neither op has the fragments as inputs or outputs, so they go at the start of its scratch.
struct Layer {
  RenderTarget<float> target = {};
  int64_t bytes;  // Up to the kernels' own scratch.

  Layer(const ImageSizes& sizes, bool weighs, void* scratch) {
    Arena arena(scratch);
    const int64_t pixels = sizes.batch * sizes.pixels();
    target.face_ids = arena.Take<FaceId>(pixels);
    target.barycentrics = arena.Take<float>(weighs ? 3 * pixels : 0);
    target.depths = arena.Take<float>(weighs ? pixels : 0);
    bytes = RoundUp(arena.bytes(), 16);
  }

  template <class Device>
  Device Beyond(Device device) const {
    device.scratch = static_cast<char*>(device.scratch) + bytes;
    return device;
  }
};

Scene<float> SceneOfCall(const Call& call) {
  const Tensor* in = call.inputs.data();
  return SceneOf<float>(SizesOf(call.outputs[0].shape), in + kBackground, in + kVertices,
                        in + kColors, in[kFaces]);
}

int64_t Scratch(const Call& call) {
  const Scene<float> scene = SceneOfCall(call);
  return Layer(scene, false, nullptr).bytes +
         std::visit([&](const auto& device) { return RasteriseScratch(device, scene); },
                    call.device);
}

void Run(const Call& call) {
  const Scene<float> scene = SceneOfCall(call);
  const auto draw = [&](const auto& device) {
    Layer layer(scene, false, device.scratch);
    layer.target.pixels = call.outputs[0].as<float>();
    Rasterise(layer.Beyond(device), scene, layer.target);
  };
  std::visit(draw, call.device);
}

enum GradInput { kPositions, kTriangles, kPixels, kGradPixels };
enum GradOutput { kToBackground, kToVertices, kToColors, kDebug };

// The gradient op sees no colours and no background, only the pixels. So it takes every face as
// thin, and the colours' gradient supplies their shape.
struct Backward {
  Scene<float> scene;
  MeshOutputs<float> vertices, colors;
  bool has_pixels;

  explicit Backward(const Call& call)
      : scene(SceneOf<float>(SizesOf(call.inputs[kPixels].shape), nullptr, &call.inputs[kPositions],
                             &call.outputs[kToColors], call.inputs[kTriangles])),
        vertices(MeshOutputsOf(scene, &call.outputs[kToVertices], nullptr)),
        colors(MeshOutputsOf(scene, nullptr, &call.outputs[kToColors])),
        has_pixels(scene.batch * scene.pixels() > 0) {}
};

int64_t GradScratch(const Call& call) {
  const Backward pass(call);
  const auto most = [&](const auto& device) {
    return std::max({pass.has_pixels ? RasteriseScratch(device, pass.scene) : 0,
                     MeshGradScratch(device, pass.scene, pass.vertices),
                     MeshGradScratch(device, pass.scene, pass.colors)});
  };
  return Layer(pass.scene, true, nullptr).bytes + std::visit(most, call.device);
}

void RunGrad(const Call& call) {
  const Backward pass(call);
  const Scene<float>& scene = pass.scene;
  const float* grad = call.inputs[kGradPixels].as<float>();
  const auto run = [&](const auto& whole) {
    const Layer layer(scene, true, whole.scratch);
    const auto device = layer.Beyond(whole);
    const FaceId* ids = layer.target.face_ids;
    if (pass.has_pixels) Rasterise(device, scene, layer.target);
    for (const int output : {kToBackground, kDebug}) {
      if (call.outputs[output].shape.elements() == 0) break;
      BackgroundGrad(device, scene, false, ids, grad, call.outputs[output].as<float>());
    }
    if (pass.vertices.vertex_elements) {
      MeshGrad(device, scene,
               {pass.vertices,
                Source::kShaded,
                true,
                ids,
                grad,
                nullptr,
                nullptr,
                {BatchedOf<float>(&call.inputs[kPixels], 4)},
                true});
    }
    if (pass.colors.color_elements) {
      const Samples<float> samples = {
          {ids, scene.pixels()}, {layer.target.barycentrics, 3 * scene.pixels()}, 0};
      InterpolateGrad<float>(device, scene, samples, grad, pass.colors, nullptr);
    }
  };
  std::visit(run, call.device);
}

}  // namespace

std::vector<Op> Ops() {
  const std::vector<std::string> sizes = {"height: int", "width: int", "channels: int = 3"};
  const Argument vertices = {"vertices: float", "[B, V, 4]"},
                 faces = Argument("faces: int32", "[B, F, 3]").PaddedWith(-1);
  const auto image = [](const char* schema) { return Argument(schema, "[B, H, W, C]"); };
  const auto colors = [](const char* schema) { return Argument(schema, "[B, V, C]"); };
  return {
      {"Rasterise",
       {image("background: float"), vertices, colors("vertex_colors: float"), faces},
       {image("pixels: float")},
       sizes,
       ShapeRule,
       Run,
       Scratch},
      // Nothing reads the last output. Here it repeats the first.
      {"RasteriseGrad",
       {vertices, faces, image("pixels: float"), image("grad_pixels: float")},
       {image("grad_background: float"),
        {"grad_vertices: float", "[B, V, 4]"},
        colors("grad_vertex_colors: float"),
        image("debug_thingy: float")},
       sizes,
       ShapeRule,
       RunGrad,
       GradScratch},
  };
}

}  // namespace diffops::render::dirt
