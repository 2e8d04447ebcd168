"""One cell's options and parameters, which a cell and a layer's direction name alike."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from ln_layers import _form, _initial, _migrations
from ln_layers._backends import torch as xp
from ln_layers._functions import arguments, noise, recurrent
from ln_layers._spec import CellSpec, with_options
from ln_layers._types import SequenceOptions, wide
from ln_layers.torch import _direct
from ln_layers.torch._gains import BASES, Gamma, gain_of

NAMES = {"units": "hidden_size", "use_bias": "bias", "projection_units": "proj_size"}
# Each role's tensor. Loops that initialise by name look for "weight_ih", "weight" and "bias". The
# "_t" is for transposed, so that torch.nn's matrices cannot be loaded by mistake.
_KEYS = {
    "kernel": "weight_ih_t",
    "recurrent_kernel": "weight_hh_t",
    "projection_kernel": "weight_hr_t",
    "input_gamma": "input_gain",
    "recurrent_gamma": "recurrent_gain",
    "gate_gamma": "gate_gain",
    "bias": "gate_bias",
    "state_gamma": "state_gain",
    "state_beta": "state_shift",
    "input_offset": "offset",
}
# The attributes that name a role as the equations do.
ALIASES = {role: role for role in _KEYS if role not in ("gate_gamma", "bias", "input_offset")}
ALIASES |= dict.fromkeys(["sum_gamma", "gates_gamma"], "gate_gamma")


def spec_of(family: str, given: dict[str, Any]) -> CellSpec:
    """From a constructor's `locals()`. torch.nn's `dropout` is between layers, and no option."""
    ours = {"proj_size": given.get("proj_size") or None, "dropout": 0.0}
    return CellSpec.of(family, given | ours, NAMES)


def _shapes(spec: CellSpec, features: int) -> dict[str, tuple[int, ...]]:
    absent = ["carry"] + ["bias"] * (not spec.use_bias)
    return {role: shape for role, shape in spec.shapes(features).items() if role not in absent}


_descriptions: dict[int, _direct.Description] = {}  # by the id of a spec, which each keeps alive


def _description(spec: CellSpec) -> _direct.Description:
    if (found := _descriptions.get(id(spec))) is None:
        if len(_descriptions) > 512:
            _descriptions.clear()
        found = _descriptions[id(spec)] = _direct.Description(spec, _KEYS)
    return found


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """Once OpenMP has started its threads, a forked worker hangs in its first parallel operator."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@with_options(NAMES, but=("dropout", "projection_units"))
class Weights(nn.Module):
    """The buffer `form` records what the weights compute, and holds the role `carry`."""

    def __init__(self, spec: CellSpec, input_size: int, device: Any, dtype: Any) -> None:
        super().__init__()
        self._spec, self.input_size = spec, arguments.check_size("input_size", input_size)

        def empty(*shape: int) -> torch.Tensor:
            tensor = torch.empty(shape, device=device, dtype=dtype)
            return arguments.float_tensor(xp, "dtype", tensor)

        shapes = _shapes(spec, input_size)
        for role, shape in shapes.items():
            if spec.is_trained(role):
                self.register_parameter(_KEYS[role], nn.Parameter(empty(*shape)))
            else:
                self.register_buffer(_KEYS[role], empty(*shape))
        for role in {"projection_kernel", "bias", "input_offset"} - shapes.keys():
            self.register_parameter(_KEYS[role], None)
        self.register_buffer("form", empty(_form.LENGTH))
        self.reset_parameters()

    @property
    def proj_size(self) -> int:
        return self._spec.projection_units or 0

    def __setattr__(self, name: str, value: Any) -> None:
        if (role := ALIASES.get(name)) in BASES:
            value = gain_of(value, BASES[role])
        super().__setattr__(_KEYS[role] if role else name, value)

    def reset_parameters(self) -> None:
        """Draws initial values by the rule of the Keras layers."""
        with _one_thread():
            for role, shape in _shapes(self._spec, self.input_size).items():
                # Drawn whole, since the parameter may be one shard. QR has no 16 bits.
                like = getattr(self, _KEYS[role])
                value = torch.empty(
                    shape, device=like.device, dtype=getattr(torch, wide(xp.dtype(like)))
                )
                if role == "recurrent_kernel":
                    nn.init.orthogonal_(value)
                elif role.endswith("kernel"):
                    nn.init.xavier_uniform_(value)
                else:
                    mean, deviation = _initial.of(self._spec, role, self.input_size)
                    value.normal_(0, deviation).add_(value.new_tensor(mean))
                self._assign(role, value)
        self.form.copy_(self.form.new_tensor(_form.record(self._spec)))

    @torch.no_grad()
    def _assign(self, role: str, value: torch.Tensor) -> None:
        target = getattr(self, _KEYS[role])
        value = (value - BASES.get(role, 0)).to(target.dtype)
        if hasattr(target, "placements"):
            from torch.distributed.tensor import distribute_tensor

            value = distribute_tensor(value, target.device_mesh, target.placements)
        target.copy_(value)

    def _tensors(self) -> dict[str, torch.Tensor]:
        """By role. Each is read once for a call, since reading may run a parametrization."""
        return {role: getattr(self, _KEYS[role]) for role in _shapes(self._spec, 1)}

    def _cell(self, tensors: dict[str, torch.Tensor] | None = None) -> recurrent.Cell:
        weights = dict(tensors or self._tensors())
        for role in weights.keys() & BASES:
            weights[role] = xp.cast(weights[role], wide(xp.dtype(weights[role]))) + BASES[role]
        if self._spec.has_carry:
            weights["carry"] = self.form[_form.CARRY]
        # DistributedDataParallel writes to buffers at each call, which would spoil a saved one.
        for role in weights.keys() & {"input_offset", "carry"}:
            weights[role] = weights[role].clone()
        return recurrent.Cell(self._spec, weights)

    def _run_directly(
        self, inputs: list, options: SequenceOptions | None = None, **flags: torch.Tensor
    ) -> Any:
        """On x and the states, if the short way is open: see `_direct`. Otherwise None."""
        spec = self._spec
        noisy = spec.zoneout or (self.training and (spec.dropconnect or spec.recurrent_dropout))
        if noisy or not _direct.is_open():
            return None
        cell, own = _description(spec), {**self._parameters, **self._buffers}
        if not spec.use_bias:
            own["gate_bias"] = own["form"].new_zeros(spec.shapes(1)["bias"])
        inputs += [own[key] if key in own else getattr(self, key) for key in cell.keys]
        inputs += *flags.values(), own["form"]
        return _direct.run(cell, options, tuple(flags), inputs)

    def _load_from_state_dict(self, state: dict, prefix: str, *args: Any) -> None:
        *_, errors = args
        key = prefix + "form"
        if old := _migrations.torch_keys(state, prefix, self._spec):
            # Any form is then that of a new `state_dict`, which the old one was merged into.
            state[key] = self._form_of_an_old_file(old[0])
            if self._buffers.get("offset") is not None and prefix + "offset" not in state:
                offset = _migrations.fixed_offset(self._spec, self.input_size)
                self._assign("input_offset", torch.tensor(offset))
        elif key in state and not state[key].is_meta:
            try:
                _form.check(self._spec, state[key].tolist())
            except ValueError as error:
                return errors.append(f"{key}: {error}.")
        return super()._load_from_state_dict(state, prefix, *args)

    def _form_of_an_old_file(self, like: torch.Tensor) -> torch.Tensor:
        values = _form.record(self._spec, _migrations.WHEN_ABSENT["carry"])
        return torch.tensor(values, dtype=like.dtype, device=like.device)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_migrations.torch_state(state))
        if "form" not in self._buffers:
            self.register_buffer("form", self._form_of_an_old_file(self.weight_ih_t))

    def _computed(self, x: torch.Tensor, kernel: torch.Tensor) -> torch.Tensor:
        """The input in the dtype that the work is done in."""
        x, device, own = arguments.float_tensor(xp, "input", x), x.device.type, kernel.dtype
        autocast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        if autocast and torch.float64 not in (x.dtype, own):
            return x.to(torch.get_autocast_dtype(device))
        if x.dtype != own:
            raise ValueError(f"input must be {own}, as the weights are, got {x.dtype}")
        return x

    def _zoneout(self, x: torch.Tensor) -> torch.Tensor | None:
        width = self._spec.state_widths[0]
        return noise.zoneout_weights(xp, self.zoneout, self.training, x, width, uniform_beside(x))

    def extra_repr(self) -> str:
        projection = f", proj_size={self.proj_size}" if self.proj_size else ""
        return f"{self.input_size}, {self.hidden_size}, {self._spec.kind}{projection}"


