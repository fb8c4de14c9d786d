"""The int8 inner product against NumPy, bit for bit."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import diffops
from diffops.ops.quantized_inner_product.function import OUTPUT_TYPES
from tests.reference import products as reference
from tests.support import refused

UNIT = {"input_scale": 1.0, "kernel_scale": 1.0}
NAMES = [
    "input_scale",
    "kernel_scale",
    "output_scale",
    "input_zero_point",
    "kernel_zero_point",
    "output_zero_point",
]


def draw(rng, shape, dtype):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def assert_equal(actual, expected):
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(np.float64(actual), np.float64(expected))


@settings(max_examples=150)
@given(st.data())
def test_all_options_match_numpy_exactly(eager, data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    rng = np.random.default_rng(0)
    rows, depth, outputs = (
        pick(7, 1, 16, 50, 130),
        pick(48, 1, 7, 400, 4097, 4112),
        pick(36, 1, 7, 272),
    )
    if depth < 100 and pick(False, True):
        rows, outputs = pick((rows, 4097), (4097, outputs))
    dtype, output_dtype, transposed = (
        pick(np.int8, np.uint8),
        pick(*OUTPUT_TYPES),
        pick(False, True),
    )
    arrays = [
        draw(rng, (rows, depth), dtype),
        draw(rng, (outputs, depth) if transposed else (depth, outputs), np.int8),
    ]
    arrays += [rng.standard_normal(outputs, np.float32)][: pick(1, 0)]
    options = {
        "input_scale": rng.uniform(0.01, 0.03, pick((), rows)),
        "kernel_scale": rng.uniform(0.005, 0.015, pick((), outputs)) / depth**0.5,
        "output_scale": pick(0.037, 1.0),
        "input_zero_point": pick(0, 99, np.iinfo(dtype).min, np.iinfo(dtype).max),
        "kernel_zero_point": pick(0, -3, 127),
        "output_zero_point": pick(0, 5),
        "output_dtype": output_dtype,
        "transpose_kernel": transposed,
        "activation": pick(None, "relu"),
    }
    actual = eager(diffops.quantized_inner_product, *arrays, **options)
    assert_equal(actual, reference.quantized_inner_product(*arrays, **options))


@pytest.mark.parametrize("zero_point", [0, 2])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_product_large_enough_for_the_widest_tiles(eager, rng, transposed, zero_point):
    sizes = (2100, 1040, 4112) if eager.device == "gpu" else (1200, 1040, 300)
    inputs, kernel = (
        draw(rng, sizes[:2], np.uint8),
        draw(rng, sizes[1:][:: -1 if transposed else 1], np.int8),
    )
    options = {
        "input_zero_point": 130,
        "kernel_zero_point": zero_point,
        "transpose_kernel": transposed,
    }
    actual = eager(
        diffops.quantized_inner_product, inputs, kernel, **UNIT, output_dtype="int32", **options
    )
    np.testing.assert_array_equal(actual, reference.integer_sums(inputs, kernel, **options))
    options |= {
        "input_scale": rng.uniform(1e-4, 2e-4, sizes[0]),
        "kernel_scale": 0.7,
        "output_dtype": "int8",
    }
    actual = eager(diffops.quantized_inner_product, inputs, kernel, **options)
    assert_equal(actual, reference.quantized_inner_product(inputs, kernel, **options))


@pytest.mark.parametrize("transposed", [False, True])
def test_outputs_that_end_in_each_vector_of_a_panel(eager, rng, transposed):
    inputs = draw(rng, (55, 35), np.int8)
    options = {"input_scale": 0.5, "kernel_scale": 0.25, "transpose_kernel": transposed}
    for outputs in range(65, 129, 9):
        kernel = draw(rng, (outputs, 35) if transposed else (35, outputs), np.int8)
        actual = eager(diffops.quantized_inner_product, inputs, kernel, **options)
        assert_equal(actual, reference.quantized_inner_product(inputs, kernel, **options))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("sizes", [(30_000, 21, 1001), (70, 9, 140_001)], ids=["tall", "wide"])
def test_odd_sizes_too_large_to_stage_at_once(eager, rng, sizes, transposed):
    inputs = draw(rng, sizes[:2], np.int8)
    kernel = draw(rng, sizes[1:][:: -1 if transposed else 1], np.int8)
    options = {
        "input_scale": rng.uniform(1, 2, sizes[0]),
        "kernel_scale": rng.uniform(1, 2, sizes[2]),
        "transpose_kernel": transposed,
    }
    actual = eager(diffops.quantized_inner_product, inputs, kernel, **options)
    assert_equal(actual, reference.quantized_inner_product(inputs, kernel, **options))


@pytest.mark.parametrize("rows", [3, 100])
def test_extreme_bytes_neither_saturate_nor_round(run, rows):
    # The largest depth that these types allow. Its sums are odd, and far beyond float32's 2^24.
    depth = (2**31 - 1) // (255 * 128)
    for inputs in np.full((rows, depth), 255, np.uint8), np.full((rows, depth - 1), 255, np.uint8):
        kernel = np.tile(np.int8([127, -127, -128, 1]), (inputs.shape[1], 1))
        kernel[0] = [126, -126, -127, 0]
        actual = run(diffops.quantized_inner_product, inputs, kernel, **UNIT, output_dtype=tf.int32)
        np.testing.assert_array_equal(actual, reference.integer_sums(inputs, kernel))


@pytest.mark.parametrize("transposed", [False, True])
def test_signed_inputs_are_exact_at_the_largest_depth(eager, transposed):
    """Taken as unsigned, these inputs would overflow the sums."""
    inputs = np.tile(np.int8([[127], [-128], [1]]), (1, 131_071))
    kernel = np.tile(np.int8([127, -128, 3]), (131_071, 1))
    options = {"output_dtype": "int32", "transpose_kernel": transposed}
    stored = kernel.T if transposed else kernel
    actual = eager(diffops.quantized_inner_product, inputs, stored, **UNIT, **options)
    np.testing.assert_array_equal(actual, np.int64(inputs) @ np.int64(kernel))


@pytest.mark.parametrize("rows", [1, 100])
def test_integers_round_half_to_even_and_saturate(eager, rows):
    def outputs(dtype, **options):
        kernel = np.tile(np.int8([1, 3, 5, -1, -3, 127, -128, 0]), (16, 1))
        inputs = np.eye(1, 16, dtype=np.int8).repeat(rows, 0)
        return eager(
            diffops.quantized_inner_product, inputs, kernel, output_dtype=dtype, **UNIT | options
        )[-1].tolist()

    top = 2**31 - 1
    assert outputs("int8", input_scale=0.5) == [0, 2, 2, 0, -2, 64, -64, 0]
    assert outputs("int8", output_scale=0.5) == [2, 6, 10, -2, -6, 127, -128, 0]
    assert outputs("uint8", output_scale=0.25, output_zero_point=5) == [9, 17, 25, 1, 0, 255, 0, 5]
    assert outputs("int32", output_zero_point=top - 3)[:3] == [top - 2, top, top]
    assert outputs("int32", kernel_scale=1e38, output_scale=0.3) == [top] * 3 + [~top] * 2 + [
        top,
        ~top,
        0,
    ]


@pytest.mark.parametrize("rows", [5, 100])
@pytest.mark.parametrize("activation", ["gelu", "silu", "tanh", "sigmoid"])
def test_smooth_activations(eager, rng, activation, rows):
    arrays = (
        draw(rng, (rows, 32), np.int8),
        draw(rng, (32, 20), np.int8),
        rng.standard_normal(20, np.float32),
    )
    options = {"input_scale": 0.01, "kernel_scale": 0.005, "activation": activation}
    expected = reference.quantized_inner_product(*arrays, **options)
    np.testing.assert_allclose(
        eager(diffops.quantized_inner_product, *arrays, **options), expected, atol=1e-6
    )


def test_scales_and_zero_points_may_be_known_only_at_run_time(run, rng):
    inputs, kernel = draw(rng, (2, 3, 4, 5), np.uint8), draw(rng, (4, 5, 6), np.int8)
    scales = [rng.uniform(0.01, 0.02, shape).astype(np.float32) for shape in ((2, 3), (6,), ())]
    values = [*scales, np.uint8(120), np.int32(-4), np.int64(7)]

    def function(inputs, kernel, *values):
        return diffops.quantized_inner_product(
            inputs, kernel, **dict(zip(NAMES, values, strict=True)), output_dtype="int8"
        )

    expected = reference.quantized_inner_product(
        inputs, kernel, **dict(zip(NAMES, values, strict=True)), output_dtype="int8"
    )
    assert_equal(run(function, inputs, kernel, *values), expected)


@pytest.mark.parametrize("sizes", [(0, 3, 4), (2, 0, 4), (100, 0, 5), (2, 3, 0)])
def test_empty_axes(run, rng, sizes):
    arrays = (
        draw(rng, sizes[:2], np.int8),
        draw(rng, sizes[1:], np.int8),
        rng.random(sizes[2], np.float32),
    )
    assert_equal(
        run(diffops.quantized_inner_product, *arrays, **UNIT),
        reference.quantized_inner_product(*arrays, **UNIT),
    )


def test_asking_for_its_gradient_is_refused(device):
    bias = tf.Variable([1.0])
    with tf.GradientTape() as tape:
        output = diffops.quantized_inner_product([[200, 2]], [[3], [-4]], bias, **UNIT)
    assert output.numpy().tolist() == [[593]]
    with pytest.raises(LookupError, match="quantized inner product has no gradient"):
        tape.gradient(output, bias)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_scale": 0.0}, "`input_scale` must be positive and finite, got 0"),
        ({"kernel_scale": [1, -2.0, 1]}, "`kernel_scale` must be positive and finite, got -2"),
        ({"output_scale": np.nan}, "`output_scale` must be positive and finite, got nan"),
        ({"output_scale": 1e39}, r"`output_scale` must be positive and finite, got 1e\+39"),
        (
            {"input_scale": [1.0] * 3},
            r"`input_scale` must be one number or have shape \[2\], got shape \[3\]",
        ),
        ({"kernel_scale": [1.0] * 2}, r"`kernel_scale` must be one number or have shape \[3\]"),
        ({"output_scale": [1.0] * 3}, "`output_scale` must be one number, got"),
        ({"input_zero_point": -1}, "`input_zero_point` must be one integer from 0 to 255, got -1"),
        ({"kernel_zero_point": 128}, "`kernel_zero_point` must be .* -128 to 127, got 128"),
        ({"kernel_zero_point": 0.5}, "`kernel_zero_point` must be one integer"),
        (
            {"output_zero_point": 128, "output_dtype": "int8"},
            "`output_zero_point` must be .* got 128",
        ),
        ({"output_dtype": "int64"}, "`output_dtype` must be .*, got 'int64'"),
        ({"output_dtype": "int7"}, "`output_dtype` must be .*, got 'int7'"),
        ({"transpose_kernel": True}, r"`inputs` must end in \[3\]"),
        ({"bias": [1.0]}, r"`bias` must have shape \[N\] with N = 3"),
    ],
)
def test_bad_arguments_are_refused(run, options, message):
    with refused(message):
        run(
            diffops.quantized_inner_product,
            np.ones((2, 4), np.uint8),
            np.ones((4, 3), np.int8),
            **UNIT | options,
        )


def test_wrong_types_are_refused():
    with refused("`inputs` must be int8 or uint8, got float32"):
        diffops.quantized_inner_product(tf.ones([1, 1]), [[1]], **UNIT)
    with refused("`kernel` must be int8, got int64"):
        diffops.quantized_inner_product([[1]], [[200]], **UNIT)


@pytest.mark.parametrize(
    ("dtype", "zero_point", "most"),
    [("int8", 0, 131_071), ("uint8", 0, 65_793), ("uint8", 127, 33_025)],
)
def test_a_depth_that_could_overflow_is_refused(run, dtype, zero_point, most):
    def multiply(depth):
        arrays = np.zeros((1, depth), dtype), np.zeros((depth, 1), np.int8)
        return run(diffops.quantized_inner_product, *arrays, **UNIT, kernel_zero_point=zero_point)

    assert multiply(most) == 0
    with refused(f"at most {most} numbers .* could overflow, got {most + 1}"):
        multiply(most + 1)


@pytest.mark.parametrize(
    ("name", "value"), [("kernel_scale", np.float32(-1)), ("input_zero_point", np.int64(300))]
)
def test_bad_values_in_tensors_are_refused_or_give_nan(run, name, value):
    def function(value):
        return diffops.quantized_inner_product([[1, 2]], [[3], [4]], **UNIT | {name: value})

    if run.mode == "eager" or run.device == "cpu":
        with refused(f"`{name}` must be"):
            run(function, value)
    else:
        assert np.isnan(run(function, value)).all()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_bad_scale_on_the_gpu_reaches_its_own_row_or_output_alone(run, dtype):
    if run.mode == "eager" or run.device == "cpu":
        pytest.skip("there it is refused")

    def function(rows, outputs):
        scales = {"input_scale": rows, "kernel_scale": outputs, "output_dtype": dtype}
        arrays = np.ones((70, 2), np.int8), np.ones((2, 3), np.int8)
        return diffops.quantized_inner_product(*arrays, **UNIT | scales)

    rows, outputs = np.float32(np.arange(70) != 66), np.float32([1, np.inf, 1])
    expected = np.where((rows[:, None] == 0) | np.isinf(outputs), np.nan, 2)
    np.testing.assert_array_equal(np.float32(run(function, rows, outputs)), expected)
