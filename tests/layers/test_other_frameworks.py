"""Under another Keras backend, and inside a tf-keras model."""

from importlib.util import find_spec

import keras
import pytest

import diffops
from diffops import layers
from tests.support import run_python

USES = {
    "Conv1D": lambda: layers.Conv1D(2, 3),
    "Conv1DTranspose": lambda: layers.Conv1DTranspose(2, 3),
    "DepthwiseConv1D": lambda: layers.DepthwiseConv1D(3),
    "SeparableConv1D": lambda: layers.SeparableConv1D(2, 3),
    "InnerProduct": lambda: layers.InnerProduct(2),
    "DCNv2": lambda: layers.DCNv2(2),
    "DCNv3": layers.DCNv3,
    "DCNv4": layers.DCNv4,
    "DeformableAttention": layers.DeformableAttention,
    "Rasterise": layers.Rasterise,
    "Shade": lambda: layers.Shade(abs, 1, 1),
    "Draw": lambda: layers.Draw(None, 1, 1),
    "accelerate": lambda: diffops.accelerate(None),
}


@pytest.mark.parametrize("name", [*layers.__all__, "accelerate"])
def test_another_backend_is_named(name, monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    with pytest.raises(RuntimeError, match=f"{name} needs Keras's TensorFlow backend, got 'jax'"):
        USES[name]()


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("tf_keras"), reason="tf-keras is not installed")
def test_tf_keras_is_named_and_the_functions_train_there():
    code = """
import diffops, numpy as np, pytest, tensorflow as tf, tf_keras

class Model(tf_keras.Model):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.kernel = layer, self.add_weight("kernel", [3, 1])
    def call(self, x):
        return diffops.inner_product(self.layer(x), self.kernel)

def fit(layer):
    model = Model(layer)
    model.compile(tf_keras.optimizers.SGD(0.1), "mse")
    return model.fit(np.eye(3, dtype="f4"), np.ones((3, 1)), epochs=30, verbose=0).history["loss"]

for use in (
    lambda: fit(diffops.layers.InnerProduct(3)),
    lambda: diffops.layers.InnerProduct(3)(tf_keras.Input([3])),
    lambda: diffops.accelerate(Model(tf.identity)),
):
    with pytest.raises(TypeError, match="is for Keras 3, but is being used with tf-keras"):
        use()
losses = fit(tf.identity)
assert losses[-1] < 0.1 * losses[0] and diffops.layers.InnerProduct(2)(tf.eye(3)).shape == (3, 2)
"""
    run_python("-c", code)
