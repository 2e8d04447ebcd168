"""From bytes to clean lines, for whole files and for streams."""

import io
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator

import webencodings

from .messages import UserError

# Byte-order marks, zero-width spaces, soft hyphens, and the end-of-file mark of DOS.
_INVISIBLE = re.compile("[\ufeff\u200b\xad\x1a]")


def clean(sentence: str) -> str:
    """Composes accents and turns any run of white space, no-break spaces too, into one space."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", sentence)).split())


def read_lines(chunks: Iterable[bytes], name: str) -> Iterator[list[str]]:
    """Yields the lines that each chunk completes, without waiting for the next chunk."""
    # UTF-8, unless a byte-order mark says UTF-16; and any of the three line ends.
    decoder = io.IncrementalNewlineDecoder(webencodings.IncrementalDecoder("utf-8", "strict"), True)
    count, rest = 0, ""
    for chunk in itertools.chain(chunks, [None]):
        try:
            text = decoder.decode(chunk or b"", final=chunk is None)
        except UnicodeDecodeError as error:
            line = count + error.object[: error.start].count(b"\n") + 1
            raise UserError(
                f"{name}: line {line} is not valid {error.encoding.upper()} "
                f"(byte {error.object[error.start]:#04x}); save it as UTF-8"
            ) from None
        if "\0" in text:
            raise UserError(
                f"{name} is binary, UTF-32, or UTF-16 with no byte-order mark; save it as UTF-8"
            )
        *lines, rest = (rest + text).split("\n")
        count += len(lines)
        if lines:
            yield lines
    if rest:
        yield [rest]
