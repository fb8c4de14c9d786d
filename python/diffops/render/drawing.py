"""Draws a mesh with its materials, under lights."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from diffops._geometry import require_shape
from diffops.ops._arguments import TensorLike
from diffops.ops.fragments import Fragments, fragments
from diffops.ops.shade import shade, smoothing
from diffops.render._colors import to_srgb
from diffops.render._precision import cast
from diffops.render._surfaces import Surfaces, is_see_through
from diffops.render.cameras import project
from diffops.render.lights import AmbientLight, DirectionalLight, Light
from diffops.render.mesh import Mesh

_LAYERS = 4  # The surfaces that a pixel shows, where materials let light through.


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
        surfaces = Surfaces(mesh, view, projection, vertices.dtype)
        see_through = is_see_through(mesh)

        def shader(found: Fragments) -> tf.Tensor:
            surface, glow, alpha = surfaces.at(found)
            whole = tf.ones_like(surface.bend)
            color = to_srgb(tf.minimum(sum((x.shine(surface) for x in every), glow * whole), 1))
            image = tf.concat([color, tf.ones_like(color[..., :1])], -1)
            return alpha * image if see_through else image

        scene = shader, vertices, mesh.faces, height, width
        if see_through:
            image = _draw_layers(*scene, antialias, cull)
        else:
            image = shade(*scene, background=0, antialias=antialias, cull=cull)
        if background is None:
            return image
        behind = cast(background, image.dtype)
        if behind.shape.rank:
            require_shape("background", behind, [3])
        color = image[..., :3] + (1 - image[..., 3:]) * behind
        return tf.concat([color, image[..., 3:] + tf.zeros_like(color[..., :1])], -1)


def _draw_layers(
    shader: Callable[[Fragments], tf.Tensor],
    vertices: tf.Tensor,
    faces: TensorLike,
    height: TensorLike,
    width: TensorLike,
    antialias: bool,
    cull: str | None,
) -> tf.Tensor:
    """Composites the nearest layers at each of a pixel's samples."""
    pictures = []
    for sample in smoothing.SAMPLES if antialias else [(0.0, 0.0)]:
        mesh = smoothing.shifted(vertices, sample, height, width), faces, height, width
        picture, behind = shade(shader, *mesh, background=0, cull=cull), None
        for _ in range(_LAYERS - 1):
            behind = fragments(*mesh, behind=behind, cull=cull)
            picture += (1 - picture[..., 3:]) * shade(
                shader, *mesh, behind=behind, background=0, cull=cull
            )
        pictures.append(picture)
    return tf.add_n(pictures) / len(pictures)
