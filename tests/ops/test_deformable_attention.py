"""Deformable attention."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import diffops
from diffops._library import kernels
from tests.reference import sampling as reference
from tests.support import TOLERANCES, assert_close, refused

LEVELS = [(7, 11), (4, 5), (1, 3)]
BFLOAT16 = tf.bfloat16.as_numpy_dtype


def problem(
    rng, levels=LEVELS, batch=2, queries=9, heads=3, channels=5, points=2, dtype=np.float64
):
    """[value, locations, weights] and an output gradient. `points` may list each level's."""
    axes = [sum(points)] if isinstance(points, list) else [len(levels), points]
    shape = batch, queries, heads, *axes
    value = rng.standard_normal((batch, sum(h * w for h, w in levels), heads, channels))
    # Multiples of 2^-10 place exactly in float32, so that no point rounds into another pixel.
    locations = np.round(rng.uniform(-0.2, 1.2, (*shape, 2)) * 512) / 512 + 1 / 1024
    locations = locations.astype(np.float64 if dtype == np.float64 else np.float32)
    grad = rng.standard_normal((batch, queries, heads * channels)).astype(dtype)
    return [value.astype(dtype), locations, rng.standard_normal(shape).astype(dtype)], grad


def results(run, inputs, grad, levels=LEVELS, **options):
    """The level shapes go in as a tensor."""
    arrays = inputs[0], np.array(levels), *inputs[1:]
    return run.with_gradients(diffops.deformable_attention, *arrays, grad=grad, **options)


def assert_matches(run, inputs, grad, levels=LEVELS, **options):
    actual = results(run, inputs, grad, levels, **options)
    assert [x.dtype for x in actual] == [grad.dtype, *(x.dtype for x in inputs)]
    expected = reference.deformable_attention(inputs[0], levels, *inputs[1:], grad=grad, **options)
    for found, wanted in zip(actual, expected, strict=True):
        assert_close(found, wanted, TOLERANCES[found.dtype.name])
    return actual


def test_a_pixel_centre_reads_that_pixel_and_a_corner_a_quarter_of_it(run):
    value = np.arange(1, 7, dtype=np.float32).reshape(1, 6, 1, 1)  # Two rows of three.
    locations = np.float32([[2.5 / 3, 0.25], [0.5 / 3, 0.75], [1, 1], [0.5, 0.5]])
    inputs = (
        value,
        np.int32([[2, 3]]),
        locations.reshape(1, 4, 1, 1, 1, 2),
        np.ones((1, 4, 1, 1, 1), "f"),
    )
    assert_close(
        run(diffops.deformable_attention, *inputs).ravel(), np.array([3, 4, 1.5, 3.5]), 1e-6
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, BFLOAT16])
@pytest.mark.parametrize("softmax", [False, True])
def test_matches_the_model(run, rng, dtype, softmax):
    assert_matches(run, *problem(rng, heads=4, channels=32, points=4, dtype=dtype), softmax=softmax)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BFLOAT16])
@pytest.mark.parametrize("channels", [1, 2, 7, 8, 9, 16, 20, 24, 33, 40, 63, 64, 70, 136, 264])
@pytest.mark.parametrize(("queries", "points"), [(21, 3), (700, 12)])
def test_any_channel_count(eager, rng, dtype, channels, queries, points):
    sizes = {"queries": queries, "heads": 2, "channels": channels, "points": [points, 1, 2]}
    assert_matches(
        eager, *problem(rng, batch=1, dtype=dtype, **sizes), points_per_level=sizes["points"]
    )


