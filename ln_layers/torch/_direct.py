"""The modules' short way to the layer's kernels, for plain tensors in plain eager mode.

One step takes microseconds, and the general way's checks and dispatch take far longer. Here they
are made once for each set of options and layouts, as a `Route`.
"""

import functools
import itertools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from ln_layers._backends import torch as xp
from ln_layers._backends.torch import autograd, native, plan
from ln_layers._backends.torch.plan import in_memory, is_open, layout_of
from ln_layers._native import calls, choice
from ln_layers._native.checks import Use
from ln_layers._native.layouts import Kernel
from ln_layers._native.libraries import libraries
from ln_layers._spec import MATRICES, CellSpec, form, int8, tables
from ln_layers._spec.types import SequenceOptions
from ln_layers.torch._gains import BASES

_NEEDS_GRADIENT = attrgetter("requires_grad")
_NARROW = torch.float16, torch.bfloat16
_FLAGS = "mask", "reset"


class Description:
    """What a call needs of a `CellSpec`, which is itself slow to hash and to ask."""

    def __init__(self, spec: CellSpec, keys: dict[str, str], int8_features: int) -> None:
        """`int8_features` is 0 unless the cell is quantised."""
        shapes, self.is_int8 = spec.shapes(int8_features), bool(int8_features)
        roles = int8.roles(shapes) if self.is_int8 else shapes
        weights = [role for role in roles if role != "carry"]
        self.roles = "x", *(f"states{i}" for i in range(len(spec.state_widths))), *weights
        self.spec, self.keys = spec, [keys[role] for role in weights]
        self.latest: tuple = None, None  # a call's key, and its route


