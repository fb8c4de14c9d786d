"""`accelerate(in_place=True)` and `restore`."""

import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import diffops
from diffops._acceleration import choice
from tests.real_models import gradients
from tests.support import TOLERANCES, assert_all_close, assert_close, ops_of, randomise

CLOSE = TOLERANCES["float32"]


@pytest.fixture
def everywhere(monkeypatch):
    """Our kernels run also where stock is as fast."""
    monkeypatch.setattr(choice, "_on_gpu", lambda inputs: False)
    monkeypatch.setattr(choice, "is_compiling", lambda: False)
    monkeypatch.setattr(choice, "_cpu_multiplies_bfloat16", lambda: False)


@keras.saving.register_keras_serializable(package="tests")
class Speech(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.stages = [
            layers.Conv1D(8, 3, padding="causal", activation="gelu", name="conv"),
            layers.DepthwiseConv1D(3, 2, "same", 2, activation="relu", name="depthwise"),
            layers.SeparableConv1D(8, 2, dilation_rate=2, name="separable"),
            layers.Conv1DTranspose(8, 4, 2, "same", activation="tanh", name="transposed"),
            layers.TimeDistributed(layers.Dense(8, name="dense"), name="each"),
        ]
        self.attention = layers.MultiHeadAttention(2, 4, name="attention")

    def call(self, x):
        for stage in self.stages:
            x = stage(x)
        return self.attention(x, x)


@pytest.fixture
def x(rng):
    return rng.standard_normal((4, 12, 4), np.float32)


@pytest.fixture
def model(rng, x):
    model = Speech()
    model(x)
    randomise(model, rng)
    return model


def results(model, x):
    return [tensor.numpy() for part in gradients(model, x) for tensor in part]


def test_reaches_every_layer_and_restore_undoes_it(device, everywhere, model, x):
    expected, before = results(model, x), ops_of(model, x)
    assert diffops.accelerate(model, in_place=True) is model
    parts = [f"attention/{name}" for name in ("query", "key", "value", "attention_output")]
    assert model.acceleration.replaced == {
        "conv": "Conv1D",
        "depthwise": "DepthwiseConv1D",
        "separable": "SeparableConv1D",
        "transposed": "Conv1DTranspose",
        **dict.fromkeys(["each/dense", *parts], "InnerProduct"),
    }
    assert not ops_of(model, x) & {"Conv2D", "Conv2DBackpropInput", "DepthwiseConv2dNative"}
    assert_all_close(results(model, x), expected, CLOSE, terms=1e-2)
    with diffops.portable():
        assert ops_of(model, x) == before
    diffops.accelerate(model, in_place=True)
    assert diffops.restore(model) is model and ops_of(model, x) == before
    assert not hasattr(model, "acceleration")


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_compiled_model_trains_on_as_before(device, model, x, jit_compile, caplog):
    start, y = model.get_weights(), np.ones((4, 8, 8))
    model.compile("sgd", "mse", jit_compile=jit_compile)
    model.fit(x, y, verbose=0)
    expected, function = model.get_weights(), model.train_function
    model.set_weights(start)
    diffops.accelerate(model, in_place=True).fit(x, y, verbose=0)
    assert model.train_function is not function and "AutoGraph" not in caplog.text
    assert_all_close(model.get_weights(), expected, CLOSE)


def test_under_mixed_precision(device, everywhere, mixed_precision, x):
    model = Speech()
    expected = model(x).numpy()
    found = diffops.accelerate(model, in_place=True)(x).numpy()
    assert found.dtype == expected.dtype and "Diffops>InnerProduct" in ops_of(model, x)
    assert_close(found, np.float64(expected), 8 * TOLERANCES[mixed_precision])


def test_saves_as_a_stock_model(device, model, x, tmp_path):
    expected = model(x).numpy()
    diffops.accelerate(model, in_place=True).save(tmp_path / "model.keras")
    with zipfile.ZipFile(tmp_path / "model.keras") as archive:
        assert b"diffops" not in archive.read("config.json")
    model.save_weights(tmp_path / "model.weights.h5")
    stock = Speech()
    stock(x)
    stock.load_weights(tmp_path / "model.weights.h5")
    for each in stock, keras.saving.load_model(tmp_path / "model.keras"):
        assert_close(each(x).numpy(), expected, CLOSE)


def test_a_part_of_the_model_is_accelerated(everywhere, x):
    inputs = keras.Input((12, 4))
    model = keras.Model(inputs, layers.Dense(2)(layers.Conv1D(3, 3, name="conv")(inputs)))
    diffops.accelerate(model, in_place=True)
    assert "Diffops>Conv1D" in ops_of(keras.Model(model.input, model.get_layer("conv").output), x)


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize(
    ("equation", "shape", "bias_axes"),
    [
        (None, None, None),
        ("abc,cde->abde", (None, 3, 5), "de"),
        ("abc,cde->abde", (None, 3, 5), "d"),
        ("abc,bcd->ad", (5,), "d"),
        ("abc,cd->abd", (None, 5), None),
        ("abc,cd->abd", (12, 5), "bd"),
    ],
)
def test_products_with_lora_and_int8(
    device, everywhere, rng, x, equation, shape, bias_axes, lora, quantized
):
    layer = layers.Dense(5, "gelu")
    if equation:
        layer = layers.EinsumDense(
            equation, shape, "softmax" if bias_axes == "de" else "relu", bias_axes
        )
    layer.build(x.shape)
    randomise(layer, rng)
    diffops.accelerate(layer, in_place=True)
    if quantized:
        layer.quantize("int8")
    if lora:
        layer.enable_lora(2)
        layer.lora_kernel_b.assign(rng.standard_normal(layer.lora_kernel_b.shape))

    def both():
        with tf.GradientTape() as tape:
            tape.watch(inputs := tf.constant(x))
            output = tf.sin(layer(inputs))
        return [output, *tape.gradient(output, [inputs, *layer.trainable_weights])]

    found, ops = both(), ops_of(layer, x)
    assert f"Diffops>{'Quantized' * quantized}InnerProduct" in ops
    diffops.restore(layer)
    assert_all_close([y.numpy() for y in found], [y.numpy() for y in both()], CLOSE)


def test_a_transposed_kernel(device, everywhere, rng, x):
    layer = layers.EinsumDense("...c,dec->...de", (3, 5), bias_axes="de")
    expected = layer(x).numpy()
    assert_close(diffops.accelerate(layer, in_place=True)(x).numpy(), expected, CLOSE)
    assert "Diffops>InnerProduct" in ops_of(layer, x)


class Doubled(layers.Dense):
    def call(self, inputs):
        return 2 * super().call(inputs)


class Renamed(layers.Dense):
    pass


def test_lists_what_it_leaves(x):
    parts = [
        Doubled(4, name="doubled"),
        Renamed(4, name="renamed"),
        layers.EinsumDense("abc,bcd->abd", (12, 4), name="local"),
        layers.Dense(4, name="nibbles"),
    ]
    model = keras.Sequential([keras.Input((12, 4)), *parts])
    parts[3].quantize("int4")
    expected = model(x).numpy()
    record = diffops.accelerate(model, in_place=True).acceleration
    assert list(record.replaced) == ["renamed"]
    assert record.left == {
        "doubled": "Doubled is a subclass, which may compute otherwise",
        "local": "its equation abc,bcd->abd is no plain product",
        "nibbles": "it is quantized to int4",
    }
    assert_close(model(x).numpy(), expected, 1e-2)
    unbuilt = diffops.accelerate(Speech(), in_place=True).acceleration
    assert len(unbuilt.replaced) == 5 and "not built" in unbuilt.left["attention"]


def test_a_layer_whose_call_was_replaced_keeps_it(x):
    layer = layers.Dense(4, name="dense")
    layer.call = lambda inputs, training=None: 2 * inputs
    record = diffops.accelerate(layer, in_place=True).acceleration
    assert record.left == {"dense": "its `call` has been replaced"}
    np.testing.assert_array_equal(layer(x), 2 * x)


def test_the_users_diffops_layers_stay_and_are_not_listed(everywhere, x):
    own = [diffops.layers.InnerProduct(4), layers.Reshape((3, 4, 4)), diffops.layers.DCNv4(2)]
    model = keras.Sequential([keras.Input((12, 4)), layers.Conv1D(4, 1, name="conv"), *own])
    before = ops_of(model, x)
    record = diffops.accelerate(model, in_place=True).acceleration
    assert list(record.replaced) == ["conv"] and not record.left and ops_of(model, x) != before
    assert diffops.restore(model) is model and ops_of(model, x) == before
    assert model.layers[1:] == own and not hasattr(model, "acceleration")


def test_sparse_inputs_go_to_keras(everywhere):
    layer = layers.Dense(2)
    layer.build((None, 4))
    output = diffops.accelerate(layer, in_place=True)(tf.sparse.from_dense(tf.eye(4)))
    assert_close(output.numpy(), layer.get_weights()[0], CLOSE)


def test_products_under_xla_are_left_to_it(x):
    layer = diffops.accelerate(layers.Dense(2), in_place=True)
    layer.build(x.shape)
    graph = tf.function(layer, jit_compile=True).get_concrete_function(tf.constant(x)).graph
    assert not any("Diffops" in op.type for op in graph.get_operations())


def test_a_build_for_the_cpu_alone_leaves_a_gpus_model_to_keras(monkeypatch, model, x):
    monkeypatch.setitem(choice.BUILD_INFO, "cuda_archs", [])
    monkeypatch.setattr(choice, "_gpu_generation", lambda: 9)
    assert ops_of(model, x) == ops_of(diffops.accelerate(model, in_place=True), x)
