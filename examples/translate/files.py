"""Reading plain or packed files within limits, and writing files atomically."""

import contextlib
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, BinaryIO

from .messages import UserError
from .text import read_lines

# Of one file, unpacked: about 90 and 60 times Tatoeba's English-French pairs.
MAX_BYTES = 2**30
MAX_LINES = 10_000_000
CHUNK_BYTES = 2**20

_NOT_DATA = re.compile(r"(^|/)([._]|readme|licen[cs]e)|/$", re.IGNORECASE)
_BROKEN_ARCHIVE = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


def file_lines(path: Path) -> list[str]:
    """The lines of a text file, of a gzip file, or of the one data file in a zip."""
    name, lines = str(path), []
    with path.open("rb") as file:
        data = b"".join(_chunks(file, name))
    for more in read_lines(unpack(data, name), name):
        lines += more
        if len(lines) > MAX_LINES:
            raise UserError(f"{name} has more than the limit of {MAX_LINES:,} lines")
    return lines


def unpack(data: bytes, name: str) -> Iterator[bytes]:
    """Yields the contents of a gzip file or of the one data file in a zip; else `data` itself."""
    try:
        with _opened(data, name) as file:
            for _ in _chunks(file, name):  # Meets the limit before anything is kept in memory.
                pass
            file.seek(0)
            yield from _chunks(file, name)
    except _BROKEN_ARCHIVE as error:
        raise UserError(f"cannot unpack {name}: {error}") from None


def _opened(data: bytes, name: str) -> IO[bytes] | gzip.GzipFile:
    file = io.BytesIO(data)
    if data.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    if not data.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return file
    archive = zipfile.ZipFile(file)
    members = [member for member in archive.namelist() if not _NOT_DATA.search(member)]
    if len(members) != 1:
        raise UserError(
            f"{name} should hold one file of tab-separated text, "
            f"but holds {len(members)}: {members[:5]}"
        )
    return archive.open(members[0])


def _chunks(file: IO[bytes] | gzip.GzipFile, name: str) -> Iterator[bytes]:
    size = 0
    while chunk := file.read(CHUNK_BYTES):
        size += len(chunk)
        if size > MAX_BYTES:
            raise UserError(f"{name} holds more than the limit of {MAX_BYTES:,} bytes")
        yield chunk


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Opens a file that takes the place of `path` only once it is complete and on disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:  # A full disk names no file, and other errors name the partial one.
        raise UserError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
