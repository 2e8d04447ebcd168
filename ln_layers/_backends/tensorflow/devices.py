"""Where work will run."""

from typing import Any

import tensorflow as tf

from ln_layers import _private
from ln_layers._backends.tensorflow.context import under_xla
from ln_layers._spec.backend import Device

CPU = Device("cpu", "/device:CPU:0")


def accelerators() -> list[str]:
    """In TensorFlow's order of preference. Listing them allocates on none."""
    names = [d.name for d in tf.config.list_logical_devices() if "CPU" not in d.device_type]
    return sorted(names, key=lambda name: "TPU" not in name)


def _scoped_device() -> tf.DeviceSpec:
    """Where the next op goes. In a graph it may be open, and is then the caller's choice."""
    in_graph = "" if tf.executing_eagerly() else tf.no_op().device
    return tf.DeviceSpec.from_string(in_graph or _private.optional("get_device_name", str)())


def device(x: Any) -> Device:
    if not (others := accelerators()):
        return CPU
    spec = _scoped_device()
    # A function for a TPU may be traced with the host's CPU as its device.
    if spec.device_type is None or (under_xla() and "TPU" in others[0]):
        spec = tf.DeviceSpec.from_string(others[0])
    if spec.device_type == "CPU":
        return CPU
    kind = "cuda" if spec.device_type == "GPU" else spec.device_type
    return Device(kind, f"/device:{spec.device_type}:{spec.device_index or 0}")
