"""Opens the pickles and `state_dict`s of the PyTorch modules of 0.3."""

import dataclasses
import re
from typing import Any

import numpy as np
import torch
from torch import nn

from ln_layers import _migrations
from ln_layers._spec import CellSpec, form, initial

# The parameters, each with today's name and what is taken off its value.
_KEYS = {
    "kernel": ("weight_ih_t", 0),
    "recurrent_kernel": ("weight_hh_t", 0),
    "projection_kernel": ("weight_hr_t", 0),
    "input_gamma": ("input_gain", 1),
    "recurrent_gamma": ("recurrent_gain", 0.1),
    "sum_gamma": ("gate_gain", 1),
    "gates_gamma": ("gate_gain", 1),
    "state_gamma": ("state_gain", 1),
    "state_beta": ("state_shift", 0),
}
_KEY = re.compile(rf"((?:parametrizations\.)?)({'|'.join(_KEYS)})(|_orig|_mask|_[guv]|\..*)")


def _new_key(name: str) -> str:
    """Today's name for a parameter, also where a matrix is pruned, normed or parametrized."""
    found = _KEY.fullmatch(name)
    if not found or (found[3] and _KEYS[found[2]][1]):  # A gain's mask would not zero γ.
        return name
    return found[1] + _KEYS[found[2]][0] + found[3]


def _form_record(spec: CellSpec, like: torch.Tensor) -> torch.Tensor:
    values = form.record(spec, _migrations.WHEN_ABSENT["carry"])
    return torch.tensor(values, dtype=like.dtype, device=like.device)


def _fixed_offset(spec: CellSpec, features: int) -> np.ndarray:
    """A file of the trained parameters alone needs it."""
    if spec.kind == "gru":
        return np.random.RandomState(0).normal(0, 2 / features**0.5, spec.gate_width)
    spec = dataclasses.replace(spec, normalize_carry=True if spec.family == "lstm" else None)
    return initial.of(spec, "input_offset", features).mean


def state_dict(module: nn.Module, state: dict[str, Any], prefix: str) -> None:
    """Brings up to date, in place, the keys of a cell or of one direction of a layer."""
    spec = module._spec
    foreign = {"sum_gamma", "gates_gamma"} - {f"{spec.norm_placement}_gamma"}
    names = [key.removeprefix(prefix) for key in state if key.startswith(prefix)]
    if not (old := [name for name in names if name not in foreign and _new_key(name) != name]):
        return
    # Any form is that of a new `state_dict`, which the old one was merged into.
    state[prefix + "form"] = _form_record(spec, state[prefix + old[0]])
    for name in old:
        value, base = state.pop(prefix + name), _KEYS.get(name, (name, 0))[1]
        state[prefix + _new_key(name)] = value.detach() - base if base else value
    if module._buffers.get("offset") is not None and "offset" not in names:
        module._assign("input_offset", torch.tensor(_fixed_offset(spec, module.input_size)))


def gains_from_gammas(module: nn.Module, _: Any) -> None:
    """A hook that follows those which compute a pruned or normed γ. Pickles hold its name."""
    for name, (key, base) in _KEYS.items():
        if base and (gamma := getattr(module, name, None)) is not None:
            setattr(module, key, gamma - base)


def pickled_weights(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a cell, or of one direction of a layer."""
    # Pruning and weight norm keep a plain tensor, which a hook that holds its name sets anew.
    hooks = state["_forward_pre_hooks"]
    for hook in list(hooks.values()):
        for part in hook, *getattr(hook, "_pruning_methods", ()):
            for attribute in "_tensor_name", "name":
                if (name := str(getattr(part, attribute, ""))) not in _KEYS:
                    continue
                if _KEYS[name][1]:  # It keeps its old name, as in `_new_key`.
                    hooks["gains"] = gains_from_gammas
                elif "_spec" not in state:
                    setattr(part, attribute, _KEYS[name][0])
    if "_spec" in state:
        return state
    for name, (key, base) in _KEYS.items():
        # The object stays, since a pickled optimizer holds it. So may another module.
        parameter = state["_parameters"].get(name)
        if base and parameter is not None and not getattr(parameter, "is_a_gain", False):
            parameter.data, parameter.is_a_gain = parameter.data - base, True
        if name in state:
            state[key] = state[name] - base if base else state.pop(name)
    for tensors in "_parameters", "_buffers":
        state[tensors] = {_new_key(name): value for name, value in state[tensors].items()}
    renamed = {"use_bias": state.pop("bias"), "projection_units": state["proj_size"] or None}
    spec = _migrations.module_spec(state["kind"], state | renamed)
    kernel = (state | state["_parameters"])["weight_ih_t"]
    state["_buffers"]["form"] = _form_record(spec, kernel)
    return state | {"_spec": spec}


def pickled_layer(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a whole layer, whose directions now hold the options."""
    if "hidden_size" in state and "reverse_layers" in state["_modules"]:
        state.pop("bias", None)
    return state
