"""What surrounds the op that is about to be made."""

import tensorflow as tf

from ln_layers import _private


def could_be_recorded() -> bool:
    """A guess that a gradient is coming: a wrong one costs time or memory, never the result."""
    return bool(_private.optional("could_possibly_record", lambda: True)())


def under_xla() -> bool:
    if tf.executing_eagerly():
        return False
    return _private.optional("get_enclosing_xla_context", lambda: None)() is not None
