"""`ln_layers.torch`, and its cells as one would write them with PyTorch's ops."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.functional import layer_norm

import ln_layers.torch
from benchmarks.contenders import data, pytorch


def _by_hand(cell: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
    """The input's side is done for all steps at once, as a careful author would."""
    gammas = {role: value for role, value in cell._cell().weights.items() if "gamma" in role}
    gates, bias, epsilon = cell.offset.shape, cell.gate_bias, data.EPSILON
    is_lstm = bias.dim() == 1
    input_bias, recurrent_bias = (bias, None) if is_lstm else bias
    inputs = layer_norm(
        x @ cell.weight_ih_t + cell.offset, gates, gammas["input_gamma"], input_bias, epsilon
    )
    h = c = x.new_zeros(len(x), cell.hidden_size)
    outputs = []
    for a in inputs.unbind(1):
        u = layer_norm(
            h @ cell.weight_hh_t, gates, gammas["recurrent_gamma"], recurrent_bias, epsilon
        )
        if is_lstm:
            i, f, g, o = (a + u).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            normed = layer_norm(c, c.shape[1:], gammas["state_gamma"], cell.state_shift, epsilon)
            h = o.sigmoid() * normed.tanh()
        else:
            (a_z, a_r, a_n), (u_z, u_r, u_n) = a.chunk(3, 1), u.chunk(3, 1)
            h = torch.lerp((a_n + (a_r + u_r).sigmoid() * u_n).tanh(), h, (a_z + u_z).sigmoid())
        outputs.append(h)
    return torch.stack(outputs, 1)


def rnn(
    cell: str, shape: tuple, backward: bool = True, by_hand: bool = False
) -> Callable[[], list]:
    torch.manual_seed(0)
    units = shape[-1]
    module = getattr(ln_layers.torch, f"LayerNorm{cell.upper()}")(units, units, batch_first=True)

    def forward(x: torch.Tensor) -> torch.Tensor:
        return _by_hand(module.layers[0], x) if by_hand else module(x)[0]

    return pytorch.runner(forward, list(module.parameters()), shape, backward)


def norm(shape: tuple) -> Callable[[], list]:
    return pytorch.norm(shape, functools.partial(ln_layers.layer_norm, epsilon=data.EPSILON))


def _module(ours: bool, name: str, units: int) -> torch.nn.Module:
    torch.manual_seed(0)
    return getattr(ln_layers.torch if ours else torch.nn, "LayerNorm" * ours + name)(units, units)


def steps(ours: bool, cell: str, kind: str, shape: tuple, backward: bool) -> Callable[[], list]:
    """20 calls of one step each. `kind` is "Cell", or "" for the layer."""
    module = _module(ours, cell.upper() + kind, shape[-1])

    def forward(x: torch.Tensor) -> torch.Tensor:
        state: Any = None
        for now in x.unbind() if kind else x.split(1):
            state = module(now, state) if kind else module(now, state)[1]
        return (state[0] if cell == "lstm" else state).view(shape)

    x = torch.tensor(data.normal(0, 20, *shape))
    if backward:
        return lambda: list(torch.autograd.grad(forward(x).sum(), [*module.parameters()]))
    return torch.no_grad()(lambda: [forward(x)])


def packed(ours: bool, lengths: list[int], units: int) -> Callable[[], list]:
    module = _module(ours, "LSTM", units)
    x = torch.nn.utils.rnn.pack_sequence([torch.randn(n, units) for n in lengths], False)
    wanted = [x.data.requires_grad_(), *module.parameters()]
    return lambda: list(torch.autograd.grad(module(x)[0].data.sum(), wanted))
