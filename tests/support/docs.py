"""Reads and runs the code in the Markdown pages."""

import importlib
import re
from pathlib import Path

import keras
import numpy as np

import ln_layers

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
WHOLE_PROGRAMS = "README.md", "docs/tutorial.md"  # These do their own imports.


def sections(page):
    """The text under each heading, up to the next heading of any level."""
    parts = re.split(r"^#+ (.+)\n\n", (ROOT / page).read_text("utf-8"), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def blocks(page, heading):
    return re.findall(r"```python\n(.*?)```", sections(page)[heading], flags=re.DOTALL)


def run(page, heading, **given):
    """Runs a section's Python code, and returns the names that it leaves."""
    assumed = {"keras": keras, "ln_layers": ln_layers, "np": np}
    if keras.backend.backend() == "tensorflow":
        assumed["tf"] = importlib.import_module("tensorflow")
    names = {"__name__": "docs", **({} if page in WHOLE_PROGRAMS else assumed), **given}
    for code in blocks(page, heading):
        exec(compile(code, f"{page}: {heading}", "exec"), names)
    return names
