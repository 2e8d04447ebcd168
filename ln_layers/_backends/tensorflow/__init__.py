"""TensorFlow. Importing this loads the native ops, so that SavedModels find them."""

import sys

from ln_layers._backends.tensorflow import gradients, landing
from ln_layers._backends.tensorflow import native as native
from ln_layers._backends.tensorflow.ops import *  # noqa: F403

NAME = "TensorFlow"

gradients.register()
landing.watch(sys.modules[__name__], gpu=True)
