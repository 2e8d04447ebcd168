"""What TensorFlow does with a Keras model or a Sonnet module, as keras_ways.py has Keras' own."""

import copy
import pickle

import keras
import onnxruntime
import tensorflow as tf
import tf2onnx
from ai_edge_litert.interpreter import Interpreter

import ln_layers
from tests.support.replicas import strategy_for


def _variables(case):
    return [getattr(weight, "_value", weight) for weight in case.weights]


def _is_keras(case):
    return isinstance(case.module, keras.Model)


def _signature(case, fixed=False):
    shape = case.shape if fixed else case.open_shape
    return [tf.TensorSpec(shape(s), s.dtype, f"input{i}") for i, s in enumerate(case.specs)]


def _traced(case, function=None, fixed=False, **options):
    options.setdefault("autograph", False)  # It is slow, so one way has it.
    return tf.function(
        lambda *inputs: (function or case)(*inputs), _signature(case, fixed), **options
    )


def _dot(tensors, others):
    pairs = zip(tensors, others, strict=True)
    return tf.add_n(
        [tf.reduce_sum(tf.cast(a, tf.float64) * tf.cast(b, tf.float64)) for a, b in pairs]
    )


def _gradients(tape, loss, sources):
    return tape.gradient(loss, sources, unconnected_gradients="zero")


def _differentiated(case, function, inputs=None):
    inputs = inputs or case.inputs
    floats = list(inputs[: len(case.floats)])
    with tf.GradientTape() as tape:
        tape.watch(floats)
        outputs = function(*inputs)
        loss = _dot(outputs, case.upstream)
    return {"outputs": outputs, "gradients": _gradients(tape, loss, floats + _variables(case))}


def eager(case, _):
    return {"outputs": case(*case.inputs)}


def tape(case, _):
    return _differentiated(case, case)


def function(case, _):
    graph = (traced := _traced(case, autograph=True)).get_concrete_function().graph
    assert ('op: "LnLayers' in str(graph.as_graph_def())) == case.row.native
    return _differentiated(case, traced)


def xla(case, _):
    both = _traced(case, lambda *inputs: _differentiated(case, case, inputs), jit_compile=True)
    if case.row.native and case.row.batch and case.row.steps:
        assert 'target="ln_layers_' in both.experimental_get_compiler_ir(*case.inputs)("hlo")
    return both(*case.inputs)


def second_order(case, _):
    with tf.GradientTape() as tape:
        tape.watch(case.floats)
        loss = _dot(_differentiated(case, case)["gradients"], case.tangents)
    return {"gradient_tangents": _gradients(tape, loss, case.floats + _variables(case))}


def forward_mode(case, _):
    with tf.autodiff.ForwardAccumulator(case.floats + _variables(case), case.tangents) as forward:
        outputs = case(*case.inputs)
    return {"outputs": outputs, "output_tangents": forward.jvp(outputs, "zero")}


def jacobians(case, _):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(case.floats)
        terms = (
            tf.cast(y, dy.dtype) * dy
            for y, dy in zip(case(*case.inputs), case.upstream, strict=True)
        )
        rows = tf.add_n([tf.reduce_sum(term, range(1, term.shape.rank)) for term in terms])
        rows = tf.stack([-rows, rows], 1)
        totals = tf.reduce_sum(rows, 0)
    whole = tape.jacobian(totals, case.floats + _variables(case), "zero")
    by_row = tape.batch_jacobian(rows, case.floats[0], "zero")
    return {"gradients": [value[1] for value in whole], "input_gradient": [by_row[:, 1]]}


def vectorized_map(case, _):
    is_core = not _is_keras(case) and not case.row.cls.startswith("Unrolled")
    has_loop = not case.is_norm and (is_core or not case.row.native)

    def example(floats):
        if has_loop:  # TensorFlow cannot vectorise the gradient of a loop, stock or ours.
            return {"outputs": case(*floats, *case.flags)}
        return _differentiated(case, case, [*floats, *case.flags])

    mapped = tf.vectorized_map(example, [tf.stack([-value, value]) for value in case.floats])
    return tf.nest.map_structure(lambda value: value[1], mapped)


