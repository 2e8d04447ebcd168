"""`ln_layers.torch` on a device, checked against standard ops and timed beside torch.nn's layers.

gpu_check runs this, and it needs only PyTorch. It prints its rows as JSON on the last line.
"""

import itertools
import json
import os
import sys

import torch
from torch.utils.benchmark import Timer


def training_step(module, x):
    y = module(x)[0]
    return [y.detach(), *torch.autograd.grad(y, [x, *module.parameters()], y.detach())]


def milliseconds(module, x, seconds):
    timer = Timer("step(module, x)", globals={"step": training_step, "module": module, "x": x})
    return 1e3 * timer.blocked_autorange(min_run_time=seconds).median


def main(folder, device, shapes, seconds):
    os.environ["LN_LAYERS_KERNELS"] = "require"
    sys.path.insert(0, folder)
    import ln_layers.torch

    rows = {}
    for name, (batch, steps, units) in itertools.product(("LSTM", "GRU"), shapes):
        torch.manual_seed(0)
        ours = getattr(ln_layers.torch, f"LayerNorm{name}")(units, units, device=device)
        theirs = getattr(torch.nn, name)(units, units, device=device)
        x = torch.randn(steps, batch, units, device=device, requires_grad=True)
        with ln_layers.standard_ops():
            expected = training_step(ours, x[:8])
        for found, wanted in zip(training_step(ours, x[:8]), expected, strict=True):
            # The products may use TF32.
            assert (found - wanted).abs().max() <= 0.02 * wanted.abs().max(), f"{name} is wrong"
        row = {"ours": milliseconds(ours, x, seconds), "torch.nn": milliseconds(theirs, x, seconds)}
        rows[f"{name} {batch}×{steps}×{units}"] = row | {"ratio": row["ours"] / row["torch.nn"]}
    if device == "cuda":
        rows["the loops"] = ln_layers.info()["recurrence"]
    return rows


if __name__ == "__main__":
    print(json.dumps(main(**json.loads(sys.argv[1]))))
