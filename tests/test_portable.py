"""diffops.portable(): its results, its traces, and the models that it exports."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import diffops
from diffops.ops.activation import ACTIVATIONS, activate
from tests.reference import products, sampling
from tests.support import (
    TOLERANCES,
    Runner,
    assert_all_close,
    assert_close,
    randomise,
    refused,
    run_python,
)

LEVELS = [(3, 5), (0, 2), (2, 3)]
WINDOW = {"strides": (2, 1), "padding": (1, 0), "dilation_rate": (1, 2), "offset_scale": 1.5}


def conv1d(shapes, **options):
    return partial(diffops.conv1d, **options), partial(products.conv1d, **options), shapes


def inner_product(shapes, **options):
    functions = diffops.inner_product, products.inner_product
    return *(partial(function, **options) for function in functions), shapes


def attention(value, weights, levels=LEVELS, **options):
    def bind(function):
        return lambda value, *points, **more: function(value, levels, *points, **options, **more)

    functions = diffops.deformable_attention, sampling.deformable_attention
    return *map(bind, functions), [value, (*weights, 2), weights]


def dcn(images, weights, **options):
    functions = diffops.deformable_conv2d, sampling.deformable_conv2d
    return *(partial(f, **options) for f in functions), [images, (*weights, 2), weights]


# Each is an op, its NumPy model, and the shapes of their arguments.
CASES = {
    "conv1d": conv1d([(2, 9, 3), (3, 3, 4), (4,)], padding="causal", strides=2, activation="gelu"),
    # With AVX-512, oneDNN's own gradient of this one writes outside its memory.
    "one tap": conv1d([(3, 560, 4), (1, 4, 1), (1,)], padding="same", strides=8),
    "grouped": conv1d(
        [(2, 6, 10), (4, 2, 9), (9,)],
        padding="same",
        strides=2,
        dilation_rate=3,
        groups=3,
        data_format="channels_first",
    ),
    "inner_product": inner_product([(2, 3, 4), (4, 5), (5,)], activation="silu"),
    "transposed": inner_product([(2, 3, 4), (5, 3, 4)], transpose_kernel=True),
    "attention": attention((2, 21, 2, 3), (2, 9, 2, 3, 2), softmax=True),
    "discrete": attention(
        (2, 21, 2, 3), (2, 9, 2, 5), points_per_level=[2, 0, 3], sampling="discrete"
    ),
    "dcn": dcn((2, 5, 6, 6), (2, 3, 4, 2, 5), kernel_size=(3, 2), remove_center=True, **WINDOW),
}
EMPTY = {
    "batch": conv1d([(0, 9, 3), (3, 3, 4), (4,)]),
    "width": conv1d([(2, 0, 3), (3, 3, 4), (4,)], padding="causal"),
    "channels": conv1d([(2, 9, 0), (3, 0, 4), (4,)], padding="same"),
    "depth": inner_product([(2, 0), (0, 5), (5,)]),
    "pixels": attention((2, 0, 2, 3), (2, 4, 2, 1, 2), levels=[(0, 3)]),
    "queries": attention((2, 21, 2, 3), (2, 0, 2, 3, 2), softmax=True),
    "columns": dcn((2, 5, 0, 6), (2, 5, 0, 2, 9), kernel_size=3),
}


def draw(rng, shapes, dtype="float64"):
    return [
        rng.uniform(-1, 1.3, shape).astype(tf.as_dtype(dtype).as_numpy_dtype) for shape in shapes
    ]


def assert_matches(run, rng, op, model, arrays):
    [grad] = draw(rng, [op(*arrays).shape], arrays[0].dtype)
    with diffops.portable():
        actual = run.with_gradients(op, *arrays, grad=grad)
    assert all(x.dtype == grad.dtype for x in actual)
    assert_all_close(actual, model(*arrays, grad=grad), TOLERANCES[grad.dtype.name])


def our_ops(graph_def):
    nodes = [*graph_def.node, *(n for f in graph_def.library.function for n in f.node_def)]
    return {node.op for node in nodes if node.op.startswith(("Diffops>", "Rasterise"))}


def traced_ops(function, *arguments):
    return our_ops(function.get_concrete_function(*arguments).graph.as_graph_def())


def saved_ops(folder):
    saved = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    return our_ops(saved.meta_graphs[0].graph_def)


def uses_kernels():
    return bool(traced_ops(tf.function(diffops.inner_product, autograph=False), [1.0], [[1.0]]))


def scope(inside):
    return diffops.portable() if inside else contextlib.nullcontext()


@pytest.mark.parametrize("case", CASES)
def test_results_and_gradients(run, rng, case):
    op, model, shapes = CASES[case]
    assert_matches(run, rng, op, model, draw(rng, shapes))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("case", CASES)
def test_narrow_types(eager, rng, case, dtype):
    op, model, shapes = CASES[case]
    assert_matches(eager, rng, op, model, draw(rng, shapes, dtype))


@pytest.mark.parametrize("padding", ["valid", "same", "causal"])
def test_a_known_kernel_beside_an_unknown_width(device, rng, padding):
    [kernel] = draw(rng, [(3, 2, 4)], "float32")
    options = {"strides": 2, "padding": padding}
    function = tf.function(lambda x: diffops.conv1d(x, kernel, **options), autograph=False)
    with diffops.portable():
        concrete = function.get_concrete_function(tf.TensorSpec([None, None, 2]))
    converter = partial(tf.lite.TFLiteConverter.from_concrete_functions, [concrete], tf.Module())
    for inputs in draw(rng, [(2, 7, 2), (1, 8, 2)], "float32"):
        expected = products.conv1d(inputs, kernel, **options)
        assert_close(concrete(inputs).numpy(), expected, TOLERANCES["float32"])
        assert_close(run_in_tflite(converter(), inputs), expected, TOLERANCES["float32"])


@pytest.mark.parametrize("case", EMPTY)
def test_empty_inputs(run, rng, case):
    op, _, shapes = EMPTY[case]
    arrays = draw(rng, shapes)
    grad = np.ones(op(*arrays).shape)
    expected = Runner(run.device, "eager").with_gradients(op, *arrays, grad=grad)
    with diffops.portable():
        actual = run.with_gradients(op, *arrays, grad=grad)
    assert_all_close(actual, expected, TOLERANCES["float64"])


@pytest.mark.parametrize("padding", ["valid", "same", "causal"])
@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_every_convolution(eager, rng, padding, data_format):
    for strides, dilation, groups in (1, 1, 1), (3, 1, 1), (1, 2, 1), (2, 3, 2), (5, 1, 4):
        op, model, shapes = conv1d(
            [(2, 4, 11) if data_format == "channels_first" else (2, 11, 4), (4, 4 // groups, 8)],
            padding=padding,
            data_format=data_format,
            strides=strides,
            dilation_rate=dilation,
            groups=groups,
        )
        assert_matches(eager, rng, op, model, draw(rng, shapes))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation(eager, rng, activation):
    op, model, shapes = inner_product([(7, 4), (4, 5)], activation=activation)
    assert_matches(eager, rng, op, model, draw(rng, shapes))
    with diffops.portable():
        assert not traced_ops(tf.function(activate, autograph=False), tf.ones(3), activation)


@pytest.mark.parametrize("case", CASES)
def test_unknown_ranks_trace_to_stock_ops(device, rng, case):
    op, _, shapes = CASES[case]
    arrays = draw(rng, shapes)
    signature = [tf.TensorSpec(None, tf.float64)] * len(arrays)
    function = tf.function(lambda *x: op(*x), input_signature=signature, autograph=False)
    expected = function(*arrays).numpy()
    assert traced_ops(function)
    with diffops.portable():
        assert not traced_ops(function)
        assert_close(function(*arrays).numpy(), expected, TOLERANCES["float64"])


@pytest.mark.parametrize("case", ["attention", "discrete", "dcn"])
def test_wild_positions(run, rng, case):
    op, model, shapes = CASES[case]
    arrays = draw(rng, shapes)
    arrays[1].flat[:15:3] = np.nan, np.inf, -np.inf, 1e30, -1e30
    assert_matches(run, rng, op, model, arrays)


def test_a_nan_value_reaches_only_the_queries_that_sample_it(eager, rng):
    op, model, shapes = CASES["attention"]
    arrays = draw(rng, shapes)
    arrays[0][:, 0] = np.nan
    [expected] = model(*arrays)
    assert 0 < np.isnan(expected).mean() < 0.5
    with diffops.portable():
        np.testing.assert_allclose(eager(op, *arrays), expected, atol=1e-11)


@pytest.mark.parametrize("levels", [[(3, 5), (1, 2), (2, 3)], [(-3, -5), (0, 2), (2, 3)]])
def test_wrong_level_sizes_known_only_when_the_graph_runs_give_nan(device, rng, levels):
    value, *points = draw(rng, CASES["attention"][2])
    function = tf.function(diffops.deformable_attention, autograph=False)
    with diffops.portable():
        arrays = [tf.constant(x) for x in (value, *points)]
        with tf.GradientTape() as tape:
            tape.watch(arrays)
            output = function(arrays[0], tf.constant(levels), *arrays[1:])
    to_value, _, to_weights = tape.gradient(output, arrays)
    assert all(np.isnan(x).all() for x in (output, to_value, to_weights))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (conv1d([(2, 9, 6), (3, 3, 4)]), r"`kernel` must have shape .* Cin/groups = 6"),
        (conv1d([(2, 2, 3), (3, 3, 4)]), "must fit the padded input's width of 2"),
        (inner_product([(2, 4), (4, 5), (1,)]), "`bias` must have shape"),
        (attention((2, 21, 2, 3), (1, 9, 2, 3, 2)), "`locations` must have shape .* B = 2"),
        (attention((2, 20, 2, 3), (2, 9, 2, 3, 2)), "must add up to the 20 pixels"),
        (dcn((2, 5, 6, 5), (2, 5, 6, 2, 9), kernel_size=3), "divisible by the 2 groups"),
    ],
)
def test_bad_shapes_are_refused(rng, case, message):
    op, _, shapes = case
    with diffops.portable(), refused(message):
        op(*draw(rng, shapes))


@pytest.mark.parametrize(
    "case",
    [
        conv1d([(2, 9, 6), (3, 3, 4)]),
        inner_product([(2, 4), (4, 5), (1,)]),
        attention((2, 21, 2, 3), (1, 9, 2, 3, 2)),
        dcn((2, 5, 6, 4), (2, 5, 6, 2, 9), kernel_size=3, strides=2),
    ],
)
def test_bad_sizes_are_refused_when_a_graph_runs(device, rng, case):
    op, _, shapes = case
    with diffops.portable(), refused("reshape|biases"):
        Runner(device, "graph")(op, *draw(rng, shapes))


def test_the_scope_nests_and_ends_on_an_exception():
    with pytest.raises(KeyError), diffops.portable():
        with diffops.portable():
            assert not uses_kernels()
        assert not uses_kernels()
        raise KeyError
    assert uses_kernels()


def test_the_scope_belongs_to_its_thread():
    with diffops.portable(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(uses_kernels).result()
        assert not uses_kernels()


def test_the_renderer_raises_at_export(tmp_path):
    scene = (
        tf.ones([1, 2, 2, 1]),
        tf.ones([1, 3, 4]),
        tf.ones([1, 3, 1]),
        tf.constant([[[0, 1, 2]]]),
    )
    inputs = [keras.Input(x.shape[1:], dtype=x.dtype.name) for x in scene]
    model = keras.Model(inputs, diffops.layers.Rasterise()(inputs))
    calls = [
        lambda: diffops.dirt.rasterise_batch(*scene),
        lambda: diffops.render.fragments(scene[1], scene[3], 2, 2),
        lambda: diffops.render.texture(scene[0], tf.ones([1, 2, 2, 2])),
    ]
    with diffops.portable():
        model(list(scene))
        for export in partial(model.export, tmp_path), *map(tf.function, calls):
            with pytest.raises(NotImplementedError, match="has no form in stock TensorFlow ops"):
                export()
    assert not list(tmp_path.iterdir())


either_order = pytest.mark.parametrize("scopes", [(False, True, False), (True, False, True)])


def small_model():
    return keras.Sequential([keras.Input([3]), diffops.layers.InnerProduct(2)])


@either_order
def test_a_function_keeps_a_trace_for_each_side(scopes):
    inner = tf.function(lambda x: diffops.inner_product(x, x), autograph=False)
    outer, x = tf.function(lambda x: inner(x), autograph=False), tf.ones([2, 2])
    for inside in scopes:
        with scope(inside):
            assert outer(x).numpy().tolist() == [[2, 2], [2, 2]]
            assert bool(traced_ops(outer, x)) != inside
    assert outer.experimental_get_tracing_count() == 2


_FIRST_SCOPE = """
import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import function_context
make_key = function_context.make_function_context
import diffops
product, x = tf.function(lambda x: diffops.inner_product(x, x), autograph=False), tf.ones([2, 2])
before = product.get_concrete_function(x)
assert function_context.make_function_context is make_key
with diffops.portable():
    inside = product.get_concrete_function(x)
