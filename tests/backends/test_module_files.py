"""`state_dict`s and pickles of today and of 0.3, as people take them apart and merge them."""

import io

import numpy as np
import pytest

from tests.backends.support import only_on

only_on("torch")

import torch  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn.utils import prune  # noqa: E402

import ln_layers  # noqa: E402
from ln_layers.torch._weights import Weights  # noqa: E402
from tests.backends.modules import CELLS  # noqa: E402
from tests.backends.test_module_habits import STORED  # noqa: E402
from tests.backends.test_module_swaps import every_class, made, weights_of  # noqa: E402
from tests.backends.test_modules import assert_same  # noqa: E402
from tests.backends.torch_defaults import Model, X  # noqa: E402

OLD = STORED.with_name("0.3-torch-defaults")


def old_state():
    return torch.load(OLD / "states.pt")["model"]


def assert_as_stored(model):
    assert_same(model(X), np.load(OLD / "results.npz")["model"], 1e-5)


def unmigrated(monkeypatch):
    """The pickled model, with the attributes that 0.3 gave it."""
    with monkeypatch.context() as patch:
        patch.setattr(Weights, "__setstate__", nn.Module.__setstate__)
        return torch.load(OLD / "pickled.pt", weights_only=False)[0]


@every_class
def test_todays_parameters_alone_are_not_taken_for_an_old_file(cls):
    (source, x), target = made(cls), made(cls)[0]
    target.reset_parameters()
    target.load_state_dict(dict(source.named_parameters()), strict=False)
    assert_same(target(x), source(x))


def test_an_old_file_merged_into_a_new_one():
    model = Model()
    model.load_state_dict(model.state_dict() | old_state())
    assert_as_stored(model)


@pytest.mark.parametrize("left_out", [".kernel", ".offset"])
def test_part_of_an_old_file(left_out):
    model, state = Model(), old_state()
    model.load_state_dict({k: v for k, v in state.items() if left_out not in k}, strict=False)
    for key in [key for key in state if key.endswith(".kernel")]:
        model.get_submodule(key.removesuffix(".kernel")).kernel.data.copy_(state[key])
    assert_as_stored(model)


def test_an_old_pickle_leaves_a_state_dict_that_shares_its_memory(monkeypatch):
    old, file, model = unmigrated(monkeypatch), io.BytesIO(), Model()
    torch.save([old, old.state_dict()], file)
    file.seek(0)
    pickled, state = torch.load(file, weights_only=False)
    model.load_state_dict(state)
    assert_as_stored(model)
    assert_as_stored(pickled)


def test_a_pruned_old_pickle_has_todays_names(monkeypatch):
    plain, cell = nn.Module(), object.__new__(CELLS["lstm"])
    vars(plain).update(vars(unmigrated(monkeypatch).cell))
    kernel = prune.l1_unstructured(plain, "kernel", 0.5).kernel
    cell.__setstate__(vars(plain))
    cell.load_state_dict(cell.state_dict())
    assert_same(prune.remove(cell, "weight_ih_t").weight_ih_t, kernel)


def test_a_subclass_may_name_a_parameter_like_an_old_one():
    cell = made(CELLS["gru"])[0]
    cell.kernel_scale = nn.Parameter(torch.ones(1))
    cell.load_state_dict(cell.state_dict() | {"kernel_scale": torch.zeros(1)})
    assert cell.kernel_scale.item() == 0


def test_gammas_can_be_tied():
    first, second, third = (weights_of(made(CELLS["gru"])[0]) for _ in range(3))
    first.input_gamma = second.input_gamma = nn.Parameter(torch.full([18], 3.0))
    third.input_gamma = second.input_gamma
    assert first.input_gain is second.input_gain is third.input_gain
    assert third.input_gamma.tolist() == [3] * 18


def test_a_keras_cell_takes_a_state_dict_with_no_carry():
    cell = ln_layers.LayerNormLSTMCell(3)
    cell(X[0], [torch.ones(len(X[0]), 3)] * 2)
    state = cell.state_dict()
    cell.load_state_dict({k: v for k, v in state.items() if "carry" not in k and "form:" not in k})
    assert cell.state_carry.normalized.numpy() == 1
