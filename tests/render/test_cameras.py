import numpy as np
import pytest
import tensorflow as tf
from scipy.spatial.transform import Rotation

import diffops
from diffops.render.cameras import look_at, opencv_projection, opencv_view, perspective, project
from tests import scenes
from tests.support import TOLERANCES, assert_close, run_in_session

SINGLE, DOUBLE = TOLERANCES["float32"], TOLERANCES["float64"]
HEIGHT, WIDTH = 10, 16
INTRINSICS = np.array([[20, 3, 6.25], [0, 15, 5.5], [0, 0, 1]])
# With this, a pixel is 1 wide and 1 high at a depth of 5.
RIGHT_ANGLE = np.pi / 2, WIDTH / HEIGHT


def lit(point, *matrices):
    """The [row, column] of what a triangle of a fiftieth of a pixel around the point lights."""
    clip = project([point], *matrices).numpy()
    corners = np.array([[-1, -1, 0, 0], [1, -1, 0, 0], [0, 1, 0, 0]]) / [WIDTH, HEIGHT, 1, 1]
    vertices = clip + 0.02 * clip[0, 3] * corners
    image = diffops.rasterise(np.zeros([HEIGHT, WIDTH, 1]), vertices, np.ones([3, 1]), [[0, 1, 2]])
    return np.argwhere(image.numpy()[..., 0]).tolist()


def both(points, eye, target, up, fov_y, near, intrinsics, rotation, translation):
    return tf.stack(
        [
            project(points, look_at(eye, target, up), perspective(fov_y, 1.5, near, 9)),
            project(
                points,
                opencv_view(rotation, translation),
                opencv_projection(intrinsics, HEIGHT, WIDTH, near, 9),
            ),
        ]
    )


def both_case(rng):
    """The arguments of `both`, whose batch is [2], and its result."""
    points, eye, target, up, shift = map(rng.standard_normal, [(5, 3), 3, 3, (2, 3), (2, 3)])
    fov_y, near = np.array(0.9), np.array([0.5, 2])
    rotation = Rotation.from_rotvec(rng.standard_normal(3))
    expected = np.zeros([2, 2, 5, 4])
    for b, v in np.ndindex(2, 5):
        depths = np.polyfit([near[b], 9], [-near[b], 9], 1)
        aim, _ = Rotation.align_vectors([[0, 0, -1], [0, 1, 0]], [target - eye, up[b]], [np.inf, 1])
        x, y, z = aim.apply(points[v] - eye)
        expected[0, b, v] = x / np.tan(0.45) / 1.5, y / np.tan(0.45), np.polyval(depths, -z), -z
        *pixel, z = INTRINSICS @ (rotation.apply(points[v]) + shift[b])
        x, y = (2 * np.array(pixel) / z + 1) / [WIDTH, HEIGHT] - 1
        expected[1, b, v] = x * z, -y * z, np.polyval(depths, z), z
    return [points, eye, target, up, fov_y, near, INTRINSICS, rotation.as_matrix(), shift], expected


def test_clip_coordinates(run, rng):
    arrays, expected = both_case(rng)
    assert_close(run(both, *map(np.float32, arrays)), expected, SINGLE)


@pytest.mark.parametrize("known", [True, False])
def test_in_a_session(device, rng, known):
    arrays, expected = both_case(rng)
    assert_close(run_in_session(device, both, arrays, known), expected, DOUBLE)


def test_lists_arrays_and_variables_give_float32(device, rng):
    arrays, expected = both_case(rng)
    lists, variables = [x.tolist() for x in arrays], [tf.Variable(np.float32(x)) for x in arrays]
    for result in both(*arrays), both(*variables), tf.function(lambda: both(*lists))():
        assert result.dtype == tf.float32
        assert_close(result.numpy(), expected, SINGLE)


def test_gradients(eager, rng):
    arrays, expected = both_case(rng)
    weights = rng.standard_normal(expected.shape)
    eager.check_gradients(lambda *x: tf.reduce_sum(both(*x) * weights), *arrays)


