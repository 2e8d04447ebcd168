"""JAX's transformations, through the kernels, against standard ops."""

import ctypes
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import ln_layers
from tests.backends.support import Wrapper, both_paths, normal, only_on, randomized
from tests.backends.support import framework as jax
from tests.support import abi, docs
from tests.support.compare import assert_close
from tests.support.stepped import STEPPED

only_on("jax")
SHAPE = 4, 3, 5
RESET = np.random.default_rng(0).random(SHAPE[:2]) < 0.3
MAKERS = {
    "norm": lambda: ln_layers.FusedLayerNorm(dtype="float64"),
    "step": lambda: keras.layers.RNN(STEPPED["gru"](5, dtype="float64"), True, dtype="float64"),
    "sequence": lambda: ln_layers.LayerNormLSTM(
        5, return_sequences=True, zoneout=0.2, dtype="float64"
    ),
}
KERNELS = {"norm": "ln_layers_norm", "step": "ln_layers_layer", "sequence": "ln_layers_layer"}
every_kernel = pytest.mark.parametrize("part", MAKERS)


def pure(layer):
    """The layer's weights, and its call as a function of them and x."""
    randomized(layer, SHAPE)

    def call(weights, x):
        return layer.stateless_call(weights, layer.non_trainable_variables, x)[0]

    return [weight.value for weight in layer.trainable_weights], call


def gradient(call):
    return jax.grad(lambda *arguments: jax.numpy.sin(3 * call(*arguments)).sum(), (0, 1))


def stacked(tree):
    return jax.tree.map(lambda value: jax.numpy.stack([value, 0.5 * value]), tree)


TRANSFORMS = {
    "grad of vmap": lambda f, w, x: gradient(jax.vmap(f, (None, 1)))(w, stacked(x).swapaxes(0, 1)),
    "vmap of grad": lambda f, w, x: jax.vmap(gradient(f), (None, 0))(w, stacked(x)),
    "ensemble": lambda f, w, x: jax.vmap(jax.vmap(f, (0, None)), (None, 0))(stacked(w), stacked(x)),
}


def assert_same(actual, expected, tolerance=1e-10):
    jax.tree.map(lambda a, b: assert_close(a, b, tolerance), actual, expected)


@every_kernel
@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.sampled(3)
def test_transformations(part, name):
    (weights, call), x = pure(MAKERS[part]()), normal(0, SHAPE)

    def lowered():  # A new function, since JAX keeps the trace of an old one.
        return jax.jit(lambda *a: TRANSFORMS[name](lambda *b: call(*b), *a)).lower(weights, x)

    # An optimising compiler once got a mapped GRU on standard ops wrong.
    optimised = {"xla_backend_optimization_level": 2}
    native = lowered()
    with ln_layers.standard_ops():
        standard = lowered()
    assert f"{KERNELS[part]}_forward" in native.as_text()
    assert "ln_layers_" not in standard.as_text()
    assert_same(native.compile()(weights, x), standard.compile(optimised)(weights, x))


@pytest.mark.parametrize("steps", [1, 3])
def test_the_guard_bounds_each_mapped_example_alone(steps):
    layer = ln_layers.LayerNormGRU(5, max_gradient_growth=1.0, dtype="float64")
    (weights, call), x = pure(layer), stacked(normal(0, SHAPE)[:, :steps])
    with ln_layers.standard_ops():
        mapped = gradient(jax.vmap(jax.jit(call), (None, 0)))(weights, x)
    assert_same(mapped, gradient(lambda w, x: jax.numpy.stack([call(w, e) for e in x]))(weights, x))


def test_a_nan_check_does_not_read_what_masked_steps_leave_unwritten():
    layer, x = randomized(ln_layers.LayerNormGRU(5, dtype="float64"), SHAPE), normal(0, SHAPE)
    gradient = jax.grad(lambda x: layer(x, mask=RESET).sum())
    for _ in range(5):
        # Leaves NaN in blocks of the size that the activations will be given.
        [jax.numpy.full((*SHAPE[:2], 7 * 5), np.nan).block_until_ready() for _ in range(9)]
        with jax.debug_nans(True):
            assert np.isfinite(gradient(x)).all()


OTHER_DERIVATIVES = {
    "forward": lambda f, x: jax.jvp(f, [x], [x])[1],
    "forward under jit": lambda f, x: jax.jit(jax.jacfwd(f))(x),
    "second": lambda f, x: jax.grad(lambda x: (jax.grad(f)(x) ** 2).sum())(x),
    "forward over reverse": lambda f, x: jax.jvp(jax.grad(f), [x], [x])[1],
}


