"""Composites the surfaces that a pixel shows, where materials let light through."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from diffops.ops.fragments import Fragments, fragments
from diffops.ops.shade import shade

Shader = Callable[[Fragments], tf.Tensor]  # It gives premultiplied colours, and alpha.

_NEAREST = 4  # The surfaces that have all their gradients.


def composite(shader: Shader, *mesh: Any, cull: str | None) -> tf.Tensor:
    """`mesh` is the first four arguments of `fragments`."""
    picture, behind = shade(shader, *mesh, background=0, cull=cull), None
    for layer in range(2, _NEAREST + 1):
        behind, clear = fragments(*mesh, behind=behind, cull=cull), 1 - picture[..., 3:]
        own = partial(_with_the_rest, shader, clear, mesh[2:]) if layer == _NEAREST else shader
        picture += clear * shade(own, *mesh, behind=behind, background=0, cull=cull)
    return picture


def _with_the_rest(shader: Shader, clear: tf.Tensor, size: Any, front: Fragments) -> tf.Tensor:
    """Shades `front` and all that shows behind it. `clear` is the light that reaches `front`.

    TensorFlow cannot differentiate a loop of unknown length in every mode. So of the rest, only the
    surface that a pixel shows most has a gradient. Behind cut-outs, it is all that shows.
    """

    def after(ids: tf.Tensor, depth: tf.Tensor) -> tuple[tf.Tensor, Fragments]:
        behind = front._replace(face_ids=ids, depth=depth, behind=None)
        found = fragments(front.vertices, front.faces, *size, behind=behind)
        return tf.where(found.covered, shader(found), 0), found

    def shows_more(rest: tf.Tensor, last: Any, *_: Any) -> tf.Tensor:
        return tf.reduce_any((last[0] >= 0) & (reaching * (1 - rest[..., 3]) > 0))

    def add(rest: tf.Tensor, last: Any, most: tf.Tensor, chosen: Any) -> Any:
        (layer, found), through = after(*last), 1 - rest[..., 3]
        share = through * layer[..., 3]
        own = tuple(map(partial(tf.where, share > most), (through, *last), chosen))
        rest += through[..., None] * layer
        state = rest, (found.face_ids, found.depth), tf.maximum(share, most), own
        return tf.nest.map_structure(lambda x, like: tf.ensure_shape(x, like.shape), state, start)

    picture = shader(front)
    reaching, nothing = clear[..., 0] * (1 - picture[..., 3]), tf.zeros_like(picture[..., 3])
    place = tuple(tf.broadcast_to(x, tf.shape(nothing)) for x in (front.face_ids, front.depth))
    start = tf.zeros_like(picture), place, nothing, (nothing, *place)
    ended = tf.nest.map_structure(tf.stop_gradient, tf.while_loop(shows_more, add, start))
    rest, _, _, (through, *place) = ended
    strongest = through[..., None] * after(*place)[0]
    return picture + (1 - picture[..., 3:]) * (rest + (strongest - tf.stop_gradient(strongest)))
