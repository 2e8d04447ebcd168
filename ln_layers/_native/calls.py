"""The norm, the step, the sequence and the layer as calls of the C interface, both ways.

Each backend supplies `run(kernel, tensors)`, which makes one call, and `apply(call, tensors)`,
which ties the two directions together. Tensors have their C names.

For other derivatives it supplies `vjp`, which works as `jax.vjp` does with `has_aux`.
"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from ln_layers._native.layouts import Kernel
from ln_layers._spec.backend import Ops
from ln_layers._spec.tables import KINDS
from ln_layers._spec.types import (
    GUARD_IS_FIRST_ORDER,
    CellOptions,
    Int8Inputs,
    LayerInputs,
    NormOptions,
    SequenceInputs,
    SequenceOptions,
    StepInputs,
    Tensor,
    wide,
)
from ln_layers._standard import cells as standard_cells
from ln_layers._standard import int8 as standard_int8
from ln_layers._standard import norm as standard_norm
from ln_layers._standard import sequence as standard_sequence

Tensors = dict[str, Tensor]
NO_GRADIENT = ("zoneout", "dropout", "mask", "reset", "carry")
_INPUTS: dict[str, Any] = {
    "step": StepInputs,
    "sequence": SequenceInputs,
    "layer": LayerInputs,
    "int8": Int8Inputs,
}
_FIRST_ORDER_ONLY = (
    "ln-layers' kernels have first derivatives in reverse mode only. For second derivatives or "
    "forward mode, run or trace the function inside `with ln_layers.standard_ops():`, on layers "
    "with no number for max_gradient_growth"
)


def _kernel_gradient(xp: Ops, left: Tensor, dproduct: Tensor) -> Tensor:
    return xp.transposed_matmul(*(xp.reshape(t, [-1, xp.size(t, -1)]) for t in (left, dproduct)))


def _offset_gradient(xp: Ops, dxw: Tensor) -> Tensor:
    return xp.sum(xp.reshape(xp.cast(dxw, wide(xp.dtype(dxw))), [-1, xp.size(dxw, -1)]), 0)


def _pull(vjp: Callable, function: Callable, primals: Tensors, upstream: Tensors) -> tuple:
    """The primals' gradients, from those of some of the function's results, and all its results."""

    def chosen(values: Tensors) -> tuple[Tensors, Tensors]:
        results = function(values)
        return {name: results[name] for name in upstream}, results

    _, pull, results = vjp(chosen, primals, has_aux=True)
    return pull(upstream)[0], results


class Call(NamedTuple):
    part: str
    options: tuple[tuple[str, Any], ...]
    outputs: tuple[str, ...]
    saved: tuple[str, ...] = ()  # further outputs, which only backward reads

    def refusal(self) -> str:
        """The error for any derivative but the first in reverse mode."""
        options = dict(self.options)
        guarded = options.get("max_gradient_growth") and not options["optional_guard"]
        return GUARD_IS_FIRST_ORDER if guarded else _FIRST_ORDER_ONLY

    def forward(self, save: bool) -> Kernel:
        return Kernel(f"{self.part}_forward", self.options, self.outputs + self.saved * save)

    def kept(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        """What backward reads, apart from the upstream gradients."""
        if self.part != "norm":
            return {**inputs, **{name: outputs[name] for name in self.saved}}
        gamma = {"gamma": inputs["gamma"]} if "gamma" in inputs else {}
        return {"x": outputs.get("sum", inputs["x"]), "stats": outputs["stats"], **gamma}

    def backward(
        self,
        xp: Ops,
        run: Callable,
        kept: Tensors,
        upstream: Tensors,
        wanted: Collection[str],
    ) -> Tensors:
        """The gradients of the `wanted` inputs, from those of the outputs."""
        if self.part == "norm":
            names = ("x", *(name for name in ("gamma", "beta") if name in wanted))
            found = self._gradients(run, {**kept, "dy": upstream["y"]}, names)
            if "sum" in upstream:
                found["x"] = found["x"] + upstream["sum"]
            return {name: found["x" if name == "residual" else name] for name in wanted}
        tensors = {**kept, **{f"d{name}": value for name, value in upstream.items()}}
        listed = (name for name in kept if name.startswith(("states", "params")))
        if self.part == "layer":
            needed = {*listed, *kept.keys() & {"projection_kernel"}}
            return self._gradients(run, tensors, tuple(sorted(needed | set(wanted))))
        found = self._gradients(run, tensors, ("xw", "hu", *listed))
        if "recurrent_kernel" in wanted:
            found["recurrent_kernel"] = _kernel_gradient(xp, found["h_in"], found["hu"])
        if "projection_kernel" in wanted:
            left, right = found["projection_in"], found["projected"]
            found["projection_kernel"] = _kernel_gradient(xp, left, right)
        if "input_offset" in wanted:
            found["input_offset"] = _offset_gradient(xp, found["xw"])
        return {name: found[name] for name in wanted}

    def on_standard_ops(self, xp: Ops, tensors: Tensors, guarded: bool = False) -> Tensors:
        """The outputs again, for derivatives that the kernels lack, or where they cannot run.

        For a sequence, `tensors` may hold the handles of `standard_sequence.sequence`.
        """
        options = dict(self.options)
        if self.part == "norm":
            axes = tuple(range(options["first"], options["end"]))
            weights = tensors.get("gamma"), tensors.get("beta")
            chosen = NormOptions(axes, options["epsilon"], options["rms"])
            return {
                "y": standard_norm.norm(xp, tensors["x"], *weights, chosen),
                "sum": tensors["x"],
            }
        cell = CellOptions(*(options[name] for name in CellOptions._fields))
        kind = _INPUTS[self.part]
        params = {name: tensors.get(f"params{i}") for i, name in enumerate(KINDS[cell.cell].params)}
        states = [tensors[f"states{i}"] for i in range(len(KINDS[cell.cell].states))]
        inputs = kind(states, params, *map(tensors.get, kind._fields[2:]))
        if self.part == "step":
            return dict(zip(self.outputs, standard_cells.step(xp, inputs, cell), strict=True))
        math = standard_cells.Math.usual(xp)
        if self.part == "int8":
            inputs, math = standard_int8.decoded(xp, inputs, math)
        if self.part != "sequence":
            inputs = standard_sequence.with_input_product(xp, inputs)
        loop = SequenceOptions(*(options[name] for name in SequenceOptions._fields))
        loop = loop if guarded else loop._replace(max_gradient_growth=0.0)
        handles: Tensors = {name: tensors[name] for name in ("hu", "projected") if name in tensors}
        y, last, operands = standard_sequence.sequence(xp, inputs, cell, loop, math, handles)
        return dict(zip(self.outputs, [y, *last], strict=True)) | operands

    def backward_on_standard_ops(
        self, xp: Ops, vjp: Callable, tensors: Tensors, zeros: Tensors, guarded: bool = False
    ) -> Tensors:
        """The outputs of the backward kernel, for each of which `zeros` has a like tensor."""
        wanted = [name[1:] for name in zeros if name.startswith("d")]
        # A norm's beta is not kept, and the products inside a sequence are no inputs.
        primals = {n: tensors.get(n, zeros[f"d{n}"]) for n in wanted}
        upstream = {n: tensors[f"d{n}"] for n in (*self.outputs, "sum") if f"d{n}" in tensors}
        gradients, results = _pull(
            vjp,
            lambda values: self.on_standard_ops(xp, tensors | values, guarded),
            primals,
            upstream,
        )
        return results | {f"d{name}": value for name, value in gradients.items()}

    def second_order(
        self, xp: Ops, vjp: Callable, tensors: Tensors, seeds: Tensors, zeros: Tensors
    ) -> Tensors:
        """The gradients of the backward kernel's inputs, from `seeds`, those of its outputs."""
        if self.refusal() == GUARD_IS_FIRST_ORDER:
            raise NotImplementedError(GUARD_IS_FIRST_ORDER)

        def backward(values: Tensors) -> Tensors:
            return self.backward_on_standard_ops(xp, vjp, tensors | values, zeros)

        # Nothing that forward saved is used, since that depends on the primals too.
        constant = "saved", "stats", *NO_GRADIENT
        primals = {name: value for name, value in tensors.items() if not name.startswith(constant)}
        return _pull(vjp, backward, primals, seeds)[0]

    def _gradients(self, run: Callable, tensors: Tensors, names: tuple[str, ...]) -> Tensors:
        outputs = {name: f"d{name}" for name in names}
        if self.part == "sequence":
            outputs["h_in"] = "h_in"
        if self.part == "sequence" and "projection_kernel" in tensors:
            outputs |= {"projection_in": "projection_in", "projected": "dprojected"}
        found = run(Kernel(f"{self.part}_backward", self.options, tuple(outputs.values())), tensors)
        return {name: found[output] for name, output in outputs.items()}


