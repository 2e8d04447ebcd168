"""Layout 1, the network of format 1."""

import keras
import tensorflow as tf

from ..model import Dropout, Seq2Seq, State, no_dropout, recurrent_layer


class FirstSeq2Seq(Seq2Seq):
    """One encoder layer, one attention head, and a recurrent layer for the feed-forward one."""

    ENCODERS, HEADS = 1, 1

    def _make_upper(self) -> keras.Layer:
        return recurrent_layer(self.architecture, self.architecture.units, self.precision)

    def encode(
        self, source: tf.Tensor, training: bool = False, drop: Dropout = no_dropout
    ) -> tuple[tf.Tensor, State]:
        memory, state = super().encode(source, training, drop)
        return memory, 2 * state

    def _run_upper(self, x: tf.Tensor, state: State, training: bool) -> tuple[tf.Tensor, State]:
        upper, *new = self.upper(x, initial_state=state[0], training=training)
        return x + tf.cast(upper, tf.float32), [new]
