"""Trains a model with every diffops layer on two workers, kills one, and resumes from a checkpoint.

The workers are two processes on this machine, under MultiWorkerMirroredStrategy. Their final
weights are compared with those of an uninterrupted run on one device.
"""

import argparse
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import diffops

WORKERS, BATCH, SIDE, WIDTH = 2, 8, 8, 8
STEPS, CHECKPOINT_EVERY, KILL_AFTER = 12, 4, 6


def paint(fragments: diffops.render.Fragments, colors: tf.Tensor) -> tf.Tensor:
    return diffops.render.interpolate(colors, fragments.faces, fragments)


def make_model() -> keras.Model:
    """Reads a signal, draws a triangle from it, and looks at the drawing to predict two numbers."""
    layers, ops = diffops.layers, keras.ops
    signal = keras.Input((10, 4))
    hidden = layers.Conv1D(WIDTH, 8, activation="tanh", name="conv1d")(signal)
    spread = layers.DepthwiseConv1D(2, padding="causal", name="depthwise")(hidden)
    shorter = layers.SeparableConv1D(WIDTH, 2, name="separable")(spread)
    hidden = hidden + layers.Conv1DTranspose(WIDTH, 2, name="transposed")(shorter)
    moves = layers.InnerProduct(4, activation="tanh", name="vertices")(hidden)
    corners = np.array([[-0.8, -0.7, 0, 1], [0.8, -0.6, 0, 1], [0.1, 0.8, 0, 1]], np.float32)
    blank = ops.zeros_like(signal[:, :1, :1])
    scene = [
        ops.tile(blank[..., None], (1, SIDE, SIDE, WIDTH)),
        0.2 * moves + corners,
        layers.InnerProduct(WIDTH, name="colors")(hidden),
        ops.cast(blank, "int32") + np.array([[0, 1, 2]], np.int32),
    ]
    image = layers.Rasterise()(scene) + layers.Rasterise(antialias=True)(scene)
    image = image + layers.Shade(paint, SIDE, SIDE, background=0.0)([scene[1], *scene[:1:-1]])
    cameras = [blank + np.eye(4, dtype=np.float32)] * 2
    mesh = diffops.render.Mesh(corners[:, :3], [[0, 1, 2]])
    drawn = layers.Draw(mesh, SIDE, SIDE, name="draw")([*cameras, scene[1][..., :3]])
    image = image + layers.DCNv2(WIDTH, padding="same", name="dcnv2")(drawn)
    image = image + layers.DCNv3(groups=2, name="dcnv3")(image)
    image = image + layers.DCNv4(groups=2, name="dcnv4")(image)
    attention = layers.DeformableAttention(2, num_levels=1, num_points=2, name="attention")
    seen = attention(hidden, [image], 0.5 + 0.2 * moves[..., :2])
    model = keras.Model(signal, layers.InnerProduct(2, name="head")(ops.mean(seen, axis=1)))
    # Some weights start at zero, and would leave others without a gradient in so short a run.
    rng = np.random.default_rng(0)
    for weight in model.trainable_weights:
        mean = 0.5 if weight.path.startswith("draw") else 0
        weight.assign(mean + 0.25 * rng.standard_normal(weight.shape))
    return model


def make_optimizer() -> keras.Optimizer:
    return keras.optimizers.SGD(0.02, momentum=0.9)


def batch_at(step: int) -> tuple[np.ndarray, np.ndarray]:
    """The data follow from the step, so a resumed run sees what an uninterrupted one does."""
    signals = np.random.default_rng(step).standard_normal((BATCH, 10, 4), np.float32)
    return signals, 1 + signals[:, 4, :2]


