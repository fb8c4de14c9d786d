"""Deformable attention and DCNv4. Beside float16, the positions stay float32.

The stock forms are written here, since those of `diffops.portable()` also guard against NaN and
unknown sizes, which makes them slower.
"""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from benchmarks.case import Case, Dice, Op, Peer, Row, by, normal, require_close
from benchmarks.kernels import KernelTimer
from benchmarks.workloads import LEVELS, pixel_centres
from tests.reference import sampling as reference

DTYPES = {"": "float32", "-f16": "float16"}
PEERS = {
    "encoder": Peer("deformops", quoted=(0.593, 2.79)),
    "decoder": Peer("deformops", quoted=(0.156, 0.700)),
    # FlashDeformAttn has the faster forward pass, and deformops is faster with backward.
    "encoder-f16": Peer("FlashDeformAttn / deformops", quoted=(0.352, 2.638), card="H100"),
    "decoder-f16": Peer("FlashDeformAttn / deformops", quoted=(0.124, 0.576), card="H100"),
    "stage1": Peer("DCNv4", quoted=(0.390, 2.81)),
    "stage1-f16": Peer("DCNv4", quoted=(0.224, 2.72)),
    "detection": Peer("DCNv4", quoted=(0.265, 1.85)),
    "detection-f16": Peer("DCNv4", quoted=(0.148, 1.806), card="H100"),
}


class Sampling(Case):
    """The reference checks the last head of the last example."""

    grad: np.ndarray

    def __init__(self, inputs: Sequence[np.ndarray], shape: Sequence[int], dtype: str) -> None:
        value, positions, weights = inputs
        self.inputs = [np.asarray(value, dtype), positions, np.asarray(weights, dtype)]
        self.grad, self.heads = normal(1, shape, dtype), weights.shape[len(shape) - 1]

    @abstractmethod
    def model(self, *inputs: np.ndarray, grad: np.ndarray) -> list[np.ndarray]: ...

    def last_head(self, *arrays: np.ndarray) -> list[np.ndarray]:
        output, value, *points = (x[-1:] for x in arrays)
        channels, axis = output.shape[-1] // self.heads, output.ndim - 1
        value = value[:, :, -1:] if output.ndim == 3 else value[..., -channels:]
        return [output[..., -channels:], value, *(x.take([-1], axis) for x in points)]

    @cached_property
    def expected(self) -> dict[str, np.ndarray]:
        grad, *inputs = self.last_head(self.grad, *self.inputs)
        names = "output", "value", "positions", "weights"
        return dict(zip(names, self.model(*inputs, grad=grad), strict=True))

    def check(self, results: Sequence[np.ndarray]) -> None:
        for found, name in zip(self.last_head(*results), self.expected, strict=True):
            tolerance = 5e-4 if found.dtype == np.float16 else 1e-4
            require_close(tolerance, [found], **{name: self.expected[name]})


def _stock_sample(image: Any, at: Any, weights: Any) -> Any:
    """image [B,H,W,M,D], at [B,Q,M,P,2] in pixels, weights [B,Q,M,P] -> [B,Q,M,D]."""
    import tensorflow as tf

    batch, height, width, heads, channels = image.shape
    rows, whole, total = tf.reshape(image, [-1, channels]), tf.floor(at), 0
    first = np.arange(batch).reshape(-1, 1, 1, 1) * height * width * heads
    first = first + np.arange(heads)[:, None]
    x, y = tf.unstack(tf.cast(whole, tf.int32), axis=-1)
    right, down = tf.unstack(tf.cast(at - whole, image.dtype), axis=-1)
    for dy, dx in itertools.product([0, 1], repeat=2):
        column = tf.clip_by_value(x + dx, 0, width - 1)
        row = tf.clip_by_value(y + dy, 0, height - 1)
        inside = tf.cast((column == x + dx) & (row == y + dy), image.dtype)
        share = weights * inside * (right if dx else 1 - right) * (down if dy else 1 - down)
        total += share[..., None] * tf.gather(rows, first + (row * width + column) * heads)
    return tf.reduce_sum(total, axis=3)


