"""What is measured. Each suite yields tables: a row for each case, a column for each contender."""

from collections.abc import Callable, Iterator

from benchmarks.harness import Harness
from benchmarks.report import Table
from benchmarks.suites.backends import alternating, jax, modules, torch
from benchmarks.suites.cell_forms import forms
from benchmarks.suites.exports import exports, standard
from benchmarks.suites.headline import bfloat16, headline
from benchmarks.suites.learning import learning, text
from benchmarks.suites.norms import norm, roofline, variants
from benchmarks.suites.peaks import memory, peaks
from benchmarks.suites.rnns import options, rnn, serving
from benchmarks.suites.steps import cells, loops, steps
from benchmarks.suites.training import models

SUITES: dict[str, Callable[[Harness], Iterator[Table]]] = {
    suite.__name__: suite
    for suite in (
        headline,
        bfloat16,
        forms,
        modules,
        alternating,
        roofline,
        models,
        norm,
        variants,
        rnn,
        cells,
        loops,
        steps,
        exports,
        standard,
        options,
        serving,
        jax,
        torch,
        memory,
        peaks,
        learning,
        text,
    )
}