def recompute_grad(case, _):
    recomputed = tf.recompute_grad(lambda *floats: case(*floats, *case.flags))
    return _differentiated(case, recomputed, case.floats)


def replicas(case, _):
    """The first replica has up to three rows, so the second has fewer or none."""
    with (strategy := strategy_for(_is_keras(case))).scope():
        twin = type(case)(case.given)

    def step(inputs, upstream):
        with tf.GradientTape() as tape:
            outputs = twin(*inputs)
            loss = _dot(outputs, upstream)
        return outputs, _gradients(tape, loss, _variables(twin))

    def share(context):
        rows = slice(3, None) if context.replica_id_in_sync_group else slice(3)
        return [value[rows] for value in case.inputs], [value[rows] for value in case.upstream]

    shares = strategy.experimental_distribute_values_from_function(share)
    run = tf.function(lambda *shares: strategy.run(step, shares), autograph=False)
    outputs, gradients = zip(*strategy.experimental_local_results(run(*shares)), strict=True)
    return {
        "outputs": [tf.concat(parts, 0) for parts in zip(*outputs, strict=True)],
        "weight_gradients": list(map(sum, zip(*gradients, strict=True))),
    }


def checkpoint(case, folder):
    tf.train.Checkpoint(model=case.module).write(folder / "model")
    tf.train.Checkpoint(model=(rebuilt := case.build())).read(folder / "model").assert_consumed()
    return {"outputs": case.call(rebuilt, case.inputs)}


def pickled(case, _):
    return {"outputs": case.call(pickle.loads(pickle.dumps(case.module)), case.inputs)}


def copied(case, _):
    return {"outputs": case.call(copy.deepcopy(case.module), case.inputs)}


def _save(case, folder):
    root = tf.Module()
    root.model, root.serve = case.module, _traced(case)
    tf.saved_model.save(root, folder)


def _holds_our_ops(folder):
    return b"LnLayers" in (folder / "saved_model.pb").read_bytes()


def saved_model_with_our_ops(case, folder):
    _save(case, folder)
    assert _holds_our_ops(folder)
    saved = tf.saved_model.load(folder)
    results = _differentiated(case, saved.serve)
    return {"outputs": results["outputs"], "input_gradient": results["gradients"][:1]}


def saved_model(case, folder):
    if _is_keras(case):
        case.module.export(folder, verbose=False)
    else:
        with ln_layers.standard_ops():
            _save(case, folder)
    assert not _holds_our_ops(folder)
    saved = tf.saved_model.load(folder)
    outputs = saved.serve(case.inputs) if _is_keras(case) else saved.serve(*case.inputs)
    return {"outputs": tf.nest.flatten(outputs)}


def onnx(case, folder):
    path = str(folder / "model.onnx")
    if _is_keras(case):
        case.module(case.example())  # Keras exports only a model that has been called.
        case.module.export(path, "onnx", verbose=False, input_signature=[_signature(case)])
    else:
        tf2onnx.convert.from_function(_traced(case), _signature(case), output_path=path)
    session = onnxruntime.InferenceSession(path)
    feed = zip(session.get_inputs(), case.inputs, strict=True)
    return {"outputs": session.run(None, {given.name: value.numpy() for given, value in feed})}


def litert(case, folder):
    path, signature = folder / "model.tflite", _signature(case, fixed=True)
    if _is_keras(case):
        case.module.export(str(path), "litert", verbose=False, input_signature=[signature])
    else:
        with ln_layers.standard_ops():
            graph = _traced(case, fixed=True).get_concrete_function()
            converter = tf.lite.TFLiteConverter.from_concrete_functions([graph], case.module)
            path.write_bytes(converter.convert())
    run = Interpreter(str(path)).get_signature_runner()
    feed = zip(sorted(run.get_input_details()), case.inputs, strict=True)
    outputs = run(**{name: value.numpy() for name, value in feed})
    return {"outputs": [outputs[name] for name in sorted(outputs)]}
