"""What opens the files of earlier releases. Nothing else knows of their formats.

A weight that a file lacks gets the value that gives the file's function. These weights are not
trained by default, so an optimizer's stored state still lines up with the others.
"""

import re
from typing import Any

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


def torch_state(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a pickled cell, or of one direction of a layer."""
    if "_spec" in state:
        return state
    renamed = {"use_bias": state["bias"], "projection_units": state["proj_size"] or None}
    parameters = {}
    for name, parameter in state["_parameters"].items():
        key, base = _TORCH_KEYS.get(name, (name, 0))
        # In place, since a pickled optimizer holds the same object. So may another module.
        if base and not getattr(parameter, "is_a_gain", False):
            parameter.data.sub_(base)
            parameter.is_a_gain = True
        parameters[key] = parameter
    # Pruning and weight norm keep a plain tensor, which their hooks set anew at each call.
    plain = {key: state.pop(n) - base for n, (key, base) in _TORCH_KEYS.items() if n in state}
    return (
        state | plain | {"_parameters": parameters, "_spec": _spec(state["kind"], state | renamed)}
    )


def torch_keys(state: dict[str, Any], prefix: str, spec: CellSpec) -> None:
    """Renames those of a `state_dict` of 0.3, also where a matrix is pruned or parametrized."""
    names = _TORCH_KEYS.keys() - ({"sum_gamma", "gates_gamma"} - {f"{spec.norm_placement}_gamma"})
    old = re.compile(rf"({re.escape(prefix)}(?:parametrizations\.)?)({'|'.join(names)})(.*)")
    for found in [match for key in state if (match := old.fullmatch(key))]:
        start, name, end = found.groups()
        key, base = _TORCH_KEYS[name]
        if not (base and end):
            value = state.pop(found[0])
            state[start + key + end] = value.detach() - base if base else value


def exported_call(stored: Any) -> dict[str, Any]:
    """The argument of `ln_layers::apply` in a program from `torch.export`."""
    if isinstance(stored, dict):
        return stored
    (part, options, outputs, saved), inputs = stored
    fields = {"part": part, "options": dict(options), "outputs": outputs, "saved": saved}
    return {"version": 1, **fields, "inputs": inputs}
