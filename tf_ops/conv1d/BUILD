load("//tf_ops/build_defs:op_family.bzl", "op_family")

op_family(
    name = "conv1d",
    families = ["activation"],
    warp_groups = [
        "box_kernel_grad.cu",
        "box_slide.cu",
    ],
)
