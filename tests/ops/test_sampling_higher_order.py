"""Second-order and forward-mode derivatives of deformable attention and DCNv4."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import diffops
from tests.reference import sampling as reference
from tests.support import TOLERANCES, assert_all_close, assert_close, gradients_of

LEVELS = [(3, 5), (2, 3)]
WINDOW = {
    "kernel_size": (3, 2),
    "strides": (2, 1),
    "padding": (1, 0),
    "dilation_rate": (1, 2),
    "offset_scale": 1.5,
    "remove_center": True,
}
# The shapes of the values and of the weights, and the options.
CASES = {
    "attention": ((2, 21, 2, 2), (2, 2, 2, 2, 2), {}),
    "softmax": ((1, 21, 2, 2), (1, 2, 2, 3), {"softmax": True, "points_per_level": [1, 2]}),
    "discrete": ((1, 21, 2, 2), (1, 2, 2, 2, 2), {"softmax": True, "sampling": "discrete"}),
    "dcn": ((2, 3, 4, 4), (2, 2, 2, 2, 5), WINDOW),
}


def problem(rng, case, shapes=None):
    """Returns the op, its NumPy model, and their three floating-point arguments."""
    values, weights, options = CASES[case]
    values, weights = shapes or (values, weights)
    arrays = [
        rng.standard_normal(values),
        rng.uniform(-0.2, 1.2, (*weights, 2)),
        rng.standard_normal(weights),
    ]

    def bind(module):
        if case == "dcn":
            return partial(module.deformable_conv2d, **options)
        return lambda value, *points, **more: module.deformable_attention(
            value, LEVELS, *points, **options, **more
        )

    return bind(diffops), bind(reference), arrays


def like(rng, arrays):
    return [rng.standard_normal(x.shape).astype(x.dtype) for x in arrays]


def slopes(function, arrays, tangents, step=1e-6):
    """Central differences of each of a function's results."""
    ahead, behind = (
        function(
            *(np.float64(x) + h * np.float64(t) for x, t in zip(arrays, tangents, strict=True))
        )
        for h in (step, -step)
    )
    return [(a - b) / (2 * step) for a, b in zip(ahead, behind, strict=True)]


def forward_mode(function):
    """Takes arguments and then their tangents."""

    def jvp(*tensors):
        with tf.autodiff.ForwardAccumulator(tensors[:3], tensors[3:]) as accumulator:
            output = function(*tensors[:3])
        return accumulator.jvp(output)

    return jvp


def backward(function, grad):
    def gradients(*tensors):
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            output = function(*tensors)
        return tape.gradient(output, tensors, tf.constant(grad, output.dtype))

    return gradients


def assert_hessian_product_matches(run, rng, op, model, arrays, tolerance=1e-7, mode="reverse"):
    tangents = like(rng, arrays)
    grad = rng.integers(-4, 5, model(*arrays)[0].shape) / 4  # Exact in every type.

    def reverse(*tensors):
        with tf.GradientTape() as tape:
            tape.watch(tensors[:3])
            first = backward(op, grad)(*tensors[:3])
        return tape.gradient(first, tensors[:3], tensors[3:])

    product = reverse if mode == "reverse" else forward_mode(backward(op, grad))
    actual = run(product, *arrays, *tangents)
    assert [x.dtype for x in actual] == [x.dtype for x in arrays]
    assert_all_close(actual, slopes(partial(model, grad=grad), arrays, tangents)[1:], tolerance)


@pytest.mark.parametrize("case", ["softmax", "dcn"])
def test_finite_differences_to_second_order(device, rng, case):
    shapes = ((1, 2, 3, 2), (1, 1, 1, 2, 5)) if case == "dcn" else ((1, 21, 1, 1), (1, 2, 1, 3))
    op, _, arrays = problem(rng, case, shapes)
    function = tf.function(gradients_of(op), autograph=False)
    found = tf.test.compute_gradient(function, list(map(tf.constant, arrays)), delta=1e-6)
    for analytic, numeric in zip(*found, strict=True):
        assert np.abs(numeric).max() > 1e-3
        np.testing.assert_allclose(analytic, numeric, rtol=0, atol=1e-7)


@pytest.mark.parametrize("case", CASES)
def test_hessian_products(run, rng, case):
    assert_hessian_product_matches(run, rng, *problem(rng, case))


