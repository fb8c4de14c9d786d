"""diffops.accelerate."""

import copy
import gc
import warnings
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.layers import Conv1D, Dense

import diffops
from tests.support import TOLERANCES, assert_all_close, assert_close, ops_of, randomise

CLOSE = TOLERANCES["float32"]


class Doubled(Dense):
    def call(self, inputs):
        return 2 * super().call(inputs)


class Block(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense = Dense(4)

    def call(self, inputs):
        return self.dense(inputs)


class Unsaveable(keras.Regularizer):
    def __call__(self, weight):
        return 0.1 * keras.ops.sum(weight**2)


def sequential():
    return keras.Sequential(
        [
            keras.Input((12, 4)),
            Conv1D(6, 3, padding="causal", dilation_rate=2, activation="gelu", name="first"),
            keras.layers.LayerNormalization(name="norm"),
            Conv1D(4, 2, strides=2, groups=2, use_bias=False, name="second"),
            Dense(3, activation="softmax", name="head"),
        ],
        name="chain",
    )


def nested():
    shared = Dense(4, activation="tanh", name="shared")
    inputs = keras.Input((12, 4))
    inner = keras.Model(inputs, shared(inputs) * 2, name="inner")
    inputs = keras.Input((12, 4), name="signal")
    return keras.Model(inputs, sequential()(inner(inner(inputs)) + shared(inputs)), name="outer")


def nested_and_saveable():
    """Keras cannot reload a layer, its own too, that is shared between levels of nesting."""
    shared, inputs = Dense(4, activation="tanh"), keras.Input((12, 4))
    return keras.Model(inputs, sequential()(shared(shared(inputs))))


def layers_of(model):
    found = [layer for layer in model.layers if not isinstance(layer, keras.layers.InputLayer)]
    return found + [x for part in found if isinstance(part, keras.Model) for x in layers_of(part)]


@pytest.fixture
def x(rng):
    return rng.standard_normal((8, 12, 4), np.float32)


@pytest.mark.parametrize("make", [sequential, nested])
def test_outputs_are_the_same_and_the_original_keeps_its_layers(run, make, rng, x):
    model = make()
    randomise(model, rng)
    layers, config, expected = layers_of(model), model.to_json(), model(x).numpy()
    fast = diffops.accelerate(model)
    assert_close(run(lambda x: fast(tf.ensure_shape(x, [None, 12, 4])), x), expected, CLOSE)
    assert [layer.name for layer in layers_of(fast)] == [layer.name for layer in layers]
    assert not {type(layer) for layer in layers_of(fast)} & {Conv1D, Dense}
    assert fast.name == model.name and type(fast) is type(model)
    assert layers_of(model) == layers and model.to_json() == config
    np.testing.assert_array_equal(model(x), expected)


def test_lists_what_it_replaced(capsys):
    fast = diffops.accelerate(nested())
    assert fast.acceleration.replaced == {
        "inner/shared": "InnerProduct",
        "chain/first": "Conv1D",
        "chain/second": "Conv1D",
        "chain/head": "InnerProduct",
    }
    assert "Replaced chain/first with Conv1D\n" in capsys.readouterr().out
    again = diffops.accelerate(fast, verbose=False).acceleration
    assert not again.replaced and not again.left and not capsys.readouterr().out


def test_layers_stay_shared_and_weights_are_the_originals():
    model = nested()
    fast = diffops.accelerate(model)
    assert fast.get_layer("shared") is fast.get_layer("inner").get_layer("shared")
    assert list(map(id, fast.weights)) == list(map(id, model.weights))


def test_frozen_layers_and_weights_stay_frozen_and_can_thaw():
    model = nested()
    chain = model.get_layer("chain")
    chain.trainable = False
    chain.get_layer("norm").trainable = True
    model.get_layer("shared").bias.trainable = False
    flags = [layer.trainable for layer in layers_of(model)]
    trained = list(map(id, model.trainable_weights))
    fast = diffops.accelerate(model)
    for each in model, fast:
        assert [layer.trainable for layer in layers_of(each)] == flags
        assert list(map(id, each.trainable_weights)) == trained
    fast.trainable = False  # TensorFlow ignores an assignment of the present value.
    fast.trainable = True
    assert len(fast.trainable_weights) == len(fast.weights)


@pytest.mark.parametrize("changed", [0, 1, 2])
def test_copies_share_what_a_layer_adapts_or_loads(rng, tmp_path, changed):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Normalization(), Dense(3)])
    fast = diffops.accelerate(model)
    models, (kernel, bias) = [model, fast, diffops.restore(fast)], model.layers[1].get_weights()
    x = rng.normal(3, 5, (64, 4)).astype(np.float32)

    def check(samples):
        expected = (x - samples.mean(0)) / samples.std(0) @ kernel + bias
        assert_all_close([each(x).numpy() for each in models], [expected] * 3, CLOSE)

    models[changed].layers[0].adapt(x)
    check(x)
    model.save_weights(tmp_path / "model.weights.h5")
    models[changed].layers[0].adapt(x[:8])
    check(x[:8])
    models[changed].load_weights(tmp_path / "model.weights.h5")
    check(x)


