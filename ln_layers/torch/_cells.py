"""One step at a time, as `torch.nn.LSTMCell` and `GRUCell`."""

from typing import Any

import torch

from ln_layers._backends import torch as xp
from ln_layers._functions import recurrent
from ln_layers._functions.noise import Noise
from ln_layers.torch._module import Public
from ln_layers.torch._weights import NAMES, Weights, as_hx, check_input, spec_of, states_of


class _Cell(Public, Weights):
    def __init__(self, family: str, given: dict[str, Any]) -> None:
        super().__init__(
            spec_of(family, given), given["input_size"], given["device"], given["dtype"]
        )
        self._spec.warn(xp.dtype(self.form), NAMES)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("recurrent_dropout", "dropconnect", "max_gradient_growth"):
            raise AttributeError(
                f"{name}={value!r} needs the whole sequence, which a cell does not see. Use "
                f"LayerNorm{self._spec.family.upper()}"
            )
        super().__setattr__(name, value)

    def forward(self, input: torch.Tensor, hx: Any = None) -> Any:
        if hx is not None:  # Whatever is wrong with the arguments, the checks below will say.
            given = [input, *hx] if type(hx) is tuple else [input, hx]
            if (new := self._run_directly(given)) is not None:
                return as_hx(new)
        check_input(input, (1, 2), self.input_size)
        states = states_of(hx, input, tuple(input.shape[:-1]), self._spec.state_widths)
        if hx is None and (new := self._run_directly([input, *states])) is not None:
            return as_hx(new)
        tensors = self._tensors()
        x, batched = self._computed(input, tensors.get("kernel", self.form)), input.dim() == 2
        if not batched:
            x, states = x[None], [state[None] for state in states]
        new = recurrent.step(xp, self._cell(tensors), x, states, Noise(zoneout=self._zoneout(x)))
        return as_hx(new if batched else [state[0] for state in new])


class LayerNormLSTMCell(_Cell):
    """`torch.nn.LSTMCell` with the equations of `ln_layers.LayerNormLSTMCell`.

    >>> h, c = LayerNormLSTMCell(3, 4)(torch.ones(2, 3))
    >>> tuple(h.shape)
    (2, 4)

    The keyword arguments mean what they do there, and `proj_size` what it does in `torch.nn.LSTM`.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        proj_size: int = 0,
        norm_placement: str = "products",
        norm_epsilon: float = 1e-3,
        normalize_input: bool = True,
        normalize_carry: bool | None = None,
        cell_clip: float | None = None,
        input_offset: bool | str = "fixed",
        zoneout: float = 0.0,
    ) -> None:
        super().__init__("lstm", locals())


class LayerNormGRUCell(_Cell):
    """`torch.nn.GRUCell` with the equations of `ln_layers.LayerNormGRUCell`.

    >>> tuple(LayerNormGRUCell(3, 4)(torch.ones(2, 3)).shape)
    (2, 4)

    The keyword arguments mean what they do there.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        norm_placement: str = "products",
        norm_epsilon: float = 1e-3,
        normalize_input: bool = True,
        input_offset: bool | str = "fixed",
        zoneout: float = 0.0,
    ) -> None:
        super().__init__("gru", locals())
