"""The lights of `draw`. Their colours are linear, and any field may be a variable.

A colour is a number, `[3]`, or `[B, 3]` for each picture. No light casts shadows.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import tensorflow as tf

from diffops._geometry import dot, holds_tensor, require_shape, unit
from diffops.ops._arguments import TensorLike
from diffops.ops._tensors import extents
from diffops.render._blurred_cubes import BlurredCube
from diffops.render._blurred_harmonics import BlurredHarmonics
from diffops.render._colors import to_color
from diffops.render._fields import Fields
from diffops.render._lobes import TAPS, find_lobe, stored_table
from diffops.render._precision import cast
from diffops.render._reflectance import Surface

Shine = Callable[[Surface], tf.Tensor]  # The linear colour that the surface sends to the eye.


@dataclass(eq=False)
class Light(Fields):
    def prepare(self, dtype: tf.DType) -> Shine:
        """Reads the fields, and works out what is the same for every surface."""
        raise NotImplementedError


@dataclass(eq=False)
class AmbientLight(Light):
    """Lights everything evenly. Alone and at 1, it shows the base colours.

    Attributes:
        color: It multiplies the base colour.

    Examples:
        >>> AmbientLight(0.2).color
        0.2
    """

    color: TensorLike = 1.0

    def prepare(self, dtype: tf.DType) -> Shine:
        color = _color(self.color, dtype)
        return lambda surface: color * surface.occlusion * surface.color


@dataclass(eq=False)
class DirectionalLight(Light):
    """A far light, such as the sun.

    Attributes:
        direction: `[3]` or `[B, 3]`, from the mesh towards the light. None is the camera's.
        color: What matte white shows when it faces the light.

    Examples:
        >>> DirectionalLight([0, 1, 0], color=[1.0, 0.9, 0.8]).direction  # From above.
        [0, 1, 0]
    """

    direction: TensorLike | None = None
    color: TensorLike = 1.0

    def prepare(self, dtype: tf.DType) -> Shine:
        color = _color(self.color, dtype)
        if self.direction is None:
            return lambda surface: color * surface.reflected(surface.to_eye)
        to_light = unit(_by_picture("direction", self.direction, dtype))
        return lambda surface: color * surface.reflected(to_light)


@dataclass(eq=False)
class PointLight(Light):
    """A lamp, whose light falls with the square of the distance.

    Attributes:
        position: `[3]` or `[B, 3]`, in the mesh's coordinates.
        color: What matte white shows when it faces the lamp, one unit away.

    Examples:
        >>> PointLight([0, 3, 0], color=9.0).position
        [0, 3, 0]
    """

    position: TensorLike
    color: TensorLike = 1.0

    def prepare(self, dtype: tf.DType) -> Shine:
        color, place = _color(self.color, dtype), _by_picture("position", self.position, tf.float64)

        def shine(surface: Surface) -> tf.Tensor:
            to_light = tf.cast(place - surface.origin, dtype) - surface.position
            square = tf.maximum(dot(to_light, to_light), 1e-18)
            return color / square * surface.reflected(unit(to_light))

        return shine


@dataclass(eq=False)
class EnvironmentLight(Light):
    """The light that comes from all around, which glossy surfaces reflect.

    Attributes:
        radiance: A cube map `[6, N, N, 3]`, as for `cube_texture`, or the coefficients `[K, 3]` of
            `spherical_harmonics`. Either may have a batch axis.

    Examples:
        >>> EnvironmentLight(tf.ones([6, 32, 32, 3])).radiance.shape[1]
        32
    """

    radiance: TensorLike

    def prepare(self, dtype: tf.DType) -> Shine:
        # No gradient reaches an array, so a graph need not blur it anew at every step.
        with nullcontext() if holds_tensor(self.radiance) else tf.init_scope():
            radiance = to_color(self.radiance, dtype)
            around = (BlurredCube if radiance.shape.rank in (4, 5) else BlurredHarmonics)(radiance)
        return partial(_reflect, around, tf.constant(stored_table(), dtype))


def _reflect(
    around: BlurredCube | BlurredHarmonics, table: tf.Tensor, surface: Surface
) -> tf.Tensor:
    roughness = surface.roughness + tf.zeros_like(surface.facing())
    directions, spreads, weights = find_lobe(table, surface.normal, surface.to_eye, roughness)
    spreads += surface.bend[..., None] / 2  # For what the pixel sweeps through.
    *rows, width, _ = extents(roughness)
    side_by_side = (
        tf.reshape(x, [*rows, width * TAPS, x.shape[-1]]) for x in (directions, spreads)
    )
    taps, wide = around.blurred(*side_by_side), around.wide(surface.normal)
    taps = tf.reshape(taps, [*extents(taps)[:-2], width, TAPS, extents(taps)[-1]])
    colors = tf.concat([taps, tf.stack(wide, -2) + tf.zeros_like(taps[..., :1, :])], -2)
    matte, *glossy = surface.shares()
    head_on, grazing = (tf.reduce_sum(x * colors, -2) for x in tf.split(weights, 2, -1))
    return surface.occlusion * (matte * wide[0] + glossy[0] * head_on + glossy[1] * grazing)


def _by_picture(name: str, value: TensorLike, dtype: tf.DType) -> tf.Tensor:
    return require_shape(name, cast(value, dtype), [3])[..., None, None, :]


def _color(value: TensorLike, dtype: tf.DType) -> tf.Tensor:
    color = to_color(value, dtype)
    return color if color.shape.rank == 0 else _by_picture("color", color, color.dtype)
