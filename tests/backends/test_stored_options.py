"""What each release stored of PyTorch programs with options, and in 16 bits, gives what it gave."""

from pathlib import Path

import numpy as np
import pytest

from tests.backends.support import only_on

only_on("torch")

import torch  # noqa: E402

from tests.backends import torch_options  # noqa: E402
from tests.support.compare import TOLERANCE, assert_close  # noqa: E402

# A later release may round less often than the one that recorded the results.
DTYPES = {"float32": "float32", "bfloat16": "bfloat16", "autocast": "float16"}


@pytest.fixture(params=["0.4", "0.5"])
def folder(request):
    return Path(__file__).parents[1] / f"conformance/fixtures/{request.param}-torch-options"


def assert_as_recorded(folder, model, variant, name):
    expected = np.load(folder / f"{name}.npz").values()
    for actual, wanted in zip(torch_options.results(model, variant), expected, strict=True):
        assert_close(actual, wanted, 5 * TOLERANCE[DTYPES[variant]])


@pytest.mark.parametrize("variant", ["float32", "bfloat16"])
def test_a_state_dict_and_a_pickle(folder, variant):
    rebuilt = torch_options.made(variant)
    rebuilt.load_state_dict(torch.load(folder / f"{variant}_state.pt"))
    for model in rebuilt, torch.load(folder / f"{variant}_pickled.pt", weights_only=False):
        assert_as_recorded(folder, model, variant, variant)


@pytest.mark.parametrize("variant", torch_options.VARIANTS)
def test_an_exported_program_that_holds_our_ops(folder, variant):
    program = torch.export.load(folder / f"{variant}.pt2")
    assert "ln_layers" in program.graph_module.print_readable(print_output=False)
    assert_as_recorded(folder, program.module(), variant, variant)


def test_a_keras_models_state_dict_and_pickle(folder):
    rebuilt = torch_options.keras_model()
    # The seeds' keys are numbered by how many layers the process has made.
    found = rebuilt.load_state_dict(torch.load(folder / "keras_state.pt"), strict=False)
    assert all("seed_generator" in key for key in found.missing_keys + found.unexpected_keys)
    for model in rebuilt, torch.load(folder / "keras_pickled.pt", weights_only=False):
        assert_as_recorded(folder, model, "float32", "keras")
