"""What `python -m diffops` checks."""

from diffops.ops._checks import SQUARE, Check
from diffops.ops.texture import cube_texture, texture

_FACES = [[[[face]]] for face in range(6)]

CHECKS = {
    "render.texture": Check(texture, [SQUARE, [[0.5, 0.5]]], [2.5], [[0.25] * 4, [2, -4]]),
    "render.cube_texture": Check(
        lambda image: cube_texture(image, [[1, 1, 0]]), [_FACES], [1], [[0.5, 0, 0.5, 0, 0, 0]]
    ),
}
