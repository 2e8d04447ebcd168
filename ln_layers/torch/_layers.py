"""Whole sequences, as `torch.nn.LSTM` and `GRU`."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from ln_layers._backends import torch as xp
from ln_layers._functions import arguments, noise, recurrent
from ln_layers._spec import CellSpec, scalars, with_options
from ln_layers._spec.types import SequenceOptions
from ln_layers.torch import _packed
from ln_layers.torch._module import Public
from ln_layers.torch._weights import (
    ATTRIBUTES,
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
        self,
        x: Tensor,
        states: list,
        mask: Any,
        reset: Any,
        time: int | _packed.Layout,
        reverse: bool,
    ) -> tuple[Tensor, list[Tensor]]:
        """`time` is that axis of x, or how x is packed. Each state has a first axis of one."""
        axis = time if isinstance(time, int) else 0
        options = self._spec.sequence_options(
            time_major=axis == 0, reverse=reverse, zero_masked_output=True
        )
        shared: list = []  # A packed input's batches share the weights and the DropConnect mask.

        def run(x: Tensor, states: list, mask: Any, reset: Any) -> tuple[Tensor, list[Tensor]]:
            if reverse and reset is not None:
                reset = _episode_ends(reset, mask, axis)
            flags = {n: f for n, f in [("mask", mask), ("reset", reset)] if f is not None}
            y, *last = self._run_directly([x, *states], options, **flags) or self._run_generally(
                x, states, options, flags, shared
            )
            return y.flip(axis) if reverse else y, last

        return (
            run(x, states, mask, reset)
            if isinstance(time, int)
            else time.run(run, x, states, mask, reset)
        )

    def _run_generally(
        self, x: Tensor, states: list, options: SequenceOptions, flags: dict, shared: list
    ) -> list[Tensor]:
        def drop_mask(rate: float, *shape: int) -> Tensor | None:
            if not (rate and self.training):
                return None
            return noise.drop_mask(xp, rate, list(shape), uniform_beside(x)).to(x.dtype)

        cell = shared[0] if shared else self._cell()
        x, states = (
            self._computed(x, cell.weights.get("kernel", self.form)),
            [state[0] for state in states],
        )
        if not shared:
            shared += cell, drop_mask(self.dropconnect, *self._spec.shapes(1)["recurrent_kernel"])
        dropout = drop_mask(self.recurrent_dropout, *states[0].shape)
        drawn = noise.Noise(None, dropout, shared[1], self._zoneout(x))
        y, last = recurrent.sequence(xp, cell, x, states, options, drawn, **flags)
        return [y, *(state[None].clone() for state in last)]  # A view would refuse `detach_`.


def _episode_ends(reset: Tensor, mask: Tensor | None, axis: int) -> Tensor:
    """The resets of the reverse direction: each step whose next unmasked one starts an episode."""
    live = torch.ones_like(reset) if mask is None else mask
    # With the masked steps squeezed out, that is the reset one place later. `places` counts the
    # unmasked steps so far, so it is also the place of the next one.
    places, starts = live.long().cumsum(axis), (reset & live).long()
    room = torch.zeros_like(torch.cat([starts, starts.narrow(axis, 0, 1)], axis))
    return room.scatter_add(axis, places - live.long(), starts).gather(axis, places) > 0


@with_options(ATTRIBUTES, but=("dropout", "projection_units"))
class _Stack(Public):
    def __init__(self, family: str, given: dict[str, Any]) -> None:
        super().__init__()
        spec, input_size, dropout = spec_of(family, given), given["input_size"], given["dropout"]
        self.input_size = input_size
        self.num_layers = scalars.check_size("num_layers", given["num_layers"])
        self.batch_first = bool(given["batch_first"])
        self.bidirectional = bool(given["bidirectional"])
        drops_all = dropout == 1 and dropout is not True  # torch.nn allows it.
        self.dropout = 1.0 if drops_all else scalars.check_rate("dropout", dropout)
        if self.dropout and self.num_layers == 1:
            warnings.warn(
                f"dropout={dropout!r} acts between layers, and num_layers is 1", stacklevel=3
            )
        self.layers, self.reverse_layers = nn.ModuleList(), nn.ModuleList()
        for _ in range(self.num_layers):
            for way in self._ways():
                way.append(_Direction(spec, input_size, given["device"], given["dtype"]))
            input_size = len(self._ways()) * spec.state_widths[0]
        spec.warn(xp.dtype(self.layers[0].form), NAMES)

    @property
    def _spec(self) -> CellSpec:
        first = next(iter(self._modules["layers"]))  # Every call asks, and `getattr` is slow.
        return (first if isinstance(first, Weights) else self._directions()[0])._spec

    @_spec.setter
    def _spec(self, spec: CellSpec) -> None:
        for layer in self._directions():
            layer._spec = spec

    @property
    def proj_size(self) -> int:
        return self._spec.projection_units or 0

    @property
    def all_weights(self) -> list[list[nn.Parameter]]:
        """Each direction's parameters, layer by layer, as in `torch.nn`."""
        return [list(way.parameters()) for each in zip(*self._ways(), strict=True) for way in each]

    def _ways(self) -> list[nn.ModuleList]:
        return [self._modules["layers"], self._modules["reverse_layers"]][: 1 + self.bidirectional]

    def _directions(self) -> list[Weights]:
        """Also those that a library has wrapped, as peft does."""
        ways = *self.layers, *self.reverse_layers
        return [part for way in ways for part in way.modules() if isinstance(part, Weights)]

    def reset_parameters(self) -> None:
        for layer in self._directions():
            layer.reset_parameters()

    def flatten_parameters(self) -> None:
        """Programs call this for cuDNN's sake. Our kernels take the weights where they are."""

    # The TorchScript exporter passes every default by position, so none can be keyword-only.
    def forward(self, input: Any, hx: Any = None, mask: Any = None, reset: Any = None) -> tuple:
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

    def _states(self, hx: Any, x: Tensor, *batch: int) -> list[Tensor]:
        lead = self.num_layers * (1 + self.bidirectional), *batch
        return states_of(hx, x, lead, self._spec.state_widths)

    @torch.compiler.disable  # The batches depend on the values of `batch_sizes`.
    def _run_packed(self, packed: PackedSequence, hx: Any, mask: Any, reset: Any) -> tuple:
        x, sizes, order, original_order = packed
        check_input(x, (2,), self.input_size)
        layout = _packed.Layout(packed)
        states = _packed.reordered(self._states(hx, x, layout.rows.shape[0]), order)
        mask, reset = (
            _flags(name, _packed.flags_data(name, flags, packed), x)
            for name, flags in [("mask", mask), ("reset", reset)]
        )
        y, last = self._run(x, states, mask, reset, layout)
        output = PackedSequence(y, sizes, order, original_order)
        return output, as_hx(_packed.reordered(last, original_order))

    def _run(self, x: Tensor, states: list, mask: Any, reset: Any, time: Any) -> tuple:
        if isinstance(time, int) and x.shape[time] == 0:
            raise ValueError(f"input must have at least one step, got shape {tuple(x.shape)}")
        ways = self._ways()
        if self.num_layers * len(ways) == 1:
            return next(iter(ways[0]))(x, states, mask, reset, time, False)
        finals: list[list[Tensor]] = []
        for depth, layers in enumerate(zip(*ways, strict=True)):
            if depth:
                x = nn.functional.dropout(x, self.dropout, self.training)
            outputs = []
            for reverse, layer in enumerate(layers):
                initial = [s.narrow(0, len(finals), 1) for s in states]
                y, last = layer(x, initial, mask, reset, time, bool(reverse))
                outputs.append(y)
                finals.append(last)
            x = _packed.joined(outputs, -1)
        return x, [_packed.joined(each, 0) for each in zip(*finals, strict=True)]

    def extra_repr(self) -> str:
        shown = [name for name in ("batch_first", "dropout") if getattr(self, name)]
        return ", ".join(f"{name}={getattr(self, name)}" for name in shown)


def _flags(name: str, value: Any, x: Tensor) -> Tensor | None:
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
