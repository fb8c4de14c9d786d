"""The layers DCNv2 and DCNv3."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from diffops import layers
from tests.reference import resampling, sampling
from tests.support import assert_close, assert_learns, assert_reloads, distance, randomise, refused


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 3},
        {"kernel_size": 3, "padding": "same", "strides": 2, "activation": "relu"},
        {"kernel_size": (2, 5), "padding": "same", "use_bias": False},
        {"kernel_size": 3, "padding": "same", "dilation_rate": 2, "groups": 2},
        {"kernel_size": 1, "padding": "same", "strides": (3, 2), "activation": "softmax"},
    ],
    ids=str,
)
def test_dcnv2_starts_as_the_conv2d_that_it_is_made_from(run, rng, options):
    x, conv = rng.standard_normal((2, 8, 9, 4), np.float32), keras.layers.Conv2D(6, **options)
    conv.build(x.shape)
    randomise(conv, rng)
    layer = layers.DCNv2.from_conv2d(conv, offset_groups=2)
    found = run(lambda x: layer(tf.ensure_shape(x, [None, None, None, 4])), x)
    assert_close(found, conv(x).numpy(), 2e-5)
    assert layer.compute_output_shape(x.shape) == found.shape


@pytest.mark.parametrize("activation", [tf.nn.leaky_relu, lambda x: 2 * x])
def test_dcnv2_takes_any_activation_from_a_conv2d(device, rng, activation):
    x = rng.standard_normal((2, 8, 9, 4), np.float32)
    expected = (conv := keras.layers.Conv2D(6, 3, activation=activation))(x).numpy()
    assert_close(layers.DCNv2.from_conv2d(conv)(x).numpy(), expected, 2e-5)


@pytest.mark.parametrize("method", ["call", "convolution_op"])
def test_dcnv2_refuses_a_conv2d_that_computes_otherwise(method):
    conv = type("Own", (keras.layers.Conv2D,), {method: lambda self, inputs, *_: inputs})(4, 1)
    conv.build((1, 8, 8, 4))
    with pytest.raises(ValueError, match="`conv` must compute as Conv2D does, got a Own"):
        layers.DCNv2.from_conv2d(conv)


def test_dcnv2_of_one_tap_with_a_stride_has_its_gradient(device, rng):
    """oneDNN's own gradient of such a convolution writes outside its memory, with AVX-512."""
    x = rng.standard_normal((2, 70, 140, 3), np.float32)
    layer = layers.DCNv2(4, 1, strides=2, kernel_initializer="ones")
    with tf.GradientTape() as tape:
        output = layer(x)
    to_mask = tape.gradient(output, layer.offset_kernel).numpy()[0, 0, :, 2]
    # Each of the 4 outputs is a site's sum times the mask, whose slope is a half.
    sites = x[:, ::2, ::2].reshape(-1, 3)
    assert_close(to_mask, 2 * sites.sum(1) @ sites, 1e-4)


def test_dcnv2_with_channels_first(device, rng):
    x = rng.standard_normal((2, 8, 9, 4), np.float32)
    last, first = (layers.DCNv2(6, data_format=f"channels_{x}") for x in ("last", "first"))
    last.build(x.shape), first.build((2, 4, 8, 9)), randomise(last, rng)
    first.set_weights(last.get_weights())
    assert_close(np.moveaxis(first(np.moveaxis(x, 3, 1)), 1, 3), last(x).numpy(), 2e-5)
    assert first.compute_output_shape((2, 4, 8, None)) == (2, 6, 6, None)


def torch_convolution(x, weight, bias, offsets=None, mask=None, **options):
    kernel = weight.transpose(2, 3, 1, 0)
    if offsets is None:
        window = {name: x for name, x in options.items() if name != "groups"}
        sites = map(len, sampling.window_layout(x.shape[1:3], kernel.shape[:2], **window)[0])
        offsets = np.zeros((len(x), *sites, 2 * kernel[..., 0, 0].size))
    return resampling.modulated_deformable_conv2d(x, offsets, kernel, bias, mask, **options)[0]


