"""The function `fragments`, and what the later stages do with its result."""

import functools
import numbers
from typing import Any, NamedTuple

import tensorflow as tf

from diffops._library import kernels
from diffops._portable import refuse_portable
from diffops.ops._arguments import (
    WIDE_FLOATS,
    TensorLike,
    require_choice,
    to_faces,
    to_floats,
)

# The neighbours of a pixel as (rows, columns), in the order of tf_ops/render/common/scene.h.
NEIGHBOURS = (0, -1), (0, 1), (-1, 0), (1, 0)


class Fragments(NamedTuple):
    """What lies at each pixel's centre. The batch axis is absent if no input had one.

    Attributes:
        face_ids: `[B, H, W]` int64 rows of `faces`, and -1 where there is no face.
        barycentrics: `[B, H, W, 3]` perspective-correct weights of the face's corners, or zeros.
        depth: `[B, H, W]`, as `z / w`. It is 1, the far plane, where there is no face.
        vertices: Those of the mesh that was drawn.
        faces: Those of the mesh that was drawn, with any that were culled as padding.
        behind: The layer in front of this one, or None.
        offset: None, except where `shade` shows a shader the fragments of each pixel's neighbour.
            It is then the rows and columns from a pixel to that neighbour.

    Examples:
        >>> vertices = [[-1, -1, 0, 1], [1, -1, 0, 1], [-1, 3, 0, 1]]
        >>> fragments(vertices, [[0, 1, 2]], 1, 2).covered.numpy().tolist()
        [[[True], [False]]]
    """

    face_ids: tf.Tensor
    barycentrics: tf.Tensor
    depth: tf.Tensor
    vertices: tf.Tensor
    faces: tf.Tensor
    behind: "Fragments | None" = None
    offset: tuple[int, int] | None = None

    @property
    def covered(self) -> tf.Tensor:
        """`[B, H, W, 1]` booleans, for `tf.where`: whether a pixel shows a face."""
        return (self.face_ids >= 0)[..., None]


def fragments(
    vertices: TensorLike,
    faces: TensorLike,
    height: TensorLike,
    width: TensorLike,
    *,
    behind: Fragments | None = None,
    cull: str | None = None,
    name: str | None = None,
) -> Fragments:
    """Finds the nearest face at each pixel's centre, as `diffops.rasterise` does.

    The barycentrics and the depth have their exact gradients, which see no edge move. For the
    gradient of silhouettes and occlusions, use `shade`.

    Args:
        vertices: `[B, V, 4]` in clip space, float32 or float64. A batch axis may be 1 or absent.
        faces: `[B, F, 3]` vertex indices. A face with a negative index is padding.
        height: Of the image, as a number or a scalar tensor.
        width: Likewise.
        behind: Fragments of the same size. Each pixel then shows the next face after theirs, by
            depth and then by index, and none where they have none.
        cull: "back" or "front" drops the faces that show that side. The front is anticlockwise.
        name: A name for the op.

    Returns:
        `Fragments`.

    Examples:
        >>> vertices = [[-1, -1, 0, 1], [1, -1, 0, 1], [0, 1, 0, 1]]
        >>> fragments(vertices, [[0, 1, 2]], 48, 64).barycentrics.shape
        TensorShape([48, 64, 3])
    """
    refuse_portable("render.fragments")
    return find_fragments(vertices, faces, height, width, behind, cull, name)


def faces_to_draw(faces: TensorLike, vertices: tf.Tensor, cull: str | None) -> tf.Tensor:
    require_choice("cull", cull, (None, "back", "front"))
    faces = to_faces(faces, vertices)
    return faces if cull is None else kernels.diffops_cull(vertices, faces, cull)


def find_fragments(
    vertices: TensorLike,
    faces: TensorLike,
    height: TensorLike,
    width: TensorLike,
    behind: Fragments | None,
    cull: str | None,
    name: str | None,
    *,
    edges: bool = False,
    steps: tf.Tensor | None = None,
) -> Fragments:
    """With `edges`, the gradient has its part of the boundaries: all, or those in `steps`."""
    layers = [] if behind is None else [require_fragments("behind", behind)]
    given = {"vertices": vertices}
    if layers:
        given["behind.depth"] = layers[0].depth
    vertices, *depths = to_floats(given, WIDE_FLOATS)
    faces = faces_to_draw(faces, vertices, cull)
    outputs = kernels.diffops_fragments(
        vertices,
        faces,
        _canvas(height, width, vertices.dtype),
        [layer.face_ids for layer in layers],
        depths,
        [] if steps is None else [steps],
        edges=edges,
        name=name,
    )
    face_ids, barycentrics, depth = outputs
    return Fragments(face_ids, barycentrics, depth, vertices, faces, behind)


def find_smooth_fragments(
    vertices: TensorLike, faces: TensorLike, height: TensorLike, width: TensorLike, cull: str | None
) -> tuple[Fragments, tf.Tensor, tf.Tensor]:
    """Also returns the face at each centre, and how each pixel is shared."""
    (vertices,) = to_floats({"vertices": vertices}, WIDE_FLOATS)
    faces = faces_to_draw(faces, vertices, cull)
    *found, centre_ids, shares = kernels.diffops_smooth_fragments(
        vertices, faces, _canvas(height, width, vertices.dtype)
    )
    return Fragments(found[0], found[1], found[2], vertices, faces), centre_ids, shares


def moved(found: Fragments, offset: tuple[int, int]) -> Fragments:
    """Gives each pixel the fragment of the neighbour at `offset`."""
    back = -offset[0], -offset[1]
    return found._replace(
        face_ids=roll(found.face_ids, back, 0),
        barycentrics=roll(found.barycentrics, back, 1),
        depth=roll(found.depth, back, 0),
        offset=offset,
    )


def roll(image: tf.Tensor, shift: tuple[int, int], pixel_rank: int) -> tf.Tensor:
    """Moves an image down and right. `pixel_rank` counts its axes after the columns."""
    rank = tf.rank(image) if image.shape.rank is None else image.shape.rank
    return tf.roll(image, shift, [rank - pixel_rank - 2, rank - pixel_rank - 1])


def require_fragments(name: str, value: Any) -> Fragments:
    if not isinstance(value, Fragments):
        raise ValueError(f"`{name}` must be Fragments, got {type(value).__name__}.")
    return value


def _canvas(height: TensorLike, width: TensorLike, dtype: tf.DType) -> tf.Tensor:
    """An image with no channels, which gives the op its size."""
    height, width = _to_side("height", height), _to_side("width", width)
    if tf.executing_eagerly():
        return _eager_canvas(height, width, dtype)
    return tf.zeros([height, width, 0], dtype)


@functools.lru_cache(64)
def _eager_canvas(height: int, width: int, dtype: tf.DType) -> tf.Tensor:
    """Cached, since making one takes longer than a small op."""
    return tf.zeros([height, width, 0], dtype)


def _to_side(name: str, value: TensorLike) -> int | tf.Tensor:
    if isinstance(value, (int, numbers.Integral)) and 0 <= int(value) < 2**31:
        return int(value)
    if tf.is_tensor(value):
        side = tf.convert_to_tensor(value)
        if side.dtype.is_integer and side.shape.is_compatible_with([]):
            known = tf.get_static_value(side)
            return tf.cast(side, tf.int64) if known is None else _to_side(name, int(known))
    raise ValueError(f"`{name}` must be a whole number of pixels, got {value!r}.")
