"""Sentence pairs from a tab-separated file or from two aligned files."""

import csv
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .files import MAX_BYTES, file_lines
from .messages import UserError, say, warn
from .text import clean

_QUOTED_CELL = re.compile(r'(?<![^\t\n])"([^"]*(?:""[^"]*)*)"(?![^\t\n])')
_COLUMN_NAME = re.compile("source|target|src|tgt|trg|english|french|en|fr|eng|fra", re.IGNORECASE)


class Pair(NamedTuple):
    source: str
    target: str


Rows = dict[int, list[str]]  # The cells of each line that is not blank, by line number.


def read_pairs(paths: Sequence[Path]) -> list[Pair]:
    """Reads one file of `source<TAB>target[<TAB>ignored]` lines, or two aligned files.

    Blank lines are passed over. So is a header that names the columns, and if it puts `target`
    first they are read that way. Quotes are kept, unless they are a spreadsheet's.
    """
    name = " and ".join(map(str, paths))
    rows = _table(paths[0]) if len(paths) == 1 else _aligned(*paths)
    if not rows:
        raise UserError(f"{name}: no sentences")

    good = {n: cells for n, cells in rows.items() if len(cells) in (2, 3) and all(cells[:2])}
    if bad := [n for n in rows if n not in good]:
        columns = len(rows[bad[0]])
        cause = f"expected 2 or 3 tab-separated columns, found {columns}"
        cause = "one side is empty" if columns in (2, 3) else cause
        problem = f"{len(bad)} of {len(rows)} lines, first at line {bad[0]} ({cause})"
        if len(bad) > len(good):
            raise UserError(f"{name}: mostly malformed: {problem}")
        warn(f"{name}: skipped as malformed: {problem}")

    wide = [n for n, cells in good.items() if len(cells) == 3]
    if 0 < len(wide) < len(good):  # It may be a tab inside a sentence.
        warn(f"{name}: ignored a third column on only {len(wide)} lines, first at line {wide[0]}")
    if sum(good[n][0].isdigit() for n in wide) > len(good) / 2:
        raise UserError(f"{name}: the first column holds numbers, not sentences; remove it")

    pairs = [Pair(*cells[:2]) for cells in good.values()]
    if len(pairs) > 1 and all(map(_COLUMN_NAME.fullmatch, pairs[0])):
        first, second = pairs.pop(0)
        say(f"{name}: skipped the header {first} / {second}")
        if first.lower() in ("target", "tgt", "trg") or second.lower() in ("source", "src"):
            say(f"{name}: by that header, the second column is the source")
            pairs = [Pair(target, source) for source, target in pairs]
    return pairs


def _table(path: Path) -> Rows:
    lines = file_lines(path)
    if _is_quoted("\n".join(lines)):
        say(f"{path}: quotes around whole cells are read as a spreadsheet's, and removed")
        csv.field_size_limit(MAX_BYTES)  # A long sentence is skipped later, like any other.
        reader = csv.reader((line.replace("\r", " ") + "\n" for line in lines), "excel-tab")
        numbered = ((reader.line_num, row) for row in reader)
    else:
        numbered = ((number, line.split("\t")) for number, line in enumerate(lines, 1))
    rows = {}
    for number, row in numbered:
        cells = [clean(cell) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows[number] = cells
    return rows


def _is_quoted(text: str) -> bool:
    """Whether the quotes are a spreadsheet's and not dialogue's.

    A spreadsheet leaves no quote outside a quoted cell, and quotes all cells or those that need it.
    """
    cells = _QUOTED_CELL.findall(text)
    rest = _QUOTED_CELL.sub("", text)
    swallows_rows = any("\t" in cell and "\n" in cell for cell in cells)
    if not cells or '"' in rest or swallows_rows:
        return False
    return not rest.strip() or any(re.search('[",;\t\n]', cell) for cell in cells)


def _aligned(source: Path, target: Path) -> Rows:
    sources, targets = file_lines(source), file_lines(target)
    for side in (sources, targets):
        while side and not side[-1].strip():
            side.pop()
    if len(sources) != len(targets):
        raise UserError(
            f"aligned files differ in length: {source} has {len(sources)} lines "
            f"and {target} has {len(targets)}"
        )
    if sum("\t" in line.strip() for line in sources + targets) > len(sources):
        raise UserError(f"{source} and {target} have columns; aligned files hold a sentence a line")
    lines = ([clean(s), clean(t)] for s, t in zip(sources, targets, strict=True))
    return {number: cells for number, cells in enumerate(lines, 1) if any(cells)}


def source_hash(pair: Pair) -> int:
    return int(hashlib.sha256(pair.source.lower().encode()).hexdigest(), 16)


def hold_out(pairs: Sequence[Pair]) -> tuple[list[Pair], list[Pair]]:
    """Splits into training and dev pairs: 5% of the source sentences, and at most 1,000.

    All translations of a sentence go to one side, or the dev score would reward memory.
    """
    hashes = [source_hash(pair) for pair in pairs]
    distinct = sorted(set(hashes))
    if len(distinct) < 2:
        raise UserError("--train has only one source sentence, so none can be held out; give --dev")
    cut = distinct[min(max(len(distinct) // 20, 1), 1000)]
    train = [pair for pair, h in zip(pairs, hashes, strict=True) if h >= cut]
    dev = [pair for pair, h in zip(pairs, hashes, strict=True) if h < cut]
    return train, dev


def fingerprint(pairs: Sequence[Pair]) -> str:
    """Identifies the pairs and their order, whatever kind of file they came from."""
    return hashlib.sha256("\n".join(map("\t".join, pairs)).encode()).hexdigest()
