"""Two networks, each of diffops's layers or of stock ones, and a step that trains them."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import diffops
from benchmarks.case import normal
from benchmarks.workloads import LEVELS, pixel_centres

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
    if name == "encoder":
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
