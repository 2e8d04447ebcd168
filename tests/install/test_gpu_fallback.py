"""The first-use GPU check, with the CPU standing in for each GPU."""

import concurrent.futures
import contextlib
import re
import warnings

import keras
import pytest
import tensorflow as tf
from tensorflow.python.framework import config
from tensorflow.python.framework import kernels as registry

import ln_layers
from ln_layers._backends.tensorflow import devices, native
from ln_layers._backends.tensorflow.loading import kernels
from ln_layers._native import abi, checks
from ln_layers._native.libraries import libraries
from ln_layers._tables import KINDS
from tests.install.scenarios import X, native_op_types
from tests.support import reference
from tests.support.compare import assert_close

pytestmark = pytest.mark.skipif(kernels.ops is None, reason="needs the native kernels")
needs_xla = pytest.mark.skipif(kernels.xla_problem is not None, reason="needs the XLA library")


class Cards:
    """`fault(on, part)` may raise, or return a factor for that card's results.

    `kind` is the cell that is being checked.
    """

    def __init__(self):
        self.touched, self.fault, self._evaluate = [], lambda on, part: 1, native.evaluate

    def evaluate(self, function, arrays, dtypes, on):
        cpu, (_, is_native) = native.CPU._replace(compiled=on.compiled), function.args
        if on.kind != "cuda" or not is_native:
            return self._evaluate(function, arrays, dtypes, cpu)
        part = function.func.__name__.strip("_")
        self.kind = function.keywords.get("kind")
        self.touched.append((on.name, " ".join(filter(None, [self.kind, part])), dtypes[0]))
        factor = self.fault(on, part)
        y, *gradients = self._evaluate(function, arrays, dtypes, cpu)
        return [y, *(factor * gradient for gradient in gradients)]


@pytest.fixture(autouse=True)
def cards(monkeypatch):
    stand_in = Cards()
    monkeypatch.setattr(devices, "accelerators", lambda: ["/device:GPU:0", "/device:GPU:1"])
    monkeypatch.setattr(native, "evaluate", stand_in.evaluate)
    monkeypatch.setattr(checks, "_verdicts", {})
    settings = {"mode": "auto", "cuda_problem": None, "cuda_architectures": "sm_90", "_told": {}}
    for name, value in {**settings, "cuda": libraries.cpu}.items():
        monkeypatch.setattr(libraries, name, value)
    return stand_in


@pytest.fixture
def our_warnings():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield lambda: [str(w.message) for w in caught if "ln-layers" in str(w.message)]


def failing(message, error=tf.errors.InternalError, only=None):
    def fault(on, part):
        if only in (None, part):
            raise error(None, None, message)
        return 1

    return fault


@pytest.fixture(params=["no CUDA code", "old driver", "wrong gradient"])
def fault(request, monkeypatch, cards):
    """Breaks the GPU. Returns the cause and the cure that the user must be given."""
    if request.param == "no CUDA code":
        monkeypatch.setattr(libraries, "cuda_problem", "no nvcc was found. Put nvcc on PATH")
        return "no nvcc was found", "Put nvcc on PATH"
    old_driver = request.param == "old driver"
    cause = "cudaErrorInsufficientDriver" if old_driver else "gave the wrong answer"
    cards.fault = failing(f"failed with {cause}") if old_driver else lambda on, part: 0
    return cause, "built for sm_90. Update the NVIDIA driver"


def model():
    rnns = keras.layers.RNN(ln_layers.LayerNormGRUCell(3), True), ln_layers.LayerNormLSTM(3)
    return keras.Sequential([keras.Input(X.shape[1:]), ln_layers.FusedLayerNorm(), *rnns])


def traced(function, device=None, **options):
    def placed(x):
        with tf.device(device) if device else contextlib.nullcontext():
            return function(x)

    return tf.function(placed, autograph=False, **options).get_concrete_function(X)


def ops_of(*arguments, **options):
    return native_op_types(traced(*arguments, **options).graph)


def test_a_working_gpu_is_checked_once_and_used(cards, our_warnings):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ops_of, [ln_layers.layer_norm] * 4)) == [{"LnLayersNorm"}] * 4
    assert (cards.touched, our_warnings()) == ([("/device:GPU:0", "norm", "float32")], [])


def test_only_the_cards_kernels_and_dtypes_in_use_are_checked(cards):
    lstm = ln_layers.LayerNormLSTM(3, dtype="mixed_bfloat16")
    lstm.build(X.shape)
    assert ops_of(lstm, "/GPU:1") == {"LnLayersSequence"}
    assert ops_of(ln_layers.layer_norm, "/CPU:0") == {"LnLayersNorm"}
    assert set(cards.touched) == {("/device:GPU:1", f"{k} sequence", "bfloat16") for k in KINDS}


