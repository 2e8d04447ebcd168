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
from ln_layers._backends.tensorflow import adapters, devices, native
from ln_layers._backends.tensorflow.loading import kernels
from ln_layers._native import abi, checks
from ln_layers._native.libraries import libraries
from ln_layers._spec.tables import KINDS
from tests.install.scenarios import X, native_op_types
from tests.support import reference
from tests.support.compare import assert_close
from tests.support.tf_helpers import assert_all_close, native_ops, outputs_and_gradients, variables

pytestmark = pytest.mark.skipif(kernels.ops is None, reason="needs the native kernels")
needs_xla = pytest.mark.skipif(kernels.xla_obstacle is not None, reason="needs the XLA library")


class Cards:
    """`fault(on, part)` may raise, or return a factor for that card's results.

    `use` is what is being checked.
    """

    def __init__(self):
        self.touched, self.fault, self._evaluate = [], lambda on, part: 1, native.evaluate

    def evaluate(self, function, arrays, dtypes, on):
        cpu, (_, is_native) = native.CPU._replace(compiled=on.compiled), function.args
        if on.kind != "cuda" or not is_native:
            return self._evaluate(function, arrays, dtypes, cpu)
        self.use = function.keywords.get("use", checks.Use("norm", width=arrays[0].shape[1]))
        self.touched.append((on.name, self.use, dtypes[0]))
        factor = self.fault(on, self.use.part)
        y, *gradients = self._evaluate(function, arrays, dtypes, cpu)
        return [y, *(factor * gradient for gradient in gradients)]


@pytest.fixture(autouse=True)
def cards(monkeypatch):
    stand_in = Cards()
    monkeypatch.setattr(devices, "accelerators", lambda: ["/device:GPU:0", "/device:GPU:1"])
    monkeypatch.setattr(native, "evaluate", stand_in.evaluate)
    monkeypatch.setattr(checks, "_verdicts", {})
    settings = {"mode": "auto", "cuda_obstacle": None, "cuda_architectures": "sm_90", "_told": {}}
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


@pytest.fixture(params=["no CUDA code", "no adapter", "old driver", "wrong gradient"])
def fault(request, monkeypatch, cards):
    """Breaks the GPU. Returns the cause and the cure that the user must be given."""
    if request.param == "no CUDA code":
        monkeypatch.setattr(libraries, "cuda_obstacle", "no nvcc was found. Put nvcc on PATH")
        return "no nvcc was found", "Put nvcc on PATH"
    if request.param == "no adapter":
        monkeypatch.setattr(adapters.gpu, "failure", "no compiler was found. Install g++")
        return "no compiler was found", "Install g++"
    old_driver = request.param == "old driver"
    cause = "cudaErrorInsufficientDriver" if old_driver else "gave the wrong answer"
    cards.fault = failing(f"failed with {cause}") if old_driver else lambda on, part: 0
    return cause, "built for sm_90. Update the NVIDIA driver"


def model():
    rnns = (
        keras.layers.RNN(ln_layers.LayerNormGRUCell(3), True, unroll=True),
        ln_layers.LayerNormLSTM(3),
    )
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
    assert (len(cards.touched), our_warnings()) == (4, [])  # Two widths, each with both norms.


def test_only_the_cards_kernels_and_dtypes_in_use_are_checked(cards):
    lstm = ln_layers.LayerNormLSTM(3, dtype="mixed_bfloat16")
    lstm.build(X.shape)
    assert ops_of(lstm, "/GPU:1") == {"LnLayersSequence"}
    assert ops_of(ln_layers.layer_norm, "/CPU:0") == {"LnLayersNorm"}
    use = checks.Use("sequence", "lstm", 11, return_sequences=False)
    assert set(cards.touched) == {("/device:GPU:1", use, "bfloat16")}


@pytest.mark.parametrize(
    ("field", "arguments"),
    [
        ("clipped", {"cell_clip": 3.0}),
        ("normalize_input", {"normalize_input": False}),
        ("return_sequences", {"return_sequences": True}),
        ("zero_masked_output", {"zero_output_for_mask": True}),
    ],
)
def test_the_check_has_the_calls_settings(cards, field, arguments):
    seen = set()
    for given in {}, arguments:
        (layer := ln_layers.LayerNormLSTM(3, **given)).build(X.shape)
        assert ops_of(layer) == {"LnLayersSequence"}
        seen.add(getattr(cards.use, field))
    assert seen == {False, True}


