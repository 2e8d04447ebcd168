"""Checks the arguments that choose a cell's equations, for every framework's classes."""

from typing import Any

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
