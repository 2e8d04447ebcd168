"""Two logical CPU devices for TensorFlow. Import this when the tests are collected."""

import functools

import sonnet as snt
import tensorflow as tf

# This must precede TensorFlow's first op, and pytest imports every file before it runs a test.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
DEVICES = ["/CPU:0", "/CPU:1"]


@functools.cache
def strategy_for(is_keras):
    """Two strategies that both use collective ops in one process would clash over their keys."""
    if is_keras:
        return tf.distribute.MirroredStrategy(DEVICES)
    return snt.distribute.Replicator(DEVICES, tf.distribute.ReductionToOneDevice())
