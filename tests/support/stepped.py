"""Our cells, kept on Keras' own loop."""

import keras

import ln_layers


@keras.saving.register_keras_serializable("tests")
class SteppedLSTMCell(ln_layers.LayerNormLSTMCell):
    """With a `call` of its own, so Keras' RNN runs it step by step."""

    def call(self, inputs, states, training=False):
        return super().call(inputs, states, training)


@keras.saving.register_keras_serializable("tests")
class SteppedGRUCell(ln_layers.LayerNormGRUCell):
    def call(self, inputs, states, training=False):
        return super().call(inputs, states, training)


STEPPED = {"lstm": SteppedLSTMCell, "gru": SteppedGRUCell}
