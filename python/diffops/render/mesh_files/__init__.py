"""Reads and writes meshes as OBJ, glTF, GLB, PLY and STL files."""

import os
from importlib import import_module
from pathlib import Path
from types import ModuleType

from diffops.render.mesh import Mesh
from diffops.render.mesh_files.arrays import to_arrays

_FORMATS = {".glb": "gltf", ".gltf": "gltf", ".obj": "obj", ".ply": "ply", ".stl": "stl"}


def load(path: str | os.PathLike[str], *, materials: bool = True) -> Mesh:
    """Reads all the triangles of a file as one mesh, in the file's own units and place.

    Polygons become triangles, and glTF's nodes and instances are put in place. A file without
    normals is smooth, except at edges of over 35 degrees.

    Args:
        path: An OBJ, glTF, GLB, PLY or STL file. Its textures are found beside it.
        materials: If False, no material or texture is read.

    Returns:
        A `Mesh` of NumPy arrays.

    Raises:
        FileNotFoundError: If the file is missing, or a texture or buffer that it names.
        ValueError: If it is broken, or has no faces.

    Examples:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     Mesh([[1, 0, 0], [0, 1, 0], [0, 0, 1]], [[0, 1, 2]]).save(f"{folder}/one.glb")
        ...     load(f"{folder}/one.glb").faces.tolist()
        [[0, 1, 2]]
    """
    from diffops.render.mesh_files.tidying import tidy

    file = Path(path)
    module, data = _module_for(file), file.read_bytes()
    try:
        if not data.strip():
            raise ValueError("it is empty.")
        if data.startswith(b"version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer. Fetch the mesh with `git lfs pull`.")
        return tidy(module.read(file, data, materials))
    except FileNotFoundError:
        raise
    except Exception as error:  # A broken file can trip the parsers anywhere.
        cause = error if type(error) is ValueError else f"it is damaged or cut short ({error!r})."
        raise ValueError(f"Cannot read the mesh {file}: {cause}") from error


def save(mesh: Mesh, path: str | os.PathLike[str]) -> None:
    from diffops.render.mesh_files import ranges

    module, mesh = _module_for(Path(path)), to_arrays(mesh)
    if module.BOUNDED:
        ranges.rebalance(mesh, module.BOUNDED)
        ranges.warn_of_clipping(mesh, module.BOUNDED)
    module.write(Path(path), mesh)


def _module_for(file: Path) -> ModuleType:
    """Imports it, since trimesh takes a second to import."""
    if file.suffix.lower() not in _FORMATS:
        raise ValueError(f"`path` must end in {', '.join(_FORMATS)}, got {file}.")
    return import_module(f"{__name__}.{_FORMATS[file.suffix.lower()]}")