@every_kernel
@pytest.mark.parametrize("name", OTHER_DERIVATIVES)
def test_other_derivatives_name_standard_ops(part, name):
    (weights, call), x = pure(MAKERS[part]()), normal(0, SHAPE)
    with pytest.raises(NotImplementedError, match=r"ln_layers\.standard_ops\(\)"):
        OTHER_DERIVATIVES[name](lambda x: call(weights, x)[0, -1, 0], x)


@both_paths
@pytest.mark.parametrize("name", ["forward", "second"])
def test_the_guard_has_no_other_derivative(name, path):
    weights, call = pure(ln_layers.LayerNormGRU(5, max_gradient_growth=100, dtype="float64"))
    with path(), pytest.raises(NotImplementedError, match="max_gradient_growth"):
        OTHER_DERIVATIVES[name](lambda x: call(weights, x)[0, 0], normal(0, SHAPE))


@every_kernel
def test_a_sharded_batch_is_not_gathered(part):
    (weights, call), x = pure(MAKERS[part]()), normal(0, SHAPE)
    mesh = jax.sharding.Mesh(jax.devices(), ["batch"])
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("batch"))
    sharded = jax.device_put(x, sharding)
    compiled = jax.jit(gradient(call)).lower(weights, sharded).compile()
    assert mesh.size == 2
    assert f"{KERNELS[part]}_backward" in compiled.as_text()
    assert "all-reduce" in compiled.as_text()
    assert not any(op in compiled.as_text() for op in ("all-gather", "all-to-all", "-permute"))
    actual = compiled(weights, sharded)
    assert actual[1].sharding.is_equivalent_to(sharding, 3)
    assert_same(actual, jax.jit(gradient(call))(weights, x))


@both_paths
@pytest.mark.parametrize("part", ["norm", "sequence"])
def test_shard_map_sums_the_gradients_of_shared_weights(part, path):
    norm = ln_layers.FusedLayerNorm(dtype="float64")
    layer = ln_layers.LayerNormLSTM(5, max_gradient_growth=100, dtype="float64")
    (weights, call), x = pure(norm if part == "norm" else layer), normal(0, SHAPE)
    split, whole = jax.P("batch"), jax.P()

    def loss(weights, x):
        return jax.numpy.sin(call(weights, x)).sum()

    def total(weights, x):
        return jax.lax.psum(loss(weights, x), "batch")

    def mapped(function, results):
        mesh = jax.sharding.Mesh(jax.devices(), ["batch"])
        return jax.shard_map(function, mesh=mesh, in_specs=(whole, split), out_specs=results)

    expected = jax.jit(jax.grad(loss, (0, 1)))(weights, x)
    with path():
        inside = mapped(jax.grad(total, (0, 1)), (whole, split))
        for function in (inside, jax.grad(mapped(total, whole), (0, 1))):
            assert_same(jax.jit(function)(weights, x), expected)


@both_paths
@pytest.mark.parametrize(
    ("part", "spec"), [("norm", ["batch"]), ("norm", ["batch", "model"]), ("sequence", ["batch"])]
)
def test_a_mesh_with_explicit_axes(part, spec, path):
    (weights, call), x = pure(MAKERS[part]()), normal(0, SHAPE)
    expected = jax.jit(gradient(call))(weights, x)
    mesh = jax.make_mesh((2, 1), ("batch", "model"), (jax.sharding.AxisType.Explicit,) * 2)
    with path(), jax.set_mesh(mesh):
        x = jax.device_put(x, jax.P(*spec))
        compiled = jax.jit(gradient(lambda *a: call(*a))).lower(weights, x).compile()
        actual = compiled(weights, x)
    assert (f"{KERNELS[part]}_backward" in compiled.as_text()) == (path != ln_layers.standard_ops)
    assert "all-gather" not in compiled.as_text()
    assert_same(actual, expected)


SHARDED_TWICE = """
import jax, numpy as np, sys, ln_layers
jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
mesh = jax.sharding.Mesh(jax.devices(), ["batch"])
x = jax.device_put(np.float32([[1, 3], [2, 4]]), jax.NamedSharding(mesh, jax.P("batch")))
for epsilon in (0.0, 3.0):
    hits.clear()
    y = jax.jit(lambda x: ln_layers.layer_norm(x, epsilon=epsilon))(x)
    print(sum(hits), np.asarray(y)[0, 1])
"""


def test_a_program_for_several_devices_hits_the_persistent_cache(tmp_path):
    command, root = [sys.executable, "-c", SHARDED_TWICE, tmp_path], Path(__file__).parents[2]
    first, second = (subprocess.check_output(command, cwd=root, text=True) for _ in range(2))
    assert first.split() == ["0", "1.0", "0", "0.5"]
    assert second.split() == ["1", "1.0", "1", "0.5"]


NOISY = {"zoneout": 0.5, "dropconnect": 0.3, "dropout": 0.3, "recurrent_dropout": 0.3}


