"""Long sums in texture lookups."""

import numpy as np
import pytest
import tensorflow as tf

from diffops import render
from tests.everywhere.long_sums import assert_counts


@pytest.mark.parametrize("filter", ["nearest", "linear", "mipmap"])
def test_one_texel(summing, filter):
    uv = tf.random.stateless_uniform([64, 512, 512, 2], [0, 0])
    slopes = tf.zeros([512, 512, 2, 2])
    assert_counts(
        lambda x: render.texture(x, uv, uv_derivatives=slopes, filter=filter), (1, 1, 1), 2**24
    )


@pytest.mark.parametrize("period", [2, 3, 1024])
def test_two_texels_of_a_large_texture(summing, period):
    """The second takes every so many points."""
    second = np.arange(3 << 22) % period == 0
    uv = np.where(second[:, None], np.float32([0.9, 0.1]), np.float32([0.1, 0.9]))
    expected = np.zeros((512, 512, 2))
    expected[51, 51], expected[460, 460] = (~second).sum(), second.sum()
    assert_counts(lambda x: render.texture(x, uv, filter="nearest"), (512, 512, 2), expected)


def test_points_that_a_large_batch_shares(summing):
    ramps = tf.tile([[[[0.0], [1]]]], [2**20, 1, 1, 1])
    assert_counts(lambda x: render.texture(ramps, x / 2), (1, 1, 2), [2**20, 0])
