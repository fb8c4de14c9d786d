load("//tf_ops/build_defs:op_family.bzl", "op_family")

op_family(
    name = "stages",
    families = [
        "render/common",
        "render/rasterise",
    ],
    # Interpolation must round as the rasteriser does.
    fused_multiply_add = False,
)