class Attention(Sampling):
    """With the softmax."""

    def __init__(self, inputs: Sequence[np.ndarray], dtype: str, levels: Any) -> None:
        value, _, logits = inputs
        super().__init__(inputs, (*logits.shape[:2], value[0, 0].size), dtype)
        self.levels = levels
        self.description = (
            f"{by(*logits.shape[:2])} queries, {self.heads} heads of {value.shape[-1]}, "
            f"{by(*logits.shape[3:])} points, {dtype}"
        )

    def call(self, *inputs: Any) -> Any:
        import diffops

        return diffops.deformable_attention(inputs[0], self.levels, *inputs[1:], softmax=True)

    def run_kernels(self, timer: KernelTimer) -> list[Any]:
        inputs = self.inputs[0], np.array(self.levels), *self.inputs[1:]
        output = timer.run("DeformableAttention", *inputs, softmax=True)
        return output + timer.run("DeformableAttentionGrad", *inputs, self.grad, softmax=True)

    def model(self, *inputs: np.ndarray, grad: np.ndarray) -> list[np.ndarray]:
        value, *points = inputs
        return reference.deformable_attention(value, self.levels, *points, softmax=True, grad=grad)

    def stock(self, xla: bool) -> Callable[..., Any]:
        import tensorflow as tf

        def attend(value: Any, locations: Any, logits: Any) -> Any:
            weights = tf.nn.softmax(tf.reshape(logits, [*logits.shape[:3], -1]))
            weights = tf.unstack(tf.reshape(weights, logits.shape), axis=3)
            images, total = tf.split(value, [h * w for h, w in self.levels], axis=1), 0
            for level, at in enumerate(tf.unstack(locations, axis=3)):
                height, width = self.levels[level]
                image = tf.reshape(images[level], [-1, height, width, *value.shape[2:]])
                total += _stock_sample(image, at * [width, height] - 0.5, weights[level])
            return tf.reshape(total, self.grad.shape)

        return attend


class Convolution(Sampling):
    """A square window with same padding."""

    def __init__(self, inputs: Sequence[np.ndarray], dtype: str, stride: int = 1) -> None:
        images, _, weights = inputs
        super().__init__(inputs, (*weights.shape[:3], images.shape[-1]), dtype)
        self.side, self.stride = math.isqrt(weights.shape[-1]), stride
        window = f"{by(self.side, self.side)} taps" + f", stride {stride}" * (stride > 1)
        self.description = f"{by(*images.shape)}, {self.heads} groups, {window}, {dtype}"

    def call(self, *inputs: Any) -> Any:
        import diffops

        images, offsets, weights = inputs
        return diffops.deformable_conv2d(images, offsets, weights, self.side, strides=self.stride)

    def run_kernels(self, timer: KernelTimer) -> list[Any]:
        sizes = {"kernel_size": self.side, "strides": self.stride, "padding": self.side // 2}
        pairs = {name: [size, size] for name, size in {**sizes, "dilation_rate": 1}.items()}
        output = timer.run("DeformableConv2D", *self.inputs, **pairs)
        return output + timer.run("DeformableConv2DGrad", *self.inputs, self.grad, **pairs)

    def model(self, *inputs: np.ndarray, grad: np.ndarray) -> list[np.ndarray]:
        return reference.deformable_conv2d(*inputs, self.side, strides=self.stride, grad=grad)

    def stock(self, xla: bool) -> Callable[..., Any]:
        import tensorflow as tf

        def convolve(images: Any, offsets: Any, weights: Any) -> Any:
            batch, height, width, groups, taps = weights.shape
            items = [batch, height * width, groups, taps]
            at = tf.reshape(offsets + _taps(height, width, self.side, self.stride), [*items, 2])
            image = tf.reshape(images, [*images.shape[:3], groups, -1])
            return tf.reshape(_stock_sample(image, at, tf.reshape(weights, items)), self.grad.shape)

        return convolve


def _taps(height: int, width: int, side: int, stride: int) -> np.ndarray:
    """Where each output's taps lie without offsets, as [H,W,1,K,2]."""
    centres = stride * np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)
    return centres[:, :, None, None] + np.argwhere(np.ones((side, side))) - side // 2


