"""Prints the other packages that one extra of ln-layers requires, as a requirements file."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in project["optional-dependencies"][sys.argv[1]]:
    if not requirement.startswith("ln-layers"):
        print(requirement)
