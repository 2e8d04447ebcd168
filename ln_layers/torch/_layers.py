"""Whole sequences, as `torch.nn.LSTM` and `GRU`."""

import warnings
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from ln_layers._backends import torch as xp
from ln_layers._functions import arguments, noise, recurrent
from ln_layers._spec import CellSpec, with_options
from ln_layers.torch import _packed
from ln_layers.torch._weights import (
    NAMES,
    Weights,
    as_hx,
    check_input,
    spec_of,
    states_of,
    uniform_beside,
)


class _Direction(Weights):
    """One layer, one way. It is called as a module, so that hooks on its weights run."""

    def forward(
        self, x: torch.Tensor, states: list, mask: Any, reset: Any, time_axis: int, reverse: bool
    ) -> tuple[torch.Tensor, list[torch.Tensor]]:
        x = self._computed(x)

        def drop_mask(rate: float, *shape: int) -> torch.Tensor | None:
            if not (rate and self.training):
                return None
            return noise.drop_mask(xp, rate, list(shape), uniform_beside(x)).to(x.dtype)

        drawn = noise.Noise(
            recurrent_dropout=drop_mask(self.recurrent_dropout, *states[0].shape),
            dropconnect=drop_mask(self.dropconnect, *self.recurrent_kernel.shape),
            zoneout=self._zoneout(x),
        )
        options = self._spec.sequence_options(
            time_major=time_axis == 0, reverse=reverse, zero_masked_output=True
        )
        y, last = recurrent.sequence(xp, self._cell(), x, states, options, drawn, mask, reset)
        return y.flip(time_axis) if reverse else y, last


def _episode_ends(reset: torch.Tensor, mask: torch.Tensor | None, axis: int) -> torch.Tensor:
    """The resets of the reverse direction: each step whose next unmasked one starts an episode."""
    count = reset.shape[axis]
    # A step's code is twice its time, plus 1 at a reset. The least code after a step belongs to the
    # next unmasked step, so it is odd exactly if that step starts an episode.
    codes = 2 * torch.arange(count, device=reset.device).unsqueeze(1 - axis) + reset
    if mask is not None:
        codes = torch.where(mask, codes, 2 * count)
    later = torch.cat([codes, torch.full_like(codes.narrow(axis, 0, 1), 2 * count)], axis)
    return later.narrow(axis, 1, count).flip(axis).cummin(axis).values.flip(axis) % 2 == 1