class Route:
    """For tensors in the order of `roles`: x, the states, the weights, any flags, and the form.

    With no `options`, they are a cell's, which have no axis of steps. A layer's states have a first
    axis of one. The kernels see only addresses, so neither needs a view.
    """

    def __init__(
        self, spec: CellSpec, options: SequenceOptions | None, roles: tuple, given: tuple
    ) -> None:
        (shape, dtype, device), self.is_cell = given[0], options is None
        if len(shape) != 3 - self.is_cell or not shape.numel() or given[-1][0] != (form.LENGTH,):
            raise ValueError(shape)
        options = options or SequenceOptions(time_major=True, return_sequences=False)
        part = "int8" if "recurrent_codes" in roles else "layer"
        self.call = calls.loop_call(part, spec.cell_options(), options)
        params = {name: f"params{i}" for i, name in enumerate(tables.KINDS[spec.kind].params)}
        self.names, lead = [params.get(role, role) for role in roles], (1,) * (not self.is_cell)

        def seen(name: str, shape: tuple) -> tuple:
            if name.startswith("states"):
                if shape[: len(lead)] != lead:
                    raise ValueError(name)
                return shape[len(lead) :]
            return () if name == "carry" else (1, *shape) if name == "x" and self.is_cell else shape

        # Without the weight `carry`, the problem says which state is carried.
        self.count = len(roles) - (not spec.has_carry)
        pairs = list(zip(self.names, given, strict=True))[: self.count]
        self.inputs: dict[str, Any] = {
            name: (seen(name, shape), *rest) for name, (shape, *rest) in pairs
        }
        self.running, self.saving = (
            self._plan(self.call.forward(save), {}) for save in (False, True)
        )
        if self.saving.problem["units"] != spec.units:
            raise ValueError(given)
        outputs, saved = self.running.outputs, self.saving.outputs[-1]
        self.results: dict[str, Any] = dict(zip(self.call.outputs, outputs, strict=True))
        # A cell's y is its new h, so both go to one tensor.
        shown = [((() if n == "y" else lead) + s, own) for n, (s, own) in self.results.items()]
        shown = shown[self.is_cell :]
        self.recipes = [self.saving.recipes(shown + [saved] * save) for save in (False, True)]
        self.upstream = [(*output, device) for output in shown]
        self.roles, self.kept = (*roles, "what forward saved"), (*given, (*saved, device))

        self.gains = {i: BASES[role] for i, role in enumerate(roles) if role in BASES}
        with torch.inference_mode(False):  # Autograd may save these in a later call.
            bases = [
                torch.full(given[i][0], base, dtype=given[i][1], device="cpu")
                for i, base in self.gains.items()
            ]
            # Copies from the host are complete on return, so any of a card's streams may read them.
            self.bases = torch.cat(bases).to(device)
            zeros = [outputs[0][0]] * self.is_cell
            self.no_dy = [torch.zeros(s, dtype=dtype, device="cpu").to(device) for s in zeros]
        starts = itertools.accumulate((base.nbytes for base in bases), initial=0)
        self.gamma_offsets = [*zip(self.gains, starts, strict=False)]
        self.carry_offset = form.CARRY * given[-1][1].itemsize * spec.has_carry
        self.flags = [i for i, role in enumerate(roles) if role in _FLAGS]
        # DistributedDataParallel writes to buffers at each call, so autograd must not watch them.
        self.watched = sum(spec.is_trained(r) and r not in calls.NO_GRADIENT for r in roles)
        self.going_back = functools.cache(self._going_back)

    def _plan(self, kernel: Kernel, more: dict[str, tuple]) -> plan.Plan:
        given = self.inputs | more
        return plan.Plan(kernel, tuple(given), tuple(given.values()))

    def _addresses(self, inputs: Sequence[Tensor], gammas: Tensor, others: Sequence) -> list[int]:
        addresses = [*map(Tensor.data_ptr, (*inputs[: self.count], *others))]
        start = gammas.data_ptr()
        for i, offset in self.gamma_offsets:
            addresses[i] = start + offset
        addresses[self.count - 1] += self.carry_offset
        return addresses

    def forward(self, inputs: Sequence[Tensor], save: bool) -> tuple[list[Tensor], Tensor]:
        """The outputs, with `save` the activations too; and all the gammas, end to end."""
        gammas = torch.cat([inputs[i] for i in self.gains]).add_(self.bases)
        chosen = self.saving if save else self.running
        outputs = chosen.empty(inputs[0], self.recipes[save])
        chosen.launch(self._addresses(inputs, gammas, outputs[: self.is_cell] + outputs))
        return outputs, gammas

    def _going_back(self, needs: tuple[bool, ...]) -> tuple:
        """The plan, the places of the inputs whose gradients it writes, and their recipes."""
        places = [
            i
            for i, name in enumerate(self.names)
            if name.startswith(("states", "params", "projection"))
            or (needs[i] and name not in calls.NO_GRADIENT)
        ]
        outputs = tuple(f"d{self.names[i]}" for i in places)
        upstream = {f"d{n}": (*layout, self.saving.device) for n, layout in self.results.items()}
        kernel = Kernel("layer_backward", self.call.options, outputs)
        found = self._plan(kernel, {"saved": self.kept[-1], **upstream})
        return found, places, found.recipes([self.kept[i][:2] for i in places])

    def check_kept(self, tensors: list[Tensor]) -> None:
        """A hook for saved tensors, or a cast of the module, may have changed them since."""
        if (found := tuple(map(layout_of, tensors))) == self.kept:
            return
        for role, now, before in zip(self.roles, found, self.kept, strict=True):
            if now != before:
                raise ValueError(
                    f"{role} must still be {before[1]} with shape {tuple(before[0])} on {before[2]}"
                    f", as in the forward pass, got {now[1]} with shape {tuple(now[0])} on {now[2]}"
                )

    def backward(self, tensors: Sequence[Tensor], gammas: Tensor, needs: tuple) -> list:
        """`tensors` are the inputs, what was saved, and the upstream gradients."""
        chosen, places, recipes = self.going_back(needs)
        outputs = chosen.empty(tensors[0], recipes)
        chosen.launch(self._addresses(tensors, gammas, (*tensors[len(needs) :], *outputs)))
        found: list = [None] * len(needs)
        for i, gradient in zip(places, outputs, strict=True):
            found[i] = gradient
        return found

    def general_backward(self, tensors: list, saved: Tensor, upstream: list, needs: tuple) -> list:
        """For a backward pass that is itself differentiated, mapped or watched."""
        inputs = [t + self.gains[i] if i in self.gains else t for i, t in enumerate(tensors)]
        inputs[-1] = inputs[-1][form.CARRY].clone()
        kept, entering = (
            {n: v.reshape(layouts[n][0]) for n, v in zip(layouts, values, strict=False)}
            for layouts, values in [(self.inputs, inputs), (self.results, upstream)]
        )
        wanted = [name for name, needed in zip(self.names, needs, strict=True) if needed]
        found = autograd.gradients(self.call, kept | {"saved": saved}, entering, wanted)
        pairs = zip(self.names, tensors, strict=True)
        return [found[name].reshape(like.shape) if name in found else None for name, like in pairs]


