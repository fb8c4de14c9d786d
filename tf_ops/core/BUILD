load("@cuda//:config.bzl", "CUDA_ARCHS")
load("//tf_ops/build_defs:op_family.bzl", "COPTS", "cuda_headers", "standalone_headers")

package(default_visibility = ["//visibility:public"])

cuda_headers(name = "headers")

cc_library(
    name = "without_cuda",
    srcs = glob(
        ["**/*.cc"],
        exclude = ["op.cc"],
    ),
    hdrs = glob(
        ["**/*.h"],
        exclude = ["op.h"],
    ),
    copts = COPTS,
    linkstatic = True,
    deps = ["@highway"],
)

cc_library(
    name = "interface",
    hdrs = glob(["*.h"]),
    defines = ["DIFFOPS_CUDA=%d" % (1 if CUDA_ARCHS else 0)],
)

cc_library(
    name = "core",
    srcs = ["op.cc"],
    hdrs = ["op.h"] + glob(["gpu/*.cuh"]),
    copts = COPTS,
    linkstatic = True,
    deps = [
        ":interface",
        ":without_cuda",
        "@cuda//:runtime",
    ],
)

standalone_headers(
    name = "standalone_headers",
    families = ["core"],
)
