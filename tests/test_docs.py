"""The README and the docs stay true: their code runs, and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import ln_layers
from examples.translate import cli
from tests.support import docs
from tests.support.tf_helpers import ROOT, assert_all_close, native_ops, normal


def readme(names):
    losses = names["history"].history["loss"]
    assert losses[-1] < 0.5 * names["y"].var()
    assert set(native_ops(names["model"], names["x"])) >= {"LnLayersLayer", "LnLayersNorm"}


def residual(names):
    assert (
        names["pre_norm"].shape
        == names["post_norm"].shape
        == names["total"].shape
        == (None, 50, 256)
    )


def converted(names):
    assert isinstance(names["fast"].layers[-1], ln_layers.FusedLayerNorm)


def exported(names):
    x = normal(0, (1, 50, 80), "float32")
    served = tf.saved_model.load("served")
    assert_all_close(served.serve(x), names["model"](x), 1e-5)


def packed(names):
    assert_all_close(names["outputs"][:, 3:], names["outputs"][:, :2], 1e-6)


def stacked(names):
    x = normal(0, (2, 3, 4), "float32")
    assert names["rnn"](x).shape == (2, 256)
    assert "LnLayersLayer" in native_ops(names["rnn"], x)


def mixed(names):
    dtypes = [names[name].dtype for name in ("output", "h", "c")]
    assert dtypes == [tf.bfloat16, tf.bfloat16, tf.float32]


def native(names):
    assert b"LnLayersLayer" in Path("native/saved_model.pb").read_bytes()


def unrolled(names):
    assert np.any(names["outputs"][30, 1])
    assert_all_close(names["state"].hidden[1], names["outputs"][30, 1], 0)


def rebuilt(names):
    assert len(names["model"].weights) == 4 * 9 + 2


def quantized(names):
    assert keras.saving.load_model("small.keras").layers[0].cell.kernel.dtype == "int8"


CHECKS = {
    ("docs/int8.md", "In Keras"): quantized,
    ("README.md", "With Keras"): readme,
    ("docs/api.md", "Norms"): residual,
    ("docs/convert.md", "convert"): converted,
    ("docs/deployment.md", "Export"): exported,
    ("docs/deployment.md", "Keeping the native ops"): native,
    ("docs/rnn.md", "Resets"): packed,
    ("docs/rnn.md", "Cells"): stacked,
    ("docs/rnn.md", "Mixed precision"): mixed,
    ("docs/rnn.md", "Sonnet"): unrolled,
    ("docs/migrating.md", "TensorFlow Addons"): rebuilt,
}
TUTORIAL = [("docs/tutorial.md", step) for step in ("Fit", "Evaluate", "Save", "Quantise", "Serve")]
# These need other libraries' weights, and run in layers/test_recorded.py and test_forms.py.
NEED_WEIGHTS = "From a Keras file", "From a checkpoint", "PyTorch", "TensorFlow 1"
ELSEWHERE = {("docs/migrating.md", heading) for heading in NEED_WEIGHTS}
# And these in tests/backends, on their own backend.
ELSEWHERE |= {("docs/torch.md", "PyTorch modules"), ("docs/backends.md", "In Flax")}
ELSEWHERE |= {("README.md", "With PyTorch"), ("docs/int8.md", "In PyTorch")}
ELSEWHERE |= {("docs/deployment.md", "From PyTorch"), ("docs/deployment.md", "8-bit weights")}
ELSEWHERE |= {("docs/migrating.md", "Between Keras and PyTorch")}
ELSEWHERE |= {("docs/deployment.md", "In a worker process")}  # in conformance/test_export.py
ELSEWHERE |= {("docs/deployment.md", "Core ML")}  # needs coremltools, which the tests lack
ELSEWHERE |= {("docs/translate.md", "From Python")}  # in tests/translate


def test_every_section_with_code_has_a_check():
    sections = {(page, heading) for page in docs.PAGES for heading in docs.sections(page)}
    with_code = {section for section in sections if docs.blocks(*section)}
    assert with_code == {*CHECKS, *TUTORIAL, *ELSEWHERE}


@pytest.mark.parametrize(("page", "heading"), CHECKS)
def test_code(page, heading, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CHECKS[page, heading](docs.run(page, heading))


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for step in TUTORIAL:
        names = docs.run(*step, **names)
    assert names["error"] < 0.04
    assert names["persistence"] == pytest.approx(0.3, abs=0.05)
    assert names["small_error"] == pytest.approx(names["error"], rel=0.02)
    assert names["lstm"].cell.recurrent_kernel.dtype == "int8"
    assert_all_close(names["forecast"], names["loaded"](names["x_test"][:1]), 1e-3)
    assert_all_close(names["forecasts"], names["model"](names["x_test"]), 1e-5)


def test_the_translator_takes_the_documented_commands():
    text = "\n".join((ROOT / page).read_text() for page in docs.PAGES)
    commands = re.findall(r"python -m examples\.translate ([^`#\n]+)", text)
    assert commands
    for command in commands:
        assert cli._parser().parse_args(shlex.split(command)).command


@pytest.mark.parametrize("page", [*docs.PAGES, "CHANGELOG.md"])
def test_links(page):
    path = ROOT / page
    prose = re.sub(r"```.*?```", "", path.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", prose):
        target = path.parent / file if file else path
        assert target.is_file()
        if anchor:
            headings = docs.sections(target.relative_to(ROOT))
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}
