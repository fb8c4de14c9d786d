"""The DeformableAttention layer."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from diffops.layers import DeformableAttention
from tests.support import (
    assert_close,
    assert_learns,
    assert_reloads,
    check_layer_gradients,
    distance,
    golden,
    randomise,
    refused,
    torch_weights,
)

LEVELS = [(4, 6), (2, 3)]


def inputs(rng, references=(2, 2), batch=2, width=8):
    return [
        rng.standard_normal((batch, 5, width), np.float32),
        rng.standard_normal((batch, 30, width), np.float32),
        rng.uniform(0.2, 0.8, (batch, 5, *references)).astype(np.float32),
    ]


def random_layer(rng, **options):
    layer = DeformableAttention(2, 2, [3, 1], **options)
    layer(*inputs(rng), LEVELS)
    randomise(layer, rng)
    return layer


@pytest.mark.parametrize(
    ("name", "sampling"),
    [
        ("deformable_detr", "bilinear"),
        *(
            (name, sampling)
            for name in ("rtdetr_v2", "dfine")
            for sampling in ("bilinear", "discrete")
        ),
    ],
)
def test_matches_the_original(run, name, sampling):
    data = golden(f"{name}_module")
    layer = DeformableAttention(
        int(data["num_heads"]),
        3,
        data["num_points"].tolist(),
        offset_scale=data.get("offset_scale", 0.5),
        sampling=sampling,
        project=name != "dfine",
    )
    query = data["query"] + data.get("position_embeddings", 0)
    arrays = [query, data["value"], data["reference_points"], data["level_shapes"]]
    arrays += [data["mask"]] if "mask" in data else []
    layer(*arrays)
    layer.load_torch_weights(torch_weights(data, "decoder.0.attn."), "decoder.0.attn")

    def call(*tensors):
        for tensor, array in zip(tensors[:3], arrays, strict=False):
            tensor.set_shape([*[None] * (array.ndim - 1), array.shape[-1]])
        return layer(*tensors)

    expected = data["output_discrete" if sampling == "discrete" else "output"]
    np.testing.assert_allclose(run(call, *arrays), expected, rtol=0, atol=1e-4)


def test_starts_as_published(rng):
    layer = DeformableAttention(8, 2, [2, 1])
    query, value, references = inputs(rng, width=16)
    layer(query, value, references, LEVELS)
    offsets = layer.sampling_offsets.bias.numpy().reshape(8, 3, 2)
    assert_close(offsets[0], np.array([[1, 0], [2, 0], [1, 0]]), 1e-6)
    assert_close(offsets[3], np.array([[-1, 1], [-2, 2], [-1, 1]]), 1e-6)
    nonzero = {weight.path.split("/", 1)[1] for weight in layer.weights if weight.numpy().any()}
    assert nonzero == {"sampling_offsets/bias", "value_proj/kernel", "output_proj/kernel"}
    assert 0.9 < np.abs(layer.value_proj.kernel).max() / np.sqrt(6 / 32) <= 1

    locations, weights = layer.sampling_points(query, references, LEVELS)
    # Head 3's last point is one pixel left and one down, on the level of 2 rows and 3 columns.
    assert_close(locations.numpy()[:, :, 3, 2], references[:, :, 1] + [-1 / 3, 1 / 2], 1e-6)
    assert_close(weights.numpy(), np.full((2, 5, 8, 3), 1 / 3), 1e-6)


@pytest.mark.parametrize("last", [2, 4])
def test_one_reference_serves_every_level(device, rng, last):
    layer = random_layer(rng, project=False)
    query, value, references = inputs(rng, (1, last))
    expected = layer(query, value, references.repeat(2, axis=2), LEVELS).numpy()
    for shared in references, references[:, :, 0]:
        assert_close(layer(query, value, shared, level_shapes=LEVELS).numpy(), expected, 1e-6)


def test_maps_and_masks_may_come_as_lists(run, rng):
    layer = random_layer(rng)
    query, value, references = inputs(rng)
    mask = rng.random((2, 30)) < 0.7
    expected = layer(query, value, references, LEVELS, mask).numpy()
    assert np.abs(expected - layer(query, value, references, LEVELS)).max() > 0.01
    value[~mask] = np.nan

    def call(*parts):
        maps = [tf.ensure_shape(part, [None, None, None, 8]) for part in parts[:2]]
        return layer(query, maps, references, value_mask=list(parts[2:]))

    maps = value[:, :24].reshape(2, 4, 6, 8), value[:, 24:].reshape(2, 2, 3, 8)
    assert_close(
        run(call, *maps, mask[:, :24].reshape(2, 4, 6), mask[:, 24:].reshape(2, 2, 3)),
        expected,
        1e-5,
    )


def test_maps_bring_their_keras_masks(device, rng):
    layer = random_layer(rng)
    query, value, references = inputs(rng)
    value[:, 3:9] = 0
    maps = [value[:, :24].reshape(2, 4, 6, 8), value[:, 24:].reshape(2, 2, 3, 8)]
    assert_close(
        layer(query, maps, references).numpy(),
        layer(query, value, references, LEVELS).numpy(),
        1e-6,
    )
    masked = layer(query, [keras.layers.Masking()(maps[0]), maps[1]], references)
    assert_close(
        masked.numpy(), layer(query, value, references, LEVELS, value.any(-1)).numpy(), 1e-6
    )


@pytest.mark.parametrize("last", [2, 4])
def test_gradients_match_finite_differences(run, rng, last):
    levels = [(2, 3), (1, 2)]
    arrays = rng.random((1, 2, 2)), rng.random((1, 8, 2)), rng.uniform(0.3, 0.7, (1, 2, 2, last))
    layer = DeformableAttention(2, 2, [2, 1], dtype="float64")
    layer(*arrays, levels)
    randomise(layer, rng, 0.7)
    check_layer_gradients(run, layer, *arrays, level_shapes=levels)


@pytest.mark.parametrize("nested", [False, True])
def test_positions_stay_float32_in_mixed_precision(run, mixed_precision, nested):
    attention = DeformableAttention(1, 1, 1, project=False)

    class Outer(keras.layers.Layer):
        def __init__(self):
            super().__init__(autocast=False)
            self.attention = attention

        def call(self, query, value, references):
            return self.attention(query, value, references, [(1, 1000)])

    # Every query aims 300.25 pixels left of a pixel of its own, on a level that counts to 16.
    columns = np.arange(700, 1000)
    value = np.float32(np.arange(1000) % 16).reshape(1, 1000, 1)
    references = np.float32([(columns + 0.5 - 300.25) / 1000, 0 * columns + 0.5]).T[None]
    query = np.zeros((1, 300, 1), np.float32)
    attention(query, value, references, [(1, 1000)])
    attention.sampling_offsets.bias.assign([300.25, 0])
    layer = Outer() if nested else lambda *x: attention(*x, [(1, 1000)])
    output = run(
        lambda v, r: layer(
            query, tf.ensure_shape(v, value.shape), tf.ensure_shape(r, references.shape)
        ),
        value,
        references,
    )
    assert output.dtype.name == mixed_precision
    np.testing.assert_allclose(np.float32(output).ravel(), columns % 16, atol=0.01)


def test_half_precision_references_warn_once(rng):
    layer = random_layer(rng)
    query, value, references = inputs(rng)
    with pytest.warns(UserWarning, match="`reference_points` in float16.*autocast=False") as caught:
        for _ in range(2):
            layer(query, value, np.float16(references), LEVELS)
    assert len(caught) == 1


def functional_model(shapes="list"):
    tensors = [keras.Input(shape) for shape in [(5, 8), (30, 8), (5, 2, 2)]]
    layer = DeformableAttention(2, 2, [3, 1], offset_scale=0.25)
    if shapes == "input":
        tensors.append(keras.Input((2, 2), dtype="int32"))
        return keras.Model(tensors, layer(*tensors))
    return keras.Model(tensors, layer(*tensors, LEVELS))


def assert_fits(rng):
    model = functional_model()
    assert (
        model.output.shape == (None, 5, 8) and model.output.dtype == model.layers[-1].compute_dtype
    )
    x = inputs(rng, batch=8)
    target = x[1][:, 24:].mean(1, keepdims=True).repeat(5, axis=1)
    assert_learns(model, x, target, rate=0.03, epochs=60)


def test_fits(device, rng):
    assert_fits(rng)


def test_fits_in_mixed_precision(device, rng, mixed_precision):
    assert_fits(rng)


@pytest.mark.slow
@pytest.mark.parametrize("shapes", ["list", "input"])
def test_reloads_in_a_new_process(device, rng, tmp_path, shapes):
    model = functional_model(shapes)
    randomise(model, rng)
    assert_reloads(model, inputs(rng) + [np.int32([LEVELS] * 2)] * (shapes == "input"), tmp_path)


def test_loading_names_every_bad_weight_and_loads_none(rng):
    data = golden("rtdetr_v2_module")
    state = torch_weights(data)
    layer = DeformableAttention(4, 3, 4)
    with refused("must be built"):
        layer.load_torch_weights(state)
    arrays = [data[name] for name in ("query", "value", "reference_points", "level_shapes")]
    layer(*arrays)
    bad = {**state, "value_proj.weight": state["value_proj.weight"][1:]}
    del bad["output_proj.bias"]
    with refused(
        r"`output_proj.bias` is missing; `value_proj.weight` must have shape "
        r"\[24, 24\], got \[23, 24\]"
    ):
        layer.load_torch_weights(bad)
    assert not layer.attention_weights.kernel.numpy().any()

    layer = DeformableAttention(4, 3, 4, project=False)
    layer(*arrays)
    with refused("`value_proj.weight` has no place"):
        layer.load_torch_weights(state)


def test_bad_input_is_refused(rng):
    query, value, references = inputs(rng)
    layer = random_layer(rng)
    with refused(r"\[B, S, E\] with `level_shapes`"):
        layer(query, value, references)
    with refused(r"`level_shapes` must have shape \[2, 2\], got \[1, 2\]"):
        layer(query, value, references, [(5, 6)])
    with refused("`level_shapes` must add up to the 30 pixels"):
        layer(query, value, references, [(5, 6), (1, 1)])
    with refused(r"`reference_points` must have shape \[B, Q, 2 or 1, 2 or 4\]"):
        layer(query, value, references[..., :1], LEVELS)
    with refused("`value_mask` must have shape"):
        layer(query, value, references, LEVELS, np.ones((2, 29), bool))
    with refused("divisible by num_heads = 3, got 8"):
        DeformableAttention(3, 2)(query, value, references, LEVELS)
    with refused("`num_points` must list 4 levels"):
        DeformableAttention(num_points=[1, 2])


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16", "mixed_float16"])
def test_many_queries_under_xla_match_the_plain_call(device, rng, policy):
    """Their projections run on our product, and the offsets' gradients in the layer's own type."""
    layer = DeformableAttention(2, 1, 2, dtype=policy)
    maps = tf.cast(np.float32(np.sin(np.indices((1, 64, 64, 8)).sum(0) / 9)), layer.compute_dtype)
    query = tf.cast(rng.standard_normal((1, 4096, 8), np.float32), layer.compute_dtype)
    references = rng.random((1, 4096, 2), np.float32)
    layer(query, [maps], references), randomise(layer, rng)

    def step(query):
        with tf.GradientTape() as tape:
            tape.watch(query)
            output = layer(query, [maps], references)
        gradients = tape.gradient(output, [query, *layer.trainable_weights], output)
        return [layer.sampling_points(query, references, [(64, 64)])[0], output, *gradients]

    (places, *found), (right, *expected) = tf.function(step, jit_compile=True)(query), step(query)
    assert_close(places.numpy(), right.numpy(), 1e-6)
    for one, other in zip(found, expected, strict=True):
        assert distance(np.float32(one), np.float32(other)) < (
            1e-4 if policy == "float32" else 0.02
        )
