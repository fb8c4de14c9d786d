load("//tf_ops/build_defs:op_family.bzl", "COPTS")

cc_binary(
    name = "libkernel_timer.so",
    srcs = ["kernel_timer.cc"],
    copts = COPTS,
    linkshared = True,
    deps = ["//tf_ops:all_ops"],
)
