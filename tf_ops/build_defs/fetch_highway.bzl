"""Fetches the headers of the pinned Highway, from its release or else from conda-forge."""

load(":conda_forge.bzl", "install_from_conda_forge")

_VERSION = "1.3.0"
_SHA256 = "07b3c1ba2c1096878a85a31a5b9b3757427af963b1141ca904db2f9f4afe0bc2"
_RELEASE = "https://github.com/google/highway/archive/refs/tags/%s.tar.gz" % _VERSION

_BUILD = """
cc_library(
    name = "highway",
    hdrs = glob(["include/hwy/**/*.h"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
)
"""

def _from_release(ctx):
    return ctx.download_and_extract(
        _RELEASE,
        output = "include",
        sha256 = _SHA256,
        stripPrefix = "highway-" + _VERSION,
        allow_fail = True,
    ).success

def _from_conda_forge(ctx):
    if not install_from_conda_forge(ctx, ["libhwy=" + _VERSION], "env"):
        return False
    ctx.delete("include")  # The failed download leaves it, empty.
    ctx.symlink("env/include", "include")
    return True

def _fetch_highway(ctx):
    if not _from_release(ctx) and not _from_conda_forge(ctx):
        fail("Highway %s cannot be downloaded. The build needs access to %s, " % (_VERSION, _RELEASE) +
             "or micromamba or conda with access to conda-forge.")
    ctx.delete("include/BUILD")  # Highway's own would make that folder a package.
    ctx.file("BUILD", _BUILD)

fetch_highway = repository_rule(implementation = _fetch_highway)
