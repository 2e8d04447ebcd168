"""Padding changes no result after Keras' wrappers of our classes, and others are left alone."""

import keras
import numpy as np
import pytest
from keras.layers import GRU, RNN, Bidirectional, Embedding, GRUCell

import ln_layers
from ln_layers import LayerNormGRU, LayerNormGRUCell, LayerNormLSTMCell
from tests.backends.support import array, randomized, sampled_on
from tests.support.compare import assert_close

PADDED = np.int32([[1, 2, 3, 0, 0], [0, 0, 1, 2, 3], [1, 0, 2, 0, 3]])
EXACT = np.int32([[1, 2, 3]] * 3)


@keras.saving.register_keras_serializable("tests")
class LateCell(keras.Layer):
    """Holds none of our classes until it is built."""

    state_size = 4

    def build(self, shape):
        self.inner = LayerNormGRUCell(4)
        self.inner.build(shape)

    def call(self, x, states):
        return self.inner(x, states)


def with_state(layer, count):
    def call(x):
        state = keras.ops.tanh(keras.layers.GlobalAveragePooling1D()(x))
        return layer(x, initial_state=[state] * count)

    return call


MIDDLES = {
    "layer, backwards": lambda: LayerNormGRU(4, return_sequences=True, go_backwards=True),
    "RNN": lambda: RNN(LayerNormLSTMCell(4), True),
    "RNN, backwards": lambda: RNN(LayerNormGRUCell(4), True, go_backwards=True),
    "RNN with a state": lambda: with_state(RNN(LayerNormGRUCell(4), True), 1),
    "stack": lambda: RNN([LayerNormLSTMCell(4), LayerNormLSTMCell(4)], True),
    "user's cell": lambda: RNN(LateCell(), True),
    "Bidirectional": lambda: Bidirectional(LayerNormGRU(4, return_sequences=True)),
    "Bidirectional RNN with a state": lambda: with_state(
        Bidirectional(RNN(LayerNormGRUCell(4), True)), 2
    ),
}


@pytest.mark.filterwarnings("error:Layer .* was passed an input with a mask")
@pytest.mark.filterwarnings("ignore:convert")
@pytest.mark.parametrize("middle", MIDDLES)
@sampled_on("jax", 4)
def test_padding_changes_no_result(middle, tmp_path):
    tokens = keras.Input([None], dtype="int32")
    x = MIDDLES[middle]()(Embedding(5, 4, mask_zero=True)(tokens))
    model = randomized(keras.Model(tokens, LayerNormGRU(4)(x)), None)
    expected = array(model(EXACT))
    model.save(tmp_path / "model.keras")
    for each in (
        model,
        keras.saving.load_model(tmp_path / "model.keras"),
        ln_layers.convert(model),
    ):
        assert_close(array(each(PADDED)), expected, 1e-5)


def test_wrappers_of_keras_own_layers_are_left_alone():
    for layer in (RNN(GRUCell(4), True, go_backwards=True), Bidirectional(GRU(4))):
        layer.build((None, None, 3))
        assert not hasattr(layer, "_holds_ln_layers")
        assert layer.supports_masking == GRU(4).supports_masking
    mask = keras.ops.convert_to_tensor(PADDED > 0)
    backwards = RNN(GRUCell(4), True, go_backwards=True)
    assert backwards.compute_mask(None, mask) is mask


@pytest.mark.parametrize("sequences", [True, False])
def test_an_unrolled_loop_masks_as_the_fused_one(sequences):
    options = {"go_backwards": True, "zero_output_for_mask": True, "return_sequences": sequences}
    cell, x = ln_layers.LayerNormGRUCell(4), keras.random.normal((2, 3, 5), seed=0)
    mask = keras.ops.convert_to_tensor([[True, True, False], [False, True, True]])
    unrolled, fused = (
        keras.ops.convert_to_numpy(keras.layers.RNN(cell, unroll=u, **options)(x, mask=mask))
        for u in (True, False)
    )
    np.testing.assert_allclose(unrolled, fused, atol=1e-5)
