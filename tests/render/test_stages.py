"""fragments and interpolate."""

import numpy as np
import pytest
import tensorflow as tf

import diffops
from diffops import render
from diffops._library import kernels
from tests import scenes
from tests.reference import rasterise as reference
from tests.support import assert_all_close, assert_close, refused


def first_three(*arguments, **options):
    return render.fragments(*arguments, **options)[:3]


def chained(background, vertices, colors, faces):
    height, width = tf.unstack(tf.shape(background)[-3:-1])
    found = render.fragments(vertices, faces, height, width)
    return render.interpolate(colors, faces, found, background=background)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-11)])
@pytest.mark.parametrize(("count", "size"), [(2, 2.0), (60, 0.4), (3000, 0.02)])
def test_fragments_match_the_model(run, rng, count, size, dtype, tolerance):
    vertices, faces = scenes.soup(rng, count, size, clipped=True)
    vertices = vertices.astype(dtype)
    ids, barycentrics, depth = run(first_three, vertices, faces, height=70, width=75)
    np.testing.assert_array_equal(ids, [reference.face_ids(v, faces, 70, 75) for v in vertices])
    corner = np.tile(np.eye(3), (2, count, 1))
    channels = np.concatenate([corner, vertices[..., 2:]], -1)
    background = np.zeros((2, 70, 75, 5)) + np.array([0, 0, 0, 1, 1])
    expected = reference.forward(background, vertices, channels, faces, ids)
    assert_close(barycentrics, expected[..., :3], 10 * tolerance)
    assert_close(depth, expected[..., 3] / expected[..., 4], tolerance)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 37])
def test_chained_they_draw_rasterises_image(run, rng, channels):
    scene = scenes.dress(rng, *scenes.blob(12), 45, 51, channels, np.float32)
    grad = rng.standard_normal(scene[0].shape)
    actual = run.with_gradients(chained, *scene, grad=grad)
    expected = run.with_gradients(diffops.rasterise, *scene, grad=grad)
    assert_close(actual[0], expected[0], 3e-7)
    assert_all_close(actual[1::2], expected[1::2], 1e-5)  # Edges need `shade`.


def test_equal_attributes_come_out_exactly(eager, rng):
    vertices, faces = scenes.sheet(rng, 7)
    scene = np.zeros((30, 30, 1)), vertices, np.full((64, 1), 0.3)
    assert (eager(chained, *map(np.float32, scene), faces) == np.float32(0.3)).all()


def test_fragments_match_finite_differences(run, rng):
    vertices, faces = scenes.soup(rng, 3, 0.8)

    def numbers(vertices):
        found = render.fragments(vertices, faces, 4, 5)
        return tf.concat([found.barycentrics, found.depth[..., None]], -1)

    run.check_gradients(numbers, vertices)


@pytest.mark.parametrize("output", ["barycentrics", "depth"])
def test_one_output_alone_has_a_gradient(run, rng, output):
    vertices, faces = scenes.sheet(rng, 1)
    run.check_gradients(lambda v: getattr(render.fragments(v, faces, 2, 3), output), vertices)


def test_interpolation_matches_finite_differences(run, rng):
    background, vertices, colors, faces = scenes.dress(rng, *scenes.soup(rng, 3, 0.8), 3, 4, 2)
    found = render.fragments(vertices, faces, 3, 4)

    def blend(colors, weights, background):
        changed = found._replace(barycentrics=weights)
        return render.interpolate(colors, faces, changed, background=background)

    run.check_gradients(blend, colors, rng.random((2, 3, 4, 3)), background)


def slopes(vertices, colors, faces, size):
    found = render.fragments(vertices, faces, *size)
    return render.interpolate(colors, faces, found, derivatives=True)[1]


@pytest.mark.parametrize("channels", [2, 7])
def test_derivatives_are_slopes_per_column_and_per_row(run, rng, channels):
    _, vertices, colors, faces = scenes.dress(rng, *scenes.blob(5), 19, 37, channels)

    def moved(x, y):
        shift = np.array([2 * x / 37, -2 * y / 19, 0, 0]) * vertices[..., 3:]
        return reference.forward(np.zeros((2, 19, 37, channels)), vertices - shift, colors, faces)

    expected = [(moved(*step) - moved(*-step)) / 2e-7 for step in 1e-7 * np.eye(2)]
    assert_close(run(slopes, vertices, colors, faces, size=(19, 37)), np.stack(expected, -2), 1e-6)