@pytest.mark.parametrize("part", ["step", "sequence"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_fault_in_any_one_kind_of_cell_is_found(cards, kind, part):
    cards.fault = lambda on, part: cards.kind != kind
    xp, card = ln_layers._backends.named("tensorflow"), checks.Device("cuda", "/device:GPU:0")
    assert "gave the wrong answer" in checks.problem(xp, part, "float32", card)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("part", checks.PARTS)
def test_working_kernels_pass(part, dtype):
    xp = ln_layers._backends.named("tensorflow")
    assert checks.problem(xp, part, dtype, checks.Device("cuda", "/device:GPU:0")) is None


def test_first_use_in_a_graph_of_tensorflow_1(cards, our_warnings):
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        assert_close(session.run(ln_layers.layer_norm(X)), reference.norm(X)[0], 2e-5)
    assert native_op_types(graph) == {"LnLayersNorm"}
    assert (len(cards.touched), our_warnings()) == (1, [])


@pytest.mark.parametrize(
    "passing",
    [
        failing("OOM when allocating tensor", tf.errors.ResourceExhaustedError),
        failing("cublasCreate failed with CUBLAS_STATUS_ALLOC_FAILED"),
    ],
)
def test_running_out_of_memory_is_no_verdict(cards, passing, our_warnings):
    cards.fault = passing
    with pytest.raises(tf.errors.OpError, match=r"OOM|ALLOC_FAILED"):
        ln_layers.layer_norm(X)
    cards.fault = lambda on, part: 1
    assert (ops_of(ln_layers.layer_norm), our_warnings()) == ({"LnLayersNorm"}, [])


def test_without_cublas_only_the_sequences_fall_back(cards, our_warnings):
    cards.fault = failing("sequences need cuBLAS, but it could not be loaded", only="sequence")
    assert ops_of(model()) == {"LnLayersNorm", "LnLayersCellStep"}
    (warning,) = our_warnings()
    assert "cuBLAS" in warning
    assert "driver" not in warning
    assert "cuBLAS" in ln_layers.info()["cuda_problem"]


def test_info_tells_which_loop_runs(monkeypatch):
    assert ln_layers.info()["recurrence"].startswith("stepwise, until a trial")
    monkeypatch.setattr(libraries, "recurrence", "resident")
    assert ln_layers.info()["recurrence"].startswith("resident where the weights fit")


@needs_xla
def test_only_the_sequence_layers_stay_out_of_xla_on_a_gpu():
    assert [layer.supports_jit for layer in model().layers] == [True, True, False]
    assert ops_of(ln_layers.layer_norm, jit_compile=True)


@needs_xla
def test_op_determinism_reaches_the_sequence_kernels(monkeypatch):
    def recurrences():
        """XLA's program shows the problems, which the ordinary kernels build with the same code."""

        def gradient(x):
            return tf.gradients(layer(x), x)

        program = tf.function(gradient, jit_compile=True, autograph=False)
        text = program.experimental_get_compiler_ir(tf.constant(X))("hlo", native.CPU.name)
        calls = re.findall(r"ln_layers_sequence_(\w+).*recurrence = (\d)", text)
        return {(direction, abi.RECURRENCES[int(code)]) for direction, code in calls}

    monkeypatch.setattr(devices, "accelerators", list)
    layer = ln_layers.LayerNormGRU(2)
    layer.build(X.shape)
    assert recurrences() == {("forward", "auto"), ("backward", "auto")}
    tf.config.experimental.enable_op_determinism()
    try:
        assert recurrences() == {("forward", "repeatable"), ("backward", "repeatable")}
    finally:
        config.disable_op_determinism()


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
    monkeypatch.setattr(libraries, "mode", "require")
    for _ in range(2):
        with pytest.raises(RuntimeError, match=f"its GPU kernels cannot run.*{fault[0]}"):
            ln_layers.layer_norm(X)
    with ln_layers.standard_ops():
        assert_close(ln_layers.layer_norm(X), reference.norm(X)[0], 2e-5)


def test_ops_placed_on_the_cpu_stay_native(fault, our_warnings):
    assert (ops_of(ln_layers.layer_norm, "/CPU:0"), our_warnings()) == ({"LnLayersNorm"}, [])
    assert ops_of(ln_layers.layer_norm) == set()


@needs_xla
def test_a_wrong_answer_only_under_xla(cards, our_warnings):
    cards.fault = lambda on, part: not on.compiled
    assert not ln_layers.FusedLayerNorm().supports_jit
    compiled = traced(ln_layers.layer_norm, jit_compile=True)
    assert native_op_types(compiled.graph) == set()
    assert_close(compiled(tf.constant(X)), reference.norm(X)[0], 2e-5)
    assert ops_of(ln_layers.layer_norm) == {"LnLayersNorm"}
    (warning,) = our_warnings()
    assert "gave the wrong answer" in warning
    assert "jit_compile=False" in warning


def test_a_tpu_gets_standard_ops(monkeypatch, cards, our_warnings):
    monkeypatch.setattr(devices, "accelerators", lambda: ["/device:TPU:0"])
    monkeypatch.setattr(libraries, "mode", "require")
    assert ops_of(model()) == ops_of(model(), "/CPU:0", jit_compile=True) == set()
    assert all(layer.supports_jit for layer in model().layers)
    assert ops_of(ln_layers.layer_norm, "/CPU:0") == {"LnLayersNorm"}
    assert (cards.touched, our_warnings()) == ([], [])


@pytest.mark.parametrize("name", ["Norm", "CellStep", "Sequence", "Matmul"])
def test_every_op_has_a_gpu_kernel_so_soft_placement_cannot_move_it(name):
    for op in (f"LnLayers{name}", f"LnLayers{name}Grad")[: 1 if name == "Matmul" else 2]:
        devices = {k.device_type for k in registry.get_registered_kernels_for_op(op).kernel}
        assert devices >= {"CPU", "GPU"}
        assert not any("TPU" in device for device in devices)
