load("//tf_ops/build_defs:op_family.bzl", "COPTS")

cc_library(
    name = "all_ops",
    srcs = ["all_ops.cc"],
    hdrs = ["all_ops.h"],
    copts = COPTS,
    linkstatic = True,
    visibility = ["//visibility:public"],
    deps = [
        "//tf_ops/activation",
        "//tf_ops/antialias",
        "//tf_ops/conv1d",
        "//tf_ops/core",
        "//tf_ops/inner_product",
        "//tf_ops/rasterise",
        "//tf_ops/sampling",
        "//tf_ops/texture",
    ],
)
