"""The floating-point inner product against NumPy, Dense and conv1d."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import diffops
from tests.reference import products as reference
from tests.support import (
    TF32_TOLERANCE,
    TOLERANCES,
    assert_all_close,
    assert_close,
    gradients_of,
    refused,
)

both_orientations = pytest.mark.parametrize("transposed", [False, True])


def make(rng, leading, contracted, outputs, transposed=False, dtype="float32"):
    """Returns the inputs, the kernel and the bias."""
    kernel = rng.standard_normal((outputs, *contracted) if transposed else (*contracted, outputs))
    kernel /= np.sqrt(max(np.prod(contracted), 1))
    arrays = rng.standard_normal((*leading, *contracted)), kernel, rng.standard_normal(outputs)
    return [x.astype(tf.as_dtype(dtype).as_numpy_dtype) for x in arrays]


def compare(
    run, rng, *sizes, transposed=False, dtype="float32", bias=True, tolerance=None, **options
):
    arrays = make(rng, *sizes, transposed, dtype)[: 2 + bias]
    grad = rng.standard_normal((*sizes[0], sizes[2])).astype(arrays[0].dtype)
    actual = run.with_gradients(
        diffops.inner_product, *arrays, grad=grad, transpose_kernel=transposed, **options
    )
    expected = reference.inner_product(*arrays, grad=grad, transpose_kernel=transposed, **options)
    assert_all_close(actual, expected, tolerance or TOLERANCES[dtype])


@both_orientations
@pytest.mark.parametrize(("leading", "contracted"), [((5,), (7,)), ((), (7,)), ((2, 3), (4, 1, 5))])
def test_contracts_the_last_axes(run, rng, leading, contracted, transposed):
    compare(run, rng, leading, contracted, 6, transposed=transposed, activation="tanh")


@settings(max_examples=60)
@given(st.data())
def test_sizes_that_suit_no_tile(eager, data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    rows, depth, outputs = data.draw(
        st.permutations([pick(7, 1, 48), pick(1, 7, 64, 257), pick(4097, 1, 300, 1200)])
    )
    options = {
        "transposed": pick(False, True),
        "dtype": pick(*TOLERANCES),
        "bias": pick(True, False),
    }
    compare(eager, np.random.default_rng(0), (rows,), (depth,), outputs, **options)


@both_orientations
@pytest.mark.parametrize(
    "sizes", [((1300,), (530,), 290), ((20_000,), (9,), 5), ((3,), (20_000,), 5)]
)
def test_many_tiles_and_long_sums(eager, rng, sizes, transposed):
    compare(eager, rng, *sizes, transposed=transposed)
    compare(eager, rng, *sizes, transposed=transposed, activation="silu")


@both_orientations
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_outputs_that_end_in_each_vector_of_a_panel(eager, rng, dtype, transposed):
    for outputs in range(65, 129, 9):
        compare(eager, rng, (55,), (35,), outputs, transposed=transposed, dtype=dtype)


@pytest.mark.parametrize("dtype", list(TOLERANCES))
def test_few_rows_that_end_in_each_size_of_block(eager, rng, dtype):
    for rows in *range(1, 13), 47, 48:
        compare(eager, rng, (rows,), (270 + rows,), 1020 + 3 * rows, dtype=dtype)


@pytest.mark.parametrize("dtype", list(TOLERANCES))
@pytest.mark.parametrize("activation", list(reference.ACTIVATIONS))
@pytest.mark.parametrize("bias", [False, True])
def test_activations(eager, rng, activation, dtype, bias):
    # In half precision the sum, and then the slope, may each be rounded.
    options = {"dtype": dtype, "tolerance": TOLERANCES[dtype] * (2 if "16" in dtype else 1)}
    for outputs in 19, 64:
        compare(eager, rng, (70,), (24,), outputs, activation=activation, bias=bias, **options)
    arrays = make(rng, (70,), (24,), 19, dtype=dtype)[: 2 + bias]
    actual = eager(diffops.inner_product, *arrays, activation=activation)
    assert_close(
        actual, reference.inner_product(*arrays, activation=activation), options["tolerance"]
    )


@pytest.mark.parametrize("activation", list(reference.ACTIVATIONS))
def test_nan_reaches_its_own_row_alone(eager, rng, activation):
    inputs, *weights = make(rng, (9,), (16,), 8)
    inputs[4, 3] = np.nan
    output = eager(diffops.inner_product, inputs, *weights, activation=activation)
    np.testing.assert_array_equal(
        np.isnan(output), np.broadcast_to(np.arange(9)[:, None] == 4, (9, 8))
    )


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("rounds", [False, True])
@pytest.mark.parametrize("sizes", [((4096,), (256,), 1024), ((9001,), (67,), 1100)], ids=str)
def test_relu_keeps_nan_in_a_large_product(eager, rng, request, sizes, rounds, dtype):
    if rounds:
        request.getfixturevalue("tf32")
    inputs, kernel, bias = make(rng, *sizes, dtype=dtype)
    clean = np.float32(eager(diffops.inner_product, inputs, kernel, bias, activation="relu"))
    inputs[-1, -1] = kernel[5, 700] = bias[3] = np.nan
    inputs[9, :2], kernel[:2, 40] = np.inf, [1, -1]
    output = np.float32(eager(diffops.inner_product, inputs, kernel, bias, activation="relu"))
    assert np.isnan(output[-1]).all() and np.isnan(output[:, [3, 700]]).all()
    assert np.isnan(output[9, 40])
    np.testing.assert_array_equal(output[10:-1, 41:700], clean[10:-1, 41:700])


@pytest.mark.parametrize("activation", ["gelu", "silu"])
def test_a_sum_that_overflows_downwards_gives_zero(run, activation):
    inputs, kernel = np.float16([[-300, -300]] * 20), np.full((2, 8), 300, np.float16)
    assert not run(diffops.inner_product, inputs, kernel, activation=activation).any()
    options = {"activation": activation, "grad": np.ones((20, 8))}
    assert not any(
        x.any() for x in run.with_gradients(diffops.inner_product, inputs, kernel, **options)
    )


def test_equals_dense_and_a_one_tap_conv1d(run, rng):
    inputs, kernel, bias = make(rng, (3, 10), (12,), 7)
    dense = keras.layers.Dense(7, "gelu")
    dense.build(inputs.shape)
    dense.set_weights([kernel, bias])
    actual = run(diffops.inner_product, inputs, kernel, bias, activation="gelu")
    assert_close(actual, dense(inputs).numpy(), 2e-6)
    assert_close(actual, run(diffops.conv1d, inputs, kernel[None], bias, activation="gelu"), 2e-6)


@both_orientations
@pytest.mark.parametrize("activation", [None, "gelu", "tanh"])
@pytest.mark.parametrize(
    "sizes", [((1300,), (530,), 290), ((20_000,), (9,), 5), ((3,), (20_000,), 5), ((7,), (257,), 1)]
)
def test_matches_numpy_with_tf32(eager, rng, tf32, sizes, activation, transposed):
    options = {"transposed": transposed, "activation": activation, "tolerance": TF32_TOLERANCE}
    compare(eager, rng, *sizes, **options)


@both_orientations
def test_tf32_is_used_only_on_request(run, rng, tf32, tensor_cores, transposed):
    options = {"transposed": transposed, "tolerance": TF32_TOLERANCE}
    compare(run, rng, (256,), (256,), 256, **options)
    # A few rows have a kernel of their own, forward or backward.
    compare(
        run,
        rng,
        (9,),
        (4096 if transposed else 1040,),
        1040 if transposed else 4096,
        activation="tanh",
        **options,
    )
    arrays = make(rng, (256,), (256,), 256)
    error = np.abs(run(diffops.inner_product, *arrays) - reference.inner_product(*arrays)).max()
    assert (error > 1e-4) == (run.device == "gpu")


@both_orientations
@pytest.mark.parametrize("activation", list(reference.ACTIVATIONS))
def test_finite_differences_to_second_order(eager, rng, activation, transposed):
    function = functools.partial(
        diffops.inner_product, activation=activation, transpose_kernel=transposed
    )
    arrays = make(rng, (3,), (2, 2), 3, transposed, "float64")
    eager.check_gradients(function, *arrays)
    eager.check_gradients(gradients_of(function), *arrays)


@pytest.mark.parametrize("activation", [None, "gelu"])
def test_finite_differences_to_third_order(run, rng, activation):
    arrays = make(rng, (2,), (3,), 2, dtype="float64")

    def function(*tensors):
        tensors = map(tf.ensure_shape, tensors, (x.shape for x in arrays))
        return diffops.inner_product(*tensors, activation=activation)

    run.check_gradients(gradients_of(gradients_of(function)), *arrays, atol=1e-6)


@pytest.mark.parametrize("activation", [None, "gelu"])
@pytest.mark.parametrize("watched", range(3))
def test_each_gradient_alone(device, rng, watched, activation):
    arrays = make(rng, (5,), (4,), 3)
    tensors = [tf.constant(x) for x in arrays]
    with tf.GradientTape() as tape:
        tape.watch(tensors[watched])
        output = diffops.inner_product(*tensors, activation=activation)
    expected = reference.inner_product(*arrays, activation=activation, grad=np.ones((5, 3)))
    assert_close(tape.gradient(output, tensors[watched]).numpy(), expected[1 + watched], 2e-5)


def test_an_activation_that_was_fused_has_gradients(device, rng):
    arrays = make(rng, (5,), (4,), 3)

    @tf.function
    def both(*tensors):
        output = diffops.inner_product(*tensors, activation="gelu")
        return [output, *tf.gradients(output, list(tensors))]

    expected = reference.inner_product(*arrays, activation="gelu", grad=np.ones((5, 3)))
    assert_all_close([x.numpy() for x in both(*arrays)], expected, 2e-5)


def test_results_repeat_bit_for_bit(eager, rng):
    arrays, grad = make(rng, (30_000,), (40,), 24), rng.standard_normal((30_000, 24))
    first, second = (eager.with_gradients(diffops.inner_product, *arrays, grad=grad) for _ in "12")
    assert [x.tobytes() for x in first] == [x.tobytes() for x in second]


@both_orientations
@pytest.mark.parametrize("activation", [None, "tanh"])
@pytest.mark.parametrize("sizes", [((0,), (3,), 4), ((2,), (0,), 4), ((2,), (3,), 0)])
def test_empty_axes(run, rng, sizes, activation, transposed):
    compare(run, rng, *sizes, transposed=transposed, activation=activation)


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [([None, 2, 3], [None, 5]), ([7, None, None, None], [7, None, 5]), (None, None)],
)
def test_static_shapes(inputs, expected):
    function = tf.function(lambda x: diffops.inner_product(x, tf.zeros([2, 3, 5])))
    assert repr(function.get_concrete_function(tf.TensorSpec(inputs)).output_shapes) == repr(
        tf.TensorShape(expected)
    )


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(2, 4), (5, 6)], {}, r"`inputs` must end in \[5\] \(from `kernel`\), got \[2, 4\]"),
        ([(2, 4), (4, 6)], {"transpose_kernel": True}, r"`inputs` must end in \[6\]"),
        ([(2, 4, 3), (3, 4, 6)], {}, r"`inputs` must end in \[3, 4\]"),
        ([(4,), (3, 4, 6)], {}, "`inputs` must end in"),
        ([(2, 4), (4,)], {}, "`kernel` must have at least 2 axes"),
        ([(2, 4), (4, 6), (5,)], {}, r"`bias` must have shape \[N\] with N = 6 .*, got \[5\]"),
        ([(2**16, 2**16, 0), (0, 0)], {}, "`inputs` may have at most .* rows"),
        ([(2, 4), (4, 6)], {"activation": "elu"}, "`activation` must be .*, got 'elu'"),
    ],
)
def test_bad_input_is_refused(run, shapes, options, message):
    with refused(message):
        run(diffops.inner_product, *(np.zeros(shape, np.float32) for shape in shapes), **options)


def test_types_must_agree():
    with refused("`kernel` must be float32, as `inputs` is, got float64"):
        diffops.inner_product(tf.zeros([2, 2]), tf.zeros([2, 2], tf.float64))
