"""Loading the library, and what it finds around it."""

import platform

import pytest

from diffops._library import BUILT_FOR
from diffops._releases import SUPPORTED
from tests.support import run_python

pytestmark = pytest.mark.slow


def import_error(prelude):
    result = run_python("-c", f"{prelude}\nimport diffops", check=False)
    assert result.returncode == 1
    return result.stderr.splitlines()[-1]


def test_missing_tensorflow_names_the_extras():
    message = import_error("import sys; sys.modules['tensorflow'] = None")
    assert message.startswith("ImportError: diffops needs TensorFlow") and "[cpu]" in message


@pytest.mark.parametrize("version", ["2.19.1", "2.99.0"])
def test_an_unsupported_release_names_those_to_install(version):
    message = import_error(f"import tensorflow as tf; tf.__version__ = '{version}'")
    assert f"TensorFlow {version} is installed" in message and "2.20 to 2.22" in message


def test_another_supported_release_asks_for_a_new_build():
    if not (missing := sorted({*SUPPORTED} - {*BUILT_FOR})):
        pytest.skip("the release wheel serves them all")
    other = f"{missing[0]}.0"
    message = import_error(f"import tensorflow as tf; tf.__version__ = '{other}'")
    assert f"TensorFlow {other} is installed" in message and "--force-reinstall" in message


def test_xla_works_when_imported_after_other_ops_and_needs_no_opengl(device):
    code = f"""
import tensorflow as tf
tf.function(tf.exp, jit_compile=True)(tf.ones(3) + 1)
import diffops
with tf.device("{device}"):
    draw = tf.function(diffops.rasterise, jit_compile=True)
    vertices = tf.constant([[-9.0, -9, 0, 1], [9, -9, 0, 1], [0, 9, 0, 1]])
    pixels = draw(tf.zeros([2, 2, 1]), vertices, tf.ones([3, 1]), tf.constant([[0, 1, 2]]))
libraries = open("/proc/self/maps").read()
print(pixels.numpy().sum(), "libGL" in libraries or "libEGL" in libraries)
"""
    assert run_python("-c", code).stdout.split() == ["4.0", "False"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other processors have one target")
@pytest.mark.longest
@pytest.mark.parametrize("target", ["avx2", "baseline"])
def test_narrower_cpu_targets_pass_the_op_tests(target, request):
    if request.config.getoption("device") == "gpu":
        pytest.skip("concerns the CPU")
    selection = "not graph and not xla and not finite_differences and not supersampled"
    selection += " and not cameras and not higher_order"
    selection += " and not large_work and not share_rows and not stage_at_once"  # Sized for GPUs.
    result = run_python(
        *("-m", "pytest", "-q", "--device=cpu", "tests/ops", "tests/render"),
        *("-k", selection, "-m", "not slow"),
        DIFFOPS_CPU_TARGET=target,
    )
    assert " passed" in result.stdout


def test_cpu_results_do_not_depend_on_the_thread_count():
    code = """
import hashlib, sys, numpy as np, tensorflow as tf, diffops
from tests import scenes, support
tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[1]))
scene = scenes.dress(np.random.default_rng(0), *scenes.blob(9), 200, 200, dtype=np.float32)
with tf.device("cpu"):
    run = support.Runner("cpu", "eager")
    results = list(run.with_gradients(diffops.rasterise, *scene, grad=scene[0]))
    steps = np.repeat(scene[0][..., :2, None] / 20, 2, -1)
    results += run.with_gradients(
        lambda image, uv: diffops.render.texture(image, uv, uv_derivatives=steps, filter="mipmap"),
        *(scene[0][0, :, :150], scene[0][..., 1:]),
        grad=scene[0],
    )
    sequences = np.random.default_rng(0).random((300, 130, 32), np.float32)
    kernel = sequences[:30, :32] + 1
    results += run.with_gradients(diffops.conv1d, sequences, kernel, grad=sequences[:, :101])
print(hashlib.sha256(b"".join(x.tobytes() for x in results)).hexdigest())
"""
    assert run_python("-c", code, 1).stdout == run_python("-c", code, 11).stdout != ""


def test_threads_that_divide_one_head_give_the_sampling_gradients_of_one_thread():
    """Of 5 or 7 threads on three heads, some are idle from the start, and take over points."""
    code = """
import hashlib, sys, numpy as np, tensorflow as tf, diffops
from tests import support
tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[1]))
rng, run, results = np.random.default_rng(0), support.Runner("cpu", "eager"), []
shapes = np.array([(61, 67), (0, 3), (9, 5), (1, 2)])
cases = (4134, 1, "bilinear"), (4134, 3, "bilinear"), (3001, 1, "discrete")
for dtype in np.float16, np.float32, np.float64:
    def draw(*shape):
        return rng.uniform(-0.2, 1.2, shape).astype(dtype)
    with tf.device("cpu"):
        for queries, heads, sampling in cases:
            points = 1, queries, heads, 4, 5
            results += run.with_gradients(
                lambda value, *x: diffops.deformable_attention(
                    value, shapes, *x, softmax=True, sampling=sampling
                ),
                *(draw(1, 4134, heads, 19), draw(*points, 2), draw(*points)),
                grad=draw(1, queries, 19 * heads),
            )
        results += run.with_gradients(
            diffops.deformable_conv2d,
            *(draw(1, 83, 71, 19), 9 * draw(1, 83, 71, 1, 9, 2) - 4, draw(1, 83, 71, 1, 9)),
            grad=draw(1, 83, 71, 19),
            kernel_size=3,
        )
print(hashlib.sha256(b"".join(x.tobytes() for x in results)).hexdigest())
"""
    one, five, seven = (run_python("-c", code, threads).stdout for threads in (1, 5, 7))
    assert one == five == seven != ""


def test_threads_that_share_a_tile_give_the_products_of_one_thread():
    """The last of three large tiles is shared, with one round of the depth and with several."""
    code = """
import hashlib, sys, numpy as np, tensorflow as tf, diffops
from tests import support
tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[1]))
rng, run, results = np.random.default_rng(0), support.Runner("cpu", "eager"), []
with tf.device("cpu"):
    for rows, depth, outputs in (571, 203, 1501), (571, 1499, 701), (1501, 571, 509):
        shapes = (rows, depth), (depth, outputs), (outputs,), (rows, outputs)
        for dtype in np.float16, np.float32:
            *inputs, grad = (rng.uniform(-1, 1, shape).astype(dtype) for shape in shapes)
            results += run.with_gradients(diffops.inner_product, *inputs, grad=grad)
        inputs = (rng.integers(-128, 128, shape, np.int8) for shape in shapes[:2])
        results += [diffops.quantized_inner_product(*inputs, input_scale=1, kernel_scale=1).numpy()]
print(hashlib.sha256(b"".join(x.tobytes() for x in results)).hexdigest())
"""
    one, two, five = (run_python("-c", code, threads).stdout for threads in (1, 2, 5))
    assert one == two == five != ""
