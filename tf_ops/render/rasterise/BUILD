load("//tf_ops/build_defs:op_family.bzl", "op_family")

op_family(
    name = "rasterise",
    families = ["render/common"],
    # Two faces must get exactly opposite values for the edge that they share.
    fused_multiply_add = False,
)
