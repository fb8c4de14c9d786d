"""The attention module of Deformable DETR, RT-DETRv2 and D-FINE."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from diffops.layers._checkpoints import PortedLayer, Slot, linear_slots
from diffops.layers._projection import ProjectingLayer, project_both
from diffops.layers._shapes import split_last_axis
from diffops.ops._arguments import require_choice, to_count, to_indices
from diffops.ops._tensors import extents
from diffops.ops.deformable_attention.function import SAMPLINGS, deformable_attention


@keras.saving.register_keras_serializable(package="diffops")
class DeformableAttention(ProjectingLayer, PortedLayer):
    """Multi-scale deformable attention: each query samples a few points near its reference.

    Under mixed precision, positions are computed in float32.

    Args:
        num_heads: The number of heads. It must divide the value's width.
        num_levels: The number of feature maps.
        num_points: The points of each head on each level, or a list of them with one per level.
        offset_scale: With boxes as references, scales offsets to the box's size.
        sampling: `"bilinear"`, or `"discrete"` to read one pixel, which leaves offsets untrained.
        project: Whether there are `value_proj` and `output_proj`. D-FINE has neither.

    Call arguments:
        - `query`: `[B, Q, E]`, with any position embedding already added.
        - `value`: `[B, S, E]`, the levels in turn and each row by row, or a list of `[B, H, W, E]`.
        - `reference_points`: `[B, Q, L, 2]` points `(x, y)` or `[B, Q, L, 4]` boxes
            `(x, y, width, height)`, from 0 to 1 across a level. The `L` axis may be 1 or absent.
        - `level_shapes`: `[L, 2]` as `(height, width)`, a tensor or a plain list. Not given with a
            list of maps. As a model's input it may be `[B, L, 2]`, the same for all examples.
        - `value_mask`: `[B, S]`, or with a list of maps a list of `[B, H, W]`. True where a pixel
            counts, and False for padding. By default it is the value's Keras mask, if any.

    Output shape:
        `[B, Q, E]`.

    Examples:
        >>> maps = [tf.ones([2, 16, 24, 64]), tf.ones([2, 8, 12, 64])]
        >>> layer = DeformableAttention(num_heads=4, num_levels=2)
        >>> layer(tf.ones([2, 10, 64]), maps, tf.fill([2, 10, 2], 0.5)).shape
        TensorShape([2, 10, 64])
    """

    _torch_modules = ("sampling_offsets.", "attention_weights.", "value_proj.", "output_proj.")

    def __init__(
        self,
        num_heads: int = 8,
        num_levels: int = 4,
        num_points: int | Sequence[int] = 4,
        *,
        offset_scale: float = 0.5,
        sampling: str = "bilinear",
        project: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_choice("sampling", sampling, SAMPLINGS)
        self.num_heads = to_count("num_heads", num_heads)
        self.num_levels = to_count("num_levels", num_levels)
        counts = (
            np.full(num_levels, num_points) if np.ndim(num_points) == 0 else np.array(num_points)
        )
        if counts.shape != (num_levels,):
            raise ValueError(f"`num_points` must list {num_levels} levels, got {num_points}.")
        self._counts = tuple(to_count("num_points", count) for count in counts.tolist())
        self.num_points = list(self._counts) if np.ndim(num_points) else self._counts[0]
        self.offset_scale = float(offset_scale)
        self.sampling = sampling
        self.project = bool(project)
        self.supports_masking = True  # The output keeps the query's Keras mask.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Keras refuses plain lists and None as positional arguments, so these go by name.
        by_name = dict(zip(("level_shapes", "value_mask"), args[3:], strict=False))
        return super().__call__(*args[:3], *args[5:], **by_name, **kwargs)

    def build(self, query_shape: Sequence[Any], value_shape: Sequence[Any]) -> None:
        if len(query_shape) != 3 or query_shape[-1] is None:
            raise ValueError(f"`query` must have shape [B, Q, E] with E known, got {query_shape}.")
        width = _width_of(value_shape)
        if width is None or width % self.num_heads:
            raise ValueError(
                f"`value` must have a width divisible by num_heads = {self.num_heads}, got {width}."
            )
        self._width = width
        points = self.num_heads * sum(self._counts)
        self.sampling_offsets = self._dense(
            "sampling_offsets", query_shape[-1], 2 * points, "zeros", precise=True
        )
        self.sampling_offsets.bias.assign(self._initial_offsets().ravel())
        self.attention_weights = self._dense("attention_weights", query_shape[-1], points, "zeros")
        if self.project:
            self.value_proj = self._dense("value_proj", width, width)
            self.output_proj = self._dense("output_proj", width, width)

    def _initial_offsets(self) -> np.ndarray:
        """[M, T, 2]: each head looks along a ray of its own, and its points step along that."""
        angles = 2 * np.pi * np.arange(self.num_heads) / self.num_heads
        rays = np.stack([np.cos(angles), np.sin(angles)], -1)
        rays /= np.abs(rays).max(-1, keepdims=True)
        steps = np.concatenate([np.arange(count) + 1 for count in self._counts])
        return rays[:, None] * steps[:, None]

    def call(
        self,
        query: tf.Tensor,
        value: tf.Tensor | Sequence[tf.Tensor],
        reference_points: tf.Tensor,
        level_shapes: Any = None,
        value_mask: Any = None,
    ) -> tf.Tensor:
        if isinstance(value, list | tuple) and isinstance(value_mask, list | tuple):
            value_mask = _join_masks(value, value_mask)
        value, level_shapes = self._flatten_levels(value, level_shapes)
        if self.project:
            value = self.value_proj(value)
        if value_mask is not None:
            value_mask = tf.cast(value_mask, tf.bool)
            if not value_mask.shape.is_compatible_with(value.shape[:2]):
                raise ValueError(
                    f"`value_mask` must have shape {value.shape[:2]}, got {value_mask.shape}."
                )
            value = tf.where(value_mask[..., None], value, tf.zeros((), value.dtype))
        value = split_last_axis(value, self.num_heads, self._width // self.num_heads)

        output = deformable_attention(
            value,
            level_shapes,
            *self._points(query, reference_points, level_shapes),
            softmax=True,
            points_per_level=self._counts,
            sampling=self.sampling,
        )
        return self.output_proj(output) if self.project else output

    def sampling_points(
        self, query: tf.Tensor, reference_points: tf.Tensor, level_shapes: Any
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns where the queries sample, `[B, Q, M, T, 2]`, and with what weights.

        `T` runs over the points of all levels, level by level.
        """
        locations, logits = self._points(query, reference_points, self._level_shapes(level_shapes))
        return locations, tf.nn.softmax(logits)

    def _points(
        self, query: tf.Tensor, references: tf.Tensor, level_shapes: Any
    ) -> list[tf.Tensor]:
        """Their locations and logits."""
        if self.sampling == "discrete":  # One product would give the offsets a gradient of zeros.
            offsets, logits = self.sampling_offsets(query), self.attention_weights(query)
        else:
            offsets, logits = project_both(self.sampling_offsets, self.attention_weights, query)
        logits = split_last_axis(logits, self.num_heads, sum(self._counts))
        return [self._locations(offsets, references, level_shapes), logits]

    def _flatten_levels(self, value: Any, level_shapes: Any) -> tuple[tf.Tensor, Any]:
        if not isinstance(value, list | tuple):
            if level_shapes is None or value.shape.rank != 3:
                raise ValueError(
                    "`value` must be a list of [B, H, W, E] maps, or [B, S, E] with "
                    f"`level_shapes`, got shape {value.shape} and level_shapes={level_shapes}."
                )
            return tf.cast(value, self.compute_dtype), self._level_shapes(level_shapes)
        shapes = [level.shape for level in value]
        if len(value) != self.num_levels or any(shape.rank != 4 for shape in shapes):
            raise ValueError(
                f"`value` must list {self.num_levels} maps of [B, H, W, E], got {shapes}."
            )
        if level_shapes is not None:
            raise ValueError("`level_shapes` must be None when `value` is a list of maps.")
        sizes = [extents(level)[1:3] for level in value]
        flat = _join([tf.cast(level, self.compute_dtype) for level in value])
        return flat, self._level_shapes(sizes)

    def _level_shapes(self, level_shapes: Any) -> Any:
        """[L, 2]. Plain numbers stay on the host, where the op's function can check them."""
        sizes = tf.nest.flatten(level_shapes)
        if not any(tf.is_tensor(size) for size in sizes):
            shapes = np.array(level_shapes)
        else:
            shapes = to_indices("level_shapes", level_shapes)
        shapes = _of_every_example(shapes) if len(shapes.shape) == 3 else shapes
        if not tf.TensorShape([self.num_levels, 2]).is_compatible_with(shapes.shape):
            raise ValueError(
                f"`level_shapes` must have shape [{self.num_levels}, 2], got {list(shapes.shape)}."
            )
        return shapes

    def _locations(self, offsets: tf.Tensor, references: tf.Tensor, level_shapes: Any) -> tf.Tensor:
        offsets = split_last_axis(offsets, self.num_heads, sum(self._counts), 2)
        references = tf.cast(self._coordinates("reference_points", references), offsets.dtype)
        given = references.shape
        if given.rank == 3:
            references = references[:, :, None]
        if (
            references.shape.rank != 4
            or given[-1] not in (2, 4)
            or references.shape[2] not in (None, 1, self.num_levels)
        ):
            raise ValueError(
                f"`reference_points` must have shape [B, Q, {self.num_levels} or 1, 2 or 4], "
                f"got {given}."
            )
        level_of_point = np.repeat(np.arange(self.num_levels), self._counts)
        if references.shape[2] != 1:
            if references.shape[2] is None:
                references += tf.zeros([self.num_levels, 1], references.dtype)
            levels = tf.split(references, self.num_levels, axis=2)
            references = tf.concat([levels[level] for level in level_of_point], axis=2)
        references = references[:, :, None]
        if given[-1] == 2:
            sizes = tf.gather(tf.cast(level_shapes, offsets.dtype), level_of_point)[:, ::-1]
            return references + offsets / tf.maximum(sizes, 1)
        per_point = tf.constant(
            self.offset_scale / np.array(self._counts)[level_of_point, None], offsets.dtype
        )
        return references[..., :2] + offsets * (per_point * references[..., 2:])

    def compute_output_shape(
        self, query_shape: Sequence[Any], value_shape: Sequence[Any]
    ) -> tuple[Any, ...]:
        return *query_shape[:2], _width_of(value_shape)

    def _torch_slots(self) -> dict[str, Slot]:
        slots = linear_slots("sampling_offsets", self.sampling_offsets)
        slots |= linear_slots("attention_weights", self.attention_weights)
        if self.project:
            slots |= linear_slots("value_proj", self.value_proj)
            slots |= linear_slots("output_proj", self.output_proj)
        return slots

    def _torch_constants(self) -> dict[str, tuple[np.ndarray, str]]:
        scale = 1 / np.repeat(self._counts, self._counts)
        return {"num_points_scale": (scale, f"num_points={self.num_points}")}

    def get_config(self) -> dict[str, Any]:
        names = ("num_heads", "num_levels", "offset_scale", "sampling", "project")
        points = self.num_points if isinstance(self.num_points, int) else list(self.num_points)
        return {
            **super().get_config(),
            **{name: getattr(self, name) for name in names},
            "num_points": points,
        }


