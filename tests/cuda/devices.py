"""Where gpu_check runs: a GPU through PyTorch, or the emulator with NumPy standing in for it.

A device is the `memory` of an abi.Library. It also has `xp`, an array module, and peers to time.
A peer is a pair of functions: forward, and forward plus backward.
"""

import statistics
import time

import numpy as np

from tests.cuda import crowding
from tests.support import abi, reference
from tests.support.compare import random_params

EPSILON = 1e-3
# As much as an emulated run may use.
HOST_BYTES = 2**30


def wall_seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


class NumpyDevice(abi.HostMemory):
    name, xp, stream = "the emulator", np, None
    seconds = staticmethod(wall_seconds)

    def __init__(self, architecture="80"):
        self.architecture, self.versions = architecture, {"NumPy": np.__version__}

    def crowd(self, seconds):
        """The emulator has a setting for this."""
        return 0

    def capture(self, function):
        return function

    def free_bytes(self):
        return HOST_BYTES

    def copy(self, to, source):
        to[...] = source

    def norm_peers(self, x, gamma, beta, dy, compiled):
        def forward():
            return reference.norm(x, gamma, beta, epsilon=EPSILON)

        return {"NumPy": (forward, lambda: forward()[1](dy))}

    def rnn_peer(self, kind, x, kernel, dy):
        states = [np.zeros(dy.shape[1:])] * (2 if kind == "lstm" else 1)
        params = random_params(np.random.default_rng(0), kind, len(kernel))

        def forward():
            return reference.sequence(kind, (x @ kernel).swapaxes(0, 1), kernel, states, params)

        return "NumPy", (forward, lambda: forward()[2](dy.swapaxes(0, 1), states))


class TorchDevice:
    """With "cpu" for `where`, it serves the emulator, which tests all but the GPU's own lines.

    PyTorch's precision switches stay at their defaults, which are what a user gets.
    """

    def __init__(self, where="cuda"):
        import torch

        self.xp, self.where = torch, where
        self.name, self.stream, self.architecture = where, None, "80"
        self.versions = {"PyTorch": torch.__version__}
        if where == "cuda":
            if not torch.cuda.is_available():
                raise SystemExit("gpu_check needs a GPU, and PyTorch sees none.")
            self.name = torch.cuda.get_device_name()
            self.architecture = "{}{}".format(*torch.cuda.get_device_capability())
            self.versions |= {"CUDA": torch.version.cuda, "cuDNN": torch.backends.cudnn.version()}
            # Not the default stream, so that work sent there by mistake is out of order.
            torch.cuda.set_stream(torch.cuda.Stream())
            self.stream = torch.cuda.current_stream().cuda_stream

    def upload(self, array, offset=0):
        torch, flat = self.xp, np.array(array).reshape(-1)
        if flat.dtype == abi.DTYPES["bfloat16"]:
            source = torch.from_numpy(flat.view(np.int16)).view(torch.bfloat16)
        else:
            source = torch.from_numpy(flat)
        buffer = torch.empty(flat.size + offset, dtype=source.dtype, device=self.where)[offset:]
        return buffer.copy_(source).reshape(array.shape)

    def address(self, buffer):
        return buffer.data_ptr()

    def download(self, buffer):
        if buffer.dtype == self.xp.bfloat16:
            return self.download(buffer.view(self.xp.int16)).view(abi.DTYPES["bfloat16"])
        return buffer.cpu().numpy().copy()

    def copy(self, to, source):
        to.copy_(source)

    def capture(self, function):
        """A function that replays a CUDA graph of this one."""
        if self.where != "cuda":
            return function
        graph = self.xp.cuda.CUDAGraph()
        with self.xp.cuda.graph(graph, stream=self.xp.cuda.current_stream()):
            function()
        return graph.replay

    def crowd(self, seconds):
        """Starts a kernel on another stream that fills the card. Returns how long it will run."""
        if self.where != "cuda":
            return 0
        self.xp.cuda.synchronize()
        return crowding.crowd(self.xp.cuda.Stream().cuda_stream, seconds)

    def free_bytes(self):
        if self.where != "cuda":
            return HOST_BYTES
        self.xp.cuda.empty_cache()
        return self.xp.cuda.mem_get_info()[0]

    def seconds(self, function, calls=10):
        """The median of five batches of calls, after one to warm up."""
        if self.where != "cuda":
            return wall_seconds(function)
        times = []
        for _ in range(6):
            start, end = (self.xp.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            for _ in range(calls):
                function()
            end.record()
            end.synchronize()
            times.append(start.elapsed_time(end) / 1e3 / calls)
        return statistics.median(times[1:])

    def _peer(self, forward, inputs, dy):
        return forward, lambda: self.xp.autograd.grad(forward(), inputs, dy)

    def norm_peers(self, x, gamma, beta, dy, compiled):
        torch = self.xp
        inputs = [value.detach().to(x.dtype).requires_grad_() for value in (x, gamma, beta)]

        def layer_norm(x, gamma, beta):
            return torch.nn.functional.layer_norm(x, gamma.shape, gamma, beta, EPSILON)

        peers = {"PyTorch": self._peer(lambda: layer_norm(*inputs), inputs, dy)}
        # Before sm_80 it would leave bfloat16 uncompiled.
        if compiled and (x.dtype != torch.bfloat16 or int(self.architecture) >= 80):
            # Past a few shapes, an unreset torch.compile would quietly run eagerly.
            torch.compiler.reset()
            fused = torch.compile(layer_norm, dynamic=False)
            peers["torch.compile"] = self._peer(lambda: fused(*inputs), inputs, dy)
        return peers

    def rnn_peer(self, kind, x, kernel, dy):
        units, x = len(kernel), x.detach().requires_grad_()
        layer = getattr(self.xp.nn, kind.upper())(units, units).to(self.where, x.dtype)
        layer.flatten_parameters()
        name = "cuDNN" if self.where == "cuda" else "PyTorch"
        return name, self._peer(lambda: layer(x)[0], [x, *layer.parameters()], dy)
