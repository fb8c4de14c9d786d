"""The table of every op and layer. A row added here joins all the tests of tests/everywhere."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import keras
import numpy as np
import tensorflow as tf

import diffops
from diffops import layers, render
from diffops._library import kernels
from tests import scenes


@dataclass
class Draw:
    """Chooses sizes and options: the first of each, or with `varies` any, or only any size."""

    rng: np.random.Generator
    varies: bool | Literal["sizes"] = False

    def __call__(self, *choices):
        is_option = isinstance(choices[0], str | bool)
        fixed = not self.varies or (self.varies == "sizes" and is_option)
        return choices[0 if fixed else self.rng.integers(len(choices))]

    def normal(self, *shape, scale=1.0):
        return scale * self.rng.standard_normal(shape)


@dataclass
class Case:
    make: Callable  # Takes a Draw, and returns a function of tensors and its arrays.
    order: int = 2  # Of the derivatives that it has. 2 stands for any.
    state: int = 0  # The array into which a loop feeds the output.
    estimated: tuple = ()  # Arrays whose gradients are not those of finite differences.
    dtypes: tuple = ("float64", "float32", "float16", "bfloat16")
    is_layer: bool = False

    def build(self, rng, dtype=None, varies=False):
        function, arrays = self.make(Draw(rng, varies))
        dtype = tf.as_dtype(dtype or self.dtypes[0]).as_numpy_dtype
        return function, [x.astype(dtype) if x.dtype == np.float64 else x for x in arrays]


def _scene(draw):
    count, size = draw((3, 0.8), (40, 0.3), (300, 0.05), (1500, 0.01))
    mesh = scenes.soup(draw.rng, count, size, draw(2, 1, 3), clipped=draw(False, True))
    mesh = draw(mesh, mesh, scenes.blob(draw(5, 14), len(mesh[0])))
    return scenes.dress(draw.rng, *mesh, draw(3, 1, 19, 70), draw(4, 1, 33, 90), draw(1, 3, 4, 11))


def _rasterise(draw, **options):
    return partial(diffops.rasterise, **options), _scene(draw)


def _dirt_op(draw):
    *floats, faces = _scene(draw)
    sizes = dict(zip(["height", "width", "channels"], floats[0].shape[1:], strict=True))

    def function(background, vertices, colors, faces):
        return diffops.raw_ops.Rasterise(
            background=background, vertices=vertices, vertex_colors=colors, faces=faces, **sizes
        )

    return function, [*floats, np.int32([faces] * len(floats[0]))]


def _dirt_gradient_op(draw):
    pixels, vertices, _, faces = _scene(draw)
    sizes = dict(zip(["height", "width", "channels"], pixels.shape[1:], strict=True))

    def function(pixels, vertices, faces):
        found = diffops.raw_ops.RasteriseGrad(
            vertices=vertices, faces=faces, pixels=pixels, grad_pixels=tf.sin(pixels), **sizes
        )
        sums = (tf.reduce_sum(x, -2)[:, None, None, :1] for x in found[1:3])
        return found.grad_background + 1e-3 * sum(sums)

    return function, [pixels, vertices, np.int32([faces] * len(pixels))]


def _interpolate(draw):
    scene = _scene(draw)

    def function(background, vertices, colors, faces):
        found = render.fragments(vertices, faces, *scene[0].shape[1:3])
        values, slopes = render.interpolate(
            colors, faces, found, derivatives=True, background=background
        )
        return values + slopes[..., 0, :] * found.depth[..., None]

    return function, [scene[0], scene[1], scene[2][0], scene[3]]


def _shade(draw):
    scene = _scene(draw)

    def function(background, vertices, colors, faces):
        mesh = vertices, faces, *scene[0].shape[1:3]
        shader = partial(render.interpolate, colors, faces, background=background)
        behind = render.shade(shader, *mesh, behind=render.fragments(*mesh))
        return render.shade(lambda found: tf.sin(shader(found)), *mesh) + 0.3 * behind

    return function, scene


def _shade_over(draw):
    background, vertices, colors, faces = _scene(draw)
    if draw(True, False):
        colors = np.concatenate([colors, draw.rng.random(colors[..., :1].shape)], -1)

    def function(behind, vertices, colors, faces):
        shader = partial(render.interpolate, colors, faces)
        image = render.shade(shader, vertices, faces, *background.shape[1:3], background=behind)
        # The graphs of release 0.1.0 have this op in place of ShadeByPixel.
        ids = render.fragments(vertices, faces, *background.shape[1:3]).face_ids
        return kernels.diffops_shade(image, vertices, faces, ids, [])

    return function, [background, vertices, colors, faces]


def _texture(draw):
    points = draw(2, 1), draw(1, 7), draw(3, 40)
    options = {"filter": draw("mipmap", "linear", "nearest"), "wrap": draw("repeat", "clamp")}

    def function(image, uv, derivatives):
        return render.texture(image, uv, uv_derivatives=derivatives, **options)

    image = draw.normal(*draw((), points[:1]), draw(4, 1, 37), draw(3, 1, 64), draw(2, 1, 3, 21))
    return function, [image, draw.normal(*points, 2), draw.normal(*points, 2, 2, scale=0.4)]


def _attention(draw):
    shapes = np.array(draw([(2, 3), (1, 2)], [(9, 7)], [(20, 31), (0, 3), (5, 5)]))
    batch, queries, heads = draw(2, 1), draw(2, 1, 70), draw(1, 3, 8)
    counts = draw(None, [3, 1, 5][: len(shapes)])
    points = (sum(counts),) if counts else (len(shapes), draw(2, 1, 4))
    options = {"softmax": draw(True, False), "sampling": draw("bilinear", "discrete")}

    def function(value, locations, weights):
        return diffops.deformable_attention(
            value, shapes, locations, weights, points_per_level=counts, **options
        )

    return function, [
        draw.normal(batch, shapes.prod(1).sum(), heads, draw(2, 1, 5, 32)),
        draw.rng.random((batch, queries, heads, *points, 2)),
        draw.normal(batch, queries, heads, *points),
    ]


def _dcnv4(draw):
    batch, side, groups = draw(2, 1), draw(2, 9, 21), draw(1, 4)
    kernel, stride = draw((1, 3), (3, 3), (1, 1)), draw(1, 2)
    windows = batch, *[(side - 1) // stride + 1] * 2, groups, kernel[0] * kernel[1]
    function = partial(
        diffops.deformable_conv2d, kernel_size=kernel, strides=stride, dilation_rate=draw(1, 2)
    )
    images = draw.normal(batch, side, side, groups * draw(2, 1, 7, 32))
    return function, [images, draw.normal(*windows, 2, scale=0.6), draw.normal(*windows)]


def _conv1d(draw, **fixed):
    groups, each = draw(2, 1, 5), draw(1, 3, 16, 40)
    options = {
        "padding": draw("causal", "same", "valid"),
        "strides": draw(1, 2, 3),
        "dilation_rate": draw(1, 2),
        "data_format": draw("channels_last", "channels_first"),
        "activation": draw("tanh", None, "relu", "gelu"),
        "algorithm": draw("direct", "winograd"),
    } | fixed
    taps = draw(3, 1, 7, 26)
    inputs = draw.normal(draw(2, 1, 9), 2 * taps + draw(-1, 30, 150), groups * each)
    if options["data_format"] == "channels_first":
        inputs = np.swapaxes(inputs, 1, 2)
    outputs = groups * draw(1, 5, 32)
    weights = draw.normal(taps, each, outputs, scale=0.5), draw.normal(outputs)
    return partial(diffops.conv1d, groups=groups, **options), [inputs, *weights]


def _inner_product(draw, **fixed):
    options = {
        "transpose_kernel": draw(False, True),
        "activation": draw("tanh", None, "relu", "silu"),
    } | fixed
    depth, outputs = draw(3, 1, 64, 131), draw(3, 1, 48, 77)
    kernel = draw.normal(*[depth, outputs][:: -1 if options["transpose_kernel"] else 1], scale=0.5)
    arrays = [draw.normal(2, draw(2, 1, 50), depth), kernel, draw.normal(outputs)]
    return partial(diffops.inner_product, **options), arrays


def _quantized(draw):
    rows, depth, outputs = draw(4, 1, 200), draw(5, 64, 300), draw(3, 64, 130)
    kernel = draw.rng.integers(-128, 128, (depth, outputs), np.int8)
    options = {"output_dtype": draw("float32", "int8", "int32"), "input_zero_point": draw(3, 0)}
    options["transpose_kernel"] = transposed = draw(False, True)

    def function(inputs, scale):
        narrow = tf.cast(tf.clip_by_value(30 * inputs, -128, 127), tf.int8)
        weights = kernel.T if transposed else kernel
        output = diffops.quantized_inner_product(
            narrow, weights, input_scale=tf.exp(scale), kernel_scale=0.001, **options
        )
        return tf.cast(output, tf.float32)

    return function, [draw.normal(rows, depth), draw.normal(rows)]


def shaped(tensors, arrays):
    """Gives tensors of unknown sizes those of the arrays."""
    pairs = zip(tensors, arrays, strict=True)
    return [x if x.shape == like.shape else tf.ensure_shape(x, like.shape) for x, like in pairs]


def _layer(layer, draw, arrays, call=lambda layer, *inputs: layer(*inputs)):
    """The layer's trainable weights follow its inputs."""
    call(layer, *arrays)
    weights = layer.trainable_weights
    every = [*arrays, *(draw.normal(*weight.shape, scale=0.3) for weight in weights)]

    def function(*tensors):
        tensors = shaped(tensors, every)
        with keras.StatelessScope(list(zip(weights, tensors[len(arrays) :], strict=True))):
            return call(layer, *tensors[: len(arrays)])

    return function, every


