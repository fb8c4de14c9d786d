"""Cameras for row vectors: `clip = [x, y, z, 1] @ view @ projection`.

Clip space is OpenGL's, where -1 <= z/w < 1 is visible, and row 0 of the image is at the top. Batch
axes broadcast, and types may be mixed. The arithmetic is float64, and results are float32 unless a
tensor among the arguments is float64. docs/render.md has the exception, for map coordinates.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from diffops import _geometry
from diffops.ops._arguments import TensorLike
from diffops.render._precision import Precision

__all__ = ["look_at", "opencv_projection", "opencv_view", "orthographic", "perspective", "project"]

# Below this sine, float32 rounding is a large part of the angle between two directions.
_PARALLEL = 1e-5
# A matrix's gradient is a sum over the points, and over more than this many it drifts in float32.
_MANY_POINTS = 2**16
_DEEPEST = 2.0**30


def look_at(
    eye: TensorLike,
    target: TensorLike = (0, 0, 0),
    up: TensorLike = (0, 1, 0),
    name: str | None = None,
) -> tf.Tensor:
    """Builds the view of a camera at `eye` that has `target` in the middle of its image.

    The camera's frame has x to the right and y up, and it looks down -z.

    The result is always a rigid motion. If `up` is zero or within 1e-5 radians of the line of
    sight, the image's right is as near as it can be to the world's +x, or to +y if that line is
    within 45 degrees of the x axis. If `eye` is `target`, the camera looks down the world's -z.

    Args:
        eye: `[..., 3]`.
        target: `[..., 3]`.
        up: `[..., 3]`, a direction of any length that is to look upright.
        name: A name for the ops.

    Returns:
        `[..., 4, 4]`, from the world to the camera.

    Examples:
        >>> project([[0, 0, 0]], look_at([4, 0, 0])).numpy().tolist()
        [[0.0, 0.0, -4.0, 1.0]]
    """
    with tf.name_scope(name or "look_at"):
        precision, place = Precision(), target
        eye, target, up = precision.widen_shaped(eye=(eye, 3), target=(target, 3), up=(up, 3))
        x, y, z = tf.unstack(tf.eye(3, dtype=eye.dtype))
        back = _geometry.unit(eye - target)
        back = tf.where(tf.equal(_geometry.dot(back, back), 0), z, back)
        side = _geometry.cross(_geometry.unit(up), back)
        spare = tf.where(tf.square(back[..., :1]) < 0.5, x, y)
        side = tf.where(_geometry.dot(side, side) < _PARALLEL**2, spare, side)
        # Neither the spare axis nor a short cross product is quite perpendicular to `back`.
        above = _geometry.unit(_geometry.cross(back, side))
        right = _geometry.cross(above, back)
        rotation = tf.stack([right, above, back + tf.zeros_like(right)], -1)
        offset = _geometry.multiply(-eye[..., None, :], rotation)[..., 0, :]
        return precision.narrow(_geometry.affine(rotation, offset), place)


def perspective(
    fov_y: TensorLike,
    aspect: TensorLike = 1.0,
    near: TensorLike = 0.1,
    far: TensorLike | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """Builds the projection for a camera that looks down -z, as that of `look_at` does.

    Numbers, lists and arrays out of range are refused. The values of tensors are not checked.

    Args:
        fov_y: `[...]`, the angle from the image's bottom to its top, in radians.
        aspect: `[...]`, the image's width over its height.
        near: `[...]`, the least depth that is drawn, above 0.
        far: `[...]`, the depth at which drawing stops. By default it never does, and z / w is
            `-near / depth`, which tells depths apart as finely far away as nearby.
        name: A name for the ops.

    Returns:
        `[..., 4, 4]`, from the camera to clip space, where w is the depth.

    Examples:
        >>> projection = perspective(math.radians(45), aspect=640 / 480)
        >>> float(project([[0, 0, -5]], projection)[0, 3])
        5.0
    """
    with tf.name_scope(name or "perspective"):
        precision = Precision()
        tensors = precision.widen_shaped(fov_y=(fov_y,), aspect=(aspect,), **_depths(near, far))
        _require("fov_y", "be in radians, between 0 and pi", fov_y, lambda x: (x > 0) & (x < np.pi))
        _require_positive("aspect", aspect)
        _require_depths(near, far)
        fov_y, aspect, *depths = tensors
        focal = 1 / tf.tan(fov_y / 2)
        slope, offset = _depth_terms(*depths)
        rows = [[focal / aspect, 0, 0, 0], [0, focal, 0, 0], [0, 0, -slope, -1], [0, 0, offset, 0]]
        return precision.narrow(_geometry.matrix(rows))


def orthographic(
    height: TensorLike,
    aspect: TensorLike = 1.0,
    near: TensorLike | None = None,
    far: TensorLike | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """Builds a projection without perspective, for a camera that looks down -z.

    Numbers, lists and arrays out of range are refused. The values of tensors are not checked.

    Args:
        height: `[...]`, how much of the world the image shows from its bottom to its top.
        aspect: `[...]`, the image's width over its height.
        near: `[...]`, the least depth that is drawn, which may be negative. Give it with `far`.
        far: `[...]`, the depth at which drawing stops. Without the two, all within a billion units
            is drawn, behind the camera too.
        name: A name for the ops.

    Returns:
        `[..., 4, 4]`, from the camera to clip space, where w is 1.

    Examples:
        >>> project([[2, 1, -5]], orthographic(4, aspect=2, near=0, far=10)).numpy().round(3)
        array([[0.5, 0.5, 0. , 1. ]], dtype=float32)
    """
    if (near is None) != (far is None):
        raise ValueError(f"`near` and `far` must be given together, got {near} and {far}.")
    if near is None:
        near, far = -_DEEPEST, _DEEPEST
    with tf.name_scope(name or "orthographic"):
        precision = Precision()
        tensors = precision.widen_shaped(height=(height,), aspect=(aspect,), **_depths(near, far))
        _require_positive("height", height)
        _require_positive("aspect", aspect)
        if not _geometry.holds_tensor(near):
            need = f"be finite and more than `near`, {near}"
            _require("far", need, far, lambda x: (x > near) & np.isfinite(x - near))
        height, aspect, near, far = tensors
        rows = [
            [2 / (height * aspect), 0, 0, 0],
            [0, 2 / height, 0, 0],
            [0, 0, -2 / (far - near), 0],
            [0, 0, -(far + near) / (far - near), 1],
        ]
        return precision.narrow(_geometry.matrix(rows))


def opencv_projection(
    intrinsics: TensorLike,
    height: TensorLike,
    width: TensorLike,
    near: TensorLike = 0.1,
    far: TensorLike | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """Builds the projection for a calibrated camera, with x right, y down and z forward.

    A point lands at column `(fx * x + skew * y) / z + cx` and row `fy * y / z + cy`, where pixel
    centres are whole numbers. That is where `cv2.projectPoints` puts it, given no distortion and
    no skew. Use it after `opencv_view`: what `look_at` faces is behind this camera.

    Numbers, lists and arrays out of range are refused. The values of tensors are not checked.

    Args:
        intrinsics: `[..., 3, 3]`, as `[[fx, skew, cx], [0, fy, cy], [0, 0, 1]]` in pixels.
        height: `[...]`, the number of rows in the image that `intrinsics` describes.
        width: `[...]`, its number of columns.
        near: `[...]`, the least z that is drawn, above 0.
        far: `[...]`, the z at which drawing stops. By default it never does, as in `perspective`.
        name: A name for the ops.

    Returns:
        `[..., 4, 4]`, from the camera to clip space, where w is the camera's z.

    Examples:
        >>> intrinsics = [[500, 0, 319.5], [0, 500, 239.5], [0, 0, 1]]
        >>> opencv_projection(intrinsics, height=480, width=640).shape
        TensorShape([4, 4])
    """
    with tf.name_scope(name or "opencv_projection"):
        precision = Precision()
        tensors = precision.widen_shaped(
            intrinsics=(intrinsics, 3, 3),
            height=(_to_size(height),),
            width=(_to_size(width),),
            **_depths(near, far),
        )
        _require(
            "intrinsics",
            "have [0, 0, 1] as its last row",
            intrinsics,
            lambda x: np.isclose(x[..., 2, :], [0, 0, 1]).all(-1),
        )
        _require_positive("height", height)
        _require_positive("width", width)
        _require_depths(near, far)
        intrinsics, height, width, *depths = tensors
        fx, skew, cx = tf.unstack(intrinsics[..., 0, :], 3, axis=-1)
        fy, cy = intrinsics[..., 1, 1], intrinsics[..., 1, 2]
        slope, offset = _depth_terms(*depths)
        rows = [
            [2 * fx / width, 0, 0, 0],
            [2 * skew / width, -2 * fy / height, 0, 0],
            [(2 * cx + 1) / width - 1, 1 - (2 * cy + 1) / height, slope, 1],
            [0, 0, offset, 0],
        ]
        return precision.narrow(_geometry.matrix(rows))


def opencv_view(
    rotation: TensorLike, translation: TensorLike, name: str | None = None
) -> tf.Tensor:
    """Builds the view for OpenCV's extrinsics, which take a column `x` to `R @ x + t`.

    Args:
        rotation: `[..., 3, 3]`, R. Or `[..., 3, 1]`, the `rvec` of `cv2.solvePnP`.
        translation: `[..., 3]`, t. Or `[..., 3, 1]`, its `tvec`.
        name: A name for the ops.

    Returns:
        `[..., 4, 4]`, from the world to the camera of `opencv_projection`.

    Examples:
        >>> project([[1, 2, 3]], opencv_view(tf.eye(3), [0, 0, 5])).numpy().tolist()
        [[1.0, 2.0, 8.0, 1.0]]
    """
    with tf.name_scope(name or "opencv_view"):
        precision = Precision()
        turn = _to_rotation(precision.widen("rotation", rotation))
        shift = _to_vector(precision.widen("translation", translation))
        turn, shift = _geometry.shaped_floats(rotation=(turn, 3, 3), translation=(shift, 3))
        view = _geometry.affine(tf.linalg.matrix_transpose(turn), shift)
        return precision.narrow(view, translation)


def project(points: TensorLike, *matrices: TensorLike, name: str | None = None) -> tf.Tensor:
    """Takes points through matrices, without the TF32 rounding that `tf.matmul` has on a GPU.

    Args:
        points: `[..., V, 3 or 4]`. A missing w is 1.
        *matrices: Each `[..., 4, 4]`. The first acts first.
        name: A name for the ops.

    Returns:
        `[..., V, 4]`, not divided by w, as `diffops.rasterise` takes them. They are float32, unless
        you made one of the arguments a float64 tensor.

    Examples:
        >>> views = look_at([[0, 0, 3], [3, 0, 0]])
        >>> project(tf.zeros([100, 3]), views, perspective(0.8)).shape
        TensorShape([2, 100, 4])
    """
    with tf.name_scope(name or "project"):
        precision = Precision()
        named = {f"matrices[{i}]": (x, 4, 4) for i, x in enumerate(matrices)}
        factors = [precision.widen(key, given[0]) for key, given in named.items()]
        if all(map(_is_float32, [points, *matrices])) and _are_few(points):
            tensor = tf.convert_to_tensor(points)
        else:
            tensor = precision.widen("points", points)
        tensor, *factors = _geometry.require_shapes(
            {"points": (points, "V", (3, 4)), **named}, [tensor, *factors]
        )
        tensor = _geometry.homogeneous(tensor)
        if factors:
            whole = functools.reduce(_geometry.multiply, factors)
            tensor = _geometry.multiply(tensor, tf.cast(whole, tensor.dtype))
        return tf.cast(tensor, precision.dtype)


def _is_float32(value: TensorLike) -> bool:
    return hasattr(value, "dtype") and tf.as_dtype(value.dtype) == tf.float32


def _are_few(points: TensorLike) -> bool:
    count = tf.TensorShape(points.shape)[-2:-1].num_elements()
    return count is not None and count <= _MANY_POINTS


def _to_size(side: TensorLike) -> TensorLike:
    """An image's side may be an integer tensor, and its type has no say in the result's."""
    return tf.cast(tf.convert_to_tensor(side), tf.float32) if _geometry.holds_tensor(side) else side


def _to_vector(tensor: tf.Tensor) -> tf.Tensor:
    """Takes `[..., 3, 1]` to `[..., 3]`."""
    if tensor.shape[-1:].is_fully_defined():
        is_column = tensor.shape[-2:].is_compatible_with([3, 1])
        return tensor[..., 0] if is_column else tensor
    shape = tf.shape(tensor)
    return tf.reshape(tensor, shape[: tf.rank(tensor) - tf.cast(tf.equal(shape[-1], 1), tf.int32)])


def _to_rotation(tensor: tf.Tensor) -> tf.Tensor:
    """Takes a rotation vector, `[..., 3, 1]`, to its matrix."""
    if not any(tensor.shape[-2:].is_compatible_with([3, n]) for n in (1, 3)):
        raise ValueError(
            f"`rotation` must have shape [..., 3, 1] or [..., 3, 3], got {tensor.shape}."
        )
    columns = tensor.shape[-1] if tensor.shape.rank else None
    if columns == 3:
        return tensor
    of_vector = _geometry.rotation(tensor[..., 0])
    return of_vector if columns else tf.where(tf.equal(tf.shape(tensor)[-1], 1), of_vector, tensor)


def _depths(near: TensorLike, far: TensorLike | None) -> dict[str, tuple[TensorLike]]:
    return {"near": (near,)} if far is None else {"near": (near,), "far": (far,)}


def _depth_terms(near: tf.Tensor, far: tf.Tensor | None = None) -> tuple[tf.Tensor, tf.Tensor]:
    """Clip space has z = slope * depth + offset.

    An infinite `far` crowds all distant depths just below 1, where float32 cannot tell them apart.
    Without `far` they lie just below 0, where it can.
    """
    if far is None:
        return tf.zeros_like(near), -near
    ratio = near / far
    return (1 + ratio) / (1 - ratio), -2 * near / (1 - ratio)


def _require(
    name: str, need: str, value: TensorLike, test: Callable[[np.ndarray], np.ndarray | np.bool_]
) -> None:
    if not _geometry.holds_tensor(value) and not test(np.asarray(value)).all():
        raise ValueError(f"`{name}` must {need}, got {value}.")


def _require_positive(name: str, value: TensorLike) -> None:
    _require(name, "be positive and finite", value, lambda x: (x > 0) & (x < math.inf))


def _require_depths(near: TensorLike, far: TensorLike | None) -> None:
    _require_positive("near", near)
    if far is None:
        return
    if _geometry.holds_tensor(near):
        _require("far", "be positive", far, lambda x: x > 0)
    else:
        _require("far", f"be more than `near`, {near}", far, lambda x: x > near)
