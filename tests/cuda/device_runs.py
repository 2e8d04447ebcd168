"""The parts of gpu_check whose tensors stay on the device: huge checks and benchmarks."""

import ctypes
import math
import time

import numpy as np

from ln_layers._spec import GRADIENT_GROWTH
from ln_layers._spec.tables import KINDS
from tests.cuda import loops
from tests.cuda.cases import ON_ONE_DEVICE
from tests.cuda.devices import EPSILON
from tests.support import abi, reference
from tests.support.abi_checks import CellTensors, Tensors
from tests.support.compare import GATES, TOLERANCE, assert_close, parameter_dtype

# A prime, so that an index that wraps at a power of two lands on different values.
PERIOD = 13
TIMED_RECURRENCES = ("stepwise", "resident", "auto")


def prepare(t, name, problem):
    """A function that calls ln_<name> on t's buffers, with everything else done beforehand."""
    library, context = t.library, abi.Runtime.from_buffer_copy(t.library.runtime)
    context.workspace_bytes = library.workspace_bytes(name, problem)
    poison = library.memory.upload(np.full(4096, 0xFF, np.uint8))
    t.workspaces.append(library.memory.xp.tile(poison, (context.workspace_bytes // 4096 + 1,)))
    context.workspace = library.memory.address(t.workspaces[-1])
    function = getattr(library.c, f"ln_{name}_v2")
    arguments = [ctypes.byref(value) for value in (problem, t.struct(name, problem), context)]

    def call():
        if function(*arguments):
            raise abi.KernelError(library.c.ln_last_error().decode())

    return call


class RepeatedNorm(Tensors):
    """A norm whose x and dy repeat every `period` outer indices. So then do y and dx, and float64
    on one period checks a tensor of any size."""

    def __init__(self, library, elements, width, inner, dtype, period=PERIOD):
        super().__init__(library, dtype, 0, 0)
        xp, wide, shape = library.memory.xp, parameter_dtype(dtype), (period, width, inner)
        self.repeats = -(-elements // math.prod(shape))
        gamma, beta = self.random("gamma", width, wide), self.random("beta", width, wide)
        self.y, backward = reference.norm(self.random("x", shape), gamma, beta, 1, EPSILON)
        self.dx, self.dgamma, self.dbeta = backward(self.random("dy", shape))
        for name in ("y", "dx"):
            self.output(name, shape)
        for name in ("x", "dy", "y", "dx"):
            self.buffers[name] = xp.tile(self.buffers[name].reshape(1, -1), (self.repeats, 1))
        outer = period * self.repeats
        self.output("stats", (2, outer, inner), wide)
        self.output("dgamma", width, wide)
        self.output("dbeta", width, wide)
        problem = abi.NormProblem(
            list(abi.DTYPES).index(dtype), False, outer, width, inner, EPSILON
        )
        self.forward = prepare(self, "norm_forward", problem)
        self.backward = prepare(self, "norm_backward", problem)

    def check(self):
        self.forward()
        self.backward()
        for name, expected in [("y", self.y), ("dx", self.dx)]:
            periods = self.buffers[name]
            first = self.library.memory.download(periods[0])
            assert_close(first, expected.reshape(-1), TOLERANCE[self.dtype], name)
            assert bool((periods == periods[0]).all()), f"{name} differs between equal rows"
        # Repeated terms round the same way each time, so this is the bound for huge sums.
        for name, expected in [("dgamma", self.dgamma), ("dbeta", self.dbeta)]:
            self.expect(name, self.repeats * expected, 1e-4)


def time_norm(library, rows, width, dtype, compiled):
    """Seconds: a copy's, and for us and each peer, (forward, forward plus backward)."""
    device = library.memory
    # The rows are rounded up to whole periods.
    t = RepeatedNorm(library, rows * width, width, 1, dtype, PERIOD if rows >= 1000 else 2)
    t.check()
    x, y, dy = (t.buffers[name].reshape(-1, width) for name in ("x", "y", "dy"))
    peers = device.norm_peers(x, t.buffers["gamma"], t.buffers["beta"], dy, compiled)
    runs = {"ours": (t.forward, lambda: (t.forward(), t.backward())), **peers}
    times = {name: [device.seconds(run) for run in pair] for name, pair in runs.items()}
    return device.seconds(lambda: device.copy(y, x)), times


class Layer(CellTensors):
    """A recurrent layer's work in one training step, or with `loop_alone`, only the loop's."""

    def __init__(self, library, kind, batch, steps, units, dtype, loop_alone=False, padded=False):
        super().__init__(library, dtype, 0, 0)
        gates, self.rows = GATES[kind] * units, steps * batch
        p = self.problem = self.set_up(
            kind, batch, units, True, False, None, EPSILON, wide_state=True
        )
        p.steps, p.time_major, p.return_sequences = steps, True, True
        p.allow_tf32 = True  # Every framework's default for its RNN.
        p.features, p.compact, p.max_gradient_growth = units, ON_ONE_DEVICE, GRADIENT_GROWTH
        # As the layers start. With more, a long sequence's gradient can outgrow float16.
        self.put("recurrent_gamma", np.full(gates, 0.1), "float32")
        for name in ("kernel", "recurrent_kernel"):
            self.put(name, self.rng.normal(size=(units, gates)) / np.sqrt(units))
            self.output("d" + name, (units, gates))
        if padded:
            self.put("mask", np.arange(steps)[:, None] < np.linspace(steps, 1, batch), "uint8")
        self.random_states("dnew_")
        self.output_states("new_")
        self.part, self.gradient = ("sequence", "dxw") if loop_alone else ("layer", "dx")
        for name in ("y", "dy", *(["saved_h", "h_in"] if loop_alone else ["x", "dx"])):
            self.each_step(name, units)
        if loop_alone:
            self.each_step("saved_c", units, parameter_dtype(dtype))
            for name in ("xw", "saved_products", "dxw", "dhu"):
                self.each_step(name, gates)
        else:
            self.each_step("saved", KINDS[kind].record_width(units, None, "16" in dtype))

    def each_step(self, name, width, dtype=None):
        """Random rows, which repeat: drawing them all would take longer than the timing."""
        self.random(name, (PERIOD, width), dtype)
        repeats = -(-self.rows // PERIOD), 1
        self.buffers[name] = self.library.memory.xp.tile(self.buffers[name], repeats)[: self.rows]

    def runs(self, recurrence):
        """Two functions: forward, and forward plus backward."""
        problem = abi.CellProblem.from_buffer_copy(self.problem)
        problem.recurrence = abi.RECURRENCES.index(recurrence)
        self.library.prepare(problem)
        forward = prepare(self, f"{self.part}_forward", problem)
        backward = prepare(self, f"{self.part}_backward", problem)
        return forward, lambda: (forward(), backward())

    def loops_run(self, forward, both):
        """The loop that each direction takes."""
        names = []
        for run in (forward, both):
            run()
            names.append(loops.judged(self.library.last_loop(), self.library.memory))
        return names

    def outcome(self, run):
        """The bytes of y and the input's gradient after `run`, which must write them."""
        arrays = [self.buffers[name] for name in ("y", self.gradient)]
        for array in arrays:
            array[...] = math.nan
        run()
        values = [self.library.memory.download(array) for array in arrays]
        assert all(np.isfinite(value).all() for value in values), "a result is not finite"
        return [value.tobytes() for value in values]


def check_graph(library, batch, steps, units):
    layer = Layer(library, "lstm", batch, steps, units, "float16")
    forward, both = layer.runs("resident")
    ran = layer.loops_run(forward, both)
    expected = layer.outcome(both)
    replay = library.memory.capture(both)
    for _ in range(2):
        assert layer.outcome(replay) == expected, "a replay differs from the direct call"
    return f"ok, {' / '.join(ran)}"


def check_crowded(library, seconds, batch, steps, units):
    """The resident loop must wait for the card, however long that takes, and then be right."""
    layer = Layer(library, "lstm", batch, steps, units, "float16")
    forward, both = layer.runs("resident")
    ran = layer.loops_run(forward, both)
    if "resident" not in ran:
        return f"skipped: it runs {ran[0]}"
    expected = layer.outcome(both)
    seconds, start = library.memory.crowd(seconds), time.monotonic()
    assert layer.outcome(both) == expected, "the result differs from that on an idle card"
    assert library.last_loop() == ran[1], f"backward ran {library.last_loop()}"
    return f"ok, {' / '.join(ran)}: {time.monotonic() - start:.1f} s beside a kernel of {seconds} s"


def time_sequence(library, kind, batch, steps, units, dtype):
    """Seconds for each value of `recurrence` and for the peer, as above, and the loops that ran."""
    device, layer = library.memory, Layer(library, kind, batch, steps, units, dtype)
    runs = {name: layer.runs(name) for name in TIMED_RECURRENCES}
    ran = {name: layer.loops_run(*pair) for name, pair in runs.items()}
    if "resident" not in ran["resident"]:
        del runs["resident"]  # It would time the stepwise loop under that name.
    for _, both in runs.values():
        layer.outcome(both)
    x, dy = (layer.buffers[name].reshape(steps, batch, units) for name in ("x", "dy"))
    peer_name, runs[peer_name] = device.rnn_peer(kind, x, layer.buffers["kernel"], dy)
    return {name: [device.seconds(run) for run in pair] for name, pair in runs.items()}, ran


def time_loop(library, kind, batch, steps, units, dtype):
    """Microseconds a step in the resident loop, with no mask and with right padding."""
    row = {}
    for name, padded in [("no mask", False), ("padded", True)]:
        layer = Layer(library, kind, batch, steps, units, dtype, loop_alone=True, padded=padded)
        pair = layer.runs("resident")
        if (ran := layer.loops_run(*pair)) != ["resident"] * 2:
            return f"skipped: it runs {' / '.join(ran)}"
        layer.outcome(pair[1])
        row[name] = [1e6 * library.memory.seconds(run) / steps for run in pair]
    return row


def trials(library):
    library.c.ln_recurrence_report.restype = ctypes.c_char_p
    return library.c.ln_recurrence_report().decode().splitlines()
