"""The first-use check of the CPU kernels, as on Windows, Arm and macOS."""

import keras
import numpy as np
import pytest

import ln_layers
from ln_layers import _backends
from ln_layers._native import checks
from ln_layers._native.libraries import libraries
from tests.backends.support import BACKEND, framework, normal, randomized, sampled_on
from tests.support.compare import assert_close

X = normal(0, (3, 4, 5), "float32")
WRONG = "its CPU kernels.*a test call on the CPU gave the wrong answer"
native = _backends.of_keras().native


@pytest.fixture
def untrusted(monkeypatch):
    monkeypatch.setattr(checks, "CPU_IS_TRUSTED", False)
    monkeypatch.setattr(checks, "_verdicts", {})
    monkeypatch.setattr(libraries, "mode", "auto")
    monkeypatch.setattr(libraries, "_told", {})


def plant_fault(monkeypatch, name):
    """Makes the outputs of that kernel 10% too large."""
    kernel = getattr(native, name)

    def wrong(*arguments):
        y, *others = kernel(*arguments)
        return 1.1 * y, *others

    monkeypatch.setattr(native, name, wrong)


def verdicts():
    return [(use.part, use.kind, fault) for (_, use, *_), fault in checks._verdicts.items()]


def calling(layer, x=X, *arguments, quantized=False):
    randomized(layer, x.shape)
    if quantized:
        layer.quantize("int8")
    return lambda: keras.ops.convert_to_numpy(keras.tree.flatten(layer(x, *arguments))[0])


def cell(rows):
    return calling(ln_layers.LayerNormGRUCell(5), X[:rows, 0], [X[:rows, 1]])


# A call, the function of `native` that serves it, and what must be checked.
CALLS = {
    "norm": (lambda: calling(ln_layers.FusedLayerNorm()), "norm", ("norm", "lstm")),
    "inner norm": (lambda: calling(ln_layers.FusedRMSNorm(axis=1)), "norm", ("norm", "lstm")),
    "gru": (lambda: calling(ln_layers.LayerNormGRU(6)), "layer", ("layer", "gru")),
    "cell": (lambda: cell(3), "layer", ("layer", "gru")),
    "cell of one row": (lambda: cell(1), "step", ("step", "gru")),
    "int8": (
        lambda: calling(ln_layers.LayerNormLSTM(6), quantized=True),
        "layer",
        ("int8", "lstm"),
    ),
}


@pytest.mark.parametrize("name", CALLS)
@sampled_on("jax", 1)
def test_a_right_kernel_is_checked_once(untrusted, name):
    make, _, checked = CALLS[name]
    call = make()
    np.testing.assert_array_equal(call(), call())
    assert verdicts() == [(*checked, None)]


@pytest.mark.parametrize("name", CALLS)
@sampled_on("jax", 1)
def test_a_wrong_kernel_gives_one_warning_and_standard_ops(untrusted, monkeypatch, name):
    make, kernel, _ = CALLS[name]
    plant_fault(monkeypatch, kernel)
    with pytest.warns(RuntimeWarning, match=WRONG) as caught:  # noqa: PT031
        call = make()
        found = call(), call()
    assert sum("ln-layers" in str(warning.message) for warning in caught) == 1
    with ln_layers.standard_ops():
        np.testing.assert_array_equal(found, [call()] * 2)
    monkeypatch.setattr(libraries, "mode", "require")
    with pytest.raises(RuntimeError, match=WRONG):
        call()


@pytest.mark.skipif(BACKEND != "torch", reason="the modules are PyTorch's")
@pytest.mark.parametrize("quantized", [False, True])
def test_the_modules_short_way_is_checked(untrusted, monkeypatch, quantized):
    module = ln_layers.torch.LayerNormLSTM(5, 11 + quantized)  # No other test has their routes.
    module = ln_layers.torch.quantize(module) if quantized else module
    plant_fault(monkeypatch, "layer")
    with framework.no_grad():
        with pytest.warns(RuntimeWarning, match=WRONG):
            found = module(X)[0]
        with ln_layers.standard_ops():
            assert framework.equal(found, module(X)[0])


@pytest.mark.skipif(BACKEND != "torch", reason="the modules are PyTorch's")
def test_a_checked_module_compiles_as_one_graph(untrusted):
    module = ln_layers.torch.LayerNormGRU(5, 7)

    def both(x):
        return ln_layers.layer_norm(module(x)[0])

    compiled = framework.compile(both, fullgraph=True, dynamic=True, backend="eager")
    assert_close(compiled(X).detach().numpy(), both(X).detach().numpy(), 1e-5, "y")
    assert verdicts() == [("layer", "gru", None), ("norm", "lstm", None)]


@pytest.mark.skipif(BACKEND != "torch", reason="the programs are PyTorch's")
def test_a_program_that_was_exported_elsewhere_is_checked(monkeypatch, request):
    class Both(framework.nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn, self.norm = ln_layers.torch.LayerNormGRU(5, 5), ln_layers.FusedAddLayerNorm()

        def forward(self, x):
            return self.norm([self.rnn(x)[0], x])

    module = Both()
    expected, program = module(X), framework.export.export(module, (X,)).module()
    request.getfixturevalue("untrusted")
    for name in "layer", "norm":
        plant_fault(monkeypatch, name)
    with pytest.warns(RuntimeWarning, match=WRONG), framework.profiler.profile() as profile:
        found = program(X)
    assert [part for part, _, fault in verdicts() if fault] == ["layer", "norm"]
    assert "aten::sigmoid" in {event.name for event in profile.events()}
    assert_close(found.detach().numpy(), expected.detach().numpy(), 1e-5, "y")


def test_linux_on_x86_64_checks_nothing(monkeypatch):
    monkeypatch.setattr(checks, "_verdicts", {})
    calling(ln_layers.FusedLayerNorm())()
    assert bool(verdicts()) == (ln_layers.info()["platform"] != "Linux x86_64")
