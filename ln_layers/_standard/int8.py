"""The 8-bit products of cells/ln_cells.h, as float32 products of the same rounded factors."""

from typing import Any

from ln_layers._spec.backend import Ops
from ln_layers._spec.types import Int8Inputs, LayerInputs, Tensor
from ln_layers._standard.cells import Math


def _rounded(xp: Ops, rows: Tensor) -> Tensor:
    """A left factor's codes, times their scale."""
    pairs = rows[..., :-1:2] + rows[..., 1::2]
    sizes = xp.abs(xp.concat([rows, pairs], -1))
    # tf2onnx would turn `amax` into a pooling, which fails on a sequence of no steps.
    scale = xp.at_least(-xp.amin(-sizes, [-1]), 1e-30) / 127
    return xp.round(rows / scale) * scale


def _matrix(xp: Ops, codes: Tensor, scales: Tensor, rows: int) -> Tensor:
    if codes is None:
        return None
    blocks = xp.transpose(xp.cast(codes, "float32"), [1, 3, 0, 2])
    padded = xp.reshape(blocks, [-1, 16 * xp.size(codes, 0)])
    return padded[:rows, : xp.size(scales, 0)] * scales


def decoded(xp: Ops, inputs: Int8Inputs, math: Math) -> tuple[LayerInputs, Math]:
    """The same layer in float32: x is rounded here, and the loop rounds its own left factors."""
    shared: dict[str, Any] = {name: getattr(inputs, name, None) for name in LayerInputs._fields}
    h, c = inputs.states[0], inputs.states[-1]
    if inputs.kernel is None:
        features = xp.size(inputs.feature_scales, 0)
        shared["x"] = _rounded(xp, inputs.x * inputs.feature_scales)
        shared["kernel"] = _matrix(xp, inputs.kernel_codes, inputs.kernel_scales, features)
    recurrent = _matrix(xp, inputs.recurrent_codes, inputs.recurrent_scales, xp.size(h, 1))
    projection = _matrix(xp, inputs.projection_codes, inputs.projection_scales, xp.size(c, 1))
    shared |= {"recurrent_kernel": recurrent, "projection_kernel": projection}
    return LayerInputs(**shared), math._replace(factor=_rounded)
