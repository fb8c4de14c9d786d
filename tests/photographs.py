"""Photographs of a painted solid, as a capture app writes them, for examples/fit_photos.py."""

import json

import numpy as np
import trimesh
from PIL import Image
from scipy import ndimage

from diffops import render

WIDTH, HEIGHT, FOCAL, K1, COUNT = 200, 150, 260.0, -0.3, 16


def take(folder):
    """Writes transforms.json, images/ and masks/, and returns the mesh. It is in millimetres."""
    ball = trimesh.creation.icosphere(4).vertices
    points = ball * (1 + 0.25 * np.sin(3 * ball[:, [1, 2, 0]])) * [90, 60, 70] + [4000, -700, 250]
    mesh = render.Mesh(
        points, trimesh.creation.icosphere(4).faces, colors=0.5 + 0.4 * np.sin(5 * ball)
    )
    directions = trimesh.unitize(np.random.default_rng(0).standard_normal((COUNT, 3)))
    centre = points.mean(0)
    views = render.look_at(centre + 450 * directions, centre + np.array([50, 0, 0]))
    # A wider picture without distortion, in which each pixel of the photograph is looked up.
    projection = render.perspective(2 * np.arctan(0.5), 1, 10)
    plain = render.draw(mesh, views, projection, 300, 300, lights=render.AmbientLight(1.0)).numpy()
    bent = slopes = (np.indices((HEIGHT, WIDTH)) + 0.5 - [[[HEIGHT / 2]], [[WIDTH / 2]]]) / FOCAL
    for _ in range(20):
        slopes = bent / (1 + K1 * (slopes**2).sum(0))
    frames = []
    for i, (view, picture) in enumerate(zip(views.numpy(), plain, strict=True)):
        rgba = [
            ndimage.map_coordinates(x, 300 * slopes + 149.5, order=1)
            for x in np.moveaxis(picture, 2, 0)
        ]
        for name, pixels in ("images", np.stack(rgba[:3], -1)), ("masks", rgba[3]):
            (folder / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.uint8(255 * pixels.clip(0, 1))).save(folder / name / f"{i:02}.png")
        pose = np.linalg.inv(np.float64(view)).T
        frames.append({"file_path": f"images/{i:02}.png", "transform_matrix": pose.tolist()})
    lens = {"fl_x": FOCAL, "fl_y": FOCAL, "cx": WIDTH / 2, "cy": HEIGHT / 2, "k1": K1}
    (folder / "transforms.json").write_text(
        json.dumps({"w": WIDTH, "h": HEIGHT, **lens, "frames": frames})
    )
    return mesh
