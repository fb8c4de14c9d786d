"""Long sums in conv1d and the inner product."""

import pytest
import tensorflow as tf

import diffops
from tests.everywhere.long_sums import assert_counts


@pytest.mark.parametrize("channels", [1, 8])
def test_the_weights_of_products(summing, channels):
    rows = 2**24 // channels
    inputs, kernel = tf.ones([16, rows // 16, channels]), tf.ones([channels, channels])

    def conv1d(kernel, bias=None):
        return diffops.conv1d(inputs, kernel[None], bias, algorithm="direct")

    assert_counts(conv1d, kernel.shape, rows)
    assert_counts(lambda x: conv1d(kernel, x), (channels,), rows)
    assert_counts(lambda x: diffops.inner_product(inputs, x), kernel.shape, rows)
    assert_counts(lambda x: diffops.inner_product(inputs, kernel, x), (channels,), rows)
