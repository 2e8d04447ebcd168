"""A cell's options, their checks and its weights, described once for every front end.

Keras, Sonnet and PyTorch each turn their constructor's arguments into a `CellSpec`, and keep a map
from a weight's role to their own variable. The roles, in the order of `shapes`:

    kernel, recurrent_kernel, projection_kernel     the matrices
    input_gamma, bias and so on                     the kind's parameters in `tables.KINDS`
    input_offset                                    the `o` of `LN(x W + o)`
    carry                                           1 if the LSTM carries its normalised state
"""

import dataclasses
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from ln_layers._spec import scalars
from ln_layers._spec.tables import KINDS
from ln_layers._spec.types import CellOptions, SequenceOptions

Class = TypeVar("Class", bound=type)
Names = Mapping[str, str]  # from an option to a front end's own name for it

MATRICES = "kernel", "recurrent_kernel", "projection_kernel"
RATES = "dropout", "recurrent_dropout", "dropconnect", "zoneout"
# The bound of max_gradient_growth="auto".
GRADIENT_GROWTH = 1000.0


@dataclasses.dataclass(frozen=True)
class CellSpec:
    """Pickles hold these fields, so a new one needs a default that changes nothing."""

    family: str
    units: int
    use_bias: bool = True
    projection_units: int | None = None
    norm_placement: str = "products"
    norm_epsilon: float = 1e-3
    normalize_input: bool = True
    normalize_carry: bool | None = None  # For the LSTM, None leaves it to the weight `carry`.
    cell_clip: float | None = None
    input_offset: bool | str = "fixed"
    dropout: float = 0.0
    recurrent_dropout: float = 0.0
    dropconnect: float = 0.0
    zoneout: float = 0.0
    max_gradient_growth: float | str | None = "auto"

    @staticmethod
    def of(family: str, given: Mapping[str, Any], names: Names | None = None) -> "CellSpec":
        """From a constructor's arguments, of which it ignores those that are no options."""
        called = {option: (names or {}).get(option, option) for option in OPTIONS}
        values = {option: given[name] for option, name in called.items() if name in given}
        return CellSpec(family, **values)._checked(called)

    def _checked(self, called: Names) -> "CellSpec":
        placements = [kind.placement for kind in KINDS.values() if kind.family == self.family]
        if not isinstance(self.norm_placement, str) or self.norm_placement not in placements:
            raise ValueError(
                f"norm_placement must be one of {placements} for the {self.family.upper()}, got "
                f"{self.norm_placement!r}"
            )
        if not self.normalize_input and self.norm_placement != "products":
            raise ValueError(
                f"normalize_input={self.normalize_input!r} means nothing with norm_placement="
                f"{self.norm_placement!r}, whose norm takes the input and the state together"
            )
        for option in "projection_units", "normalize_carry", "cell_clip":
            if self.family != "lstm" and (value := getattr(self, option)) is not None:
                raise ValueError(
                    f"{called[option]}={value!r} is for the LSTM, and this is a "
                    f"{self.family.upper()}"
                )
        checked = {
            option: check(called[option], getattr(self, option))
            for option, check in _CHECKS.items()
        }
        if self.cell_clip is not None:
            if checked["normalize_carry"] is False:
                raise ValueError(
                    f"cell_clip={self.cell_clip!r} means nothing with normalize_carry=False: it "
                    "bounds the normalised state, which is then not the one that is carried"
                )
            checked["normalize_carry"] = True
        return dataclasses.replace(self, **checked)

    def changed(self, option: str, value: Any, names: Names) -> "CellSpec":
        """With one option set anew, which must be one that the weights do not depend on."""
        given = {names.get(name, name): getattr(self, name) for name in OPTIONS}
        name = names.get(option, option)
        new = CellSpec.of(self.family, given | {name: value}, names)
        if new != self and option not in (*RATES, "norm_epsilon", "max_gradient_growth"):
            raise AttributeError(
                f"{name} cannot change from {getattr(self, option)!r} to {value!r}, since the "
                "weights depend on it. Give it to the constructor"
            )
        return new

    def warn(self, dtype: str, names: Names | None = None) -> None:
        """Of settings that cannot work."""
        units, epsilon = ((names or {}).get(name, name) for name in ("units", "norm_epsilon"))
        if KINDS[self.kind].state_norm and self.units <= 2:
            left = "a constant" if self.units == 1 else "only which of its two values is larger"
            warnings.warn(
                f"{units}={self.units} is too few: the norm of the cell state leaves {left}, so "
                "the layer cannot learn. Use more, and a Dense layer after it for a small output.",
                stacklevel=4,
            )
        if self.norm_epsilon < np.finfo("float64" if dtype == "float64" else "float32").tiny:
            warnings.warn(
                f"{epsilon}={self.norm_epsilon!r} gives NaN from a zero state, whose product has "
                "no variance. Use a positive value, such as the default.",
                stacklevel=4,
            )

    def refuse_a_guard(self, instead: str) -> None:
        """For a class that runs one step."""
        if isinstance(self.max_gradient_growth, float):
            raise ValueError(
                f"max_gradient_growth={self.max_gradient_growth:g} needs the whole sequence, which "
                f"a cell does not see. Use {instead}"
            )

    @property
    def kind(self) -> str:
        """A key of `KINDS`."""
        default = self.norm_placement == "products"
        return self.family if default else f"{self.family}_{self.norm_placement}"

    @property
    def gate_width(self) -> int:
        return KINDS[self.kind].gates * self.units

    @property
    def state_widths(self) -> list[int]:
        return [self.projection_units or self.units, self.units][: len(KINDS[self.kind].states)]

    @property
    def has_offset(self) -> bool:
        """With no norm on the input, a fixed offset would only shift the bias."""
        return self.input_offset is True or (bool(self.input_offset) and self.normalize_input)

    @property
    def has_carry(self) -> bool:
        """Old files leave the carry unsaid. As a weight, it can follow them even in a trace."""
        return self.family == "lstm" and self.normalize_carry is None

    def shapes(self, features: int) -> dict[str, tuple[int, ...]]:
        """Of each role that the cell has. With `use_bias=False`, a front end leaves out `bias`."""
        width, gates = self.state_widths[0], self.gate_width
        shapes: dict[str, Any] = {"kernel": (features, gates), "recurrent_kernel": (width, gates)}
        if self.projection_units:
            shapes["projection_kernel"] = self.units, width
        shapes |= KINDS[self.kind].parameter_shapes(self.units, self.normalize_input)
        if self.has_offset:
            shapes["input_offset"] = (gates,)
        return shapes | {"carry": ()} if self.has_carry else shapes

    def is_trained(self, role: str) -> bool:
        return self.input_offset is True if role == "input_offset" else role != "carry"

    def cell_options(self) -> CellOptions:
        switches = self.normalize_input, bool(self.normalize_carry)
        return CellOptions(self.kind, self.norm_epsilon, *switches, self.cell_clip or 0.0)

    def sequence_options(self, **of_the_call: bool) -> SequenceOptions:
        auto = self.max_gradient_growth == "auto"
        growth = GRADIENT_GROWTH if auto else float(self.max_gradient_growth or 0)
        return SequenceOptions(**of_the_call, max_gradient_growth=growth, optional_guard=auto)


