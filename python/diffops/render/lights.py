"""The lights of `draw`. Their colours are linear, and any field may be a variable.

A colour is a number, `[3]`, or `[B, 3]` for each picture. No light casts shadows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import tensorflow as tf

from diffops._geometry import dot, require_shape, unit
from diffops.ops._arguments import TensorLike
from diffops.render._blurred_cubes import BlurredCube
from diffops.render._colors import to_color
from diffops.render._fields import Fields
from diffops.render._precision import cast
from diffops.render._reflectance import Surface
from diffops.render.harmonics import spherical_harmonics


@dataclass(eq=False)
class Light(Fields):
    def shine(self, surface: Surface) -> tf.Tensor:
        """Returns the linear colour that the surface sends to the eye."""
        raise NotImplementedError

    def prepare(self, dtype: tf.DType) -> Callable[[Surface], tf.Tensor]:
        """Returns `shine`, with what is the same for every surface worked out."""
        return self.shine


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

    def shine(self, surface: Surface) -> tf.Tensor:
        return _color(self.color, surface) * surface.occlusion * surface.color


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

    def shine(self, surface: Surface) -> tf.Tensor:
        to_light = surface.to_eye
        if self.direction is not None:
            to_light = unit(_by_picture("direction", self.direction, surface.color.dtype))
        return _color(self.color, surface) * surface.reflected(to_light)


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

    def shine(self, surface: Surface) -> tf.Tensor:
        place = _by_picture("position", self.position, tf.float64) - surface.origin
        to_light = tf.cast(place, surface.position.dtype) - surface.position
        square = tf.maximum(dot(to_light, to_light), 1e-18)
        return _color(self.color, surface) / square * surface.reflected(unit(to_light))


@dataclass(eq=False)
class EnvironmentLight(Light):
    """The light that comes from all around, which glossy surfaces reflect.

    A rough reflection reads the cube map, blurred by the microfacets' lobe as it is seen head on.

    Attributes:
        radiance: A cube map `[6, N, N, 3]`, as for `cube_texture`, or the coefficients `[K, 3]` of
            `spherical_harmonics`. Either may have a batch axis.

    Examples:
        >>> EnvironmentLight(tf.ones([6, 32, 32, 3])).radiance.shape[1]
        32
    """

    radiance: TensorLike

    def prepare(self, dtype: tf.DType) -> Callable[[Surface], tf.Tensor]:
        radiance = to_color(self.radiance, dtype)
        return partial(
            _reflect, (BlurredCube if radiance.shape.rank in (4, 5) else _Bands)(radiance)
        )


class _Bands:
    """Spherical harmonics, with the lookups of a `BlurredCube`."""

    def __init__(self, radiance: tf.Tensor) -> None:
        kept = _cosine_lobe(_count_harmonics(radiance)).astype(radiance.dtype.as_numpy_dtype)
        self._sharp, self._blurred = radiance, radiance * kept

    def matte(self, normals: tf.Tensor) -> tf.Tensor:
        return _in_directions(normals, self._blurred)

    def glossy(self, directions: tf.Tensor, lobe: tf.Tensor, bend: tf.Tensor) -> tf.Tensor:
        # The roughest lobe is the matte one.
        rough = tf.clip_by_value((lobe - 0.1) / 0.6, 0, 1)
        sharp = _in_directions(directions, self._sharp)
        return sharp + rough * (self.matte(directions) - sharp)


def _reflect(around: BlurredCube | _Bands, surface: Surface) -> tf.Tensor:
    lobe = tf.square(surface.roughness)
    mirrored = 2 * surface.facing() * surface.normal - surface.to_eye
    # A wide lobe leans from the mirrored direction to the normal.
    middle = mirrored + tf.minimum(lobe, 1) ** 1.3 * (surface.normal - mirrored)
    matte, glossy = surface.shares()
    return surface.occlusion * (
        matte * around.matte(surface.normal) + glossy * around.glossy(middle, lobe, surface.bend)
    )


def _by_picture(name: str, value: TensorLike, dtype: tf.DType) -> tf.Tensor:
    return require_shape(name, cast(value, dtype), [3])[..., None, None, :]


def _color(value: TensorLike, surface: Surface) -> tf.Tensor:
    color = to_color(value, surface.color.dtype)
    return color if color.shape.rank == 0 else _by_picture("color", color, color.dtype)


def _count_harmonics(radiance: tf.Tensor) -> int:
    shape = radiance.shape
    count = (shape[-2] or 0) if shape.rank in (2, 3) else 0
    is_panorama = shape.rank == 3 and count > 36 and shape[0] == count // 2
    if is_panorama or not count or math.isqrt(count) ** 2 != count:
        raise ValueError(
            "`radiance` must be a cube map [6, N, N, 3] or harmonics [K, 3] with K a square, and "
            f"not a panorama, got {shape}."
        )
    return count


def _in_directions(directions: tf.Tensor, coefficients: tf.Tensor) -> tf.Tensor:
    lacks_batch = coefficients.shape.rank == 3 and directions.shape.rank == 3
    return spherical_harmonics(directions[None] if lacks_batch else directions, coefficients)


def _cosine_lobe(count: int) -> np.ndarray:
    """What a matte surface keeps of each harmonic (Ramamoorthi and Hanrahan)."""

    def of_band(n: int) -> float:
        if n % 2:
            return 2 / 3 * (n == 1)
        return 2 * (-1) ** (n // 2 + 1) * math.comb(n, n // 2) / 2**n / ((n + 2) * (n - 1))

    return np.array([[of_band(math.isqrt(i))] for i in range(count)])
