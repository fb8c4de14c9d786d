"""Models that people use, each with inputs, in stock Keras. Some need keras-hub."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def tokens(batch, length, vocabulary=1000):
    return np.random.default_rng(0).integers(1, vocabulary, (batch, length), np.int32)


def hub():
    import keras_hub

    return keras_hub.models


def chain(inputs, stack):
    return keras.Sequential([keras.Input(inputs.shape[1:]), *stack]), inputs


def mlp(batch):
    def block():
        return layers.Dense(512, "relu"), layers.Dense(128), layers.LayerNormalization()

    return chain(normal(batch, 128), [layer for _ in range(4) for layer in block()])


def tiny_mlp(batch):
    return chain(
        normal(batch, 10), [layers.Dense(16, "relu"), layers.Dense(16, "relu"), layers.Dense(1)]
    )


def sensor(batch):
    return chain(normal(batch, 128, 9), [layers.Conv1D(64, 5, activation="relu") for _ in range(6)])


def conformer(batch):
    """Four of a Conformer's convolution modules."""
    x = inputs = keras.Input((500, 256))
    for _ in range(4):
        value, gate = ops.split(layers.Conv1D(512, 1)(layers.LayerNormalization()(x)), 2, -1)
        spread = layers.DepthwiseConv1D(31, padding="same", activation="silu")
        x = x + layers.Conv1D(256, 1)(spread(value * ops.sigmoid(gate)))
    return keras.Model(inputs, x), normal(batch, 500, 256)


def vocoder(batch):
    """The upsampling stages of a HiFi-GAN."""
    stack = [layers.Conv1D(256, 7, padding="same")]
    for filters, stride in (128, 8), (64, 8), (32, 2):
        stack += [
            layers.Conv1DTranspose(filters, 2 * stride, stride, "same", activation="relu"),
            layers.SeparableConv1D(filters, 7, padding="same", activation="relu"),
        ]
    return chain(normal(batch, 32, 80), [*stack, layers.Conv1D(1, 7, padding="same")])


