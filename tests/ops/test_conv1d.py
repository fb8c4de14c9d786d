"""conv1d against known answers, the NumPy model and Keras."""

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
    Runner,
    assert_all_close,
    assert_close,
    gradients_of,
    refused,
)

ALGORITHMS = ["auto", "winograd", "direct"]
LAYOUTS = ["channels_last", "channels_first"]
direct = functools.partial(diffops.conv1d, algorithm="direct")


@pytest.fixture(params=["auto", "direct"])
def conv1d(request):
    return functools.partial(diffops.conv1d, algorithm=request.param)


def make(rng, batch, width, ins, outs, taps, dtype="float32", **options):
    """Returns the inputs, the kernel and the bias."""
    sizes = (ins, width) if options.get("data_format") == "channels_first" else (width, ins)
    ins //= options.get("groups", 1)
    arrays = [
        rng.standard_normal((batch, *sizes)),
        rng.standard_normal((taps, ins, outs)) / np.sqrt(max(taps * ins, 1)),
        rng.standard_normal(outs),
    ]
    return [x.astype(tf.as_dtype(dtype).as_numpy_dtype) for x in arrays]


def compare(run, conv1d, rng, *sizes, dtype="float32", tolerance=None, terms=0, **options):
    arrays = make(rng, *sizes, dtype, **options)
    grad = rng.standard_normal(reference.conv1d(*arrays, **options).shape).astype(arrays[0].dtype)
    actual = run.with_gradients(conv1d, *arrays, grad=grad, **options)
    expected = reference.conv1d(*arrays, grad=grad, **options)
    assert_all_close(actual, expected, tolerance or TOLERANCES[dtype], terms)


def test_is_a_cross_correlation(run, conv1d):
    inputs, kernel = np.float32([0, 1, 0, 0]), np.float32([1, 2, 3])
    assert run(conv1d, inputs[None, :, None], kernel[:, None, None]).ravel().tolist() == [2, 1]


def test_one_tap_is_a_matrix_product(run, conv1d, rng):
    inputs, kernel, _ = make(rng, 3, 11, 7, 5, 1)
    assert_close(run(conv1d, inputs, kernel), np.float64(inputs) @ kernel[0], 2e-6)


def test_an_identity_kernel_returns_its_input(run, conv1d, rng):
    inputs = rng.integers(-(2**18), 2**18, (2, 9, 6)).astype(np.float32)
    kernel = np.float32([np.zeros((6, 6)), np.eye(6), np.zeros((6, 6))])
    np.testing.assert_array_equal(run(conv1d, inputs, kernel, padding="same"), inputs)


@st.composite
def problems(draw):
    def pick(*choices):
        return draw(st.sampled_from(choices))

    groups, taps = pick(1, 1, 1, 2, 3, 20), pick(3, 1, 2, 5, 12)
    ins, outs = (pick(1, 2, 3, 4, 8, 9, *[16, 24, 40, 70] * (groups < 20)) for _ in range(2))
    options = {
        "strides": pick(1, 1, 2, 3, 4, 17),
        "padding": pick("valid", "same", "causal"),
        "dilation_rate": pick(1, 1, 2, 3, 6, 150),
        "groups": groups,
        "data_format": pick(*LAYOUTS),
    }
    reach = (taps - 1) * options["dilation_rate"] * (options["padding"] == "valid")
    width = reach + pick(7, 1, 2, 16, 51, 64, 130, 600)
    return (pick(2, 1, 7), width, ins * groups, outs * groups, taps), options


@settings(max_examples=150)
@given(problems(), st.sampled_from(list(TOLERANCES)))
def test_all_options_match_numpy(eager, conv1d, problem, dtype):
    compare(eager, conv1d, np.random.default_rng(0), *problem[0], dtype=dtype, **problem[1])


@settings(max_examples=60)
@given(problems())
def test_all_options_match_numpy_with_tf32(eager, conv1d, tf32, problem):
    sizes, options = problem
    options |= {"tolerance": TF32_TOLERANCE, "terms": 1}  # There may be a single output.
    compare(eager, conv1d, np.random.default_rng(0), *sizes, **options)


