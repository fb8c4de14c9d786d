load("@cuda//:config.bzl", "CUDA_ARCHS")
load("@tensorflow//:config.bzl", "TENSORFLOW_VERSION")

# What the Python package ships beside its sources.
filegroup(
    name = "package_files",
    srcs = [
        ":_glue.so",
        ":build_info",
        ":libdiffops_kernels.so",
    ],
)

# It needs no TensorFlow, so it serves every release.
cc_binary(
    name = "libdiffops_kernels.so",
    linkopts = [
        "-Wl,--version-script=$(location //tf_ops/build_defs:kernels.lds)",
        "-Wl,-soname,libdiffops_kernels.so",
        "-Wl,-Bsymbolic-functions",
    ],
    linkshared = True,
    deps = [
        "//tf_ops:all_ops",
        "//tf_ops/build_defs:kernels.lds",
    ],
)

# The package has one of these for each release of TensorFlow that it serves.
cc_binary(
    name = "_glue.so",
    srcs = [":libdiffops_kernels.so"],
    linkopts = [
        "-Wl,--version-script=$(location //tf_ops/build_defs:glue.lds)",
        "-Wl,-rpath,$$ORIGIN",
    ],
    linkshared = True,
    deps = [
        "//tf_ops/build_defs:glue.lds",
        "//tf_ops/glue",
    ],
)

genrule(
    name = "build_info",
    outs = ["_build_info.json"],
    cmd = "echo '%s' > $@" % json.encode({
        "cuda_archs": CUDA_ARCHS,
        "tensorflow": TENSORFLOW_VERSION,
    }),
)