@pytest.mark.parametrize(
    ("point", "pixels"),
    [
        ([-7.5, 4.5, -5], [[0, 0]]),
        ([15, -9, -10], [[9, 15]]),
        ([2.5, 1.5, -5], [[3, 10]]),
        ([2.55, 1.5, -5], []),
        ([-2.5, -1.5, 5], []),
    ],
)
def test_perspective_pixel(device, point, pixels):
    assert lit(point, perspective(*RIGHT_ANGLE)) == pixels


@pytest.mark.parametrize(
    ("camera", "point"),
    [
        ([[0, 0, 5]], [2.5, 1.5, 0]),
        ([[5, 0, 0]], [0, 1.5, -2.5]),
        ([[1, -3, 3], [1, 0, 3], [0, 2, 7]], [3.5, 2, 4.5]),
        ([[0, 5, 0]], [2.5, 0, -1.5]),
        ([[0, -5, 0]], [2.5, 0, 1.5]),
        ([[5, 0, 0], [0, 0, 0], [1, 0, 0]], [0, 2.5, 1.5]),
        ([[0, 0, 5], [0, 0, 0], [0, 0, 0]], [2.5, 1.5, 0]),
        ([[0, 0, 0]], [2.5, 1.5, -5]),
    ],
    ids=["front", "side", "z-up", "above", "below", "along-x", "zero-up", "at-target"],
)
def test_look_at_pixel(device, camera, point):
    """Each point is 5 ahead of its camera, 2.5 to the right and 1.5 up."""
    assert lit(point, look_at(*camera), perspective(*RIGHT_ANGLE)) == [[3, 10]]


@pytest.mark.parametrize(("row", "column"), [(0, 0), (9, 15), (2, 11)])
def test_opencv_pixel(device, row, column):
    rotation, shift = Rotation.from_rotvec([0.3, -0.8, 0.5]), [0.4, -0.2, 2]
    seen = 3 * np.linalg.solve(INTRINSICS, [column, row, 1])
    view = opencv_view(rotation.as_matrix(), shift)
    projection = opencv_projection(INTRINSICS, HEIGHT, WIDTH)
    assert lit(rotation.inv().apply(seen - shift), view, projection) == [[row, column]]
    assert lit(-seen, projection) == []


@pytest.mark.parametrize(
    ("depth", "far", "drawn"),
    [(1.99, 8, False), (2.01, 8, True), (7.99, 8, True), (8.01, 8, False), (1e5, np.inf, True)],
)
def test_near_and_far(device, depth, far, drawn):
    pixels = [[3, 10]] if drawn else []
    assert lit(depth * np.array([0.5, 0.3, -1]), perspective(*RIGHT_ANGLE, 2, far)) == pixels
    point = depth * np.linalg.solve(INTRINSICS, [10, 3, 1])
    assert lit(point, opencv_projection(INTRINSICS, HEIGHT, WIDTH, 2, far)) == pixels


def test_degenerate_views_are_rigid_with_finite_gradients(run, rng):
    slant = np.array([0.3, 0.7, -0.2])
    eye = np.float32([[0, 0, 0], [0, 3, 0], [1, 0, 0], 3 * slant, slant, slant])
    up = np.float32([[0, 0, 1], [0, 1, 0], [0, 0, 0], slant, slant + 2e-6, slant + 2e-5])
    grad = rng.standard_normal([6, 4, 4])
    views, *gradients = run.with_gradients(look_at, eye, np.zeros_like(eye), up, grad=grad)
    rotations = views[:, :3, :3]
    assert_close(rotations @ rotations.transpose(0, 2, 1), np.stack([np.eye(3)] * 6), SINGLE)
    assert_close(np.linalg.det(rotations), np.ones(6), SINGLE)
    assert_close(views[:, 3, :3], np.outer(np.linalg.norm(eye, axis=1), [0, 0, -1]), SINGLE)
    assert np.isfinite(gradients).all()


def test_image_sizes_may_be_integer_tensors(eager):
    found = eager(opencv_projection, INTRINSICS, np.int32([10, 20]), np.int64(16))
    expected = [eager(opencv_projection, INTRINSICS, height=x, width=16) for x in (10, 20)]
    assert_close(found, np.stack(expected), DOUBLE)


