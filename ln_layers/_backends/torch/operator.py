"""The operator `ln_layers::run`, which calls any kernel through ctypes, so nothing is compiled."""

import contextlib
import ctypes
import functools
import json
import mmap
from pathlib import Path
from typing import Any

import torch
import wrapt

from ln_layers._backends.torch import switches
from ln_layers._native import abi, layouts
from ln_layers._native.calls import Tensors
from ln_layers._native.layouts import Kernel, Layout
from ln_layers._native.libraries import libraries

_ERRORS = {1: ValueError, 2: torch.OutOfMemoryError}  # by status
_HUGE_BYTES = 4 << 20
_libc = functools.cache(lambda: ctypes.CDLL(None))

# `call` is JSON: the `Kernel`, and the names of the tensors.
torch.library.define("ln_layers::run", "(str call, Tensor[] tensors) -> Tensor[]")
# `jacobian(vectorize=True)` uses an older vmap, which takes no rule, but loops over any operator
# that has no lists.
_MOST_TENSORS = 32
_ARGUMENTS = ", ".join(f"Tensor? t{i}=None" for i in range(_MOST_TENSORS))
_RESULTS = ", ".join(["Tensor"] * _MOST_TENSORS)
torch.library.define("ln_layers::run_unlisted", f"(str call, {_ARGUMENTS}) -> ({_RESULTS})")


def dtype(x: torch.Tensor) -> str:
    return str(x.dtype).removeprefix("torch.")


def run(kernel: Kernel, tensors: Tensors) -> Tensors:
    call, values = _encode(kernel, tuple(tensors)), list(tensors.values())
    if any(map(torch._C._functorch.is_legacy_batchedtensor, values)):
        outputs = torch.ops.ln_layers.run_unlisted(call, *values)[: len(kernel.outputs)]
    else:
        outputs = torch.ops.ln_layers.run(call, values)
    return dict(zip(kernel.outputs, outputs, strict=True))


@torch.library.impl("ln_layers::run_unlisted", "CompositeExplicitAutograd")
def _unlisted(call: str, *tensors: torch.Tensor | None) -> tuple[torch.Tensor, ...]:
    outputs = torch.ops.ln_layers.run(call, [t for t in tensors if t is not None])
    return *outputs, *(outputs[0].new_empty(0) for _ in range(_MOST_TENSORS - len(outputs)))


@functools.lru_cache(maxsize=256)
def _encode(kernel: Kernel, names: tuple[str, ...]) -> str:
    return json.dumps([*kernel, names])


def _plan(call: str, given: tuple[Layout, ...]) -> tuple[Kernel, list[str], Any, list[Layout]]:
    name, options, outputs, inputs = json.loads(call)
    kernel = Kernel(name, options, outputs)
    problem, shapes = layouts.describe(kernel, dict(zip(inputs, given, strict=True)))
    return kernel, [*inputs, *outputs], problem, [shapes[output] for output in outputs]


_cached_plan = functools.lru_cache(maxsize=256)(_plan)


def _layouts(tensors: list[torch.Tensor]) -> tuple[Layout, ...]:
    if len(devices := {tensor.device for tensor in tensors}) > 1:
        raise ValueError(f"the inputs and weights must be on one device, got {devices}")
    return tuple(Layout(tuple(tensor.shape), dtype(tensor)) for tensor in tensors)


def _allocate(shapes: list[Layout], like: torch.Tensor) -> list[torch.Tensor]:
    return [like.new_empty(shape, dtype=getattr(torch, name)) for shape, name, _ in shapes]