def _quantized_layer(draw):
    layer, inputs = layers.InnerProduct(draw(3, 40)), draw.normal(2, draw(2, 90), draw(5, 64))
    layer.build(inputs.shape)
    layer.quantize("int8")
    return layer, [inputs]


def _rasterise_layer(draw):
    layer = layers.Rasterise(antialias=True, dtype="float64")
    return _layer(layer, draw, _scene(draw), lambda layer, *inputs: layer(list(inputs)))


def _attention_layer(draw):
    arrays = [draw.normal(2, 2, 2), draw.normal(2, 6, 2), draw.rng.random((2, 2, 1, 2))]
    layer = layers.DeformableAttention(1, 1, 2, dtype="float64")
    return _layer(layer, draw, arrays, lambda layer, *x: layer(*x, level_shapes=[(2, 3)]))


def _dcnv4_layer(draw):
    return _layer(layers.DCNv4(1, (1, 3), dtype="float64"), draw, [draw.normal(1, 2, 3, 2)])


def _conv1d_layer(draw):
    layer = layers.Conv1D(2, 3, padding="same", activation="gelu", dtype="float64")
    return _layer(layer, draw, [draw.normal(2, 4, 2)])


def _inner_product_layer(draw):
    return _layer(layers.InnerProduct(3, "sigmoid", dtype="float64"), draw, [draw.normal(2, 3)])