def _of_every_example(level_shapes: Any) -> Any:
    """[B, L, 2] as [L, 2]. A mismatch known only when the graph runs gives -1, a bad size."""
    seen = tf.get_static_value(level_shapes)
    if seen is None:
        agree = tf.reduce_all(tf.equal(level_shapes, level_shapes[:1]))
        return tf.where(agree, level_shapes[0], tf.constant(-1, level_shapes.dtype))
    if len(distinct := np.unique(seen, axis=0)) > 1:
        raise ValueError(
            "`level_shapes` must be the same for every example, so pad the maps and pass "
            f"`value_mask`, got {distinct[0].tolist()} and {distinct[1].tolist()}."
        )
    return seen[0]


def _width_of(value_shape: Sequence[Any]) -> int | None:
    is_list = isinstance(value_shape[0], list | tuple | tf.TensorShape)
    return (value_shape[0] if is_list else value_shape)[-1]


def _join(maps: Sequence[tf.Tensor]) -> tf.Tensor:
    """[B, H, W, E] maps as one [B, S, E]."""
    flat = []
    for level in maps:
        batch, height, width, channels = extents(level)
        flat.append(tf.reshape(level, [batch, height * width, channels]))
    return tf.concat(flat, axis=1)


def _join_masks(maps: Sequence[tf.Tensor], masks: Sequence[tf.Tensor | None]) -> tf.Tensor | None:
    """[B, H, W] masks as one [B, S]. Keras passes None for each map that has no mask."""
    if all(mask is None for mask in masks):
        return None
    if len(masks) != len(maps):
        raise ValueError(f"`value_mask` must list {len(maps)} masks, got {len(masks)}.")
    whole = [
        tf.ones(tf.shape(level)[:3], tf.bool) if mask is None else tf.cast(mask, tf.bool)
        for level, mask in zip(maps, masks, strict=True)
    ]
    return _join([mask[..., None] for mask in whole])[..., 0]
