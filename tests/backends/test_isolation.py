"""JAX and PyTorch need no TensorFlow, and TensorFlow's programs work beside them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.backends.support import BACKEND
from tests.cuda import gpu_check
from tests.support.compare import assert_close

pytestmark = pytest.mark.skipif(BACKEND == "tensorflow", reason="is for the other backends")
ROOT = Path(__file__).parents[2]

TRAIN = """
import sys, keras, numpy as np, ln_layers
assert ln_layers.info()["native"] and ln_layers.layer_norm([[1.0, 2.0]]) is not None
assert not sys.modules.get("tensorflow")  # From here on, Keras imports it if it can.
stack = [ln_layers.FusedLayerNorm(), ln_layers.LayerNormLSTM(4, input_offset=True)]
model = keras.Sequential([keras.Input([3, 5]), *stack])
model.compile("sgd", "mse")
x = np.random.default_rng(0).normal(size=(4, 3, 5)).astype("float32")
model.fit(x, np.zeros((4, 4)), verbose=0)
model.save(sys.argv[1] + "/model.keras")
np.savez(sys.argv[1] + "/io.npz", x=x, y=model.predict(x, verbose=0))
assert "ln_layers._backends.tensorflow" not in sys.modules
"""

TENSORFLOW_PROGRAM = """
import sys, numpy as np, tensorflow as tf
load = tf.saved_model.load
import ln_layers
assert "ln_layers._backends.tensorflow" not in sys.modules
saved = load("tests/conformance/fixtures/0.1/sonnet_saved_model")
assert len(saved.serve(tf.ones([2, 3, 5]))) == 5
lstm = ln_layers.sonnet.UnrolledLayerNormLSTM(4)
function = tf.function(lambda x: lstm(ln_layers.layer_norm(x), lstm.initial_state(2))[0])
graph = function.get_concrete_function(tf.ones([3, 2, 16])).graph
assert {"LnLayersNorm", "LnLayersLayer"} <= {op.type for op in graph.get_operations()}
assert np.isfinite(function(tf.ones([3, 2, 16]))).all()
"""

PREDICT = """
import sys, keras, numpy as np, ln_layers
x = np.load(sys.argv[1] + "/io.npz")["x"]
np.save(sys.argv[1] + "/y.npy", keras.saving.load_model(sys.argv[1] + "/model.keras")(x))
"""


def run(script, *arguments, **environment):
    command, environment = [sys.executable, "-c", script, *arguments], os.environ | environment
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_with_no_tensorflow_and_no_compiler(tmp_path):
    script, cache = "import sys; sys.modules['tensorflow'] = None" + TRAIN, tmp_path / "cache"
    run(script, tmp_path, LN_LAYERS_CACHE=str(cache), CXX="absent")
    assert not cache.exists()


def test_a_saved_file_loads_no_tensorflow_adapter_and_opens_on_tensorflow(tmp_path):
    run(TRAIN, tmp_path)
    run(PREDICT, tmp_path, KERAS_BACKEND="tensorflow")
    assert_close(np.load(tmp_path / "y.npy"), np.load(tmp_path / "io.npz")["y"], 1e-5)


def test_saved_models_sonnet_and_the_functions_work_on_tensorflow():
    run(TENSORFLOW_PROGRAM)


@pytest.mark.slow
def test_the_gpu_checks_fit_runs_on_the_cpu():
    plan = gpu_check.Plan(fit=(("device", "cpu"), ("sizes", (4, 3, 16)), ("updates", 2)))
    rows = gpu_check.fit_on(BACKEND, None, plan)
    assert {name.split(",")[0] for name in rows} == {"norm", "lstm", "gru"}
    assert all(row["ratio"] == row["ours"] / row["Keras"] for row in rows.values())


@pytest.mark.skipif(BACKEND != "torch", reason="is PyTorch's")
@pytest.mark.slow
def test_the_gpu_checks_modules_run_on_the_cpu():
    plan = gpu_check.Plan(fit=(("device", "cpu"),), sequences=((2, 3, 8),), module_seconds=0.01)
    assert list(gpu_check.time_modules(None, plan)) == ["LSTM 2×3×8", "GRU 2×3×8"]
