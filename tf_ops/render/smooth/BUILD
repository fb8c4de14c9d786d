load("//tf_ops/build_defs:op_family.bzl", "op_family")

op_family(
    name = "smooth",
    families = [
        "render/common",
        "render/rasterise",
    ],
    # Edge functions must round as the rasteriser's do.
    fused_multiply_add = False,
)
