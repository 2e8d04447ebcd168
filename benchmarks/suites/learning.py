"""What the layers learn with default arguments, beside the stock ones. Nothing here is timed."""

import importlib.util
import statistics
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.contenders.series import from_file, from_statsmodels, generated
from benchmarks.harness import Harness
from benchmarks.report import Table

SEEDS = 0, 1, 2
LAYERS: dict[str, tuple[str, dict]] = {
    "Keras' LSTM": ("LSTM", {}),
    "LayerNormLSTM": ("LayerNormLSTM", {}),
    "Keras' GRU": ("GRU", {}),
    "LayerNormGRU": ("LayerNormGRU", {}),
}
OURS = {name: layer for name, layer in LAYERS.items() if name.startswith("LayerNorm")}
FORMS = {
    'LSTM, "sum"': ("LayerNormLSTM", {"norm_placement": "sum"}),
    'LSTM, "gates"': ("LayerNormLSTM", {"norm_placement": "gates"}),
    "LSTM, normalize_carry=True": ("LayerNormLSTM", {"normalize_carry": True}),
    'GRU, "sum"': ("LayerNormGRU", {"norm_placement": "sum"}),
}
FORECASTERS = {
    "nn.LSTM": "LSTM",
    "LayerNormLSTM": "LayerNormLSTM",
    "nn.GRU": "GRU",
    "LayerNormGRU": "LayerNormGRU",
}
# Each series' source, its name there, the window and the horizon. The initial values were chosen
# on Beijing's air and the first five, with other seeds.
SERIES = {
    "Sunspots": (from_statsmodels, "sunspots", 24, 6),
    "CO2": (from_statsmodels, "co2", 24, 12),
    "US economy": (from_statsmodels, "macrodata", 12, 4),
    "Generated trend": (generated, "trend", 24, 6),
    "Generated swings": (generated, "swings", 24, 6),
    "El Niño": (from_statsmodels, "elnino", 24, 12),
    "Nile": (from_statsmodels, "nile", 12, 3),
    "Electrical equipment": (from_statsmodels, "elec_equip", 24, 12),
    "Danish money": (from_statsmodels, "danish_data", 8, 2),
    "Generated drift": (generated, "drift", 24, 6),
    "Generated compound growth": (generated, "compound", 24, 6),
}


def _grid(
    harness: Harness,
    function: str,
    layers: dict,
    cases: dict[str, dict[str, Any]],
    summary: Callable[[list], Any],
    seeds: tuple[int, ...] = SEEDS,
    module: str = "learning",
) -> dict[str, dict[str, Any]]:
    """The `summary` over seeds, for each layer and case."""
    calls = [
        {"layer": layer, "seed": seed, **case}
        for layer in layers.values()
        for case in cases.values()
        for seed in seeds
    ]
    found = iter(harness.each(module, function, calls))
    return {name: {c: summary([next(found) for _ in seeds]) for c in cases} for name in layers}


def _stream(harness: Harness, function: str, title: str, unit: str, **case: Any) -> Table:
    """With the seed on which the stream does worst."""
    found = _grid(harness, function, OURS, {"": case}, lambda runs: max(runs, key=_ratio))
    rows = {name: dict(zip(["stream", "windows"], r[""], strict=True)) for name, r in found.items()}
    return Table(title, unit, rows, {"stream / windows": (["stream"], ["windows"])}, mean=False)


def _ratio(pair: list[float]) -> float:
    return pair[0] / pair[1]


