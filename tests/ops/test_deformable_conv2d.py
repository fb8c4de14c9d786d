"""The DCNv4 op. What it shares with attention is tested there."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import assume, given
from hypothesis import strategies as st

import diffops
from tests.reference import sampling as reference
from tests.support import TOLERANCES, assert_all_close, assert_close, golden, refused, run_python


def problem(rng, size=(2, 7, 9), groups=3, channels=4, dtype=np.float64, kernel_size=3, **options):
    window = {
        key: options[key] for key in ("strides", "padding", "dilation_rate") if key in options
    }
    (rows, columns), (down, across) = reference.window_layout(size[1:], kernel_size, **window)
    taps = len(down) * len(across) - options.get("remove_center", 0)
    shape = size[0], len(rows), len(columns), groups, taps
    offsets = (
        np.round(rng.normal(0, 2, (*shape, 2)) * 32) / 32 + 1 / 64
    )  # Never on a pixel's centre.
    return [
        rng.standard_normal((*size, groups * channels)).astype(dtype),
        offsets.astype(np.float64 if dtype == np.float64 else np.float32),
        rng.standard_normal(shape).astype(dtype),
    ], rng.standard_normal((*shape[:3], groups * channels)).astype(dtype)


def assert_matches(run, inputs, grad, kernel_size=3, **options):
    options["kernel_size"] = kernel_size
    actual = run.with_gradients(diffops.deformable_conv2d, *inputs, grad=grad, **options)
    expected = reference.deformable_conv2d(*inputs, grad=grad, **options)
    for found, wanted in zip(actual, expected, strict=True):
        assert_close(found, wanted, TOLERANCES[found.dtype.name])
    return actual


def test_matches_the_original(run):
    data = golden("dcnv4_op")
    inputs = [data[name] for name in ("images", "offsets", "weights")]
    actual = run.with_gradients(
        diffops.deformable_conv2d, *inputs, grad=data["grad_output"], kernel_size=3, padding=1
    )
    for found, name in zip(actual, ["output", "d_images", "d_offsets", "d_weights"], strict=True):
        np.testing.assert_allclose(found, data[name], rtol=0, atol=1e-4)


def test_without_offsets_it_is_a_depthwise_convolution(eager, rng):
    images, kernel = rng.random((1, 6, 8, 2)), rng.random((3, 5, 2))
    weights = np.broadcast_to(kernel.T.reshape(2, 15), (1, 6, 8, 2, 15))
    actual = eager(
        diffops.deformable_conv2d,
        images,
        np.zeros((*weights.shape, 2)),
        weights,
        kernel_size=(3, 5),
    )
    padded = np.pad(images, [(0, 0), (1, 1), (2, 2), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 5), axis=(1, 2))
    assert_close(actual, np.einsum("bhwcij,ijc->bhwc", windows, kernel), 1e-12)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, tf.bfloat16.as_numpy_dtype])
@pytest.mark.parametrize("size", [(2, 7, 9), (1, 37, 45)])
def test_every_type_has_gradients(run, rng, dtype, size):
    assert_matches(run, *problem(rng, size, 4, 16, dtype))


pairs = lambda least, most: st.integers(least, most) | st.tuples(*[st.integers(least, most)] * 2)  # noqa: E731


@given(
    seed=st.integers(0, 2**32),
    size=st.tuples(st.integers(1, 3), st.integers(1, 40), st.integers(1, 40)),
    groups=st.integers(1, 4),
    channels=st.integers(1, 20),
    options=st.fixed_dictionaries(
        {
            "kernel_size": pairs(1, 5),
            "strides": pairs(1, 3),
            "padding": st.sampled_from(["same", "valid"]) | pairs(0, 4),
            "dilation_rate": pairs(1, 3),
            "offset_scale": st.sampled_from([1.0, 0.7, 2.0]),
            "remove_center": st.booleans(),
        }
    ),
)
def test_any_window(eager, seed, size, groups, channels, options):
    inputs, grad = problem(np.random.default_rng(seed), size, groups, channels, **options)
    assume(grad.size)
    assert_matches(eager, inputs, grad, **options)


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ({"size": (67, 3, 4)}, {}),
        ({"groups": 300, "channels": 2}, {}),
        ({"size": (1, 20, 23)}, {"kernel_size": 7}),
        ({"size": (1, 70, 81)}, {"strides": 2}),
        ({"channels": 13}, {}),
        ({"size": (0, 5, 5)}, {}),
        ({"size": (2, 0, 5)}, {}),
        ({"size": (1, 2, 70_000), "groups": 1}, {}),
    ],
    ids=[
        "odd batch",
        "many groups",
        "7x7",
        "stride 2",
        "odd channels",
        "no batch",
        "no rows",
        "wide",
    ],
)
def test_sizes_that_other_kernels_refuse(run, rng, sizes, options):
    assert_matches(run, *problem(rng, dtype=np.float32, **sizes, **options), **options)


def test_an_example_does_not_depend_on_its_batch(eager, rng):
    inputs, grad = problem(rng, (4, 14, 14), 4, 16, np.float32)
    together = assert_matches(eager, inputs, grad)
    alone = assert_matches(eager, [x[2:3] for x in inputs], grad[2:3])
    assert_all_close([x[2:3] for x in together], alone, 1e-6)


def test_gradients_match_finite_differences(run, rng):
    options = {"kernel_size": (2, 3), "strides": 2, "offset_scale": 0.7, "remove_center": True}
    inputs, _ = problem(rng, (1, 4, 3), 2, 2, **options)
    run.check_gradients(lambda *x: diffops.deformable_conv2d(*x, **options), *inputs)


def test_determinism_repeats_bit_for_bit(eager, rng, determinism):
    inputs, grad = problem(rng, (2, 40, 50), 2, 16, np.float32)
    first, again = (assert_matches(eager, inputs, grad) for _ in range(2))
    assert all(a.tobytes() == b.tobytes() for a, b in zip(first, again, strict=True))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -3e38, 2.0**31])
def test_a_wild_offset_adds_nothing_and_makes_no_nan(eager, rng, bad):
    inputs, grad = problem(rng, dtype=np.float32)
    inputs[1][0, 3, 4, :, :, 0] = inputs[1][1, 0, 0, 1, 4, 1] = bad
    assert not assert_matches(eager, inputs, grad)[0][0, 3, 4].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strides": 2}, r"`offsets` must have shape \[B, Ho, Wo, G, K, 2\] with Ho = 4"),
        ({"remove_center": True}, r"`offsets` .* with K = 8 \(from `kernel_size`\)"),
        ({"strides": 0}, "`strides` must be at least 1, got 0"),
        ({"dilation_rate": (1, 2, 3)}, "`dilation_rate` must be an integer or a pair"),
        ({"padding": -1}, "`padding` must be at least 0, got -1"),
        ({"padding": "causal"}, "`padding` must be 'same' or 'valid', got 'causal'"),
        ({"kernel_size": 9, "padding": "valid"}, "must fit the padded image's 7 pixels, got 9"),
        ({"kernel_size": 5000}, "`kernel_size` must be from 1 to 1024, got 5000"),
        ({"offset_scale": np.inf}, "`offset_scale` must be finite"),
    ],
)
def test_bad_windows_are_refused(run, rng, options, message):
    with refused(message):
        run(diffops.deformable_conv2d, *problem(rng)[0], **{"kernel_size": 3, **options})


def test_channels_must_divide_into_groups(run, rng):
    (images, *points), _ = problem(rng)
    with refused("`images` must be divisible by the 3 groups of `offsets`, got 11"):
        run(diffops.deformable_conv2d, images[..., :11], *points, kernel_size=3)


@pytest.mark.slow
def test_runs_on_a_second_device_with_its_own_stream(device):
    code = f"""
import numpy as np, tensorflow as tf
first = tf.config.list_physical_devices("{device.upper()}")[0]
limit = 1024 if first.device_type == "GPU" else None
tf.config.set_logical_device_configuration(first, [tf.config.LogicalDeviceConfiguration(limit)] * 2)
from tests.ops.test_deformable_conv2d import assert_matches, problem
from tests.support import Runner
for mode in "eager", "xla":
    with tf.device("{device}:1"):
        assert_matches(Runner("{device}:1", mode), *problem(np.random.default_rng(0), (2, 40, 50)))
"""
    run_python("-c", code, TF_FORCE_GPU_ALLOW_GROWTH="false")
