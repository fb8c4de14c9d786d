load("@cuda//:config.bzl", "CUDA_ARCHS")
load("//tf_ops/build_defs:op_family.bzl", "COPTS")

package(default_visibility = ["//visibility:public"])

filegroup(
    name = "headers",
    srcs = glob([
        "*.cuh",
        "*.h",
    ]),
)

cc_library(
    name = "core",
    srcs = glob(["*.cc"]),
    hdrs = [":headers"],
    copts = COPTS,
    defines = ["DIFFOPS_CUDA=%d" % (1 if CUDA_ARCHS else 0)],
    linkstatic = True,
    deps = [
        "@cuda//:runtime",
        "@tensorflow//:highway",
    ],
)