def test_derivatives_match_finite_differences(run, rng):
    _, vertices, colors, faces = scenes.dress(rng, *scenes.soup(rng, 3, 0.8), 3, 4, 2)
    run.check_gradients(lambda *x: slopes(*x, faces, (3, 4)), vertices, colors)


def test_float32_gradients_follow_float64(eager, rng):
    _, *floats, faces = scenes.dress(rng, *scenes.sheet(rng, 3), 40, 70, 2, np.float32)

    def everything(vertices, colors):
        found = render.fragments(vertices, faces, 40, 70)
        values, slopes = render.interpolate(colors, faces, found, derivatives=True)
        return values * found.depth[..., None] + 20 * slopes[..., 0, :] - 30 * slopes[..., 1, :]

    grad = rng.standard_normal((1, 40, 70, 2))
    expected = eager.with_gradients(everything, *map(np.float64, floats), grad=grad)
    assert_all_close(eager.with_gradients(everything, *floats, grad=grad), expected, 1e-4)


def test_attributes_may_have_their_own_indices(run, rng):
    vertices, faces = scenes.blob(6)
    attributes, own_faces = rng.random((11, 2)), rng.integers(0, 11, faces.shape)

    def draw(attributes, own_faces):
        return render.interpolate(attributes, own_faces, render.fragments(vertices, faces, 20, 20))

    split = vertices[:, faces.ravel()], np.stack([attributes[own_faces.ravel()]] * 2)
    expected = reference.forward(np.zeros((2, 20, 20, 2)), *split, np.arange(216).reshape(-1, 3))
    assert_close(run(draw, attributes, np.int32(own_faces)), expected, 1e-11)


@pytest.mark.parametrize("batched", range(3))
def test_one_batched_input_serves(run, rng, batched):
    *floats, faces = scenes.dress(rng, *scenes.sheet(rng, 2, reach=0.7), 6, 7)
    whole = [x[[0, 0, 0]] for x in floats]
    grad = rng.standard_normal(whole[0].shape)
    pixels, *gradients = run.with_gradients(chained, *whole, faces, grad=grad)
    shared = [x if i == batched else x[0] for i, x in enumerate(whole)]
    sums = [x if i == batched else x.sum(0) for i, x in enumerate(gradients)]
    assert_all_close(run.with_gradients(chained, *shared, faces, grad=grad), [pixels, *sums], 1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("count", "size", "side"), [(7, 2.0, 96), (40, 0.5, 60), (200, 0.2, 20)])
