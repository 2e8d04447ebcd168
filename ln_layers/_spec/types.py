"""The arguments that native and standard ops both take. The C headers define them."""

from typing import Any, NamedTuple, TypeAlias

Tensor: TypeAlias = Any  # of any backend


def wide(dtype: str) -> str:
    """The dtype of parameters and arithmetic."""
    return "float64" if dtype == "float64" else "float32"


def state_dtypes(dtype: str) -> tuple[str, str]:
    """Those of h and c between calls. A slow unit of c changes by less than 16 bits can hold."""
    return dtype, wide(dtype)


class NormOptions(NamedTuple):
    axes: tuple[int, ...]  # sorted; negative only if they are the last axes
    epsilon: float
    rms: bool = False


class CellOptions(NamedTuple):
    cell: str
    epsilon: float
    normalize_input: bool = True
    normalize_carry: bool = True
    cell_clip: float = 0.0


class SequenceOptions(NamedTuple):
    time_major: bool = False
    reverse: bool = False
    zero_masked_output: bool = False
    return_sequences: bool = True
    max_gradient_growth: float = 0.0
    optional_guard: bool = False  # where it cannot apply, give the plain derivative, not an error


class StepInputs(NamedTuple):
    states: list[Tensor]
    params: dict[str, Tensor]
    xw: Tensor
    hu: Tensor
    zoneout: Tensor = None
    input_offset: Tensor = None
    carry: Tensor = None


class SequenceInputs(NamedTuple):
    states: list[Tensor]
    params: dict[str, Tensor]
    xw: Tensor
    recurrent_kernel: Tensor
    zoneout: Tensor = None
    dropout: Tensor = None
    mask: Tensor = None
    reset: Tensor = None
    input_offset: Tensor = None
    projection_kernel: Tensor = None
    carry: Tensor = None


class LayerInputs(NamedTuple):
    """A sequence's, with the two factors of `xw`."""

    states: list[Tensor]
    params: dict[str, Tensor]
    x: Tensor
    kernel: Tensor
    recurrent_kernel: Tensor
    zoneout: Tensor = None
    dropout: Tensor = None
    mask: Tensor = None
    reset: Tensor = None
    input_offset: Tensor = None
    projection_kernel: Tensor = None
    carry: Tensor = None


class Int8Inputs(NamedTuple):
    """A layer's, with 8-bit matrices. A `kernel` of few features has no codes."""

    states: list[Tensor]
    params: dict[str, Tensor]
    x: Tensor
    recurrent_codes: Tensor
    recurrent_scales: Tensor
    kernel: Tensor = None
    feature_scales: Tensor = None
    kernel_codes: Tensor = None
    kernel_scales: Tensor = None
    projection_codes: Tensor = None
    projection_scales: Tensor = None
    zoneout: Tensor = None
    dropout: Tensor = None
    mask: Tensor = None
    reset: Tensor = None
    input_offset: Tensor = None
    carry: Tensor = None


INT8_HAS_NO_GRADIENT = (
    "a layer with 8-bit weights is for inference, and has no gradient. Train the model from before "
    "`quantize`. To train what follows it, freeze the rest and stop the gradient at its outputs"
)
GUARD_IS_FIRST_ORDER = (
    "a number for max_gradient_growth applies to first derivatives in reverse mode only. For "
    "second derivatives or forward mode, leave it at its default"
)
