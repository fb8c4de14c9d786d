"""`draw`, its materials and its lights."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
import trimesh

from diffops import render
from diffops.render import AmbientLight, DirectionalLight, EnvironmentLight, Material, PointLight
from tests.support import assert_close, refused
from tests.walls import CAMERA, COLOR, CORNERS, gltf_model, linear, middle, wall


def test_ambient_light_shows_the_base_colours(device):
    image = render.draw(wall(base_color=COLOR), *CAMERA, 4, 6, lights=AmbientLight(1.0))
    assert_close(image.numpy(), np.broadcast_to([*COLOR, 1], (4, 6, 4)), 1e-5)


@pytest.mark.parametrize(("metallic", "roughness"), [(0, 0.9), (1, 0.5), (0.4, 0.3)])
def test_lights_follow_gltfs_model_and_add_in_linear_light(device, metallic, roughness):
    mesh, towards = wall(base_color=COLOR, metallic=metallic, roughness=roughness), [2, 1, 2]
    expected = 0.3 * gltf_model(towards, metallic, roughness)
    sun, lamp = DirectionalLight(towards, 0.3), PointLight(towards, 0.3 * 9)
    for lights, times in (sun, 1), (lamp, 1), ([sun, lamp], 2):
        assert_close(middle(mesh, lights), times * expected, 1e-4)


def test_textures_multiply_their_fields_and_a_normal_map_tilts(device):
    tilted = trimesh.unitize([0.3, -0.2, 1])
    mesh = wall(
        base_color_texture=np.tile(COLOR, (2, 2, 1)),
        metallic=1.0,
        roughness=0.8,
        metallic_roughness_texture=np.tile([0, 0.5, 0.25], (2, 2, 1)),
        normal_texture=np.tile(tilted / 2 + 0.5, (2, 2, 1)),
    )
    expected = 0.3 * gltf_model([2, 1, 2], 0.25, 0.4, tilted)
    assert_close(middle(mesh, DirectionalLight([2, 1, 2], 0.3)), expected, 1e-4)


def test_a_far_texture_is_filtered_in_linear_light(device):
    board = np.indices((64, 64)).sum(0)[..., None] % 2 * np.ones(3)
    assert_close(middle(wall(base_color_texture=board), AmbientLight(1.0)), np.full(3, 0.5), 1e-4)


def test_a_points_alpha_multiplies_the_materials(device):
    mesh = wall(alpha=0.5, alpha_mode="blend").replace(colors=np.tile([1, 1, 0, 0.4], (4, 1)))
    image = render.draw(mesh, *CAMERA, 2, 2, lights=AmbientLight())
    assert_close(image.numpy()[0, 0], np.array([0.2, 0.2, 0, 0.2]), 1e-5)


def test_an_opaque_material_ignores_any_alpha(device):
    mesh = wall().replace(colors=np.tile([1, 1, 0, -0.01], (4, 1)), face_materials=[0, 0])
    mesh.materials.append(Material(alpha_mode="blend"))
    image = render.draw(mesh, *CAMERA, 2, 2, lights=AmbientLight(), antialias=False)
    assert_close(image.numpy()[0, 0], np.array([1, 1, 0, 1]), 1e-5)


def test_an_unlit_material_shows_its_colour_in_any_light(device):
    found = middle(wall(base_color=COLOR, shading="unlit"), DirectionalLight([2, 1, 2], 0.3))
    assert_close(found, linear(COLOR), 1e-5)


@pytest.mark.parametrize("count", [1, 2])
def test_the_nearest_filter_keeps_texels_square_and_averages_far_ones(device, rng, count):
    def draw(texels):
        mesh = wall(base_color_texture=texels, filter="nearest")
        mesh.materials += [Material(base_color_texture=np.ones((3, 5, 3)), filter="nearest")]
        mesh = mesh.replace(materials=mesh.materials[:count], face_materials=[0, 0])
        camera = CAMERA[0], render.orthographic(4)
        return render.draw(mesh, *camera, 8, 8, lights=AmbientLight(), antialias=False)

    texels = rng.random((2, 4, 3))
    assert_close(draw(texels).numpy()[..., :3], texels.repeat(4, 0).repeat(2, 1), 1e-5)
    board = np.indices((64, 64)).sum(0)[..., None] % 2 * np.ones(3)
    assert_close(linear(draw(board).numpy()[..., :3]), np.full((8, 8, 3), 0.5), 1e-4)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_pictures_whole_numbers_are_colours(device, rng, dtype):
    def draw(texels, colors, radiance, background):
        mesh = wall(base_color_texture=texels).replace(colors=colors)
        options = {"lights": EnvironmentLight(radiance), "background": background}
        return render.draw(mesh, CAMERA[0], render.orthographic(6), 4, 4, **options).numpy()

    white = np.iinfo(dtype).max
    arrays = [rng.integers(0, white, x, dtype) for x in [(2, 2), (4, 4), (6, 2, 2, 3), 3]]
    assert_close(draw(*arrays), draw(*(x / white for x in arrays)), 1e-5)


@pytest.mark.parametrize("axis", range(2))
def test_a_texture_that_repeats_along_one_axis_has_no_seam(device, rng, axis):
    texels, pictures = rng.random((4, 4, 3)), []
    for wrap in ["repeat"] * 2, np.roll(["repeat", "clamp"], axis).tolist():
        mesh = wall(base_color_texture=texels, wrap=wrap)
        mesh.uv[:, axis] += 0.5
        pictures.append(render.draw(mesh, *CAMERA, 16, 16, lights=AmbientLight()).numpy())
    assert_close(*pictures, 1e-5)


def test_a_normal_map_is_reversed_from_behind(device):
    tilted = trimesh.unitize([0.3, -0.2, 1])
    mesh = wall(base_color=COLOR, normal_texture=np.tile(tilted / 2 + 0.5, (2, 2, 1)))
    mesh.faces = np.flip(mesh.faces, 1)
    expected = 0.3 * gltf_model([2, 1, 2], 0, 0.6, tilted * [-1, -1, 1])
    assert_close(middle(mesh, DirectionalLight([2, 1, 2], 0.3)), expected, 1e-4)


def test_a_normal_map_does_nothing_where_the_uvs_have_no_area(device):
    uv = (CORNERS @ np.float32([0.11, 0.07, 0]))[:, None] * np.float32([0.8, 0.6]) + 0.5
    plain, mapped = (
        render.draw(x.replace(uv=uv), *x.camera(), 16, 16, lights=DirectionalLight([2, 1, 2]))
        for x in (wall(), wall(normal_texture=np.tile([0.7, 0.6, 0.95], (2, 2, 1))))
    )
    assert_close(mapped.numpy(), plain.numpy(), 1e-5)


@pytest.mark.parametrize("shares_rows", [False, True])
def test_a_picture_repeats_bit_for_bit_with_its_faces_in_any_order(device, rng, shares_rows):
    ball, pictures = trimesh.creation.icosphere(3), []
    points = np.float32(ball.vertices * rng.uniform(0.8, 0.9, (642, 1)))
    for faces in np.array(ball.faces), rng.permutation(ball.faces):
        mesh = render.Mesh(points, faces, normal_faces=faces if shares_rows else None)
        pictures.append(render.draw(mesh, *CAMERA, 32, 32, antialias=False))
    np.testing.assert_array_equal(*pictures)


def test_a_batch_of_cameras_over_a_background(run):
    ball = trimesh.creation.icosphere(3)
    mesh = render.Mesh(np.float32(ball.vertices), np.array(ball.faces))

    def draw(eyes):
        views = render.look_at(tf.ensure_shape(eyes, [None, 3]))
        return render.draw(mesh, views, CAMERA[1], 16, 16, background=[0, 1, 0])

    images = run(draw, np.float32([[0, 0, 4], [3, 1, 0]]))
    assert images[:, 0, 0].tolist() == [[0, 1, 0, 0]] * 2
    assert_close(images[..., 3].mean((1, 2)), np.full(2, np.pi / 4), 0.01)


def test_the_fields_have_their_true_gradients(eager, rng):
    def draw(texels, bumps, colors, numbers, radiance, lamp):
        mesh = wall(
            base_color_texture=texels,
            normal_texture=bumps,
            metallic=numbers[0],
            roughness=numbers[1],
        )
        mesh = mesh.replace(points=tf.constant(CORNERS, tf.float64), colors=colors)
        return render.draw(
            mesh, *CAMERA, 2, 2, lights=[EnvironmentLight(radiance), PointLight(lamp)]
        )

    sizes = (2, 1, 3), (1, 1, 3), (4, 3), (2,), (4, 3)
    arrays = [rng.uniform(0.6, 0.8, size) for size in sizes]
    eager.check_gradients(draw, *arrays, np.array([0.5, 1, 2]), atol=1e-6)


def test_the_points_have_the_gradient_of_the_area(device):
    points = tf.Variable([[-0.6, -0.5, 0], [0.7, -0.5, 0], [0, 0.5, 0]])
    with tf.GradientTape() as tape:
        area = 4 * tf.reduce_mean(
            render.draw(render.Mesh(points, [[0, 1, 2]]), *CAMERA, 64, 64)[..., 3]
        )
    assert_close(tape.gradient(area, points).numpy()[2], np.array([0, 0.65, 0]), 0.04)


def test_autograph_converts_it_without_a_warning(device, caplog):
    textures = {"base_color_texture": np.ones((2, 2, 4)), "normal_texture": np.ones((1, 1, 3))}
    mesh = wall(**textures, alpha_mode="mask")
    lights = [EnvironmentLight(np.ones((6, 2, 2, 3))), PointLight([1, 2, 3]), DirectionalLight()]
    draw = partial(render.draw, lights=lights, antialias=False)
    found = tf.function(draw)(mesh, *CAMERA, 2, 2)
    assert_close(found.numpy(), draw(mesh, *CAMERA, 2, 2).numpy(), 1e-5)
    assert "AutoGraph" not in caplog.text


def test_mistakes_are_named():
    with refused("`mesh` must be a Mesh, as `load` returns, got str"):
        render.draw("fox.glb", *CAMERA, 2, 2)
    with refused("`lights` must be a light or a list of them"):
        render.draw(wall(), *CAMERA, 2, 2, lights=[0, 1, 0])
    with refused(r"material's `base_color` must have shape \[3\], got shape \(2, 3\)"):
        render.draw(wall(base_color=np.ones((2, 3))), *CAMERA, 2, 2)
    with refused("`mesh.face_materials` must be below the number of materials, 1, got 1"):
        render.draw(wall().replace(face_materials=[0, 1]), *CAMERA, 2, 2)
    with refused("`background` must have a size to broadcast with `picture`'s"):
        render.draw(wall(), *CAMERA, 2, 2, background=np.ones((3, 3, 3)))
    with refused("`radiance` must be a cube map.*not a panorama"):
        render.draw(wall(), *CAMERA, 2, 2, lights=EnvironmentLight(np.ones((32, 64, 3))))
    with refused(r"`radiance` must have shape \[..., 6, N, N, 1 or 3\], got \(6, 4, 4, 4\)"):
        render.draw(wall(), *CAMERA, 2, 2, lights=EnvironmentLight(np.ones((6, 4, 4, 4))))
    with refused("`wrap` must be a pair, for u and v, got 'clamp'"):
        render.draw(wall(base_color_texture=np.ones((1, 1, 3)), wrap="clamp"), *CAMERA, 2, 2)
    with refused("`alpha_mode` must be 'opaque' or"):
        render.draw(wall(alpha_mode="glass"), *CAMERA, 2, 2)
