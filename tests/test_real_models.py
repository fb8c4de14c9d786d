"""`accelerate(in_place=True)` on keras-hub's models, and on pretrained weights."""

from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

import diffops
from tests import real_models
from tests.support import distance, ops_of

pytestmark = pytest.mark.slow


@pytest.fixture
def hub(request):
    if not request.config.getoption("require_hub"):
        pytest.importorskip("keras_hub", exc_type=ImportError)


def joined(tensors):
    return np.concatenate([np.float64(x).ravel() for x in tensors])


def assert_accelerates(model, inputs, tolerance=1e-4):
    expected = real_models.gradients(model, inputs)
    record = diffops.accelerate(model, in_place=True, verbose=False).acceleration
    for found, wanted in zip(real_models.gradients(model, inputs), expected, strict=True):
        assert distance(joined(found), joined(wanted)) < tolerance
    assert not record.left
    return list(record.replaced.values())


@pytest.mark.parametrize(
    ("make", "products", "convolutions"),
    [
        (partial(real_models.bert, depth=2, width=64), 13, 0),
        (partial(real_models.whisper, depth=2, width=64, frames=60), 32, 2),
        (partial(real_models.moonshine, depth=1, width=64, samples=4000), 16, 3),
    ],
    ids=["bert", "whisper", "moonshine"],
)
def test_every_product_of_a_transformer_is_reached(device, hub, rng, make, products, convolutions):
    model, inputs = make(2)
    kinds = assert_accelerates(model, inputs)
    assert (kinds.count("InnerProduct"), kinds.count("Conv1D")) == (products, convolutions)
    assert device == "gpu" or "Diffops>InnerProduct" in ops_of(model, inputs)


@pytest.mark.parametrize("method", ["default", "discrete"])
def test_dfine_samples_with_our_kernel(device, hub, rng, method):
    model, inputs = real_models.dfine(1, side=64, method=method, depth=1)
    for weight in model.trainable_weights:
        if not np.any(weight):  # Offsets and their weights would not depend on the queries.
            weight.assign(0.05 * rng.standard_normal(weight.shape))
    assert assert_accelerates(model, inputs, 1e-3).count("DeformableAttention") == 1
    assert "Diffops>DeformableAttention" in ops_of(model, inputs)
    assert not any("Diffops" in op for op in ops_of(diffops.restore(model), inputs))


def test_lora_trains_and_the_model_saves_as_stock(device, hub, rng, tmp_path):
    model, inputs = real_models.bert(2, depth=1, width=64)
    diffops.accelerate(model, in_place=True).enable_lora(2)
    found = real_models.gradients(model, inputs)[1]
    expected = real_models.gradients(diffops.restore(model), inputs)[1]
    assert (
        len(found) == len(model.trainable_weights) == 6
        and distance(joined(found), joined(expected)) < 1e-4
    )
    diffops.accelerate(model, in_place=True).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert "diffops" not in loaded.to_json()
    assert distance(*(joined(tf.nest.flatten(x(inputs))) for x in (loaded, model))) < 1e-5


@pytest.mark.network
def test_pretrained_distilbert_in_float32_and_int8(device, hub):
    model, inputs = real_models.distilbert(1, pretrained=True)
    assert len(assert_accelerates(model, inputs)) == 36
    exact = model(inputs).numpy()
    model.quantize("int8")
    assert "Diffops>QuantizedInnerProduct" in ops_of(model, inputs)
    ours, stock = model(inputs).numpy(), diffops.restore(model)(inputs).numpy()
    # A last bit tips an input into the next step, so the two differ as each does from float32.
    assert distance(ours, exact) < 1.2 * distance(stock, exact) < 0.3


@pytest.mark.network
def test_pretrained_wav2vec2(device):
    model, inputs = real_models.wav2vec2(1, pretrained=True, samples=4000)
    assert np.argmax(model(0 * inputs), -1).max() == 0  # Silence is all blanks.
    kinds = assert_accelerates(model, inputs, 1e-3)
    assert (kinds.count("InnerProduct"), kinds.count("Conv1D")) == (74, 8)
