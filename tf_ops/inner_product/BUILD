load("//tf_ops/build_defs:op_family.bzl", "op_family")

op_family(
    name = "inner_product",
    families = ["activation"],
    warp_groups = ["gpu/quantized_tiles.cu"],
)