@given(
    seed=st.integers(0, 2**32),
    levels=st.lists(st.tuples(st.integers(1, 20), st.integers(1, 20)), min_size=1, max_size=6),
    queries=st.sampled_from([1, 5, 67, None]),
    heads=st.integers(1, 5),
    channels=st.integers(1, 40),
    softmax=st.booleans(),
    sampling=st.sampled_from(["bilinear", "discrete"]),
    dtype=st.sampled_from([np.float64, np.float32]),
)
def test_any_options(eager, seed, levels, queries, heads, channels, softmax, sampling, dtype):
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, 9, len(levels)).tolist()
    queries = queries or sum(h * w for h, w in levels)
    inputs, grad = problem(rng, levels, 2, queries, heads, channels, counts, dtype)
    assert_matches(
        eager, inputs, grad, levels, softmax=softmax, points_per_level=counts, sampling=sampling
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize(
    "sizes",
    [
        {"levels": [(37, 70), (19, 35), (3, 5)], "queries": 3270, "channels": 8, "points": 4},
        {"levels": [(20, 150), (10, 75), (3, 5)], "queries": 3765, "channels": 32, "points": 5},
        {"levels": [(90, 110), (9, 7)], "queries": 200, "channels": 35, "points": 4},
        {"levels": [(90, 110), (0, 4), (9, 7)], "queries": 300, "channels": 16, "points": 4},
        {"levels": [(5, 6)], "queries": 50, "points": 300},
        {"levels": [(2, 3)] * 40, "points": 1, "channels": 32},
        {"levels": [(2, 3)], "batch": 70_000, "queries": 1, "heads": 1, "channels": 2},
        {"levels": [(2, 3)], "heads": 1100, "channels": 4},
    ],
    ids=[
        "encoder",
        "wide encoder",
        "odd decoder",
        "decoder",
        "many points",
        "many levels",
        "huge batch",
        "many heads",
    ],
)
def test_large_sizes(eager, rng, sizes, dtype):
    assert_matches(eager, *problem(rng, dtype=dtype, **sizes), sizes["levels"], softmax=True)


@pytest.mark.parametrize("queries", [900, 5000])
@pytest.mark.parametrize("channels", [8, 32])
def test_all_queries_on_one_point_are_summed_in_float32(eager, queries, channels):
    shape = 1, queries, 1, 1, 4
    inputs = (
        np.ones((1, 1, 1, channels), np.float16),
        np.full((*shape, 2), 0.5, "f"),
        np.ones(shape, np.float16),
    )
    actual = results(eager, inputs, np.ones((1, queries, channels), np.float16), [(1, 1)])
    assert (actual[1] == 4 * queries).all()  # float16 itself would stop counting at 2048.


@pytest.mark.parametrize(
    ("locations", "weights"), [(np.float16, np.float16), (np.float32, np.float32)]
)
def test_positions_and_weights_may_have_either_type_beside_half(run, rng, locations, weights):
    (value, *points), grad = problem(rng, channels=8, dtype=np.float16)
    assert_matches(
        run, [value, points[0].astype(locations), points[1].astype(weights)], grad, softmax=True
    )


@pytest.mark.parametrize(
    "options", [{}, {"softmax": True, "points_per_level": [3, 1]}], ids=["plain", "softmax"]
)
def test_gradients_match_finite_differences(run, rng, options):
    levels = [(3, 4), (2, 1)]
    inputs, _ = problem(rng, levels, 1, 2, 2, 2, options.get("points_per_level", 2))
    run.check_gradients(
        lambda v, *x: diffops.deformable_attention(v, levels, *x, **options), *inputs
    )


def test_discrete_sampling_gives_locations_no_gradient(run, rng):
    assert not assert_matches(run, *problem(rng), sampling="discrete")[2].any()


def test_softmax_takes_extreme_logits(eager, rng):
    inputs, grad = problem(rng, dtype=np.float32)
    inputs[2] *= 300
    inputs[2][..., 0, 0] = -np.inf
    assert_matches(eager, inputs, grad, softmax=True)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_level_shapes_change_without_retracing(device, rng, jit_compile):
    specs = [tf.TensorSpec([None] * rank, tf.float64) for rank in (4, 6, 5)]
    specs.insert(1, tf.TensorSpec([2, 2], tf.int32))
    attend = tf.function(
        lambda *x: diffops.deformable_attention(*x), input_signature=specs, jit_compile=jit_compile
    )
    for levels in [(4, 6), (2, 3)], [(3, 2), (8, 3)], [(9, 5), (1, 1)]:
        (value, *points), _ = problem(rng, levels)
        [expected] = reference.deformable_attention(value, levels, *points)
        assert_close(attend(value, np.int32(levels), *points).numpy(), expected, 1e-12)
    assert attend.experimental_get_tracing_count() == 1


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, BFLOAT16])
@pytest.mark.parametrize("queries", [200, 3000])
def test_determinism_repeats_bit_for_bit(run, rng, determinism, dtype, queries):
    levels = [(150, 200), (3, 4)]  # So large that the fixed-point sums take several rounds.
    inputs, grad = problem(rng, levels, 1, queries, 3, 6, 3, dtype)
    first = assert_matches(run, inputs, grad, levels, softmax=queries > 200)
    again = results(run, inputs, grad, levels, softmax=queries > 200)
    assert all(a.tobytes() == b.tobytes() for a, b in zip(first, again, strict=True))


