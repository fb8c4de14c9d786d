load("//tf_ops/build_defs:op_family.bzl", "COPTS")

# What the glue compiles against. It finds the definitions in libdiffops_kernels.so.
cc_library(
    name = "interface",
    hdrs = ["all_ops.h"],
    visibility = ["//tf_ops/glue:__pkg__"],
    deps = ["//tf_ops/core:interface"],
)

cc_library(
    name = "all_ops",
    srcs = [
        "all_ops.cc",
        "queries.cc",
    ],
    hdrs = ["all_ops.h"],
    copts = COPTS,
    linkstatic = True,
    visibility = ["//visibility:public"],
    deps = [
        "//tf_ops/activation",
        "//tf_ops/conv1d",
        "//tf_ops/core",
        "//tf_ops/inner_product",
        "//tf_ops/render/antialias",
        "//tf_ops/render/dirt",
        "//tf_ops/render/rasterise",
        "//tf_ops/render/smooth",
        "//tf_ops/render/stages",
        "//tf_ops/render/texture",
        "//tf_ops/resampling",
        "//tf_ops/sampling",
    ],
    alwayslink = True,
)
