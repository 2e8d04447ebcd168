"""Runs ln-layers beside the other installed libraries, and writes tables, JSON and a plot."""

import argparse
import contextlib
import dataclasses
import importlib.metadata
import json
import platform
from pathlib import Path

from benchmarks import report
from benchmarks.harness import THREADS, Harness
from benchmarks.suites import SUITES


def _environment() -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    facts = {"processor": next(models, platform.machine()), "threads": str(THREADS)}
    for package in ("tensorflow", "keras", "dm-sonnet", "jax", "torch", "onnxruntime"):
        facts[package] = "not installed"
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            facts[package] = importlib.metadata.version(package)
    return facts


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--suite", action="append", choices=SUITES, help="default: headline")
    parser.add_argument("--rounds", type=int, default=3, help="the fewest turns of a contender")
    parser.add_argument(
        "--fastest",
        action="store_true",
        help="count the fastest call, for a host that is never calm",
    )
    parser.add_argument("--corpus", type=Path, help="a folder with train.tsv and dev.tsv")
    parser.add_argument("--beijing", type=Path, help="a CSV file of Beijing's air, for `series`")
    parser.add_argument("--out", type=Path, default=Path("runs/bench"))
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, got {options.rounds}")
    if options.beijing and not options.beijing.is_file():
        parser.error(f"--beijing must be a file, got {options.beijing}")
    options.out.mkdir(parents=True, exist_ok=True)

    environment, tables = _environment(), []
    print(header := ", ".join(f"{k}: {v}" for k, v in environment.items()) + "\n")
    harness = Harness(options.rounds, options.fastest, options.corpus, options.beijing)
    with contextlib.closing(harness):
        for suite in options.suite or ["headline"]:
            for table in SUITES[suite](harness):
                print(table.markdown(), flush=True)
                tables.append(table)
    results = {"environment": environment, "tables": [dataclasses.asdict(t) for t in tables]}
    (options.out / "results.json").write_text(json.dumps(results, indent=1))
    (options.out / "results.md").write_text("\n".join([header, *(t.markdown() for t in tables)]))
    report.plot(tables, options.out / "ratios.png")
    print(f"Written to {options.out}")


if __name__ == "__main__":
    main()