def test_a_fault_at_one_size_or_in_one_kind_of_cell_stops_that_alone(cards):
    cards.fault = lambda *_: 1.01 if cards.use.width > 500 or cards.use.kind == "gru_sum" else 1
    assert ops_of(ln_layers.layer_norm)
    assert not ops_of(lambda x: ln_layers.layer_norm(tf.tile(x, [1, 1, 200])))
    for placement, is_sound in ("products", True), ("sum", False):
        (layer := ln_layers.LayerNormGRU(5, norm_placement=placement)).build(X.shape)
        assert bool(ops_of(layer)) == is_sound


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    "use",
    [
        checks.Use.of_norm(None, False),
        checks.Use.of_norm(1, True),
        *(checks.Use(part, kind, 300) for part in ("step", "sequence") for kind in KINDS),
        checks.Use("sequence", "lstm", 8),
        checks.Use("sequence", "lstm", 64, 5),
        *(checks.Use(part, "lstm", 300, clipped=True) for part in ("step", "sequence")),
        checks.Use("sequence", "lstm_sum", 11, clipped=True),
        checks.Use("sequence", "gru", 64, normalize_input=False, return_sequences=False),
        checks.Use("sequence", "lstm", 64, time_major=True, zero_masked_output=True),
    ],
    ids=str,
)
@pytest.mark.sampled(14)
def test_working_kernels_pass(use, dtype):
    xp = ln_layers._backends.named("tensorflow")
    assert checks.obstacle(xp, use, dtype, checks.Device("cuda", "/device:GPU:0")) is None


def test_the_sequence_ops_of_a_card_give_the_layers_derivatives():
    layer = ln_layers.LayerNormLSTM(3, projection_units=2, input_offset=True, dtype="float64")
    x, mask = tf.constant(X, tf.float64), X[..., 0] > -0.5
    layer.build(X.shape)

    def first(x):
        return outputs_and_gradients(lambda x: layer(x, mask=mask), [x], variables(layer))

    assert set(native_ops(first, x)) == {"LnLayersSequence", "LnLayersSequenceGrad"}
    on_the_card = outputs_and_gradients(first, [x], variables(layer))
    with tf.device("/CPU:0"):
        assert_all_close(on_the_card, outputs_and_gradients(first, [x], variables(layer)), 1e-10)


def test_first_use_in_a_graph_of_tensorflow_1(cards, our_warnings):
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        assert_close(session.run(ln_layers.layer_norm(X)), reference.norm(X)[0], 2e-5)
    assert native_op_types(graph) == {"LnLayersNorm"}
    assert (len(cards.touched), our_warnings()) == (4, [])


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
    looped = keras.Sequential([keras.layers.RNN(ln_layers.LayerNormGRUCell(3))])
    looped.compile(jit_compile=True)
    assert not looped.jit_compile
    assert ops_of(ln_layers.layer_norm, jit_compile=True)


@needs_xla
def test_op_determinism_reaches_the_sequence_kernels(monkeypatch):
    def recurrences():
        """XLA's program shows the problems, which the ordinary kernels build with the same code."""

        def gradient(x):
            return tf.gradients(layer(x), x)

        program = tf.function(gradient, jit_compile=True, autograph=False)
        text = program.experimental_get_compiler_ir(tf.constant(X))("hlo", native.CPU.name)
        calls = re.findall(r"ln_layers_layer_(\w+).*recurrence = (\d)", text)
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


@pytest.mark.parametrize("name", ["Norm", "CellStep", "Sequence", "Layer", "Matmul"])
def test_every_op_has_a_gpu_kernel_so_soft_placement_cannot_move_it(name):
    for op in (f"LnLayers{name}", f"LnLayers{name}Grad")[: 1 if name == "Matmul" else 2]:
        devices = {k.device_type for k in registry.get_registered_kernels_for_op(op).kernel}
        assert devices >= {"CPU", "GPU"}
        assert not any("TPU" in device for device in devices)
