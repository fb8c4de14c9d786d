load("@cuda//:config.bzl", "CUDA_ARCHS")
load("//tf_ops/build_defs:op_family.bzl", "COPTS")

package(default_visibility = ["//visibility:public"])

# What CUDA sources may include.
filegroup(
    name = "headers",
    srcs = glob(
        [
            "*.cuh",
            "*.h",
        ],
        exclude = ["*-inl.h"],
    ),
)

cc_library(
    name = "without_cuda",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = ["op.h"],
    ),
    copts = COPTS,
    linkstatic = True,
    deps = ["@tensorflow//:highway"],
)

cc_library(
    name = "core",
    hdrs = ["op.h"] + glob(["*.cuh"]),
    defines = ["DIFFOPS_CUDA=%d" % (1 if CUDA_ARCHS else 0)],
    deps = [
        ":without_cuda",
        "@cuda//:runtime",
    ],
)
