"""Checks the arguments that choose a cell's equations, for every framework's classes."""

from typing import Any

from ln_layers._functions import arguments
from ln_layers._tables import KINDS


def kind_of(family: str, norm_placement: Any, normalize_input: bool) -> str:
    """A key of KINDS."""
    kinds = {kind.placement: name for name, kind in KINDS.items() if kind.family == family}
    if not isinstance(norm_placement, str) or norm_placement not in kinds:
        raise ValueError(
            f"norm_placement must be one of {list(kinds)} for the {family.upper()}, got "
            f"{norm_placement!r}"
        )
    if not normalize_input and norm_placement != "products":
        raise ValueError(
            f"normalize_input={normalize_input!r} means nothing with norm_placement="
            f"{norm_placement!r}, whose norm takes the input and the state together"
        )
    return kinds[norm_placement]


def check_clip(family: str, cell_clip: Any, normalize_carry: bool) -> float | None:
    if cell_clip is None:
        return None
    _for_the_lstm(family, "cell_clip", cell_clip)
    if not normalize_carry:
        raise ValueError(
            f"cell_clip={cell_clip!r} means nothing with normalize_carry={normalize_carry!r}: it "
            "bounds the normalised state, which is then not the one that is carried"
        )
    return arguments.check_positive("cell_clip", cell_clip)


def check_carry(family: str, normalize_carry: Any) -> bool:
    if not normalize_carry:
        _for_the_lstm(family, "normalize_carry", normalize_carry)
    return bool(normalize_carry)


def check_projection(family: str, units: Any, name: str = "projection_units") -> int | None:
    if units is None:
        return None
    _for_the_lstm(family, name, units)
    return arguments.check_size(name, units)


def _for_the_lstm(family: str, name: str, value: Any) -> None:
    if family != "lstm":
        raise ValueError(f"{name}={value!r} is for the LSTM, and this is a {family.upper()}")
