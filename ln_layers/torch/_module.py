"""What the four public modules share."""

from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from ln_layers._migrations import torch_modules as migrations
from ln_layers._spec import CellSpec


class Public(nn.Module):
    _spec: CellSpec

    @property
    def mode(self) -> str:
        """ "LSTM" or "GRU", as in `torch.nn`."""
        return self._spec.family.upper()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not torch.fx._symbolic_trace.is_fx_symbolic_tracing():
            return super().__call__(*args, **kwargs)
        # Like `torch.nn`'s, the module is one node of the graph, since its checks need real shapes.
        for proxy in tree_leaves((args, kwargs)):
            if isinstance(proxy, torch.fx.Proxy):
                path = proxy.tracer.path_of_module(self)
                return proxy.tracer.create_proxy("call_module", path, args, kwargs)
        return super().__call__(*args, **kwargs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrations.pickled_layer(state))
