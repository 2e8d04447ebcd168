"""Differentiating, and seeing which kernels run, on whichever backend Keras has."""

import contextlib
import importlib
import re
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import ln_layers
from tests.support import reference

BACKEND = keras.backend.backend()
framework = importlib.import_module(BACKEND)
if BACKEND == "jax":
    framework.config.update("jax_enable_x64", True)

LAYERS = {"lstm": ln_layers.LayerNormLSTM, "gru": ln_layers.LayerNormGRU}
CELLS = {"lstm": ln_layers.LayerNormLSTMCell, "gru": ln_layers.LayerNormGRUCell}
both_cells = pytest.mark.parametrize("kind", list(LAYERS))
# Between them, each placement with and without a projection, and clipping.
FORMS = [
    ("lstm", {"norm_placement": "sum"}),
    ("lstm", {"norm_placement": "gates", "cell_clip": 1.25}),
    ("gru", {"norm_placement": "sum"}),
    ("lstm", {"projection_units": 3}),
    ("lstm", {"norm_placement": "gates", "projection_units": 8, "cell_clip": 0.75}),
]
every_form = pytest.mark.parametrize(
    ("kind", "form"),
    FORMS,
    ids=lambda v: "-".join(map(str, v.values())) if isinstance(v, dict) else v,
)
both_paths = pytest.mark.parametrize(
    "path", [contextlib.nullcontext, ln_layers.standard_ops], ids=["native", "standard"]
)


class Wrapper(keras.Layer):
    """A user's cell, in which Keras' RNN does not look for ours."""

    def __init__(self, cell, **kwargs):
        super().__init__(**kwargs)
        self.inner, self.state_size = cell, cell.state_size

    def build(self, shape):
        if not self.inner.built:
            self.inner.build(shape)

    def call(self, x, states, training=False):
        return self.inner(x, states, training=training)


def only_on(backend):
    if backend != BACKEND:
        pytest.skip(f"`make test` runs this with KERAS_BACKEND={backend}", allow_module_level=True)


def tensor(value, dtype="float64"):
    return keras.ops.cast(
        keras.ops.convert_to_tensor(np.asarray(value, "float64"), "float64"), dtype
    )


def array(value):
    return keras.ops.convert_to_numpy(keras.ops.cast(value, "float64"))


def normal(seed, shape, dtype="float64"):
    return tensor(np.random.default_rng(seed).normal(size=shape), dtype)


def randomized(layer, shape, seed=0):
    """Built, with every weight off its initial value, where a wrong gradient can look right."""
    if not layer.built:
        layer.build(shape)
    rng = np.random.default_rng(seed)
    for weight in layer.trainable_weights:
        centre = 0.7 if weight.name in ("gamma", "scale") else 0
        weight.assign(rng.normal(centre, 0.3, weight.shape).astype(weight.dtype))
    return layer


def vjp(function, inputs, upstream):
    """The list of outputs, and the gradients of the inputs."""
    if BACKEND == "jax":
        outputs, backward = framework.vjp(function, *inputs)
        return outputs, list(backward(list(upstream)))
    if BACKEND == "torch":
        inputs = [value.detach().requires_grad_() for value in inputs]
        outputs = function(*inputs)
        return outputs, framework.autograd.grad(outputs, inputs, upstream, materialize_grads=True)
    inputs = [framework.identity(value) for value in inputs]
    with framework.GradientTape() as tape:
        tape.watch(inputs)
        outputs = function(*inputs)
    return outputs, tape.gradient(outputs, inputs, list(upstream), unconnected_gradients="zero")


def differentiate(layer, call, inputs, upstream):
    """Outputs, the inputs' gradients, and the weights' by id, for call(*inputs)."""
    weights = layer.trainable_weights

    def function(*values):
        state = [(v, v.value) for v in layer.non_trainable_variables]
        with keras.StatelessScope([*zip(weights, values[len(inputs) :], strict=True), *state]):
            return keras.tree.flatten(call(*values[: len(inputs)]))

    outputs, gradients = vjp(function, [*inputs, *(w.value for w in weights)], upstream)
    outputs, gradients = ([array(value) for value in part] for part in (outputs, gradients))
    by_weight = dict(zip(map(id, weights), gradients[len(inputs) :], strict=True))
    return outputs, gradients[: len(inputs)], by_weight


