"""The function `interpolate`."""

import tensorflow as tf

from diffops._library import kernels
from diffops._portable import refuse_portable
from diffops.ops._arguments import (
    WIDE_FLOATS,
    TensorLike,
    to_faces,
    to_floats,
)
from diffops.ops.fragments.function import Fragments, require_fragments, roll


def interpolate(
    attributes: TensorLike,
    faces: TensorLike,
    fragments: Fragments,
    *,
    derivatives: bool = False,
    background: TensorLike | None = None,
    name: str | None = None,
) -> tf.Tensor | tuple[tf.Tensor, tf.Tensor]:
    """Blends the attributes of each pixel's face with its barycentrics.

    A batch axis that is 1 or absent is broadcast without a copy.

    Args:
        attributes: `[B, N, C]`, for any `C`.
        faces: `[B, F, 3]` rows of `attributes`, for each face that was drawn. They may differ from
            the mesh's indices, as UVs do at a seam.
        fragments: From `fragments` or `shade`.
        derivatives: Whether to return the slopes too.
        background: `[B, H, W, C]`, shown where there is no face. The default is zeros.
        name: A name for the op.

    Returns:
        `[B, H, W, C]`. With `derivatives`, that and `[B, H, W, 2, C]`: the change from one column
        to the next, and from one row to the next, which is zero where there is no face.

    Examples:
        >>> from diffops import render
        >>> vertices, faces = [[-1, -1, 0, 1], [3, -1, 0, 1], [-1, 3, 0, 1]], [[0, 1, 2]]
        >>> found = render.fragments(vertices, faces, 1, 2)
        >>> values, slopes = interpolate([[0], [8], [0]], faces, found, derivatives=True)
        >>> values[0, :, 0].numpy(), slopes[0, 0, :, 0].numpy()
        (array([1., 3.], dtype=float32), array([2., 0.], dtype=float32))
    """
    refuse_portable("render.interpolate")
    require_fragments("fragments", fragments)
    weights, attributes, *backgrounds = to_floats(
        {"fragments": fragments.barycentrics, "attributes": attributes}
        | ({} if background is None else {"background": background}),
        WIDE_FLOATS,
    )
    faces = to_faces(faces, attributes)
    if not faces.shape[-2:-1].is_compatible_with(fragments.faces.shape[-2:-1]):
        raise ValueError(
            f"`faces` must have a row for each of the {fragments.faces.shape[-2]} faces that "
            f"`fragments` were drawn from, got shape {faces.shape}."
        )
    ids = fragments.face_ids
    values = kernels.diffops_interpolate(attributes, faces, ids, weights, backgrounds, name=name)
    if not derivatives:
        return values
    slopes = _barycentric_slopes(fragments)
    return values, kernels.diffops_interpolate(attributes, faces, ids, slopes, [], slopes=True)


def _barycentric_slopes(fragments: Fragments) -> tf.Tensor:
    mesh = fragments.vertices, fragments.faces
    if fragments.offset is None:
        return kernels.diffops_barycentric_slopes(*mesh, fragments.face_ids)
    # A moved fragment keeps the slopes of the place that it came from.
    rows, columns = fragments.offset
    slopes = kernels.diffops_barycentric_slopes(*mesh, roll(fragments.face_ids, (rows, columns), 0))
    return roll(slopes, (-rows, -columns), 2)
