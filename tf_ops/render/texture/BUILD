load("//tf_ops/build_defs:op_family.bzl", "op_family")

op_family(
    name = "texture",
    families = ["render/common"],
)
