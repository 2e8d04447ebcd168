"""From bytes to clean lines, for whole files and for streams."""

import codecs
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator

from .messages import UserError

# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# Byte-order marks, zero-width spaces, soft hyphens, and the end-of-file mark of DOS.
_INVISIBLE = re.compile("[\ufeff\u200b\xad\x1a]")


def clean(sentence: str) -> str:
    """Composes accents and turns any run of white space, no-break spaces too, into one space."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", sentence)).split())


def read_lines(chunks: Iterable[bytes], name: str) -> Iterator[list[str]]:
    """Yields the lines that each chunk completes, without waiting for the next chunk.

    LF ends a line. CR does only where there is no LF at all, so that a stray one cannot shift
    lines. `str.splitlines` would also split at form feeds and U+2028.
    """
    encoding, chunks = _encoding(iter(chunks))
    decoder = codecs.getincrementaldecoder(encoding)()
    count, unfinished, started = 0, [], False
    for chunk in itertools.chain(chunks, [None]):
        try:
            text = decoder.decode(chunk or b"", final=chunk is None)
        except UnicodeDecodeError as error:
            line = count + error.object[: error.start].decode(encoding).count("\n") + 1
            raise UserError(
                f"{name}: line {line} is not valid {encoding.upper()} "
                f"(byte {error.object[error.start]:#04x}); save it as UTF-8"
            ) from None
        if "\0" in text:
            raise UserError(
                f"{name} is binary, or UTF-16 with no byte-order mark; save it as UTF-8"
            )
        unfinished.append(text if started else text.removeprefix("\ufeff"))
        started = started or bool(text)
        if "\n" in text:
            *lines, rest = "".join(unfinished).split("\n")
            count, unfinished = count + len(lines), [rest]
            yield [line.rstrip("\r") for line in lines]
    if rest := "".join(unfinished):
        yield [rest] if count else rest.removesuffix("\r").split("\r")


def _encoding(chunks: Iterator[bytes]) -> tuple[str, Iterator[bytes]]:
    """Returns the encoding that a byte-order mark names, or UTF-8, and what follows the mark."""
    start = b""
    for chunk in chunks:
        start += chunk
        if not any(mark.startswith(start) for mark in _MARKS):
            break
    mark = next(filter(start.startswith, _MARKS), b"")
    return _MARKS.get(mark, "utf-8"), itertools.chain([start[len(mark) :]], chunks)
