"""The default gradient where faces are thin or smaller than a pixel."""

import numpy as np
import pytest
import tensorflow as tf

import diffops
from tests import real_meshes, scenes
from tests.real_meshes import draw
from tests.support import distance, gradient_at

estimates = pytest.mark.parametrize("how", ["rasterise", "shade", "dirt"])


@estimates
@pytest.mark.parametrize(("side", "tolerance"), [(64, 0.15), (128, 0.1), (256, 0.1)])
def test_real_meshes_move_as_their_antialiased_images_do(device, real_mesh, how, side, tolerance):
    assert real_meshes.errors(how, *real_mesh, side).max() < tolerance


def mean_slope_of_sliding(how, corners, colors, faces):
    """Over 50 places within a pixel of 64 a side. The image's sum does not change."""
    vertices = np.float32(np.c_[corners, np.zeros(len(corners)), np.ones(len(corners))])

    def slide(by):
        moved = vertices + by[:, None, None] / 32 * [1, 0, 0, 0]
        return draw(how, moved, np.float32(colors)[:, None], np.array(faces), 64)

    return gradient_at(slide, np.arange(50) / 50 + 0.0013).mean()


@estimates
@pytest.mark.parametrize(
    ("rim", "tolerance"), [(3, 1), (1.5, 0.3), (1, 0.3), (0.5, 0.3), (0.1, 0.3)]
)
def test_a_fading_rim_is_counted_once(device, how, rim, tolerance):
    """A whole edge of this square would give 32. The widest rim has wide faces with narrow tips."""
    columns = -0.5, 0.3, 0.3 + rim / 32
    corners = [[x + lean, y] for y, lean in ((-0.5, 0), (0.5, 4 / 32)) for x in columns]
    faces = [[0, 1, 4], [0, 4, 3], [1, 2, 5], [1, 5, 4]]
    assert abs(mean_slope_of_sliding(how, corners, [1, 1, 0] * 2, faces)) < tolerance


@estimates
@pytest.mark.parametrize("width", [1.5, 0.7, 0.1])
def test_a_sliver_between_two_wide_faces_is_counted_once(device, how, width):
    """All three share a vertex. The sliver's change of colour, missed or doubled, would give 16."""
    corners = [[0, -0.5], [-0.5, 0.5], [0.1, 0.5], [0.1 + width / 32, 0.5], [0.6, 0.5]]
    faces = [[0, 2, 1], [0, 3, 2], [0, 4, 3]]
    assert abs(mean_slope_of_sliding(how, corners, [0, 1, 1, 0, 0], faces)) < 0.3


@estimates
def test_a_dense_ball_grows_as_its_area_does(device, how):
    points, faces = scenes.ball(200)

    def area(zoom):
        vertices = scenes.seen(points)[None] * [zoom, zoom, 1, 1]
        return draw(how, vertices, np.ones((len(points), 1), np.float32), faces, 64)

    assert gradient_at(area, 1) == pytest.approx(2 * np.sum(area(1.0)), rel=0.03)


@pytest.mark.parametrize("how", ["rasterise", "shade"])
def test_two_dense_balls_that_intersect_have_a_gradient_in_depth(device, how):
    points, faces = scenes.ball(150)
    faces = np.r_[faces, faces + len(points)]
    colors = np.float32([[1], [0.2]]).repeat(len(points), 0)
    vertices = scenes.seen(np.r_[0.7 * points + [0.2, 0, -0.15], 0.7 * points - [0.2, 0, -0.15]])
    forward = np.float32((colors > 0.5) * [[[0, 0, -1, 0]]])

    def picture(how):
        return lambda by: draw(how, vertices + by * forward, colors, faces, 128)

    assert gradient_at(picture(how), 0) == pytest.approx(
        gradient_at(picture("antialias"), 0), rel=0.1
    )


@pytest.mark.parametrize("how", ["rasterise", "shade"])
def test_a_rough_dense_sheet_is_not_taken_for_intersections(device, rng, how):
    (sheet,), faces = scenes.sheet(rng, 200, reach=1, jitter=0)
    points = np.float32(np.c_[sheet[:, :2], 3e-4 * rng.standard_normal(len(sheet))]) * 0.8
    colors = 0.5 + 0.4 * np.sin(5 * points[:, [0, 1, 0]] + np.float32([0, 1, 2]))
    vertices = scenes.seen(points).numpy()[None]
    found, exact = (
        real_meshes.gradient(x, vertices, colors, faces, 128)[0] for x in (how, "antialias")
    )
    to_points = scenes.seen(np.eye(4, dtype=np.float32)).numpy()[:3].T
    turns = (np.cross(points, x @ to_points).sum(0) for x in (found, exact))
    assert distance(*turns) < 0.05


@pytest.mark.parametrize("cells", [3, 6, 10])
def test_a_welded_sheet_of_wide_faces_matches_finite_differences(eager, rng, cells):
    background, vertices, colors, faces = scenes.dress(rng, *scenes.sheet(rng, cells), 40, 44)
    grad = rng.standard_normal(background.shape)
    eager.check_gradients(
        lambda v: tf.reduce_sum(diffops.rasterise(background, v, colors, faces) * grad),
        vertices,
        atol=1e-6,
    )
