"""Where work will run."""

from typing import Any

import jax

from ln_layers._spec.backend import Device


def device(x: Any) -> Device:
    """A traced value has no device yet, so that is taken to be the default one."""
    if isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer):
        chosen = min(x.sharding.addressable_devices, key=lambda each: each.id)
    elif not isinstance(chosen := jax.config.jax_default_device, jax.Device):
        chosen = jax.local_devices(backend=chosen)[0]
    return _described(chosen)


def first_card() -> Device:
    return _described(jax.local_devices(backend="cuda")[0])


def _described(chosen: Any) -> Device:
    if chosen.platform != "gpu":
        return Device(chosen.platform, chosen)
    return Device("cuda" if "cuda" in chosen.client.platform_version.lower() else "gpu", chosen)
