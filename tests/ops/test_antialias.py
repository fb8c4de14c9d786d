"""rasterise(..., antialias=True)."""

from functools import partial

import hypothesis
import numpy as np
import pytest
import shapely
import tensorflow as tf
from hypothesis import strategies as st

import diffops
from tests import scenes
from tests.reference import antialias as reference
from tests.reference import rasterise as point_sampled
from tests.support import assert_all_close, assert_close

draw = partial(diffops.rasterise, antialias=True)


def vertex_gradient(run, scene):
    """Of the sum of the pixels."""
    return run.with_gradients(draw, *scene, grad=np.ones_like(scene[0]))[2]


def modelled(scene, grad):
    return [reference.forward(*scene), *reference.backward(*scene, grad)]


def flat(points, depths=0.0):
    """Vertices [V, 4] with w = 1."""
    points = np.reshape(points, (-1, 2))
    return np.column_stack([points, np.zeros(len(points)) + depths, np.ones(len(points))])


def pixel_squares(height, width):
    rows, columns = np.mgrid[:height, :width]
    x, y = 2 * columns / width - 1, 1 - 2 * rows / height
    return shapely.box(x, y - 2 / height, x + 2 / width, y)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-9)])
@pytest.mark.parametrize("size", [0.03, 0.2, 1.0])
def test_coverage_is_the_area_of_each_visible_polygon(run, rng, size, dtype, tolerance):
    count, height, width = 24, 11, 14
    points = rng.uniform(-1, 1, (count, 1, 2)) * min(4 * size, 1)
    points = (points + size * rng.standard_normal((count, 3, 2))).astype(dtype)
    vertices = flat(points, np.linspace(-0.5, 0.5, count).repeat(3)).astype(dtype)
    colors = np.eye(count, dtype=dtype).repeat(3, 0)
    background = np.zeros((height, width, count), dtype)
    actual = run(draw, background, vertices, colors, np.arange(3 * count).reshape(-1, 3))
    triangles, squares = shapely.polygons(points), pixel_squares(height, width)
    for i, triangle in enumerate(triangles):
        seen = triangle.difference(shapely.union_all(triangles[:i]))
        expected = shapely.area(shapely.intersection(squares, seen)) * height * width / 4
        assert_close(actual[..., i], expected, tolerance)


@pytest.mark.parametrize("name", ["blob", "soup"])
def test_matches_a_supersampled_image(eager, rng, name):
    size, factor = 16, 32
    mesh = scenes.blob(10, 1) if name == "blob" else scenes.soup(rng, 30, 0.3, batch=1)
    background, *mesh = scenes.dress(rng, *mesh, size, size, dtype=np.float32)
    fine = point_sampled.forward(background.repeat(factor, 1).repeat(factor, 2), *mesh)
    expected = fine.reshape(1, size, factor, size, factor, 3).mean((2, 4))
    error = np.abs(eager(draw, background, *mesh) - expected)
    assert error.mean() < 1e-3 and error.max() < 0.06


MESHES = {
    "coarse blob": lambda rng: scenes.blob(6),
    "blob of sub-pixel faces": lambda rng: scenes.blob(30, 1),
    "sheet": lambda rng: scenes.sheet(rng, 9),
    "soup": lambda rng: scenes.soup(rng, 40, 0.3),
    "clipped": lambda rng: scenes.soup(rng, 20, 0.5, clipped=True),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 6e-5), (np.float64, 1e-8)])
@pytest.mark.parametrize("name", MESHES)
def test_matches_the_model(eager, rng, name, dtype, tolerance):
    scene = scenes.dress(rng, *MESHES[name](rng), 18, 21, dtype=dtype)
    grad = rng.standard_normal(scene[0].shape)
    assert_all_close(
        eager.with_gradients(draw, *scene, grad=grad), modelled(scene, grad), tolerance
    )


@hypothesis.given(
    seed=st.integers(0, 1000),
    height=st.integers(1, 9),
    width=st.integers(1, 37),
    channels=st.sampled_from([1, 2, 3, 4, 5, 19]),
    count=st.integers(1, 12),
    size=st.sampled_from([0.02, 0.3, 2.0]),
    clipped=st.booleans(),
)
def test_any_scene_matches_the_model(eager, seed, height, width, channels, count, size, clipped):
    rng = np.random.default_rng(seed)
    scene = scenes.dress(rng, *scenes.soup(rng, count, size, 1, clipped), height, width, channels)
    grad = rng.standard_normal(scene[0].shape)
    # The model shifts edges by 4e-9 pixels, which shows if only a sliver of a face is in the image.
    found = eager.with_gradients(draw, *scene, grad=grad)
    assert_all_close(found, modelled(scene, grad), 1e-8, terms=1e-3)


@pytest.mark.parametrize("count", [7, 40, 200, 600])
def test_many_faces_in_a_pixel_match_the_model(eager, rng, count):
    scene = scenes.dress(rng, *scenes.soup(rng, count, 1.2 * count**-0.5, batch=1), 1, 1)
    grad = rng.standard_normal(scene[0].shape)
    assert_all_close(eager.with_gradients(draw, *scene, grad=grad), modelled(scene, grad), 1e-8)


