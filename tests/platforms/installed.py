"""Runs the self-check and the README's models with the installed package, on Keras' backend.

It is one process, since the frameworks take minutes to import under QEMU.
"""

import contextlib
import io
import runpy
import sys
from pathlib import Path

import keras

import ln_layers
from ln_layers.__main__ import main

# By its path, so that the checkout's own package stays out of reach.
docs = runpy.run_path(str(Path(__file__).parents[1] / "support/docs.py"))
assert Path(ln_layers.__file__).resolve().is_relative_to(Path(sys.prefix).resolve())
assert main() == 0, "the self-check failed"


def expect_learning(heading, loss_of):
    with contextlib.redirect_stdout(io.StringIO()):  # Keras' progress bar.
        names = docs["run"]("README.md", heading)
    loss, variance = loss_of(names), float(names["y"].var())
    print(f"README, {heading}: loss {loss:.3f}, of a variance of {variance:.3f}")
    assert loss < 0.5 * variance, "the model did not learn"


expect_learning("With Keras", lambda names: names["history"].history["loss"][-1])
if keras.backend.backend() == "torch":
    expect_learning("With PyTorch", lambda names: names["loss"].item())