def test_a_copy_shares_a_vocabulary():
    lookup = keras.layers.IntegerLookup(max_tokens=4, output_mode="one_hot", pad_to_max_tokens=True)
    model = keras.Sequential([keras.Input((1,), dtype="int64"), lookup, Dense(3)])
    fast, words = diffops.accelerate(model), np.array([[7], [7], [3]])
    lookup.adapt(words)
    assert_close(fast(words).numpy(), model.layers[1].kernel.numpy()[[1, 1, 2]], CLOSE)


@pytest.mark.parametrize("changed", [0, 1])
def test_both_models_freeze_and_thaw_together(x, changed):
    norm = keras.layers.BatchNormalization(epsilon=3.0)
    inner = keras.Sequential([keras.Input((12, 4)), Dense(4)])
    model = keras.Sequential([keras.Input((12, 4)), norm, inner])
    model.trainable = False
    models, (kernel, bias) = [model, diffops.accelerate(model)], inner.get_weights()
    models[changed].trainable = True
    assert [len(each.trainable_weights) for each in models] == [4, 4]
    assert all(layer.trainable for each in models for layer in layers_of(each))
    models[changed].trainable = False
    for each in models:
        assert_close(each(x, training=True).numpy(), x / 2 @ kernel + bias, CLOSE)
    assert not norm.moving_mean.numpy().any()


@pytest.mark.parametrize("make", [lambda: Dense(3), lambda: Conv1D(3, 1)])
def test_a_copy_follows_its_original_into_lora(rng, x, tmp_path, make):
    model = keras.Sequential([keras.Input((12, 4)), layer := make()])
    fast, kernel = diffops.accelerate(model), layer.kernel.numpy()
    layer.enable_lora(2)
    layer.lora_kernel_b.assign(rng.standard_normal((2, 3)))
    expected = x @ (kernel + layer.lora_kernel_a.numpy() @ layer.lora_kernel_b.numpy())
    stock = diffops.restore(fast)
    fast.save(tmp_path / "fast.keras")
    for each in fast, stock, keras.saving.load_model(tmp_path / "fast.keras"):
        assert_close(each(x).numpy(), expected, CLOSE)
    for each in fast, stock:
        assert list(map(id, each.trainable_weights)) == list(map(id, model.trainable_weights))


@pytest.mark.parametrize("inputs", [[], [(12, 4)]])
def test_rematerialization_carries_over(x, inputs):
    with keras.RematScope(mode="full"):
        layers = [Conv1D(4, 3), keras.layers.LayerNormalization(), Dense(2)]
    model = keras.Sequential([*map(keras.Input, inputs), *layers])
    fast = diffops.accelerate(model)
    fast(x)
    for layer in fast.layers:
        assert "IdentityN" in ops_of(layer, x)  # It marks the gradient that computes again.


def test_dtype_policies_outlast_the_global_one(device, mixed_precision, x):
    model = keras.Sequential([keras.Input((12, 4)), Conv1D(4, 3), Dense(2, dtype="float64")])
    keras.config.set_dtype_policy("float32")
    fast = diffops.accelerate(model)
    policies = [layer.dtype_policy.name for layer in (fast, *fast.layers)]
    assert policies == [f"mixed_{mixed_precision}"] * 2 + ["float64"]
    assert_close(fast(x).numpy(), model(x).numpy(), 2 * TOLERANCES[mixed_precision])


def test_trains_as_the_original_with_penalties_and_constraints(device, rng, x):
    options = {
        "activation": lambda x: x * keras.ops.tanh(x),
        "kernel_regularizer": Unsaveable(),
        "bias_regularizer": "l2",
        "activity_regularizer": keras.regularizers.L2(1e-3),
        "kernel_constraint": keras.constraints.MaxNorm(0.3),
        "bias_constraint": "non_neg",
    }
    inputs = keras.Input((12, 4))
    model = keras.Model(inputs, Dense(2, **options)(Conv1D(4, 3, **options)(inputs)))
    randomise(model, rng)
    start, y = model.get_weights(), rng.standard_normal((8, 10, 2), np.float32)

    def train(model):
        model.set_weights(start)
        model.compile("sgd", lambda y, found: (y - found) ** 2)
        losses = model.fit(x, y, epochs=3, shuffle=False, verbose=0).history["loss"]
        return [np.array(losses), *model.get_weights()]

    expected = train(model)
    assert expected[0][-1] < expected[0][0]
    assert_all_close(train(diffops.accelerate(model)), expected, CLOSE)


