// The texture ops: their schemas and shape rules, and the kernels that each one calls.
#include "tf_ops/render/common/calls.h"
#include "tf_ops/render/texture/texture.h"

namespace diffops::render::texture {
namespace {

// The ops' names, each of which also has two gradient ops. Lookup is Texture with more inputs.
enum Family { kTexture, kLookup, kCubeTexture };

// The optional inputs follow, and then any gradient to the output.
enum Input { kImage, kAt, kOptional };

Filter FilterOf(const Attributes& attributes) {
  const std::string_view name = attributes.String("filter");
  return name == "nearest"  ? Filter::kNearest
         : name == "linear" ? Filter::kLinear
                            : Filter::kMipmap;
}

Wrap WrapOf(const Attributes& attributes) {
  const std::string_view name = attributes.String("wrap");
  return name == "repeat"   ? Wrap::kRepeat
         : name == "clamp"  ? Wrap::kClamp
         : name == "mirror" ? Wrap::kMirror
                            : Wrap::kZero;
}

bool IsList(const Attributes& attributes) { return attributes.Int("lists"); }

template <Family kFamily>
void ShapeRule(const Attributes& attributes, Sizes& sizes) {
  const bool mipmap = FilterOf(attributes) == Filter::kMipmap;
  const int64_t given =
      attributes.Int("derivatives") + (kFamily == kTexture ? 0 : attributes.Int("biases"));
  if (bool(given) != mipmap) {
    Refuse("`derivatives` must be 1 for mipmaps and otherwise 0, got ", given, ".");
  }
  if (kFamily != kCubeTexture && attributes.Int("max_anisotropy") > kMaxAnisotropy) {
    Refuse("`max_anisotropy` may be at most ", kMaxAnisotropy, ", got ",
           attributes.Int("max_anisotropy"), ".");
  }
  RequireSceneLimits(attributes, sizes);
  sizes.RequireAtMost("textures", kMaxListLength, "textures");
  for (const char* side : {"rows", "columns", "side"}) {
    sizes.RequireAtMost(side, kFamily == kCubeTexture ? kMaxCubeSide : kMaxTextureSide,
                        kFamily == kCubeTexture ? "rows" : side);
    if (sizes[side] == 0) Refuse("`image` must have a texel, got shape ", sizes.input(kImage), ".");
  }
}

// Returns body(device, lookups, image). `colors` is the output or the gradient to it.
template <Family kFamily, class Body>
auto WithLookups(const Call& call, const Tensor& colors, Body body) {
  return WithDeviceAndFloat(call, colors.dtype, [&](const auto& device, auto type) {
    using T = typename decltype(type)::type;
    const Attributes& attributes = call.attributes;
    const Tensor* next = call.inputs.data() + kOptional;
    const Shape &image = call.inputs[kImage].shape, &shape = colors.shape;
    constexpr bool kCube = kFamily == kCubeTexture;
    Lookups<T> lookups = {};
    lookups.batch = shape.rank() == 4 ? shape[0] : 1, lookups.channels = shape[-1];
    lookups.points = lookups.batch ? shape[-3] * shape[-2] : 0, lookups.width = shape[-2];
    lookups.filter = FilterOf(attributes), lookups.wrap = kCube ? Wrap::kClamp : WrapOf(attributes);
    lookups.has_derivatives = attributes.Int("derivatives");
    lookups.has_bias = kFamily != kTexture && attributes.Int("biases");
    lookups.is_list = kFamily == kLookup && IsList(attributes);
    lookups.max_anisotropy =
        kCube || !lookups.has_derivatives ? 1 : attributes.Int("max_anisotropy");
    lookups.kind = kCube                                           ? Kind::kCube
                   : lookups.is_list || lookups.max_anisotropy > 1 ? Kind::kFlat
                                                                   : Kind::kPlain;
    lookups.textures = IsShared(image, 4 + kCube - lookups.is_list) ? 1 : image[0];
    lookups.levels = lookups.is_list ? Levels{1, 1} : Levels{int(image[-3]), int(image[-2])};
    lookups.at = BatchedOf<T>(&call.inputs[kAt], 4), lookups.entry_count = 1;
    if (lookups.has_derivatives) lookups.derivatives = BatchedOf<T>(next++, 5);
    if (lookups.has_bias) lookups.bias = BatchedOf<T>(next++, 3);
    if (lookups.is_list) {
      lookups.index = BatchedOf<int64_t>(next++, 3);
      lookups.entries = next->as<Entry>(), lookups.entry_count = next->shape[0];
    }
    lookups.CountTexels(image[-2]);
    return body(device, lookups, call.inputs[kImage].as<const T>());
  });
}

template <class T>
T* DataOf(const Lookups<T>&, const Tensor& tensor) {
  return tensor.as<T>();
}

template <Family kFamily, bool kBackward>
int64_t PyramidScratch(const Call& call) {
  return WithLookups<kFamily>(call, kBackward ? call.inputs.back() : call.outputs[0],
                              [](const auto& device, const auto& lookups, auto*) {
                                return TextureScratch(device, lookups);
                              });
}

template <Family kFamily>
void Run(const Call& call) {
  WithLookups<kFamily>(call, call.outputs[0],
                       [&](const auto& device, const auto& lookups, auto* image) {
                         Texture(device, lookups, image, DataOf(lookups, call.outputs[0]));
                       });
}

template <Family kFamily>
void RunPointsGrad(const Call& call) {
  WithLookups<kFamily>(
      call, call.inputs.back(), [&](const auto& device, const auto& lookups, auto* image) {
        TexturePointsGrad(device, lookups, image, DataOf(lookups, call.inputs.back()),
                          {DataOf(lookups, call.outputs[0]),
                           DataOf(lookups, call.outputs[lookups.has_derivatives]),
                           DataOf(lookups, call.outputs.back())});
      });
}

template <Family kFamily>
int64_t ImageGradScratch(const Call& call) {
  return WithLookups<kFamily>(call, call.inputs.back(),
                              [](const auto& device, const auto& lookups, auto*) {
                                return TextureImageGradScratch(device, lookups);
                              });
}

template <Family kFamily>
void RunImageGrad(const Call& call) {
  WithLookups<kFamily>(call, call.inputs.back(),
                       [&](const auto& device, const auto& lookups, auto*) {
                         TextureImageGrad(device, lookups, DataOf(lookups, call.inputs.back()),
                                          DataOf(lookups, call.outputs[0]));
                       });
}

// The gradient is two ops, so that a graph drops the one it does not need.
template <Family kFamily>
void AddOps(std::vector<Op>& ops, const std::string& name, std::vector<Argument> inputs,
            const std::vector<Argument>& to_points, const std::vector<std::string>& attributes) {
  ops.push_back({name,
                 inputs,
                 {{"output: T", "[B!, M, N, C]"}},
                 attributes,
                 ShapeRule<kFamily>,
                 Run<kFamily>,
                 PyramidScratch<kFamily, false>});
  inputs.push_back({"grad: T", "[B!, M, N, C]"});
  ops.push_back({name + "ImageGrad",
                 inputs,
                 {{"grad_image: T", "like image"}},
                 attributes,
                 ShapeRule<kFamily>,
                 RunImageGrad<kFamily>,
                 ImageGradScratch<kFamily>});
  ops.push_back({name + "UvGrad", inputs, to_points, attributes, ShapeRule<kFamily>,
                 RunPointsGrad<kFamily>, PyramidScratch<kFamily, true>});
}

}  // namespace

std::vector<Op> Ops() {
  const std::string floats = kWideFloatAttribute, given = "derivatives: int >= 0",
                    biases = "biases: int >= 0";
  const std::string filter = "filter: {'nearest', 'linear', 'mipmap'} = 'linear'";
  const std::string wrap = "wrap: {'repeat', 'clamp', 'mirror', 'zero'} = 'repeat'";
  const std::string anisotropy = "max_anisotropy: int >= 1 = 1";
  const Argument image = {"image: T", "[B?, rows, columns, C]"}, uv = {"uv: T", "[B?, M, N, 2]"};
  const Argument derivatives = {"uv_derivatives: derivatives * T", "[B?, M, N, 2, 2]"};
  const Argument bias = {"level_bias: biases * T", "[B?, M, N]"};
  const Argument to_uv = {"grad_uv: T", "[B!, M, N, 2]"};
  const Argument to_derivatives = {"grad_uv_derivatives: derivatives * T", "[B!, M, N, 2, 2]"};
  const Argument to_bias = {"grad_level_bias: biases * T", "[B!, M, N]"};
  std::vector<Op> ops;
  AddOps<kTexture>(ops, "Diffops>Texture", {image, uv, derivatives}, {to_uv, to_derivatives},
                   {floats, given, filter, wrap, anisotropy});
  AddOps<kLookup>(ops, "Diffops>Lookup",
                  {image.Or(IsList, "[B?, texels, C]"),
                   uv,
                   derivatives,
                   bias,
                   {"index: lists * int64", "[B?, M, N]"},
                   {"entries: lists * int64", "[textures, 3]", "image"}},
                  {to_uv, to_derivatives, to_bias},
                  {floats, given, biases, "lists: int >= 0", filter, wrap, anisotropy});
  AddOps<kCubeTexture>(ops, "Diffops>CubeTexture",
                       {{"image: T", "[B?, 6, side, side, C]"},
                        {"directions: T", "[B?, M, N, 3]"},
                        {"direction_derivatives: derivatives * T", "[B?, M, N, 2, 3]"},
                        bias},
                       {{"grad_directions: T", "[B!, M, N, 3]"},
                        {"grad_direction_derivatives: derivatives * T", "[B!, M, N, 2, 3]"},
                        to_bias},
                       {floats, given, biases, filter});
  return ops;
}

}  // namespace diffops::render::texture
