"""What opens the files of earlier releases. Nothing else knows of their formats.

0.1 and 0.2 had no input offset by default. A zero offset is exactly that function, and because the
default offset is not trained, an optimizer's stored state still lines up with the weights.
"""

from typing import Any


def cell_config(config: dict[str, Any]) -> dict[str, Any]:
    """Of a cell or a sequence layer."""
    # Every stored config has an epsilon, which tells it from a short one that was typed.
    old = {"input_offset": False} if "norm_epsilon" in config else {}
    # `convert` copied Keras 3.16's `supports_masking=False`, which made padding change results.
    return old | {key: value for key, value in config.items() if key != "supports_masking"}


def sonnet_state(state: dict[str, Any], family: str) -> dict[str, Any]:
    """The attributes of a pickled recurrent module."""
    added = {"_kind": family, "_dropconnect": 0.0, "_max_gradient_growth": None, "_seed": None}
    return added | state | {"_input_offset": state.get("_input_offset") or False}


class OffsetInCheckpoints:
    """A mixin that zeroes the input's offset when a `tf.train.Checkpoint` does not hold one.

    TensorFlow would leave it as it is, in silence. It has no public hook for a restore.
    """

    _OFFSET: str  # the attribute that a checkpoint knows it by

    def _offset_variable(self) -> Any:
        """None if there is none, or none yet."""
        raise NotImplementedError

    def _was_restored(self) -> bool:
        """An offset that is created afterwards must start at zero. A stored one replaces that."""
        return getattr(self, "_self_update_uid", -1) >= 0

    @property
    def _update_uid(self) -> int:
        return self._self_update_uid

    @_update_uid.setter
    def _update_uid(self, value: int) -> None:
        """A restore sets this when it reaches the object, before it assigns any variable."""
        self._self_update_uid = value
        if (offset := self._offset_variable()) is not None:
            offset.assign(0 * offset)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict:
        """Leaves out an offset that a restore zeroed, or `assert_consumed` would fail."""
        import tensorflow as tf

        children = super()._trackable_children(save_type, **kwargs)  # type: ignore[misc]
        offset = self._offset_variable()
        if save_type != "checkpoint" or offset is None or offset.trainable:
            return children
        with tf.init_scope():
            if self._was_restored() and tf.executing_eagerly() and not offset.numpy().any():
                del children[self._OFFSET]
        return children

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> Any:
        if name == self._OFFSET:  # It may just have been left out of the cache.
            cached_dependencies = None
        return super()._lookup_dependency(name, cached_dependencies)  # type: ignore[misc]
