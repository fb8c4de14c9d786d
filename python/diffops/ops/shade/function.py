"""The function `shade`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import tensorflow as tf

from diffops._library import kernels
from diffops._portable import refuse_portable
from diffops._tensorflow import flatten_up_to, is_watched
from diffops.ops._arguments import (
    WIDE_FLOATS,
    TensorLike,
    to_floats,
    to_tensor,
)
from diffops.ops._tensors import extents
from diffops.ops.fragments.function import (
    NEIGHBOURS,
    Fragments,
    find_fragments,
    find_smooth_fragments,
    moved,
    require_fragments,
)
from diffops.ops.shade import smoothing
from diffops.ops.shade.compositing import composite, to_background

# A layer, and the steps between pixels whose boundaries are its own. None stands for all.
_Claim = tuple[Fragments, tf.Tensor | None]
# As StepKind in tf_ops/render/stages/surface_maps.h.
_OWNED, _INTERSECTION = 1, 2


def shade(
    shader: Callable[[Fragments], Any],
    vertices: TensorLike,
    faces: TensorLike,
    height: TensorLike,
    width: TensorLike,
    *,
    behind: Fragments | None = None,
    background: Any = None,
    antialias: bool = False,
    cull: str | None = None,
    name: str | None = None,
) -> Any:
    """Returns `shader(fragments(...))`, with gradients for every edge at which the image jumps.

    Gradients reach whatever the shader uses, as they do for any function. It should colour each
    pixel by itself: blur, pool or compare the image afterwards.

    With `background`, the shader is called once, and its colours must follow from the fragments
    alone. Without, it may also read a photograph or anything else by pixel. To tell that apart from
    the mesh, it is first called four more times, on the fragments of each pixel's neighbours. Those
    calls run only for a gradient to `vertices`, or with `antialias`.

    Args:
        shader: Takes `Fragments` and returns an image, `[B, H, W, C]` or `[B, H, W]`. It may return
            a tuple or a dict of images.
        vertices: As for `fragments`, and so are the rest.
        faces: `[B, F, 3]`.
        height: Of the image.
        width: Of the image.
        behind: The layer to peel. Where this layer changes because of an edge in an earlier one,
            the gradient goes to that edge.
        background: Shown where there is no face: an image, a colour `[C]` or a number. If the
            shader returns one channel more, that is its alpha, not premultiplied. For a tuple or a
            dict of images, pass the same structure.
        antialias: Whether to smooth silhouettes, occlusions and the borders of materials, by
            blending colours after the shader: see docs/smooth-edges.md.
        cull: "back" or "front" drops the faces that show that side. The front is anticlockwise.
        name: A name for the ops.

    Returns:
        What the shader returned, over `background` if that is given.

    Examples:
        >>> vertices = tf.Variable([[-1.0, -1, 0, 1], [1, -1, 0, 1], [0, 1, 0, 1]])
        >>> with tf.GradientTape() as tape:
        ...     mask = shade(lambda f: tf.cast(f.covered, "float32"), vertices, [[0, 1, 2]], 8, 8)
        >>> bool(tape.gradient(mask, vertices)[2, 1] > 0)  # Raising the apex adds pixels.
        True
    """
    refuse_portable("render.shade")
    if not callable(shader):
        raise ValueError(f"`shader` must be a function, got {type(shader).__name__}.")
    with tf.name_scope(name or "shade"):
        mesh = vertices, faces, height, width
        claims: list[_Claim] = []
        if antialias and behind is not None:
            return _shade_peeled_smoothly(shader, mesh, behind, background, cull)
        if antialias:
            found, centre_ids, shares = find_smooth_fragments(*mesh, cull)
            claims = [(found._replace(face_ids=centre_ids), None)]
        else:
            claims, steps = ([], None) if behind is None else _claims_of_earlier_layers(behind)
            found, shares = find_fragments(*mesh, behind, cull, None, edges=True, steps=steps), None
            claims.append((found, steps))
        if background is None:
            return _shade_by_pixel(shader, found, claims, shares)
        return _map_images(partial(_attach_over, claims, shares), shader(found), background)


def _shade_peeled_smoothly(
    shader: Callable[[Fragments], Any],
    mesh: Sequence[TensorLike],
    behind: Fragments,
    background: Any,
    cull: str | None,
) -> Any:
    """Which face comes next differs across a pixel, so all the layers are peeled at each sample."""
    layers = _layers_through(behind)
    vertices, _ = to_floats({"vertices": mesh[0], "behind.depth": behind.depth}, WIDE_FLOATS)
    (rows, columns), images = extents(behind.face_ids)[-2:], []
    for sample in smoothing.SAMPLES:
        front = None
        for layer in layers:
            there = smoothing.shifted(layer.vertices, sample, rows, columns)
            front = find_fragments(there, layer.faces, rows, columns, front, None, None)
        there = smoothing.shifted(vertices, sample, rows, columns)
        images.append(
            shade(shader, there, *mesh[1:], behind=front, background=background, cull=cull)
        )
    return _map_images(lambda *x: sum(x) / len(x) if x[0].dtype.is_floating else x[0], *images)


def _shade_by_pixel(
    shader: Callable[[Fragments], Any],
    found: Fragments,
    claims: list[_Claim],
    shares: tf.Tensor | None,
) -> Any:
    others = []
    if shares is not None:
        others = list(map(shader, smoothing.neighbours_of(found, claims[-1][0].face_ids)))
    # A graph cannot know who will differentiate it, and prunes these calls if nobody does.
    elif not tf.executing_eagerly() or is_watched([x.vertices for x, _ in claims]):
        fixed = found._replace(
            barycentrics=tf.stop_gradient(found.barycentrics), depth=tf.stop_gradient(found.depth)
        )
        others = [shader(moved(fixed, offset)) for offset in NEIGHBOURS]

    # The true call comes last, so that what a shader keeps for its caller is of the true fragments.
    return _map_images(partial(_attach_moved, claims, shares), shader(found), *others)


def _attach_moved(
    claims: list[_Claim], shares: tf.Tensor | None, image: TensorLike, *neighbours: TensorLike
) -> tf.Tensor:
    image, centres = _to_image(image), claims[-1][0]
    if not image.dtype.is_floating:
        return image
    if _is_flat(image, centres):
        with_channels = (_to_image(x)[..., None] for x in (image, *neighbours))
        return _attach_moved(claims, shares, *with_channels)[..., 0]
    if shares is None:
        return attach_edges(image, claims, list(map(tf.stop_gradient, neighbours)))
    bare, beside = smoothing.sort_out(image, neighbours, centres.face_ids)
    smooth = smoothing.blend_by_pixel(image, beside, bare, shares)
    over = bare, centres.face_ids, tf.where(centres.covered, image, bare)
    return attach_edges(smooth, claims, list(map(tf.stop_gradient, beside)), over)


def _attach_over(
    claims: list[_Claim], shares: tf.Tensor | None, image: TensorLike, background: TensorLike
) -> tf.Tensor:
    image, found = _to_image(image), claims[-1][0]
    if _is_flat(image, found):
        background = to_background(background, image.dtype)
        if background.shape.rank != 0:
            background = background[..., None]
        return _attach_over(claims, shares, image[..., None], background)[..., 0]
    output, background = composite(image, background, found, shares)
    if not image.dtype.is_floating:
        return output
    return attach_edges(output, claims, over=(background, found.face_ids, image))


def _map_images(function: Callable[..., tf.Tensor], images: Any, *others: Any) -> Any:
    """Follows the structure of `images`. In `others`, a list in an image's place is one value."""
    if not tf.nest.is_nested(images):
        return function(images, *others)
    try:
        parts = [flatten_up_to(images, x) for x in others]
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"`background` must have the structure of the shader's result. {error}"
        ) from None
    return tf.nest.pack_sequence_as(images, list(map(function, tf.nest.flatten(images), *parts)))