def bert(batch, depth=4, width=256):
    model = hub().BertBackbone(1000, depth, width // 64, width, 4 * width)
    ids = tokens(batch, 128)
    return model, {"token_ids": ids, "segment_ids": 0 * ids, "padding_mask": np.int32(ids > 0)}


def distilbert(batch, pretrained=False):
    kind, ids = hub().DistilBertBackbone, tokens(batch, 128, 30522)
    if pretrained:
        model = kind.from_preset("hf://distilbert/distilbert-base-uncased")
    else:
        model = kind(30522, 6, 12, 768, 3072)
    return model, {"token_ids": ids, "padding_mask": np.int32(ids > 0)}


def whisper(batch, depth=4, width=384, frames=1000):
    model = hub().WhisperBackbone(1000, depth, width // 64, width, 4 * width)
    ids = tokens(batch, 32)
    text = {"decoder_token_ids": ids, "decoder_padding_mask": np.int32(ids > 0)}
    return model, {"encoder_features": normal(batch, frames, 80), **text}


def moonshine(batch, depth=6, width=288, samples=80_000):
    model = hub().MoonshineBackbone(1000, width, depth, depth, width, 4 * width, 8, 8)
    ids, sound = tokens(batch, 32), normal(batch, samples, 1)
    text = {"decoder_token_ids": ids, "decoder_padding_mask": ids > 0}
    return model, {"encoder_input_values": sound, "encoder_padding_mask": sound[..., 0] < 9, **text}


def dfine(batch, side=256, method="default", depth=3):
    """The published nano size."""
    shared = {"image_shape": (side, side, 3), "out_features": ["stage3", "stage4"]}
    features = hub().HGNetV2Backbone(
        stem_channels=[3, 16, 16],
        stackwise_stage_filters=[
            [16, 16, 64, 1, 3, 3],
            [64, 32, 256, 1, 3, 3],
            [256, 64, 512, 2, 3, 5],
            [512, 128, 1024, 1, 3, 5],
        ],
        apply_downsample=[False, True, True, True],
        use_lightweight_conv_block=[False, False, True, True],
        depths=[1, 1, 2, 1],
        hidden_sizes=[64, 256, 512, 1024],
        embedding_size=16,
        use_learnable_affine_block=True,
        hidden_act="relu",
        **shared,
    )
    model = hub().DFineBackbone(
        features,
        **dict.fromkeys(["encoder_hidden_dim", "hidden_dim"], 128),
        **dict.fromkeys(["num_attention_heads", "decoder_attention_heads"], 8),
        **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim"], 512),
        decoder_in_channels=[128, 128],
        encoder_in_channels=[512, 1024],
        num_labels=80,
        num_denoising=0,
        learn_initial_query=False,
        num_queries=min(300, (side // 16) ** 2),
        anchor_image_size=(side, side),
        feat_strides=[16, 32],
        num_feature_levels=2,
        encode_proj_layers=[1],
        num_encoder_layers=1,
        hidden_expansion=0.34,
        depth_multiplier=0.5,
        eval_idx=-1,
        num_decoder_layers=depth,
        decoder_n_points=[6, 6],
        decoder_method=method,
        lqe_hidden_dim=64,
        num_lqe_layers=2,
        **shared,
    )
    return model, normal(batch, side, side, 3)


def wav2vec2(batch, pretrained=False, depth=12, samples=32_000):
    """wav2vec 2.0's base model, which gives the logits of letters. Layers have its names."""
    x = inputs = keras.Input((samples, 1))
    for i, (taps, stride) in enumerate([(10, 5), *[(3, 2)] * 4, *[(2, 2)] * 2]):
        name = f"feature_extractor.conv_layers.{i}"
        gelu = "gelu" if i else None
        x = layers.Conv1D(512, taps, stride, activation=gelu, use_bias=False, name=f"{name}.conv")(
            x
        )
        if i == 0:
            x = ops.gelu(
                layers.GroupNormalization(512, epsilon=1e-5, name=f"{name}.layer_norm")(x), False
            )

    def norm(name, x):
        return layers.LayerNormalization(epsilon=1e-5, name=name)(x)

    x = norm("feature_projection.layer_norm", x)
    x = layers.Dense(768, name="feature_projection.projection")(x)
    positions = layers.Conv1D(
        768, 128, groups=16, activation="gelu", name="encoder.pos_conv_embed.conv"
    )
    x = norm("encoder.layer_norm", x + positions(layers.ZeroPadding1D((64, 63))(x)))
    for name in (f"encoder.layers.{i}" for i in range(depth)):
        attended = layers.MultiHeadAttention(12, 64, name=f"{name}.attention")(x, x)
        x = norm(f"{name}.layer_norm", x + attended)
        wide = layers.Dense(3072, "gelu", name=f"{name}.feed_forward.intermediate_dense")(x)
        x = norm(
            f"{name}.final_layer_norm",
            x + layers.Dense(768, name=f"{name}.feed_forward.output_dense")(wide),
        )
    model = keras.Model(inputs, layers.Dense(32, name="lm_head")(x))
    if pretrained:
        _load_wav2vec2(model)
    return model, normal(batch, samples, 1)


def _load_wav2vec2(model):
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    stored = load_file(hf_hub_download("facebook/wav2vec2-base-960h", "model.safetensors"))
    state = {name.removeprefix("wav2vec2."): array for name, array in stored.items()}
    name = "encoder.pos_conv_embed.conv.weight"
    length, direction = state[f"{name}_g"], state[f"{name}_v"]
    state[name] = length * direction / np.linalg.norm(direction, axis=(0, 1), keepdims=True)
    for layer in model.layers:
        is_attention = isinstance(layer, layers.MultiHeadAttention)
        parts = [f".{x}_proj" for x in ("q", "k", "v", "out")] if is_attention else [""]
        names = [f"{layer.name}{part}.{kind}" for part in parts for kind in ("weight", "bias")]
        for weight, name in zip(layer.weights, names, strict=False):
            weight.assign(state[name].T.reshape(weight.shape))


def floats_of(outputs):
    return [x for x in tf.nest.flatten(outputs) if x is not None and x.dtype.is_floating]


def gradients(model, inputs):
    """The outputs, and the gradients to the weights of a loss that reads them all."""
    with tf.GradientTape() as tape:
        outputs = floats_of(model(inputs))
        loss = sum(tf.reduce_mean(tf.sin(tf.cast(x, tf.float32))) for x in outputs)
    found = tape.gradient(loss, model.trainable_weights)
    return outputs, [tf.convert_to_tensor(x) for x in found if x is not None]
