"""Trains a small detector, built from DCNv4 and deformable attention, to find and read digits.

The digits are scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and
C. Kaynak, UCI Machine Learning Repository).
"""

import argparse
from pathlib import Path

import keras
import numpy as np
from PIL import Image, ImageDraw
from sklearn.datasets import load_digits

import diffops

CANVAS, DIGIT, DIGITS_PER_CANVAS = 64, 14, 4
GRID = 4  # There is one query for each cell of this grid, and it answers for digits centred there.
WIDTH, NOTHING = 48, 10
LEVELS = [(16, 16), (8, 8)]
CELL_CENTRES = (np.indices((GRID, GRID))[::-1].reshape(2, -1).T + 0.5) / GRID


def scatter(
    digits: np.ndarray, labels: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Returns canvases, and each query's class and centre (its own cell's, if it has no digit)."""
    canvases = np.zeros((count, CANVAS, CANVAS, 1), np.float32)
    classes = np.full((count, GRID**2), NOTHING)
    centres = np.tile(CELL_CENTRES, (count, 1, 1))
    for canvas, own_classes, own_centres in zip(canvases, classes, centres, strict=True):
        corners: list[np.ndarray] = []
        while len(corners) < DIGITS_PER_CANVAS:
            corner = rng.integers(0, CANVAS - DIGIT + 1, 2)
            if all(np.abs(corner - other).max() >= CANVAS // GRID for other in corners):
                corners.append(corner)
        for (x, y), pick in zip(corners, rng.integers(len(digits), size=len(corners)), strict=True):
            canvas[y : y + DIGIT, x : x + DIGIT, 0] = digits[pick]
            centre = (np.array([x, y]) + DIGIT / 2) / CANVAS
            column, row = (centre * GRID).astype(int)
            own_classes[row * GRID + column], own_centres[row * GRID + column] = (
                labels[pick],
                centre,
            )
    return canvases, {"classes": classes, "centres": centres.astype(np.float32)}


def downsample(x: keras.KerasTensor, width: int) -> keras.KerasTensor:
    return keras.layers.Conv2D(width, 3, strides=2, padding="same", activation="relu")(x)


def deformable_block(x: keras.KerasTensor) -> keras.KerasTensor:
    normalised = keras.layers.LayerNormalization()(x)
    return keras.layers.LayerNormalization()(x + diffops.layers.DCNv4(groups=3)(normalised))


class DecoderBlock(keras.layers.Layer):
    """Attends around each query's reference point, and moves that point towards its digit."""

    def __init__(self) -> None:
        super().__init__(autocast=False)
        self.attention = diffops.layers.DeformableAttention(6, len(LEVELS), num_points=2)
        self.norms = [keras.layers.LayerNormalization() for _ in range(2)]
        self.expand = keras.layers.Dense(2 * WIDTH, activation="relu")
        self.reduce = keras.layers.Dense(WIDTH)
        self.move = keras.layers.Dense(2, kernel_initializer="zeros")

    def call(
        self, queries: keras.KerasTensor, maps: list[keras.KerasTensor], points: keras.KerasTensor
    ) -> tuple[keras.KerasTensor, keras.KerasTensor]:
        queries = self.norms[0](queries + self.attention(queries, maps, points))
        queries = self.norms[1](queries + self.reduce(self.expand(queries)))
        return queries, points + self.move(queries) / (4 * GRID)


def build_models() -> tuple[keras.Model, keras.Model, DecoderBlock]:
    """Returns the detector, a model of its last block's queries and points, and that block."""
    canvas = keras.Input((CANVAS, CANVAS, 1))
    fine = deformable_block(downsample(downsample(canvas, 16), WIDTH))
    coarse = deformable_block(downsample(fine, WIDTH))
    queries = keras.layers.Reshape((GRID**2, WIDTH))(keras.layers.AveragePooling2D(2)(coarse))
    points = keras.ops.zeros_like(queries[..., :2]) + CELL_CENTRES.astype(np.float32)
    queries, points = DecoderBlock()(queries, [fine, coarse], points)
    last = DecoderBlock()
    answers, centres = last(queries, [fine, coarse], points)
    detector = keras.Model(canvas, {"classes": keras.layers.Dense(11)(answers), "centres": centres})
    return detector, keras.Model(canvas, [queries, points]), last


def draw(
    canvases: np.ndarray, found: dict[str, np.ndarray], locations: np.ndarray, weights: np.ndarray
) -> Image.Image:
    """Marks each detection, and the points that its query samples, larger for more weight."""
    side, colors = 5 * CANVAS, ["#ff6b5e", "#4fc3f7", "#ffd54f", "#81d88a", "#d59bff"]
    picture = Image.new("RGB", (len(canvases) * (side + 4) - 4, side), "white")
    for n, canvas in enumerate(canvases):
        panel = Image.fromarray(np.uint8(200 * canvas[..., 0])).resize((side, side)).convert("RGB")
        pen, classes = ImageDraw.Draw(panel), found["classes"][n].argmax(-1)
        for i, query in enumerate(np.flatnonzero(classes != NOTHING)):
            color, half = colors[i % len(colors)], side * DIGIT / CANVAS / 2
            x, y = side * found["centres"][n, query]
            pen.rectangle([x - half, y - half, x + half, y + half], outline=color)
            pen.text((x - half + 3, y - half), str(classes[query]), fill=color, font_size=16)
            points = side * locations[n, query].reshape(-1, 2)
            for point, weight in zip(points, weights[n, query].ravel(), strict=True):
                pen.circle(point.tolist(), 1 + 4 * weight**0.5, fill=color)
        picture.paste(panel, (n * (side + 4), 0))
    return picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--output", type=Path, default=Path("out"), help="a folder (default: out)")
    args = parser.parse_args()
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)

    data = load_digits()
    digits = np.array(
        [Image.fromarray(np.float32(x / 16)).resize((DIGIT, DIGIT)) for x in data.images]
    ).clip(0, 1)
    held_out = rng.random(len(digits)) < 0.2  # Images of digits that training never sees.
    training = scatter(digits[~held_out], data.target[~held_out], 6400, rng)
    canvases, truth = scatter(digits[held_out], data.target[held_out], 500, rng)

    detector, before_last, last = build_models()
    steps = args.epochs * len(training[0]) // 32
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, steps, warmup_target=5e-3, warmup_steps=50
    )
    detector.compile(
        keras.optimizers.Adam(schedule),
        {"classes": keras.losses.SparseCategoricalCrossentropy(from_logits=True), "centres": "mae"},
        loss_weights={"classes": 1, "centres": 20},
    )
    detector.fit(*training, batch_size=32, epochs=args.epochs, verbose=2)

    found = detector.predict(canvases, batch_size=50, verbose=0)
    present, classes = truth["classes"] != NOTHING, found["classes"].argmax(-1)
    near = np.linalg.norm(found["centres"] - truth["centres"], axis=-1) * CANVAS <= 3
    right = (classes == truth["classes"]) & near
    print(f"Held-out accuracy (right digit, within 3 pixels): {right[present].mean():.3f}")
    print(f"False detections a canvas: {(classes[~present] != NOTHING).sum() / len(canvases):.3f}")

    shown = canvases[:3]
    queries, points = before_last(shown)
    locations, weights = last.attention.sampling_points(queries, points, LEVELS)
    args.output.mkdir(parents=True, exist_ok=True)
    draw(shown, found, locations.numpy(), weights.numpy()).save(args.output / "detect_digits.png")
    print(f"Wrote {args.output / 'detect_digits.png'}")


if __name__ == "__main__":
    main()
