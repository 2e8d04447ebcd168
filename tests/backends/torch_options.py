"""Files of the PyTorch modules with their options, in each dtype and under autocast.

    KERAS_BACKEND=torch python -m tests.backends.torch_options FOLDER

That wrote tests/conformance/fixtures/VERSION-torch-options, which must never be rewritten.
"""

import sys
from pathlib import Path

import numpy as np
import torch

import ln_layers
from tests.backends.modules import CELLS, FEATURES, STACKS, leaves, normal, randomized

SPEECH = {"norm_placement": "gates", "proj_size": 3, "cell_clip": 1.5}
NOISE = {"zoneout": 0.25, "dropconnect": 0.25, "recurrent_dropout": 0.25}
BARE = {"bias": False, "normalize_input": False}


class Model(torch.nn.Module):
    """The first module's states go to the second. The cells take one row, as a decoder does."""

    def __init__(self, autocast=None):
        super().__init__()
        lstm, gru, self.autocast = STACKS["lstm"], STACKS["gru"], autocast
        self.encoder = lstm(FEATURES, 4, bidirectional=True, max_gradient_growth=None)
        self.decoder = lstm(FEATURES, 4, 2, norm_placement="sum", normalize_carry=True)
        self.others = torch.nn.ModuleList(
            [
                lstm(FEATURES, 4, batch_first=True, **SPEECH),
                gru(FEATURES, 4, input_offset=True, max_gradient_growth=2, **NOISE),
                gru(FEATURES, 4, norm_epsilon=0.1, **BARE),
            ]
        )
        self.cells = torch.nn.ModuleList(
            [
                CELLS["lstm"](FEATURES, 4, input_offset=False),
                CELLS["gru"](FEATURES, 4, norm_placement="sum", zoneout=0.25),
            ]
        )
        self.eval()

    def forward(self, x):
        if self.autocast is None:
            return self.run(x)
        with torch.autocast("cpu", self.autocast):
            return self.run(x)

    def run(self, x):
        flags = {"mask": x[..., 0] > -1, "reset": x[..., 1] > 1}
        encoded, state = self.encoder(x)
        outputs = [encoded, self.decoder(x, state), [rnn(x, **flags) for rnn in self.others]]
        stepped = [cell(x[1, :1], cell(x[0, :1])) for cell in self.cells]
        return tuple(leaves([outputs, stepped, ln_layers.layer_norm(x), ln_layers.rms_norm(x)]))


# The dtype of the weights and the input, and that of autocast.
VARIANTS = {
    "float32": (torch.float32, None),
    "bfloat16": (torch.bfloat16, None),
    "autocast": (torch.float32, torch.float16),
}


def made(variant):
    dtype, autocast = VARIANTS[variant]
    return Model(autocast).to(dtype)


def example(variant):
    return normal(0, 4, 3, FEATURES, dtype=VARIANTS[variant][0])


def results(model, variant):
    """The outputs and a gradient. The fixtures record these, so the loss must never change."""
    x = example(variant).requires_grad_()
    outputs = [y.float() for y in leaves(model(x))]
    (dx,) = torch.autograd.grad(sum(y.sin().sum() for y in outputs), x)
    return [value.detach().numpy() for value in (*outputs, dx.float())]


def keras_model():
    """Named, because the keys of its `state_dict` are its variables' paths."""
    import keras

    speech = {"norm_placement": "gates", "projection_units": 3, "cell_clip": 1.5}
    layers = [
        ln_layers.FusedLayerNorm(name="norm"),
        ln_layers.LayerNormLSTM(4, return_sequences=True, name="lstm", **speech),
        ln_layers.LayerNormGRU(4, norm_placement="sum", input_offset=True, name="gru"),
    ]
    return keras.Sequential([keras.Input((3, FEATURES), name="x"), *layers], name="model")


def write(folder):
    folder.mkdir()
    for variant in VARIANTS:
        model = randomized(made(variant))
        np.savez_compressed(folder / f"{variant}.npz", *results(model, variant))
        if variant != "autocast":  # Its weights are those of float32.
            torch.save(model.state_dict(), folder / f"{variant}_state.pt")
            torch.save(model, folder / f"{variant}_pickled.pt")
        program = torch.export.export(model, (example(variant),))
        for module in program.graph_module.modules():
            for node in getattr(getattr(module, "graph", None), "nodes", ()):
                node.meta.pop("stack_trace", None)  # It holds the paths of the writing machine.
        torch.export.save(program, folder / f"{variant}.pt2")
    layers = keras_model()
    np.savez_compressed(folder / "keras.npz", *results(layers, "float32"))
    torch.save(layers.state_dict(), folder / "keras_state.pt")
    torch.save(layers, folder / "keras_pickled.pt")


if __name__ == "__main__":
    from tests.backends import torch_options  # Pickles must name this module, not `__main__`.

    torch_options.write(Path(sys.argv[1]))