def test_project_keeps_w_and_is_not_rounded_to_tf32(run, rng, tf32):
    shapes = [(3, 512, 4), (2, 1, 4, 4), (4, 4)]
    points, first, second = (np.float32(rng.standard_normal(shape)) for shape in shapes)
    assert_close(run(project, points, first, second), np.float64(points) @ first @ second, SINGLE)


def test_project_without_matrices(device):
    assert project([[1, 2, 3]]).numpy().tolist() == [[1, 2, 3, 1]]


@pytest.mark.parametrize("shapes", [[(5, 2), (4, 4)], [(5, 5), (4, 4)], [(5, 3), (1, 4)]])
def test_wrong_sizes_that_only_a_running_graph_sees(device, shapes):
    function = tf.function(project, [tf.TensorSpec([None, None])] * 2, autograph=False)
    with pytest.raises(tf.errors.InvalidArgumentError):
        function(*map(tf.ones, shapes))


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (perspective, [45], "`fov_y` must be in radians, between 0 and pi, got 45"),
        (perspective, [0], "`fov_y` must"),
        (perspective, [np.pi], "`fov_y` must"),
        (perspective, [[1, np.nan]], "`fov_y` must"),
        (perspective, [1, 0], "`aspect` must be positive and finite, got 0"),
        (perspective, [1, 1, 0], "`near` must be positive and finite, got 0"),
        (perspective, [1, 1, 2, 2], "`far` must be more than `near`, 2, got 2"),
        (perspective, [[1, 1], [1, 1, 1]], r"`aspect` .* `fov_y`'s \[2\], got \[3\]"),
        (opencv_projection, [INTRINSICS.T, 4, 4], r"`intrinsics` must have \[0, 0, 1\] as its"),
        (opencv_projection, [np.eye(4), 4, 4], r"`intrinsics` .* \[..., 3, 3\], got \(4, 4\)"),
        (opencv_projection, [INTRINSICS, 0, 4], "`height` must be positive"),
        (opencv_projection, [INTRINSICS, 4, -4], "`width` must be positive"),
        (opencv_projection, [INTRINSICS, 4, 4, 200, 100], "`far` must be more than `near`, 200"),
        (opencv_view, [np.ones(3), np.ones(3)], r"`rotation` .* \[..., 3, 3\], got \(3,\)"),
        (opencv_view, [np.eye(3), np.ones([4, 1])], r"`translation` .* \[..., 3\], got \(4, 1\)"),
        (look_at, [[1, 2]], r"`eye` must have shape \[..., 3\], got \(2,\)"),
        (project, [[1, 2, 3]], r"`points` must have shape \[..., V, 3 or 4\], got \(3,\)"),
        (project, [np.eye(3), np.eye(4), np.eye(3)], r"`matrices\[1\]` .* 4, 4\], got \(3, 3\)"),
    ],
)
def test_refusals(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


def test_a_half_precision_tensor_is_refused():
    with pytest.raises(
        ValueError, match=r"`matrices\[0\]` must be float32 or float64, got float16"
    ):
        project(tf.ones([1, 3]), tf.eye(4, dtype=tf.float16))


KINDS = {
    "list": np.ndarray.tolist,
    "float32 array": np.float32,
    "float64 array": np.float64,
    "float32 tensor": lambda x: tf.constant(x, tf.float32),
    "float64 variable": lambda x: tf.Variable(x, dtype=tf.float64),
}


@pytest.mark.parametrize("first", KINDS)
@pytest.mark.parametrize("second", KINDS)
def test_types_mix_and_only_a_float64_tensor_gives_float64(device, rng, first, second):
    arrays, expected = both_case(rng)
    result = both(*(KINDS[second if i % 3 else first](x) for i, x in enumerate(arrays)))
    assert result.dtype == (tf.float64 if "float64 variable" in (first, second) else tf.float32)
    assert_close(result.numpy(), expected, SINGLE)


def test_matrices_from_arrays_multiply_with_float32_and_have_gradients(device):
    view, projection = look_at(np.array([[2.0, 1, 3]])), perspective(0.8)
    assert (tf.ones([1, 4]) @ view @ projection).dtype == tf.float32
    with tf.GradientTape() as tape:
        tape.watch(view)
        points = project(np.ones((1, 3)), view)
    assert (tape.gradient(points, view).numpy() == 1).all()


@pytest.mark.parametrize("origin", [[3e3, 0, -6e4], [5e5, 0, 5e6]])
@pytest.mark.parametrize("mode", ["eager", "graph", "xla"])
def test_map_coordinates_survive(device, rng, origin, mode):
    points, turn = rng.uniform(-1, 1, (50, 3)), Rotation.from_rotvec([0.2, 0.4, -0.1]).as_matrix()

    def seen(origin):
        place = np.eye(4)
        place[3, :3] = origin
        view = look_at(origin + np.array([2, 1, 3]), origin)
        of_opencv = opencv_view(turn, np.array([0, 0, 4]) - turn @ origin)
        return [
            project(points + origin, view, perspective(0.8)),
            project((points + origin).tolist(), look_at((origin + 2).tolist(), origin.tolist())),
            project(tf.constant(points, tf.float32), place, view),
            project(points + origin, of_opencv, opencv_projection(INTRINSICS, HEIGHT, WIDTH)),
        ]

    def far():
        return seen(np.array(origin))

    found = (far if mode == "eager" else tf.function(far, jit_compile=mode == "xla"))()
    for actual, expected in zip(found, seen(np.zeros(3)), strict=True):
        assert actual.dtype == tf.float32
        assert_close(actual.numpy(), expected.numpy(), 1e-6)


def test_views_at_map_coordinates_survive_being_gathered(device):
    origin = np.array([5e5 + 0.1, 0, 5e6 + 0.1])
    views = look_at(origin + 4 * np.eye(3), origin)
    assert_close(project([origin], tf.gather(views, 2)).numpy(), np.array([[0, 0, -4, 1]]), 1e-6)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("scale", [150, 1e4, 1e9])
def test_by_default_a_scene_is_drawn_alike_however_far(device, scale, antialias):
    points, faces = scenes.ball(12)
    points = np.float64(np.r_[points, 1.001 * points])  # The outer shell comes later.
    colors, faces = (
        np.float32([[0], [1]]).repeat(len(points) // 2, 0),
        np.r_[faces, faces + len(points) // 2],
    )

    def pictures(scale):
        intrinsics = [[50, 0, 24], [0, 50, 24], [0, 0, 1]]
        cameras = [
            (look_at(scale * np.array([2, 1, 3])), perspective(0.8)),
            (opencv_view(np.eye(3), [0, 0, 4 * scale]), opencv_projection(intrinsics, 48, 48)),
        ]
        vertices = tf.stack([project(scale * points, *camera) for camera in cameras])
        return diffops.rasterise(
            tf.zeros([48, 48, 1]), vertices, colors, faces, antialias=antialias
        )

    assert np.sum(pictures(1)) > 1000
    assert_close(pictures(scale).numpy(), pictures(1).numpy(), 1e-3)


def test_rays_of_a_camera_without_a_far_plane_point_ahead(device):
    cameras = look_at([2, 1, 3]), perspective(0.8)
    inverse = tf.linalg.inv(project(tf.eye(4), *cameras))
    starts, steps = diffops.dirt.projection.unproject_pixels_to_rays([[8, 5]], inverse, [16, 10])
    ahead = -np.array([[2, 1, 3]]) / np.sqrt(14)
    assert_close(starts.numpy(), [2, 1, 3] + 0.1 * ahead, 1e-4)
    assert_close(steps.numpy(), 0.1 * ahead, 1e-4)


@pytest.mark.parametrize("batch", [(), (3,)])
def test_solvepnps_vectors_are_taken_as_they_come(run, rng, batch):
    rvec, tvec = rng.standard_normal((2, *batch, 3, 1))
    expected = opencv_view(
        Rotation.from_rotvec(rvec[..., 0]).as_matrix(), tf.constant(tvec[..., 0])
    )
    assert_close(run(opencv_view, rvec, tvec), expected.numpy(), DOUBLE)


def test_a_rotation_vector_has_its_gradient_at_zero(eager):
    eager.check_gradients(opencv_view, np.zeros((3, 1)), np.ones((3, 1)))
