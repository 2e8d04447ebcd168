"""One kernel as an XLA custom call, which can be mapped and sharded."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import NamedSharding, PartitionSpec

from ln_layers._backends.jax import cache_keys, lowering, switches
from ln_layers._native import abi, layouts
from ln_layers._native.calls import Tensors
from ln_layers._native.layouts import Kernel, Layout
from ln_layers._native.libraries import UnavailableError, libraries, library_file, open_adapter
from ln_layers._spec.tables import TENSORS

# Backward is the last to read each of these inputs.
_IN_PLACE = {name: field.over for name, field in TENSORS.items() if field.over}


def register() -> str:
    """Gives XLA the adapter's handlers, and returns its file."""
    adapter = open_adapter("jax")
    for name in abi.TENSORS:
        addresses = (ctypes.c_void_p * 3).in_dll(adapter, f"ln_xla_{name}")
        on_host, before_stream, on_stream = map(jax.ffi.pycapsule, addresses)
        try:
            jax.ffi.register_ffi_target(f"ln_layers_{name}", on_host, "cpu")
        except jax.errors.JaxRuntimeError as error:  # XLA compares the two sides' versions.
            raise UnavailableError(
                f"JAX {jax.__version__} rejects their adapter ({error}). To build it anew, "
                "reinstall ln-layers from source with pip's --no-cache-dir and --no-build-isolation"
            ) from error
        stages = {"initialize": before_stream, "execute": on_stream}
        jax.ffi.register_ffi_target(f"ln_layers_{name}", stages, "CUDA")
    return str(library_file("jax"))


def _describe(kernel: Kernel, tensors: Tensors) -> tuple[layouts.Problem, dict[str, Layout]]:
    return layouts.describe(kernel, {k: Layout(v.shape, v.dtype.name) for k, v in tensors.items()})


def _call(kernel: Kernel, tensors: Tensors) -> Tensors:
    problem, shapes = _describe(kernel, tensors)
    if "kind" in problem:
        problem |= switches.fields()
    # The platform is not known yet, and the CPU needs none.
    may_use_cuda = libraries.cuda and jax.default_backend() != "cpu"
    workspace = layouts.workspace_bytes(libraries.cuda, kernel, problem) if may_use_cuda else 0
    results = [jax.ShapeDtypeStruct(shapes[n].shape, shapes[n].dtype) for n in kernel.outputs]
    aliases = {}
    if kernel.name == "sequence_backward":
        aliases = {list(tensors).index(i): kernel.outputs.index(o) for o, i in _IN_PLACE.items()}
        # In 16 bits xw is a reshaped product, which XLA would copy.
        if tensors["xw"].dtype.itemsize == 2:
            del aliases[list(tensors).index("xw")]
    slots = [name for name, _ in abi.TENSORS[kernel.name]._fields_]
    *outputs, _ = jax.ffi.ffi_call(
        f"ln_layers_{kernel.name}",
        [*results, jax.ShapeDtypeStruct((workspace,), "uint8")],
        input_output_aliases=aliases,
    )(
        *tensors.values(),
        inputs=np.array([slots.index(name) for name in tensors], np.int32),
        outputs=np.array([slots.index(name) for name in kernel.outputs], np.int32),
        **{k: np.float64(v) if isinstance(v, float) else np.int64(v) for k, v in problem.items()},
    )
    return dict(zip(kernel.outputs, outputs, strict=True))


def _sharded(kernel: Kernel, tensors: Tensors) -> Tensors:
    """Each device takes its own rows of the batch, and the parameters' gradients are summed."""
    if jax.device_count() == 1:
        return _call(kernel, tensors)
    names, shapes = list(tensors), _describe(kernel, tensors)[1]
    inputs, outputs = ([shapes[name] for name in side] for side in (names, kernel.outputs))

    def flat(*values: jax.Array) -> tuple[jax.Array, ...]:
        return tuple(_call(kernel, dict(zip(names, values, strict=True))).values())

    def plan(mesh: Any, arguments: Any, _: Any) -> tuple[Any, Callable, tuple, tuple]:
        specs = (
            (*getattr(argument.sharding, "spec", ()), *[None] * argument.ndim)[layout.batch_axis]
            for argument, layout in zip(arguments, inputs, strict=True)
            if layout.batch_axis is not None
        )
        split = next(filter(None, specs), None)  # the mesh's axes that the batch lies along

        def sharding(layout: Layout) -> NamedSharding:
            spec = [] if layout.batch_axis is None else [*[None] * layout.batch_axis, split]
            return NamedSharding(mesh, PartitionSpec(*spec))

        def on_one_device(*values: jax.Array) -> tuple[jax.Array, ...]:
            return tuple(
                jax.lax.psum(value, split) if split and layout.batch_axis is None else value
                for value, layout in zip(flat(*values), outputs, strict=True)
            )

        return mesh, on_one_device, tuple(map(sharding, outputs)), tuple(map(sharding, inputs))

    def factors(side: str, group: list[Layout]) -> str:
        return ", ".join(
            " ".join("b" if a == t.batch_axis else f"{side}{i}_{a}" for a in range(len(t.shape)))
            for i, t in enumerate(group)
        )

    partitioned = custom_partitioning(flat)
    partitioned.def_partition(
        cache_keys.stable(plan),
        infer_sharding_from_operands=lambda *arguments: plan(*arguments)[2],
        sharding_rule=f"{factors('i', inputs)} -> {factors('o', outputs)}",
    )
    return dict(zip(kernel.outputs, partitioned(*tensors.values()), strict=True))


def _mapped(kernel: Kernel, size: int, mapped: dict[str, bool], tensors: Tensors) -> Tensors:
    """A mapped axis joins the batch where it can. Mapped weights or their gradients need a loop."""
    one = {k: jax.ShapeDtypeStruct(v.shape[mapped[k] :], v.dtype) for k, v in tensors.items()}
    shapes = _describe(kernel, one)[1]
    looped = {name: value for name, value in tensors.items() if mapped[name]}
    if any(shapes[name].batch_axis is None for name in (*looped, *kernel.outputs)):
        return dict(jax.lax.map(lambda each: run(kernel, {**tensors, **each}), looped))

    def joined(name: str, value: jax.Array) -> jax.Array:
        shape, _, axis = shapes[name]
        if axis is None:
            return value
        spread = jnp.moveaxis(jnp.broadcast_to(value, (size, *shape)), 0, axis)
        return spread.reshape(*shape[:axis], size * shape[axis], *shape[axis + 1 :])

    def parted(name: str, value: jax.Array) -> jax.Array:
        shape, axis = shapes[name].shape, shapes[name].batch_axis or 0
        return jnp.moveaxis(value.reshape(*shape[:axis], size, *shape[axis:]), axis, 0)

    outputs = run(kernel, {name: joined(name, value) for name, value in tensors.items()})
    return {name: parted(name, value) for name, value in outputs.items()}


@functools.partial(jax.jit, static_argnums=0)
def run(kernel: Kernel, tensors: Tensors) -> Tensors:
    native = functools.partial(_sharded, kernel)
    function = jax.custom_batching.custom_vmap(functools.partial(lowering.run, native, kernel))
    all_mapped = dict.fromkeys(kernel.outputs, True)
    function.def_vmap(
        lambda size, flags, given: (_mapped(kernel, size, flags[0], given), all_mapped)
    )
    return dict(function(tensors))
