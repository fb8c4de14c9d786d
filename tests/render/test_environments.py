"""`EnvironmentLight`, against the integral of glTF's model over the sky."""

import numpy as np
import pytest
import tensorflow as tf
import trimesh

from diffops import render
from diffops.render import EnvironmentLight
from tests import scenes
from tests.reference import texture as reference
from tests.support import assert_all_close, assert_close, distance, ops_of
from tests.walls import CAMERA, COLOR, CORNERS, gltf_model, linear, middle, wall

SIDE = 96


def texels(side=SIDE):
    """The direction of each, and its solid angle."""
    t, s = (np.mgrid[:side, :side] + 0.5) / side * 2 - 1
    one = np.ones_like(s)
    faces = [(one, -t, -s), (-one, -t, s), (s, one, t), (s, -one, -t), (s, -t, one), (-s, -t, -one)]
    rays = np.moveaxis(np.array(faces), 1, -1).reshape(-1, 3)
    lengths = np.linalg.norm(rays, axis=1, keepdims=True)
    return rays / lengths, 4 / side**2 / lengths**3


def cube(colors):
    return (colors * np.ones(3)).reshape(6, SIDE, SIDE, 3)


def slanted(degrees, turn, **fields):
    """A wall whose normal leans from the eye, that normal, and the mirrored direction."""
    lean = np.radians(degrees)
    normal = np.array([np.sin(lean) * np.cos(turn), np.sin(lean) * np.sin(turn), np.cos(lean)])
    mesh = wall(base_color=COLOR, **fields).replace(normals=np.tile(normal, (4, 1)))
    return mesh, normal, 2 * normal[2] * normal - [0, 0, 1]


def integral(sky, normal, metallic, roughness):
    rays, areas = texels()
    return (sky * areas * gltf_model(rays, metallic, roughness, normal)).sum(0) / np.pi


@pytest.mark.parametrize("roughness", [0.2, 0.5, 1.0])
def test_an_even_environment_lights_alike_in_both_forms(device, roughness):
    harmonics = np.pad(np.full((1, 3), 0.5 * np.sqrt(4 * np.pi)), [(0, 8), (0, 0)])
    mesh, normal, _ = slanted(60, 0, roughness=roughness)
    for radiance in np.full((6, 8, 8, 3), 0.5), harmonics:
        found = middle(mesh, EnvironmentLight(radiance))
        assert_close(found, integral(0.5, normal, 0, roughness), 5e-3)


def test_a_mirror_shows_what_is_behind_the_eye(device, rng):
    sides = rng.random((6, 1, 1, 3))
    found = middle(
        wall(metallic=1.0, roughness=0.0), EnvironmentLight(np.tile(sides, (1, 16, 16, 1)))
    )
    assert_close(found, sides[4, 0, 0], 0.01)


@pytest.mark.parametrize("degrees", [0, 45, 70])
@pytest.mark.parametrize(("metallic", "roughness"), [(0, 0.3), (0, 1), (1, 0.2), (1, 0.5), (1, 1)])
def test_a_patchy_sky_lights_as_the_sum_of_its_texels(device, rng, metallic, roughness, degrees):
    mesh, normal, _ = slanted(degrees, rng.uniform(0, 6), metallic=metallic, roughness=roughness)
    sky = 0.2 + 0.3 * (np.sin(texels()[0] @ rng.normal(0, 3, (3, 3))) > 0)
    found = middle(mesh, EnvironmentLight(cube(sky)))
    assert_close(found, integral(sky, normal, metallic, roughness), 0.03)


@pytest.mark.parametrize("degrees", [0, 45, 70])
@pytest.mark.parametrize("roughness", [0.2, 0.35, 0.6])
def test_a_lamps_reflection_has_its_shape(device, rng, roughness, degrees):
    """At a slant it is stretched towards the normal. The lamp is 12 degrees wide."""
    mesh, normal, mirrored = slanted(degrees, rng.uniform(0, 6), metallic=1, roughness=roughness)
    aside = trimesh.unitize(np.cross(normal + 1e-6, mirrored))
    found, expected = [], []
    for way in 0, aside, np.cross(mirrored, aside), 2 * np.cross(mirrored, aside):
        lamp = trimesh.unitize(mirrored + 2 * roughness**2 * way)
        sky = 0.9 * (texels()[0] @ lamp[:, None] > np.cos(np.radians(6)))
        found.append(middle(mesh, EnvironmentLight(cube(sky))))
        expected.append(integral(sky, normal, 1, roughness))
    assert_close(np.array(found), np.array(expected), 0.08)


