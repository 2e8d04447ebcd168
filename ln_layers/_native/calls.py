"""The norm, the step, the sequence and its products as calls of the C interface, both ways.

JAX and PyTorch share these. Each supplies `run(kernel, tensors)`, which makes one call, and
`apply(call, tensors)`, which ties the two directions together. Tensors have their C names.
"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from ln_layers._backends import Backend
from ln_layers._kinds import KINDS
from ln_layers._native.layouts import Kernel
from ln_layers._problem import (
    GUARD_IS_FIRST_ORDER,
    CellOptions,
    NormOptions,
    SequenceInputs,
    SequenceOptions,
    StepInputs,
    Tensor,
)

Tensors = dict[str, Tensor]
NO_GRADIENT = ("zoneout", "dropout", "mask", "reset")
FIRST_ORDER_ONLY = (
    "ln-layers' kernels have first derivatives in reverse mode only. For second derivatives or "
    "forward mode, run or trace the function inside `with ln_layers.standard_ops():`, on layers "
    "with no number for max_gradient_growth"
)


def multiplies(xp: Backend, x: Tensor) -> bool:
    """Whether the products around a native sequence on `x` are ours too.

    On a GPU and in 16 bits, the framework's can use matrix hardware.
    """
    return xp.dtype(x) in ("float32", "float64") and xp.native.device(x).kind == "cpu"


def _product(run: Callable, form: str, a: Tensor, b: Tensor, mask: Tensor) -> Tensor:
    return run(Kernel("matmul", (("form", form),), ("c",)), _given(a=a, b=b, mask=mask))["c"]


class Call(NamedTuple):
    part: str
    options: tuple[tuple[str, Any], ...]
    outputs: tuple[str, ...]
    saved: tuple[str, ...] = ()  # further outputs, which only backward reads

    def refusal(self) -> str:
        """The error for any derivative but the first in reverse mode."""
        options = dict(self.options)
        guarded = options.get("max_gradient_growth") and not options["optional_guard"]
        return GUARD_IS_FIRST_ORDER if guarded else FIRST_ORDER_ONLY

    def forward(self, save: bool) -> Kernel:
        name = self.part if self.part == "matmul" else f"{self.part}_forward"
        return Kernel(name, self.options, self.outputs + self.saved * save)

    def kept(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        """What backward reads, apart from the upstream gradients."""
        if self.part != "norm":
            return {**inputs, **{name: outputs[name] for name in self.saved}}
        gamma = {"gamma": inputs["gamma"]} if "gamma" in inputs else {}
        return {"x": outputs.get("sum", inputs["x"]), "stats": outputs["stats"], **gamma}

    def backward(
        self, xp: Backend, run: Callable, kept: Tensors, upstream: Tensors, wanted: Collection[str]
    ) -> Tensors:
        """The gradients of the `wanted` inputs, from those of the outputs."""
        if self.part == "norm":
            names = ("x", *(name for name in ("gamma", "beta") if name in wanted))
            found = self._gradients(run, {**kept, "dy": upstream["y"]}, names)
            if "sum" in upstream:
                found["x"] = found["x"] + upstream["sum"]
            return {name: found["x" if name == "residual" else name] for name in wanted}
        if self.part == "matmul":
            factors = {
                "a": ("a_bt", upstream["c"], kept["b"]),
                "b": ("at_b", kept["a"], upstream["c"]),
            }
            return {name: _product(run, *factors[name], kept.get("mask")) for name in wanted}
        tensors = {**kept, **{f"d{name}": value for name, value in upstream.items()}}
        unlisted = (*NO_GRADIENT, *self.saved, "recurrent_kernel", "hu")
        found = self._gradients(run, tensors, ("hu", *(n for n in kept if n not in unlisted)))
        if "recurrent_kernel" in wanted:
            pair = found["h_in"], found["hu"]
            found["recurrent_kernel"] = (
                _product(run, "at_b", *pair, kept.get("mask"))
                if multiplies(xp, kept["xw"])
                else xp.transposed_matmul(*(xp.reshape(t, [-1, t.shape[-1]]) for t in pair))
            )
        return {name: found[name] for name in wanted}

    def _gradients(self, run: Callable, tensors: Tensors, names: tuple[str, ...]) -> Tensors:
        outputs = {name: f"d{name}" for name in names}
        if self.part == "sequence":
            outputs["h_in"] = "h_in"
        found = run(Kernel(f"{self.part}_backward", self.options, tuple(outputs.values())), tensors)
        return {name: found[output] for name, output in outputs.items()}


def _given(**tensors: Tensor) -> Tensors:
    return {name: value for name, value in tensors.items() if value is not None}


def _cell_tensors(inputs: StepInputs | SequenceInputs, cell: CellOptions) -> Tensors:
    named: Tensors = dict(zip(inputs._fields, inputs, strict=True))
    states = dict(zip(KINDS[cell.cell].states, named.pop("states"), strict=True))
    return _given(**states, **named.pop("params"), **named)


def _pairs(options: Any) -> tuple[tuple[str, Any], ...]:
    return tuple(zip(options._fields, options, strict=True))


def norm(
    apply: Callable,
    x: Tensor,
    residual: Tensor,
    gamma: Tensor,
    beta: Tensor,
    options: NormOptions,
    return_sum: bool = False,
) -> tuple[Tensor, Tensor]:
    axes = ("first", options.axes[0]), ("end", options.axes[-1] + 1)
    fields = *axes, ("epsilon", options.epsilon), ("rms", options.rms)
    saved = ("stats",) if residual is None or return_sum else ("stats", "sum")
    call = Call("norm", fields, ("y", "sum") if return_sum else ("y",), saved)
    outputs = apply(call, _given(x=x, residual=residual, gamma=gamma, beta=beta))
    return outputs["y"], outputs.get("sum")


def matmul(apply: Callable, a: Tensor, b: Tensor, mask: Tensor) -> Tensor:
    return apply(Call("matmul", (("form", "a_b"),), ("c",)), _given(a=a, b=b, mask=mask))["c"]


def step(apply: Callable, inputs: StepInputs, cell: CellOptions) -> list[Tensor]:
    new = tuple(f"new_{name}" for name in KINDS[cell.cell].states)
    outputs = apply(Call("step", _pairs(cell), new), _cell_tensors(inputs, cell))
    return [outputs[name] for name in new]


def sequence(
    apply: Callable,
    inputs: SequenceInputs,
    cell: CellOptions,
    options: SequenceOptions,
    training: bool,  # Both backends know whether a gradient is coming.
) -> tuple[Tensor, list[Tensor]]:
    states = KINDS[cell.cell].states
    new = tuple(f"new_{name}" for name in states)
    saved = tuple(f"saved_{name}" for name in ("products", *states))
    call = Call("sequence", _pairs(cell) + _pairs(options), ("y", *new), saved)
    outputs = apply(call, _cell_tensors(inputs, cell))
    return outputs["y"], [outputs[name] for name in new]
