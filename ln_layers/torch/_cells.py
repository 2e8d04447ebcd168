"""One step at a time, as `torch.nn.LSTMCell` and `GRUCell`."""

from typing import Any

import torch

from ln_layers._backends import torch as xp
from ln_layers._functions import recurrent
from ln_layers._functions.noise import Noise
from ln_layers.torch._weights import Weights, as_hx, check_input, states_of

_OF_A_SEQUENCE = {"dropconnect": 0, "recurrent_dropout": 0, "max_gradient_growth": "auto"}


class _Cell(Weights):
    _family: str

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        **options: Any,
    ) -> None:
        for name, default in _OF_A_SEQUENCE.items():
            if (value := options.pop(name, None)) not in (None, default):
                raise ValueError(
                    f"{name}={value!r} needs the whole sequence, which a cell does not see. Use "
                    f"LayerNorm{self._family.upper()}"
                )
        super().__init__(self._family, input_size, hidden_size, bias, device, dtype, **options)

    def forward(self, input: torch.Tensor, hx: Any = None) -> Any:
        check_input(input, (1, 2), self.input_size)
        x, batched = self._computed(input), input.dim() == 2
        states = states_of(hx, x, tuple(x.shape[:-1]), self.state_widths())
        if not batched:
            x, states = x[None], [state[None] for state in states]
        new = recurrent.step(xp, self._cell(), x, states, Noise(zoneout=self._zoneout(x)))
        return as_hx(new if batched else [state[0] for state in new])


class LayerNormLSTMCell(_Cell):
    """`torch.nn.LSTMCell` with the equations of `ln_layers.LayerNormLSTMCell`.

    >>> h, c = LayerNormLSTMCell(3, 4)(torch.ones(2, 3))
    >>> tuple(h.shape)
    (2, 4)

    It also takes `proj_size`, `norm_placement`, `norm_epsilon`, `normalize_input`,
    `normalize_carry`, `cell_clip`, `input_offset` and `zoneout`, by name.
    """

    _family = "lstm"


class LayerNormGRUCell(_Cell):
    """`torch.nn.GRUCell` with the equations of `ln_layers.LayerNormGRUCell`.

    >>> tuple(LayerNormGRUCell(3, 4)(torch.ones(2, 3)).shape)
    (2, 4)

    It also takes `norm_placement`, `norm_epsilon`, `normalize_input`, `input_offset` and `zoneout`,
    by name.
    """

    _family = "gru"