def test_peeling_visits_each_face_once_from_the_front(run, rng, count, size, side, dtype):
    vertices, faces = scenes.soup(rng, count, size, batch=1)
    vertices, faces = (
        vertices[0].astype(dtype),
        np.concatenate([faces, faces[:1]]),
    )  # One is double.

    def layers(vertices, faces):
        found = [None]
        for _ in range(5):
            found.append(render.fragments(vertices, faces, side, side, behind=found[-1]))
        return tf.stack([x.face_ids for x in found[1:]])

    alone = [render.fragments(vertices, face[None], side, side).depth for face in faces]
    order = np.argsort(alone, 0, kind="stable")[:5]
    expected = np.where(np.take_along_axis(np.array(alone), order, 0) < 1, order, -1)
    assert (expected[2] >= 0).any() and (expected[4] < 0).any()
    np.testing.assert_array_equal(run(layers, vertices, faces), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("gap", [0, 1, 30, 1e6])
@pytest.mark.parametrize(("level", "least_w"), [(0, 0.2), (0.7, 0.2), (-0.9, 1e-7), (0.3, -1)])
def test_faces_that_nearly_hide_each_other_are_ordered_by_their_own_depths(
    device, rng, level, least_w, gap, dtype
):
    """Depths lie about `gap` roundings from a level. A face with a small w reaches the eye."""
    centres = rng.uniform(-0.7, 0.7, (60, 1, 2))
    points = centres + rng.choice([0.15, 0.4, 1.5], (60, 1, 1)) * rng.standard_normal((60, 3, 2))
    depths = level + gap * np.finfo(dtype).eps * rng.standard_normal((60, 3, 1))
    w = rng.uniform(0.5, 3, (60, 3, 1))
    w[::4, 0] = least_w
    vertices = dtype(np.concatenate([points * w, depths * w, w], -1)).reshape(-1, 4)
    faces = np.arange(180).reshape(-1, 3)
    alone = render.fragments(vertices, faces[:, None], 150, 170).depth.numpy()
    assert ((alone < 1).sum(0) > 2).mean() > 0.5
    found = None
    for order in np.argsort(alone, 0, kind="stable")[:2]:
        found = render.fragments(vertices, faces, 150, 170, behind=found)
        drawn = np.take_along_axis(alone, order[None], 0)[0] < 1
        np.testing.assert_array_equal(found.face_ids, np.where(drawn, order, -1))


def test_fragments_pass_through_a_function(device, rng):
    vertices, faces = scenes.blob(5)
    found = tf.function(render.fragments)(vertices, faces, 8, 9)
    mask = tf.function(lambda found: render.interpolate(np.ones((30, 1)), faces, found))(found)
    np.testing.assert_array_equal(mask, found.covered)


@pytest.mark.parametrize(
    ("vertices", "faces", "size"),
    [((0, 4), (0, 3), (3, 4)), ((3, 4), (1, 3), (0, 4)), ((0, 3, 4), (1, 3), (3, 4))],
)
def test_empty_inputs(run, vertices, faces, size):
    scene = np.zeros(vertices), np.zeros((vertices[-2], 2)), np.zeros(faces, int)
    shape = (*vertices[:-2], *size, 2, 2)
    actual = run.with_gradients(slopes, *scene, size=size, grad=np.ones(shape))
    assert_all_close(actual, [np.zeros(shape), *scene[:2]], 0)


def test_fragments_of_another_mesh_or_size_are_refused(device, rng):
    vertices, faces = scenes.blob(5)
    found = render.fragments(vertices, faces, 8, 9)
    with refused(r"`faces` must have a row for each of the 50 faces .* got shape \(49, 3\)"):
        render.interpolate(np.ones((30, 1)), faces[1:], found)
    with refused("`faces` must hold indices below the number of vertices, 20, got 29"):
        render.interpolate(np.ones((20, 1)), faces, found)
    with refused(r"`background` must have shape .* W = 9 \(from `fragments.face_ids`\)"):
        render.interpolate(np.ones((30, 1)), faces, found, background=np.ones((8, 8, 1)))
    with refused(r"`attributes` must have a batch size of 1 or 2"):
        render.interpolate(np.ones((3, 30, 1)), faces, found)
    with refused(r"`behind.face_ids` must have shape .* W = 8"):
        render.fragments(vertices, faces, 8, 8, behind=found)
    with refused("`attributes` must be float64, as `fragments` is, got float32"):
        render.interpolate(tf.ones((30, 1)), faces, found)
    with refused("`fragments` must be Fragments, got tuple"):
        render.interpolate(np.ones((30, 1)), faces, found[:3])


@pytest.mark.parametrize("height", [-1, 2.5, None, 2**40, [3]])
def test_a_bad_size_is_refused(height):
    with refused("`height` must be a whole number of pixels"):
        render.fragments(*scenes.blob(3), height, 4)


def test_a_size_past_the_limit_is_refused():
    with refused("may have at most 16384 columns, got 20000"):
        render.fragments(*scenes.blob(3), 4, 20_000)


def test_an_unseen_face_id_past_the_end_is_refused_or_gives_zeros(run):
    def blend(ids):
        weights, attributes = tf.ones([1, 3, 3]) / 3, tf.ones([3, 1])
        return kernels.diffops_interpolate(attributes, [[0, 1, 2]], ids, weights, [])

    ids = np.array([[0, 2**40, -7]])
    if run.device == "cpu":
        with refused("`faces` must have a row for every face of the fragments, got 1 rows"):
            run(blend, ids)
    else:
        np.testing.assert_array_equal(run(blend, ids).ravel(), [1, np.nan, 0])


@pytest.mark.parametrize("vertex_count", [0, 6])
def test_no_op_trusts_a_face_id(eager, rng, vertex_count):
    vertices, faces = np.zeros((vertex_count, 4)), np.full((2, 3), 2**30)
    ids = rng.choice([-(2**63), -2, -1, 0, 1, 2**32, 2**63 - 1], (4, 5))
    three, mesh = np.ones((4, 5, 3)), (vertices, faces, ids)
    for results in (
        eager(kernels.diffops_barycentric_slopes, *mesh),
        eager(kernels.diffops_barycentric_slopes_grad, *mesh, np.ones((4, 5, 2, 3))),
        eager(kernels.diffops_classify_steps, *mesh),
        eager(kernels.diffops_fragments_grad, *mesh, three, three[..., 0], steps=[], edges=True),
        eager(kernels.diffops_shade_grad, *mesh, three, rng.random(three.shape), steps=[]),
        *eager(kernels.diffops_interpolate_grad, vertices[:, 1:], faces, ids, three, three),
    ):
        # A GPU reports the faces' indices in the gradients to the mesh.
        assert not results.any() or (eager.device == "gpu" and np.isnan(results).all())
