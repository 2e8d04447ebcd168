"""PyTorch's compiler, transformations and replicas, through the kernels."""

import functools
import importlib
import os

import keras
import numpy as np
import pytest

import ln_layers
from ln_layers import _backends
from ln_layers._functions import arguments, recurrent
from ln_layers._functions.noise import Noise
from ln_layers._native import abi
from ln_layers._spec import CellSpec
from ln_layers._spec.types import SequenceOptions
from tests.backends.support import array, both_paths, normal, only_on, randomized, run_replicas
from tests.backends.support import framework as torch
from tests.support.compare import assert_close

only_on("torch")
checkpoint = importlib.import_module("torch.utils.checkpoint").checkpoint
SHAPE = 4, 3, 5
WEIGHTS = [normal(i, s) for i, s in enumerate([(5, 15), (5, 15), (15,), (15,), (2, 15)])]


def gru(kernel, recurrent_kernel, input_gamma, recurrent_gamma, bias):
    return recurrent.Cell(CellSpec("gru", 5), dict(locals()))


def norm(x, *weights):
    return ln_layers.layer_norm(x, weights[2][:5], weights[3][:5]) + ln_layers.rms_norm(x, axis=1)


def step(x, *weights):
    return recurrent.step(_backends.of(x), gru(*weights), x[:, 0], [x[:, 1]], Noise())[0]


def sequence(x, *weights, growth=0.0):
    options, flags = SequenceOptions(max_gradient_growth=growth), (x[..., 0] > -1, x[..., 1] > 1)
    return recurrent.sequence(
        _backends.of(x), gru(*weights), x, [x[:, 0]], options, Noise(), *flags
    )[0]


every_kernel = pytest.mark.parametrize("function", [norm, step, sequence])


def with_gradients(function, x):
    inputs = [value.detach().requires_grad_() for value in (x, *WEIGHTS)]
    y = function(*inputs)
    return [y, *torch.autograd.grad(y.sin().sum(), inputs, materialize_grads=True)]


def assert_same(actual, expected, tolerance=1e-10):
    for a, b in zip(actual, expected, strict=True):
        assert_close(array(a), array(b), tolerance)


@every_kernel
def test_compile_has_no_graph_break(function):
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    for shape in (SHAPE, (6, 4, 5)):  # The second makes the sizes symbolic.
        x = normal(0, shape)
        assert_same(with_gradients(compiled, x), with_gradients(function, x))


@pytest.mark.slow
@every_kernel
def test_inductor(function):
    x = normal(0, SHAPE)
    assert_same(
        with_gradients(torch.compile(function, fullgraph=True), x), with_gradients(function, x)
    )


def test_a_compiled_keras_model_breaks_no_graph_in_our_code():
    stack = [ln_layers.FusedLayerNorm(), ln_layers.LayerNormLSTM(4)]
    model, x = keras.Sequential([keras.Input(SHAPE[1:]), *stack]), normal(0, SHAPE, "float32")
    explanation = torch._dynamo.explain(model)(x)
    places = [str(reason.user_stack[-1].filename) for reason in explanation.break_reasons]
    assert [place for place in places if "ln_layers" in place] == []
    assert sum("_apply_flat" in graph.code for graph in explanation.graphs) >= 1
    assert_same([torch.compile(model, backend="aot_eager")(x)], [model(x)], 1e-6)


@every_kernel
def test_inputs_and_gradients_need_not_be_contiguous(function):
    x = normal(0, (5, 3, 8)).permute(2, 1, 0)[::2]
    assert not x.is_contiguous()
    actual = with_gradients(lambda *a: function(*a).transpose(0, -1).sum(0), x)
    with ln_layers.standard_ops():
        assert_same(actual, with_gradients(lambda *a: function(*a).transpose(0, -1).sum(0), x))


def second(function, x):
    x = x.detach().requires_grad_()
    (first,) = torch.autograd.grad(function(x, *WEIGHTS).flatten()[-1], x, create_graph=True)
    return torch.autograd.grad((first * first).sum() + x.sum(), x)[0] - 1


