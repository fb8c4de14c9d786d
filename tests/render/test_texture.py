"""Texture lookups."""

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

from diffops import render
from tests import scenes
from tests.reference import texture as reference
from tests.support import assert_all_close, assert_close, refused

filters = pytest.mark.parametrize("filter", ["nearest", "linear", "mipmap"])
wraps = pytest.mark.parametrize("wrap", ["repeat", "clamp", "mirror", "zero"])


def look_up(image, uv, derivatives, **options):
    # The sum gives the derivatives a gradient under every filter.
    unused = 0 * tf.reduce_sum(tf.zeros_like(derivatives) * derivatives)
    return render.texture(image, uv, uv_derivatives=derivatives, **options) + unused


def lookups(rng, size, points, channels=3, dtype=np.float64):
    """An image, points around it, and derivatives that reach every level."""
    steps = rng.standard_normal((*points, 2, 2)) * 2 ** rng.uniform(-8, 1, (*points, 1, 1))
    arrays = rng.random((*size, channels)), rng.uniform(-1.5, 2.5, (*points, 2)), steps
    return [x.astype(dtype) for x in arrays]


FLOOR = np.array([[-3, -1, -1], [3, -1, -1], [9, 2, -30], [-9, 2, -30]])
FLOOR_UV = np.float32([[-0.3, -0.2], [1.4, -0.1], [4.1, 7.3], [-2.2, 6.9]])


def floor_vertices():
    return render.project(FLOOR, render.perspective(1.0, 1.2, 0.5, 50)).numpy()


def draw_floor(image, vertices, uv, zoom=1, **options):
    found = render.fragments(vertices, scenes.QUAD, 200 * zoom, 240 * zoom)
    at, slopes = render.interpolate(uv, scenes.QUAD, found, derivatives=True)
    return tf.where(found.covered, render.texture(image, at, uv_derivatives=slopes, **options), 0)


@filters
@wraps
@pytest.mark.parametrize(("size", "bias"), [((64, 32), 0), ((45, 27), 0), ((64, 32), 1.3)])
def test_a_floor_in_perspective_matches_opengl(eager, rng, opengl, size, bias, filter, wrap):
    image, vertices = rng.random((*size, 3), np.float32), floor_vertices()
    options = {"filter": filter, "wrap": wrap, "level_bias": bias}
    # OpenGL leaves open how odd sizes are halved.
    levels = reference.pyramid(image) if size[0] % 2 else [image]
    expected = opengl.texture(levels, vertices, FLOOR_UV, scenes.QUAD, 200, 240, **options)
    error = np.abs(eager(draw_floor, image, vertices, FLOOR_UV, **options) - expected).max(-1)
    assert (expected > 0).mean() > (0.1 if wrap == "zero" else 0.4)
    if filter == "mipmap":  # OpenGL takes differences over 2 by 2 pixels, and rounds the level.
        assert error.mean() < 3e-3 and (error > 0.03).mean() < 0.002
    else:
        assert (error > 1e-2).mean() < 0.002


def test_anisotropy_comes_closer_to_supersampling(eager, rng):
    scene = (
        np.kron(rng.random((32, 32, 3), np.float32), np.ones((4, 4, 1), np.float32)),
        floor_vertices(),
        FLOOR_UV,
    )
    fine = eager(draw_floor, *scene, zoom=8).reshape(200, 8, 240, 8, 3).mean((1, 3))
    options = [{"filter": "mipmap", "max_anisotropy": n} for n in (1, 2, 16)]
    errors = [abs(eager(draw_floor, *scene, **x) - fine)[100:120, 90:150].mean() for x in options]
    assert errors[2] < errors[1] < errors[0] and errors[2] < 0.4 * errors[0]


def test_anisotropy_keeps_stripes_along_a_diagonal_footprint(eager):
    rows, columns = np.mgrid[:64, :64]
    image = np.float64((rows + columns) % 16 < 8)[..., None]
    uv, along = np.array([[4.0, 0], [12, 0]]) / 64, np.array([[[8, 8], [6.1, 5.9]]] * 2) / 64
    sharp = eager(look_up, image, uv, along, filter="mipmap", max_anisotropy=16)
    assert np.ptp(sharp) > 0.99 and np.ptp(eager(look_up, image, uv, along, filter="mipmap")) < 0.3


