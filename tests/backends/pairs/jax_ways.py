"""What JAX does with a Keras model, as keras_ways.py has Keras' own."""

import jax
import jax.numpy as jnp


def _values(case):
    return [*case.floats, *(weight.value for weight in case.weights)]


def _dot(tensors, others):
    return sum((a.astype("float64") * b).sum() for a, b in zip(tensors, others, strict=True))


def _differentiated(case, function, values):
    def loss(values):
        outputs = function(*values)
        return _dot(outputs, case.upstream), outputs

    gradients, outputs = jax.grad(loss, has_aux=True)(values)
    return {"outputs": outputs, "gradients": gradients}


def _compiled(case, function):
    return jax.jit(lambda values: _differentiated(case, function, values))


def eager(case, _):
    return _differentiated(case, case.pure, _values(case))


def jit(case, _):
    lowered = _compiled(case, case.pure).lower(_values(case))
    assert ("@ln_layers_" in lowered.as_text()) == case.row.native
    return lowered.compile()(_values(case))


def vmap(case, _):
    count, values = len(case.floats), _values(case)
    mapped = jax.vmap(lambda floats: _differentiated(case, case.pure, floats + values[count:]))
    results = jax.jit(mapped)([jnp.stack([-value, value]) for value in values[:count]])
    return jax.tree.map(lambda value: value[1], results)


def remat_in_scan(case, _):
    def scanned(x, *others):
        step = jax.checkpoint(lambda _, x: (None, case.pure(x, *others)))
        return [y[1] for y in jax.lax.scan(step, None, jnp.stack([-x, x]))[1]]

    return _compiled(case, scanned)(_values(case))


def _mesh():
    return jax.sharding.Mesh(jax.devices(), ["batch"])


def sharded(case, _):
    floats = jax.device_put(case.floats, jax.NamedSharding(_mesh(), jax.P("batch")))
    return _compiled(case, case.pure)(floats + _values(case)[len(floats) :])


def explicit_mesh(case, _):
    def both(floats, flags, weights):
        return _differentiated(case, lambda *v: case.pure_with_flags(v, flags), floats + weights)

    with jax.set_mesh(jax.make_mesh((2,), ("batch",), (jax.sharding.AxisType.Explicit,))):
        floats, flags = jax.device_put((case.floats, case.flags), jax.P("batch"))
        return jax.device_get(jax.jit(both)(floats, flags, _values(case)[len(floats) :]))


def shard_map(case, _):
    split = jax.P("batch")
    specs = (split,) * len(case.floats) + (jax.P(),) * len(case.weights), split
    mapped = jax.shard_map(case.pure_with_flags, mesh=_mesh(), in_specs=specs, out_specs=split)
    return _compiled(case, lambda *values: mapped(values, case.flags))(_values(case))


def second_order(case, _):
    def loss(values):
        return _dot(_differentiated(case, case.pure, values)["gradients"], case.tangents)

    return {"gradient_tangents": jax.jit(jax.grad(loss))(_values(case))}


def forward_mode(case, _):
    outputs, tangents = jax.jit(lambda *a: jax.jvp(case.pure, *a))(_values(case), case.tangents)
    return {"outputs": outputs, "output_tangents": tangents}


def _exported(case, arguments):
    program = jax.export.export(jax.jit(lambda *inputs: case(*inputs)))(*arguments)
    return {"outputs": program.call(*case.inputs)}


def exported(case, _):
    return _exported(case, case.inputs)


def exported_with_open_sizes(case, _):
    symbols = zip(["batch", "steps"], jax.export.symbolic_shape("batch, steps"), strict=True)
    sizes = {axis: symbol for axis, symbol in symbols if case.is_open(axis)}
    return _exported(
        case, [jax.ShapeDtypeStruct(case.shape(s, **sizes), s.dtype) for s in case.specs]
    )


def saved_model(case, folder):
    import tensorflow as tf

    sizes = {"steps": case.row.steps}  # Keras leaves only the batch open alike in all inputs.
    signature = [tf.TensorSpec(case.shape(s, batch=None, **sizes), s.dtype) for s in case.specs]
    case.module.export(folder, verbose=False, input_signature=[signature])
    assert b"ln_layers_" not in (folder / "saved_model.pb").read_bytes()
    saved = tf.saved_model.load(folder)
    outputs = saved.serve(jax.device_get(case.inputs))
    return {"outputs": [y.numpy() for y in tf.nest.flatten(outputs)]}
