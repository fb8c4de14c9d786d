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
    deps = [
        "//tf_ops:interface",
        "@tensorflow",
    ],
    alwayslink = True,
)