def lights_around(sun, reach, sky):
    """Far lights that add up to that patch of a cube map, read between its texels."""
    across = trimesh.unitize(np.cross(sun, [0.1, 1, 0.2]))
    steps = (np.mgrid[:64, :64].reshape(2, -1).T - 31.5) / 32 * reach
    lights = trimesh.unitize(sun + steps @ [across, np.cross(sun, across)])
    areas = (reach / 32) ** 2 * (lights @ sun[:, None]) ** 3
    amounts = reference.cube_texture(sky, lights) * areas / np.pi
    return lights[amounts[:, 0] > 0], amounts[amounts[:, 0] > 0]


def tiles(normals, roughnesses):
    """A flat tile for each pixel, with a row of them for each roughness."""
    rows, columns, _ = normals.shape
    y, x = np.mgrid[:rows, :columns].reshape(2, -1, 1)
    corners = [(2 * x + 1 + CORNERS[:, 0] / 2) / columns, (2 * y + 1 - CORNERS[:, 1] / 2) / rows]
    return render.Mesh(
        np.float32(np.stack([corners[0] - 1, 1 - corners[1], 0 * corners[0]], -1)).reshape(-1, 3),
        (4 * np.arange(rows * columns)[:, None, None] + scenes.QUAD).reshape(-1, 3),
        normals.reshape(-1, 3).repeat(4, 0),
        materials=[render.Material(COLOR, metallic=1.0, roughness=x) for x in roughnesses],
        face_materials=y.repeat(2),
    )


@pytest.mark.parametrize(
    ("side", "degrees", "tolerance"),
    [(32, 0.5, 0.12), (101, 0.5, 0.12), (256, 0.5, 0.12), (256, 2, 0.08), (512, 0.5, 0.12)],
)
def test_a_small_suns_reflection_has_its_shape(device, rng, side, degrees, tolerance):
    """Suns on faces, edges and corners, of at least a texel, up to 70 degrees from the normal."""
    suns = [[0.02, 0.01, 1], [-1, 0.1, 0.99], [0.5, -1, 0.3], [1, 0.97, -0.98], [0.1, 0.84, -1]]
    suns, roughnesses = trimesh.unitize(suns), np.array([0.1, 0.15, 0.2, 0.3, 0.5])
    near, reach = texels(side)[0] @ suns.T, np.radians(degrees / 2) + 4 / side
    sky = (near >= np.minimum(np.cos(np.radians(degrees / 2)), near.max(0))).any(1)
    sky = np.float32(0.9 * sky).reshape(6, side, side, 1)
    patches = [lights_around(x, reach, sky) for x in suns]
    lights, amounts = map(np.concatenate, zip(*patches, strict=True))
    scatter = rng.normal(size=(5, 5, 40, 3)) * (roughnesses**2 + reach / 4)[:, None, None, None]
    mirrored = trimesh.unitize((suns[:, None] + scatter).reshape(-1, 3))
    normals = trimesh.unitize(mirrored + np.eye(3)[2]).reshape(5, 200, 3)

    light = EnvironmentLight(sky.repeat(3, -1))
    drawn = render.draw(tiles(normals, roughnesses), *CAMERA, 5, 200, lights=light, antialias=False)
    drawn = linear(drawn.numpy()[..., :3])
    for row, roughness, own in zip(drawn, roughnesses, normals, strict=True):
        expected = np.array([(amounts * gltf_model(lights, 1, roughness, x)).sum(0) for x in own])
        assert_all_close(np.split(row, 5), np.split(expected, 5), tolerance)


def test_a_sun_as_bright_as_a_real_one_has_its_halo(device, rng):
    """Around the highlight, which is clipped, less than a thousandth of the peak still shows."""
    roughnesses, (rays, areas) = [0.05, 0.1, 0.2, 0.3], texels()
    for sun in [0.1, 0.2, 1], [1, 0.3, 0]:  # At 6 and 45 degrees from the normal.
        i = (rays @ sun).argmax()
        mirrored = trimesh.unitize(rays[i] + rng.normal(0, 0.2, (400, 3)))
        normals = trimesh.unitize(mirrored + np.eye(3)[2]).reshape(4, 100, 3)
        light = EnvironmentLight(cube(np.pi / areas * (np.arange(len(rays)) == i)[:, None]))
        mesh = tiles(normals, roughnesses)
        drawn = render.draw(mesh, *CAMERA, 4, 100, lights=light, antialias=False).numpy()
        for row, roughness, own in zip(drawn[..., :3], roughnesses, normals, strict=True):
            expected = np.array([gltf_model(rays[i], 1, roughness, x) for x in own]).clip(0, 1)
            error = distance(linear(row) ** 0.45, expected**0.45)  # About as the eye sees it.
            assert error < (0.15 if roughness < 0.1 else 0.06)