def _alias(role: str) -> property:
    def read(module: Weights) -> Any:
        value = getattr(module, _KEYS[role])
        return Gamma.of(value, BASES[role]) if role in BASES else value

    return property(read)


for _name, _role in ALIASES.items():
    setattr(Weights, _name, _alias(_role))


def uniform_beside(x: torch.Tensor) -> noise.Uniform:
    """From the global generator, which `torch.manual_seed` sets and checkpointing restores."""
    return lambda shape: torch.rand(shape, dtype=torch.float32, device=x.device)


def check_input(x: Any, ranks: tuple[int, ...], features: int) -> None:
    if not isinstance(x, torch.Tensor):
        raise TypeError(f"input must be a tensor, got a {type(x).__name__}")
    # Not `in`, which `torch.compile` gets wrong once it has made the ranks symbols.
    if all(x.dim() != rank for rank in ranks) or x.shape[-1] != features:
        raise ValueError(
            f"input must have {' or '.join(map(str, ranks))} axes, the last of size input_size="
            f"{features}, got shape {tuple(x.shape)}"
        )


def states_of(hx: Any, x: torch.Tensor, lead: tuple, widths: list[int]) -> list[torch.Tensor]:
    """The tensors of `hx`, or zeros. Each has the shape `lead`, and then its width."""
    if hx is None:
        return [x.new_zeros((*lead, width)) for width in widths]
    states = list(hx) if len(widths) > 1 and isinstance(hx, (tuple, list)) else [hx]
    for name, width, state in zip("hc", widths, states or [None], strict=False):
        if len(states) != len(widths) or not isinstance(state, torch.Tensor):
            wanted = "a pair of tensors, (h, c)" if len(widths) > 1 else "one tensor"
            raise TypeError(f"hx must be {wanted}, got {[type(each).__name__ for each in states]}")
        if state.shape != (*lead, width):
            raise ValueError(
                f"{name} of hx must have shape {(*lead, width)}, got {tuple(state.shape)}"
            )
    return states


def as_hx(states: list[torch.Tensor]) -> Any:
    return tuple(states) if len(states) > 1 else states[0]