_Drawing = partial(Case, order=1, dtypes=("float64", "float32"))
_Layer = partial(Case, dtypes=("float64",), is_layer=True)
CASES = {
    "rasterise": _Drawing(_rasterise, estimated=(1,)),
    "antialias": _Drawing(partial(_rasterise, antialias=True)),
    "dirt op": _Drawing(_dirt_op, estimated=(1,), dtypes=("float32",)),
    "dirt gradient op": Case(_dirt_gradient_op, order=0, dtypes=("float32",)),
    "interpolate": _Drawing(_interpolate),
    "shade": _Drawing(_shade, estimated=(1,)),
    "shade over": _Drawing(_shade_over, estimated=(1,)),
    "texture": _Drawing(_texture, state=1),
    "attention": Case(_attention, state=1),
    "dcnv4": Case(_dcnv4),
    "conv1d": Case(_conv1d),
    "strided conv1d": Case(
        partial(_conv1d, strides=2, dilation_rate=2, padding="same", data_format="channels_first")
    ),
    "inner product": Case(_inner_product),
    "transposed inner product": Case(
        partial(_inner_product, transpose_kernel=True, activation="gelu")
    ),
    "quantized": Case(_quantized, order=0, dtypes=("float32",)),
    "quantized layer": Case(_quantized_layer, order=0, dtypes=("float32",)),
    "Rasterise": _Layer(_rasterise_layer, order=1),
    "DeformableAttention": _Layer(_attention_layer),
    "DCNv4": _Layer(_dcnv4_layer),
    "Conv1D": _Layer(_conv1d_layer),
    "InnerProduct": _Layer(_inner_product_layer),
}


def names(keep=lambda case: True):
    return [name for name, case in CASES.items() if keep(case)]


def floats_of(tensors):
    return [x for x in tensors if x.dtype.is_floating]


def output_and_gradients(function, *tensors):
    """The gradients are those of a loss that weighs each output differently."""
    with tf.GradientTape() as tape:
        tape.watch(floats_of(tensors))
        output = function(*tensors)
        ramp = tf.reshape(tf.range(tf.size(output, tf.int64)), tf.shape(output))
        loss = tf.reduce_sum(tf.sin(output + tf.cast(ramp, output.dtype)))
    gradients = tape.gradient(loss, floats_of(tensors), unconnected_gradients="zero")
    return [output, *map(tf.convert_to_tensor, gradients)]


def results_of(case, function, *tensors):
    return output_and_gradients(function, *tensors) if case.order else [function(*tensors)]
