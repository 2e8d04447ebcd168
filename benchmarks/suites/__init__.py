"""What is measured. Each suite yields tables: a row for each case, a column for each contender."""

from collections.abc import Callable, Iterator

from benchmarks.harness import Harness
from benchmarks.report import Table
from benchmarks.suites.backends import alternating, modules
from benchmarks.suites.cell_forms import forms
from benchmarks.suites.exports import exports, standard
from benchmarks.suites.headline import bfloat16, headline
from benchmarks.suites.int8 import int8
from benchmarks.suites.learning import int8_accuracy, learning, series, text
from benchmarks.suites.peaks import peaks
from benchmarks.suites.platforms import platforms
from benchmarks.suites.rnns import serving
from benchmarks.suites.steps import cells, loops, steps

SUITES: dict[str, Callable[[Harness], Iterator[Table]]] = {
    suite.__name__: suite
    for suite in (
        headline,
        bfloat16,
        int8,
        forms,
        modules,
        alternating,
        cells,
        loops,
        steps,
        exports,
        standard,
        serving,
        peaks,
        platforms,
        learning,
        series,
        text,
        int8_accuracy,
    )
}