def test_about_ten_faces_of_one_layer_in_every_pixel_match_the_model(eager, rng):
    vertices, faces = scenes.sheet(rng, 13, reach=1.1)
    scene = scenes.dress(rng, vertices, faces, 8, 8, 5)
    grad = rng.standard_normal(scene[0].shape)
    assert_all_close(eager.with_gradients(draw, *scene, grad=grad), modelled(scene, grad), 1e-8)


@pytest.mark.parametrize("name", ["occluding and intersecting", "clipped", "closed"])
def test_every_gradient_matches_finite_differences(run, rng, name):
    mesh = {
        "occluding and intersecting": scenes.soup(rng, 6, 0.6, batch=1),
        "clipped": scenes.soup(rng, 5, 0.7, batch=1, clipped=True),
        "closed": scenes.blob(4, 1),
    }[name]
    *floats, faces = scenes.dress(rng, *mesh, 5, 6, 1)  # No edge lies on a pixel's border.
    run.check_gradients(lambda *x: draw(*x, faces), *floats, atol=2e-7)


def test_dirts_square_has_sharp_edges_that_move(run):
    scene = scenes.rectangles(128, (-0.625, -0.375, -0.125, 0.125, 1, 0))
    np.testing.assert_array_equal(run(draw, *scene), run(diffops.rasterise, *scene))
    gradient = vertex_gradient(run, scene)
    assert gradient[1:3, 0].sum() == pytest.approx(1024, rel=1e-5)
    assert gradient[[0, 3], 0].sum() == pytest.approx(-1024, rel=1e-5)


@pytest.mark.parametrize("size", [20, 1000, 3000])
def test_an_edge_on_a_pixel_border_counts_once_at_any_size(eager, size):
    background, *mesh = scenes.rectangles(1, (-0.3, 0.7, -2, 2, 1, 0))
    gradient = vertex_gradient(eager, [np.tile(background, (3, size, 1)), *mesh])
    assert gradient[1:3, 0].sum() == pytest.approx(1.5 * size, rel=1e-4)


def test_a_triangle_has_its_area_and_the_gradient_of_that(run):
    x, y = np.array([-0.61, 0.73, 0.09]), np.array([-0.52, -0.33, 0.68])
    scene = np.zeros((64, 64, 1)), flat(np.c_[x, y]), np.ones((3, 1)), np.array([[0, 1, 2]])
    j, k = [1, 2, 0], [2, 0, 1]
    dx, dy = 512 * (y[j] - y[k]), 512 * (x[k] - x[j])
    assert run(draw, *scene).sum() == pytest.approx(x @ dx, rel=1e-12)
    assert_close(vertex_gradient(run, scene), np.stack([dx, dy, 0 * x, -x * dx - y * dy], -1), 1e-9)


def test_a_face_between_centres_is_drawn(eager):
    vertices = flat([[0, 0], [0.3 / 32, 0], [0, 0.2 / 32]])
    scene = np.zeros((64, 64, 1)), vertices, np.ones((3, 1)), np.array([[0, 1, 2]])
    assert eager(draw, *scene).sum() == pytest.approx(0.03)
    assert vertex_gradient(eager, scene)[1, 0] == pytest.approx(0.1 * 32)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("shapes", "moved", "axis", "expected"),
    [
        ([(-0.5, 0.007, -0.5, 0.5, 1, 0), (0.007, 0.5, -0.5, 0.5, 0.25, 0)], [1, 2, 4, 7], 0, 768),
        ([(-0.5, 0.007, -0.5, 0.5, 1, 0), (-2, 2, -2, 2, 0.25, 0.5)], [1, 2], 0, 768),
        ([(-2, 2, -2, 2, 1, lambda x: (x + 0.013) / 4), (-2, 2, -2, 2, 0, 0)], range(4), 2, -8192),
        ([(-2, 2, -2, 2, 1, lambda x: x / 2 + 0.9)], range(4), 2, -4096),
        ([(-2, 2, -2, 2, 1, lambda x: x / 2 - 0.9)], range(4), 2, 4096),
    ],
    ids=["crease", "occlusion", "intersection", "far plane", "near plane"],
)
def test_closed_forms(eager, shapes, moved, axis, expected, dtype):
    gradient = vertex_gradient(eager, scenes.rectangles(64, *shapes, dtype=dtype))
    assert gradient[moved, axis].sum() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("cells", "size", "jitter"), [(8, 32, 0), (16, 24, 0), (90, 37, 0.3)])
@pytest.mark.parametrize("welded", [True, False])
def test_a_sheet_is_watertight_in_either_winding(eager, rng, cells, size, jitter, welded):
    vertices, faces = scenes.sheet(rng, cells, reach=1.0 + jitter, jitter=jitter)
    faces[::3] = faces[::3, ::-1]
    if not welded:
        vertices, faces = vertices[:, faces.ravel()], np.arange(faces.size).reshape(-1, 3)
    background, colors = np.full((size, size, 1), np.nan, np.float32), np.ones((faces.max() + 1, 1))
    scene = background, np.float32(vertices), np.float32(colors), faces
    assert (eager(draw, *scene) == 1).all()


