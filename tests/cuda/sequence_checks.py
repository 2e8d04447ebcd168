"""Sequences with inputs that check_sequence's random ones never are."""

import numpy as np

from tests.support import abi, reference
from tests.support.abi_checks import CellTensors
from tests.support.compare import GATES, TOLERANCE, assert_close


class Sequence(CellTensors):
    """Its `values` may be changed before `run`."""

    def __init__(self, library, kind, batch, steps, units, dtype, epsilon=1e-3):
        super().__init__(library, dtype, 0, 0)
        options = True, False, None, epsilon
        self.problem = self.set_up(kind, batch, units, *options, wide_state=True)
        self.problem.steps, self.problem.return_sequences = steps, True
        self.kind, gates = kind, GATES[kind] * units
        self.values = {
            "xw": self.rng.normal(size=(batch, steps, gates)),
            "recurrent_kernel": self.rng.normal(size=(units, gates)) / np.sqrt(units),
            "dy": self.rng.normal(size=(batch, steps, units)),
        }

    def run(self, recurrence):
        """Fills `results`. Returns float64's y and gradients."""
        self.problem.recurrence = abi.RECURRENCES.index(recurrence)
        xw, kernel, dy = (self.put(name, value) for name, value in self.values.items())
        for name, value in self.params.items():
            self.put(name, value, value.dtype.name)
        zeros = [
            self.put("dnew_" + n, np.zeros(self.shapes[n]), self.dtypes[n]) for n in self.names
        ]
        self.output_states("new_")
        for name in ("y", "h_in"):
            self.output(name, dy.shape)
        for name in self.names:
            self.output("saved_" + name, dy.shape, self.dtypes[name])
        for name in ("saved_products", "dxw", "dhu"):
            self.output(name, xw.shape)
        self.call("sequence_forward", self.problem)
        self.call("sequence_backward", self.problem)
        for name in ("y", "dxw", "dbias"):
            self.results[name] = self.library.memory.download(self.buffers[name])
        options = {"epsilon": self.problem.epsilon, "normalize_carry": False}
        y, _, backward = reference.sequence(
            self.kind, xw, kernel, self.states, self.params, **options
        )
        return y, backward(dy, zeros)


def check_slow_state(library, kind, dtype, steps, recurrence="stepwise"):
    """Units that change by a thousandth in a step would stall if their state were rounded."""
    t = Sequence(library, kind, 1, steps, 32, dtype)
    t.values["xw"] = np.repeat(t.values["xw"][:, :1], steps, 1)
    t.values["dy"][:, :-1] = 0
    t.params["recurrent_gamma"] *= 0.2
    bias = t.params["bias"].reshape(-1, 32)
    bias[:2] += [[-7], [7]] if kind == "lstm" else [[7], [0]]
    y, gradients = t.run(recurrence)
    pairs = [(t.results["y"][:, -1], y[:, -1]), (t.results["dbias"], gradients["params"]["bias"])]
    for (actual, expected), bound in zip(pairs, (0.01, 0.02), strict=True):
        assert np.linalg.norm(actual - expected) < bound * np.linalg.norm(expected)
    return t.results


def check_scaled_weights(library, kind, dtype, scale, allow_tf32=False, recurrence="stepwise"):
    """The resident product is in float16, whose range these weights and products lie outside."""
    t = Sequence(library, kind, 3, 3, 40, dtype, epsilon=0)
    t.problem.allow_tf32 = allow_tf32
    t.values["recurrent_kernel"] *= scale * 2.0 ** t.rng.integers(-8, 1, 40)[:, None]
    y, gradients = t.run(recurrence)
    tolerance = 5 * TOLERANCE["float16" if allow_tf32 else dtype]
    assert_close(t.results["y"], y, tolerance, "y")
    assert_close(t.results["dxw"], gradients["xw"], tolerance, "dxw")
    return t.results


def check_one_nan(library, kind, batch, units, recurrence="stepwise"):
    """It fills its own row from that step on, and reaches no other."""
    t = Sequence(library, kind, batch, 3, units, "float32")
    t.values["xw"][1, 1, 0] = np.nan
    y, gradients = t.run(recurrence)
    for actual, expected in [(t.results["y"], y), (t.results["dxw"], gradients["xw"])]:
        np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
        assert_close(np.delete(actual, 1, 0), np.delete(expected, 1, 0), 5 * TOLERANCE["float32"])
    return t.results
