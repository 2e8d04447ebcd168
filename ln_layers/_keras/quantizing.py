"""Keras' `quantize`, for the cells and the layers over them."""

from typing import Any

import keras

# Before Keras 3.16, `Model.quantize` asks only the layers that have no sublayers.
ONLY_LEAVES_ARE_ASKED = tuple(map(int, keras.__version__.split(".")[:2])) < (3, 16)


def float_policy(layer: keras.Layer) -> str:
    """The name of the layer's dtype policy, without any quantisation."""
    policy = layer.dtype_policy
    if isinstance(policy, keras.dtype_policies.DTypePolicyMap):
        policy = policy[layer.path] if layer.path else policy.default_policy
    return str(policy.name).rpartition("_from_")[2]


class Quantizable:
    """A mixin, placed before the Keras base class."""

    def _encode(self) -> None:
        """Replaces the matrices, or raises and changes nothing."""
        raise NotImplementedError

    def quantize(
        self: Any, mode: str | None = None, type_check: bool = True, config: Any = None
    ) -> None:
        """Gives the layer 8-bit matrices, in place and for inference only.

        Args:
            mode: "int8".
            type_check: Whether to refuse a subclass, which might read the matrices itself.
            config: None, or Keras' default one for "int8".
        """
        # `Model.quantize` passes over a layer that raises NotImplementedError, and says so.
        if (mode := mode or getattr(config, "mode", None)) != "int8":
            raise NotImplementedError(f"{self.name} can be quantised to 'int8', got mode={mode!r}")
        if config is not None and config.get_config() != type(config)().get_config():
            raise NotImplementedError(
                f"{self.name} has its own quantisers, got {config.get_config()}"
            )
        if type_check and type(self).__module__ != "ln_layers":
            raise NotImplementedError(f"{type(self).__name__} is a subclass: pass type_check=False")
        policy = keras.dtype_policies.get(f"int8_from_{float_policy(self)}")  # It refuses float16.
        self._encode()
        self._is_quantized = True  # Otherwise the new policy would start `quantize` again.
        self.dtype_policy = policy

    def quantized_call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self.call(*args, **kwargs)
