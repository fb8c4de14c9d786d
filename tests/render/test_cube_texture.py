"""Cube maps."""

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


def look_up(image, directions, derivatives, bias, filter="mipmap"):
    options = {"direction_derivatives": derivatives, "level_bias": bias, "filter": filter}
    # The sum gives each a gradient under every filter.
    unused = 0 * (tf.reduce_sum(derivatives) + tf.reduce_sum(bias))
    return render.cube_texture(image, directions, **options) + unused


def lookups(rng, side, points, channels=3):
    """Many directions are near an edge or a corner."""
    directions = rng.standard_normal((*points, 3)).clip(-0.5, 0.5) * rng.uniform(
        0.9, 1.1, (*points, 3)
    )
    steps = rng.standard_normal((*points, 2, 3)) * 2 ** rng.uniform(-7, 0, (*points, 1, 1))
    return rng.random((6, side, side, channels)), directions, steps, rng.uniform(-1, 1, points)


@filters
@pytest.mark.parametrize("towards", [1, -1])
def test_a_wide_view_matches_opengl(eager, rng, opengl, filter, towards):
    cube = rng.random((6, 64, 64, 3) if filter == "mipmap" else (6, 5, 5, 3), np.float32)
    vertices = np.float32([[-1, -1, 0, 1], [1, -1, 0, 1], [1, 1, 0, 1], [-1, 1, 0, 1]])
    rays = np.float32(
        towards * vertices[:, [0, 1, 3]] @ [[3, 0.3, 0], [-0.4, 3, 0.2], [0.1, 0.2, 1]]
    )

    def draw(cube, vertices, rays, bias):
        found = render.fragments(vertices, scenes.QUAD, 120, 120)
        at, slopes = render.interpolate(rays, scenes.QUAD, found, derivatives=True)
        return render.cube_texture(
            cube, at, direction_derivatives=slopes, filter=filter, level_bias=bias
        )

    expected = opengl.texture([cube], vertices, rays, scenes.QUAD, 120, 120, filter, level_bias=0.7)
    # Mesa's logarithm is piecewise linear, so its level is up to 0.043 too low.
    drawn = [eager(draw, cube, vertices, rays, bias=x) for x in (0.7, 0.68, 0.66)]
    error = np.abs(drawn - expected).max(-1).min(0)
    if filter == "mipmap":
        assert error.mean() < 1e-3 and (error > 0.03).mean() < 0.002
    else:
        assert (error > 1e-4).mean() < 0.002


@filters
@hypothesis.settings(max_examples=10)
@hypothesis.given(
    seed=st.integers(0, 1000),
    side=st.integers(1, 20),
    points=st.tuples(st.integers(1, 9), st.integers(1, 200)),
    channels=st.sampled_from([1, 3, 4, 5, 33]),
)
def test_any_size_matches_the_model(eager, filter, seed, side, points, channels):
    rng = np.random.default_rng(seed)
    narrow = list(map(np.float32, lookups(rng, side, points, channels)))
    wide, grad = list(map(np.float64, narrow)), rng.standard_normal((*points, channels))
    results = eager.with_gradients(look_up, *wide, grad=grad, filter=filter)
    assert_close(results[0], reference.cube_texture(*wide[:3], filter, wide[3]), 1e-12)
    other = rng.standard_normal(wide[0].shape)  # A lookup is linear in the image.
    change = (reference.cube_texture(other, *wide[1:3], filter, wide[3]) * grad).sum()
    assert (results[1] * other).sum() == pytest.approx(change, abs=1e-9)
    actual = eager.with_gradients(look_up, *narrow, grad=grad, filter=filter)
    assert_all_close(actual[:3], results[:3], 1e-4, terms=1)


def test_gradients_match_finite_differences(eager, rng):
    cube, directions, *rest = lookups(rng, 4, (1, 12), 2)
    eager.check_gradients(render.cube_texture, cube, directions)
    eager.check_gradients(look_up, cube, directions, *rest)


def test_threads_share_the_seams_gradient_without_loss(eager, rng):
    cube, directions, *rest = lookups(rng, 6, (3, 100, 100))
    grad, other = rng.random((3, 100, 100, 3)), rng.standard_normal(cube.shape)
    actual = eager.with_gradients(look_up, cube, directions, *rest, grad=grad)[1]
    change = (reference.cube_texture(other, directions, rest[0], "mipmap", rest[1]) * grad).sum()
    assert (actual * other).sum() == pytest.approx(change, abs=1e-8)


@pytest.mark.parametrize("level", [0.0, 1.5, 9.0])
def test_no_level_has_a_seam(eager, rng, level):
    on_edges = np.where(rng.random((500, 3)) < 0.8, 1, rng.random((500, 3))) * rng.choice(
        [-1, 1], (500, 3)
    )
    cube, options = rng.random((6, 8, 8, 1)), {"filter": "mipmap", "level_bias": level}
    near = (on_edges + 1e-9 * rng.standard_normal((500, 3)) for _ in range(2))
    assert_close(*(eager(render.cube_texture, cube, x, **options) for x in near), 1e-6)


def test_each_image_may_have_its_own_cube(run, rng):
    cubes, (_, *points) = rng.random((2, 6, 5, 5, 3)), lookups(rng, 1, (2, 3, 20))
    expected = [
        reference.cube_texture(a, b, c, "mipmap", d)
        for a, b, c, d in zip(cubes, *points, strict=True)
    ]
    assert_close(run(look_up, cubes, *points), np.array(expected), 1e-12)


def test_bad_directions_read_zeros_and_any_length_will_do(eager, rng):
    cube = rng.random((6, 4, 4, 1), np.float32) + 1
    bad = [[0, 0, 0], [np.nan, 1, 0], [0, 0, np.inf]]
    directions = np.float32([*bad, *np.outer([1, 1e-25, 1e25], [0.3, -1, 0.6])])
    colors, to_cube, to_directions = eager.with_gradients(
        render.cube_texture, cube, directions, grad=np.ones((6, 1))
    )
    assert not colors[:3].any() and not to_directions[:3].any() and np.ptp(colors[3:]) < 1e-6
    assert to_cube.sum() == pytest.approx(3) and np.isfinite(to_directions).all()


def test_bad_arguments_are_refused(device):
    with refused(r"`image` must have shape \[B, 6, side, side, C\].* got \[6, 4, 5, 3\]"):
        render.cube_texture(np.ones((6, 4, 5, 3)), np.ones((1, 3)))
    with refused("`direction_derivatives` must be given for filter='mipmap'"):
        render.cube_texture(np.ones((6, 4, 4, 3)), np.ones((1, 3)), filter="mipmap")
