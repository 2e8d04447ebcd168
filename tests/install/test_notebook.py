"""examples/gpu.ipynb: its cells on the CPU, and its commands for a card."""

import json
import os
import re
import sys
import tempfile

import pytest

from tests.install.test_packaging import ROOT, call, committed, new_environment

NOTEBOOK = json.loads((ROOT / "examples/gpu.ipynb").read_text())
FIRST, *CELLS = ("".join(c["source"]) for c in NOTEBOOK["cells"] if c["cell_type"] == "code")


def with_nvidia_smi(folder, script):
    """A PATH whose nvidia-smi is this shell script."""
    path = folder / "tools/nvidia-smi"
    path.parent.mkdir()
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return f"{path.parent}:{os.environ['PATH']}"


def test_it_asks_for_the_url():
    with pytest.raises(ValueError, match="GIT_URL must be the repository's git URL, got ''"):
        exec(f"{FIRST}\n{CELLS[0]}", {})


def test_on_a_t4_it_builds_for_that_card_and_checks_what_it_installed(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", with_nvidia_smi(tmp_path, "echo 7.5"))
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    names, commands = {"GIT_URL": "given"}, []
    exec(CELLS[0], names)
    assert os.environ["LN_LAYERS_CUDA_ARCHS"] == "7.5"

    def run(*command, cwd=None):
        commands.append(" ".join(map(str, command)))
        return "cuda: True"

    names["run"] = run
    for cell in CELLS[1:]:
        exec(cell, names)
    assert re.search(r"-m tests.cuda.gpu_check --library /\S+/libln_layers_cuda.so ", commands[-3])
    floors = re.findall(
        r'^\w+ = \["(jax|torch)(>=[\d.]+)"', (ROOT / "pyproject.toml").read_text(), re.M
    )
    assert [name for name, floor in floors if re.search(rf"{name}\S*{floor}", commands[-2])] == [
        "jax",
        "torch",
    ]
    assert commands[-1].endswith("--backends jax torch")
    names["run"] = lambda *_: "cuda: False"
    with pytest.raises(RuntimeError, match="do not run on this GPU"):
        exec(CELLS[2], names)


@pytest.mark.slow
def test_every_cell_runs_on_the_cpu(tmp_path):
    python, url = new_environment(tmp_path), f"file://{committed(tmp_path)}"
    (tmp_path / "cells.py").write_text("\n".join([FIRST, f"GIT_URL = {url!r}", *CELLS]))
    no_gpu = {"PATH": with_nvidia_smi(tmp_path, "exit 9"), "CUDA_VISIBLE_DEVICES": ""}
    output = call(python, "cells.py", cwd=tmp_path, TMPDIR=tmp_path, **no_gpu)
    version = "python{}.{}".format(*sys.version_info)
    assert (tmp_path / "venv/lib" / version / "site-packages/ln_layers/_native/lib").is_dir()
    assert "self-check: passed" in output
    times = re.findall(r"padded: ln-layers ([\d.]+) ms an update, Keras ([\d.]+) ms", output)
    assert len(times) == 2
    assert all(float(value) > 0 for pair in times for value in pair)
    assert output.endswith("gpu-check needs a GPU.\nSo do these checks.\n")
