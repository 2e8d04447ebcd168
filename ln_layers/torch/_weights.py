"""One cell's options and parameters, which a cell and a layer's direction name alike."""

from typing import Any

import torch
from torch import nn

from ln_layers._backends import torch as xp
from ln_layers._functions import arguments, forms, noise, recurrent, settings
from ln_layers._tables import KINDS
from ln_layers._types import CellOptions


class Weights(nn.Module):
    def __init__(
        self,
        family: str,
        input_size: int,
        hidden_size: int,
        bias: bool,
        device: Any,
        dtype: Any,
        *,
        proj_size: int = 0,
        norm_placement: str = "products",
        norm_epsilon: float = 1e-3,
        normalize_input: bool = True,
        normalize_carry: bool = True,
        cell_clip: float | None = None,
        input_offset: bool | str = "fixed",
        zoneout: float = 0.0,
    ) -> None:
        super().__init__()
        self.kind = forms.kind_of(family, norm_placement, normalize_input)
        self.input_size = arguments.check_size("input_size", input_size)
        self.hidden_size = arguments.check_size("hidden_size", hidden_size)
        self.bias = bool(bias)
        self.proj_size = forms.check_projection(family, proj_size or None, "proj_size") or 0
        self.norm_epsilon = arguments.check_epsilon(norm_epsilon, "norm_epsilon")
        self.normalize_input = bool(normalize_input)
        self.normalize_carry = forms.check_carry(family, normalize_carry)
        self.cell_clip = forms.check_clip(family, cell_clip, normalize_carry)
        self.input_offset = arguments.check_offset(input_offset)
        self.zoneout = arguments.check_rate("zoneout", zoneout)

        def empty(*shape: int) -> torch.Tensor:
            return arguments.float_tensor(
                xp, "dtype", torch.empty(shape, device=device, dtype=dtype)
            )

        gates, width = KINDS[self.kind].gates * self.hidden_size, self.state_widths()[0]
        self.kernel = nn.Parameter(empty(self.input_size, gates))
        self.recurrent_kernel = nn.Parameter(empty(width, gates))
        projection = nn.Parameter(empty(self.hidden_size, width)) if self.proj_size else None
        self.register_parameter("projection_kernel", projection)
        for param, shape in self._shapes().items():
            value = nn.Parameter(empty(*shape)) if self.bias or param != "bias" else None
            self.register_parameter(self._attribute(param), value)
        if self.input_offset is True:
            self.offset = nn.Parameter(empty(gates))
        else:
            fixed = settings.has_offset(self.input_offset, self.normalize_input)
            self.register_buffer("offset", empty(gates) if fixed else None)
        settings.warn_of_units(self.kind, "hidden_size", self.hidden_size)
        settings.warn_of_epsilon("norm_epsilon", self.norm_epsilon, xp.dtype(self.kernel))
        self.reset_parameters()

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return KINDS[self.kind].parameter_shapes(self.hidden_size, self.normalize_input)

    def _attribute(self, param: str) -> str:
        """`bias` is torch.nn's flag. A gamma named for its form keeps other forms' files out."""
        renamed = {"bias": "gate_bias", "gate_gamma": f"{KINDS[self.kind].placement}_gamma"}
        return renamed.get(param, param)

    def state_widths(self) -> list[int]:
        return KINDS[self.kind].state_widths(self.hidden_size, self.proj_size)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draws the Keras layers' initial values."""
        for kernel in (self.kernel, self.projection_kernel):
            if kernel is not None:
                nn.init.xavier_uniform_(kernel)
        square = torch.empty_like(self.recurrent_kernel, dtype=torch.float32)  # QR has no 16 bits.
        self.recurrent_kernel.copy_(nn.init.orthogonal_(square))
        for param in self._shapes():
            value = getattr(self, self._attribute(param))
            if param.endswith("gamma"):
                value.fill_(settings.initial_gamma(param))
            elif value is not None:
                value.normal_(0, settings.OFFSET_STDDEV)
        if self.bias and KINDS[self.kind].family == "lstm":
            self.gate_bias[self.hidden_size : 2 * self.hidden_size] += 1  # an open forget gate
        if self.offset is not None:
            values = settings.input_offset(self.kind, self.input_size, self.hidden_size)
            self.offset.copy_(torch.from_numpy(values))

    def _cell(self) -> recurrent.CellWeights:
        options = (
            self.norm_epsilon,
            self.normalize_input,
            self.normalize_carry,
            self.cell_clip or 0.0,
        )
        return recurrent.CellWeights(
            CellOptions(self.kind, *options),
            self.kernel,
            self.recurrent_kernel,
            {param: [getattr(self, self._attribute(param))] for param in self._shapes()},
            # DistributedDataParallel writes to buffers at each call, which would spoil a saved one.
            None if self.offset is None else self.offset.clone(),
            self.projection_kernel,
        )

    def _computed(self, x: torch.Tensor) -> torch.Tensor:
        """The input in the dtype that the work is done in."""
        x, device = arguments.float_tensor(xp, "input", x), x.device.type
        autocast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        if autocast and torch.float64 not in (x.dtype, self.kernel.dtype):
            return x.to(torch.get_autocast_dtype(device))
        if x.dtype != self.kernel.dtype:
            raise ValueError(
                f"input must be {self.kernel.dtype}, as the weights are, got {x.dtype}"
            )
        return x

    def _zoneout(self, x: torch.Tensor) -> torch.Tensor | None:
        width = self.state_widths()[0]
        return noise.zoneout_weights(xp, self.zoneout, self.training, x, width, uniform_beside(x))

    def extra_repr(self) -> str:
        projection = f", proj_size={self.proj_size}" if self.proj_size else ""
        return f"{self.input_size}, {self.hidden_size}, {self.kind}{projection}"


def uniform_beside(x: torch.Tensor) -> noise.Uniform:
    """From the global generator, which `torch.manual_seed` sets and checkpointing restores."""
    return lambda shape: torch.rand(shape, dtype=torch.float32, device=x.device)


def check_input(x: Any, ranks: tuple[int, ...], features: int) -> None:
    if not isinstance(x, torch.Tensor):
        raise TypeError(f"input must be a tensor, got a {type(x).__name__}")
    if x.dim() not in ranks or x.shape[-1] != features:
        raise ValueError(
            f"input must have {' or '.join(map(str, ranks))} axes, the last of size input_size="
            f"{features}, got shape {tuple(x.shape)}"
        )


def states_of(hx: Any, x: torch.Tensor, lead: tuple, widths: list[int]) -> list[torch.Tensor]:
    """The tensors of `hx`, or zeros. Each has the shape `lead`, and then its width."""
    if hx is None:
        return [x.new_zeros((*lead, width)) for width in widths]
    states = list(hx) if isinstance(hx, tuple | list) and len(widths) > 1 else [hx]
    if len(states) != len(widths) or not all(isinstance(s, torch.Tensor) for s in states):
        wanted = "a pair of tensors, (h, c)" if len(widths) > 1 else "one tensor"
        raise TypeError(f"hx must be {wanted}, got {[type(state).__name__ for state in states]}")
    for name, state, width in zip("hc", states, widths, strict=False):
        arguments.check_shape(xp, f"{name} of hx", state, (*lead, width))
    return states


def as_hx(states: list[torch.Tensor]) -> Any:
    return tuple(states) if len(states) > 1 else states[0]
