"""What gpu_check found: printed as it goes, and kept as Markdown tables and as JSON."""

import json
import time
import traceback
from pathlib import Path


class Report:
    """Carries on after a failure, and saves after each line: a GPU may be hard to get again."""

    def __init__(self, stem):
        self.paths = [Path(f"{stem}.md"), Path(f"{stem}.json")]
        self.about, self.sections, self.failures, self.skips = {}, {}, [], []
        self.start = time.monotonic()

    def elapsed(self):
        return time.monotonic() - self.start

    def section(self, title):
        """Starts a table, and returns its rows, which later attempts add to."""
        print(f"\n{title}", flush=True)
        self.rows = self.sections[title] = []
        return self.rows

    def attempt(self, name, function):
        """`function` returns its row's columns as a dict, or a line of text, or None for "ok"."""
        try:
            row = function() or "ok"
        except Exception:
            self.failures.append(name)
            row = "FAILED\n" + traceback.format_exc()
        if isinstance(row, str) and row.startswith("skipped"):
            self.skips.append(f"{name} ({row.removeprefix('skipped: ')})")
        line = row if isinstance(row, str) else ", ".join(f"{k} {show(v)}" for k, v in row.items())
        print(f"[{self.elapsed():3.0f} s] {name}: {line}", flush=True)
        self.rows.append({"name": name, **({"outcome": row} if isinstance(row, str) else row)})
        self.save()

    def summary(self):
        lines = [f"FAILED: {'; '.join(self.failures)}"] if self.failures else []
        lines += [f"SKIPPED, and so not checked: {'; '.join(self.skips)}"] if self.skips else []
        return "\n".join(lines) or "Every check ran and passed."

    def save(self):
        lines = [f"- {key}: {value}" for key, value in self.about.items()]
        for title, rows in self.sections.items():
            columns = list(dict.fromkeys(column for row in rows for column in row))
            cells = [[show(row.get(column, "")) for column in columns] for row in rows]
            table = [columns, ["---"] * len(columns), *cells]
            lines += ["", f"## {title}", "", *(f"| {' | '.join(row)} |" for row in table)]
        everything = {**self.about, "failures": self.failures, "skips": self.skips}
        everything["sections"] = self.sections
        texts = "\n".join(lines), json.dumps(everything, indent=1, ensure_ascii=False)
        for path, text in zip(self.paths, texts, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text + "\n", encoding="utf-8")


def show(value):
    if isinstance(value, bool):
        return "met" if value else "MISSED"
    if isinstance(value, list):
        return " / ".join(map(show, value))
    return f"{value:.3f}" if isinstance(value, float) else str(value).strip().replace("\n", "<br>")
