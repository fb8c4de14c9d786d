"""DepthwiseConv1D, SeparableConv1D and Conv1DTranspose against Keras's, and masking in all four."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import diffops
from tests.support import (
    TOLERANCES,
    assert_close,
    assert_learns,
    assert_reloads,
    assert_trains_alike,
    randomise,
    refused,
)

CLOSE = TOLERANCES["float32"]
ARGUMENTS = {
    "DepthwiseConv1D": {"depth_multiplier": 2},
    "SeparableConv1D": {"filters": 6, "depth_multiplier": 2},
    "Conv1DTranspose": {"filters": 6},
    "Conv1D": {"filters": 6},
}
NEW = list(ARGUMENTS)[:3]


def make(name, module=diffops.layers, **options):
    return getattr(module, name)(**{"kernel_size": 4, **ARGUMENTS[name], **options})


@pytest.mark.parametrize("name", NEW)
@pytest.mark.parametrize(
    "options",
    [{"activation": "gelu"}, {"strides": 3, "padding": "same", "use_bias": False}, {"strides": 5}],
)
def test_takes_the_config_and_weights_of_keras(run, rng, name, options):
    inputs = rng.standard_normal((2, 14, 4), np.float32)
    theirs = make(name, keras.layers, **options)
    ours = getattr(diffops.layers, name).from_config(theirs.get_config())
    for layer in theirs, ours:
        layer.build(inputs.shape)
    randomise(theirs, rng)
    ours.set_weights(theirs.get_weights())
    assert ours.get_config() == theirs.get_config()
    actual = run(lambda x: ours(tf.ensure_shape(x, [None, None, 4])), inputs)
    assert_close(actual, theirs(inputs).numpy(), CLOSE)


@pytest.mark.parametrize("name", NEW)
def test_trains_as_keras_does(device, rng, name):
    theirs, ours = (
        keras.Sequential([keras.Input((9, 4)), make(name, x, padding="same", activation="tanh")])
        for x in (keras.layers, diffops.layers)
    )
    x = rng.standard_normal((8, 9, 4))
    assert_trains_alike(theirs, ours, x, rng.standard_normal(theirs(x).shape))


@pytest.mark.parametrize("name", NEW[:2])
@pytest.mark.parametrize("options", [{"strides": 2}, {"dilation_rate": 3}])
def test_causal_padding_is_on_the_left(device, rng, name, options):
    inputs = rng.standard_normal((2, 11, 4), np.float32)
    ours, theirs = make(name, padding="causal", **options), make(name, keras.layers, **options)
    padded = np.pad(inputs, [(0, 0), (3 * options.get("dilation_rate", 1), 0), (0, 0)])
    symbolic, _ = ours(keras.Input((11, 4))), theirs(padded)
    theirs.set_weights(ours.get_weights())
    assert_close(ours(inputs).numpy(), theirs(padded).numpy(), CLOSE)
    assert symbolic.shape[1:] == ours(inputs).shape[1:]
    assert type(ours).from_config(ours.get_config()).padding == "causal"


def test_causal_padding_by_position():
    assert diffops.layers.DepthwiseConv1D(3, 1, "causal").padding == "causal"
    assert diffops.layers.SeparableConv1D(2, 3, 1, "causal").padding == "causal"


WINDOWS = [
    *[
        (name, {"padding": padding, **steps})
        for name in ARGUMENTS
        for padding in ("valid", "same", "causal")[: 2 if name == "Conv1DTranspose" else 3]
        for steps in ({"strides": 3}, {"dilation_rate": 2})
    ],
    ("Conv1DTranspose", {"padding": "same", "strides": 3, "output_padding": 1}),
]


@pytest.mark.parametrize(("name", "options"), WINDOWS, ids=str)
def test_padding_does_not_change_a_masked_model(device, rng, name, options):
    inputs = keras.Input((None, 4))
    hidden = keras.layers.Masking(7.0)(inputs)
    for _ in range(2):
        hidden = make(name, masking=True, activation="tanh", **options)(hidden)
    model = keras.Model(inputs, keras.layers.GlobalAveragePooling1D()(hidden))
    randomise(model, rng)
    lengths, batch = [19, 20, 21, 25], np.full((4, 26, 4), 7, np.float32)
    for row, length in zip(batch, lengths, strict=True):
        row[:length] = rng.standard_normal((length, 4))
    alone = np.concatenate([model(batch[None, i, :n]) for i, n in enumerate(lengths)])
    assert_close(model(batch).numpy(), alone, CLOSE)
    assert_close(tf.function(model, jit_compile=True)(batch).numpy(), alone, CLOSE)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("Conv1D", {"padding": "same", "strides": 2}, [1, 1, 0]),
        ("Conv1D", {"padding": "causal"}, [1, 0, 1, 1, 0]),
        ("DepthwiseConv1D", {"kernel_size": 2}, [0, 0, 1, 0]),
        ("Conv1DTranspose", {"padding": "same", "strides": 2}, [1, 1, 0, 0, 1, 1, 1, 1, 0, 0]),
    ],
)
@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_which_outputs_count(device, name, options, expected, data_format):
    mask = np.array([[1, 0, 1, 1, 0]], bool)
    inputs = np.where(mask[..., None], np.ones((1, 5, 3), np.float32), np.nan)
    layer = make(name, masking=True, data_format=data_format, **options)
    output = layer(inputs.swapaxes(1, 2) if data_format == "channels_first" else inputs, mask=mask)
    assert np.isfinite(output).all()
    assert np.array(layer.compute_mask(inputs, mask)).tolist() == [expected]


def test_a_mask_of_another_length_is_refused():
    with refused(r"`mask` must have shape \[1, 5\], got \[1, 4\]"):
        make("Conv1D", masking=True)(np.ones((1, 5, 3)), mask=np.ones((1, 4), bool))


def masked_stack():
    inputs = keras.Input((None, 4))
    hidden = keras.layers.Masking()(inputs)
    for name in ARGUMENTS:
        hidden = make(name, kernel_size=3, padding="same", masking=True)(hidden)
    return keras.Model([inputs], keras.layers.GlobalAveragePooling1D()(hidden))


def test_fits_under_xla_and_mixed_precision(device, rng, mixed_precision):
    x = rng.standard_normal((64, 10, 4))
    assert_learns(masked_stack(), [x], x.mean(1)[:, [0, 1, 2, 3, 0, 1]], rate=0.02, epochs=30)


@pytest.mark.slow
def test_reloads_in_a_new_process(device, rng, tmp_path):
    x = rng.random((2, 10, 4), np.float32) * (np.arange(10) < 7)[:, None]
    assert_reloads(masked_stack(), [np.float32(x)], tmp_path)


class Trained(diffops.layers.Conv1D):
    def call(self, x, training=None):
        return super().call(x) * (2 if training else 1)


def test_a_mask_may_be_passed_by_position():
    layer = diffops.layers.Conv1D(1, 2, padding="causal", kernel_initializer="ones", masking=True)
    found = layer(tf.ones([1, 3, 1]), tf.constant([[True, False, True]]))
    assert found.numpy().ravel().tolist() == [1, 1, 1]


class Gated(diffops.layers.Conv1D):
    def call(self, inputs, gate, mask=None, training=None):
        return super().call(inputs) * gate * tf.cast(mask, tf.float32)[..., None] * (1 + training)


def test_masking_passes_a_subclass_its_other_arguments(run):
    options = {"padding": "causal", "kernel_initializer": "ones", "masking": True}
    masking, trained, gated = (
        keras.layers.Masking(9),
        Trained(1, 2, **options),
        Gated(1, 2, **options),
    )
    x, inputs = np.float32([[[1], [9], [3]]]), keras.Input((3, 1))
    hidden = keras.layers.Embedding(4, 1, "ones", mask_zero=True)(words := keras.Input((3,)))
    model = keras.Model([inputs, words], [trained(masking(inputs)), gated(hidden, inputs)])

    def train(x, words):
        return model([tf.ensure_shape(x, [1, 3, 1]), tf.ensure_shape(words, [1, 3])], training=True)

    found = run(train, x, np.float32([[1, 0, 1]]))
    np.testing.assert_array_equal(np.squeeze(found), [[2, 2, 6], [2, 0, 6]])
