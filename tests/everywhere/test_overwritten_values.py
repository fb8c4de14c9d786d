"""The backward pass sees the values from before a call, and nothing from an earlier one."""

import numpy as np
import pytest
import tensorflow as tf

import diffops
from tests import scenes
from tests.cases import floats_of, names, output_and_gradients, results_of, shaped
from tests.support import assert_all_close

ITERATIONS = 3
differentiable = pytest.mark.parametrize("name", names(lambda case: case.order))


def recurrence(case, function, looped):
    """Feeds the output back: as it is if the shapes agree, and else as a small change."""

    def run(*tensors):
        def iterate(state):
            output = function(*tensors[: case.state], state, *tensors[case.state + 1 :])
            if output.shape == state.shape:
                return output
            picks = np.arange(state.shape.num_elements()) % output.shape.num_elements()
            change = tf.gather(tf.reshape(output, [-1]), picks.reshape(state.shape))
            return state + 0.1 * tf.tanh(change)

        state = tensors[case.state]
        if looped:
            body = lambda i, state: (i + 1, iterate(state))  # noqa: E731
            return tf.while_loop(
                lambda i, _: i < ITERATIONS, body, (0, state), maximum_iterations=ITERATIONS
            )[1]
        for _ in range(ITERATIONS):
            state = iterate(state)
        return state

    return run


def with_shapes(function, arrays):
    return lambda *x: function(*shaped(x, arrays))


@pytest.mark.parametrize("name", names())
def test_a_while_loop_matches_unrolled_code(run, eager, case, built, tolerance):
    function, arrays = built
    looped, unrolled = (with_shapes(recurrence(case, function, x), arrays) for x in (True, False))
    expected = eager(lambda *x: results_of(case, unrolled, *x), *arrays)
    assert_all_close(run(lambda *x: results_of(case, looped, *x), *arrays), expected, tolerance)


@pytest.mark.parametrize("name", names(lambda case: case.order and "float64" in case.dtypes))
def test_a_while_loop_matches_finite_differences(run, eager, case, built):
    """Along one random direction for each array."""
    function, arrays = built
    rng = np.random.default_rng(1)
    moved = [i for i, x in enumerate(arrays) if x.dtype == float and i not in case.estimated]
    directions = {i: rng.standard_normal(arrays[i].shape) for i in moved}

    def along(steps):
        tensors = list(map(tf.convert_to_tensor, arrays))
        for k, i in enumerate(moved):
            tensors[i] += steps[k] * directions[i]
        state = recurrence(case, function, looped=True)(*tensors)
        return tf.reduce_sum(state * np.random.default_rng(2).standard_normal(state.shape))

    def with_slopes(steps):
        with tf.GradientTape() as tape:
            tape.watch(steps)
            total = along(steps)
        return total, tape.gradient(total, steps)

    # XLA cannot hand a loop's saved values to a tape outside, so the tape is compiled too.
    compiled = run.compile(with_slopes, [tf.zeros(len(moved), tf.float64)])

    @tf.custom_gradient
    def checked(steps):
        total, slopes = compiled(tf.stop_gradient(steps))
        return total, lambda grad: grad * slopes

    eager.check_gradients(checked, np.zeros(len(moved)), atol=1e-6)


@differentiable
def test_variables_assigned_before_the_backward_pass(run, eager, built, tolerance):
    function, arrays = built
    held = [tf.Variable(x) if x.dtype.kind == "f" else tf.constant(x) for x in arrays]

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sin(function(*held)))
        for variable in floats_of(held):
            variable.assign_add(tf.ones_like(variable))  # In place, if nothing else holds it.
        return list(map(tf.convert_to_tensor, tape.gradient(loss, floats_of(held))))

    def unassigned(*tensors):
        with tf.GradientTape() as tape:
            tape.watch(floats_of(tensors))
            loss = tf.reduce_sum(tf.sin(function(*tensors)))
        return list(map(tf.convert_to_tensor, tape.gradient(loss, floats_of(tensors))))

    assert_all_close(run(step), eager(unassigned, *arrays), tolerance)


@pytest.mark.parametrize("name", names())
def test_inputs_survive_a_call(run, case, built):
    function, arrays = built

    def inputs_afterwards(*tensors):
        # These have one other reader, after the call, so an op might think them its own.
        temporaries = [-x for x in tensors]
        temporaries = [-x for x in temporaries]
        with tf.control_dependencies(results_of(case, with_shapes(function, arrays), *temporaries)):
            return [x + 0 for x in temporaries]

    assert_all_close(run(inputs_afterwards, *arrays), arrays, 0)


@pytest.mark.parametrize("antialias", [False, True])
def test_a_covered_canvas_gets_exactly_zero_in_every_iteration(run, antialias):
    canvas, vertices, colors, faces = scenes.rectangles(8, (-1, -0.75, -2, 2, 1, 0))

    def paint(canvas, marks):
        """Iteration i adds marks[i] to the canvas, and then covers column i."""

        def iterate(i, canvas):
            moved = vertices + tf.cast(i, tf.float32) * np.float32([0.25, 0, 0, 0])
            return i + 1, diffops.rasterise(
                canvas + marks[i], moved, colors, faces, antialias=antialias
            )

        return tf.while_loop(lambda i, _: i < 4, iterate, (0, canvas), maximum_iterations=4)[1]

    arrays = canvas, np.stack([canvas] * 4)
    # NaN would show if a covered pixel's gradient were multiplied by zero, not cleared.
    grad = np.where(np.arange(8) == 3, np.nan, 1)[:, None] + canvas
    _, to_canvas, to_marks = run.with_gradients(with_shapes(paint, arrays), *arrays, grad=grad)
    assert to_canvas[5, :, 0].tolist() == [0, 0, 0, 0, 1, 1, 1, 1]
    for i in range(4):
        assert (to_marks[i, :, i:4] == 0).all()
        assert (np.delete(to_marks[i], range(i, 4), 1) == 1).all()


@differentiable
def test_a_call_on_nan_leaves_nothing_behind(run, built, tolerance):
    function, arrays = built
    tensors = list(map(tf.constant, arrays))
    both = with_shapes(lambda *x: output_and_gradients(function, *x), arrays)
    compiled = run.compile(both, tensors)
    before = [x.numpy() for x in compiled(*tensors)]
    for index, x in enumerate(floats_of(tensors)):
        compiled(*tensors[:index], x * np.nan, *tensors[index + 1 :])
    assert_all_close([x.numpy() for x in compiled(*tensors)], before, tolerance)
