"""Finds nvcc and chooses the GPU architectures to build for."""

load(":conda_forge.bzl", "install_from_conda_forge")
load(":fetch_nvcc.bzl", "suitable_nvcc")

_OLDEST = 75

_BUILD = """
cc_library(
    name = "runtime",
    srcs = ["libcudart_static.a"],
    hdrs = glob(["include/**"]),
    includes = ["include"],
    linkopts = ["-ldl", "-lpthread", "-lrt"],
    visibility = ["//visibility:public"],
)
"""

_BUILD_WITHOUT_CUDA = """
cc_library(name = "runtime", visibility = ["//visibility:public"])
"""

def _known_archs(ctx, nvcc):
    names = ctx.execute([nvcc, "--list-gpu-arch"]).stdout.splitlines()
    numbers = [name.removeprefix("compute_") for name in names]
    return sorted([int(n) for n in numbers if n.isdigit() and int(n) >= _OLDEST])

def _ask_gpus(ctx, field):
    """Returns the field of each GPU, as the numbers between its dots."""
    smi = ctx.which("nvidia-smi")
    listed = smi and ctx.execute([smi, "--query-gpu=" + field, "--format=csv,noheader"])
    lines = listed.stdout.splitlines() if listed and not listed.return_code else []
    parts = [line.strip().split(".") for line in lines]
    return [[int(n) for n in numbers] for numbers in parts if all([n.isdigit() for n in numbers])]

def _present_archs(ctx):
    archs = [10 * major + minor for major, minor in _ask_gpus(ctx, "compute_cap")]
    return sorted({n: None for n in archs if n >= _OLDEST})

def _name(arch):
    # Hopper's fastest matrix instructions are in sm_90a alone.
    return "90a" if arch == 90 else str(arch)

def _choose_archs(ctx, nvcc, asked, present):
    """Returns the architectures, oldest first."""
    known = _known_archs(ctx, nvcc)
    if asked == "all":
        # Code for X.0 runs on every X.y.
        return [_name(n) for n in known if n == _OLDEST or n % 10 == 0]
    if asked:
        for arch in asked.split(","):
            if arch.rstrip("af") not in [str(n) for n in known]:
                fail("DIFFOPS_CUDA_ARCHS must be all, none, or a list from %s, got %s." %
                     (known, asked))
        return sorted(asked.split(","), key = lambda arch: int(arch.rstrip("af")))

    # A GPU newer than nvcc compiles the embedded PTX.
    return {_name(max([k for k in known if k <= n])): None for n in present}.keys()

def _link_toolkit(ctx, nvcc):
    # nvcc may be a wrapper, so it is asked where it lives.
    steps = ctx.execute([nvcc, "--dryrun", "-c", "empty.cu"]).stderr.splitlines()
    tops = [line.removeprefix("#$ TOP=") for line in steps if line.startswith("#$ TOP=")]
    for top in tops + ["/usr"]:
        for root in [top + "/targets/x86_64-linux", top + "/targets/sbsa-linux", top]:
            for folder in ["lib", "lib64", "lib/x86_64-linux-gnu"]:
                runtime = ctx.path("%s/%s/libcudart_static.a" % (root, folder))
                if runtime.exists:
                    ctx.symlink(runtime, "libcudart_static.a")
                    ctx.symlink(root + "/include", "include")
                    return
    fail("Found %s, but no libcudart_static.a beside it." % nvcc)

def _cublas_flags(ctx):
    """Returns what nvcc needs to find cuBLASLt's header, which a compiler alone comes without."""
    if ctx.path("include/cublasLt.h").exists:
        return []
    if not install_from_conda_forge(ctx, ["libcublas-dev=12.9"], "cublas"):
        fail("The CUDA toolkit has no cublasLt.h. Install its libcublas-dev package, or micromamba " +
             "or conda so that the build can take that from conda-forge.")
    return ["-isystem=%s/include" % ctx.path("cublas/targets").readdir()[0]]

def _find_cuda(ctx):
    asked, present = ctx.getenv("DIFFOPS_CUDA_ARCHS", "").replace(" ", ""), _present_archs(ctx)
    nvcc, archs, flags = None, [], []
    if asked == "none" or not (asked or present):
        reason = "DIFFOPS_CUDA_ARCHS is none" if asked else "no GPU of sm_%d or later is present" % _OLDEST
        print("diffops: building for the CPU only, as %s." % reason)  # buildifier: disable=print
    else:
        drivers = _ask_gpus(ctx, "driver_version")
        nvcc = suitable_nvcc(ctx, drivers[0][0] if drivers else None)
        archs = _choose_archs(ctx, nvcc, asked, present)
        _link_toolkit(ctx, nvcc)
        flags = _cublas_flags(ctx)
    ctx.file("BUILD", _BUILD if archs else _BUILD_WITHOUT_CUDA)
    ctx.file("config.bzl", "CUDA_ARCHS = %r\nNVCC = %r\nCUBLAS_FLAGS = %r\nASSEMBLE_FOR = %r\n" %
                           (archs, nvcc, flags, ctx.getenv("DIFFOPS_ASSEMBLE_FOR")))

find_cuda = repository_rule(implementation = _find_cuda, local = True)
