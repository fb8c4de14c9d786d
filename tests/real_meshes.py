"""How far the default gradient is from the antialiased one: python -m tests.real_meshes

The meshes are those of the Open Asset Import Library, from Debian's package assimp-testmodels.
"""

import os
from pathlib import Path

import numpy as np
import tensorflow as tf
import trimesh

import diffops
from diffops import dirt, render

FOLDER = Path(os.environ.get("ASSIMP_MODELS", "/usr/share/assimp/models"))
FILES = {
    "animal": "OBJ/WusonOBJ.obj",
    "engine": "glTF2/2CylinderEngine-glTF-Binary/2CylinderEngine.glb",
    "spider": "OBJ/spider.obj",
}
EYES = [[2, 1, 3], [0.1, 0.2, 3.7], [-1, 3, 1.8], [-2.5, -1, -2.5]]


def load(name):
    mesh = trimesh.load_mesh(FOLDER / FILES[name], skip_materials=True)
    points = mesh.vertices - mesh.bounds.mean(0)
    return np.float32(1.3 * points / np.linalg.norm(points, axis=1).max()), np.asarray(mesh.faces)


def lit(points, faces):
    """Each channel has a light of its own."""
    lights = np.float32([[0.6, 0.6, 0.53], [-0.7, 0.1, 0.7], [0.1, 0.9, -0.42]])
    return 0.15 + 0.85 * np.abs(dirt.lighting.vertex_normals(points, faces).numpy() @ lights.T)


def draw(how, vertices, colors, faces, side):
    """On black, for a batch of views."""
    black = tf.zeros([vertices.shape[0], side, side, colors.shape[-1]])
    if how in ("shade", "smooth"):
        return render.shade(
            lambda found: render.interpolate(colors, faces, found),
            *(vertices, faces, side, side),
            background=0,
            antialias=how == "smooth",
        )
    if how == "dirt":
        batch = (np.stack([x] * len(black)) for x in (colors, faces))
        return dirt.rasterise_batch_deferred(black, vertices, *batch, tf.identity)
    return diffops.rasterise(black, vertices, colors, faces, antialias=how == "antialias")


def gradient(how, vertices, colors, faces, side):
    """Of a loss that weighs the channels by the column, by the row and evenly."""
    ramp = np.linspace(-1, 1, side, dtype=np.float32)
    weights = np.stack(np.broadcast_arrays(ramp, ramp[:, None], 1 + 0 * ramp), -1)
    vertices = tf.constant(vertices)
    with tf.GradientTape() as tape:
        tape.watch(vertices)
        loss = draw(how, vertices, colors, faces, side) * weights
    return tape.gradient(loss, vertices).numpy()


def affine_motions(gradients, vertices):
    """Sums [B, V, 4] into the six affine motions of each image."""
    return np.einsum("bvi,bvj->bij", gradients[..., :2], vertices[..., [0, 1, 3]], dtype=np.float64)


def errors(how, points, faces, side):
    """For each view."""
    vertices = render.project(points, render.look_at(EYES), render.perspective(0.8)).numpy()
    scene = vertices, lit(points, faces), faces, side
    found, exact = (affine_motions(gradient(x, *scene), vertices) for x in (how, "antialias"))
    return np.linalg.norm(found - exact, axis=(1, 2)) / np.linalg.norm(exact, axis=(1, 2))


if __name__ == "__main__":
    for name in FILES:
        mesh = load(name)
        for how in "rasterise", "shade":
            found = (100 * errors(how, *mesh, side) for side in (64, 128, 256))
            print(name, len(mesh[1]), how, *(f"{x.mean():.1f}% ({x.max():.1f}%)" for x in found))
