"""The modules' short way to the CPU kernels, for plain tensors in plain eager mode.

One step takes microseconds, and the general way's checks and dispatch take far longer. Here all
that depends on the options and shapes is worked out once, as a `Plan`. A plan holds no weight and
no address: every call reads the tensors that it is given.
"""

import functools
import itertools
import math
import operator as stock
import struct
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ln_layers._backends.torch import autograd, operator
from ln_layers._native import abi, calls, choice, layouts
from ln_layers._native.layouts import Kernel, Layout
from ln_layers._native.libraries import libraries
from ln_layers._spec import CellSpec, form, tables
from ln_layers._spec.types import SequenceOptions
from ln_layers.torch._gains import BASES

_PLAIN = {Tensor, nn.Parameter}
_SLOTS = [name for name, _ in abi.CellTensors._fields_[1:]]
_STRUCT = struct.Struct(f"N{len(_SLOTS)}P")
_LAYOUT = stock.attrgetter("shape", "dtype", "is_cpu")
_NEEDS_GRADIENT = stock.attrgetter("requires_grad")


def is_open() -> bool:
    """Whether nothing is watching or changing PyTorch's operators, and the kernels are wanted."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch.autograd.forward_ad._current_level >= 0
        or torch.is_autocast_enabled("cpu")
        or choice.is_standard()
        or libraries.obstacle
    )


class Description:
    """What a call needs of a `CellSpec`, which is itself slow to hash and to ask."""

    def __init__(self, spec: CellSpec, keys: dict[str, str]) -> None:
        weights = [role for role in spec.shapes(1) if role != "carry"]
        self.roles = "x", *(f"states{i}" for i in range(len(spec.state_widths))), *weights
        self.spec, self.keys = spec, [keys[role] for role in weights]


def _caller(kernel: Kernel, problem: layouts.Problem, names: Sequence[str]) -> Callable:
    """A function that runs the kernel on the addresses of the tensors with these names."""
    function = getattr(libraries.cpu, f"ln_{kernel.name}_v2")
    fields = bytes(layouts.as_struct(kernel, problem | {"compact": 1}))
    in_order = stock.itemgetter(*(names.index(s) if s in names else -1 for s in _SLOTS))

    def call(addresses: list[int]) -> None:
        addresses.append(0)
        pointers = _STRUCT.pack(_STRUCT.size, *in_order(addresses))
        if status := function(fields, pointers, operator.cpu_runtime(torch.get_num_threads())):
            operator.check(libraries.cpu, status)

    return call


class Plan:
    """For tensors in the order of `roles`: x, the states, the weights, any flags, and the form.

    With no `options`, they are a cell's, which have no axis of steps. A layer's states have a first
    axis of one. The kernels see only addresses, so neither needs a view.
    """

    def __init__(
        self, spec: CellSpec, options: SequenceOptions | None, roles: tuple, given: tuple
    ) -> None:
        shape, self.dtype, _ = given[0]
        self.is_cell, self.given = options is None, [each[0] for each in given]
        self.roles = *roles, "what forward saved"
        options = options or SequenceOptions(time_major=True, return_sequences=False)
        self.call = calls.layer_call(spec.cell_options(), options)
        params = {name: f"params{i}" for i, name in enumerate(tables.KINDS[spec.kind].params)}
        self.names = [params.get(role, role) for role in roles]
        if len(shape) != 3 - self.is_cell or not shape.numel():
            raise ValueError(shape)
        lead = () if self.is_cell else (1,)

        found = {}
        for name, (shape, dtype, is_cpu) in zip(self.names, given, strict=True):
            if not is_cpu or (name.startswith("states") and shape[: len(lead)] != lead):
                raise ValueError(name)
            shape = shape[len(lead) :] if name.startswith("states") else shape
            shape = (1, *shape) if name == "x" and self.is_cell else shape
            found[name] = Layout(() if name == "carry" else tuple(shape), str(dtype)[6:])
        problem, self.layouts = layouts.describe(self.call.forward(True), found)
        if self.given[-1] != (form.LENGTH,) or problem["units"] != spec.units:
            raise ValueError(self.given)
        self.problem, self.has_carry = problem, spec.has_carry

        self.gains = {i: BASES[role] for i, role in enumerate(roles) if role in BASES}
        bases = [
            torch.full(self.given[i], base, dtype=self.dtype) for i, base in self.gains.items()
        ]
        starts = itertools.accumulate((base.nbytes for base in bases), initial=0)
        self.bases, self.gamma_offsets = torch.cat(bases), [*zip(self.gains, starts, strict=False)]
        self.flags = [i for i, role in enumerate(roles) if role in ("mask", "reset")]
        # DistributedDataParallel writes to buffers at each call, so autograd must not watch them.
        self.watched = sum(
            spec.is_trained(role) and role not in calls.NO_GRADIENT for role in roles
        )
        self.carry_offset = form.CARRY * self.dtype.itemsize
        # A cell's y is its new h, so both go to one tensor.
        self.outputs = self.call.outputs[self.is_cell :]
        self.shapes = [(() if n == "y" else lead) + self.layouts[n].shape for n in self.outputs]
        self.upstream = [(shape, self.dtype, True) for shape in self.shapes]
        with torch.inference_mode(False):  # Autograd may save it in a later call.
            self.no_dy = [torch.zeros(self.shapes[0], dtype=self.dtype)] if self.is_cell else []
        self.saved_shape = self.layouts["saved"].shape
        self.kept = *given, (self.saved_shape, torch.uint8, True)
        largest = max(map(math.prod, self.given)) * self.dtype.itemsize
        self.is_large = max(largest, math.prod(self.saved_shape)) >= 2 << 20
        self.forward_names = [*self.names, *self.outputs, "saved", "y"]
        self.forward_call = self._caller(self.call.forward(True), self.forward_names)
        self.backward_calls: dict[tuple, tuple] = {}

    def _caller(self, kernel: Kernel, names: list[str]) -> Callable:
        # Without the weight `carry`, the problem says which state is carried.
        return _caller(kernel, self.problem, [n * (n != "carry" or self.has_carry) for n in names])

    def _empty(self, like: Tensor, shapes: Sequence, save: bool = False) -> list[Tensor]:
        tensors = [like.new_empty(*shape) for shape in shapes]
        if save:
            tensors.append(like.new_empty(*self.saved_shape, dtype=torch.uint8))
        for tensor in tensors if self.is_large else ():
            operator.advise_huge_pages(tensor)
        return tensors

    def _addresses(self, inputs: Sequence[Tensor], gammas: Tensor, others: Sequence) -> list[int]:
        addresses, start = [*map(Tensor.data_ptr, (*inputs, *others))], gammas.data_ptr()
        for i, offset in self.gamma_offsets:
            addresses[i] = start + offset
        addresses[len(inputs) - 1] += self.carry_offset
        return addresses

    def forward(self, inputs: Sequence[Tensor], save: bool) -> tuple[list[Tensor], Tensor]:
        """The outputs, with `save` the activations too; and all the gammas, end to end."""
        gammas = torch.cat([inputs[i] for i in self.gains]).add_(self.bases)
        outputs = self._empty(inputs[0], self.shapes, save)
        addresses = self._addresses(inputs, gammas, outputs)
        self.forward_call(addresses + [0] * (not save) + [addresses[len(inputs)]])
        return outputs, gammas

    def _plan_backward(self, needs: tuple[bool, ...]) -> tuple:
        """The call, and the places of the inputs whose gradients it writes."""
        places = [
            i
            for i, name in enumerate(self.names)
            if name.startswith(("states", "params", "projection"))
            or (needs[i] and name not in calls.NO_GRADIENT)
        ]
        outputs = tuple(f"d{self.names[i]}" for i in places)
        names = [*self.names, "saved", *(f"d{name}" for name in self.call.outputs), *outputs]
        call = self._caller(Kernel("layer_backward", self.call.options, outputs), names)
        return call, places, [self.given[i] for i in places]

    def fits(self, upstream: Sequence[Tensor]) -> bool:
        return [*map(_LAYOUT, upstream)] == self.upstream

    def check_kept(self, tensors: list[Tensor]) -> None:
        """A hook for saved tensors, or a cast of the module, may have changed them since."""
        if (found := tuple(map(_LAYOUT, tensors))) == self.kept:
            return
        for role, tensor, now, before in zip(self.roles, tensors, found, self.kept, strict=True):
            if now != before:
                raise ValueError(
                    f"{role} must still be {before[1]} with shape {tuple(before[0])} on the CPU, "
                    f"as in the forward pass, got {now[1]} with shape {tuple(now[0])} on "
                    f"{tensor.device}"
                )

    def backward(
        self, inputs: list, gammas: Tensor, saved: Tensor, upstream: list, needs: tuple
    ) -> list:
        if needs not in self.backward_calls:
            self.backward_calls[needs] = self._plan_backward(needs)
        call, places, shapes = self.backward_calls[needs]
        outputs = self._empty(inputs[0], shapes)
        call(self._addresses(inputs, gammas, (saved, *upstream, *outputs)))
        found: list = [None] * len(inputs)
        for i, gradient in zip(places, outputs, strict=True):
            found[i] = gradient
        return found

    def general_backward(self, tensors: list, saved: Tensor, upstream: list, needs: tuple) -> list:
        """For a backward pass that is itself differentiated, mapped or watched."""
        *inputs, record = (
            t + self.gains[i] if i in self.gains else t for i, t in enumerate(tensors)
        )
        kept, entering = (
            {n: v.reshape(self.layouts[n].shape) for n, v in zip(names, values, strict=False)}
            for names, values in [(self.names, inputs), (self.call.outputs, upstream)]
        )
        kept |= {"saved": saved} | ({"carry": record[form.CARRY].clone()} if self.has_carry else {})
        wanted = [name for name, needed in zip(self.names, needs, strict=True) if needed]
        found = autograd.gradients(self.call, kept, entering, wanted)
        pairs = zip(self.names, self.given, strict=True)
        return [found[name].reshape(shape) if name in found else None for name, shape in pairs]


class _Node(torch.autograd.Function):
    """With no `setup_context`, whose binding of arguments would cost more than a step."""

    @staticmethod
    def forward(ctx: Any, plan: Plan, *tensors: Tensor) -> tuple:
        (*outputs, saved), ctx.gammas = plan.forward(tensors, True)
        ctx.save_for_backward(saved, *tensors[: plan.watched])
        ctx.plan, ctx.unwatched = plan, tensors[plan.watched :]
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple:
        plan, needs, (saved, *tensors) = ctx.plan, ctx.needs_input_grad[1:], ctx.saved_tensors
        tensors += ctx.unwatched
        plan.check_kept([*tensors, saved])
        entering = [*plan.no_dy, *upstream]
        if not torch.is_grad_enabled() and is_open() and plan.fits(upstream):
            every = _in_memory([*tensors, saved, *entering])
            if every is not None:
                tensors, (saved, *entering) = every[: len(tensors)], every[len(tensors) :]
                return None, *plan.backward(tensors, ctx.gammas, saved, entering, needs)
        return None, *plan.general_backward(tensors, saved, entering, needs)


def _in_memory(tensors: list[Tensor]) -> list[Tensor] | None:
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


@functools.lru_cache(maxsize=512)
def _plan(
    cell: Description, options: SequenceOptions | None, flags: tuple, given: tuple
) -> Plan | None:
    roles = *cell.roles, *flags, "carry"
    # The other dtypes need casts.
    if len(roles) != len(given) or given[0][1] not in (torch.float32, torch.float64):
        return None
    try:
        return Plan(cell.spec, options, roles, given)
    except (ValueError, IndexError):  # The general way says what is wrong, in the user's terms.
        return None


def run(
    cell: Description, options: SequenceOptions | None, flags: tuple, given: list
) -> Sequence[Tensor] | None:
    """y unless it is a cell, and the new states. None if the call must go the general way."""
    if (tensors := _in_memory(given)) is None:
        return None
    if (plan := _plan(cell, options, flags, tuple(map(_LAYOUT, tensors)))) is None:
        return None
    if torch.is_grad_enabled() and any(map(_NEEDS_GRADIENT, tensors)):
        for i in plan.flags:  # A rollout may fill its buffer again before backward.
            tensors[i] = tensors[i].clone()
        return _Node.apply(plan, *tensors)
    return plan.forward(tensors, False)[0]
