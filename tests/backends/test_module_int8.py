"""`ln_layers.torch.quantize`.

`KERAS_BACKEND=torch python -m tests.backends.test_module_int8 FOLDER` wrote the fixtures.
"""

import sys
from pathlib import Path

import numpy as np
import pytest

from tests.backends.support import both_cells, both_paths, only_on

only_on("torch")

import torch  # noqa: E402

from ln_layers.torch import quantize  # noqa: E402
from tests.backends.modules import CELLS, STACKS, leaves, normal, randomized  # noqa: E402
from tests.backends.test_int8 import FEATURES, FIXTURES, ONE_CODE  # noqa: E402
from tests.support import docs, int8  # noqa: E402
from tests.support.compare import assert_close, random_mask  # noqa: E402


def inputs(*shape):
    return normal(0, *shape, FEATURES, dtype=torch.float32)


def assert_all_close(found, expected, tolerance):
    for a, b in zip(leaves(found), leaves(expected), strict=True):
        assert_close(a.detach().float(), b.detach().float(), tolerance)


def modules():
    deep = STACKS["lstm"](FEATURES, 5, 2, bidirectional=True, proj_size=3)
    others = (
        STACKS["gru"](FEATURES, 4, bias=False),
        CELLS["lstm"](FEATURES, 4, norm_placement="gates"),
    )
    return torch.nn.ModuleList([deep, *others]).eval()


def results(model):
    return leaves([module(inputs(3)) for module in model])


@both_paths
@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize(("kind", "form"), [("lstm", {"proj_size": 3}), ("gru", {})])
def test_a_layer_computes_the_stated_function(kind, form, grad, path):
    module = quantize(randomized(STACKS[kind](FEATURES, 7, batch_first=True, **form)))
    x, rng, (layer,) = inputs(20, 4), np.random.default_rng(0), module.layers
    flags = {"mask": random_mask(rng, 20, 4), "reset": rng.random((20, 4)) < 0.3}
    states = [normal(1, 1, 20, width).float() for width in module._spec.state_widths]
    with path(), torch.set_grad_enabled(grad):
        y, last = module(x, tuple(states) if kind == "lstm" else states[0], **flags)
    weights = {role: v.detach().double().numpy() for role, v in layer._cell().weights.items()}
    given = x.numpy(), [state[0].numpy() for state in states]
    expected = int8.of_roles(module._spec, weights, *given, zero_masked_output=True, **flags)
    expected.check(y.detach(), expected.y, "y")
    for found, wanted in zip(leaves(last), expected.states, strict=True):
        expected.check(found[0].detach(), wanted, "a state")


@both_cells
@torch.no_grad()
def test_a_cell_takes_a_layers_steps(kind):
    layer, cell = (
        quantize(randomized(STACKS[kind](FEATURES, 6))),
        quantize(CELLS[kind](FEATURES, 6)),
    )
    cell.load_state_dict(layer.layers[0].state_dict())
    state = None
    for x, y in zip(inputs(3, 1), layer(inputs(3, 1))[0], strict=True):
        assert torch.equal(leaves(state := cell(x, state))[0], y)


@torch.no_grad()
def test_the_copy_is_close_and_follows_every_write_to_its_weights():
    model = randomized(modules())
    before, copy, other = results(model), quantize(model), quantize(modules())
    assert_all_close(results(model), before, 0)
    assert_all_close(results(copy), before, 0.1)
    assert sum(value.dtype == torch.int8 for value in copy.state_dict().values()) == 14
    results(other)
    other.load_state_dict(copy.state_dict())
    assert_all_close(results(other), results(copy), 0)
    other[2].weight_ih_t.numpy()[:] = 0  # PyTorch cannot see this write.
    assert_all_close(other[2](inputs(3)), copy[2](0 * inputs(3)), 0)
    with pytest.raises(RuntimeError, match=r"size mismatch for 0\.layers\.0\.weight_ih_t"):
        other.load_state_dict(model.state_dict(), strict=False)


def test_the_stored_modules():
    (rebuilt := quantize(modules())).load_state_dict(torch.load(FIXTURES / "state_dict.pt"))
    for model in rebuilt, torch.load(FIXTURES / "modules.pt", weights_only=False):
        assert_all_close(results(model), torch.load(FIXTURES / "results.pt"), ONE_CODE)


def test_packed_compiled_autocast_and_exported():
    module, x = quantize(randomized(STACKS["lstm"](FEATURES, 5))), inputs(3, 2)
    y = module(x)[0]
    packed = torch.nn.utils.rnn.pack_padded_sequence(x, [3, 3])
    assert torch.equal(module(packed)[0].data, y.flatten(0, 1))
    compiled = torch.compile(module, backend="aot_eager", fullgraph=True)(x)[0]
    assert torch.equal(compiled, y)
    with pytest.raises(NotImplementedError, match="is for inference"):
        compiled.sum().backward()
    with torch.autocast("cpu"):
        assert_all_close(module(x)[0], y, 0.05)
    program = torch.export.export(module, (x,))
    assert "ln_layers" not in program.graph_module.code
    assert_all_close(program.module()(x)[0], y, ONE_CODE)


def test_the_documented_copy():
    small = docs.run("docs/int8.md", "In PyTorch")["small"]
    assert small[1].layers[0].weight_ih_t.dtype == torch.int8


def test_refusals():
    copy = quantize(model := modules())
    with pytest.raises(NotImplementedError, match="is for inference"):
        results(copy)[-1].sum().backward()
    with pytest.raises(ValueError, match=r"model\.0\.layers\.0 is already quantised"):
        quantize(copy)
    with pytest.raises(ValueError, match="no initial values"):
        copy[1].reset_parameters()
    with pytest.raises(ValueError, match="got a LSTM with none"):
        quantize(torch.nn.LSTM(2, 2))
    with pytest.raises(TypeError, match="got a dict"):
        quantize({})
    model[2].weight_hh_t.data[1, 1] = torch.nan
    with pytest.raises(ValueError, match=r"model\.2\.weight_hh_t must be finite .* got nan"):
        quantize(model)
    torch.nn.utils.parametrizations.weight_norm(model[1].layers[0], "weight_hh_t")
    with pytest.raises(ValueError, match="remove its parametrization"):
        quantize(model[1])


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(exist_ok=True)
    torch.save(stored := quantize(randomized(modules())), folder / "modules.pt")
    torch.save(stored.state_dict(), folder / "state_dict.pt")
    torch.save([value.detach() for value in results(stored)], folder / "results.pt")
