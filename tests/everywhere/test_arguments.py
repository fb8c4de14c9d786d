"""Eager calls take arrays and variables as they take tensors, and check them each time."""

import gc
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

import diffops
from tests.cases import floats_of, names, output_and_gradients
from tests.support import assert_all_close, refused

KINDS = {
    "array": np.array,
    "variable": tf.Variable,
    "variable of unknown shape": lambda x: tf.Variable(x, shape=[None] * x.ndim),
    "Keras variable": lambda x: keras.Variable(x, dtype=x.dtype.name),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", names(lambda case: not case.is_layer))
def test_each_kind_gives_the_output_of_tensors(built, kind):
    function, arrays = built
    expected = function(*map(tf.constant, arrays))
    actual = function(*map(KINDS[kind], arrays))
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("name", names(lambda case: case.order and not case.is_layer))
def test_watched_variables_that_are_not_trainable_get_gradients(built, tolerance):
    function, arrays = built
    actual = output_and_gradients(function, *(tf.Variable(x, trainable=False) for x in arrays))
    expected = output_and_gradients(function, *map(tf.constant, arrays))
    assert_all_close(actual, [x.numpy() for x in expected], tolerance)


@pytest.mark.parametrize("name", names(lambda case: case.order == 2 and not case.is_layer))
def test_forward_mode_follows_variables(built, tolerance):
    function, arrays = built

    def slope(convert):
        given = list(map(convert, arrays))
        tangents = [tf.cos(x) for x in floats_of(given)]
        with tf.autodiff.ForwardAccumulator(floats_of(given), tangents) as accumulator:
            return accumulator.jvp(function(*given)).numpy()

    assert_all_close([slope(tf.Variable)], [slope(tf.constant)], tolerance)


@pytest.mark.parametrize("kind", [np.ndarray.tolist, np.array, tf.Variable])
def test_values_that_change_are_checked_again(device, kind):
    scene = tf.zeros([2, 2, 1]), tf.ones([3, 4]), tf.ones([3, 1])
    faces, scales = kind(np.int64([[0, 1, 2]])), kind(np.float32([1]))
    diffops.rasterise(*scene, faces)
    diffops.quantized_inner_product([[1]], [[1]], input_scale=1, kernel_scale=scales)
    for given, bad in (faces, [0, 1, 3]), (scales, -1.0):
        if kind is tf.Variable:
            given.assign([bad])
        else:
            given[0] = bad
    with refused("below the number of vertices, 3, got 3. Indices count"):
        diffops.rasterise(*scene, faces)
    with refused("`kernel_scale` must be positive and finite, got -1.0"):
        diffops.quantized_inner_product([[1]], [[1]], input_scale=1, kernel_scale=scales)


@pytest.mark.parametrize("kind", [list, np.array])
def test_level_shapes_that_change_are_read_again(device, kind):
    value = tf.reshape(tf.range(6.0), [1, 6, 1, 1])
    point = tf.constant([[[[[[0.999, 0.001]]]]]]), tf.ones([1, 1, 1, 1, 1])
    levels = kind([[2, 3]])
    assert diffops.deformable_attention(value, levels, *point, sampling="discrete") == 2
    levels[0] = [3, 2]
    assert diffops.deformable_attention(value, levels, *point, sampling="discrete") == 1


def test_a_tensor_that_passed_one_check_can_fail_another(device):
    def multiply(dtype):
        return diffops.quantized_inner_product(
            np.ones([1, 1], dtype), [[1]], input_scale=1, kernel_scale=1, input_zero_point=zero
        )

    zero = tf.constant(200)
    assert multiply(np.uint8) == multiply(np.uint8) == -199
    with refused("`input_zero_point` must be one integer from -128 to 127, got 200"):
        multiply(np.int8)


def test_a_tensor_is_read_back_once_and_is_not_written_into(device, monkeypatch):
    reads, read = [], tf.get_static_value
    monkeypatch.setattr(tf, "get_static_value", lambda x: reads.append(1) or read(x))
    scene, faces = (tf.zeros([2, 2, 1]), tf.ones([3, 4]), tf.ones([3, 1])), tf.constant([[0, 1, 2]])
    for _ in range(3):
        diffops.rasterise(*scene, faces)
    assert len(reads) == 1
    for tensor in faces, diffops.render.look_at([1, 2, 3]):
        assert not [name for name in vars(tensor) if "diffops" in name]


def test_a_new_tensor_is_checked_though_it_has_the_address_of_one_that_passed(device):
    scene = tf.zeros([2, 2, 1]), tf.ones([3, 4]), tf.ones([3, 1])
    for _ in range(20):
        diffops.rasterise(*scene, tf.constant([[0, 1, 2]]))
        with refused("got 3. Indices count"):
            diffops.rasterise(*scene, tf.constant([[0, 1, 3]]))


def test_what_is_remembered_of_tensors_keeps_no_graph_alive():
    with tf.Graph().as_default() as graph:
        vertices = diffops.render.project(tf.ones([3, 3]), diffops.render.look_at([1, 2, 3]))
        diffops.render.fragments(vertices, tf.constant([[0, 1, 2]]), 2, 2)
    reference = weakref.ref(graph)
    del graph, vertices
    gc.collect()
    assert reference() is None


def test_fragments_keep_the_vertices_that_were_drawn(device):
    vertices = tf.Variable(tf.ones([3, 4]))
    found = diffops.render.fragments(vertices, [[0, 1, 2]], 2, 2)
    vertices.assign(tf.zeros([3, 4]))
    np.testing.assert_array_equal(found.vertices, np.ones([3, 4]))


@pytest.mark.parametrize("name", names(lambda case: case.order == 2 and not case.is_layer))
def test_stock_ops_take_variables_too(built, tolerance):
    function, arrays = built
    expected = output_and_gradients(function, *map(tf.constant, arrays))
    with diffops.portable():
        actual = output_and_gradients(function, *map(tf.Variable, arrays))
    assert_all_close(actual, [x.numpy() for x in expected], tolerance)
