"""Every op under TensorFlow's transformations."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from tests.cases import floats_of, names, output_and_gradients, results_of, shaped
from tests.support import assert_all_close, assert_close

every = pytest.mark.parametrize("name", names())
differentiable = pytest.mark.parametrize("name", names(lambda case: case.order))


def variants(rng, array, count=3):
    if array.dtype.kind != "f":
        return np.stack([array] * count)
    return (array + 0.03 * rng.standard_normal((count, *array.shape))).astype(array.dtype)


def op_types(concrete):
    graph = concrete.graph.as_graph_def()
    nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
    return {node.op for node in nodes}


@every
@pytest.mark.parametrize("mapped", ["all", "first", "second", "all, of unknown count"])
def test_vectorized_map_needs_no_loop(eager, rng, case, built, tolerance, mapped):
    function, arrays = built
    last = len(arrays) - 1
    chosen = {"first": [0], "second": [min(1, last)]}.get(mapped, range(len(arrays)))
    stacks = [variants(rng, arrays[i]) for i in chosen]

    def one(items):
        given = dict(zip(chosen, items, strict=True))
        tensors = [tf.convert_to_tensor(given.get(i, x)) for i, x in enumerate(arrays)]
        return results_of(case, function, *tensors)

    count = None if "unknown" in mapped else 3
    specs = [tf.TensorSpec([count, *x.shape[1:]], tf.as_dtype(x.dtype)) for x in stacks]
    vectorized = tf.function(
        lambda *x: tf.vectorized_map(one, x, fallback_to_while_loop=False), autograph=False
    ).get_concrete_function(*specs)
    assert not {"While", "StatelessWhile"} & op_types(vectorized)
    expected = [eager(lambda *x: one(x), *items) for items in zip(*stacks, strict=True)]
    actual = [x.numpy() for x in vectorized(*map(tf.constant, stacks))]
    assert_all_close(actual, list(map(np.stack, zip(*expected, strict=True))), tolerance)


@every
def test_autograph_converts_it_without_a_warning(eager, built, tolerance, caplog):
    function, arrays = built

    @tf.function
    def traced(*tensors):
        return function(*tensors)

    assert_close(traced(*map(tf.constant, arrays)).numpy(), eager(function, *arrays), tolerance)
    assert "AutoGraph" not in caplog.text


@differentiable
def test_gradients_pass_through_vectorized_map(run, eager, rng, built, tolerance):
    function, arrays = built
    stack = variants(rng, arrays[0])

    def mapped(how, stack, *rest):
        rest = shaped(rest, arrays[1:])
        return how(lambda x: function(x, *rest), tf.ensure_shape(stack, [3, *arrays[0].shape]))

    def one_by_one(f, stack):
        return tf.stack([f(x) for x in tf.unstack(stack)])

    at_once = partial(tf.vectorized_map, fallback_to_while_loop=False)
    actual, expected = (
        runner(partial(output_and_gradients, partial(mapped, how)), stack, *arrays[1:])
        for runner, how in [(run, at_once), (eager, one_by_one)]
    )
    assert_all_close(actual, expected, tolerance)


@differentiable
def test_jacobian_needs_no_loop(device, rng, built, tolerance):
    function, arrays = built
    tensors = list(map(tf.constant, arrays))

    @tf.function(autograph=False)
    def jacobians(*tensors):
        with tf.GradientTape() as tape:
            tape.watch(floats_of(tensors))
            output = function(*tensors)
        return tape.jacobian(output, floats_of(tensors))

    assert not {"While", "StatelessWhile"} & op_types(jacobians.get_concrete_function(*tensors))
    with tf.GradientTape() as tape:
        tape.watch(floats_of(tensors))
        output = function(*tensors)
    grad = rng.standard_normal(output.shape).astype(arrays[0].dtype)
    expected = tape.gradient(output, floats_of(tensors), tf.constant(grad))
    actual = [np.tensordot(grad, x, grad.ndim) for x in jacobians(*tensors)]
    assert_all_close(actual, [tf.convert_to_tensor(x).numpy() for x in expected], tolerance)


@differentiable
@pytest.mark.parametrize("how", ["recompute_grad", "cond"])
def test_wrappers_keep_the_gradients(run, eager, built, tolerance, how):
    function, arrays = built

    def wrapped(*tensors):
        tensors = shaped(tensors, arrays)
        floats = floats_of(tensors)

        def call(*floats):
            return function(*floats, *tensors[len(floats) :])

        if how == "recompute_grad":
            return tf.recompute_grad(call)(*floats)
        unknown = tf.reduce_all(tf.math.is_finite(floats[0]))
        return tf.cond(unknown, lambda: call(*floats), lambda: -call(*floats))

    expected = eager(partial(output_and_gradients, function), *arrays)
    assert_all_close(run(partial(output_and_gradients, wrapped), *arrays), expected, tolerance)


@every
def test_in_a_parallel_dataset_map(eager, rng, case, built, tolerance):
    function, arrays = built
    stacks = tuple(variants(rng, x, 6) for x in arrays)
    with tf.device("cpu"):
        dataset = tf.data.Dataset.from_tensor_slices(stacks)
        actual = list(dataset.map(function, num_parallel_calls=3).as_numpy_iterator())
    assert_all_close(actual, [eager(function, *x) for x in zip(*stacks, strict=True)], tolerance)


@every
def test_concurrent_calls(run, rng, case, built, tolerance):
    if (run.device, run.mode) == ("gpu", "eager"):
        pytest.skip("TensorFlow's own ops, which the loss calls, mix up threads' sizes there")
    function, arrays = built
    items = [
        list(map(tf.constant, x)) for x in zip(*(variants(rng, x, 4) for x in arrays), strict=True)
    ]

    def sized(*tensors):
        return results_of(case, function, *shaped(tensors, arrays))

    compiled = run.compile(sized, items[0])

    def call(item):
        with tf.device(run.device):
            return [x.numpy() for x in compiled(*item)]

    expected = list(map(call, items))
    with ThreadPoolExecutor(4) as pool:
        for i, actual in enumerate(pool.map(call, items * 4)):
            assert_all_close(actual, expected[i % 4], tolerance)


def forward_mode(function, tangents, *tensors):
    with tf.autodiff.ForwardAccumulator(floats_of(tensors), tangents) as accumulator:
        output = function(*tensors)
    return accumulator.jvp(output)


def second_order(function, tangents, *tensors):
    """The Hessian of a loss, times the tangents."""
    with tf.GradientTape() as tape:
        tape.watch(floats_of(tensors))
        gradients = output_and_gradients(function, *tensors)[1:]
        along = tf.add_n([tf.reduce_sum(g * t) for g, t in zip(gradients, tangents, strict=True)])
    return list(map(tf.convert_to_tensor, tape.gradient(along, floats_of(tensors))))


@pytest.mark.parametrize("name", names(lambda case: case.order == 2))
def test_higher_derivatives_match_finite_differences(run, eager, rng, built):
    function, arrays = built
    tangents = [rng.standard_normal(x.shape) for x in arrays]

    def moved(step):
        shifted = (x + step * t for x, t in zip(arrays, tangents, strict=True))
        return eager(partial(output_and_gradients, function), *shifted)

    def both(*tensors):
        tensors = shaped(tensors, arrays)
        constants = list(map(tf.constant, tangents))
        return [
            forward_mode(function, constants, *tensors),
            *second_order(function, constants, *tensors),
        ]

    for actual, after, before in zip(run(both, *arrays), moved(1e-6), moved(-1e-6), strict=True):
        assert_close(actual, (after - before) / 2e-6, 1e-6)


@pytest.mark.parametrize("name", names(lambda case: case.order < 2))
@pytest.mark.parametrize("derivative", [forward_mode, second_order])
def test_a_missing_derivative_raises(run, built, derivative):
    function, arrays = built

    def ask(*tensors):
        tensors = shaped(tensors, arrays)
        return derivative(function, [tf.ones_like(x) for x in floats_of(tensors)], *tensors)

    with pytest.raises(LookupError, match=r"has no (second-order|gradient)"):
        run(ask, *arrays)
