"""A model that was trained on the native ops exports to run without them."""

import zipfile

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
import tf2onnx
from ai_edge_litert.interpreter import Interpreter

import ln_layers
from tests.conformance.table import RARER, SHAPE, TABLE
from tests.support import docs
from tests.support.runtimes import onnx_op_counts
from tests.support.tf_helpers import assert_all_close, normal, randomize, run_python

SERVE = """
import sys, numpy as np, tensorflow as tf
sys.modules["ln_layers"] = None
for name in ("keras", "sonnet"):
    saved = tf.saved_model.load(f"{sys.argv[1]}/{name}")
    np.save(f"{sys.argv[1]}/{name}.npy", saved.serve(np.load(f"{sys.argv[1]}/x.npy")))
"""


@pytest.fixture(scope="module")
def x():
    values = normal(1, SHAPE, "float32").numpy()
    values[1, -1] = values[2, 0] = 0
    return values


@pytest.fixture(scope="module", params=["common", pytest.param("rarer", marks=pytest.mark.slow)])
def entries(request):
    return [entry for entry in TABLE if (entry in RARER) == (request.param == "rarer")]


@pytest.fixture(scope="module")
def trained(x, entries):
    """The Keras classes side by side, and a masked backward layer that returns its last output."""
    inputs = keras.Input(SHAPE[1:], batch_size=SHAPE[0])
    outputs = [e.call(e.build("float32"), inputs) for e in entries if e.is_keras]
    outputs.append(ln_layers.LayerNormGRU(3, go_backwards=True)(keras.layers.Masking()(inputs)))
    flat = keras.layers.Concatenate()([keras.layers.Flatten()(y) for y in outputs])
    model = randomize(keras.Model(inputs, flat))
    model.compile("sgd", "mse")
    model.fit(x, np.zeros(flat.shape), verbose=0)
    return model, model.predict(x, verbose=0)


def test_saved_model_runs_without_ln_layers(trained, entries, x, tmp_path):
    root, modules = tf.Module(), [entry for entry in entries if not entry.is_keras]
    root.modules = [entry.make("float32")[0] for entry in modules]

    def sonnet(x):
        return tf.concat([e.call(m, x) for e, m in zip(modules, root.modules, strict=True)], -1)

    root.serve = tf.function(sonnet, input_signature=[tf.TensorSpec([None, None, SHAPE[-1]])])
    trained[0].export(tmp_path / "keras", verbose=False)
    with ln_layers.standard_ops():
        tf.saved_model.save(root, tmp_path / "sonnet")
    np.save(tmp_path / "x.npy", x)
    run_python("-c", SERVE, tmp_path)
    assert_all_close(np.load(tmp_path / "keras.npy"), trained[1], 1e-5)
    assert_all_close(np.load(tmp_path / "sonnet.npy"), sonnet(x), 1e-5)


def interpreted(interpreter, x):
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


@pytest.fixture(scope="module")
def spotter():
    """A model that has run on the kernels, with an input of a large mean and the float64 output."""

    def model(dtype):
        options = {"return_sequences": True, "dtype": dtype}
        rnns = ln_layers.LayerNormLSTM(8, **options), ln_layers.LayerNormGRU(8, dtype=dtype)
        stack = [ln_layers.FusedLayerNorm(dtype=dtype), *rnns]
        return randomize(keras.Sequential([keras.Input([6, 64], 2, dtype), *stack]))

    x, made = 1e4 + normal(0, (2, 6, 64), "float32").numpy(), model("float32")
    made.predict(x, verbose=0)
    return made, x, model("float64")(x.astype("float64"))


def test_tensorflows_own_converter(spotter):
    model, x, y = spotter
    content = tf.lite.TFLiteConverter.from_keras_model(model).convert()
    assert_all_close(interpreted(Interpreter(model_content=content), x), y, 1e-5)


def test_tf2onnx_converts_our_litert_file(spotter, tmp_path):
    model, x, y = spotter
    path = tmp_path / "model.tflite"
    path.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    converted, _ = tf2onnx.convert.from_tflite(str(path))
    session = onnxruntime.InferenceSession(converted.SerializeToString())
    assert_all_close(session.run(None, {session.get_inputs()[0].name: x}), y, 1e-5)


@pytest.mark.parametrize("way", ["export", "padded", "standard_ops"])
def test_calibrated_int8_keeps_every_norm_close(way):
    x = normal(0, (16, 16, 32), "float32").numpy()
    x[0] *= way != "padded"
    norms = [ln_layers.FusedLayerNorm(axis=axis) for axis in (-1, 1, [1, 2])]
    if way != "padded":  # Beside 1 / sqrt(ε), 8 bits cannot hold another row's factor. Nor Keras'.
        norms += [ln_layers.FusedRMSNorm(axis=axis) for axis in (-1, [1, 2])]
    inputs = keras.Input(x.shape[1:], len(x))
    model = keras.Model(inputs, keras.ops.stack([norm(inputs) for norm in norms]))
    if way == "standard_ops":
        with ln_layers.standard_ops():
            traced = tf.function(model).get_concrete_function(tf.TensorSpec(x.shape))
        converter = tf.lite.TFLiteConverter.from_concrete_functions([traced])
    else:
        converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: [[x]]
    errors = interpreted(Interpreter(model_content=converter.convert()), x) - model(x).numpy()
    assert np.sqrt(np.mean(errors**2, (1, 2, 3))).max() < 0.05


