"""A glTF's skins, morph weights and instances, against places that are worked out by hand."""

import base64
import json

import numpy as np
import pytest

from diffops import render
from tests.support import assert_close, refused

POINTS = np.float32([[0, 0, 0], [1, 0, 0], [0, 2, 0]])
QUARTER_ABOUT_X = [0.5**0.5, 0, 0, 0.5**0.5]  # It takes y to z.


class File:
    """One triangle that faces +z, at one node."""

    def __init__(self):
        self.tree = {"asset": {"version": "2.0"}, "buffers": [], "bufferViews": [], "accessors": []}
        self.attributes = {"POSITION": self.add(POINTS), "NORMAL": self.add([[0, 0, 1]] * 3)}
        self.primitive, self.node = {"attributes": self.attributes}, {"mesh": 0}
        self.mesh = {"primitives": [self.primitive]}
        self.tree |= {"meshes": [self.mesh], "nodes": [self.node], "scenes": [{"nodes": [0]}]}

    def view(self, values, dtype):
        data, number = np.asarray(values, dtype).tobytes(), len(self.tree["buffers"])
        uri = f"data:application/octet-stream;base64,{base64.b64encode(data).decode()}"
        self.tree["buffers"].append({"uri": uri, "byteLength": len(data)})
        self.tree["bufferViews"].append({"buffer": number, "byteLength": len(data)})
        return {"bufferView": number}

    def add(self, values, dtype="f4", **more):
        kind = {2: "VEC2", 3: "VEC3", 4: "VEC4", 16: "MAT4"}[np.size(values[0])]
        layout = {
            "type": kind,
            "count": len(values),
            "componentType": {"f4": 5126, "u1": 5121}[dtype],
        }
        self.tree["accessors"].append(self.view(values, dtype) | layout | more)
        return len(self.tree["accessors"]) - 1

    def load(self, folder):
        """Returns the points and the normals of each face's corners."""
        (folder / "a.gltf").write_text(json.dumps(self.tree))
        mesh = render.load(folder / "a.gltf")
        normals, faces = mesh.attribute("normals")
        return mesh.points[mesh.faces], np.asarray(normals)[faces]


@pytest.mark.parametrize(("at_node", "height"), [({}, 2), ({"weights": [1, 0]}, 4)])
def test_morph_weights_with_a_sparse_target(tmp_path, at_node, height):
    file = File()
    indices = file.view([2], "u1") | {"componentType": 5121}
    sparse = {"count": 1, "indices": indices, "values": file.view([[0, 0, 4]], "f4")}
    lift = file.add(POINTS, sparse=sparse)
    del file.tree["accessors"][lift]["bufferView"]
    file.primitive["targets"] = [{"POSITION": lift}, {"POSITION": file.add(POINTS + 9)}]
    file.mesh["weights"] = [0.5, 0]
    file.node |= at_node
    assert file.load(tmp_path)[0].tolist() == [[[0, 0, 0], [1, 0, 0], [0, 2, height]]]


def skinned(joints):
    """The second joint is bound at y = 1, and bent there. Their parent is moved along x."""
    file, to_joint = File(), np.eye(4)
    to_joint[3, 1] = -1
    file.node |= {"skin": 0, "scale": [7, 7, 7]}
    file.tree["nodes"] += [
        {"translation": [5, 0, 0], "children": [2]},
        {"translation": [0, 1, 0], "rotation": QUARTER_ABOUT_X},
    ]
    file.tree["skins"] = [
        {"joints": [1, 2], "inverseBindMatrices": file.add([np.eye(4), to_joint])}
    ]
    file.attributes["JOINTS_0"] = file.add([joints] * 3, "u1")
    weights = [[255, 0, 0, 0], [204, 51, 0, 0], [0, 255, 0, 0]]
    file.attributes["WEIGHTS_0"] = file.add(weights, "u1", normalized=True)
    return file


def test_a_skin_follows_its_joints_and_not_its_node(tmp_path):
    points, normals = skinned([0, 1, 99, 99]).load(tmp_path)
    assert_close(points, np.array([[[5, 0, 0], [6, 0.2, -0.2], [5, 1, 1]]]), 1e-6)
    assert_close(normals[0, ::2], np.array([[0, 0, 1], [0, -1, 0]]), 1e-6)


def test_a_joint_that_is_not_there_is_named(tmp_path):
    with refused("names a joint that is not among its 2"):
        skinned([0, 2, 0, 0]).load(tmp_path)


def test_each_instance_of_a_node_is_placed(tmp_path):
    file = File()
    attributes = {
        "TRANSLATION": file.add([[3, 0, 0], [0, 0, 0]]),
        "ROTATION": file.add([QUARTER_ABOUT_X, [0, 0, 0, 1]]),
        "SCALE": file.add([[1, 2, 1], [-1, 1, 1]]),
    }
    file.node["extensions"] = {"EXT_mesh_gpu_instancing": {"attributes": attributes}}
    file.node["translation"] = [0, 10, 0]
    points, normals = file.load(tmp_path)
    expected = [[[3, 10, 0], [4, 10, 0], [3, 10, 4]], [[0, 12, 0], [-1, 10, 0], [0, 10, 0]]]
    assert_close(points, np.array(expected), 1e-6)
    assert_close(normals[:, 0], np.array([[0, -1, 0], [0, 0, 1]]), 1e-6)


def test_only_the_scenes_nodes_are_shown(tmp_path):
    file = File()
    file.tree["nodes"].append({"mesh": 0, "translation": [1, 1, 1]})
    assert file.load(tmp_path)[0].tolist() == [POINTS.tolist()]
