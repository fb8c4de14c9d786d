"""Composites the surfaces that a pixel shows, where materials let light through.

One loop paints them, front to back. A second takes them off the picture again, and so knows what
lies before and behind each. That makes each surface's gradient a term of its own, which lets XLA
sum the terms of a loop whose length it does not know.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from diffops._library import kernels
from diffops._tensorflow import is_compiling, is_recording
from diffops.ops.fragments.function import Fragments, find_fragments, fragments
from diffops.ops.shade.function import attach_edges, shifts_and_swaps

Shader = Callable[[Fragments], tf.Tensor]  # It gives premultiplied colours, and alpha.


class _Painted(NamedTuple):
    """A surface that lets no light through cannot be taken off, so the rest is also kept apart."""

    picture: tf.Tensor
    lit: tf.Tensor  # The number of each pixel's layers that light reaches.
    hidden: tf.Tensor  # The picture of the others.
    layers: tf.Tensor


class _Peeled(NamedTuple):
    """What is left after some layers."""

    layers: tf.Tensor
    face_ids: tf.Tensor  # Of the last of them.
    depth: tf.Tensor
    unshifted: tf.Tensor  # The steps between pixels on which none of them has the edge of a face.
    swaps: tf.Tensor  # Those on which the last of them meets the next.
    clear: tf.Tensor  # The light that they let through.
    rest: tf.Tensor  # The picture without them.


def composite(shader: Shader, *mesh: Any, cull: str | None) -> tf.Tensor:
    """`mesh` is the first four arguments of `fragments`. The shader must read no variable."""
    front = fragments(*mesh, cull=cull)
    stack = _Stack(shader, front, mesh[2:])
    if is_compiling():
        paint = tf.function(stack.paint, autograph=False).get_concrete_function()
        sources = [x for x in paint.captured_inputs if x.dtype.is_floating]
        painted = paint()
        gradients = partial(stack.gradients, painted, sources)
        return tf.custom_gradient(lambda *_: (painted.picture, lambda x: gradients(x)))(*sources)
    painted = stack.paint()
    if tf.executing_eagerly() and not is_recording():
        return painted.picture
    terms = stack.terms(painted)
    return painted.picture + (terms - tf.stop_gradient(terms))


class _Stack:
    def __init__(self, shader: Shader, front: Fragments, size: Any) -> None:
        self._shader, self._front, self._size = shader, front, size
        self._mesh = front.vertices, front.faces
        self._epsilon = float(np.finfo(front.depth.dtype.as_numpy_dtype).eps)

    def paint(self) -> _Painted:
        """Its results have no gradients."""

        def shows_more(painted: _Painted, face_ids: tf.Tensor, *_: Any) -> tf.Tensor:
            more = tf.reduce_any((face_ids >= 0) & tf.not_equal(painted.hidden[..., 3], 1))
            return kernels.diffops_lockstep(tf.cast(more, "float32")) > 0

        def add(painted: _Painted, *fields: tf.Tensor) -> Any:
            picture, lit, hidden, layers = painted
            found = Fragments(fields[0], fields[1], fields[2], *self._mesh)
            layer, clear = self._shade(found), 1 - picture[..., 3:]
            is_lit = tf.equal(lit, layers) & (abs(clear) > self._epsilon**0.5)
            hidden = tf.where(is_lit, hidden, hidden + (1 - hidden[..., 3:]) * layer)
            lit += tf.cast(is_lit, lit.dtype)
            return _Painted(picture + clear * layer, lit, hidden, layers + 1), *after(found)

        def after(found: Fragments) -> Any:
            return fragments(*self._mesh, *self._size, behind=found)[:3]

        picture, one = self._shade(self._front), tf.constant(1, tf.int64)
        lit = tf.ones_like(picture[..., 3:], tf.int64)
        first = _Painted(picture, lit, tf.zeros_like(picture), one)
        painted, *_ = _loop(shows_more, add, first, *after(self._front))
        return _Painted(*map(tf.stop_gradient, painted))

    def terms(self, painted: _Painted) -> tf.Tensor:
        """An image whose gradients are the picture's."""
        return self._sum(painted, partial(self._peel, painted), tf.zeros_like(painted.picture))

    def gradients(self, painted: _Painted, sources: list[tf.Tensor], grad: tf.Tensor) -> Any:
        def peel(before: _Peeled) -> Any:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(sources)
                term, after = self._peel(painted, before)
            found = tape.gradient(term, sources, grad, unconnected_gradients="zero")
            return list(map(tf.convert_to_tensor, found)), after

        return self._sum(painted, peel, list(map(tf.zeros_like, sources)))

    def _sum(self, painted: _Painted, peel: Callable[[_Peeled], Any], zeros: Any) -> Any:
        def add(total: Any, before: _Peeled) -> Any:
            term, after = peel(before)
            return tf.nest.map_structure(tf.add, total, term), after

        ids, depth = tf.zeros_like(self._front.face_ids), tf.zeros_like(self._front.depth) - np.inf
        free = tf.stack([tf.ones_like(ids, tf.bool)] * 2, -1)
        clear, none = tf.ones_like(painted.picture[..., 3:]), tf.constant(0, tf.int64)
        whole = _Peeled(none, ids, depth, free, ~free, clear, painted.picture)
        return _loop(lambda _, x: x.layers < painted.layers, add, zeros, whole)[0]

    def _peel(self, painted: _Painted, before: _Peeled) -> tuple[tf.Tensor, _Peeled]:
        """Returns the next layer's term, and what is left after it."""
        behind = self._front._replace(face_ids=before.face_ids, depth=before.depth)
        free, (height, width) = before.unshifted & ~before.swaps, self._size
        steps = tf.cast(free, tf.uint8)
        found = find_fragments(
            *self._mesh, height, width, behind, None, None, edges=True, steps=steps
        )
        shifts, swaps = shifts_and_swaps(found, free)
        own, swapped, shifted = (
            tf.cast(x, tf.uint8) for x in (free & ~shifts, before.swaps, shifts)
        )
        layer = attach_edges(self._shade(found), [(found, own), (behind, swapped)])
        through, layers = 1 - layer[..., 3:], before.layers + 1
        clear = before.clear * through
        rest = tf.where(abs(clear) > self._epsilon, (before.rest - layer) / through, 0)
        rest = tf.stop_gradient(tf.where(tf.equal(painted.lit, layers), painted.hidden, rest))
        # All that lies behind the edge of a face jumps with it.
        term = attach_edges(layer + through * rest, [(found, shifted)])
        depth, clear = tf.stop_gradient(found.depth), tf.stop_gradient(clear)
        after = _Peeled(
            layers, found.face_ids, depth, before.unshifted & ~shifts, swaps, clear, rest
        )
        return tf.stop_gradient(before.clear) * term, after

    def _shade(self, found: Fragments) -> tf.Tensor:
        return tf.where(found.covered, self._shader(found), 0)


def _loop(goes_on: Callable[..., tf.Tensor], step: Callable[..., Any], *start: Any) -> Any:
    def step_in_shape(*state: Any) -> Any:
        return tf.nest.map_structure(lambda x, y: tf.ensure_shape(x, y.shape), step(*state), start)

    return tf.while_loop(goes_on, step_in_shape, start)
