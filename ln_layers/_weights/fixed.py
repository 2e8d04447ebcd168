"""Keeps a Keras or Sonnet cell's untrained weights, and its form, in step with its other weights.

`tf.train.Checkpoint` passes over whatever the file or the cell lacks, in silence, and has no public
hook for a restore. So this overrides three private methods, and checks that they are still there.
"""

import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from ln_layers import _migrations, _private
from ln_layers._spec import CellSpec, form, initial

# The form is the name of an empty child, so `assert_consumed` asks no old checkpoint for it.
_FORM = "form:"
_children: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


class FixedWeights:
    """A mixin, placed before the framework's base class."""

    _spec: CellSpec
    _ATTRIBUTES: dict[str, str]  # what a checkpoint calls "input_offset" and "carry"
    # What a restore that came before the weights found. Plain numbers, which nothing tracks.
    _restored_input_offset: float | None = None
    _restored_carry: float | None = None

    def _variable(self, role: str) -> Any:
        """None if there is none, or none yet."""
        raise NotImplementedError

    def _foreign_names(self) -> Iterator[tuple[str, str]]:
        """Each name that only another form's checkpoint holds, with the setting that lacks it."""
        raise NotImplementedError

    def _require_hooks(self) -> None:
        import tensorflow as tf

        hooks = "_update_uid", "_trackable_children", "_lookup_dependency"
        _private.require_members(tf.__internal__.tracking.Trackable, *hooks)

    def _initial_value(self, role: str, features: int) -> np.ndarray:
        """A value that a restore is holding back replaces this."""
        default = initial.of(self._spec, role, features).mean
        restored = getattr(self, f"_restored_{role}")
        return default if restored is None else np.full_like(default, restored)

    def _fill(self, role: str, value: float) -> None:
        if (variable := self._variable(role)) is None:
            setattr(self, f"_restored_{role}", value)
        else:
            variable.assign(np.full(variable.shape, value))

    def _begin_loading(self) -> None:
        """What the file does hold is loaded after this."""
        for role, value in _migrations.WHEN_ABSENT.items():
            self._fill(role, value)

    def _form(self) -> list[float]:
        carry = self._variable("carry")
        value = (self._restored_carry or 0) if carry is None else carry.numpy()
        return form.record(self._spec, float(value))

    @property
    def _update_uid(self) -> int:
        return self._self_update_uid

    @_update_uid.setter
    def _update_uid(self, value: int) -> None:
        """A restore sets this when it reaches the object, before it looks at any child."""
        import tensorflow as tf

        with tf.init_scope():
            if self._spec.has_carry and not tf.executing_eagerly():
                raise ValueError(
                    "in a tf.Graph, a restore cannot set the LSTM's carry from the file. Give "
                    "normalize_carry: True for the default of ln-layers 0.3 or earlier, else False"
                )
        self._self_update_uid = value
        self._was_restored = True
        self._begin_loading()

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict:
        """With the form, and without the weights that a restore works out for itself."""
        import tensorflow as tf

        children = dict(super()._trackable_children(save_type, **kwargs))  # type: ignore[misc]
        traced = not tf.executing_eagerly()
        with tf.init_scope():
            if not tf.executing_eagerly():
                return children
            name = _FORM + ",".join(f"{value:g}" for value in self._form())
            children[name] = _children.setdefault(self, tf.Module("form"))
            # The weights may change before a traced function runs, and a SavedModel reads them.
            if traced or save_type != "checkpoint":
                return children
            children.pop(self._ATTRIBUTES["carry"], None)
            offset = self._variable("input_offset")
            restored = getattr(self, "_was_restored", False) and offset is not None
            if restored and not (offset.trainable or offset.numpy().any()):
                del children[self._ATTRIBUTES["input_offset"]]
        return children

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> Any:
        """A restore asks for each name that the file holds."""
        if name.startswith(_FORM):
            self._fill("carry", form.check(self._spec, name.removeprefix(_FORM).split(",")))
            return None
        if setting := dict(self._foreign_names()).get(name):
            raise form.mismatch(name, setting)
        if name in self._ATTRIBUTES.values():  # It may have been left out of the cache.
            cached_dependencies = None
        return super()._lookup_dependency(name, cached_dependencies)  # type: ignore[misc]