@pytest.mark.parametrize("queries", [9, 5000])
def test_determinism_scales_each_example_for_itself(eager, rng, determinism, queries):
    inputs, grad = problem(rng, batch=4, queries=queries, dtype=np.float32)
    scales = np.float32([1e-25, 1e25, 0, np.inf])[:, None, None]
    expected = reference.deformable_attention(inputs[0], LEVELS, *inputs[1:], grad=grad)[1]
    actual = results(eager, inputs, grad * scales)[1]
    assert_close(actual[:2] / scales[:2, None], expected[:2], TOLERANCES["float32"])
    assert not actual[2].any() and not np.isfinite(actual[3]).all()


@pytest.mark.parametrize("queries", [9, 5000])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 3e38, -1e10])
def test_a_wild_position_adds_nothing_and_makes_no_nan(eager, rng, bad, queries):
    inputs, grad = problem(rng, queries=queries, dtype=np.float32)
    inputs[1][0, 3, :, 1, 0, 0] = inputs[1][1, 5, 1, :, :, 1] = bad
    actual = assert_matches(eager, inputs, grad)
    assert not actual[0][1, 5, 5:10].any() and not actual[2][1, 5, 1].any()


def test_discrete_sampling_reads_the_border_for_huge_positions_and_nothing_for_nan(eager):
    value = np.arange(1, 7, dtype=np.float32).reshape(1, 6, 1, 1)
    locations = np.float32([[np.inf, -np.inf], [-1e30, 1e30], [np.nan, 0.5]]).reshape(
        1, 3, 1, 1, 1, 2
    )
    inputs = value, np.int32([[2, 3]]), locations, np.ones((1, 3, 1, 1, 1), "f")
    assert eager(diffops.deformable_attention, *inputs, sampling="discrete").ravel().tolist() == [
        3,
        4,
        0,
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_nan_value_reaches_only_the_queries_that_sample_it(eager, rng, dtype):
    inputs, grad = problem(rng, queries=60, heads=2, channels=16, dtype=dtype)
    inputs[0][:, 0] = np.nan
    expected = reference.deformable_attention(inputs[0], LEVELS, *inputs[1:], grad=grad)
    assert 0 < np.isnan(expected[0]).mean() < 0.3
    for found, wanted in zip(results(eager, inputs, grad), expected, strict=True):
        np.testing.assert_array_equal(np.isnan(found), np.isnan(wanted))


@pytest.mark.parametrize(
    "sizes",
    [
        {"batch": 0},
        {"queries": 0},
        {"heads": 0},
        {"channels": 0},
        {"points": 0},
        {"levels": [(0, 3)]},
    ],
)
def test_empty_inputs(run, rng, sizes):
    assert_matches(run, *problem(rng, **sizes), sizes.get("levels", LEVELS), softmax=True)


BAD_LEVELS = [
    ([(7, 11), (4, 5), (2, 3)], "must add up to the 100 pixels of `value`, got 103"),
    ([(7, 11), (4, 5), (-1, -3)], r"must hold sizes from 0 to 16777216, got \[-1, -3\]"),
    ([(2**62, 4), (10, 10), (0, 0)], "must hold sizes from 0"),
]


@pytest.mark.parametrize(("levels", "message"), BAD_LEVELS)
def test_bad_level_sizes_are_refused_where_python_sees_them(run, rng, levels, message):
    (value, *points), _ = problem(rng)
    with refused(f"`level_shapes` {message}"):
        run.compile(lambda: diffops.deformable_attention(value, levels, *points), [])()


@pytest.mark.parametrize(("levels", "message"), BAD_LEVELS)
@pytest.mark.parametrize("queries", [9, 5000])
def test_unseen_bad_level_sizes_are_refused_or_give_nan(run, rng, levels, message, queries):
    inputs, grad = problem(rng, queries=queries)
    if run.mode == "eager" or run.device == "cpu":
        with refused(f"`level_shapes` {message}"):
            results(run, inputs, grad, levels)
    else:
        assert all(np.isnan(x).all() for x in results(run, inputs, grad, levels))


@pytest.mark.parametrize(
    ("index", "change", "message"),
    [
        (0, np.s_[0], r"`value` must have shape \[B, S, M, D\], got \[\w+, \w+, \w+\]"),
        (1, np.s_[:1], r"`locations` must have shape .* with B = 2 \(from `value`\)"),
        (1, np.s_[:, :, :2], r"`locations` must have shape .* with M = 3"),
        (
            1,
            np.s_[:, :, :, :2],
            r"`locations` must have shape .* with L = 3 \(from `level_shapes`\)",
        ),
        (1, np.s_[..., :1], r"`locations` must have shape \[B, Q, M, L, P, 2\]"),
        (2, np.s_[:, :4], r"`weights` must have shape .* with Q = 9 \(from `locations`\)"),
    ],
)
def test_mismatched_shapes_are_refused(run, rng, index, change, message):
    inputs, grad = problem(rng)
    inputs[index] = inputs[index][change]
    with refused(message):
        results(run, inputs, grad)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"points_per_level": [1, 2]}, r"`points_per_level` must have shape \[L\] with L = 3"),
        ({"points_per_level": [1, 2, 4]}, r"`locations` .* T = 7 \(from `points_per_level`\)"),
        ({"points_per_level": [8, -1, -1]}, "`points_per_level` must hold counts from 0"),
        ({"points_per_level": 2}, "`points_per_level` must list a count for each level"),
        ({"sampling": "nearest"}, "`sampling` must be 'bilinear' or 'discrete', got 'nearest'"),
    ],
)
def test_bad_options_are_refused(eager, rng, options, message):
    with refused(message):
        results(eager, *problem(rng, points=[1, 2, 3]), **options)


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_half_precision_overflows_to_infinity(eager, dtype):
    """Loss scaling depends on it."""
    largest = float(tf.as_dtype(dtype).max)
    value = np.array([largest, -largest, np.inf, np.nan, 3], dtype).reshape(1, 1, 1, 5)
    points = np.full((1, 1, 1, 1, 1, 2), 0.5, np.float32), np.full((1, 1, 1, 1, 1), 2, dtype)
    output = eager(diffops.deformable_attention, value, np.array([[1, 1]]), *points)
    np.testing.assert_array_equal(np.float32(output).ravel(), [np.inf, -np.inf, np.inf, np.nan, 6])


def test_mismatched_types_are_refused(device, rng):
    value, locations, weights = map(tf.constant, problem(rng, dtype=np.float32)[0])
    with refused("`locations` must be float32, got float16"):
        diffops.deformable_attention(value, LEVELS, tf.cast(locations, tf.half), weights)
    with refused("must have the values' type"):
        kernels.diffops_deformable_attention(value, LEVELS, locations, tf.cast(weights, tf.double))