def train(
    strategy: tf.distribute.Strategy,
    checkpoints: Path,
    worker: int = 0,
    after_step: Callable[[int], None] = lambda done: None,
) -> tuple[keras.Model, int]:
    """Goes on from the latest checkpoint, if any. Also returns the step that it started from."""
    with strategy.scope():
        model, optimizer = make_model(), make_optimizer()
        optimizer.build(model.trainable_weights)
        checkpoint = tf.train.Checkpoint(model=model, optimizer=optimizer)
        manager = tf.train.CheckpointManager(checkpoint, checkpoints, max_to_keep=2)
        manager.restore_or_initialize()

    def replica_step(signals: tf.Tensor, targets: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            # The replicas' gradients are summed, so each divides by the whole batch's outputs.
            loss = tf.reduce_sum((model(signals, training=True) - targets) ** 2) / (2 * BATCH)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

    @tf.function
    def train_step(signals: tf.Tensor, targets: tf.Tensor) -> None:
        strategy.run(replica_step, (signals, targets))

    first = int(optimizer.iterations.numpy())
    for step in range(first, STEPS):
        train_step(*(x[worker :: strategy.num_replicas_in_sync] for x in batch_at(step)))
        if worker == 0 and (step + 1) % CHECKPOINT_EVERY == 0:
            manager.save(step + 1)
        after_step(step + 1)
    return model, first


def work(worker: int, folder: Path, stall: bool) -> None:
    def leave_with_launcher() -> None:
        os.read(sys.stdin.fileno(), 1)  # The pipe closes however the launcher ends.
        os._exit(1)

    def wait_to_be_killed(done: int) -> None:
        # Waiting makes the kill land at the same step, however busy the machine is.
        if stall and worker == 1 and done == KILL_AFTER:
            (folder / "stalled").touch()
            threading.Event().wait()

    threading.Thread(target=leave_with_launcher, daemon=True).start()
    # NCCL needs a GPU for each worker, and these may share one.
    ring = tf.distribute.experimental.CommunicationImplementation.RING
    strategy = tf.distribute.MultiWorkerMirroredStrategy(
        communication_options=tf.distribute.experimental.CommunicationOptions(implementation=ring)
    )
    model, first = train(strategy, folder / "checkpoints", worker, wait_to_be_killed)
    np.savez(folder / f"worker{worker}.npz", *model.get_weights(), first=first)
    (folder / f"done{worker}").touch()
    # A worker that left now could look like a failure to one that is still writing.
    threading.Event().wait()


def free_addresses() -> list[str]:
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(WORKERS)]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in held]


@contextlib.contextmanager
def cluster(folder: Path, *options: str) -> Iterator[list[subprocess.Popen[bytes]]]:
    """Starts the workers, and ends them on the way out."""
    addresses, workers = free_addresses(), []
    try:
        for index in range(WORKERS):
            config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
            settings = {"TF_CONFIG": json.dumps(config), "no_grpc_proxy": "127.0.0.1"}
            with (folder / f"worker{index}.log").open("w") as log:
                worker = subprocess.Popen(
                    [sys.executable, __file__, f"--worker={index}", f"--folder={folder}", *options],
                    env=os.environ | settings,
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                )
            workers.append(worker)
            print(f"Started worker {index} at {addresses[index]}, pid {worker.pid}", flush=True)
        yield workers
    finally:
        for worker in workers:
            worker.kill()
        for worker in workers:
            worker.communicate()


def wait_for(
    names: list[str], folder: Path, workers: list[subprocess.Popen[bytes]], seconds: float
) -> None:
    """Waits for the workers to write these files, and exits with their logs if they do not."""
    deadline = time.monotonic() + seconds
    while not all((folder / name).exists() for name in names):
        ended = any(worker.poll() is not None for worker in workers)
        if ended or time.monotonic() > deadline:
            logs = "".join(path.read_text()[-4000:] for path in sorted(folder.glob("*.log")))
            why = "A worker ended early" if ended else f"The workers took over {seconds:g} seconds"
            sys.exit(f"{logs}\n{why}.")
        time.sleep(0.1)


def largest_difference(these: list[np.ndarray], those: list[np.ndarray]) -> float:
    return float(np.max([np.abs(a - b).max() for a, b in zip(these, those, strict=True)]))


def launch(folder: Path, timeout: float) -> None:
    with cluster(folder, "--stall") as workers:
        wait_for(["stalled"], folder, workers, timeout)
        workers[1].kill()
        print(f"Killed worker 1 after step {KILL_AFTER} of {STEPS}")
    # The survivor cannot go on alone, so the whole cluster restarts.
    with cluster(folder) as workers:
        alone, _ = train(tf.distribute.get_strategy(), folder / "alone")
        wait_for([f"done{index}" for index in range(WORKERS)], folder, workers, timeout)

    expected, differences = alone.get_weights(), []
    for index in range(WORKERS):
        with np.load(folder / f"worker{index}.npz") as saved:
            print(f"Worker {index} resumed from step: {saved['first']}")
            found = [saved[f"arr_{n}"] for n in range(len(expected))]
        differences.append(largest_difference(found, expected))
    pairs = zip(alone.trainable_weights, make_model().trainable_weights, strict=True)
    moves = [np.abs(a - b).max() for a, b in pairs]
    print(f"Training moved every weight tensor by at least: {np.min(moves):.9f}")
    print(f"Largest difference from one uninterrupted device: {np.max(differences):.9f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each of two runs")
    parser.add_argument("--worker", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--stall", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Three processes share the GPU.
    # One GPU each keeps one replica to a worker, and TF32 would blur the comparison.
    tf.config.set_visible_devices(tf.config.list_physical_devices("GPU")[:1], "GPU")
    tf.config.experimental.enable_tensor_float_32_execution(False)
    if arguments.worker is not None:
        work(arguments.worker, arguments.folder, arguments.stall)
    else:
        with tempfile.TemporaryDirectory() as folder:
            launch(Path(folder), arguments.timeout)


if __name__ == "__main__":
    main()