def forward_mode(function, x):
    return torch.func.jvp(lambda x: function(x, *WEIGHTS), (x,), (x,))[1]


def dual_numbers(function, x):
    with torch.autograd.forward_ad.dual_level():
        y = function(torch.autograd.forward_ad.make_dual(x, x), *WEIGHTS)
        return torch.autograd.forward_ad.unpack_dual(y).tangent


other_derivatives = pytest.mark.parametrize("derivative", [second, forward_mode, dual_numbers])


@every_kernel
@other_derivatives
def test_other_derivatives_match_finite_differences(function, derivative):
    x = normal(0, SHAPE)
    actual = derivative(function, x)
    if derivative is second:
        direction = torch.func.grad(lambda x: function(x, *WEIGHTS).flatten()[-1])
        v = 2 * direction(x)
    else:
        direction, v = lambda x: function(x, *WEIGHTS), x
    assert_same([actual], [(direction(x + 1e-7 * v) - direction(x - 1e-7 * v)) / 2e-7], 1e-5)


@both_paths
@other_derivatives
def test_the_guard_has_no_other_derivative(derivative, path):
    with path(), pytest.raises(NotImplementedError, match="max_gradient_growth"):
        derivative(lambda *a: sequence(*a, growth=100.0), normal(0, SHAPE))


@every_kernel
def test_a_vectorised_jacobian(function):
    def jacobian(**options):
        return torch.autograd.functional.jacobian(function, (normal(0, SHAPE), *WEIGHTS), **options)

    assert_same(jacobian(vectorize=True), jacobian())


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_a_trace_passes_its_check_and_is_saved(tmp_path):
    cells = keras.layers.RNN(ln_layers.LayerNormGRUCell(4), return_sequences=True)
    stack = [ln_layers.FusedLayerNorm(), cells, ln_layers.LayerNormLSTM(4)]
    model = randomized(keras.Sequential([keras.Input(SHAPE[1:]), *stack]), None)
    torch.jit.trace(model, normal(0, SHAPE, "float32")).save(tmp_path / "traced.pt")
    x = normal(1, (7, *SHAPE[1:]), "float32")
    assert_same([torch.jit.load(tmp_path / "traced.pt")(x)], [model(x)], 1e-5)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize("form", ["layer", "RNN", "chunks"])
def test_checkpointing_finds_the_same_masks(form, seed, reentrant):
    noise = {"zoneout": 0.5, "dropconnect": 0.3, "dropout": 0.3, "recurrent_dropout": 0.3}

    def results(run):
        torch.manual_seed(0)
        layer = ln_layers.LayerNormGRU(5, return_sequences=True, seed=seed, **noise)
        randomized(layer, SHAPE)
        x = normal(0, (4, 6, 5), "float32").requires_grad_()

        def steps(chunk, h):
            for now in chunk.unbind(1):
                h, _ = layer.cell(now, h, training=True)
            return h

        def sequence(x):
            if form == "chunks":
                layer.cell.reset_dropout_mask()
                return run(steps, x[:, 3:], run(steps, x[:, :3], x[:, 0]))
            rnn = layer if form == "layer" else keras.layers.RNN(layer.cell)
            return run(lambda x: rnn(x, training=True), x)

        (sequence(x).sin().sum() + sequence(2 * x).sin().sum()).backward()
        return [x.grad, *(weight.value.grad for weight in layer.trainable_weights)]

    recomputed = results(functools.partial(checkpoint, use_reentrant=reentrant))
    assert_same(recomputed, results(lambda function, *inputs: function(*inputs)), 1e-5)


def test_checkpointing_that_cannot_find_the_masks_is_refused():
    layer, x = ln_layers.LayerNormGRU(5, zoneout=0.5), normal(0, SHAPE, "float32")
    layer.build(SHAPE)
    torch.manual_seed(1)  # Other tests have used the tickets of seed 0.
    y = checkpoint(layer, x, training=True, use_reentrant=False, preserve_rng_state=False)
    with pytest.raises(RuntimeError, match="preserve_rng_state=True"):
        y.sum().backward()