def test_tf2onnx_gives_the_runtimes_own_norms(spotter, tmp_path):
    model, x, y = spotter
    serve, signature = tf.function(model), [tf.TensorSpec(x.shape, name="x")]
    converted, _ = tf2onnx.convert.from_function(serve, signature)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    session = onnxruntime.InferenceSession(converted.SerializeToString(), options)
    assert_all_close(session.run(None, {"x": x}), y, 1e-5)
    ops = onnx_op_counts(tmp_path / "loaded.onnx")
    assert (ops["LayerNormalization"], ops["ReduceMean"], ops["Scan"]) == (6, 0, 2)
    # OpenVINO needs the types of what a Scan slices.
    bodies = [node.attribute[0].g for node in converted.graph.node if node.op_type == "Scan"]
    types = [value.type.tensor_type for body in bodies for value in body.input]
    assert {(t.elem_type, len(t.shape.dim)) for t in types} == {(onnx.TensorProto.FLOAT, 2)}


def test_onnx_takes_any_length_with_a_mask_and_loads_quietly(tmp_path, capfd):
    both = keras.layers.Bidirectional(ln_layers.LayerNormLSTM(4, return_sequences=True))
    stack = [keras.layers.Masking(), both, ln_layers.FusedLayerNorm(), ln_layers.LayerNormGRU(4)]
    model = randomize(keras.Sequential([keras.Input([None, 3]), *stack]))
    x = normal(0, (2, 7, 3), "float32").numpy()
    x[0, 4:] = 0
    model(x)
    model.export(tmp_path / "model.onnx", format="onnx", verbose=False)
    capfd.readouterr()
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert capfd.readouterr().err == ""
    for part in x, x[1:, :1]:
        assert_all_close(session.run(None, {session.get_inputs()[0].name: part}), model(part), 1e-5)
    (empty,) = session.run(None, {session.get_inputs()[0].name: x[:, :0]})
    assert empty.tolist() == [[0] * 4] * 2


def test_tf2onnx_refuses_a_graph_that_holds_our_ops(spotter, tmp_path):
    model, x, _ = spotter
    serve, signature = tf.function(model), [tf.TensorSpec(x.shape, name="x")]
    serve.get_concrete_function(*signature)
    with pytest.raises(ValueError, match=r"ONNX has no LnLayers.*standard_ops"):
        tf2onnx.convert.from_function(serve, signature, output_path=tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_one_step_has_no_loop(tmp_path):
    model = keras.Sequential([keras.Input([1, 3]), ln_layers.LayerNormLSTM(4)])
    model(np.ones((1, 1, 3)))
    model.export(tmp_path / "model.onnx", format="onnx", verbose=False)
    ops = onnx_op_counts(tmp_path / "model.onnx")
    assert (ops["Loop"] + ops["Scan"], ops["Tanh"]) == (0, 2)


@pytest.mark.parametrize("large", [False, True])
def test_tf2onnx_writes_the_model_that_it_returns(large, spotter, tmp_path, monkeypatch):
    monkeypatch.setattr(np, "product", np.prod, raising=False)  # tf2onnx 1.17 still calls it.
    model, x, _ = spotter
    path = tmp_path / "new" / "model"
    converted, _ = tf2onnx.convert.from_function(
        tf.function(model), [tf.TensorSpec(x.shape)], large_model=large, output_path=path
    )
    written = zipfile.Path(path, "__MODEL_PROTO.onnx") if large else path
    assert onnx.load_from_string(written.read_bytes()) == converted
    assert sum(node.op_type == "Scan" for node in converted.graph.node) == 2


WORKER = """
import pickle, sys, numpy as np
_, model = pickle.loads(open(f"{sys.argv[1]}/sent", "rb").read())
np.save(f"{sys.argv[1]}/y.npy", model(np.ones([1, 2, 3])))
"""


def test_the_documented_pickle_opens_in_a_worker_that_imports_nothing(tmp_path):
    model = randomize(keras.Sequential([keras.Input([2, 3]), ln_layers.LayerNormGRU(4)]))
    names = docs.run("docs/deployment.md", "In a worker process", model=model)
    (tmp_path / "sent").write_bytes(names["sent"])
    run_python("-c", WORKER, tmp_path)
    assert_all_close(np.load(tmp_path / "y.npy"), model(np.ones([1, 2, 3])), 1e-6)