def test_pixels_stay_between_the_colors_that_make_them(eager, rng):
    vertices, faces = scenes.soup(rng, 3000, 0.1)
    vertices[:, ::3] = 0.999 * vertices[:, 1::3] + 0.001 * vertices[:, ::3]  # Slivers.
    *floats, faces = scenes.dress(rng, vertices, faces, 40, 40, dtype=np.float32)
    pixels = eager(draw, floats[0].round(), floats[1], floats[2].round(), faces)
    assert pixels.min() >= 0 and pixels.max() <= 1 + 1e-6


def test_the_earlier_of_two_level_faces_wins(eager):
    scene = scenes.rectangles(8, (-0.4, 0.3, -2, 2, 1, 0.3), (-0.4, 0.6, -2, 2, 2, 0.3))
    assert_close(eager(draw, *scene)[3, :, 0], np.array([0, 0, 0.6, 1, 1, 1.8, 0.8, 0]), 1e-6)


def test_two_copies_of_half_a_pixel_do_not_fill_it(eager):
    scene = scenes.rectangles(1, (-2, 0, -2, 2, 1, 0), (-2, 0, -2, 2, 3, 0))
    assert eager(draw, *scene).item() == pytest.approx(0.5)


@pytest.mark.parametrize(("depth", "drawn"), [(-1, 1), (-1.001, 0), (0.999, 1), (1, 0)])
def test_depth_range_holds_the_near_plane_but_not_the_far(eager, depth, drawn):
    assert (eager(draw, *scenes.rectangles(5, (-2, 2, -2, 2, 1, depth))) == drawn).all()


def test_thousands_of_layers_leave_the_nearest(eager, rng):
    depths = rng.permutation(np.linspace(-0.9, 0.9, 3000))
    scene = scenes.rectangles(20, *((-2, 2, -2, 2.3, depth, depth) for depth in depths))
    assert_close(eager(draw, *scene), np.full((20, 20, 1), -0.9), 1e-6)


@pytest.mark.parametrize("size", [(1, 16384), (16384, 1), (700, 1100)])
def test_large_images_keep_the_area(eager, rng, size):
    vertices, faces = scenes.sheet(rng, 30, reach=0.9)
    scene = np.zeros((*size, 1)), vertices[0], np.ones((faces.max() + 1, 1))
    assert np.mean(eager(draw, *map(np.float32, scene), faces), dtype=float) == pytest.approx(0.81)


def test_a_batch_over_65535(eager, rng):
    widths = rng.random(70_000, np.float32)
    background, vertices, *rest = scenes.rectangles(1, (-1, 1, -2, 2, 1, 0))
    vertices = np.repeat(vertices[None], len(widths), 0)
    vertices[:, 1:3, 0] = 2 * widths[:, None] - 1
    assert_close(eager(draw, background, vertices, *rest).ravel(), widths, 2e-5)


@pytest.mark.parametrize("shared", range(3))
def test_batch_axes_broadcast(run, rng, shared):
    *floats, faces = scenes.dress(rng, *scenes.soup(rng, 5, 0.5, batch=3), 6, 7)
    floats[shared] = floats[shared][[0, 0, 0]]
    grad = rng.standard_normal(floats[0].shape)
    expected = modelled([*floats, faces], grad)
    floats[shared], expected[1 + shared] = floats[shared][0], expected[1 + shared].sum(0)
    assert_all_close(run.with_gradients(draw, *floats, faces, grad=grad), expected, 1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_determinism_repeats_bit_for_bit(run, rng, determinism, dtype):
    blob, blob_faces = scenes.blob(40)
    soup, soup_faces = scenes.soup(rng, 300, 0.2)
    mesh = np.concatenate([blob, soup], 1), np.concatenate([blob_faces, soup_faces + 1640])
    scene = scenes.dress(rng, *mesh, 40, 50, 5, dtype)
    grad = rng.standard_normal(scene[0].shape)
    first, *others = (run.with_gradients(draw, *scene, grad=grad) for _ in range(3))
    for other in others:
        assert all(a.tobytes() == b.tobytes() for a, b in zip(first, other, strict=True))
    small = scenes.dress(rng, *scenes.soup(rng, 20, 0.4), 9, 9, 5, dtype)
    grad = grad[:, :9, :9]
    assert_all_close(run.with_gradients(draw, *small, grad=grad), modelled(small, grad), 6e-5)


@pytest.mark.parametrize("wanted", [0, 1])
def test_second_order_is_refused(device, wanted):
    *floats, faces = scenes.rectangles(8, (-0.6, 0.6, -0.6, 0.6, 1, 0))
    floats = list(map(tf.Variable, floats))
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            pixels = draw(*floats, faces)
        first = inner.gradient(pixels, floats[wanted])
    with pytest.raises(LookupError, match="no second-order"):
        outer.gradient(first, floats[1])