@given(problems())
def test_all_options_that_keras_takes_match_it(eager, conv1d, problem):
    sizes, options = problem
    if options["strides"] > 1:
        options["dilation_rate"] = 1
    inputs, *weights = make(np.random.default_rng(0), *sizes, **options)
    layer = keras.layers.Conv1D(*sizes[3:], **{**options, "data_format": "channels_last"})
    axes = (0, 2, 1) if options["data_format"] == "channels_first" else (0, 1, 2)
    with tf.device("cpu"):
        layer.build(inputs.transpose(axes).shape)
        layer.set_weights(weights)
        expected = layer(inputs.transpose(axes)).numpy().transpose(axes)
    assert_close(eager(conv1d, inputs, *weights, **options), expected, TOLERANCES["float32"])


@pytest.mark.parametrize("data_format", LAYOUTS)
@pytest.mark.parametrize(
    "options",
    [
        {"strides": 2, "dilation_rate": 3, "padding": "same"},
        {"strides": 4, "dilation_rate": 2, "padding": "causal", "groups": 2},
        {"dilation_rate": 4},
        {"groups": 16, "strides": 3, "padding": "same"},
    ],
)
def test_strides_dilation_and_groups_have_gradients(run, conv1d, rng, data_format, options):
    compare(run, conv1d, rng, 3, 41, 16, 16, 4, data_format=data_format, **options)


usual_shapes = pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ((40, 100, 32, 32, 30), {}),
        ((9, 128, 9, 64, 5), {"padding": "same"}),
        ((3, 1000, 4, 320, 26), {}),
        ((2, 4000, 64, 64, 3), {"padding": "causal", "dilation_rate": 64}),
        ((2, 100, 300, 136, 3), {"padding": "same"}),
        ((2, 3000, 1, 48, 400), {"strides": 160}),
        ((3, 500, 72, 72, 31), {"groups": 72, "padding": "same"}),
        ((500, 3, 24, 24, 3), {}),
    ],
    ids=["short", "sensor", "genome", "wavenet", "wide", "audio", "depthwise", "one_output"],
)


@pytest.mark.parametrize("data_format", LAYOUTS)
@usual_shapes
def test_usual_shapes_by_default(eager, rng, tf32, sizes, options, data_format):
    options = {**options, "data_format": data_format, "tolerance": TF32_TOLERANCE}
    compare(eager, diffops.conv1d, rng, *sizes, **options)


@pytest.mark.parametrize("dtype", list(TOLERANCES))
@pytest.mark.parametrize("data_format", LAYOUTS)
@usual_shapes
def test_usual_shapes(eager, rng, sizes, options, data_format, dtype):
    compare(eager, direct, rng, *sizes, dtype=dtype, data_format=data_format, **options)


# Channels in whole units of 16 bytes, and work enough that Hopper GPUs take their TMA kernels.
FOR_TMA = {
    "folded": ((2000, 60, 32, 32, 30), {}),
    "folded_few_examples": ((3, 30_000, 24, 32, 25), {"padding": "same"}),
    "folded_wider": ((1000, 50, 64, 56, 21), {"padding": "causal"}),
    "dilated": ((40, 3001, 64, 64, 3), {"padding": "causal", "dilation_rate": 64}),
    "wide": ((9, 700, 264, 200, 5), {"padding": "same"}),
    "strided": ((20, 1000, 128, 96, 7), {"padding": "same", "strides": 3}),
    "long_strides": ((200, 400, 64, 128, 12), {"strides": 10}),
    "groups": ((6, 900, 384, 408, 5), {"groups": 3, "activation": "silu"}),
}


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("name", FOR_TMA)
def test_large_work_in_halves_and_tf32(eager, rng, tf32, name, dtype):
    (batch, *sizes), options = FOR_TMA[name]
    batch = batch if eager.device == "gpu" else -(batch // -20)  # The model is slow.
    tolerance = max(TOLERANCES[dtype], 2.0**-10)
    compare(eager, direct, rng, batch, *sizes, dtype=dtype, tolerance=tolerance, **options)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("position", [0, 9, 38, 59])
def test_an_infinity_stays_in_its_windows_where_they_share_rows(eager, rng, tf32, position, dtype):
    inputs, kernel, bias = make(rng, *FOR_TMA["folded"][0], dtype)
    clean = eager(direct, inputs, kernel, bias)
    inputs[613, position, 5] = np.inf
    spiked = eager(direct, inputs, kernel, bias)
    reached = np.zeros(clean.shape, bool)
    reached[613, max(position - 29, 0) : position + 1] = True
    np.testing.assert_array_equal(np.float32(spiked[~reached]), np.float32(clean[~reached]))
    assert not np.isfinite(np.float32(spiked[reached])).any()


@settings(max_examples=40)
@given(st.data())
def test_winograd_matches_numpy(eager, data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    groups, width = pick(1, 2), pick(100, 47, 75, 1100)
    sizes = (
        1 + 1500 // width,
        width,
        groups * pick(32, 20, 27, 64),
        groups * pick(32, 19, 48),
        pick(30, 8, 13, 23),
    )
    options = {"padding": pick("valid", "same", "causal"), "data_format": pick(*LAYOUTS)}
    options |= {"groups": groups, "strides": pick(1, 1, 2), "dtype": pick(*TOLERANCES)}
    winograd = functools.partial(diffops.conv1d, algorithm="winograd")
    compare(eager, winograd, np.random.default_rng(0), *sizes, **options)


@pytest.mark.parametrize("data_format", LAYOUTS)
@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ((3, 401, 250, 200, 7), {"padding": "same"}),
        ((1, 1030, 2 * 300, 2 * 140, 4), {"padding": "causal", "groups": 2}),
        ((2, 50, 150, 700, 5), {"strides": 3}),
    ],
)
def test_kernels_larger_than_the_cache(eager, conv1d, rng, sizes, options, data_format):
    compare(eager, conv1d, rng, *sizes, data_format=data_format, activation="silu", **options)