@with_options(NAMES, but=("dropout", "projection_units"))
class _Stack(nn.Module):
    def __init__(self, family: str, given: dict[str, Any]) -> None:
        super().__init__()
        spec, input_size, dropout = spec_of(family, given), given["input_size"], given["dropout"]
        self.input_size = input_size
        self.num_layers = arguments.check_size("num_layers", given["num_layers"])
        self.batch_first = bool(given["batch_first"])
        self.bidirectional = bool(given["bidirectional"])
        drops_all = dropout == 1 and dropout is not True  # torch.nn allows it.
        self.dropout = 1.0 if drops_all else arguments.check_rate("dropout", dropout)
        if self.dropout and self.num_layers == 1:
            warnings.warn(
                f"dropout={dropout!r} acts between layers, and num_layers is 1", stacklevel=3
            )
        self.layers, self.reverse_layers = nn.ModuleList(), nn.ModuleList()
        for _ in range(self.num_layers):
            for way in self._ways():
                way.append(_Direction(spec, input_size, given["device"], given["dtype"]))
            input_size = len(self._ways()) * spec.state_widths[0]
        spec.warn(xp.dtype(self.layers[0].kernel), NAMES)

    @property
    def _spec(self) -> CellSpec:
        return self.layers[0]._spec

    @_spec.setter
    def _spec(self, spec: CellSpec) -> None:
        for layer in (*self.layers, *self.reverse_layers):
            layer._spec = spec

    @property
    def proj_size(self) -> int:
        return self._spec.projection_units or 0

    def _ways(self) -> list[nn.ModuleList]:
        return [self.layers, self.reverse_layers][: 1 + self.bidirectional]

    def reset_parameters(self) -> None:
        for layer in (*self.layers, *self.reverse_layers):
            layer.reset_parameters()

    def flatten_parameters(self) -> None:
        """Programs call this for cuDNN's sake. Our kernels take the weights where they are."""

    def forward(self, input: Any, hx: Any = None, *, mask: Any = None, reset: Any = None) -> tuple:
        if isinstance(input, PackedSequence):
            return self._run_packed(input, hx, mask, reset)
        check_input(input, (2, 3), self.input_size)
        if input.dim() == 3:
            time_axis = int(self.batch_first)
            states = self._states(hx, input, input.shape[1 - time_axis])
            flags = _flags("mask", mask, input), _flags("reset", reset, input)
            y, last = self._run(input, states, *flags, time_axis)
            return y, as_hx(last)
        states = [state[:, None] for state in self._states(hx, input)]
        flags = _flags("mask", mask, input), _flags("reset", reset, input)
        mask, reset = (None if flag is None else flag[:, None] for flag in flags)
        y, last = self._run(input[:, None], states, mask, reset, 0)
        return y[:, 0], as_hx([state[:, 0] for state in last])

    def _states(self, hx: Any, x: torch.Tensor, *batch: int) -> list[torch.Tensor]:
        lead = self.num_layers * len(self._ways()), *batch
        return states_of(hx, x, lead, self._spec.state_widths)

    def _run_packed(self, packed: PackedSequence, hx: Any, mask: Any, reset: Any) -> tuple:
        check_input(packed.data, (2,), self.input_size)
        live = _packed.live_steps(packed)
        x = _packed.padded(packed, live)
        states = _packed.reordered(self._states(hx, x, x.shape[1]), packed.sorted_indices)
        mask, reset = (
            None if f is None else _flags(name, _packed.padded_flags(name, f, packed, live), x)
            for name, f in [("mask", mask), ("reset", reset)]
        )
        y, last = self._run(x, states, live if mask is None else mask, reset, 0)
        return packed._replace(data=y[live]), as_hx(
            _packed.reordered(last, packed.unsorted_indices)
        )

    def _run(self, x: torch.Tensor, states: list, mask: Any, reset: Any, time_axis: int) -> tuple:
        if x.shape[time_axis] == 0:
            raise ValueError(f"input must have at least one step, got shape {tuple(x.shape)}")
        resets = [reset, None]
        if reset is not None and self.bidirectional:
            resets[1] = _episode_ends(reset, mask, time_axis)
        finals: list[list[torch.Tensor]] = []
        for depth in range(self.num_layers):
            if depth:
                x = nn.functional.dropout(x, self.dropout, self.training)
            outputs = []
            for reverse, way in enumerate(self._ways()):
                initial = [state[len(finals)] for state in states]
                y, last = way[depth](x, initial, mask, resets[reverse], time_axis, bool(reverse))
                outputs.append(y)
                finals.append(last)
            x = torch.cat(outputs, -1) if self.bidirectional else outputs[0]
        return x, [torch.stack(each) for each in zip(*finals, strict=True)]

    def extra_repr(self) -> str:
        shown = [name for name in ("batch_first", "dropout") if getattr(self, name)]
        return ", ".join(f"{name}={getattr(self, name)}" for name in shown)


def _flags(name: str, value: Any, x: torch.Tensor) -> torch.Tensor | None:
    if value is None:
        return None
    if isinstance(value, PackedSequence):
        raise TypeError(f"{name} is a PackedSequence, and input is not")
    flags = arguments.flags(xp, name, torch.as_tensor(value, device=x.device), x)
    arguments.check_shape(xp, name, flags, tuple(x.shape[:-1]))
    return flags


class LayerNormLSTM(_Stack):
    """`torch.nn.LSTM` with the equations of `ln_layers.LayerNormLSTM`.

    >>> lstm = LayerNormLSTM(3, 4, num_layers=2, bidirectional=True)
    >>> output, (h_n, c_n) = lstm(torch.ones(5, 2, 3))
    >>> tuple(output.shape), tuple(h_n.shape)
    ((5, 2, 8), (4, 2, 4))

    The keyword arguments mean what they do there.

    A call also takes `mask` and `reset`: booleans with the input's shape, less its last axis. Where
    `mask` is false, the state is kept and the output is zero. Where `reset` is true, an episode
    starts from a zero state, and neither direction crosses into another.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
        *,
        norm_placement: str = "products",
        norm_epsilon: float = 1e-3,
        normalize_input: bool = True,
        normalize_carry: bool | None = None,
        cell_clip: float | None = None,
        input_offset: bool | str = "fixed",
        zoneout: float = 0.0,
        recurrent_dropout: float = 0.0,
        dropconnect: float = 0.0,
        max_gradient_growth: float | str | None = "auto",
    ) -> None:
        super().__init__("lstm", locals())


class LayerNormGRU(_Stack):
    """`torch.nn.GRU` with the equations of `ln_layers.LayerNormGRU`; otherwise as `LayerNormLSTM`.

    >>> output, h_n = LayerNormGRU(3, 4, batch_first=True)(torch.ones(2, 5, 3))
    >>> tuple(output.shape), tuple(h_n.shape)
    ((2, 5, 4), (1, 2, 4))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
        *,
        norm_placement: str = "products",
        norm_epsilon: float = 1e-3,
        normalize_input: bool = True,
        input_offset: bool | str = "fixed",
        zoneout: float = 0.0,
        recurrent_dropout: float = 0.0,
        dropconnect: float = 0.0,
        max_gradient_growth: float | str | None = "auto",
    ) -> None:
        super().__init__("gru", locals())
