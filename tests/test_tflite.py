"""What `diffops.portable()` exports, beside stock Keras and ops written by hand, in TFLite."""

import itertools
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

import diffops
from tests import torch_calls
from tests.support import TOLERANCES, assert_close, distance, randomise


def convert(function, inputs, integers=False):
    specs = [tf.TensorSpec(x.shape, x.dtype, f"x{i}") for i, x in enumerate(inputs)]
    with diffops.portable():
        graph = tf.function(lambda *x: function(*x), autograph=False).get_concrete_function(*specs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([graph], tf.Module())
    if integers:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: [named(inputs)]
    return converter.convert()


def export(layer, x, folder):
    inputs = keras.Input(batch_shape=x.shape, name="x0")
    with diffops.portable():
        keras.Model(inputs, layer(inputs), name="model").export(folder, verbose=False)
    return tf.lite.TFLiteConverter.from_saved_model(str(folder)).convert()


def named(inputs):
    return {f"x{i}": x for i, x in enumerate(inputs)}


def call(content, inputs):
    runner = tf.lite.Interpreter(model_content=content).get_signature_runner()
    [output] = runner(**named(inputs)).values()
    return output


def operators(content):
    """Those that compute something."""
    names = [op["op_name"] for op in tf.lite.Interpreter(model_content=content)._get_ops_details()]
    return [name for name in names if name not in ("RESHAPE", "EXPAND_DIMS")]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("DepthwiseConv1D", {"kernel_size": 31, "padding": "same", "activation": "relu"}),
        ("DepthwiseConv1D", {"kernel_size": 5, "dilation_rate": 4}),
        ("Conv1D", {"filters": 64, "kernel_size": 5, "groups": 4, "strides": 2}),
        ("Conv1D", {"filters": 64, "kernel_size": 3, "dilation_rate": 8, "padding": "causal"}),
        ("SeparableConv1D", {"filters": 32, "kernel_size": 7, "padding": "same"}),
        ("Conv1DTranspose", {"filters": 8, "kernel_size": 8, "strides": 4, "padding": "same"}),
    ],
    ids=str,
)
def test_convolutions_export_as_kerass_do(rng, tmp_path, name, options):
    x = rng.standard_normal((1, 500, 64), np.float32)
    ours, stock = (
        getattr(module, name)(**options, name="a") for module in (diffops.layers, keras.layers)
    )
    for layer in ours, stock:
        layer.build(x.shape)
    randomise(stock, rng)
    ours.set_weights(stock.get_weights())
    found, expected = export(ours, x, tmp_path / "ours"), export(stock, x, tmp_path / "stock")
    assert_close(call(found, [x]), call(expected, [x]), TOLERANCES["float32"])
    assert sorted(operators(found)) == sorted(operators(expected))
    assert len(found) <= len(expected) + 512  # Names and reshapes differ.


def by_hand(images, x, y, weights):
    """Sums bilinear samples of [H, W, D] at [Q, T] pixels."""
    height, width, _ = images.shape
    left, top, total = tf.floor(x), tf.floor(y), 0
    for column, row in itertools.product([left, left + 1], [top, top + 1]):
        share = (1 - tf.abs(x - column)) * (1 - tf.abs(y - row)) * weights
        i, j = tf.cast(row, tf.int32), tf.cast(column, tf.int32)
        inside = (i >= 0) & (i < height) & (j >= 0) & (j < width)
        read = tf.gather(
            tf.reshape(images, [height * width, -1]), tf.where(inside, i * width + j, 0)
        )
        total += tf.reduce_sum(read * (share * tf.cast(inside, tf.float32))[..., None], 1)
    return total


def attention(rng):
    def written(value, locations, weights):
        x, y = tf.unstack(tf.reshape(locations, [-1, 4, 2]) * [24, 20] - 0.5, axis=-1)
        return by_hand(tf.reshape(value, [20, 24, 8]), x, y, tf.reshape(weights, [-1, 4]))

    def ours(value, locations, weights):
        return diffops.deformable_attention(value, [(20, 24)], locations, weights)

    points = 1, 200, 1, 1, 4
    return (
        ours,
        written,
        [rng.standard_normal((1, 480, 1, 8)), rng.random((*points, 2)), rng.random(points)],
    )