assert product.get_concrete_function(x) is before
print(*("Diffops" in str(f.graph.as_graph_def()) for f in (before, inside)))
"""


@pytest.mark.slow
def test_tf_function_is_untouched_until_the_first_scope_and_keeps_its_traces():
    assert run_python("-c", _FIRST_SCOPE).stdout.split() == ["True", "False"]


@either_order
@pytest.mark.parametrize("jit_compile", [False, True])
def test_predict_keeps_a_trace_for_each_side(scopes, jit_compile):
    class Witness(keras.layers.Layer):
        """Reports, when its graph runs, whether that graph holds our kernels."""

        def call(self, inputs):
            return 0 * inputs + len(our_ops(tf.compat.v1.get_default_graph().as_graph_def()))

    model = keras.Sequential([keras.Input([3]), diffops.layers.InnerProduct(2), Witness()])
    model.compile(jit_compile=jit_compile)
    for inside in scopes:
        with scope(inside):
            assert model.predict(np.ones([2, 3]), verbose=0).any() != inside


@either_order
@pytest.mark.parametrize("how", ["export", "save_model", "save_module"])
def test_saving_traces_again(tmp_path, scopes, how):
    model, module, x = small_model(), tf.Module(), tf.ones([2, 3])
    module.weights = [weight.value for weight in model.weights]
    module.serve = tf.function(lambda x: model(x), autograph=False)
    save = {
        "export": partial(model.export, verbose=False),
        "save_model": partial(tf.saved_model.save, model),
        "save_module": partial(tf.saved_model.save, module),
    }[how]
    for index, inside in enumerate(scopes):
        with scope(inside):
            module.serve(x)
            model.predict_on_batch(x)
            save(str(tmp_path / str(index)))
        assert bool(saved_ops(tmp_path / str(index))) != inside


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A folder with a model of every layer, and the kernels' output for one input."""
    layers, rng = diffops.layers, np.random.default_rng(0)
    images = keras.Input([4, 6, 8])
    fine = layers.DCNv4(2, dw_kernel_size=3, center_feature_scale=True)(images)
    coarse = layers.DCNv4(2, strides=2, remove_center=True)(fine)
    x = keras.layers.Reshape([24, 8])(images)
    x = layers.Conv1D(8, 3, padding="causal", activation="gelu")(x)
    x = layers.Conv1D(8, 3, 2, "same", dilation_rate=2, groups=2, activation="silu")(x)
    x = layers.Conv1D(5, 1, data_format="channels_first", activation="tanh")(x)
    points, boxes = (layers.InnerProduct(n, activation="sigmoid")(x) for n in (2, 4))
    x = layers.DeformableAttention(2, 2, 2)(x, [fine, coarse], points)
    x += layers.DeformableAttention(2, 2, [1, 3], sampling="discrete")(x, [fine, coarse], boxes)
    model = keras.Model(images, layers.InnerProduct(16, activation="relu")(x))
    randomise(model, rng)
    inputs, folder = np.float32(rng.standard_normal([3, 4, 6, 8])), tmp_path_factory.mktemp("model")
    np.savez(folder / "data.npz", inputs, model.predict_on_batch(inputs))
    with diffops.portable():
        model.export(folder, verbose=False)
    return folder


