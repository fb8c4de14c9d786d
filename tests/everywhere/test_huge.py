"""Each family on a tensor of over 2^31 elements. These run only with --huge."""

import numpy as np
import pytest
import tensorflow as tf

from tests.cases import HUGE
from tests.support import assert_all_close


@pytest.mark.parametrize("family", HUGE)
def test_the_last_examples_match_a_small_call(request, device, rng, family):
    if not request.config.getoption("huge"):
        pytest.skip("needs --huge")
    function, arrays = HUGE[family](rng)

    def last_results(copies):
        """Each example has 2^20 outputs. Only the last is the second of `arrays`."""
        tensors = [
            tf.concat([tf.broadcast_to(x[:1], [copies, *x.shape[1:]]), x[1:]], 0) for x in arrays
        ]
        floats = [x for x in tensors if x.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(floats)
            output = function(*tensors)
        assert output.shape.num_elements() == (copies + 1) * 2**20
        gradients = tape.gradient(output, floats, output) if floats else []
        return [np.float64(x[-2:]) for x in (output, *gradients)]

    assert_all_close(
        last_results(2050), last_results(1), 2**-7 if arrays[0].itemsize == 2 else 1e-4
    )
