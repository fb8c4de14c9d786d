"""The matrix of devices and modes that tests run on."""

import os

os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

import hypothesis
import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.config import disable_op_determinism

from tests import real_meshes
from tests.reference import opengl as opengl_module
from tests.support import Runner, has_tensor_cores

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")
tf.config.experimental.enable_tensor_float_32_execution(False)


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=["cpu", "gpu"],
        help="test on this device alone, and fail if it is missing (default: all present)",
    )
    parser.addoption("--huge", action="store_true", help="also run tests that need 60 GB")
    parser.addoption("--require-hub", action="store_true", help="fail, not skip, without keras-hub")
    parser.addoption("--require-opengl", action="store_true", help="fail, not skip, without OpenGL")
    parser.addoption(
        "--require-meshes", action="store_true", help="fail, not skip, without assimp-testmodels"
    )


def pytest_configure(config):
    if config.getoption("device") == "gpu" and not tf.config.list_physical_devices("GPU"):
        raise pytest.UsageError("--device=gpu was given, but TensorFlow finds no GPU.")


def pytest_collection_modifyitems(items):
    """Workers start with equal runs of the tests, so this gives the longest to different ones."""
    longest = [x for x in items if x.get_closest_marker("longest")]
    items[:] = [x for x in items if not x.get_closest_marker("longest")]
    for i, item in enumerate(longest):
        items.insert((4 * i + 1) * len(items) // (4 * len(longest)), item)


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("device")
        present = ["cpu", "gpu"] if tf.config.list_physical_devices("GPU") else ["cpu"]
        metafunc.parametrize("device", [chosen] if chosen else present, indirect=True)


@pytest.fixture
def device(request):
    """The device's name. The test runs in its scope."""
    with tf.device(f"/{request.param}:0"):
        yield request.param


@pytest.fixture(params=["eager", "graph", "xla"])
def run(request, device):
    return Runner(device, request.param)


@pytest.fixture
def eager(device):
    """For what is the kernels' own business, and the same in every mode."""
    return Runner(device, "eager")


@pytest.fixture
def rng():
    keras.utils.set_random_seed(0)
    return np.random.default_rng(0)


@pytest.fixture
def determinism():
    tf.config.experimental.enable_op_determinism()
    yield
    disable_op_determinism()


@pytest.fixture
def tf32():
    """As TensorFlow has it by default. Other tests turn it off, to find smaller errors."""
    tf.config.experimental.enable_tensor_float_32_execution(True)
    yield
    tf.config.experimental.enable_tensor_float_32_execution(False)


@pytest.fixture
def tensor_cores(device):
    """Skips on a GPU without them. A CPU goes on."""
    if device == "gpu" and not has_tensor_cores(device):
        pytest.skip("the card or the build is older than sm_80")


@pytest.fixture(params=["mixed_float16", "mixed_bfloat16"])
def mixed_precision(request):
    keras.config.set_dtype_policy(request.param)
    yield request.param.removeprefix("mixed_")
    keras.config.set_dtype_policy("float32")


@pytest.fixture(scope="session")
def assimp_models(request):
    if not real_meshes.FOLDER.is_dir() and not request.config.getoption("require_meshes"):
        pytest.skip("Debian's assimp-testmodels is not installed")
    return real_meshes.FOLDER


@pytest.fixture(scope="session", params=real_meshes.FILES)
def real_mesh(request, assimp_models):
    """Its points, in a ball that the tests' cameras see whole, and its faces."""
    return real_meshes.load(request.param)


@pytest.fixture(scope="session")
def opengl(request):
    try:
        opengl_module.connect()
    except Exception as error:
        if request.config.getoption("require_opengl"):
            raise
        pytest.skip(f"no OpenGL: {error}")
    return opengl_module