def _given(**tensors: Tensor) -> Tensors:
    return {name: value for name, value in tensors.items() if value is not None}


def _cell_tensors(
    inputs: StepInputs | SequenceInputs | LayerInputs | Int8Inputs, cell: CellOptions
) -> Tensors:
    named: Tensors = dict(zip(inputs._fields, inputs, strict=True))
    states = {f"states{i}": state for i, state in enumerate(named.pop("states"))}
    given = named.pop("params")
    params = {f"params{i}": given.get(name) for i, name in enumerate(KINDS[cell.cell].params)}
    return _given(**states, **params, **named)


def _each_state(prefix: str, cell: CellOptions) -> tuple[str, ...]:
    return tuple(f"{prefix}_states{i}" for i in range(len(KINDS[cell.cell].states)))


def _pairs(options: Any) -> tuple[tuple[str, Any], ...]:
    return tuple(zip(options._fields, options, strict=True))


def norm_call(options: NormOptions, has_residual: bool, return_sum: bool = False) -> Call:
    axes = ("first", options.axes[0]), ("end", options.axes[-1] + 1)
    fields = *axes, ("epsilon", options.epsilon), ("rms", options.rms)
    saved = ("stats", "sum") if has_residual and not return_sum else ("stats",)
    return Call("norm", fields, ("y", "sum") if return_sum else ("y",), saved)