def _to_image(image: TensorLike) -> tf.Tensor:
    if image is None:
        raise ValueError("`shader` must return an image, got None.")
    return to_tensor(image)


def _is_flat(image: tf.Tensor, found: Fragments) -> bool:
    """Whether the image has no axis of channels."""
    rank = image.shape.rank
    return rank is not None and rank == found.face_ids.shape.rank


def _layers_through(last: Fragments) -> list[Fragments]:
    layers = [require_fragments("behind", last)]
    while layers[0].behind is not None:
        layers.insert(0, layers[0].behind)
    return layers


def shifts_and_swaps(layer: Fragments, free: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Of the `free` steps between pixels, those across the edge of a face, and an intersection.

    At the first, every later layer moves up by one. At the second, the next swaps with this one.
    """
    kinds = kernels.diffops_classify_steps(layer.vertices, layer.faces, layer.face_ids)
    return free & tf.equal(kinds, _OWNED), free & tf.equal(kinds, _INTERSECTION)


def _claims_of_earlier_layers(behind: Fragments) -> tuple[list[_Claim], tf.Tensor]:
    """Returns each earlier layer with the steps whose boundaries are its own, and the others."""
    claims: list[_Claim] = []
    unshifted = free = tf.constant(True)
    for layer in _layers_through(behind):
        shifts, swaps = shifts_and_swaps(layer, free)
        claims.append((layer, tf.cast(shifts | swaps if layer is behind else shifts, tf.uint8)))
        unshifted &= ~shifts
        free = unshifted & ~swaps
    return claims, tf.cast(free, tf.uint8)


def attach_edges(
    image: tf.Tensor,
    claims: list[_Claim],
    moved: Sequence[tf.Tensor] = (),
    over: tuple[tf.Tensor, tf.Tensor, tf.Tensor] | None = None,
) -> tf.Tensor:
    """Gives the image's jumps to the boundaries of the layers that claim them.

    `over` is the background, the ids of the faces that cover it, and what they show.
    """
    lists = [[x] for x in over] if over else [[], [], []]
    # The image itself passes through in any type. Only the gradient needs that of the vertices.
    for layer, steps in claims:
        mesh = layer.vertices, layer.faces, layer.face_ids, [] if steps is None else [steps]
        if moved or over:
            image = kernels.diffops_shade_by_pixel(image, *mesh, moved, *lists)
        else:
            image = kernels.diffops_shade(image, *mesh)
    return image
