"""Two networks, each from diffops's layers or from stock ones, and a step that trains them."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

import diffops
from benchmarks import workloads
from benchmarks.case import normal


class Task(NamedTuple):
    model: keras.Model
    inputs: np.ndarray
    labels: np.ndarray
    loss: keras.losses.Loss


def encoder(ours: bool, batch: int, levels: Sequence[tuple[int, int]], depth: int = 6) -> Task:
    """Deformable DETR's encoder, without dropout or position embeddings."""
    dense = diffops.layers.InnerProduct if ours else keras.layers.Dense
    centres = workloads.pixel_centres(levels).astype(np.float32)
    shape = (batch, len(centres), 256)
    references = tf.constant(np.tile(centres, (batch, 1, 1)))
    tokens = inputs = keras.Input(batch_shape=shape)
    for _ in range(depth):
        attention = diffops.layers.DeformableAttention(num_levels=len(levels))
        attended = attention(tokens, tokens, references, levels)
        tokens = keras.layers.LayerNormalization()(tokens + attended)
        tokens = keras.layers.LayerNormalization()(tokens + dense(256)(dense(1024, "relu")(tokens)))
    data = (normal(seed, shape, np.float32) for seed in range(2))
    return Task(
        keras.Model(inputs, tokens), next(data), next(data), keras.losses.MeanSquaredError()
    )


def convolutions(ours: bool, batch: int) -> Task:
    """Classifies windows of 128 readings from 9 sensors."""
    conv = diffops.layers.Conv1D if ours else keras.layers.Conv1D
    dense = diffops.layers.InnerProduct if ours else keras.layers.Dense
    layers = [
        keras.Input((128, 9)),
        conv(64, 5, padding="same", activation="relu"),
        conv(64, 5, padding="same", activation="relu"),
        conv(64, 9, strides=2, padding="same", activation="relu"),
        conv(128, 3, dilation_rate=2, padding="causal", activation="relu"),
        keras.layers.GlobalAveragePooling1D(),
        dense(6),
    ]
    inputs, labels = normal(0, (batch, 128, 9), np.float32), np.arange(batch) % 6
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    return Task(keras.Sequential(layers), inputs, labels, loss)


def training_step(task: Task, ours: bool, jit_compile: bool) -> Callable[[], Any]:
    """Returns a step of Adam that gives the loss. TensorFlow has no deformable attention, so
    unless `ours` it is built from plain ops."""
    weights = task.model.trainable_variables
    optimizer = keras.optimizers.Adam(1e-4)
    optimizer.build(weights)

    @tf.function(jit_compile=jit_compile, autograph=False)
    def step(inputs: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape, contextlib.nullcontext() if ours else diffops.portable():
            loss = task.loss(labels, task.model(inputs, training=True))
        optimizer.apply(tape.gradient(loss, weights), weights)
        return loss

    batch = tf.identity(task.inputs), tf.identity(task.labels)
    return lambda: step(*batch)
