"""The kinds of cell, one row each. cells/kinds.h is the same table in C++."""

from typing import NamedTuple


class Kind(NamedTuple):
    code: int  # LN_LSTM, ...
    gates: int
    states: tuple[str, ...]
    bias_rows: int  # one for the sum of the two sides, or one for each side
    state_norm: bool

    def parameter_shapes(self, units: int, normalize_input: bool) -> dict[str, tuple[int, ...]]:
        """In the order of the TensorFlow ops' `params`."""
        width = self.gates * units
        shapes: dict[str, tuple[int, ...]] = {"input_gamma": (width,)} if normalize_input else {}
        shapes["recurrent_gamma"] = (width,)
        shapes["bias"] = (width,) if self.bias_rows == 1 else (self.bias_rows, width)
        if self.state_norm:
            shapes["state_gamma"] = shapes["state_beta"] = (units,)
        return shapes


KINDS = {
    "lstm": Kind(0, 4, ("h", "c"), 1, True),
    "gru": Kind(1, 3, ("h",), 2, False),
}
