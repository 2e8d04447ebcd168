"""`max_gradient_growth`, as two identities that change the gradients which pass through them.

A loop carries a `ledger`, [batch, 1], whose value means nothing. Its gradient, going back in time,
is the largest norm that has entered each row so far.
"""

from ln_layers._backend import Ops
from ln_layers._types import Tensor, wide


def _row_norms(xp: Ops, parts: list[Tensor]) -> Tensor:
    """Without overflow or underflow, so that the scale of the loss does not matter."""
    values = xp.cast(xp.concat(parts, 1), wide(xp.dtype(parts[0])))
    largest = xp.amax(abs(values), (1,))
    units = values / xp.where(largest > 0, largest, 1.0)
    return largest * xp.sum(units * units, 1)[:, None] ** 0.5


def admit(xp: Ops, ledger: Tensor, tensors: list[Tensor]) -> list[Tensor]:
    """The ledger and the tensors, whose gradient counts as entering from outside."""

    def backward(gradients: list[Tensor]) -> list[Tensor]:
        largest, *entering = gradients
        return [xp.maximum(largest, _row_norms(xp, entering)), *entering]

    return xp.alter_gradients([ledger, *tensors], backward)


def limit(xp: Ops, ledger: Tensor, states: list[Tensor], growth: float) -> list[Tensor]:
    """The ledger and the states, whose gradient is held within the bound."""

    def backward(gradients: list[Tensor]) -> list[Tensor]:
        largest, *dstates = gradients
        size, bound = _row_norms(xp, dstates), growth * largest
        factor = xp.where(size > bound, bound / xp.where(size > 0, size, 1.0), 1.0)
        scaled = [xp.cast(xp.cast(d, xp.dtype(factor)) * factor, xp.dtype(d)) for d in dstates]
        return [largest, *scaled]

    return xp.alter_gradients([ledger, *states], backward)
