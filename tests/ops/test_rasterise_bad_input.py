"""What the rasteriser refuses, and what it draws for input that it cannot."""

import functools
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import diffops
from diffops._library import kernels
from tests import scenes
from tests.reference import antialias as antialias_model
from tests.reference import rasterise as default_model
from tests.support import assert_all_close, refused

SHAPES = {
    "background": (2, 4, 5, 3),
    "vertices": (2, 6, 4),
    "vertex_colors": (2, 6, 3),
    "faces": (2, 1, 3),
}


@pytest.fixture(params=[False, True], ids=["default", "antialias"])
def draw(request):
    return partial(diffops.rasterise, antialias=request.param)


def zeros(**changes):
    shapes = SHAPES | changes
    return [
        np.zeros(shape, np.int32 if name == "faces" else np.float32)
        for name, shape in shapes.items()
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"background": (4, 5)}, r"`background` must have shape \[B, H, W, C\] or \[H, W, C\]"),
        ({"vertices": (2, 6, 3)}, r"`vertices` must have shape \[B, V, 4\].*got \[2, 6, 3\]"),
        ({"vertex_colors": (2, 5, 3)}, r"`vertex_colors`.*V = 6 \(from `vertices`\)"),
        ({"vertex_colors": (2, 6, 4)}, r"`vertex_colors`.*C = 3 \(from `background`\)"),
        ({"faces": (12, 4)}, r"`faces` must have shape .*\[F, 3\], got \[12, 4\]"),
        ({"faces": (3,)}, r"`faces` must have shape"),
        ({"faces": (3, 1, 3)}, r"`faces` must have a batch size of 1 or 2"),
        ({"vertices": (0, 6, 4)}, r"`vertices` must have a batch size of 1 or 2"),
        (
            {"background": (2, 1, 16385, 3)},
            r"`background` may have at most 16384 columns, got 16385",
        ),
    ],
)
def test_wrong_shapes_are_refused(run, changes, message):
    with refused(message):
        run(diffops.rasterise, *zeros(**changes))


def test_wrong_types_are_refused():
    background, vertices, colors, faces = map(tf.constant, zeros())
    with refused("`vertices` must be float32 or float64, got float16"):
        diffops.rasterise(background, tf.cast(vertices, tf.half), colors, faces)
    with refused("`background` must be float32, as `vertices` is, got float64"):
        diffops.rasterise(tf.cast(background, tf.double), vertices, colors, faces)
    with refused("`faces` must be int32 or int64, got float64"):
        diffops.rasterise(background, vertices, colors, np.zeros((1, 3)))


@pytest.mark.parametrize("convert", [np.array, tf.constant, list])
def test_one_based_indices_are_refused_where_python_sees_them(run, convert):
    *floats, faces = scenes.rectangles(4, (-1, 1, -1, 1, 1, 0))
    one_based = convert((faces + 1).tolist())
    function = run.compile(lambda: diffops.rasterise(*floats, one_based), [])
    with refused("`faces` must hold indices below the number of vertices, 4, got 4"):
        function()


@pytest.mark.parametrize("index", [4, 2**31 - 1, 2**32, 2**62])
def test_an_unseen_index_past_the_end_is_refused_or_gives_nan(run, draw, index):
    background, *mesh, faces = scenes.rectangles(4, (-1, 1, -1, 1, 1, 0))
    good = [np.stack([x, x]) for x in (background, *mesh, faces)]
    bad, grad = [*good[:3], np.array([faces, [[0, 1, index], faces[1]]])], good[0] + 1
    if run.mode == "eager" or run.device == "cpu":
        with refused(f"vertices, 4, got {index}"):
            run(draw, *bad)
        return
    found, expected = (run.with_gradients(draw, *x, grad=grad) for x in (bad, good))
    for result in 0, 2, 3:  # The pixels, and the gradients to the mesh.
        assert np.isnan(found[result][1]).all()
        np.testing.assert_allclose(found[result][0], expected[result][0], atol=1e-5)


def test_shade_passes_on_an_unseen_index_past_the_end(run):
    _, vertices, colors, faces = scenes.rectangles(4, (-1, 1, -1, 1, 1, 0))

    def shade(faces):
        shader = functools.partial(diffops.render.interpolate, colors, [[0, 1, 2]] * 2)
        return diffops.render.shade(shader, vertices, faces, 4, 4, background=0.5)

    if run.mode == "eager" or run.device == "cpu":
        with refused("vertices, 4, got 4"):
            run(shade, faces + 1)
    else:
        assert np.isnan(run(shade, faces + 1)).all()


