load("//tf_ops/build_defs:op_family.bzl", "op_family")

op_family(
    name = "conv1d",
    families = ["activation"],
    warp_groups = [
        "gpu/box_kernel_grad.cu",
        "gpu/box_slide.cu",
    ],
)
