"""What DeformableAttention and DCNv4 share: freezing, quantizing and checkpoints."""

import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

import diffops
from diffops.layers import DCNv4, DeformableAttention
from tests.support import TOLERANCES, assert_close, assert_learns, distance, randomise, refused


def make_model(**options):
    images = keras.Input((4, 4, 8))
    maps = DCNv4(2, dw_kernel_size=3, center_feature_scale=True, name="dcn", **options)(images)
    queries = keras.layers.Reshape((16, 8))(images)
    attention = DeformableAttention(2, 1, 2, name="attention", **options)
    return keras.Model(images, attention(queries, [maps], keras.ops.sigmoid(queries[..., :2])))


@pytest.fixture
def x(rng):
    return rng.standard_normal((2, 4, 4, 8), np.float32)


def quantize(model, mode="int8"):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of the layers that stay as they are.
        model.quantize(mode)


def test_they_stay_frozen_and_can_thaw(tmp_path):
    model = make_model(trainable=False)
    model.save(tmp_path / "model.keras")
    for each in model, keras.saving.load_model(tmp_path / "model.keras"):
        assert not each.trainable_weights
        each.trainable = False  # TensorFlow ignores an assignment of the present value.
        each.trainable = True
        assert len(each.trainable_weights) == len(each.weights) == 18


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_quantized_they_keep_their_positions_and_reload(device, rng, x, tmp_path, mode):
    model = make_model()
    randomise(model, rng)
    exact = model(x).numpy()
    quantize(model, mode)
    dcn, attention = map(model.get_layer, ("dcn", "attention"))
    assert dcn.value_proj.quantization_mode == attention.output_proj.quantization_mode == mode
    assert dcn.offset_mask.kernel.dtype == attention.sampling_offsets.kernel.dtype == "float32"
    assert mode == "int4" or distance(model(x), exact) < 0.03
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(loaded(x).numpy(), model(x).numpy(), 1e-6)
    with refused("is quantized. Load its weights first"):
        dcn.load_torch_weights({})


def test_positions_that_0_1_0_quantized_still_load(rng, x, tmp_path):
    old, new = make_model(), make_model()
    randomise(old, rng)
    old.get_layer("dcn").offset_mask.precise = False
    for model in old, new:
        quantize(model)
    old.save_weights(tmp_path / "model.weights.h5")
    new.load_weights(tmp_path / "model.weights.h5")
    stored, loaded = (model.get_layer("dcn").offset_mask for model in (old, new))
    assert_close(loaded.kernel.numpy(), stored.kernel.numpy() / stored.kernel_scale.numpy(), 1e-6)
    assert distance(new(x), old(x)) < 0.03
    again = make_model()
    again.get_layer("dcn").offset_mask.precise = False
    quantize(again)
    tf.train.Checkpoint(again).read(tf.train.Checkpoint(old).write(tmp_path / "checkpoint"))
    np.testing.assert_array_equal(again(x), old(x))


def test_dcnv4_learns_in_the_place_of_a_convolution(device, rng):
    x = rng.standard_normal((32, 6, 6, 4))
    model = keras.Sequential([keras.Input((6, 6, 4)), DCNv4(2), keras.layers.ReLU()])
    assert_learns(model, x, x.clip(0), rate=0.02, share=0.5, epochs=60)


@pytest.mark.parametrize("counts", [[3, 6, 3], [4, 4, 4]])
def test_a_checkpoint_must_have_the_same_points_on_each_level(counts):
    layer = DeformableAttention(4, 3, 4, project=False)
    layer.build((1, 5, 32), (1, 84, 32))
    state = {"num_points_scale": np.float16(1 / np.repeat(counts, counts))}
    for name, rows in ("sampling_offsets", 96), ("attention_weights", 48):
        state |= {f"{name}.weight": np.ones((rows, 32)), f"{name}.bias": np.ones(rows)}
    if counts == [4, 4, 4]:
        layer.load_torch_weights(state)
    else:
        with refused("`num_points_scale` must agree with num_points=4"):
            layer.load_torch_weights(state)
    assert np.all(layer.attention_weights.kernel.numpy() == (counts == [4, 4, 4]))


