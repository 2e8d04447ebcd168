"""`ln_layers.torch` in ONNX Runtime, and its weights in the other front ends."""

import keras
import numpy as np
import pytest

from tests.backends.support import LAYERS, both_cells, every_form, only_on
from tests.backends.support import randomized as keras_randomized

only_on("torch")

import onnxruntime  # noqa: E402
import torch  # noqa: E402

import ln_layers  # noqa: E402
from tests.backends.modules import CELLS, FEATURES, STACKS, leaves, normal, randomized  # noqa: E402
from tests.backends.test_module_swaps import run_python  # noqa: E402
from tests.backends.test_modules import assert_same  # noqa: E402
from tests.support import docs  # noqa: E402
from tests.support.runtimes import onnx_op_counts  # noqa: E402


def export(model, inputs, path, dynamo, axes=None):
    names = [f"input{i}" for i in range(len(inputs))]
    options = {}
    if axes:
        options["dynamic_axes"] = dict(zip(names, axes, strict=True))
    options |= {"input_names": names, "dynamo": dynamo, "external_data": False, "verbose": False}
    torch.onnx.export(model.eval(), inputs, path, **options)


def served(path, *inputs):
    session = onnxruntime.InferenceSession(path)
    names = [given.name for given in session.get_inputs()]
    return session.run(None, dict(zip(names, (x.numpy() for x in leaves(inputs)), strict=True)))


@pytest.mark.parametrize(("cls", "dynamo"), [(STACKS["lstm"], True), (CELLS["lstm"], False)])
def test_one_step_has_no_loop_and_takes_a_large_mean(cls, dynamo, tmp_path):
    class Model(torch.nn.Sequential):
        def forward(self, x):
            return ln_layers.layer_norm(x), leaves(self[0](x))[0]

    model, x = Model(cls(64, 6)), 1e4 + normal(0, 1, 2, 64, dtype=torch.float32)
    x = x if dynamo else x[0]
    export(model, (x,), path := tmp_path / "model.onnx", dynamo)
    assert not onnx_op_counts(path).keys() & {"Loop", "Scan"}
    assert_same(served(path, x), model.double()(x.double()), 1e-5)


@both_cells
def test_the_torchscript_exporter_takes_a_bare_layer(kind, tmp_path):
    module, x = randomized(STACKS[kind](FEATURES, 6)), normal(0, 7, 2, FEATURES).float()
    export(module, (x[:4],), path := tmp_path / "model.onnx", False, [[0]])
    assert_same(served(path, x), module(x), 2e-5)


def test_the_documented_export_and_its_8_bit_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lstm = docs.run("docs/deployment.md", "From PyTorch")["lstm"]
    docs.run("docs/deployment.md", "8-bit weights")
    x, (whole, small) = torch.randn(3, 70, 80), (tmp_path / f"{n}.onnx" for n in ("model", "small"))
    assert onnx_op_counts(whole)["LayerNormalization"] == 6
    assert small.stat().st_size < 0.35 * whole.stat().st_size
    assert_same(served(whole, x), lstm(x), 1e-4)
    y, expected = served(small, x)[0], lstm(x)[0].detach().numpy()
    assert np.std(y - expected) < 0.1 * np.std(expected)


@every_form
def test_weights_move_between_keras_and_pytorch(kind, form):
    x, options = normal(0, 2, 4, FEATURES), {"return_sequences": True, "dtype": "float64"}
    layer = LAYERS[kind](6, input_offset=True, norm_epsilon=0.1, zoneout=0.2, **form, **options)
    keras_randomized(layer, x.shape)
    module = ln_layers.torch.from_weights("ln_layers", layer, batch_first=True, dtype=x.dtype)
    assert_same(module.eval()(x)[0], layer(x))
    assert_same(ln_layers.from_weights("ln_layers", randomized(module), **options)(x), module(x)[0])


@both_cells
def test_a_loaded_carry_and_a_missing_bias_move_too(kind):
    x, module = (
        normal(0, 2, 4, FEATURES).float(),
        STACKS[kind](FEATURES, 6, bias=False, batch_first=True),
    )
    if kind == "lstm":
        module.load_state_dict(
            STACKS[kind](FEATURES, 6, bias=False, normalize_carry=True).state_dict()
        )
    layer = ln_layers.from_weights("ln_layers", randomized(module), return_sequences=True)
    assert_same(layer(x), module(x)[0], 1e-5)
    back = ln_layers.torch.from_weights(
        "ln_layers", keras_randomized(layer, None).cell, batch_first=True
    )
    assert_same(back(x)[0], layer(x), 1e-5)


@both_cells
def test_a_module_with_no_bias_stays_without(kind):
    source, target = (randomized(STACKS[kind](FEATURES, 6, bias=False)) for _ in range(2))
    target.reset_parameters()
    target.load_state_dict(ln_layers.torch.from_weights("ln_layers", source).state_dict())
    assert_same(target(x := normal(0, 2, 4, FEATURES).float()), source(x), 1e-6)


def test_the_documented_move_of_a_stack():
    stack = [ln_layers.LayerNormLSTM(128, return_sequences=True) for _ in range(2)]
    model, x = keras.Sequential([keras.Input([None, 80]), *stack]), torch.randn(2, 3, 80)
    names = docs.run("docs/migrating.md", "Between Keras and PyTorch", model=model)
    assert_same([names["lstm"](x)[0], keras.Sequential(names["layers"])(x)], [model(x)] * 2, 1e-5)


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        (lambda: STACKS["gru"](3, 4, 2), {}, "one layer in one direction, got a LayerNormGRU of 2"),
        (lambda: LAYERS["gru"](4), {}, "must be built"),
        (lambda: torch.nn.GRU(3, 4), {}, "of ln_layers, got a GRU"),
        (lambda: keras_randomized(LAYERS["gru"](4, "relu"), (1, 1, 3)), {}, "default activations"),
        (lambda: CELLS["gru"](3, 4), {"hidden_size": 5}, "hidden_size=5 contradicts"),
        (lambda: CELLS["gru"](3, 4), {"bidirectional": True}, "bidirectional=True contradicts"),
        (lambda: CELLS["lstm"](3, 4), {"bias": False}, "bias=False would drop"),
    ],
)
def test_from_weights_names_what_is_wrong(weights, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ln_layers.torch.from_weights("ln_layers", weights(), **options)


def test_from_weights_takes_parameters_in_bfloat16_and_needs_no_keras():
    run_python("""
import sys, torch
from ln_layers.torch import from_weights
shapes = {"linear.weight": (12, 9), "layer_norm.weight": (12,), "layer_norm.bias": (12,)}
given = {n: torch.nn.Parameter(torch.randn(s).bfloat16()) for n, s in shapes.items()}
plain = {name: value.detach().float().numpy() for name, value in given.items()}
x = torch.randn(3, 2, 5)
assert torch.equal(*(from_weights("dreamer_gru", weights)(x)[0] for weights in (given, plain)))
assert "keras" not in sys.modules
""")