def _attention(batch: int, queries: int, dtype: str, levels: Any = LEVELS, *sizes: int) -> Case:
    """With 0 queries, every pixel is one. Offsets have a deviation of 3 pixels."""
    (heads, channels, points), pixels = sizes or (8, 32, 4), pixel_centres(levels)
    centres = np.random.default_rng(0).random((batch, queries, 2)) if queries else pixels[None]
    shape = (batch, centres.shape[1], heads, len(levels), points)
    locations = normal(2, (*shape, 2), scale=3) / np.array(levels, np.float32)[:, None, ::-1]
    locations += centres[:, :, None, None, None]
    value = normal(0, (batch, len(pixels), heads, channels), dtype)
    return Attention([value, locations, normal(3, shape, dtype)], dtype, levels)


def _dcnv4(batch: int, size: Sequence[int], dtype: str, *sizes: int) -> Case:
    """Offsets have a deviation of 2 pixels."""
    groups, channels, side, stride = sizes or (4, 32, 3, 1)
    taps = (batch, *(-(x // -stride) for x in size), groups, side**2)
    images, offsets = normal(0, (batch, *size, groups * channels)), normal(2, (*taps, 2), scale=2)
    return Convolution([images, offsets, normal(3, taps, dtype)], dtype, stride)


def _random_attention(dice: Dice) -> Case:
    heads, channels = dice.one_of(4, 8, 8, 16), dice.channels([16, 32, 32, 64], [9, 15, 21, 33])
    count, points = dice.one_of(1, 3, 4, 4), dice.one_of(2, 4, 4, 8)
    batch, *size = dice.images(32, heads * max(channels, 2 * count * points))
    levels = [[-(x // -(2**level)) for x in size] for level in range(count)]
    queries, dtype = dice.one_of(0, 0, 0, 0, 300, 900), DTYPES[dice.precision("", "", "-f16")]
    case = _attention(batch, queries, dtype, levels, heads, channels, points)
    if dice.trait == "one point":
        case.inputs[1][:] = 0.37
    return case


def _random_dcnv4(dice: Dice) -> Case:
    groups, channels = dice.one_of(2, 4, 8, 16), dice.channels([16, 16, 32, 64], [7, 9, 19, 33])
    side, stride = dice.one_of(3, 3, 3, 5), dice.one_of(1, 1, 1, 2)
    batch, *size = dice.images(14, groups * max(channels, 2 * side**2 // stride**2))
    case = _dcnv4(
        batch, size, DTYPES[dice.precision("", "", "-f16")], groups, channels, side, stride
    )
    if dice.trait == "one point":
        offsets = case.inputs[1]
        offsets[:] = min(size) // 2 + 0.3 - _taps(offsets.shape[1], offsets.shape[2], side, stride)
    return case


def _rows(make: Callable[..., Case], **sizes: tuple[int, Any]) -> dict[str, Row]:
    def row(batch: int, size: Any, dtype: str, on_gpu: bool) -> Case:
        return make(batch if on_gpu else 1, size, dtype)

    return {
        name + suffix: Row(partial(row, *sizes[name], dtype), PEERS[name + suffix])
        for name, (suffix, dtype) in itertools.product(sizes, DTYPES.items())
    }


OPS = {
    "attention": Op(
        _rows(_attention, encoder=(4, 0), decoder=(16, 900)),
        _random_attention,
        traits=["non-square", "one point"],
        grown=lambda on_gpu, times: _attention(times, 0, "float32"),
        small=partial(_attention, 1, 2, "float32", [(4, 4)]),
        gpu_page="encoder encoder-f16 decoder",
        cpu_page="encoder decoder",
    ),
    "dcnv4": Op(
        _rows(_dcnv4, stage1=(64, (56, 56)), detection=(2, (200, 320))),
        _random_dcnv4,
        traits=["non-square", "one point"],
        grown=lambda on_gpu, times: _dcnv4((16 if on_gpu else 8) * times, (56, 56), "float32"),
        small=partial(_dcnv4, 1, (2, 2), "float32"),
        gpu_page="stage1 stage1-f16 detection",
        cpu_page="stage1 detection",
    ),
}
