// The texture ops: their schemas and shape rules, and the kernels that each one calls.
#include "tf_ops/render/common/calls.h"
#include "tf_ops/render/texture/texture.h"

namespace diffops::render::texture {
namespace {

// The gradient to the output, where there is one, is the last input.
enum Input { kImage, kUv, kDerivatives };

Filter FilterOf(const Attributes& attributes) {
  const std::string_view name = attributes.String("filter");
  return name == "nearest"  ? Filter::kNearest
         : name == "linear" ? Filter::kLinear
                            : Filter::kMipmap;
}

void ShapeRule(const Attributes& attributes, Sizes& sizes) {
  const bool mipmap = FilterOf(attributes) == Filter::kMipmap;
  if (attributes.Int("derivatives") != mipmap) {
    Refuse("`derivatives` must be 1 for mipmaps and otherwise 0, got ",
           attributes.Int("derivatives"), ".");
  }
  RequireSceneLimits(attributes, sizes);
  for (const char* side : {"rows", "columns"}) {
    sizes.RequireAtMost(side, kMaxTextureSide, side);
    if (sizes[side] == 0) Refuse("`image` must have a texel, got shape ", sizes.input(kImage), ".");
  }
}

// Returns body(device, lookups, image). `colors` is the output or the gradient to it.
template <class Body>
auto WithLookups(const Call& call, const Tensor& colors, Body body) {
  return WithDeviceAndFloat(call, colors.dtype, [&](const auto& device, auto type) {
    using T = typename decltype(type)::type;
    const Tensor* in = call.inputs.data();
    const Shape &image = in[kImage].shape, &shape = colors.shape;
    const Filter filter = FilterOf(call.attributes);
    const int64_t batch = shape.rank() == 4 ? shape[0] : 1;
    const Lookups<T> lookups = {
        batch,
        batch ? shape[-3] * shape[-2] : 0,
        IsShared(image, 4) ? 1 : image[0],
        static_cast<int>(shape[-1]),
        filter,
        call.attributes.String("wrap") == "repeat",
        Levels(image[-3], image[-2], filter),
        BatchedOf<T>(in + kUv, 4),
        BatchedOf<T>(filter == Filter::kMipmap ? in + kDerivatives : nullptr, 5)};
    return body(device, lookups, in[kImage].as<const T>());
  });
}

template <class T>
T* DataOf(const Lookups<T>&, const Tensor& tensor) {
  return tensor.as<T>();
}

template <bool kBackward>
int64_t PyramidScratch(const Call& call) {
  return WithLookups(call, kBackward ? call.inputs.back() : call.outputs[0],
                     [](const auto&, const auto& lookups, auto* image) {
                       return lookups.upper_elements() * int64_t{sizeof(*image)};
                     });
}

void Run(const Call& call) {
  WithLookups(call, call.outputs[0], [&](const auto& device, const auto& lookups, auto* image) {
    Texture(device, lookups, image, DataOf(lookups, call.outputs[0]));
  });
}

void RunUvGrad(const Call& call) {
  WithLookups(call, call.inputs.back(), [&](const auto& device, const auto& lookups, auto* image) {
    TextureUvGrad(device, lookups, image, DataOf(lookups, call.inputs.back()),
                  DataOf(lookups, call.outputs[0]), DataOf(lookups, call.outputs.back()));
  });
}

int64_t ImageGradScratch(const Call& call) {
  return WithLookups(call, call.inputs.back(), [](const auto& device, const auto& lookups, auto*) {
    return TextureImageGradScratch(device, lookups);
  });
}

void RunImageGrad(const Call& call) {
  WithLookups(call, call.inputs.back(), [&](const auto& device, const auto& lookups, auto*) {
    TextureImageGrad(device, lookups, DataOf(lookups, call.inputs.back()),
                     DataOf(lookups, call.outputs[0]));
  });
}

}  // namespace

std::vector<Op> Ops() {
  const std::vector<std::string> attributes = {kWideFloatAttribute, "derivatives: int >= 0",
                                               "filter: {'nearest', 'linear', 'mipmap'} = 'linear'",
                                               "wrap: {'repeat', 'clamp'} = 'repeat'"};
  const Argument image = {"image: T", "[B?, rows, columns, C]"}, uv = {"uv: T", "[B?, M, N, 2]"};
  const Argument derivatives = {"uv_derivatives: derivatives * T", "[B?, M, N, 2, 2]"};
  const Argument grad = {"grad: T", "[B!, M, N, C]"};
  return {
      {"Diffops>Texture",
       {image, uv, derivatives},
       {{"output: T", "[B!, M, N, C]"}},
       attributes,
       ShapeRule,
       Run,
       PyramidScratch<false>},
      // The gradient is two ops, so that a graph drops the one it does not need.
      {"Diffops>TextureImageGrad",
       {image, uv, derivatives, grad},
       {{"grad_image: T", "like image"}},
       attributes,
       ShapeRule,
       RunImageGrad,
       ImageGradScratch},
      {"Diffops>TextureUvGrad",
       {image, uv, derivatives, grad},
       {{"grad_uv: T", "[B!, M, N, 2]"},
        {"grad_uv_derivatives: derivatives * T", "[B!, M, N, 2, 2]"}},
       attributes,
       ShapeRule,
       RunUvGrad,
       PyramidScratch<true>},
  };
}

}  // namespace diffops::render::texture
