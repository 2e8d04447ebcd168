"""The time loop of standard ops: Python's, or for an export, one that takes any length."""

import contextlib
import linecache
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ln_layers._native import threads

Tensors = list[torch.Tensor]

# ONNX makes a slow sequence of any list that a loop carries, so each tensor needs its own
# variable. Their number varies, which is why the loop's source is generated.
_SCRIPT = """
def loop({carry}{timed}{closed}):
    history = []
    for t in range(timed0.size(0)):
        {carry}output = step({carry}{now}{closed})
        {keep}
    return ({carry}{stack})
"""


def missing_steps(x: torch.Tensor, axis: int) -> Any:
    if isinstance(steps := x.shape[axis], int):
        return None
    if torch.jit.is_tracing():
        return (steps == 0).long()
    # `torch.export` takes a free size for 2 or more, and would fold a comparison away.
    return 1 // (steps + 1) if torch.onnx.is_in_onnx_export() else None


def scan(
    body: Callable, carry: Tensors, timed: dict[str, torch.Tensor], outputs: int, closed: Sequence
) -> tuple:
    if torch.jit.is_tracing():
        return _scripted(body, carry, timed, outputs, closed)
    # For a fixed length, `torch.export` unrolls the loop, which any of its compilers then takes.
    is_free = not isinstance(timed["xw"].shape[0], int)
    if torch.compiler.is_exporting() and (is_free or torch.onnx.is_in_onnx_export()):
        return _symbolic(body, carry, timed)
    # Indexing instead would give each step a gradient the size of the whole sequence.
    steps = zip(*[value.unbind() for value in timed.values()], strict=True)
    history = []
    with _without_autocast(carry[0].device.type):
        for now in steps:
            carry, output = body(carry, dict(zip(timed, now, strict=True)))
            history.append(output)
    if not history:
        return carry, [like[None][:0] for like in carry[:outputs]]
    return carry, [torch.stack(each) for each in zip(*history, strict=True)]


def _without_autocast(device: str) -> contextlib.AbstractContextManager:
    """It would cast the kernel at every step, and keep each copy for the gradient."""
    is_on = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return torch.autocast(device, enabled=False) if is_on else contextlib.nullcontext()


def _symbolic(body: Callable, carry: Tensors, timed: dict[str, torch.Tensor]) -> tuple:
    from torch._higher_order_ops import scan

    def step(old: Tensors, now: dict[str, torch.Tensor]) -> tuple:
        new, given = body(old, now)
        return new, [output.clone() for output in given]  # No two results may share memory.

    carry = [state.clone(memory_format=torch.contiguous_format) for state in carry]
    if torch.compiler.is_dynamo_compiling():  # A strict export, which traces no change of setting.
        return scan(step, carry, timed)
    # Otherwise a width that equals the example's batch size is taken for the same free size.
    with torch.fx.experimental._config.patch(use_duck_shape=False):
        return scan(step, carry, timed)


def _scripted(
    body: Callable, carry: Tensors, timed: dict[str, torch.Tensor], outputs: int, closed: Sequence
) -> tuple:
    """A trace would record each step. So one is traced apart, and TorchScript loops over it."""
    closed = list({id(tensor): tensor for tensor in closed}.values())

    def flat(*values: torch.Tensor) -> tuple:
        new, _ = body(
            list(values[: len(carry)]), dict(zip(timed, values[len(carry) :], strict=False))
        )
        return *new, new[0]

    def trace() -> Callable:
        own = [value.detach().clone() for value in (*carry, *(v[0] for v in timed.values()))]
        return torch.jit.trace(flat, (*own, *closed), check_trace=False)

    step = threads.start(trace)()  # A thread can have only one trace under way.
    names = {"carry": ("carry{}, ", carry), "closed": ("closed{}, ", closed)}
    names |= {"timed": ("timed{}, ", [*timed]), "now": ("timed{}[t], ", [*timed])}
    source = _SCRIPT.format(
        **{key: "".join(map(form.format, range(len(of)))) for key, (form, of) in names.items()},
        keep="history.append(output)" * outputs,
        stack="torch.stack(history), " * outputs,
    )
    # TorchScript reads a function's source as a traceback does.
    file, scope = f"<loop {hash(source)}>", {"__name__": "ln_layers", "torch": torch, "step": step}
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), scope)
    results = torch.jit.script(scope["loop"])(*carry, *timed.values(), *closed)
    return list(results[: len(carry)]), list(results[len(carry) :])
