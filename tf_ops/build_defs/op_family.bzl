"""Builds the C++, Highway and CUDA sources of one family of ops."""

load("@cuda//:config.bzl", "CUDA_ARCHS", "NVCC")

COPTS = ["-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Wno-psabi"]

def _nvcc_flags(warp_groups):
    flags = ["-std=c++17", "-O3", "-DNDEBUG", "-I.", "--expt-relaxed-constexpr", "--threads=0"]
    flags += ["-Xcompiler=-fPIC", "-Xfatbin=-compress-all"]
    flags += ["-DDIFFOPS_WARP_GROUPS"] if warp_groups else []

    # sm_90 is assembled from the PTX below, whereas sm_90a takes a compilation of its own.
    for arch in {arch if warp_groups else arch.rstrip("af"): None for arch in CUDA_ARCHS}:
        flags.append("-gencode=arch=compute_{0},code=sm_{0}".format(arch))

    # PTX, for GPUs newer than any that was named.
    return flags + ["-gencode=arch=compute_{0},code=compute_{0}".format(CUDA_ARCHS[-1].rstrip("af"))]

def op_family(name, fused_multiply_add = True, families = [], warp_groups = []):
    """Makes one library of every source in the calling package.

    Args:
      name: The library's name.
      fused_multiply_add: Whether compilers may fuse `a * b + c` unasked.
      families: The names of other families whose kernels these call.
      warp_groups: The CUDA sources that include core/warp_groups.cuh.
    """
    headers = native.glob(["*.h", "*.cuh"], exclude = ["*-inl.h"])
    native.filegroup(name = "headers", srcs = headers, visibility = ["//tf_ops:__subpackages__"])
    deps = ["//tf_ops/" + family for family in ["core"] + families]
    objects = []
    for source in native.glob(["*.cu"]) if CUDA_ARCHS else []:
        flags = _nvcc_flags(source in warp_groups)
        flags += [] if fused_multiply_add else ["--fmad=false"]
        objects.append(source + ".pic.o")
        native.genrule(
            name = source.replace(".", "_"),
            srcs = [source] + headers + [dep + ":headers" for dep in deps],
            outs = objects[-1:],
            cmd = "'%s' %s -c $(location %s) -o $@" % (NVCC, " ".join(flags), source),
            message = "Compiling CUDA",
        )
    common = {
        "copts": COPTS + ["-O3", "-ffp-contract=" + ("fast" if fused_multiply_add else "off")],
        "linkstatic": True,
        "visibility": ["//tf_ops:__subpackages__"],
    }

    # These are the same with and without CUDA, so both builds share their cached objects.
    native.cc_library(
        name = "without_cuda",
        srcs = native.glob(["*.cc"], exclude = ["*ops.cc"]),
        hdrs = native.glob(["*.h"]),
        # Highway includes a source again for each instruction set.
        textual_hdrs = native.glob(["*_cpu.cc"]),
        deps = [dep + ":without_cuda" for dep in deps],
        **common
    )
    native.cc_library(
        name = name,
        srcs = native.glob(["*ops.cc"]) + objects,
        deps = [":without_cuda"] + deps,
        **common
    )