# Channels and taps for which the forward pass takes each of the forms of winograd.h.
FORMS = {
    "2": (32, 14),
    "3": (27, 15),
    "4": (300, 5),
    "5": (64, 10),
    "7": (131, 7),
    "2x2": (32, 13),
    "2x3": (27, 30),
    "2x4": (165, 9),
}


@pytest.mark.parametrize("form", FORMS)
def test_winograd_keeps_a_nan_to_its_windows_at_each_place_of_a_set(rng, form):
    channels, taps = FORMS[form]
    inputs, kernel, bias = make(rng, 8, 200, channels, channels + 7, taps)
    run = functools.partial(Runner("cpu", "eager"), diffops.conv1d, padding="causal")
    reached = np.zeros((8, 200), bool)
    with tf.device("cpu"):
        clean = run(inputs, kernel, bias, algorithm="winograd")
        assert not np.array_equal(clean, run(inputs, kernel, bias, algorithm="direct"))
        for example, position in enumerate(range(50, 58)):
            inputs[example, position, -1] = np.nan
            reached[example, position : position + taps] = True
        spiked = run(inputs, kernel, bias, algorithm="winograd")
    np.testing.assert_array_equal(spiked[~reached], clean[~reached])
    assert np.isnan(spiked[reached]).all()


@pytest.mark.parametrize(
    "sizes",
    [(40, 100, 32, 32, 30), *((2, 600, n, n + 7, taps) for n, taps in FORMS.values() if n < 300)],
    ids=str,
)
def test_winograd_is_about_as_accurate_as_direct(rng, sizes):
    batch, width, _, outs, taps = sizes
    arrays = make(rng, *sizes)
    grad = rng.standard_normal((batch, width - taps + 1, outs), np.float32)
    expected = reference.conv1d(*arrays, grad=grad)
    with tf.device("cpu"):
        results = [
            Runner("cpu", "eager").with_gradients(
                diffops.conv1d, *arrays, grad=grad, algorithm=name
            )
            for name in ("direct", "winograd")
        ]
    for unpaired, paired, exact in list(zip(*results, expected, strict=True))[:3]:
        assert not np.array_equal(unpaired, paired)
        assert np.std(paired - exact) < 2 * np.std(unpaired - exact)


@pytest.mark.parametrize("dtype", list(TOLERANCES))
@pytest.mark.parametrize("activation", list(reference.ACTIVATIONS))
def test_activations(eager, conv1d, rng, activation, dtype):
    arrays = make(rng, 2, 50, 5, 19, 3, dtype)
    arrays[0] *= np.geomspace(1e-3, 30, 50)[:, None].astype(arrays[0].dtype)
    expected = reference.conv1d(*arrays, activation=activation)
    assert_close(eager(conv1d, *arrays, activation=activation), expected, TOLERANCES[dtype])
    # In half precision the slope is rounded too.
    tolerance = TOLERANCES[dtype] * (2 if "16" in dtype else 1)
    compare(
        eager, conv1d, rng, 2, 50, 5, 19, 3, dtype=dtype, activation=activation, tolerance=tolerance
    )


