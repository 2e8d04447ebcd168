"""Times contenders against one another, each library setting in a process of its own.

The processes take turns, so that a slow spell of the machine falls on all alike.
"""

import ctypes
import dataclasses
import functools
import gc
import importlib
import importlib.util
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
THREADS = int(os.environ.get("NPROC") or _CORES or 1)  # JAX sizes its pool by that variable.
ROUND_SECONDS = 1  # A case whose rounds are shorter gets more of them.
CALM = 0.02  # The share of a turn's processor time that a virtual machine's host may take.

Turn = tuple[float, list[float]]  # That share, and the seconds of each call.

# Each process: the module under benchmarks.contenders, the package it needs, its environment.
PROCESSES: dict[str, tuple[str, str, dict[str, str]]] = {
    "ln-layers": ("tensorflow", "ln_layers", {"LN_LAYERS_KERNELS": "require"}),
    "ln-layers-one-thread": (
        "tensorflow",
        "ln_layers",
        {"LN_LAYERS_KERNELS": "require", "TF_NUM_INTRAOP_THREADS": "1"},
    ),
    "standard-ops": ("tensorflow", "ln_layers", {"LN_LAYERS_KERNELS": "off"}),
    "stepping": ("stepping", "ln_layers", {"LN_LAYERS_KERNELS": "require"}),
    "exported": ("exported", "onnxruntime", {}),
    "keras": ("tensorflow", "keras", {}),
    "keras-xla": ("tensorflow", "keras", {}),
    **{
        f"keras-{name}": (
            "any_backend",
            name,
            {"KERAS_BACKEND": name, "LN_LAYERS_KERNELS": "require"},
        )
        for name in ("jax", "torch")
    },
    "torch": ("pytorch", "torch", {}),
    "torch-thp": ("pytorch", "torch", {"THP_MEM_ALLOC_ENABLE": "1"}),
    "torch-modules": ("torch_modules", "torch", {"LN_LAYERS_KERNELS": "require"}),
    "int8": ("int8", "onnxruntime", {"LN_LAYERS_KERNELS": "require"}),
    "peak": ("peak", "numpy", {}),
}


@dataclasses.dataclass(frozen=True)
class Contender:
    """`function(**options, **case)` returns a callable, which returns a list of results."""

    process: str
    function: str
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    agrees: str | None = "all"  # Contenders with the same value must give the same results.

    @property
    def installed(self) -> bool:
        return importlib.util.find_spec(PROCESSES[self.process][1]) is not None


_runs: dict[str, Callable[[], list]] = {}  # In a worker process.


