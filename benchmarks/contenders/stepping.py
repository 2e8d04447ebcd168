"""On TensorFlow, loops that call a cell once for each step."""

import importlib
from typing import Any

import keras
import tensorflow as tf

from benchmarks.contenders import layers
from benchmarks.contenders.tensorflow import Run, runner, tensor
from benchmarks.contenders.tensorflow import rnn as rnn

_WORDS, _SOURCE_STEPS = 1000, 20


def decoder(layer: str, cell: str, shape: tuple, backward: bool, xla: bool) -> Run:
    """Attention feeds back into the cell. With no `backward`, so does the likeliest word."""
    batch, steps, units = shape
    made = layers.layer_class(layer.format(cell.upper()))(units)
    made.build((batch, 2 * units))
    memory, table = tensor(2, (batch, _SOURCE_STEPS, units)), tensor(3, (_WORDS, units))

    def forward(x: tf.Tensor) -> tf.Tensor:
        given = tf.TensorArray(x.dtype, steps).unstack(x)

        def step(t: Any, word: Any, context: Any, state: list, outputs: Any) -> tuple:
            inputs = tf.concat([given.read(t) if backward else word, context], 1)
            h, state = made(inputs, state, training=backward)
            weights = tf.nn.softmax(tf.matmul(h[:, None], memory, transpose_b=True))
            context = tf.matmul(weights, memory)[:, 0]
            if not backward:
                word = tf.gather(table, tf.argmax(tf.matmul(h + context, table, False, True), 1))
            return t + 1, word, context, state, outputs.write(t, h + context)

        start = 0, x[0], 0 * x[0], made.get_initial_state(batch), tf.TensorArray(x.dtype, steps)
        return tf.while_loop(lambda t, *_: t < steps, step, start, maximum_iterations=steps)[
            -1
        ].stack()

    x = tensor(0, (steps, batch, units))
    return runner(forward, made.trainable_weights, x, x if backward else None, xla)


def unroll(ours: bool, cell: str, shape: tuple, backward: bool) -> Run:
    snt, (batch, steps, units) = importlib.import_module("sonnet"), shape
    home = importlib.import_module("ln_layers.sonnet") if ours else snt
    core = getattr(home, "LayerNorm" * ours + cell.upper())(units)
    x, state = tensor(0, (steps, batch, units)), core.initial_state(batch)
    core(x[0], state)

    def forward(x: tf.Tensor) -> tf.Tensor:
        return snt.dynamic_unroll(core, x, state)[0]

    run = tf.function(forward)  # Sonnet's loop needs AutoGraph.
    return runner(run, list(core.trainable_variables), x, x if backward else None, False)


def stack(cell: str, shape: tuple, in_one_rnn: bool) -> Run:
    pair = [layers.rnn("LayerNorm{}", cell, shape) for _ in range(2)]
    cells = keras.layers.RNN([layer.cell for layer in pair], return_sequences=True)
    made = cells if in_one_rnn else keras.Sequential(pair)
    x = tensor(0, shape)
    made(x)
    return runner(
        lambda x: made(x, training=True), made.trainable_weights, x, tensor(1, shape), False
    )
