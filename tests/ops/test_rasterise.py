"""The rasteriser's images."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import diffops
from tests import scenes
from tests.reference import rasterise as reference
from tests.support import assert_all_close, assert_close


def differing_pixels(actual, expected, tolerance):
    return ~(np.abs(actual - expected) <= tolerance).all(-1)


@pytest.mark.parametrize("name", ["fox", "soup", "clipped", "clipped and large"])
def test_matches_opengl(run, rng, opengl, name):
    vertices, faces = {
        "fox": scenes.fox,
        "soup": lambda: scenes.soup(rng, 40, 0.3),
        "clipped": lambda: scenes.soup(rng, 60, 0.3, batch=4, clipped=True),
        "clipped and large": lambda: scenes.soup(rng, 12, 1.0, batch=4, clipped=True),
    }[name]()
    height, width = 112, 144
    if "clipped" in name:
        w = vertices[:, faces, 3]
        assert ((w.min(-1) < 0) & (w.max(-1) > 0.3)).any() and (w.max(-1) > 1.7).any()
    else:
        # OpenGL snaps corners to 1/256 of a pixel. Doing so first leaves it nothing to change.
        grid = 128 * np.array([width, height]) / vertices[..., 3:]
        vertices[..., :2] = np.round(vertices[..., :2] * grid) / grid
    scene = scenes.dress(rng, vertices, faces, height, width, dtype=np.float32)
    expected = opengl.rasterise(*scene)
    assert differing_pixels(expected, scene[0], 0).mean() > 0.1
    # Corners made by clipping are snapped too, which moves an edge past a few centres.
    allowed = 5 if "clipped" in name else 2
    wrong = differing_pixels(run(diffops.rasterise, *scene), expected, 2e-3)
    assert wrong.sum((1, 2)).max() <= allowed


def test_fill_rule_matches_opengl(eager, rng, opengl):
    vertices, faces = scenes.sheet(rng, 4, reach=0.75, jitter=0)
    vertices[..., :2] += 1 / 32  # Every edge runs through pixel centres.
    unwelded = vertices[:, faces.ravel()], np.arange(faces.size).reshape(-1, 3)
    scene = scenes.dress(rng, *unwelded, 32, 32, dtype=np.float32)
    assert_close(eager(diffops.rasterise, *scene), opengl.rasterise(*scene), 1e-5)


def test_dirts_square(run):
    scene = scenes.rectangles(128, (-0.625, -0.375, -0.125, 0.125, 1, 0))
    expected = np.zeros((128, 128, 1))
    expected[56:72, 24:40] = 1
    np.testing.assert_array_equal(run(diffops.rasterise, *scene), expected)


@pytest.mark.parametrize("size", [8, 10, 14])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_left_and_bottom_edges_own_their_centres(eager, size, dtype):
    low, high = 3 / size - 1, 9 / size - 1  # 1.5 and 4.5 pixels
    scene = scenes.rectangles(size, (low, high, -high, -low, 1, 0), dtype=dtype)
    expected = np.zeros((size, size, 1))
    expected[2:5, 1:4] = 1
    np.testing.assert_array_equal(eager(diffops.rasterise, *scene), expected)


@pytest.mark.parametrize("jitter", [0, 0.3])
@pytest.mark.parametrize(("cells", "size"), [(2, 200), (16, 48), (8, 100), (64, 32), (150, 301)])
def test_shared_edges_are_watertight_in_either_winding(eager, rng, cells, size, jitter):
    vertices, faces = scenes.sheet(rng, cells, reach=1 + 1 / size, jitter=jitter)
    flip = rng.random(len(faces)) < 0.5
    faces[flip] = faces[flip, ::-1]
    colors = np.ones((vertices.shape[1], 1), np.float32)
    background = np.zeros((size, size, 1), np.float32)
    assert (eager(diffops.rasterise, background, np.float32(vertices), colors, faces) == 1).all()


def test_no_centre_is_hit_twice(eager, rng):
    vertices, faces = scenes.sheet(rng, 4, reach=1 + 1 / 16, jitter=0)
    vertices[..., :2] = np.round(vertices[..., :2] * 8) / 8 * 1.25 + 1 / 16
    colors = np.ones((vertices.shape[1], 1))
    one_face_each = eager(
        diffops.rasterise, np.zeros((16, 16, 1)), vertices, colors, faces[:, None]
    )
    assert (one_face_each.sum(0) == 1).all()


@pytest.mark.parametrize("depth", [-1, 0, 0.3, 0.999])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_earlier_of_two_level_faces_wins(eager, depth, dtype):
    small, middling = (-0.1, 0.02, -0.1, 0.03), (-0.4, 0.3, -0.3, 0.37)
    boxes = [small, middling, (-1.1, 1.2, -1.3, 1.4), *[small] * 12]
    for order in itertools.permutations(range(3)):
        shapes = [(*boxes[i], 1 + n, depth) for n, i in enumerate([*order, *range(3, 15)])]
        background, vertices, colors, faces = scenes.rectangles(100, *shapes, dtype=dtype)
        alone = eager(diffops.rasterise, background, vertices, colors, faces.reshape(-1, 2, 3))
        expected = np.where(alone > 0, alone, np.inf).min(0)
        np.testing.assert_array_equal(
            eager(diffops.rasterise, background, vertices, colors, faces), expected
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_face_that_barely_pierces_an_earlier_one_shows(eager, dtype):
    right = 1 / 64 + 1e-5  # Just beyond the centres of column 32.
    wall, ramp = (-2, 2, -2, 2, 1, 2e-5), (-0.9, right, -2, 2, 2, lambda x: right - x)
    expected = np.ones((64, 64, 1))
    expected[:, 32] = 2
    scene = scenes.rectangles(64, wall, ramp, dtype=dtype)
    np.testing.assert_array_equal(eager(diffops.rasterise, *scene), expected)


@pytest.mark.parametrize(("depth", "drawn"), [(-1.001, 0), (-1, 1), (0.999, 1), (1, 0)])
def test_depth_range_holds_the_near_plane_but_not_the_far(eager, depth, drawn):
    scene = scenes.rectangles(8, (-2, 2, -2, 2, 1, depth))
    assert (eager(diffops.rasterise, *scene) == drawn).all()


def test_a_floor_that_runs_behind_the_eye_is_clipped(run):
    near, far = 0.1, 50
    ground = np.array([[-99, -1, -10], [99, -1, -10], [99, -1, 10], [-99, -1, 10]], np.float64)
    x, y, w = ground.T
    vertices = np.stack([x, y, ((far + near) * w - 2 * far * near) / (far - near), w], -1)
    distance = run(diffops.rasterise, np.zeros((40, 30, 1)), vertices, w[:, None], scenes.QUAD)
    expected = 1 / ((2 * np.arange(40) + 1) / 40 - 1)
    expected = np.where((expected > 0) & (expected < 10), expected, 0)
    assert_close(distance[..., 0], np.tile(expected[:, None], 30), 1e-12)


@given(
    seed=st.integers(0, 2**32),
    height=st.integers(1, 150),
    width=st.integers(1, 300),
    channels=st.sampled_from([1, 2, 3, 4, 5, 7, 19, 40]),
    count=st.sampled_from([1, 5, 30, 150]),
    size=st.sampled_from([0.02, 0.2, 0.7]),
    clipped=st.booleans(),
)
def test_any_scene_matches_the_model(eager, seed, height, width, channels, count, size, clipped):
    rng = np.random.default_rng(seed)
    mesh = scenes.soup(rng, count, size, clipped=clipped)
    scene = scenes.dress(rng, *mesh, height, width, channels)
    grad = rng.standard_normal(scene[0].shape)
    expected = [reference.forward(*scene), *reference.backward(*scene, grad)]
    assert_all_close(eager.with_gradients(diffops.rasterise, *scene, grad=grad), expected, 1e-8)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 9])
@pytest.mark.parametrize("size", [(37, 53), (300, 270)])
def test_float32_faces_of_all_sizes_match_the_model(eager, rng, channels, size):
    parts = [scenes.soup(rng, *kind, batch=1)[0] for kind in [(300, 0.02), (30, 0.15), (3, 0.9)]]
    vertices = np.concatenate(parts, 1)
    faces = rng.permutation(np.arange(vertices.shape[1]).reshape(-1, 3))
    for chosen in faces, np.arange(vertices.shape[1]).reshape(-1, 3)[-20:]:
        scene = scenes.dress(rng, vertices, chosen, *size, channels, np.float32)
        wrong = differing_pixels(eager(diffops.rasterise, *scene), reference.forward(*scene), 1e-3)
        assert wrong.sum() <= 1


@pytest.mark.parametrize("batches", list(itertools.product([None, 1, 3], repeat=4))[::4])
def test_batch_axes_broadcast(run, rng, batches):
    *floats, faces = scenes.dress(rng, *scenes.soup(rng, 9, 0.5, batch=3), 70, 90)
    full = [*floats, np.stack([rng.permutation(faces)[:7] for _ in range(3)])]
    given_ = [x[0] if n is None else x[:n] for x, n in zip(full, batches, strict=True)]
    batch = max(n or 0 for n in batches)
    grad = rng.standard_normal((batch or 1, 70, 90, 3))
    actual = run.with_gradients(diffops.rasterise, *given_, grad=grad if batch else grad[0])

    singles = []
    for i in range(len(grad)):
        *one, own_faces = (
            x[i : i + 1] if n == 3 else x[:1] for x, n in zip(full, batches, strict=True)
        )
        scene = *one, own_faces[0]
        singles.append([reference.forward(*scene), *reference.backward(*scene, grad[i : i + 1])])
    pixels, *gradients = map(np.concatenate, zip(*singles, strict=True))
    expected = [pixels if batch else pixels[0]]
    for gradient, n in zip(gradients, batches[:3], strict=True):
        expected.append(gradient if n == 3 else gradient.sum(0, keepdims=n == 1))
    assert_all_close(actual, expected, 1e-9)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_faces_with_a_negative_index_are_padding(run, rng, dtype):
    *floats, faces = scenes.dress(rng, *scenes.soup(rng, 6, 0.5), 20, 24)
    padded = np.concatenate([[[-1, -1, -1], [0, 4, -7]], faces, [[-1, 99, 2]]]).astype(dtype)
    assert_close(run(diffops.rasterise, *floats, padded), reference.forward(*floats, faces), 1e-12)


@pytest.mark.parametrize("size", [(16384, 3), (2, 16384), (1, 1)])
def test_extreme_image_sides(eager, rng, size):
    scene = scenes.dress(rng, *scenes.sheet(rng, 5), *size, dtype=np.float32)
    grad = rng.random(scene[0].shape)
    expected = [reference.forward(*scene), *reference.backward(*scene, grad)]
    assert_all_close(eager.with_gradients(diffops.rasterise, *scene, grad=grad), expected, 1e-4)


def test_a_batch_over_65535(eager, rng):
    scene = scenes.dress(rng, *scenes.soup(rng, 2, 1.0, batch=7), 3, 4)
    grad = rng.random(scene[0].shape)
    expected = [reference.forward(*scene), *reference.backward(*scene, grad)]
    pick = np.arange(70_000) % 7
    actual = eager.with_gradients(
        diffops.rasterise, *(x[pick] for x in scene[:3]), scene[3], grad=grad[pick]
    )
    assert_all_close(actual, [x[pick] for x in expected], 1e-9)


def test_two_million_faces_leave_no_hole(eager, rng):
    vertices, faces = scenes.sheet(rng, 1000, reach=1.01)
    position = np.float32(vertices[0, :, :2])  # Interpolates to (X w, Y w), and w follows.
    colors = np.concatenate([position, np.float32(vertices[0, :, 3:])], -1)
    background = np.full((300, 500, 3), np.nan, np.float32)
    pixels = eager(diffops.rasterise, background, np.float32(vertices[0]), colors, faces)
    X, Y = np.meshgrid((2 * np.arange(500) + 1) / 500 - 1, 1 - (2 * np.arange(300) + 1) / 300)
    assert_close(pixels[..., :2] / pixels[..., 2:], np.stack([X, Y], -1), 1e-5)


@pytest.mark.parametrize("extent", [0.01, 3])
def test_no_face_is_dropped_however_many_pile_up(eager, rng, extent):
    count = 30_000 if extent < 1 else 600
    depths = rng.permutation(count) / count
    triangle = np.array([[-1, -1], [1, -1], [0, 1]]) * extent
    vertices = np.ones((count, 3, 4), np.float32)
    vertices[..., :2], vertices[..., 2] = triangle, depths[:, None]
    vertices = vertices.reshape(-1, 4)
    faces = np.arange(3 * count).reshape(-1, 3)
    background = np.full((401, 601, 1), 9, np.float32)
    pixels = eager(diffops.rasterise, background, vertices, vertices[:, 2:3], faces)
    assert set(np.unique(pixels)) <= {0, 9} and pixels[200, 300] == 0


def test_takes_lists_arrays_and_variables(device):
    background, vertices, colors, faces = scenes.rectangles(4, (-1, 0, -1, 1, 1, 0))
    expected = np.tile([[1], [1], [0], [0]], (4, 1, 1))
    for convert in np.ndarray.tolist, tf.Variable, np.asfortranarray:
        pixels = diffops.rasterise(*map(convert, (background, vertices, colors, faces)), name="x")
        assert pixels.dtype == tf.float32
        np.testing.assert_array_equal(pixels, expected)
    np.testing.assert_array_equal(diffops.rasterise(background, vertices, colors, []), background)
    mixed = diffops.rasterise(
        np.float64(background), tf.constant(vertices), colors, np.uint16(faces)
    )
    assert mixed.dtype == tf.float32
    assert diffops.rasterise(background, np.float64(vertices), colors, faces).dtype == tf.float64
