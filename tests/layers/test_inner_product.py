"""layers.InnerProduct against keras.layers.Dense, in floating point and in int8."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.src.saving.serialization_lib import ObjectSharingScope

import diffops
from diffops.layers import InnerProduct
from tests.reference import products as reference
from tests.support import (
    assert_all_close,
    assert_close,
    assert_learns,
    assert_reloads,
    assert_trains_alike,
    check_layer_gradients,
    randomise,
    refused,
)


def make_model(dense, **options):
    inputs = keras.Input((None, 24))
    return keras.Model(
        [inputs], dense(3, use_bias=False, **options)(dense(40, "gelu", **options)(inputs))
    )


def quantized(rng, depth=24, **options):
    """Returns a layer in int8, and its weights as it now stands for them."""
    layer = InnerProduct(10, **options)
    layer.build((None, depth))
    randomise(layer, rng)
    layer.quantize("int8")
    return layer, layer.kernel.numpy() / layer.kernel_scale.numpy(), layer.bias.numpy()


@pytest.mark.parametrize("activation", [None, "relu", "swish", "sigmoid", "softmax"])
def test_takes_the_config_and_weights_of_dense(run, rng, activation):
    inputs = rng.standard_normal((2, 5, 4), np.float32)
    theirs = keras.layers.Dense(6, activation)
    theirs.build(inputs.shape)
    randomise(theirs, rng)
    ours = InnerProduct.from_config(theirs.get_config())
    assert ours.get_config() == theirs.get_config()
    ours.build(inputs.shape)
    ours.set_weights(theirs.get_weights())
    actual = run(lambda x: ours(tf.ensure_shape(x, [None, None, 4])), inputs)
    assert_close(actual, theirs(inputs).numpy(), 2e-5)


def test_trains_as_dense_does_with_regularisers_and_constraints(device, rng):
    options = {
        "kernel_regularizer": keras.regularizers.L2(0.1),
        "activity_regularizer": "l2",
        "kernel_constraint": keras.constraints.MaxNorm(0.3),
        "bias_constraint": "non_neg",
    }
    x, y = rng.standard_normal((16, 2, 24)), rng.standard_normal((16, 2, 3))
    theirs, ours = (make_model(layer, **options) for layer in (keras.layers.Dense, InnerProduct))
    assert_trains_alike(theirs, ours, [x], y)


def test_a_saturated_sigmoid_keeps_its_cross_entropy(device):
    layer = InnerProduct(1, "sigmoid", kernel_initializer="ones")
    assert keras.losses.binary_crossentropy(tf.zeros([1, 1]), layer(tf.fill([1, 1], 50.0))) == 50


def test_takes_integer_sparse_and_ragged_inputs_and_passes_masks_on(device, rng):
    layer, inputs = InnerProduct(3), rng.integers(0, 3, (4, 5))
    expected = layer(np.float32(inputs)).numpy()
    assert_close(layer(inputs).numpy(), expected, 1e-6)
    assert_close(layer(tf.sparse.from_dense(np.float32(inputs))).numpy(), expected, 1e-6)
    ragged = layer(tf.RaggedTensor.from_row_lengths(np.float32(inputs), [1, 3]))
    assert_close(ragged.flat_values.numpy(), expected, 1e-6)
    masked = InnerProduct(3)(keras.layers.Embedding(3, 2, mask_zero=True)(inputs))
    np.testing.assert_array_equal(masked._keras_mask, inputs != 0)


@pytest.mark.parametrize("order", [1, 2])
def test_finite_differences(eager, rng, order):
    layer = InnerProduct(3, "silu", dtype="float64")
    layer.build((2, 4))
    randomise(layer, rng)
    check_layer_gradients(eager, layer, rng.standard_normal((2, 4)), order=order)


def test_fits_under_xla_and_mixed_precision(device, rng, mixed_precision):
    model, x = make_model(InnerProduct), rng.standard_normal((64, 4, 24))
    assert_learns(model, [x], x[..., :3], rate=0.02, epochs=20)
    assert model([x]).dtype == mixed_precision


@pytest.mark.parametrize("depth", [24, 7, 130])
def test_quantized_scales_each_row_on_its_own(run, rng, depth):
    layer, kernel, bias = quantized(rng, depth, activation="relu")
    inputs = (
        rng.standard_normal((2, 40, depth), np.float32)
        * np.geomspace(1e-3, 1e3, 40, dtype="f")[:, None]
    )
    inputs[0, 0] = 0
    steps = np.maximum(np.abs(inputs).max(-1, keepdims=True) / np.float32(127), np.float32(1e-30))
    expected = reference.inner_product(
        np.rint(inputs * (1 / steps)) * steps, kernel, bias, activation="relu"
    )
    actual = run(lambda x: layer(tf.ensure_shape(x, [None, None, depth])), inputs)
    np.testing.assert_allclose(actual / (1 + steps), expected / (1 + steps), atol=1e-3)


def test_a_quantized_model_agrees_with_float_and_with_dense(device, rng):
    ours, theirs = make_model(InnerProduct), make_model(keras.layers.Dense)
    theirs.set_weights(ours.get_weights())
    inputs = [rng.standard_normal((4, 9, 24), np.float32)]
    before = ours.predict(inputs, verbose=0)
    ours.quantize("int8")
    with tf.device("cpu"):
        theirs.quantize("int8")
        expected = theirs(inputs).numpy()
    after = ours.predict(inputs, verbose=0)
    assert [layer.kernel.dtype for layer in ours.layers[1:]] == ["int8", "int8"]
    np.testing.assert_array_equal(ours.layers[1].kernel, theirs.layers[1].kernel)
    assert 0 < np.abs(after - before).max() < 0.05
    assert_close(after, expected, 5e-3)


def test_calibration_fixes_the_range_even_in_a_traced_function(device, rng):
    layer, kernel, bias = quantized(rng)
    inputs = rng.uniform(-3, 6, (70, 24)).astype(np.float32)
    function = tf.function(layer)
    by_row = function(inputs).numpy()
    layer.calibrate([[-1.0, 0.3], [4.1, 2]])
    rounded = np.rint(np.clip(np.float64(inputs), -1, 4.1) / 0.02) * 0.02
    assert_close(function(inputs).numpy(), reference.inner_product(rounded, kernel, bias), 1e-5)
    layer.calibrate(None)
    np.testing.assert_array_equal(function(inputs), by_row)


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize("spike", [np.nan, np.inf])
def test_a_quantized_row_that_is_not_finite_gives_nan(eager, rng, spike, calibrated):
    layer, _, _ = quantized(rng, activation="relu")
    inputs = rng.standard_normal((3, 24), np.float32)
    layer.calibrate(inputs if calibrated else None)
    inputs[1, 5] = spike
    assert np.isnan(eager(layer, inputs)).mean(1).tolist() == [0, 1, 0]


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "float64"])
def test_quantized_keeps_its_compute_type(device, rng, policy):
    layer, kernel, bias = quantized(rng, dtype=policy)
    inputs = rng.standard_normal((5, 24))
    output = layer(inputs)
    assert output.dtype == layer.compute_dtype and layer(inputs[:0]).shape == (0, 10)
    assert_close(output.numpy(), reference.inner_product(inputs, kernel, bias), 0.02)


@pytest.mark.slow
@pytest.mark.parametrize("state", ["float", "quantized", "calibrated"])
def test_reloads_in_a_new_process(device, rng, tmp_path, state):
    model, inputs = make_model(InnerProduct), rng.standard_normal((2, 3, 24), np.float32)
    if state != "float":
        model.quantize("int8")
    if state == "calibrated":
        model.layers[1].calibrate(inputs / 2)
    assert_reloads(model, [inputs], tmp_path)


needs_configs = pytest.mark.skipif(
    not hasattr(keras.quantizers, "Int8QuantizationConfig"), reason="needs Keras 3.13"
)


@needs_configs
def test_a_config_with_quantizers_of_its_own_is_refused():
    layer = InnerProduct(4)
    layer.build((None, 4))
    with pytest.raises(NotImplementedError, match="no quantizers of its own"):
        layer.quantize(config=keras.quantizers.Int8QuantizationConfig(activation_quantizer=None))


@needs_configs
def test_a_default_config_is_accepted_when_keras_has_seen_its_address():
    config = keras.quantizers.Int8QuantizationConfig()
    with ObjectSharingScope():  # As while a model loads.
        config.get_config()
        layer = InnerProduct(3)
        layer.build((None, 8))
        layer.quantize(config=config)
    assert layer.quantization_mode == "int8"


@pytest.mark.parametrize("depth", [16, 140_000])
@pytest.mark.parametrize("activation", [None, "relu", "gelu"])
def test_a_quantized_layer_has_the_gradients_of_dense_at_any_depth(run, rng, depth, activation):
    ours, theirs = InnerProduct(3, activation), keras.layers.Dense(3, activation)
    x, grad = rng.standard_normal((4, depth), np.float32), rng.standard_normal((4, 3))
    weights = rng.standard_normal((depth, 3)) / depth**0.5, rng.standard_normal(3)
    results = []
    for layer in ours, theirs:
        layer.build(x.shape)
        layer.set_weights(weights)
        layer.quantize("int8")

        def call(x, bias, layer=layer):
            with keras.StatelessScope([(layer.bias, tf.ensure_shape(bias, [3]))]):
                return layer(tf.ensure_shape(x, [None, depth]))

        results.append(run.with_gradients(call, x, np.float32(weights[1]), grad=grad))
    assert_all_close(*results, 1e-3)  # A last bit may tip an input into the next step.


def test_a_quantized_layer_takes_sparse_and_ragged_inputs(device, rng):
    x, layer = rng.standard_normal((5, 6), np.float32).clip(0), InnerProduct(3)
    layer.build(x.shape)
    layer.quantize("int8")
    ragged = layer(tf.RaggedTensor.from_row_lengths(x, [2, 3]))
    for found in layer(tf.sparse.from_dense(x)), ragged.flat_values:
        np.testing.assert_array_equal(found, layer(x))


def test_quantized_weights_files_cross_to_and_from_dense(rng, tmp_path):
    stock, other = (keras.Sequential([keras.Input([6]), keras.layers.Dense(3)]) for _ in range(2))
    fast, x = diffops.accelerate(keras.models.clone_model(stock)), rng.standard_normal((4, 6))
    for model in stock, fast, other:
        model.quantize("int8")
    for source, target in (stock, fast), (fast, other):
        source.save_weights(tmp_path / "model.weights.h5")
        target.load_weights(tmp_path / "model.weights.h5")
        assert_close(target(x).numpy(), stock(x).numpy(), 2e-5)


def test_refuses_lora_other_modes_and_bad_calibration(rng):
    with refused("`lora_rank` is not supported"):
        InnerProduct(4, lora_rank=2)
    layer = InnerProduct(4)
    layer.build((None, 4))
    with refused("`enable_lora` is not supported"):
        layer.enable_lora(2)
    with pytest.raises(NotImplementedError, match="must be 'int8', got 'int4'"):
        layer.quantize("int4")
    with refused("needs a quantized layer"):
        layer.calibrate([1.0])
    layer.quantize("int8")
    with refused("already quantized"):
        layer.quantize("int8")
    for samples in [], [0.0], [1, np.nan]:
        with refused("`samples` must be finite and not all zero"):
            layer.calibrate(samples)