def test_other_devices_get_standard_ops():
    assert ln_layers.layer_norm(torch.ones(2, 3, device="meta")).device.type == "meta"


def test_the_kernels_use_pytorchs_threads_and_start_none():
    x = torch.ones(2048, 2048)
    torch.set_num_threads(2)
    x.sin()
    before = len(os.listdir("/proc/self/task"))
    ln_layers.layer_norm(x)
    assert abi.Runtime.from_buffer_copy(_backends.named("torch").plan._cpu(2)).pool
    assert len(os.listdir("/proc/self/task")) == before


def small_model():
    stack = [ln_layers.FusedLayerNorm(), ln_layers.LayerNormLSTM(4, input_offset=True)]
    return randomized(keras.Sequential([keras.Input(SHAPE[1:]), *stack]), None)


def gradients(model, call, rows):
    call(normal(0, SHAPE, "float32")[rows]).sin().mean().backward()
    return [array(weight.value.grad) for weight in model.trainable_weights]


def check_dtensors():
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

    mesh = init_device_mesh("cpu", (2,))
    plain = [normal(i, s).requires_grad_() for i, s in enumerate([(5, 4, 6), (6,), (6,)])]
    y = ln_layers.layer_norm(*plain)
    expected = [y, *torch.autograd.grad(y.sin().sum(), plain)]
    for placement in (Shard(0), Shard(2), Replicate()):  # Five rows are split unevenly.
        x = distribute_tensor(plain[0], mesh, [placement])
        inputs = [x, distribute_tensor(plain[1], mesh), plain[2]]
        y = ln_layers.layer_norm(*inputs)
        assert placement == Shard(2) or y.placements == (placement,)
        *spread, dbeta = y, *torch.autograd.grad(y.full_tensor().sin().sum(), inputs)
        assert_same([*(value.full_tensor() for value in spread), dbeta], expected)


def replica(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)
    model = small_model()
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    np.savez(f"{folder}/{rank}.npz", *gradients(model, wrapped, slice(2 * rank, 2 * rank + 2)))
    check_dtensors()
    torch.distributed.barrier()
    os._exit(0)  # Without tearing the group down, which is not under test.


def test_distributed_data_parallel_and_dtensors(tmp_path):
    run_replicas(__name__, tmp_path)
    model = small_model()
    expected = gradients(model, model, slice(None))
    for rank in range(2):
        assert_same(np.load(tmp_path / f"{rank}.npz").values(), expected, 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
@pytest.mark.parametrize("given", [(), ("gamma",), ("beta",), ("gamma", "beta")], ids=str)
def test_a_repeated_norm_skips_its_checks_and_gives_the_same(dtype, given, monkeypatch):
    def leaf(seed, shape):
        return torch.tensor(
            array(normal(seed, shape)), dtype=getattr(torch, dtype)
        ).requires_grad_()

    x, weights = leaf(0, SHAPE).transpose(0, 1), {n: leaf(len(n), (4, 5)) for n in given}

    def results():
        y = ln_layers.layer_norm(x, **weights, axis=(1, 2))
        leaves = x, *weights.values()
        first = torch.autograd.grad(y.sin().sum(), leaves, retain_graph=True)
        (slope,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
        return y, *first, *torch.autograd.grad(slope.square().sum(), leaves)

    monkeypatch.setattr(_backends.named("torch").eager_norm, "_routes", {})
    expected = results()
    with pytest.raises(ValueError, match="epsilon"):
        ln_layers.layer_norm(x, **weights, axis=(1, 2), epsilon=-1.0)
    with pytest.raises(TypeError, match="axis"):
        ln_layers.layer_norm(x, **weights, axis=(1.0, 2))
    monkeypatch.setattr(arguments, "check_axes", None)
    torch.testing.assert_close(results(), expected)
