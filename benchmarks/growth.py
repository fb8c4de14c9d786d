"""Work whose size can be multiplied, for the suites `calls` and `scaling`."""

from collections.abc import Callable
from functools import partial

from benchmarks import antialias, conv1d, inner_product, rasterise, render, sampling, workloads
from benchmarks.case import Case


def _fitting(kind: Callable[..., Case], batch: int, on_gpu: bool) -> Case:
    return kind(workloads.scene("fitting", 32 if on_gpu else batch))


def _texture(on_gpu: bool) -> Case:
    return render.Texture(workloads.floor(8 if on_gpu else 6), "mipmap")


def _encoder(on_gpu: bool) -> Case:
    return sampling.Attention(workloads.attention("encoder", 1))


def _stage1(on_gpu: bool) -> Case:
    return sampling.Convolution(workloads.deformable_conv("stage1", 16 if on_gpu else 8))


def _large_batch(on_gpu: bool) -> Case:
    batch, *others = workloads.CONV1D["large_batch"]
    sizes = conv1d.Sizes._make([batch // (10 if on_gpu else 100), *others, 1, 1])
    return conv1d.Convolution(sizes, "-tf32" * on_gpu, "channels_last", on_gpu)


def _square(quantized: bool, on_gpu: bool) -> Case:
    rows, depth, outputs = workloads.INNER_PRODUCT["square"]
    if not on_gpu:  # With VNNI, bytes need twice the rows to outlast tf.function as the others do.
        rows, depth, outputs = rows // (2 if quantized else 4), depth // 4, outputs // 4
    sizes = rows, depth, outputs
    return (
        inner_product.Bytes(sizes) if quantized else inner_product.Floats(sizes, "-tf32" * on_gpu)
    )


# Each takes whether it is for the GPU.
BASES: dict[str, Callable[[bool], Case]] = {
    "rasterise": partial(_fitting, rasterise.Scene, 8),
    "antialias": partial(_fitting, antialias.Antialiased, 2),
    "stages": partial(_fitting, render.Stages, 8),
    "texture": _texture,
    "attention": _encoder,
    "dcnv4": _stage1,
    "conv1d": _large_batch,
    "inner_product": partial(_square, False),
    "int8": partial(_square, True),
}
NAMES = [*BASES, "rasterise/faces", "rasterise/pixels"]


def grown(name: str, on_gpu: bool, times: int) -> Case:
    """Multiplies the batch, or else what the name ends in."""
    if name in BASES:
        return BASES[name](on_gpu).repeated(times)
    _, size, kind, count = workloads.SCENES["fitting"]
    if name.endswith("faces"):
        count = round(count * times**0.5)
    else:
        size = round(size * times**0.5)
    return rasterise.Scene(workloads.dress(32 if on_gpu else 8, size, kind, count))