@pytest.mark.parametrize("cell", [lambda cell: cell, lambda cell: [Wrapper(cell), Wrapper(cell)]])
def test_checkpointing_finds_the_same_masks(cell):
    layer = keras.layers.RNN(cell(ln_layers.LayerNormGRUCell(5, **NOISY)), return_sequences=True)
    weights, x = pure(layer)[0], normal(0, (4, 9, 5), "float32")
    seeds = [v.value for v in layer.non_trainable_variables]

    def call(weights, x):
        return layer.stateless_call(weights, seeds, x, training=True)[0]

    plain, recomputed = (jax.jit(gradient(f))(weights, x) for f in (call, jax.checkpoint(call)))
    assert_same(recomputed, plain, 1e-4)
    # Masks that came from the activations would change with them.
    assert_close(call(weights, x * (1 + 1e-6)), call(weights, x), 1e-3)


def test_a_scan_that_cannot_vary_the_zoneout_mask_is_refused():
    cell, x = ln_layers.LayerNormGRUCell(32, zoneout=0.5), normal(0, (12, 2, 5), "float32")
    cell.build((2, 5))
    weights, h = [v.value for v in cell.trainable_variables], np.zeros((2, 32), "float32")
    with pytest.raises(ValueError, match=r"zoneout=0\.5.*LayerNormGRU"):
        jax.lax.scan(lambda h, x: cell(x, h, training=True), h, x)

    def carrying_the_seed(carry, x):
        (y, h), seeds = cell.stateless_call(weights, carry[1], x, carry[0], training=True)
        return (h, seeds), y

    y = jax.lax.scan(carrying_the_seed, (h, [v.value for v in cell.non_trainable_variables]), x)[1]
    kept = y[1:] == y[:-1]
    assert 0.4 < (kept[1:] == kept[:-1]).mean() < 0.6


def test_data_parallel_fit_gives_the_same_weights():
    def trained():
        stack = [keras.layers.Masking(), ln_layers.FusedLayerNorm(), ln_layers.LayerNormLSTM(3)]
        model = randomized(keras.Sequential([keras.Input(SHAPE[1:]), *stack]), None)
        model.compile(keras.optimizers.SGD(0.1), "mse")
        model.fit(x, np.ones((4, 3)), epochs=2, shuffle=False, verbose=0)
        return model.get_weights()

    x = np.float32(normal(0, SHAPE) * ~RESET[..., None])
    with keras.distribution.DataParallel(devices=keras.distribution.list_devices()).scope():
        parallel = trained()
    assert_same(parallel, trained(), 1e-5)


ASK_FOR_TRAITS = """
#include "xla/ffi/api/c_api.h"
extern "C" int recordable(XLA_FFI_Handler* handler) {
  XLA_FFI_Metadata metadata{XLA_FFI_Metadata_STRUCT_SIZE};
  XLA_FFI_Metadata_Extension extension{
      {XLA_FFI_Metadata_Extension_STRUCT_SIZE, XLA_FFI_Extension_Metadata}, &metadata};
  XLA_FFI_CallFrame frame{XLA_FFI_CallFrame_STRUCT_SIZE, &extension.extension_base};
  return handler(&frame) ? -1 : metadata.traits & XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE;
}
"""


def test_the_gpu_handlers_may_be_recorded_in_a_cuda_graph(tmp_path):
    command = ["c++", "-shared", "-fPIC", f"-I{jax.ffi.include_dir()}", "-xc++", "-"]
    subprocess.run(
        [*command, "-o", tmp_path / "ask.so"], input=ASK_FOR_TRAITS, text=True, check=True
    )
    recordable = ctypes.CDLL(str(tmp_path / "ask.so")).recordable
    library = ctypes.CDLL(ln_layers.info()["adapter"])
    for name in abi.native.TENSORS:
        on_host_before_stream_on_stream = (ctypes.c_void_p * 3).in_dll(library, f"ln_xla_{name}")
        assert [recordable(ctypes.c_void_p(h)) for h in on_host_before_stream_on_stream] == [
            0,
            1,
            1,
        ]


def test_the_documented_flax_module_trains():
    names = docs.run("docs/backends.md", "In Flax")
    nnx, model, x = names["nnx"], names["Encoder"](5, 4), normal(0, (2, 3, 5), "float32")
    layer = model.run.__self__

    def loss(weights):
        return layer.stateless_call(weights, layer.non_trainable_variables, x)[0].sum()

    found = nnx.jit(nnx.grad(lambda model: model(x, training=True).sum()))(model)
    expected = jax.grad(loss)([v.value for v in layer.trainable_variables])
    for actual, wanted in zip(jax.tree.leaves(found), expected, strict=True):
        assert_close(actual, wanted, 1e-5)
