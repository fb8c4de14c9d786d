"""The private names of TensorFlow and Keras: that they still hold, and that two modules have all.

Only the tests of behaviour import diffops, so that the others run when a moved name prevents that.
"""

import ast
import importlib
import io
import pkgutil
from pathlib import Path

import keras
import pytest
import tensorflow as tf

PACKAGE = Path(__file__).resolve().parent.parent / "python/diffops"
PFOR = "tensorflow.python.ops.parallel_for.pfor"
FUNCTION_CONTEXT = "tensorflow.python.eager.polymorphic_function.function_context"
# As `module:attributes`, by the module of diffops that uses them.
NAMES = {
    "_tensorflow.py": [
        "tensorflow:__internal__.get_enclosing_xla_context",
        "tensorflow:__internal__.nest.flatten_up_to",
        "tensorflow.python.eager.record:could_possibly_record",
        "tensorflow.python.eager.record:should_record_backprop",
        f"{FUNCTION_CONTEXT}:make_function_context",
        f"{PFOR}:ConversionNotImplementedError",
        f"{PFOR}:RegisterPFor",
        f"{PFOR}:WrappedTensor.t",
        f"{PFOR}:WrappedTensor.is_stacked",
        f"{PFOR}:PFor.loop_len_vector",
        f"{PFOR}:_create_op",
        f"{PFOR}:wrap",
        f"{__name__}:op_of_a_tape().skip_input_indices",
    ],
    "_keras.py": [
        "keras.src.models.functional:Functional._run_through_graph",
        "keras:Layer._flatten_layers",
        "keras:Layer.build._is_default",
        "keras:Layer()._inbound_nodes",
        "keras:Layer()._outbound_nodes",
        f"{__name__}:built_dense()._kernel",
        f"{__name__}:weights_store()._h5_entry_path",
        "keras:Layer()._remat_mode",
        "keras:Layer._setattr_hook",
        "keras:Layer()._tracker.lock",
        "keras:Layer()._tracker.locked",
        "keras:Layer()._tracker.unlock",
        "keras:Sequential()._layers",
        "keras:Sequential()._trainable",
        f"{__name__}:keras_variable()._autocast",
    ],
}
PRIVATE_MODULES = "tensorflow.python", "tensorflow.core", "tensorflow.compiler", "keras.src"
PRIVATE_WITHOUT_UNDERSCORE = {"__internal__", "skip_input_indices"}
NAMED_TUPLES = {"_asdict", "_fields", "_make", "_replace"}


def op_of_a_tape():
    """What a tape gives a gradient function in place of a `tf.Operation`."""
    from tensorflow.python.eager.backprop import _MockOp

    return _MockOp((), [], [], "AddV2", [1])


def built_dense():
    layer = keras.layers.Dense(1)
    layer.build((1, 1))
    return layer


def weights_store():
    from keras.src.saving.saving_lib import H5IOStore

    return H5IOStore(io.BytesIO(), mode="w")


def keras_variable():
    return keras.Variable(1.0)


@pytest.mark.parametrize(("user", "name"), [(k, x) for k, names in NAMES.items() for x in names])
def test_the_name_is_still_there(user, name):
    module, path = name.split(":")
    try:
        found = importlib.import_module(module)
        for part in path.split("."):
            found = getattr(found, part.removesuffix("()"))
            found = found() if part.endswith("()") else found
    except (AttributeError, ImportError) as error:
        versions = f"TensorFlow {tf.__version__} with Keras {keras.__version__}"
        pytest.fail(f"{name}, which diffops/{user} uses, has moved in {versions}: {error}", False)


def keras_attributes():
    """The private attributes and methods of the classes that our layers extend."""
    bases = keras.layers.Dense(1), keras.layers.Conv1D(1, 1), keras.Sequential()
    return {name for layer in bases for name in dir(layer) if is_private(name)}


def is_private(name):
    underscored = name.startswith("_") and not name.endswith("__") and name not in NAMED_TUPLES
    return underscored or name in PRIVATE_WITHOUT_UNDERSCORE


def private_names(source):
    """Those that the source imports, reads or writes on other objects, or inherits from Keras."""
    found, inherited = set(), keras_attributes()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import() | ast.ImportFrom():
                module = getattr(node, "module", None)
                for name in (f"{module}.{x.name}" if module else x.name for x in node.names):
                    ours = name.startswith("diffops")
                    hidden = any(map(is_private, name.split("."))) and not ours
                    if hidden or name.startswith(PRIVATE_MODULES):
                        found.add(name)
            case ast.Attribute(value=ast.Name(id="self"), attr=name):
                found |= {name} & inherited
            case ast.Attribute(attr=name) if is_private(name) or name == "__dict__":
                found.add(name)
            case ast.Attribute(value=ast.Name(id="keras" | "tf"), attr="src" | "python" as name):
                found.add(name)
            case ast.Call(
                func=ast.Name(id="getattr" | "hasattr" | "setattr"),
                args=[_, ast.Constant(value=name), *_],
            ) if is_private(name):
                found.add(name)
            case ast.ClassDef(bases=[_, *_], body=body):
                found |= {x.name for x in body if isinstance(x, ast.FunctionDef)} & inherited
    return found


@pytest.mark.parametrize(
    "source",
    [
        "from tensorflow.python.eager import context",
        "from keras import src",
        "import tensorflow._api",
        "keras.src.backend",
        "tf.__internal__.nest",
        "tensor._rank()",
        "tensor.__dict__['ours'] = 1",
        "getattr(op, 'skip_input_indices', None)",
        "self._tracker.lock()",
        "class Ours(keras.layers.Dense):\n    def _flatten_layers(self): ...",
    ],
)
def test_the_search_finds(source):
    assert private_names(source)


def test_no_other_module_uses_a_private_name():
    sources = {str(path.relative_to(PACKAGE)): path.read_text() for path in PACKAGE.rglob("*.py")}
    found = {path: private_names(source) for path, source in sources.items()}
    listed = {user: ".".join(names).replace(":", ".") for user, names in NAMES.items()}
    unlisted = {
        path: [name for name in names if name not in listed.get(path, "")]
        for path, names in found.items()
    }
    assert all(found[user] for user in NAMES)
    assert {path: names for path, names in unlisted.items() if names} == {}


# A name may stay and lose its meaning. These would then cost time or memory, and fail nothing else.


@pytest.fixture
def private():
    return pkgutil.resolve_name("diffops._tensorflow")


def test_a_tape_tells_which_gradients_are_wanted(private, monkeypatch):
    wanted, x = [], tf.ones([1, 1])

    def is_wanted(op, index):
        wanted.append((index, private.is_wanted(op, index)))
        return wanted[-1][1]

    monkeypatch.setattr("diffops.ops.inner_product.gradients.is_wanted", is_wanted)
    with tf.GradientTape() as tape:
        tape.watch(x)
        output = pkgutil.resolve_name("diffops:inner_product")(x, tf.ones([1, 2]))
    tape.gradient(output, x)
    assert {(0, True), (1, False)} <= set(wanted), "skip_input_indices has lost its meaning."


def test_tapes_are_seen(private):
    x, y = tf.ones([1]), tf.ones([2])
    before = private.is_recording()
    with tf.GradientTape() as tape:
        tape.watch(x)
        assert private.is_recording() and not before, "could_possibly_record has lost its meaning."
        watched = private.is_watched([x]), private.is_watched([y])
    assert watched == (True, False), "should_record_backprop has lost its meaning."
