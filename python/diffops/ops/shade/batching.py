"""Keeps the iterations of `tf.vectorized_map` together in a loop over layers.

TensorFlow cannot differentiate a loop that they leave at different times.
"""

import tensorflow as tf

from diffops._tensorflow import is_compiling
from diffops.ops._batching import Loop, Shared, batching_rule


@batching_rule("Diffops>Lockstep")
def _lockstep(loop: Loop) -> list[Shared]:
    if is_compiling():  # There the loop has a custom gradient, which TensorFlow would drop.
        raise NotImplementedError(
            "Under XLA, `draw` cannot show see-through materials inside tf.vectorized_map. "
            "Pass it the whole batch."
        )
    return [Shared(tf.reduce_max(loop.stack(0)))]
