"""The float64 reference for `ln_layers.torch`, and the files that a release of it stored.

    python -m tests.backends.modules FOLDER

That wrote tests/conformance/fixtures/VERSION-torch, which must never be rewritten.
"""

import sys
from pathlib import Path

import numpy as np
import torch

import ln_layers.torch
from tests.support import reference

STACKS = {"lstm": ln_layers.torch.LayerNormLSTM, "gru": ln_layers.torch.LayerNormGRU}
CELLS = {"lstm": ln_layers.torch.LayerNormLSTMCell, "gru": ln_layers.torch.LayerNormGRUCell}
FEATURES = 5
# What docs/torch.md says of each key.
ROLES = {"weight_ih_t": "kernel", "weight_hh_t": "recurrent_kernel", "gate_bias": "bias"}
ROLES |= {"weight_hr_t": "projection_kernel", "state_shift": "state_beta"}
ROLES |= {f"{norm}_gain": f"{norm}_gamma" for norm in ("input", "recurrent", "gate", "state")}
ROLES |= {"offset": "offset", "form": "form"}
BASES = {"input_gamma": 1, "recurrent_gamma": 0.1, "gate_gamma": 1, "state_gamma": 1}


def randomized(module, seed=0):
    rng = np.random.default_rng(seed)
    with torch.no_grad():
        for name, value in module.named_parameters():
            value.copy_(
                torch.tensor(rng.normal(0.6 * name.endswith("recurrent_gain"), 0.3, value.shape))
            )
    return module


def normal(seed, *shape, dtype=torch.float64):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape), dtype=dtype)


def leaves(value):
    return torch.utils._pytree.tree_leaves(value)


def direction(cell, x, states, reverse=False, **options):
    """Batch-major. Returns y, the last states, and a function for the gradients."""
    weights = {ROLES[name]: value.double().numpy() for name, value in cell.state_dict().items()}
    weights = {role: value + BASES.get(role, 0) for role, value in weights.items()}
    names = [n for n in weights if n not in ("kernel", "recurrent_kernel", "offset", "form")]
    params = {name: weights[name] for name in names}
    gates = weights["kernel"].shape[1]
    params.setdefault("bias", np.zeros((2, gates) if cell._spec.kind == "gru" else gates))
    y, last, backward = reference.sequence(
        cell._spec.kind,
        x @ weights["kernel"] + weights.get("offset", 0),
        weights["recurrent_kernel"],
        states,
        params,
        zoneout=cell.zoneout,
        reverse=reverse,
        zero_masked_output=True,
        epsilon=cell.norm_epsilon,
        normalize_carry=bool(cell.normalize_carry),
        cell_clip=cell.cell_clip,
        **options,
    )

    def gradients(dy, dstates):
        found = backward(dy[:, :: 1 - 2 * reverse], dstates)
        named = {name: found["params"][name] for name in names}
        named["kernel"] = np.einsum("bsf,bsg->fg", x, found["xw"])
        named |= {"recurrent_kernel": found["recurrent_kernel"], "offset": found["xw"].sum((0, 1))}
        return (
            found["xw"] @ weights["kernel"].T,
            found["states"],
            {key: named.get(role) for key, role in ROLES.items()},
        )

    return y[:, :: 1 - 2 * reverse], last, gradients


def stack(module, x, states, dy, dstates, **options):
    """Batch-major. The outputs, and the gradients of x, the states and each parameter."""
    ways, tape, finals = ["layers", "reverse_layers"][: 1 + module.bidirectional], [], []
    for depth in range(module.num_layers):
        runs = []
        for reverse, way in enumerate(ways):
            initial = [state[len(finals)] for state in states]
            runs.append(direction(getattr(module, way)[depth], x, initial, reverse, **options))
            finals.append(runs[-1][1])
        x = np.concatenate([run[0] for run in runs], -1)
        tape.append(runs)
    dinitial, named = [np.zeros_like(state) for state in states], {}
    for depth, runs in reversed(list(enumerate(tape))):
        parts, dy = np.split(dy, len(ways), -1), 0
        for reverse, way in enumerate(ways):
            index = depth * len(ways) + reverse
            dx, dfirst, found = runs[reverse][2](parts[reverse], [d[index] for d in dstates])
            dy = dy + dx
            for total, value in zip(dinitial, dfirst, strict=True):
                total[index] = value
            named |= {f"{way}.{depth}.{name}": value for name, value in found.items()}
    outputs = [x, *map(np.stack, zip(*finals, strict=True))]
    return outputs, [dy, *dinitial, *(named[name] for name, _ in module.named_parameters())]


def stored_modules():
    speech = {"norm_placement": "gates", "proj_size": 3, "cell_clip": 1.5}
    return torch.nn.ModuleList(
        [
            STACKS["lstm"](FEATURES, 4, num_layers=2, bidirectional=True),
            STACKS["lstm"](FEATURES, 4, **speech),
            STACKS["gru"](FEATURES, 4, input_offset=True, zoneout=0.25),
            CELLS["lstm"](FEATURES, 4, bias=False, normalize_input=False),
            CELLS["gru"](FEATURES, 4, norm_placement="sum"),
        ]
    ).eval()


def stored_results(modules):
    return leaves([module(normal(0, 3, FEATURES, dtype=torch.float32)) for module in modules])


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir()
    torch.save(modules := randomized(stored_modules()), folder / "modules.pt")
    torch.save(modules.state_dict(), folder / "state_dict.pt")
    example = (normal(0, 3, FEATURES, dtype=torch.float32),)
    torch.export.save(torch.export.export(modules[1], example), folder / "exported.pt2")
    np.savez(folder / "results.npz", *(value.detach() for value in stored_results(modules)))
