"""Sums by segment that repeat bit for bit. On a GPU, TensorFlow's add in any order."""

import tensorflow as tf

from diffops._portable import is_portable


def segment_sum(values: tf.Tensor, segments: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """As `tf.math.unsorted_segment_sum`, with one segment for each row.

    It counts in units of each segment's greatest term, as whole numbers that float64 adds exactly.
    """
    if is_portable():
        return tf.math.unsorted_segment_sum(values, segments, count)
    fixed, rows = tf.stop_gradient(values), tf.maximum(segments, 0)
    whole = 2.0**52 / tf.maximum(tf.cast(tf.size(segments, tf.int64), tf.float64), 1)
    greatest = tf.cast(tf.math.unsorted_segment_max(abs(fixed), segments, count), tf.float64)
    units = tf.where(greatest > 0, greatest, 1) / whole
    exact = tf.cast(fixed, tf.float64) / tf.gather(units, rows)
    # Each sum is scaled before it is added to, or XLA would start it from the other one.
    sums = tf.math.unsorted_segment_sum(tf.round(exact), segments, count) * units
    if values.dtype == tf.float64:  # It needs the next digits too.
        rest = tf.round((exact - tf.round(exact)) * whole)
        sums += tf.math.unsorted_segment_sum(rest, segments, count) * (units / whole)
    zeros_with_gradient = tf.math.unsorted_segment_sum(values - fixed, segments, count)
    return tf.cast(sums, values.dtype) + zeros_with_gradient
