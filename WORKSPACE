workspace(name = "diffops")

# Bazel's C++ toolchain loads these three. Stand-ins let the build run with no download.
local_repository(
    name = "bazel_skylib",
    path = "tf_ops/build_defs/stand_ins/bazel_skylib",
)

local_repository(
    name = "rules_cc",
    path = "tf_ops/build_defs/stand_ins/rules_cc",
)

local_repository(
    name = "rules_python",
    path = "tf_ops/build_defs/stand_ins/rules_python",
)

load("//tf_ops/build_defs:find_cuda.bzl", "find_cuda")
load("//tf_ops/build_defs:find_tensorflow.bzl", "find_tensorflow")

find_cuda(name = "cuda")

find_tensorflow(name = "tensorflow")
