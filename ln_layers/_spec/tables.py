"""The kinds of cell, and the options and tensors of the cells' C interface, each described once.

`python -m scripts.write_tables` writes them out for C and C++.

A shape is a string with a letter for each axis:

    B  the batch
    S  the steps, which a single step lacks. With `time_major` it comes before B
    s  the same, but only with `return_sequences`
    H  the units
    G  the units times the kind's gates
    Y  the width of y and h: the projection's, or H if there is none
    F  the input's features
    L  the steps, wherever B is
    W  what a layer saves for a step: twice G, and the states' widths. A wide c counts twice

The codes of an 8-bit matrix lie in blocks of 16 columns by 4 rows:

    N, M     the blocks along G and Y
    f, y, h  the blocks down F, Y and H
    X        16
"""

import string
from collections.abc import Mapping
from typing import NamedTuple


class Kind(NamedTuple):
    family: str  # whose equations follow the gates' norm
    placement: str  # of that norm
    gates: int
    states: dict[str, str]  # each with its shape
    params: dict[str, str]

    @property
    def state_norm(self) -> bool:
        return "state_gamma" in self.params

    def state_widths(self, units: int, projection: int | None) -> list[int]:
        sizes = {"H": units, "Y": projection or units}
        return [sizes[axes[-1]] for axes in self.states.values()]

    def record_width(self, units: int, projection: int | None, wide_c: bool) -> int:
        """`wide_c` says that c has twice the bits of everything else."""
        h, *c = self.state_widths(units, projection)
        return 2 * self.gates * units + h + sum(c) * (1 + wide_c)

    def parameter_shapes(self, units: int, normalize_input: bool) -> dict[str, tuple[int, ...]]:
        """Of those that are used, in the order of `params`."""
        sizes = {"H": units, "G": self.gates * units}
        used = (name for name in self.params if normalize_input or name != "input_gamma")
        return {name: shape(self.params[name], sizes) for name in used}


