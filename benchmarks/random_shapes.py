"""Seeded random shapes for each op, of the kinds that users bring."""

import math
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from benchmarks import antialias, conv1d, inner_product, rasterise, render, sampling, workloads
from benchmarks.case import PRECISIONS, Case, normal

COUNT = 20
T = TypeVar("T")
Drawn = tuple[Case, str]  # With its sizes in words.


class Dice:
    """Draws the sizes of one shape. `trait` is what makes it hard."""

    def __init__(self, name: str, trait: str, on_gpu: bool) -> None:
        self.rng = np.random.default_rng(zlib.crc32(name.encode()))
        self.trait, self.on_gpu = trait, on_gpu
        # About how many elements the largest tensor has.
        self.elements = self.between(5e6, 2e7) // (1 if on_gpu else 10)

    def between(self, least: float, most: float) -> int:
        return round(math.exp(self.rng.uniform(math.log(least), math.log(most))))

    def one_of(self, *choices: T) -> T:
        return choices[self.rng.integers(len(choices))]

    def channels(self, usual: Sequence[int], odd: Sequence[int]) -> int:
        return self.one_of(*(odd if self.trait == "odd channels" else usual))

    def batch(self, elements_each: float) -> int:
        return 1 if self.trait == "batch 1" else max(round(self.elements / elements_each), 2)

    def image(self, least: int, channels: int) -> tuple[int, int]:
        """A height and width. At batch 1 the image has the whole size, and otherwise up to half."""
        whole = math.sqrt(self.elements / channels)
        side = (
            whole if self.trait == "batch 1" else self.between(min(least, whole / 2), whole * 0.7)
        )
        if self.trait == "non-square":
            stretch = math.sqrt(self.one_of(1 / 6, 9 / 16, 16 / 9, 3.3, 8))
            return max(round(side / stretch), 1) | 1, max(round(side * stretch), 1) | 1
        return (8 * math.ceil(side / 8),) * 2

    def precision(self, *suffixes: str) -> str:
        """On the CPU, float32."""
        suffix = self.one_of(*suffixes)
        return suffix if self.on_gpu else ""


