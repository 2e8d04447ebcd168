"""Layer-normalised LSTM and GRU as plain `torch.nn.Module`s, which need no Keras or TensorFlow."""

from ln_layers.torch._cells import LayerNormGRUCell, LayerNormLSTMCell
from ln_layers.torch._importing import from_weights
from ln_layers.torch._layers import LayerNormGRU, LayerNormLSTM, _Direction
from ln_layers.torch._quantizing import quantize

__all__ = [
    "LayerNormGRU",
    "LayerNormGRUCell",
    "LayerNormLSTM",
    "LayerNormLSTMCell",
    "from_weights",
    "quantize",
]

for _class in LayerNormGRU, LayerNormGRUCell, LayerNormLSTM, LayerNormLSTMCell, _Direction:
    _class.__module__ = __name__  # Pickles then name this module, whichever file holds the class.