def shape(axes: str, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(int(axis) if axis.isdigit() else sizes[axis] for axis in axes)


def with_blocks(sizes: dict[str, int]) -> dict[str, int]:
    """With the sizes of the axes of 8-bit codes."""
    along = {"N": -(-sizes["G"] // 16), "M": -(-sizes["Y"] // 16), "X": 16}
    return sizes | along | {axis.lower(): -(-sizes[axis] // 4) for axis in "FYH"}


_H, _H_AND_C = {"h": "BY"}, {"h": "BY", "c": "BH"}
_TWO_GAMMAS = {"input_gamma": "G", "recurrent_gamma": "G"}
_ONE_NORM = {"gate_gamma": "G", "bias": "G"}
_STATE_NORM = {"state_gamma": "H", "state_beta": "H"}

# SavedModels store these names. In C, a kind is its place here.
KINDS = {
    "lstm": Kind("lstm", "products", 4, _H_AND_C, {**_TWO_GAMMAS, "bias": "G", **_STATE_NORM}),
    "gru": Kind("gru", "products", 3, _H, {**_TWO_GAMMAS, "bias": "2G"}),
    "lstm_sum": Kind("lstm", "sum", 4, _H_AND_C, _ONE_NORM | _STATE_NORM),
    "lstm_gates": Kind("lstm", "gates", 4, _H_AND_C, _ONE_NORM | _STATE_NORM),
    "gru_sum": Kind("gru", "sum", 3, _H, _ONE_NORM),
}
LENGTHS = {
    "states": max(len(kind.states) for kind in KINDS.values()),
    "params": max(len(kind.params) for kind in KINDS.values()),
}

# The fields of LnCellProblem, each with its C type and its meaning.
OPTIONS = {
    "kind": ("int32_t", ""),
    "dtype": ("int32_t", ""),
    "normalize_input": ("int32_t", "if 0, input_gamma is ignored, and xw has no norm"),
    "normalize_carry": ("int32_t", "whether an LSTM's new c is normalised"),
    "zoneout": ("int32_t", "an LN_ZONEOUT_* value"),
    "allow_tf32": ("int32_t", "whether a GPU may round a float32 product's factors to TF32"),
    "batch": ("int64_t", ""),
    "units": ("int64_t", "at least 1"),
    "epsilon": ("double", ""),
    "cell_clip": ("double", "0, or the bound on an LSTM's normalised c"),
    "steps": ("int64_t", "a single step ignores the fields from here to `compact`"),
    "projection": ("int64_t", "0, or Y, for an LSTM whose h is projected"),
    "time_major": ("int32_t", "if set, every [B, S, ...] is [S, B, ...]"),
    "reverse": ("int32_t", "whether to go from the last step to the first"),
    "zero_masked_output": ("int32_t", ""),
    "return_sequences": ("int32_t", "if 0, y is the last output, or zero when S is 0"),
    "max_gradient_growth": ("double", "0, or the guard's K, at least 1"),
    "recurrence": ("int64_t", "an LN_RECURRENCE_* value"),
    "features": ("int64_t", "only a layer reads this field and the one below"),
    "compact": ("int64_t", "whether `saved` may mix the rows"),
    "wide_state": ("int64_t", "whether an LSTM's c, its gradient and its saved copy are P, not T"),
}


class Field(NamedTuple):
    """Of LnCellTensors."""

    dtype: str  # "T" or "P" of ops/ln_ops.h, "flag" or "int8"
    shape: str  # or the name of the kind's list whose shapes this list has
    meaning: str = ""
    over: str = ""  # the input that this output may be written over, in a sequence


# Stored XLA programs know a tensor by its place here, so a new one goes last.
TENSORS = {
    "states": Field("T", "states", "the initial ones"),
    "params": Field("P", "params"),
    "xw": Field("T", "BSG"),
    "input_offset": Field("P", "G", "added to xw"),
    "hu": Field("T", "BG"),
    "recurrent_kernel": Field("T", "YG"),
    "projection_kernel": Field("T", "HY", "only with a projection"),
    "zoneout": Field("T", "BSY", "or a scalar, as the problem says"),
    "dropout": Field("T", "BY", "already scaled"),
    "mask": Field("flag", "BS", "0 at masked steps"),
    "reset": Field("flag", "BS", "not 0 where the state is first zeroed"),
    "y": Field("T", "BsY"),
    "new_states": Field("T", "states"),
    "saved_products": Field("T", "BSG", "opaque"),
    "saved_states": Field("T", "states", "opaque, for every step"),
    "dy": Field("T", "BsY"),
    "dnew_states": Field("T", "states"),
    "dstates": Field("T", "states"),
    "dparams": Field("P", "params"),
    "dxw": Field("T", "BSG", over="xw"),
    "dhu": Field("T", "BSG", over="saved_products"),
    "h_in": Field("T", "BSY", "h dropout", over="saved_states0"),
    "projection_in": Field("T", "BSH", "what was projected"),
    "dprojected": Field("T", "BSY", "the gradient of what that gave"),
    "carry": Field("P", "", "replaces normalize_carry, which it turns on if above 0.5"),
    "x": Field("T", "BSF"),
    "kernel": Field("T", "FG"),
    "saved": Field("T", "BLW", "opaque"),
    "dx": Field("T", "BSF"),
    "dkernel": Field("T", "FG"),
    "drecurrent_kernel": Field("T", "YG"),
    "dprojection_kernel": Field("T", "HY"),
    "dinput_offset": Field("P", "G"),
    "feature_scales": Field("P", "F", "x is multiplied by these before kernel_codes"),
    "kernel_codes": Field("int8", "NfX4", "with its scales, in place of kernel"),
    "kernel_scales": Field("P", "G"),
    "recurrent_codes": Field("int8", "NyX4"),
    "recurrent_scales": Field("P", "G"),
    "projection_codes": Field("int8", "MhX4", "only with a projection"),
    "projection_scales": Field("P", "Y"),
}

# What each call reads and writes, in the order of TensorFlow's ops. Those with "?" may be NULL.
_CELL = "states params zoneout xw"
_LOOP = f"{_CELL} recurrent_kernel dropout? mask?"
_LAST = "reset? input_offset? projection_kernel carry?"
_LAYER = f"states params zoneout x kernel recurrent_kernel dropout? mask? {_LAST}"
_GRADIENTS = "dstates dparams dxw dhu"
CALLS = {
    "step_forward": (f"{_CELL} hu input_offset? carry?", "new_states"),
    "step_backward": (f"{_CELL} hu dnew_states input_offset? carry?", _GRADIENTS),
    "sequence_forward": (
        f"{_LOOP} {_LAST}",
        "y new_states saved_products? saved_states?",
    ),
    "sequence_backward": (
        f"{_LOOP} dy dnew_states saved_products saved_states {_LAST}",
        f"{_GRADIENTS} h_in projection_in dprojected",
    ),
    "layer_forward": (_LAYER, "y new_states saved?"),
    "layer_backward": (
        f"{_LAYER} dy dnew_states saved",
        "dstates dparams dx? dkernel? drecurrent_kernel? dprojection_kernel dinput_offset?",
    ),
    "int8_forward": (
        "states params zoneout x kernel? feature_scales? kernel_codes? kernel_scales? "
        "recurrent_codes recurrent_scales projection_codes projection_scales "
        "dropout? mask? reset? input_offset? carry?",
        "y new_states",
    ),
}


def slots(name: str) -> list[str]:
    """The pointers of a field: itself, or a list's entries, as in "states0"."""
    length = LENGTHS.get(TENSORS[name].shape)
    return [f"{name}{i}" for i in range(length)] if length else [name]


def letter(slot: str) -> str:
    """A pointer's dtype. "C" is that of an LSTM's c: P with `wide_state`, and otherwise T."""
    field = TENSORS[slot.rstrip(string.digits)]
    return "C" if field.shape == "states" and slot.endswith("1") else field.dtype


def axes(kind: Kind) -> dict[str, str]:
    """The shape of each pointer that this kind has."""
    found = {}
    for name, field in TENSORS.items():
        shapes = getattr(kind, field.shape).values() if field.shape in LENGTHS else [field.shape]
        for slot, letters in zip(slots(name), shapes, strict=False):
            found[slot] = letters.replace("B", "BS") if name == "saved_states" else letters
    return found
