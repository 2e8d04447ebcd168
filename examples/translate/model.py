"""The network: a bidirectional encoder, and a recurrent decoder with attention."""

import math
import warnings
from collections.abc import Callable

import keras
import tensorflow as tf

import ln_layers

from .settings import Architecture
from .vocabulary import PAD, START

# Keras' own recurrent layers, for `--norm none`, warn that they drop a mask. Each is given its own.
warnings.filterwarnings("ignore", "Layer .* was passed an input with a mask", UserWarning)

State = list[list[tf.Tensor]]  # For each decoder layer, [h, c] or [h].
Dropout = Callable[[tf.Tensor], tf.Tensor]


def no_dropout(x: tf.Tensor) -> tf.Tensor:
    return x


def product(x: tf.Tensor, matrix: tf.Tensor, precision: str, transpose: bool = False) -> tf.Tensor:
    """Multiplies the last axis of `x`, with both factors in `precision`. Returns float32."""
    rows = tf.cast(tf.reshape(x, [-1, tf.shape(x)[-1]]), precision)
    y = tf.matmul(rows, tf.cast(matrix, precision), transpose_b=transpose)
    return tf.reshape(tf.cast(y, tf.float32), [*tf.unstack(tf.shape(x))[:-1], tf.shape(y)[1]])


def recurrent_layer(architecture: Architecture, units: int, precision: str) -> keras.Layer:
    options: dict[str, object] = {
        "dtype": "mixed_bfloat16" if precision == "bfloat16" else precision
    }
    if architecture.norm == "none":
        layers = {"lstm": keras.layers.LSTM, "gru": keras.layers.GRU}
    else:
        layers = {"lstm": ln_layers.LayerNormLSTM, "gru": ln_layers.LayerNormGRU}
        options["input_offset"] = "fixed" if architecture.offset else False
        if architecture.cell == "lstm":
            options["normalize_carry"] = not architecture.raw_carry
    return layers[architecture.cell](units, return_sequences=True, return_state=True, **options)


def norm_layer(architecture: Architecture, gamma: float) -> keras.Layer:
    if architecture.norm == "none":
        return keras.layers.Identity()
    return ln_layers.FusedLayerNorm(gamma_initializer=keras.initializers.Constant(gamma))


def shift_right(target: tf.Tensor) -> tf.Tensor:
    """The decoder's input: at each step, the subword before the one to predict."""
    return tf.pad(target[:, :-1], [[0, 0], [1, 0]], constant_values=START)


class FeedForward(keras.Layer):
    """Adds a gated hidden layer to its input, and normalises the sum for the softmax."""

    def __init__(self, architecture: Architecture, precision: str) -> None:
        super().__init__()
        self.precision = precision
        units, hidden = architecture.units, 3 * architecture.units // 2
        self.widen = self.add_weight((units, 2 * hidden), "glorot_uniform", name="widen")
        self.narrow = self.add_weight((hidden, units), "zeros", name="narrow")
        self.before, self.after = norm_layer(architecture, 1.0), norm_layer(architecture, 0.5)

    def build(self, shape: tuple[int | None, ...]) -> None:
        self.before.build(shape)
        self.after.build(shape)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        gate, value = tf.split(product(self.before(x), self.widen, self.precision), 2, -1)
        return self.after(x + product(tf.nn.relu(gate) * value, self.narrow, self.precision))


