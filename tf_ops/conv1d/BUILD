load("//tf_ops/build_defs:op_family.bzl", "op_family")

op_family(
    name = "conv1d",
    families = ["activation"],
    wgmma = [
        "gpu/wgrad_sm90.cu",
        "gpu/gemm_sm90.cu",
    ],
)
