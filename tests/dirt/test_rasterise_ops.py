"""DIRT's rasterisers."""

import inspect

import numpy as np
import pytest
import tensorflow as tf

import diffops.dirt as dirt
from tests import scenes
from tests.reference import rasterise as reference
from tests.support import assert_all_close, assert_close, refused


def square():
    """A square of 16 pixels around column 32 and row 64, written as a DIRT user writes it."""
    corners = tf.constant([[0, 0], [0, 1], [1, 1], [1, 0]], tf.float32) * 16 - 8 + [32, 64]
    return dirt.rasterise(
        vertices=tf.concat([corners / 64 - 1, tf.zeros([4, 1]), tf.ones([4, 1])], 1),
        faces=[[0, 1, 2], [0, 2, 3]],
        vertex_colors=tf.ones([4, 1]),
        background=tf.zeros([128, 128, 1]),
        height=128,
        width=128,
        channels=1,
    )[:, :, 0]


@pytest.mark.parametrize("mode", ["eager", "function", "session"])
def test_the_square(device, mode):
    if mode == "session":
        with tf.Graph().as_default(), tf.device(device), tf.compat.v1.Session() as session:
            pixels = session.run(square())
    else:
        pixels = (square if mode == "eager" else tf.function(square))()
    expected = np.zeros((128, 128))
    expected[56:72, 24:40] = 1
    np.testing.assert_array_equal(pixels, expected)


def test_the_module_has_dirts_name():
    from diffops.dirt.rasterise_ops import rasterise_batch

    assert rasterise_batch is dirt.rasterise_batch
    assert all(
        getattr(dirt.rasterise_ops, x) is getattr(dirt, x) for x in dirt.rasterise_ops.__all__
    )


def test_arguments_have_dirts_names():
    direct = "background vertices vertex_colors faces height width channels name"
    deferred = (
        "background_attributes vertices vertex_attributes faces shader_fn "
        "shader_additional_inputs name"
    )
    for function, names in [
        (dirt.rasterise, direct),
        (dirt.rasterise_batch, direct),
        (dirt.rasterise_deferred, deferred),
        (dirt.rasterise_batch_deferred, deferred),
    ]:
        assert list(inspect.signature(function).parameters) == names.split()


def test_each_image_of_a_batch_has_its_own_faces(run, rng):
    *floats, faces = scenes.dress(rng, *scenes.soup(rng, 8, 0.5), 12, 15, 5, np.float32)
    faces, grad = np.int32([faces[:4], faces[4:]]), rng.standard_normal(floats[0].shape)
    actual = run.with_gradients(dirt.rasterise_batch, *floats, faces, grad=grad)
    for i in range(2):
        scene = *(x[i : i + 1] for x in floats), faces[i]
        expected = [reference.forward(*scene), *reference.backward(*scene, grad[i : i + 1])]
        assert_all_close([x[i : i + 1] for x in actual], expected, 1e-4)


def lit(scene, gain, offset):
    """The model of the shader sin(gain * attributes) + offset, and the gradients of its sum."""
    attributes = reference.forward(*scene)
    image, slope = np.sin(gain * attributes) + offset, np.cos(gain * attributes)
    shading = lambda x: np.sin(gain * x) + offset, np.ones_like(image)
    to_scene = reference.backward(*scene, gain * slope, shading=shading)
    return [image, *to_scene, (attributes * slope).sum(), np.float64(image.size)]


@pytest.mark.parametrize("batched", [False, True])
def test_deferred_gradients_reach_extra_inputs_and_variables(run, rng, batched):
    scene = scenes.dress(rng, *scenes.blob(6, 1), 20, 24, dtype=np.float32)
    expected, offset, calls = lit(scene, 2.0, 0.5), tf.Variable(0.5), []
    draw = dirt.rasterise_batch_deferred if batched else dirt.rasterise_deferred

    def shader(attributes, gain):
        calls.append(attributes.shape.rank)
        return tf.sin(gain * attributes) + offset

    def both(faces, *floats):
        with tf.GradientTape() as tape:
            tape.watch(floats)
            image = draw(*floats[:3], faces, shader, [floats[3]])
        return [image, *tape.gradient(image, [*floats, offset])]

    faces = np.int32(scene[3])
    arrays = [faces[None], *scene[:3]] if batched else [faces, *(x[0] for x in scene[:3])]
    actual = run(both, *arrays, np.float32(2))
    assert calls == [3 + batched] * 5
    for one, other in zip(actual, expected, strict=True):
        assert_close(np.reshape(one, other.shape), other, 1e-4)


def test_deferred_shading_trains_in_a_session(device, rng):
    scene = scenes.dress(rng, *scenes.blob(6, 1), 20, 24, dtype=np.float32)
    expected = lit(scene, 2.0, 0.5)
    with tf.Graph().as_default(), tf.device(device), tf.compat.v1.Session() as session:
        fed = [tf.compat.v1.placeholder(tf.float32) for _ in range(4)]
        offset = tf.compat.v1.get_variable("offset", initializer=0.5)
        image = dirt.rasterise_batch_deferred(
            *fed[:3], scene[3][None], lambda x, gain: tf.sin(gain * x) + offset, fed[3:]
        )
        session.run(offset.initializer)
        feed = dict(zip(fed, [*scene[:3], 2], strict=True))
        actual = session.run([image, *tf.gradients(image, [*fed, offset])], feed)
    assert_all_close(list(map(np.asarray, actual)), expected, 1e-4)


def test_arrays_become_float32_and_sizes_are_checked(device):
    scene = scenes.rectangles(4, (-1, 1, -1, 1, 1, 0), dtype=np.float64)
    assert dirt.rasterise(*scene, 4, 4, 1).dtype == tf.float32
    with refused(r"`background` must have shape \(5, None, None\), got \(4, 4, 1\)"):
        dirt.rasterise(*scene, height=5)
    with refused(r"`background` must have shape \(None, None, None, None\), got \(4, 4, 1\)"):
        dirt.rasterise_batch(*scene)
    with refused("`vertex_attributes` must have a row for each of the 4 vertices"):
        dirt.rasterise_deferred(*scene[:2], np.ones((5, 1)), scene[3], tf.identity)
