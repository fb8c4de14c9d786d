load("@cuda//:config.bzl", "CUDA_ARCHS")
load("//tf_ops/build_defs:op_family.bzl", "COPTS")

cc_test(
    name = "every_card_test",
    srcs = [
        "every_card_test.cc",
        "stub_cuda.cc",
        "stub_cuda.h",
    ],
    copts = COPTS,
    linkstatic = True,
    target_compatible_with = [] if CUDA_ARCHS else ["@platforms//:incompatible"],
    deps = [
        "//tf_ops:all_ops",
        "//tf_ops/inner_product:without_cuda",
    ],
)

cc_test(
    name = "failed_launch_test",
    size = "small",
    srcs = ["failed_launch_test.cc"],
    copts = COPTS,
    env = {"CUDA_VISIBLE_DEVICES": "-1"},
    linkstatic = True,
    target_compatible_with = [] if CUDA_ARCHS else ["@platforms//:incompatible"],
    deps = ["//tf_ops:all_ops"],
)

cc_test(
    name = "parallel_for_test",
    size = "small",
    srcs = ["parallel_for_test.cc"],
    copts = COPTS,
    linkopts = ["-pthread"],
    deps = ["//tf_ops/core:without_cuda"],
)

cc_binary(
    name = "replay",
    srcs = ["replay.cc"],
    copts = COPTS,
    deps = ["//tf_ops:all_ops"],
)
