"""Draws a mesh with its materials, under lights."""

from collections.abc import Sequence
from functools import partial

import tensorflow as tf

from diffops._geometry import require_broadcast, require_shape
from diffops.ops._arguments import TensorLike
from diffops.ops.fragments import Fragments
from diffops.ops.shade import shade, smoothing
from diffops.render._colors import to_color, to_srgb
from diffops.render._layers import composite
from diffops.render._materials import is_see_through
from diffops.render._precision import Precision
from diffops.render._surfaces import Surfaces
from diffops.render.cameras import project
from diffops.render.lights import AmbientLight, DirectionalLight, Light, Shine
from diffops.render.mesh import Mesh


def draw(
    mesh: Mesh,
    view: TensorLike,
    projection: TensorLike,
    height: TensorLike,
    width: TensorLike,
    *,
    lights: Light | Sequence[Light] | None = None,
    background: TensorLike | None = None,
    antialias: bool = True,
    cull: str | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """Draws a lit, textured mesh, with gradients to its fields, the cameras and the lights.

    Args:
        mesh: From `load`, or made by hand.
        view: `[B, 4, 4]`, as from `look_at`. The batch axis may be absent, here and elsewhere.
        projection: `[B, 4, 4]`, as from `perspective`.
        height: Of the picture.
        width: Of the picture.
        lights: One light or several. By default a light at the camera, and a little ambient light.
        background: In sRGB: a number, a colour `[3]` or pictures `[B, H, W, 3]`. Black by default.
            Here and in the mesh and the lights, uint8 and uint16 colours run up to their greatest.
        antialias: As for `shade`.
        cull: Likewise.
        name: A name for the ops.

    Returns:
        `[B, H, W, 4]`: the colour over the background in sRGB, at most 1, and then the part of each
        pixel that the mesh covers.

    Examples:
        >>> mesh = Mesh([[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]], colors=tf.eye(3))
        >>> draw(mesh, *mesh.camera(), 48, 48).shape
        TensorShape([48, 48, 4])
    """
    if not isinstance(mesh, Mesh):
        raise ValueError(f"`mesh` must be a Mesh, as `load` returns, got {type(mesh).__name__}.")
    if lights is None:
        lights = AmbientLight(0.2), DirectionalLight(color=0.7)
    every = list(lights) if isinstance(lights, Sequence) else [lights]
    if not all(isinstance(x, Light) for x in every):
        raise ValueError(f"`lights` must be a light or a list of them, got {lights!r:.80}.")
    with tf.name_scope(name or "draw"):
        vertices = project(mesh.points, view, projection)
        widen = Precision().widen
        camera = widen("view", view) @ widen("projection", projection)
        shines = [x.prepare(vertices.dtype) for x in every]
        shader = partial(_shade, mesh, Surfaces(mesh, camera, vertices.dtype), shines)
        rest = mesh.faces, height, width
        if is_see_through(mesh):
            samples = smoothing.SAMPLES if antialias else [(0.0, 0.0)]
            moved = (smoothing.shifted(vertices, x, height, width) for x in samples)
            images = [composite(shader, x, *rest, cull=cull) for x in moved]
            image = tf.add_n(images) / len(images)
        else:
            image = shade(shader, vertices, *rest, background=0, antialias=antialias, cull=cull)
        if background is None:
            return image
        behind = to_color(background, image.dtype)
        if behind.shape.rank:
            require_shape("background", behind, [3])
            require_broadcast(
                "a size", {"picture": image.shape[:-1], "background": behind.shape[:-1]}
            )
        color = image[..., :3] + (1 - image[..., 3:]) * behind
        return tf.concat([color, image[..., 3:] + tf.zeros_like(color[..., :1])], -1)


def _shade(mesh: Mesh, surfaces: Surfaces, shines: list[Shine], found: Fragments) -> tf.Tensor:
    surface, paint = surfaces.at(found)
    color = sum((shine(surface) for shine in shines), paint.glow * tf.ones_like(surface.bend))
    if any(x.shading == "unlit" for x in mesh.materials):
        color = tf.where(paint.is_lit, color, paint.color)
    color = to_srgb(tf.minimum(color, 1))
    image = tf.concat([color, tf.ones_like(color[..., :1])], -1)
    return paint.alpha * image if is_see_through(mesh) else image
