"""The ops as they stand in a graph."""

import numpy as np
import pytest
import tensorflow as tf

import diffops
from tests import real_meshes, scenes
from tests.support import assert_all_close, distance, refused


def raw(background, vertices, vertex_colors, faces, height=7, width=9, **attributes):
    return diffops.raw_ops.Rasterise(
        background=background,
        vertices=vertices,
        vertex_colors=vertex_colors,
        faces=faces,
        height=height,
        width=width,
        **attributes,
    )


def inferred(function, *shapes):
    with tf.Graph().as_default():
        dtypes = [tf.float32] * 3 + [tf.int32]
        return function(*map(tf.compat.v1.placeholder, dtypes, shapes)).shape


def test_image_and_gradient_are_the_functions(run, rng):
    *floats, faces = scenes.dress(rng, *scenes.soup(rng, 9, 0.5, batch=3), 7, 9, dtype=np.float32)
    scene = *floats, np.int32([faces] * 3)
    grad = rng.standard_normal(floats[0].shape)
    expected = run.with_gradients(diffops.rasterise, *scene, grad=grad)
    assert expected[2].any()
    assert_all_close(run.with_gradients(raw, *scene, grad=grad), expected, 1e-6)


def test_a_graph_written_for_dirt_loads(device):
    graph_def = tf.compat.v1.GraphDef()
    names = ["background", "vertices", "vertex_colors", "faces"]
    scene = scenes.rectangles(4, (-1, 0, -1, 1, 1, 0))
    values = [np.tile(scene[0], 3), scene[1], np.tile(scene[2], 3), np.int32(scene[3])]
    for name, value in zip(names, values, strict=True):
        node = graph_def.node.add(name=name, op="Placeholder")
        node.attr["dtype"].type = tf.as_dtype(value.dtype).as_datatype_enum
        node.attr["shape"].shape.unknown_rank = True
    node = graph_def.node.add(name="pixels", op="Rasterise", input=names)
    node.attr["height"].i = node.attr["width"].i = 4
    with tf.Graph().as_default(), tf.device(device), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        feed = {f"{name}:0": value[None] for name, value in zip(names, values, strict=True)}
        assert session.run("pixels:0", feed)[0, 0, :, 0].tolist() == [1, 1, 0, 0]


def test_a_training_graph_written_for_dirt_loads_and_runs(device):
    """Its gradient op has only the pixels to go by."""
    points, faces = scenes.ball(12)
    vertices, colors = scenes.seen(points).numpy()[None], real_meshes.lit(points, faces)[None]
    background, faces = np.full((1, 96, 96, 3), 0.2, np.float32), np.int32(faces[None])
    grad = np.float32(np.linspace(-1, 2, 96)[:, None] + 0 * background)
    values = {
        "background": background,
        "vertices": vertices,
        "vertex_colors": colors,
        "faces": faces,
    }
    graph_def = tf.compat.v1.GraphDef()
    for name, value in (values | {"grad": grad}).items():
        node = graph_def.node.add(name=name, op="Const")
        node.attr["dtype"].type = tf.as_dtype(value.dtype).as_datatype_enum
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value))
    for node in (
        graph_def.node.add(name="pixels", op="Rasterise", input=values),
        graph_def.node.add(
            name="to", op="RasteriseGrad", input=["vertices", "faces", "pixels", "grad"]
        ),
    ):
        node.attr["height"].i = node.attr["width"].i = 96
    with tf.Graph().as_default(), tf.device(device), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        found = session.run([f"to:{i}" for i in range(4)])

    def gradients(antialias):
        tensors = list(map(tf.Variable, (background, vertices, colors)))
        with tf.GradientTape() as tape:
            loss = diffops.rasterise(*tensors, faces, antialias=antialias) * grad
        return [x.numpy() for x in tape.gradient(loss, tensors)]

    assert_all_close(found[::2], gradients(False)[::2], 1e-5)
    motions = (real_meshes.affine_motions(x[1], vertices) for x in (found, gradients(True)))
    assert distance(*motions) < 0.02 and found[3].shape == grad.shape


@pytest.mark.parametrize("function", [raw, diffops.rasterise])
@pytest.mark.parametrize("known", range(4))
def test_the_batch_size_comes_from_any_input(function, known):
    shapes = [[None, 7, 9, None], [None, None, 4], [None, None, 3], [None, None, None]]
    shapes[known][0] = 5
    assert inferred(function, *shapes) == [5, 7, 9, 3]


def test_shapes_of_unknown_rank():
    assert inferred(raw, None, None, None, None).as_list() == [None, 7, 9, 3]
    assert inferred(diffops.rasterise, None, [3, 4], [3, 2], [1, 3]).rank is None
    assert inferred(diffops.rasterise, None, [1, 3, 4], [3, 2], None).as_list() == [
        None,
        None,
        None,
        2,
    ]
    assert inferred(diffops.rasterise, [1, 7, 9, 2], [3, 4], [3, 2], [1, 3]) == [1, 7, 9, 2]


def test_the_raw_op_does_not_broadcast():
    with refused(r"`faces` must have shape \[B, F, 3\] with B = 2 \(from `vertices`\)"):
        inferred(raw, None, [2, 3, 4], None, [1, 1, 3])


def test_attributes_must_fit_the_background():
    with refused(r"`background` must have shape .* with H = 7 \(from `height`\)"):
        inferred(raw, [1, 8, 9, 3], None, None, None)
    with refused("`width` must not be negative, got -1"):
        inferred(lambda *x: raw(*x, width=-1), None, None, None, None)
