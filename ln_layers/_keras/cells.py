"""Layer-normalised LSTM and GRU cells for `keras.layers.RNN`."""

from collections.abc import Callable
from typing import Any

import keras

from ln_layers._functions import arguments
from ln_layers._keras.base import public
from ln_layers._keras.cell_base import CellBase, drawing
from ln_layers._spec.initial import Normal
from ln_layers._spec.types import Tensor


@public
class LayerNormLSTMCell(CellBase, keras.layers.LSTMCell):
    """An LSTM cell with layer norm (Ba et al. 2016), with TensorFlow Addons' arguments.

        i, f, g, q = split(LN(x W + o) + LN(h U) + b)
        raw = σ(f) c + σ(i) tanh(g)
        h'  = σ(q) tanh(LN(raw))
        c'  = raw, or LN(raw) with normalize_carry=True

    >>> tuple(keras.layers.RNN(LayerNormLSTMCell(4))(np.ones([2, 5, 3])).shape)
    (2, 4)

    With no `bias_initializer`, the gates' biases give the units a spread of time constants. With
    one, or with `unit_forget_bias=False`, the bias starts as in Keras. With no
    `kernel_initializer`, the kernel is Glorot's. On fewer than 16 features, the default values
    keep the input's amplitude, with a tenth of that kernel, unless you choose a bias, a gamma, a
    beta or an activation.

    The weights are `kernel`, `recurrent_kernel`, `bias` and any `projection_kernel`; gamma and beta
    of `kernel_norm`, `recurrent_norm` and `state_norm`; the input's offset; and the carry's scalar.
    With another `norm_placement`, `sum_norm` or `gates_norm` replaces the first two norms.

    Arguments beyond those of `keras.layers.LSTMCell`:
        norm_gamma_initializer: For all three norms. By default the recurrent norm's gamma starts
            small, and the others near 1 in size.
        norm_beta_initializer: For all three norms. By default, small random values. Addons'
            values, "ones" and "zeros", overflow the gradient after about ten zero-padded steps.
        norm_epsilon: Added to each variance.
        normalize_input: Whether to normalise `x W`.
        normalize_carry: True gives the next step the normalised cell state, as in Addons, and then
            no memory lasts long. False gives it the raw one. None is False until weights are
            loaded that were stored with True, and keeps the answer in one more weight, the last.
        cell_clip: The normalised cell state is clipped to plus or minus this, and is carried.
        projection_units: h is multiplied by a [units, projection_units] kernel, which takes
            `kernel_initializer`, `kernel_regularizer` and `kernel_constraint`.
        zoneout: In training, the chance that a unit of h keeps its old value at a step. In
            inference, the share of the old value.
        dropconnect: In training, the chance that an element of the recurrent kernel is dropped
            for a whole sequence.
        input_offset: The `o` of `LN(x W + o)`, beside which the norm keeps the size of `x`. It
            follows the norms' weights. "fixed" is not trained, True is, and False leaves it out.
        norm_placement: "products", as above; "sum", for one norm of `x W + o + h U`, as in
            torchaudio's RNN-T; or "gates", for a norm of each gate of that sum, as in TensorFlow 1.
    """

    _family = "lstm"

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
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        norm_gamma_initializer: Any = None,
        norm_beta_initializer: Any = None,
        norm_epsilon: float = 1e-3,
        *,
        normalize_input: bool = True,
        normalize_carry: bool | None = None,
        cell_clip: float | None = None,
        projection_units: int | None = None,
        zoneout: float = 0.0,
        dropconnect: float = 0.0,
        input_offset: bool | str = "fixed",
        norm_placement: str = "products",
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**arguments.given(locals()))

    def _bias_initializer(self, default: Normal) -> Callable:
        if self.bias_initializer is None and self.unit_forget_bias:
            return drawing(default.mean, 0)  # The betas add the noise.
        given = self.bias_initializer or keras.initializers.Zeros()

        def with_open_forget_gate(shape: tuple, dtype: Any = None) -> Tensor:
            i, _, g, q = keras.ops.split(given(shape, dtype=dtype), 4)
            return keras.ops.concatenate([i, keras.ops.ones_like(i), g, q])

        return with_open_forget_gate if self.unit_forget_bias else given


@public
class LayerNormGRUCell(CellBase, keras.layers.GRUCell):
    """A GRU cell with layer norm, as in Haste. The two rows of the bias are the norms' betas.

        a = LN(x W + o) + b[0];  u = LN(h U) + b[1]
        z = σ(a_z + u_z);  r = σ(a_r + u_r)
        h' = z h + (1 − z) tanh(a_n + r u_n)

    >>> tuple(keras.layers.RNN(LayerNormGRUCell(4))(np.ones([2, 5, 3])).shape)
    (2, 4)

    With `norm_placement="sum"` it is Dreamer's GRU, whose bias has one row:

        z, r, n = split(LN(x W + o + h U) + b)
        h' = σ(z) h + (1 − σ(z)) tanh(σ(r) n)

    It takes the arguments of `keras.layers.GRUCell`, where `reset_after` must be true, and those
    that `LayerNormLSTMCell` adds, except `normalize_carry`. The bias starts as `bias_initializer`
    plus `norm_beta_initializer`, whichever are given, or from our own rule if neither is.

    The weights are `kernel`, `recurrent_kernel` and `bias`; gamma of `kernel_norm` and
    `recurrent_norm`, or of `sum_norm`; and the input's offset.
    """

    _family = "gru"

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
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        reset_after: bool = True,
        seed: int | None = None,
        *,
        norm_gamma_initializer: Any = None,
        norm_beta_initializer: Any = None,
        norm_epsilon: float = 1e-3,
        normalize_input: bool = True,
        zoneout: float = 0.0,
        dropconnect: float = 0.0,
        input_offset: bool | str = "fixed",
        norm_placement: str = "products",
        **kwargs: Any,
    ) -> None:
        if not reset_after:
            raise ValueError(
                f"reset_after must be True, since h U is normalised as a whole; got {reset_after!r}"
            )
        super().__init__(**arguments.given(locals()))

    def _bias_initializer(self, default: Normal) -> Callable:
        given = [i for i in (self.bias_initializer, self.norm_beta_initializer) if i is not None]
        draws = given or [drawing(*default)]
        return lambda shape, dtype=None: sum(draw(shape, dtype=dtype) for draw in draws)