BAD_FACES = {
    "nan": [[np.nan, 0, 0, 1], [1, 0, 0, 1], [0, 1, 0, 1]],
    "nan depth": [[-1, -1, np.nan, 1], [1, 0, 0, 1], [0, 1, 0, 1]],
    "infinite": [[-1, -1, 0, 1], [np.inf, 0, 0, 1], [0, 1, 0, 1]],
    "infinite w": [[-1, -1, 0, 1], [1, 0, 0, np.inf], [0, 1, 0, 1]],
    "w of zero": [[-1, -1, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0]],
    "behind the eye": [[-1, -1, 0, -1], [1, 0, 0, -1], [0, 1, 0, -1]],
    "a point": [[0.0625, 0.0625, 0, 1]] * 3,
    "two corners alike": [[0.0625, -1, 0, 1], [0.0625, -1, 0, 1], [0.0625, 1, 0, 1]],
    "a line through centres": [[-1, -1, 0, 1], [0, 0, 0, 1], [1, 1, 0, 1]],
    "edge on": [[0.0625, -1, -0.5, 1], [0.125, 2, 0.5, 2], [0.25, 0, 0, 4]],
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", [*BAD_FACES, "huge"])
def test_an_undrawable_face_changes_nothing(eager, draw, rng, name, dtype):
    huge = np.finfo(dtype).max / 4
    bad = BAD_FACES.get(name, [[-huge, -huge, 0, 1], [huge, -huge, 0, 1], [0, huge, 0, 1]])
    good, faces = scenes.soup(rng, 4, 0.5, batch=1)
    vertices = np.concatenate([[bad], good], 1)
    *floats, faces = scenes.dress(rng, vertices, faces + 3, 16, 16, dtype=dtype)
    grad = rng.random(floats[0].shape)
    with_bad = np.concatenate([[[0, 1, 2]], faces])
    actual = eager.with_gradients(draw, *floats, with_bad, grad=grad)
    reference = antialias_model if draw.keywords["antialias"] else default_model
    expected = [reference.forward(*floats, faces), *reference.backward(*floats, faces, grad)]
    assert_all_close(actual, expected, 1e-4)
    assert not actual[2][0, :3].any() and not actual[3][0, :3].any()


@pytest.mark.parametrize("reach", [1e3, 1e10])
def test_a_very_large_face_fills_the_image(eager, draw, reach):
    scene = scenes.rectangles(70, (-reach, reach, -reach, 0.7 * reach, 1, 0))
    pixels, *gradients = eager.with_gradients(draw, *scene, grad=scene[0] + 1)
    assert (pixels == 1).all() and all(np.isfinite(x).all() for x in gradients)


def test_nan_in_a_covered_background_stays_hidden(eager, draw):
    background, *mesh = scenes.rectangles(40, (-2, 2, -2, 2, 1, 0))
    results = eager.with_gradients(draw, background * np.nan, *mesh, grad=background + 1)
    assert all(np.isfinite(x).all() for x in results) and not results[1].any()


@pytest.mark.parametrize(
    "changes",
    [
        {"faces": (0, 3)},
        {"vertices": (0, 4), "vertex_colors": (0, 3), "faces": (2, 0, 3)},
        {name: (0, *shape[1:]) for name, shape in SHAPES.items()},
        {
            "background": (0, 4, 5, 3),
            "vertices": (6, 4),
            "vertex_colors": (1, 6, 3),
            "faces": (1, 3),
        },
        {"background": (2, 0, 5, 3)},
        {"background": (2, 4, 0, 3)},
        {"background": (2, 4, 5, 0), "vertex_colors": (2, 6, 0)},
    ],
)
def test_empty_inputs_give_the_background(run, draw, rng, changes):
    background, *mesh = zeros(**changes)
    background, grad = rng.random((2, *background.shape), np.float32)
    actual = run.with_gradients(draw, background, *mesh, grad=grad)
    assert_all_close(actual, [background, grad, *mesh[:2]], 0)


def test_an_empty_batch_gives_a_shared_background_no_gradient(run, draw):
    scene = zeros(background=(4, 5, 3), vertices=(0, 6, 4), vertex_colors=(6, 3), faces=(1, 3))
    actual = run.with_gradients(draw, *scene, grad=np.zeros((0, 4, 5, 3)))
    assert_all_close(actual[1:], scene[:3], 0)


@pytest.mark.parametrize("vertex_count", [0, 6])
def test_the_gradient_op_trusts_no_face_id(eager, rng, vertex_count):
    scene = zeros(vertices=(vertex_count, 4), vertex_colors=(vertex_count, 3))
    scene[3] += 2**30
    ids = rng.choice([-(2**63), -2, -1, 0, 1, 2**32, 2**63 - 1], (2, 4, 5))
    gradients = eager(kernels.diffops_rasterise_mesh_grad, *scene, ids, scene[0] + 1)
    expected = np.nan if eager.device == "gpu" else 0  # A GPU reports the faces' indices.
    for gradient, like in zip(gradients, scene[1:3], strict=True):
        np.testing.assert_array_equal(gradient, np.full(like.shape, expected))
    with refused("`face_ids` must have shape"):
        eager(kernels.diffops_rasterise_mesh_grad, *scene, ids[:1], scene[0])


def test_xla_draws_faces_that_are_chosen_by_data(device, draw):
    *floats, faces = scenes.rectangles(4, (-1, 1, -1, 1, 1, 0))
    chosen = tf.function(lambda x: draw(*floats, tf.boolean_mask(faces, x)), jit_compile=True)
    for keep in [False, True], [False, False], [True, True]:
        np.testing.assert_array_equal(chosen(tf.constant(keep)), draw(*floats, faces[keep]))