def test_masks_and_structures_of_inputs_and_outputs_survive(device, rng):
    inputs = {"words": keras.Input((5,), dtype="int32", name="words")}
    hidden = Dense(4, name="hidden")(keras.layers.Embedding(9, 4, mask_zero=True)(inputs["words"]))
    model = keras.Model(inputs, {"mean": keras.layers.GlobalAveragePooling1D()(hidden)})
    randomise(model, rng)
    fast, words = diffops.accelerate(model), {"words": np.array([[3, 4, 0, 0, 0]])}
    table, kernel, bias = model.get_weights()
    expected = table[None, 3:5].mean(1) @ kernel + bias
    assert fast.acceleration.replaced == {"hidden": "InnerProduct"}
    assert_close(fast(words)["mean"].numpy(), expected, CLOSE)


@pytest.mark.parametrize("make", [sequential, nested_and_saveable])
def test_saves_and_reloads(device, make, x, tmp_path):
    model = make()
    fast = diffops.accelerate(model)
    fast.save(tmp_path / "fast.keras")
    fast.export(tmp_path / "exported", verbose=False)
    model.save(tmp_path / "original.keras")
    loaded, original = (
        keras.saving.load_model(tmp_path / f"{n}.keras") for n in ("fast", "original")
    )
    assert list(map(type, layers_of(loaded))) == list(map(type, layers_of(fast)))
    assert len(loaded.weights) == len(model.weights)
    exported = tf.saved_model.load(tmp_path / "exported")
    for each in loaded, original, exported.serve:
        assert_close(each(x).numpy(), model(x).numpy(), CLOSE)


def test_an_unbuilt_model_stays_unbuilt(device, x):
    inner = keras.Sequential([Dense(3), keras.layers.Lambda(lambda x: x + 1)])
    model = keras.Sequential([Conv1D(4, 3), keras.layers.LayerNormalization(), inner])
    fast = diffops.accelerate(model)
    assert not fast.built and len(fast.acceleration.replaced) == 2
    output = fast(x).numpy()
    assert not model.built and not model.weights
    model.build(x.shape)
    model.set_weights(fast.get_weights())
    assert_close(output, model(x).numpy(), CLOSE)


def test_leaves_what_it_cannot_replace_exactly(x, capsys):
    left = [
        Doubled(4, name="subclass"),
        Dense(4, lora_rank=2, name="lora"),
        Conv1D(4, 3, name="later_lora"),
        Dense(4, name="bytes"),
        keras.layers.TimeDistributed(Dense(4, name="dense"), name="wrapper"),
    ]
    model = keras.Sequential([keras.Input((12, 4)), *left])
    left[2].enable_lora(2)
    left[3].quantize("int8")
    fast = diffops.accelerate(model)
    assert list(map(type, fast.layers)) == list(map(type, left)) and not fast.acceleration.replaced
    assert fast.acceleration.left == {
        "subclass": "Doubled is a subclass, which may compute otherwise",
        "lora": "it has LoRA",
        "later_lora": "it has LoRA",
        "bytes": "it is quantized to int8",
        "wrapper/dense": "it is inside a TimeDistributed",
    }
    assert "Left lora: it has LoRA\n" in capsys.readouterr().out
    np.testing.assert_array_equal(fast(x), model(x))


def test_warns_of_a_nested_subclassed_model(device, x):
    block = Block(name="block")
    model = keras.Sequential([keras.Input((12, 4)), block, Dense(2, name="head")])
    with pytest.warns(UserWarning, match=r"subclassed model 'block' \(Block\)"):
        fast = diffops.accelerate(model)
    assert fast.layers[0].dense is block.dense and type(block.dense) is Dense
    assert list(fast.acceleration.left) == ["block"]
    assert list(fast.acceleration.replaced) == ["head"]
    assert_close(fast(x).numpy(), model(x).numpy(), CLOSE)


def test_refuses_other_kinds_of_model():
    class OwnTraining(keras.Sequential):
        pass

    for model in Block(), OwnTraining([Dense(2)]):
        with pytest.raises(
            ValueError, match=f"subclassed model {type(model).__name__}. Pass in_place"
        ):
            diffops.accelerate(model)
    with pytest.raises(ValueError, match=r"`model` must be a Sequential or Functional.*got Dense"):
        diffops.accelerate(Dense(2))


