"""A kernel's call through ctypes, with all that depends on its tensors' layouts worked out once.

A plan holds no weight and no address: every call reads the tensors that it is given.
"""

import ctypes
import functools
import math
import mmap
import struct
import sys
from collections.abc import Sequence
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ln_layers._backends.torch import switches
from ln_layers._native import abi, choice, layouts
from ln_layers._native.layouts import Kernel, Layout
from ln_layers._native.libraries import libraries

layout_of = attrgetter("shape", "dtype", "device")
_PLAIN = {Tensor, torch.nn.Parameter}
_ERRORS = {1: ValueError, 2: torch.OutOfMemoryError}  # by status
_HAS_HUGE_PAGES, _HUGE_BYTES = hasattr(mmap, "MADV_HUGEPAGE"), 4 << 20
_ON_ONE_DEVICE = 2  # as `compact`: a gradient gets the whole batch that forward had, where it was
_libc = functools.cache(lambda: ctypes.CDLL(None))


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_unwatched() -> bool:
    """Whether nothing is watching or changing PyTorch's operators, so a call may bypass them."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch.autograd.forward_ad._current_level >= 0
    )


def is_open() -> bool:
    """Whether a short way, which has made its checks and its choice before, may be taken."""
    return is_unwatched() and not (choice.is_standard() or libraries.obstacle)


def in_memory(tensors: list[Tensor]) -> list[Tensor] | None:
    """The tensors, each with its values in order at its address. None if one cannot be so."""
    if not _PLAIN.issuperset(map(type, tensors)) or any(map(Tensor.is_neg, tensors)):
        return None
    try:
        # A tensor of zeros has no address, and nor has a weight that a sharding library has freed.
        if not all(map(Tensor.data_ptr, tensors)):
            return None
    except RuntimeError:  # It is sparse, or mapped.
        return None
    return tensors if all(map(Tensor.is_contiguous, tensors)) else [t.contiguous() for t in tensors]


def describe(kernel: Kernel, names: Sequence[str], given: Sequence[tuple]) -> tuple:
    """`layouts.describe`, from each tensor's `layout_of`."""
    if len(devices := {device for *_, device in given}) > 1:
        raise ValueError(f"the inputs and weights must be on one device, got {devices}")
    found = [Layout(tuple(shape), dtype_name(own)) for shape, own, _ in given]
    return layouts.describe(kernel, dict(zip(names, found, strict=True)))


