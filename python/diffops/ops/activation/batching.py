"""Under `tf.vectorized_map`, each iteration has its own gradient to the bias."""

import tensorflow as tf

from diffops._library import kernels
from diffops.ops._batching import Loop, batching_rule


@batching_rule("Diffops>BiasActivationGrad")
def _bias_activation_grad(loop: Loop) -> list[tf.Tensor]:
    activation = loop.op.get_attr("activation")
    grad = kernels.diffops_activation_grad(loop.stack(0), loop.stack(1), activation)
    return [grad, tf.reduce_sum(grad, list(range(1, loop.rank(0))))]
