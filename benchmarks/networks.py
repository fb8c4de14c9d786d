"""Whole jobs: two networks, of diffops's layers or of stock ones, and a textured render."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import diffops
from benchmarks.case import normal
from benchmarks.workloads import LEVELS, blob, pixel_centres, project
from diffops import render

Task = tuple[keras.Model, np.ndarray, np.ndarray, keras.losses.Loss]  # With inputs and labels.


def encoder(ours: bool, batch: int, levels: Sequence[tuple[int, int]], depth: int = 6) -> Task:
    """Deformable DETR's encoder, without dropout or position embeddings."""
    dense = diffops.layers.InnerProduct if ours else keras.layers.Dense
    references = tf.constant(np.tile(pixel_centres(levels), (batch, 1, 1)), tf.float32)
    shape = (*references.shape[:2], 256)
    tokens = inputs = keras.Input(batch_shape=shape)
    for _ in range(depth):
        attention = diffops.layers.DeformableAttention(num_levels=len(levels))
        attended = attention(tokens, tokens, references, levels)
        tokens = keras.layers.LayerNormalization()(tokens + attended)
        tokens = keras.layers.LayerNormalization()(tokens + dense(256)(dense(1024, "relu")(tokens)))
    loss = keras.losses.MeanSquaredError()
    return keras.Model(inputs, tokens), normal(0, shape), normal(1, shape), loss


def convolutions(ours: bool, batch: int) -> Task:
    """Classifies windows of 128 readings from 9 sensors."""
    conv = diffops.layers.Conv1D if ours else keras.layers.Conv1D
    layers = [
        keras.Input((128, 9)),
        conv(64, 5, padding="same", activation="relu"),
        conv(64, 5, padding="same", activation="relu"),
        conv(64, 9, strides=2, padding="same", activation="relu"),
        conv(128, 3, dilation_rate=2, padding="causal", activation="relu"),
        keras.layers.GlobalAveragePooling1D(),
        (diffops.layers.InnerProduct if ours else keras.layers.Dense)(6),
    ]
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    return keras.Sequential(layers), normal(0, (batch, 128, 9)), np.arange(batch) % 6, loss


def build(name: str, ours: bool, on_gpu: bool) -> Task:
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy("mixed_bfloat16" if name.endswith("-bf16") else "float32")
    if name.startswith("encoder"):
        return encoder(ours, 2, LEVELS) if on_gpu else encoder(ours, 1, LEVELS[1:])
    return convolutions(ours, 4096 if on_gpu else 256)


def training_step(task: Task, ours: bool, xla: bool) -> Callable[[], Any]:
    """Returns a step of Adam that gives the loss. Stock attention is `diffops.portable()`'s."""
    model, inputs, labels, loss = task
    optimizer, weights = keras.optimizers.Adam(1e-4), model.trainable_variables
    optimizer.build(weights)

    @tf.function(jit_compile=xla, autograph=False)
    def step(inputs: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape, contextlib.nullcontext() if ours else diffops.portable():
            value = loss(labels, model(inputs, training=True))
        optimizer.apply(tape.gradient(value, weights), weights)
        return value

    return partial(step, tf.identity(inputs), tf.identity(labels))


def textured_render(batch: int, xla: bool) -> list[Callable[[], Any]]:
    """The blob under a mipmapped texture, antialiased: its pictures, and a loss's gradients."""
    points, faces = blob(100)
    uv = np.stack(np.meshgrid(np.arange(100) / 100, np.linspace(1, 0, 101)), -1).reshape(-1, 2)
    vertices = np.array([project(points, 0.3 + 0.1 * i) for i in range(batch)], np.float32)
    floats = vertices, normal(0, (1024, 1024, 3)), np.float32(uv), normal(1, (batch, 512, 512, 3))

    def forward(*tensors: tf.Tensor) -> tf.Tensor:
        vertices, texels, uv, _, faces = tensors

        def shader(found: render.Fragments) -> tf.Tensor:
            at, slopes = render.interpolate(uv, faces, found, derivatives=True)
            return render.texture(texels, at, uv_derivatives=slopes, filter="mipmap")

        return render.shade(shader, vertices, faces, 512, 512, background=0.2, antialias=True)

    def both(*tensors: tf.Tensor) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(tensors[:2])
            loss = tf.reduce_sum(tf.square(forward(*tensors) - tensors[3]))
        return tape.gradient(loss, tensors[:2])

    inputs = list(map(tf.identity, [*floats, faces]))
    return [
        partial(tf.function(x, jit_compile=xla, autograph=False), *inputs) for x in (forward, both)
    ]
