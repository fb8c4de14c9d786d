load("//tf_ops/build_defs:op_family.bzl", "op_family")

op_family(
    name = "rasterise",
    # Fusing would break the symmetry that makes shared edges watertight.
    fused_multiply_add = False,
)
