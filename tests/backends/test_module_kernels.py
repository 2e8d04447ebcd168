"""What the PyTorch modules hand to the kernels: a wide state, and nothing unchecked."""

import contextlib

import numpy as np
import pytest

import ln_layers
from ln_layers._native import checks
from ln_layers._native.libraries import libraries
from tests.backends.support import both_cells, both_paths, only_on
from tests.backends.test_wide_state import error
from tests.support.compare import assert_close

only_on("torch")

import torch  # noqa: E402

from ln_layers._backends.torch import native  # noqa: E402
from tests.backends import modules  # noqa: E402
from tests.backends.modules import CELLS, FEATURES, STACKS, leaves, normal, randomized  # noqa: E402

saved_tensors_hooks = torch.autograd.graph.saved_tensors_hooks


@both_cells
@both_paths
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("way", ["autocast", "cast"])
@pytest.mark.sampled(2)
def test_a_thousand_steps_in_16_bits(kind, path, dtype, way):
    torch.manual_seed(0)
    module = STACKS[kind](16, 64, batch_first=True).to(dtype if way == "cast" else torch.float32)
    x, dy = normal(0, 2, 1, 16, dtype=dtype).expand(-1, 1000, -1), np.zeros((2, 1000, 64))
    dy[:, -1] = normal(1, 2, 64, dtype=dtype).double()
    zeros = [np.zeros((1, 2, 64))] * (1 + (kind == "lstm"))
    outputs, gradients = modules.stack(module, x.double().numpy(), zeros, dy, zeros)
    with path(), torch.autocast("cpu", dtype, enabled=way == "autocast"):
        y, *states = leaves(module(x))
    assert [t.dtype for t in (y, *states)] == [dtype, dtype, torch.float32][: 1 + len(zeros)]
    y.backward(torch.tensor(dy, dtype=dtype))
    assert error([y.detach().double()], outputs[:1]) < 0.01
    found = [weight.grad.double() for weight in module.parameters()]
    assert error(found, gradients[1 + len(zeros) :]) < 0.02


@both_paths
@pytest.mark.parametrize("rows", [1, 2])
def test_a_cell_in_a_loop_keeps_c_wide(path, rows):
    torch.manual_seed(0)
    cell, x = CELLS["lstm"](16, 64, proj_size=32), normal(0, rows, 16, dtype=torch.float32)

    def last_c(narrow):
        state = [x.new_zeros(rows, n, dtype=torch.bfloat16) for n in (32, 64)]
        with path(), torch.no_grad(), torch.autocast("cpu", enabled=narrow):
            for _ in range(300):
                state = cell(x, state)
        return state[1]

    assert (c := last_c(True)).dtype == torch.float32
    assert error([c], [last_c(False)]) < 0.01


@both_cells
@pytest.mark.parametrize("shape", [(1,), (3,), (1, 1), (1, 3)], ids=str)
def test_one_step_exports(kind, shape):
    module = randomized((CELLS if len(shape) == 1 else STACKS)[kind](FEATURES, 4).double())
    x = normal(0, *shape, FEATURES)
    program = torch.export.export(module, (normal(1, *x.shape),)).module()
    with ln_layers.standard_ops():
        expected = leaves(module(x))
    for actual, wanted in zip(leaves(program(x)), expected, strict=True):
        assert_close(actual.detach(), wanted.detach(), 1e-11)


class Norm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gamma = torch.nn.Parameter(normal(0, FEATURES, dtype=torch.float32))

    def forward(self, x):
        return ln_layers.layer_norm(x, self.gamma)


MODULES = {
    "short way": lambda: STACKS["lstm"](FEATURES, 4),
    "cell": lambda: CELLS["gru"](FEATURES, 4),
    "general way": lambda: STACKS["lstm"](FEATURES, 4, zoneout=0.5).eval(),
    "norm": Norm,
}
every_way = pytest.mark.parametrize("make", MODULES.values(), ids=MODULES)


def loss(module, unpack=None):
    x = normal(0, 3, FEATURES, dtype=torch.float32)
    with saved_tensors_hooks(torch.detach, unpack) if unpack else contextlib.nullcontext():
        y = leaves(module(x))[0]
    return y.square().sum()


def floats(change):
    return lambda t: change(t) if t.is_floating_point() and t.dim() else t


@every_way
@pytest.mark.parametrize(
    "unpack",
    [
        floats(torch.Tensor.bfloat16),
        lambda t: t[..., :1] if t.shape[-1:] == (FEATURES,) else t,
        lambda t: t[..., 1:] if t.dtype == torch.uint8 or t.shape == (2, 3) else t,
    ],
    ids=["dtype", "size", "activations"],
)
def test_a_hook_that_changes_a_saved_tensor_is_refused(make, unpack):
    total = loss(make(), unpack)
    with pytest.raises(ValueError, match=r"must (still )?be .* with shape .*got"):
        total.backward()


@every_way
@pytest.mark.parametrize(
    "unpack",
    [floats(lambda t: torch.stack([t, t], -1)[..., 0]), floats(lambda t: (-t)._neg_view())],
    ids=["strided", "negated"],
)
def test_a_hook_may_change_the_layout(make, unpack):
    weights = list((module := make()).parameters())
    actual, expected = (torch.autograd.grad(loss(module, u), weights) for u in (unpack, None))
    for found, wanted in zip(actual, expected, strict=True):
        assert_close(found, wanted, 1e-6)


@every_way
def test_a_cast_between_the_passes_is_refused(make):
    total = loss(module := make())
    module.double()
    with pytest.raises(ValueError, match=r"must (still )?be .*float32 .*got .*float64"):
        total.backward()


@every_way
@pytest.mark.parametrize("when", ["forward", "backward"])
def test_a_weight_whose_storage_was_freed_is_refused(make, when):
    total = loss(module := make())
    next(module.parameters()).untyped_storage().resize_(0)
    with pytest.raises((ValueError, RuntimeError), match="storage"):
        loss(module) if when == "forward" else total.backward()


@pytest.mark.parametrize("works", [True, False])
def test_a_layer_that_was_exported_on_a_cpu_is_checked_on_a_card(monkeypatch, works):
    module, x = randomized(STACKS["lstm"](FEATURES, 4).double()), normal(0, 3, 2, FEATURES)
    program, expected, layer = (
        torch.export.export(module, (x,)).module(),
        module(x)[0],
        native.layer,
    )
    monkeypatch.setattr(native, "_described", lambda _: native.CPU._replace(kind="cuda"))
    if not works:
        monkeypatch.setattr(native, "layer", lambda *a: (2 * layer(*a)[0], layer(*a)[1]))
    monkeypatch.setattr(checks, "_verdicts", {})
    for name, value in {"mode": "auto", "cuda_obstacle": None, "_told": {}}.items():
        monkeypatch.setattr(libraries, name, value)
    with contextlib.nullcontext() if works else pytest.warns(RuntimeWarning, match="wrong answer"):
        assert_close(program(x)[0].detach(), expected.detach(), 1e-11)
    assert [(use.part, fault is None) for (_, use, *_), fault in checks._verdicts.items()] == [
        ("layer", works)
    ]
