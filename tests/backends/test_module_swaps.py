"""Programs that were written for `torch.nn.LSTM`, with only the class swapped."""

import copy
import os
import subprocess
import sys

import pytest

from tests.backends.support import both_cells, kernels_used, only_on, run_replicas

only_on("torch")

import torch  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn.utils import parametrizations, parametrize, prune, rnn  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

import ln_layers  # noqa: E402
from ln_layers.torch import _direct, _packed  # noqa: E402
from tests.backends.modules import CELLS, FEATURES, STACKS, leaves, normal, randomized  # noqa: E402
from tests.backends.test_module_habits import ROOT, STORED, results  # noqa: E402
from tests.backends.test_modules import assert_same  # noqa: E402

X = normal(0, 4, 3, FEATURES)
every_class = pytest.mark.parametrize("cls", [*STACKS.values(), *CELLS.values()])


def made(cls, **options):
    """In float64, with its input."""
    module = randomized(cls(FEATURES, 6, dtype=torch.float64, **options))
    return module, X if cls in STACKS.values() else X[0]


def weights_of(module):
    return module.layers[0] if hasattr(module, "layers") else module


def run_python(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr


def by_side(name, p):
    if "weight_ih" in name:
        nn.init.xavier_uniform_(p)
    elif "weight_hh" in name:
        nn.init.orthogonal_(p)
    else:
        p.data.zero_()


LOOPS = {
    "by name": lambda name, p: (
        nn.init.normal_(p, 0, 0.1) if "weight" in name else nn.init.zeros_(p)
    ),
    "orthogonal": lambda name, p: nn.init.orthogonal_(p) if "weight" in name else None,
    "by dim": lambda _, p: nn.init.xavier_uniform_(p) if p.dim() > 1 else nn.init.zeros_(p),
    "uniform": lambda _, p: nn.init.uniform_(p, -0.08, 0.08),
    "by side": by_side,
}


@both_cells
@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_that_initialises_leaves_a_module_that_learns(kind, loop):
    torch.manual_seed(0)
    module, head = STACKS[kind](3, 24), nn.Linear(24, 1)
    before = module.layers[0].weight_hh_t.clone()
    for name, parameter in module.named_parameters():
        LOOPS[loop](name, parameter)
    assert not torch.equal(module.layers[0].weight_hh_t, before)
    optimizer = torch.optim.Adam([*module.parameters(), *head.parameters()], 0.01)
    for _ in range(150):
        x = torch.randn(6, 64, 3)
        y = x[-3, :, 0] - x[-1, :, 1]
        loss = (head(module(x)[0][-1])[:, 0] - y).square().mean() / y.var()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss < 0.1


def test_a_pruned_state_dict_of_0_3_loads():
    module = STACKS["lstm"](FEATURES, 4, num_layers=2, bidirectional=True)
    old = {k[2:]: v for k, v in torch.load(STORED / "state_dict.pt").items() if k.startswith("0.")}
    module.load_state_dict(old)
    expected, kernel = module(X.float()), old.pop("layers.0.kernel")
    old |= {"layers.0.kernel_orig": kernel / 2, "layers.0.kernel_mask": 0 * kernel + 2}
    prune.identity(randomized(module).layers[0], "weight_ih_t")
    module.load_state_dict(old)
    assert_same(module(X.float()), expected, 1e-6)


@every_class
@pytest.mark.parametrize("options", [{}, {"bias": False, "input_offset": True}], ids=str)
def test_plain_calls_go_the_short_way_and_give_the_same_bits(cls, options, monkeypatch):
    module, x = made(cls, **options)
    with monkeypatch.context() as patch:
        patch.setattr(_direct, "is_open", lambda: False)
        expected = results(module, x=x)
    monkeypatch.setattr(ln_layers._backends.torch.operator, "run", None)
    assert_same(results(module, x=x), expected, 1e-14)
    with torch.inference_mode():
        assert_same(module(x), expected[: len(leaves(module(x)))], 1e-14)


@every_class
def test_nothing_is_reused_after_a_weight_changes(cls):
    module, x = made(cls)
    weights = weights_of(module)
    changes = [
        lambda: weights.weight_hh_t.data.mul_(-1),
        lambda: weights.input_gain.data.add_(1),
        lambda: setattr(
            weights.weight_hh_t, "data", weights.weight_hh_t.data.T.flip(1).contiguous().T
        ),
        lambda: weights.offset.neg_(),
        lambda: prune.l1_unstructured(weights, "weight_ih_t", 0.5),
        lambda: parametrizations.weight_norm(weights, "weight_hh_t"),
        lambda: parametrize.register_parametrization(weights, "input_gain", nn.Tanh()),
        lambda: module.register_forward_pre_hook(lambda _, args: (-args[0],)),
    ]
    for change in changes:
        module(x)
        change()
        with ln_layers.standard_ops():
            expected = results(module, x=x)
        assert_same(results(module, x=x), expected)
    y = leaves(module(x))[0]
    with torch.no_grad():
        weights.gate_bias.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
    weights.gate_bias.data = weights.gate_bias.data[..., :-1]
    with pytest.raises(ValueError, match="shape"):
        module(x)


@pytest.mark.parametrize(
    ("cls", "options"),
    [(CELLS["gru"], {}), (STACKS["lstm"], {"proj_size": 2})],
)
def test_gradcheck_with_mapped_gradients_and_to_second_order(cls, options):
    module, x = made(cls, **options)
    names = list(dict(module.named_parameters()))

    def call(x, *weights):
        return tuple(
            leaves(torch.func.functional_call(module, dict(zip(names, weights, strict=True)), x))
        )

    inputs = x[:2].clone().requires_grad_(), *module.parameters()
    assert torch.autograd.gradcheck(
        call, inputs, fast_mode=True, check_batched_grad=True, check_forward_ad=True
    )
    assert torch.autograd.gradgradcheck(call, inputs, fast_mode=True)


def packed(lengths, seed=1):
    rows = [normal(seed + i, length, FEATURES) for i, length in enumerate(lengths)]
    return rnn.pack_sequence(rows, enforce_sorted=False)


@both_cells
def test_rows_of_very_different_lengths_cost_little_padding(kind):
    lengths = [3] * 40 + [300, 20, 90] + [1] * 20
    module, x = made(STACKS[kind], num_layers=2, bidirectional=True)[0], packed(lengths)
    batches = _packed.Layout(x).batches
    assert len(batches) > 1
    assert sum(live.numel() for _, live, _ in batches) < 4 * sum(lengths)
    whole, _ = rnn.pad_packed_sequence(x)
    mask = torch.arange(300)[:, None] < torch.tensor(lengths)

    def unpacked(x):
        y, last = module(x)
        return rnn.pad_packed_sequence(y)[0], last

    expected = results(module, lambda x: module(x, mask=mask), whole)
    assert_same(results(module, unpacked, x), expected, 1e-9)


class Packing(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.rnn = made(STACKS[kind], bidirectional=True)[0]

    def forward(self, x, lengths):
        y, last = self.rnn(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        return rnn.pad_packed_sequence(y)[0], last


@both_cells
def test_a_trace_takes_any_batch_and_length(kind, tmp_path):
    model, x = Packing(kind), normal(1, 7, 2, FEATURES)
    traced = torch.jit.trace(model, (normal(0, 5, 4, FEATURES), torch.tensor([5, 2, 3, 1])))
    assert_same(traced(x, torch.tensor([3, 7])), model(x, torch.tensor([3, 7])))
    torch.jit.trace(model.rnn, X).save(tmp_path / "traced.pt")
    assert_same(torch.jit.load(tmp_path / "traced.pt")(x), model.rnn(x))


@pytest.mark.parametrize("grad", [True, False])
def test_compile_with_a_packed_sequence(grad):
    model = Packing("gru")
    compiled = torch.compile(model, backend="aot_eager")
    for lengths in torch.tensor([[4, 2, 3], [1, 4, 4]]):
        with torch.set_grad_enabled(grad):
            assert_same(compiled(X, lengths), model(X, lengths))
    assert "layer_backward" in kernels_used(lambda x: model(x, lengths)[0], X)


def test_symbolic_trace_keeps_a_module_as_one_node():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.cell = made(STACKS["lstm"])[0], CELLS["gru"](6, 6).double()
            self.cell.register_forward_hook(lambda *call: 2 * call[-1])

        def forward(self, x):
            y, (h, _) = self.lstm(x, reset=x[..., 0] > 0)
            return self.cell(y[0], h[0])

    traced = torch.fx.symbolic_trace(model := Model())
    assert [n.target for n in traced.graph.nodes if n.op == "call_module"] == ["lstm", "cell"]
    assert_same(traced(X), model(X), 0)


@every_class
def test_the_flops_are_those_of_torchs_own(cls):
    module, x = made(cls)
    stock = getattr(nn, cls.__qualname__.removeprefix("LayerNorm"))(FEATURES, 6).double()

    def counted(model):
        state = torch.utils._pytree.tree_map(lambda s: s.detach().requires_grad_(), model(x))
        with FlopCounterMode(display=False) as counter:
            y = model(x.clone().requires_grad_(), state[1] if x.dim() == 3 else state)
            leaves(y)[0].sum().backward()
        return counter.get_total_flops()

    assert counted(module) == counted(stock) > 0


@every_class
def test_what_programs_ask_of_a_module(cls):
    module, _ = made(cls)
    assert cls.__name__ == cls.__qualname__
    assert not hasattr(module, "bias")  # `transformers` would zero it, as a norm's.
    assert repr(module).startswith(f"LayerNorm{module.mode}")
    assert (module.input_size, module.hidden_size, module.use_bias) == (FEATURES, 6, True)
    if cls in STACKS.values():
        deep = cls(FEATURES, 6, 2, bidirectional=True)
        assert [each[0].shape[0] for each in deep.all_weights] == [FEATURES, FEATURES, 12, 12]
        assert set(leaves(deep.all_weights)) == set(deep.parameters())


@every_class
def test_outputs_can_be_changed_in_place_and_differentiated_twice_over(cls):
    module, x = made(cls)
    outputs = leaves(module(x))
    assert len({value.data_ptr() for value in outputs}) == len(outputs)
    expected = results(module, lambda x: 2 * leaves(module(x))[0], x)
    assert_same(results(module, lambda x: leaves(module(x))[0].mul_(2), x), expected)
    first, again = (
        torch.autograd.grad(outputs[-1].sum(), [*module.parameters()], retain_graph=True)
        for _ in range(2)
    )
    assert_same(first, again, 0)


@every_class
def test_strided_inputs_and_states_frozen_weights_and_no_rows(cls):
    module, x = made(cls)
    state = module(x)[1] if x.dim() == 3 else module(x)
    state = torch.utils._pytree.tree_map(torch.Tensor.detach, state)
    x_t, state_t = torch.utils._pytree.tree_map(lambda t: t.mT.contiguous().mT, (x, state))
    expected = results(module, lambda x: module(x, state), x)
    assert_same(results(module, lambda x: module(x, state_t), x_t), expected, 0)
    leaves(module(x[..., :0, :]))[0].sum().backward()
    assert not any(p.grad.any() for p in module.parameters())

    module.zero_grad()
    weights_of(module).weight_hh_t.requires_grad_(False)
    leaves(module(x))[0].sum().backward()
    (frozen,) = (p for p in module.parameters() if p.grad is None)
    assert frozen is weights_of(module).weight_hh_t
    assert not leaves(module.requires_grad_(False)(x))[0].requires_grad


def test_a_state_carried_between_calls_and_dropout_of_everything():
    module, _ = made(STACKS["lstm"], num_layers=2)
    first, state = module(X[:1])
    assert_same(torch.cat([first, module(X[1:], state)[0]]), module(X)[0])
    dropping = made(STACKS["lstm"], num_layers=2, dropout=1)[0]
    assert_same(dropping(X)[0], dropping(-X)[0], 0)
    assert_same(dropping.eval()(X), module(X), 0)


def replica(rank, folder):
    from torch.distributed.fsdp import fully_shard

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)
    module, x = made(STACKS["lstm"], num_layers=2)[0], normal(0, 3, 4, FEATURES)
    parallel = nn.parallel.DistributedDataParallel(copy.deepcopy(module))
    for model, own in (module, x), (parallel, x[:, 2 * rank : 2 * rank + 2]):
        for _ in range(2):  # A second step fails if a parameter took no part in the first.
            (model(own)[0].sin().mean() + model(2 * own)[0].mean()).backward()
    assert_same(*([p.grad for p in model.parameters()] for model in (parallel, module)))

    for cls, given in (STACKS["lstm"], x.float()), (CELLS["gru"], x[0].float()):
        torch.manual_seed(0)
        whole, sharded = cls(FEATURES, 7), cls(FEATURES, 7, device="meta")
        fully_shard(sharded, mesh=torch.distributed.device_mesh.init_device_mesh("cpu", (2,)))
        torch.manual_seed(rank)  # The first rank's draw counts.
        sharded.to_empty(device="cpu").reset_parameters()
        assert_same([p.full_tensor() for p in sharded.parameters()], [*whole.parameters()], 0)
        for model in whole, sharded:
            leaves(model(given))[0].sin().sum().backward()
        found = [p.grad.full_tensor() for p in sharded.parameters()]
        assert_same(found, [p.grad for p in whole.parameters()], 1e-5)
    torch.distributed.barrier()
    os._exit(0)  # Without tearing the group down, which is not under test.


def test_two_ranks_replicated_and_sharded(tmp_path):
    run_replicas(__name__, tmp_path)


FORK = """
import multiprocessing, os, torch
from ln_layers.torch import LayerNormLSTM
torch.set_num_threads(2)
lstm = LayerNormLSTM(256, 256)
assert torch.get_num_threads() == 2
work = lambda: lstm(torch.ones(20, 64, 256))[0].sum().backward()
worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
worker.start()
worker.join(60)
assert worker.exitcode == 0
"""


def test_a_forked_worker_can_call_a_module():
    run_python(FORK)


def test_writing_a_tensorboard_log_loads_no_tensorflow_adapter(tmp_path):
    script = """
import sys, ln_layers.torch
from torch.utils.tensorboard import SummaryWriter
SummaryWriter(sys.argv[1]).add_scalar("loss", 1)
assert "keras" in sys.modules or "tensorflow" in sys.modules
assert "ln_layers._backends.tensorflow" not in sys.modules
"""
    run_python(script, tmp_path, KERAS_BACKEND="tensorflow")


def test_a_preloaded_openmp_is_the_one_that_runs_the_kernels(tmp_path):
    source = "int calls; void GOMP_parallel(void (*f)(void*), void* data) { ++calls; f(data); }"
    library = tmp_path / "libother.so"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    script = """
import ctypes, torch, ln_layers
torch.set_num_threads(2)
x, calls = torch.empty(2048, 2048), ctypes.c_int.in_dll(ctypes.CDLL(None), "calls")
before = calls.value
ln_layers.layer_norm(x)
assert calls.value > before
"""
    run_python(script, LD_PRELOAD=str(library))


@pytest.mark.parametrize("growth", [None, "auto", 1.0])
@pytest.mark.parametrize("kind", STACKS)
def test_a_vectorized_jacobian_is_the_looped_one_whatever_the_guard(kind, growth):
    module, x = made(STACKS[kind], max_gradient_growth=growth)
    found, expected = (
        torch.autograd.functional.jacobian(lambda x: module(x)[0], x, vectorize=vectorize)
        for vectorize in (True, False)
    )
    torch.testing.assert_close(found, expected)
