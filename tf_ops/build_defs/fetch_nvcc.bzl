"""Finds an nvcc that suits the driver, and fetches one if the machine has none."""

load(":conda_forge.bzl", "install_from_conda_forge")

# cuda::ptx has the TMA instructions from this release on.
_OLDEST = (12, 5)
_FIRST_DRIVER_OF_13 = 580

# CUDA 12 has no compiler on PyPI.
_WHEELS_OF_13 = [
    "nvidia-%s==13.0.*" % name
    for name in ["cuda-nvcc", "cuda-crt", "cuda-runtime", "cuda-cccl", "nvvm", "cublas"]
]

def _release_of(ctx, nvcc):
    words = ctx.execute([nvcc, "--version"]).stdout.partition("release ")[2].partition(",")[0]
    return tuple([int(part) for part in words.split(".") if part.isdigit()])

def _from_conda_forge(ctx, release):
    packages = ["cuda-%s=%s" % (name, release) for name in ["nvcc-tools", "nvcc-impl", "cudart-static"]]
    folder = "cuda-" + release  # Cached objects know their compiler only by its path.
    return install_from_conda_forge(ctx, packages, folder, dependencies = True) and folder + "/bin/nvcc"

def _from_pypi(ctx):
    python = ctx.getenv("DIFFOPS_PYTHON", "python3")
    command = [python, "-m", "pip", "install", "-q", "--no-deps", "--target", ctx.path("wheels")]
    return not ctx.execute(command + _WHEELS_OF_13, timeout = 3600).return_code and "wheels/nvidia/cu13/bin/nvcc"

def suitable_nvcc(ctx, driver):
    """Returns the path of nvcc, and fails if there is none to be had.

    Args:
      ctx: The repository rule's context.
      driver: The major version of the NVIDIA driver, or None if the machine has no GPU.

    Returns:
      The machine's own, unless that is too old for diffops or too new for the driver.
    """
    newest = 12 if driver and driver < _FIRST_DRIVER_OF_13 else 13
    home = ctx.getenv("CUDA_HOME")
    for path in [home + "/bin/nvcc"] if home else [ctx.which("nvcc"), "/usr/local/cuda/bin/nvcc"]:
        release = _release_of(ctx, path) if path and ctx.path(path).exists else ()
        if release >= _OLDEST and (release[0] <= newest or not driver):
            return str(path)
    fetched = _from_conda_forge(ctx, "13.0" if newest == 13 else "12.9") or (newest == 13 and _from_pypi(ctx))
    if not fetched:
        limit = ", and this driver cannot run CUDA 13" if newest == 12 else ""
        fail("The GPU kernels need nvcc %d.%d or later%s. " % (_OLDEST + (limit,)) +
             "None was found, or could be fetched. Install it and set CUDA_HOME, or install micromamba so that the build can take " +
             "it from conda-forge. For a build without GPU kernels, set DIFFOPS_CUDA_ARCHS=none.")
    return str(ctx.path(fetched))
