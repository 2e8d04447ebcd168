"""What opens the files of earlier releases. Nothing else knows of their formats.

A weight that a file lacks gets the value that gives the file's function. These weights are not
trained by default, so an optimizer's stored state still lines up with the others.
"""

from typing import Any

from ln_layers._spec import CellSpec
from ln_layers._spec.tables import KINDS

# 0.1 and 0.2 had no input offset by default, and up to 0.3 the default carry was normalised.
WHEN_ABSENT = {"input_offset": 0.0, "carry": 1.0}


def cell_config(config: dict[str, Any]) -> dict[str, Any]:
    """Of a cell or a sequence layer."""
    # Every stored config has an epsilon, which tells it from a short one that was typed.
    old = {"input_offset": False} if "norm_epsilon" in config else {}
    return old | rnn_config(config)


def rnn_config(config: dict[str, Any]) -> dict[str, Any]:
    """`convert` copied Keras 3.16's `supports_masking=False`, which made padding change results."""
    return {key: value for key, value in config.items() if key != "supports_masking"}


def module_spec(kind: str, options: dict[str, Any]) -> CellSpec:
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
    return {"_seed": None} | state | {"_spec": module_spec(old.get("kind", family), old)}
