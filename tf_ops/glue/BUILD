cc_library(
    name = "glue",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    # TensorFlow's headers make these the slowest files to compile, and they hold no hot loop.
    copts = [
        "-O1",
        "-Wno-deprecated-declarations",
    ],
    linkstatic = True,
    visibility = ["//:__pkg__"],
    # The static CUDA runtime must be linked before TensorFlow, which exports the same names.
    deps = [
        "//tf_ops:all_ops",
        "@tensorflow",
    ],
    alwayslink = True,
)
