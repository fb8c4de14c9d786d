"""The Rasterise layer."""

import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

import diffops
from tests import scenes
from tests.reference import rasterise as reference
from tests.support import assert_close, assert_learns, assert_reloads, refused


def functional_model():
    """Learns a linear map of the colours."""
    background, vertices, colors = map(keras.Input, [(12, 10, 3), (None, 4), (None, 3)])
    faces = keras.Input((None, 3), dtype="int32")
    mapped = keras.layers.Dense(3)(colors)
    pixels = diffops.layers.Rasterise()([background, vertices, mapped, faces])
    return keras.Model([background, vertices, colors, faces], pixels)


def examples(rng):
    *floats, faces = scenes.dress(rng, *scenes.soup(rng, 5, 0.8, batch=8), 12, 10, dtype=np.float32)
    return [*floats, np.int32([faces] * 8)], np.float32(reference.forward(*floats, faces))


def test_gradients_match_finite_differences(run, rng):
    layer = diffops.layers.Rasterise()
    background, vertices, colors, faces = scenes.dress(rng, *scenes.soup(rng, 3, 0.8), 4, 5, 2)
    run.check_gradients(lambda b, c: layer([b, vertices, c, faces]), background, colors)
    background, vertices, colors, faces = scenes.dress(rng, *scenes.sheet(rng, 2), 14, 12, 1)
    run.check_gradients(lambda v: layer([background, v, colors, faces]), vertices)


def assert_fits(rng, jit_compile):
    model = functional_model()
    assert model.output.shape == (None, 12, 10, 3) and model.output.dtype == "float32"
    x, y = examples(rng)
    assert_learns(
        model, x, y, rate=0.1, share=0.03, jit_compile=jit_compile, batch_size=4, epochs=40
    )


@pytest.mark.parametrize("jit_compile", [False, True])
def test_fits(device, rng, jit_compile):
    assert_fits(rng, jit_compile)


def test_fits_in_mixed_precision(device, rng, mixed_precision):
    assert_fits(rng, jit_compile=True)


@pytest.mark.parametrize("autocast", [False, True])
def test_vertices_stay_float32_or_the_layer_warns_once(device, rng, mixed_precision, autocast):
    class Outer(keras.layers.Layer):
        def __init__(self):
            super().__init__(autocast=autocast)
            self.inner = diffops.layers.Rasterise()

        def call(self, inputs):
            return self.inner(inputs)

    inputs, expected = examples(rng)
    layer = Outer()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        pixels, _ = layer(inputs), layer(inputs)
    assert sum("autocast=False" in str(w.message) for w in caught) == autocast
    if not autocast:
        assert_close(pixels.numpy(), expected, 1e-5)


@pytest.mark.slow
def test_reloads_in_a_new_process(device, rng, tmp_path):
    assert_reloads(functional_model(), examples(rng)[0], tmp_path)


def test_a_constant_mesh_serves_the_whole_batch(device, rng, tmp_path):
    background, vertices, colors, faces = scenes.rectangles(4, (-1, 0, -1, 1, 1, 0))
    moving = keras.Input((4, 4))
    constants = [tf.constant(x) for x in (background, colors, faces)]
    pixels = diffops.layers.Rasterise()([constants[0], moving, *constants[1:]])
    keras.Model(moving, pixels).save(tmp_path / "model.keras")
    model = keras.models.load_model(tmp_path / "model.keras")
    drawn = model(np.float32([vertices, vertices + np.array([1, 0, 0, 0])])).numpy()
    assert drawn[:, 0, :, 0].tolist() == [[1, 1, 0, 0], [0, 0, 1, 1]]


def test_bad_inputs_are_refused_when_the_model_is_made():
    layer = diffops.layers.Rasterise()
    with refused("`inputs` must be a list .* got 2 items"):
        layer([keras.Input((4, 4, 3)), keras.Input((3, 4))])
    with refused("`vertices` must have shape"):
        layer([keras.Input(shape) for shape in [(4, 4, 3), (3, 3), (3, 3), (1, 3)]])
