"""Every class, in every way of running it, with every option, dtype and shape, against float64."""

import contextlib
import importlib
import inspect

import pytest

import ln_layers
from tests.backends.pairs import rows
from tests.backends.pairs.columns import DEFAULTS, KERAS, TABLES
from tests.backends.support import BACKEND

if BACKEND == "tensorflow":
    import tests.support.replicas  # noqa: F401

STORED = rows.read()
HERE = {name: table for name, table in TABLES.items() if table.backend == BACKEND}


def sibling(name):
    """Imported late, since each needs its own framework."""
    return importlib.import_module(f"{__package__}.{name}")


@pytest.mark.parametrize("name", HERE)
def test_every_pair_of_values_has_a_row(name):
    advice = "run `python -m tests.backends.pairs.rows`"
    assert all(rows.is_valid(HERE[name], row) for row in STORED[name]), advice
    assert not rows.missing_pairs(HERE[name], STORED[name]), advice


@pytest.mark.parametrize("front_end", sorted({table.front_end for table in HERE.values()}))
def test_every_public_class_is_in_the_table(front_end):
    package = ln_layers if front_end == "keras" else getattr(ln_layers, front_end)
    public = {name for name in package.__all__ if inspect.isclass(getattr(package, name))}
    tables = [table for table in HERE.values() if table.front_end == front_end]
    assert public == {name for table in tables for name in table.columns["cls"]}


def cases():
    for name, table in HERE.items():
        for row in STORED[name]:
            changed = [f"{c}={row[c]}" for c in DEFAULTS if c in row and row[c] != DEFAULTS[c]]
            label = "-".join([name, row["way"], row["cls"], *changed]).replace(" ", "")
            # Each run meets every way on every class, and a few empty inputs. An LSTM and its GRU
            # take turns, since they share all the code that differs between the ways.
            twin = row["cls"].replace("GRU", "LSTM")
            count, among = (4, ()) if rows.is_empty(row) else (1, (twin, row["way"]))
            mark = pytest.mark.sampled(count, among=(name, *among))
            yield pytest.param(table.front_end, row, id=label, marks=mark)


@pytest.mark.filterwarnings("ignore")  # The exporters', and ours about a norm of one value.
@pytest.mark.parametrize(("front_end", "row"), list(cases()))
def test_a_row(front_end, row, tmp_path):
    way = getattr(sibling("keras_ways" if row["way"] in KERAS else f"{BACKEND}_ways"), row["way"])
    results, refusal = {}, None
    with contextlib.nullcontext() if row["native"] else ln_layers.standard_ops():
        try:
            case = getattr(sibling(f"{front_end}_case"), f"{front_end.title()}Case")(row)
            results = way(case, tmp_path)
        except Exception as error:
            # A recurrent layer refuses a sequence that it knows to have no steps.
            if row["steps"] or "axis" in row or "at least one step" not in (refusal := str(error)):
                raise
    assert results or refusal
    for name, actual in results.items():
        case.check(name, actual)
