"""LSTM and GRU layers that run a whole sequence in one native op."""

from typing import Any

from ln_layers._functions import arguments
from ln_layers._keras.base import public
from ln_layers._keras.cells import LayerNormGRUCell, LayerNormLSTMCell
from ln_layers._keras.sequence_base import SequenceLayer, over_cell


@public
@over_cell(LayerNormLSTMCell)
class LayerNormLSTM(SequenceLayer):
    """`keras.layers.RNN(LayerNormLSTMCell(...))` with the arguments of `keras.layers.LSTM`.

    It also takes those of the cell, and passes masks on. The whole layer is one native op, except
    with other activations or `unroll=True`. `use_cudnn` has no effect.

    Integer inputs are cast, a state or mask with one row serves the whole batch, and `training` may
    be a tensor. A sequence that is known to have no steps is an error. The rates and `norm_epsilon`
    can be changed later, as attributes.

    >>> tuple(LayerNormLSTM(4, return_sequences=True)(np.ones([2, 5, 3])).shape)
    (2, 5, 4)

    One more argument:
        max_gradient_growth: Going back through time, a row's state gradient is scaled down to at
            most this many times the largest gradient that has entered the row so far. That leaves
            a healthy gradient as it is, and keeps an exploding one finite. "auto" is 1,000 wherever
            the guard can apply, a number is an error where it cannot, and None turns it off.

    One more call argument:
        reset: Booleans, [batch, time]. Where true, the row's state is zero before that step, and
            no gradient crosses. It is ignored at a masked step.
    """

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: Any = None,
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = None,
        unit_forget_bias: bool = True,
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        use_cudnn: Any = "auto",
        *,
        norm_gamma_initializer: Any = None,
        norm_beta_initializer: Any = None,
        norm_epsilon: float = 1e-3,
        normalize_input: bool = True,
        normalize_carry: bool | None = None,
        cell_clip: float | None = None,
        projection_units: int | None = None,
        zoneout: float = 0.0,
        dropconnect: float = 0.0,
        input_offset: bool | str = "fixed",
        norm_placement: str = "products",
        max_gradient_growth: float | str | None = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(**arguments.given(locals()))


@public
@over_cell(LayerNormGRUCell)
class LayerNormGRU(SequenceLayer):
    """`keras.layers.RNN(LayerNormGRUCell(...))` with the time loop in one native op.

    It takes the arguments of `keras.layers.GRU` and of the cell, and is otherwise like
    `LayerNormLSTM`.

    >>> tuple(LayerNormGRU(4)(np.ones([2, 5, 3])).shape)
    (2, 4)
    """

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: Any = None,
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = None,
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        reset_after: bool = True,
        use_cudnn: Any = "auto",
        *,
        norm_gamma_initializer: Any = None,
        norm_beta_initializer: Any = None,
        norm_epsilon: float = 1e-3,
        normalize_input: bool = True,
        zoneout: float = 0.0,
        dropconnect: float = 0.0,
        input_offset: bool | str = "fixed",
        norm_placement: str = "products",
        max_gradient_growth: float | str | None = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(**arguments.given(locals()))
