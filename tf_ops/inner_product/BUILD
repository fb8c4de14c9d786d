load("//tf_ops/build_defs:op_family.bzl", "op_family")

op_family(
    name = "inner_product",
    families = ["activation"],
    wgmma = ["gpu/quantized_tiles.cu"],
)