@pytest.mark.parametrize("channels", [3, 6])
def test_gradients_with_anisotropy_and_a_bias(run, rng, channels):
    image, uv, _ = lookups(rng, (9, 8), (1, 12), channels)
    derivatives = rng.standard_normal((1, 12, 2, 2)) * 2 ** rng.uniform(-5, 0, (1, 12, 2, 1))

    def function(image, uv, derivatives, bias):
        return look_up(image, uv, derivatives, filter="mipmap", max_anisotropy=5, level_bias=bias)

    arrays, grad = (
        [image, uv, derivatives, rng.uniform(-1, 1, (1, 12))],
        rng.random((1, 12, channels)),
    )
    if run.mode == "eager":
        run.check_gradients(function, *arrays)
    narrow = run.with_gradients(function, *map(np.float32, arrays), grad=grad)
    assert_all_close(narrow, run.with_gradients(function, *arrays, grad=grad), 1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("level", [0, 1, 3])
def test_a_whole_level_has_the_slope_to_the_next(run, rng, dtype, level):
    image, uv, _ = lookups(rng, (16, 16), (2, 30), dtype=dtype)
    for function, expected, arrays in [
        (render.texture, reference.texture, (image, uv)),
        (render.cube_texture, reference.cube_texture, (np.stack([image] * 6), uv[..., [0, 1, 0]])),
    ]:
        low, high = (expected(*arrays, filter="mipmap", level_bias=level + x) for x in (0, 1))

        def at_level(image, at, bias, function=function):
            return function(image, at, filter="mipmap", level_bias=bias)

        found = run.with_gradients(at_level, *arrays, np.full((2, 30), level, dtype), grad=low)
        assert_close(found[-1], (low * (high - low)).sum(-1), 1e-4)


def test_a_bias_alone_is_the_level(eager, rng):
    image, uv, _ = lookups(rng, (16, 12), (2, 30))
    for bias in 0, 2, 1.5, rng.uniform(-1, 6, (2, 30)):
        actual = eager(render.texture, image, uv, filter="mipmap", level_bias=bias)
        assert_close(actual, reference.texture(image, uv, filter="mipmap", level_bias=bias), 1e-12)


@filters
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_index_chooses_among_textures_of_any_sizes(run, rng, filter, dtype):
    _, uv, derivatives = lookups(rng, (1, 1), (2, 9, 37), dtype=dtype)
    images = [rng.random((*x, 3)).astype(dtype) for x in [(8, 8), (1, 1), (2, 1, 33), (21, 5)]]
    index, grad = rng.integers(-2, 4, (2, 9, 37), np.int32), rng.standard_normal((2, 9, 37, 3))
    options = {"filter": filter, "wrap": "mirror", "max_anisotropy": 3}

    def together(index, uv, derivatives, *images):
        images = [tf.ensure_shape(x, [None] * (x.shape.rank - 1) + [3]) for x in images]
        return look_up(images, uv, derivatives, index=index, **options)

    def apart(index, uv, derivatives, *images):
        each = [look_up(x, uv, derivatives, **options) for x in images]
        return sum(tf.where(index[..., None] == i, x, 0) for i, x in enumerate(each))

    found = (
        run.with_gradients(x, index, uv, derivatives, *images, grad=grad) for x in (together, apart)
    )
    assert_all_close(*found, 1e-5 if dtype == np.float32 else 1e-12)


def test_an_index_past_the_list_is_reported(run):
    def function(image, uv, index):
        return render.texture([image, image], uv, index=index)

    arrays = np.ones((2, 2, 1)), np.ones((1, 2, 2)), np.array([[1, 2]])
    if run.device == "gpu":
        assert np.isnan(run(function, *arrays)).ravel().tolist() == [False, True]
    else:
        with pytest.raises(
            tf.errors.OpError, match="`index` must be below the number of textures, 2, got 2"
        ):
            run(function, *arrays)


@filters
@wraps
@hypothesis.settings(max_examples=10)
@hypothesis.given(
    seed=st.integers(0, 1000),
    size=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    points=st.tuples(st.integers(1, 9), st.integers(1, 40)),
    channels=st.sampled_from([1, 2, 3, 4, 5, 33, 150]),
)
def test_any_size_matches_the_model(eager, filter, wrap, seed, size, points, channels):
    rng, options = np.random.default_rng(seed), {"filter": filter, "wrap": wrap}
    narrow = lookups(rng, size, points, channels, np.float32)
    wide, grad = list(map(np.float64, narrow)), rng.standard_normal((*points, channels))
    results = eager.with_gradients(look_up, *wide, grad=grad, **options)
    assert_close(results[0], reference.texture(*wide, **options), 1e-12)
    # A lookup is linear in the image.
    other = rng.standard_normal(wide[0].shape)
    change = (reference.texture(other, *wide[1:], **options) * grad).sum()
    assert (results[1] * other).sum() == pytest.approx(change, abs=1e-9)
    assert_all_close(eager.with_gradients(look_up, *narrow, grad=grad, **options), results, 1e-4)


@wraps
@pytest.mark.parametrize("channels", [1, 6])
def test_gradients_match_finite_differences(run, rng, wrap, channels):
    image, uv, derivatives = lookups(rng, (5, 4), (1, 5), channels)
    uv, derivatives = uv / 2 + 0.25, rng.uniform(-0.6, 0.6, derivatives.shape)
    uv[0, :2] = [0.43, 0.97], [0.04, 0.31]  # Outside, "zero" has no gradient to check.
    run.check_gradients(lambda *x: render.texture(*x, wrap=wrap), image, uv)
    run.check_gradients(lambda *x: look_up(*x, filter="mipmap", wrap=wrap), image, uv, derivatives)


@filters
def test_a_million_points_on_a_few_texels(eager, rng, filter):
    """The image's gradient is that of a few points, each with the sum of its copies' gradients."""
    image, *few = lookups(rng, (8, 8), (5,))
    copies = np.sort(rng.integers(0, 5, 1_000_000))
    grad = rng.random((len(copies), 3))
    summed = np.array([grad[copies == point].sum(0) for point in range(5)])
    many = [x[copies][None] for x in few]
    actual = eager.with_gradients(look_up, image, *many, grad=grad[None], filter=filter)[1]
    few = [x[None] for x in few]
    expected = eager.with_gradients(look_up, image, *few, grad=summed[None], filter=filter)[1]
    assert_close(actual, expected, 1e-10)


@filters
@pytest.mark.parametrize("textures", [(), (3,)])
def test_a_long_odd_batch_has_the_gradient_of_the_model(eager, rng, filter, textures):
    image, *points = lookups(rng, (*textures, 37, 50), (3, 41, 101))
    grad, other = rng.standard_normal((3, 41, 101, 3)), rng.standard_normal(image.shape)
    actual = eager.with_gradients(look_up, image, *points, grad=grad, filter=filter)[1]
    each = zip(np.broadcast_to(other, (3, 37, 50, 3)), *points, strict=True)
    change = (np.stack([reference.texture(*x, filter=filter) for x in each]) * grad).sum()
    assert (actual * other).sum() == pytest.approx(change, abs=1e-9)


@pytest.mark.parametrize("filter", ["linear", "mipmap"])
@pytest.mark.parametrize("wrap", ["repeat", "clamp"])
@pytest.mark.parametrize("channels", [3, 4, 6])
@pytest.mark.parametrize("points", [(3, 45, 91), (3, 1, 2003), (3, 2003, 1)])
def test_colours_match_the_model_in_images_of_any_shape(eager, rng, filter, wrap, channels, points):
    arrays = lookups(rng, (3, 37, 50), points, channels, np.float32)
    each = zip(*map(np.float64, arrays), strict=True)
    expected = np.stack([reference.texture(*x, filter=filter, wrap=wrap) for x in each])
    assert_close(eager(look_up, *arrays, filter=filter, wrap=wrap), expected, 1e-4)


def test_the_origin_is_the_bottom_left(eager):
    image = np.arange(6.0).reshape(2, 3, 1)
    corners = np.array([[0, 0], [0.999, 0], [0, 0.999], [1, 1]])
    assert eager(render.texture, image, corners, filter="nearest").ravel().tolist() == [3, 5, 0, 3]
    assert eager(render.texture, image, corners, wrap="clamp").ravel().tolist() == [3, 5, 0, 2]


def test_the_top_level_is_the_mean_at_any_size(eager, rng):
    image, uv, derivatives = lookups(rng, (301, 77), (1, 4))
    actual = eager(look_up, image, uv, 0 * derivatives + 9, filter="mipmap")
    assert_close(actual, np.tile(image.mean((0, 1)), (1, 4, 1)), 1e-12)


@pytest.mark.parametrize("batched", range(3))
def test_batch_axes_broadcast(run, rng, batched):
    singles = [lookups(rng, (6, 7), (3, 4)) for _ in range(3)]
    singles = [[x[i] if i == batched else singles[0][i] for i in range(3)] for x in singles]
    grad = rng.standard_normal((3, 3, 4, 3))
    each = [
        run.with_gradients(look_up, *x, grad=g, filter="mipmap")
        for x, g in zip(singles, grad, strict=True)
    ]
    stacked = list(map(np.stack, zip(*each, strict=True)))
    expected = [x if i in (0, 1 + batched) else x.sum(0) for i, x in enumerate(stacked)]
    arrays = [
        np.stack([x[i] for x in singles]) if i == batched else singles[0][i] for i in range(3)
    ]
    assert_all_close(
        run.with_gradients(look_up, *arrays, grad=grad, filter="mipmap"), expected, 1e-12
    )


@filters
@pytest.mark.parametrize("wrap", ["repeat", "clamp", "mirror"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bad_points_read_zeros_and_huge_ones_an_edge(eager, rng, filter, wrap, dtype):
    image, huge = rng.random((4, 4, 2)).astype(dtype) + 1, np.finfo(dtype).max
    uv = np.array([[np.nan, 0], [0.5, np.inf], [-np.inf, 1], [huge, -huge], [-1e-30, 1e20]], dtype)

    def draw(image, uv):
        derivatives = np.zeros((5, 2, 2), dtype)
        return render.texture(image, uv, uv_derivatives=derivatives, filter=filter, wrap=wrap)

    colors, to_image, to_uv = eager.with_gradients(draw, image, uv, grad=np.ones((5, 2)))
    assert not colors[:3].any() and not to_uv[:3].any()
    assert (colors[3:] >= 1).all() and np.isfinite(to_uv).all()
    assert to_image.sum() == pytest.approx(4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nan_derivatives_read_the_base_and_infinite_ones_the_top(eager, rng, dtype):
    image, uv, derivatives = lookups(rng, (8, 8), (1, 3), dtype=dtype)
    derivatives[0] = np.array([np.nan, np.inf, np.finfo(dtype).max])[:, None, None]

    def draw(image, uv, derivatives):
        return render.texture(image, uv, uv_derivatives=derivatives, filter="mipmap")

    colors, *gradients = eager.with_gradients(draw, image, uv, derivatives, grad=np.ones((1, 3, 3)))
    expected = [reference.texture(image, uv)[0, 0], *[image.mean((0, 1))] * 2]
    assert_close(colors[0], np.array(expected), 1e-5)
    assert all(np.isfinite(x).all() for x in gradients) and not gradients[2].any()


@pytest.mark.parametrize(
    ("image", "uv"), [((4, 4, 3), (0, 5)), ((4, 4, 3), (0, 2, 5)), ((0, 4, 4, 3), (2, 5))]
)
def test_no_points_give_zero_gradients(run, image, uv):
    arrays = np.ones(image), np.ones((*uv, 2)), np.ones((*uv, 2, 2))
    shape = (*image[:-3], *uv, 3)
    actual = run.with_gradients(look_up, *arrays, grad=np.ones(shape), filter="mipmap")
    assert_all_close(actual, [np.zeros(shape), *(0 * x for x in arrays)], 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_determinism_repeats_bit_for_bit(run, rng, determinism, dtype):
    arrays = lookups(rng, (21, 30), (2, 90, 100), dtype=dtype)
    grad, other = rng.standard_normal((2, 90, 100, 3)), rng.standard_normal(arrays[0].shape)
    first, second = (
        run.with_gradients(look_up, *arrays, grad=grad, filter="mipmap") for _ in range(2)
    )
    assert all(a.tobytes() == b.tobytes() for a, b in zip(first, second, strict=True))
    change = (reference.texture(other, *arrays[1:], filter="mipmap") * grad).sum()
    assert (first[1] * other).sum() == pytest.approx(change, abs=2e-3)


def test_bad_arguments_are_refused(device):
    image, uv = np.ones((4, 4, 3)), np.ones((2, 2, 2))
    with refused(r"`image` must have a texel, got shape \[0, 4, 3\]"):
        render.texture(image[:0], uv)
    with refused("`image` may have at most 65536 columns, got 70000"):
        render.texture(np.ones((1, 70_000, 1)), uv)
    with refused(r"`uv` must have shape .* got \[2, 2, 3\]"):
        render.texture(image, np.ones((2, 2, 3)))
    with refused("`uv_derivatives` must be given for filter='mipmap'"):
        render.texture(image, uv, filter="mipmap")
    with refused(r"`uv_derivatives` must have shape .* got \[2, 2, 4\]"):
        render.texture(image, uv, uv_derivatives=np.ones((2, 2, 4)), filter="mipmap")
    with refused("`filter` must be 'nearest' or 'linear' or 'mipmap', got 'cubic'"):
        render.texture(image, uv, filter="cubic")
    with refused("`wrap` must be 'repeat' or 'clamp' or 'mirror' or 'zero', got 'cube'"):
        render.texture(image, uv, wrap="cube")
    with refused("`max_anisotropy` may be at most 64, got 100"):
        render.texture(image, uv, max_anisotropy=100)
    with refused("With `index`, `image` must be a list of textures"):
        render.texture(image, uv, index=0)
    with refused(r"`image\[1\]` must have shape .* with the C of the others, got \(4, 4, 2\)"):
        render.texture([image, image[..., :2]], uv, index=0)


def test_the_derivatives_have_a_gradient_at_a_whole_level(run, rng):
    image, uv, _ = lookups(rng, (16, 16), (2, 30), dtype=np.float64)
    low, high = (reference.texture(image, uv, filter="mipmap", level_bias=x) for x in (1, 2))
    steps = np.broadcast_to(np.diag([2, 1]) / 16, (2, 30, 2, 2))

    def mipmap(steps):
        return render.texture(image, uv, uv_derivatives=steps, filter="mipmap")

    _, found = run.with_gradients(mipmap, steps, grad=low)
    assert_close(found[..., 0, 0], (low * (high - low)).sum(-1) * 8 / np.log(2), 1e-6)
