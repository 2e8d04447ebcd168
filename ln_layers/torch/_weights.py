"""One cell's options and parameters, which a cell and a layer's direction name alike."""

from typing import Any

import torch
from torch import nn

from ln_layers import _form, _initial, _migrations
from ln_layers._backends import torch as xp
from ln_layers._functions import arguments, noise, recurrent
from ln_layers._spec import CellSpec, with_options

NAMES = {"units": "hidden_size", "use_bias": "bias", "projection_units": "proj_size"}
# The roles whose attribute has another name. `bias` is torch.nn's flag.
_ATTRIBUTES = {"bias": "gate_bias", "gate_gamma": "{placement}_gamma", "input_offset": "offset"}


def spec_of(family: str, given: dict[str, Any]) -> CellSpec:
    """From a constructor's `locals()`. torch.nn's `dropout` is between layers, and no option."""
    ours = {"proj_size": given.get("proj_size") or None, "dropout": 0.0}
    return CellSpec.of(family, given | ours, NAMES)


@with_options(NAMES, but=("dropout", "projection_units"))
class Weights(nn.Module):
    """The buffer `form` records what the weights compute, and holds the role `carry`."""

    def __init__(self, spec: CellSpec, input_size: int, device: Any, dtype: Any) -> None:
        super().__init__()
        self._spec, self.input_size = spec, arguments.check_size("input_size", input_size)

        def empty(*shape: int) -> torch.Tensor:
            tensor = torch.empty(shape, device=device, dtype=dtype)
            return arguments.float_tensor(xp, "dtype", tensor)

        shapes = self._shapes()
        for role, shape in shapes.items():
            if spec.is_trained(role):
                self.register_parameter(self._attribute(role), nn.Parameter(empty(*shape)))
            else:
                self.register_buffer(self._attribute(role), empty(*shape))
        for role in {"projection_kernel", "bias", "input_offset"} - shapes.keys():
            self.register_parameter(self._attribute(role), None)
        self.register_buffer("form", empty(len(_form.record(spec))))
        self.reset_parameters()

    @property
    def proj_size(self) -> int:
        return self._spec.projection_units or 0

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        absent = ["carry"] + ["bias"] * (not self._spec.use_bias)
        return {r: s for r, s in self._spec.shapes(self.input_size).items() if r not in absent}

    def _attribute(self, role: str) -> str:
        return _ATTRIBUTES.get(role, role).format(placement=self._spec.norm_placement)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draws the Keras layers' initial values."""
        for role in self._shapes():
            value = getattr(self, self._attribute(role))
            if role == "recurrent_kernel":
                wide = torch.empty_like(value, dtype=torch.float32)  # QR has no 16 bits.
                value.copy_(nn.init.orthogonal_(wide))
            elif role.endswith("kernel"):
                nn.init.xavier_uniform_(value)
            else:
                mean, deviation = _initial.of(self._spec, role, self.input_size)
                value.normal_(0, deviation).add_(value.new_tensor(mean))
        self.form.copy_(self.form.new_tensor(_form.record(self._spec)))

    def _cell(self) -> recurrent.Cell:
        weights = {role: getattr(self, self._attribute(role)) for role in self._shapes()}
        if self._spec.has_carry:
            weights["carry"] = self.form[_form.CARRY]
        # DistributedDataParallel writes to buffers at each call, which would spoil a saved one.
        for role in weights.keys() & {"input_offset", "carry"}:
            weights[role] = weights[role].clone()
        return recurrent.Cell(self._spec, weights)

    def _load_from_state_dict(self, state: dict, prefix: str, *args: Any) -> None:
        """A file with no form is from before there was one."""
        *_, errors = args
        key, kernel = prefix + "form", state.get(prefix + "kernel")
        if key in state and not state[key].is_meta:
            try:
                _form.check(self._spec, state[key].tolist())
            except ValueError as error:
                return errors.append(f"{key}: {error}.")
        elif kernel is not None:
            state[key] = self._form_of_an_old_file(kernel)
        return super()._load_from_state_dict(state, prefix, *args)

    def _form_of_an_old_file(self, like: torch.Tensor) -> torch.Tensor:
        values = _form.record(self._spec, _migrations.WHEN_ABSENT["carry"])
        return torch.tensor(values, dtype=like.dtype, device=like.device)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_migrations.torch_state(state))
        if "form" not in self._buffers:
            self.register_buffer("form", self._form_of_an_old_file(self.kernel))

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
        width = self._spec.state_widths[0]
        return noise.zoneout_weights(xp, self.zoneout, self.training, x, width, uniform_beside(x))

    def extra_repr(self) -> str:
        projection = f", proj_size={self.proj_size}" if self.proj_size else ""
        return f"{self.input_size}, {self.hidden_size}, {self._spec.kind}{projection}"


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
