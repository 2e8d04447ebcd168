"""Inside `jax.shard_map`, a value's type says along which of the mesh's axes it varies.

JAX sums a shared weight's gradient over the devices only where that type changes. A custom call's
results have no such type, so it is set here.
"""

from typing import Any

import jax


def _axes(value: jax.Array) -> frozenset:
    aval = jax.typeof(value)
    # JAX 0.10 renamed it.
    return frozenset(
        aval.manual_axis_type.varying if hasattr(aval, "manual_axis_type") else aval.vma
    )


def varying(tree: Any, like: Any) -> Any:
    """Each tensor of `tree`, as varying along every axis that any tensor of `like` does."""
    wanted = frozenset().union(*map(_axes, jax.tree.leaves(like)))
    if not wanted:
        return tree
    return jax.tree.map(lambda v: jax.lax.pcast(v, tuple(wanted - _axes(v)), to="varying"), tree)
