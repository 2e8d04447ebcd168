"""JAX."""

from ln_layers._backends.jax import native as native
from ln_layers._backends.jax.ops import *  # noqa: F403

NAME = "JAX"
