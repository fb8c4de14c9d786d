"""Builds the C++, Highway and CUDA sources of one family of ops."""

load("@cuda//:config.bzl", "ASSEMBLE_FOR", "CUBLAS_FLAGS", "CUDA_ARCHS", "NVCC")

COPTS = ["-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Wno-psabi"]

_LANGUAGE = ["-std=c++17", "-I.", "--expt-relaxed-constexpr"]

# No kernel includes these, so a change to them need not compile CUDA again.
_DESCRIPTION_HEADERS = ["argument.h", "calls.h", "op.h", "shape.h", "shapes.h", "sizes.h", "windows.h"]

def _nvcc_flags(wgmma):
    flags = _LANGUAGE + ["-O3", "-DNDEBUG", "--threads=0"]
    flags += ["-Xcompiler=-fPIC", "-Xfatbin=-compress-all"]
    flags += ["-DDIFFOPS_USES_WGMMA"] if wgmma else []

    if ASSEMBLE_FOR:  # An older card's code, to be tested on this one.
        return flags + ["-gencode=arch=compute_%s,code=sm_%s" % (CUDA_ARCHS[0], ASSEMBLE_FOR)]

    # sm_90 is assembled from the PTX below, whereas sm_90a takes a compilation of its own.
    for arch in {arch if wgmma else arch.rstrip("af"): None for arch in CUDA_ARCHS}:
        flags.append("-gencode=arch=compute_{0},code=sm_{0}".format(arch))

    # PTX, for GPUs newer than any that was named.
    return flags + ["-gencode=arch=compute_{0},code=compute_{0}".format(CUDA_ARCHS[-1].rstrip("af"))]

def _headers_of(families):
    return ["//tf_ops/%s:headers" % family for family in families]

def cuda_headers(name):
    """Groups the headers of the calling package that CUDA sources may include.

    Args:
      name: The group's name.
    """
    native.filegroup(
        name = name,
        srcs = native.glob(["**/*.h", "**/*.cuh"], exclude = ["cpu/**"] + _DESCRIPTION_HEADERS),
        visibility = ["//tf_ops:__subpackages__"],
    )

def standalone_headers(name, families):
    """Compiles each header of the calling package on its own. `bazel test //...` builds this.

    Args:
      name: The check's name.
      families: The packages in tf_ops that the headers may include, this one too.
    """
    outputs = []
    for header in native.glob(["**/*.h"], exclude = ["**/*-inl.h"]):
        outputs.append(header + ".cc")
        native.genrule(
            name = header + "_alone",
            outs = outputs[-1:],
            cmd = "echo '#include \"%s/%s\"' > $@" % (native.package_name(), header),
        )
    checks = []
    for header in native.glob(["**/*.cuh"]) if CUDA_ARCHS else []:
        checks.append(header + ".ptx")
        native.genrule(
            name = header + "_alone",
            srcs = [header] + _headers_of(families),
            outs = checks[-1:],
            cmd = "'%s' %s -w -DDIFFOPS_USES_WGMMA -arch=compute_%s -ptx -x cu $(location %s) -o $@" %
                  (NVCC, " ".join(_LANGUAGE), CUDA_ARCHS[-1], header),
            message = "Checking CUDA header",
        )
    native.cc_library(
        name = name,
        srcs = outputs,
        copts = ["-O0"],
        data = checks,
        linkstatic = True,
        deps = ["//tf_ops/" + family for family in families],
    )

def op_family(name, fused_multiply_add = True, families = [], wgmma = []):
    """Makes one library of every source in the calling package, its cpu/ and its gpu/.

    Args:
      name: The library's name, which is the package's.
      fused_multiply_add: Whether compilers may fuse `a * b + c` unasked.
      families: The other packages in tf_ops whose headers these sources include.
      wgmma: The CUDA sources that use wgmma, which alone are compiled for sm_90a.
    """
    others = ["core"] + families
    every = others + [native.package_name().removeprefix("tf_ops/")]
    cuda_headers(name = "headers")
    standalone_headers(name = "standalone_headers", families = every)
    objects = []
    for source in native.glob(["gpu/*.cu"]) if CUDA_ARCHS else []:
        flags = _nvcc_flags(source in wgmma)
        flags += CUBLAS_FLAGS if source == "gpu/blas.cu" else []
        flags += [] if fused_multiply_add else ["--fmad=false"]
        objects.append(source + ".pic.o")
        native.genrule(
            name = source.replace(".", "_"),
            srcs = [source] + _headers_of(every),
            outs = objects[-1:],
            cmd = "'%s' %s -c $(location %s) -o $@" % (NVCC, " ".join(flags), source),
            message = "Compiling CUDA",
        )
    common = {
        "copts": COPTS + ["-O3", "-ffp-contract=" + ("fast" if fused_multiply_add else "off")],
        "linkstatic": True,
        "visibility": ["//tests:__pkg__", "//tf_ops:__subpackages__"],
    }

    # These are the same with and without CUDA, so both builds share their cached objects.
    native.cc_library(
        name = "without_cuda",
        srcs = native.glob(["**/*.cc"], exclude = ["*ops.cc"]),
        hdrs = native.glob(["**/*.h"]),
        # Highway includes a source again for each instruction set.
        textual_hdrs = native.glob(["cpu/*.cc"]),
        deps = ["//tf_ops/%s:without_cuda" % family for family in others],
        **common
    )
    native.cc_library(
        name = name,
        srcs = native.glob(["*ops.cc"]) + objects,
        deps = [":without_cuda"] + ["//tf_ops/" + family for family in others],
        **common
    )
