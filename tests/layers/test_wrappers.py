"""What the import changes in Keras reaches only our layers, and only the thread that asked."""

import concurrent.futures
import functools

import keras
import pytest
import tensorflow as tf

import ln_layers
from ln_layers._keras import wrappers
from tests.support.tf_helpers import assert_all_close, native_ops, normal

X = normal(0, (2, 3, 4), "float32")


def test_a_thread_keeps_its_kernels_while_another_exports(tmp_path):
    found = []

    class Asking(keras.Layer):
        def call(self, x):
            with concurrent.futures.ThreadPoolExecutor(1) as pool:
                found.append(pool.submit(native_ops, ln_layers.layer_norm, X).result())
            return ln_layers.layer_norm(x)

        def compute_output_shape(self, shape):
            return shape

    keras.Sequential([keras.Input([3, 4]), Asking()]).export(tmp_path, verbose=False)
    assert {tuple(ops) for ops in found} == {("LnLayersNorm",)}
    assert b"LnLayers" not in (tmp_path / "saved_model.pb").read_bytes()


@pytest.mark.parametrize("cell", [keras.layers.GRUCell, ln_layers.LayerNormGRUCell])
def test_a_cell_may_refer_back_to_its_model(cell):
    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            inner = cell(4, dropout=0.1)
            inner.owner = self
            self.rnn, self.norm = keras.layers.RNN(inner), ln_layers.FusedLayerNorm()

        def call(self, x):
            return self.norm(self.rnn(x))

    assert (model := Model())(X).shape == (2, 4)
    assert wrappers._is_adopted(model.rnn) == (cell is ln_layers.LayerNormGRUCell)


def test_a_stock_layer_takes_the_arguments_of_a_changed_keras():
    class Layer:
        def call(self, sequences, scale=1):
            return scale * sequences

    wrappers._around(Layer, "call", when=wrappers._is_adopted)(wrappers._call)
    assert Layer().call(sequences=3, scale=2) == 6


@pytest.mark.parametrize("stateful", [False, True])
def test_bidirectional_keeps_imported_weights(stateful):
    def imported(seed, **options):
        shapes = {"linear.weight": (9, 7), "layer_norm.weight": [9], "layer_norm.bias": [9]}
        weights = {name: normal(seed + len(name), shape) for name, shape in shapes.items()}
        return ln_layers.from_weights("dreamer_gru", weights, stateful=stateful, **options)

    both = keras.layers.Bidirectional(imported(0), backward_layer=imported(1, go_backwards=True))
    apart = imported(0)(X), imported(1, go_backwards=True)(X)
    assert_all_close(both(X), tf.concat(apart, 1), 1e-6)


def test_the_attached_mask_is_not_lost_in_silence(monkeypatch):
    monkeypatch.delattr("keras.src.backend.common.masking.get_keras_mask")
    with pytest.raises(RuntimeError, match="get_keras_mask"):
        functools.partial(ln_layers.LayerNormGRU(4), initial_state=[X[:, 0]])(X)
