"""layers.Conv1D against keras.layers.Conv1D."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

import diffops
from tests.reference import products as reference
from tests.support import (
    assert_close,
    assert_learns,
    assert_reloads,
    assert_trains_alike,
    check_layer_gradients,
    randomise,
    refused,
)


@pytest.fixture(params=["auto", "direct"])
def make_layer(request):
    return functools.partial(diffops.layers.Conv1D, algorithm=request.param)


def make_model(convolution, **options):
    return keras.Sequential(
        [
            keras.Input((20, 4)),
            convolution(8, 3, padding="causal", activation="gelu", **options),
            convolution(2, 3, strides=2, use_bias=False, **options),
        ]
    )


@pytest.mark.parametrize("activation", [None, "relu", "swish", "sigmoid", "softmax", tf.cos])
def test_takes_the_config_and_weights_of_keras(run, make_layer, rng, activation):
    inputs = rng.standard_normal((2, 15, 4), np.float32)
    theirs = keras.layers.Conv1D(6, 4, strides=2, padding="same", activation=activation)
    theirs.build(inputs.shape)
    randomise(theirs, rng)
    ours = make_layer(6, 4, 2, "same", None, 1, 1, activation)
    if activation is not tf.cos:
        ours = diffops.layers.Conv1D.from_config({**theirs.get_config(), **make_layer.keywords})
        assert ours.get_config() == {**theirs.get_config(), **make_layer.keywords}
    ours.build(inputs.shape)
    ours.set_weights(theirs.get_weights())
    actual = run(lambda x: ours(tf.ensure_shape(x, [None, None, 4])), inputs)
    assert_close(actual, theirs(inputs).numpy(), 2e-5)


def test_trains_as_keras_does_with_regularisers_and_constraints(device, make_layer, rng):
    options = {
        "kernel_regularizer": keras.regularizers.L2(0.1),
        "bias_regularizer": "l1",
        "activity_regularizer": "l2",
        "kernel_constraint": keras.constraints.MaxNorm(0.3),
        "bias_constraint": "non_neg",
    }
    x, y = rng.standard_normal((16, 20, 4)), rng.standard_normal((16, 9, 2))
    theirs, ours = (make_model(layer, **options) for layer in (keras.layers.Conv1D, make_layer))
    assert_trains_alike(theirs, ours, x, y)


def test_loads_a_weights_file_of_keras(make_layer, rng, tmp_path):
    theirs, ours = make_model(keras.layers.Conv1D), make_model(make_layer)
    theirs.save_weights(tmp_path / "model.weights.h5")
    ours.load_weights(tmp_path / "model.weights.h5")
    inputs = rng.standard_normal((2, 20, 4), np.float32)
    assert_close(ours(inputs).numpy(), theirs(inputs).numpy(), 2e-5)


@pytest.mark.parametrize(
    ("data_format", "batch"), [("channels_last", (2, 3)), ("channels_first", (6,))]
)
def test_takes_a_stride_with_a_dilation(device, make_layer, rng, data_format, batch):
    options = {"strides": 2, "dilation_rate": 3, "groups": 2, "data_format": data_format}
    inputs = rng.standard_normal((*batch, 12, 12), np.float32)
    layer = make_layer(4, 3, **options)
    symbolic = layer(keras.Input(inputs.shape[1:]))
    expected = reference.conv1d(inputs.reshape(6, 12, 12), *layer.get_weights(), **options)
    expected = expected.reshape(*batch, *expected.shape[1:])
    assert_close(layer(inputs).numpy(), expected, 2e-5)
    assert symbolic.shape[1:] == expected.shape[1:]
    assert type(layer).from_config(layer.get_config()).dilation_rate == (3,)


@pytest.mark.parametrize("order", [1, 2])
def test_finite_differences(eager, make_layer, rng, order):
    layer = make_layer(2, 2, padding="causal", dilation_rate=2, activation="tanh", dtype="float64")
    layer.build((2, 5, 3))
    randomise(layer, rng)
    check_layer_gradients(eager, layer, rng.standard_normal((2, 5, 3)), order=order)


def test_fits_under_xla_and_mixed_precision(device, make_layer, rng, mixed_precision):
    model = make_model(make_layer)
    x = rng.standard_normal((64, 20, 4))
    assert_learns(model, x, x[:, 2::2, :2], rate=0.02, epochs=30)
    assert model(x).dtype == mixed_precision


@pytest.mark.slow
def test_reloads_in_a_new_process(device, make_layer, rng, tmp_path):
    inputs = keras.Input((None, 4))
    output = make_layer(6, 3, strides=2, dilation_rate=2, activation="relu")(inputs)
    assert_reloads(keras.Model([inputs], output), [rng.random((2, 20, 4), np.float32)], tmp_path)


def test_refuses_lora_and_bad_arguments(make_layer):
    for name in "lora_rank", "lora_alpha":
        with refused(f"`{name}` is not supported"):
            make_layer(4, 3, **{name: 2})
    with refused("`enable_lora` is not supported"):
        make_layer(4, 3).enable_lora(2)
    with refused("`dilation_rate` must be"):
        make_layer(4, 3, dilation_rate=0)
    with refused("`algorithm` must be"):
        make_layer(4, 3, algorithm="fft")