def _optional(check: Callable[[str, Any], Any]) -> Callable[[str, Any], Any]:
    return lambda name, value: None if value is None else check(name, value)


def _flag(_: str, value: Any) -> bool:
    return bool(value)


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "units": scalars.check_size,
    "use_bias": _flag,
    "projection_units": _optional(scalars.check_size),
    "norm_epsilon": lambda name, value: scalars.check_epsilon(value, name),
    "normalize_input": _flag,
    "normalize_carry": _optional(_flag),
    "cell_clip": _optional(scalars.check_positive),
    "input_offset": scalars.check_offset,
    **dict.fromkeys(RATES, scalars.check_rate),
    "max_gradient_growth": scalars.check_growth,
}
OPTIONS = tuple(field.name for field in dataclasses.fields(CellSpec))[1:]


def with_options(names: Names | None = None, but: tuple[str, ...] = ()) -> Callable[[Class], Class]:
    """Gives a class each option of its `_spec` as an attribute, which is checked when it is set."""

    def attribute(option: str) -> property:
        def write(self: Any, value: Any) -> None:
            self._spec = self._spec.changed(option, value, names or {})

        return property(lambda self: getattr(self._spec, option), write)

    def decorate(cls: Class) -> Class:
        for option in set(OPTIONS) - set(but):
            setattr(cls, (names or {}).get(option, option), attribute(option))
        return cls

    return decorate
