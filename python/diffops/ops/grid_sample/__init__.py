"""Samples of images and volumes."""

from diffops.ops.grid_sample import gradients  # noqa: F401
from diffops.ops.grid_sample.function import grid_sample, resample

__all__ = ["grid_sample", "resample"]
