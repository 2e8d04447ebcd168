"""`max_gradient_growth`, as identities that change the gradients which pass through them.

A loop carries a `ledger`, [batch, 1], whose value means nothing. Its gradient, going back in time,
is the largest norm that has entered each row so far.
"""

import math
from typing import NamedTuple

from ln_layers._spec.backend import Ops
from ln_layers._spec.types import Tensor


def _row_norms(xp: Ops, parts: list[Tensor]) -> Tensor:
    """Without overflow or underflow, so that the scale of the loss does not matter."""
    values = xp.stop_gradient(xp.concat(parts, 1))
    largest = xp.amax(abs(values), (1,))
    units = values / xp.where(largest > 0, largest, 1.0)
    return largest * xp.sum(units * units, 1)[:, None] ** 0.5


class Guard(NamedTuple):
    xp: Ops
    growth: float
    optional: bool  # Other derivatives than the first in reverse mode are then the plain ones.

    def admit(self, ledger: Tensor, tensors: list[Tensor]) -> list[Tensor]:
        """The ledger and the tensors, whose gradient counts as entering from outside."""
        xp = self.xp

        def backward(gradients: list[Tensor], _: Tensor) -> list[Tensor]:
            largest, *entering = gradients
            return [xp.stop_gradient(xp.maximum(largest, _row_norms(xp, entering))), *entering]

        return xp.alter_gradients([ledger, *tensors], backward, not self.optional)

    def limit(self, ledger: Tensor, states: list[Tensor]) -> list[Tensor]:
        """The ledger and the states, whose gradient is held within the bound."""
        xp, growth = self.xp, self.growth

        def backward(gradients: list[Tensor], _: Tensor) -> list[Tensor]:
            largest, *dstates = gradients
            size, bound = _row_norms(xp, dstates), growth * xp.stop_gradient(largest)
            factor = xp.where(size > bound, bound / xp.where(size > 0, size, 1.0), 1.0)
            return [largest, *(d * factor for d in dstates)]

        return xp.alter_gradients([ledger, *states], backward, not self.optional)

    def first_pass_only(self, ledger: Tensor, results: list[Tensor]) -> list[Tensor]:
        """The loop's results, such that differentiating their gradient lifts the bound.

        A second derivative goes back through the loop again, with gradients that enter inside the
        steps, where the ledger misses them. So the first gradient is made to depend on the ledger,
        in a way that gives the ledger an infinite gradient.
        """
        xp = self.xp

        def unbounded(gradients: list[Tensor], _: Tensor) -> list[Tensor]:
            return [gradients[0] + math.inf, *gradients[1:]]

        def backward(gradients: list[Tensor], ledger: Tensor) -> list[Tensor]:
            tied = xp.alter_gradients([ledger, *gradients[1:]], unbounded, False)
            return [gradients[0], *tied[1:]]

        if not self.optional:
            return results
        return xp.alter_gradients([ledger, *results], backward, False)[1:]
