"""A module's ONNX file takes a sequence of no steps, as that of `torch.nn.LSTM` does."""

import numpy as np
import pytest

from tests.backends.support import only_on

only_on("torch")

import onnxruntime  # noqa: E402
import torch  # noqa: E402

from tests.backends.modules import FEATURES, STACKS, normal, randomized  # noqa: E402
from tests.backends.test_modules import assert_same  # noqa: E402


@pytest.mark.parametrize("dynamo", [True, False], ids=["default", "torchscript"])
def test_the_states_pass_through(dynamo, tmp_path):
    module = randomized(STACKS["gru"](FEATURES, 6, batch_first=True, bidirectional=True)).eval()
    h, path = normal(1, 2, 3, 6).float(), tmp_path / "model.onnx"

    def inputs(steps):
        x = normal(0, 3, steps, FEATURES).float()
        return {"x": x, "h": h, "mask": x[..., 0] > -0.5, "reset": x[..., 1] > 0.5}

    axes = {name: {} if name == "h" else {1: torch.export.Dim.DYNAMIC} for name in inputs(0)}
    free = {"dynamic_shapes": [*axes.values()]}
    free = free if dynamo else {"dynamic_axes": {name: [*each] for name, each in axes.items()}}
    torch.onnx.export(
        module, (*inputs(4).values(),), path, input_names=[*axes], dynamo=dynamo, **free
    )
    session = onnxruntime.InferenceSession(path)

    def served(steps):
        return session.run(None, {name: value.numpy() for name, value in inputs(steps).items()})

    y, last = served(0)
    assert y.shape == (3, 0, 12)
    np.testing.assert_array_equal(last, h)
    assert_same(served(1), module(*inputs(1).values()), 2e-5)
