"""A toy fox, the subject of the rendering examples. It is modelled and painted when asked for."""

from typing import NamedTuple

import numpy as np

from diffops import render

from . import meshing, model, texturing


class Fox(NamedTuple):
    points: np.ndarray  # [V, 3], within the unit ball.
    normals: np.ndarray
    faces: np.ndarray
    uv: np.ndarray
    uv_faces: np.ndarray  # The texture has seams where the surface has none.
    texture: np.ndarray  # [side, side, 3], from 0 to 1.

    def mesh(self) -> render.Mesh:
        fur = render.Material(base_color_texture=self.texture, wrap=("clamp", "clamp"))
        return render.Mesh(
            self.points, self.faces, uv=self.uv, uv_faces=self.uv_faces, materials=[fur]
        )


def make_fox(texture_side: int = 512) -> Fox:
    mesh = meshing.mesh_of(model.distance, model.BOUNDS, spacing=0.035)
    uv, uv_faces = texturing.unwrap(mesh, model.chart_labels(mesh.triangles_center))
    points = mesh.vertices - mesh.bounds.mean(0)
    points /= np.linalg.norm(points, axis=1).max()
    return Fox(
        np.asarray(points, np.float32),
        np.asarray(mesh.vertex_normals, np.float32),
        np.asarray(mesh.faces),
        np.asarray(uv, np.float32),
        uv_faces,
        texturing.bake(model.color_at, mesh.triangles, uv[uv_faces], texture_side),
    )