@torch.library.register_fake("ln_layers::run")
def _shapes(call: str, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    return _allocate(_plan(call, _layouts(tensors))[3], tensors[0])


def _flops(call: str, tensors: list[torch.Tensor], **_: Any) -> int:
    """Those of the matrix products, which is all that PyTorch counts of its own RNNs."""
    kernel, names = _plan(call, _layouts(tensors))[:2]
    given = dict(zip(names, tensors, strict=False))
    if kernel.name == "matmul" or not (inputs := given.keys() & {"x", "xw"}):
        return 0
    steps, is_backward = given[inputs.pop()].shape[:-1].numel(), kernel.name.endswith("backward")
    total = 0
    for name in given.keys() & {"kernel", "recurrent_kernel", "projection_kernel"}:
        to_the_left = not is_backward or name != "kernel" or "dx" in kernel.outputs
        total += 2 * steps * given[name].numel() * (to_the_left + (f"d{name}" in kernel.outputs))
    return total


def _register_flops(counter: Any) -> None:
    counter.register_flop_formula(torch.ops.ln_layers.run, get_raw=True)(_flops)


wrapt.register_post_import_hook(_register_flops, "torch.utils.flop_counter")


def _one_by_one(info: Any, axes: tuple, call: str, tensors: list[torch.Tensor]) -> tuple:
    def at(i: int) -> list[torch.Tensor]:
        return [t if a is None else t.select(a, i) for t, a in zip(tensors, axes[1], strict=True)]

    each = [torch.ops.ln_layers.run(call, at(i)) for i in range(info.batch_size)]
    outputs = [torch.stack(parts) for parts in zip(*each, strict=True)]
    return outputs, [0] * len(outputs)


torch.library.register_vmap("ln_layers::run", _one_by_one)


def check(library: Any, status: int) -> None:
    if status:
        raise _ERRORS.get(status, RuntimeError)(library.ln_last_error().decode())


def check_memory(name: str, tensor: torch.Tensor) -> None:
    """Of a contiguous tensor. Sharding libraries free a weight's storage, and keep its shape."""
    needed = tensor.storage_offset() * tensor.itemsize + tensor.nbytes
    if tensor.nbytes and (held := tensor.untyped_storage().nbytes()) < needed:
        raise ValueError(f"{name} must have a storage of {needed} bytes, got {held}")


def advise_huge_pages(tensor: torch.Tensor) -> None:
    """Faulting a large output in by small pages costs several times what the norm does."""
    if tensor.is_cpu and tensor.nbytes >= _HUGE_BYTES:
        start = tensor.data_ptr() + -tensor.data_ptr() % mmap.PAGESIZE
        length = tensor.data_ptr() + tensor.nbytes - start
        _libc().madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)


def _switches(like: torch.Tensor) -> dict[str, int]:
    return switches.fields() if like.is_cuda else {}


def _prepare(library: Any, problem: Any, runtime: Any, like: torch.Tensor) -> None:
    if size := library.ln_sequence_prepare_workspace(ctypes.byref(problem)):
        with contextlib.suppress(torch.OutOfMemoryError):  # The preparation can do without.
            memory = like.new_empty(size, dtype=torch.uint8)
            runtime.workspace, runtime.workspace_bytes = memory.data_ptr(), size
    check(library, library.ln_sequence_prepare(ctypes.byref(problem), ctypes.byref(runtime)))


def _call(library: Any, runtime: Any, call: str, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    kernel, names, fields, shapes = _cached_plan(call, _layouts(tensors))
    inputs, outputs = [tensor.contiguous() for tensor in tensors], _allocate(shapes, tensors[0])
    for name, tensor in zip(names, inputs, strict=False):
        check_memory(name, tensor)
    for output in outputs:
        advise_huge_pages(output)
    if "kind" in fields:  # A gradient always gets the whole batch that forward had.
        fields = fields | {"compact": 1} | _switches(tensors[0])
    problem = layouts.as_struct(kernel, fields)
    if size := layouts.workspace_bytes(library, kernel, fields):
        workspace = tensors[0].new_empty(size, dtype=torch.uint8)
        runtime.workspace, runtime.workspace_bytes = workspace.data_ptr(), size
    if kernel.name.startswith(("sequence", "layer")):
        _prepare(library, problem, abi.Runtime(stream=runtime.stream), tensors[0])
    pointers = {name: t.data_ptr() for name, t in zip(names, inputs + outputs, strict=True)}
    arguments = map(ctypes.byref, (problem, abi.TENSORS[kernel.name](**pointers), runtime))
    check(library, getattr(library, f"ln_{kernel.name}_v2")(*arguments))
    return outputs


@functools.cache
def _openmp() -> tuple[int | None, int | None]:
    """`run_tasks` and `pool`, for the OpenMP threads that PyTorch's own operators use."""
    if not torch.backends.openmp.is_available():
        return None, None
    # As for PyTorch itself, a preloaded OpenMP such as Intel's comes before the bundled one.
    own = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"))
    run_tasks = libraries.cpu.ln_run_tasks_on_openmp
    pool = getattr(_libc(), "GOMP_parallel", None) or own.GOMP_parallel
    return ctypes.cast(run_tasks, ctypes.c_void_p).value, ctypes.cast(pool, ctypes.c_void_p).value


@functools.cache
def cpu_runtime(threads: int) -> bytes:
    return bytes(abi.Runtime(*_openmp(), threads))


@torch.library.impl("ln_layers::run", "cpu")
def _on_cpu(call: str, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    return _call(libraries.cpu, abi.Runtime(*_openmp(), torch.get_num_threads()), call, tensors)


@torch.library.impl("ln_layers::run", "cuda")
def _on_cuda(call: str, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    with torch.cuda.device(tensors[0].device):
        runtime = abi.Runtime(stream=torch.cuda.current_stream().cuda_stream)
        return _call(libraries.cuda, runtime, call, tensors)