@pytest.mark.parametrize("activation", ["gelu", "silu"])
def test_an_activation_that_was_fused_has_gradients(device, conv1d, rng, activation):
    arrays = make(rng, 2, 9, 3, 4, 2)

    @tf.function
    def both(*tensors):
        output = conv1d(*tensors, activation=activation)
        return [output, *tf.gradients(output, list(tensors))]

    expected = reference.conv1d(*arrays, activation=activation, grad=np.ones((2, 8, 4)))
    assert_all_close([x.numpy() for x in both(*arrays)], expected, TOLERANCES["float32"])


@pytest.mark.parametrize("data_format", LAYOUTS)
def test_tf32_is_used_only_on_request(run, rng, tf32, tensor_cores, data_format):
    sizes, options = (5, 70, 20, 24, 7), {"data_format": data_format}
    compare(run, direct, rng, *sizes, tolerance=2.0**-10, **options)
    arrays = make(rng, *sizes, **options)
    error = np.abs(run(direct, *arrays, **options) - reference.conv1d(*arrays, **options)).max()
    assert (error > 1e-4) == (run.device == "gpu")


@pytest.mark.parametrize("data_format", LAYOUTS)
def test_auto_matches_numpy_on_wide_channels(run, rng, tf32, data_format):
    def with_known_channels(inputs, kernel, bias, **options):
        sizes = [None, None, 1024] if data_format == "channels_last" else [None, 1024, None]
        arrays = map(tf.ensure_shape, (inputs, kernel, bias), (sizes, [3, 1024, 1024], [1024]))
        return diffops.conv1d(*arrays, **options)

    for options in {"padding": "causal", "dilation_rate": 2}, {"padding": "same", "strides": 2}:
        options |= {"data_format": data_format, "activation": "tanh", "tolerance": 2.0**-8}
        compare(run, with_known_channels, rng, 2, 21, 1024, 1024, 3, **options)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_auto_runs_wherever_its_graph_is_placed(device, rng, tf32, dtype):
    inputs, kernel, _ = make(rng, 2, 70, 32, 32, 3, dtype, data_format="channels_first")
    options = {"strides": 32, "data_format": "channels_first"}
    convolve = tf.function(lambda x: diffops.conv1d(x, kernel, **options))
    [mapped] = tf.data.Dataset.from_tensors(inputs).map(convolve)
    with tf.device("cpu"):
        scoped = convolve(inputs)
    for output in mapped, scoped:
        assert_close(output.numpy(), reference.conv1d(inputs, kernel, **options), TOLERANCES[dtype])


@pytest.mark.parametrize("mask", ["zero taps", "tiny taps", "one channel's taps"])
def test_auto_keeps_a_fill_value_out_where_it_is_masked(eager, rng, mask):
    inputs, kernel, _ = make(rng, 16, 300, 32, 16, 30)
    channels = np.s_[:1] if mask == "one channel's taps" else np.s_[:]
    inputs[:, 200:, channels] = 1e9
    kernel[15:, channels] *= 1e-9 if mask == "tiny taps" else 0
    grad = rng.standard_normal((16, 271, 16), np.float32)
    grad[:, 171:] = 0  # The loss sees no window that holds the fill value.
    output, *gradients = eager.with_gradients(diffops.conv1d, inputs, kernel, grad=grad)
    expected = reference.conv1d(inputs, kernel, grad=grad)
    assert_close(output[:, :186], expected[0][:, :186], TOLERANCES["float32"])
    assert_all_close(gradients, expected[1:3], TOLERANCES["float32"])


def test_auto_saves_products_on_an_ordinary_kernel(rng):
    arrays = make(rng, 16, 300, 32, 16, 30)
    with tf.device("cpu"):
        auto, paired, unpaired = (diffops.conv1d(*arrays, algorithm=x) for x in ALGORITHMS)
    assert np.array_equal(auto, paired) and not np.array_equal(auto, unpaired)


