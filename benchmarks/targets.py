"""What each row is held to, and the peers' figures for when they are not timed in the same run.

Times are milliseconds on `CARD`, forward and then forward with backward. The peers' are summed
kernel times after warm-up, through PyTorch.
"""

from typing import NamedTuple

CARD = "NVIDIA H100 80GB HBM3"
Times = tuple[float, ...]


class Target(NamedTuple):
    peer: str
    peer_times: Times
    goal: Times = ()
    required: Times = (1, 1)  # The most that ours may be, as a multiple of the peer's.
    wall_peer: str = ""  # If there is one, what is required is to beat its wall time instead.


_NVDIFFRAST = {
    "fitting": (1.52, 2.10),
    "dense": (4.53, 5.86),
    "coarse": (1.522, 4.952),
    "soup": (0.483, 0.963),
}
RASTERISE = {
    "fitting": Target("DRTK", (0.323, 1.084), (0.13, 0.40)),
    "dense": Target("DRTK", (0.731, 2.307), (0.35, 1.0)),
    "coarse": Target("nvdiffrast", _NVDIFFRAST["coarse"], (0.25, 0.9)),
    "soup": Target("nvdiffrast", _NVDIFFRAST["soup"], (0.20, 0.42)),
}
SUPERSAMPLED = ("fitting", "soup")  # The others do not fit in memory at 64 times the pixels.
ANTIALIAS = {
    f"{name}-antialias": Target(
        "nvdiffrast", times, times, (), "8 x 8 samples" * (name in SUPERSAMPLED)
    )
    for name, times in _NVDIFFRAST.items()
}

# In float16, FlashDeformAttn has the best forward pass and deformops the best of both passes.
SAMPLING = {
    "encoder": Target("deformops", (0.601, 3.186), (0.35, 1.4)),
    "encoder-f16": Target("FlashDeformAttn, deformops", (0.352, 2.638), (0.22, 1.1)),
    "decoder": Target("deformops", (0.179, 0.855), (0.14, 0.50)),
    "decoder-f16": Target("FlashDeformAttn, deformops", (0.124, 0.576), (0.08, 0.32)),
    "stage1": Target("DCNv4", (0.406, 2.849), (0.20, 0.9)),
    "stage1-f16": Target("DCNv4", (0.225, 2.771), (0.13, 0.7)),
    "detection": Target("DCNv4", (0.276, 1.870), (0.13, 0.6)),
    "detection-f16": Target("DCNv4", (0.148, 1.806), (0.085, 0.45)),
}


def _match_cudnn(*times: float) -> Target:
    return Target("cuDNN", times, times, (), "TensorFlow")


_CHANNELS_LAST = {
    "large_batch": Target("cuDNN", (15.99, 63.6), (5.3, 18)),
    "large_batch-tf32": Target("cuDNN", (5.37, 23.0), (1.8, 6.0)),
    "large_batch-bf16": Target("cuDNN", (2.015, 8.535), (0.9, 3.0)),
    "sensor": Target("cuDNN", (0.526, 2.735), (0.30, 1.0)),
    "sensor-tf32": Target("cuDNN", (0.448, 2.091), (0.26, 0.80)),
    "sensor-bf16": Target("cuDNN", (0.313, 0.970), (0.14, 0.42)),
    "genome": Target("cuDNN", (1.035, 3.873), (0.70, 2.2)),
    "genome-tf32": Target("cuDNN", (0.770, 3.006), (0.30, 1.0)),
    "genome-bf16": Target("cuDNN", (0.763, 2.39), (0.17, 0.55)),
    "wavenet": Target("cuDNN", (0.356, 1.968), (0.25, 0.9)),
    "wavenet-tf32": Target("cuDNN", (0.232, 0.842), (0.12, 0.42)),
    "wavenet-bf16": Target("cuDNN", (0.082, 0.266), (0.06, 0.20)),
    "wide": _match_cudnn(1.414, 5.095),
    "wide-tf32": _match_cudnn(0.154, 0.662),
    "wide-bf16": _match_cudnn(0.082, 0.274),
}
CONV1D = {name + end: row for name, row in _CHANNELS_LAST.items() for end in ("", "-first")}

_CLOSE, _FASTER_BACKWARD = (1.1, 1.1), (1.1, 1)
INNER_PRODUCT = {
    "square-tf32": Target("cuBLAS", (0.338, 1.352), (), _CLOSE),
    "square-bf16": Target("cuBLAS", (0.176, 0.606), (0.17, 0.55), _CLOSE),
    "square-int32": Target("cuBLAS", (0.158,), (), _CLOSE),
    "square-int8": Target("cuBLAS, to int32", (0.158,), (0.12,), _CLOSE),
    "ffn-tf32": Target("cuBLAS", (0.180, 1.345), (), _FASTER_BACKWARD),
    "ffn-bf16": Target("cuBLAS", (0.093, 0.664), (0.09, 0.40), _FASTER_BACKWARD),
    "ffn-int32": Target("cuBLAS", (0.160,), (), _CLOSE),
    "ffn-int8": Target("cuBLAS, to int32", (0.160,), (0.06,), _CLOSE),
    "serving-tf32": Target("cuBLAS", (0.027, 0.094), (), _CLOSE),
    "serving-bf16": Target("cuBLAS", (0.009, 0.058), (0.009, 0.04), _CLOSE),
    "serving-int32": Target("cuBLAS", (0.010,), (), _CLOSE),
    "serving-int8": Target("cuBLAS, to int32", (0.010,), (0.007,), _CLOSE),
}
GPU_FAMILIES = {
    "Rasterise": RASTERISE,
    "Antialiasing": ANTIALIAS,
    "Deformable attention and DCNv4": SAMPLING,
    "conv1d": CONV1D,
    "Inner product": INNER_PRODUCT,
}
GPU = {name: row for family in GPU_FAMILIES.values() for name, row in family.items()}


class SpeedUp(NamedTuple):
    """How many times as fast as a peer in the same run."""

    peer: str
    required: Times = ()
    goal: Times = ()


CPU = {
    **dict.fromkeys(RASTERISE, SpeedUp("llvmpipe", (1,), (2,))),
    "encoder": SpeedUp("plain ops", (10, 10), (20, 30)),
    **dict.fromkeys(["decoder", "stage1", "detection"], SpeedUp("plain ops")),
    "large_batch": SpeedUp("TensorFlow", (1, 1), (2, 2.5)),
    **dict.fromkeys(["sensor", "genome", "wavenet", "wide"], SpeedUp("TensorFlow", (1, 1))),
    **dict.fromkeys(["square", "ffn", "serving"], SpeedUp("Dense", (0.9, 0.9))),
    **{f"{name}-quantized": SpeedUp("Dense", (1,), (2,)) for name in ("square", "ffn", "serving")},
}

CPU_BACKWARD = 3  # The rasteriser's backward pass, as a multiple of its forward pass.
DETERMINISTIC_BACKWARD = 3  # Of attention and DCNv4, as a multiple of the default.
SMALL_CALL = 2  # As a multiple of a small tf.matmul.
LARGE_CALL = 1.1  # As a multiple of the kernels' time.
IMPORT_MS = 500
TWO_CORES = 1.7  # The least speed-up.
TENFOLD = 12  # The most that time and memory grow at ten times the size.
