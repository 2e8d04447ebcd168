"""PyTorch."""

from ln_layers._backends.torch import native as native
from ln_layers._backends.torch.ops import *  # noqa: F403

NAME = "PyTorch"
