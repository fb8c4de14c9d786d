"""A wall before the camera, and how glTF says that it reflects light."""

import numpy as np
import trimesh

from diffops import render
from diffops.render import Material
from tests import scenes

CAMERA = render.look_at([0, 0, 4]), render.orthographic(2)
CORNERS = np.float32([[-2, -2, 0], [2, -2, 0], [2, 2, 0], [-2, 2, 0]])
COLOR = np.float32([0.8, 0.5, 0.2])


def linear(srgb):
    return np.where(srgb > 0.04045, ((srgb + 0.055) / 1.055) ** 2.4, srgb / 12.92)


def wall(**fields):
    return render.Mesh(
        CORNERS, scenes.QUAD, uv=CORNERS[:, :2] / 4 + 0.5, materials=[Material(**fields)]
    )


def middle(mesh, lights):
    """The linear colour where the eye meets the wall head on."""
    return linear(render.draw(mesh, *CAMERA, 3, 3, lights=lights).numpy()[1, 1, :3])


def gltf_model(light, metallic, roughness, normal=(0, 0, 1)):
    """Appendix B of the glTF specification, times pi and the cosine, for an eye along z."""
    light, eye = trimesh.unitize(light), np.array([0, 0, 1])
    half, a2, color = trimesh.unitize(light + eye), roughness**4, linear(COLOR)
    nl, nv, nh = (np.dot(x, trimesh.unitize(normal))[..., None].clip(0) for x in (light, eye, half))
    facets = a2 / np.pi / (nh**2 * (a2 - 1) + 1) ** 2
    seen = 0.5 / (nv * np.sqrt(a2 + (1 - a2) * nl**2) + nl * np.sqrt(a2 + (1 - a2) * nv**2))
    grazing, glossy = (1 - half[..., 2:]) ** 5, facets * seen
    fresnel = 0.04 + 0.96 * grazing
    plastic = (1 - fresnel) * color / np.pi + fresnel * glossy
    metal = (color + (1 - color) * grazing) * glossy
    return np.pi * nl * (plastic + metallic * (metal - plastic))
