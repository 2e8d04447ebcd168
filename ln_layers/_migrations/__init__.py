"""What opens the files of earlier releases. Nothing else knows of their formats.

A weight that a file lacks gets the value that gives the file's function. These weights are not
trained by default, so an optimizer's stored state still lines up with the others.
"""

import dataclasses
import re
from typing import Any

import numpy as np

from ln_layers import _initial
from ln_layers._spec import CellSpec
from ln_layers._tables import KINDS

# 0.1 and 0.2 had no input offset by default, and up to 0.3 the default carry was normalised.
WHEN_ABSENT = {"input_offset": 0.0, "carry": 1.0}
# A list of arrays does not say what wrote it, so it cannot be migrated.
BARE_LIST = (
    "If these weights are from ln-layers 0.3 or earlier, or from TensorFlow Addons, give each LSTM "
    "normalize_carry=True. For 0.1, 0.2 and Addons, also give each LSTM and GRU input_offset=False"
)
# The PyTorch parameters of 0.3, each with today's name and what is taken off its value.
_TORCH_KEYS = {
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
_TORCH_KEY = re.compile(
    rf"((?:parametrizations\.)?)({'|'.join(_TORCH_KEYS)})(|_orig|_mask|_[guv]|\..*)"
)


def cell_config(config: dict[str, Any]) -> dict[str, Any]:
    """Of a cell or a sequence layer."""
    # Every stored config has an epsilon, which tells it from a short one that was typed.
    old = {"input_offset": False} if "norm_epsilon" in config else {}
    return old | rnn_config(config)


def rnn_config(config: dict[str, Any]) -> dict[str, Any]:
    """`convert` copied Keras 3.16's `supports_masking=False`, which made padding change results."""
    return {key: value for key, value in config.items() if key != "supports_masking"}


def _spec(kind: str, options: dict[str, Any]) -> CellSpec:
    """From the attributes in which modules up to 0.3 kept their options."""
    family = KINDS[kind].family
    carry = options.get("normalize_carry", True) if family == "lstm" else None
    found = {"units": options["hidden_size"], "norm_placement": KINDS[kind].placement}
    return CellSpec.of(family, options | found | {"normalize_carry": carry})


def sonnet_state(state: dict[str, Any], family: str) -> dict[str, Any]:
    """The attributes of a pickled recurrent module."""
    if "_spec" in state:
        return state
    old = {name.removeprefix("_"): value for name, value in state.items()}
    old = {"max_gradient_growth": None} | old
    old |= {"norm_epsilon": old["eps"], "input_offset": old.get("input_offset") or False}
    return {"_seed": None} | state | {"_spec": _spec(old.get("kind", family), old)}


def _torch_key(name: str) -> str:
    """Today's name for a parameter, also where a matrix is pruned, normed or parametrized."""
    found = _TORCH_KEY.fullmatch(name)
    if not found or (found[3] and _TORCH_KEYS[found[2]][1]):  # A gain's mask would not zero γ.
        return name
    return found[1] + _TORCH_KEYS[found[2]][0] + found[3]


def torch_state(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a pickled cell, or of one direction of a layer."""
    if "_spec" in state:
        return state
    for name, (key, base) in _TORCH_KEYS.items():
        # The object stays, since a pickled optimizer holds it. So may another module.
        parameter = state["_parameters"].get(name)
        if base and parameter is not None and not getattr(parameter, "is_a_gain", False):
            parameter.data, parameter.is_a_gain = parameter.data - base, True
        if name in state:  # Pruning and weight norm keep a plain tensor, which a hook sets anew.
            state[key] = state.pop(name) - base
    # Those hooks hold their tensor's name. A gamma keeps its old one, as in `_torch_key`.
    new_names = {name: key for name, (key, base) in _TORCH_KEYS.items() if not base}
    for hook in state["_forward_pre_hooks"].values():
        for part in hook, *getattr(hook, "_pruning_methods", ()):
            for attribute in "_tensor_name", "name":
                if (name := str(getattr(part, attribute, ""))) in new_names:
                    setattr(part, attribute, new_names[name])
    for tensors in "_parameters", "_buffers":
        state[tensors] = {_torch_key(name): value for name, value in state[tensors].items()}
    renamed = {"use_bias": state["bias"], "projection_units": state["proj_size"] or None}
    return state | {"_spec": _spec(state["kind"], state | renamed)}


def torch_keys(state: dict[str, Any], prefix: str, spec: CellSpec) -> list:
    """Renames those of a `state_dict` of 0.3, and returns their values."""
    foreign, values = {"sum_gamma", "gates_gamma"} - {f"{spec.norm_placement}_gamma"}, []
    for name in [key.removeprefix(prefix) for key in state if key.startswith(prefix)]:
        if name not in foreign and (key := _torch_key(name)) != name:
            values.append(value := state.pop(prefix + name))
            base = _TORCH_KEYS.get(name, (key, 0))[1]
            state[prefix + key] = value.detach() - base if base else value
    return values


def fixed_offset(spec: CellSpec, features: int) -> np.ndarray:
    """0.3's, which a file of the trained parameters alone needs."""
    if spec.kind == "gru":
        return np.random.RandomState(0).normal(0, 2 / features**0.5, spec.gate_width)
    carry = True if spec.family == "lstm" else None
    return _initial.of(
        dataclasses.replace(spec, normalize_carry=carry), "input_offset", features
    ).mean


def exported_call(stored: Any) -> dict[str, Any]:
    """The argument of `ln_layers::apply` in a program from `torch.export`."""
    if isinstance(stored, dict):
        return stored
    (part, options, outputs, saved), inputs = stored
    fields = {"part": part, "options": dict(options), "outputs": outputs, "saved": saved}
    return {"version": 1, **fields, "inputs": inputs}