def test_an_accelerated_copy_can_be_quantized_on_its_own(x):
    model = sequential()
    expected, fast = model(x).numpy(), diffops.accelerate(copy.deepcopy(model))
    assert not set(map(id, fast.weights)) & set(map(id, model.weights))
    fast.get_layer("head").quantize("int8")
    assert fast.get_layer("head").kernel.dtype == "int8"
    assert_close(fast(x).numpy(), expected, 2 / 127)
    np.testing.assert_array_equal(model(x), expected)


def classifier():
    inputs = keras.Input((12, 4))
    hidden = keras.layers.SeparableConv1D(4, 3, name="conv")(
        keras.layers.DepthwiseConv1D(2)(inputs)
    )
    hidden = keras.layers.Conv1DTranspose(4, 2)(hidden)
    pooled = keras.layers.GlobalAveragePooling1D(name="pool")(hidden)
    return keras.Model(inputs, Dense(2)(Doubled(3)(Dense(3, lora_rank=1)(Dense(3)(pooled)))))


def test_a_part_of_each_model_runs_its_own_layers(x):
    model = classifier()
    fast = diffops.accelerate(model)
    assert len(fast.acceleration.replaced) == 5
    for each in fast, model:
        part = keras.Model(each.input, [each.get_layer("pool").output, each.output])
        assert part.get_layer("conv") is each.get_layer("conv")
        assert_close(part(x)[1].numpy(), model(x).numpy(), CLOSE)


@pytest.mark.parametrize("make", [classifier, nested_and_saveable])
def test_weights_files_cross_both_ways(make, x, tmp_path):
    stock, fast = make(), diffops.accelerate(make())
    for source, target in (stock, fast), (fast, make()):
        source.save_weights(tmp_path / "model.weights.h5")
        target.load_weights(tmp_path / "model.weights.h5")
        assert_close(target(x).numpy(), stock(x).numpy(), CLOSE)


@pytest.mark.parametrize("inside", [False, True])
def test_loads_a_weights_file_with_the_names_of_0_1_0(x, tmp_path, inside):
    """Its `accelerate` gave a model of InnerProduct, beside the Dense that it left."""

    def make(dense):
        return keras.Sequential([keras.Input((12, 4)), dense(4), Dense(4, lora_rank=1), dense(4)])

    old, new = make(diffops.layers.InnerProduct), diffops.accelerate(make(Dense))
    if inside:
        old, new = (keras.Sequential([keras.Input((12, 4)), m, Dense(2)]) for m in (old, new))
    old.save_weights(tmp_path / "model.weights.h5")
    new.load_weights(tmp_path / "model.weights.h5")
    assert_close(new(x).numpy(), old(x).numpy(), CLOSE)


def test_an_original_does_not_keep_its_copies_alive():
    model = keras.Sequential([keras.Input([4]), Dense(2), keras.layers.Dropout(0.5)])
    between = diffops.accelerate(model)
    last, gone = diffops.accelerate(between), weakref.ref(between)
    del between
    gc.collect()
    model.trainable = False
    assert gone() is None and not any(layer.trainable for layer in last.layers)


def test_restore_gives_stock_layers_for_a_copy_of_a_loaded_copy(tmp_path):
    diffops.accelerate(keras.Sequential([keras.Input([4]), Dense(2)])).save(tmp_path / "a.keras")
    again = diffops.accelerate(keras.saving.load_model(tmp_path / "a.keras"))
    assert type(diffops.restore(again).layers[0]) is Dense


def test_restore_gives_stock_layers_on_the_same_weights(x):
    model = nested()
    stock = diffops.restore(diffops.accelerate(model))
    assert list(map(type, layers_of(stock))) == list(map(type, layers_of(model)))
    assert list(map(id, stock.weights)) == list(map(id, model.weights))
    np.testing.assert_array_equal(stock(x), model(x))
    causal = diffops.layers.DepthwiseConv1D(2, padding="causal", name="causal")
    with pytest.warns(UserWarning, match="left 'causal'"):
        diffops.restore(keras.Sequential([keras.Input((12, 4)), causal]))


def test_takes_a_model_that_was_quantized_as_a_whole(x):
    model = keras.Sequential([keras.Input((12, 4)), Conv1D(4, 3, name="c"), Dense(2, name="d")])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That Conv1D cannot be quantized.
        model.quantize("int8")
    fast = diffops.accelerate(model)
    assert list(fast.acceleration.replaced) == ["c"] and list(fast.acceleration.left) == ["d"]
    assert_close(fast(x).numpy(), model(x).numpy(), CLOSE)


def test_sparse_inputs_stay_sparse(rng):
    inputs = keras.Input((4,), sparse=True)
    model = keras.Model(inputs, Dense(2)(inputs))
    fast, x = diffops.accelerate(model), tf.sparse.from_dense(tf.eye(4))
    assert fast.input.sparse
    assert_close(fast(x).numpy(), model.get_weights()[0], CLOSE)
