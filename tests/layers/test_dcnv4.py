"""The DCNv4 layer."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from diffops.layers import DCNv4
from tests.reference import sampling as reference
from tests.support import (
    assert_close,
    assert_learns,
    assert_reloads,
    check_layer_gradients,
    golden,
    randomise,
    refused,
    torch_weights,
)

EVERYTHING = {"dw_kernel_size": 3, "center_feature_scale": True, "remove_center": True}


def calling(layer, width):
    return lambda images: layer(tf.ensure_shape(images, [None, None, None, width]))


def test_matches_the_original(run):
    data = golden("dcnv4_module")
    layer = DCNv4(4)
    layer.build((None, 7, 9, 64))
    layer.load_torch_weights(torch_weights(data, "dcn."), "dcn.")
    actual = run(calling(layer, 64), data["input"].reshape(2, 7, 9, 64))
    np.testing.assert_allclose(actual.reshape(2, 63, 64), data["output"], rtol=0, atol=1e-4)


def model_of_the_module(images, rng, groups, kernel_size, options):
    """Returns random weights as a checkpoint holds them, and the output for them."""
    state, width = {}, images.shape[-1]
    window = {
        key: options[key] for key in ("strides", "padding", "dilation_rate") if key in options
    }
    (rows, columns), _ = reference.window_layout(images.shape[1:3], kernel_size, **window)
    taps = kernel_size**2 - options.get("remove_center", 0)

    def weight(name, *shape):
        return state.setdefault(name, 0.3 * rng.standard_normal(shape))

    def linear(name, x, units, bias=True):
        return x @ weight(f"{name}weight", units, width).T + (
            weight(f"{name}bias", units) if bias else 0
        )

    def at_centres(x):
        return np.pad(x, [(0, 0), (9, 9), (9, 9), (0, 0)])[:, rows + 9][:, :, columns + 9]

    project = options.get("project", True)
    value, source = linear("value_proj.", images, width) if project else images, images
    if side := options.get("dw_kernel_size"):
        padded = np.pad(images, [(0, 0), (side // 2,) * 2, (side // 2,) * 2, (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side), axis=(1, 2))
        kernel = weight("offset_mask_dw.weight", width, 1, side, side)[:, 0]
        source = np.einsum("bhwcij,cij->bhwc", windows, kernel) + weight(
            "offset_mask_dw.bias", width
        )
    used = 3 * groups * taps
    packed = linear("offset_mask.", at_centres(source), (used + 7) // 8 * 8)[..., :used]
    packed = packed.reshape(*packed.shape[:3], groups, -1)
    offsets = packed[..., : 2 * taps].reshape(*packed.shape[:4], taps, 2)
    rest = {key: options[key] for key in ("offset_scale", "remove_center") if key in options}
    [y] = reference.deformable_conv2d(
        value, offsets, packed[..., 2 * taps :], kernel_size, **window, **rest
    )
    if options.get("center_feature_scale"):
        gate = 1 / (1 + np.exp(-linear("center_feature_scale_proj_", y, groups)))
        gate = gate.repeat(width // groups, axis=-1)
        y = y * (1 - gate) + at_centres(value) * gate
    return state, linear(
        "output_proj.", y, width, options.get("output_bias", True)
    ) if project else y


@pytest.mark.parametrize(
    ("kernel_size", "options"),
    [
        (3, EVERYTHING),
        (3, {**EVERYTHING, "strides": 2, "output_bias": False}),
        (5, {"padding": "valid", "project": False, "offset_scale": 2.0, "dw_kernel_size": 5}),
        (3, {"padding": 4, "dilation_rate": 2, "strides": (3, 2), "center_feature_scale": True}),
        (2, {"strides": 2, "center_feature_scale": True}),
        (4, {"padding": (2, 1)}),
    ],
)
def test_every_option_matches_the_formulas(run, rng, kernel_size, options):
    images = rng.standard_normal((2, 8, 11, 6), np.float32)
    state, expected = model_of_the_module(images, rng, 3, kernel_size, options)
    layer = DCNv4.from_config(DCNv4(3, kernel_size, **options).get_config())
    assert layer(keras.Input((8, 11, 6))).shape == (None, *expected.shape[1:])
    layer.load_torch_weights(state)
    assert_close(run(calling(layer, 6), images), expected, 2e-5)


def test_can_start_as_published(rng):
    layer = DCNv4(2, center_feature_scale=True, zero_init=True)
    images = rng.standard_normal((1, 4, 5, 16), np.float32)
    assert not DCNv4(2, zero_init=True)(images).numpy().any()
    assert_close(
        layer(images).numpy(), layer.output_proj(layer.value_proj(images) / 2).numpy(), 1e-6
    )
    assert 0.9 < np.abs(layer.value_proj.kernel).max() / np.sqrt(6 / 32) <= 1


def test_gradients_match_finite_differences(run, rng):
    images = rng.standard_normal((1, 3, 3, 2))
    layer = DCNv4(1, 2, strides=(1, 2), padding=1, dtype="float64", **EVERYTHING)
    layer(images)
    randomise(layer, rng, 0.5)
    check_layer_gradients(run, layer, images)


@pytest.mark.parametrize("nested", [False, True])
def test_offsets_stay_float32_in_mixed_precision(run, mixed_precision, nested):
    layer = DCNv4(1, 1, project=False)
    layer.build((None, 1, 1000, 1))
    layer.offset_mask.bias.assign([700.25, 0, 1])  # Neither half type holds 700.25.
    model = keras.Sequential([keras.Input((1, 1000, 1)), layer]) if nested else layer
    counting = np.float32(np.arange(1000) % 16)
    output = run(
        lambda x: model(tf.ensure_shape(x, [1, 1, 1000, 1])), counting.reshape(1, 1, 1000, 1)
    )
    assert output.dtype.name == mixed_precision
    expected = 0.75 * counting[700:-1] + 0.25 * counting[701:]
    np.testing.assert_array_equal(np.float32(output).ravel()[:299], expected)


def assert_fits(rng):
    model = keras.Sequential([keras.Input((6, 7, 4)), DCNv4(2, center_feature_scale=True)])
    images = rng.standard_normal((8, 6, 7, 4), np.float32)
    shifted = np.pad(images, [(0, 0), (0, 0), (1, 0), (0, 0)])[:, :, :-1]
    assert_learns(model, images, shifted, rate=0.03, epochs=100)


def test_fits(device, rng):
    assert_fits(rng)


def test_fits_in_mixed_precision(device, rng, mixed_precision):
    assert_fits(rng)


@pytest.mark.slow
def test_reloads_in_a_new_process(device, rng, tmp_path):
    images = keras.Input((None, None, 4))
    model = keras.Model([images], DCNv4(2, (3, 5), strides=2, **EVERYTHING)(images))
    randomise(model, rng)
    assert_reloads(model, [rng.standard_normal((2, 6, 7, 4), np.float32)], tmp_path)


def test_loading_names_what_does_not_fit():
    state = torch_weights(golden("dcnv4_module"))
    layer = DCNv4(2, dw_kernel_size=3, output_bias=False)
    layer.build((None, 7, 9, 64))
    with refused(
        r"`offset_mask_dw.weight` is missing.*`offset_mask.weight` must have shape \[56, 64\], got "
        r"\[112, 64\].*`output_proj.bias` has no place"
    ):
        layer.load_torch_weights(state)


def test_bad_input_is_refused():
    with refused("E divisible by groups = 4, got"):
        DCNv4(4)(keras.Input((5, 5, 6)))
    with refused("`dw_kernel_size` must be odd, got 2"):
        DCNv4(dw_kernel_size=2)
    with refused("`groups` must be an integer of at least 1, got 0"):
        DCNv4(0)
    with refused("must fit the padded images"):
        DCNv4(1, 7, padding="valid")(keras.Input((5, 5, 6)))
