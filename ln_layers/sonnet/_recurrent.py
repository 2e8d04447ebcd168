from typing import Any

import sonnet as snt
import tensorflow as tf

from ln_layers._backends import tensorflow as xp
from ln_layers._functions import arguments, recurrent
from ln_layers.sonnet._base import Base, Initializer


class _Lstm(Base):
    _family = "lstm"

    def __init__(
        self,
        hidden_size: int,
        w_i_init: Initializer = None,
        w_h_init: Initializer = None,
        b_init: Initializer = None,
        forget_bias: float | None = None,
        dtype: tf.DType = tf.float32,
        name: str | None = None,
        *,
        scale_init: Initializer = None,
        offset_init: Initializer = None,
        eps: float = 1e-3,
        normalize_input: bool = True,
        normalize_carry: bool | None = None,
        cell_clip: float | None = None,
        projection_units: int | None = None,
        zoneout: float = 0.0,
        dropconnect: float = 0.0,
        input_offset: bool | str = "fixed",
        norm_placement: str = "products",
        max_gradient_growth: float | str | None = "auto",
        seed: int | None = None,
    ) -> None:
        super().__init__(**arguments.given(locals()))

    def _state(self, tensors: list[tf.Tensor]) -> snt.LSTMState:
        return snt.LSTMState(*tensors)


class _Gru(Base):
    _family = "gru"

    def __init__(
        self,
        hidden_size: int,
        w_i_init: Initializer = None,
        w_h_init: Initializer = None,
        b_init: Initializer = None,
        dtype: tf.DType = tf.float32,
        name: str | None = None,
        *,
        scale_init: Initializer = None,
        eps: float = 1e-3,
        normalize_input: bool = True,
        zoneout: float = 0.0,
        dropconnect: float = 0.0,
        input_offset: bool | str = "fixed",
        norm_placement: str = "products",
        max_gradient_growth: float | str | None = "auto",
        seed: int | None = None,
    ) -> None:
        super().__init__(**arguments.given(locals()))


class _Core(Base, snt.RNNCore):
    @tf.autograph.experimental.do_not_convert
    def __call__(self, inputs: Any, prev_state: Any, is_training: Any = None) -> tuple:
        """One step: returns h and the next state. Zoneout and DropConnect need `is_training`."""
        cell, inputs, noise = self._prepare(inputs, is_training)
        new = recurrent.step(xp, cell, inputs, tf.nest.flatten(prev_state), noise)
        return new[0], self._state(new)

    def initial_state(self, batch_size: Any) -> Any:
        """A state of zeros. It starts a sequence, so DropConnect draws a new mask."""
        self.reset_dropconnect_mask()
        return super().initial_state(batch_size)


def _length_mask(sequence_length: Any, x: tf.Tensor) -> tf.Tensor:
    """The mask of a time-major `x` whose rows have these lengths, or all one length."""
    lengths = tf.convert_to_tensor(sequence_length)
    if not lengths.dtype.is_integer:
        raise TypeError(f"sequence_length must hold integers, got {lengths.dtype.name}")
    if lengths.shape.rank == 0:
        lengths = tf.fill([xp.size(x, 1)], lengths)
    arguments.check_shape(xp, "sequence_length", lengths, [x.shape[1]])
    return tf.range(xp.size(x, 0))[:, None] < tf.cast(lengths, tf.int32)


class _Unrolled(Base, snt.UnrolledRNN):
    @tf.autograph.experimental.do_not_convert
    def __call__(
        self,
        input_sequence: Any,
        initial_state: Any,
        sequence_length: Any = None,
        is_training: Any = None,
        reset: Any = None,
    ) -> tuple:
        """Returns the outputs, [time, batch, hidden_size], and the last state.

        Past its `sequence_length` a row repeats its last output, as in `snt.dynamic_unroll`.
        Where `reset`, [time, batch], is true, the row's state is zero before that step.
        """
        self.reset_dropconnect_mask()
        cell, x, noise = self._prepare(input_sequence, is_training)
        arguments.check_shape(xp, "input_sequence", x, [None, None, None])
        y, last = recurrent.sequence(
            xp,
            cell,
            x,
            tf.nest.flatten(initial_state),
            self._spec.sequence_options(time_major=True),
            noise,
            None if sequence_length is None else _length_mask(sequence_length, x),
            reset,
            is_training,
        )
        return y, self._state(last)


class LayerNormLSTM(_Lstm, _Core):
    """An `snt.RNNCore` with the equations of `ln_layers.LayerNormLSTMCell`, and an `snt.LSTMState`.

    >>> core = LayerNormLSTM(4)
    >>> outputs, state = snt.dynamic_unroll(core, tf.ones([5, 2, 3]), core.initial_state(2))
    >>> outputs.shape
    TensorShape([5, 2, 4])

    With neither `b_init` nor `forget_bias`, the gates' biases give the units a spread of time
    constants. With one of them, the other defaults to small random values or to 1.

    The variables are the matrices `w_i`, `w_h` and any projection's `w_p`; the norms' `scale_i` and
    `scale_h`, or `scale_g` for a norm of the sum; `b`, which holds all the gates' offsets; the
    state norm's `scale_c` and `offset_c`; the input's `x_offset`; and the scalar `z_carry`.

    Arguments beyond those of `snt.UnrolledLSTM`:
        scale_init: For the norms' scales. By default as in `ln_layers.LayerNormLSTMCell`.
        offset_init: For the state norm's offset. By default, small random values.
        eps: Added to each variance.
        normalize_input, normalize_carry, zoneout, dropconnect, input_offset, norm_placement,
        cell_clip, projection_units: As in `ln_layers.LayerNormLSTMCell`.
        seed: For zoneout and DropConnect.
    """


class LayerNormGRU(_Gru, _Core):
    """An `snt.RNNCore` with the equations of `ln_layers.LayerNormGRUCell`. Its state is h.

    It takes the arguments of `snt.GRU`, and those that `LayerNormLSTM` adds, except `offset_init`
    and `normalize_carry`.

    >>> core = LayerNormGRU(4)
    >>> core(tf.ones([2, 3]), core.initial_state(2))[0].shape
    TensorShape([2, 4])
    """


class UnrolledLayerNormLSTM(_Lstm, _Unrolled):
    """`LayerNormLSTM` over a time-major sequence, in one native op.

    It also takes `max_gradient_growth`, as `ln_layers.LayerNormLSTM` does.

    >>> lstm = UnrolledLayerNormLSTM(4)
    >>> lstm(tf.ones([5, 2, 3]), lstm.initial_state(2), sequence_length=[5, 3])[0].shape
    TensorShape([5, 2, 4])
    """


class UnrolledLayerNormGRU(_Gru, _Unrolled):
    """`LayerNormGRU` over a time-major sequence, in one native op.

    >>> gru = UnrolledLayerNormGRU(4)
    >>> gru(tf.ones([5, 2, 3]), gru.initial_state(2), reset=tf.eye(5, 2))[0].shape
    TensorShape([5, 2, 4])
    """
