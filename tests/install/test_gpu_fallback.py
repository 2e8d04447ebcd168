"""The first-use GPU check, with the CPU standing in for a GPU."""

import concurrent.futures
import warnings

import keras
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels as registry

import ln_layers
from ln_layers._functions import choice
from ln_layers._native import probes
from ln_layers._backends.tensorflow.loading import kernels
from tests.install.scenarios import X, native_op_types
from tests.support import reference
from tests.support.compare import assert_close

GPU = "/job:localhost/device:CPU:0"  # Not how the XLA check spells the CPU.
pytestmark = pytest.mark.skipif(kernels.ops is None, reason="needs the native kernels")
needs_xla = pytest.mark.skipif(kernels.xla_problem is not None, reason="needs the XLA library")
real_on_cpu = choice._on_cpu


def forget_checks():
    probes.gpu_problem.cache_clear()
    probes.xla_problem.cache_clear()


@pytest.fixture(autouse=True)
def _working_gpu(monkeypatch):
    monkeypatch.setattr(probes, "gpus", lambda: [GPU])
    monkeypatch.setattr(choice, "_on_cpu", lambda: False)
    monkeypatch.setattr(choice, "_warned_of", set())
    monkeypatch.setattr(kernels, "mode", "auto")
    monkeypatch.setattr(kernels, "cuda_problem", None)
    monkeypatch.setattr(kernels, "cuda_architectures", "sm_90")
    forget_checks()
    yield
    forget_checks()


@pytest.fixture
def our_warnings():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield lambda: [str(w.message) for w in caught if "ln-layers" in str(w.message)]


@pytest.fixture(params=["no CUDA code", "old driver", "wrong answer"])
def fault(request, monkeypatch):
    """Breaks the GPU. Returns the cause and the cure that the user must be given."""

    def fail(x):
        raise tf.errors.InternalError(None, None, "failed with cudaErrorInsufficientDriver")

    if request.param == "no CUDA code":
        monkeypatch.setattr(kernels, "cuda_problem", "no nvcc was found. Put nvcc on PATH")
        return "no nvcc was found", "Put nvcc on PATH"
    old_driver = request.param == "old driver"
    monkeypatch.setattr(probes, "_normalise", fail if old_driver else tf.zeros_like)
    cause = "cudaErrorInsufficientDriver" if old_driver else "gave the wrong answer"
    return cause, "built for sm_90. Update the NVIDIA driver"


def model():
    rnns = keras.layers.RNN(ln_layers.LayerNormGRUCell(3), True), ln_layers.LayerNormLSTM(2)
    return keras.Sequential([keras.Input(X.shape[1:]), ln_layers.FusedLayerNorm(), *rnns])


def traced(function, **options):
    return tf.function(lambda x: function(x), autograph=False, **options).get_concrete_function(X)


def test_a_working_gpu_is_checked_once_and_used(monkeypatch, our_warnings):
    calls, normalise = [], probes._normalise
    monkeypatch.setattr(probes, "_normalise", lambda x: calls.append(x) or normalise(x))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        functions = list(pool.map(traced, [ln_layers.layer_norm] * 4))
    assert all(native_op_types(f.graph) == {"LnLayersNorm"} for f in functions)
    assert (len(calls), our_warnings()) == (1, [])


@needs_xla
def test_only_the_sequence_layers_stay_out_of_xla_on_a_gpu():
    assert [layer.supports_jit for layer in model().layers] == [True, True, False]
    assert native_op_types(traced(ln_layers.layer_norm, jit_compile=True).graph)


def test_a_failed_check_warns_once_and_uses_standard_ops_in_place(fault, our_warnings):
    network = model()
    for options in ({}, {"jit_compile": True}):
        norm = traced(ln_layers.layer_norm, **options)
        assert_close(norm(tf.constant(X)), reference.norm(X)[0], 2e-5)
        for graph in (norm.graph, traced(network, **options).graph):
            assert native_op_types(graph) == set()
            assert not any("CPU" in op.device for op in graph.get_operations())
    assert all(layer.supports_jit for layer in network.layers)
    (warning,) = our_warnings()
    assert all(words in warning for words in fault)
    assert fault[0] in ln_layers.info()["cuda_problem"]


def test_require_raises_at_every_use(fault, monkeypatch):
    monkeypatch.setattr(kernels, "mode", "require")
    for _ in range(2):
        with pytest.raises(RuntimeError, match=f"its GPU kernels cannot run.*{fault[0]}"):
            ln_layers.layer_norm(X)
    with ln_layers.standard_ops():
        assert_close(ln_layers.layer_norm(X), reference.norm(X)[0], 2e-5)


def test_ops_placed_on_the_cpu_stay_native(fault, monkeypatch, our_warnings):
    def on_cpu(x):
        with tf.device("/CPU:0"):
            return ln_layers.layer_norm(x)

    monkeypatch.setattr(choice, "_on_cpu", real_on_cpu)
    assert (native_op_types(traced(on_cpu).graph), our_warnings()) == ({"LnLayersNorm"}, [])
    assert native_op_types(traced(ln_layers.layer_norm).graph) == set()


@needs_xla
def test_a_wrong_answer_only_under_xla(monkeypatch, our_warnings):
    check = probes._wrong_answer

    def wrong_on_gpu_under_xla(device, jit):
        with monkeypatch.context() as patch:
            if jit and device == GPU:
                patch.setattr(probes, "_normalise", lambda x: 0 * x)
            return check(device, jit)

    monkeypatch.setattr(probes, "_wrong_answer", wrong_on_gpu_under_xla)
    assert not ln_layers.FusedLayerNorm().supports_jit
    compiled = traced(ln_layers.layer_norm, jit_compile=True)
    assert native_op_types(compiled.graph) == set()
    assert_close(compiled(tf.constant(X)), reference.norm(X)[0], 2e-5)
    assert native_op_types(traced(ln_layers.layer_norm).graph) == {"LnLayersNorm"}
    (warning,) = our_warnings()
    assert "gave the wrong answer" in warning
    assert "jit_compile=False" in warning


@pytest.mark.parametrize("name", ["Norm", "CellStep", "Sequence"])
def test_every_op_has_a_gpu_kernel_so_soft_placement_cannot_move_it(name):
    for op in (f"LnLayers{name}", f"LnLayers{name}Grad"):
        devices = {k.device_type for k in registry.get_registered_kernels_for_op(op).kernel}
        assert devices >= {"CPU", "GPU"}
