"""Turns measurements into Markdown and a plot."""

import dataclasses
import statistics
from pathlib import Path


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def label(shape: tuple) -> str:
    return "×".join(
        f"1e{len(str(n)) - 1}" if n >= 1e5 and str(n).strip("0") == "1" else str(n) for n in shape
    )


@dataclasses.dataclass
class Table:
    title: str
    unit: str
    rows: dict[str, dict[str, float]]
    # For each ratio, the columns of its numerator and denominator. Of several, the lowest counts.
    ratios: dict[str, tuple[list[str], list[str]]]
    mean: bool = True
    cases: str = ""  # How to read a row's name, for the plot.

    def ratio(self, name: str) -> dict[str, float]:
        values = {}
        for case, row in self.rows.items():
            top, bottom = ([row[c] for c in columns if c in row] for columns in self.ratios[name])
            if top and bottom:
                values[case] = min(top) / min(bottom)
        return values

    def summary(self, name: str) -> str:
        values = self.ratio(name).values()
        mean, low, high = (f"{f(values):.2f}" for f in (statistics.geometric_mean, min, max))
        return f"**{mean}** ({low} to {high})"

    def markdown(self) -> str:
        columns = list(dict.fromkeys(name for row in self.rows.values() for name in row))
        ratios = {name: values for name in self.ratios if (values := self.ratio(name))}
        lines = [["", *columns, *ratios], ["---", *["--:"] * (len(columns) + len(ratios))]]
        for case, row in self.rows.items():
            cells = [row.get(c) for c in columns] + [r.get(case) for r in ratios.values()]
            lines.append([case, *map(_number, cells)])
        if self.mean and ratios and len(self.rows) > 2:
            lines.append(["geometric mean", *[""] * len(columns), *map(self.summary, ratios)])
        heading = f"### {self.title} ({self.unit})" if self.unit else f"### {self.title}"
        return "\n".join([heading, "", *(f"| {' | '.join(line)} |" for line in lines), ""])


def plot(tables: list[Table], path: Path) -> None:
    """One panel for each table that compares us with other libraries, losses included."""
    chosen = [t for t in tables if sum(name.endswith("/ ours") for name in t.ratios) > 1][:4]
    if not chosen:
        return
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.8 * ((len(chosen) + 1) // 2)), layout="constrained")
    figure.suptitle("How many times faster ln-layers is than each framework's own layer")
    for index, table in enumerate(chosen):
        axes = figure.add_subplot((len(chosen) + 1) // 2, 2, index + 1, title=table.title)
        names, cases = [n for n in table.ratios if n.endswith("/ ours")], list(table.rows)
        for offset, name in enumerate(names):
            values = table.ratio(name)
            width = 0.86 / len(names)
            places = [cases.index(case) + width * (offset + 0.5) - 0.43 for case in values]
            heights = [value - 1 for value in values.values()]
            bars = axes.bar(places, heights, width, bottom=1, label=name.removesuffix(" / ours"))
            texts = [f"{v:.{(v < 10) + (v < 2)}f}" for v in values.values()]
            axes.bar_label(bars, texts, fontsize=7, padding=1)
        axes.set_yscale("log", base=2)
        axes.yaxis.set_major_formatter("{x:g}×")
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set_xticks(range(len(cases)), cases, rotation=35, ha="right", fontsize=8)
        axes.set_xlabel(table.cases, fontsize=8)
        low, high = axes.get_ylim()
        axes.set_ylim(low / 1.15, high * 1.7)
        axes.legend(fontsize=8, ncols=3, loc="upper right")
    figure.savefig(path, dpi=100)