def test_a_checkpoint_loads_under_lora(rng):
    layer = DeformableAttention(1, 1, 2, project=False)
    layer.build((1, 5, 4), (1, 6, 4))
    layer.attention_weights.enable_lora(1)
    randomise(layer, rng)
    state = {}
    for name, rows in ("sampling_offsets", 4), ("attention_weights", 2):
        state |= {f"{name}.weight": rng.random((rows, 4)), f"{name}.bias": rng.random(rows)}
    layer.load_torch_weights(state)
    query = rng.random((5, 4), np.float32)
    expected = query @ state["attention_weights.weight"].T + state["attention_weights.bias"]
    assert_close(layer.attention_weights(query).numpy(), expected, 2e-5)
    assert layer.attention_weights.lora_kernel_a.numpy().all()  # So that LoRA can still learn.


def test_level_shapes_that_differ_within_a_batch_are_refused(run, rng):
    layer, arrays = (
        DeformableAttention(2, 1),
        [rng.random(x, np.float32) for x in ((2, 5, 8), (2, 24, 8), (2, 5, 2))],
    )

    def attend(shapes):
        return layer(*map(tf.constant, arrays), shapes)

    same, differing = np.int32([[[4, 6]], [[4, 6]]]), np.int32([[[4, 6]], [[6, 4]]])
    expected = attend(same[0]).numpy()
    assert_close(run(attend, same), expected, 2e-5)
    if run.device == "gpu" and run.mode != "eager":
        assert np.isnan(run(attend, differing)).all()
    else:
        with refused("`level_shapes`"):
            run(attend, differing)


@pytest.mark.parametrize("name", ["sampling_offsets", "attention_weights"])
def test_a_projection_of_many_queries_has_its_activity_penalty(run, rng, name):
    query, layer = rng.standard_normal((1, 4096, 4), np.float32), DeformableAttention(1, 1, 2)
    layer.build(query.shape, (1, 4, 4))
    randomise(layer, rng)
    getattr(layer, name).activity_regularizer = keras.regularizers.L2(1.0)

    def penalty(q):
        layer(tf.ensure_shape(q, query.shape), [tf.ones([1, 2, 2, 4])], tf.zeros([1, 4096, 2]))
        return tf.add_n(layer.losses)

    kernel, bias = getattr(layer, name).get_weights()
    assert_close(run(penalty, query), np.sum((np.float64(query) @ kernel + bias) ** 2), 2e-5)


@pytest.mark.parametrize("side", [32, 64])
@pytest.mark.parametrize(
    ("name", "mode"),
    [("offset_mask_dw", None), *(("output_proj", mode) for mode in (None, "int8", "int4"))],
)
def test_biases_sum_their_gradients_in_float32(run, rng, name, mode, side):
    x = rng.standard_normal((1, side, side, 4), np.float32)
    layer = DCNv4(2, dw_kernel_size=3, dtype="mixed_bfloat16")
    layer.build(x.shape)
    inner = getattr(layer, name)
    if mode:
        inner.quantize(mode)

    def to_bias(images, grad):
        with tf.GradientTape() as tape:
            output = inner(tf.ensure_shape(images, x.shape))
        assert output.dtype == tf.bfloat16
        return tape.gradient(output, inner.bias.value, tf.cast(grad, tf.bfloat16))

    np.testing.assert_array_equal(run(to_bias, x, np.ones_like(x)), [side * side] * 4)


def test_the_depthwise_kernel_sums_its_gradient_in_float32(run, mixed_precision):
    x, layer = np.ones((1, 128, 128, 4), np.float32), DCNv4(2, dw_kernel_size=3)
    layer.build(x.shape)

    def to_kernel(images, grad):
        with tf.GradientTape() as tape:
            output = layer.offset_mask_dw(tf.ensure_shape(images, x.shape))
        kernel = layer.offset_mask_dw.kernel.value
        return tape.gradient(output, kernel, tf.cast(grad, output.dtype))[..., 0, 0]

    pixels = np.outer([127, 128, 127], [127, 128, 127])
    assert_close(run(to_kernel, x, x), pixels, TOLERANCES[mixed_precision])


@pytest.mark.parametrize(
    ("name", "sample"),
    [
        ("grid", diffops.grid_sample),
        ("positions", diffops.resample),
        ("locations", lambda x, at: diffops.deformable_attention(x, [(1, 1)], at, at[..., 0])),
    ],
)
def test_the_functions_also_warn_of_positions_in_half_precision(name, sample):
    images, at = tf.ones([1] * 4, tf.bfloat16), tf.zeros([1] * 5 + [2])
    with pytest.warns(UserWarning, match=f"`{name}` in bfloat16.*autocast=False"):
        sample(images, tf.cast(at, tf.bfloat16))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        sample(images, at)
