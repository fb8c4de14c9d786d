"""The layers Shade and Draw."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import trimesh

from diffops import layers, render
from tests.support import assert_close, assert_learns, assert_reloads, refused

BALL = trimesh.creation.icosphere(1)
POINTS, FACES = np.float32(BALL.vertices), np.array(BALL.faces)


@keras.saving.register_keras_serializable(package="tests")
class Painter(keras.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense = keras.layers.Dense(3)

    def call(self, fragments, features):
        return self.dense(render.interpolate(features, fragments.faces, fragments))


@keras.saving.register_keras_serializable(package="tests")
class LatePainter(keras.Layer):
    def build(self, fragments_shape):
        self.painter = Painter()

    def call(self, fragments, features):
        return self.painter(fragments, features)


def cameras(rng, count=8):
    views, projection = render.Mesh(POINTS, FACES).camera(rng.standard_normal((count, 3)))
    return [np.float32(views), np.tile(np.float32(projection), (count, 1, 1))]


def model_of(layer, arrays):
    inputs = [keras.Input(x.shape[1:], dtype=x.dtype.name) for x in arrays]
    return keras.Model(inputs, layer(inputs))


def shader_inputs(rng):
    vertices = render.project(POINTS, *cameras(rng)).numpy()
    return [vertices, *(np.stack([x] * len(vertices)) for x in (np.int32(FACES), POINTS))]


@pytest.mark.slow
def test_a_shader_learns_under_xla_and_reloads(device, rng, tmp_path):
    x = shader_inputs(rng)
    truth, model = (
        model_of(layers.Shade(Painter(), 12, 12, background=0.2, antialias=True), x) for _ in "ab"
    )
    assert_learns(model, x, truth(x), rate=0.05, share=0.05, epochs=60)
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(x).numpy(), model(x).numpy(), 0)


@pytest.mark.slow
def test_a_mesh_and_its_light_learn_under_xla_and_reload(device, rng, tmp_path):
    x = cameras(rng)
    paint = render.Material(base_color_texture=np.full((2, 2, 3), 0.5))
    mesh = render.Mesh(0.8 * POINTS, FACES, uv=POINTS[:, :2], materials=[paint])
    names = ["points", "base_color_texture", "color"]
    layer = layers.Draw(mesh, 16, 16, train=names, lights=render.AmbientLight(0.5))
    truth = render.draw(render.Mesh(POINTS, FACES), *x, 16, 16, lights=render.AmbientLight(0.4))
    assert_learns(model := model_of(layer, x), x, truth, rate=0.02, share=0.05, epochs=60)
    assert np.linalg.norm(layer.mesh.points.numpy(), axis=1).mean() > 0.95
    assert_reloads(model, x, tmp_path)


def test_both_compute_in_float32_under_mixed_precision(device, rng, mixed_precision):
    mesh, x = render.Mesh(POINTS, FACES), cameras(rng)
    drawn = model_of(layers.Draw(mesh, 12, 12), x)(x)
    assert_close(drawn.numpy(), render.draw(mesh, *x, 12, 12).numpy(), 1e-5)
    painter, x = Painter(), shader_inputs(rng)
    shaded = model_of(layers.Shade(painter, 12, 12, background=0), x)(x)
    features = render.interpolate(POINTS, FACES, render.fragments(*x[:2], 12, 12)).numpy()
    assert_close(shaded.numpy(), features @ painter.dense.kernel.numpy(), 1e-5)


def test_a_pictures_bytes_and_an_array_as_background_reload(device, rng, tmp_path):
    mesh, x = render.Mesh(POINTS, FACES, colors=np.uint8(127 * (POINTS + 1))), cameras(rng, 2)
    options = {"background": np.uint8([255, 51, 0]), "lights": render.AmbientLight()}
    model_of(layers.Draw(mesh, 8, 8, **options), x).save(tmp_path / "model.keras")
    found = keras.saving.load_model(tmp_path / "model.keras")(x).numpy()
    assert_close(found, render.draw(mesh, *x, 8, 8, **options).numpy(), 1e-5)
    assert_close(found[0, 0, 0], np.array([1, 0.2, 0, 0]), 1e-6)


@pytest.mark.parametrize("symbolic", [False, True])
def test_layers_made_in_a_shaders_build_are_float32(device, rng, mixed_precision, symbolic):
    shader, x, policy = LatePainter(), shader_inputs(rng), keras.config.dtype_policy()
    layer = layers.Shade(shader, 12, 12, background=0)
    shaded = (model_of(layer, x) if symbolic else layer)(x)
    features = render.interpolate(POINTS, FACES, render.fragments(*x[:2], 12, 12)).numpy()
    assert_close(shaded.numpy(), features @ shader.painter.dense.kernel.numpy(), 1e-5)
    assert keras.config.dtype_policy() == policy


@pytest.mark.parametrize("kind", [np.array, np.float32, tf.constant])
@pytest.mark.parametrize("shape", [(), (3,), (4, 4, 3)])
def test_a_shaders_background_reloads(rng, tmp_path, kind, shape):
    x, background = shader_inputs(rng), kind(rng.random(shape).tolist())
    model = model_of(layers.Shade(LatePainter(), 4, 4, background=background), x)
    expected = model(x).numpy()
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(x).numpy(), expected, 0)


def test_part_of_a_mesh_of_whole_numbers_with_hard_edges(run):
    mesh = render.Mesh(np.uint8(9 * np.eye(3)), [[0, 1, 2]], normal_faces=[[40, 41, 42]])
    camera, layer = [x.numpy()[None] for x in mesh.camera()], layers.Draw(mesh, 8, 8)
    found = run(lambda *x: layer([tf.ensure_shape(each, [1, 4, 4]) for each in x]), *camera)
    assert_close(found, render.draw(mesh, *camera, 8, 8).numpy(), 1e-5)


def test_a_field_that_is_not_there_cannot_be_trained():
    with refused(r"`train` must be a list of names from alpha.*got \['uv'\]"):
        layers.Draw(render.Mesh(POINTS, FACES), 2, 2, train=["uv"])
