"""The Keras classes. Importing this registers them for loading, and installs `wrappers`."""

from ln_layers._keras import wrappers as wrappers
from ln_layers._keras.cells import LayerNormGRUCell as LayerNormGRUCell
from ln_layers._keras.cells import LayerNormLSTMCell as LayerNormLSTMCell
from ln_layers._keras.conversion import convert as convert
from ln_layers._keras.importing import from_weights as from_weights
from ln_layers._keras.norms import FusedAddLayerNorm as FusedAddLayerNorm
from ln_layers._keras.norms import FusedLayerNorm as FusedLayerNorm
from ln_layers._keras.norms import FusedRMSNorm as FusedRMSNorm
from ln_layers._keras.sequences import LayerNormGRU as LayerNormGRU
from ln_layers._keras.sequences import LayerNormLSTM as LayerNormLSTM
