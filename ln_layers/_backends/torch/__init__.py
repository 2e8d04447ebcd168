"""PyTorch."""

from ln_layers._backends.torch import eager_norm as eager_norm
from ln_layers._backends.torch import native as native
from ln_layers._backends.torch.ops import *  # noqa: F403

NAME = "PyTorch"
