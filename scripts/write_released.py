"""Writes what later releases must still load and match, into tests/data/released.

It only adds: the schemas of ops that are not in schemas/ yet, and the models of a release that has
no folder yet. Run it after adding an op, and for a release. Write a release's models with the
oldest Keras that it supports, since Keras does not load the files of its later versions.
"""

import argparse
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.framework.op_def_pb2 import OpDef
from tensorflow.python.framework import op_def_registry

import diffops
from diffops import layers, render
from diffops._descriptions import OP_NAMES

RELEASED = Path(__file__).resolve().parent.parent / "tests/data/released"


def registered_schemas() -> dict[str, OpDef]:
    return {name: op_def_registry.get(name) for name in OP_NAMES}


def read_schemas(folder: Path) -> dict[str, OpDef]:
    ops = (text_format.Parse(path.read_text(), OpDef()) for path in sorted(folder.glob("*.pbtxt")))
    return {op.name: op for op in ops}


def add_schemas(folder: Path) -> list[str]:
    """Writes a file for each op that has none, and returns their names."""
    known = read_schemas(folder)
    new = [op for name, op in sorted(registered_schemas().items()) if name not in known]
    folder.mkdir(parents=True, exist_ok=True)
    for op in new:
        text = text_format.MessageToString(op, use_short_repeated_primitives=True)
        (folder / f"{op.name.replace('>', '.')}.pbtxt").write_text(text)
    return [op.name for op in new]


def make_inputs(rng: np.random.Generator) -> dict[str, np.ndarray]:
    def uniform(*shape: int) -> np.ndarray:
        return rng.random(shape, np.float32)

    corners = np.array([[-1, -1, -0.3, 1], [0.8, -0.7, 0, 1], [0, 0.8, 0.3, 1]], np.float32)
    return {
        "background": uniform(2, 6, 8, 4),
        "vertices": np.concatenate([corners, corners[:, [1, 0, 2, 3]]]) + 0.2 * uniform(2, 6, 4),
        "colors": uniform(2, 6, 4),
        "faces": np.tile(np.arange(6, dtype=np.int32).reshape(2, 3), (2, 1, 1)),
        "signal": uniform(2, 5, 4) - 0.5,
        "references": uniform(2, 3, 2),
    }


@keras.saving.register_keras_serializable(package="released")
def depths(found: render.Fragments) -> tf.Tensor:
    return found.depth


def make_model(arrays: dict[str, np.ndarray], rng: np.random.Generator) -> keras.Model:
    inputs = {n: keras.Input(x.shape[1:], dtype=x.dtype.name, name=n) for n, x in arrays.items()}
    scene = [inputs[name] for name in ("background", "vertices", "colors", "faces")]
    sharp, smooth = layers.Rasterise()(scene), layers.Rasterise(antialias=True)(scene)
    deformed = layers.DCNv3(2)(layers.DCNv2(4, padding="same")(sharp))
    maps = [deformed, layers.DCNv4(groups=2, strides=2)(smooth)]
    cameras = [keras.ops.eye(4) + 0.1 * inputs["signal"][:, i : i + 4] for i in range(2)]
    mesh = render.Mesh(arrays["vertices"][0, :, :3], arrays["faces"][0])
    query = layers.Conv1D(4, 3, activation="gelu")(inputs["signal"])
    query = layers.DepthwiseConv1D(2, padding="causal", masking=True)(query)
    query = layers.Conv1DTranspose(4, 2)(layers.SeparableConv1D(4, 2)(query))
    seen = layers.DeformableAttention(2, 2, 2)(query, maps, inputs["references"])
    # It reads an input, so that no device's rounding can tip a value into the next int8 step.
    quantized = layers.InnerProduct(3)
    outputs = {
        "sharp": sharp,
        "smooth": smooth,
        "shaded": layers.Shade(depths, 6, 8, antialias=True)([scene[1], scene[3]]),
        "drawn": layers.Draw(mesh, 6, 8)(cameras),
        "float": layers.InnerProduct(3, activation="tanh")(seen),
        "int8": keras.ops.stop_gradient(quantized(inputs["signal"])),
    }
    model = keras.Model(inputs, outputs, name="every_layer")
    for weight in model.trainable_weights:
        weight.assign(0.4 * rng.standard_normal(weight.shape))
    quantized.quantize("int8")
    return model


def draw(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Textures the mesh with the background, and takes its colours for coordinates."""

    def shader(found: render.Fragments) -> tf.Tensor:
        uv, slopes = render.interpolate(
            inputs["colors"][..., :2], inputs["faces"], found, derivatives=True
        )
        return render.texture(inputs["background"], uv, uv_derivatives=slopes, filter="mipmap")

    return {"image": render.shade(shader, inputs["vertices"], inputs["faces"], 6, 8)}


def write_models(folder: Path) -> None:
    """`values.npz` has `input.*`, and `output.*`, `cotangent.*` and `gradient.*` by function."""
    rng = np.random.default_rng(0)
    arrays = make_inputs(rng)
    model = make_model(arrays, rng)
    values = {f"input.{name}": x for name, x in arrays.items()}
    archive = keras.export.ExportArchive()
    archive.track(model)
    for label, function in {"serve": lambda inputs: model(inputs), "render": draw}.items():
        # Known sizes keep the graph small.
        specs = {n: tf.TensorSpec(x.shape, x.dtype, n) for n, x in arrays.items()}
        archive.add_endpoint(label, function, [specs])
        inputs = {name: tf.constant(x) for name, x in arrays.items()}
        floats = {name: x for name, x in inputs.items() if x.dtype.is_floating}
        with tf.GradientTape() as tape:
            tape.watch(floats)
            outputs = function(inputs)
        cotangents = {n: tf.constant(rng.random(x.shape, np.float32)) for n, x in outputs.items()}
        gradients = tape.gradient(outputs, floats, cotangents)
        for kind, found in {
            "output": outputs,
            "cotangent": cotangents,
            "gradient": gradients,
        }.items():
            values |= {f"{label}.{kind}.{n}": x.numpy() for n, x in found.items() if x is not None}
    archive.write_out(str(folder / "saved_model"), verbose=False)
    model.save(folder / "model.keras")
    np.savez_compressed(folder / "values.npz", allow_pickle=False, **values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=RELEASED)
    folder = parser.parse_args().folder
    print("Added schemas:", ", ".join(add_schemas(folder / "schemas")) or "none")
    if "dev" not in diffops.__version__ and not (folder / diffops.__version__).exists():
        with tf.device("/cpu:0"):
            write_models(folder / diffops.__version__)
        print("Added the models of", diffops.__version__)


if __name__ == "__main__":
    main()
