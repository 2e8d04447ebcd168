"""The parts of gpu_check whose tensors stay on the device: huge checks and benchmarks."""

import ctypes
import math

import numpy as np

from tests.cuda.devices import EPSILON
from tests.support import abi, reference
from tests.support.abi_checks import CellTensors, Tensors
from tests.support.compare import GATES, TOLERANCE, assert_close, parameter_dtype

# A prime, so that an index that wraps at a power of two lands on different values.
PERIOD = 13


def prepare(t, name, problem):
    """A function that calls ln_<name> on t's buffers, with everything else done beforehand."""
    library, context = t.library, abi.Runtime.from_buffer_copy(t.library.runtime)
    context.workspace_bytes = library.workspace_bytes(name, problem)
    t.workspaces.append(library.memory.upload(np.full(context.workspace_bytes, 0xFF, np.uint8)))
    context.workspace = library.memory.address(t.workspaces[-1])
    function = getattr(library.c, f"ln_{name}_v2")
    arguments = [ctypes.byref(value) for value in (problem, t.struct(name), context)]

    def call():
        if function(*arguments):
            raise abi.KernelError(library.c.ln_last_error().decode())

    return call


class RepeatedNorm(Tensors):
    """A norm whose x and dy repeat every PERIOD outer indices. So then do y and dx, and float64
    on one period checks a tensor of any size."""

    def __init__(self, library, elements, width, inner, dtype):
        super().__init__(library, dtype, 0, 0)
        xp, wide, shape = library.memory.xp, parameter_dtype(dtype), (PERIOD, width, inner)
        self.repeats = elements // math.prod(shape) + 1
        gamma, beta = self.random("gamma", width, wide), self.random("beta", width, wide)
        self.y, backward = reference.norm(self.random("x", shape), gamma, beta, 1, EPSILON)
        self.dx, self.dgamma, self.dbeta = backward(self.random("dy", shape))
        for name in ("y", "dx"):
            self.output(name, shape)
        for name in ("x", "dy", "y", "dx"):
            self.buffers[name] = xp.tile(self.buffers[name].reshape(1, -1), (self.repeats, 1))
        outer = PERIOD * self.repeats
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


def time_norm(library, tensor_bytes, width, dtype, compiled):
    """Seconds: a copy's, and for us and each peer, (forward, forward plus backward)."""
    device = library.memory
    elements = tensor_bytes // np.dtype(abi.DTYPES[dtype]).itemsize
    t = RepeatedNorm(library, elements, width, 1, dtype)
    t.check()
    x, y, dy = (t.buffers[name].reshape(-1, width) for name in ("x", "y", "dy"))
    peers = device.norm_peers(x, t.buffers["gamma"], t.buffers["beta"], dy, compiled)
    runs = {"ours": (t.forward, lambda: (t.forward(), t.backward())), **peers}
    times = {name: [device.seconds(run) for run in pair] for name, pair in runs.items()}
    return device.seconds(lambda: device.copy(y, x)), times


def time_sequence(library, kind, batch, steps, units, dtype):
    """Seconds for us and the peer, as above. Both include the products outside the loop."""
    device, gates, rows = library.memory, GATES[kind] * units, steps * batch
    t = CellTensors(library, dtype, 0, 0)
    problem = t.set_up(kind, batch, units, True, True, None, EPSILON)
    problem.steps, problem.time_major, problem.return_sequences = steps, True, True
    for name in ("kernel", "recurrent_kernel"):
        t.put(name, t.rng.normal(size=(units, gates)) / np.sqrt(units))
    for name in ("x", "dy"):
        t.random(name, (rows, units))
    t.random_states("dnew_")
    t.output_states("new_")
    for name in ("y", "saved_h", "saved_c", "h_in"):
        t.output(name, (rows, units))
    for name in ("xw", "saved_products", "dxw", "dhu"):
        t.output(name, (rows, gates))
    loop = prepare(t, "sequence_forward", problem)
    loop_back = prepare(t, "sequence_backward", problem)
    b = t.buffers

    def forward():
        device.xp.matmul(b["x"], b["kernel"], out=b["xw"])
        loop()

    def both():
        forward()
        loop_back()
        return b["dxw"] @ b["kernel"].T, b["x"].T @ b["dxw"], b["h_in"].T @ b["dhu"]

    both()
    for name in ("y", "dxw"):
        assert np.isfinite(device.download(b[name])).all(), f"{name} is not finite"
    x, dy = (b[name].reshape(steps, batch, units) for name in ("x", "dy"))
    peer_name, peer = device.rnn_peer(kind, x, b["kernel"], dy)
    runs = {"ours": (forward, both), peer_name: peer}
    return {name: [device.seconds(run) for run in pair] for name, pair in runs.items()}
