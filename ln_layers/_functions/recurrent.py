"""One step, or a whole sequence, of the layer-normalised cells."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ln_layers._functions import arguments
from ln_layers._functions.noise import Noise, is_static
from ln_layers._functions.norm import layer_norm
from ln_layers._native import choice
from ln_layers._native.checks import Use
from ln_layers._native.libraries import libraries
from ln_layers._spec import MATRICES, CellSpec
from ln_layers._spec.backend import Backend, Ops
from ln_layers._spec.tables import KINDS
from ln_layers._spec.types import (
    CellOptions,
    Int8Inputs,
    LayerInputs,
    NormOptions,
    SequenceOptions,
    StepInputs,
    Tensor,
    state_dtypes,
    wide,
)
from ln_layers._standard import cells as standard_cells
from ln_layers._standard import exported
from ln_layers._standard import int8 as standard_int8
from ln_layers._standard import sequence as standard_sequence


class Cell(NamedTuple):
    spec: CellSpec
    # By role: a tensor or variable of any float dtype. `bias` may be absent, or a list of terms.
    weights: dict[str, Any]
    activations: tuple[Callable, Callable] | None = None  # in place of tanh and sigmoid

    @property
    def is_int8(self) -> bool:
        return "recurrent_codes" in self.weights

    @property
    def features(self) -> int:
        return self.weights["kernel" if "kernel" in self.weights else "feature_scales"].shape[0]


def _weight(xp: Backend, cell: Cell, role: str, x: Tensor) -> Tensor:
    """In the dtype that the kernels take, or None if the cell lacks it."""
    if (given := cell.weights.get(role)) is None:
        return None
    if role.endswith("codes"):
        return arguments.tensor(xp, given, x)
    dtype = xp.dtype(x) if role in MATRICES else wide(xp.dtype(x))
    if not isinstance(given, list):
        return arguments.cast(xp, role, given, dtype, x)
    terms = [arguments.cast(xp, role, term, dtype, x) for term in given]
    return xp.add_n(terms) if len(terms) > 1 else terms[0]


def _params(xp: Backend, cell: Cell, x: Tensor) -> dict[str, Tensor]:
    shapes = KINDS[cell.spec.kind].parameter_shapes(cell.spec.units, cell.spec.normalize_input)
    params = {name: _weight(xp, cell, name, x) for name in shapes}
    if params["bias"] is None:
        params["bias"] = xp.zeros(shapes["bias"], wide(xp.dtype(x)), like=x)
    return params


def _for_each_row(xp: Backend, value: Tensor, x: Tensor, batch_axis: int = 0) -> Tensor:
    """As in Keras, a state or a mask with one row serves the whole batch."""
    shape, given = xp.shape(value), xp.shape(x)
    if shape is None or len(shape) != 2 or shape[0] != 1 or (given and given[batch_axis] == 1):
        return value
    return xp.broadcast_to(value, [xp.size(x, batch_axis), xp.size(value, 1)])


def _states(xp: Backend, cell: Cell, states: Sequence[Any], x: Tensor, batch_axis: int) -> list:
    widths = cell.spec.state_widths
    if len(states) != len(widths):
        raise ValueError(f"the state must hold {len(widths)} tensors, got {len(states)}")
    pairs = zip(states, state_dtypes(xp.dtype(x)), strict=False)
    tensors = [arguments.cast(xp, "the state", state, dtype, x) for state, dtype in pairs]
    tensors = [_for_each_row(xp, tensor, x, batch_axis) for tensor in tensors]
    batch = (xp.shape(x) or (None, None))[batch_axis]
    for name, tensor, width in zip("hc", tensors, widths, strict=False):
        arguments.check_shape(xp, f"{name} of the state", tensor, [batch, width])
    return tensors


def _recurrent_kernel(xp: Backend, cell: Cell, noise: Noise, x: Tensor) -> Tensor:
    kernel = _weight(xp, cell, "recurrent_kernel", x)
    return kernel if noise.dropconnect is None else kernel * noise.dropconnect


def _fused_norm(_: Ops, x: Tensor, gamma: Tensor, beta: Tensor, options: NormOptions) -> Tensor:
    return layer_norm(x, gamma, beta, options.axes, options.epsilon)


def _math(cell: Cell) -> standard_cells.Math | None:
    return standard_cells.Math(*cell.activations, _fused_norm) if cell.activations else None


def _way(xp: Backend, cell: Cell, x: Tensor, loop: SequenceOptions | None = None) -> str:
    """The kernel that serves a call, or "standard". A single step has no `loop`."""
    if cell.activations or choice.is_standard():
        return "standard"
    if cell.is_int8:
        return "int8" if choice.use_native_int8(xp, x) else "standard"
    device = xp.native.device(x).kind
    batch = (xp.shape(x) or (None, None))[int(loop is not None and loop.time_major)]
    if loop is not None:
        part = xp.native.LOOP.get(device, "standard")
    else:
        # On a CPU, a layer of one step is faster than the framework's products. But with a single
        # row each product only reads or writes a matrix, and a framework runs those side by side.
        part = "layer" if device == "cpu" and batch != 1 else "step"

    def describe() -> Use:
        use = Use.of_step(cell.spec)._replace(part=part)
        if loop is None:
            return use
        return use._replace(
            projection=cell.spec.projection_units or 0,
            # Where the resident loop is forced, only the batch says whether it can run.
            rows=int(batch) if libraries.recurrence == "resident" and batch else use.rows,
            time_major=loop.time_major,
            zero_masked_output=loop.zero_masked_output,
            return_sequences=loop.return_sequences,
        )

    return part if choice.use_native(xp, x, describe) else "standard"


def step(xp: Backend, cell: Cell, x: Any, states: Sequence[Any], noise: Noise) -> list[Tensor]:
    """The new states, h first."""
    x = arguments.float_tensor(xp, "inputs", x)
    arguments.check_shape(xp, "inputs", x, [None, cell.features])
    states = _states(xp, cell, states, x, 0)
    if (way := _way(xp, cell, x)) == "layer" or cell.is_int8:
        options = SequenceOptions(time_major=True, return_sequences=False)
        if noise.zoneout is not None and xp.shape(noise.zoneout):
            noise = noise._replace(zoneout=noise.zoneout[None])
        return _sequence(xp, way, cell, x[None], states, options, noise)[1]
    return _step(xp, way, cell, x, states, noise)


def _step(xp: Backend, way: str, cell: Cell, x: Tensor, states: list, noise: Noise) -> list[Tensor]:
    dropped = x if noise.dropout is None else x * noise.dropout
    xw = xp.matmul(dropped, _weight(xp, cell, "kernel", x))
    h = states[0] if noise.recurrent_dropout is None else states[0] * noise.recurrent_dropout
    hu = xp.matmul(h, _recurrent_kernel(xp, cell, noise, x))
    fixed = _weight(xp, cell, "input_offset", x), _weight(xp, cell, "carry", x)
    inputs = StepInputs(states, _params(xp, cell, x), xw, hu, noise.zoneout, *fixed)

    def run(given: StepInputs) -> list[Tensor]:
        if way != "standard":
            return xp.native.step(given, cell.spec.cell_options())
        return standard_cells.step(xp, given, cell.spec.cell_options(), _math(cell))

    if (kernel := _weight(xp, cell, "projection_kernel", x)) is None:
        return run(inputs)
    return standard_cells.projected_step(xp, run, inputs, lambda m: xp.matmul(m, kernel))[0]


def step_flags(xp: Backend, name: str, value: Any, x: Tensor) -> Tensor:
    """A mask or resets, as booleans that line up with the first two axes of `x`."""
    if value is None:
        return None
    flags = arguments.flags(xp, name, value, x)
    shape = xp.shape(flags)
    if shape is not None and len(shape) == 3 and shape[2] == 1:
        flags = flags[:, :, 0]
    if name == "mask":  # Time-major resets with one row would repeat at every step.
        flags = _for_each_row(xp, flags, x)
    arguments.check_shape(xp, name, flags, (xp.shape(x) or (None, None))[:2])
    return flags


def sequence(
    xp: Backend,
    cell: Cell,
    x: Any,
    states: Sequence[Any],
    options: SequenceOptions,
    noise: Noise,
    mask: Any = None,
    reset: Any = None,
    training: Any = False,
) -> tuple[Tensor, list[Tensor]]:
    """The outputs and the last states."""
    x = arguments.float_tensor(xp, "inputs", x)
    arguments.check_shape(xp, "inputs", x, [None, None, cell.features])
    states = _states(xp, cell, states, x, int(options.time_major))
    mask, reset = step_flags(xp, "mask", mask, x), step_flags(xp, "reset", reset, x)
    time = 1 - options.time_major
    if (
        xp.is_exporting()
        and not cell.is_int8
        and mask is None
        and reset is None
        and standard_sequence.is_one(xp.size(x, time))
    ):
        if noise.zoneout is not None and xp.shape(noise.zoneout):
            noise = noise._replace(zoneout=xp.sum(noise.zoneout, time))
        x = x[:, 0] if time else x[0]
        last = _step(xp, _way(xp, cell, x), cell, x, states, noise)
        y = last[0][:, None] if time else last[0][None]
        return y if options.return_sequences else last[0], last
    way = _way(xp, cell, x, options)
    return _sequence(xp, way, cell, x, states, options, noise, mask, reset, training)


def _sequence(
    xp: Backend,
    way: str,
    cell: Cell,
    x: Tensor,
    states: list,
    options: SequenceOptions,
    noise: Noise,
    mask: Tensor = None,
    reset: Tensor = None,
    training: Any = False,
) -> tuple[Tensor, list[Tensor]]:
    if noise.dropout is not None:
        x = x * (noise.dropout[None] if options.time_major else noise.dropout[:, None])
    if cell.is_int8:
        return _int8_sequence(xp, way, cell, x, states, options, noise, mask, reset)

    whole = LayerInputs(
        states,
        _params(xp, cell, x),
        x,
        _weight(xp, cell, "kernel", x),
        _recurrent_kernel(xp, cell, noise, x),
        noise.zoneout,
        noise.recurrent_dropout,
        mask,
        reset,
        *(_weight(xp, cell, role, x) for role in ("input_offset", "projection_kernel", "carry")),
    )
    expects_gradient = is_static(training) and bool(training)
    if way == "layer":
        return xp.native.layer(whole, cell.spec.cell_options(), options, expects_gradient)
    if way == "sequence":
        inputs = standard_sequence.with_input_product(xp, whole)
        return xp.native.sequence(inputs, cell.spec.cell_options(), options, expects_gradient)
    return _on_standard_ops(xp, whole, cell.spec.cell_options(), options, _math(cell))


def _on_standard_ops(
    xp: Backend,
    whole: LayerInputs,
    form: CellOptions,
    options: SequenceOptions,
    math: standard_cells.Math | None,
) -> tuple[Tensor, list[Tensor]]:
    if xp.is_exporting():
        return exported.layer(xp, whole, form, options, math)
    if options.optional_guard and not xp.may_differentiate():
        options = options._replace(max_gradient_growth=0.0)
    inputs = standard_sequence.with_input_product(xp, whole)
    results = standard_sequence.sequence(xp, inputs, form, options, math)
    return results.y, results.last_states


def _int8_sequence(
    xp: Backend,
    way: str,
    cell: Cell,
    x: Tensor,
    states: list,
    options: SequenceOptions,
    noise: Noise,
    mask: Tensor,
    reset: Tensor,
) -> tuple[Tensor, list[Tensor]]:
    """In float32, whatever the dtype of x."""
    if noise.dropconnect is not None:
        raise ValueError(
            f"8-bit weights are for inference, got dropconnect={cell.spec.dropconnect} in training"
        )
    dtypes = [xp.dtype(tensor) for tensor in (x, *states)]
    x, zoneout, dropout, *states = [
        None if tensor is None else xp.cast(tensor, "float32")
        for tensor in (x, noise.zoneout, noise.recurrent_dropout, *states)
    ]
    weights = {
        role: _weight(xp, cell, role, x) for role in cell.weights if role in Int8Inputs._fields
    }
    inputs = Int8Inputs(
        states,
        _params(xp, cell, x),
        x,
        zoneout=zoneout,
        dropout=dropout,
        mask=mask,
        reset=reset,
        **weights,
    )
    form, loop = cell.spec.cell_options(), options._replace(max_gradient_growth=0.0)

    def run(given: Int8Inputs) -> list[Tensor]:
        if way == "int8":
            y, last = xp.native.layer(given, form, loop, False)
        else:
            whole, math = standard_int8.decoded(
                xp, given, _math(cell) or standard_cells.Math.usual(xp)
            )
            y, last = _on_standard_ops(xp, whole, form, loop, math)
        return [y, *last]

    y, *last = map(xp.cast, xp.inference_only(run, inputs), dtypes)
    return y, last
