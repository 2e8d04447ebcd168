"""Copies of modules, with 8-bit weights."""

import copy
from typing import TypeVar

from torch import nn

from ln_layers.torch._weights import Weights

Module = TypeVar("Module", bound=nn.Module)


def quantize(model: Module) -> Module:
    """A copy of `model` for inference, in which each of our modules has 8-bit matrices.

    Other modules are copied as they are. The copy's `state_dict` loads into another such copy.

    >>> from ln_layers.torch import LayerNormLSTM
    >>> lstm = quantize(LayerNormLSTM(64, 32)).eval()
    >>> lstm.layers[0].weight_hh_t.dtype
    torch.int8
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got a {type(model).__name__}")
    if not any(isinstance(module, Weights) for module in model.modules()):
        raise ValueError(
            f"model must hold a module of ln_layers.torch, got a {type(model).__name__} with none"
        )
    result = copy.deepcopy(model)
    for name, module in result.named_modules(prefix="model"):
        if isinstance(module, Weights):
            module._encode(name)
    return result