class _Node(torch.autograd.Function):
    """With no `setup_context`, whose binding of arguments would cost more than a step."""

    @staticmethod
    def forward(ctx: Any, route: Route, *tensors: Tensor) -> tuple:
        (*outputs, saved), ctx.gammas = route.forward(tensors, True)
        ctx.save_for_backward(saved, *tensors[: route.watched])
        ctx.route, ctx.unwatched = route, tensors[route.watched :]
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple:
        route, needs, (saved, *tensors) = ctx.route, ctx.needs_input_grad[1:], ctx.saved_tensors
        tensors += ctx.unwatched
        route.check_kept([*tensors, saved])
        entering = [*route.no_dy, *upstream]
        is_plain = not torch.is_grad_enabled() and [*map(layout_of, upstream)] == route.upstream
        if is_plain and is_open() and (every := in_memory([*tensors, saved, *entering])):
            return None, *route.backward(every, ctx.gammas, needs)
        return None, *route.general_backward(tensors, saved, entering, needs)


@functools.lru_cache(maxsize=512)
def _route(
    cell: Description, options: SequenceOptions | None, flags: tuple, given: tuple
) -> Route | None:
    roles, (_, dtype, device) = (*cell.roles, *flags, "carry"), given[0]
    on = native._described(device)
    if (on.kind == "cuda" and libraries.cuda_obstacle) or on.kind not in ("cpu", "cuda"):
        return None
    try:
        route = Route(cell.spec, options, roles, given)
    except (ValueError, IndexError):  # The general way says what is wrong, in the user's terms.
        return None
    use = Use("int8") if cell.is_int8 else Use.of_layer(route.saving.problem)
    return route if choice.has_kernel(xp, use, plan.dtype_name(dtype), on) else None


def _in_16_bits(cell: Description, given: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """The products' factors in `dtype`, and the other numbers in float32."""
    factors = "x", "states0", *MATRICES
    dtypes = [dtype if role in factors else torch.float32 for role in cell.roles]
    pairs = itertools.zip_longest(given, dtypes, fillvalue=torch.float32)
    return [t.to(own) if t.dtype in (torch.float32, *_NARROW) else t for t, own in pairs]


def run(
    cell: Description, options: SequenceOptions | None, flags: tuple, given: list
) -> Sequence[Tensor] | None:
    """y unless it is a cell, and the new states. None if the call must go the general way."""
    if len(given) != len(cell.roles) + len(flags) + 1 or not (tensors := in_memory(given)):
        return None
    dtype, kind = tensors[0].dtype, "cpu" if tensors[0].is_cpu else "cuda"
    if kind == "cuda" and tensors[0].is_cuda and torch.cuda.is_current_stream_capturing():
        return None  # A route's constants must not belong to a graph, whose replay needs no route.
    if cell.is_int8 and (
        (dtype, kind) != (torch.float32, "cpu") or torch.is_autocast_enabled(kind)
    ):
        return None
    if torch.is_autocast_enabled(kind) and dtype != torch.float64:
        tensors = _in_16_bits(cell, tensors, torch.get_autocast_dtype(kind))
    elif dtype in _NARROW and dtype == tensors[cell.roles.index("kernel")].dtype:
        tensors = _in_16_bits(cell, tensors, dtype)
    key, (latest, route) = (options, flags, tuple(map(layout_of, tensors))), cell.latest
    if key != latest:  # Comparing costs less than hashing.
        cell.latest = key, (route := _route(cell, *key))
    if route is None:
        return None
    if torch.is_grad_enabled() and any(map(_NEEDS_GRADIENT, tensors)):
        if cell.is_int8:
            return xp.inference_only(lambda _: route.forward(tensors, False)[0], tensors)
        for i in route.flags:  # A rollout may fill its buffer again before backward.
            tensors[i] = tensors[i].clone()
        return _Node.apply(route, *tensors)
    return route.forward(tensors, False)[0]