@pytest.mark.parametrize("kind", ["mmcv", "mmcv v1", "CenterNet", "regular_conv", "torchvision"])
def test_dcnv2_loads_checkpoints(device, rng, kind):
    x, window = rng.standard_normal((2, 8, 9, 4)), {"strides": 2, "padding": 2, "dilation_rate": 2}
    own = {"weight": rng.standard_normal((6, 4, 3, 3)), "bias": rng.standard_normal(6)}
    count = 36 if kind == "mmcv v1" else 54
    moves = {"weight": rng.normal(0, 0.2, (count, 4, 3, 3)), "bias": rng.standard_normal(count)}
    offsets, logits = np.split(torch_convolution(x, **moves, **window), [36], -1)
    mask, modules = special.expit(logits), {"": own, "conv_offset.": moves}
    if kind == "mmcv v1":
        mask = None
    elif kind == "CenterNet":
        modules = {"": own, "conv_offset_mask.": moves}
    elif kind == "regular_conv":
        mask, modules = 2 * mask, {"regular_conv.": own}
        for name, rows in ("offset_conv.", slice(36)), ("modulator_conv.", slice(36, None)):
            modules[name] = {part: array[rows] for part, array in moves.items()}
    elif kind == "torchvision":
        offsets, mask, modules = None, None, {"": own}
    state = {f"net.dcn.{name}{k}": x for name, parts in modules.items() for k, x in parts.items()}
    layer = layers.DCNv2(6, offset_groups=2, modulated=count == 54, dtype="float64", **window)
    layer.build(x.shape)
    layer.load_torch_weights(state | {"net.other.weight": np.ones(3)}, "net.dcn")
    expected = torch_convolution(x, **own, offsets=offsets, mask=mask, **window)
    assert_close(layer(x).numpy(), expected, 1e-10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strides": 2, "padding": "same"}, "the checkpoint's padding as a number"),
        ({"modulated": False}, r"`conv_offset.weight` must have shape \[18, 4, 3, 3\], got \[27"),
        ({"use_bias": False}, "`bias` has no place"),
    ],
)
def test_dcnv2_refuses_a_checkpoint_of_other_options(options, message):
    shapes = {
        "weight": (6, 4, 3, 3),
        "bias": 6,
        "conv_offset.weight": (27, 4, 3, 3),
        "conv_offset.bias": 27,
    }
    layer = layers.DCNv2(6, **options)
    layer.build((1, 8, 8, 4))
    with refused(message):
        layer.load_torch_weights({name: np.ones(shape) for name, shape in shapes.items()})


@pytest.mark.parametrize("extras", [False, True])
def test_dcnv3_computes_internimages_module_from_its_checkpoint(device, rng, extras):
    x, taps, side = rng.standard_normal((2, 6, 7, 8)), 9 - extras, 5 if extras else 3
    shapes = {"dw_conv.0.": (8, 1, side, side), "dw_conv.1.1.": (8,), "offset.": (4 * taps, 8)}
    shapes |= {"mask.": (2 * taps, 8), "input_proj.": (8, 8), "output_proj.": (8, 8)}
    shapes |= {"center_feature_scale_proj_": (2, 8)} if extras else {}
    state = {f"{name}weight": rng.normal(0, 0.5, shape) for name, shape in shapes.items()}
    state |= {f"{name}bias": rng.normal(0, 0.5, shape[0]) for name, shape in shapes.items()}

    def linear(name, x):
        return x @ state[f"{name}weight"].T + state[f"{name}bias"]

    y = torch_convolution(x, state["dw_conv.0.weight"], state["dw_conv.0.bias"], groups=8)
    y = (y - y.mean(-1, keepdims=True)) / np.sqrt(y.var(-1, keepdims=True) + 1e-6)
    y = y * state["dw_conv.1.1.weight"] + state["dw_conv.1.1.bias"]
    y, value = y * special.ndtr(y), linear("input_proj.", x)
    offsets = linear("offset.", y).reshape(2, 6, 7, 2, taps, 2)
    weights = special.softmax(linear("mask.", y).reshape(2, 6, 7, 2, taps), -1)
    options = {"offset_scale": 2.0, "remove_center": extras}
    [sampled] = sampling.deformable_conv2d(value, offsets, weights, 3, **options)
    if extras:
        sampled += (value - sampled) * special.expit(
            linear("center_feature_scale_proj_", y)
        ).repeat(4, -1)
    options |= {"dw_kernel_size": 5, "center_feature_scale": True} if extras else {}
    layer = layers.DCNv3(2, dtype="float64", **options)
    layer.build(x.shape)
    layer.load_torch_weights({f"levels.0.dcn.{k}": x for k, x in state.items()}, "levels.0.dcn")
    assert_close(layer(x).numpy(), linear("output_proj.", sampled), 1e-6)


def both(shape):
    images = keras.Input(shape)
    features = layers.DCNv2(8, padding="same", kernel_regularizer=keras.regularizers.L2(1e-6))(
        images
    )
    return keras.Model([images], layers.DCNv3(2)(features))


@pytest.mark.slow
def test_both_learn_under_xla_and_reload(device, rng, tmp_path):
    x, model = rng.standard_normal((32, 6, 6, 8), np.float32), both((None, None, 8))
    assert_learns(model, [x], np.roll(x, 1, 1), rate=0.02, share=0.4, epochs=60, batch_size=16)
    assert abs(model.layers[1].offset_kernel.numpy()).max() > 0.01
    assert_reloads(model, [x], tmp_path)


def test_mixed_precision_keeps_the_offsets_precise(device, rng, mixed_precision):
    x = rng.standard_normal((1, 2, 600, 8)).astype(tf.as_dtype(mixed_precision).as_numpy_dtype)
    mixed, exact = (layers.DCNv2(8, 1, dtype=x) for x in (None, "float32"))
    mixed.build(x.shape), exact.build(x.shape)
    exact.offset_bias.assign([0, 300.37, 0])
    mixed.set_weights(exact.get_weights())
    assert mixed(x).dtype == both(x.shape[1:])([x]).dtype == mixed_precision
    assert distance(np.float32(mixed(x)), exact(np.float32(x)).numpy()) < 0.01
