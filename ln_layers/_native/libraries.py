"""Opens the kernel libraries and the prebuilt adapters. No device is initialised."""

import ctypes
import dataclasses
import functools
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ln_layers._native import abi

_SUFFIXES = {"linux": ".so", "win32": ".dll", "darwin": ".dylib"}
_REINSTALL = "reinstall ln-layers with pip's --no-cache-dir"
_REBUILD = f"To build it, {_REINSTALL}, and -v to see the build"


class UnavailableError(RuntimeError):
    """Native code cannot be used. The message gives the cause and the cure."""


@functools.cache
def library_folder() -> Path:
    """Where the install put the kernel libraries.

    Python run from an unbuilt checkout imports that, even after `pip install .`. The kernels then
    come from the installed copy.
    """
    own = Path(__file__).parent / "lib"
    installed = (Path(entry, "ln_layers", "_native", "lib") for entry in sys.path)
    return next((folder for folder in (own, *installed) if folder.is_dir()), own).resolve()


def library_file(name: str) -> Path:
    """That of a device ("cpu", "cuda") or of a framework's adapter ("jax", "tensorflow")."""
    return library_folder() / f"libln_layers_{name}{_SUFFIXES[sys.platform]}"


def setting(name: str, *choices: str) -> str:
    value = os.environ.get(name) or choices[0]
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}")
    return value


@dataclasses.dataclass
class Libraries:
    """What was opened. Each `*obstacle` is None if that library is there, and says why if not."""

    mode: str
    recurrence: str
    cpu: Any = None
    obstacle: str | None = None
    instruction_set: str | None = None
    cuda: Any = None
    cuda_obstacle: str | None = "the native kernels are not in use"
    cuda_architectures: str | None = None
    _told: dict[str, object] = dataclasses.field(default_factory=dict)

    def is_news(self, obstacle: str) -> bool:
        """True once for each obstacle, whatever the threads do."""
        return self._told.setdefault(obstacle, mine := object()) is mine

    def check_products(self, dtype: str) -> None:
        """Warns once if the CPU library has given up some of the processor's instructions."""
        problem = getattr(self.cpu, f"ln_{dtype}_problem")().decode()
        if problem and self.is_news(problem):
            warnings.warn(
                f"ln-layers is using slower instructions for its {dtype} products: {problem}.",
                RuntimeWarning,
                stacklevel=2,
            )

    def fall_back(self, framework: str, what: str, obstacle: str) -> None:
        """Warns once, or under `require` raises."""
        if self.mode == "require":
            message = f"LN_LAYERS_KERNELS is 'require', but {what} cannot run: {obstacle}."
            raise RuntimeError(message) from None
        if self.mode == "auto" and self.is_news(obstacle):
            warnings.warn(
                f"ln-layers is using slower standard {framework} ops in place of {what}: "
                f"{obstacle}.",
                RuntimeWarning,
                stacklevel=2,
            )


def _load(name: str, cure: str, declare: Callable[[ctypes.CDLL], Any]) -> Any:
    path = library_file(name)
    if not path.is_file():
        note = path.with_suffix(".txt")  # The install leaves the cause and the cure there.
        why = note.read_text("utf-8") if note.is_file() else f"it has not been built. {cure}"
        raise UnavailableError(f"{path.name} is missing because {why.strip()}")
    try:
        return declare(ctypes.CDLL(str(path)))
    except (OSError, AttributeError) as error:
        raise UnavailableError(f"{path.name} does not load here ({error}). {cure}") from error


def connect(adapter: ctypes.CDLL) -> ctypes.CDLL:
    """Tells an adapter where the kernel libraries are."""
    adapter.ln_adapter_use_library(0, os.fsencode(library_file("cpu")), None)
    if libraries.cuda_obstacle:
        adapter.ln_adapter_use_library(1, None, libraries.cuda_obstacle.encode())
    else:
        adapter.ln_adapter_use_library(1, os.fsencode(library_file("cuda")), None)
    return adapter


def open_adapter(framework: str) -> ctypes.CDLL:
    return _load(framework, _REBUILD, connect)


def _open(device: str, cure: str) -> tuple[Any, str]:
    """The library, and what it says it runs on."""
    library = _load(device, cure, abi.declared)
    if not (target := library.ln_target()):
        raise ValueError(library.ln_last_error().decode())
    return library, target.decode()


def _open_into(found: Libraries) -> None:
    if found.mode == "off":
        raise UnavailableError("LN_LAYERS_KERNELS is 'off'")
    if sys.platform not in _SUFFIXES:
        raise UnavailableError(
            f"they are built for Linux, Windows and macOS, and this is {sys.platform}. Set "
            "LN_LAYERS_KERNELS=off to silence this"
        )
    found.cpu, found.instruction_set = _open("cpu", _REBUILD)
    for text in "bfloat16_problem", "int8_problem", "int8_instructions":
        getattr(found.cpu, f"ln_{text}").restype = ctypes.c_char_p
    try:
        cure = f"Put nvcc 12 or 13 on PATH, then {_REINSTALL}"
        found.cuda, found.cuda_architectures = _open("cuda", cure)
        found.cuda_obstacle = None
    except UnavailableError as error:
        found.cuda_obstacle = str(error)


def _open_both() -> Libraries:
    found = Libraries(
        setting("LN_LAYERS_KERNELS", "auto", "require", "off"),
        setting("LN_LAYERS_RECURRENCE", "auto", "resident", "stepwise"),
    )
    try:
        _open_into(found)
    except UnavailableError as error:
        found.obstacle = str(error)
    return found


libraries = _open_both()