def _scene(kind: Callable[[Sequence[np.ndarray]], Case], dice: Dice) -> Drawn:
    channels = dice.channels([3, 3, 4, 8], [1, 5, 7, 13])
    height, width = dice.image(96, max(channels, 3))
    batch = dice.batch(height * width * max(channels, 3))
    tiny = dice.trait == "one huge face"
    count = max(height * width // (dice.between(3, 10) if tiny else dice.between(4, 500)), 50)
    count = min(count, 500_000)
    mesh = "blob" if tiny else dice.one_of("blob", "blob", "soup")
    if mesh == "blob":
        points, faces = workloads.blob(math.isqrt(count // 2))
    else:
        points, faces = workloads.soup(count, dice.rng, 1.5 / math.sqrt(count))
    vertices = np.empty((batch, len(points) + 3 * tiny, 4), np.float32)
    for index, view in enumerate(vertices):
        view[: len(points)] = workloads.project(points, 0.3 + 0.1 * index)
    if tiny:
        vertices[:, -3:] = [[-1.1, -1.1, 0.99, 1], [3.5, -1.1, 0.99, 1], [-1.1, 3.5, 0.99, 1]]
        faces = np.insert(faces, len(faces) // 2, len(points) + np.arange(3), 0)
    background = normal(0, (batch, height, width, channels), np.float32)
    colors = normal(2, (*vertices.shape[:2], channels), np.float32)
    words = f"{batch} x {height} x {width} x {channels}, {mesh} of {len(faces)} faces"
    return kind([background, vertices, colors, faces.astype(np.int32)]), words


def _texture(dice: Dice) -> Drawn:
    channels = dice.channels([3, 3, 4, 8], [1, 5, 7, 13])
    height, width = dice.image(96, max(channels, 4))
    batch = dice.batch(height * width * max(channels, 4))
    rows = columns = dice.one_of(256, 512, 1024, 2048) // (1 if dice.on_gpu else 4)
    if dice.trait == "non-square":
        rows, columns = dice.between(rows / 4, rows), dice.between(columns, 2 * columns)
    # Each image is a turned plane, with from half a texel to 8 texels a pixel.
    angles = dice.rng.uniform(0, 2 * np.pi, batch)
    steps = np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]]).T
    steps *= 2 ** dice.rng.uniform(-1, 3) / rows * (dice.trait != "one point")
    across, down = steps.astype(np.float32).swapaxes(0, 1)[:, :, None, None]
    x, y = (np.arange(size, dtype=np.float32)[:, None] for size in (width, height))
    uv = (0.3 + x * across) + y[:, None] * down
    derivatives = np.tile(np.stack([across, down], -2), (1, height, width, 1, 1))
    filter = dice.one_of("linear", "mipmap")
    lookups = [normal(0, (rows, columns, channels), np.float32), uv, derivatives]
    words = f"{batch} x {height} x {width} points of {rows} x {columns} x {channels}, {filter}"
    return render.Texture(lookups, filter), words


def _attention(dice: Dice) -> Drawn:
    heads, channels = dice.one_of(4, 8, 8, 16), dice.channels([16, 32, 32, 64], [9, 15, 21, 33])
    count, points = dice.one_of(1, 3, 4, 4), dice.one_of(2, 4, 4, 8)
    each_pixel = heads * max(channels, 2 * count * points)
    height, width = dice.image(32, each_pixel)
    levels = [(-(height // -(2**level)), -(width // -(2**level))) for level in range(count)]
    centres = workloads.pixel_centres(levels).astype(np.float32)[None]
    pixels = centres.shape[1]
    batch = dice.batch(pixels * each_pixel)
    if dice.one_of(False, False, True):  # A decoder.
        centres = dice.rng.random((batch, dice.one_of(100, 300, 900, 2500), 2), np.float32)
    shape = (batch, centres.shape[1], heads, count, points)
    locations = normal(2, (*shape, 2), np.float32, 3.0)
    locations /= np.array(levels, np.float32)[:, None, ::-1]
    locations += centres[:, :, None, None, None]
    if dice.trait == "one point":
        locations[:] = 0.37
    dtype = sampling.DTYPES[dice.precision("", "", "-f16")]
    inputs = [
        normal(0, (batch, pixels, heads, channels), dtype),
        locations,
        normal(3, shape, dtype),
    ]
    words = (
        f"{batch} x {shape[1]} queries, {heads} heads of {channels}, "
        f"{count} levels from {height} x {width}, {points} points, {dtype}"
    )
    return sampling.Attention(inputs, dtype, levels), words


def _dcnv4(dice: Dice) -> Drawn:
    groups, channels = dice.one_of(2, 4, 8, 16), dice.channels([16, 16, 32, 64], [7, 9, 19, 33])
    side, stride = dice.one_of(3, 3, 3, 5), dice.one_of(1, 1, 1, 2)
    each_pixel = groups * max(channels, 2 * side**2 // stride**2)
    height, width = dice.image(14, each_pixel)
    batch = dice.batch(height * width * each_pixel)
    rows, columns = np.arange(0, height, stride), np.arange(0, width, stride)
    shape = (batch, len(rows), len(columns), groups, side**2)
    offsets = normal(2, (*shape, 2), np.float32, dice.one_of(0.5, 2.0, 6.0))
    if dice.trait == "one point":
        taps = np.argwhere(np.ones((side, side))) - side // 2
        centres = np.stack(np.meshgrid(columns, rows), -1)[:, :, None, None]
        offsets[:] = [width // 2 + 0.3, height // 2 + 0.3] - (centres + taps)
    dtype = sampling.DTYPES[dice.precision("", "", "-f16")]
    images = normal(0, (batch, height, width, groups * channels), dtype)
    words = (
        f"{batch} x {height} x {width}, {groups} groups of {channels}, "
        f"{side} x {side} taps, stride {stride}, {dtype}"
    )
    return sampling.Convolution([images, offsets, normal(3, shape, dtype)], dtype, stride), words


def _type_name(precision: str) -> str:
    return "TF32" if PRECISIONS[precision].tf32 else np.dtype(PRECISIONS[precision].dtype).name


def _conv1d(dice: Dice) -> Drawn:
    ins, outs = (dice.channels([16, 32, 64, 128, 256], [1, 3, 7, 21, 45, 77, 129]) for _ in "io")
    taps, dilation, stride, groups = dice.one_of(1, 3, 3, 5, 7, 9, 15, 31), 1, 1, 1
    if dice.trait == "strided":
        stride = dice.one_of(2, 2, 4, 5)
        taps = max(taps, stride)
    elif dice.trait == "dilated":
        taps, dilation = dice.one_of(2, 3, 5), dice.one_of(2, 9, 32, 128)
    elif dice.trait == "depthwise":
        taps, outs, groups = max(taps, 3), ins, ins
    widest = max(dice.elements // max(ins, outs), 64)
    width = widest if dice.trait == "batch 1" else dice.between(32, min(16_000, widest / 2))
    width = max(width, 2 * taps * dilation)
    padding = dice.one_of("same", "valid", "causal")
    batch = dice.batch(width * max(ins, outs))
    sizes = conv1d.Sizes(batch, width, ins, outs, taps, dilation, padding, stride, groups)
    precision = dice.precision(*PRECISIONS)
    layout = dice.one_of("channels_last", "channels_last", "channels_first")
    words = (
        f"{batch} x {width}, {ins} to {outs}, {taps} taps, stride {stride}, dilation {dilation}, "
        f"{padding}, {layout}, {_type_name(precision)}"
    )
    return conv1d.Convolution(sizes, precision, layout, dice.on_gpu), words


def _product_sizes(dice: Dice) -> inner_product.Sizes:
    usual, odd = [128, 256, 384, 768, 1024, 3072], [77, 255, 301, 1001, 2049]
    if dice.trait in ("batch 1", "few rows"):
        usual = [size // (1 if dice.on_gpu else 2) for size in (1024, 2048, 4096, 5120)]
    depth, outputs = dice.channels(usual, odd), dice.channels(usual, odd)
    rows = dice.between(2, 48) if dice.trait == "few rows" else dice.batch(max(depth, outputs))
    return rows, depth, dice.one_of(1, 2, 10, 21) if dice.trait == "few outputs" else outputs


def _product(kind: Callable[..., Case], quantized: bool, dice: Dice) -> Drawn:
    sizes, transposed = _product_sizes(dice), dice.one_of(False, False, True)
    option = "int8" if quantized else dice.precision("-tf32", "-bf16")
    words = "{} rows of {} to {}, ".format(*sizes) + (option if quantized else _type_name(option))
    return kind(sizes, option, transposed), words + ", transposed" * transposed


_COMMON = ["usual", "odd channels", "batch 1", "usual"]
_SCENES = [*_COMMON, "non-square", "one huge face"]
_LOOKUPS = [*_COMMON, "non-square", "one point"]
_PRODUCTS = [*_COMMON, "few rows", "few outputs"]
# Each op's shapes take its traits in turn.
OPS: dict[str, tuple[Callable[[Dice], Any], list[str]]] = {
    "rasterise": (partial(_scene, rasterise.Scene), _SCENES),
    "stages": (partial(_scene, render.Stages), _SCENES),
    "antialias": (partial(_scene, antialias.Antialiased), _SCENES),
    "texture": (_texture, _LOOKUPS),
    "attention": (_attention, _LOOKUPS),
    "dcnv4": (_dcnv4, _LOOKUPS),
    "conv1d": (_conv1d, [*_COMMON, "strided", "dilated", "odd channels", "depthwise"]),
    "inner_product": (partial(_product, inner_product.Floats, False), _PRODUCTS),
    "int8": (partial(_product, inner_product.Bytes, True), _PRODUCTS),
}
NAMES = [f"{op}/{index:02}" for op in OPS for index in range(COUNT)]


def draw(name: str, on_gpu: bool) -> Drawn:
    """Takes one of `NAMES`."""
    op, index = name.split("/")
    make, traits = OPS[op]
    trait = traits[int(index) % len(traits)]
    case, words = make(Dice(name, trait, on_gpu))
    return case, words if trait == "usual" else f"{words} ({trait})"
