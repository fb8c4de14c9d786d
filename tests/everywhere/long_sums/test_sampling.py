"""Long sums in the sampling ops."""

import numpy as np
import pytest
import tensorflow as tf

import diffops
from tests.everywhere.long_sums import assert_counts


@pytest.mark.parametrize("channels", [1, 16])
def test_the_one_pixel_that_every_query_attends_to(summing, channels):
    locations, weights = tf.fill([1, 2**21, 1, 1, 4, 2], 0.5), tf.ones([1, 2**21, 1, 1, 4])
    assert_counts(
        lambda x: diffops.deformable_attention(x, [(1, 1)], locations, weights),
        (1, 1, 1, channels),
        2**23,
    )


def test_the_one_pixel_that_every_window_reaches(summing):
    rows, columns = np.mgrid[:1024, :1024]
    offsets = np.float32(np.stack([-columns, -rows], -1))[None, :, :, None, None]
    expected = np.zeros((1, 1024, 1024, 4))
    expected[0, 0, 0] = 2**20
    weights = tf.ones(offsets.shape[:-1])
    assert_counts(
        lambda x: diffops.deformable_conv2d(x, offsets, weights, kernel_size=1),
        expected.shape,
        expected,
    )


@pytest.mark.parametrize("channels", [1, 4])
def test_the_one_pixel_that_every_point_of_a_grid_reads(summing, channels):
    grid = tf.zeros([1, 2**11, 2**11, 2])
    assert_counts(lambda x: diffops.resample(x, grid), (1, 1, 1, channels), 2**22)
