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
from tests.backends.test_module_swaps import every_class, made  # noqa: E402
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
        model.get_submodule(key.removesuffix(".kernel")).weight_ih_t.data.copy_(state[key])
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


@pytest.mark.parametrize("change", [prune.identity, nn.utils.weight_norm])
def test_an_old_pickle_whose_gamma_a_hook_computes(change, monkeypatch):
    plain, cell = nn.Module(), object.__new__(CELLS["lstm"])
    vars(plain).update(vars(unmigrated(monkeypatch).cell))
    gamma, x = plain.input_gamma.detach().clone(), torch.randn(2, plain.input_size)
    cell.__setstate__(vars(change(plain, "input_gamma")))
    whole = torch.load(OLD / "pickled.pt", weights_only=False)[0].cell
    assert_same(cell(x), whole(x), 1e-6)
    getattr(cell, "input_gamma_orig" if change is prune.identity else "input_gamma_g").data *= 2
    whole.input_gain.data = 2 * gamma - 1
    assert_same(cell(x), whole(x), 1e-6)


def test_no_old_pickle_keeps_a_bias_for_transformers_to_zero():
    model = torch.load(OLD / "pickled.pt", weights_only=False)[0]
    ours = [module for module in model.modules() if hasattr(module, "_spec")]
    assert [(m.use_bias, hasattr(m, "bias")) for m in ours] == [(True, False)] * 8


@pytest.mark.parametrize("noise", [1e-6, 1e-2])
@pytest.mark.parametrize("options", [{}, {"normalize_carry": True}, {"cell_clip": 0.5}], ids=str)
def test_noise_on_every_array_loads_round_after_round(options, noise):
    torch.manual_seed(0)
    source, x = made(CELLS["lstm"], **options)
    target = made(CELLS["lstm"], cell_clip=options.get("cell_clip"))[0]
    for _ in range(20):
        state = {k: v + noise * torch.randn_like(v) for k, v in source.state_dict().items()}
        target.load_state_dict(state)
        assert torch.equal(target.form, source.form)
    assert_same(target(x), source(x), 30 * noise)
    with pytest.raises(RuntimeError, match=r"stored with (normalize_carry|cell_clip)="):
        made(CELLS["lstm"], cell_clip=2)[0].load_state_dict(state)


def test_a_mean_of_two_forms_is_refused():
    states = [made(CELLS["lstm"], normalize_carry=c)[0].state_dict() for c in (True, False)]
    mean = {key: (value + states[1][key]) / 2 for key, value in states[0].items()}
    with pytest.raises(RuntimeError, match="mixed with another form's"):
        made(CELLS["lstm"])[0].load_state_dict(mean)


def test_a_keras_layer_takes_a_state_dict_with_noise():
    layer = ln_layers.LayerNormLSTM(3)
    expected = layer(X)
    state = {k: v + 1e-6 if v.is_floating_point() else v for k, v in layer.state_dict().items()}
    layer.load_state_dict(state)
    assert_same(layer(X), expected, 1e-4)


@every_class
@pytest.mark.parametrize("device", ["meta", "cpu"])
def test_copying_the_parameters_after_to_empty_copies_the_function(cls, device, monkeypatch):
    source, x = made(cls)
    model = nn.Sequential(cls(x.shape[-1], 6, device=device, dtype=x.dtype))
    monkeypatch.setattr(torch, "empty_like", lambda t, device: t.new_ones(t.shape, device=device))
    model.to_empty(device="cpu")
    for to, value in zip(model.parameters(), source.parameters(), strict=True):
        to.data.copy_(value)
    assert_same(model(x), source(x), 0)


@every_class
def test_assigning_the_parameters_alone_to_a_meta_module(cls):
    source, x = made(cls)
    target = cls(x.shape[-1], 6, device="meta")
    target.load_state_dict(dict(source.named_parameters()), strict=False, assign=True)
    assert_same(target(x), source(x), 0)


def test_a_move_keeps_the_offset_and_the_carry_of_a_file():
    (model := Model()).load_state_dict(old_state())
    assert_as_stored(model.double().float())


def test_a_keras_cell_takes_a_state_dict_with_no_carry():
    cell = ln_layers.LayerNormLSTMCell(3)
    cell(X[0], [torch.ones(len(X[0]), 3)] * 2)
    state = cell.state_dict()
    cell.load_state_dict({k: v for k, v in state.items() if "carry" not in k and "form:" not in k})
    assert cell.state_carry.normalized.numpy() == 1
