"""STL, in text or binary."""

import io
from pathlib import Path

import numpy as np
import trimesh

from diffops.render.mesh import Mesh
from diffops.render.mesh_files.beside import decode
from diffops.render.mesh_files.tidying import weld

BOUNDED = ()  # The fields that it holds only from 0 to 1.


def read(file: Path, data: bytes, materials: bool) -> Mesh:
    count = int.from_bytes(data[80:84], "little")
    if count > 0 and 84 + 50 * count <= len(data) and b"\0" in data[80:84]:
        data = data[: 84 + 50 * count]  # Some programs pad the file.
    else:
        text = decode(data).lower()
        if "endsolid" not in text:
            raise ValueError("it is cut short, or is not an STL file.")
        data = "\n".join(text.splitlines()).encode()
    found = trimesh.exchange.stl.load_stl(io.BytesIO(data))
    solids = found["geometry"].values() if "geometry" in found else [found]
    corners = np.concatenate([np.zeros((0, 3)), *(x["vertices"] for x in solids)])
    return Mesh(*weld(corners, np.arange(len(corners)).reshape(-1, 3)), materials=[])


def write(file: Path, mesh: Mesh) -> None:
    # Binary STL has only float32.
    is_exact = (mesh.points == mesh.points.astype(np.float32)).all()
    shape = trimesh.Trimesh(mesh.points, mesh.faces, process=False)
    shape.export(file, "stl" if is_exact else "stl_ascii")
