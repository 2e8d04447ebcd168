"""What a PyTorch program does with any module, done with `ln_layers.torch`'s."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.backends.support import kernels_used, only_on

only_on("torch")

import torch  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from examples import ppo  # noqa: E402
from ln_layers._native import choice  # noqa: E402
from tests.backends import modules, torch_defaults  # noqa: E402
from tests.backends.modules import CELLS, FEATURES, STACKS, leaves, normal, randomized  # noqa: E402
from tests.backends.test_modules import assert_same  # noqa: E402
from tests.support import docs  # noqa: E402

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/conformance/fixtures/0.3-torch"
NOISE = dict.fromkeys(["dropout", "recurrent_dropout", "zoneout", "dropconnect"], 0.3)
X = normal(0, 4, 3, FEATURES, dtype=torch.float32)


def made(kind="lstm", **options):
    return randomized(STACKS[kind](FEATURES, 6, num_layers=2, bidirectional=True, **options))


def results(module, call=None, x=X):
    torch.manual_seed(0)
    outputs = leaves((module if call is None else call)(x))
    loss = sum(value.float().sin().sum() for value in outputs)
    return [*outputs, *torch.autograd.grad(loss, list(module.parameters()))]


@pytest.mark.parametrize(
    "other",
    [
        {"norm_placement": "gates"},
        {"norm_placement": "products"},
        {"input_offset": False},
        {"normalize_carry": True},
        {"cell_clip": 2},
    ],
    ids=str,
)
def test_another_forms_weights_are_refused(other):
    weights = made(norm_placement="sum").state_dict()
    with pytest.raises(RuntimeError, match=r"Unexpected key|would compute another function"):
        made(**{"norm_placement": "sum", **other}).load_state_dict(weights)


def test_the_form_survives_averaging_and_rounding():
    source, target = made(normalize_carry=True), made()
    weights = {name: sum([value / 3] * 3).bfloat16() for name, value in source.state_dict().items()}
    target.load_state_dict(weights)
    assert_same(target(X), source(X), 0.05)


@pytest.mark.parametrize("version", ["0.3", "0.4", "0.5"])
def test_a_program_with_default_arguments_trains_on_as_it_would_have(version):
    folder = STORED.with_name(f"{version}-torch-defaults")
    expected, states = np.load(folder / "results.npz"), torch.load(folder / "states.pt")
    optimizer = torch_defaults.adam(model := torch_defaults.Model())
    compiled = torch.compile(model, backend="eager")
    compiled(torch_defaults.X)
    model.load_state_dict(states["model"])
    optimizer.load_state_dict(states["adam"])
    with torch.device("meta"):
        late = torch_defaults.Model()
    late.load_state_dict(states["model"], assign=True)
    for opened in compiled, late, torch.export.load(folder / "exported.pt2").module():
        assert_same(opened(torch_defaults.X), expected["model"], 1e-5)
    for pair in (model, optimizer), torch.load(folder / "pickled.pt", weights_only=False):
        torch_defaults.step(*pair)
        assert_same(pair[0](torch_defaults.X), expected["next"], 1e-4)

    layers = torch_defaults.keras_model()
    # The seeds' keys are numbered by how many layers the process has made.
    found = layers.load_state_dict(torch.load(folder / "keras_state.pt"), strict=False)
    assert all("seed_generator" in key for key in found.missing_keys + found.unexpected_keys)
    assert_same(layers(torch_defaults.X), expected["keras"], 1e-5)


@pytest.mark.parametrize("name", ["zoneout", "dropconnect", "recurrent_dropout", "norm_epsilon"])
def test_an_option_can_be_set_later(name):
    module = made(**{name: 0.5})
    setattr(module, name, 0.25)
    assert getattr(module.reverse_layers[1], name) == 0.25
    assert_same(results(module), results(made(**{name: 0.25})), 0)
    with pytest.raises(ValueError, match=f"{name} must be .* got -1"):
        setattr(module, name, -1)


@pytest.mark.parametrize("name", ["normalize_carry", "hidden_size", "cell_clip", "input_offset"])
def test_an_option_that_the_weights_depend_on_cannot(name):
    with pytest.raises(AttributeError, match=f"{name} cannot change"):
        setattr(made(), name, 1 if name in ("hidden_size", "cell_clip") else True)


def test_the_stored_files_open():
    rebuilt, expected = modules.stored_modules(), list(np.load(STORED / "results.npz").values())
    rebuilt.load_state_dict(torch.load(STORED / "state_dict.pt"))
    for loaded in (rebuilt, torch.load(STORED / "modules.pt", weights_only=False)):
        assert_same(modules.stored_results(loaded), expected, 1e-5)
    exported = torch.export.load(STORED / "exported.pt2").module()
    assert_same(modules.stored_results([exported]), expected[3:6], 1e-5)


@pytest.mark.parametrize("name", NOISE)
def test_noise_follows_the_mode_and_the_seed(name):
    module = made(**{name: 0.3})
    first = results(module)
    assert not torch.equal(module(X)[0], first[0])
    assert_same(results(module), first, 0)
    assert not torch.equal(module.eval()(X)[0], first[0])
    assert_same(module(X), module(X), 0)


def test_initial_values_follow_the_seed_and_can_be_drawn_late():
    torch.manual_seed(3)
    module = STACKS["lstm"](FEATURES, 6, proj_size=2)
    late = STACKS["lstm"](FEATURES, 6, proj_size=2, device="meta")
    assert late(X.to("meta"))[0].shape == (4, 3, 2)
    torch.manual_seed(3)
    late.to_empty(device="cpu").reset_parameters()
    assert_same(late.state_dict(), module.state_dict(), 0)


@pytest.mark.parametrize("options", [{}, {"proj_size": 30}, {"hidden_size": 200}], ids=str)
def test_the_recurrent_matrix_is_torchs_orthogonal_one(options):
    torch.manual_seed(0)
    cell = CELLS["lstm"](**{"input_size": 16, "hidden_size": 6} | options)
    torch.manual_seed(0)
    for name, draw in ("weight_ih_t", "xavier_uniform_"), ("weight_hh_t", "orthogonal_"):
        actual = getattr(cell, name)
        assert_same(actual, getattr(torch.nn.init, draw)(torch.empty_like(actual)), 1e-5)


def test_building_leaves_other_threads_their_count(monkeypatch):
    """A new thread takes the count that any other has last set."""
    counts, before, draw = [], torch.get_num_threads(), torch.nn.init.xavier_uniform_

    def meanwhile(matrix, gain):
        with ThreadPoolExecutor(1) as pool:
            counts.append(pool.submit(torch.get_num_threads).result())
        return draw(matrix, gain)

    monkeypatch.setattr(torch.nn.init, "xavier_uniform_", meanwhile)
    torch.set_num_threads(2)
    try:
        CELLS["gru"](FEATURES, 6)
    finally:
        torch.set_num_threads(before)
    assert counts == [2]


def test_a_direction_may_be_wrapped_as_peft_does():
    class Wrapper(torch.nn.Module):
        def __init__(self, base_layer):
            super().__init__()
            self.base_layer = base_layer

        def forward(self, *args):
            return self.base_layer(*args)

    module = made()
    module.layers[0] = Wrapper(module.layers[0])
    module.norm_epsilon = 0.1
    assert_same(results(module), results(made(norm_epsilon=0.1)), 0)
    module.reset_parameters()
    assert module.layers[0].base_layer.input_gain.tolist() == [0] * 24


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_to_a_dtype(dtype):
    module = STACKS["gru"](FEATURES, 6)
    expected, actual = module(X)[0], results(module.to(dtype), x=X.to(dtype))
    assert {value.dtype for value in actual} == {dtype}
    assert_same(actual[0], expected, 0.05)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_draws_the_same_masks(reentrant):
    module, x = made(**NOISE), X.clone().requires_grad_()

    def gradient(call):
        torch.manual_seed(0)
        x.grad = None
        call(lambda x: module(x)[0]).sin().sum().backward()
        return x.grad

    recomputed = gradient(lambda f: checkpoint(f, x, use_reentrant=reentrant))
    assert_same(recomputed, gradient(lambda f: f(x)), 0)


def test_compile_with_no_graph_break():
    for module, x in [(made(proj_size=3, **NOISE), X), (CELLS["gru"](FEATURES, 6), X[0])]:
        compiled = torch.compile(module, backend="aot_eager", fullgraph=True)
        assert_same(results(module, compiled, x), results(module, x=x), 1e-5)


@pytest.mark.parametrize("dynamic", [None, True])
def test_compile_modules_whose_options_differ(dynamic):
    torch.compiler.reset()
    for value in 0.1, 0.5:
        module = randomized(STACKS["lstm"](FEATURES, 6, norm_epsilon=value, cell_clip=value))
        compiled = torch.compile(module, backend="aot_eager", fullgraph=True, dynamic=dynamic)
        assert_same(results(module, compiled), results(module), 1e-5)


def test_what_a_card_would_check_is_constant_to_the_compiler(monkeypatch):
    uses = []

    def has_kernel(_, use, *__):
        uses.append(use)
        return True

    def as_on_a_card(xp, x, describe):
        return xp.native.can_run(has_kernel, xp, describe(), x)

    monkeypatch.setattr(choice, "use_native", as_on_a_card)
    module = STACKS["lstm"](FEATURES, 9, cell_clip=2.0)
    torch.compile(module, backend="eager", fullgraph=True, dynamic=True)(X)
    assert [(u.part, u.width, u.clipped, u.time_major) for u in uses] == [("layer", 9, True, True)]


@pytest.mark.slow
def test_compile_with_inductor():
    module = made()
    assert_same(results(module, torch.compile(module, fullgraph=True)), results(module), 1e-4)


def test_a_strictly_exported_program_takes_any_size_and_trains():
    module, sizes = made(proj_size=3), {0: torch.export.Dim("steps"), 1: torch.export.Dim("batch")}
    program = torch.export.export(module, (X,), dynamic_shapes=[sizes], strict=True).module()
    x = normal(1, 7, 2, FEATURES, dtype=torch.float32)
    actual = dict(
        zip(["y", "h", "c", *dict(program.named_parameters())], results(program, x=x), strict=True)
    )
    expected = dict(
        zip(["y", "h", "c", *dict(module.named_parameters())], results(module, x=x), strict=True)
    )
    assert_same([actual[name] for name in expected], expected, 1e-6)
    assert "layer_backward" in kernels_used(lambda x: program(x)[0], x)


def test_the_ppo_example_learns(capsys):
    ppo.main(updates=30)
    assert float(capsys.readouterr().out.split()[-1]) > 0.8  # Chance is 0.25.


def test_the_documented_lines():
    names = docs.run("docs/torch.md", "PyTorch modules")
    assert names["output"].shape == (32, 50, 512)
    names = docs.run("README.md", "With PyTorch")
    assert names["loss"] < 0.5 * names["y"].var()


ALONE = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))  # as if they were not installed
import ln_layers.torch, torch
from ln_layers.__main__ import main
ln_layers.torch.LayerNormLSTM(3, 4)(torch.ones(2, 3))[0].sum().backward()
assert ln_layers.info()["native"]
del sys.argv[1:]
assert main() == 0
assert not any(map(sys.modules.get, ["keras", "tensorflow", "jax"]))
"""


@pytest.mark.parametrize("absent", [[], ["keras", "tensorflow"]], ids=["installed", "absent"])
def test_it_needs_no_keras_no_tensorflow_and_no_compiler(absent, tmp_path):
    environment = {"CXX": "absent", "LN_LAYERS_CACHE": tmp_path, "LN_LAYERS_KERNELS": "require"}
    command = [sys.executable, "-c", ALONE, *absent]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert not list(tmp_path.iterdir())
