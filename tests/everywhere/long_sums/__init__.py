"""A gradient stays within 1e-3 however many points or pixels add to it.

Every term is 0.1, whose roundings do not cancel, and one plain float32 sum of them would be off by
percents.
"""

import numpy as np

from tests.support import gradient_at


def assert_counts(function, shape, expected):
    found = gradient_at(lambda x: 0.1 * function(x), np.ones(shape))
    np.testing.assert_allclose(found, 0.1 * np.broadcast_to(expected, shape), rtol=1e-3, atol=0)
