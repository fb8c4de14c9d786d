"""Builds the C++, Highway and CUDA sources of one family of ops."""

load("@cuda//:config.bzl", "CUDA_ARCHS", "NVCC")

COPTS = ["-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Wno-psabi"]

def _nvcc_flags():
    flags = ["-std=c++17", "-O3", "-DNDEBUG", "-I.", "--expt-relaxed-constexpr", "--threads=0"]
    flags += ["-Xcompiler=-fPIC", "-Xfatbin=-compress-all"]
    flags += ["-gencode=arch=compute_{0},code=sm_{0}".format(arch) for arch in CUDA_ARCHS]

    # PTX, for GPUs newer than any that was named.
    return flags + ["-gencode=arch=compute_{0},code=compute_{0}".format(CUDA_ARCHS[-1].rstrip("af"))]

def op_family(name, fused_multiply_add = True, families = []):
    """Makes one library of every source in the calling package.

    Args:
      name: The library's name.
      fused_multiply_add: Whether compilers may fuse `a * b + c` unasked.
      families: The names of other families whose kernels these call.
    """
    headers = native.glob(["*.h", "*.cuh"])
    native.filegroup(name = "headers", srcs = headers, visibility = ["//tf_ops:__subpackages__"])
    deps = ["//tf_ops/" + family for family in ["core"] + families]
    objects = []
    for source in native.glob(["*.cu"]) if CUDA_ARCHS else []:
        flags = _nvcc_flags() + ([] if fused_multiply_add else ["--fmad=false"])
        objects.append(source + ".pic.o")
        native.genrule(
            name = source.replace(".", "_"),
            srcs = [source] + headers + [dep + ":headers" for dep in deps],
            outs = objects[-1:],
            cmd = "'%s' %s -c $(location %s) -o $@" % (NVCC, " ".join(flags), source),
            message = "Compiling CUDA",
        )
    native.cc_library(
        name = name,
        srcs = native.glob(["*.cc"]) + objects,
        hdrs = headers,
        copts = COPTS + ["-O3", "-ffp-contract=" + ("fast" if fused_multiply_add else "off")],
        linkstatic = True,
        # Highway includes a source again for each instruction set.
        textual_hdrs = native.glob(["*_cpu.cc"]),
        visibility = ["//tf_ops:__subpackages__"],
        deps = deps,
    )
