"""Puts a glTF primitive where its file has it: by morph weights, a skin, a node and instances."""

from collections.abc import Iterator
from itertools import count, takewhile
from typing import Any

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from diffops.render.mesh_files.gltf_document import Document
from diffops.render.mesh_files.polygons import require_within


def attribute(document: Document, primitive: Any, name: str) -> Any:
    """A row for each point, or None."""
    given = primitive["attributes"]
    if name not in given:
        return None
    values, points = document.array(given[name]), document.count_points(primitive)
    if len(values) != points:
        raise ValueError(f"it has {len(values)} of {name} for {points} points.")
    return values


def placements(document: Document, number: int, primitive: Any) -> Iterator[tuple[Any, Any, bool]]:
    """For each copy at a node: the points, the normals or None, and whether it is mirrored."""
    node = document.tree["nodes"][number]
    points, normals = (_morphed(document, node, primitive, x) for x in ("POSITION", "NORMAL"))
    if "skin" in node and "JOINTS_0" in primitive["attributes"]:
        matrices = _skinned(document, document.tree["skins"][node["skin"]], primitive)[None]
    else:
        matrices = document.matrix(number) @ _instances(document, node)
    for matrix in matrices:
        linear = matrix[..., :3, :3]
        with np.errstate(invalid="ignore"):
            placed = np.einsum("...ij,...j", linear, points) + matrix[..., :3, 3]
            sign, turned = np.sign(np.linalg.det(linear)), None
            if normals is not None:
                cofactors = np.cross(np.roll(linear, -1, -2), np.roll(linear, 1, -2))
                turned = trimesh.unitize(np.einsum("...,...ij,...j", sign, cofactors, normals))
        yield placed, turned, np.sum(sign) < 0


def _morphed(document: Document, node: Any, primitive: Any, name: str) -> Any:
    values = attribute(document, primitive, name)
    weights = node.get("weights", document.tree["meshes"][node["mesh"]].get("weights", []))
    for weight, target in zip(weights, primitive.get("targets", []), strict=False):
        if weight and name in target and values is not None:
            values += weight * document.array(target[name])
    return values


def _skinned(document: Document, skin: Any, primitive: Any) -> np.ndarray:
    """A matrix for each point. The joints alone place a skinned mesh, whatever its node does."""
    matrices = np.array([document.matrix(joint) for joint in skin["joints"]])
    if "inverseBindMatrices" in skin:
        to_joints = document.array(skin["inverseBindMatrices"]).swapaxes(1, 2)
        matrices = matrices @ to_joints[: len(matrices)]
    sets = list(takewhile(lambda i: f"JOINTS_{i}" in primitive["attributes"], count()))
    joints, weights = (
        np.hstack([attribute(document, primitive, f"{name}_{i}") for i in sets])
        for name in ("JOINTS", "WEIGHTS")
    )
    weights[~weights.any(1), 0] = 1
    joints = np.where(weights == 0, 0, joints).astype(np.int64)
    require_within("joint", joints, len(matrices))
    weights /= weights.sum(1, keepdims=True)
    return np.einsum("vk,vkij->vij", weights, matrices[joints, :3])


def _instances(document: Document, node: Any) -> np.ndarray:
    given = node.get("extensions", {}).get("EXT_mesh_gpu_instancing", {}).get("attributes", {})
    arrays = {name: document.array(x) for name, x in given.items()}
    matrices = np.tile(np.eye(4), (max(map(len, arrays.values()), default=1), 1, 1))
    matrices[:, :3, :3] = Rotation.from_quat(arrays.get("ROTATION", [0, 0, 0, 1])).as_matrix()
    matrices[:, :3, :3] *= arrays.get("SCALE", np.ones((1, 3)))[:, None]
    matrices[:, :3, 3] = arrays.get("TRANSLATION", 0)
    return matrices
