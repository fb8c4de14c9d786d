load("//tf_ops/build_defs:op_family.bzl", "op_family")

op_family(
    name = "resampling",
    families = [
        "activation",
        "inner_product",
        "sampling",
    ],
)
