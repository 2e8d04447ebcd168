"""Keras' RNN of our cells runs the sequence kernels, and gives what Keras' own loop does."""

import keras
import numpy as np
import pytest
from keras.layers import RNN, Bidirectional

import ln_layers
from ln_layers import _backends
from tests.backends.support import (
    CELLS,
    Wrapper,
    array,
    differentiate,
    normal,
    randomized,
    sampled_on,
)
from tests.support.compare import assert_close, random_mask
from tests.support.stepped import STEPPED

SHAPE = 5, 4, 3
MASK = random_mask(np.random.default_rng(0), 5, 4)
NOISE = {"dropout": 0.3, "recurrent_dropout": 0.3, "dropconnect": 0.3, "seed": 1}


@pytest.fixture
def lengths(monkeypatch):
    """The steps of each call of the layer kernel."""
    native, seen = _backends.of_keras().native, []
    layer = native.layer

    def recorded(inputs, cell, options, training):
        seen.append(inputs.x.shape[1 - options.time_major])
        return layer(inputs, cell, options, training)

    monkeypatch.setattr(native, "layer", recorded)
    return seen


def made(classes, kinds, noise=None, **options):
    cells = [classes[kind](3 + i, dtype="float64", **noise or {}) for i, kind in enumerate(kinds)]
    stack = keras.layers.StackedRNNCells(cells, dtype="float64")
    return RNN(cells[0] if len(cells) == 1 else stack, dtype="float64", **options)


CASES = {
    "one, backwards": lambda c: made(c, ["lstm"], go_backwards=True, return_state=True),
    "a stack": lambda c: made(c, ["lstm", "gru"], return_state=True),
    "backwards": lambda c: made(c, ["gru", "lstm"], go_backwards=True, return_sequences=True),
    "zeros": lambda c: made(c, ["gru", "gru"], return_sequences=True, zero_output_for_mask=True),
    "stateful": lambda c: made(c, ["lstm", "gru"], stateful=True),
    "noise": lambda c: made(c, ["lstm", "gru"], NOISE),
    "both ways": lambda c: Bidirectional(made(c, ["lstm"], return_sequences=True), dtype="float64"),
}


@pytest.mark.parametrize("case", CASES)
@sampled_on("jax", 3)
def test_outputs_and_gradients_are_those_of_the_loop(case, lengths, monkeypatch):
    # On PyTorch, Keras' stateful loop copies the states with an op that rounds them to float32.
    monkeypatch.setattr("keras.src.ops.copy", lambda state: state + 0)
    results = []
    for classes in CELLS, STEPPED:
        layer = randomized(CASES[case](classes), SHAPE)

        def call(x, layer=layer):
            return layer(x, mask=MASK, training=True)

        lengths.clear()
        first = keras.tree.flatten(call(normal(0, SHAPE)))  # It moves a state or a seed on.
        assert set(lengths) == {SHAPE[1] if classes is CELLS else 1}
        upstream = [normal(i, y.shape) for i, y in enumerate(first)]
        outputs, dx, by_weight = differentiate(layer, call, [normal(0, SHAPE)], upstream)
        results.append([*map(array, first), *outputs, *dx, *by_weight.values()])
    for fused, stepped in zip(*results, strict=True):
        assert_close(fused, stepped, 1e-10)


def test_a_stack_takes_nested_states_and_names_a_wrong_count():
    state = [[normal(1, (5, 3)), normal(2, (5, 3))], [normal(3, (5, 4))]]
    layers = [randomized(CASES["a stack"](classes), SHAPE) for classes in (CELLS, STEPPED)]
    fused, stepped = (layer(normal(0, SHAPE), initial_state=state) for layer in layers)
    keras.tree.map_structure(lambda a, b: assert_close(array(a), array(b), 1e-10), fused, stepped)
    with pytest.raises(ValueError, match="initial_state must hold 2 cells' states, got 1"):
        layers[0](normal(0, SHAPE), initial_state=state[:1])


def test_what_changes_a_step_keeps_the_loop_and_what_does_not_is_fused(lengths):
    class Renamed(ln_layers.LayerNormGRUCell):
        pass

    patched = CELLS["gru"](3)
    patched.call = lambda x, states, training=False: CELLS["gru"].call(patched, -x, states)
    mixed = [CELLS["gru"](3), keras.layers.GRUCell(3)]
    for cell, steps in (Renamed(3), 4), (patched, 1), (Wrapper(CELLS["gru"](3)), 1), (mixed, 1):
        lengths.clear()
        layer = RNN(cell)
        layer(normal(0, SHAPE))
        assert (set(lengths), type(layer)) == ({steps}, RNN)


@pytest.mark.parametrize("unroll", [False, True])
def test_a_subclass_keeps_its_own_loop(unroll):
    class Negated(RNN):
        def inner_loop(self, sequences, *args, **kwargs):
            return super().inner_loop(-sequences, *args, **kwargs)

    cell, x = randomized(CELLS["gru"](3, dtype="float64"), SHAPE[::2]), normal(0, SHAPE)
    options = {"go_backwards": True, "zero_output_for_mask": True, "dtype": "float64"}
    own = Negated(cell, True, unroll=unroll, **options)(x, mask=MASK)
    assert_close(array(own), array(RNN(cell, True, **options)(-x, mask=MASK)), 1e-10)
    ours = type("Ours", (Negated, ln_layers.LayerNormGRU), {})
    with pytest.raises(ValueError, match="reset cannot apply to the inner_loop of Ours"):
        ours(3)(x, reset=MASK)
    with pytest.raises(ValueError, match="max_gradient_growth=5 cannot apply"):
        ours(3, max_gradient_growth=5)


@pytest.mark.parametrize("name", ["dropout", "recurrent_dropout"])
def test_a_subclass_can_give_its_own_masks(name):
    own = {f"get_{name}_mask": lambda _, given: keras.ops.zeros_like(given)}
    cell = type("Dropping", (CELLS["gru"],), own)(3, **{name: 0.5}, dtype="float64")
    layer = randomized(RNN(cell, dtype="float64"), SHAPE)
    dropped = array(layer(normal(0, SHAPE), training=True))
    kernel = cell.kernel if name == "dropout" else cell.recurrent_kernel
    kernel.assign(0 * kernel)
    assert_close(dropped, array(layer(normal(0, SHAPE))), 1e-10)


def test_it_has_the_guard():
    options = {"norm_gamma_initializer": "ones", "norm_beta_initializer": "zeros"}
    layer = RNN(CELLS["lstm"](8, input_offset=False, normalize_carry=True, **options))
    x = keras.ops.pad(normal(0, SHAPE, "float32"), [(0, 0), (100, 0), (0, 0)])
    layer.build(x.shape)
    gradients = differentiate(layer, layer, [x], [normal(1, (5, 8), "float32")])[2]
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())