_WITHOUT_DIFFOPS = """
import sys
sys.modules["diffops"] = None  # Importing it now raises.
import numpy as np, tensorflow as tf
tf.config.experimental.enable_tensor_float_32_execution(False)
model = tf.saved_model.load(".")
np.save("output.npy", model.serve(np.load("data.npz")["arr_0"]))
"""


@pytest.mark.slow
def test_an_export_runs_without_diffops(exported):
    run_python("-c", _WITHOUT_DIFFOPS, cwd=exported)
    expected = np.load(exported / "data.npz")["arr_1"]
    assert_close(np.load(exported / "output.npy"), expected, TOLERANCES["float32"])


def run_in_tflite(converter, *arrays):
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    runner = tf.lite.Interpreter(model_content=converter.convert()).get_signature_runner()
    [output] = runner(**dict(zip(sorted(runner.get_input_details()), arrays, strict=True))).values()
    return output


@pytest.mark.slow
def test_an_export_runs_on_tflites_builtins(exported):
    inputs, expected = np.load(exported / "data.npz").values()
    converter = tf.lite.TFLiteConverter.from_saved_model(str(exported))
    assert_close(run_in_tflite(converter, inputs), expected, TOLERANCES["float32"])


@pytest.mark.parametrize("case", [*CASES, "level_shapes"])
def test_tflite_takes_unknown_sizes(rng, case):
    op, _, shapes = CASES.get(case, CASES["attention"])
    arrays = draw(rng, shapes, "float32")
    if len(shapes[1]) > 3:
        arrays[1].flat[:15:3] = np.nan, np.inf, -np.inf, 1e30, -1e30
    expected = op(*arrays).numpy()
    if case == "level_shapes":
        op = partial(diffops.deformable_attention, softmax=True)
        arrays.insert(1, np.int32(LEVELS))
    specs = [tf.TensorSpec([None] * x.ndim, x.dtype, f"x{i}") for i, x in enumerate(arrays)]
    with diffops.portable():
        function = tf.function(lambda *x: op(*x), autograph=False).get_concrete_function(*specs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
    assert_close(run_in_tflite(converter, *arrays), expected, TOLERANCES["float32"])
