"""Writes the API reference to build/api, from the docstrings."""

import warnings
from pathlib import Path

import pdoc

import ln_layers


def main() -> None:
    # pdoc reads a module's own names, and the Keras classes are imported at their first use.
    vars(ln_layers).update({name: getattr(ln_layers, name) for name in ln_layers.__all__})
    warnings.filterwarnings("error", ".*does not resolve")
    pdoc.render.configure(docformat="google", show_source=False)
    pdoc.pdoc(
        "ln_layers", "ln_layers.sonnet", "ln_layers.torch", output_directory=Path("build/api")
    )


if __name__ == "__main__":
    main()
