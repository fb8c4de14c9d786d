"""Finds the headers and libraries of an installed TensorFlow."""

_BUILD = """
package(default_visibility = ["//visibility:public"])

cc_library(
    name = "tensorflow",
    srcs = ["libtensorflow_cc.so.2", "libtensorflow_framework.so.2"],
    hdrs = glob(["include/**"]),
    defines = ["EIGEN_MAX_ALIGN_BYTES=64"],
    includes = [
        "include",
        "include/external/farmhash_archive/src",
        "include/external/highwayhash",
    ],
)
"""

def _find_tensorflow(ctx):
    python = ctx.getenv("DIFFOPS_PYTHON", "python3")
    ctx.getenv("PYTHONPATH")  # An isolated pip build names its packages there.
    found = ctx.execute([python, ctx.path(Label(":locate_tensorflow.py"))])
    if not found.stdout:
        fail("%s finds no TensorFlow. Install it, or set DIFFOPS_PYTHON.\n%s" %
             (python, found.stderr))
    root, version = found.stdout.splitlines()
    ctx.watch(root + "/include/tensorflow/core/public/release_version.h")
    for name in ["include", "libtensorflow_cc.so.2", "libtensorflow_framework.so.2"]:
        ctx.symlink(root + "/" + name, name)
    ctx.file("BUILD", _BUILD)
    ctx.file("config.bzl", "TENSORFLOW_VERSION = %r\n" % version)

find_tensorflow = repository_rule(implementation = _find_tensorflow, local = True)