def dcnv4(rng):
    def written(images, offsets, weights):
        dx, dy = tf.unstack(tf.reshape(offsets, [-1, 9, 2]), axis=-1)
        (rows, columns), (right, down) = (
            np.divmod(np.arange(480)[:, None], 24),
            np.divmod(np.arange(9), 3),
        )
        x, y = dx + np.float32(columns + right - 1), dy + np.float32(rows + down - 1)
        return by_hand(images[0], x, y, tf.reshape(weights, [-1, 9]))

    taps = 1, 20, 24, 1, 9
    inputs = rng.standard_normal((1, 20, 24, 8)), rng.standard_normal((*taps, 2)), rng.random(taps)
    return partial(diffops.deformable_conv2d, kernel_size=3), written, inputs


@pytest.mark.parametrize("make", [attention, dcnv4])
def test_integers_keep_sampling_as_well_as_ops_written_by_hand(rng, make):
    ours, written, inputs = make(rng)
    inputs = list(map(np.float32, inputs))
    exact = ours(*inputs).numpy().ravel()
    assert distance(written(*map(tf.constant, inputs)).numpy().ravel(), exact) < 1e-5
    found, expected = (
        distance(call(convert(f, inputs, True), inputs).ravel(), exact) for f in (ours, written)
    )
    assert found < min(1.1 * expected, 0.25)


@pytest.mark.parametrize(
    "name", ["2-bilinear-zeros-False", "2-bicubic-reflection-True", "3-nearest-border-False"]
)
def test_grid_sample_has_a_stock_form(name):
    *inputs, _ = torch_calls.arrays_of(name)
    function = partial(diffops.grid_sample, **torch_calls.GRIDS[name][1])
    assert_close(call(convert(function, inputs), inputs), function(*inputs).numpy(), 2e-5)


@pytest.mark.parametrize(
    "make",
    [
        partial(diffops.layers.DCNv2, 6, strides=2, padding="same", activation="relu"),
        partial(diffops.layers.DCNv2, 6, groups=2, offset_groups=2, modulated=False),
        partial(diffops.layers.DCNv3, 2),
    ],
)
def test_the_deformable_layers_have_a_stock_form(rng, tmp_path, make):
    x, layer = rng.standard_normal((2, 8, 9, 4), np.float32), make()
    layer.build(x.shape)
    randomise(layer, rng)
    assert_close(call(export(layer, x, tmp_path), [x]), layer(x).numpy(), 1e-4)


@pytest.mark.parametrize("calibrated", [False, True])
def test_an_int8_layer_has_a_stock_form(rng, tmp_path, calibrated):
    x, layer = rng.standard_normal((3, 5, 40), np.float32), diffops.layers.InnerProduct(6, "gelu")
    layer.build(x.shape)
    randomise(layer, rng)
    layer.quantize("int8")
    layer.calibrate(x[0] if calibrated else None)
    assert_close(call(export(layer, x, tmp_path), [x]), layer(x).numpy(), TOLERANCES["float32"])


@pytest.mark.parametrize("output_dtype", ["float32", "int8", "uint8", "int32"])
def test_the_int8_product_has_a_stock_form(rng, output_dtype):
    x, kernel = (
        rng.integers(200, 256, (3, 1500), np.uint8),
        rng.integers(90, 128, (4, 1500), np.int8),
    )
    scales = {"input_scale": 1.0, "kernel_scale": 1.0}
    if output_dtype != "int32":
        scales = {"input_scale": [0.1, 0.2, 0.3], "kernel_scale": [1, 2, 3, 4], "output_scale": 3e5}
    options = {"input_zero_point": 3, "output_zero_point": 2, "transpose_kernel": True, **scales}
    product = partial(
        diffops.quantized_inner_product, kernel=kernel, output_dtype=output_dtype, **options
    )
    found, expected = call(convert(product, [x]), [x]), product(x).numpy()
    assert found.dtype == expected.dtype
    assert_close(found, np.float64(expected), TOLERANCES["float32"] * (output_dtype == "float32"))
