"""JAX."""

import sys

from ln_layers._backends.jax import lowering
from ln_layers._backends.jax import native as native
from ln_layers._backends.jax.ops import *  # noqa: F403

NAME = "JAX"

lowering.register(sys.modules[__name__])
