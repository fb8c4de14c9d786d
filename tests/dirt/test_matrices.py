import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.spatial.transform import Rotation

from diffops.dirt import matrices
from tests.support import TOLERANCES, assert_all_close, assert_close, run_in_session

SINGLE, DOUBLE = TOLERANCES["float32"], TOLERANCES["float64"]


def chain(turn, shift, factors, linear, near):
    return matrices.compose(
        matrices.rodrigues(turn),
        matrices.translation(shift),
        matrices.scale(factors),
        matrices.pad_3x3_to_4x4(linear),
        matrices.perspective_projection(near, 9, 0.5, 0.75),
    )


def chain_case(rng):
    """The arguments of `chain`, whose batch is [2, 3], and its result."""
    turn, shift, factors, linear = map(rng.standard_normal, [(2, 1, 3), (3, 3), 3, (3, 3)])
    near = np.array([1.0, 2.0, 3.0])
    expected = np.zeros([2, 3, 4, 4])
    for i, j, row in np.ndindex(2, 3, 4):
        *point, w = np.eye(4)[row]
        turned = Rotation.from_rotvec(-turn[i, 0]).apply(point)
        x, y, z = (turned + w * shift[j]) * factors @ linear
        n = near[j]
        expected[i, j, row] = x * n / 0.5, y * n / 0.375, (z * (9 + n) + 18 * n * w) / (n - 9), -z
    return [turn, shift, factors, linear, near], expected


def test_signatures():
    assert {
        x: list(inspect.signature(getattr(matrices, x)).parameters) for x in matrices.__all__
    } == {
        "compose": ["matrices"],
        "pad_3x3_to_4x4": ["matrix", "name"],
        "perspective_projection": ["near", "far", "right", "aspect", "name"],
        "rodrigues": ["vectors", "name", "three_by_three"],
        "scale": ["x", "name"],
        "translation": ["x", "name"],
    }


def test_chain(run, rng):
    arrays, expected = chain_case(rng)
    assert_close(run(chain, *map(np.float32, arrays)), expected, SINGLE)


@pytest.mark.parametrize("known", [True, False])
def test_chain_in_a_session(device, rng, known):
    arrays, expected = chain_case(rng)
    assert_close(run_in_session(device, chain, arrays, known), expected, DOUBLE)


def test_chain_gradients(eager, rng):
    arrays, _ = chain_case(rng)
    weights = rng.standard_normal([2, 3, 4, 4])
    eager.check_gradients(lambda *x: tf.reduce_sum(chain(*x) * weights), *arrays)


def test_lists_and_arrays_give_float32(device, rng):
    arrays, expected = chain_case(rng)
    for result in chain(*arrays), tf.function(lambda: chain(*[x.tolist() for x in arrays]))():
        assert result.dtype == tf.float32
        assert_close(result.numpy(), expected, SINGLE)


@pytest.mark.parametrize("variable", [tf.Variable, keras.Variable])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_variables_alone_and_in_lists(device, variable, dtype):
    shift, depth = (variable(np.array(x, dtype), dtype=dtype) for x in ([1, 2, 3], 4))
    with tf.GradientTape() as tape:
        result = matrices.compose(matrices.translation(shift), matrices.scale([1, 2.0, depth]))[3]
    assert result.dtype == dtype and result.numpy().tolist() == [1, 4, 12, 1]
    assert [x.numpy().tolist() for x in tape.gradient(result, [shift, depth])] == [[1, 2, 4], 3]


@pytest.mark.parametrize("size", [0, 1e-9, 1e-4, 1, 10])
def test_rodrigues_is_scipys_matrix(eager, rng, size):
    vectors = size * rng.standard_normal([8, 3])
    expected = Rotation.from_rotvec(vectors).as_matrix()
    assert_close(eager(matrices.rodrigues, vectors, three_by_three=True), expected, DOUBLE)


def test_rodrigues_turns_rows_backwards(eager):
    rotation = eager(matrices.rodrigues, np.array([0, 0, np.pi / 2]))
    assert_close([1, 0, 0, 1] @ rotation, np.array([0, -1, 0, 1]), DOUBLE)


def test_rodrigues_at_zero(run, rng):
    # The second vector is zero once 1e-12 has been added.
    vectors, grad = np.float32([[0] * 3, [-1e-12] * 3]), rng.standard_normal([2, 4, 4])
    rotation, gradient = run.with_gradients(matrices.rodrigues, vectors, grad=grad)
    skew = grad[0] - grad[0].T
    expected = [np.stack([np.eye(4)] * 2), skew[[2, 0, 1], [1, 2, 0]]]
    assert_all_close([rotation, gradient[0]], expected, SINGLE)
    np.testing.assert_allclose(rotation[0, 1, 0], 1e-12, rtol=SINGLE)
    assert np.isfinite(gradient).all()


def test_aspect_is_height_over_width(device):
    projection = matrices.perspective_projection(near=2, far=10, right=1, aspect=0.25).numpy()
    corners = [[1, 0.25, -2, 1], [-5, -1.25, -10, 1]] @ projection
    assert_close(corners / corners[:, 3:], np.array([[1, 1, -1, 1], [-1, -1, 1, 1]]), SINGLE)


def test_compose_of_none_of_one_and_of_3x3(eager, rng):
    first, second = rng.standard_normal([2, 3, 3])
    np.testing.assert_array_equal(matrices.compose(), np.eye(4, dtype="float32"), strict=True)
    np.testing.assert_array_equal(eager(matrices.compose, first), first)
    assert_close(eager(matrices.compose, first, second), first @ second, DOUBLE)


def test_compose_is_not_rounded_to_tf32(run, rng, tf32):
    first, second = np.float32(rng.standard_normal([2, 512, 4, 4]))
    assert_close(run(matrices.compose, first, second), np.float64(first) @ second, SINGLE)


def test_name():
    with tf.Graph().as_default():
        assert matrices.rodrigues([1, 2, 3], "turn").name.startswith("turn/")


@pytest.mark.parametrize(
    ("function", "shapes", "message"),
    [
        ("rodrigues", [(4,)], r"`vectors` must have shape \[..., 3\], got \(4,\)"),
        ("translation", [(3, 1)], r"`x` must have shape \[..., 3\], got \(3, 1\)"),
        ("scale", [()], r"`x` must have shape \[..., 3\], got \(\)"),
        ("pad_3x3_to_4x4", [(4, 4)], r"`matrix` must have shape \[..., 3, 3\], got \(4, 4\)"),
        ("perspective_projection", [2, (), 3, ()], r"`right` .* `near`'s \[2\], got \[3\]"),
        ("compose", [(4, 4), (1, 4)], r"`matrices\[1\]` .* \[..., 4, N\], got \(1, 4\)"),
        ("compose", [(2, 4, 4), (3, 4, 4)], r"`matrices\[1\]` must have batch .*, got \[3\]"),
    ],
)
def test_wrong_shapes(function, shapes, message):
    with pytest.raises(ValueError, match=message):
        getattr(matrices, function)(*map(np.ones, shapes))