def learning(harness: Harness) -> Iterator[Table]:
    """On generated series."""
    unit = "squared error over the variance"
    cases: dict[str, dict[str, Any]] = {
        task.replace("_", " "): {"task": task}
        for task in ("adding", "first_symbol", "total", "rare_event")
    }
    yield Table(
        "Long memory, the worst seed", unit, _grid(harness, "memory", LAYERS, cases, max), {}
    )
    sizes = ("next_value", 3), ("next_value", 32), ("shared_level", 24), ("shared_level", 40)
    cases = {
        f"{task.replace('_', ' ')}, {features}": {"task": task, "features": features}
        for task, features in (*sizes, ("loudness", 80))
    }
    rows = _grid(harness, "regression", LAYERS, cases, statistics.fmean)
    yield Table("Regressions on this many features, the mean", unit, rows, {})
    yield _stream(harness, "sensor_stream", "A stream of sensor readings", unit)


def _forecasts(harness: Harness, title: str, cases: dict[str, dict], changes: bool) -> Table:
    still = harness.each("forecasting", "persistence", list(cases.values()))
    cases = {name: case | {"changes": changes} for name, case in cases.items()}
    found = _grid(harness, "forecast", FORECASTERS, cases, statistics.fmean, module="forecasting")
    rows = {
        name: {"persistence": error} | {layer: found[layer][name] for layer in found}
        for name, error in zip(cases, still, strict=True)
    }
    ratios = {f"{c}, ours / stock": ([f"LayerNorm{c}"], [f"nn.{c}"]) for c in ("LSTM", "GRU")}
    return Table(title, "test error, the mean of the seeds", rows, ratios)


def series(harness: Harness) -> Iterator[Table]:
    """Forecasts of real series and of growing ones, beside torch.nn's layers."""
    if importlib.util.find_spec("statsmodels") is None:
        raise SystemExit("--suite series reads its series from statsmodels: install that")
    cases = {}
    if harness.beijing:
        cases["Beijing's air"] = {"rows": from_file(harness.beijing), "window": 48, "horizon": 24}
    else:
        print("Beijing's air is left out, since --beijing gives no file.\n")
    for name, (read, key, window, horizon) in SERIES.items():
        cases[name] = {"rows": read(key), "window": window, "horizon": horizon}
    yield _forecasts(harness, "Forecasts", cases, changes=False)
    rising = {name: cases[name] for name in ("CO2", "US economy")}
    yield _forecasts(harness, "Forecasts of changes from the last row", rising, changes=True)


def text(harness: Harness) -> Iterator[Table]:
    """On the bytes of a corpus."""
    if (corpus := harness.corpus) is None:
        raise SystemExit("--suite text needs --corpus, a folder with train.tsv and dev.tsv")
    cases = {f"{depth} layers": {"corpus": corpus, "depth": depth} for depth in (3, 6, 10)}
    yield Table("Text, the worst seed", "nats a byte", _grid(harness, "text", OURS, cases, max), {})
    rows = _grid(harness, "text", FORMS, cases, max, SEEDS[:1])
    yield Table("Text with the other forms, one seed", "nats a byte", rows, {})
    yield _stream(harness, "text_stream", "A stream of text", "nats a byte", corpus=corpus)


def int8_accuracy(harness: Harness) -> Iterator[Table]:
    """Trained models, before and after `quantize`."""
    if (corpus := harness.corpus) is None:
        raise SystemExit(
            "--suite int8_accuracy needs --corpus, a folder with train.tsv and dev.tsv"
        )

    def tables(function: str, unit: str, titles: list[str], **case: Any) -> Iterator[Table]:
        found = harness.each("learning", function, [{"layer": v, **case} for v in OURS.values()])
        for title, scores in zip(titles, zip(*found, strict=True), strict=True):
            rows = {
                name: {"float32": before, "int8": after, "change in %": 100 * (after / before - 1)}
                for name, (before, after) in zip(OURS, scores, strict=True)
            }
            yield Table(f"In 8 bits: {title}", unit, rows, {})

    cuts = ["windows of 100", "streams of 10,000"]
    yield from tables("int8_text", "nats a byte", cuts, corpus=corpus)
    for n in 8, 80:
        unit = "squared error over the variance"
        yield from tables("int8_raw", unit, [f"{n} raw features"], features=n)