def kernels_used(function, *inputs):
    """Those in the forward and backward passes of `function`, as the framework reports them."""

    def both(*inputs):
        ones = [keras.ops.ones_like(y) for y in keras.tree.flatten(function(*inputs))]
        return vjp(lambda *values: keras.tree.flatten(function(*values)), inputs, ones)

    if BACKEND == "jax":
        text = framework.jit(both).lower(*inputs).as_text()
    elif BACKEND == "torch":
        calls = []

        class Recorder(framework.utils._python_dispatch.TorchDispatchMode):
            def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
                if operator is framework.ops.ln_layers.run.default:
                    calls.append(args[0].replace('["', "ln_layers_"))
                return operator(*args, **kwargs or {})

        with Recorder():
            both(*inputs)
        text = " ".join(calls)
    else:
        graph = framework.function(both, autograph=False).get_concrete_function(*inputs).graph
        ops = re.findall(r'op: "LnLayers(?:Cell)?(\w+?)(Grad)?"', str(graph.as_graph_def()))
        names = (f"{part.lower()}_{'backward' if grad else 'forward'}" for part, grad in ops)
        text = " ".join(f"ln_layers_{name}" for name in names)
    return set(re.findall(r"ln_layers_(\w+_(?:forward|backward))", text))


def reference_sequence(layer, x, states, dy, dstates, noise=None, **flags):
    """As `differentiate` gives them, in float64, for a layer that returns its states."""
    cell, f64 = layer.cell, lambda value: None if value is None else array(value)
    kind = "lstm" if isinstance(cell, keras.layers.LSTMCell) else "gru"
    two_norms = cell.norm_placement == "products"
    noise = {name: f64(value) for name, value in (noise._asdict() if noise else {}).items()}
    dropout, dropconnect = (
        1.0 if noise.get(n) is None else noise[n] for n in ("dropout", "dropconnect")
    )
    if two_norms:
        norms = {"input": cell.normalize_input and cell.kernel_norm}
        norms["recurrent"] = cell.recurrent_norm
    else:
        norms = {"gate": getattr(cell, f"{cell.norm_placement}_norm")}
    weights = {f"{name}_gamma": [norm.gamma] for name, norm in norms.items() if norm}
    biases = [cell.bias, *(norm.beta for norm in norms.values() if norm)]
    weights["bias"] = [bias for bias in biases if bias is not None]
    if kind == "lstm":
        weights |= {"state_gamma": [cell.state_norm.gamma], "state_beta": [cell.state_norm.beta]}
    if cell.projection_units:
        weights["projection_kernel"] = [cell.projection_kernel]
    params = {name: sum(f64(w.value) for w in group) for name, group in weights.items()}
    if not weights["bias"]:
        params["bias"] = np.zeros((2, 3 * cell.units) if two_norms else 3 * cell.units)

    live = np.ones(x.shape[:2], bool) if flags.get("mask") is None else flags["mask"]
    x = np.where(live[..., None], f64(x), 0) * np.expand_dims(np.atleast_2d(dropout), 1)
    kernel, offset = f64(cell.kernel.value), getattr(cell.kernel_offset, "offset", None)
    growth = getattr(layer, "max_gradient_growth", "auto")
    y, last, backward = reference.sequence(
        kind if two_norms else f"{kind}_{cell.norm_placement}",
        x @ kernel + (0 if offset is None else f64(offset.value)),
        f64(cell.recurrent_kernel.value) * dropconnect,
        [f64(state) for state in states],
        params,
        dropout=noise.get("recurrent_dropout"),
        zoneout=noise.get("zoneout", cell.zoneout),
        reverse=layer.go_backwards,
        zero_masked_output=layer.zero_output_for_mask,
        max_gradient_growth=1000 if growth == "auto" else growth,
        epsilon=cell.norm_epsilon,
        normalize_carry=bool(cell.normalize_carry),
        cell_clip=cell.cell_clip,
        **flags,
    )
    dy = f64(dy)
    if not layer.return_sequences:
        dy = np.concatenate([0 * y[:, 1:], dy[:, None]], 1)
    grads = backward(dy, [f64(d) for d in dstates])
    by_weight = {id(w): grads["params"][name] for name, group in weights.items() for w in group}
    by_weight[id(cell.kernel)] = np.einsum("bsf,bsg->fg", x, grads["xw"])
    by_weight[id(cell.recurrent_kernel)] = grads["recurrent_kernel"] * dropconnect
    if cell.input_offset is True:
        by_weight[id(offset)] = grads["xw"].sum((0, 1))
    dx = grads["xw"] @ kernel.T * np.expand_dims(np.atleast_2d(dropout), 1)
    outputs = [y if layer.return_sequences else y[:, -1], *last]
    return (outputs, [dx, *grads["states"]], by_weight), grads["times_limited"]


def run_replicas(module, folder):
    """Runs that module's `replica(rank, folder)` in two processes."""
    script = f"from {module} import replica; replica({{}}, {str(folder)!r})"
    commands = ([sys.executable, "-c", script.format(rank)] for rank in range(2))
    replicas = [subprocess.Popen(command, cwd=Path(__file__).parents[2]) for command in commands]
    try:
        for process in replicas:
            assert process.wait(timeout=300) == 0
    finally:
        for process in replicas:
            process.kill()


def sampled_on(backend, count):
    """For a test that is dear on one backend alone, as on JAX, which compiles every case."""
    return pytest.mark.sampled(count) if backend == BACKEND else lambda test: test
