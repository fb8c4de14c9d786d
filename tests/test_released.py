"""What earlier releases wrote still loads and matches. scripts/write_released.py adds to it."""

import copy

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import diffops
from scripts.write_released import (
    RELEASED,
    add_schemas,
    make_inputs,
    make_model,
    read_schemas,
    registered_schemas,
)
from tests.support import TOLERANCES, assert_close

SCHEMAS = read_schemas(RELEASED / "schemas")
VERSIONS = sorted(path.parent.name for path in RELEASED.glob("*/values.npz"))


def stored(version, prefix):
    with np.load(RELEASED / version / "values.npz") as data:
        return {n.removeprefix(prefix): data[n] for n in data if n.startswith(prefix)}


def assert_matches(function, version, label):
    inputs = tf.nest.map_structure(tf.constant, stored(version, "input."))
    expected = {kind: stored(version, f"{label}.{kind}.") for kind in ("output", "gradient")}
    watched = {name: inputs[name] for name in expected["gradient"]}
    with tf.GradientTape() as tape:
        tape.watch(watched)
        outputs = function(inputs)
    cotangents = tf.nest.map_structure(tf.constant, stored(version, f"{label}.cotangent."))
    found = {"output": outputs, "gradient": tape.gradient(outputs, watched, cotangents)}
    for kind, arrays in expected.items():
        assert arrays and found[kind].keys() == arrays.keys()
        for name, array in arrays.items():
            assert np.abs(array).max() > 0.01
            assert_close(found[kind][name].numpy(), array, TOLERANCES["float32"])


def breaks(old, new):
    """Lists why a graph that was written for the schema `old` might not run on `new`."""
    found = [n for n in ("input_arg", "output_arg") if getattr(old, n) != getattr(new, n)]
    added = {attr.name: attr for attr in new.attr}
    for was in old.attr:
        now = added.pop(was.name, None)
        if now is None or now.type != was.type:
            found.append(f"{was.name} is gone or has another type")
            continue
        if was.HasField("default_value") and now.default_value != was.default_value:
            found.append(f"{was.name} has another default")
        allowed = [{*x.allowed_values.list.type, *x.allowed_values.list.s} for x in (was, now)]
        if allowed[1] and not (allowed[0] and allowed[0] <= allowed[1]):
            found.append(f"{was.name} allows fewer values")
        if now.has_minimum and not (was.has_minimum and now.minimum <= was.minimum):
            found.append(f"{was.name} has a higher minimum")
    return found + [
        f"{n} needs a default" for n, x in added.items() if not x.HasField("default_value")
    ]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("label", ["serve", "render"])
def test_saved_model_matches(device, version, label):
    loaded = tf.saved_model.load(RELEASED / version / "saved_model")
    assert_matches(getattr(loaded, label), version, label)


@pytest.mark.parametrize("version", VERSIONS)
def test_keras_file_matches(device, version):
    assert_matches(keras.saving.load_model(RELEASED / version / "model.keras"), version, "serve")


def test_a_releases_models_hold_every_layer(rng):
    config = make_model(make_inputs(rng), rng).to_json()
    assert all(f'"diffops>{name}"' in config for name in diffops.layers.__all__)
    assert "dev" in diffops.__version__ or diffops.__version__ in VERSIONS


@pytest.mark.parametrize("version", VERSIONS)
def test_the_saved_models_hold_our_own_ops(version):
    saved = SavedModel.FromString((RELEASED / version / "saved_model/saved_model.pb").read_bytes())
    used = {op.name for op in saved.meta_graphs[0].meta_info_def.stripped_op_list.op}
    names = "Rasterise Antialias DeformableAttention DeformableConv2D Conv1D InnerProduct"
    names += " QuantizedInnerProduct Fragments Interpolate Shade Texture"
    assert used >= {f"Diffops>{name}" for name in names.split()}


@pytest.mark.parametrize("name", SCHEMAS)
def test_schema_is_still_served(name):
    assert breaks(SCHEMAS[name], registered_schemas()[name]) == []


def test_every_op_has_a_stored_schema():
    assert registered_schemas().keys() == SCHEMAS.keys(), "Run scripts/write_released.py."


def attribute(op, name):
    return next(attr for attr in op.attr if attr.name == name)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda op: op.attr.add(name="new", type="int", default_value={"i": 0}), []),
        (lambda op: attribute(op, "T").allowed_values.list.type.append(3), []),
        (lambda op: op.attr.add(name="new", type="int"), ["new needs a default"]),
        (lambda op: op.input_arg.pop(), ["input_arg"]),
        (lambda op: op.output_arg.add(name="more"), ["output_arg"]),
        (lambda op: op.attr.remove(attribute(op, "T")), ["T is gone or has another type"]),
        (lambda op: attribute(op, "T").allowed_values.list.type.pop(), ["T allows fewer values"]),
        (
            lambda op: setattr(attribute(op, "softmax").default_value, "b", True),
            ["softmax has another default"],
        ),
    ],
)
def test_which_changes_break_a_schema(change, expected):
    old = SCHEMAS["Diffops>DeformableAttention"]
    new = copy.deepcopy(old)
    change(new)
    assert breaks(old, new) == expected


def test_the_script_adds_schemas_and_keeps_those_it_finds(tmp_path):
    path, text = tmp_path / "Rasterise.pbtxt", 'name: "Rasterise"\n'
    path.write_text(text)
    assert set(add_schemas(tmp_path)) == registered_schemas().keys() - {"Rasterise"}
    assert add_schemas(tmp_path) == [] and path.read_text() == text
