"""The API of DIRT, the OpenGL rasteriser for TensorFlow 1: `import diffops.dirt as dirt`."""

from diffops.dirt import lighting, matrices, projection
from diffops.dirt.rasterise_ops import (
    rasterise,
    rasterise_batch,
    rasterise_batch_deferred,
    rasterise_deferred,
)

__all__ = [
    "lighting",
    "matrices",
    "projection",
    "rasterise",
    "rasterise_batch",
    "rasterise_batch_deferred",
    "rasterise_deferred",
]
