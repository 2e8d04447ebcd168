"""Compiles a C++ adapter against the framework that is running, and caches it. Only for Linux.

A framework's C++ ABI changes between builds, so a binary is only ever loaded into the build that
its name was derived from.
"""

import contextlib
import ctypes
import dataclasses
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ln_layers._native.libraries import UnavailableError, library_folder

# All that an adapter may include, in ops/ and cells/.
_SOURCES = (
    *("ln_*.h", "fields.h", "kinds*.h", "huge_pages.h", "wait.h"),
    *("adapter/*", "xla/*.h", "tensorflow/adapter*"),
)


@dataclasses.dataclass(frozen=True)
class Adapter:
    """A shared library that depends on a framework."""

    name: str  # the start of its file's name
    build: str  # whatever tells this build of the framework from another
    source: str
    flags: tuple[str, ...]
    links: tuple[str, ...]  # the sonames of libraries that the framework has loaded
    # For messages.
    framework: str
    purpose: str


def _source_root() -> Path:
    packaged = library_folder() / "src"
    return packaged if packaged.is_dir() else library_folder().parents[2]


def cache_folder() -> Path:
    if chosen := os.environ.get("LN_LAYERS_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ln-layers")


@functools.cache
def file_name(adapter: Adapter) -> str:
    digest = hashlib.sha256(f"{adapter.build} {platform.machine()}".encode())
    for pattern in _SOURCES:
        for folder in ("ops", "cells"):
            for source in sorted((_source_root() / folder).glob(pattern)):
                digest.update(source.read_bytes())
    return f"{adapter.name}-{digest.hexdigest()[:16]}.so"


def _seal(path: Path) -> None:
    """Appends a checksum, which the dynamic loader ignores. A truncated library would crash it."""
    with path.open("r+b") as file:
        file.write(hashlib.sha256(file.read()).digest())
        file.flush()
        os.fsync(file.fileno())


def _is_intact(path: Path) -> bool:
    try:
        content = path.read_bytes()
    except OSError:
        return False
    return hashlib.sha256(content[:-32]).digest() == content[-32:]


def find(adapter: Adapter) -> Path | None:
    """The adapter as bundled in a wheel, or as compiled earlier."""
    # Packaging tools may strip a bundled file, so only the cache's checksums hold.
    if (bundled := library_folder() / file_name(adapter)).is_file():
        return bundled
    cached = cache_folder() / file_name(adapter)
    return cached if _is_intact(cached) else None


def _compiler() -> list[str]:
    given = os.environ.get("CXX", "").strip()
    with contextlib.suppress(ValueError):  # An unclosed quote.
        for command in [shlex.split(given)] if given else [["c++"], ["g++"], ["clang++"]]:
            if shutil.which(command[0]):
                return command
    cause = f"CXX is {given!r}, which was not found" if given else "no C++ compiler was found"
    raise UnavailableError(f"{cause}. Install g++, or set CXX to a C++17 compiler")


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    import fcntl  # Absent on Windows, which never gets this far.

    # The kernel drops the lock when its holder dies, so an interrupted build blocks nobody.
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _run(command: list[str], source: str, output: Path) -> str | None:
    """Compiles `source` into a shared library. Returns the compiler's messages if it failed."""
    command = [*command, "-shared", "-x", "c++", "-", "-o", str(output)]
    try:
        done = subprocess.run(
            command, input=source, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        return f"{shlex.join(command)}\n{error}"
    failed = done.returncode or not output.is_file()
    return f"{shlex.join(command)}\n{done.stderr}" if failed else None


def _compile(adapter: Adapter, compiler: list[str], output: Path) -> str | None:
    """Returns the compiler's messages if it failed."""
    # GNU ld takes ten seconds or more to read TensorFlow's libraries. Empty ones of the same names
    # record the same dependencies, and the symbols are then all resolved at load.
    stubs = [output.with_name(name) for name in adapter.links]
    for stub in stubs:
        if messages := _run([*compiler, f"-Wl,-soname,{stub.name}"], "", stub):
            return messages
    command = [
        *compiler,
        # NDEBUG changes the layout of TensorFlow's classes, and its releases are built with it.
        *("-O1", "-DNDEBUG", "-w", "-fPIC", "-fvisibility=hidden", "-s", "-pthread"),
        f"-I{_source_root()}",
        *adapter.flags,
        *("-Wl,-z,now", "-Wl,--no-as-needed", *map(str, stubs), "-ldl"),
    ]
    return _run(command, f"#include <{adapter.source}>\n", output)


def build(adapter: Adapter) -> Path:
    """Compiles the adapter into the cache, unless another process gets there first."""
    compiler, folder = _compiler(), cache_folder()
    target = folder / file_name(adapter)
    log = target.with_suffix(".log")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(target.with_suffix(".lock")):
            if _is_intact(target):
                return target
            print(
                f"ln-layers: compiling its {adapter.purpose} adapter for {adapter.framework} into "
                f"{folder}. This happens once, and takes up to half a minute.",
                file=sys.stderr,
                flush=True,
            )
            for leftover in folder.glob(f"{target.stem}.tmp*"):
                shutil.rmtree(leftover, ignore_errors=True)
            with tempfile.TemporaryDirectory(prefix=f"{target.stem}.tmp", dir=folder) as scratch:
                output = Path(scratch, target.name)
                if messages := _compile(adapter, compiler, output):
                    log.write_text(messages)
                    raise UnavailableError(
                        f"{compiler[0]} could not compile the adapter for {adapter.framework} "
                        f"(its messages are in {log}). Set CXX to a C++17 compiler, or upgrade "
                        "ln-layers"
                    )
                _seal(output)
                output.replace(target)
            log.unlink(missing_ok=True)
    except OSError as error:
        raise UnavailableError(
            f"the cache {folder} cannot be written ({error.strerror}). Set LN_LAYERS_CACHE to a "
            "writable folder"
        ) from error
    return target


def check_buildable(adapter: Adapter) -> None:
    """Raises if there is no compiler, or if it or the loader has rejected this adapter before."""
    _compiler()
    log = (cache_folder() / file_name(adapter)).with_suffix(".log")
    with contextlib.suppress(OSError):
        if ": error:" in log.read_text(errors="replace"):
            raise UnavailableError(
                f"their adapter did not compile or load. Read {log}, then delete it to retry"
            )


def load(adapter: Adapter, path: Path) -> tuple[ctypes.CDLL, Path]:
    """The library, and the file that it came from."""
    with contextlib.suppress(OSError):
        return ctypes.CDLL(str(path)), path
    # It may come from a system with a newer C++ library, in a wheel or a shared cache.
    if path.parent == cache_folder():
        with contextlib.suppress(OSError):
            path.unlink()
    check_buildable(adapter)
    path = build(adapter)
    try:
        return ctypes.CDLL(str(path)), path
    except OSError as error:
        log = path.with_suffix(".log")
        with contextlib.suppress(OSError):
            log.write_text(f"{path}: error: {error}\n")
            path.unlink()
        raise UnavailableError(
            f"{path} does not load into this {adapter.framework} (the reason is in {log}). Set "
            "CXX to a compiler whose C++ library is the one that Python uses. If its folder "
            "forbids running code, set LN_LAYERS_CACHE to another"
        ) from error
