"""A row as a module of `ln_layers.torch`."""

import torch
from torch.nn.utils import rnn

import ln_layers.torch
from tests.backends.modules import BASES, ROLES, leaves
from tests.backends.pairs import equations
from tests.backends.pairs.case import UNITS, Case, Weight


class Model(torch.nn.Module):
    """Takes and returns its tensors as every front end's case does."""

    def __init__(self, inner, row):
        super().__init__()
        self.inner, self.layout, self.is_cell = inner, row.layout, row.cls.endswith("Cell")
        self.steps, self.state_count = row.steps, 1 + ("LSTM" in row.cls)
        self.flag_names = ["mask"] * bool(row.mask) + ["reset"] * row.reset
        self.autocast = getattr(torch, row.dtype) if row.mixed else None

    def forward(self, *inputs):
        if self.autocast is None:
            return self.run(inputs)
        with torch.autocast("cpu", self.autocast):
            return self.run(inputs)

    def run(self, inputs):
        count = len(inputs) - len(self.flag_names)
        inputs = [value[0] for value in inputs] if self.layout == "unbatched" else inputs
        flags = dict(zip(self.flag_names, inputs[count:], strict=True))
        outputs = (self.stepped if self.is_cell else self.whole)(inputs[0], inputs[1:count], flags)
        return tuple(value[None] if self.layout == "unbatched" else value for value in outputs)

    def hx(self, states):
        return (tuple(states) if self.state_count == 2 else states[0]) if states else None

    def parts(self, hx):
        return [hx[0], hx[1]] if self.state_count == 2 else [hx]

    def stepped(self, x, states, _):
        hx, outputs = self.hx(states), []
        for step in range(self.steps):
            hx = self.inner(x.select(-2, step).contiguous(), hx)
            outputs.append(self.parts(hx)[0])
        return torch.stack(outputs, -2), *self.parts(hx)

    def whole(self, x, states, flags):
        lengths = flags.pop("mask").sum(1) if self.layout == "packed" else None

        def laid(value):
            if self.layout == "packed":
                return rnn.pack_padded_sequence(value, lengths, True, enforce_sorted=False)
            return value.transpose(0, 1).contiguous() if self.layout == "time" else value

        count = self.state_count
        hx = self.hx([torch.stack(states[i::count]) for i in range(count)] if states else [])
        result = self.inner(laid(x), hx, **{name: laid(flag) for name, flag in flags.items()})
        y = rnn.pad_packed_sequence(result[0], True)[0] if lengths is not None else laid(result[0])
        cells = range(self.inner.num_layers * (1 + self.inner.bidirectional))
        return y, *(state[cell] for cell in cells for state in self.parts(result[1]))


class TorchCase(Case):
    zero_masked = True

    @property
    def fixed_steps(self):
        return self.row.cls.endswith("Cell")

    def is_open(self, axis):
        return super().is_open(axis) and (axis, self.row.layout) != ("batch", "unbatched")

    def build(self):
        row = self.row
        options = equations.options(row) | {"bias": row.bias, "norm_epsilon": row.epsilon}
        options |= {"proj_size": row.projection} if row.projection else {}
        options |= {"dtype": torch.float32 if row.mixed else getattr(torch, row.dtype)}
        if not row.cls.endswith("Cell"):
            options |= {"num_layers": row.depth, "bidirectional": row.direction == "both"}
            options |= {"batch_first": row.layout == "batch"}
            # Neither acts outside training.
            options |= dict.fromkeys(["recurrent_dropout", "dropconnect"], row.zoneout)
        return Model(getattr(ln_layers.torch, row.cls)(row.features, UNITS, **options), row).eval()

    def call(self, module, inputs):
        return leaves(module(*inputs))

    def pure(self, *values):
        """The outputs as a function of the floats and the weights."""
        names = {id(value): name for name, value in self.module.named_parameters()}
        floats, weights = values[: len(self.floats)], values[len(self.floats) :]
        named = {names[id(own)]: value for own, value in zip(self.weights, weights, strict=True)}
        return list(torch.func.functional_call(self.module, named, (*floats, *self.flags)))

    def assign(self, variable, value):
        variable.detach().copy_(value)

    def weights_of(self, module):
        cells = [module.inner]
        if not module.is_cell:
            ways = [module.inner.layers, module.inner.reverse_layers][
                : 1 + module.inner.bidirectional
            ]
            cells = [cell for layer in zip(*ways, strict=True) for cell in layer]
        return [
            Weight(value, ROLES[key], position, BASES.get(ROLES[key], 0), value.requires_grad)
            for position, cell in enumerate(cells)
            for key, value in cell.state_dict(keep_vars=True).items()
            if key != "form"
        ]
