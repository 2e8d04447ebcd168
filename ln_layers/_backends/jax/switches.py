"""JAX's switches for precision and determinism, as fields of a cell's problem."""

import os
import re

import jax

from ln_layers._native import abi

# The values of jax_default_matmul_precision that ask for no more bits than TF32 keeps. Any other,
# including one that a later JAX adds, gets float32.
_ALLOW_TF32 = {
    *(None, "default", "high", "bfloat16", "tensorfloat32"),
    *("ANY_F8_ANY_F8_F32", "ANY_F8_ANY_F8_F32_FAST_ACCUM"),
    *("ANY_F8_ANY_F8_ANY", "ANY_F8_ANY_F8_ANY_FAST_ACCUM"),
    *("F16_F16_F16", "F16_F16_F32", "BF16_BF16_BF16", "BF16_BF16_F32", "TF32_TF32_F32"),
}
_DETERMINISM = re.compile(r"--xla_gpu_(deterministic_ops|exclude_nondeterministic_ops)(?:=(\S*))?")


def _deterministic() -> bool:
    """JAX has no switch of its own for this, only XLA's two flags. A later mention wins."""
    flags = dict(_DETERMINISM.findall(os.environ.get("XLA_FLAGS", "")))
    return any(value.strip("'\"").lower() not in ("false", "0") for value in flags.values())


def fields() -> dict[str, int]:
    return {
        "allow_tf32": jax.config.jax_default_matmul_precision in _ALLOW_TF32,
        "recurrence": abi.RECURRENCES.index("repeatable" if _deterministic() else "auto"),
    }
