workspace(name = "diffops")

# Bazel's C++ toolchain loads these three. Stubs spare the build their download.
local_repository(
    name = "bazel_skylib",
    path = "tf_ops/build_defs/stubs/bazel_skylib",
)

local_repository(
    name = "rules_cc",
    path = "tf_ops/build_defs/stubs/rules_cc",
)

local_repository(
    name = "rules_python",
    path = "tf_ops/build_defs/stubs/rules_python",
)

load("//tf_ops/build_defs:fetch_highway.bzl", "fetch_highway")
load("//tf_ops/build_defs:find_cuda.bzl", "find_cuda")
load("//tf_ops/build_defs:find_tensorflow.bzl", "find_tensorflow")

fetch_highway(name = "highway")

find_cuda(name = "cuda")

find_tensorflow(name = "tensorflow")
