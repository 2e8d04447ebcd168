"""Files of PyTorch programs with default arguments, as tests/conformance/defaults.py has Keras'.

    KERAS_BACKEND=torch python -m tests.backends.torch_defaults FOLDER

That wrote tests/conformance/fixtures/VERSION-torch-defaults, which must never be rewritten.
"""

import sys
from pathlib import Path

import numpy as np
import torch

import ln_layers
from tests.backends.modules import FEATURES, normal

X, Y = normal(1, 4, 3, FEATURES, dtype=torch.float32), normal(2, 3, 4, dtype=torch.float32)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = ln_layers.torch.LayerNormLSTM(FEATURES, 3, num_layers=2, bidirectional=True)
        self.gru = ln_layers.torch.LayerNormGRU(6, 4)
        self.cell = ln_layers.torch.LayerNormLSTMCell(4, 4)

    def forward(self, x):
        state = None
        for now in self.gru(self.lstm(x)[0])[0].unbind():
            state = self.cell(now, state)
        return state[0]


def keras_model():
    """Named, because the keys of its `state_dict` are its variables' paths."""
    import keras

    layers = [
        ln_layers.LayerNormLSTM(3, return_sequences=True, name="lstm"),
        ln_layers.LayerNormGRU(3, name="gru"),
    ]
    return keras.Sequential([keras.Input(X.shape[1:], name="x"), *layers], name="model")


def adam(model):
    return torch.optim.Adam(model.parameters(), 0.05)


def step(model, optimizer):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(X), Y).backward()
    optimizer.step()


def write(folder):
    folder.mkdir()
    torch.manual_seed(0)
    optimizer, layers = adam(model := Model()), keras_model()
    for _ in range(2):
        step(model, optimizer)
    results = {"model": model(X), "keras": layers(X)}
    torch.save({"model": model.state_dict(), "adam": optimizer.state_dict()}, folder / "states.pt")
    torch.save((model, optimizer), folder / "pickled.pt")
    torch.save(layers.state_dict(), folder / "keras_state.pt")
    program = torch.export.export(model, (X,))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds the paths of the machine that wrote it.
    torch.export.save(program, folder / "exported.pt2")
    step(model, optimizer)
    results["next"] = model(X)
    np.savez(folder / "results.npz", **{name: value.detach() for name, value in results.items()})


if __name__ == "__main__":
    from tests.backends import torch_defaults  # Pickles must name this module, not `__main__`.

    torch_defaults.write(Path(sys.argv[1]))
