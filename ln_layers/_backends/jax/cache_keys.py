"""Lets a program for several devices hit JAX's persistent cache, and so start without compiling.

`custom_partitioning` names its callbacks by their address, which differs in every compilation. JAX
can leave that name out of the cache's key, but then nothing there tells one kernel from another.
So our callbacks are renamed after what they compute.
"""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

from jax.interpreters import mlir

from ln_layers import _private
from ln_layers._version import __version__

_callbacks: dict[bytes, Any] = {}  # JAX holds them weakly, and a name now outlives one program.


def stable(partition: Callable) -> Callable:
    """Marks a `partition` callback as ours. All other users of JAX's primitive are left alone."""
    _install()
    partition.is_ln_layers = True  # type: ignore[attr-defined]
    return partition


@functools.cache
def _install() -> None:
    names = "custom_partitioning_p", "_custom_partitioning_lowering_rule", "_sharding_callbacks"
    primitive, stock, registry = (_private.optional(name, None) for name in names)
    if None in (primitive, stock, registry):
        return

    def lower(context: Any, *values: Any, **params: Any) -> Any:
        results = stock(context, *values, **params)
        if not hasattr(params["partition"], "is_ln_layers"):
            return results
        attributes = results[0].owner.attributes
        if "backend_config" not in attributes:  # On one device, the kernel is called as it is.
            return results
        address = getattr(attributes["backend_config"], "value", "")
        if (callbacks := registry.get(address.encode())) is not None:
            devices = getattr(context.module_context.axis_context, "device_assignment", None)
            described = f"{__version__} {params['call']} {callbacks.mesh!r} {devices}"
            name = hashlib.sha256(described.encode()).hexdigest()
            registry[name.encode()] = _callbacks.setdefault(name.encode(), callbacks)
            attributes["backend_config"] = mlir.ir.StringAttr.get(name)
        return results

    mlir.register_lowering(primitive, lower)
