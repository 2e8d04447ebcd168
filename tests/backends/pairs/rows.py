"""The table's rows, in which each value of a column meets each value of every other.

    python -m tests.backends.pairs.rows

That brings rows.csv up to date with columns.py. It keeps each row that is still valid. The rows are
stored because finding them takes a minute, and so that every run has the same ones.
"""

import ast
import collections
import contextlib
import csv
import itertools
from pathlib import Path

from tests.backends.pairs.columns import DEFAULTS, TABLES

PATH = Path(__file__).with_name("rows.csv")
SIZES = "batch", "steps"


def _parsed(text):
    with contextlib.suppress(ValueError):
        return ast.literal_eval(text)
    return text


def read():
    rows = collections.defaultdict(list)
    with PATH.open() as file:
        for line in csv.DictReader(file):
            name = line.pop("table")
            rows[name].append({column: _parsed(text) for column, text in line.items() if text})
    return rows


def is_empty(row):
    return any(row[size] == 0 for size in SIZES)


def _pairs(row):
    return set(map(frozenset, itertools.combinations(row.items(), 2)))


def is_valid(table, row):
    known = row.keys() == table.columns.keys() and all(row[c] in table.columns[c] for c in row)
    return known and not any(map(set(row.items()).issuperset, table.excluded))


def missing_pairs(table, rows):
    """An empty row has few numbers to compare, so it counts only for the pairs with its zero."""
    wanted = {
        frozenset([(a, x), (b, y)])
        for (a, xs), (b, ys) in itertools.combinations(table.columns.items(), 2)
        for x, y in itertools.product(xs, ys)
    }
    zeros = {(size, 0) for size in SIZES}
    met = {pair for row in rows for pair in _pairs(row) if pair & zeros or not is_empty(row)}
    return wanted - met - table.excluded


def _covering(columns, excluded, rows):
    """Those rows, and as many more as the pairs need."""
    import covertable

    def not_all(values):
        conditions = [{"operator": "eq", "left": column, "value": v} for column, v in values]
        return {"operator": "not", "condition": {"operator": "and", "conditions": conditions}}

    present = (each for each in excluded if all(v in columns.get(c, ()) for c, v in each))
    constraints = list(map(not_all, sorted((sorted(each) for each in present), key=repr)))
    return covertable.make(columns, salt="ln-layers", constraints=constraints, presets=rows)


def _completed(table, rows):
    rows = [row for row in rows if is_valid(table, row)]
    if missing_pairs(table, rows):
        sizes = {size: [n for n in table.columns[size] if n] for size in SIZES}
        full = _covering(
            table.columns | sizes, table.excluded, [r for r in rows if not is_empty(r)]
        )
        rows = _covering(table.columns, table.excluded, full + list(filter(is_empty, rows)))
    return rows


def write():
    stored = read()
    tables = {name: _completed(table, stored[name]) for name, table in TABLES.items()}
    with PATH.open("w") as file:
        writer = csv.DictWriter(file, ["table", "cls", "way", *DEFAULTS], lineterminator="\n")
        writer.writeheader()
        for name, rows in tables.items():
            writer.writerows({"table": name} | {c: str(v) for c, v in row.items()} for row in rows)


if __name__ == "__main__":
    write()
