"""One cell's options and parameters, which a cell and a layer's direction name alike."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ln_layers._backends import torch as xp
from ln_layers._functions import arguments, noise, recurrent
from ln_layers._migrations import torch_modules as migrations
from ln_layers._spec import CellSpec, form, initial, int8, scalars, with_options
from ln_layers._spec.types import SequenceOptions, wide
from ln_layers.torch import _direct, _serial
from ln_layers.torch._gains import BASES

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
    # The codes take their matrix's key, so that a `state_dict` of the other kind never fits.
    "kernel_codes": "weight_ih_t",
    "recurrent_codes": "weight_hh_t",
    "projection_codes": "weight_hr_t",
    "feature_scales": "feature_scales",
    "kernel_scales": "scales_ih",
    "recurrent_scales": "scales_hh",
    "projection_scales": "scales_hr",
}
# The options as attributes. `transformers` zeroes the `bias` of any class called "LayerNorm...".
ATTRIBUTES = {option: name for option, name in NAMES.items() if name != "bias"}


def spec_of(family: str, given: dict[str, Any]) -> CellSpec:
    """From a constructor's `locals()`. torch.nn's `dropout` is between layers, and no option."""
    ours = {"proj_size": given.get("proj_size") or None, "dropout": 0.0}
    return CellSpec.of(family, given | ours, NAMES)


def _shapes(spec: CellSpec, features: int) -> dict[str, tuple[int, ...]]:
    absent = ["carry"] + ["bias"] * (not spec.use_bias)
    return {role: shape for role, shape in spec.shapes(features).items() if role not in absent}


# By the id of a spec, which each keeps alive, and the features of a quantised cell.
_descriptions: dict[tuple[int, int], _direct.Description] = {}


def _description(spec: CellSpec, int8_features: int) -> _direct.Description:
    if (found := _descriptions.get(key := (id(spec), int8_features))) is None:
        if len(_descriptions) > 512:
            _descriptions.clear()
        found = _descriptions[key] = _direct.Description(spec, _KEYS, int8_features)
    return found


@with_options(ATTRIBUTES, but=("dropout", "projection_units"))
class Weights(nn.Module):
    """The buffer `form` records what the weights compute, and holds the role `carry`."""

    _is_int8 = False

    def __init__(self, spec: CellSpec, input_size: int, device: Any, dtype: Any) -> None:
        super().__init__()
        self._spec, self.input_size = spec, scalars.check_size("input_size", input_size)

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
        self.register_buffer("form", empty(form.LENGTH))
        self.reset_parameters()

    @property
    def proj_size(self) -> int:
        return self._spec.projection_units or 0

    def reset_parameters(self) -> None:
        """Draws initial values by the rule of the Keras layers."""
        if self._is_int8:
            raise ValueError("8-bit weights have no initial values: quantise a new module instead")
        for role, shape in _shapes(self._spec, self.input_size).items():
            # Drawn whole, since the parameter may be one shard. QR has no 16 bits.
            like = getattr(self, _KEYS[role])
            dtype = getattr(torch, wide(xp.dtype(like)))
            value = torch.empty(shape, device=like.device, dtype=dtype)
            if role == "recurrent_kernel":
                _serial.orthogonal_(value)
            elif role.endswith("kernel"):
                gain = initial.matrix_scale(self._spec, role, self.input_size)
                nn.init.xavier_uniform_(value, gain)
            else:
                mean, deviation = initial.of(self._spec, role, self.input_size)
                value.normal_(0, deviation).add_(value.new_tensor(mean))
            self._assign(role, value)
        self.form.copy_(self.form.new_tensor(form.record(self._spec)))

    @torch.no_grad()
    def _assign(self, role: str, value: torch.Tensor) -> None:
        target = getattr(self, _KEYS[role])
        value = value - BASES[role] if role in BASES else value
        if hasattr(target, "placements"):
            from torch.distributed.tensor import distribute_tensor

            value = value.to(target.dtype)
            target.copy_(distribute_tensor(value, target.device_mesh, target.placements))
        else:
            _serial.copy_(target, value)

    def _encode(self, name: str) -> None:
        """Gives this copy, which is known as `name`, 8-bit matrices."""
        if self._is_int8:
            raise ValueError(f"{name} is already quantised")
        tensors = self._tensors()
        values = {role: tensor.detach().float().cpu().numpy() for role, tensor in tensors.items()}
        int8.check_finite({f"{name}.{_KEYS[role]}": value for role, value in values.items()})
        for role, value in values.items():
            if not int8.is_coded(role, value.shape):
                continue
            if (key := _KEYS[role]) not in self._parameters:
                raise ValueError(
                    f"{name}.{key} must be a plain parameter: remove its parametrization first"
                )
            delattr(self, key)
            for part, array in int8.encode(role, value).items():
                self.register_buffer(_KEYS[part], torch.tensor(array, device=tensors[role].device))
        self._is_int8 = True

    def _untrained(self) -> dict[str, torch.Tensor]:
        buffers = {key: self._buffers.get(key) for key in ("offset", "form")}
        return {key: buffer for key, buffer in buffers.items() if buffer is not None}

    def _initial_buffer(self, key: str, like: torch.Tensor) -> torch.Tensor:
        if key == "form":
            return like.new_tensor(form.record(self._spec))
        return like.new_tensor(initial.of(self._spec, "input_offset", self.input_size).mean)

    def _apply(self, fn: Callable, recurse: bool = True) -> "Weights":
        """The buffers outlive `to_empty`, after which a program may fill the parameters alone."""
        before = self._untrained()
        super()._apply(fn, recurse)
        for key, new in self._untrained().items():
            if (old := before[key]) is not new and not new.is_meta:
                new.detach().copy_(self._initial_buffer(key, new) if old.is_meta else old.detach())
        return self

    def _tensors(self) -> dict[str, torch.Tensor]:
        """By role. Each is read once for a call, since reading may run a parametrization."""
        shapes = _shapes(self._spec, self.input_size)
        roles = int8.roles(shapes) if self._is_int8 else shapes
        return {role: getattr(self, _KEYS[role]) for role in roles}

    def _cell(self, tensors: dict[str, torch.Tensor] | None = None) -> recurrent.Cell:
        weights = dict(tensors or self._tensors())
        for role in weights.keys() & BASES:
            weights[role] = xp.cast(weights[role], wide(xp.dtype(weights[role]))) + BASES[role]
        if self._spec.has_carry:
            weights["carry"] = self.form[form.CARRY]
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
        cell = _description(spec, self._is_int8 and self.input_size)
        own = {**self._parameters, **self._buffers}
        if not spec.use_bias:
            own["gate_bias"] = own["form"].new_zeros(spec.shapes(1)["bias"])
        inputs += [own[key] if key in own else getattr(self, key) for key in cell.keys]
        inputs += *flags.values(), own["form"]
        return _direct.run(cell, options, tuple(flags), inputs)

    def _load_from_state_dict(self, state: dict, prefix: str, *args: Any) -> None:
        *_, errors = args
        migrations.state_dict(self, state, prefix)
        if (key := prefix + "form") in state and not state[key].is_meta:
            try:
                carry = form.check(self._spec, state[key].tolist())
            except ValueError as error:
                errors.append(f"{key}: {error}.")
                return
            # Exact again, or the noise of each round of federated averaging would add up.
            state[key] = state[key].new_tensor(form.record(self._spec, carry))
        super()._load_from_state_dict(state, prefix, *args)
        # With `assign=True`, the parameters alone may have left the meta device.
        like = next((p for p in self.parameters(recurse=False) if not p.is_meta), None)
        for key, buffer in self._untrained().items():
            if buffer.is_meta and like is not None:
                empty = torch.empty(0, dtype=like.dtype, device=like.device)
                self._buffers[key] = self._initial_buffer(key, empty)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrations.pickled_weights(state))

    def _computed(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        """The input in the dtype that the work is done in."""
        x, device, own = arguments.float_tensor(xp, "input", x), x.device.type, weight.dtype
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
        return (
            f"{self.input_size}, {self.hidden_size}, {self._spec.kind}{projection}"
            + ", int8" * self._is_int8
        )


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