@pytest.mark.parametrize("activation", list(reference.ACTIVATIONS))
def test_finite_differences_to_second_order(eager, conv1d, rng, activation):
    options = {"strides": 2, "dilation_rate": 2, "groups": 2, "padding": "same"}
    function = functools.partial(conv1d, activation=activation, **options)
    arrays = make(rng, 2, 5, 4, 2, 2, "float64", **options)
    eager.check_gradients(function, *arrays)
    eager.check_gradients(gradients_of(function), *arrays)


def test_finite_differences_to_third_order(run, conv1d, rng):
    options = {"padding": "causal", "data_format": "channels_first"}
    arrays = make(rng, 1, 4, 2, 2, 2, "float64", **options)

    def function(*tensors):
        tensors = map(tf.ensure_shape, tensors, (x.shape for x in arrays))
        return conv1d(*tensors, activation="silu", **options)

    run.check_gradients(gradients_of(gradients_of(function)), *arrays, atol=1e-6)


@pytest.mark.parametrize("groups", [1, 4])
def test_a_batch_over_65535(eager, conv1d, rng, groups):
    compare(eager, conv1d, rng, 70_000, 5, 4, 4, 3, padding="same", groups=groups)


@pytest.mark.parametrize("mean", [0, 1])
def test_the_kernel_gradient_is_accurate_at_batch_100000(eager, conv1d, rng, mean):
    # With a mean, every term has one sign, and a sum that truncates or runs too long drifts.
    few = 100
    inputs, kernel, _ = (
        make(rng, few, 100, 32, 32, 30) if eager.device == "gpu" else make(rng, few, 40, 8, 8, 10)
    )
    inputs += 3 * mean
    grad = 3 * mean + rng.standard_normal(reference.conv1d(inputs, kernel).shape, np.float32)
    expected = 100_000 // few * reference.conv1d(inputs, kernel, grad=grad)[2]
    inputs, grad = (tf.tile(x, [100_000 // few, 1, 1]) for x in (inputs, grad))
    kernel = tf.constant(kernel)
    with tf.GradientTape() as tape:
        tape.watch(kernel)
        output = conv1d(inputs, kernel)
    assert_close(tape.gradient(output, kernel, grad).numpy(), expected, 1e-4)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("data_format", LAYOUTS)
@pytest.mark.parametrize("spike", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize(("ins", "taps", "groups"), [(3, 5, 1), (32, 30, 1), (9, 3, 9)])
def test_a_spike_stays_in_its_windows(
    eager, conv1d, rng, ins, taps, groups, spike, data_format, dtype
):
    for strides, dilation in (1, 1), (2, 3):
        options = {"strides": strides, "dilation_rate": dilation, "groups": groups}
        options |= {"padding": "causal", "data_format": data_format}
        inputs, kernel, bias = make(rng, 6, 200, ins, 18, taps, dtype, **options)
        clean = eager(conv1d, inputs, kernel, bias, **options)
        place = (1, 0, 98) if data_format == "channels_first" else (1, 98, 0)
        marked = np.zeros(inputs.shape)
        marked[place], inputs[place] = 1, spike
        reached = reference.conv1d(marked, np.ones(kernel.shape), **options) > 0
        spiked = eager(conv1d, inputs, kernel, bias, **options)
        np.testing.assert_array_equal(np.float32(spiked[~reached]), np.float32(clean[~reached]))
        assert reached.any() and not (np.abs(np.float32(spiked[reached])) < 1e20).any()


@pytest.mark.parametrize("groups", [1, 24])
def test_results_repeat_bit_for_bit(eager, conv1d, rng, groups):
    arrays = make(rng, 300, 90, 24, 24, 5, groups=groups)
    grad = rng.standard_normal((300, 86, 24))
    first, second = (eager.with_gradients(conv1d, *arrays, grad=grad, groups=groups) for _ in "12")
    assert [x.tobytes() for x in first] == [x.tobytes() for x in second]


@pytest.mark.parametrize("sizes", [(0, 5, 2, 3), (2, 0, 2, 3), (2, 5, 0, 3), (2, 5, 2, 0)])
def test_empty_axes(run, conv1d, rng, sizes):
    compare(run, conv1d, rng, *sizes, 3, padding="same", activation="tanh")


def test_takes_no_bias_lists_variables_and_tuples(device, conv1d):
    kernel = tf.Variable([[[2.0]]])
    with tf.GradientTape() as tape:
        output = conv1d([[[1], [2], [3]]], kernel, strides=(2,), name="mine")
    assert output.numpy().ravel().tolist() == [2, 6] and tape.gradient(output, kernel) == 4


@pytest.mark.parametrize(
    ("inputs", "options", "expected"),
    [
        ([None, 10, 4], {"strides": 2}, [None, 4, 6]),
        ([2, None, 4], {"padding": "same"}, [2, None, 6]),
        (
            [2, 4, 9],
            {"padding": "causal", "strides": 2, "data_format": "channels_first"},
            [2, 6, 5],
        ),
        (None, {}, [None, None, 6]),
    ],
)
def test_static_shapes(conv1d, inputs, options, expected):
    function = tf.function(lambda x: conv1d(x, tf.zeros([3, 4, 6]), **options))
    assert function.get_concrete_function(tf.TensorSpec(inputs)).output_shapes.as_list() == expected


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(2, 9, 4), (3, 5, 6)], {}, r"`kernel` must .* Cin/groups = 4 .*, got \[3, 5, 6\]"),
        ([(2, 9, 4), (3, 1, 6)], {"groups": 3}, "`groups` must divide the 4 channels.*got 3"),
        ([(2, 9, 4), (3, 1, 6)], {"groups": 4}, "`groups` must divide the 6 output.*got 4"),
        ([(2, 9, 4), (3, 4, 6)], {"groups": 0}, "`groups` must be .* at least 1, got 0"),
        ([(2, 9, 4), (3, 4, 6)], {"strides": 0}, "`strides` must be .* at least 1, got 0"),
        ([(2, 9, 4), (3, 4, 6)], {"strides": 2**40}, "`strides` must be from 1 to"),
        ([(2, 9, 4), (3, 4, 6)], {"dilation_rate": -1}, "`dilation_rate` must be .* 1, got -1"),
        ([(2, 9, 4), (3, 4, 6)], {"dilation_rate": 5}, "width of 9, got a span of 11"),
        (
            [(2, 9, 4), (3, 4, 6)],
            {"dilation_rate": 2**29, "padding": "same"},
            "`kernel` may have at most",
        ),
        ([(2, 2, 256), (3, 256, 256)], {}, "`kernel` .* width of 2, got a span of 3"),
        ([(2, 9, 4), (0, 4, 6)], {}, "`kernel` must have at least one tap"),
        (
            [(2, 9, 256), (3, 256, 256), (5,)],
            {},
            r"`bias` must have shape \[Cout\] with Cout = 256",
        ),
        ([(9, 4), (3, 4, 6)], {}, r"`inputs` must have shape \[B, W, Cin\], got "),
        ([(2, 9, 4), (3, 4, 6)], {"padding": "SAME"}, "`padding` must be .*, got 'SAME'"),
        ([(2, 9, 4), (3, 4, 6)], {"data_format": "NWC"}, "`data_format` must be"),
        ([(2, 9, 4), (3, 4, 6)], {"activation": "elu"}, "`activation` must be .*, got 'elu'"),
        ([(2, 9, 4), (3, 4, 6)], {"algorithm": "fft"}, "`algorithm` must be"),
    ],
)
def test_bad_input_is_refused(run, conv1d, tf32, shapes, options, message):
    with refused(message):
        run(conv1d, *(np.zeros(shape, np.float32) for shape in shapes), **options)


def test_huge_strides_and_dilations_read_nothing_outside(eager, conv1d, rng):
    for data_format in LAYOUTS:
        options = {"padding": "causal", "data_format": data_format}
        arrays = make(rng, 2, 9, 8, 8, 3, **options)
        for strides in 1, 2**29:
            grad = np.ones(reference.conv1d(*arrays, strides=strides, **options).shape)
            actual = eager.with_gradients(
                conv1d, *arrays, grad=grad, strides=strides, dilation_rate=2**28 - 1, **options
            )
            expected = reference.conv1d(
                *arrays, grad=grad, strides=strides, dilation_rate=9, **options
            )
            assert_all_close(actual, expected, TOLERANCES["float32"])