@pytest.mark.parametrize("case", ["softmax", "dcn"])
def test_forward_mode(run, rng, case):
    op, model, arrays = problem(rng, case)
    tangents = like(rng, arrays)
    assert_close(run(forward_mode(op), *arrays, *tangents), *slopes(model, arrays, tangents), 1e-7)


def test_forward_mode_over_reverse_mode(eager, rng):
    assert_hessian_product_matches(eager, rng, *problem(rng, "softmax"), mode="forward")


def test_third_order(eager, rng):
    op, _, arrays = problem(rng, "softmax")
    second, tangents = gradients_of(gradients_of(op)), like(rng, arrays)
    output = eager(second, *arrays)
    grad = rng.standard_normal(output.shape) / output.size
    _, *third = eager.with_gradients(second, *arrays, grad=grad)
    [expected] = slopes(lambda *x: [eager(second, *x) @ grad], arrays, tangents, step=1e-7)
    np.testing.assert_allclose(sum(map(np.vdot, third, tangents)), expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("case", ["softmax", "dcn"])
def test_narrow_types(eager, rng, case, dtype):
    op, model, (value, positions, weights) = problem(rng, case)
    narrow = tf.as_dtype(dtype).as_numpy_dtype
    arrays = [value.astype(narrow), np.float32(positions), weights.astype(narrow)]
    assert_hessian_product_matches(eager, rng, op, model, arrays, TOLERANCES[dtype])


@pytest.mark.parametrize("case", ["softmax", "discrete", "dcn"])
def test_wild_positions_make_no_nan(eager, rng, case):
    op, model, arrays = problem(rng, case)
    arrays[1].flat[:15:3] = np.nan, np.inf, -np.inf, 1e30, -1e30
    assert_hessian_product_matches(eager, rng, op, model, arrays)


@pytest.mark.parametrize(
    ("case", "shapes"),
    [
        ("attention", ((0, 21, 2, 2), (0, 2, 2, 2, 2))),
        ("discrete", ((1, 21, 2, 2), (1, 2, 2, 2, 0))),
        ("dcn", ((1, 3, 4, 0), (1, 2, 2, 2, 5))),
    ],
)
def test_empty_inputs(run, rng, case, shapes):
    assert_hessian_product_matches(run, rng, *problem(rng, case, shapes))


@pytest.mark.parametrize("case", ["attention", "dcn"])
def test_both_modes_take_the_same_slope_on_centres_and_borders(eager, rng, case):
    op, _, arrays = problem(rng, case)
    steps = rng.integers(-1, 6, arrays[1].shape)
    arrays[1] = steps / 3 if case == "dcn" else (steps + 0.5) / np.array(LEVELS)[:, None, ::-1]
    arrays = list(map(np.float32, arrays))
    tangents, [grad] = like(rng, arrays), like(rng, [eager(op, *arrays)])
    _, *gradients = eager.with_gradients(op, *arrays, grad=grad)
    forward = eager(forward_mode(op), *arrays, *tangents)
    np.testing.assert_allclose(
        np.vdot(forward, grad), sum(map(np.vdot, gradients, tangents)), rtol=1e-5, atol=1e-4
    )


@pytest.mark.parametrize("jit_compile", [False, True])
def test_level_shapes_may_change_without_retracing(device, rng, jit_compile):
    _, _, arrays = problem(rng, "attention")
    tangents = like(rng, arrays)

    @tf.function(jit_compile=jit_compile, autograph=False)
    def jvp(levels, *tensors):
        return forward_mode(lambda v, *x: diffops.deformable_attention(v, levels, *x))(*tensors)

    for levels in LEVELS, [(1, 7), (7, 2)]:
        [expected] = slopes(
            lambda v, *x, levels=levels: reference.deformable_attention(v, levels, *x),
            arrays,
            tangents,
        )
        assert_close(jvp(tf.constant(levels), *arrays, *tangents).numpy(), expected, 1e-7)
    assert jvp.experimental_get_tracing_count() == 1


def test_first_order_stays_on_the_kernels(rng):
    op, model, arrays = problem(rng, "softmax")
    function = tf.function(backward(op, model(*arrays)[0]), autograph=False)
    types = {op.type for op in function.get_concrete_function(*arrays).graph.get_operations()}
    assert "Diffops>DeformableAttentionGrad" in types and "GatherV2" not in types
