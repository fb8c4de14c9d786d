load("@cuda//:config.bzl", "CUDA_ARCHS")
load("@tensorflow//:config.bzl", "TENSORFLOW_VERSION")

# What the Python package ships beside its sources.
filegroup(
    name = "package_files",
    srcs = [
        ":_diffops.so",
        ":build_info",
    ],
)

cc_binary(
    name = "_diffops.so",
    linkopts = ["-Wl,--version-script=$(location //tf_ops/build_defs:no_exports.lds)"],
    linkshared = True,
    deps = [
        "//tf_ops/build_defs:no_exports.lds",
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
