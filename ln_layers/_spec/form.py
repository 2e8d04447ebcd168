"""The record that a file of weights keeps of their form: the options that say what they compute.

It is a few small numbers, so that it survives what people do to stored weights, such as rounding
them to 16 bits, averaging several files or adding noise.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ln_layers._spec import CellSpec
from ln_layers._spec.tables import KINDS

_VERSION = 1
_FIELDS = "version kind use_bias normalize_input projected normalize_carry cell_clip".split()  # noqa: SIM905
CARRY, LENGTH = _FIELDS.index("normalize_carry"), len(_FIELDS)
_LARGEST_CLIP = 6e4  # in float16
_LARGEST_NOISE = 0.1


def record(spec: CellSpec, carry: float = 0.0) -> list[float]:
    """`carry` is the value of that weight, if the cell has it."""
    kind, projected = list(KINDS).index(spec.kind), bool(spec.projection_units)
    normalised = carry > 0.5 if spec.has_carry else bool(spec.normalize_carry)
    switches = spec.use_bias, spec.normalize_input, projected, normalised
    return [*map(float, (_VERSION, kind, *switches)), min(spec.cell_clip or 0.0, _LARGEST_CLIP)]


def _shown(field: str, value: float) -> str:
    if field == "kind":
        kind = list(KINDS.values())[round(value) % len(KINDS)]
        return f"norm_placement={kind.placement!r} ({kind.family.upper()})"
    if field == "projected":
        return "a projection" if round(value) else "no projection"
    if field == "cell_clip":
        return f"cell_clip={value:g}" if value else "cell_clip=None"
    return f"{field}={bool(round(value))}"


def check(spec: CellSpec, stored: Sequence[Any]) -> float:
    """Raises unless a cell of `spec` can compute the stored form. Returns the value for `carry`."""
    values = [float(value) for value in stored]
    # Every field but the clip was a whole number, so those show how much noise there is.
    whole = np.round(values[:-1])
    noise = np.abs(values[:-1] - whole).max(initial=0)
    if len(values) != LENGTH or whole[0] != _VERSION or not noise < _LARGEST_NOISE:
        raise ValueError(
            f"the weights' form is {values}, which this release cannot read. If they were scaled, "
            "mixed with another form's or given much noise, leave the form out of that. If a later "
            "release stored them, upgrade ln-layers"
        )
    *switches, clip = record(spec, whole[CARRY])
    for field, theirs, ours in zip(_FIELDS, whole, switches, strict=False):
        if theirs != ours:
            raise mismatch(_shown(field, theirs), _shown(field, ours))
    if not np.isclose(values[-1], clip, rtol=0.02, atol=1e-3 + 10 * noise):
        raise mismatch(_shown("cell_clip", values[-1]), _shown("cell_clip", clip))
    return abs(float(whole[CARRY]))


def mismatch(theirs: str, ours: str) -> ValueError:
    return ValueError(
        f"the weights were stored with {theirs}, and would compute another function here, with "
        f"{ours}. Give the layer the arguments of the one that was saved"
    )
