"""TensorFlow. Importing this loads the native ops, so that SavedModels find them."""

from ln_layers._backends.tensorflow import native as native
from ln_layers._backends.tensorflow.ops import *  # noqa: F403

NAME = "TensorFlow"
