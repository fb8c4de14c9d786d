"""Deferred shading: any function of the fragments, with the gradient of their edges."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from diffops._library import kernels
from diffops.ops._arguments import TensorLike, to_tensor
from diffops.ops._gradients import is_wanted, refuse_gradients, with_batch_of
from diffops.render.visibility import Fragments, find_fragments, require_fragments

# As StepKind in tf_ops/rasterise/scene.h.
_OWNED, _INTERSECTION = 1, 2


def shade(
    shader: Callable[[Fragments], Any],
    vertices: TensorLike,
    faces: TensorLike,
    height: TensorLike,
    width: TensorLike,
    *,
    behind: Fragments | None = None,
    name: str | None = None,
) -> Any:
    """Returns `shader(fragments(...))`, with gradients for silhouettes and occlusions too.

    The shader is called once. Gradients reach whatever it uses, as they do for any function. It
    should colour each pixel from that pixel's fragment alone, background included: blur, pool or
    compare the image afterwards.

    Args:
        shader: Takes `Fragments` and returns an image, `[B, H, W, C]` or `[B, H, W]`. It may return
            a tuple or a dict of images.
        vertices: As for `fragments`, and so are the rest.
        faces: `[B, F, 3]`.
        height: Of the image.
        width: Of the image.
        behind: The layer to peel. Where this layer changes because of an edge in an earlier one,
            the gradient goes to that edge.
        name: A name for the ops.

    Returns:
        What the shader returned.

    Examples:
        >>> vertices = tf.Variable([[-1.0, -1, 0, 1], [1, -1, 0, 1], [0, 1, 0, 1]])
        >>> with tf.GradientTape() as tape:
        ...     mask = shade(lambda f: tf.cast(f.covered, "float32"), vertices, [[0, 1, 2]], 8, 8)
        >>> bool(tape.gradient(mask, vertices)[2, 1] > 0)  # Raising the apex adds pixels.
        True
    """
    if not callable(shader):
        raise ValueError(f"`shader` must be a function, got {type(shader).__name__}.")
    with tf.name_scope(name or "shade"):
        claims, steps = ([], None) if behind is None else _claims_of_earlier_layers(behind)
        found = find_fragments(
            vertices, faces, height, width, behind, None, edges=True, steps=steps
        )
        claims.append((found, steps))
        images = shader(found)
        if isinstance(images, tf.Tensor):
            return _attach_edges(images, claims)
        return tf.nest.map_structure(lambda image: _attach_edges(image, claims), images)


def _claims_of_earlier_layers(
    behind: Fragments,
) -> tuple[list[tuple[Fragments, tf.Tensor | None]], tf.Tensor]:
    """Returns each earlier layer with the steps whose boundaries are its own, and the other steps.

    Across the edge of a face, every later layer moves up by one. Across an intersection, the next
    layer swaps with this one.
    """
    layers = [require_fragments("behind", behind)]
    while layers[0].behind is not None:
        layers.insert(0, layers[0].behind)
    claims: list[tuple[Fragments, tf.Tensor | None]] = []
    unshifted = free = tf.constant(True)
    for layer in layers:
        kinds = kernels.diffops_classify_steps(layer.vertices, layer.faces, layer.face_ids)
        shifts, swaps = free & tf.equal(kinds, _OWNED), free & tf.equal(kinds, _INTERSECTION)
        claims.append((layer, tf.cast(shifts | swaps if layer is behind else shifts, tf.uint8)))
        unshifted &= ~shifts
        free = unshifted & ~swaps
    return claims, tf.cast(free, tf.uint8)


def _attach_edges(image: TensorLike, claims: list[tuple[Fragments, tf.Tensor | None]]) -> tf.Tensor:
    if image is None:
        raise ValueError("`shader` must return an image, got None.")
    image, found = to_tensor(image), claims[-1][0]
    if not image.dtype.is_floating:
        return image
    rank = image._rank()  # Unlike `shape.rank`, it builds no TensorShape for an eager tensor.
    if rank is not None and rank == found.face_ids._rank():
        return tf.squeeze(_attach_edges(image[..., None], claims), -1)
    # The image itself passes through in any type. Only the gradient needs that of the vertices.
    for layer, steps in claims:
        image = kernels.diffops_shade(
            image, layer.vertices, layer.faces, layer.face_ids, [] if steps is None else [steps]
        )
    return image


@tf.RegisterGradient("Diffops>Shade")
def _shade_gradient(op: tf.Operation, grad: tf.Tensor) -> list[tf.Tensor | None]:
    image, vertices, faces, face_ids, *steps = op.inputs
    gradients: list[tf.Tensor | None] = [grad] + [None] * (len(op.inputs) - 1)
    if is_wanted(op, 1):
        gradients[1] = kernels.diffops_shade_grad(
            vertices,
            faces,
            with_batch_of(image, face_ids, 2),
            tf.cast(grad, vertices.dtype),
            tf.cast(image, vertices.dtype),
            [with_batch_of(image, marks, 3) for marks in steps],
        )
    return gradients


refuse_gradients("render.shade", "ShadeGrad")
