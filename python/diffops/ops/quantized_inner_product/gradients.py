"""The int8 product has no gradient, and says so."""

from typing import NoReturn

import tensorflow as tf


@tf.RegisterGradient("Diffops>QuantizedInnerProduct")
@tf.RegisterGradient("Diffops>QuantizeRows")
def _refuse_gradient(op: tf.Operation, *grads: tf.Tensor) -> NoReturn:
    raise LookupError(
        "The quantized inner product has no gradient. Train with diffops.inner_product or a "
        "quantized layer, or put tf.stop_gradient after it."
    )
