"""Keeps the iterations of `tf.vectorized_map` together in a loop over layers.

TensorFlow cannot differentiate a loop that they leave at different times.
"""

import tensorflow as tf

from diffops.ops._batching import Loop, Shared, batching_rule


@batching_rule("Diffops>Lockstep")
def _lockstep(loop: Loop) -> list[Shared]:
    return [Shared(tf.reduce_max(loop.stack(0)))]