def step_call(cell: CellOptions) -> Call:
    return Call("step", _pairs(cell), _each_state("new", cell))


def loop_call(part: str, cell: CellOptions, options: SequenceOptions) -> Call:
    each_step = "saved_products", *_each_state("saved", cell)
    saved = {"layer": ("saved",), "sequence": each_step, "int8": ()}[part]
    return Call(part, _pairs(cell) + _pairs(options), ("y", *_each_state("new", cell)), saved)


def norm(
    apply: Callable,
    x: Tensor,
    residual: Tensor,
    gamma: Tensor,
    beta: Tensor,
    options: NormOptions,
    return_sum: bool = False,
) -> tuple[Tensor, Tensor]:
    call = norm_call(options, residual is not None, return_sum)
    outputs = apply(call, _given(x=x, residual=residual, gamma=gamma, beta=beta))
    return outputs["y"], outputs["sum"] if return_sum else None


def step(apply: Callable, inputs: StepInputs, cell: CellOptions) -> list[Tensor]:
    call = step_call(cell)
    return list(map(apply(call, _cell_tensors(inputs, cell)).get, call.outputs))


def over_time(
    apply: Callable,
    inputs: SequenceInputs | LayerInputs | Int8Inputs,
    cell: CellOptions,
    options: SequenceOptions,
    training: bool,  # Only TensorFlow needs this hint that a gradient is coming.
) -> tuple[Tensor, list[Tensor]]:
    (part,) = [name for name, kind in _INPUTS.items() if isinstance(inputs, kind)]
    call = loop_call(part, cell, options)
    y, *last = map(apply(call, _cell_tensors(inputs, cell)).get, call.outputs)
    return y, last