@pytest.mark.parametrize("alpha_mode", ["opaque", "blend"])
def test_a_graph_blurs_an_array_only_once(run, eager, rng, alpha_mode):
    light = EnvironmentLight(rng.random((6, 8, 8, 3)))

    def draw(roughness):
        mesh = wall(metallic=1.0, roughness=roughness[0], alpha=0.7, alpha_mode=alpha_mode)
        return render.draw(mesh, *CAMERA, 3, 3, lights=light, antialias=False)

    roughness, grad = np.float32([0.3]), rng.random((3, 3, 4))
    found, expected = (x.with_gradients(draw, roughness, grad=grad) for x in (run, eager))
    assert_all_close(found, expected, 1e-3)
    assert "Einsum" not in ops_of(draw, roughness)  # The last step of the blurs.


def test_a_saved_model_keeps_its_environment(device, rng, tmp_path):
    light, module = EnvironmentLight(rng.random((6, 8, 8, 3))), tf.Module()

    def draw(view):
        return render.draw(wall(roughness=0.3), view, CAMERA[1], 3, 3, lights=light)

    module.draw = tf.function(draw, input_signature=[tf.TensorSpec([4, 4])])
    tf.saved_model.save(module, tmp_path)
    assert_close(tf.saved_model.load(tmp_path).draw(CAMERA[0]), draw(CAMERA[0]).numpy(), 1e-5)


@pytest.mark.parametrize("side", [1, 21])
def test_a_cube_of_unknown_size_lights_alike(run, eager, rng, side):
    mesh, _, _ = slanted(50, 1, metallic=1.0, roughness=0.1)

    def draw(radiance):
        return render.draw(mesh, *CAMERA, 3, 3, lights=EnvironmentLight(radiance))

    cube, grad = np.float32(rng.random((6, side, side, 3))), rng.random((3, 3, 4))
    found, expected = (x.with_gradients(draw, cube, grad=grad) for x in (run, eager))
    assert_all_close(found, expected, 1e-3)


@pytest.mark.parametrize("degrees", [0, 60])
@pytest.mark.parametrize("roughness", [0.2, 0.6, 0.9])
def test_harmonics_light_as_their_integral(device, rng, roughness, degrees):
    mesh, normal, _ = slanted(degrees, 1, metallic=1, roughness=roughness)
    coefficients = np.r_[np.full((1, 3), 1.5), rng.normal(0, 0.1, (15, 3))]
    sky = render.spherical_harmonics(texels()[0], coefficients).numpy()
    found = middle(mesh, EnvironmentLight(coefficients))
    assert_close(found, integral(sky, normal, 1, roughness), 0.02)


def test_each_picture_may_have_its_own_environment(run, rng):
    mesh, _, _ = slanted(50, 1, metallic=0.5, roughness=0.3)

    def draw(radiance):
        return render.draw(mesh, *CAMERA, 2, 3, lights=EnvironmentLight(radiance))

    cubes = np.float32(rng.random((2, 6, 4, 4, 3)))
    assert_close(run(draw, cubes), np.stack([draw(x) for x in cubes]), 1e-3)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_cubes_in_a_batch_of_unknown_size_and_in_a_vectorized_map(device, rng, jit_compile):
    def draw(radiance):
        return render.draw(wall(roughness=0.3), *CAMERA, 2, 3, lights=EnvironmentLight(radiance))

    @tf.function(input_signature=[tf.TensorSpec([None, 6, 4, 4, 3])], jit_compile=jit_compile)
    def both(cubes):
        return draw(cubes), tf.vectorized_map(draw, cubes, fallback_to_while_loop=False)

    cubes = np.float32(rng.random((2, 6, 4, 4, 3)))
    assert_close(np.stack(both(cubes)), np.stack([[draw(x) for x in cubes]] * 2), 1e-3)


def test_a_cube_map_has_its_true_gradients(eager, rng):
    cubes = rng.random((2, 6, 8, 8, 3)) / 2

    def draw(shares, roughness, normal):
        mesh = wall(metallic=0.8, roughness=roughness)
        mesh = mesh.replace(points=tf.constant(CORNERS, tf.float64), normals=[normal] * 4)
        light = EnvironmentLight(shares[0] * cubes[0] + shares[1] * cubes[1])
        return render.draw(mesh, *CAMERA, 1, 1, lights=light, antialias=False)

    arrays = np.array([0.7, 0.9]), np.array(0.23), np.array([0.8, 0.3, 0.5])
    eager.check_gradients(draw, *arrays, atol=1e-6)
