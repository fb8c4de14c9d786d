"""Runs a sentence encoder's feed-forward blocks in float32 and in int8, and compares them.

The model is sentence-transformers/all-MiniLM-L6-v2 (Apache 2.0), or another BERT encoder. It is
fetched from the Hugging Face Hub, unless it is a folder.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import diffops

SENTENCES = [
    "A cat is asleep on the windowsill.",
    "The kitten dozes in the sun by the window.",
    "Interest rates rose again this quarter.",
    "The central bank has made borrowing dearer.",
    "Simmer the lentils until they are soft.",
    "Cook the beans slowly over a low heat.",
    "The train to the coast leaves at nine.",
    "Our rail journey to the seaside starts in the morning.",
    "The compiler reports an error on line ten.",
    "This program does not build because of a syntax mistake.",
    "She scored in the last minute of the match.",
    "A late goal decided the football game.",
]


class Encoder:
    """BERT, with feed-forward blocks of the given kind of layer."""

    def __init__(
        self, config: dict, weights: dict[str, np.ndarray], dense: type[keras.Layer]
    ) -> None:
        self.config, self.weights = config, weights
        self.blocks = [self._feed_forward(i, dense) for i in range(config["num_hidden_layers"])]

    def _feed_forward(self, index: int, dense: type[keras.Layer]) -> keras.Model:
        width, hidden = self.config["hidden_size"], self.config["intermediate_size"]
        block = keras.Sequential([keras.Input((None, width)), dense(hidden, "gelu"), dense(width)])
        names = [f"encoder.layer.{index}.{part}.dense" for part in ("intermediate", "output")]
        block.set_weights(
            [self.weights[f"{name}.{kind}"].T for name in names for kind in ("weight", "bias")]
        )
        return block

    def _linear(self, name: str, x: tf.Tensor) -> tf.Tensor:
        kernel, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return diffops.inner_product(x, kernel, bias, transpose_kernel=True)

    def _normalise(self, name: str, x: tf.Tensor) -> tf.Tensor:
        gamma, beta = (self.weights[f"{name}.LayerNorm.{kind}"] for kind in ("weight", "bias"))
        return keras.ops.layer_normalization(x, gamma, beta, epsilon=self.config["layer_norm_eps"])

    def _attend(self, name: str, x: tf.Tensor, mask: np.ndarray) -> tf.Tensor:
        heads = (*mask.shape, self.config["num_attention_heads"], -1)
        inputs = (
            tf.reshape(self._linear(f"{name}.self.{part}", x), heads)
            for part in ("query", "key", "value")
        )
        mixed = keras.ops.dot_product_attention(*inputs, mask=mask[:, None, None])
        return self._linear(f"{name}.output.dense", tf.reshape(mixed, x.shape))

    def embed(self, tokens: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Returns a unit vector for each sentence."""
        words, places, kinds = (
            self.weights[f"embeddings.{name}_embeddings.weight"]
            for name in ("word", "position", "token_type")
        )
        x = self._normalise("embeddings", words[tokens] + places[: tokens.shape[1]] + kinds[0])
        for index, block in enumerate(self.blocks):
            name = f"encoder.layer.{index}"
            x = self._normalise(
                f"{name}.attention.output", x + self._attend(f"{name}.attention", x, mask)
            )
            x = self._normalise(f"{name}.output", x + block(x))
        sums = (x.numpy() * mask[..., None]).sum(1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def nearest(embeddings: np.ndarray) -> np.ndarray:
    return (embeddings @ embeddings.T - 2 * np.eye(len(embeddings))).argmax(1)


def milliseconds(step: Callable[[], tf.Tensor]) -> float:
    times = []
    for _ in range(8):
        start = time.perf_counter()
        step().numpy()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def report(label: str, encoder: Encoder, embeddings: np.ndarray, expected: np.ndarray) -> None:
    size = sum(weight.nbytes for block in encoder.blocks for weight in block.get_weights())
    inputs = tf.random.normal([16, 64, encoder.config["hidden_size"]])
    all_blocks = tf.function(lambda x: sum(block(x)[0, 0] for block in encoder.blocks))
    taken = milliseconds(lambda: all_blocks(inputs))
    cosine = (embeddings * expected).sum(1).min()
    same = (nearest(embeddings) == nearest(expected)).mean()
    print(f"{label}, least cosine to Dense's embeddings: {cosine:.6f}")
    print(f"{label}, same nearest sentence: {same:.2f}")
    print(f"{label}, megabytes in the feed-forward blocks: {size / 1e6:.1f}")
    print(f"{label}, milliseconds in them for 1,024 tokens: {taken:.1f}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="sentence-transformers/all-MiniLM-L6-v2")
    model = parser.parse_args().model
    config_file, weights_file, tokenizer_file = (
        str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)
        for name in ("config.json", "model.safetensors", "tokenizer.json")
    )
    config, weights = json.loads(Path(config_file).read_text()), load_file(weights_file)
    tokenizer = Tokenizer.from_file(tokenizer_file).compile()
    ids = [tokenizer.encode(sentence, padding=None).ids for sentence in SENTENCES]
    tokens = keras.utils.pad_sequences(ids, padding="post", value=-1)
    batch = tokens.clip(0), tokens >= 0

    stock = Encoder(config, weights, keras.layers.Dense)
    expected = stock.embed(*batch)
    print(f'Nearest to "{SENTENCES[0]}" is "{SENTENCES[nearest(expected)[0]]}"\n')
    report("Dense", stock, expected, expected)
    ours = Encoder(config, weights, diffops.layers.InnerProduct)
    report("InnerProduct in float32", ours, ours.embed(*batch), expected)
    for block in ours.blocks:
        for layer in block.layers:
            layer.quantize("int8")
    report("InnerProduct in int8", ours, ours.embed(*batch), expected)


if __name__ == "__main__":
    main()