def _start(process: str) -> None:
    quiet = {"TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""}
    threads = dict.fromkeys(("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"), str(THREADS))
    os.environ.update({**quiet, **threads, **PROCESSES[process][2]})


def _prepare(name: str, contender: Contender, case: dict[str, Any]) -> list[np.ndarray]:
    """Builds the contender, runs it once, and returns a sample of each result."""
    module = importlib.import_module(f"benchmarks.contenders.{PROCESSES[contender.process][0]}")
    _runs[name] = getattr(module, contender.function)(**{**case, **contender.options})
    results = (np.asarray(result).reshape(-1) for result in _runs[name]())
    return [flat[:: flat.size // 997 + 1].astype(np.float64) for flat in results]


def _evaluate(module: str, function: str, case: dict[str, Any]) -> Any:
    return getattr(importlib.import_module(f"benchmarks.contenders.{module}"), function)(**case)


def _stolen_seconds() -> float:
    stat = Path("/proc/stat")  # Linux's, which Wine sees too. It counts hundredths.
    return int(stat.read_text().split()[8]) / 100 if stat.exists() else 0.0


def _take_turn(name: str) -> Turn:
    """The first call of a turn finds cold caches, so a turn has three unless they are slow."""
    times: list[float] = []
    stolen = _stolen_seconds()
    while sum(times) < (1.0 if len(times) < 3 else 0.15):
        start = time.perf_counter()
        _runs[name]()
        times.append(time.perf_counter() - start)
    return (_stolen_seconds() - stolen) / (THREADS * sum(times)), times


def _alternate(names: list[str]) -> dict[str, Turn]:
    """One call of each in turn, for half a second or three rounds."""
    times: dict[str, list[float]] = {name: [] for name in names}
    stolen, began = _stolen_seconds(), time.perf_counter()
    while len(times[names[0]]) < 3 or time.perf_counter() - began < 0.5:
        for name in names:
            start = time.perf_counter()
            _runs[name]()
            times[name].append(time.perf_counter() - start)
    share = (_stolen_seconds() - stolen) / (THREADS * (time.perf_counter() - began))
    return {name: (share, taken) for name, taken in times.items()}


def calm_median(turns: list[Turn]) -> float:
    """Of the calls in the turns that the host left alone, or failing that in the calmest."""
    limit = max(CALM, min(stolen for stolen, _ in turns))
    return statistics.median(t for stolen, times in turns if stolen <= limit for t in times)


def fastest_call(turns: list[Turn]) -> float:
    return min(min(times) for _, times in turns)


def _process_bytes(file: str, field: str) -> int:
    lines = Path("/proc/self", file).read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def _resident() -> int:
    """Memory in use. Pages kept only for reuse do not count, so reusing them shows in a peak."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return _process_bytes("smaps_rollup", "Rss") - _process_bytes("smaps_rollup", "LazyFree")


def _memory(name: str) -> dict[str, int]:
    before = _resident()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    results = _runs[name]()
    peak = _process_bytes("status", "VmHWM") - before
    return {"peak": peak, "results": sum(np.asarray(result).nbytes for result in results)}


def _forget() -> None:
    _runs.clear()
    gc.collect()


class Harness:
    def __init__(
        self,
        rounds: int,
        fastest: bool = False,
        corpus: Path | None = None,
        beijing: Path | None = None,
    ) -> None:
        self.rounds, self.corpus, self.beijing = rounds, corpus, beijing
        self._summary = fastest_call if fastest else calm_median
        self._pools: dict[str, ProcessPoolExecutor] = {}

    def _call(self, process: str, function: Callable, *arguments: Any) -> Any:
        if process not in self._pools:
            context = multiprocessing.get_context("spawn")
            self._pools[process] = ProcessPoolExecutor(1, context, _start, (process,))
        return self._pools[process].submit(function, *arguments).result()

    def close(self) -> None:
        while self._pools:
            self._pools.popitem()[1].shutdown()

    def time(self, contenders: dict[str, Contender], /, **case: Any) -> dict[str, float]:
        """The milliseconds of each installed contender, once their results agree.

        With `alternate=True`, they share a process, and a turn is a single call. `seconds` is the
        least time to spend on the turns.
        """
        alternate = case.pop("alternate", False)
        seconds = case.pop("seconds", self.rounds * ROUND_SECONDS)
        present = {name: c for name, c in contenders.items() if c.installed}
        references: dict[str, tuple[str, list[np.ndarray]]] = {}
        for name, contender in present.items():
            samples = self._call(contender.process, _prepare, name, contender, case)
            if contender.agrees:
                first = references.setdefault(contender.agrees, (name, samples))
                _check_agreement(first, (name, samples), case)
        turns: dict[str, list[Turn]] = {name: [] for name in present}
        rounds, start = 0, time.perf_counter()
        while rounds < self.rounds or time.perf_counter() - start < seconds:
            rounds += 1
            if alternate and present:
                (process,) = {contender.process for contender in present.values()}
                for name, turn in self._call(process, _alternate, list(present)).items():
                    turns[name].append(turn)
                continue
            for name, contender in present.items():
                # The last contender's threads stop spinning. Intel's OpenMP takes 0.2 s to.
                time.sleep(0.25 if os.name == "nt" else 0.03)
                turns[name].append(self._call(contender.process, _take_turn, name))
        for process in {contender.process for contender in present.values()}:
            self._call(process, _forget)
        return {name: 1e3 * self._summary(taken) for name, taken in turns.items()}

    def ask(self, process: str, function: str, **case: Any) -> Any:
        """What a contender's function returns in that process, untimed."""
        return self._call(process, _evaluate, PROCESSES[process][0], function, case)

    def each(self, module: str, function: str, cases: list[dict[str, Any]]) -> list:
        """What a contender's function returns for each case. They run side by side, untimed."""
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(THREADS, context, _start, ("ln-layers-one-thread",)) as pool:
            return list(pool.map(functools.partial(_evaluate, module, function), cases))

    def memory(self, contender: Contender, **case: Any) -> dict[str, int]:
        """In bytes: one call's peak above its inputs, and its results."""
        self.close()  # A fresh process, because pages left from an earlier case would count.
        self._call(contender.process, _prepare, "memory", contender, case)
        measured = self._call(contender.process, _memory, "memory")
        self.close()
        return dict(measured)


def _check_agreement(first: tuple[str, list], second: tuple[str, list], case: dict) -> None:
    for index, (a, b) in enumerate(zip(first[1], second[1], strict=True)):
        error = np.abs(a - b).max() / np.abs(a).max()
        # Loose enough for 16-bit results, and for peers that sum 1e5 rows in float32.
        if not error < 2e-2:
            raise SystemExit(
                f"{second[0]} and {first[0]} differ by {error:.1e} in result {index} of {case}"
            )