class Plan:
    """For contiguous tensors with these names and layouts."""

    def __init__(self, kernel: Kernel, names: tuple[str, ...], given: tuple[tuple, ...]) -> None:
        self.kernel, self.names, (_, self._dtype, self.device) = kernel, names, given[0]
        self.problem, self.layouts = describe(kernel, names, given)
        if "kind" in self.problem:
            self.problem["compact"] = _ON_ONE_DEVICE
        outputs = [self.layouts[name] for name in kernel.outputs]
        self.outputs = [(shape, getattr(torch, name)) for shape, name, _ in outputs]
        self._recipes = self.recipes(self.outputs)
        self._on_cpu = self.device.type == "cpu"
        sizes = (math.prod(shape) * own.itemsize for shape, own in self.outputs)
        self._has_huge_output = self._on_cpu and _HAS_HUGE_PAGES and max(sizes) >= _HUGE_BYTES
        self._library = libraries.cpu if self._on_cpu else libraries.cuda
        self._function = getattr(self._library, f"ln_{kernel.name}_v2")
        slots, every = abi.TENSORS[kernel.name]._fields_[1:], [*names, *kernel.outputs]
        pointers = struct.Struct(f"N{len(slots)}P")
        self._pack = functools.partial(pointers.pack, pointers.size)
        self._in_order = itemgetter(*(every.index(s) if s in every else -1 for s, _ in slots))
        self._fields = functools.cache(self._fields_with)
        self._cpu_fields = self._fields()[0] if self._on_cpu else None

    def _fields_with(self, **settings: int) -> tuple[bytes, int]:
        """The problem's struct, and the bytes of its workspace."""
        problem = self.problem | settings
        size = layouts.workspace_bytes(self._library, self.kernel, problem)
        return bytes(layouts.as_struct(self.kernel, problem)), size

    def recipes(self, outputs: Sequence[tuple]) -> list[tuple]:
        """For `empty`, from shapes and dtypes. PyTorch parses bare sizes and no dtype fastest."""
        return [(s or [()], {} if own == self._dtype else {"dtype": own}) for s, own in outputs]

    def empty(self, first_input: Tensor, recipes: Sequence[tuple]) -> list[Tensor]:
        tensors = [first_input.new_empty(*sizes, **dtype) for sizes, dtype in recipes]
        for tensor in tensors if self._has_huge_output else ():
            _advise_huge_pages(tensor)
        return tensors

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        outputs = self.empty(tensors[0], self._recipes)
        self.launch([*map(Tensor.data_ptr, (*tensors, *outputs))])
        return outputs

    def launch(self, addresses: list[int], stream: int | None = None) -> None:
        """Those of the inputs, and then of the outputs. A card's stream is PyTorch's by default."""
        addresses.append(0)  # for the tensors that are left out
        pointers = self._pack(*self._in_order(addresses))
        if stream is not None:
            self._launch_on_card(pointers, stream)
        elif not self._on_cpu:
            with torch.cuda.device(self.device):
                self._launch_on_card(pointers, torch.cuda.current_stream().cuda_stream)
        elif status := self._function(self._cpu_fields, pointers, _cpu(torch.get_num_threads())):
            raise self._error(status)

    def _launch_on_card(self, pointers: bytes, stream: int) -> None:
        is_loop = self.kernel.name.startswith(("sequence", "layer"))
        fields, size = self._fields(**switches.fields()) if is_loop else self._fields()
        if is_loop:
            prepare = self._library.ln_sequence_prepare
            try:
                self._enter(
                    prepare, stream, self._library.ln_sequence_prepare_workspace(fields), fields
                )
            except torch.OutOfMemoryError:  # The preparation can do without a workspace.
                self._enter(prepare, stream, 0, fields)
        self._enter(self._function, stream, size, fields, pointers)

    def _enter(self, function: Any, stream: int, size: int, *structs: bytes) -> None:
        workspace = torch.empty(size, dtype=torch.uint8, device=self.device) if size else None
        address = None if workspace is None else workspace.data_ptr()
        if status := function(*structs, bytes(abi.Runtime(None, None, 0, stream, address, size))):
            raise self._error(status)

    def _error(self, status: int) -> Exception:
        return _ERRORS.get(status, RuntimeError)(self._library.ln_last_error().decode())


cached = functools.lru_cache(maxsize=1024)(Plan)


def _advise_huge_pages(tensor: Tensor) -> None:
    """Faulting a large output in by small pages costs several times what the norm does."""
    if tensor.nbytes >= _HUGE_BYTES:
        start = tensor.data_ptr() + -tensor.data_ptr() % mmap.PAGESIZE
        length = tensor.data_ptr() + tensor.nbytes - start
        _libc().madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)


def _openmp_entry() -> Any:
    """What starts a team in the OpenMP that PyTorch has loaded, if it is one that we know."""
    if not torch.backends.openmp.is_available():
        return None
    folder = Path(torch.__file__).with_name("lib")
    try:
        if sys.platform == "win32":  # A bare name finds the copy that is already loaded.
            return ctypes.CDLL("libiomp5md.dll")["__kmpc_fork_call"]
        # A library's handle also finds the symbols of those that it depends on.
        if sys.platform == "darwin":
            return ctypes.CDLL(str(folder / "libtorch_cpu.dylib")).GOMP_parallel
        # As for PyTorch itself, a preloaded OpenMP such as Intel's comes before the bundled one.
        preloaded = getattr(_libc(), "GOMP_parallel", None)
        return preloaded or ctypes.CDLL(str(folder / "libtorch_cpu.so")).GOMP_parallel
    except (OSError, AttributeError):
        return None


@functools.cache
def _cpu(threads: int) -> bytes:
    """The runtime, with the OpenMP threads that PyTorch's own operators use."""
    if not (pool := _openmp_entry()):
        return bytes(abi.Runtime(None, None, threads))
    functions = libraries.cpu.ln_run_tasks_on_openmp, pool
    return bytes(abi.Runtime(*(ctypes.cast(f, ctypes.c_void_p).value for f in functions), threads))