class Seq2Seq(keras.Model):
    """No layer's input depends on its own earlier output, so each runs a sentence in one call.

    Shapes use B for sentences, S and T for source and target steps, and H for units. `precision`
    is that of the recurrent layers and the large products. Weights and all else stay in float32.
    """

    ENCODERS, HEADS = 2, 4

    def __init__(
        self, architecture: Architecture, subwords: int, precision: str = "float32"
    ) -> None:
        super().__init__()
        self.architecture, self.precision = architecture, precision
        units = architecture.units
        # One table embeds the source and the target, and scores the output.
        self.table = self.add_weight(
            (subwords, units), keras.initializers.RandomNormal(stddev=0.1), name="table"
        )
        self.encoders = [
            keras.layers.Bidirectional(recurrent_layer(architecture, units // 2, precision))
            for _ in range(self.ENCODERS)
        ]
        self.lower = recurrent_layer(architecture, units, precision)
        self.upper = self._make_upper()
        self.query = self.add_weight((units, units), "glorot_uniform", name="query")
        self.heads = math.gcd(units, self.HEADS)
        for layer in (*self.encoders, self.lower, self.upper):
            layer.build((None, None, units))
        self.built = True

    def _make_upper(self) -> keras.Layer:
        return FeedForward(self.architecture, self.precision)

    def _run_upper(self, x: tf.Tensor, state: State, training: bool) -> tuple[tf.Tensor, State]:
        return self.upper(x), []

    def named_weights(self) -> dict[str, tf.Variable]:
        """The weights by their names in weights.npz, which owe nothing to Keras' own naming."""
        weights = {"table": self.table, "query": self.query}
        layers = {"lower": self.lower, "upper": self.upper}
        for suffix, encoder in zip(("", "2"), self.encoders, strict=False):
            layers[f"forward{suffix}"] = encoder.forward_layer
            layers[f"backward{suffix}"] = encoder.backward_layer
        for name, layer in layers.items():
            weights |= {f"{name}.{n}": weight for n, weight in enumerate(layer.weights)}
        return {name: weight.value for name, weight in weights.items()}

    def encode(
        self, source: tf.Tensor, training: bool = False, drop: Dropout = no_dropout
    ) -> tuple[tf.Tensor, State]:
        """Returns the memory to attend to, [B, S, H], and the decoder's first state."""
        memory = drop(tf.gather(self.table, source))
        for encoder in self.encoders:
            encoded, *final = encoder(memory, mask=source != PAD, training=training)
            memory += drop(tf.cast(encoded, tf.float32))
        half = len(final) // 2
        state = [tf.concat(both, -1) for both in zip(final[:half], final[half:], strict=True)]
        return memory, [state]

    def decode(
        self,
        previous: tf.Tensor,
        state: State,
        source: tf.Tensor,
        memory: tf.Tensor,
        training: bool = False,
        drop: Dropout = no_dropout,
    ) -> tuple[tf.Tensor, State, tf.Tensor]:
        """Reads `previous`, [B, T]: a whole target in training, one subword in search.

        Returns features [B, T, H], the next state and the attention weights [B, T, S]. No mask is
        needed on the target, since its padding comes after every step that counts.
        """
        embedded = drop(tf.gather(self.table, previous))
        lower, *lower_state = self.lower(embedded, initial_state=state[0], training=training)
        lower = tf.cast(lower, tf.float32)
        context, attention = self._attend(lower, source, memory)
        # Sums give the output a short path to each source word, which is learnt sooner.
        features, upper_state = self._run_upper(drop(lower) + context, state[1:], training)
        return drop(features), [lower_state, *upper_state], attention

    def _attend(
        self, lower: tf.Tensor, source: tf.Tensor, memory: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each head reads its own slice of the memory. Returns the context and the heads' mean."""
        width = self.architecture.units // self.heads

        def by_head(x: tf.Tensor) -> tf.Tensor:
            return tf.transpose(
                tf.reshape(x, [tf.shape(x)[0], -1, self.heads, width]), [0, 2, 1, 3]
            )

        query, memory = by_head(product(lower, self.query, self.precision)), by_head(memory)
        scores = tf.matmul(query, memory, transpose_b=True) * width**-0.5
        attention = tf.nn.softmax(tf.where(source[:, None, None] != PAD, scores, -1e9))
        context = tf.transpose(tf.matmul(attention, memory), [0, 2, 1, 3])
        return tf.reshape(context, tf.shape(lower)), tf.reduce_mean(attention, 1)

    def call(
        self,
        inputs: tuple[tf.Tensor, tf.Tensor],
        training: bool = False,
        drop: Dropout = no_dropout,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the features that predict each subword of a known target, and the attention."""
        source, target = inputs
        memory, state = self.encode(source, training, drop)
        previous = shift_right(target)
        features, _, attention = self.decode(previous, state, source, memory, training, drop)
        return features, attention

    def logits(self, features: tf.Tensor) -> tf.Tensor:
        """Scores features [N, H] against every subword."""
        return tf.matmul(features, self.table, transpose_b=True)


def build_model(architecture: Architecture, subwords: int, precision: str = "float32") -> Seq2Seq:
    from .migrations.network import FirstSeq2Seq

    network = FirstSeq2Seq if architecture.layout == 1 else Seq2Seq
    return network(architecture, subwords, precision)
